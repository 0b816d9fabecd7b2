"""The fitted model that `robot.actuator` names."""

import functools
from pathlib import Path

from mjx_insert.cell.schema import Cell
from mjx_insert.errors import CellError
from mjx_insert.motors.model import MAX_BYTES, MODEL, ActuatorModel, from_bytes
from mjx_insert.storage.sources import Bundle, find_file, naming, read_bytes


def read_actuator(cell: Cell, name: str, folder: Path) -> Bundle:
    """The fitted model that a cell names, read in and checked. The path is relative to `folder`."""
    with naming("robot.actuator", name):
        bundle = name if isinstance(name, Bundle) else _read(name, folder)
        _check(_parse(bundle.contents[MODEL]), cell)
    return bundle


def fitted_actuator(name: str | None) -> ActuatorModel | None:
    """The model in what `read_actuator` gave, if the cell has one."""
    return _parse(name.contents[MODEL]) if isinstance(name, Bundle) else None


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
