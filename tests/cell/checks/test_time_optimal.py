"""The time-optimal bound, against closed forms."""

import numpy as np
import pytest

from mjx_insert.cell.checks.time_optimal import utilization
from tests.support import changed, variant


@pytest.mark.parametrize(
    ("robot", "limit"),
    [({"speed_limit_deg_s": 90}, "speed limit"), ({"torque_limit_nm": 200}, "torque")],
)
def test_a_pure_turn_of_the_base_needs_what_the_closed_form_says(cell, robot, limit):
    # The seat is where a quarter turn takes the tip, and the socket is too shallow to matter.
    socket = {"position_mm": [133.3, -491.9, 287.9], "spread_mm": [0, 0, 0], "depth_mm": 1}
    socket |= {"chamfer_mm": 0, "clearance_mm": 50}
    free = {"start_noise_deg": 0, "speed_limit_deg_s": 3000, "torque_limit_nm": 100_000}
    rotors = {"armature_kg_m2": [100] + [0.1] * 5}
    workcell = variant(cell, robot=free | rotors | robot, socket=socket, conveyor=None)
    fraction, words = utilization(workcell, 2.0)
    # At constant speed; or speeding up all the way, since without a cycle the arm need not stop.
    expected = {"speed limit": 0.5, "torque": 100 * np.pi / 2.0**2 / 200}[limit]
    assert expected <= fraction < 1.1 * expected
    assert f"{limit} of shoulder_pan" in words


@pytest.mark.slow
@pytest.mark.parametrize(
    "tables",
    [{"robot": {"viscous_friction_nm_s_rad": 100}}, {"imperfections": {"joint_friction": 0.5}}],
)
def test_friction_takes_its_part_of_the_torque(factory, tables):
    tight = changed(factory, robot={"torque_limit_nm": [40, 150, 150, 28, 28, 28]})
    plain = utilization(variant(tight), 0.7)
    with_friction = utilization(variant(tight, **tables), 0.7)
    assert with_friction.fraction > 1.1 * plain.fraction
    assert "where friction takes" in with_friction.limit
    assert "where" not in plain.limit


def test_viscous_friction_bounds_the_speed_as_the_closed_form_says(cell):
    socket = {"position_mm": [133.3, -491.9, 287.9], "spread_mm": [0, 0, 0], "depth_mm": 1}
    socket |= {"chamfer_mm": 0, "clearance_mm": 50}
    robot = {"start_noise_deg": 0, "torque_limit_nm": 100}
    robot["viscous_friction_nm_s_rad"] = [500, 0, 0, 0, 0, 0]
    fraction, _ = utilization(variant(cell, robot=robot, socket=socket, conveyor=None), 10.0)
    assert fraction == pytest.approx(np.pi / 4, rel=0.05)  # a quarter turn, at 0.2 rad/s at most
