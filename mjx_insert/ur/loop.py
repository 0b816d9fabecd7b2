"""The loop around a robot: one command for each of its packets, and then a controlled stop."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator

import numpy as np

from mjx_insert.cell.workcell import Workcell
from mjx_insert.errors import RobotError, StopError
from mjx_insert.ur import checks, motions, protocol
from mjx_insert.ur.commands import Commands, robot_model
from mjx_insert.ur.installation import Installation
from mjx_insert.ur.records import LoopTimes
from mjx_insert.ur.stream import CONNECT_TIME, Joints, State, Stream

SETTLING = 0.25  # s after the last change of a target
# A simulator that waits can be held up by the machine's load. At 2.5 s, ur_rtde gives up.
_SIMULATOR_STALE = 1.5  # s
_CATCHING_UP = 10  # ticks
_CUT_OFF = "stale", "link"

Watcher = Callable[[State, float], object]
"""Is given each state, and by how many seconds the robot is ahead of it."""


class Loop:
    """Each command answers the current `state`, and returns with the next one.

    Every state is checked. A command raises `StopError` if the arm must not go on.
    """

    def __init__(
        self,
        stream: Stream,
        commands: Commands,
        installation: Installation,
        interrupt: threading.Event,
    ) -> None:
        self._stream, self.commands, self._installation = stream, commands, installation
        self.state, self.tick, self.times = stream.skip(), stream.tick, LoopTimes()
        self.watchers: list[Watcher] = []
        self._interrupt = interrupt
        self._targets: Joints | None = None  # while they are streamed
        self._speed, self._cycle = np.zeros(protocol.JOINTS), 0
        self._simulated = self.state.clock in (protocol.REAL_TIME, protocol.WAITING)
        waits = self.state.clock == protocol.WAITING
        self._patience = _SIMULATOR_STALE if waits else installation.stale_time

    def servo(self, targets: Joints) -> None:
        """Sends joint targets."""
        self._send(targets)
        self._next()

    def push(self, torque: Joints) -> None:
        """Sends torques. The stream of joint targets must have ended."""
        self.commands.push(torque)
        self._next()

    def hold(self, seconds: float = 0.0) -> None:
        """Keeps the arm where it is, for one tick or more."""
        for _ in range(max(round(seconds / self.tick), 1)):
            if self._targets is None:
                self.commands.rest()
                self._next()
            else:
                self.servo(self._targets)

    def glide(self, end: Joints) -> None:
        """Moves slowly to a pose, and settles there."""
        start = self.state.set_point if self._targets is None else self._targets
        for targets in motions.glide(start, end, self.tick):
            self.servo(targets)
        self.hold(SETTLING)

    def end_servo(self) -> None:
        """Ends the stream of joint targets. The arm must be at rest."""
        self.commands.end_servo()
        self._targets = None
        self._catch_up()

    def mark_cycle(self, number: int) -> None:
        """Says which cycle begins with the next command, or 0 for none. Only cycles are timed."""
        self._cycle = number
        if self._simulated:
            self.commands.tell(protocol.CYCLE_REGISTER, number)

    def begin(self) -> None:
        """Waits for the program to play, and switches the robot's watchdog on."""
        deadline = time.monotonic() + 5.0
        while not (self.state.runtime_state == protocol.PLAYING and self.commands.playing):
            self.state = self._stream.read(CONNECT_TIME)
            if time.monotonic() > deadline:
                raise RobotError("The robot does not start the program. Is it in remote control?")
        self.state = self._stream.skip()
        self.mark_cycle(0)
        self._answer()
        if not self.commands.arm_watchdog():
            raise RobotError("The robot did not switch its watchdog on. See its log.")
        self._catch_up()

    def halt(self, late: bool) -> None:
        """Brakes the arm, unless the robot has done so, and ends the program."""
        newest = self._stream.skip()
        known = newest if _is_finite(newest) else self.state
        position, speed, self.state = self._targets, self._speed, newest
        if position is None:  # the targets must lead the arm, as if they had been streamed
            position = known.qpos + self._installation.lookahead_ms / 1000 * known.qvel
        if late or self._targets is None:
            speed = known.qvel
        ramp = motions.braking(position, speed, self.tick)
        for targets in np.vstack([ramp, ramp[[-1] * round(SETTLING / self.tick)]]):
            if self.state.runtime_state != protocol.PLAYING:
                if self.state.runtime_state != protocol.STOPPED:
                    self.commands.end_paused_program()
                return
            self._send(targets)
            self._answer()
            self.state = self._stream.read(self._patience)
        self.commands.end_servo()
        self.commands.end_program()

    def _catch_up(self) -> None:
        """Packets that piled up during a blocking call come in bursts. The arm is at rest."""
        for _ in range(_CATCHING_UP):
            self.state = self._stream.skip()
            self.commands.rest()
            self._answer()
            self._stream.read(self._patience)
        self.state = self._stream.skip()

    def _send(self, targets: Joints) -> None:
        self.commands.servo(targets)
        last = targets if self._targets is None else self._targets
        self._targets, self._speed = targets, (targets - last) / self.tick

    def _answer(self) -> None:
        if self._simulated:
            number = protocol.tick_number(self.state.time, self.tick)
            self.commands.tell(protocol.TICK_REGISTER, number)

    def _next(self) -> None:
        if self._cycle:
            self.times.add(time.perf_counter() - self._stream.arrived, bool(self._stream.newest()))
        self._answer()
        state = self._stream.read(self._patience)
        newest = self._stream.newest() or state
        _check(state)
        # Ticks go unanswered if packets wait, and also if some never came.
        behind = newest.time - self.state.time - self.tick
        self.state = state
        if behind > self._installation.late_ms / 1000 + 1e-6:
            raise StopError("late", f"the loop fell {1000 * behind:.0f} ms behind the robot")
        checks.check_interrupt(self._interrupt)
        for watch in self.watchers:
            watch(state, newest.time - state.time)


def inspect(workcell: Workcell, host: str, installation: Installation) -> None:
    """Raises `InputError` unless the robot suits the cell and is ready. It only reads."""
    with _stream(workcell, host, installation) as stream:
        checks.check_software(workcell, stream.version, robot_model(host, stream.version))
        checks.check_state(workcell, stream.read(CONNECT_TIME))


@contextlib.contextmanager
def driving(
    workcell: Workcell, host: str, installation: Installation, interrupt: threading.Event
) -> Iterator[Loop]:
    """Starts the program on a robot that passed `inspect`.

    However the block ends, the arm is brought to rest and the program is stopped.
    """
    with _stream(workcell, host, installation) as stream:
        # Someone may have moved the arm while its motion was being confirmed.
        checks.check_state(workcell, stream.read(CONNECT_TIME))
        checks.check_interrupt(interrupt)
        commands = Commands(host, stream.version, installation, torques=not workcell.servo)
        loop, cause = Loop(stream, commands, installation, interrupt), None
        try:
            loop.begin()
            yield loop
        except StopError as stop:
            cause = stop.cause
            raise
        finally:
            _finish(loop, cause)


def _stream(
    workcell: Workcell, host: str, installation: Installation
) -> contextlib.closing[Stream]:
    encoder = installation.encoder if workcell.belt.velocities.any() else None
    return contextlib.closing(Stream(host, encoder))


def _finish(loop: Loop, cause: str | None) -> None:
    """With no link, any command could be stale. Silence makes the watchdog stop the arm."""
    if cause not in _CUT_OFF:
        try:
            loop.halt(late=cause == "late")
        except StopError as stop:
            cause = stop.cause
    if cause in _CUT_OFF:  # ur_rtde now reconnects without end, and may crash: do not wait for it
        threading.Thread(target=loop.commands.close, daemon=True).start()
    else:
        loop.commands.close()


def _is_finite(state: State) -> bool:
    return math.isfinite(state.qpos.sum() + state.qvel.sum() + state.set_point.sum() + state.time)


def _check(state: State) -> None:
    if problem := checks.safety_problem(state):
        raise StopError("protective", problem)
    if state.runtime_state != protocol.PLAYING:
        raise StopError("program", "the robot's watchdog or pendant stopped or paused the program")
    if not _is_finite(state):
        raise StopError("nan", "the robot's state has a NaN")
    if not (share := state.scaling * state.slider) >= checks.FULL_SPEED:
        raise StopError("scaling", f"the robot scaled its speed to {share:.0%}")
