"""The wiring of the robot, the gripper, the belt and the camera, which is not in the cell file."""

import dataclasses
import re
from dataclasses import dataclass
from typing import Self

from mjx_insert.errors import InputError
from mjx_insert.ur import protocol

READY_INPUT = 3
"""The input that confirms a grip in a cell with a tray, unless another is given."""
RESET_INPUT = 5
"""The input of the reset button in a cell with a tray, unless another is given."""

_RANGES = {
    "counts_per_mm": (-1e6, 1e6),
    "encoder_bits": (8, 32),
    "exposure_ms": (0, 500),
    "view_end_mm": (-10_000, 10_000),
    "gripper_output": (0, 17),
    "belt_output": (0, 17),
    "ready_input": (0, 17),
    "reset_input": (0, 17),
    "tray_input": (0, 17),
    "tray_output": (0, 17),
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
    """A digital input that is high when a bottle is between the jaws.

    With a tray it confirms each grip, and is 3 unless set.
    """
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
    tray_input: int = 4
    """The digital input that is high while a tray is in place and nobody is at it."""
    tray_output: int = 2
    """The digital output that is high while the arm is clear of the tray and wants a full one."""
    reset_input: int | None = None
    """The input of a button with which a person lets the run go on after a stop.

    With a tray it is 5 unless set. Otherwise, unless it is set, a stop ends the run.
    """
    confirm_grips: bool = True
    """Whether the ready input confirms each grip in a tray. If not, every slot counts as full."""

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
        if self.ready_input is not None and not self.confirm_grips:
            raise InputError("ready_input is set, and confirm_grips is off. Leave out one of them.")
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

    def with_tray_defaults(self) -> Self:
        """Return the wiring with the default pins of the inputs that a cell with a tray needs."""
        ready = READY_INPUT if self.ready_input is None and self.confirm_grips else self.ready_input
        reset = RESET_INPUT if self.reset_input is None else self.reset_input
        return dataclasses.replace(self, ready_input=ready, reset_input=reset)

    def is_gripper_closed(self, outputs: int) -> bool:
        """Return whether these bits of the digital outputs tell the gripper to close."""
        return bool(outputs >> self.gripper_output & 1) != self.gripper_inverted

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
