"""A client that reads the robot's state over RTDE, one packet at a time.

ur_rtde's own reader cannot wait for a packet, and serves old values when the data stops.
"""

import collections
import select
import socket
import struct
import time
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.errors import RobotError, StopError
from mjx_insert.ur import protocol
from mjx_insert.ur.protocol import PacketType
from mjx_insert.ur.tool import Joints

CONNECT_TIME = 3.0  # s
# The RTDE outputs that fill the fields of `RobotState`, in the order of those fields.
_JOINT_OUTPUTS = (
    "actual_q",
    "actual_qd",
    "target_q",
    "actual_current",
    "joint_temperatures",
    "target_qd",
    "target_qdd",
    "target_moment",
)
_OTHER_OUTPUTS = (
    "payload_cog",
    "timestamp",
    "robot_mode",
    "safety_mode",
    "runtime_state",
    "payload",
    "actual_digital_input_bits",
    "actual_digital_output_bits",
    "speed_scaling",
    "target_speed_fraction",
    f"output_int_register_{protocol.CLOCK_REGISTER}",
)
_JOINT_VALUES = protocol.JOINTS * len(_JOINT_OUTPUTS)
_VECTOR_VALUES = _JOINT_VALUES + 3  # with the payload's centre


class RobotState(NamedTuple):
    """The robot's state in one RTDE packet, in SI units."""

    qpos: Joints
    """The measured joint angles, in radians."""
    qvel: Joints
    """The measured joint speeds, in rad/s."""
    setpoint: Joints
    """The joint angles that the robot's servo tracks after its filter (`target_q`), in radians."""
    current: Joints
    """The motor currents, in amperes."""
    temperature: Joints
    """The joint temperatures, in degrees Celsius."""
    setpoint_speed: Joints
    """The speed of the setpoint, in rad/s."""
    setpoint_acceleration: Joints
    """The acceleration of the setpoint, in rad/s^2."""
    setpoint_torque: Joints
    """The robot's own inverse dynamics of its setpoint, with gravity and rotors, in N m."""
    payload_center: Float[np.ndarray, "3"]
    """The payload's centre of mass in the flange's frame, in metres."""
    time: float
    """The timestamp on the robot's clock, in seconds."""
    robot_mode: int
    """UR's code for the state of the power and the brakes, such as `protocol.RUNNING`."""
    safety_mode: int
    """UR's code for the state of the safety system, such as `protocol.NORMAL`."""
    runtime_state: int
    """UR's code for the state of the program, such as `protocol.PLAYING`."""
    payload: float
    """The payload's mass as it is set on the robot, in kg."""
    inputs: int
    """The digital inputs, with one bit for each."""
    outputs: int
    """The digital outputs, with one bit for each."""
    scaling: float
    """The factor by which the robot slows itself to keep its safety limits, from 0 to 1."""
    slider: float
    """The position of the pendant's speed slider, from 0 to 1."""
    clock: int
    """A simulator's clock mode, from `protocol.CLOCK_REGISTER`. It is arbitrary on a real arm."""
    encoder: int
    """The belt's raw count, or 0 if none is read."""

    @property
    def speed_fraction(self) -> float:
        """The robot's speed as a fraction of the commanded speed: `scaling` times `slider`."""
        return self.scaling * self.slider


class StateStream:
    """An RTDE connection that reads the robot's states in order, and queues the unread states.

    Args:
        host: The robot's address.
        encoder: The RTDE output that holds the belt's count, or None to read no count.

    Raises:
        RobotError: If no Universal Robot with the needed outputs answers there.
    """

    _last: RobotState

    def __init__(self, host: str, encoder: str | None) -> None:
        self._has_count = bool(encoder)
        self._buffer = bytearray()
        # The unread states, each with its time of arrival.
        self._queue = collections.deque[tuple[RobotState, float]]()
        self.arrived = 0.0
        """The `time.perf_counter` at which the last state that was read came in, in seconds."""
        self._socket = connect(host, protocol.RTDE_PORT, "robot")
        try:
            self._start(encoder)
        except (OSError, struct.error, IndexError, KeyError) as error:
            self.close()
            raise RobotError(f"{host} does not answer as a Universal Robot: {error}.") from None
        except RobotError:
            self.close()
            raise

    def read(self, timeout: float) -> RobotState:
        """Return the next state. Raise `StopError` if none comes within `timeout` seconds."""
        deadline = time.perf_counter() + timeout
        while not self._queue:
            if not self._receive(max(deadline - time.perf_counter(), 0)):
                raise StopError("stale", f"the robot sent no data for {1000 * timeout:.0f} ms")
        self._last, self.arrived = self._queue.popleft()
        return self._last

    def newest(self) -> RobotState | None:
        """Return the newest unread state without consuming it, or None if all have been read."""
        while self._receive(0):
            pass
        if not self._queue:
            return None
        state, _ = self._queue[-1]
        return state

    def skip(self) -> RobotState:
        """Drop the unread states, and return the newest. `read` must have been called before."""
        self._last = self.newest() or self._last
        self._queue.clear()
        return self._last

    def close(self) -> None:
        """Close the connection."""
        self._socket.close()

    def _start(self, encoder: str | None) -> None:
        """Negotiate the protocol and the outputs, and have the robot begin to send them."""
        if self._request(PacketType.PROTOCOL, struct.pack(">H", 2)) != b"\x01":
            raise ConnectionError("it refuses version 2 of RTDE")
        major, minor, _, _ = struct.unpack(">4I", self._request(PacketType.VERSION))
        self.version = major, minor
        """The robot's version of PolyScope."""
        self.tick = protocol.tick_period(self.version)
        """The period of the robot's control loop, in seconds."""
        names = [*_JOINT_OUTPUTS, *_OTHER_OUTPUTS]
        if encoder:
            names.append(encoder)
        reply = self._request(
            PacketType.OUTPUTS, struct.pack(">d", 1 / self.tick) + ",".join(names).encode()
        )
        types = reply[1:].decode(errors="replace").split(",")  # after the recipe's number
        if "NOT_FOUND" in types:
            raise RobotError(
                f"PolyScope {major}.{minor} has no RTDE output {names[types.index('NOT_FOUND')]}. "
                "Update it to 3.11, 5.6 or 10.10, or later."
            )
        self._layout = protocol.layout(types)
        if self._request(PacketType.START) != b"\x01":
            raise ConnectionError("it refuses to send data")

    def _request(self, kind: PacketType, body: bytes = b"") -> bytes:
        """Send a request, and return the body of the reply."""
        self._socket.sendall(protocol.packet(kind, body))
        while True:
            for answered, reply in protocol.take_packets(self._buffer):
                if answered == kind:
                    return reply
            self._fill()

    def _fill(self) -> None:
        """Add the next bytes from the robot to the buffer."""
        if not (received := self._socket.recv(1 << 16)):
            raise ConnectionError("it closed the connection")
        self._buffer += received

    def _receive(self, timeout: float) -> bool:
        """Read the socket once, and queue its states. Return False if `timeout` s pass idle."""
        try:
            if not select.select([self._socket], [], [], timeout)[0]:
                return False
            now = time.perf_counter()
            self._fill()
            for kind, body in protocol.take_packets(self._buffer):
                if kind == PacketType.DATA:
                    self._queue.append((self._decode(body), now))
        except (OSError, struct.error) as error:
            raise StopError("link", f"the link to the robot is lost: {error}") from None
        return True

    def _decode(self, body: bytes) -> RobotState:
        _recipe, *values = self._layout.unpack(body)
        vectors = np.array(values[:_VECTOR_VALUES])
        joints = vectors[:_JOINT_VALUES].reshape(-1, protocol.JOINTS)
        payload_center = vectors[_JOINT_VALUES:]
        scalars = values[_VECTOR_VALUES:]
        if not self._has_count:
            scalars.append(0)
        return RobotState._make([*joints, payload_center, *scalars])


def connect(host: str, port: int, device: str) -> socket.socket:
    """Return a TCP connection with TCP_NODELAY. Raise `RobotError`, naming `device`, on failure."""
    try:
        link = socket.create_connection((host, port), CONNECT_TIME)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise RobotError(
            f"Cannot reach the {device} at {host}:{port}: {cause}. "
            "Check the address and the cable, or start `mjx-insert simulate` there."
        ) from None
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return link
