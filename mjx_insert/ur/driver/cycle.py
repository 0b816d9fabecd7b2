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
from mjx_insert.ur.tracking.selector import SocketSelector

WITHDRAWAL_TIMEOUT = 3.0  # s within which a withdrawal must be clear of the sockets
# The belt's acceleration, in m/s^2, at which a withdrawal drops the belt's output immediately,
# since the arm cannot follow anyway. This is no limit of accurate following: a bottle can touch its
# socket at much lower accelerations.
_BELT_CUTOFF_ACCELERATION = 3.0
_GUARD_REASONS = {
    Status.STATE_OUTSIDE: "the arm does not move as in training. Run `commission`, and train again",
    Status.TARGET_OUTSIDE: (
        "the belt's speed, or the socket's position or yaw, is outside the trained range"
    ),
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
        """Remove the bottle's mass from the robot's payload once the gripper has opened."""
        if self._loop.state.time >= self._open_at:
            self._loop.commands.set_payload(holding=False)
            self._open_at = math.inf


@contextlib.contextmanager
def withdrawing_on_error(
    workcell: Workcell,
    loop: ControlLoop,
    selector: SocketSelector,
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
            withdraw(workcell, loop, selector, gripper, top_speed, stopping=True)
        except StopError as second:
            # The withdrawal's error wins if it has another cause than the first stop. An exception
            # that is no `StopError` gives way only to a lost or stale link.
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
    selector: SocketSelector,
    gripper: GripperControl,
    top_speed: float,
    stopping: bool = False,
) -> None:
    """Follow the socket and rise until the tool is clear. The arm is still moving on return.

    The belt is left running while the arm can follow it, since a steady belt is easier to follow
    than a braking belt. Its output drops immediately in a slow run, if the robot scales its speed,
    or if the belt accelerates too hard.

    Args:
        workcell: The cell.
        loop: The control loop, which must be streaming joint targets unless `stopping` is set.
        selector: The selector that follows the socket.
        gripper: The gripper. The tool does not rise while the gripper opens.
        top_speed: The tool's highest speed relative to the socket, in m/s. It is finite only in a
            slow run.
        stopping: True if the run is ending. Every cause of a stop is then ignored, unless the robot
            no longer takes commands: a lost link, a safety stop or a stopped program.

    Raises:
        StopError: If the tool cannot rise clear, or the robot stops first.
    """
    withdrawal = Withdrawal(workcell, selector.pose, loop.tick, top_speed)
    if stopping:
        loop.begin_stopping()
    deadline = loop.state.time + WITHDRAWAL_TIMEOUT
    belt_runs = True
    is_slow_run = top_speed < math.inf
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
            and abs(belt.acceleration) < _BELT_CUTOFF_ACCELERATION
        )
        # In a slow run, a belt that speeds up would take the tool past its limit.
        if belt_runs and (is_slow_run or not follows):
            loop.commands.run_belt(False)
            belt_runs = False
        speed = withdrawal.next_speed(targets, speed, belt, loop.latency, rising)
        targets = targets + loop.tick * speed
        loop.servo(withdrawal.compensate_lag(targets, speed, belt, loop.latency, loop.extra_lag))
    loop.speed = speed


def run_cycle(
    workcell: Workcell,
    loop: ControlLoop,
    controller: Controller,
    selector: SocketSelector,
    gripper: GripperControl,
) -> None:
    """Run one cycle at full speed, calling the controller once in each control step.

    Joint targets are interpolated linearly over the ticks of a control step, and torques are held.

    Raises:
        StopError: With the cause `guard` if the belt stops or changes speed faster than in
            training, or if the controller's guard objects. With `nan` if an input or a command is
            not finite. Any stop of the control loop is passed on.
    """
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
                f"{index * loop.tick:.2f} s into the cycle, the belt stopped, or the belt's speed "
                "changed faster than conveyor.acceleration_mm_s2 and conveyor.ripple allow",
            )
        if index >= calls * ticks:
            previous = command
            command = _command(loop, controller, selector, index * loop.tick)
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


def _command(
    loop: ControlLoop, controller: Controller, selector: SocketSelector, time: float
) -> Joints:
    """Return the controller's command. Raise `StopError` on a NaN or if the guard objects."""
    state = loop.state
    seat = selector.seat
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
