"""The simulated conveyor: the belt's drive, and the row of sockets that it carries."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from mjx_insert.cell.episodes import yaw_range
from mjx_insert.cell.scene.neighbours import PARKED, Neighbours
from mjx_insert.cell.speed_profile import RIPPLE_HZ
from mjx_insert.cell.workcell import Workcell
from mjx_insert.cell.zone import make_zone
from mjx_insert.insertion.plant.disturbances import sample_disturbances
from mjx_insert.insertion.quote.line import BeltSchedule, feed_time, socket_gaps
from mjx_insert.ur.simulator.faults import BRAKE, OVERSPEED, BeltFault
from mjx_insert.ur.tool import Point
from mjx_insert.ur.tracking.interface import Seat

RAMP = 0.5  # m/s^2 with which the belt starts, changes its speed, and coasts to rest
EVEN_CYCLES = 10  # cycles for which a belt that neither stops nor accelerates keeps its speed

VIEW = 0.3  # m: how far the camera sees beyond the sockets that a cycle follows
STANDING_TIME = 10.0  # s after which an unserved, stationary socket is removed


class SimulatedBelt:
    """The belt's drive, which follows its `BeltSchedule` while its output is high, or else coasts.

    It keeps what the cell says of one cycle. Its acceleration and its ripple's frequency are
    constant within a cycle, and a belt that neither stops nor accelerates changes its speed only
    while the arm has no bottle.
    """

    def __init__(self, workcell: Workcell, tick: float, seed: int) -> None:
        belt = workcell.belt
        self._belt = belt
        self._tick = tick
        self._episode_time = workcell.cycle_time
        self._random = np.random.default_rng([seed, 4])
        self._schedule = BeltSchedule(workcell, seed)
        self._setting = float(self._schedule.setting(0.0))
        self.forced_speed: float | None = None
        """A speed in m/s that overrides the schedule, as when a person turns the drive down."""
        steepest = belt.acceleration + belt.stop_acceleration
        self._coasting_rate = max(RAMP, steepest)
        self._driving_rate = steepest if belt.stop_chance else self._coasting_rate
        self._fault_rate: float | None = None
        self._mean_speed = 0.0
        self._acceleration = 0.0
        self._phase = 0.0
        self._frequency = 0.0
        self._running_time = 0.0
        self._episode_clock = 0.0
        self._episodes = 0
        self._even_cycles = 0
        self._factor = 1.0
        self.travel = 0.0
        """The distance that the belt has gone, in metres."""
        self.speed = 0.0
        """The belt's speed with its ripple, in m/s."""
        self.stops = 0
        """The number of times that the belt has come to rest by itself."""
        self._begin_episode()

    def begin_cycle(self) -> None:
        """Count a cycle of the arm, and choose the acceleration and the ripple for its duration."""
        self._even_cycles += 1
        self._begin_episode()

    def inject(self, fault: BeltFault) -> None:
        """Inject a fault of the belt, which lasts until `clear_fault`."""
        speed = self._mean_speed
        self.forced_speed = {"belt": speed + OVERSPEED, "belt_reverse": -speed}.get(fault, 0.0)
        self._fault_rate = {"jam": math.inf, "belt_brake": BRAKE}.get(fault)

    def clear_fault(self) -> None:
        """End a fault."""
        self.forced_speed = None
        self._fault_rate = None

    def advance(self, running: bool, arm_is_idle: bool = False) -> None:
        """Advance by one tick.

        Args:
            running: The belt's output. If it is false, the belt coasts to rest.
            arm_is_idle: Whether the arm is in no cycle and holds no bottle to begin one with.
        """
        self.travel += self.speed * self._tick
        goal = 0.0
        rate = self._coasting_rate
        if running:
            goal = self._follow_schedule(arm_is_idle)
            if self.forced_speed is None:
                rate = self._driving_rate
            else:
                goal = self.forced_speed
        limit = (self._fault_rate or rate) * self._tick
        self._mean_speed += min(max(goal - self._mean_speed, -limit), limit)
        if self._mean_speed:
            self._phase += self._frequency * self._tick
        self.speed = self._mean_speed * (1 + self._belt.ripple * math.sin(self._phase))

    def _follow_schedule(self, arm_is_idle: bool) -> float:
        """Advance the schedule by one tick, and return its speed in m/s."""
        belt = self._belt
        self._running_time += self._tick
        self._episode_clock += self._tick
        if self._episode_clock > self._episode_time + self._tick / 2:
            self._begin_episode()
        if belt.acceleration:
            self._setting += self._acceleration * self._tick
        elif belt.stop_chance or (arm_is_idle and self._even_cycles >= EVEN_CYCLES):
            self._setting = float(self._schedule.setting(self._running_time))
            self._even_cycles = 0
        if belt.stop_chance:
            factor = float(self._schedule.factor(self._running_time))
            self.stops += bool(self._factor and not factor)
            self._factor = factor
        return self._factor * self._setting

    def _begin_episode(self) -> None:
        """Head for the schedule's next speed, and sample the ripple's frequency."""
        self._episodes += 1
        goal = float(self._schedule.setting(self._episodes * self._episode_time))
        wanted = (goal - self._setting) / self._episode_time
        limit = self._belt.acceleration
        self._acceleration = min(max(wanted, -limit), limit)
        self._frequency = math.tau * self._random.uniform(*RIPPLE_HZ)
        self._episode_clock = 0.0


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
        self._change_time = feed_time(workcell)
        self._has_belt = bool(self.direction.any())
        self._due_travel = -math.inf  # the travel at which a socket is next added or dropped
        if self._has_belt:
            self._gaps = socket_gaps(workcell, seed)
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
            key=lambda socket: math.hypot(socket.origin.item(0) - x, socket.origin.item(1) - y),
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

    def advance(self, running: bool, busy: bool, has_bottle: bool) -> None:
        """Advance by one tick.

        Args:
            running: The belt's output.
            busy: Whether a cycle is under way. A stationary socket is then not removed.
            has_bottle: Whether the arm holds a bottle. A stationary socket waits until it does.
        """
        if self._has_belt:
            self.belt.advance(running, arm_is_idle=not (busy or has_bottle))
            if self.belt.travel >= self._due_travel:
                self._extend()
            return
        if running and not busy and (has_bottle or not self.sockets):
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
            gap = next(self._gaps)
            middle = self._workcell.socket.position @ self.direction
            end = middle + high + self._random.uniform(0, gap)
            along = min((self._behind(each, across, gap) for each in self.sockets), default=end)
            socket.origin = across + along * self.direction
            self.sockets.append(socket)
        if self.along(self.sockets[0]) > high + VIEW and len(self.sockets) > 1:
            del self.sockets[0]
        until_added = low - VIEW - self.along(self.sockets[-1])
        until_dropped = high + VIEW - self.along(self.sockets[0])
        self._due_travel = self.belt.travel + min(until_added, until_dropped)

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
