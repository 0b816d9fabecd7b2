"""Cells that cannot work are refused before training, for all causes at once and with a remedy."""

import mujoco
import numpy as np
import pytest

from mjx_insert import CellError, load_cell
from mjx_insert.cell.checks.feasibility import check_feasible
from mjx_insert.cell.episodes import goal_poses, sample_episodes, seated_poses
from mjx_insert.cell.file.reading import cell_to_toml, read_cell
from tests.cell.support import FAULTY_CELLS, edit_refusal, refusal, write
from tests.support import ROOT, changed, python, variant

HOME = "[-35, -90, 90, -90, -90, 0]"


@pytest.mark.slow
@pytest.mark.parametrize(
    "file", sorted(ROOT.glob("experiments/cells/*.toml")), ids=lambda f: f.stem
)
def test_sensible_cells_pass_the_checks(file):
    assert load_cell(file) == read_cell(file)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("short_retreat", r"retreat is too short.*cycle\.retreat_mm is 1,"),
        # The puck's side reaches x = -590 + 2 + 40, and the rail's face is at -560.
        ("rail_through_puck", r'"near rail" \(obstacles\[0\]\) stands 12 mm deep .* the sockets'),
    ],
)
def test_a_cell_with_one_fault_is_refused_for_that_alone(name, message):
    with pytest.raises(CellError, match=message) as caught:
        load_cell(FAULTY_CELLS / f"{name}.toml")
    assert "\n" not in str(caught.value)


@pytest.mark.slow
def test_faults_of_place_time_and_sensing_come_in_one_message():
    message = refusal(
        read_cell(FAULTY_CELLS / "rail_through_puck.toml"),
        cycle={"retreat_mm": 5, "return_ms": 200, "jaw_clearance_mm": 30},
        motion={"steps": 10},
        imperfections={"grasp_offset_mm": 2},
    )
    causes = ["too wide", "retreat is too short", "near rail", "horizon is too short"]
    causes += ["the return needs", "socket.clearance_mm is 1", "tolerances.error_mm is"]
    lines = message.split("\n")
    assert lines[0] == "7 problems:"
    assert all(cause in line for cause, line in zip(causes, lines[1:], strict=True))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("= 1500", "= 350", r"belt is too fast: it reaches 3[5-9]\d mm/s.*limit_mm_s is 350"),
        ("release_ms = 100", "release_ms = 2000", "out of reach.*when the gripper has let go"),
        ("retreat_mm = 60", "retreat_mm = 700", "out of reach.*when the gripper has risen clear"),
        ("retreat_mm = 60", "retreat_mm = 160", "home is in the bottle's way.*148 mm above"),
        (HOME, "[-35, -90, 90, -90, -90, -355]", "to match socket.yaw_deg, wrist_3 must turn"),
        (
            "[motion]",
            '[[obstacles]]\nname = "hood"\nshape = "box"\nposition_mm = [-650, 220, 300]\n'
            "size_mm = [100, 100, 20]\n[motion]",
            'when the gripper has (let go|risen clear), the .* collides with the obstacle "hood"',
        ),
    ],
)
def test_a_cycle_that_the_arm_cannot_do_is_refused_with_its_cause(tmp_path, old, new, message):
    edit_refusal(tmp_path, old, new).match(message)


def test_a_belt_too_fast_to_follow_is_named(cell, tmp_path):
    socket = {"position_mm": [-500, -883, 170]}
    conveyor = {"speed_mm_s": [2500, 2500]}
    with pytest.raises(CellError, match="belt is too fast"):
        load_cell(write(tmp_path, cell_to_toml(changed(cell, socket=socket, conveyor=conveyor))))


def test_a_long_heavy_tool_overloads_the_wrist(cell, tmp_path):
    tool = {"mass_kg": 4.8, "center_of_mass_mm": 600, "length_mm": 700}
    robot = {"home_deg": [0, -90, 90, 0, 90, 0]}
    socket = {"position_mm": [-600, -133, -300]}
    heavy = changed(cell, tool=tool, robot=robot, socket=socket)
    with pytest.raises(CellError, match="holding the tool takes"):
        load_cell(write(tmp_path, cell_to_toml(heavy)))


@pytest.mark.slow
def test_a_retreat_must_lift_the_fingers_of_a_robot_file_clear(factory, tmp_path):
    spec = mujoco.MjSpec.from_file(str(ROOT / "models" / "ur5e" / "ur5e.xml"))
    flange = spec.site("flange")
    hand = flange.parent.add_body(pos=flange.pos, quat=flange.quat)
    # The bottle's top is 80 mm from the flange, and this finger ends at 150 mm.
    finger = hand.add_geom(
        type=mujoco.mjtGeom.mjGEOM_BOX, pos=[0, 0.022, 0.12], size=[0.005, 0.003, 0.03]
    )
    finger.contype = 1
    (tmp_path / "arm.xml").write_text(spec.to_xml())
    fingered = changed(factory, robot={"model": str(tmp_path / "arm.xml")})
    assert "fingers in robot.model reach 70 mm" in refusal(fingered)
    check_feasible(variant(fingered, cycle={"retreat_mm": 70}))


@pytest.mark.slow
@pytest.mark.parametrize(("size", "period"), [([62, 38], np.pi), ([50, 50], np.pi / 2)])
@pytest.mark.parametrize("yaws", [[0, 360], [-90, 90], [-35, 145]])
def test_a_socket_at_any_angle_is_checked_at_its_true_extremes(factory, yaws, size, period):
    workcell = variant(factory, socket={"yaw_deg": yaws}, bottle={"size_mm": size})
    episodes = sample_episodes(workcell, 300, 0)
    wrist = seated_poses(workcell, episodes, workcell.duration)[:, -1]
    corners = goal_poses(workcell)[:, -1]
    assert corners.min() <= wrist.min() < wrist.max() <= corners.max()
    assert abs(corners).max() < period / 2 + np.ptp(goal_poses(workcell)[:, 0])  # the base's turn
    assert np.histogram(episodes.target_yaw % period, 6, (0, period))[0].min() > 30


@pytest.mark.slow
def test_the_checks_run_without_jax():
    source = """
import sys
from mjx_insert.cell.checks.budgets import check_budgets
from mjx_insert.cell.loading import load_workcell
check_budgets(load_workcell("factory"))
print("jax" in sys.modules)
"""
    assert python(source).strip() == "False"
