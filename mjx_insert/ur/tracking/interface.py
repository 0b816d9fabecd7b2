"""The interface between the driver and a tracker, which a tracker of your own implements too."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple, Protocol

from mjx_insert.ur.tool import Point


class Reading(NamedTuple):
    """The input of a tracker in one of the robot's ticks."""

    time: float
    """The time of the robot's state, in seconds on the robot's clock."""
    encoder: int
    """The belt's raw count at that time."""
    following: Hashable | None = None
    """The key of the socket that the arm is serving, which must stay in the tracker's result."""
    age: float = 0.0
    """The seconds elapsed on the robot's clock since `time`: 0 unless the loop is late."""


class Seat(NamedTuple):
    """A socket's seat at the time of a `Reading`, in the robot's base frame."""

    position: Point
    """The point at which the middle of the bottle's base must end, in metres."""
    velocity: Point
    """The seat's velocity, in m/s."""
    yaw: float = 0.0
    """The socket's rotation about the vertical, in radians."""


class Tracker(Protocol):
    """A source of sockets for `run`, in place of the camera on TCP."""

    def update(self, reading: Reading, /) -> Mapping[Hashable, Seat]:
        """Return where the sockets are. This is called in every tick, and must not block.

        Args:
            reading: The robot's time and the belt's count.

        Returns:
            The seat of each socket, under a key that does not change. Each key is served once.
        """
