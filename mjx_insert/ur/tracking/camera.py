"""A camera on TCP: its protocol, its client, and the stamping of images with the belt's travel.

The camera answers `T,ID` with `ID,COUNT`, followed by `,X,Y,Z,ANGLE` for each socket.
"""

import itertools
import math
import re
import select
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.cell.workcell import Workcell
from mjx_insert.cell.zone import picture_rate
from mjx_insert.errors import StopError
from mjx_insert.ur.installation import Installation
from mjx_insert.ur.protocol import CAMERA_PORT
from mjx_insert.ur.stream import connect
from mjx_insert.ur.tracking.belt import Encoder, speed_span
from mjx_insert.ur.tracking.interface import Reading

MAX_LINE = 8192  # bytes
_MAX_VALUE = 1e5  # mm or degrees
_TO_SI = np.array([0.001, 0.001, 0.001, math.pi / 180])

SeatPoses = Float[np.ndarray, "sockets 4"]
"""Each seat's position in metres, in the base frame, and then its yaw in radians."""

MAX_AGE = 1.0  # s, the longest camera latency: an image that arrives later counts as lost


class Picture(NamedTuple):
    """The camera's answer to one trigger: the sockets that it found in one image."""

    trigger: int
    """The number of the trigger."""
    seats: SeatPoses
    """The pose of each seat that the camera saw."""


def format_picture(picture: Picture) -> bytes:
    """Return the line that a camera sends for an image, in millimetres and degrees."""
    numbers = "".join(f",{value:.3f}" for value in (picture.seats / _TO_SI).flat)
    return f"{picture.trigger},{len(picture.seats)}{numbers}\r\n".encode()


def parse_picture(line: bytes) -> Picture:
    """Parse a line from the camera into SI units. Raise `StopError` if it is malformed."""
    try:
        trigger, count, *numbers = map(float, line.strip().removesuffix(b",").split(b","))
    except ValueError:
        raise _malformed(line) from None
    if not (trigger.is_integer() and count.is_integer() and count >= 0):
        raise _malformed(line)
    expected = 4 * int(count)
    if not any(numbers[expected:]):  # a camera's formatter pads its unused fields with zeros
        numbers = numbers[:expected]
    if len(numbers) != expected or not all(abs(value) < _MAX_VALUE for value in numbers):
        raise _malformed(line)
    seats = np.reshape(numbers, (-1, 4))
    return Picture(int(trigger), seats[seats.any(axis=1)] * _TO_SI)


class CameraClient:
    """A connection to the camera, which never blocks once it is made.

    Args:
        address: The camera's HOST:PORT, or None for the default port on the robot's host.
        robot: The robot's host.
    """

    def __init__(self, address: str | None, robot: str) -> None:
        host, _, port = (address or f"{robot}:{CAMERA_PORT}").rpartition(":")
        self._buffer = b""
        self._socket = connect(host, int(port), "camera")
        self._socket.setblocking(False)

    def trigger(self, number: int) -> None:
        """Request an image with this trigger number. Raise `StopError` if the link is lost."""
        try:
            self._socket.sendall(b"T,%d\r\n" % number)
        except OSError as error:
            raise _link_lost(error) from None

    def pictures(self) -> list[Picture]:
        """Return the images that have arrived. Raise `StopError` if the camera fails."""
        if not select.select([self._socket], [], [], 0)[0]:
            return []
        try:
            received = self._socket.recv(1 << 16)
        except OSError as error:
            raise _link_lost(error) from None
        if not received:
            raise _link_lost("it closed the connection")
        *lines, self._buffer = re.split(rb"[\r\n]", self._buffer + received)
        if len(self._buffer) > MAX_LINE:
            raise StopError("camera", f"the camera sent {MAX_LINE} bytes with no line end")
        return [parse_picture(line) for line in lines if line.strip()]

    def close(self) -> None:
        """Close the connection."""
        self._socket.close()


def _malformed(line: bytes) -> StopError:
    return StopError(
        "camera",
        f"the camera sent {line[:100].decode(errors='replace')!r}. It must send ID,COUNT and "
        "then ,X,Y,Z,ANGLE for each socket, with decimal points",
    )


def _link_lost(cause: object) -> StopError:
    return StopError("camera", f"the link to the camera is lost: {cause}")


class Exposure(NamedTuple):
    """An image's seats, with the time and the belt's travel at which it was exposed."""

    trigger: int
    """The number of the trigger."""
    time: float
    """The time on the robot's clock, in seconds."""
    travel: float
    """The belt's travel in metres."""
    seats: SeatPoses
    """The pose of each seat that the camera saw."""


class CameraPoller:
    """A poller that triggers the camera at the cell's rate, and returns its images unfiltered.

    Each image is stamped with the belt's travel at its exposure, from which `BeltTracker`
    compensates the camera's latency.
    """

    def __init__(
        self, workcell: Workcell, installation: Installation, camera: CameraClient
    ) -> None:
        self._camera = camera
        self._encoder = Encoder(installation)
        self._exposure_delay = installation.exposure_ms / 1000
        self._span = speed_span(workcell)
        rate, dropout = picture_rate(workcell)
        self._period = 1 / rate
        self._timeout = max(MAX_AGE, 20 / (rate * (1 - dropout)))
        self._triggers = itertools.count(1)
        self._exposed_at: dict[int, float] = {}
        self._next_trigger_time = -math.inf
        self._last_picture_time = math.inf
        self.travel = 0.0
        """The belt's travel at the last reading, in metres."""

    @property
    def speed(self) -> float:
        """The belt's speed at the last reading, in m/s."""
        return self._encoder.speed(self._span)

    def update(self, reading: Reading) -> list[Exposure]:
        """Return the images that have arrived, and trigger the next image if it is due.

        Raises:
            StopError: If the camera is silent, disconnects, or sends a malformed line.
        """
        self.travel = self._encoder.add(reading.time, reading.encoder)
        placed = [self._place(picture, reading.time) for picture in self._camera.pictures()]
        self._last_picture_time = min(self._last_picture_time, reading.time)
        if reading.time - self._last_picture_time > self._timeout:
            raise StopError("camera", f"the camera sent no picture for {self._timeout:.1f} s")
        if reading.time >= self._next_trigger_time - 1e-6:
            number = next(self._triggers)
            self._camera.trigger(number)
            self._exposed_at[number] = reading.time + reading.age + self._exposure_delay
            self._next_trigger_time = (
                max(self._next_trigger_time, reading.time - self._period) + self._period
            )
        return [exposure for exposure in placed if exposure]

    def _place(self, picture: Picture, now: float) -> Exposure | None:
        """Stamp an image with its time and travel. Return None if it is late or out of order."""
        time = self._exposed_at.get(picture.trigger, -math.inf)
        if now - time > MAX_AGE:
            return None
        self._exposed_at = {
            trigger: at for trigger, at in self._exposed_at.items() if trigger > picture.trigger
        }
        self._last_picture_time = now
        return Exposure(picture.trigger, time, self._encoder.travel_at(time), picture.seats)
