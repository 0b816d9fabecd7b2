"""The control loop: one checked command for each of the robot's packets, and a controlled stop."""

import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from mjx_insert.cell.workcell import Workcell
from mjx_insert.errors import RobotError, StopError
from mjx_insert.ur import motions, protocol
from mjx_insert.ur.driver import checks
from mjx_insert.ur.driver.commands import CommandInterface
from mjx_insert.ur.driver.telemetry import LoopTimes
from mjx_insert.ur.installation import Installation
from mjx_insert.ur.motions import Motion
from mjx_insert.ur.stream import CONNECT_TIME, RobotState, StateStream
from mjx_insert.ur.tool import Joints
from mjx_insert.ur.tracking.belt import STANDSTILL_SPEED, BeltMonitor

SETTLING_TIME = 0.25  # s in which the arm settles after the last change of a target
COASTING_TIME = 5.0  # s in which a belt must come to rest once its output is low
FIRST_MESSAGE = 5.0  # s of waiting before the reason is logged. The time doubles after each message
LINK_FAILURES = "stale", "link"
"""The causes of a stop after which no command may be sent, since any could be stale."""

# The read timeout for a simulator whose clock waits for the driver, which a loaded machine can
# delay. It must be under the 2.5 s at which ur_rtde gives up.
_SIMULATOR_STALE = 1.5  # s
_CATCHING_UP = 10  # ticks in which the loop catches up after a blocking call
_BACKLOG_TIME = 0.005  # s for which the loop may work off waiting packets, and send nothing
_LEAST_FRACTION = 0.25  # the floor on the speed fraction in `extra_lag`: no lead helps a slower arm
# The weight of the nominal latency in the latency's estimate, as a sum of squared joint speeds in
# (rad/s)^2.
_LATENCY_PRIOR = 0.01

_logger = logging.getLogger(__name__)

Watcher = Callable[[RobotState, float], object]
"""A callback that is given each state, and the seconds by which the robot is ahead of it."""


class ControlLoop:
    """The control loop: each command replies to `state`, and blocks until the next state arrives.

    Every state is checked. A command raises `StopError` if the motion must not go on.
    """

    def __init__(
        self,
        workcell: Workcell,
        stream: StateStream,
        commands: CommandInterface,
        installation: Installation,
    ) -> None:
        self._stream = stream
        self._installation = installation
        self.commands = commands
        """The connection for commands that take no tick, such as those of the digital outputs."""
        self.state = stream.skip()
        """The state that the next command answers."""
        self._last_finite_state = self.state
        self.tick = stream.tick
        """The period of the robot's control loop, in seconds."""
        self.times = LoopTimes()
        """The time that the loop took in each tick of a cycle."""
        self.belt = BeltMonitor(workcell, installation)
        """The monitor of the belt's encoder."""
        self.watchers: list[Watcher] = []
        """Callbacks for each state, which may raise `StopError`. They are skipped during a stop."""
        self.on_late: Callable[[StopError], object] = _raise
        """The callback for when the loop has fallen too far behind a moving arm."""
        self.record: Callable[[RobotState], object] = id
        """The callback that logs every state once it is answered, including those of a stop."""
        self.targets: Joints | None = None
        """The latest joint targets in radians, or None while no targets are being streamed."""
        self.speed = np.zeros(protocol.JOINTS)
        """The rate of the joint targets, in rad/s."""
        self._sending_torques = False
        self._stopping = False
        self._timed = False
        self._backlog_since = math.inf
        self._sent_targets = self.speed
        self._sent_speed = self.speed
        self._sent_at = -math.inf
        lag = np.mean(workcell.servo.lag) if workcell.servo else installation.lookahead_ms / 1000
        self._nominal_latency = float(lag + np.mean(workcell.delay)) + self.tick
        self._reset_latency()
        self._simulated = self.state.clock in (protocol.REAL_TIME, protocol.WAITING)
        waits = self.state.clock == protocol.WAITING
        self._read_timeout = _SIMULATOR_STALE if waits else installation.stale_time

    @property
    def latency(self) -> float:
        """The time by which the arm has trailed its targets in this cycle, in seconds."""
        return self._error_speed_sum / self._speed_square_sum

    @property
    def is_stopping(self) -> bool:
        """Whether a stop has begun, so that the watchers are no longer called."""
        return self._stopping

    @property
    def extra_lag(self) -> float:
        """The seconds that speed scaling adds to the latency, by stretching the servo's filter."""
        stretch = 1 / min(max(self.state.speed_fraction, _LEAST_FRACTION), 1)
        return (stretch - 1) * self._installation.lookahead_ms / 1000

    def servo(self, targets: Joints) -> None:
        """Send joint targets in radians, and wait for the next state."""
        self.speed = (targets - (targets if self.targets is None else self.targets)) / self.tick
        self.targets = targets
        self._sending_torques = False
        newest = self._stream.newest()
        self._backlog_since = min(self._backlog_since, newest.time) if newest else math.inf
        # If newer states are waiting, the robot's script has extrapolated past this target, and
        # sending it would pull the arm back.
        if not newest or newest.time - self._backlog_since > _BACKLOG_TIME:
            self.commands.servo(targets, self.state.time)
            self._backlog_since = math.inf
            self._sent_targets = targets
            self._sent_speed = self.speed
            self._sent_at = self.state.time
        self._measure_latency(targets)
        self._next_tick()

    def send_torque(self, torque: Joints) -> None:
        """Send torques in N m, and wait for the next state. `end_servo` must have been called."""
        self.commands.send_torque(torque)
        self._sending_torques = True
        self._next_tick()

    def hold(self, seconds: float = 0.0) -> None:
        """Keep the arm where it is, for one tick or more. It must be almost at rest."""
        end = self.state.time + max(seconds, self.tick) - self.tick / 2
        if self._sending_torques:
            self.commands.end_torques()
            self._sending_torques = False
            self._catch_up()
        while self.state.time < end:
            if self.targets is None:
                self.commands.kick_watchdog()
                self._next_tick()
            else:
                self.servo(self.targets)

    def hold_until(
        self, is_over: Callable[[], bool], reason: Callable[[], str], expected: float = 0.0
    ) -> None:
        """Hold the arm until `is_over()` is true.

        Once the `expected` seconds have passed, `reason()` is logged at growing intervals.
        """
        began = self.state.time
        next_message = expected + FIRST_MESSAGE
        while not is_over():
            if self.state.time - began > next_message:
                _logger.warning("Waiting for %.0f s: %s.", next_message, reason())
                next_message *= 2
            self.hold()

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

    def move(self, motion: Motion, settling_time: float = SETTLING_TIME) -> None:
        """Send each row of a motion, and let the arm settle at its end for a time in seconds."""
        for targets in motion:
            self.servo(targets)
        self.hold(settling_time)

    def move_to(self, end: Joints) -> None:
        """Move slowly to nearby joint angles, in radians, on a straight line in joint space."""
        if self._sending_torques:
            self.hold()
        start = self.state.setpoint if self.targets is None else self.targets
        self.move(motions.joint_move(start, end, self.tick))

    def end_servo(self) -> None:
        """End the stream of joint targets. The arm must be at rest."""
        self.commands.end_servo()
        self.targets = None
        self._catch_up()

    def wait_for_belt_to_stand(self) -> None:
        """Drop the belt's output, and wait for the belt to stop.

        Raises:
            StopError: With the cause `belt` if the belt still moves after `COASTING_TIME`.
        """
        self.commands.run_belt(False)
        deadline = self.state.time + COASTING_TIME
        self.hold(0.1)
        while abs(self.belt.speed) > STANDSTILL_SPEED:
            if self.state.time > deadline:
                raise StopError(
                    "belt",
                    f"the belt runs on at {1000 * self.belt.speed:.0f} mm/s although output "
                    f"{self._installation.belt_output} is low. Wire it to run only while that "
                    "output is high, or give the right one as the option belt_output",
                )
            self.hold()

    def mark_cycle(self, number: int) -> None:
        """Mark the start of cycle `number`, or with 0 the end of a cycle. Only cycles are timed."""
        self._timed = bool(number)
        if number:
            self._reset_latency()
        if self._simulated:
            self.commands.write_register(protocol.CYCLE_REGISTER, number)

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
        self._acknowledge_tick()
        if not self.commands.arm_watchdog():
            raise RobotError("The robot did not switch its watchdog on. See its log.")
        self._catch_up()

    def begin_stopping(self) -> None:
        """Prepare for a stop: skip to the newest state, and to the targets that the robot now has.

        The robot's script may have extrapolated beyond the last targets sent. From here on, a
        command raises only if the robot no longer takes commands.
        """
        if self._stopping:
            return
        self._stopping = True
        self._timed = False
        while self._stream.newest():
            self._read()
        if self.targets is None:  # the targets must lead the arm, as if they had been streamed
            self.speed = self._last_finite_state.qvel
            self.targets = self._last_finite_state.qpos + (self.latency - self.tick) * self.speed
        elif self._sent_at > -math.inf:
            carried = min(self.state.time - self._sent_at - self.tick, protocol.CARRY_TIME)
            self.targets = self._sent_targets + max(carried, 0) * self._sent_speed
            self.speed = self._sent_speed
        self._check(self.state)

    def halt(self) -> None:
        """Stop the belt, brake the arm along a straight line, and end the program."""
        self.commands.run_belt(False)
        self.begin_stopping()
        self._check(self.state)
        assert self.targets is not None
        self.move(motions.braking_ramp(self.targets, self.speed, self.tick))
        self.mark_cycle(0)
        self.commands.end_servo()
        self.commands.end_program()

    def _catch_up(self) -> None:
        """Drop the packets that piled up during a blocking call. The arm is at rest."""
        for _ in range(_CATCHING_UP):
            while self._stream.newest():
                self._read()
            self.commands.kick_watchdog()
            self._acknowledge_tick()
            self._read()

    def _reset_latency(self) -> None:
        """Restart the estimate of the latency from the cell's nominal value."""
        self._speed_square_sum = _LATENCY_PRIOR
        self._error_speed_sum = _LATENCY_PRIOR * self._nominal_latency

    def _measure_latency(self, targets: Joints) -> None:
        """Update the latency's estimate: a least-squares fit of tracking error to joint speed."""
        state = self.state
        trailing = float((targets - state.qpos) @ state.qvel)
        if math.isfinite(trailing) and state.speed_fraction >= checks.FULL_SPEED:
            self._error_speed_sum += trailing
            self._speed_square_sum += float(state.qvel @ state.qvel)

    def _acknowledge_tick(self) -> None:
        """Tell a simulator that the current state has been answered, so that its clock advances."""
        if self._simulated:
            number = protocol.tick_number(self.state.time, self.tick)
            self.commands.write_register(protocol.TICK_REGISTER, number)

    def _read(self) -> None:
        """Log the present state. Read the next, unchecked, and pass it to the belt's monitor."""
        self.record(self.state)
        state = self._stream.read(self._read_timeout)
        self.state = state
        if not math.isfinite(state.time):
            raise StopError("link", "the robot's packets have no time")
        if _is_finite(state):
            self._last_finite_state = state
        self.belt.add(state.time, state.encoder)

    def _next_tick(self) -> None:
        """Read and check the next state, and call the watchers unless the arm is stopping."""
        if self._timed:
            self.times.add(time.perf_counter() - self._stream.arrived, bool(self._stream.newest()))
        self._acknowledge_tick()
        answered = self.state.time
        self._read()
        self._check(self.state)
        if self._stopping:
            return
        newest = self._stream.newest() or self.state
        # The lag counts the packets that are queued, and also any that never arrived.
        behind = newest.time - answered - self.tick
        moving = self._sending_torques or (self.targets is not None and self.speed.any())
        if moving and behind > self._installation.late_ms / 1000 + 1e-6:
            stop = StopError("late", f"the loop fell {1000 * behind:.0f} ms behind the robot")
            self.on_late(stop)
        for watch in self.watchers:
            watch(self.state, newest.time - self.state.time)

    def _check(self, state: RobotState) -> None:
        if problem := self._problem(state):
            raise problem

    def _problem(self, state: RobotState) -> StopError | None:
        """Return the stop that a state calls for, or None if the motion may go on."""
        if problem := checks.safety_problem(state):
            return StopError("protective", problem)
        if state.runtime_state != protocol.PLAYING:
            return StopError("program", "the robot's pendant stopped or paused the program")
        if self._stopping:
            return None
        if state is not self._last_finite_state and not _is_finite(state):
            return StopError("nan", "the robot's state has a NaN")
        if not state.speed_fraction >= checks.FULL_SPEED:
            return StopError(
                "scaling",
                f"the robot scaled its speed to {state.speed_fraction:.0%}. See to its slider, and "
                "compare its safety limits with the margins in the run's report",
            )
        return None


def _raise(stop: StopError) -> None:
    raise stop


def _is_finite(state: RobotState) -> bool:
    return math.isfinite(state.qpos.sum() + state.qvel.sum() + state.setpoint.sum())
