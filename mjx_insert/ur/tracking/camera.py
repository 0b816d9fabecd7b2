"""A camera on TCP. It answers `T,ID` with `ID,COUNT`, and `,X,Y,Z,ANGLE` for each socket."""

import math
import re
import select
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.errors import StopError
from mjx_insert.ur.protocol import CAMERA_PORT
from mjx_insert.ur.stream import connect

MAX_LINE = 8192  # bytes
_UNITS = np.array([0.001, 0.001, 0.001, math.pi / 180])


class Picture(NamedTuple):
    """What the camera saw at one trigger."""

    trigger: int
    seats: Float[np.ndarray, "sockets 4"]
    """Each seat's place in metres, in the base frame, and then its yaw in radians."""


def format_picture(picture: Picture) -> bytes:
    """The line that a camera sends, in millimetres and degrees."""
    numbers = "".join(f",{value:.3f}" for value in (picture.seats / _UNITS).flat)
    return f"{picture.trigger},{len(picture.seats)}{numbers}\r\n".encode()


def parse_picture(line: bytes) -> Picture:
    """Raises `StopError` for a line that is no picture."""
    try:
        trigger, count, *numbers = map(float, line.strip().removesuffix(b",").split(b","))
    except ValueError:
        trigger, count, numbers = 0, -1, []
    if count >= 0 and count.is_integer() and not any(numbers[4 * int(count) :]):
        numbers = numbers[: 4 * int(count)]  # a formatter pads its unused fields with zeros
    if not (trigger.is_integer() and len(numbers) == 4 * count and count.is_integer()) or not all(
        abs(value) < 1e5 for value in numbers
    ):
        raise StopError(
            "camera",
            f"the camera sent {line[:100].decode(errors='replace')!r}. It must send ID,COUNT and "
            "then ,X,Y,Z,ANGLE for each socket, with decimal points",
        )
    seats = np.reshape(numbers, (-1, 4))
    return Picture(int(trigger), seats[seats.any(axis=1)] * _UNITS)


class Camera:
    """Never blocks once it is connected."""

    def __init__(self, address: str | None, robot: str) -> None:
        host, _, port = (address or f"{robot}:{CAMERA_PORT}").rpartition(":")
        self._socket, self._buffer = connect(host, int(port), "camera"), b""
        self._socket.setblocking(False)

    def trigger(self, number: int) -> None:
        """Asks for a picture."""
        try:
            self._socket.sendall(b"T,%d\r\n" % number)
        except OSError as error:
            raise _lost(error) from None

    def pictures(self) -> list[Picture]:
        """Those that have come in."""
        if not select.select([self._socket], [], [], 0)[0]:
            return []
        try:
            received = self._socket.recv(1 << 16)
        except OSError as error:
            raise _lost(error) from None
        if not received:
            raise _lost("it closed the connection")
        *lines, self._buffer = re.split(rb"[\r\n]", self._buffer + received)
        if len(self._buffer) > MAX_LINE:
            raise StopError("camera", f"the camera sent {MAX_LINE} bytes with no line end")
        return [parse_picture(line) for line in lines if line.strip()]

    def close(self) -> None:
        """Closes the connection."""
        self._socket.close()


def _lost(cause: object) -> StopError:
    return StopError("camera", f"the link to the camera is lost: {cause}")
