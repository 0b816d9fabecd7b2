"""The size of the comparison, and the store that lets it resume."""

import functools
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

import mjx_insert
from mjx_insert import Cell, runs
from mjx_insert.cell.reading import parse_cell

# Every choice among a rival's settings is made on the first episodes. The figures are from the
# second, which neither those choices nor the choice of our own defaults saw.
TUNING_SEED, TEST_SEED = 100, 2

Result = dict[str, Any]


@dataclass(frozen=True)
class Study:
    """How much to run, and where to keep it. The defaults are the published comparison."""

    out: Path
    cells: tuple[str, ...] = ("static", "conveyor", "line")
    seeds: tuple[int, ...] = (0, 1, 2)
    episodes: int = 1000
    quick: bool = False
    """Skips the sweeps and the searches for a cycle time, and cuts every budget."""

    def budget(self, full: int, quick: int) -> int:
        """One of two sizes."""
        return quick if self.quick else full

    def result_file(self, *names: object) -> Path:
        """Where the result of the job with this name and these arguments is kept."""
        return self.out / "jobs" / f"{'-'.join(map(str, names))}.json"


def stored(job: Callable[..., Result]) -> Callable[..., Result]:
    """Runs `job(study, *names)` once. Later calls, from any process, read its JSON."""

    @functools.wraps(job)
    def recall(study: Study, *names: object) -> Result:
        file = study.result_file(job.__name__, *names)
        file.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(f"{file}.lock"):
            if not file.exists():
                runs.write_json(file, job(study, *names))
        return json.loads(file.read_text())

    return recall


def variant(name: str, **tables: dict[str, Any]) -> Cell:
    """A preset with some keys replaced, as in `variant("line", motion={"steps": 40})`."""
    old = mjx_insert.load_cell(name).model_dump(exclude_unset=True)
    return parse_cell(old | {title: old.get(title, {}) | keys for title, keys in tables.items()})
