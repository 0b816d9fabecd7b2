"""The loop around a robot: one command for each of its packets, and then a controlled stop."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from mjx_insert.cell.workcell import Workcell
from mjx_insert.errors import RobotError, StopError
from mjx_insert.ur import motions, protocol
from mjx_insert.ur.driver import checks
from mjx_insert.ur.driver.commands import Commands, robot_model, stock_script
from mjx_insert.ur.driver.records import LoopTimes
from mjx_insert.ur.driver.script import control_script
from mjx_insert.ur.driver.way_home import way_home
from mjx_insert.ur.installation import Installation
from mjx_insert.ur.motions import Motion
from mjx_insert.ur.stream import CONNECT_TIME, Joints, State, Stream
from mjx_insert.ur.tracking.belt import STANDING, BeltMonitor

SETTLING = 0.25  # s after the last change of a target
COASTING = 5.0  # s in which a belt must come to rest once its output is low
CUT_OFF = "stale", "link"
"""The causes of a stop after which no command may be sent, since any could be stale."""

# A simulator that waits can be held up by the machine's load. At 2.5 s, ur_rtde gives up.
_SIMULATOR_STALE = 1.5  # s
_CATCHING_UP = 10  # ticks
_BACKLOG_TIME = 0.005  # s for which the loop may work off waiting packets, and send nothing
_LEAST_FRACTION = 0.25  # of the robot's speed, below which no lead lets the arm follow a belt
_LATENCY_PRIOR = 0.01  # (rad/s)^2 of summed motion, after which the measured latency counts half

Watcher = Callable[[State, float], object]
"""Is given each state, and by how many seconds the robot is ahead of it."""


class Loop:
    """Each command answers the current `state`, and returns with the next one.

    Every state is checked. A command raises `StopError` if the motion must not go on.
    """

    def __init__(
        self, workcell: Workcell, stream: Stream, commands: Commands, installation: Installation
    ) -> None:
        self._stream = stream
        self._installation = installation
        self.commands = commands
        self.state = self._measured = stream.skip()
        self.tick = stream.tick
        self.times = LoopTimes()
        self.belt = BeltMonitor(workcell, installation)
        self.watchers: list[Watcher] = []
        """Each may raise `StopError`. None is called once the arm is stopping."""
        self.on_late: Callable[[StopError], object] = _raise
        """Is told when the loop has fallen too far behind a moving arm."""
        self.record: Callable[[State], object] = id
        """Is given every state, those of a stop too."""
        self.targets: Joints | None = None
        """The joint targets at which the robot's script stands, while they are streamed."""
        self.speed = np.zeros(protocol.JOINTS)
        """The rate of those targets, in rad/s."""
        self._torques = self._stopping = self._timed = False
        self._backlog_since = math.inf
        self._sent = self._sent_speed = self.speed
        self._sent_at = -math.inf
        lag = np.mean(workcell.servo.lag) if workcell.servo else installation.lookahead_ms / 1000
        self._nominal_latency = float(lag + np.mean(workcell.delay)) + self.tick
        self._forget_latency()
        self._simulated = self.state.clock in (protocol.REAL_TIME, protocol.WAITING)
        waits = self.state.clock == protocol.WAITING
        self._patience = _SIMULATOR_STALE if waits else installation.stale_time

    @property
    def latency(self) -> float:
        """The time by which the arm has trailed its targets in this cycle, in seconds."""
        return self._trailing / self._motion

    @property
    def extra_lag(self) -> float:
        """The time in seconds that speed scaling adds to that, by stretching the servo's filter."""
        stretch = 1 / min(max(self.state.speed_fraction, _LEAST_FRACTION), 1)
        return (stretch - 1) * self._installation.lookahead_ms / 1000

    def servo(self, targets: Joints) -> None:
        """Send joint targets."""
        self.speed = (targets - (targets if self.targets is None else self.targets)) / self.tick
        self.targets = targets
        self._torques = False
        newest = self._stream.newest()
        self._backlog_since = min(self._backlog_since, newest.time) if newest else math.inf
        # A target that is overtaken already would pull the script back from where it has got to.
        if not newest or newest.time - self._backlog_since > _BACKLOG_TIME:
            self.commands.servo(targets, self.state.time)
            self._backlog_since = math.inf
            self._sent = targets
            self._sent_speed = self.speed
            self._sent_at = self.state.time
        self._measure_latency(targets)
        self._next()

    def push(self, torque: Joints) -> None:
        """Send torques. The stream of joint targets must have ended."""
        self.commands.push(torque)
        self._torques = True
        self._next()

    def hold(self, seconds: float = 0.0) -> None:
        """Keep the arm where it is, for one tick or more. It must be almost at rest."""
        end = self.state.time + max(seconds, self.tick) - self.tick / 2
        if self._torques:
            self.commands.end_torques()
            self._torques = False
            self._catch_up()
        while self.state.time < end:
            if self.targets is None:
                self.commands.rest()
                self._next()
            else:
                self.servo(self.targets)

    def hold_during[Result](self, work: Callable[[], Result]) -> Result:
        """Keep the arm where it is while another thread does some work, and return its result."""
        pool = ThreadPoolExecutor(1)
        try:
            future = pool.submit(work)
            while not future.done():
                self.hold()
            return future.result()
        finally:
            pool.shutdown(wait=False)

    def move(self, motion: Motion) -> None:
        """Send each row of a slow motion, and let the arm settle at its end."""
        for targets in motion:
            self.servo(targets)
        self.hold(SETTLING)

    def glide(self, end: Joints) -> None:
        """Move slowly to a pose that is near, in a straight line."""
        if self._torques:
            self.hold()
        start = self.state.set_point if self.targets is None else self.targets
        self.move(motions.glide(start, end, self.tick))

    def end_servo(self) -> None:
        """End the stream of joint targets. The arm must be at rest."""
        self.commands.end_servo()
        self.targets = None
        self._catch_up()

    def wait_for_belt_to_stand(self) -> None:
        """Drop the belt's output, and wait until it stands. Raise `StopError` if it runs on."""
        self.commands.run_belt(False)
        deadline = self.state.time + COASTING
        self.hold(0.1)
        while abs(self.belt.speed) > STANDING:
            if self.state.time > deadline:
                raise StopError(
                    "belt",
                    f"the belt runs on at {1000 * self.belt.speed:.0f} mm/s although output "
                    f"{self._installation.belt_output} is low. Wire it to run only while that "
                    "output is high, or give the right one as --belt-output",
                )
            self.hold()

    def mark_cycle(self, number: int) -> None:
        """Say which cycle begins with the next command, or 0 for none. Only cycles are timed."""
        self._timed = bool(number)
        if number:
            self._forget_latency()
        if self._simulated:
            self.commands.tell(protocol.CYCLE_REGISTER, number)

    def begin(self) -> None:
        """Wait for the program to play at full speed, and switch the robot's watchdog on."""
        deadline = time.monotonic() + 5.0
        while self._problem(self.state) or not self.commands.playing:
            self.state = self._stream.read(CONNECT_TIME)
            if time.monotonic() > deadline:
                problem = self._problem(self.state)
                if problem and self.state.runtime_state == protocol.PLAYING:
                    raise problem
                raise RobotError(
                    "The robot does not start the program. Is it in remote control? Its log names "
                    "any line of the script that it refuses."
                )
        self.state = self._stream.skip()
        self.mark_cycle(0)
        self._answer()
        if not self.commands.arm_watchdog():
            raise RobotError("The robot did not switch its watchdog on. See its log.")
        self._catch_up()

    def begin_stopping(self) -> None:
        """Go on from the newest state, and from the targets at which the robot's script now stands.

        From here on, a command raises only if the robot no longer takes commands.
        """
        if self._stopping:
            return
        self._stopping = True
        self._timed = False
        while self._stream.newest():
            self._read()
        if self.targets is None:  # the targets must lead the arm, as if they had been streamed
            self.speed = self._measured.qvel
            self.targets = self._measured.qpos + (self.latency - self.tick) * self.speed
        elif self._sent_at > -math.inf:
            carried = min(self.state.time - self._sent_at - self.tick, protocol.CARRY_TIME)
            self.targets = self._sent + max(carried, 0) * self._sent_speed
            self.speed = self._sent_speed
        self._check(self.state)

    def halt(self) -> None:
        """Stop the belt, brake the arm along a straight line, and end the program."""
        self.commands.run_belt(False)
        self.begin_stopping()
        self._check(self.state)
        assert self.targets is not None
        self.move(motions.braking(self.targets, self.speed, self.tick))
        self.mark_cycle(0)
        self.commands.end_servo()
        self.commands.end_program()

    def _catch_up(self) -> None:
        """Drop the packets that piled up during a blocking call. The arm is at rest."""
        for _ in range(_CATCHING_UP):
            while self._stream.newest():
                self._read()
            self.commands.rest()
            self._answer()
            self._read()

    def _forget_latency(self) -> None:
        self._motion = _LATENCY_PRIOR
        self._trailing = _LATENCY_PRIOR * self._nominal_latency

    def _measure_latency(self, targets: Joints) -> None:
        """Add to a least-squares fit of how far the arm is behind its targets, over its speed."""
        state = self.state
        trailing = float((targets - state.qpos) @ state.qvel)
        if math.isfinite(trailing) and state.speed_fraction >= checks.FULL_SPEED:
            self._trailing += trailing
            self._motion += float(state.qvel @ state.qvel)

    def _answer(self) -> None:
        if self._simulated:
            number = protocol.tick_number(self.state.time, self.tick)
            self.commands.tell(protocol.TICK_REGISTER, number)

    def _read(self) -> None:
        self.state = state = self._stream.read(self._patience)
        if not math.isfinite(state.time):
            raise StopError("link", "the robot's packets have no time")
        if _is_finite(state):
            self._measured = state
        self.belt.add(state.time, state.encoder)
        self.record(state)

    def _next(self) -> None:
        if self._timed:
            self.times.add(time.perf_counter() - self._stream.arrived, bool(self._stream.newest()))
        self._answer()
        answered = self.state.time
        self._read()
        self._check(self.state)
        if self._stopping:
            return
        newest = self._stream.newest() or self.state
        # Ticks go unanswered if packets wait, and also if some never came.
        behind = newest.time - answered - self.tick
        moving = self._torques or (self.targets is not None and self.speed.any())
        if moving and behind > self._installation.late_ms / 1000 + 1e-6:
            self.on_late(
                StopError("late", f"the loop fell {1000 * behind:.0f} ms behind the robot")
            )
        for watch in self.watchers:
            watch(self.state, newest.time - self.state.time)

    def _check(self, state: State) -> None:
        if problem := self._problem(state):
            raise problem

    def _problem(self, state: State) -> StopError | None:
        if problem := checks.safety_problem(state):
            return StopError("protective", problem)
        if state.runtime_state != protocol.PLAYING:
            return StopError("program", "the robot's pendant stopped or paused the program")
        if self._stopping:
            return None
        if not _is_finite(state):
            return StopError("nan", "the robot's state has a NaN")
        if not state.speed_fraction >= checks.FULL_SPEED:
            return StopError(
                "scaling",
                f"the robot scaled its speed to {state.speed_fraction:.0%}. See to its slider, and "
                "compare its safety limits with the margins in the run's report",
            )
        return None


def inspect(workcell: Workcell, host: str, installation: Installation) -> None:
    """Raise `InputError` unless the robot suits the cell and is ready. It only reads."""
    with _stream(workcell, host, installation) as stream:
        checks.check_software(workcell, stream.version, robot_model(host, stream.version))
        checks.check_wiring(workcell, installation, stream.version)
        state = stream.read(CONNECT_TIME)
        checks.check_state(workcell, state)
        way_home(workcell, state.set_point, stream.tick)


@contextlib.contextmanager
def driving(
    workcell: Workcell, host: str, installation: Installation, interrupt: threading.Event
) -> Iterator[tuple[Loop, Motion]]:
    """Start the program on a robot that passed `inspect`, and yield its loop and its way home.

    However the block ends, the belt's output drops, the arm brakes and the program is stopped.
    """
    with _stream(workcell, host, installation) as stream:
        # Someone may have moved the arm while its motion was being confirmed.
        state = stream.read(CONNECT_TIME)
        checks.check_state(workcell, state)
        way = way_home(workcell, state.set_point, stream.tick)
        stock = stock_script(host, stream.version)
        script = control_script(stock, stream.version, workcell, installation, state)
        checks.check_interrupt(interrupt)
        commands = Commands(host, stream.version, installation, script)
        loop = Loop(workcell, stream, commands, installation)
        cause = None
        try:
            loop.begin()
            yield loop, way
        except StopError as stop:
            cause = stop.cause
            raise
        finally:
            if lost := _finish(loop, cause):
                raise lost


def _stream(
    workcell: Workcell, host: str, installation: Installation
) -> contextlib.closing[Stream]:
    count = installation.count_field if workcell.belt.velocities.any() else None
    return contextlib.closing(Stream(host, count))


def _finish(loop: Loop, cause: str | None) -> StopError | None:
    """End the program, and return the stop if the link is lost only now.

    With no link, silence makes the robot's watchdog end it.
    """
    lost = None
    if cause == "stale":  # commands may still get through, and this one is never wrong
        with contextlib.suppress(StopError):
            loop.commands.run_belt(False)
    if cause not in CUT_OFF:
        try:
            loop.halt()
        except StopError as stop:
            cause = stop.cause
            lost = stop
    if cause in CUT_OFF:  # ur_rtde now reconnects without end, and may crash: do not wait for it
        threading.Thread(target=loop.commands.close, daemon=True).start()
        return lost
    if loop.state.runtime_state not in (protocol.PLAYING, protocol.STOPPED):
        with contextlib.suppress(StopError):
            loop.commands.end_paused_program()
    loop.commands.close()
    return None


def _raise(stop: StopError) -> None:
    raise stop


def _is_finite(state: State) -> bool:
    return math.isfinite(state.qpos.sum() + state.qvel.sum() + state.set_point.sum())
