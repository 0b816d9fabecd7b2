"""What the simulator recognises in a control script. It interprets no URScript."""

import re
from typing import NamedTuple

import numpy as np

from mjx_insert.ur import protocol
from mjx_insert.ur.driver.script import BANKS, Payload
from mjx_insert.ur.stream import Joints

_NUMBER = r"(-?[\d.]+)"


class Script(NamedTuple):
    """The calls of a script that matter to a line. Those that are absent have no effect."""

    text: str
    has_torques: bool
    """Whether it calls `direct_torque`, which ur_rtde strips for an old robot."""
    carry_ticks: int
    """The missed ticks over which its servo thread carries on at the last speed."""
    decoders: dict[int, tuple[int, int]]
    """The inputs A and B of each quadrature decoder that it switches on."""
    counts: dict[int, int]
    """The decoder whose raw count it copies into each output register."""
    low_unless_running: int
    """The bits of the digital outputs that are low while it does not run."""
    payloads: dict[int, Payload]
    """What it sets for each value of the payload's input register."""


def read_script(text: str) -> Script:
    """Return what a script's text asks of the robot."""

    def find(pattern: str) -> list[tuple[str, ...]]:
        return [match.groups() for match in re.finditer(rf"(?m)^\s*{pattern}", text)]

    carry = find(r"elif missed_ticks <= (\d+):") if "servo_serial = velocity" in text else []
    decoders = find(r"encoder_enable_pulse_decode\(([01]), 1, (\d+), (\d+)\)")
    counts = find(r'write_output_integer_register\((\d+), encoder_get_tick_count\((\d), opt="raw"')
    lows = find(rf"set_runstate_({'|'.join(BANKS)})_digital_output_to_value\((\d), 1\)")
    center = ", ".join([_NUMBER] * 3)
    payloads = find(rf"(?:el)?if payload_wanted == (\d):\s+set_payload\({_NUMBER}, \[{center}\]\)")
    return Script(
        text=text,
        has_torques=bool(find(r"direct_torque\(")),
        carry_ticks=int(carry[0][0]) if carry else 0,
        decoders={int(index): (int(a), int(b)) for index, a, b in decoders},
        counts={int(register): int(index) for register, index in counts},
        low_unless_running=sum(1 << 8 * BANKS.index(bank) + int(bit) for bank, bit in set(lows)),
        payloads={
            int(value): Payload(float(mass), np.array(center, float))
            for value, mass, *center in payloads
        },
    )


class ServoThread:
    """What `SERVO_THREAD` of our script does in each tick. With no carry, it is ur_rtde's own."""

    def __init__(self, carry_ticks: int, targets: Joints, serial: float) -> None:
        self._carry_ticks = carry_ticks
        self._carried = self._given = targets
        self._serial = serial
        self._step = 0 * targets
        self._missed = 0

    def targets(self, given: Joints, serial: float) -> Joints:
        """Return what `servoj` is called with, for the targets and the serial in the registers."""
        elapsed = round(protocol.SERIALS * (serial - self._serial)) % protocol.SERIALS
        self._missed = 0 if elapsed else self._missed + 1
        if elapsed:
            self._step = (given - self._given) / elapsed
        if elapsed or not self._carry_ticks:
            self._carried = given
        elif self._missed <= self._carry_ticks:
            self._carried = self._carried + self._step
        self._given = given
        self._serial = serial
        return self._carried
