"""The fitted model that `robot.actuator` names."""

import functools
import logging
from pathlib import Path

from mjx_insert.actuator.model.model import MODEL, ActuatorModel, from_bytes
from mjx_insert.cell.schema import Cell
from mjx_insert.errors import CellError
from mjx_insert.storage.archives import MODEL_ARCHIVE
from mjx_insert.storage.sources import Bundle, find_file, naming, read_bytes

_logger = logging.getLogger(__name__)


def read_actuator(cell: Cell, name: str, folder: Path) -> Bundle:
    """The fitted model that a cell names, read in and checked. The path is relative to `folder`."""
    with naming("robot.actuator", name):
        bundle = name if isinstance(name, Bundle) else _read(name, folder)
        _check(model := _parse(bundle.contents[MODEL]), cell)
    if bundle is not name and (keys := _replaced(model, cell)):
        _logger.warning("robot.actuator has a fitted servo, which replaces %s.", " and ".join(keys))
    return bundle


def fitted_actuator(name: str | None) -> ActuatorModel | None:
    """The model in what `read_actuator` gave, if the cell has one."""
    return _parse(name.contents[MODEL]) if isinstance(name, Bundle) else None


def _read(name: str, folder: Path) -> Bundle:
    if file := find_file(f"{name}/{MODEL}", folder) or find_file(name, folder):
        return Bundle.of(MODEL, {MODEL: read_bytes(file, MODEL_ARCHIVE.max_bytes)}, name)
    raise CellError(
        f"there is no fitted model in {folder / name}. Give the folder that `mjx-insert actuator "
        "fit --commands` wrote, relative to the cell file."
    )


@functools.lru_cache(maxsize=2)
def _parse(content: bytes) -> ActuatorModel:
    return from_bytes(content, Path(MODEL))


def _replaced(model: ActuatorModel, cell: Cell) -> list[str]:
    """The keys that the cell sets, and that have no effect beside this model."""
    sizes, own_timing = cell.imperfections, model.source == "goal" and not model.set_points
    servo = cell.servo.model_fields_set if cell.servo else set()
    given = {
        "servo.bandwidth_hz": "bandwidth_hz" in servo,
        "servo.lag_ms": own_timing and "lag_ms" in servo,
        "imperfections.delay_ms": own_timing and sizes.delay_ms,
        "imperfections.delay_steps": own_timing and sizes.delay_steps,
    }
    return [key for key, each in given.items() if each]


def _check(model: ActuatorModel, cell: Cell) -> None:
    interface = cell.robot.interface
    source, what = ("goal", "joint targets") if interface == "position" else ("command", "torques")
    if model.source == source and "stiffness" in model.channels:
        raise CellError("it reads a servo's stiffness, which a cell lacks. Fit it without that.")
    if model.channels != [source]:
        columns = "goal0... or RTDE's target_q" if source == "goal" else "cmd0..."
        raise CellError(
            f"it reads a recorded {' and '.join(model.channels)}, so it cannot simulate the {what} "
            f'of robot.interface = "{interface}". Log those as {columns}, and fit with --commands.'
        )
    if source == "goal" and not model.motor.drive.servo:
        raise CellError("it has no servo loop. Fit it again with --commands.")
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
