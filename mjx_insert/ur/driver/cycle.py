"""One cycle of the controller at full speed, and the withdrawal from a cycle that must stop."""

import contextlib
import math
from collections.abc import Callable, Iterator

import numpy as np

from mjx_insert.cell.episodes import pick_yaw
from mjx_insert.cell.workcell import Workcell
from mjx_insert.controller.guard import Status
from mjx_insert.controller.runtime import Controller
from mjx_insert.errors import InputError, StopError
from mjx_insert.ur.driver import checks
from mjx_insert.ur.driver.loop import LINK_FAILURES, ControlLoop
from mjx_insert.ur.driver.supply.handover import BottleSupply
from mjx_insert.ur.driver.withdrawal import Withdrawal
from mjx_insert.ur.requirements import ticks_in_step
from mjx_insert.ur.tool import Joints, Point, tool_at
from mjx_insert.ur.tracking.belt import BeltMotion
from mjx_insert.ur.tracking.selector import SocketPose, SocketSelector

WITHDRAWAL_TIMEOUT = 3.0  # s within which a withdrawal must be clear of the sockets
# The belt's acceleration, in m/s^2, at which a withdrawal drops the belt's output immediately,
# since the arm cannot follow anyway. This is no limit of accurate following: a bottle can touch its
# socket at much lower accelerations.
_BELT_CUTOFF_ACCELERATION = 3.0
_STANDING = BeltMotion(0.0, 0.0, 0.0)
_GUARD_REASONS = {
    Status.STATE_OUTSIDE: "the arm does not move as in training. Run `commission`, and train again",
    Status.TARGET_OUTSIDE: (
        "the belt's speed, or the socket's position or yaw, is outside the trained range"
    ),
    Status.PICK_OUTSIDE: "the next slot is not one that the controller was trained for",
}


@contextlib.contextmanager
def withdrawing_on_error(
    workcell: Workcell,
    loop: ControlLoop,
    selector: SocketSelector,
    supply: BottleSupply,
    top_speed: float = math.inf,
) -> Iterator[None]:
    """Bring the tool clear of the sockets and the tray before any exception leaves the block.

    `top_speed` bounds the tool's speed relative to the socket, in m/s.
    """
    try:
        yield
    except BaseException as error:
        cause = error.cause if isinstance(error, StopError) else None
        if cause in LINK_FAILURES:
            raise
        try:
            withdraw(workcell, loop, selector, supply, top_speed, stopping=True)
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
    supply: BottleSupply,
    top_speed: float,
    stopping: bool = False,
) -> None:
    """Follow the socket and rise until the tool is clear. The arm is still moving on return.

    The belt is left running while the arm can follow it, since a steady belt is easier to follow
    than a braking belt. Its output drops immediately in a slow run, if the robot scales its speed,
    or if the belt accelerates too hard. A tool that is nearer to its slot than to the socket rises
    over that slot instead.

    Args:
        workcell: The cell.
        loop: The control loop, which must be streaming joint targets unless `stopping` is set.
        selector: The selector that follows the socket.
        supply: The supply of bottles. The tool does not rise while its gripper opens.
        top_speed: The tool's highest speed relative to the socket, in m/s. It is finite only in a
            slow run.
        stopping: True if the run is ending. Every cause of a stop is then ignored, unless the robot
            no longer takes commands: a lost link, a safety stop or a stopped program.

    Raises:
        StopError: If the tool cannot rise clear, or the robot stops first.
    """
    if stopping:
        loop.begin_stopping()
    slot = supply.break_off()
    is_at_tray = slot is not None and _is_nearer(workcell, loop, slot, selector.pose)
    if slot is not None and is_at_tray:
        assert workcell.cycle
        pose = SocketPose(slot, pick_yaw(workcell))
        # Only the empty tool descends into a slot, and its jaws meet the bottle at this height.
        withdrawal = Withdrawal(workcell, pose, loop.tick, top_speed, workcell.cycle.retreat)
    else:
        withdrawal = Withdrawal(workcell, selector.pose, loop.tick, top_speed)
    gripper = supply.gripper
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
        belt = _STANDING if is_at_tray else loop.belt.motion()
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


def _is_nearer(workcell: Workcell, loop: ControlLoop, slot: Point, socket: SocketPose) -> bool:
    """Return whether the tool's targets are nearer to a slot than to a socket, seen from above."""
    assert loop.targets is not None
    tip = tool_at(workcell, loop.targets).position
    seat = socket.origin + loop.belt.travel * workcell.belt.axes[:, 0]
    return math.hypot(*(tip - slot)[:2]) < math.hypot(*(tip - seat)[:2])


def run_cycle(
    workcell: Workcell,
    loop: ControlLoop,
    controller: Controller,
    selector: SocketSelector,
    supply: BottleSupply,
    on_status: Callable[[Status], object],
) -> bool:
    """Run one cycle at full speed, calling the controller once in each control step.

    Joint targets are interpolated linearly over the ticks of a control step, and torques are held.
    `on_status` is given the guard's status of each call.

    Returns:
        True if the cycle ran to its end, and False if the supply broke it off after the release.

    Raises:
        StopError: With the cause `guard` if the belt stops or changes speed faster than in
            training, or if the controller's guard objects. With `nan` if an input or a command is
            not finite. Any stop of the control loop or of the supply is passed on.
    """
    ticks = ticks_in_step(workcell, loop.tick)
    began = loop.state.time
    previous = loop.state.qpos
    command = previous
    calls = 0
    pick_pos = supply.pick_pos
    controller.reset()
    while (index := round((loop.state.time - began) / loop.tick)) < ticks * workcell.cycle_steps:
        time = index * loop.tick
        if not loop.belt.is_steady():
            raise StopError("guard", f"{time:.2f} s into the cycle, {_unsteadiness(workcell)}")
        if index >= calls * ticks:
            previous = command
            command = _command(loop, controller, selector, time, pick_pos, on_status)
            calls += 1
        if not supply.follow_cycle(time):
            return False
        if workcell.servo:
            progress = min((index + 1) / ticks - calls + 1, 1)
            loop.servo(previous + progress * (command - previous))
        else:
            loop.send_torque(command)
    return True


def _unsteadiness(workcell: Workcell) -> str:
    """Describe a belt whose speed changed faster than in training."""
    if workcell.belt.stop_chance:
        return (
            "the belt's speed changed faster than conveyor.ramp_ms, conveyor.acceleration_mm_s2 "
            "and conveyor.ripple allow"
        )
    return (
        "the belt stopped, or the belt's speed changed faster than conveyor.acceleration_mm_s2 "
        "and conveyor.ripple allow. For a belt that stops, train with conveyor.stop_chance"
    )


def _command(
    loop: ControlLoop,
    controller: Controller,
    selector: SocketSelector,
    time: float,
    pick_pos: Point | None,
    on_status: Callable[[Status], object],
) -> Joints:
    """Return the controller's command. Raise `StopError` on a NaN or if the guard objects."""
    state = loop.state
    seat = selector.seat
    try:
        command = controller(
            state.qpos, state.qvel, seat.position, seat.velocity, time, seat.yaw, pick_pos
        )
    except InputError as error:
        on_status(Status.BAD_INPUT)
        raise StopError("nan", str(error).rstrip(".")) from None
    status = controller.status
    on_status(status)
    if status != Status.OK:
        reason = _GUARD_REASONS.get(status, "the controller was not called in step")
        raise StopError("guard", f"the guard gave {status.name} at {time:.2f} s: {reason}")
    if not np.isfinite(command).all():
        raise StopError("nan", "the controller's command has a NaN")
    return command
