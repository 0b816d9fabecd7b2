"""A run's snapshot of its cell: what it keeps, and which changes it refuses."""

import copy
import pickle
import re
import shutil
import tomllib

import mujoco
import numpy as np
import pytest

from mjx_insert import RunError, load_cell
from mjx_insert.cell.file.reading import cell_to_toml, parse_cell, read_cell, with_training
from mjx_insert.cell.snapshot import read_run_cell
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.insertion.task.objective import loss_terms
from mjx_insert.insertion.training.run_folder import lock_run
from tests.cell.support import EXAMPLE_CELLS, FACTORY_TEXT
from tests.support import FIXTURES, changed


def start_run(folder, cell, resume=False):
    with lock_run(folder, make_workcell(cell), {}, resume) as stored:
        return stored.cell


@pytest.fixture(scope="module")
def every_key(factory):
    return changed(
        factory,
        robot={"mount": "pedestal", "viscous_friction_nm_s_rad": 1.5},
        tolerances={"yaw_deg": 0.3},
        training={"extra_rounds": 0},
        loss=dict.fromkeys(("goal_yaw", "ride", "retreat", "home", "tool_speed", "torque"), 0.0),
    )


def test_every_key_survives_its_text_and_a_run_folder(every_key, tmp_path):
    assert parse_cell(tomllib.loads(cell_to_toml(every_key))) == every_key
    assert with_training(every_key, seed=0) == every_key
    for resume in (False, True):
        with lock_run(tmp_path, make_workcell(every_key), {}, resume) as stored:
            assert stored.cell == read_run_cell(tmp_path) == every_key


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"pedestal"', '"ceiling"', "robot.mount was"),
        ("ripple = 0.03\n", "", "conveyor.ripple was 0.03"),
        ("torque = 0.0\n", "", "loss.torque was 0.0"),
        ("yaw_deg = 0.3", "yaw_deg = 0.4", "tolerances.yaw_deg was 0.3"),
    ],
)
def test_a_stored_cell_whose_key_is_edited_or_lost_is_refused(
    every_key, tmp_path, old, new, message
):
    with lock_run(tmp_path, make_workcell(every_key), {}, resume=False):
        file = tmp_path / "cell.toml"
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(RunError, match=message):
        read_run_cell(tmp_path)


@pytest.fixture
def earlier_run(tmp_path):
    """Return a run that release 8a7ea2c began from `earlier_cell(yaw="[-2, 2]")`."""
    return shutil.copytree(FIXTURES / "run_without_limit", tmp_path / "run")


def earlier_cell(yaw="[178, 182]", robot=""):
    """Return `factory` with no rotors and no tool speed limit, and with these keys."""
    text = re.sub(r"(?m)^(armature_kg_m2|tool_speed_limit_mm_s) .*", "", FACTORY_TEXT)
    text = text.replace("[40, 100]", yaw).replace("[robot]", f"[robot]\n{robot}")
    return parse_cell(tomllib.loads(text))


def test_an_earlier_run_opens_and_resumes_as_the_cell_that_it_was_trained_for(earlier_run):
    stored = read_run_cell(earlier_run)
    workcell = make_workcell(stored)
    assert workcell.tool_speed_limit is None
    assert list(workcell.arm.model.dof_armature) == [0.1] * 6
    assert stored.socket.yaw_deg == (-2, 2)
    assert "tool_speed" not in loss_terms(make_workcell(stored), {})
    assert with_training(load_cell(earlier_run / "cell.toml"), seed=0) == stored
    for cell in (earlier_cell(), stored):
        with lock_run(earlier_run, make_workcell(cell), {}, resume=True) as resumed:
            assert resumed.cell == read_run_cell(earlier_run) == stored


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"robot": "tool_speed_limit_mm_s = 1350"}, "limit_mm_s was 0.0 and is now 1350"),
        ({"robot": "armature_kg_m2 = 0.2"}, "armature_kg_m2 was 0.1 and is now 0.2"),
        ({"yaw": "[178, 183]"}, "socket.yaw_deg was"),
    ],
)
def test_an_earlier_run_does_not_resume_with_other_values(earlier_run, keys, message):
    lock = lock_run(earlier_run, make_workcell(earlier_cell(**keys)), {}, resume=True)
    with pytest.raises(RunError, match=message), lock:
        pass


def test_a_run_that_has_lost_its_default_limit_is_refused(tmp_path):
    with lock_run(tmp_path, make_workcell(earlier_cell()), {}, resume=False):
        file = tmp_path / "cell.toml"
    file.write_text(file.read_text().replace("tool_speed_limit_mm_s = 1350.0\n", ""))
    with pytest.raises(RunError, match=r"tool_speed_limit_mm_s was 1350\.0"):
        read_run_cell(tmp_path)


@pytest.mark.parametrize(
    ("name", "path"), [("seven_joints", "seven/scene.xml"), ("calibrated", "calibration.yaml")]
)
def test_a_run_outlives_its_files_and_its_place(tmp_path, name, path):
    source = shutil.copytree(EXAMPLE_CELLS, tmp_path / "source")
    file = source / f"{name}.toml"
    robot = source / "seven" / "arm.xml"
    file.write_text(file.read_text().replace(f'"{path}"', f'"{source / path}"'))
    robot.write_text(robot.read_text().replace('"assets"', f'"{robot.parent / "assets"}"'))
    cell = read_cell(file)
    shutil.rmtree(source)
    cell = pickle.loads(pickle.dumps(copy.deepcopy(with_training(cell, seed=3))))
    start_run(tmp_path / "run", cell)
    run = (tmp_path / "run").rename(tmp_path / "moved")

    assert not any(str(tmp_path) in each.read_text() for each in run.rglob("*") if each.is_file())
    stored = start_run(run, read_cell(EXAMPLE_CELLS / f"{name}.toml"), resume=True)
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
    source = shutil.copytree(EXAMPLE_CELLS, tmp_path / "source")
    start_run(tmp_path / "run", read_cell(source / f"{name}.toml"))
    (source / file).write_text((source / file).read_text().replace(old, new))
    with pytest.raises(RunError, match=message):
        start_run(tmp_path / "run", read_cell(source / f"{name}.toml"), resume=True)


def test_an_obstacles_name_stays_text(tmp_path):
    tables = read_cell(EXAMPLE_CELLS / "guide_rail.toml").model_dump()
    tables["obstacles"][0]["name"] = '"/><x a="[\n  ]'
    cell = parse_cell(tables)
    start_run(tmp_path, cell)
    assert read_cell(tmp_path / "cell.toml") == cell
    assert mujoco.MjModel.from_xml_path(str(tmp_path / "scene.xml")).geom("obstacle_0")
