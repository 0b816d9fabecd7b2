"""The time-optimal bound of a tray's transfers, against closed forms and a trained controller."""

import numpy as np
import pytest

from mjx_insert.cell.checks.budgets import check_budgets
from mjx_insert.cell.checks.time_optimal import minimum_time, utilization
from mjx_insert.cell.checks.transfer_shapes import estimated_time
from mjx_insert.cell.workcell import make_workcell
from tests.cell.support import box
from tests.support import changed, variant

pytestmark = pytest.mark.slow

LATENCY = 0.002 + 0.010  # the lag and one control step


@pytest.fixture(scope="module")
def open_nest(bottling):
    """A nest 300 mm from a still socket, both too shallow and wide to be in the way."""
    shallow = {"depth_mm": 1, "clearance_mm": 50}
    return changed(
        bottling,
        servo={"lag_ms": 2},
        pick=shallow | {"slots": [1, 1], "position_mm": [-500, -280, 140]},
        socket=shallow | {"position_mm": [-500, 20, 140], "spread_mm": [0, 0, 0], "chamfer_mm": 0},
        conveyor=None,
        imperfections=None,
    )


def test_a_slow_tool_needs_the_distance_over_its_speed(open_nest):
    workcell = variant(open_nest, robot={"tool_speed_limit_mm_s": 100})
    fraction, limit = utilization(workcell, 4 + LATENCY)
    # Speeding up and braking take one of the 16 intervals between them.
    assert fraction == pytest.approx(0.3 / 4 / 0.1 * 16 / 15, rel=0.03)
    assert limit == "the tool's speed limit"


def test_a_quarter_turn_of_the_bottle_is_bound_by_the_last_joint(open_nest):
    robot = {"speed_limit_deg_s": [180] * 5 + [20]}
    seat = {"position_mm": [-560, -314, 140], "yaw_deg": [170, 170]}  # in line with the base
    workcell = variant(open_nest, robot=robot, socket=seat)
    assert minimum_time(workcell, 1, returning=True) == pytest.approx(80 / 20 * 16 / 15, rel=0.05)
    assert utilization(workcell, 4, returning=True).limit == "the speed limit of wrist_3"


def test_strong_motors_leave_the_acceleration_of_the_targets_to_bind(open_nest):
    robot = {"speed_limit_deg_s": 3000, "torque_limit_nm": 100_000, "tool_speed_limit_mm_s": 0}
    # The base turns by half a radian, with the rest of the arm still.
    turned = complex(-500, -280) * np.exp(-0.5j)
    workcell = variant(
        open_nest,
        robot=robot,
        socket={"position_mm": [turned.real, turned.imag, 140], "yaw_deg": 90 - np.degrees(0.5)},
    )
    assert minimum_time(workcell, 1) == pytest.approx(2 * np.sqrt(0.5 / 40) + LATENCY, rel=0.05)
    assert "acceleration limit of shoulder_pan" in utilization(workcell, 0.25).limit


def test_deep_pockets_and_a_wall_add_their_height_to_a_slow_tool_s_way(open_nest):
    slow = changed(open_nest, robot={"tool_speed_limit_mm_s": 100})
    plain = minimum_time(make_workcell(slow), 1)
    deep = {"depth_mm": 60, "clearance_mm": 1}
    assert minimum_time(variant(slow, pick=deep, socket=deep), 1) == pytest.approx(
        plain * (300 + 2 * 60) / 300, rel=0.08
    )
    wall = box([-500, -130, 170], [400, 2, 200])
    assert minimum_time(variant(slow, obstacles=[wall]), 1) > plain * 2 * np.hypot(150, 130) / 300


def test_the_second_transfer_gains_the_time_by_which_its_targets_leave_early(bottling):
    still = changed(bottling, conveyor=None, servo={"lag_ms": 100})
    early = estimated_time(make_workcell(still), 1, returning=True)
    late = estimated_time(variant(still, cycle={"release_ms": 0}), 1, returning=True)
    assert 0.03 <= late - early <= 0.102


def test_bottling_is_bound_below_what_training_reaches(bottling):
    workcell = make_workcell(bottling)
    for returning, trained in ((False, 0.68), (True, 0.54)):
        bound = minimum_time(workcell, 1, returning)
        assert 0.7 * trained < bound < trained
        assert bound < estimated_time(workcell, 1, returning) < 1.35 * bound
        assert utilization(workcell, bound, returning).fraction == pytest.approx(1, rel=0.03)
    check_budgets(variant(bottling, motion={"steps": 68}, cycle={"return_ms": 540}))
