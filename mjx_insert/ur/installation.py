"""What a cell file does not say: how the robot, the gripper, the belt and the camera are wired."""

import re
from dataclasses import dataclass

from mjx_insert.errors import InputError

_RANGES = {
    "counts_per_mm": (-1e6, 1e6),
    "encoder_bits": (8, 32),
    "exposure_ms": (0, 500),
    "gripper_output": (0, 17),
    "ready_input": (0, 17),
    "lookahead_ms": (30, 200),
    "gain": (100, 2000),
    "late_ms": (2, 100),
}


@dataclass(frozen=True)
class Installation:
    """How the cell is wired. The defaults suit the simulator."""

    camera: str | None = None
    """HOST:PORT of the camera. Unless set, it is the robot's host, at port 30090."""
    exposure_ms: float = 0.0
    """From sending a trigger until the camera exposes."""
    encoder: str = "encoder0_raw"
    """The RTDE output that holds the belt's count, such as output_int_register_12."""
    counts_per_mm: float = 100.0
    """Of belt travel. It is negative for a count that falls."""
    encoder_bits: int = 32
    """The count wraps around at this many bits."""
    gripper_output: int = 0
    """The digital output of the gripper: 0 to 7 standard, 8 to 15 configurable, 16 and 17 tool."""
    gripper_inverted: bool = False
    """The gripper closes when its output is low."""
    ready_input: int | None = None
    """A digital input that is high when the next bottle is between the jaws."""
    lookahead_ms: float = 30.0
    """Of servoj. Commission again after a change."""
    gain: float = 1200.0
    """Of servoj. Commission again after a change."""
    late_ms: float = 8.0
    """The arm stops if the loop falls farther behind the robot than this."""

    def __post_init__(self) -> None:
        for name, (low, high) in _RANGES.items():
            if (value := getattr(self, name)) is not None and not low <= value <= high:
                raise InputError(f"{name} must be from {low:g} to {high:g}, but it is {value}.")
        if not self.counts_per_mm:
            raise InputError("counts_per_mm cannot be 0. Give the counts in 1 mm of belt travel.")
        if not re.fullmatch(r"encoder[01]_raw|output_int_register_\d\d?", self.encoder):
            raise InputError(
                f"encoder = {self.encoder!r} is no count. Give encoder0_raw, encoder1_raw, or a "
                "register such as output_int_register_12."
            )
        address = re.fullmatch(r"[\w.-]+:(\d{1,5})", self.camera or "", re.ASCII)
        if self.camera is not None and not (address and 0 < int(address[1]) < 2**16):
            raise InputError(f"Give the camera as HOST:PORT, and not as {self.camera!r}.")

    @property
    def stale_time(self) -> float:
        """The silence, in seconds, after which the robot's data is stale."""
        return 0.022 + self.late_ms / 1000

    @property
    def watchdog_time(self) -> float:
        """The silence, in seconds, after which the robot stops its program."""
        return self.stale_time + 0.01
