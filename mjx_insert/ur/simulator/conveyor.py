"""The simulated conveyor: the belt's drive, and the row of sockets that it carries."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from mjx_insert.cell.episodes import yaw_range
from mjx_insert.cell.scene.neighbours import PARKED, Neighbours
from mjx_insert.cell.speed_profile import RIPPLE_HZ
from mjx_insert.cell.workcell import Workcell
from mjx_insert.cell.zone import evidence_time, make_zone
from mjx_insert.insertion.plant.disturbances import sample_disturbances
from mjx_insert.ur.simulator.faults import BRAKE, OVERSPEED, BeltFault
from mjx_insert.ur.tool import Point
from mjx_insert.ur.tracking.interface import Seat

RAMP = 0.5  # m/s^2 with which the belt starts, changes its speed, and coasts to rest
SLOWEST = 0.02  # m/s, the least speed that is sampled: a stopped belt would never bring a socket
EVEN_CYCLES = 10  # cycles after which a belt with no acceleration samples a new speed

VIEW = 0.3  # m: how far the camera sees beyond the sockets that a cycle follows
STANDING_TIME = 10.0  # s after which an unserved, stationary socket is removed
_CHANGE_TIME = 1.5  # s to replace a stationary socket, plus time for the camera to notice


class SimulatedBelt:
    """The belt's drive, which runs while its output is high and otherwise coasts to rest.

    Each episode samples a speed from the cell's range, and ramps towards it within the cell's
    acceleration. The cell's ripple is added.
    """

    def __init__(self, workcell: Workcell, tick: float, seed: int) -> None:
        self._belt = workcell.belt
        self._tick = tick
        self._episode_time = workcell.cycle_time
        self._random = np.random.default_rng([seed, 4])
        slowest, fastest = workcell.belt.speeds
        self._speed_range = max(slowest, min(SLOWEST, fastest)), fastest
        self.speed_setting: float = self._random.uniform(*self._speed_range)
        """The speed that the drive is set to, in m/s."""
        self.forced_speed: float | None = None
        """A speed in m/s that overrides the setting, as when a person turns the drive down."""
        self._rate = max(RAMP, workcell.belt.acceleration)
        self._mean_speed = 0.0
        self._acceleration = 0.0
        self._phase = 0.0
        self._frequency = 0.0
        self._clock = 0.0
        self._cycles = 0
        self.travel = 0.0
        """The distance that the belt has gone, in metres."""
        self.speed = 0.0
        """The belt's speed with its ripple, in m/s."""
        self.begin_episode()

    def begin_episode(self) -> None:
        """Sample the acceleration and the ripple's frequency for the next cycle's duration."""
        wanted = (
            self._random.uniform(*self._speed_range) - self.speed_setting
        ) / self._episode_time
        limit = self._belt.acceleration
        self._acceleration = min(max(wanted, -limit), limit)
        self._frequency = math.tau * self._random.uniform(*RIPPLE_HZ)
        self._clock = 0.0

    def end_cycle(self) -> None:
        """Count a cycle. A belt with no acceleration samples a new speed every `EVEN_CYCLES`."""
        self._cycles += 1
        if not self._belt.acceleration and self._cycles % EVEN_CYCLES == 0:
            self.speed_setting = self._random.uniform(*self._speed_range)

    def inject(self, fault: BeltFault) -> None:
        """Inject a fault of the belt, which lasts until `clear_fault`."""
        speed = self._mean_speed
        self.forced_speed = {"belt": speed + OVERSPEED, "belt_reverse": -speed}.get(fault, 0.0)
        self._rate = {"jam": math.inf, "belt_brake": BRAKE}.get(fault, self._rate)

    def clear_fault(self) -> None:
        """End a fault."""
        self.forced_speed = None
        self._rate = max(RAMP, self._belt.acceleration)

    def advance(self, running: bool) -> None:
        """Advance by one tick. The belt coasts to rest unless `running`, its output, is true."""
        self.travel += self.speed * self._tick
        self._clock += self._tick
        if self._clock > self._episode_time:
            self.begin_episode()
        self.speed_setting += self._acceleration * self._tick
        goal = self.speed_setting if self.forced_speed is None else self.forced_speed
        change = (goal if running else 0.0) - self._mean_speed
        limit = self._rate * self._tick
        self._mean_speed += min(max(change, -limit), limit)
        self._phase += self._frequency * self._tick
        self.speed = self._mean_speed * (1 + self._belt.ripple * math.sin(self._phase))


@dataclass(eq=False)
class SimulatedSocket:
    """One socket on the simulated belt, in the cell frame."""

    index: int
    """The number of sockets that were made before this one."""
    origin: Point
    """The seat's position in the belt's frame: its position less the belt's travel, in metres."""
    yaw: float
    """The socket's rotation about the vertical, in radians."""
    offset: Point
    """The camera's calibration error for this socket, in metres."""
    filled: bool = False
    """Whether the socket holds a bottle."""


class SimulatedConveyor:
    """The belt with a row of sockets at the cell's pitch, kept from one client to the next.

    At the start, the sockets in and downstream of the zone are filled, as if by an earlier run.
    In a cell with no belt, one socket after another appears while the belt's output is high.
    """

    def __init__(self, workcell: Workcell, tick: float, seed: int) -> None:
        self._workcell = workcell
        self._tick = tick
        self._seed = seed
        self._random = np.random.default_rng([seed, 5])
        self._indices = itertools.count()
        self.belt = SimulatedBelt(workcell, tick, seed)
        """The belt's drive."""
        zone = make_zone(workcell)
        self.direction = workcell.mount @ zone.direction
        """The unit vector along the belt in the cell frame, or zero for stationary sockets."""
        _, top_speed = workcell.belt.speeds
        self.view = (
            -zone.half_length - VIEW,
            zone.half_length + top_speed * workcell.cycle_time + VIEW,
        )
        """The ends of the camera's view, along the belt from the zone's middle, in metres."""
        self.sockets: list[SimulatedSocket] = []
        """All the sockets, from downstream to upstream."""
        self._clock = 0.0
        self._change_time = _CHANGE_TIME + 2 * evidence_time(workcell)
        if self.direction.any():
            self._extend()
            for socket in self.sockets:
                socket.filled = self.along(socket) >= -zone.half_length

    def position(self, socket: SimulatedSocket) -> Point:
        """Return where a socket's seat is now, in metres."""
        return socket.origin + self.belt.travel * self.direction

    def along(self, socket: SimulatedSocket) -> float:
        """Return how far a socket is downstream of the zone's middle, in metres."""
        return float((self.position(socket) - self._workcell.socket.position) @ self.direction)

    def seat(self, socket: SimulatedSocket | None) -> Seat:
        """Return a socket's true seat, or for None a seat that is parked far from everything."""
        if socket is None:
            return Seat(PARKED, 0 * PARKED)
        return Seat(self.position(socket), self.belt.speed * self.direction, socket.yaw)

    def nearest(self, point: Point) -> SimulatedSocket | None:
        """Return the socket that is nearest to a point, as seen from above."""
        x, y, _ = (point - self.belt.travel * self.direction).tolist()
        return min(
            self.sockets,
            key=lambda socket: math.hypot(socket.origin[0] - x, socket.origin[1] - y),
            default=None,
        )

    def around(self, served: SimulatedSocket) -> Neighbours:
        """Return the other sockets, with their positions relative to the served socket."""
        others = [socket for socket in self.sockets if socket is not served]
        return Neighbours(
            np.reshape([socket.origin - served.origin for socket in others], (-1, 3)),
            np.array([socket.yaw for socket in others]),
            np.array([socket.filled for socket in others], bool),
        )

    def in_view(self) -> list[SimulatedSocket]:
        """Return the sockets that the camera sees."""
        low, high = self.view
        return [socket for socket in self.sockets if low < self.along(socket) < high]

    def advance(self, running: bool, busy: bool) -> None:
        """Advance by one tick. A stationary socket is not removed while the arm is `busy`."""
        if self.direction.any():
            self.belt.advance(running)
            self._extend()
            return
        if running and not busy:
            self._clock += self._tick
        if not self.sockets and self._clock > self._change_time:
            self.sockets = [self._sample_socket()]
            self._clock = 0.0
        elif self.sockets and running and not busy and self._has_had_its_turn(self.sockets[0]):
            self.sockets = []
            self._clock = 0.0

    def _has_had_its_turn(self, standing: SimulatedSocket) -> bool:
        return standing.filled or self._clock > STANDING_TIME

    def _extend(self) -> None:
        """Add sockets upstream of the view, and drop those that are far past it."""
        low, high = self.view
        while not self.sockets or self.along(self.sockets[-1]) > low - VIEW:
            socket = self._sample_socket()
            across = socket.origin - (socket.origin @ self.direction) * self.direction
            pitch = self._workcell.socket_pitch
            assert pitch
            gap = self._random.uniform(*pitch)
            middle = self._workcell.socket.position @ self.direction
            end = middle + high + self._random.uniform(0, gap)
            along = min((self._behind(each, across, gap) for each in self.sockets), default=end)
            socket.origin = across + along * self.direction
            self.sockets.append(socket)
        if self.along(self.sockets[0]) > high + VIEW and len(self.sockets) > 1:
            del self.sockets[0]

    def _behind(self, ahead: SimulatedSocket, across: Point, gap: float) -> float:
        """Return the coordinate along the belt of a seat `gap` metres upstream of `ahead`.

        `across` is the part of that seat's position that is perpendicular to the belt.
        """
        along = float(ahead.origin @ self.direction)
        aside = (ahead.origin - along * self.direction - across)[:2]
        return along - math.sqrt(max(gap**2 - aside @ aside, 0))

    def _sample_socket(self) -> SimulatedSocket:
        """Return a new socket, somewhere in the pick-up zone."""
        workcell = self._workcell
        index = next(self._indices)
        origin = workcell.socket.position + workcell.socket.spread * self._random.uniform(-1, 1, 3)
        yaw = self._random.uniform(*yaw_range(workcell))
        offset = sample_disturbances(workcell, self._seed, index).target_offset
        return SimulatedSocket(index, origin, yaw, offset)
