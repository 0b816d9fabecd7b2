"""The sockets on the belt: a row at the cell's pitch, which is kept from one client to the next."""

import dataclasses
import itertools
import math
from dataclasses import dataclass

import numpy as np

from mjx_insert.cell.episodes import yaw_range
from mjx_insert.cell.neighbours import Neighbours
from mjx_insert.cell.workcell import Workcell
from mjx_insert.insertion.plant.disturbances import sample_disturbances
from mjx_insert.ur.clearance import AWAY
from mjx_insert.ur.simulator.belt import SimulatedBelt
from mjx_insert.ur.tool import Point
from mjx_insert.ur.tracking.tracker import Seat, evidence_time
from mjx_insert.ur.zone import make_zone

VIEW = 0.3  # m: how far the camera sees beyond the sockets that a cycle follows
STANDING_TIME = 10.0  # s after which a standing socket that nobody serves is taken away
_CHANGE_TIME = 1.5  # s in which a standing socket is replaced, with a fast camera


@dataclass(eq=False)
class Socket:
    """One socket, in the cell frame."""

    index: int
    origin: Point
    """Where its seat is at a belt's travel of zero, in metres."""
    yaw: float
    offset: Point
    """The camera's error of calibration for it, in metres."""
    filled: bool = False


class Line:
    """At the start, the sockets in the zone and after it are filled, as an earlier run left them.

    In a cell with no belt, one socket after another appears while the belt's output is high.
    """

    def __init__(self, workcell: Workcell, tick: float, seed: int) -> None:
        self._workcell = workcell
        self._tick = tick
        self._seed = seed
        self._random = np.random.default_rng([seed, 5])
        self._indices = itertools.count()
        self.belt = SimulatedBelt(workcell, tick, seed)
        zone = make_zone(workcell)
        self.direction = workcell.mount @ zone.direction
        top_speed = float(np.linalg.norm(workcell.belt.velocities, axis=1).max())
        self.view = (
            -zone.half_length - VIEW,
            zone.half_length + top_speed * workcell.cycle_time + VIEW,
        )
        """From where to where the camera sees, along the belt from the zone's middle, in metres."""
        self.sockets: list[Socket] = []
        """All of them, from downstream to upstream."""
        self._clock = 0.0
        self._change_time = _CHANGE_TIME + 2 * evidence_time(workcell)
        if self.direction.any():
            self._extend()
            for socket in self.sockets:
                socket.filled = self.along(socket) >= -zone.half_length

    def position(self, socket: Socket) -> Point:
        """Return where a socket's seat is now, in metres."""
        return socket.origin + self.belt.travel * self.direction

    def along(self, socket: Socket) -> float:
        """Return how far a socket is downstream of the zone's middle, in metres."""
        return float((self.position(socket) - self._workcell.socket.position) @ self.direction)

    def seat(self, socket: Socket | None) -> Seat:
        """Return a socket's true seat, or one that is far from everything."""
        if socket is None:
            return Seat(AWAY, 0 * AWAY)
        return Seat(self.position(socket), self.belt.speed * self.direction, socket.yaw)

    def nearest(self, point: Point) -> Socket | None:
        """Return the socket that is nearest to a point, as seen from above."""
        x, y, _ = (point - self.belt.travel * self.direction).tolist()
        return min(
            self.sockets,
            key=lambda socket: math.hypot(socket.origin[0] - x, socket.origin[1] - y),
            default=None,
        )

    def around(self, served: Socket) -> Neighbours:
        """Return the other sockets, as they stand to one."""
        others = [socket for socket in self.sockets if socket is not served]
        return Neighbours(
            np.reshape([socket.origin - served.origin for socket in others], (-1, 3)),
            np.array([socket.yaw for socket in others]),
            np.array([socket.filled for socket in others], bool),
        )

    def in_view(self) -> list[Socket]:
        """Return the sockets that the camera sees."""
        low, high = self.view
        return [socket for socket in self.sockets if low < self.along(socket) < high]

    def advance(self, running: bool, busy: bool) -> None:
        """Go on by one tick. A standing socket is not taken away while the arm is `busy`."""
        if self.direction.any():
            self.belt.advance(running)
            self._extend()
            return
        self._clock += self._tick * (running and not busy)
        if not self.sockets and self._clock > self._change_time:
            self.sockets = [self._draw()]
            self._clock = 0.0
        elif self.sockets and running and not busy and self._has_had_its_turn(self.sockets[0]):
            self.sockets = []
            self._clock = 0.0

    def _has_had_its_turn(self, standing: Socket) -> bool:
        return standing.filled or self._clock > STANDING_TIME

    def _extend(self) -> None:
        """Add sockets upstream of the view, and drop those that are far past it."""
        low, high = self.view
        while not self.sockets or self.along(self.sockets[-1]) > low - VIEW:
            socket = self._draw()
            across = socket.origin - (socket.origin @ self.direction) * self.direction
            gap = self._random.uniform(*self._workcell.cell.socket_pitch or ())
            end = (
                self._workcell.socket.position @ self.direction
                + high
                + self._random.uniform(0, gap)
            )
            along = min((self._behind(each, across, gap) for each in self.sockets), default=end)
            socket.origin = across + along * self.direction
            self.sockets.append(socket)
        if self.along(self.sockets[0]) > high + VIEW and len(self.sockets) > 1:
            del self.sockets[0]

    def _behind(self, ahead: Socket, across: Point, gap: float) -> float:
        """Return the coordinate along the belt at which a seat is `gap` metres behind a socket."""
        along = float(ahead.origin @ self.direction)
        aside = (ahead.origin - along * self.direction - across)[:2]
        return along - math.sqrt(max(gap**2 - aside @ aside, 0))

    def _draw(self) -> Socket:
        """Return a new socket, somewhere in the pick-up zone."""
        workcell = self._workcell
        index = next(self._indices)
        origin = workcell.socket.position + workcell.socket.spread * self._random.uniform(-1, 1, 3)
        yaw = self._random.uniform(*yaw_range(workcell))
        offset = np.zeros(3)
        if workcell.imperfections.target_offset:
            exact = workcell.imperfections._replace(target_noise=0.0)
            noiseless = dataclasses.replace(workcell, imperfections=exact)
            offset = sample_disturbances(noiseless, self._seed, index).target_pos[0]
        return Socket(index, origin, yaw, offset)
