"""The production sequence: home the arm, and serve socket after socket until the run ends."""

import functools
import itertools
import logging
import threading
from collections.abc import Callable

from mjx_insert.cell.workcell import Workcell
from mjx_insert.cell.zone import evidence_time
from mjx_insert.controller.runtime import Controller
from mjx_insert.errors import RobotError, StopError
from mjx_insert.insertion.evaluation.metrics import REST_SPEED
from mjx_insert.ur.driver import checks
from mjx_insert.ur.driver.cycle import GripperControl, run_cycle, withdrawing_on_error
from mjx_insert.ur.driver.loop import SETTLING_TIME, ControlLoop
from mjx_insert.ur.driver.slow_mode import MAX_BELT_SPEED, RELATIVE_SPEED, SlowMode
from mjx_insert.ur.homing import plan_homing
from mjx_insert.ur.installation import Installation
from mjx_insert.ur.motions import Motion, braking_ramp
from mjx_insert.ur.stream import RobotState
from mjx_insert.ur.tracking.belt import STANDSTILL_SPEED
from mjx_insert.ur.tracking.camera import MAX_AGE
from mjx_insert.ur.tracking.selector import SocketSelector

FIRST_MESSAGE = 5.0  # s of waiting before the reason is logged. The time doubles after each message
# The time in s for which the belt's speed must be steady and in range before a cycle. It rules out
# a speed that is only ramping through the range.
_BELT_SETTLING = 0.15
_COAST_TIME = 0.5  # s for which a belt may keep its speed after the run
_STOP_PLACE = 0.015  # m inside the zone, at which the slow mode tries to stop a socket
_AT_SPEED = 1.0  # s after the belt's output goes high, when a slow run takes it to be at speed

_logger = logging.getLogger(__name__)


class StopRequests:
    """The requests to stop that have nothing to do with the motion, such as Ctrl-C."""

    def __init__(self, interrupt: threading.Event, abort: threading.Event) -> None:
        self._interrupt = interrupt
        self._abort = abort
        self._pending: StopError | None = None

    def finish_and_stop(self, stop: StopError) -> None:
        """Have the run end with this error once no cycle is under way. The first error wins."""
        self._pending = self._pending or stop

    def check(self, finishing: bool = False) -> None:
        """Raise `StopError` if a stop is requested. If `finishing` a cycle, only abort counts."""
        checks.check_interrupt(self._abort)
        if not finishing:
            checks.check_interrupt(self._interrupt)
            if self._pending:
                raise self._pending


class Sequencer:
    """The sequence of a run on a robot whose program has begun: grip, wait, insert, and repeat."""

    def __init__(
        self,
        workcell: Workcell,
        installation: Installation,
        loop: ControlLoop,
        selector: SocketSelector,
        requests: StopRequests,
    ) -> None:
        self._workcell = workcell
        self._installation = installation
        self._loop = loop
        self._selector = selector
        self._requests = requests
        self._gripper = GripperControl(workcell, loop)
        self._finishing = False
        self._coasting_distance = 0.0
        self._belt_ready_at = 0.0
        self.cycles = 0
        """The number of cycles that the arm has finished."""
        loop.watchers.append(self._watch)
        # A late loop finishes its cycle: the controller has missed no state, and its own path is
        # safer than a withdrawal would be.
        loop.on_late = requests.finish_and_stop

    def serve(self, homing: Motion, controller: Controller, cycles: int | None) -> None:
        """Move along `homing`, and run `cycles` cycles at full speed, or without limit if None."""
        loop = self._loop
        workcell = self._workcell
        self._begin(homing, sockets_stand=not workcell.belt.velocities.any())
        if not workcell.servo:
            loop.end_servo()
        loop.commands.run_belt(True)
        for number in itertools.islice(itertools.count(1), cycles):
            if abs(loop.state.qpos - workcell.home).max() > 0.9 * workcell.start_noise:
                loop.move_to(workcell.home)
                if not workcell.servo:
                    loop.end_servo()
            self._take_bottle()
            self._wait(self._select_at_full_speed, self._why_no_socket)
            self._finishing = True
            with withdrawing_on_error(workcell, loop, self._selector, self._gripper):
                loop.mark_cycle(number)
                run_cycle(workcell, loop, controller, self._selector, self._gripper)
            self._finishing = False
            self.cycles += 1
            self._end_cycle()
        loop.commands.run_belt(False)
        loop.hold()

    def serve_slowly(self, homing: Motion, mode: SlowMode, cycles: int | None) -> None:
        """Move along `homing`, and run `cycles` slow cycles. Any request to stop withdraws."""
        loop = self._loop
        selector = self._selector
        workcell = self._workcell
        self._begin(homing, sockets_stand=True)
        for number in itertools.islice(itertools.count(1), cycles):
            self._take_bottle()
            self._bring_socket_slowly()
            plan = functools.partial(mode.plan, loop.state.qpos, selector.seat, loop.belt.speed)
            path = loop.hold_during(plan)
            with withdrawing_on_error(workcell, loop, selector, self._gripper, RELATIVE_SPEED):
                loop.mark_cycle(number)
                mode.run_cycle(loop, path, selector, self._gripper)
            self.cycles += 1
            loop.commands.run_belt(False)
            self._go_home()
            self._end_cycle()

    @property
    def rollback(self) -> float:
        """The distance upstream of the zone at which a filled socket may stop, in metres."""
        belt = self._loop.belt
        coasting = belt.speed * _COAST_TIME if belt.speed < -STANDSTILL_SPEED else 0.0
        return self._selector.rollback(belt.travel + coasting)

    def _go_home(self) -> None:
        """Brake the arm, and take it home over the bottles."""
        loop = self._loop
        assert loop.targets is not None
        loop.move(braking_ramp(loop.targets, loop.speed, loop.tick))
        try:
            homing = loop.hold_during(
                functools.partial(plan_homing, self._workcell, loop.targets, loop.tick)
            )
        except RobotError as error:
            raise StopError("guard", str(error).rstrip(".")) from None
        loop.move(homing)

    def _begin(self, homing: Motion, sockets_stand: bool) -> None:
        """Stop the belt, go home, and let the tracker find the sockets that are present already."""
        loop = self._loop
        looked_enough = loop.state.time + MAX_AGE + evidence_time(self._workcell)
        loop.wait_for_belt_to_stand()
        loop.move(homing)
        if sockets_stand:
            loop.hold(looked_enough - loop.state.time)
        self._selector.end_initial_scan()

    def _end_cycle(self) -> None:
        self._loop.mark_cycle(0)
        self._selector.release()

    def _watch(self, state: RobotState, age: float) -> None:
        """Update the selector with a state, and raise `StopError` if a request to stop is due."""
        self._selector.update(state.time, state.encoder, self._loop.belt.travel, age)
        self._requests.check(self._finishing)

    def _take_bottle(self) -> None:
        """Wait until a bottle is ready, if an input says so, and close the gripper on it."""
        self._requests.check()
        if (bit := self._installation.ready_input) is not None:
            reason = f"input {bit} is low, so no bottle is ready"
            self._wait(lambda: bool(self._loop.state.inputs >> bit & 1), lambda: reason)
        self._gripper.close()

    def _wait(self, is_over: Callable[[], bool], reason: Callable[[], str]) -> None:
        """Hold the arm until `is_over()` is true, and log `reason()` at growing intervals."""
        began = self._loop.state.time
        next_message = FIRST_MESSAGE
        while not is_over():
            if self._loop.state.time - began > next_message:
                _logger.warning("Waiting for %.0f s: %s.", next_message, reason())
                next_message *= 2
            self._loop.hold()

    def _is_still(self) -> bool:
        noise = 4 * self._workcell.imperfections.joint_speed_noise
        return bool(abs(self._loop.state.qvel).max() < REST_SPEED + noise)

    def _select_at_full_speed(self) -> bool:
        """Select a socket if the belt has settled and the arm is at rest. Return True if so."""
        belt = self._loop.belt
        time = self._loop.state.time
        if not (belt.is_in_range() and belt.is_steady()):
            self._belt_ready_at = time + _BELT_SETTLING
        return time >= self._belt_ready_at and self._is_still() and self._selector.select()

    def _why_no_socket(self) -> str:
        """Describe why no cycle can begin at full speed."""
        belt = self._loop.belt
        if not belt.is_in_range():
            slowest, fastest = (1000 * speed for speed in belt.cell_speeds)
            return (
                f"the belt runs at {1000 * belt.speed:.0f} mm/s, and the controller is proven from "
                f"{slowest:g} to {fastest:g}. Output {self._installation.belt_output} is high to "
                "let it run. If that is not its speed, check the encoder with `commission`"
            )
        if self._loop.state.time < self._belt_ready_at:
            return "the belt's speed varies more than the cell says. Measure it with `commission`"
        return self._why_none_is_served()

    def _why_none_is_served(self) -> str:
        """Describe why no socket is selected, leaving aside the belt's speed."""
        if not self._is_still():
            return "the arm is not at rest"
        if not self._selector.in_view:
            return "the camera shows no socket that several pictures agree on"
        return (
            f"none of the {self._selector.in_view} sockets in view is in the pick-up zone, turned "
            "as the cell says, known to be empty, and far enough from a filled one"
        )

    def _bring_socket_slowly(self) -> None:
        """Wait until a socket is selected for a slow cycle. A fast belt is stopped in the zone."""
        loop = self._loop
        belt = loop.belt
        selector = self._selector
        stop_place = min(_STOP_PLACE, selector.zone.gate)

        def is_slow() -> bool:
            return abs(belt.speed) <= MAX_BELT_SPEED

        def must_stop() -> bool:
            return not is_slow() and selector.next_arrival() < self._coasting_distance - stop_place

        while True:
            loop.commands.run_belt(True)
            at_speed = loop.state.time + _AT_SPEED

            def has_arrived(at_speed: float = at_speed) -> bool:
                settled = loop.state.time > at_speed and is_slow() and belt.is_steady()
                return must_stop() or (settled and selector.select())

            self._wait(has_arrived, self._why_none_is_served)
            if is_slow():
                return
            travel = belt.travel
            loop.wait_for_belt_to_stand()
            self._coasting_distance = belt.travel - travel
            loop.hold(SETTLING_TIME)
            if selector.select():
                return
