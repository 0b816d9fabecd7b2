"""The tasks with random episodes, as `mjx-insert codesign` runs them, and plain scaling."""

import dataclasses
from pathlib import Path

import jax.numpy as jnp
from harness.jobs import Result, Store, stored

from designs.fingers import SEEDS
from mjx_insert.cell.loading import load_cell
from mjx_insert.cell.reading import parse_cell
from mjx_insert.cell.schema import Cell
from mjx_insert.codesign import Parameter, Task, load_task
from mjx_insert.codesign.folder import CODESIGN
from mjx_insert.codesign.objective import first_guess
from mjx_insert.codesign.search import make_search, run_search, solve
from mjx_insert.codesign.task import Design

HANDS = ("flip", "assemble")
PARTS = {
    ("gripper", "factory"): SEEDS,
    ("gripper", "square"): SEEDS[:1],
    ("gripper", "tight"): SEEDS[:1],
    ("socket", "tight"): SEEDS,
    ("socket", "factory"): SEEDS,
}
"""The seeds of each task and cell."""


@stored
def hand(store: Store, name: str) -> Result:
    """Co-design and control alone."""
    return _search(load_task(name), store.out / name, SEEDS)


@stored
def scaling(store: Store, name: str) -> Result:
    """One factor for all lengths and one for all widths, with the same updates and tries."""
    task, factors = load_task(name), dict.fromkeys(("length", "width"), Parameter(0.5, 3))

    def cages(design: Design) -> dict:
        return dict(
            task.cages(
                {key: design.get(key.split("_")[-1], jnp.ones(())) for key in task.parameters}
            )
        )

    search, rows = (
        make_search(dataclasses.replace(task, parameters=factors, cages=cages), 0, Path()),
        [],
    )
    for seed in SEEDS:
        search = search._replace(seed=seed, folder=store.out / f"{name}-scaling" / str(seed))
        scored = solve(search, CODESIGN, first_guess(search.rig, seed)).scored
        rows.append({"error": scored.error, "replay_error": scored.replay_error})
    return {"rows": rows}


@stored
def part(store: Store, name: str, cell: str) -> Result:
    """The pads or the lead-in of a cell, against the best of their plain family."""
    task = load_task(name, cell=_cell(cell))
    return _search(task, store.out / f"{name}-{cell}", PARTS[name, cell]) | {"cell": cell}


def _search(task: Task, out: Path, seeds: tuple[int, ...]) -> Result:
    search, rows = make_search(task, 0, out), []
    for seed in seeds:
        kept, result = run_search(search._replace(seed=seed, folder=out / str(seed)))
        rows.append(result | {"worst_error": float(kept.replay_errors.max())})
    return {"task": task.name, "unit": task.unit, "rows": rows}


def _cell(name: str) -> Cell:
    if name != "square":
        return load_cell(name)
    tables = load_cell("factory").model_dump(exclude_unset=True)
    tables["bottle"] |= {"size_mm": (40, 40), "corner_radius_mm": 5}
    return parse_cell(tables)
