"""Reading the fitted actuator model that `robot.actuator` names, and checking it against a cell."""

import functools
import logging
from pathlib import Path

from mjx_insert.actuator.model.fitted import MODEL_FILE, ActuatorModel, from_bytes
from mjx_insert.cell.file.schema import Cell
from mjx_insert.errors import CellError
from mjx_insert.storage.archives import MODEL_ARCHIVE
from mjx_insert.storage.sources import Bundle, find_file, naming, read_bytes

_FIT_COMMAND = "`mjx-insert actuator fit --commands`"

_logger = logging.getLogger(__name__)


def read_actuator(cell: Cell, path: str, folder: Path) -> Bundle:
    """Read the fitted model at a path relative to `folder`, and check that it suits the cell.

    A path that is a `Bundle` already is only checked.

    Raises:
        CellError: If there is no such model, or it cannot simulate the cell's commands.
    """
    with naming("robot.actuator", path):
        bundle = path if isinstance(path, Bundle) else _read_bundle(path, folder)
        model = _parse(bundle.contents[MODEL_FILE])
        _check_suits_cell(model, cell)
    ignored = _ignored_keys(model, cell)
    # The warning is given once, when the file is first read.
    if ignored and not isinstance(path, Bundle):
        keys = " and ".join(ignored)
        _logger.warning("robot.actuator has a fitted servo, which replaces %s.", keys)
    return bundle


def fitted_actuator(path: str | None) -> ActuatorModel | None:
    """Return the model in a result of `read_actuator`, or None if the cell has no such model."""
    return _parse(path.contents[MODEL_FILE]) if isinstance(path, Bundle) else None


def _read_bundle(path: str, folder: Path) -> Bundle:
    """Read a model's archive, given its own path or its folder's."""
    if file := find_file(f"{path}/{MODEL_FILE}", folder) or find_file(path, folder):
        return Bundle.of(MODEL_FILE, {MODEL_FILE: read_bytes(file, MODEL_ARCHIVE.max_bytes)}, path)
    raise CellError(
        f"there is no fitted model in {folder / path}. Give the folder that {_FIT_COMMAND} wrote, "
        "relative to the cell file."
    )


@functools.lru_cache(maxsize=2)
def _parse(content: bytes) -> ActuatorModel:
    return from_bytes(content, Path(MODEL_FILE))


def _ignored_keys(model: ActuatorModel, cell: Cell) -> list[str]:
    """Return the keys that the cell sets, but that the fitted model overrides."""
    has_own_timing = model.source == "goal" and not model.set_points
    servo_keys = cell.servo.model_fields_set if cell.servo else set()
    is_ignored = {
        "servo.bandwidth_hz": "bandwidth_hz" in servo_keys,
        "servo.lag_ms": has_own_timing and "lag_ms" in servo_keys,
        "imperfections.delay_ms": has_own_timing and cell.imperfections.delay_ms,
        "imperfections.delay_steps": has_own_timing and cell.imperfections.delay_steps,
    }
    return [key for key, ignored in is_ignored.items() if ignored]


def _check_suits_cell(model: ActuatorModel, cell: Cell) -> None:
    """Raise `CellError` unless the model has the cell's command type, joints and control step."""
    interface = cell.robot.interface
    if interface == "position":
        source = "goal"
        commands = "joint targets"
        columns = "goal0... or RTDE's target_q"
    else:
        source = "command"
        commands = "torques"
        columns = "cmd0..."
    if model.source == source and "stiffness" in model.channels:
        raise CellError("it reads a servo's stiffness, which a cell lacks. Fit it without that.")
    if model.channels != [source]:
        raise CellError(
            f"it reads a recorded {' and '.join(model.channels)}, so it cannot simulate the "
            f'{commands} of robot.interface = "{interface}". Log those as {columns}, and fit with '
            f"{_FIT_COMMAND}."
        )
    if source == "goal" and not model.motor.drive.servo:
        raise CellError(f"it has no servo loop. Fit it again with {_FIT_COMMAND}.")
    joints = len(model.motor.drive.gain)
    if joints != len(cell.home):
        raise CellError(
            f"it is for {joints} joints, and robot.home_deg has {len(cell.home)}. "
            "Fit one to this arm."
        )
    if abs(model.step - cell.control_step) > 1e-9:
        raise CellError(
            f"its frames are {1000 * model.step:g} ms apart, and motion.step_ms = "
            f"{cell.motion.step_ms:g}. Log commands at the controller's rate, and fit with "
            f"`mjx-insert actuator fit --commands --step-ms {cell.motion.step_ms:g}`."
        )
    if model.flipped:
        raise CellError(
            f"its commands have a flipped sign on joints {model.flipped}. "
            "Negate them, and fit again."
        )
