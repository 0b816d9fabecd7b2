"""The robot's side of RTDE: recipes, input registers, and a packet of outputs in each tick."""

import math
import re
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from mjx_insert.ur import protocol
from mjx_insert.ur.protocol import PacketType
from mjx_insert.ur.simulator.tcp import Client

_REGISTER = r"_register_(\d|[1-3]\d|4[0-7])"
# For each RTDE type, a pattern of the names that have it.
_OUTPUTS = {
    "VECTOR6D": r"(target|actual)_(q|qd|current|TCP_pose|TCP_speed)|target_(qdd|moment)"
    r"|actual_(TCP_force|current_as_torque|joint_voltage)|joint_(control_output|temperatures)"
    r"|ft_raw_wrench|payload_inertia",
    "VECTOR3D": r"actual_tool_accelerometer|payload_cog",
    "VECTOR6INT32": r"joint_mode",
    "INT32": rf"robot_mode|safety_(mode|status)|(in|out)put_int{_REGISTER}",
    "UINT32": r"runtime_state|(robot|safety)_status_bits",
    "UINT64": r"actual_digital_(in|out)put_bits",
    "DOUBLE": r"timestamp|speed_scaling|target_speed_fraction|payload"
    r"|standard_analog_(in|out)put[01]"
    r"|actual_(execution_time|momentum|(main|robot)_voltage|robot_current)"
    rf"|output_double{_REGISTER}",
}
_INPUTS = {
    "VECTOR6D": r"external_force_torque",
    "INT32": rf"input_int{_REGISTER}",
    "UINT32": r"speed_slider_mask",
    "UINT8": r"(standard|configurable|tool)_digital_output(_mask)?"
    r"|standard_analog_output_(mask|type)",
    "DOUBLE": rf"speed_slider_fraction|standard_analog_output_[01]|input_double{_REGISTER}",
}
_ENCODERS = r"|encoder[01]_raw"
_OLDEST_WITH_ENCODERS = {5: 23, 10: 11}  # the first minor versions with those fields


@dataclass
class Recipe:
    """The fields of a data packet."""

    names: list[str]
    """The name of each field."""
    layout: struct.Struct
    """The layout of the packet's body."""
    blanks: list[tuple[int, ...]]
    """The zeros that stand for each field when it has no value."""


@dataclass
class Peer:
    """The state of one client's RTDE session."""

    inputs: list[Recipe] = field(default_factory=list)
    """The client's recipes of inputs, which are numbered from 1."""
    outputs: Recipe | None = None
    """The client's recipe of outputs, once it has set one up."""
    period: int = 1
    """The number of ticks between two packets to the client."""
    started: bool = False
    """Whether the client has asked for packets to be sent."""
    muted: bool = False
    """Whether a fault keeps the packets from the client."""


class RtdeServer:
    """The robot's RTDE server.

    Inputs keep their last value, and each belongs to the first client that sets it up.
    """

    def __init__(self, version: protocol.Version) -> None:
        self._version = version
        major, minor = version
        self._outputs = dict(_OUTPUTS)
        if minor >= _OLDEST_WITH_ENCODERS.get(major, math.inf):
            self._outputs["INT32"] += _ENCODERS
        self.peers: dict[Client, Peer] = {}
        """The session of each client."""
        self.inputs: dict[str, float] = {}
        """The last value of each scalar input."""
        self.writers: dict[str, Client] = {}
        """The client that last wrote each input."""
        self.written: set[str] = set()
        """The inputs that have been written since this set was last cleared."""
        self.digital_outputs = 0
        """The digital outputs, with one bit for each."""
        self.slider = 1.0
        """The position of the speed slider, from 0 to 1."""

    def handle(self, client: Client) -> None:
        """Answer a client's packets. Raise `ConnectionError` for one that is malformed."""
        peer = self.peers.setdefault(client, Peer())
        for kind, body in protocol.take_packets(client.received):
            try:
                if kind == PacketType.DATA:
                    recipe_number = body[0]
                    self._write(client, peer.inputs[recipe_number - 1], body)
                elif (reply := self._reply(client, peer, kind, body)) is not None:
                    client.send(protocol.packet(kind, reply))
            except (struct.error, IndexError, ValueError) as error:
                raise ConnectionError(error) from None

    def register(self, index: int) -> int:
        """Return the value of an integer input register."""
        return int(self.inputs.get(f"input_int_register_{index}", 0))

    def double_register(self, index: int) -> float:
        """Return the value of a double input register."""
        return self.inputs.get(f"input_double_register_{index}", 0.0)

    def publish(self, tick: int, outputs: Mapping[str, Sequence[float]], flush: bool) -> None:
        """Send a packet to each client that is due one.

        Args:
            tick: The number of the tick.
            outputs: The values of the outputs by name. A missing output is sent as zero.
            flush: Whether to send now. Otherwise the packets wait for a later tick.
        """
        readable = {name: (value,) for name, value in self.inputs.items() if "_int_" in name}
        outputs = {**readable, **outputs}
        self.peers = {client: peer for client, peer in self.peers.items() if client.open}
        for client, peer in self.peers.items():
            recipe = peer.outputs
            if recipe and peer.started and not (peer.muted or tick % peer.period):
                fields = map(outputs.get, recipe.names, recipe.blanks)
                body = recipe.layout.pack(1, *[value for each in fields for value in each])
                client.unsent += protocol.packet(PacketType.DATA, body)
            if flush and client.unsent:
                client.send()

    def _reply(self, client: Client, peer: Peer, kind: int, body: bytes) -> bytes | None:
        """Carry out a request, and return the body of its reply, or None if it has none."""
        match kind:
            case PacketType.PROTOCOL:
                return bytes([body == b"\x00\x02"])
            case PacketType.VERSION:
                return struct.pack(">4I", *self._version, 0, 0)
            case PacketType.OUTPUTS:
                (rate,) = struct.unpack_from(">d", body)
                peer.period = max(
                    round(1 / (max(rate, 0.1) * protocol.tick_period(self._version))), 1
                )
                types, peer.outputs = _recipe(body[8:], self._outputs, set())
                return bytes([bool(peer.outputs)]) + types
            case PacketType.INPUTS:
                others = [x for each, x in self.peers.items() if each.open and each is not client]
                held = {name for other in others for each in other.inputs for name in each.names}
                types, recipe = _recipe(body, _INPUTS, held)
                if not recipe:
                    return b"\x00" + types
                peer.inputs.append(recipe)
                return bytes([len(peer.inputs)]) + types
            case PacketType.START | PacketType.PAUSE:
                peer.started = kind == PacketType.START
                return b"\x01"
        return None

    def _write(self, client: Client, recipe: Recipe, body: bytes) -> None:
        """Store the inputs of a data packet, and apply them to the outputs and the slider."""
        _recipe_number, *numbers = recipe.layout.unpack_from(body)
        values = iter(numbers)
        given = {}
        for name, blank in zip(recipe.names, recipe.blanks, strict=True):
            components = [next(values) for _ in blank]
            self.writers[name] = client
            if len(components) == 1:  # no vector input is simulated
                (given[name],) = components
        self.inputs |= given
        self.written.update(recipe.names)
        for index, bank in enumerate(protocol.OUTPUT_BANKS):
            shift = index * protocol.BANK_SIZE
            if mask := given.get(f"{bank}_digital_output_mask", 0) << shift:
                levels = given.get(f"{bank}_digital_output", 0) << shift
                self.digital_outputs = self.digital_outputs & ~mask | levels & mask
        if given.get("speed_slider_mask"):
            self.slider = given.get("speed_slider_fraction", self.slider)


def _recipe(text: bytes, known: dict[str, str], held: set[str]) -> tuple[bytes, Recipe | None]:
    """Return the reply that lists each name's type, and the recipe if all the names can be had."""
    names = [name for name in text.decode().split(",") if name]
    types = ["IN_USE" if name in held else _type_of(name, known) for name in names]
    if not set(types) <= protocol.FORMATS.keys():
        return ",".join(types).encode(), None
    blanks = [(0,) * int(protocol.FORMATS[kind][:-1] or 1) for kind in types]
    return ",".join(types).encode(), Recipe(names, protocol.layout(types), blanks)


def _type_of(name: str, known: dict[str, str]) -> str:
    """Return the RTDE type of a field, or NOT_FOUND."""
    return next((kind for kind in known if re.fullmatch(known[kind], name)), "NOT_FOUND")
