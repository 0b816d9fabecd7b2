"""`init`, `show`, and run folders that hold a user's files."""

import copy
import pickle
import re
import shutil
import tomllib
from ctypes.util import find_library

import mujoco
import numpy as np
import pytest
from PIL import Image

from mjx_insert import InputError, RunError, draw_cell, load_cell
from mjx_insert.cell.reading import parse_cell, read_cell, with_training
from mjx_insert.cell.schema import Cell
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.cli.insertion import init
from mjx_insert.insertion.training.run_folder import lock_run
from tests.support import ROOT, cli, store_cell

CELLS = ROOT / "experiments" / "cells"


def start(folder, cell, resume=False):
    with lock_run(folder, make_workcell(cell), {}, resume) as stored:
        return stored.cell


def share(file, color):
    """How much of the left half of a picture is near a colour."""
    pixels = np.array(Image.open(file).convert("RGB"), int)[:, :650]
    return (abs(pixels - color).max(-1) < 45).mean()


def test_init_writes_the_factory_cell_once(tmp_path, factory):
    assert cli("init", cwd=tmp_path).returncode == 0
    file = tmp_path / "cell.toml"
    assert read_cell(file) == factory
    file.write_text("mine")
    with pytest.raises(InputError, match="exists already"):
        init(file)
    assert file.read_text() == "mine"


def test_every_optional_line_of_init_works(tmp_path):
    init(file := tmp_path / "cell.toml")
    shutil.copy(CELLS / "calibration.yaml", tmp_path)
    (tmp_path / "runs" / "arm").mkdir(parents=True)
    shutil.copy(
        ROOT / "tests/fixtures/actuator_format_1/ur5e.npz", tmp_path / "runs/arm/actuator.npz"
    )
    file.write_text(re.sub(r"^# (\[|\w+ = )", r"\1", file.read_text(), flags=re.M))
    tables = tomllib.loads(file.read_text())
    assert tables.keys() == Cell.model_fields.keys() - {"format"}
    for name in ("robot", "imperfections", "tolerances"):
        keys = Cell.model_fields[name].annotation.model_fields.keys()
        assert tables[name].keys() == keys - {"delay_steps"}  # it has delay_ms in its place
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


@pytest.mark.skipif(not find_library("EGL"), reason="no headless OpenGL")
def test_show_renders_the_obstacle_and_the_zone(tmp_path):
    result = cli("show", CELLS / "guide_rail.toml", cwd=tmp_path, MUJOCO_GL="")
    assert (result.returncode, result.stdout, result.stderr) == (0, "Wrote guide_rail.png\n", "")
    assert share(tmp_path / "guide_rail.png", [125, 48, 42]) > 0.005
    assert share(tmp_path / "guide_rail.png", [47, 168, 96]) > 0.0001


def test_an_infeasible_cell_is_drawn_even_without_opengl(tmp_path, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "no-such-backend")
    text = (CELLS / "guide_rail.toml").read_text().replace("-570, -80, 225", "-490, -80, 300")
    (file := tmp_path / "cell.toml").write_text(text.replace('"guide rail"', r"'$\x$ <&>'"))
    drawing = draw_cell(file, tmp_path / "cell.png")
    assert "at home" in drawing.problem
    assert "apt install" in drawing.warning
    assert share(drawing.file, [125, 133, 137]) > 0.02  # the belt
    Image.new("RGB", (1, 1)).save(drawing.file)
    with pytest.raises(InputError, match="not a picture of a cell"):
        draw_cell(file, drawing.file)


@pytest.mark.parametrize(
    ("name", "path"), [("seven_joints", "seven/scene.xml"), ("calibrated", "calibration.yaml")]
)
def test_a_run_outlives_its_files_and_its_place(tmp_path, name, path):
    source = shutil.copytree(CELLS, tmp_path / "source")
    file, robot = source / f"{name}.toml", source / "seven" / "arm.xml"
    file.write_text(file.read_text().replace(f'"{path}"', f'"{source / path}"'))
    robot.write_text(robot.read_text().replace('"assets"', f'"{robot.parent / "assets"}"'))
    cell = read_cell(file)
    shutil.rmtree(source)
    cell = pickle.loads(pickle.dumps(copy.deepcopy(with_training(cell, seed=3))))
    start(tmp_path / "run", cell)
    run = (tmp_path / "run").rename(tmp_path / "moved")

    assert not any(str(tmp_path) in each.read_text() for each in run.rglob("*") if each.is_file())
    stored = start(run, read_cell(CELLS / f"{name}.toml"), resume=True)
    assert stored.model_dump() == cell.model_dump()
    np.testing.assert_array_equal(
        make_workcell(stored).arm.chain.fixed, make_workcell(cell).arm.chain.fixed
    )
    assert mujoco.MjModel.from_xml_path(str(run / "scene.xml")).nu == len(cell.home)


@pytest.mark.parametrize(
    ("name", "file", "old", "new", "message"),
    [
        ("seven_joints", "seven/arm.xml", 'mass="2.5"', 'mass="2.6"', "robot.model.*has changed"),
        ("seven_joints", "seven/assets/link.obj", "v 1 0", "v 1.1 0", "robot.model.*has changed"),
        ("calibrated", "calibration.yaml", "z: 0.16", "z: 0.161", "calibration.*has changed"),
        ("guide_rail", "guide_rail.toml", "[6, ", "[7, ", r"obstacles\[0\].size_mm was"),
    ],
)
def test_resuming_with_another_robot_or_obstacle_is_refused(
    tmp_path, name, file, old, new, message
):
    source = shutil.copytree(CELLS, tmp_path / "source")
    start(tmp_path / "run", read_cell(source / f"{name}.toml"))
    (source / file).write_text((source / file).read_text().replace(old, new))
    with pytest.raises(RunError, match=message):
        start(tmp_path / "run", read_cell(source / f"{name}.toml"), resume=True)


@pytest.mark.parametrize(
    ("name", "file", "old", "new"),
    [
        ("seven_joints", "seven/assets/link.obj", "v 1 0", "v 1.1 0"),
        ("calibrated", "calibration.yaml", "z: 0.16", "z: 0.161"),
        ("thin_vial", "lead_in.toml", "[6, 2, 0]", "[7, 2, 0]"),
    ],
)
def test_cells_are_equal_only_if_the_files_that_they_carry_are(tmp_path, name, file, old, new):
    source = shutil.copytree(CELLS, tmp_path / "source")
    (source / "lead_in.toml").write_text("outward_mm = [0, 0.5, 2]\ndepth_mm = [6, 2, 0]")
    tables = tomllib.loads((source / f"{name}.toml").read_text())
    if file == "lead_in.toml":
        tables["socket"] |= {"lead_in": file, "chamfer_mm": 2}
    first = parse_cell(tables, source)
    assert len({first, parse_cell(tables, source)}) == 1
    (source / file).write_text((source / file).read_text().replace(old, new))
    edited = parse_cell(tables, source)
    assert first != edited
    assert hash(first) != hash(edited)


def test_an_obstacles_name_stays_text(tmp_path):
    tables = read_cell(CELLS / "guide_rail.toml").model_dump()
    tables["obstacles"][0]["name"] = '"/><x a="[\n  ]'
    start(tmp_path, cell := parse_cell(tables))
    assert read_cell(tmp_path / "cell.toml") == cell
    assert mujoco.MjModel.from_xml_path(str(tmp_path / "scene.xml")).geom("obstacle_0")
