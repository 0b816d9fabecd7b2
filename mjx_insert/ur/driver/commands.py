"""Every command that is sent to the robot, through the unmodified package ur-rtde."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from mjx_insert.errors import RobotError, StopError
from mjx_insert.storage.files import SCRATCH, writing
from mjx_insert.ur import protocol
from mjx_insert.ur.installation import Installation
from mjx_insert.ur.motions import BRAKING
from mjx_insert.ur.requirements import import_extra
from mjx_insert.ur.tool import Joints

# Without its flag to upload, ur_rtde cannot start the program again when it reconnects by itself.
_NO_WAIT = 16
_POLYSCOPE_X = 10, 0  # which has no dashboard server


class _Dashboard(Protocol):
    """The calls of ur_rtde's dashboard client that the driver makes."""

    def getRobotModel(self) -> str: ...

    def stop(self) -> None: ...


def robot_model(host: str, version: protocol.Version) -> str | None:
    """Return the robot's model, spelt as in `robot.model`, or None if no dashboard reports it."""
    if version >= _POLYSCOPE_X or version < (3, 12):
        return None
    with _reporting_refusal(host), _dashboard(host) as dashboard:
        name = dashboard.getRobotModel().strip().lower().removesuffix("e")
    return name if protocol.is_cb3(version) else f"{name}e"


def stock_script(host: str, version: protocol.Version) -> str:
    """Return the body of ur_rtde's control script for this version. It opens no connection."""
    return import_extra("script_client").ScriptClient(host, *version).getScript()


class CommandInterface:
    """The connection that starts a control script on the robot, and sends it commands.

    Each command raises `StopError` if the link is lost.

    Raises:
        RobotError: If the robot refuses control.
    """

    def __init__(
        self, host: str, version: protocol.Version, installation: Installation, script: str
    ) -> None:
        self._installation = installation
        self._tick = protocol.tick_period(version)
        self._host = host
        self._has_dashboard = version < _POLYSCOPE_X
        with _reporting_refusal(host):
            self._outputs = import_extra("rtde_io").RTDEIOInterface(host)
            # An input keeps the value that an earlier run left in it.
            self._outputs.setInputIntRegister(protocol.PAYLOAD_REGISTER, protocol.KEEP_PAYLOAD)
            self._control = import_extra("rtde_control").RTDEControlInterface(host, -1.0, _NO_WAIT)
            with tempfile.TemporaryDirectory(prefix=SCRATCH) as folder:
                file = Path(folder) / "control.script"
                with writing(file):
                    file.write_text(script)
                self._control.setCustomScriptFile(str(file))

    @property
    def playing(self) -> bool:
        """Whether ur_rtde has seen the program start. Until then ur_rtde drops every command."""
        return self._control.isProgramRunning()

    def arm_watchdog(self) -> bool:
        """Have the robot stop its program if commands cease, and return whether it agreed."""
        with _reporting_lost_link():
            return self._control.setWatchdog(1 / self._installation.watchdog_time)

    def servo(self, targets: Joints, time: float) -> None:
        """Send joint targets in radians, in reply to the state whose timestamp is `time` in s."""
        lookahead = self._installation.lookahead_ms / 1000
        gain = self._installation.gain
        # servoJ ignores its speed argument, so we use that argument for the tick's number.
        serial = protocol.tick_number(time, self._tick) % protocol.SERIALS / protocol.SERIALS
        with _reporting_lost_link():
            self._control.servoJ(targets.tolist(), serial, 0.0, self._tick, lookahead, gain)

    def send_torque(self, torque: Joints) -> None:
        """Send torques in N m for one tick. The robot adds gravity and friction compensation."""
        with _reporting_lost_link():
            self._control.directTorque(torque.tolist())

    def kick_watchdog(self) -> None:
        """Feed the watchdog, and leave the arm to the robot's own position control."""
        with _reporting_lost_link():
            self._control.kickWatchdog()

    def end_servo(self) -> None:
        """End the stream of joint targets. This blocks for a few ticks."""
        with _reporting_lost_link():
            self._control.servoStop()

    def end_torques(self) -> None:
        """Hand the arm back to position control with `stopj`. It blocks until the arm rests."""
        with _reporting_lost_link():
            self._control.stopJ(BRAKING, False)

    def set_gripper(self, closed: bool) -> None:
        """Switch the gripper's output."""
        wiring = self._installation
        self._set_digital_output(wiring.gripper_output, closed != wiring.gripper_inverted)

    def run_belt(self, running: bool) -> None:
        """Switch the output that lets the belt run."""
        self._set_digital_output(self._installation.belt_output, running)

    def request_tray(self, wanted: bool) -> None:
        """Switch the output that asks for a full tray."""
        self._set_digital_output(self._installation.tray_output, wanted)

    def set_payload(self, holding: bool) -> None:
        """Have the script set the payload to the tool, with the bottle or without it."""
        self.write_register(
            protocol.PAYLOAD_REGISTER, protocol.HOLDING if holding else protocol.EMPTY
        )

    def write_register(self, register: int, value: int) -> None:
        """Write an integer input register."""
        with _reporting_lost_link():
            self._outputs.setInputIntRegister(register, value)

    def end_program(self) -> None:
        """Stop the program. Disconnecting alone would leave it running."""
        with _reporting_lost_link():
            self._control.stopScript()

    def end_paused_program(self) -> None:
        """Stop a paused program through the dashboard, if the robot has one.

        A paused program reads no command, and would go back to its last target if it were resumed.
        """
        if self._has_dashboard:
            with _reporting_lost_link(), _dashboard(self._host) as dashboard:
                dashboard.stop()

    def close(self) -> None:
        """Disconnect from the robot."""
        for interface in (self._outputs, self._control):
            with contextlib.suppress(RuntimeError):  # the link is gone already
                interface.disconnect()

    def _set_digital_output(self, output: int, high: bool) -> None:
        bank, index = divmod(output, protocol.BANK_SIZE)
        setter = getattr(self._outputs, f"set{protocol.OUTPUT_BANKS[bank].title()}DigitalOut")
        with _reporting_lost_link():
            setter(index, high)


@contextlib.contextmanager
def _dashboard(host: str) -> Iterator[_Dashboard]:
    """Yield a connected client of the robot's dashboard."""
    dashboard = import_extra("dashboard_client").DashboardClient(host)
    dashboard.connect()
    try:
        yield dashboard
    finally:
        dashboard.disconnect()


@contextlib.contextmanager
def _reporting_refusal(host: str) -> Iterator[None]:
    """Turn an error of ur_rtde while it connects into a `RobotError`."""
    try:
        yield
    except RuntimeError as error:
        raise RobotError(
            f"The robot at {host} refuses control: {str(error).strip().rstrip('.!')}. Switch it to "
            "remote control, and close any other program or fieldbus that holds its registers."
        ) from None


@contextlib.contextmanager
def _reporting_lost_link() -> Iterator[None]:
    """Turn an error of ur_rtde during a command into a `StopError`."""
    try:
        yield
    except RuntimeError as error:
        raise StopError("link", f"the link to the robot is lost: {error}") from None
