"""The wiring of the robot, the gripper, the belt and the camera, which is not in the cell file."""

import re
from dataclasses import dataclass

from mjx_insert.errors import InputError
from mjx_insert.ur import protocol

_RANGES = {
    "counts_per_mm": (-1e6, 1e6),
    "encoder_bits": (8, 32),
    "exposure_ms": (0, 500),
    "view_end_mm": (-10_000, 10_000),
    "gripper_output": (0, 17),
    "belt_output": (0, 17),
    "ready_input": (0, 17),
    "lookahead_ms": (30, 200),
    "gain": (100, 2000),
    "late_ms": (2, 100),
}
_FREE_REGISTERS = [*range(2, 18), *range(24, 48)]  # ur_rtde reserves the other input registers


@dataclass(frozen=True)
class Installation:
    """The wiring of a cell. The defaults suit the simulator.

    Raises:
        InputError: If a value is out of its range, or two values conflict.
    """

    camera: str | None = None
    """The camera's HOST:PORT. Unless set, it is the robot's host, at port 30090."""
    exposure_ms: float = 0.0
    """The time from sending a trigger until the camera exposes, in milliseconds."""
    encoder: str = "encoder0_raw"
    """The robot's decoder, encoder0_raw or encoder1_raw, or the input_int_register_N of a PLC."""
    counts_per_mm: float = 100.0
    """The encoder's counts per mm of belt travel, negative if they fall as the belt advances."""
    encoder_bits: int = 32
    """The number of bits at which the encoder's count wraps around."""
    gripper_output: int = 0
    """The digital output of the gripper: 0 to 7 standard, 8 to 15 configurable, 16 and 17 tool."""
    gripper_inverted: bool = False
    """Whether the gripper closes when its output is low."""
    ready_input: int | None = None
    """A digital input that is high when the next bottle is between the jaws."""
    lookahead_ms: float = 30.0
    """The lookahead time of servoj, in milliseconds. Commission again after a change."""
    gain: float = 1200.0
    """The gain of servoj. Commission again after a change."""
    late_ms: float = 8.0
    """The milliseconds that the loop may fall behind the robot before a moving arm is stopped."""
    belt_output: int = 1
    """The digital output that lets the belt run while it is high. See `gripper_output`."""
    encoder_inputs: tuple[int, int] | None = None
    """The inputs of the encoder's channels A and B. Unless set, 8 and 9, or 0 and 1 on a CB3."""
    view_end_mm: float | None = None
    """Where the camera's view ends, in mm downstream of the pick-up zone's centre.

    A negative value is upstream. Unless set, the view must reach to the end of the zone.
    """

    def __post_init__(self) -> None:
        for name, (low, high) in _RANGES.items():
            value = getattr(self, name)
            if value is not None and not low <= value <= high:
                raise InputError(f"{name} must be from {low:g} to {high:g}, but it is {value}.")
        if not self.counts_per_mm:
            raise InputError("counts_per_mm cannot be 0. Give the counts in 1 mm of belt travel.")
        if self.belt_output == self.gripper_output:
            raise InputError(
                f"gripper_output and belt_output are both {self.belt_output}. Give the belt an "
                "output of its own."
            )
        from_plc = self.encoder in [f"input_int_register_{index}" for index in _FREE_REGISTERS]
        if self.decoder is None and not from_plc:
            raise InputError(
                f"encoder = {self.encoder!r} holds no count. Give encoder0_raw or encoder1_raw for "
                "an encoder on the robot's inputs, or an input_int_register_N that a PLC writes, "
                "with N from 2 to 17 or 24 to 47. No program of yours can write an output "
                "register while ours runs."
            )
        address = re.fullmatch(r"[\w.-]+:(\d{1,5})", self.camera or "", re.ASCII)
        if self.camera is not None and not (address and 0 < int(address[1]) < 2**16):
            raise InputError(f"Give the camera as HOST:PORT, and not as {self.camera!r}.")

    @property
    def decoder(self) -> int | None:
        """The index of the robot's pulse decoder that counts the belt. It is None for a PLC."""
        return {"encoder0_raw": 0, "encoder1_raw": 1}.get(self.encoder)

    @property
    def count_field(self) -> str:
        """The RTDE field that holds the belt's count while our script runs."""
        if self.decoder is None:
            return self.encoder
        return f"output_int_register_{protocol.COUNT_REGISTER}"

    @property
    def count_length(self) -> float:
        """The belt's travel in one count of the encoder, in metres."""
        return 0.001 / abs(self.counts_per_mm)

    def encoder_pins(self, version: protocol.Version) -> tuple[int, int]:
        """Return the inputs of the encoder's channels A and B on this robot."""
        first, second, *_ = protocol.fast_inputs(version)
        return self.encoder_inputs or (first, second)

    @property
    def stale_time(self) -> float:
        """The time without a packet from the robot, in seconds, after which its state is stale."""
        return 0.022 + self.late_ms / 1000

    @property
    def watchdog_time(self) -> float:
        """The time without a command, in seconds, after which the robot makes a protective stop."""
        return self.stale_time + 0.01
