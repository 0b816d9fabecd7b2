"""The robot's execution of ur_rtde's control script, with our additions to it.

The simulator interprets no URScript. It recognises the calls that matter in a script's text, and
answers the script's commands in the input registers as that script would.
"""

import collections
import enum
import logging
import math
import re
from typing import NamedTuple

import numpy as np

from mjx_insert.ur import motions, protocol
from mjx_insert.ur.protocol import Payload
from mjx_insert.ur.simulator.arm import SimulatedArm
from mjx_insert.ur.simulator.rtde import RtdeServer
from mjx_insert.ur.simulator.tcp import Client
from mjx_insert.ur.tool import Joints

_NUMBER = r"(-?[\d.]+)"

MAX_JUMP = 0.35  # rad between a target and its joint, from which the robot makes a protective stop
START_TIME = 0.06  # s after a program begins, for which the speed scaling is still 0

# The registers of ur_rtde's script.
_COMMAND_REGISTER = 0
_ASYNC_REGISTER = 1  # is set for a move or a stop that does not block
_SERIAL_REGISTER = 6  # a double, which holds the speed of servoJ
_WATCHDOG_INPUT = f"input_int_register_{_COMMAND_REGISTER}"

# The values of ur_rtde's handshake register, and the bit of its progress register that is set
# during a motion.
READY = 1
DONE = 2
_MOVING = 1 << 15

_logger = logging.getLogger(__name__)


class ParsedScript(NamedTuple):
    """The calls that the simulator recognises in a script. An absent call has no effect."""

    text: str
    """The script as it was uploaded."""
    has_torques: bool
    """Whether the script calls `direct_torque`, which ur_rtde strips for an old robot."""
    carry_ticks: int
    """The number of missed ticks over which the servo thread extrapolates at the last speed."""
    decoders: dict[int, tuple[int, int]]
    """The inputs A and B of each quadrature decoder that the script switches on."""
    counts: dict[int, int]
    """The decoder whose raw count the script copies into each output register."""
    low_unless_running: int
    """The bits of the digital outputs that are low while the script does not run."""
    payloads: dict[int, Payload]
    """The payload that the script sets for each value of the payload's input register."""


def parse_script(text: str) -> ParsedScript:
    """Return what a script's text asks of the robot."""

    def find(pattern: str) -> list[tuple[str, ...]]:
        return [match.groups() for match in re.finditer(rf"(?m)^\s*{pattern}", text)]

    carry = re.search(r"(?m)^\s*elif missed_ticks <= (\d+):", text)
    has_serials = "servo_serial = velocity" in text
    decoders = find(r"encoder_enable_pulse_decode\(([01]), 1, (\d+), (\d+)\)")
    counts = find(r'write_output_integer_register\((\d+), encoder_get_tick_count\((\d), opt="raw"')
    banks = protocol.OUTPUT_BANKS
    lows = find(rf"set_runstate_({'|'.join(banks)})_digital_output_to_value\((\d), 1\)")
    low_outputs = {protocol.BANK_SIZE * banks.index(bank) + int(index) for bank, index in lows}
    center = ", ".join([_NUMBER] * 3)
    payloads = find(rf"(?:el)?if payload_wanted == (\d):\s+set_payload\({_NUMBER}, \[{center}\]\)")
    return ParsedScript(
        text=text,
        has_torques=bool(find(r"direct_torque\(")),
        carry_ticks=int(carry[1]) if carry and has_serials else 0,
        decoders={int(index): (int(a), int(b)) for index, a, b in decoders},
        counts={int(register): int(index) for register, index in counts},
        low_unless_running=sum(1 << output for output in low_outputs),
        payloads={
            int(value): Payload(float(mass), np.array(center, float))
            for value, mass, *center in payloads
        },
    )


class ServoThread:
    """A model of our `SERVO_THREAD`, or of ur_rtde's own servo thread if `carry_ticks` is 0."""

    def __init__(self, carry_ticks: int, targets: Joints, serial: float) -> None:
        self._carry_ticks = carry_ticks
        self._carried = targets
        self._given = targets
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


class CommandCode(enum.IntEnum):
    """The codes of those commands of ur_rtde that are simulated."""

    NONE = 0
    MOVE_J = 1
    SERVO_J = 11
    SERVO_STOP = 16
    SET_PAYLOAD = 17
    PROTECTIVE_STOP = 31
    STOP_L = 33
    STOP_J = 34
    SET_WATCHDOG = 35
    DIRECT_TORQUE = 66
    STOP_SCRIPT = 255


class SimulatedProgram:
    """The program on the robot, which turns the command registers into joint targets or torques."""

    def __init__(
        self, rtde: RtdeServer, arm: SimulatedArm, version: protocol.Version, payload: Payload
    ) -> None:
        self._rtde = rtde
        self._arm = arm
        self._tick = protocol.tick_period(version)
        self.payload = payload
        """The payload that the robot is set to."""
        self.playing = False
        """Whether a program is playing."""
        self.paused = False
        """Whether the program was paused. The simulator cannot resume it."""
        self.safety_mode = protocol.NORMAL
        """The robot's safety mode, as RTDE reports it."""
        self.script = parse_script("")
        """The last script that was played."""
        self.ended_by = ""
        """The cause that ended the last program, in words."""
        self.age = 0.0
        """The time for which the program has played, in seconds."""
        self.targets = arm.qpos
        """The joint targets for the next tick, in radians."""
        self._speed = np.zeros(protocol.JOINTS)
        self.torque: Joints | None = None
        """The torques for the next tick in N m, or None under position control."""
        # The rest of a move or a stop of the robot's own.
        self._motion = collections.deque[Joints]()
        self._servo: ServoThread | None = None
        self._streamed = self.targets, 0.0
        self._payload_value = protocol.KEEP_PAYLOAD
        self._handshake = READY
        self._blocked = False
        self._watchdog = math.inf
        self._silence = 0.0

    @property
    def busy(self) -> bool:
        """Whether a client is blocked in a call that can finish only if the clock advances."""
        code = self._rtde.register(_COMMAND_REGISTER)
        if self._handshake == DONE:
            return code == CommandCode.NONE
        return self._blocked or code not in (
            CommandCode.NONE,
            CommandCode.SERVO_J,
            CommandCode.DIRECT_TORQUE,
        )

    @property
    def runtime_state(self) -> int:
        """The state of the program, as RTDE reports it."""
        if self.playing:
            return protocol.PLAYING
        return protocol.PAUSED if self.paused else protocol.STOPPED

    @property
    def registers(self) -> dict[str, tuple[int]]:
        """The output registers that the script writes, by their RTDE names."""
        progress = _MOVING if self._motion else 0
        return {"output_int_register_0": (self._handshake,), "output_int_register_2": (progress,)}

    def upload(self, client: Client) -> None:
        """Handle the script port: play a script once the whole of it has come in."""
        if end := re.search(rb"(?m)^end\s", client.received):
            text = client.received[: end.end()].decode(errors="replace")
            del client.received[: end.end()]
            if "def rtde_control():" not in text:
                _logger.warning("The simulator runs ur_rtde's control script, and no other.")
            elif self.safety_mode == protocol.NORMAL:
                self.stop("another script")
                self.script = parse_script(text)
                self._rtde.digital_outputs &= ~self.script.low_unless_running
                self.playing = True
                self.age = 0.0
                self._payload_value = protocol.KEEP_PAYLOAD
                self._handshake = READY

    def stop(self, cause: str, protective: bool = False) -> None:
        """End the program for a cause that is given in words, and brake the arm."""
        if self.playing:
            self.ended_by = cause
            _logger.info("The program was stopped by %s.", cause)
            self._brake()
            self._rtde.digital_outputs &= ~self.script.low_unless_running
        if protective:
            self.safety_mode = protocol.PROTECTIVE_STOP
        self.playing = False
        self.paused = False
        self._blocked = False
        self._watchdog = math.inf

    def unlock(self) -> None:
        """End any program, even a paused one, and clear a protective stop, as a person would."""
        self.stop("the pendant")
        self.safety_mode = protocol.NORMAL

    def reset(self) -> None:
        """Unlock the robot, and hold the arm where a person has put it."""
        self.unlock()
        self._motion.clear()
        self.targets = self._arm.qpos

    def step(self) -> None:
        """Carry out the command in the registers, and set `targets` and `torque` for one tick."""
        self._silence = 0.0 if _WATCHDOG_INPUT in self._rtde.written else self._silence + self._tick
        self._rtde.written.clear()
        if self._silence > self._watchdog:
            self.stop("the watchdog", protective=True)
        before = self.targets
        if self.playing:
            self.age += self._tick
            self._set_payload(self._rtde.register(protocol.PAYLOAD_REGISTER))
            self._handle_command(self._rtde.register(_COMMAND_REGISTER))
        if self._servo:
            self.targets = self._servo.targets(*self._streamed)
        if self._motion:
            self.targets = self._motion.popleft()
        self._speed = (self.targets - before) / self._tick

    def _set_payload(self, value: int) -> None:
        if value != self._payload_value:
            self.payload = self.script.payloads.get(value, self.payload)
            self._payload_value = value

    def _handle_command(self, code: int) -> None:
        """Take one tick's step of ur_rtde's handshake for the command in the register."""
        if self.torque is not None and code == CommandCode.NONE:
            self.stop("torques that no motion and no stop followed", protective=True)
            return
        if self.torque is not None and code != CommandCode.DIRECT_TORQUE:
            self._brake()  # a tick without torques returns to position control
        if self._blocked:
            self._blocked = bool(self._motion)
            self._handshake = READY if self._blocked else DONE
        elif code in (CommandCode.SERVO_J, CommandCode.DIRECT_TORQUE):
            self._stream(code, self._doubles())
            self._handshake = READY
        elif code == CommandCode.NONE:
            self._handshake = READY
        elif self._handshake == READY:
            self._call(code, self._doubles(8))
            can_be_async = code in (CommandCode.MOVE_J, CommandCode.STOP_L, CommandCode.STOP_J)
            in_background = can_be_async and self._rtde.register(_ASYNC_REGISTER)
            self._blocked = self.playing and len(self._motion) > 1 and not in_background
            self._handshake = READY if self._blocked else DONE

    def _stream(self, code: int, values: Joints) -> None:
        """Take in the joint targets or the torques of a command that is streamed."""
        if code == CommandCode.SERVO_J and abs(values - self._arm.qpos).max() < MAX_JUMP:
            self._streamed = values, self._rtde.double_register(_SERIAL_REGISTER)
            self._servo = self._servo or ServoThread(self.script.carry_ticks, *self._streamed)
            self._motion.clear()
        elif code == CommandCode.SERVO_J or not np.isfinite(values).all():
            self.stop("a command that jumps or is NaN", protective=True)
        elif self.script.has_torques:
            self._servo = None
            self.torque = values
            self._motion.clear()

    def _call(self, code: int, values: np.ndarray) -> None:
        """Begin a command that is sent once, with the values of the double registers."""
        goal = values[: protocol.JOINTS]
        speed = values[protocol.JOINTS]
        if not np.isfinite(values).all():
            self.stop("a command that is NaN", protective=True)
        elif code == CommandCode.MOVE_J and abs(goal).max() < 7 and speed > 1e-3:
            speed *= max(self._rtde.slider, 0.01)
            motion = motions.joint_move(self.targets, goal, self._tick, speed)
            self._servo = None
            self._motion = collections.deque(motion)
        elif code in (CommandCode.SERVO_STOP, CommandCode.STOP_L, CommandCode.STOP_J):
            self._brake()
        elif code == CommandCode.SET_PAYLOAD:
            mass = float(values[0])
            center = values[1:4]
            self.payload = Payload(mass, center if center.any() else self.payload.center)
        elif code == CommandCode.SET_WATCHDOG and values[0] > 0:
            self._watchdog = 1 / values[0]
        elif code == CommandCode.PROTECTIVE_STOP:
            self.stop("a protective stop", protective=True)
        else:
            unknown = f"command {code}, which the simulator cannot carry out"
            self.stop("the client" if code == CommandCode.STOP_SCRIPT else unknown)

    def _brake(self) -> None:
        """End any stream of commands, and plan a ramp to rest under position control."""
        self._servo = None
        if self.torque is not None:
            self.targets = self._arm.equivalent_targets
            self._speed = self._arm.qvel
            self.torque = None
        self._motion = collections.deque(
            motions.braking_ramp(self.targets, self._speed, self._tick)
        )

    def _doubles(self, count: int = protocol.JOINTS) -> np.ndarray:
        """Return the values of the first `count` double input registers."""
        return np.array(list(map(self._rtde.double_register, range(count))), float)
