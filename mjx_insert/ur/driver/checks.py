"""The checks before a robot may move: confirmation, software, wiring and state."""

import ipaddress
import itertools
import math
import sys
import threading
from collections.abc import Sequence

from mjx_insert.cell.workcell import Workcell
from mjx_insert.errors import InputError, RobotError, StopError
from mjx_insert.robot.description import BUILT_IN_ROBOTS
from mjx_insert.ur import protocol
from mjx_insert.ur.clearance import slot_at
from mjx_insert.ur.installation import Installation
from mjx_insert.ur.requirements import ticks_in_step
from mjx_insert.ur.stream import RobotState

FULL_SPEED = 0.98  # the least `RobotState.speed_fraction` that counts as full speed
MAX_COUNT_RATE = 4 * 40_000  # counts/s: a UR decodes pulses of 40 kHz, with four counts in each

# For each major version of PolyScope, the oldest minor version that reports the payload and accepts
# a script.
_OLDEST = {3: 11, 5: 6, 10: 10}
_OLDEST_FOR_TORQUES = {5: 26, 10: 12}  # before these, ur_rtde drops the call and reports success
_SAFETY_MODES = {
    3: "a protective stop",
    4: "recovery mode",
    5: "a safeguard stop",
    6: "an emergency stop",
    7: "an emergency stop",
    8: "a violation",
    9: "a fault",
}


def is_loopback(host: str) -> bool:
    """Return whether a host is a loopback address or "localhost". No other name is resolved."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def needs_confirmation(host: str, yes: bool) -> bool:
    """Return whether the user must confirm the motion of the robot at this host.

    Raises:
        InputError: If the host cannot be driven, or there is no terminal on which to ask.
    """
    if not host.strip():
        raise InputError("The robot's address is empty. There is no default: give its host.")
    if host.replace("localhost", "127.0.0.1") in protocol.IN_PROCESS_HOSTS:
        raise InputError(
            "The simulator runs in this process, and ur_rtde would block it while it connects. "
            "Start it as `mjx-insert simulate`, or drive it from another process."
        )
    if yes or is_loopback(host):
        return False
    if not (sys.stdin and sys.stdin.isatty()):
        raise InputError(
            f"{host} may be a real arm, and there is no terminal to confirm its motion. Make sure "
            "that the cell is clear, and set the option `yes`."
        )
    return True


def confirm(question: str, interrupt: threading.Event) -> None:
    """Ask a question on the terminal, and raise `InputError` unless the user types yes."""
    print(f"{question} Type yes to go on: ", end="", file=sys.stderr, flush=True)
    typed: list[str] = []
    reader = threading.Thread(target=lambda: typed.append(sys.stdin.readline()), daemon=True)
    reader.start()
    while reader.is_alive():
        check_interrupt(interrupt)
        reader.join(0.05)
    if "".join(typed).strip().lower() != "yes":
        raise InputError("Not confirmed. Nothing has moved.")


def check_interrupt(interrupt: threading.Event) -> None:
    """Raise `StopError` if the event is set."""
    if interrupt.is_set():
        raise StopError("interrupt", "it was interrupted")


def check_software(workcell: Workcell, version: protocol.Version, model: str | None) -> None:
    """Raise `InputError` if this model of robot or its PolyScope cannot run the cell."""
    major, minor = version
    wanted = workcell.robot.model
    if minor < _OLDEST.get(major, math.inf):
        raise RobotError(f"PolyScope {major}.{minor} is not supported. Use 3.11, 5.6 or 10.10 on.")
    if not workcell.servo and minor < _OLDEST_FOR_TORQUES.get(major, math.inf):
        raise RobotError(
            f"The cell sends torques, which PolyScope {major}.{minor} would ignore: they need 5.26 "
            'or 10.12. Update the robot, or set robot.interface = "position" and train again.'
        )
    if model and wanted in BUILT_IN_ROBOTS and model != wanted:
        raise RobotError(f"The robot is a {model}, and the cell's robot.model is {wanted}.")
    ticks_in_step(workcell, protocol.tick_period(version))


def check_wiring(workcell: Workcell, installation: Installation, version: protocol.Version) -> None:
    """Raise `InputError` if two signals share a pin, or this robot cannot decode the encoder."""
    inputs = [("ready_input", installation.ready_input), ("reset_input", installation.reset_input)]
    outputs = [
        ("gripper_output", installation.gripper_output),
        ("belt_output", installation.belt_output),
    ]
    if workcell.tray:
        inputs.append(("tray_input", installation.tray_input))
        outputs.append(("tray_output", installation.tray_output))
    if installation.decoder is not None and workcell.belt.velocities.any():
        _check_decoder(workcell, installation, version)
        inputs += [("encoder_inputs", pin) for pin in installation.encoder_pins(version)]
    _check_distinct("Input", inputs)
    _check_distinct("Output", outputs)


def _check_distinct(kind: str, pins: Sequence[tuple[str, int | None]]) -> None:
    """Raise `InputError` if two of these options name the same pin."""
    for (first, pin), (second, other) in itertools.combinations(pins, 2):
        if pin is not None and pin == other:
            raise InputError(
                f"{kind} {pin} is wired both as {first} and as {second}. Move one of them, and "
                "set its option."
            )


def _check_decoder(
    workcell: Workcell, installation: Installation, version: protocol.Version
) -> None:
    """Raise `InputError` if this robot cannot decode the belt's encoder as it is wired."""
    pins = installation.encoder_pins(version)
    fast = protocol.fast_inputs(version)
    if len(set(pins) & set(fast)) != 2:
        raise InputError(
            f"This robot decodes an encoder on two of its inputs {fast[0]} to {fast[-1]}, and "
            f"the option encoder_inputs gives {pins[0]} and {pins[1]}."
        )
    _, fastest = workcell.belt.speeds
    top_speed = 1000 * fastest
    if top_speed * abs(installation.counts_per_mm) > MAX_COUNT_RATE:
        raise InputError(
            f"At {top_speed:.0f} mm/s the encoder's pulses pass the 40 kHz that the robot can "
            f"decode. Use one with at most {MAX_COUNT_RATE / top_speed:.0f} counts per millimetre."
        )


def safety_problem(state: RobotState) -> str | None:
    """Describe what keeps the robot from moving, or return None if nothing does."""
    if state.safety_mode not in (protocol.NORMAL, protocol.REDUCED):
        mode = _SAFETY_MODES.get(state.safety_mode, f"safety mode {state.safety_mode}")
        return f"the robot is in {mode}"
    return None if state.robot_mode == protocol.RUNNING else "the robot's motors are not on"


def check_state(workcell: Workcell, state: RobotState) -> None:
    """Raise `RobotError` unless the robot is ready to move."""
    if problem := safety_problem(state):
        raise RobotError(f"Cannot begin: {problem}. See to that at the pendant.")
    if state.runtime_state != protocol.STOPPED:
        raise RobotError("A program is playing or paused on the robot. Stop it at the pendant.")
    if not state.slider >= FULL_SPEED:
        raise RobotError(
            f"The speed slider is at {state.slider:.0%}, which stretches the controller's time. "
            "Set it to 100%. For a slow run, set the option `slow`."
        )
    _check_payload(workcell, state.payload)


def check_empty_gripper(workcell: Workcell, installation: Installation, state: RobotState) -> None:
    """Raise `RobotError` if the gripper may hold a bottle for which no pocket is known to be free.

    A cell without a tray begins with a bottle at home, so it always passes.
    """
    is_closed = installation.is_gripper_closed(state.outputs)
    if workcell.tray and is_closed and slot_at(workcell, state.setpoint) is None:
        raise RobotError(
            "The gripper is closed and may hold a bottle, and no slot is known to be empty. Take "
            f"any bottle out, and open the gripper by output {installation.gripper_output} at the "
            "pendant."
        )


def _check_payload(workcell: Workcell, payload: float) -> None:
    """Raise `RobotError` unless a payload in kg is the tool's, with its bottle or without."""
    loaded = workcell.gripper.mass + workcell.bottle.mass
    tolerance = 0.02 + 0.05 * loaded
    if not workcell.gripper.mass - tolerance <= payload <= loaded + tolerance:
        raise RobotError(
            f"The robot's payload is {payload:g} kg, and the tool and the bottle weigh {loaded:g}. "
            "Set the payload at the pendant, or correct tool.mass_kg and train again."
        )
