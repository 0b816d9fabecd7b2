"""Sweeps, which score a controller ever further past its trained range to find where it fails."""

import math
import os
from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from mjx_insert.cell.file.schema import Cell
from mjx_insert.cell.file.tables import CellTable, ConveyorTable, ServoTable
from mjx_insert.cell.randomization import (
    DISTURBANCE_PARAMETERS,
    OPTIONAL_START_PARAMETERS,
    START_PARAMETERS,
    RandomParameter,
    SweepRange,
)
from mjx_insert.cell.workcell import Workcell, make_workcell
from mjx_insert.errors import InputError
from mjx_insert.insertion.evaluation.scoring import score_workcell
from mjx_insert.insertion.evaluation.verdicts import Run, keep_sweep_point, read_run
from mjx_insert.storage import runs
from mjx_insert.storage.formats import SweepPoint, SweepRecord

MAX_VALUES = 50
"""The most values in one sweep."""
SWEEP_EPISODES = 200
"""The default number of episodes at each value."""

_SWEPT = {
    each.short_key: (each, each.sweep)
    for each in DISTURBANCE_PARAMETERS + START_PARAMETERS + OPTIONAL_START_PARAMETERS
    if each.sweep
}
_ALIASES = {"belt_speed": "speed_mm_s", "belt_speed_mm_s": "speed_mm_s"}
# The default values, as multiples of the trained one, for each kind of sweep but a count.
_MULTIPLES = {
    "bound": (0, 1, 2, 3, 5, 8, 16),
    "range": (0, 0.5, 1, 1.25, 1.5, 2, 3),
    "rate": (0.125, 0.25, 0.5, 0.75, 1, 1.5),
    "duration": (0.0625, 0.125, 0.25, 0.5, 0.75, 1, 2),
}
_COUNT_OFFSETS = range(-1, 5)


def sweep(
    run: str | os.PathLike[str],
    name: str,
    values: Sequence[float] | None = None,
    *,
    episodes: int = SWEEP_EPISODES,
    seed: int = 0,
) -> dict[str, Any]:
    """Score a run at each value of one quantity, with all else as the cell has it.

    Args:
        run: A run folder or a preset.
        name: A key of `[imperfections]`, or one of "speed_mm_s", "acceleration_mm_s2", "ripple",
            "stop_chance", "ramp_ms", "lag_ms", "bandwidth_hz", "rate_hz" and "dropout". A speed, a
            ramp, a delay or a lag is fixed at each value, instead of being drawn from a range.
        values: The values in the key's unit. By default, they go well past the trained range.
        episodes: The number of episodes at each value. Every value uses the same episodes.
        seed: The seed of those episodes.

    Returns:
        The JSON document of the sweep, with a score for each value.

    Raises:
        InputError: If the quantity is unknown or has no effect in the cell, or a value is bad.
    """
    return measure_sweep(run, name, values, episodes=episodes, seed=seed).model_dump()


def measure_sweep(
    run: Run | str | os.PathLike[str],
    name: str,
    values: Sequence[float] | None = None,
    *,
    episodes: int = SWEEP_EPISODES,
    seed: int = 0,
) -> SweepRecord:
    """Return the result of `sweep` as the model in which it is stored."""
    name = _canonical_name(name)
    loaded = run if isinstance(run, Run) else read_run(run)
    _check_applies(loaded.workcell, name)
    low, high = _trained_range(loaded.cell, name)
    if values is None:
        values = _default_values(name, low, high)
    points = []
    for value in _checked_values(name, values):
        workcell = make_workcell(_with_value(loaded.cell, name, value))
        score = score_workcell(workcell, loaded.controller, episodes=episodes, seed=seed)
        trained = low <= value <= high
        if trained:
            keep_sweep_point(loaded, score, f"{name} = {value:g}")
        evaluation = dict(score.evaluation(advice=False))
        points.append(SweepPoint(value=value, trained=trained, **evaluation))
    return _make_record(name, [low, high], points).model_copy(update=loaded.digests)


def quantities_of(workcell: Workcell) -> list[str]:
    """Return the names of the quantities that a cell was trained with, and that can be swept."""
    return [
        name
        for name, (parameter, _) in _SWEPT.items()
        if np.any(_stated_size(workcell.cell, parameter)) and not parameter.why_no_effect(workcell)
    ]


def keep_sweep(folder: Path, new: SweepRecord) -> Path | None:
    """Store a sweep in a run folder and return its file, or None if the folder is read-only.

    The sweep is merged with any stored sweep of the same quantity. Of two measurements at one
    value, the one with more episodes is kept. A damaged file is replaced, and so is one that was
    measured with other weights or another cell. A preset is read-only.
    """
    if not runs.is_writable(folder):
        return None
    digests = new.model_dump(include={"controller_sha256", "cell_sha256"})
    earlier = SweepRecord.read_if_intact(folder, _file_name(new.name))
    points = new.points
    if earlier and earlier.model_dump(include=set(digests)) == digests:
        points = earlier.points + points
    by_value = {point.value: point for point in sorted(points, key=attrgetter("episodes"))}
    merged = _make_record(new.name, new.trained, sorted(by_value.values(), key=attrgetter("value")))
    merged.model_copy(update=digests).write(folder, _file_name(new.name))
    return folder / _file_name(new.name)


def kept_sweeps(folder: Path) -> dict[str, SweepRecord]:
    """Return the sweeps that `keep_sweep` stored in a run folder, by name."""
    kept = [name for name in _SWEPT if (folder / _file_name(name)).is_file()]
    return {name: SweepRecord.read(folder, _file_name(name)) for name in kept}


def _file_name(name: str) -> str:
    return SweepRecord.file.name.format(quantity=name)


def _make_record(name: str, trained: list[float], points: list[SweepPoint]) -> SweepRecord:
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


def _canonical_name(name: str) -> str:
    """Return the key that a user's name for a quantity stands for, or raise `InputError`."""
    key = name.rpartition(".")[2].replace("-", "_")
    key = _ALIASES.get(key, key)
    if key not in _SWEPT:
        raise InputError(f"{name!r} cannot be swept. Choose one of: {', '.join(_SWEPT)}.")
    return key


def _check_applies(workcell: Workcell, name: str) -> None:
    """Raise `InputError` if a quantity has no effect in a cell."""
    parameter, _ = _SWEPT[name]
    if reason := parameter.why_no_effect(workcell):
        raise InputError(f"{name} cannot be swept, since this cell has {reason}. Choose another.")


def _table_of(cell: Cell, parameter: RandomParameter) -> CellTable | None:
    """Return the cell's table for a parameter, or else a neutral default table, or else None."""
    if table := getattr(cell, parameter.table):
        return table
    if parameter.table == "conveyor":
        level = (1, 0, 0) if cell.robot.mount == "wall" else (0, 1, 0)
        return ConveyorTable(direction=level, speed_mm_s=(0, 0))
    if parameter.table == "servo" and cell.robot.interface == "position":
        return ServoTable()
    return None


def _stated_size(cell: Cell, parameter: RandomParameter) -> float | tuple[float, float]:
    """Return the value of a parameter's key, or zero if the cell has none."""
    return getattr(_table_of(cell, parameter), parameter.short_key, None) or 0


def _trained_range(cell: Cell, name: str) -> tuple[float, float]:
    """Return the lowest and the highest value that a cell was trained with, in the key's unit."""
    parameter, limits = _SWEPT[name]
    size = _stated_size(cell, parameter)
    if isinstance(size, tuple):
        return size
    if parameter.name == "delay":
        whole_steps = cell.imperfections.delay_steps * cell.motion.step_ms
        return whole_steps, whole_steps
    return (size, size) if limits.kind in ("count", "rate") else (0, size)


def _default_values(name: str, low: float, high: float) -> list[float]:
    """Return the values at which to sweep a quantity that was trained from `low` to `high`."""
    _, limits = _SWEPT[name]
    trained = low if limits.kind == "duration" else high
    if limits.kind == "count":
        values = [trained + offset for offset in _COUNT_OFFSETS]
    else:
        values = [multiple * (trained or limits.usual) for multiple in _MULTIPLES[limits.kind]]
    return [float(f"{value:.6g}") for value in np.clip(values, limits.least, limits.largest)]


def _checked_values(name: str, values: Sequence[float]) -> list[float]:
    """Return the distinct values in order, or raise `InputError` for one that cannot be swept."""
    if not 1 <= len(values) <= MAX_VALUES:
        raise InputError(f"Give from 1 to {MAX_VALUES} values to sweep, not {len(values)}.")
    _, limits = _SWEPT[name]
    whole = limits.kind == "count"
    for value in values:
        if not _is_allowed(limits, value):
            numbers = "whole numbers" if whole else "numbers"
            raise InputError(
                f"{name} cannot be {value:g}. Give {numbers} from {limits.least:g} to "
                f"{limits.largest:g}."
            )
    return sorted(set(map(int if whole else float, values)))


def _is_allowed(limits: SweepRange, value: float) -> bool:
    within = limits.least <= value <= limits.largest
    return within and (limits.kind != "count" or value == math.floor(value))


def _with_value(cell: Cell, name: str, value: float) -> Cell:
    """Return a cell with one key changed. It is not validated, as a sweep may be infeasible."""
    parameter, limits = _SWEPT[name]
    is_range = limits.kind in ("range", "duration")
    keys: dict[str, object] = {name: (value, value) if is_range else value}
    if parameter.name == "delay":
        keys["delay_steps"] = 0
    table = _table_of(cell, parameter)
    assert table
    return cell.model_copy(update={parameter.table: table.model_copy(update=keys)})
