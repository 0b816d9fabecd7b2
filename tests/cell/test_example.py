"""The example cell that `init` writes, and the picture that `show` draws of a cell."""

import re
import shutil
import tomllib

import numpy as np
import pytest
from PIL import Image

from mjx_insert import InputError, draw_cell, load_cell
from mjx_insert.cell.file.reading import read_cell
from mjx_insert.cell.file.schema import Cell
from mjx_insert.cell.file.tables import ConveyorTable, PickTable
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.cli.insertion import init
from mjx_insert.insertion.quote.line import running_times
from mjx_insert.presets import PRESET_FOLDER
from tests.cell.support import EXAMPLE_CELLS
from tests.support import ROOT, cli, store_cell


def color_fraction(file, color):
    """Return the fraction of the left half of a picture that is near a colour."""
    pixels = np.array(Image.open(file).convert("RGB"), int)[:, :650]
    return (abs(pixels - color).max(-1) < 45).mean()


@pytest.mark.slow
def test_init_writes_the_bottling_cell_once(tmp_path, factory):
    assert cli("init", cwd=tmp_path).returncode == 0
    file = tmp_path / "cell.toml"
    assert read_cell(file) == read_cell(PRESET_FOLDER / "bottling.toml")
    init(tmp_path / "other.toml", preset="factory")
    assert read_cell(tmp_path / "other.toml") == factory
    file.write_text("mine")
    with pytest.raises(InputError, match="exists already"):
        init(file)
    assert file.read_text() == "mine"


@pytest.mark.slow
def test_every_optional_line_of_the_bottling_example_works(tmp_path):
    file = tmp_path / "cell.toml"
    init(file)
    plain = make_workcell(read_cell(file))
    shutil.copy(EXAMPLE_CELLS / "calibration.yaml", tmp_path)
    file.write_text(re.sub(r"^# (\[|\w+ = )", r"\1", file.read_text(), flags=re.M))
    tables = tomllib.loads(file.read_text())
    assert tables["pick"].keys() == PickTable.model_fields.keys()
    assert tables["conveyor"].keys() == ConveyorTable.model_fields.keys()
    # The lines that describe the shift show what the quote assumes without them.
    stated = make_workcell(load_cell(file))
    assert stated.belt.run == pytest.approx(running_times(plain))
    assert stated.belt.stand == plain.belt.stand
    assert stated.tray.change_time == plain.tray.change_time
    assert stated.tray.empty_chance == plain.tray.empty_chance


@pytest.mark.slow
def test_every_optional_line_of_the_factory_example_works(tmp_path):
    file = tmp_path / "cell.toml"
    init(file, preset="factory")
    shutil.copy(EXAMPLE_CELLS / "calibration.yaml", tmp_path)
    (tmp_path / "runs" / "arm").mkdir(parents=True)
    shutil.copy(
        ROOT / "tests/fixtures/actuator_format_1/ur5e.npz", tmp_path / "runs/arm/actuator.npz"
    )
    file.write_text(re.sub(r"^# (\[|\w+ = )", r"\1", file.read_text(), flags=re.M))
    tables = tomllib.loads(file.read_text())
    assert tables.keys() == Cell.model_fields.keys() - {"format", "pick"}
    for name in ("robot", "imperfections", "tolerances"):
        keys = Cell.model_fields[name].annotation.model_fields.keys()
        assert tables[name].keys() == keys - {"delay_steps", "home_mm"}  # delay_ms and home_deg
    # A fitted actuator stands for the whole drive, and so excludes the keys that describe one.
    text = file.read_text()
    file.write_text(re.sub(r"^actuator = .*", "", text, flags=re.M))
    cell = load_cell(file)
    assert len(cell.obstacles) == 2
    assert cell.socket_pitch == (0.12, 0.3)
    store_cell(cell, tmp_path / "copy")
    assert read_cell(tmp_path / "copy" / "cell.toml") == cell
    drive = r"interface|stiffness_nm_rad|viscous_\w+|delay_ms|\[servo\]|lag_ms|bandwidth_hz"
    file.write_text(re.sub(rf"^({drive}).*", "", text, flags=re.M))
    assert make_workcell(load_cell(file)).actuator


@pytest.mark.slow
def test_show_renders_the_obstacle_and_the_zone(tmp_path):
    result = cli("show", EXAMPLE_CELLS / "guide_rail.toml", cwd=tmp_path, MUJOCO_GL="")
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.endswith("\nWrote guide_rail.png\n")
    assert color_fraction(tmp_path / "guide_rail.png", [125, 48, 42]) > 0.005
    assert color_fraction(tmp_path / "guide_rail.png", [47, 168, 96]) > 0.0001


@pytest.mark.slow
def test_an_infeasible_cell_is_drawn_even_without_opengl(tmp_path, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "no-such-backend")
    text = (
        (EXAMPLE_CELLS / "guide_rail.toml").read_text().replace("-570, -80, 225", "-490, -80, 300")
    )
    file = tmp_path / "cell.toml"
    file.write_text(text.replace('"guide rail"', r"'$\x$ <&>'"))
    drawing = draw_cell(file, tmp_path / "cell.png")
    assert "at home" in drawing.problem
    assert "apt install" in drawing.warning
    assert color_fraction(drawing.file, [125, 133, 137]) > 0.02  # the belt
    Image.new("RGB", (1, 1)).save(drawing.file)
    with pytest.raises(InputError, match="not a picture of a cell"):
        draw_cell(file, drawing.file)
