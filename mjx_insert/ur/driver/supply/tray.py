"""The supply of bottles from a tray or a nest: its slots, its handshake and its grips."""

import contextlib
import logging
import math

import numpy as np

from mjx_insert.cell import shift
from mjx_insert.cell.workcell import Workcell
from mjx_insert.errors import StopError
from mjx_insert.ur import clearance, motions
from mjx_insert.ur.driver import checks
from mjx_insert.ur.driver.loop import ControlLoop
from mjx_insert.ur.driver.stops import DEBOUNCE_TIME, DigitalInput, StopRequests
from mjx_insert.ur.driver.supply.handover import BottleSupply, ShiftProgress
from mjx_insert.ur.driver.supply.routes import Route, TrayRoutes
from mjx_insert.ur.installation import Installation
from mjx_insert.ur.stream import RobotState
from mjx_insert.ur.tool import Point, tool_at, tool_speed

HOVER_TIME = 2.0  # s for which a hovering tool stays above a bottle or a socket
_CREEP_SPEED = 0.04  # m/s at which the jaws descend around a bottle after they hovered over it
_AT_REST = 0.03  # m/s, below which a stop lets go of a bottle that stands in its pocket

_logger = logging.getLogger(__name__)


class TraySupply(BottleSupply):
    """The supply from a tray or a nest, with its handshake and the confirmation of each grip.

    The tool enters the tray only while the tray's input is high and its output is low. Its moves
    are slow until a cycle has run at full speed.

    With `hover`, the open jaws pause that many metres above each bottle before they descend.
    """

    def __init__(
        self,
        workcell: Workcell,
        installation: Installation,
        loop: ControlLoop,
        requests: StopRequests,
        progress: ShiftProgress,
        routes: TrayRoutes,
        hover: float | None,
    ) -> None:
        super().__init__(workcell, installation, loop, requests, progress)
        assert workcell.tray
        self._routes = routes
        self._hover = hover
        self._slots = workcell.tray.slots
        self._is_nest = len(self._slots) == 1
        self._tray_input = DigitalInput(installation.tray_input)
        pin = installation.ready_input
        self._ready_input = None if pin is None else DigitalInput(pin)
        self._speed = motions.SLOW_TOOL_SPEED
        self._place: int | None = None  # the slot in which the tool rests, or None for home
        self._is_under_way = True
        self._next_slot = 0  # the slot in which the cycle ends
        self._wants_next = False
        self._is_requested = False
        self._needs_tray = False
        self._carries = False
        self._has_gripped = False
        self._beside_due = 0.0
        self._way_home: Route = []  # the route that waits until a late feeder has left the nest
        loop.watchers.append(self._watch)

    @property
    def slot(self) -> int | None:
        """The slot of the bottle that is held or is taken next, or None if the tray is used up."""
        return self._progress.slot if self._progress.slot < len(self._slots) else None

    @property
    def pick_pos(self) -> Point:
        """The slot in which the cycle ends, in metres in the base frame."""
        return self._slots[self._next_slot] @ self._workcell.mount

    @property
    def _holds_bottle(self) -> bool:
        """Whether the gripper is closed, and no input says that it is empty."""
        return self.gripper.is_closed and (self._ready_input is None or self._ready_input.is_high)

    def prepare(self) -> None:
        """Wait for a tray, and open the gripper unless its bottle is to be put back.

        Raises:
            RobotError: If the gripper may hold a bottle for which no pocket is known to be free.
        """
        loop = self._loop
        progress = self._progress
        loop.commands.request_tray(False)
        loop.hold(2 * DEBOUNCE_TIME)
        level = clearance.tray_level(self._workcell)
        is_clear = clearance.tray_clearance(self._workcell, loop.state.setpoint, level) > 0
        # A nest cannot be filled while the tool is in it, or while its bottle is to be put back.
        if not self._is_nest or (is_clear and not self._holds_bottle):
            if is_clear and not self._tray_input.is_high:
                self._request()
            self._wait_for_tray(must_change=False)
        is_refilled = self._is_nest and self._tray_input.is_high
        has_free_pocket = self.slot is not None and not (progress.tray_touched or is_refilled)
        if not progress.resets or (self._holds_bottle and not has_free_pocket):
            checks.check_empty_gripper(self._workcell, self._installation, loop.state)
        stands_in_pocket = clearance.slot_at(self._workcell, loop.state.setpoint) is not None
        if stands_in_pocket or not self._holds_bottle:
            self.gripper.let_go()
        if self._is_nest:
            is_there = self.gripper.is_closed or self._tray_input.is_high
            progress.slot = 0 if is_there else 1
            self._needs_tray = is_there and not self.gripper.is_closed
        elif progress.resets and progress.tray_touched:
            progress.slot = 0
        progress.tray_touched = False

    def take_bottle(self) -> None:
        """Grip the next bottle. Pass over empty slots, and wait for a new tray after the last."""
        self._is_under_way = False
        if self.gripper.is_closed and self._place is None:
            self._put_back()
        while not (self.gripper.is_closed and self._confirm_grip()):
            self._requests.check()
            if self.slot is None:
                self._change_tray()
            self._check_sensor()
            self._go_to(self.slot)
            self.gripper.grip()

    def begin_cycle(self, is_last: bool) -> None:
        """Note that a cycle begins. One that `is_last` ends with the gripper open."""
        self._wants_next = not is_last
        self._is_under_way = True
        self._beside_due = 0.0
        self._tray_input.has_been_low = False
        self._needs_tray = not self._is_nest

    def follow_cycle(self, time: float) -> bool:
        """Work the gripper, and have a nest filled. Return False if it is not full in time."""
        super().follow_cycle(time)
        if self._is_nest and not self._needs_tray and not self._is_nest_ready(time):
            return False
        workcell = self._workcell
        # A light barrier sees the released bottle until the jaws have risen above it.
        if time >= (workcell.release_time + workcell.grip_time) / 2:
            self._check_sensor()
        if self._wants_next and time >= workcell.grip_time - 1e-9:
            self._wants_next = False
            if self.slot is not None and not self._requests.is_pending:
                self.gripper.close()
        return True

    def end_cycle(self, at_full_speed: bool) -> None:
        """Note that the tool rests in the slot in which the cycle ended."""
        self._place = self._next_slot
        self._is_under_way = False
        if at_full_speed:
            self._speed = shift.leg_speed(self._workcell)

    def return_home(self) -> None:
        """Take a clear tool home, unless a feeder is in the way, and put back any held bottle."""
        super().return_home()
        self._place = None
        self._is_under_way = False
        if self.gripper.is_closed:
            self._put_back()

    def break_off(self) -> Point:
        """Let go of a bottle that stands in its pocket. Return the slot at this end of the path."""
        loop = self._loop
        assert loop.targets is not None
        has_left = self._progress.has_released
        is_at_rest = tool_speed(self._workcell, loop.targets, loop.speed) < _AT_REST
        is_in_pocket = is_at_rest and clearance.slot_at(self._workcell, loop.targets) is not None
        if self.gripper.is_closed and (has_left or is_in_pocket):
            self._carries = False
            self.gripper.open()
        return self._slots[self._next_slot if has_left else self._progress.slot]

    def leave(self) -> None:
        """Leave any bottle in its pocket, and go home. A move that was broken off ends there."""
        if self._is_under_way or self._place is None:
            return
        with self._requests.finishing():
            if self.gripper.is_closed:
                self._let_go()
            self._go_to(None)

    def _watch(self, state: RobotState, _age: float) -> None:
        """Read the inputs, and raise `StopError` if the tray or the held bottle has gone."""
        tray = self._tray_input
        tray.update(state)
        if tray.stays_low:
            self._progress.tray_touched |= not self._is_nest
            if self._needs_tray:
                raise StopError("tray", f"input {tray.pin} fell while the arm was using the tray")
        if ready := self._ready_input:
            ready.update(state)
            if self._carries and ready.stays_low:
                raise StopError(
                    "grip",
                    f"input {ready.pin} fell while the gripper held a bottle. Find that bottle, "
                    "and take it out of the cell",
                )

    def _release(self) -> None:
        super()._release()
        self._carries = False
        self._progress.slot += 1
        if self._ready_input:
            self._ready_input.has_been_low = False

    def _let_go(self) -> None:
        self._carries = False
        self.gripper.let_go()

    def _check_sensor(self) -> None:
        """Raise `StopError` unless the ready input has been low since the last bottle left."""
        ready = self._ready_input
        if ready and not ready.has_been_low:
            raise StopError(
                "grip",
                f"input {ready.pin} stayed high while the gripper should have been empty. Either a "
                "bottle is stuck in the jaws, or the sensor is faulty",
            )

    def _confirm_grip(self) -> bool:
        """Return whether the closed gripper holds a bottle. If not, open it and take the next."""
        loop = self._loop
        ready = self._ready_input
        deadline = loop.state.time + shift.CONFIRMATION_TIME
        while ready and not ready.is_high and loop.state.time < deadline:
            loop.hold()
        if ready is None or ready.is_high:
            following = self._progress.slot + 1
            # After a tray's last bottle, the cycle ends in a slot that is empty already.
            self._next_slot = following if following < len(self._slots) else max(following - 2, 0)
            self._carries = True
            self._has_gripped = True
            return True
        self._let_go()
        self._progress.empty_slots += 1
        self._progress.slot += 1
        if self.slot is None and not self._has_gripped:
            _logger.warning(
                "Input %d confirmed no grip in this tray. If the tray is not empty, check the "
                "gripper and its sensor. Without a sensor, turn the option confirm_grips off.",
                ready.pin,
            )
        return False

    def _put_back(self) -> None:
        """Take the held bottle from home to the slot that it came from, and let go of it."""
        self._go_to(self.slot)
        self._let_go()
        if self._ready_input:
            self._ready_input.has_been_low = True  # a light barrier still sees this bottle

    def _change_tray(self) -> None:
        """Go home, ask for a full tray, and wait for it."""
        self._go_to(None)
        if not self._is_requested:
            self._tray_input.has_been_low = self._tray_input.stays_low
            self._request()
        self._wait_for_tray(must_change=True)
        self._take_new_tray()
        if self._way_home:
            self._move(self._way_home, self._speed)
            self._way_home = []

    def _is_nest_ready(self, time: float) -> bool:
        """Ask for a bottle once the tool is beside the nest. Return False if it comes too late."""
        workcell = self._workcell
        if not self._is_requested and time >= self._beside_due:
            self._beside_due = time + workcell.control_step
            if clearance.tray_clearance(workcell, self._loop.state.qpos, math.inf) > 0:
                self._request()
        if time < workcell.release_time:
            return True
        if not (self._is_requested and self._is_tray_in(must_change=True)):
            return False
        self._end_request()
        self._take_new_tray()
        return True

    def _request(self) -> None:
        self._loop.commands.request_tray(True)
        self._is_requested = True
        self._needs_tray = False
        self._progress.tray_touched |= self._is_nest

    def _end_request(self) -> None:
        self._loop.commands.request_tray(False)
        self._is_requested = False
        self._needs_tray = True

    def _is_tray_in(self, must_change: bool) -> bool:
        tray = self._tray_input
        settling_time = DEBOUNCE_TIME if self._is_nest else shift.TRAY_SETTLING_TIME
        return (tray.has_been_low or not must_change) and tray.stays_high(settling_time)

    def _wait_for_tray(self, must_change: bool) -> None:
        """Hold the arm until a tray is in place. If it `must_change`, that is another tray."""
        tray = self._tray_input

        def reason() -> str:
            if must_change and not tray.has_been_low:
                return f"the tray is used up, and input {tray.pin} has not fallen for a change"
            if tray.is_high:
                return f"input {tray.pin} has only just risen"
            return f"input {tray.pin} is low, so no tray is in place"

        assert self._workcell.tray
        expected = self._workcell.tray.change_time if must_change else 0.0
        self._loop.hold_until(lambda: self._is_tray_in(must_change), reason, expected)
        self._end_request()

    def _take_new_tray(self) -> None:
        self._progress.slot = 0
        self._progress.trays += 1
        self._has_gripped = False
        self._progress.tray_touched = False

    def _go_to(self, place: int | None) -> None:
        """Move from where the tool rests to a slot, or with None to home."""
        route = self._routes.between(self._place, place)
        if not route:
            return
        self._is_under_way = True
        if self._hover is None or place is None or self.gripper.is_closed:
            self._move(route, self._speed)
        else:
            self._hover_and_descend(route, self._hover)
        self._place = place
        self._is_under_way = False

    def _hover_and_descend(self, route: Route, hover: float) -> None:
        """Follow a route into a slot, and pause with the jaws `hover` metres above its bottle."""
        workcell = self._workcell
        assert workcell.cycle
        *approach, descent = route
        top, bottom = (tool_at(workcell, qpos).position[2] for qpos in descent[[0, -1]])
        above = 1 - (workcell.cycle.retreat + hover) / (top - bottom)
        pause = max(math.floor(above * (len(descent) - 1)), 0)
        self._move([*approach, descent[: pause + 1]] if pause else approach, self._speed)
        self._loop.hold(HOVER_TIME)
        self._move([descent[pause:]], _CREEP_SPEED)

    def _move_home(self, route: Route) -> None:
        """Follow a route home, or put it off if it crosses a nest that is being filled."""
        is_beside = clearance.tray_clearance(self._workcell, np.vstack(route), math.inf).min() > 0
        if self._is_requested and not is_beside:
            self._way_home = route
        else:
            self._move(route, self._speed)

    def _move(self, route: Route, speed: float) -> None:
        """Follow a route from the present targets. A request to stop lets a brisk move finish."""
        loop = self._loop
        assert loop.targets is not None
        first, *others = route
        # A cycle ends a fraction of a millimetre from its slot.
        first = first + np.linspace(loop.targets - first[0], 0, len(first))
        legs = [motions.leg_move(self._workcell, leg, loop.tick, speed) for leg in (first, *others)]
        is_brisk = speed > motions.SLOW_TOOL_SPEED
        with self._requests.finishing() if is_brisk else contextlib.nullcontext():
            loop.move(np.vstack(legs), shift.SETTLING_TIME)
