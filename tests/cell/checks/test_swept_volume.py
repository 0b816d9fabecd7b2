"""Obstacles, home poses and tools in the way of the sockets and their bottles."""

import re

import numpy as np
import pytest

from mjx_insert import load_cell
from mjx_insert.cell.checks.feasibility import check_feasible
from mjx_insert.cell.checks.swept_volume import blocking_obstacles
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.robot.inverse_kinematics import solve_upright_ik
from tests.cell.support import box, number_after, refusal
from tests.support import changed, variant

# The radius around a socket of `factory`, and the x of its belt's centre line, in mm.
OUTER = 31 + 1.5 + 14
MIDDLE = -590


def home_at(cell, tip_mm):
    """Return the `[robot]` keys that rest the upright tool at this point."""
    workcell = make_workcell(cell)
    pose = solve_upright_ik(workcell.arm, workcell.home, np.array([tip_mm]) / 1000)[0]
    return {"home_deg": np.degrees(pose).tolist()}


@pytest.mark.parametrize("seed", range(4))
def test_a_rail_is_measured_against_the_outline_at_its_worst_yaw(factory, seed):
    random = np.random.default_rng(seed)
    low = random.uniform(10, 170)
    yaws = np.linspace(low, low + random.uniform(0, 60), 200)
    heading = random.uniform(60, 120)
    along = np.array([np.cos(np.radians(heading)), np.sin(np.radians(heading)), 0])
    across = np.cross(along, [0, 0, 1])
    # The oval's arcs are centred 12 mm from its middle, and the zone is a box.
    reach = OUTER - 12 + 12 * abs(np.sin(np.radians(yaws - heading))).max()
    reach += abs(across) @ factory.socket.spread_mm
    tables = {"socket": {"yaw_deg": [low, yaws[-1]]}, "conveyor": {"direction": along.tolist()}}

    def problems(gap):
        position = factory.socket.position_mm + (reach + gap + 5) * across
        rail = box(position.tolist(), [3000, 10, 40]) | {"rotation_deg": [0, 0, heading]}
        return list(blocking_obstacles(variant(factory, obstacles=[rail], **tables)).values())

    assert problems(0) == []
    assert number_after("stands", problems(-3)[0]) == pytest.approx(3, abs=0.05)


@pytest.mark.parametrize(
    ("y", "bottom", "blocked"),
    [
        (-400, 165, "sockets"),  # upstream, where they are empty and 30 mm deep
        (-400, 175, None),
        (500, 255, "seated bottles"),  # downstream, past the served socket's travel
        (500, 265, None),
        (1200, 150, None),  # far beyond the cell
    ],
)
def test_a_bridge_must_clear_what_passes_under_it(factory, y, bottom, blocked):
    bridge = box([MIDDLE, y, bottom + 10], [300, 20, 20])
    problems = blocking_obstacles(variant(factory, obstacles=[bridge]))
    assert [re.search("way of the (.*?)\\.", each)[1] for each in problems.values()] == (
        [blocked] if blocked else []
    )


def test_a_socket_that_never_moves_may_stand_in_a_holder():
    static = load_cell("static")
    x, y, z = static.socket.position_mm
    holder = [box([x + 40, y, z], [20, 100, 20])]
    check_feasible(variant(static, obstacles=holder, socket={"spread_mm": [0, 0, 0]}))
    assert "way of the sockets" in refusal(
        static, obstacles=holder, socket={"spread_mm": [2, 2, 0]}
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("y", "z", "what", "top"), [(450, 230, "seated bottles", 259), (-450, 160, "sockets", 170)]
)
def test_a_home_in_the_row_is_refused_and_the_advice_suffices(factory, y, z, what, top):
    slow = {"speed_mm_s": 50, "acceleration_mm_s2": 0}
    steady = changed(factory, robot={"start_noise_deg": 0.05}, motion={"steps": 200}, conveyor=slow)
    message = refusal(steady, robot=home_at(steady, [MIDDLE, y, z]))
    assert f"in the way of the {what} that pass" in message
    rise = number_after("raise the tool by", message)
    assert top < z + rise < top + 5
    check_feasible(variant(steady, robot=home_at(steady, [MIDDLE, y, z + rise])))
    check_feasible(variant(steady, robot=home_at(steady, [MIDDLE + 120, y, z])))


@pytest.mark.slow
def test_jaws_that_reach_the_next_bottle_are_refused_and_the_advice_suffices(factory):
    # Sockets stand 2 x 46.5 mm apart, and the circle around each bottle has a radius of 31 mm.
    check_feasible(variant(factory, cycle={"jaw_clearance_mm": 30.5}))
    message = refusal(factory, cycle={"jaw_clearance_mm": 32})
    assert "too wide for the pitch" in message
    pitch = number_after("conveyor.pitch_mm to", message)
    assert 2 * 31 + 32 < pitch < 2 * 31 + 36
    check_feasible(variant(factory, cycle={"jaw_clearance_mm": 32}, conveyor={"pitch_mm": pitch}))


def test_a_gripper_that_meets_a_higher_neighbour_is_refused(cell):
    vials = changed(
        cell, bottle={"diameter_mm": 16}, conveyor={"pitch_mm": 40}, socket={"wall_mm": 3}
    )
    message = refusal(vials, socket={"spread_mm": [50, 50, 2]})
    assert "the gripper meets the bottle in the next socket, 40 mm away" in message
    assert 35 + 8 < number_after("conveyor.pitch_mm to", message) < 35 + 8 + 4
