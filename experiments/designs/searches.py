"""The tasks with random episodes, as `mjx-insert codesign` runs them, and with plain scaling."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import TypedDict

import jax.numpy as jnp
from harness.jobs import Store, stored

from designs.fingers import SEEDS
from mjx_insert.cell.file.reading import parse_cell
from mjx_insert.cell.file.schema import Cell
from mjx_insert.cell.loading import load_cell
from mjx_insert.codesign import Cage, Parameter, Task, load_task
from mjx_insert.codesign.folder import CODESIGN
from mjx_insert.codesign.objective import initial_guess
from mjx_insert.codesign.search import make_search, run_method, run_search
from mjx_insert.codesign.task import Design
from mjx_insert.storage.sources import JsonObject

HANDS = ("flip", "assemble")

PART_SEEDS = {
    ("gripper", "factory"): SEEDS,
    ("gripper", "square"): SEEDS[:1],
    ("gripper", "tight"): SEEDS[:1],
    ("socket", "tight"): SEEDS,
    ("socket", "factory"): SEEDS,
}
"""The seeds of each cell task, by the names of the task and the cell."""


class SearchResult(TypedDict):
    """The whole search on one task."""

    task: str
    unit: str
    rows: list[JsonObject]
    """The keys of `result.json` for each seed, and the `worst_error` of its episodes."""


class PartResult(SearchResult):
    """The whole search on one task for a cell."""

    cell: str


class ScalingResult(TypedDict):
    """Plain scaling on one task."""

    rows: list[dict[str, float]]
    """The `error` and the `replay_error` of each seed."""


@stored
def hand(store: Store, name: str) -> SearchResult:
    """Run co-design and control alone on a finger task."""
    return _search(load_task(name), store.out / name, SEEDS)


@stored
def scaling(store: Store, name: str) -> ScalingResult:
    """Optimise one factor for all lengths and one for all widths, with co-design's settings."""
    task = load_task(name)

    def cages(factors: Design) -> Mapping[str, Cage]:
        design = {key: factors.get(key.split("_")[-1], jnp.ones(())) for key in task.parameters}
        return task.cages(design)

    parameters = dict.fromkeys(("length", "width"), Parameter(0.5, 3))
    search = make_search(dataclasses.replace(task, parameters=parameters, cages=cages), 0, Path())
    rows = []
    for seed in SEEDS:
        search = search._replace(seed=seed, folder=store.out / f"{name}-scaling" / str(seed))
        scored = run_method(search, CODESIGN, initial_guess(search.rig, seed)).scored
        rows.append({"error": scored.error, "replay_error": scored.replay_error})
    return {"rows": rows}


@stored
def part(store: Store, name: str, cell: str) -> PartResult:
    """Design the pads or the lead-in of a cell, against the best of their plain family."""
    task = load_task(name, cell=_load_cell(cell))
    result = _search(task, store.out / f"{name}-{cell}", PART_SEEDS[name, cell])
    return {**result, "cell": cell}


def _search(task: Task, out: Path, seeds: tuple[int, ...]) -> SearchResult:
    """Run a task's whole search with each seed, in one compile."""
    search = make_search(task, 0, out)
    rows = []
    for seed in seeds:
        kept, result = run_search(search._replace(seed=seed, folder=out / str(seed)))
        row = result.model_dump(exclude={"format"})
        rows.append(row | {"worst_error": float(kept.replay_errors.max())})
    return {"task": task.name, "unit": task.unit, "rows": rows}


def _load_cell(name: str) -> Cell:
    """Return a preset, or for "square" the cell `factory` with a square bottle."""
    if name != "square":
        return load_cell(name)
    tables = load_cell("factory").model_dump(exclude_unset=True)
    tables["bottle"] |= {"size_mm": (40, 40), "corner_radius_mm": 5}
    return parse_cell(tables)
