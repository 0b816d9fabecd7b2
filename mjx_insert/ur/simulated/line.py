"""A belt that brings one of the cell's episodes after another into the pick-up zone."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from mjx_insert.cell.episodes import Episode, sample_episodes
from mjx_insert.cell.workcell import Workcell
from mjx_insert.plant.disturbances import sample_disturbances
from mjx_insert.ur.checks import AWAY
from mjx_insert.ur.tracker import Seat, picture_rate
from mjx_insert.ur.zone import Point, make_zone

EPISODES = 10_000  # after which they repeat
VIEW = 0.3  # m: how far the camera sees beyond the sockets that a cycle follows
_SLEW, _TAIL = 0.25, 0.05  # s: to the next episode's speed, and after an episode's end
_SLOWEST = 0.02  # m/s: a belt that stood still would never bring its socket


@dataclass(eq=False)
class Socket:
    """In the cell frame."""

    index: int
    episode: Episode
    entry: Point
    """Where its episode begins."""
    travel: float
    """The belt's, when the socket is there."""
    offset: Point
    """The camera's error of calibration."""
    filled: bool = False


class Line:
    """Between episodes the belt goes smoothly to the next one's speed.

    In a cell with no belt, each socket appears in its place, and vanishes after its cycle.
    """

    def __init__(self, workcell: Workcell, tick: float, seed: int) -> None:
        self._workcell, self._tick, self._seed = workcell, tick, seed
        self._zone, self._episodes = make_zone(workcell), sample_episodes(workcell, EPISODES, seed)
        self.direction = workcell.mount @ self._zone.direction
        self._top = float(np.linalg.norm(workcell.belt.velocities, axis=1).max())
        rate, dropout = picture_rate(workcell)
        closing = workcell.release_time - workcell.duration
        self._pause = max(0.35 + closing, 8 / (rate * (1 - dropout)))
        half = float(self._zone.reach @ abs(self._zone.direction))
        self.view = -half - VIEW, half + self._top * workcell.cycle_time + VIEW
        """From where to where the camera sees, along the belt from the zone's middle."""
        self.travel = self.speed = self.surge = 0.0
        self.running = self._entered = False
        self._clock = self._left_at = 0.0  # the time in this phase, and the speed as it began
        self._lay_out(0)

    @property
    def seat(self) -> Seat:
        """Of the socket that is due, which is the only one that the arm can touch."""
        position = self._position(self.due) if self._top or self._entered else AWAY
        return Seat(position, self.speed * self.direction, self.due.episode.target_yaw or 0.0)

    def in_view(self) -> list[tuple[Socket, Point]]:
        """Each socket that the camera sees, with its true place."""
        if not self._top:
            return [(self.due, self.due.entry)] * self._entered
        placed = [(each, self._position(each)) for each in self._sockets]
        return [each for each in placed if self.view[0] < self._along(each[1]) < self.view[1]]

    def clear(self) -> None:
        """Lays the sockets out afresh, with none near the zone."""
        self._lay_out(self.due.index + self._entered)

    def stop(self) -> None:
        """Stops the belt at once."""
        self.running, self.speed, self.surge = False, 0.0, 0.0

    def advance(self, busy: bool) -> None:
        """One tick. While the arm is `busy`, the socket that is due stays so."""
        if not self.running:
            return
        self.travel += self.speed * self._tick
        self._clock += self._tick
        if not self._entered:
            if self.travel >= self.due.travel if self._top else self._clock >= self._pause:
                self._entered, self._clock = True, 0.0
        elif self._clock > self._workcell.cycle_time + _TAIL and not busy:
            self._make_due(self._sockets[self._sockets.index(self.due) + 1])
        if self._entered:
            speed = self._speed_at(self.due.episode, self._clock + self._tick / 2)
        else:
            share = (1 - math.cos(math.pi * min(self._clock / _SLEW, 1))) / 2
            speed = (1 - share) * self._left_at + share * self._speed_at(self.due.episode, 0.0)
        self.speed = speed + self.surge

    def _lay_out(self, index: int) -> None:
        self._sockets = [self._socket(index, self.travel, 0.0)]
        self._make_due(self._sockets[0])

    def _make_due(self, socket: Socket) -> None:
        self.due, self._entered, self._clock, self._left_at = socket, False, 0.0, self.speed
        earlier = self._sockets[: self._sockets.index(socket)]
        gone = sum(not self._top or self._along(self._position(x)) > self.view[1] for x in earlier)
        del self._sockets[:gone]
        end = self._workcell.cycle_time + _TAIL
        while (last := self._sockets[-1]) is socket or self._comes_into_view(last):
            run = float((last.episode.target_at(end) - last.episode.target_pos) @ self.direction)
            following = self._socket(
                last.index + 1, last.travel + run, self._speed_at(last.episode, end)
            )
            pitch = 2.5 * self._workcell.socket.outer_radius
            following.travel = max(following.travel, last.travel + pitch)
            self._sockets.append(following)

    def _comes_into_view(self, socket: Socket) -> bool:
        """Whether it does so before the next socket is due."""
        ahead = self._sockets[self._sockets.index(self.due) + 1]
        return bool(self._top) and socket.travel < ahead.travel + VIEW

    def _socket(self, index: int, travel: float, speed: float) -> Socket:
        """The one that follows an episode which ends at this travel and speed."""
        workcell, episode = self._workcell, self._episodes.pick(index % EPISODES)
        start = max(float(episode.target_vel @ self.direction), min(_SLOWEST, self._top))
        episode = episode._replace(target_vel=start * self.direction)
        start = self._speed_at(episode, 0.0)
        travel += _SLEW * (speed - start) / 2 + self._pause * start
        entry = workcell.mount @ self._zone.entry(episode.target_pos @ workcell.mount)
        exact = workcell.imperfections._replace(target_noise=0.0)
        drawn = sample_disturbances(
            dataclasses.replace(workcell, imperfections=exact), self._seed, index
        )
        return Socket(index, episode, entry, travel, drawn.target_pos[0])

    def _speed_at(self, episode: Episode, time: float) -> float:
        return float(episode.velocity_at(time) @ self.direction)

    def _position(self, socket: Socket) -> Point:
        return socket.entry + (self.travel - socket.travel) * self.direction

    def _along(self, position: Point) -> float:
        return float((position - self._workcell.socket.position) @ self.direction)
