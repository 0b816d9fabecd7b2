"""The choice of the next socket to serve, and the record of those that may hold a bottle.

That record outlives a run in one case: a belt that rolls back carries filled sockets upstream,
where the next run would take them for empty ones. The distance is then kept in the user's cache.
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
from mjx_insert.errors import RunError, StopError
from mjx_insert.geometry.kinematics import unwrap_angle
from mjx_insert.storage.files import cache_folder, write_file
from mjx_insert.ur.installation import Installation
from mjx_insert.ur.tool import Point
from mjx_insert.ur.tracking.interface import Reading, Seat, Tracker
from mjx_insert.ur.tracking.tracker import MAX_SOCKETS, SIGMAS, evidence_time
from mjx_insert.ur.zone import admits_yaw, make_zone

MAX_UNFIT = 10  # sockets in a row that are outside the cell's positions or yaws, before a stop
EXCHANGE_TIME = 1.0  # s for which a filled socket's place must be empty before it holds a new one
SLOW_DWELL = 3.0  # s for which a slow run waits after a socket has appeared in the zone
_AVERAGING = 0.08  # s over which the followed socket's pose is averaged
_MAX_JUMP = 0.002  # m by which it may leave that average, beyond its noise
_MAX_TURN = math.radians(2)  # the angle by which it may leave that average, beyond its noise


_logger = logging.getLogger(__name__)


class SocketPose(NamedTuple):
    """The pose of a socket on the belt, in the cell frame."""

    origin: Point
    """The position of its seat at a belt's travel of zero, in metres."""
    yaw: float
    """The socket's rotation about the vertical, in radians."""


class Picker:
    """The queue of sockets, which serves each of them once or skips it once.

    A socket's origin is where its seat would be at a belt's travel of zero, in the base frame.

    Args:
        workcell: The cell.
        installation: The wiring, which says where the camera's view ends.
        tracker: The source of the sockets' seats.
        slow: Whether the belt may stand, and a socket be pushed into the zone.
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
        self._on_belt = bool(zone.direction.any())
        self._sockets_stand = slow or not self._on_belt
        self._dwell = SLOW_DWELL if slow else 0.0
        self._exchange_time = EXCHANGE_TIME + evidence_time(workcell)
        imperfections = workcell.imperfections
        pitch = min(workcell.belt.pitch) if workcell.belt.pitch else math.inf
        self._least_pitch = pitch - 0.0001 - 3 * math.sqrt(2) * imperfections.target_noise
        self._max_jump = _MAX_JUMP + SIGMAS * imperfections.target_noise
        self._max_turn = _MAX_TURN + SIGMAS * imperfections.target_yaw_noise
        self._seats: Mapping[Hashable, Seat] = {}
        self._known: set[Hashable] = set()  # the tracker's keys at the last update
        self._waiting: set[Hashable] = set()  # empty sockets, neither served nor skipped
        self._admitted: set[Hashable] = set()  # those of them that have been in the zone
        self._filled = collections.OrderedDict[Hashable, Point]()  # origins that may hold a bottle
        self._vacated: dict[Hashable, float] = {}  # when each filled, standing socket vanished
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
        """The seat of the socket that is followed, as the tracker has it."""
        return self._seats[self._following]

    @property
    def pose(self) -> SocketPose:
        """The pose of the socket that is followed, averaged over its last seats."""
        return SocketPose(self._workcell.mount @ self._origin, self._yaw)

    @property
    def in_view(self) -> int:
        """The number of sockets that the tracker has."""
        return len(self._seats)

    def end_initial_scan(self) -> None:
        """Declare that the tracker has had time to find the sockets that were there at first."""
        self._initial_scan_done = True

    def update(self, time: float, count: int, travel: float, age: float) -> None:
        """Update the tracker, and skip the sockets that have passed the zone.

        Args:
            time: The time of the robot's state, in seconds.
            count: The encoder's raw count at that time.
            travel: The belt's travel at that time, in metres.
            age: How far the robot's clock has gone on since, in seconds.

        Raises:
            StopError: If the followed socket is lost or jumps, or too many sockets are unfit.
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
        for name in list(self._waiting):
            position = np.asarray(seats[name].position)
            if self.zone.beyond(position) > 0:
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

    def pick(self) -> bool:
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
        """Return how far a filled socket is upstream of the zone at a belt's travel, in metres."""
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
        if abs(turn) > socket.yaw_period / 2:  # which is rare, and this runs in every tick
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
        """Take in the sockets that are new, and drop those that are gone."""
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
        """Describe a filled socket that is too near to this origin or behind it, or return None."""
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
        """Let a socket go by. One that only came while the arm was busy needs no reason."""
        self._waiting.discard(name)
        self._admitted.discard(name)
        self.skipped += 1
        if reason:
            _logger.info("Skipped a socket that %s.", reason)

    def _along(self, name: Hashable) -> float:
        """Return how far a socket is downstream of the zone's middle, in metres."""
        return self.zone.along(np.asarray(self._seats[name].position))

    def _origin_of(self, name: Hashable) -> Point:
        return np.asarray(self._seats[name].position) - self._travel * self.zone.direction


def load_rollback(robot: str) -> float:
    """Return how far upstream of the pick-up zone the last run left a filled socket, in metres."""
    with contextlib.suppress(OSError, ValueError):
        return max(0.0, float(_rollback_file(robot).read_text()))
    return 0.0


def store_rollback(robot: str, distance: float) -> None:
    """Store how far the belt rolled back, in metres, for the next run. Zero forgets it."""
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
