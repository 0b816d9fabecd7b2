"""What the tests of cells share: example files, and helpers that read a refusal."""

import re

import pytest

from mjx_insert import CellError, load_cell
from mjx_insert.cell.checks.feasibility import check_feasible
from mjx_insert.presets import PRESET_FOLDER
from tests.support import FIXTURES, ROOT, variant

EXAMPLE_CELLS = ROOT / "experiments" / "cells"
FAULTY_CELLS = FIXTURES / "cells"
FACTORY_TEXT = (PRESET_FOLDER / "factory.toml").read_text()


def write(tmp_path, content):
    file = tmp_path / "cell.toml"
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    return file


def box(position, size):
    return {"shape": "box", "position_mm": position, "size_mm": size}


def refusal(cell, **tables):
    with pytest.raises(CellError) as caught:
        check_feasible(variant(cell, **tables))
    return str(caught.value)


def edit_refusal(tmp_path, old, new):
    assert FACTORY_TEXT.count(old) == 1
    file = tmp_path / "cell.toml"
    file.write_text(FACTORY_TEXT.replace(old, new))
    with pytest.raises(CellError) as caught:
        load_cell(file)
    return caught


def number_after(words, text):
    return float(re.search(rf"{words} (\d+(\.\d+)?)", text)[1])
