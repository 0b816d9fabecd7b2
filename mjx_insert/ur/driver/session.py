"""A session with a robot: its inspection, the start of our program, and a safe end in any case."""

import contextlib
import threading
from collections.abc import Iterator

from mjx_insert.cell.workcell import Workcell
from mjx_insert.errors import StopError
from mjx_insert.ur import protocol
from mjx_insert.ur.driver import checks
from mjx_insert.ur.driver.commands import CommandInterface, robot_model, stock_script
from mjx_insert.ur.driver.loop import LINK_FAILURES, ControlLoop
from mjx_insert.ur.driver.script import control_script
from mjx_insert.ur.homing import plan_homing
from mjx_insert.ur.installation import Installation
from mjx_insert.ur.motions import Motion
from mjx_insert.ur.stream import CONNECT_TIME, RobotState, StateStream


def inspect_robot(workcell: Workcell, host: str, installation: Installation) -> RobotState:
    """Return the robot's state, without sending it any command.

    Raises:
        InputError: Unless the robot suits the cell and is ready.
    """
    with _open_stream(workcell, host, installation) as stream:
        checks.check_software(workcell, stream.version, robot_model(host, stream.version))
        checks.check_wiring(workcell, installation, stream.version)
        state = stream.read(CONNECT_TIME)
        checks.check_state(workcell, state)
        plan_homing(workcell, state.setpoint, stream.tick)
    return state


@contextlib.contextmanager
def control_session(
    workcell: Workcell,
    host: str,
    installation: Installation,
    interrupt: threading.Event,
    after_reset: bool = False,
) -> Iterator[tuple[ControlLoop, Motion]]:
    """Start the program on a robot that passed `inspect_robot`. Yield its loop and homing motion.

    However the block ends, the belt's output drops, the arm brakes and the program is stopped.
    `after_reset` is as for `plan_homing`.
    """
    with _open_stream(workcell, host, installation) as stream:
        # Someone may have moved the arm while its motion was being confirmed.
        state = stream.read(CONNECT_TIME)
        checks.check_state(workcell, state)
        homing = plan_homing(workcell, state.setpoint, stream.tick, after_reset)
        stock = stock_script(host, stream.version)
        script = control_script(stock, stream.version, workcell, installation, state)
        checks.check_interrupt(interrupt)
        commands = CommandInterface(host, stream.version, installation, script)
        loop = ControlLoop(workcell, stream, commands, installation)
        cause = None
        try:
            loop.begin()
            yield loop, homing
        except StopError as stop:
            cause = stop.cause
            raise
        finally:
            if lost := _finish(workcell, loop, cause):
                raise lost


def _open_stream(
    workcell: Workcell, host: str, installation: Installation
) -> contextlib.closing[StateStream]:
    count = installation.count_field if workcell.belt.velocities.any() else None
    return contextlib.closing(StateStream(host, count))


def _finish(workcell: Workcell, loop: ControlLoop, cause: str | None) -> StopError | None:
    """Halt the arm, end the program and disconnect, after a stop for `cause` or a normal end.

    Return the `StopError` if the link fails during the halt, and otherwise None. Without a link no
    command is sent to the arm, so the robot's watchdog ends the program.
    """
    lost = None
    if cause == "stale":  # commands may still get through, and stopping the belt is always safe
        with contextlib.suppress(StopError):
            loop.commands.run_belt(False)
    if cause not in LINK_FAILURES:
        try:
            loop.halt()
        except StopError as stop:
            cause = stop.cause
            lost = stop
    if cause in LINK_FAILURES:
        # ur_rtde now reconnects without end, and may crash: do not wait for it.
        threading.Thread(target=loop.commands.close, daemon=True).start()
        return lost
    if loop.state.runtime_state not in (protocol.PLAYING, protocol.STOPPED):
        with contextlib.suppress(StopError):
            loop.commands.end_paused_program()
    if workcell.tray:
        with contextlib.suppress(StopError):
            loop.commands.request_tray(False)
    loop.commands.close()
    return None
