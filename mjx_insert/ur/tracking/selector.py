"""The choice of the next socket to serve, and the record of the sockets that may hold a bottle.

The record outlives a run in one case: a belt that rolls back carries filled sockets upstream, where
the next run would take them to be empty. The rollback distance is then stored in the user's cache.
"""

import collections
import contextlib
import hashlib
import logging
import math
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mjx_insert.cell.workcell import Workcell
from mjx_insert.cell.zone import admits_yaw, evidence_time, make_zone
from mjx_insert.errors import RunError, StopError
from mjx_insert.geometry.kinematics import unwrap_angle
from mjx_insert.storage.files import cache_folder, write_file
from mjx_insert.ur.installation import Installation
from mjx_insert.ur.tool import Point
from mjx_insert.ur.tracking.interface import Reading, Seat, Tracker
from mjx_insert.ur.tracking.tracker import GATE_SIGMAS, MAX_SOCKETS

# The run stops after this many sockets in a row pass outside the trained positions or yaws.
MAX_UNFIT = 10
# The time in s for which a filled, stationary socket must be absent before a socket at its position
# counts as empty.
EXCHANGE_TIME = 1.0
SLOW_DWELL = 3.0  # s for which a slow run waits after a socket has appeared in the zone
_AVERAGING = 0.08  # s over which the followed socket's pose is averaged
_MAX_JUMP = 0.002  # m by which the followed socket may deviate from its average, plus noise
_MAX_TURN = math.radians(2)  # rad by which its yaw may deviate from the average, plus noise


_logger = logging.getLogger(__name__)


class SocketPose(NamedTuple):
    """The pose of a socket on the belt, in the cell frame."""

    origin: Point
    """The seat's position in the belt's frame: its position less the belt's travel, in metres."""
    yaw: float
    """The socket's rotation about the vertical, in radians."""


class SocketSelector:
    """The queue of sockets, which selects the next to serve. Each is served or skipped once.

    A socket's origin is its seat's position less the belt's travel, in the base frame. It stays
    constant while the socket rides on the belt.

    Args:
        workcell: The cell.
        installation: The wiring, which says where the camera's view ends.
        tracker: The source of the sockets' seats.
        slow: True in a slow run, where the belt may be stationary and a socket may be pushed into
            the zone by hand.
        rollback: How far upstream of the zone an earlier run left a filled socket, in metres.
    """

    def __init__(
        self,
        workcell: Workcell,
        installation: Installation,
        tracker: Tracker,
        slow: bool = False,
        rollback: float = 0.0,
    ) -> None:
        self._workcell = workcell
        self._tracker = tracker
        zone = make_zone(workcell)
        self.zone = zone
        """The pick-up zone."""
        self._half_length = zone.half_length
        self._middle_along = float(zone.middle @ zone.direction)
        self._on_belt = bool(zone.direction.any())
        self._sockets_stand = slow or not self._on_belt
        self._dwell = SLOW_DWELL if slow else 0.0
        self._exchange_time = EXCHANGE_TIME + evidence_time(workcell)
        imperfections = workcell.imperfections
        pitch = min(workcell.belt.pitch) if workcell.belt.pitch else math.inf
        self._least_pitch = pitch - 0.0001 - 3 * math.sqrt(2) * imperfections.target_noise
        self._max_jump = _MAX_JUMP + GATE_SIGMAS * imperfections.target_noise
        self._max_turn = _MAX_TURN + GATE_SIGMAS * imperfections.target_yaw_noise
        self._seats: Mapping[Hashable, Seat] = {}
        self._known: set[Hashable] = set()  # the tracker's keys at the last update
        self._waiting: set[Hashable] = set()  # empty sockets, neither served nor skipped
        self._admitted: set[Hashable] = set()  # waiting sockets that have been in the zone
        self._filled = collections.OrderedDict[Hashable, Point]()  # origins that may hold a bottle
        self._vacated: dict[Hashable, float] = {}  # when each filled, stationary socket vanished
        self._ready_at: dict[Hashable, float] = {}  # when each socket's dwell ends
        if self._on_belt and installation.view_end_mm is not None:
            unseen = max(installation.view_end_mm / 1000, -zone.half_length)
            self._filled["unseen"] = zone.middle + unseen * zone.direction
        if self._on_belt and rollback:
            self._filled["reversed"] = zone.middle - (zone.half_length + rollback) * zone.direction
        self._following: Hashable | None = None
        self._origin = zone.middle
        self._yaw = 0.0
        self._time = 0.0
        self._travel = 0.0
        self._initial_scan_done = False
        self._unfit = 0
        self.skipped = 0
        """The number of sockets that have passed unserved."""

    @property
    def seat(self) -> Seat:
        """The seat of the followed socket, as the tracker last reported it."""
        return self._seats[self._following]

    @property
    def followed_seat(self) -> Seat | None:
        """The same as `seat`, or None if no socket is followed or the tracker has lost it."""
        return self._seats.get(self._following)

    @property
    def pose(self) -> SocketPose:
        """The pose of the followed socket, low-pass filtered."""
        return SocketPose(self._workcell.mount @ self._origin, self._yaw)

    @property
    def in_view(self) -> int:
        """The number of sockets that the tracker last reported."""
        return len(self._seats)

    def end_initial_scan(self) -> None:
        """Declare that the tracker has had time to find the sockets present at the run's start."""
        self._initial_scan_done = True

    def update(self, time: float, count: int, travel: float, age: float) -> None:
        """Update the tracker, and skip the sockets that have passed the zone.

        Args:
            time: The time of the robot's state, in seconds.
            count: The encoder's raw count at that time.
            travel: The belt's travel at that time, in metres.
            age: The seconds elapsed on the robot's clock since `time`.

        Raises:
            StopError: If the followed socket is lost or jumps, or `MAX_UNFIT` sockets in a row pass
                outside the trained positions or yaws.
        """
        elapsed = time - self._time
        self._time = time
        self._travel = travel
        seats = self._tracker.update(Reading(time, count, self._following, age))
        self._seats = seats
        if self._following is not None:
            self._follow(elapsed)
        for name, since in list(self._vacated.items()):
            if time - since > self._exchange_time:
                del self._vacated[name]
                self._filled.pop(name, None)
        if seats.keys() != self._known:
            self._take_changes()
        half_length = self._half_length
        for name in list(self._waiting):
            along = self._along(name)
            if along < -half_length:
                continue
            if along > half_length:
                self._unfit = 0 if name in self._admitted else self._unfit + 1
                self._skip(name)
            elif name not in self._admitted and self._is_admissible(name):
                self._admitted.add(name)
        if self._unfit >= MAX_UNFIT and self._following is None:
            raise StopError(
                "camera",
                f"{MAX_UNFIT} sockets in a row passed beside the pick-up zone, or were turned too "
                "far. Check the camera's frame and angle, socket.position_mm, socket.spread_mm "
                "and socket.yaw_deg",
            )

    def select(self) -> bool:
        """Follow the servable socket that is farthest downstream. Return False if there is none."""
        ready = [name for name in self._admitted if self._is_admissible(name)]
        ready = [name for name in ready if self._time >= self._ready_at.get(name, 0)]
        for name in sorted(ready, key=self._along, reverse=True):
            origin = self._origin_of(name)
            if problem := self._filled_neighbour(origin):
                if self._on_belt:
                    self._skip(name, problem)
                continue
            self._following = name
            self._origin = origin
            self._yaw = float(self._seats[name].yaw)
            self._unfit = 0
            self._waiting.discard(name)
            self._admitted.discard(name)
            self._mark_filled(name)
            return True
        return False

    def release(self) -> None:
        """Stop following the socket."""
        self._following = None

    def rollback(self, travel: float) -> float:
        """Return how far upstream of the zone the rearmost filled socket is, in metres, or 0.

        `travel` is the belt's travel, in metres, at which the distance is wanted.
        """
        rearmost = min(map(self.zone.along, self._filled.values()), default=math.inf)
        distance = -self.zone.half_length - rearmost - travel
        return distance if self._on_belt and distance > _MAX_JUMP else 0.0

    def next_arrival(self) -> float:
        """Return how far the belt must go to bring a waiting socket into the zone, in metres."""
        return -self.zone.gate - max(map(self._along, self._waiting), default=-math.inf)

    def _follow(self, elapsed: float) -> None:
        """Average the followed socket's pose. Raise `StopError` if it is lost or jumps."""
        if self._following not in self._seats:
            raise StopError("camera", "the tracker lost the socket that the arm was serving")
        error = self._origin_of(self._following) - self._origin
        socket = self._workcell.socket
        turn = self.seat.yaw - self._yaw if socket.yaw else 0.0
        # tested first, since unwrapping in every tick is slow.
        if abs(turn) > socket.yaw_period / 2:
            turn = float(unwrap_angle(np.array(turn), 0.0, socket.yaw_period))
        distance = math.hypot(*error.tolist())
        if not math.isfinite(distance + turn):
            raise StopError("nan", "the tracker's seat has a NaN")
        if distance > self._max_jump or abs(turn) > self._max_turn:
            raise StopError(
                "camera",
                f"the tracker moved the socket that the arm was serving by {1000 * distance:.1f} "
                f"mm and {math.degrees(abs(turn)):.1f} degrees more than the belt did. Check the "
                "camera, and the option counts_per_mm",
            )
        gain = min(elapsed / _AVERAGING, 1)
        self._origin = self._origin + gain * error
        self._yaw += gain * turn

    def _take_changes(self) -> None:
        """Add the sockets that the tracker newly reports, and drop those that it no longer does."""
        names = set(self._seats)
        self._waiting &= names
        self._admitted &= names
        self._ready_at = {name: at for name, at in self._ready_at.items() if name in names}
        for name in self._known - names:
            if (
                self._sockets_stand
                and name in self._filled
                and self._is_in_zone(self._filled[name])
            ):
                self._vacated[name] = self._time
        for name in [name for name in self._seats if name not in self._known]:
            self._add(name)
        self._known = names

    def _add(self, name: Hashable) -> None:
        """Queue a new socket, unless it may hold a bottle already."""
        origin = self._origin_of(name)
        radius = self._workcell.socket.outer_radius
        for gone in self._vacated:
            if np.linalg.norm(self._filled.get(gone, np.inf) - origin) < radius:
                del self._vacated[gone], self._filled[gone]
                self._mark_filled(name)
                self._skip(name, "stands where a filled one stood a moment ago")
                return
        has_no_history = self.zone.along(origin) >= -self.zone.half_length
        if has_no_history and not (self._sockets_stand and self._initial_scan_done):
            self._mark_filled(name)
            if self.zone.beyond(origin) <= 0:
                self._skip(name, "was in the pick-up zone at the start, and may be filled")
        elif name not in self._filled:
            self._waiting.add(name)
            if self.zone.admits(np.asarray(self._seats[name].position)):
                self._ready_at[name] = self._time + self._dwell

    def _is_in_zone(self, origin: Point) -> bool:
        """Return whether the socket with this origin has not yet passed the zone."""
        return self.zone.beyond(origin + self._travel * self.zone.direction) <= 0

    def _is_admissible(self, name: Hashable) -> bool:
        """Return whether a cycle may begin with a socket's position and yaw."""
        seat = self._seats[name]
        socket = self._workcell.socket
        if not self.zone.admits(np.asarray(seat.position)):
            return False
        if not socket.yaw:
            return True
        margin = 3 * self._workcell.imperfections.target_yaw_noise
        return bool(admits_yaw(self._workcell, seat.yaw, margin))

    def _filled_neighbour(self, origin: Point) -> str | None:
        """Describe a filled socket too near to `origin` or upstream of it, or return None."""
        for name, remembered in self._filled.items():
            offset = (self._origin_of(name) if name in self._seats else remembered) - origin
            distance = float(np.linalg.norm(offset))
            if distance < self._least_pitch:
                return f"is {1000 * distance:.0f} mm from a filled one, which is nearer than proven"
            if offset @ self.zone.direction < 0:
                return "has a filled one behind it"
        return None

    def _mark_filled(self, name: Hashable) -> None:
        self._filled[name] = self._origin_of(name)
        if len(self._filled) > MAX_SOCKETS:
            self._filled.popitem(last=False)

    def _skip(self, name: Hashable, reason: str = "") -> None:
        """Count a socket as skipped, and log any `reason`. Passing a busy arm needs no reason."""
        self._waiting.discard(name)
        self._admitted.discard(name)
        self.skipped += 1
        if reason:
            _logger.info("Skipped a socket that %s.", reason)

    def _along(self, name: Hashable) -> float:
        """Return how far a socket is downstream of the zone's middle, in metres."""
        return float(self.zone.direction.dot(self._seats[name].position)) - self._middle_along

    def _origin_of(self, name: Hashable) -> Point:
        return np.asarray(self._seats[name].position) - self._travel * self.zone.direction


def load_rollback(robot: str) -> float:
    """Return how far upstream of the pick-up zone the last run left a filled socket, in metres."""
    with contextlib.suppress(OSError, ValueError):
        return max(0.0, float(_rollback_file(robot).read_text()))
    return 0.0


def store_rollback(robot: str, distance: float) -> None:
    """Store the belt's rollback, in metres, for the next run. Zero deletes the stored value."""
    file = _rollback_file(robot)
    if distance <= 0:
        with contextlib.suppress(OSError):
            file.unlink()
        return
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        write_file(file, f"{distance:.4f}\n")
        remedy = "The next run from this computer skips them"
    except (OSError, RunError):
        remedy = "Take them off before the next run"
    _logger.warning(
        "The belt ran backwards, and filled sockets may stand up to %.0f mm upstream of the "
        "pick-up zone. %s.",
        1000 * distance,
        remedy,
    )


def _rollback_file(robot: str) -> Path:
    return cache_folder() / "reversals-1" / hashlib.sha256(robot.encode()).hexdigest()
