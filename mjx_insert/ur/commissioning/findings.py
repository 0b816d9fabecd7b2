"""The findings of `commission`, which go into a commented copy of the cell file."""

from dataclasses import dataclass, field
from pathlib import Path

from mjx_insert.cell.checks.budgets import check_budgets
from mjx_insert.cell.file.editing import Values, parse_cell_text
from mjx_insert.cell.loading import load_workcell
from mjx_insert.errors import CellError


@dataclass
class Findings:
    """The results of the measurements."""

    values: Values = field(default_factory=dict)
    """The values that go into the cell file."""
    lag_plus_delay_ms: list[float] | None = None
    """The least and the largest sum of the arm's lag and delay in a pulse, in milliseconds."""
    notes: list[str] = field(default_factory=list)
    """Sentences on what was seen, and on what could not be measured."""
    faults: list[str] = field(default_factory=list)
    """The faults of the set-up, each with its fix. Any fault prevents writing the cell."""

    def set(self, table: str, key: str, value: float | list[float]) -> None:
        """Give a key of the cell a measured value."""
        self.values.setdefault(table, {})[key] = value

    def as_toml(self) -> str:
        """Return the values as lines of dotted keys."""
        return "\n".join(
            f"{table}.{key} = {value}"
            for table, keys in self.values.items()
            for key, value in keys.items()
        )


def training_refusal(text: str, folder: Path) -> str | None:
    """Return why `train` would refuse a cell file with this text, or None if it would not."""
    try:
        check_budgets(load_workcell(parse_cell_text(text, folder)))
    except CellError as error:
        return str(error)
    return None
