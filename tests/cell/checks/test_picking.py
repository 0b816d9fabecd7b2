"""A cell with a tray that the arm cannot work from is refused, with its true cause."""

import json
import re

import mujoco
import numpy as np
import pytest

from mjx_insert.cell.checks.feasibility import check_feasible
from mjx_insert.cell.checks.routes import corner_slots, trace_routes
from mjx_insert.cell.checks.swept_volume import passing_row_collision
from mjx_insert.cell.episodes import goal_poses, slot_poses
from mjx_insert.cell.file.reading import parse_cell
from mjx_insert.cell.scene.models import scene_qpos
from mjx_insert.cell.transfers import transfers
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.robot.poses import posed_data
from tests.cell.support import box, refusal
from tests.support import ROOT, changed, variant

NEST = {"slots": [1, 1]}
TABLE = box([-380, -100, 104], [200, 300, 50])


def test_a_route_keeps_the_tool_upright_on_its_waypoints_in_mujoco(bottling):
    workcell = make_workcell(bottling)
    slots = corner_slots(workcell.tray)
    assert slots.tolist() == [0, 3, 8, 11]
    seats = np.tile([-0.59, 0.1, 0.14, 1.1], (4, 1))
    routes = trace_routes(workcell, transfers(workcell)[0], slots, seats)
    for qpos, (*position, yaw) in zip(np.vstack(routes.qpos), np.vstack(routes.poses), strict=True):
        tip = posed_data(workcell.arm.model, qpos).site("tip")
        np.testing.assert_allclose(tip.xpos, position, atol=2e-5)
        np.testing.assert_allclose(tip.xmat[::3], [np.cos(yaw), np.sin(yaw), 0], atol=1e-4)
        assert tip.xmat[8] == pytest.approx(-1)
    assert abs(np.diff(routes.qpos, axis=1)).max() < 0.2


@pytest.mark.slow
@pytest.mark.parametrize(
    "tables",
    [
        # Neither the start's noise nor a return to home concerns a tray.
        {"robot": {"start_noise_deg": 45}, "obstacles": [TABLE]},
        {"robot": {"start_noise_deg": 0}, "conveyor": None, "pick": NEST},
    ],
)
def test_a_sensible_tray_cell_passes(bottling, tables):
    check_feasible(variant(bottling, **tables))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tables", "message"),
    [
        (
            {"pick": {"position_mm": [-1100, -210, 140]}},
            r"tray is out of reach.*\[-1100, -210, 140\] mm\. Move pick\.position_mm",
        ),
        (
            {"pick": NEST | {"position_mm": [-855, -133, 140]}},
            r"cannot follow its path.*at \[-855, -133, \d+\] mm\. Move pick\.position_mm\.",
        ),
        (
            {"pick": NEST | {"position_mm": [400, 100, 140]}},
            "passes \\d+ mm from the base's axis.*round to the socket's side",
        ),
        ({"robot": {"home_deg": [-4, -95, 113, -108, -90, -4]}}, "home is too low.*raise the tool"),
        (
            {"obstacles": [box([-380, -100, 200], [10, 10, 10])]},
            r"obstacles\[0\]\) stands .* deep in the tray",
        ),
        (
            {
                "pick": NEST | {"position_mm": [-400, -500, 140]},
                "obstacles": [box([-510, -360, 490], [10, 10, 60])],
                "cycle": {"return_ms": 900},
            },
            r"between the slot at .* and the seat at .* collides with the box.*Move the obstacle",
        ),
        (
            {"obstacles": [box([-310, 40, 345], [20, 20, 10])]},
            r"in or above the slot at \[-310, 0, 140\] mm, the \w+ collides with the box",
        ),
    ],
)
def test_a_tray_with_one_fault_is_refused_for_that_alone(bottling, tables, message):
    words = refusal(bottling, **tables)
    assert re.search(message, words), words
    assert "\n" not in words


@pytest.mark.slow
def test_a_socket_that_stands_still_must_be_in_reach(bottling):
    # A running belt brings every seat into reach, and a stopped one does not.
    upstream = {"socket": {"position_mm": [-590, -650, 140]}, "motion": {"steps": 150}}
    cell = changed(bottling, conveyor={"speed_mm_s": 250}, **upstream)
    check_feasible(variant(cell, conveyor={"stop_chance": 0}))
    assert re.search(r"seat is out of reach.*-710, 140\]", refusal(cell))


@pytest.mark.slow
def test_links_that_hang_into_the_belt_are_refused(bottling):
    # The arm reaches over the belt, and down to a nest far below it.
    nest = NEST | {"position_mm": [-650, -133, -200]}
    words = refusal(bottling, pick=nest, socket={"position_mm": [-400, -180, 140]})
    assert "slot at [-650, -133, -200] mm, the belt collides with the forearm" in words


def test_a_pose_in_the_row_of_sockets_meets_what_passes_and_one_in_a_slot_does_not(bottling):
    workcell = make_workcell(bottling)

    def meets(poses):
        seats = np.tile(workcell.socket.position, (len(poses), 1))
        return passing_row_collision(workcell, scene_qpos(poses, seats, 0.0))

    assert "in the way of the seated bottles" in meets(goal_poses(workcell))
    assert meets(slot_poses(workcell)) is None


@pytest.mark.slow
def test_a_home_on_the_far_side_of_the_base_is_given_a_place_that_works(bottling):
    words = refusal(bottling, robot={"home_deg": [175, -106, 102, -86, -90, -4]})
    assert "another branch" in words, words
    tables = bottling.model_dump(exclude_unset=True, exclude={"robot": {"home_deg"}})
    tables["robot"]["home_mm"] = json.loads(re.search(r"home_mm to (\[.*?\])", words)[1])
    check_feasible(make_workcell(parse_cell(tables)))


@pytest.mark.slow
def test_a_joint_that_leaves_its_range_on_the_way_is_named(bottling):
    words = refusal(bottling, pick=NEST, robot={"home_deg": [-345, -106, 102, -86, -90, 15]})
    assert re.search("shoulder_pan must turn to -378 .* a full turn back in robot.home_deg", words)


def test_an_arm_of_seven_joints_cannot_have_a_tray(bottling, tmp_path):
    spec = mujoco.MjSpec.from_file(str(ROOT / "models" / "ur5e" / "ur5e.xml"))
    flange = spec.site("flange")
    hand = flange.parent.add_body(pos=flange.pos, quat=flange.quat)
    hand.explicitinertial = True
    hand.mass = 0.01
    hand.inertia = [1e-5] * 3
    hand.ipos = [0, 0, 0]
    hand.add_joint(name="roll")
    hand.add_site(name="hand")
    (tmp_path / "arm.xml").write_text(spec.to_xml())
    robot = {"model": str(tmp_path / "arm.xml"), "flange": "hand", "torque_limit_nm": 100}
    robot |= {"home_deg": [*bottling.robot.home_deg, 0], "speed_limit_deg_s": 180}
    robot |= {"armature_kg_m2": 1, "stiffness_nm_rad": 0}
    assert "[pick] needs an arm of 6 joints, and robot.model has 7" in refusal(
        bottling, robot=robot
    )
