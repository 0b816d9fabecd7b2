"""One cycle of the controller at full speed, and the withdrawal from a cycle that must stop."""

import contextlib
import math
from collections.abc import Iterator

import numpy as np

from mjx_insert.cell.workcell import Workcell
from mjx_insert.controller.guard import Status
from mjx_insert.controller.runtime import Controller
from mjx_insert.errors import InputError, StopError
from mjx_insert.ur.driver import checks
from mjx_insert.ur.driver.loop import LINK_FAILURES, ControlLoop
from mjx_insert.ur.driver.withdrawal import Withdrawal
from mjx_insert.ur.requirements import ticks_in_step
from mjx_insert.ur.tool import Joints
from mjx_insert.ur.tracking.picker import Picker

MAX_WITHDRAWAL = 3.0  # s
_MAX_BELT_ACCELERATION = 3.0  # m/s^2, from which the arm is too slow to follow the belt
_GUARD_REASONS = {
    Status.STATE_OUTSIDE: "the arm does not move as in training. Run `commission`, and train again",
    Status.TARGET_OUTSIDE: "the belt's speed, or the socket's place or turn, is outside the cell's",
}


class GripperControl:
    """The control of the gripper's output, and of the payload that goes with it."""

    def __init__(self, workcell: Workcell, loop: ControlLoop) -> None:
        self._loop = loop
        self._stroke_time = workcell.gripper_time
        self._open_at = math.inf

    @property
    def is_opening(self) -> bool:
        """Whether the gripper has been told to open, and may not yet have let go."""
        return self._open_at < math.inf

    def close(self) -> None:
        """Close the gripper on a bottle, and hold the arm meanwhile."""
        self._loop.commands.set_gripper(closed=True)
        self._loop.commands.set_payload(holding=True)
        self._loop.hold(self._stroke_time)

    def open(self) -> None:
        """Begin to open the gripper. Call `update` in each tick from now on."""
        self._loop.commands.set_gripper(closed=False)
        self._open_at = self._loop.state.time + self._stroke_time - self._loop.tick / 2

    def update(self) -> None:
        """Take the bottle out of the payload once the gripper has let go."""
        if self._loop.state.time >= self._open_at:
            self._loop.commands.set_payload(holding=False)
            self._open_at = math.inf


@contextlib.contextmanager
def withdrawing_on_error(
    workcell: Workcell,
    loop: ControlLoop,
    picker: Picker,
    gripper: GripperControl,
    top_speed: float = math.inf,
) -> Iterator[None]:
    """Bring the tool clear of the sockets before any exception leaves the block.

    `top_speed` bounds the tool's speed relative to the socket, in m/s.
    """
    try:
        yield
    except BaseException as error:
        cause = error.cause if isinstance(error, StopError) else None
        if cause in LINK_FAILURES:
            raise
        try:
            withdraw(workcell, loop, picker, gripper, top_speed, stopping=True)
        except StopError as second:
            if second.cause != cause and (cause or second.cause in LINK_FAILURES):
                first = str(error).rstrip(".") or type(error).__name__
                _, reason = second.args
                raise StopError(
                    second.cause,
                    f"{reason}, so the tool may not be clear of the sockets. It was "
                    f"withdrawing because {first}",
                ) from error
            error.add_note(f"The tool may not be clear of the sockets: {second}")
        raise


def withdraw(
    workcell: Workcell,
    loop: ControlLoop,
    picker: Picker,
    gripper: GripperControl,
    top_speed: float,
    stopping: bool = False,
) -> None:
    """Follow the socket and rise until the tool is clear. It is then still moving.

    The belt is left running while the arm can follow it, since a steady one is easier to follow.

    Args:
        workcell: The cell.
        loop: The control loop, which must be streaming joint targets unless `stopping` is set.
        picker: The picker that follows the socket.
        gripper: The gripper. The tool does not rise while it opens.
        top_speed: The tool's highest speed relative to the socket, in m/s.
        stopping: Whether the run ends, so that only a robot that takes no commands interrupts.

    Raises:
        StopError: If the tool cannot rise clear, or the robot stops first.
    """
    withdrawal = Withdrawal(workcell, picker.pose, loop.tick, top_speed)
    if stopping:
        loop.begin_stopping()
    deadline = loop.state.time + MAX_WITHDRAWAL
    belt_runs = True
    assert loop.targets is not None
    targets = loop.targets
    speed = loop.speed
    while not withdrawal.is_clear(targets, speed):
        gripper.update()
        rising = not gripper.is_opening
        if loop.state.time > deadline or (rising and withdrawal.is_blocked(targets, speed)):
            loop.speed = speed
            raise StopError("blocked", "an obstacle or the arm's reach is in the way upward")
        belt = loop.belt.motion()
        follows = (
            loop.state.speed_fraction >= checks.FULL_SPEED
            and abs(belt.acceleration) < _MAX_BELT_ACCELERATION
        )
        # In a slow run, a belt that speeds up would take the tool past its limit.
        if belt_runs and (top_speed < math.inf or not follows):
            loop.commands.run_belt(False)
            belt_runs = False
        speed = withdrawal.next_speed(targets, speed, belt, loop.latency, rising)
        targets = targets + loop.tick * speed
        loop.servo(withdrawal.ahead(targets, loop.extra_lag * belt.speed))
    loop.speed = speed


def run_cycle(
    workcell: Workcell,
    loop: ControlLoop,
    controller: Controller,
    picker: Picker,
    gripper: GripperControl,
) -> None:
    """Call the controller once in each control step, and ramp joint targets through its ticks."""
    ticks = ticks_in_step(workcell, loop.tick)
    began = loop.state.time
    previous = loop.state.qpos
    command = previous
    calls = 0
    holding = True
    controller.reset()
    while (index := round((loop.state.time - began) / loop.tick)) < ticks * workcell.cycle_steps:
        if not loop.belt.is_steady():
            raise StopError(
                "guard",
                f"the belt's speed changed at {index * loop.tick:.2f} s faster than "
                "conveyor.acceleration_mm_s2 and conveyor.ripple allow",
            )
        if index >= calls * ticks:
            previous = command
            command = _command(loop, controller, picker, index * loop.tick)
            calls += 1
        if holding and index >= ticks * workcell.steps:
            gripper.open()
            holding = False
        gripper.update()
        if workcell.servo:
            progress = min((index + 1) / ticks - calls + 1, 1)
            loop.servo(previous + progress * (command - previous))
        else:
            loop.send_torque(command)


def _command(loop: ControlLoop, controller: Controller, picker: Picker, time: float) -> Joints:
    """Return the controller's command. Raise `StopError` if it is NaN or the guard objects."""
    state = loop.state
    seat = picker.seat
    try:
        command = controller(state.qpos, state.qvel, seat.position, seat.velocity, time, seat.yaw)
    except InputError as error:
        raise StopError("nan", str(error).rstrip(".")) from None
    if (status := controller.status) != Status.OK:
        reason = _GUARD_REASONS.get(status, "the controller was not called in step")
        raise StopError("guard", f"the guard gave {status.name} at {time:.2f} s: {reason}")
    if not np.isfinite(command).all():
        raise StopError("nan", "the controller's command has a NaN")
    return command
