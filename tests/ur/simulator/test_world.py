"""How the simulator scores cycles from a tray, with the shipped controller and no driver."""

import numpy as np
import pytest

from mjx_insert import load_controller
from mjx_insert.robot.inverse_kinematics import solve_upright_ik
from mjx_insert.ur import protocol
from tests.ur.simulator.support import GRIPPER, HandDriven

pytestmark = pytest.mark.slow


@pytest.fixture
def robot():
    robot = HandDriven("bottling", empty_chance=0)
    robot.start_at(0)
    return robot


def run_cycle(robot, number, pick_pos):
    """Move the next empty socket into the zone, and serve it on the standing belt."""
    workcell = robot.workcell
    conveyor = robot.conveyor
    socket = next(each for each in conveyor.sockets if not each.filled)
    conveyor.belt.travel -= conveyor.along(socket)
    seat = conveyor.seat(socket)
    controller = load_controller("bottling")
    robot.rtde.inputs[f"input_int_register_{protocol.CYCLE_REGISTER}"] = number
    for step in range(workcell.cycle_steps):
        robot.switch(GRIPPER, not workcell.steps <= step < workcell.returned_steps)
        state = robot.arm.qpos, robot.arm.qvel, seat.position, seat.velocity
        command = controller(*state, step * workcell.control_step, seat.yaw, pick_pos)
        for targets in np.linspace(robot.program.targets, command, 6)[1:]:
            robot.program.targets = targets
            robot.wait(robot.tick)


def finish(robot):
    robot.rtde.inputs[f"input_int_register_{protocol.CYCLE_REGISTER}"] = 0
    robot.wait(0.01)
    return robot.score.figures


def test_cycles_with_no_tick_between_them_are_each_scored_with_their_own_arm(robot):
    slots = robot.world.tray.slots
    robot.grip()
    delays = set()
    for number in (1, 2, 3):
        run_cycle(robot, number, slots[number])
        delays.add(float(robot.arm.timing.delay))
    figures = finish(robot)
    assert (figures.complete.tolist(), len(delays), robot.failures) == ([True] * 3, 3, [])
    assert 0 < figures.grip_error_mm.min() < figures.grip_error_mm.max() < 1
    assert (robot.world.counts.placed, robot.world.tray.filled.sum()) == (3, 8)


def test_a_cycle_with_empty_jaws_inserts_nothing(robot):
    robot.world.tray.fill(np.arange(12) > 0)
    robot.grip()
    run_cycle(robot, 1, robot.world.tray.slots[1])
    figures = finish(robot)
    assert figures.error_mm[0] < 1
    assert (figures.inserted[0], figures.complete[0], robot.world.counts.placed) == (
        False,
        False,
        0,
    )


def test_a_cycle_that_ends_beside_its_slot_is_incomplete(robot):
    robot.grip()
    run_cycle(robot, 1, robot.world.tray.slots[1] + [0.0015, 0, 0])
    figures = finish(robot)
    assert figures.grip_error_mm[0] == pytest.approx(1.5, abs=0.4)
    assert (figures.seated[0], figures.complete[0], robot.world.safety.misgripped) == (
        True,
        False,
        1,
    )


@pytest.mark.parametrize(("height", "meets"), [(0.04, True), (0.05, False)])
def test_open_jaws_meet_a_bottle_on_the_belt_that_they_did_not_place(robot, height, meets):
    workcell = robot.workcell
    socket = robot.conveyor.nearest(workcell.socket.position)
    socket.filled = True
    tip = np.add(robot.conveyor.position(socket), [0.01, 0, height])
    robot.jog(solve_upright_ik(workcell.arm, workcell.home, tip[None])[0])
    robot.wait(0.01)
    assert robot.world.safety.jaw_stray_mm == pytest.approx(10 * meets, abs=0.1)
