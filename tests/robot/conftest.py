"""A robot file that the tests of robots can edit."""

import shutil

import pytest

from mjx_insert.cell.file.reading import read_cell
from tests.robot.support import CELLS


@pytest.fixture
def edited(tmp_path):
    """Return a function that replaces text in the seven-joint cell's files, and reads the cell."""
    shutil.copytree(CELLS / "seven", tmp_path / "seven")
    cell_file = shutil.copy(CELLS / "seven_joints.toml", tmp_path / "c.toml")
    files = [tmp_path / "seven" / "arm.xml", tmp_path / "seven" / "scene.xml", cell_file]

    def edit(*replacements):
        for old, new in replacements:
            file = next(file for file in files if old in file.read_text())
            file.write_text(file.read_text().replace(old, new, 1))
        return read_cell(cell_file)

    return edit
