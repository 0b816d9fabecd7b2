"""The fitted model that `robot.actuator` names, and the arm that it makes of the cell's."""

import functools
from pathlib import Path

import mujoco

from mjx_insert.cell.files import Bundle, find_file, read_bytes
from mjx_insert.cell.schema import Cell, Robot
from mjx_insert.errors import CellError, InputError
from mjx_insert.motors.model import MAX_BYTES, MODEL, ActuatorModel, from_bytes


def with_actuator_file(cell: Cell, folder: Path) -> Robot:
    """The cell's robot with its fitted model read in and checked. The path is from `folder`."""
    if (name := cell.robot.actuator) is None:
        return cell.robot
    origin = name.origin if isinstance(name, Bundle) else name
    try:
        bundle = name if isinstance(name, Bundle) else _read(name, folder)
        _check(_parse(bundle.contents[MODEL]), cell)
    except InputError as error:
        raise CellError(f'robot.actuator = "{origin}": {error}') from None
    return cell.robot.model_copy(update={"actuator": bundle})


def fitted_actuator(cell: Cell) -> ActuatorModel | None:
    """The cell's fitted model, if it names one."""
    bundle = with_actuator_file(cell, Path()).actuator
    return _parse(bundle.contents[MODEL]) if isinstance(bundle, Bundle) else None


def apply_drive(spec: mujoco.MjSpec, model: ActuatorModel) -> None:
    """Gives the joints the fitted rotors and damping. The rest is in the torque that it returns."""
    drive = model.motor.drive
    for joint, armature, viscous in zip(spec.joints, drive.armature, drive.viscous, strict=False):
        joint.armature, joint.damping[0], joint.frictionloss = armature, viscous, 0
    # The limits are on the commands, and a strong motor gives more.
    spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_CLAMPCTRL


def _read(name: str, folder: Path) -> Bundle:
    if file := find_file(f"{name}/{MODEL}", folder) or find_file(name, folder):
        return Bundle.of(MODEL, {MODEL: read_bytes(file, MAX_BYTES)}, name)
    raise CellError(
        f"there is no fitted model in {folder / name}. Give the folder that `mjx-insert actuator "
        "fit --commands` wrote, relative to the cell file."
    )


@functools.lru_cache(maxsize=2)
def _parse(content: bytes) -> ActuatorModel:
    return from_bytes(content, Path(MODEL))


def _check(model: ActuatorModel, cell: Cell) -> None:
    if model.source != "command":
        raise CellError(
            f"it is driven by a recorded {model.source}, so it cannot simulate a controller's "
            "torques. Log those as cmd0..., and fit with --commands."
        )
    if (joints := len(model.motor.drive.gain)) != len(cell.home):
        raise CellError(
            f"it is for {joints} joints, and robot.home_deg has {len(cell.home)}. "
            "Fit one to this arm."
        )
    if abs(model.step - cell.control_step) > 1e-9:
        raise CellError(
            f"its frames are {1000 * model.step:g} ms apart, and motion.step_ms = "
            f"{cell.motion.step_ms:g}. Log commands at the controller's rate, and fit with "
            "--step-ms."
        )
    if model.flipped:
        raise CellError(
            f"its commands have a flipped sign on joints {model.flipped}. "
            "Negate them, and fit again."
        )
