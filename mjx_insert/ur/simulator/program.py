"""What the robot does with ur_rtde's control script."""

import collections
import enum
import logging
import math
import re

import numpy as np

from mjx_insert.ur import motions, protocol
from mjx_insert.ur.driver.script import Payload
from mjx_insert.ur.simulator.arm import SimulatedArm
from mjx_insert.ur.simulator.ports import Client
from mjx_insert.ur.simulator.rtde import Rtde
from mjx_insert.ur.simulator.script import ServoThread, read_script
from mjx_insert.ur.stream import Joints

READY, DONE = 1, 2
MAX_JUMP = 0.35  # rad between a target and its joint
START_TIME = 0.06  # s after a program begins, for which the speed scaling is still 0
_FEED, _MOVING = "input_int_register_0", 1 << 15

_logger = logging.getLogger(__name__)


class Code(enum.IntEnum):
    """The commands that are simulated."""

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


class Program:
    """Reads a command from the registers in each tick, and says what drives the arm."""

    def __init__(
        self, rtde: Rtde, arm: SimulatedArm, version: protocol.Version, payload: Payload
    ) -> None:
        self._rtde = rtde
        self._arm = arm
        self._tick = protocol.tick_of(version)
        self.payload = payload
        self.playing = False
        self.paused = False  # the simulator cannot resume
        self.safety_mode = protocol.NORMAL
        self.script = read_script("")
        """The last script that was played."""
        self.ended_by = ""
        """Why the last program ended."""
        self.age = 0.0
        """How long the program has played, in seconds."""
        self.targets = arm.qpos
        self._speed = np.zeros(protocol.JOINTS)
        self.torque: Joints | None = None
        self._motion = collections.deque[Joints]()  # the robot's own
        self._servo: ServoThread | None = None
        self._streamed = self.targets, 0.0
        self._payload_value = protocol.KEEP_PAYLOAD
        self._handshake = READY
        self._blocked = False
        self._watchdog = math.inf
        self._silence = 0.0

    @property
    def busy(self) -> bool:
        """Whether a client's blocking call waits for the clock to go on."""
        code = self._rtde.register(0)
        if self._handshake == DONE:
            return code == Code.NONE
        return self._blocked or code not in (Code.NONE, Code.SERVO_J, Code.DIRECT_TORQUE)

    @property
    def runtime_state(self) -> int:
        """As RTDE reports it."""
        idle = protocol.PAUSED if self.paused else protocol.STOPPED
        return protocol.PLAYING if self.playing else idle

    @property
    def registers(self) -> dict[str, tuple[int]]:
        """The script's outputs."""
        progress = _MOVING * bool(self._motion)
        return {"output_int_register_0": (self._handshake,), "output_int_register_2": (progress,)}

    def upload(self, client: Client) -> None:
        """Handles the script port."""
        if end := re.search(rb"(?m)^end\s", client.received):
            text = client.received[: end.end()].decode(errors="replace")
            del client.received[: end.end()]
            if "def rtde_control():" not in text:
                _logger.warning("The simulator runs ur_rtde's control script, and no other.")
            elif self.safety_mode == protocol.NORMAL:
                self.stop("another script")
                self.script = read_script(text)
                self._rtde.digital_outputs &= ~self.script.low_unless_running
                self.playing = True
                self.age = 0.0
                self._payload_value = protocol.KEEP_PAYLOAD
                self._handshake = READY

    def stop(self, cause: str, protective: bool = False) -> None:
        """Ends the program, and brakes the arm."""
        if self.playing:
            self.ended_by = cause
            _logger.info("The program was stopped by %s.", cause)
            self._brake()
            self._rtde.digital_outputs &= ~self.script.low_unless_running
        if protective:
            self.safety_mode = protocol.PROTECTIVE_STOP
        self.playing = self.paused = self._blocked = False
        self._watchdog = math.inf

    def reset(self) -> None:
        """Clear any stop as a person would, and hold the arm where it is."""
        self.stop("the pendant")
        self.safety_mode = protocol.NORMAL
        self._motion.clear()
        self.targets = self._arm.qpos

    def step(self) -> None:
        """Sets `targets` and `torque` for the next tick."""
        self._silence = 0.0 if _FEED in self._rtde.written else self._silence + self._tick
        self._rtde.written.clear()
        if self._silence > self._watchdog:
            self.stop("the watchdog", protective=True)
        before = self.targets
        if self.playing:
            self.age += self._tick
            self._set_payload(self._rtde.register(protocol.PAYLOAD_REGISTER))
            self._obey(self._rtde.register(0))
        if self._servo:
            self.targets = self._servo.targets(*self._streamed)
        if self._motion:
            self.targets = self._motion.popleft()
        self._speed = (self.targets - before) / self._tick

    def _set_payload(self, value: int) -> None:
        if value != self._payload_value:
            self.payload = self.script.payloads.get(value, self.payload)
            self._payload_value = value

    def _obey(self, code: int) -> None:
        if self.torque is not None and code == Code.NONE:
            self.stop("torques that no motion and no stop followed", protective=True)
            return
        if self.torque is not None and code != Code.DIRECT_TORQUE:
            self._brake()  # a tick without torques returns to position control
        if self._blocked:
            self._blocked = bool(self._motion)
            self._handshake = READY if self._blocked else DONE
        elif code in (Code.SERVO_J, Code.DIRECT_TORQUE):
            self._stream(code, self._doubles())
            self._handshake = READY
        elif code == Code.NONE:
            self._handshake = READY
        elif self._handshake == READY:
            self._call(code, self._doubles(8))
            in_background = code in (Code.MOVE_J, Code.STOP_L, Code.STOP_J) and self._rtde.register(
                1
            )
            self._blocked = self.playing and len(self._motion) > 1 and not in_background
            self._handshake = READY if self._blocked else DONE

    def _stream(self, code: int, values: Joints) -> None:
        if code == Code.SERVO_J and abs(values - self._arm.qpos).max() < MAX_JUMP:
            self._streamed = values, self._rtde.register(6, "double")
            self._servo = self._servo or ServoThread(self.script.carry_ticks, *self._streamed)
            self._motion.clear()
        elif code == Code.SERVO_J or not np.isfinite(values).all():
            self.stop("a command that jumps or is NaN", protective=True)
        elif self.script.has_torques:
            self._servo = None
            self.torque = values
            self._motion.clear()

    def _call(self, code: int, values: np.ndarray) -> None:
        if not np.isfinite(values).all():
            self.stop("a command that is NaN", protective=True)
        elif code == Code.MOVE_J and abs(values[:6]).max() < 7 and values[6] > 1e-3:
            speed = values[6] * max(self._rtde.slider, 0.01)
            way = motions.glide(self.targets, values[:6], self._tick, speed)
            self._servo = None
            self._motion = collections.deque(way)
        elif code in (Code.SERVO_STOP, Code.STOP_L, Code.STOP_J):
            self._brake()
        elif code == Code.SET_PAYLOAD:
            center = values[1:4] if values[1:4].any() else self.payload.center
            self.payload = Payload(float(values[0]), center)
        elif code == Code.SET_WATCHDOG and values[0] > 0:
            self._watchdog = 1 / values[0]
        elif code == Code.PROTECTIVE_STOP:
            self.stop("a protective stop", protective=True)
        else:
            unknown = f"command {code}, which the simulator cannot carry out"
            self.stop("the client" if code == Code.STOP_SCRIPT else unknown)

    def _brake(self) -> None:
        self._servo = None
        if self.torque is not None:
            self.targets, self._speed, self.torque = self._arm.lead, self._arm.qvel, None
        self._motion = collections.deque(motions.braking(self.targets, self._speed, self._tick))

    def _doubles(self, count: int = protocol.JOINTS) -> np.ndarray:
        return np.array([self._rtde.register(index, "double") for index in range(count)], float)
