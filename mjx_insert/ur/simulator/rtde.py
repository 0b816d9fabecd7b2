"""The robot's side of RTDE: recipes, input registers, and a packet of outputs in each tick."""

import math
import re
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mjx_insert.ur import protocol
from mjx_insert.ur.protocol import Kind
from mjx_insert.ur.simulator.ports import Client

_REGISTER = r"_register_(\d|[1-3]\d|4[0-7])"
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
_BANKS = {"standard": 0, "configurable": 8, "tool": 16}  # where each begins among the output bits


@dataclass
class Recipe:
    """The fields of a data packet."""

    names: list[str]
    layout: struct.Struct
    blanks: list[tuple[int, ...]]
    """Zeros for each field."""


@dataclass
class Peer:
    """What one client has set up."""

    inputs: list[Recipe] = field(default_factory=list)
    outputs: Recipe | None = None
    period: int = 1
    """In ticks."""
    started: bool = False
    muted: bool = False


class Rtde:
    """Inputs keep their last value, and each belongs to the first client that sets it up."""

    def __init__(self, version: protocol.Version) -> None:
        self._version = version
        has_encoders = version[1] >= _OLDEST_WITH_ENCODERS.get(version[0], math.inf)
        self._outputs = _OUTPUTS | {"INT32": _OUTPUTS["INT32"] + _ENCODERS * has_encoders}
        self.peers: dict[Client, Peer] = {}
        self.inputs: dict[str, Any] = {}
        self.writers: dict[str, Client] = {}
        self.written: set[str] = set()
        """The inputs that have been written since this was last cleared."""
        self.digital_outputs, self.slider = 0, 1.0

    def handle(self, client: Client) -> None:
        """Answers a client's packets."""
        peer = self.peers.setdefault(client, Peer())
        for kind, body in protocol.take_packets(client.received):
            try:
                if kind == Kind.DATA:
                    self._write(client, peer.inputs[body[0] - 1], body)
                elif (reply := self._reply(client, peer, kind, body)) is not None:
                    client.send(protocol.packet(kind, reply))
            except (struct.error, IndexError, ValueError) as error:
                raise ConnectionError(error) from None

    def register(self, index: int, kind: str = "int") -> Any:
        """The value of an input register."""
        return self.inputs.get(f"input_{kind}_register_{index}", 0)

    def publish(self, tick: int, outputs: Mapping[str, Sequence[float]], flush: bool) -> None:
        """An output that is not given is zero. Without `flush`, packets wait for a later tick."""
        readable = {name: (value,) for name, value in self.inputs.items() if "_int_" in name}
        outputs = {**readable, **outputs}
        self.peers = {client: peer for client, peer in self.peers.items() if client.open}
        for client, peer in self.peers.items():
            if (recipe := peer.outputs) and peer.started and not (peer.muted or tick % peer.period):
                fields = map(outputs.get, recipe.names, recipe.blanks)
                body = recipe.layout.pack(1, *[value for each in fields for value in each])
                client.unsent += protocol.packet(Kind.DATA, body)
            if flush and client.unsent:
                client.send()

    def _reply(self, client: Client, peer: Peer, kind: int, body: bytes) -> bytes | None:
        match kind:
            case Kind.PROTOCOL:
                return bytes([body == b"\x00\x02"])
            case Kind.VERSION:
                return struct.pack(">4I", *self._version, 0, 0)
            case Kind.OUTPUTS:
                rate = struct.unpack_from(">d", body)[0]
                peer.period = max(round(1 / (max(rate, 0.1) * protocol.tick_of(self._version))), 1)
                types, peer.outputs = _recipe(body[8:], self._outputs, set())
                return bytes([bool(peer.outputs)]) + types
            case Kind.INPUTS:
                others = [x for each, x in self.peers.items() if each.open and each is not client]
                held = {name for other in others for each in other.inputs for name in each.names}
                types, recipe = _recipe(body, _INPUTS, held)
                peer.inputs += [recipe] if recipe else []
                return bytes([len(peer.inputs) if recipe else 0]) + types
            case Kind.START | Kind.PAUSE:
                peer.started = kind == Kind.START
                return b"\x01"
        return None

    def _write(self, client: Client, recipe: Recipe, body: bytes) -> None:
        values, given = iter(recipe.layout.unpack_from(body)[1:]), dict[str, Any]()
        for name, blank in zip(recipe.names, recipe.blanks, strict=True):
            given[name] = next(values) if len(blank) == 1 else [next(values) for _ in blank]
            self.writers[name] = client
        self.inputs |= given
        self.written |= given.keys()
        for bank, shift in _BANKS.items():
            if mask := given.get(f"{bank}_digital_output_mask", 0) << shift:
                levels = given.get(f"{bank}_digital_output", 0) << shift
                self.digital_outputs = self.digital_outputs & ~mask | levels & mask
        if given.get("speed_slider_mask"):
            self.slider = given.get("speed_slider_fraction", self.slider)


def _recipe(text: bytes, known: dict[str, str], held: set[str]) -> tuple[bytes, Recipe | None]:
    """The type of each name, and the recipe if all of them can be had."""
    names = [name for name in text.decode().split(",") if name]
    types = [
        "IN_USE"
        if name in held
        else next((kind for kind in known if re.fullmatch(known[kind], name)), "NOT_FOUND")
        for name in names
    ]
    if not set(types) <= protocol.FORMATS.keys():
        return ",".join(types).encode(), None
    blanks = [(0,) * int(protocol.FORMATS[kind][:-1] or 1) for kind in types]
    return ",".join(types).encode(), Recipe(names, protocol.layout(types), blanks)
