"""Scores a controller ever further past what it was trained on, to find where it stops working."""

import math
import os
from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from mjx_insert.cell.actuator import fitted_actuator
from mjx_insert.cell.schema import Cell
from mjx_insert.cell.tables import MAX_DELAY_STEPS, ConveyorTable, ServoTable
from mjx_insert.errors import InputError
from mjx_insert.insertion.evaluation.scoring import THREADS, score_controller
from mjx_insert.insertion.evaluation.verdicts import keep_sweep_point, read_run
from mjx_insert.storage import runs
from mjx_insert.storage.formats import SweepPoint, SweepRecord

MAX_VALUES = 50
SWEEP_EPISODES = 200
BELT, DELAY, LAG = "speed_mm_s", "delay_ms", "lag_ms"

# For each quantity: a usual size, for a cell that has none of it, and the largest to sweep.
_SCALES = {
    "torque_gain": (0.05, 0.9),
    "joint_friction": (0.005, 0.5),
    "payload_kg": (0.05, 5),
    "delay_steps": (1, MAX_DELAY_STEPS),
    "joint_speed_noise_deg_s": (1, 100),
    "target_noise_mm": (0.2, 20),
    "target_speed_noise_mm_s": (5, 1000),
    "target_offset_mm": (0.25, 50),
    "armature": (0.1, 0.9),
    "stiffness": (0.1, 0.9),
    DELAY: (5, 200),
    "target_yaw_noise_deg": (0.2, 10),
    "grasp_offset_mm": (0.2, 20),
    BELT: (50, 3000),
    "acceleration_mm_s2": (50, 5000),
    "ripple": (0.02, 0.5),
    LAG: (30, 300),
    "bandwidth_hz": (12, 60),
    "dropout": (0.1, 0.95),
    "rate_hz": (30, 10_000),
}
_TABLES = {
    BELT: "conveyor",
    "acceleration_mm_s2": "conveyor",
    "ripple": "conveyor",
    LAG: "servo",
    "bandwidth_hz": "servo",
    "dropout": "camera",
    "rate_hz": "camera",
}
_LEAST = {"bandwidth_hz": 2, "rate_hz": 0.1}  # of those that do harm by being small
_EXACT = (BELT, DELAY, LAG)  # ranges, which a sweep narrows to one value
_MULTIPLES = np.array([0, 1, 2, 3, 5, 8, 16])
_RANGE_MULTIPLES = np.array([0, 0.5, 1, 1.25, 1.5, 2, 3])
_SHARES = np.array([0.125, 0.25, 0.5, 0.75, 1, 1.5])


def sweep(
    run: str | os.PathLike[str],
    name: str,
    values: Sequence[float] | None = None,
    *,
    episodes: int = SWEEP_EPISODES,
    seed: int = 0,
) -> dict[str, Any]:
    """Scores a run at each value of one quantity, with all else as the cell has it.

    Args:
        run: a run folder or a preset.
        name: a key of `[imperfections]`, or one of "speed_mm_s", "acceleration_mm_s2", "ripple",
            "lag_ms", "bandwidth_hz", "rate_hz" and "dropout". A speed, a delay or a lag is then
            exactly each value.
        values: in the key's unit. By default, they go well past the trained range.
        episodes: how many at each value. Every value meets the same ones.
        seed: chooses them.

    Returns:
        The document that `evaluate --sweep --json` prints.
    """
    return measure_sweep(run, name, values, episodes=episodes, seed=seed).model_dump()


def measure_sweep(
    run: str | os.PathLike[str],
    name: str,
    values: Sequence[float] | None = None,
    *,
    episodes: int = SWEEP_EPISODES,
    seed: int = 0,
) -> SweepRecord:
    """Return the result of `sweep` as the model in which it is stored."""
    name = _known(name)
    loaded = read_run(run)
    cell = loaded.cell
    _check_applies(cell, name)
    low, high = _trained_range(cell, name)
    points = []
    for value in _default_values(name, high) if values is None else _checked(name, values):
        changed = _with_value(cell, name, value)
        score = score_controller(
            changed, loaded.controller, episodes=episodes, seed=seed, threads=THREADS
        )
        if low <= value <= high:
            keep_sweep_point(loaded, score, f"{name} = {value:g}")
        evaluation = dict(score.evaluation(advice=False))
        points.append(SweepPoint(value=value, trained=low <= value <= high, **evaluation))
    return _record(name, [low, high], points).model_copy(update=loaded.digests)


def _record(name: str, trained: list[float], points: list[SweepPoint]) -> SweepRecord:
    low, high = trained
    failed = [point.value for point in points if not point.passed]
    return SweepRecord(
        name=name,
        trained=trained,
        passed=all(point.passed for point in points if point.trained),
        fails_from=min((value for value in failed if value > high), default=None),
        fails_below=max((value for value in failed if value < low), default=None),
        points=points,
    )


def quantities_of(cell: Cell) -> list[str]:
    """What a cell was trained with some of."""
    given = (name for name in _SCALES if np.any(getattr(_table(cell, name), name, 0)))
    return [name for name in given if not _lack(cell, name)]


def keep_sweep(folder: Path, new: SweepRecord) -> Path | None:
    """Adds a sweep to those for the run's report, unless the run is a preset or read-only.

    Of two measurements at one value, that on more episodes stays. A damaged file is replaced, and
    so is one that was measured with other weights or another cell.
    """
    if not runs.is_writable(folder):
        return None
    digests = new.model_dump(include={"controller_sha256", "cell_sha256"})
    earlier = SweepRecord.read_if_intact(folder, _file_name(new.name))
    points = new.points
    if earlier and earlier.model_dump(include=set(digests)) == digests:
        points = earlier.points + points
    by_value = {point.value: point for point in sorted(points, key=attrgetter("episodes"))}
    merged = _record(new.name, new.trained, sorted(by_value.values(), key=attrgetter("value")))
    merged.model_copy(update=digests).write(folder, _file_name(new.name))
    return folder / _file_name(new.name)


def kept_sweeps(folder: Path) -> dict[str, SweepRecord]:
    """What `keep_sweep` stored, by name."""
    kept = [name for name in _SCALES if (folder / _file_name(name)).is_file()]
    return {name: SweepRecord.read(folder, _file_name(name)) for name in kept}


def _file_name(name: str) -> str:
    return SweepRecord.file.name.format(quantity=name)


def _known(name: str) -> str:
    key = name.rpartition(".")[2].replace("-", "_")
    key = BELT if key in ("belt_speed", "belt_speed_mm_s") else key
    if key not in _SCALES:
        raise InputError(f"{name!r} cannot be swept. Choose one of: {', '.join(_SCALES)}.")
    return key


def _check_applies(cell: Cell, name: str) -> None:
    if reason := _lack(cell, name):
        raise InputError(f"{name} cannot be swept, since this cell has {reason}. Choose another.")


def _lack(cell: Cell, name: str) -> Any:
    """Why a quantity has no effect in this cell, if it has none."""
    lacks = {
        **dict.fromkeys((LAG, "bandwidth_hz"), cell.robot.interface != "position" and "no servo"),
        **dict.fromkeys(("dropout", "rate_hz"), not cell.camera and "no [camera]"),
        "stiffness": not any(cell.robot.stiffness_nm_rad or ()) and "no robot.stiffness_nm_rad",
        "target_yaw_noise_deg": not cell.yaw_range_deg and "no socket.yaw_deg",
        "delay_steps": cell.imperfections.delay_ms and "delay_ms in its place",
    }
    if (model := fitted_actuator(cell.robot.actuator)) and model.source == "command":
        lacks[DELAY] = "a fitted actuator, which takes delay_steps"
    elif model:
        timing = [] if model.set_points else [DELAY, LAG, "delay_steps"]
        lacks |= dict.fromkeys(["bandwidth_hz", *timing], "a fitted actuator, which sets that")
    return lacks.get(name)


def _table(cell: Cell, name: str) -> Any:
    """The table that holds a key. A cell that has none is given one that changes nothing."""
    level = (1, 0, 0) if cell.robot.mount == "wall" else (0, 1, 0)
    blank = {"conveyor": ConveyorTable(direction=level, speed_mm_s=(0, 0))}
    servo = {"servo": ServoTable()} if cell.robot.interface == "position" else {}
    title = _TABLES.get(name, "imperfections")
    return getattr(cell, title) or (blank | servo).get(title)


def _trained_range(cell: Cell, name: str) -> tuple[float, float]:
    size = getattr(_table(cell, name), name, 0) or 0
    if name == DELAY and not size:
        return (cell.imperfections.delay_steps * cell.motion.step_ms,) * 2
    fixed = name in ("delay_steps", *_LEAST)  # the others are bounds of a draw
    return size if isinstance(size, tuple) else (size if fixed else 0, size)


def _default_values(name: str, trained: float) -> list[float]:
    usual, largest = _SCALES[name]
    values = (_RANGE_MULTIPLES if name in _EXACT else _MULTIPLES) * (trained or usual)
    if name == "delay_steps":
        values = np.maximum(trained + np.arange(-1, 5), 0)
    if name in _LEAST:
        values = np.maximum(_SHARES * trained, _LEAST[name])
    return _checked(name, [float(f"{min(value, largest):.6g}") for value in values])


def _checked(name: str, values: Sequence[float]) -> list[float]:
    whole, least, largest = name == "delay_steps", _LEAST.get(name, 0), _SCALES[name][1]
    if not 1 <= len(values) <= MAX_VALUES:
        raise InputError(f"Give from 1 to {MAX_VALUES} values to sweep, not {len(values)}.")
    for value in values:
        if not least <= value <= largest or (whole and value != math.floor(value)):
            raise InputError(
                f"{name} cannot be {value:g}. Give {'whole ' * whole}numbers "
                f"from {least:g} to {largest:g}."
            )
    return sorted(set(map(int if whole else float, values)))


def _with_value(cell: Cell, name: str, value: float) -> Cell:
    """Unchecked, since a sweep is meant to leave what is feasible."""
    keys = {name: (value, value) if name in _EXACT else value}
    table = _table(cell, name).model_copy(
        update=keys | ({"delay_steps": 0} if name == DELAY else {})
    )
    return cell.model_copy(update={_TABLES.get(name, "imperfections"): table})
