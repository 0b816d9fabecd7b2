"""The supply of bottles that are handed to the gripper at home, and the progress of a shift."""

import math
from dataclasses import dataclass

import numpy as np

from mjx_insert.cell.workcell import Workcell
from mjx_insert.errors import RobotError, StopError
from mjx_insert.ur import motions
from mjx_insert.ur.driver.gripper import GripperControl
from mjx_insert.ur.driver.loop import ControlLoop
from mjx_insert.ur.driver.stops import StopRequests
from mjx_insert.ur.driver.supply.routes import Route
from mjx_insert.ur.homing import legs_home
from mjx_insert.ur.installation import Installation
from mjx_insert.ur.tool import Point


@dataclass
class ShiftProgress:
    """What a run has done so far, and what it knows of its tray. It outlasts a stop and a reset."""

    slot: int = 0
    """The slot of the bottle that is held or is taken next. After the last, the slots' number."""
    begun: int = 0
    """The number of cycles that have begun."""
    cycles: int = 0
    """The number of cycles that the arm has finished."""
    has_released: bool = False
    """Whether a cycle that is not yet counted has let go of its bottle in a socket."""
    skipped: int = 0
    """The number of sockets that have passed unserved."""
    trays: int = 0
    """The number of full trays that have been put in on request."""
    empty_slots: int = 0
    """The number of slots in which no grip was confirmed."""
    resets: int = 0
    """The number of stops after which a person let the run go on."""
    tray_touched: bool = False
    """Whether the tray may have been changed or filled since the arm last entered it."""
    first_start: float = math.inf
    """The time at which the first cycle began, in seconds on the robot's clock."""
    last_end: float = -math.inf
    """The time at which the latest cycle ended, in seconds on the robot's clock."""

    @property
    def rate(self) -> float:
        """The cycles a minute, from the start of the first cycle to the end of the latest."""
        elapsed = self.last_end - self.first_start
        return 60 * self.cycles / elapsed if elapsed > 0 else 0.0


class BottleSupply:
    """The supply of a cell without a tray, whose bottles are handed to the gripper at home."""

    def __init__(
        self,
        workcell: Workcell,
        installation: Installation,
        loop: ControlLoop,
        requests: StopRequests,
        progress: ShiftProgress,
    ) -> None:
        self._workcell = workcell
        self._installation = installation
        self._loop = loop
        self._requests = requests
        self._progress = progress
        is_closed = installation.is_gripper_closed(loop.state.outputs)
        self.gripper = GripperControl(workcell, loop, is_closed)
        """The gripper."""

    @property
    def slot(self) -> int | None:
        """The slot of the bottle that is held or is taken next, or None if there is none."""
        return None

    @property
    def pick_pos(self) -> Point | None:
        """The slot in which the cycle ends, in metres in the base frame, or None for home."""
        return None

    def prepare(self) -> None:
        """Do what must come before the arm's first motion."""

    def take_bottle(self) -> None:
        """Bring the arm to rest where a cycle begins, with a bottle in its gripper."""
        loop = self._loop
        workcell = self._workcell
        if abs(loop.state.qpos - workcell.home).max() > 0.9 * workcell.start_noise:
            loop.move_to(workcell.home)
            if not workcell.servo:
                loop.end_servo()
        self._requests.check()
        if (pin := self._installation.ready_input) is not None:
            reason = f"input {pin} is low, so no bottle is ready"
            loop.hold_until(lambda: bool(loop.state.inputs >> pin & 1), lambda: reason)
        self.gripper.grip()

    def begin_cycle(self, is_last: bool) -> None:
        """Note that a cycle begins. After one that `is_last`, the run needs no further bottle."""

    def follow_cycle(self, time: float) -> bool:
        """Work the gripper in one tick, `time` seconds into a cycle.

        Returns:
            False if the cycle must not go on to its end, so that the tool must withdraw and go
            home. The bottle is then in its socket.
        """
        if time >= self._workcell.duration - 1e-9 and not self._progress.has_released:
            self._release()
        self.gripper.update()
        return True

    def end_cycle(self, at_full_speed: bool) -> None:
        """Note that a cycle has run to its end."""
        if not at_full_speed:
            self.return_home()

    def return_home(self) -> None:
        """Brake a tool that is clear, and take it home over the bottles."""
        loop = self._loop
        assert loop.targets is not None
        loop.move(motions.braking_ramp(loop.targets, loop.speed, loop.tick))
        rest = loop.targets
        try:
            route = loop.hold_during(lambda: legs_home(self._workcell, rest))
        except RobotError as error:
            raise StopError("guard", str(error).rstrip(".")) from None
        self._move_home(route)

    def break_off(self) -> Point | None:
        """Prepare for a withdrawal. Return the slot that the tool may be in, in the cell frame."""
        return None

    def leave(self) -> None:
        """Bring an arm that is between cycles to where a run ends."""

    def _release(self) -> None:
        self.gripper.open()
        self._progress.has_released = True

    def _move_home(self, route: Route) -> None:
        loop = self._loop
        loop.move(np.vstack([motions.path_move(self._workcell, leg, loop.tick) for leg in route]))
