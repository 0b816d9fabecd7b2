"""The production sequence: home the arm, and serve socket after socket until the run ends."""

import contextlib
import functools
import math
from collections.abc import Iterator

from mjx_insert.cell.workcell import Workcell
from mjx_insert.cell.zone import evidence_time
from mjx_insert.controller.guard import Status
from mjx_insert.controller.runtime import Controller
from mjx_insert.errors import StopError
from mjx_insert.insertion.evaluation.metrics import REST_SPEED
from mjx_insert.ur.driver.cycle import run_cycle, withdraw, withdrawing_on_error
from mjx_insert.ur.driver.loop import SETTLING_TIME, ControlLoop
from mjx_insert.ur.driver.slow_mode import MAX_BELT_SPEED, RELATIVE_SPEED, SlowMode
from mjx_insert.ur.driver.stops import StopRequests
from mjx_insert.ur.driver.supply.handover import BottleSupply, ShiftProgress
from mjx_insert.ur.driver.telemetry import LineRecord
from mjx_insert.ur.installation import Installation
from mjx_insert.ur.motions import Motion
from mjx_insert.ur.stream import RobotState
from mjx_insert.ur.tracking.belt import STANDSTILL_SPEED
from mjx_insert.ur.tracking.camera import MAX_AGE
from mjx_insert.ur.tracking.selector import SocketSelector

# The time in s for which the belt's speed must be steady and in range before a cycle. It rules out
# a speed that is only ramping through the range.
_BELT_SETTLING = 0.15
_COAST_TIME = 0.5  # s for which a belt may keep its speed after the run
_STOP_PLACE = 0.015  # m inside the zone, at which the slow mode tries to stop a socket
_AT_SPEED = 1.0  # s after the belt's output goes high, when a slow run takes it to be at speed


class Sequencer:
    """The sequence of a run on a robot whose program has begun: grip, wait, insert, and repeat.

    It lasts as long as that program. After a stop and a reset, a new one takes over `progress`.
    """

    def __init__(
        self,
        workcell: Workcell,
        installation: Installation,
        loop: ControlLoop,
        selector: SocketSelector,
        supply: BottleSupply,
        requests: StopRequests,
        progress: ShiftProgress,
    ) -> None:
        self._workcell = workcell
        self._installation = installation
        self._loop = loop
        self._selector = selector
        self._supply = supply
        self._requests = requests
        self._progress = progress
        self._coasting_distance = 0.0
        self._belt_ready_at = 0.0
        self._cycle_number = 0
        self._status = Status.OK
        loop.watchers.append(self._watch)
        # A late loop finishes its cycle: the controller has missed no state, and its own path is
        # safer than a withdrawal would be.
        loop.on_late = requests.finish_and_stop

    def serve(self, homing: Motion, controller: Controller, cycles: int | None) -> None:
        """Move along `homing`, and cycle at full speed until the run has `cycles`, if not None."""
        loop = self._loop
        workcell = self._workcell
        selector = self._selector
        supply = self._supply
        self._begin(homing, sockets_stand=not workcell.belt.velocities.any())
        if not workcell.servo:
            loop.end_servo()
        loop.commands.run_belt(self._progress.cycles != cycles)
        with self._leaving():
            while self._progress.cycles != cycles:
                supply.take_bottle()
                self._requests.check()
                loop.hold_until(self._select_at_full_speed, self._why_no_socket)
                supply.begin_cycle(is_last=self._progress.cycles + 1 == cycles)
                with self._requests.finishing():
                    with self._cycle(), withdrawing_on_error(workcell, loop, selector, supply):
                        ended = run_cycle(workcell, loop, controller, selector, supply, self._note)
                        if not ended:
                            withdraw(workcell, loop, selector, supply, math.inf)
                    if ended:
                        supply.end_cycle(at_full_speed=True)
                    else:
                        supply.return_home()
        loop.hold()

    def serve_slowly(self, homing: Motion, mode: SlowMode, cycles: int | None) -> None:
        """Move along `homing`, and cycle slowly. In a cycle, any request to stop withdraws."""
        loop = self._loop
        selector = self._selector
        workcell = self._workcell
        supply = self._supply
        self._begin(homing, sockets_stand=True)
        with self._leaving():
            while self._progress.cycles != cycles:
                supply.take_bottle()
                self._bring_socket_slowly()
                if workcell.tray or workcell.belt.stop_chance:
                    loop.wait_for_belt_to_stand()
                plan = functools.partial(
                    mode.plan, loop.state.qpos, selector.seat, loop.belt.speed, supply.pick_pos
                )
                path = loop.hold_during(plan)
                supply.begin_cycle(is_last=True)  # the next bottle is gripped after the replay
                with self._cycle():
                    with withdrawing_on_error(workcell, loop, selector, supply, RELATIVE_SPEED):
                        ended = mode.run_cycle(loop, path, selector, supply)
                        if not ended:
                            withdraw(workcell, loop, selector, supply, RELATIVE_SPEED)
                    loop.commands.run_belt(False)
                    if ended:
                        supply.end_cycle(at_full_speed=False)
                    else:
                        supply.return_home()

    @property
    def rollback(self) -> float:
        """The distance upstream of the zone at which a filled socket may stop, in metres."""
        belt = self._loop.belt
        coasting = belt.speed * _COAST_TIME if belt.speed < -STANDSTILL_SPEED else 0.0
        return self._selector.rollback(belt.travel + coasting)

    def line_record(self) -> LineRecord:
        """Return what the log holds of the present tick, beside the robot's state."""
        stopping = self._loop.is_stopping
        slot = self._supply.slot
        return LineRecord(
            seat=None if stopping else self._selector.followed_seat,
            gripper=self._supply.gripper.is_closed,
            cycle=self._cycle_number,
            status=self._status,
            slot=-1 if slot is None else slot,
            stopping=stopping,
        )

    def _begin(self, homing: Motion, sockets_stand: bool) -> None:
        """Stop the belt, go home, and let the tracker find the sockets that are present already."""
        loop = self._loop
        loop.wait_for_belt_to_stand()
        self._supply.prepare()
        loop.move(homing)
        if sockets_stand:  # until now, the arm may have hidden one
            loop.hold(MAX_AGE + evidence_time(self._workcell))
        self._selector.end_initial_scan()

    @contextlib.contextmanager
    def _leaving(self) -> Iterator[None]:
        """Stop the belt and leave the tray after the block, unless the arm had to break off."""
        try:
            yield
        except StopError as stop:
            if self._requests.lets_finish(stop) and not self._loop.is_stopping:
                self._loop.commands.run_belt(False)
                self._supply.leave()
            raise
        self._loop.commands.run_belt(False)
        self._supply.leave()

    @contextlib.contextmanager
    def _cycle(self) -> Iterator[None]:
        """Mark the block as a cycle, and count that cycle if the block ends without an error."""
        loop = self._loop
        progress = self._progress
        progress.begun += 1
        progress.first_start = min(progress.first_start, loop.state.time)
        self._cycle_number = progress.begun
        loop.mark_cycle(progress.begun)
        yield
        progress.cycles += 1
        progress.has_released = False
        progress.last_end = loop.state.time
        self._cycle_number = 0
        loop.mark_cycle(0)
        self._selector.release()

    def _note(self, status: Status) -> None:
        self._status = status

    def _watch(self, state: RobotState, age: float) -> None:
        """Update the selector with a state, and raise `StopError` if a request to stop is due."""
        self._selector.update(state.time, state.encoder, self._loop.belt.travel, age)
        self._requests.check()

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
        if self._workcell.belt.stop_chance and abs(belt.speed) <= STANDSTILL_SPEED:
            return (
                f"the belt stands, with no empty socket in the pick-up zone. Output "
                f"{self._installation.belt_output} is high to let it run"
            )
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

            loop.hold_until(has_arrived, self._why_none_is_served)
            if is_slow():
                return
            travel = belt.travel
            loop.wait_for_belt_to_stand()
            self._coasting_distance = belt.travel - travel
            loop.hold(SETTLING_TIME)
            if selector.select():
                return
