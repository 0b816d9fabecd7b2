"""The size of the comparison."""

from dataclasses import dataclass
from typing import Any

from harness.jobs import Store

import mjx_insert
from mjx_insert import Cell
from mjx_insert.cell.file.reading import parse_cell

# Every choice among a rival's settings is made on the first episodes. The figures are from the
# second, which neither those choices nor the choice of our own defaults saw.
TUNING_SEED, TEST_SEED = 100, 2


@dataclass(frozen=True)
class Study(Store):
    """How much to run, and where to keep it. The defaults are the published comparison."""

    cells: tuple[str, ...] = ("static", "conveyor", "line")
    seeds: tuple[int, ...] = (0, 1, 2)
    episodes: int = 1000
    quick: bool = False
    """Skips the sweeps and the searches for a cycle time, and cuts every budget."""

    def budget(self, full: int, quick: int) -> int:
        """One of two sizes."""
        return quick if self.quick else full


def variant(name: str, **tables: dict[str, Any]) -> Cell:
    """A preset with some keys replaced, as in `variant("line", motion={"steps": 40})`."""
    old = mjx_insert.load_cell(name).model_dump(exclude_unset=True)
    return parse_cell(old | {title: old.get(title, {}) | keys for title, keys in tables.items()})
