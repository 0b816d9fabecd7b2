"""All that is sent to the robot. It goes through the unmodified package ur-rtde."""

import contextlib
import importlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from mjx_insert.errors import InputError, RobotError, StopError
from mjx_insert.storage.files import SCRATCH, writing
from mjx_insert.ur import protocol
from mjx_insert.ur.driver.script import BANKS
from mjx_insert.ur.installation import Installation
from mjx_insert.ur.motions import BRAKING
from mjx_insert.ur.stream import Joints

# Without its flag to upload, ur_rtde cannot start the program again when it reconnects by itself.
_NO_WAIT = 16


def from_extra(module: str) -> ModuleType:
    """Imports a module of the extra `ur`. Raises `InputError` if that is not installed."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(f'{error}. Install the extra: pip install "mjx-insert[ur]"') from None


def robot_model(host: str, version: protocol.Version) -> str | None:
    """As a cell names it. None where the robot has no dashboard that tells."""
    if version[0] >= 10 or version < (3, 12):
        return None
    with _refusal(host), _dashboard(host) as dashboard:
        name = dashboard.getRobotModel().strip().lower()
    return name.removesuffix("e") + "e" * (version[0] > 3)


def stock_script(host: str, version: protocol.Version) -> str:
    """Return the body of ur_rtde's control script for this version. It opens no connection."""
    return from_extra("script_client").ScriptClient(host, *version).getScript()


class Commands:
    """Starts a control script on the robot, and feeds it."""

    def __init__(
        self, host: str, version: protocol.Version, installation: Installation, script: str
    ) -> None:
        self._installation = installation
        self._tick = protocol.tick_of(version)
        self._host = host
        self._has_dashboard = version[0] < 10
        with _refusal(host):
            self._outputs = from_extra("rtde_io").RTDEIOInterface(host)
            # An input keeps the value that an earlier run left in it.
            self._outputs.setInputIntRegister(protocol.PAYLOAD_REGISTER, protocol.KEEP_PAYLOAD)
            self._control = from_extra("rtde_control").RTDEControlInterface(host, -1.0, _NO_WAIT)
            with tempfile.TemporaryDirectory(prefix=SCRATCH) as folder:
                file = Path(folder) / "control.script"
                with writing(file):
                    file.write_text(script)
                self._control.setCustomScriptFile(str(file))

    @property
    def playing(self) -> bool:
        """Whether ur_rtde has seen the program play. Until then it drops every command."""
        return self._control.isProgramRunning()

    def arm_watchdog(self) -> bool:
        """From now on, the robot stops its program if commands cease."""
        with _link():
            return self._control.setWatchdog(1 / self._installation.watchdog_time)

    def servo(self, targets: Joints, time: float) -> None:
        """Send the joint targets that answer the state of this time, in the robot's seconds."""
        lookahead = self._installation.lookahead_ms / 1000
        gain = self._installation.gain
        # servoJ has no use for its speed, so that carries the number of the tick.
        serial = protocol.tick_number(time, self._tick) % protocol.SERIALS / protocol.SERIALS
        with _link():
            self._control.servoJ(targets.tolist(), serial, 0.0, self._tick, lookahead, gain)

    def push(self, torque: Joints) -> None:
        """Sends torques for one tick. The robot adds what gravity and friction take."""
        with _link():
            self._control.directTorque(torque.tolist())

    def rest(self) -> None:
        """Feeds the watchdog, and leaves the arm to the robot's own position control."""
        with _link():
            self._control.kickWatchdog()

    def end_servo(self) -> None:
        """Ends the stream of joint targets. It blocks for a few ticks."""
        with _link():
            self._control.servoStop()

    def end_torques(self) -> None:
        """Hand the arm back to position control with `stopj`. It blocks until the arm rests."""
        with _link():
            self._control.stopJ(BRAKING, False)

    def grip(self, closed: bool) -> None:
        """Switch the gripper's output."""
        wiring = self._installation
        self._switch(wiring.gripper_output, closed != wiring.gripper_inverted)

    def run_belt(self, running: bool) -> None:
        """Switch the output that lets the belt run."""
        self._switch(self._installation.belt_output, running)

    def set_payload(self, holding: bool) -> None:
        """Have the script set the payload to the tool, with the bottle or without it."""
        self.tell(protocol.PAYLOAD_REGISTER, protocol.HOLDING if holding else protocol.EMPTY)

    def tell(self, register: int, value: int) -> None:
        """Writes an input register."""
        with _link():
            self._outputs.setInputIntRegister(register, value)

    def end_program(self) -> None:
        """Stops the program. Disconnecting alone would leave it running."""
        with _link():
            self._control.stopScript()

    def end_paused_program(self) -> None:
        """It reads no command, and would go back to its last target if it were resumed."""
        if self._has_dashboard:
            with _link(), _dashboard(self._host) as dashboard:
                dashboard.stop()

    def close(self) -> None:
        """Disconnects."""
        for interface in (self._outputs, self._control):
            with contextlib.suppress(RuntimeError):  # the link is gone already
                interface.disconnect()

    def _switch(self, output: int, high: bool) -> None:
        bank, index = divmod(output, 8)
        with _link():
            getattr(self._outputs, f"set{BANKS[bank].title()}DigitalOut")(index, high)


@contextlib.contextmanager
def _dashboard(host: str) -> Iterator[Any]:
    dashboard = from_extra("dashboard_client").DashboardClient(host)
    dashboard.connect()
    try:
        yield dashboard
    finally:
        dashboard.disconnect()


@contextlib.contextmanager
def _refusal(host: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise RobotError(
            f"The robot at {host} refuses control: {str(error).strip().rstrip('.!')}. Switch it to "
            "remote control, and close any other program or fieldbus that holds its registers."
        ) from None


@contextlib.contextmanager
def _link() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise StopError("link", f"the link to the robot is lost: {error}") from None
