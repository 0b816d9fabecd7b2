"""The ports, registers and RTDE packets on which the driver and the simulator agree."""

import enum
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.robot.description import CB3_TICK

DASHBOARD_PORT = 29999
SCRIPT_PORT = 30003
RTDE_PORT = 30004
CAMERA_PORT = 30090  # of the simulator's camera

IN_PROCESS_HOSTS: set[str] = set()
"""The hosts of the simulators that run on threads of this process.

The driver refuses these hosts, since ur_rtde would block the simulator while it connects.
"""

JOINTS = 6
OUTPUT_BANKS = "standard", "configurable", "tool"
"""The banks of digital outputs, in the order of their numbers."""
BANK_SIZE = 8  # outputs

# The value of `robot_mode` when the motors are on.
RUNNING = 7

# Values of `safety_mode`.
NORMAL = 1
REDUCED = 2
PROTECTIVE_STOP = 3

# Values of `runtime_state`.
STOPPED = 1
PLAYING = 2
PAUSED = 4

# A simulator writes one of two values to this output register: its clock either runs in real time,
# or waits for the driver to answer each tick.
CLOCK_REGISTER = 23
REAL_TIME = 0x6D6A7801
WAITING = 0x6D6A7802

# The driver writes these input registers only to a simulator that has announced itself.
CYCLE_REGISTER = 18  # the number of the cycle in progress, or 0 between cycles
TICK_REGISTER = 19  # the last tick that the driver has answered

# Our script copies the belt's count to this output register.
COUNT_REGISTER = 22

# Our script sets the payload by this input register, which holds one of three values.
PAYLOAD_REGISTER = 20
KEEP_PAYLOAD = 0
EMPTY = 1
HOLDING = 2

SERIALS = 1000  # each joint target carries its tick's number, modulo this
CARRY_TIME = 0.04  # s for which the script extrapolates at the last speed when no target comes
SPEED_TOLERANCE = 0.15  # m/s: a UR begins to slow its tool this far below its safety speed limit

FORMATS = {
    "VECTOR6D": "6d",
    "VECTOR3D": "3d",
    "VECTOR6INT32": "6i",
    "DOUBLE": "d",
    "INT32": "i",
    "UINT32": "I",
    "UINT64": "Q",
    "UINT8": "B",
}
"""The `struct` format of each RTDE type."""

_HEADER = struct.Struct(">HB")  # the packet's size, and its type

Version = tuple[int, int]
"""PolyScope's major and minor version. Major 3 is a CB3, 5 an e-Series and 10 PolyScope X."""


class Payload(NamedTuple):
    """The payload setting of a robot: the mass on its flange, and the centre of that mass."""

    mass: float
    """The mass in kg."""
    center: Float[np.ndarray, "3"]
    """The centre of mass in the flange's frame, in metres."""


class PacketType(enum.IntEnum):
    """The types of RTDE packets."""

    PROTOCOL = ord("V")
    VERSION = ord("v")
    OUTPUTS = ord("O")
    INPUTS = ord("I")
    START = ord("S")
    PAUSE = ord("P")
    DATA = ord("U")


def is_cb3(version: Version) -> bool:
    """Return whether a version of PolyScope is that of a CB3 control box."""
    major, _ = version
    return major == 3


def tick_period(version: Version) -> float:
    """Return the period of the robot's own control loop, in seconds."""
    return CB3_TICK if is_cb3(version) else 0.002


def fast_inputs(version: Version) -> range:
    """Return the digital inputs on which the robot can decode an encoder's pulses."""
    return range(4) if is_cb3(version) else range(8, 12)


def tick_number(time: float, tick: float) -> int:
    """Return the index of the tick at a timestamp, for `TICK_REGISTER`. Both inputs are in s."""
    return round(time / tick) % 2**31


def packet(kind: int, body: bytes = b"") -> bytes:
    """Return an RTDE packet of this type, which is the body after a header."""
    return _HEADER.pack(_HEADER.size + len(body), kind) + body


def take_packets(buffer: bytearray) -> Iterator[tuple[int, bytes]]:
    """Remove each whole packet from a buffer, and yield its type and its body.

    Raises:
        ConnectionError: If the buffer does not hold RTDE packets.
    """
    while len(buffer) >= _HEADER.size:
        size, kind = _HEADER.unpack_from(buffer)
        if size < _HEADER.size:
            raise ConnectionError("the other side does not speak RTDE")
        if len(buffer) < size:
            return
        body = bytes(buffer[_HEADER.size : size])
        del buffer[:size]
        yield kind, body


def layout(types: Iterable[str]) -> struct.Struct:
    """Return the layout of a data packet's body: the recipe's number, and then these types."""
    return struct.Struct(">B" + "".join(FORMATS[name] for name in types))
