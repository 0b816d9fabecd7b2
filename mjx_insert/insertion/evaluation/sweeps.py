"""Scores a controller ever further past what it was trained on, to find where it stops working."""

import math
import os
from collections.abc import Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from mjx_insert.cell.actuator import fitted_actuator
from mjx_insert.cell.schema import Cell
from mjx_insert.cell.tables import MAX_DELAY_STEPS, ConveyorTable, ServoTable
from mjx_insert.errors import InputError
from mjx_insert.insertion.evaluation.scoring import THREADS, score_controller
from mjx_insert.insertion.evaluation.verdicts import keep_sweep_point, read_run
from mjx_insert.storage import formats, runs

MAX_VALUES = 50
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

Sweep = dict[str, Any]


def sweep(
    run: str | os.PathLike[str],
    name: str,
    values: Sequence[float] | None = None,
    *,
    episodes: int = 200,
    seed: int = 0,
) -> Sweep:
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
        points.append(
            {"value": value, "trained": low <= value <= high} | score.summary(advice=False)
        )
    return _document(name, [low, high], points) | loaded.digests


def _document(name: str, trained: list[float], points: list[dict[str, Any]]) -> Sweep:
    failed = [point["value"] for point in points if not point["passed"]]
    verdict = {
        "passed": all(point["passed"] for point in points if point["trained"]),
        "fails_from": min((value for value in failed if value > trained[1]), default=None),
        "fails_below": max((value for value in failed if value < trained[0]), default=None),
    }
    values = {"name": name, "trained": trained, **verdict, "points": points}
    return formats.sweep(name).document(values)


def quantities_of(cell: Cell) -> list[str]:
    """What a cell was trained with some of."""
    given = (name for name in _SCALES if np.any(getattr(_table(cell, name), name, 0)))
    return [name for name in given if not _lack(cell, name)]


def keep_sweep(folder: Path, document: Sweep) -> Path | None:
    """Adds a sweep to those for the run's report, unless the run is a preset or read-only.

    Of two measurements at one value, that on more episodes stays. A damaged file is replaced, and
    so is one that was measured with other weights or another cell.
    """
    if not runs.is_writable(folder):
        return None
    stored = formats.sweep(document["name"])
    digests = {key: document[key] for key in (formats.CONTROLLER_DIGEST, formats.CELL_DIGEST)}
    earlier = stored.read_if_intact(folder) or {}
    points = document["points"]
    if earlier.items() >= digests.items():
        points = earlier["points"] + points
    by_value = {point["value"]: point for point in sorted(points, key=itemgetter("episodes"))}
    points = sorted(by_value.values(), key=itemgetter("value"))
    stored.write(folder, _document(document["name"], document["trained"], points) | digests)
    return folder / stored.name


def kept_sweeps(folder: Path) -> dict[str, Sweep]:
    """What `keep_sweep` stored, by name."""
    stored = {name: formats.sweep(name) for name in _SCALES}
    return {name: each.read(folder) for name, each in stored.items() if each.exists(folder)}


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
