"""Which socket the arm serves next, which it must let go by, and which may hold a bottle."""

import collections
import logging
import math
from collections.abc import Hashable, Mapping

import numpy as np

from mjx_insert.cell.episodes import yaw_range
from mjx_insert.cell.workcell import Workcell
from mjx_insert.errors import StopError
from mjx_insert.ur.driver.withdrawal import Place
from mjx_insert.ur.installation import Installation
from mjx_insert.ur.tool import Point
from mjx_insert.ur.tracking.feed import Reading
from mjx_insert.ur.tracking.tracker import MAX_SOCKETS, SIGMAS, Seat, Tracker, evidence_time
from mjx_insert.ur.zone import make_zone

MAX_UNFIT = 10  # sockets in a row that are outside the cell's places or turns
EXCHANGE_TIME = 1.0  # s for which a filled socket's place must be empty before it holds a new one
SLOW_DWELL = 3.0  # s for which a slow run waits after a socket has appeared in the zone
_AVERAGING = 0.08  # s over which the followed socket's place is averaged
_JUMP = 0.002  # m by which it may leave that average, and its noise
_TURN = math.radians(2)

_logger = logging.getLogger(__name__)


class Picker:
    """Each socket is served once, or skipped once.

    A socket's origin is where its seat would be at a belt's travel of zero, in the base frame.

    Args:
        slow: whether the belt may stand, and a socket be pushed into the zone.
        reversal: how far upstream of the zone an earlier run left a filled socket, in metres.
    """

    def __init__(
        self,
        workcell: Workcell,
        installation: Installation,
        tracker: Tracker,
        slow: bool = False,
        reversal: float = 0.0,
    ) -> None:
        self._workcell = workcell
        self._tracker = tracker
        self.zone = zone = make_zone(workcell)
        self._on_belt = bool(zone.direction.any())
        self._sockets_stand = slow or not self._on_belt
        self._dwell = SLOW_DWELL * slow
        self._exchange_time = EXCHANGE_TIME + evidence_time(workcell)
        sizes = workcell.imperfections
        pitch = workcell.belt.pitch[0] if workcell.belt.pitch else math.inf
        self._least_pitch = pitch - 0.0001 - 3 * math.sqrt(2) * sizes.target_noise
        self._jump = _JUMP + SIGMAS * sizes.target_noise
        self._turn = _TURN + SIGMAS * sizes.target_yaw_noise
        self._seats: Mapping[Hashable, Seat] = {}
        self._known: set[Hashable] = set()
        self._waiting: set[Hashable] = set()
        self._admitted: set[Hashable] = set()
        self._filled = collections.OrderedDict[Hashable, Point]()
        self._vacated: dict[Hashable, float] = {}
        self._ready_at: dict[Hashable, float] = {}
        if self._on_belt and installation.view_end_mm is not None:
            unseen = max(installation.view_end_mm / 1000, -zone.half_length)
            self._filled["unseen"] = zone.middle + unseen * zone.direction
        if self._on_belt and reversal:
            self._filled["reversed"] = zone.middle - (zone.half_length + reversal) * zone.direction
        self._following: Hashable | None = None
        self._origin = zone.middle
        self._yaw = 0.0
        self._time = self._travel = 0.0
        self._is_open = False
        self._unfit = 0
        self.skipped = 0
        """How many sockets have been let go by."""

    @property
    def seat(self) -> Seat:
        """The seat of the socket that is followed, as the tracker has it."""
        return self._seats[self._following]

    @property
    def place(self) -> Place:
        """The socket that is followed, from the mean of its last seats that were believed."""
        return Place(self._workcell.mount @ self._origin, self._yaw)

    @property
    def in_view(self) -> int:
        """How many sockets the tracker has."""
        return len(self._seats)

    def open(self) -> None:
        """Say that the tracker has had time to find every socket that was there at the start."""
        self._is_open = True

    def update(self, time: float, count: int, travel: float, age: float) -> None:
        """Ask the tracker, and count the sockets that have gone too far.

        Raises:
            StopError: if the socket that is followed is lost, or jumps.
        """
        elapsed = time - self._time
        self._time = time
        self._travel = travel
        self._seats = seats = self._tracker.update(Reading(time, count, self._following, age))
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
            elif name not in self._admitted and self._fits(name):
                self._admitted.add(name)
        if self._unfit >= MAX_UNFIT and self._following is None:
            raise StopError(
                "camera",
                f"{MAX_UNFIT} sockets in a row passed beside the pick-up zone, or were turned too "
                "far. Check the camera's frame and angle, socket.position_mm, socket.spread_mm "
                "and socket.yaw_deg",
            )

    def pick(self) -> bool:
        """Follow the socket in the zone that is farthest downstream, if one may be served."""
        ready = [name for name in self._admitted if self._fits(name)]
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
        """End the following."""
        self._following = None

    def reversal(self, travel: float) -> float:
        """Return how far a filled socket is upstream of the zone at a belt's travel, in metres."""
        rearmost = min(map(self.zone.along, self._filled.values()), default=math.inf)
        distance = -self.zone.half_length - rearmost - travel
        return distance if self._on_belt and distance > _JUMP else 0.0

    def next_arrival(self) -> float:
        """Return how far the belt must go to bring a waiting socket into the zone, in metres."""
        return -self.zone.gate - max(map(self._along, self._waiting), default=-math.inf)

    def _follow(self, elapsed: float) -> None:
        if self._following not in self._seats:
            raise StopError("camera", "the tracker lost the socket that the arm was serving")
        error = self._origin_of(self._following) - self._origin
        period = self._workcell.socket.yaw_period
        turn = (self.seat.yaw - self._yaw + period / 2) % period - period / 2
        if not self._workcell.socket.yaw:
            turn = 0.0
        distance = math.hypot(*error.tolist())
        if not math.isfinite(distance + turn):
            raise StopError("nan", "the tracker's seat has a NaN")
        if distance > self._jump or abs(turn) > self._turn:
            raise StopError(
                "camera",
                f"the tracker moved the socket that the arm was serving by {1000 * distance:.1f} "
                f"mm and {math.degrees(abs(turn)):.1f} degrees more than the belt did. Check the "
                "camera, and --counts-per-mm",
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
        origin = self._origin_of(name)
        radius = self._workcell.socket.outer_radius
        for gone in self._vacated:
            if np.linalg.norm(self._filled.get(gone, np.inf) - origin) < radius:
                del self._vacated[gone], self._filled[gone]
                self._mark_filled(name)
                self._skip(name, "stands where a filled one stood a moment ago")
                return
        has_no_history = self.zone.along(origin) >= -self.zone.half_length
        if has_no_history and not (self._sockets_stand and self._is_open):
            self._mark_filled(name)
            if self.zone.beyond(origin) <= 0:
                self._skip(name, "was in the pick-up zone at the start, and may be filled")
        elif name not in self._filled:
            self._waiting.add(name)
            if self.zone.admits(np.asarray(self._seats[name].position)):
                self._ready_at[name] = self._time + self._dwell

    def _is_in_zone(self, origin: Point) -> bool:
        return self.zone.beyond(origin + self._travel * self.zone.direction) <= 0

    def _fits(self, name: Hashable) -> bool:
        """Return whether a socket's place and turn are among those that a cycle may begin with."""
        seat = self._seats[name]
        socket = self._workcell.socket
        if not self.zone.admits(np.asarray(seat.position)):
            return False
        if not socket.yaw:
            return True
        low, high = yaw_range(self._workcell)
        spare = 3 * self._workcell.imperfections.target_yaw_noise + math.radians(0.2)
        return bool((seat.yaw - low + spare) % socket.yaw_period <= high - low + 2 * spare)

    def _filled_neighbour(self, origin: Point) -> str | None:
        """Return in words how a socket stands to a filled one, if that was not proven."""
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
        return self.zone.along(np.asarray(self._seats[name].position))

    def _origin_of(self, name: Hashable) -> Point:
        return np.asarray(self._seats[name].position) - self._travel * self.zone.direction
