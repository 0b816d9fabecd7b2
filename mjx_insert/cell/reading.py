"""Cell files to and from `Cell`, with one clear message for whatever is wrong with the text."""

import codecs
import difflib
import json
import re
import tomllib
import typing
from pathlib import Path
from typing import Any

import pydantic
import tomli_w
from pydantic_core import ErrorDetails

from mjx_insert.cell.schema import CELL_FORMAT, Cell, Table
from mjx_insert.errors import CellError

MAX_BYTES = 65_536
MAX_PROBLEMS = 8

_EXPECTED = {
    "float_type": "a number, without quotes or a unit",
    "int_type": "a whole number, without quotes or a decimal point",
    "finite_number": "a finite number",
    "bool_type": "true or false, without quotes",
    "tuple_type": "a list of numbers in square brackets",
    "model_type": "a table, under a heading in single square brackets",
}


def read_cell(file: Path) -> Cell:
    """Reads a cell file, and checks each value. It does not ask whether the arm can do the job."""
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise CellError(f"it is over {MAX_BYTES // 1024} KiB, the limit for a cell file.")
        return parse_cell(_parse_toml(_decode(content)))
    except OSError as error:
        raise CellError(f"{file}: cannot be read: {error.strerror}.") from None
    except CellError as error:
        raise CellError(f"{file}: {error}") from None


def parse_cell(tables: dict[str, Any]) -> Cell:
    """Builds a cell from the tables of a file."""
    version = tables.get("format")
    if isinstance(version, int) and version > CELL_FORMAT:
        raise CellError(
            f"it has format = {version}, and this release reads format {CELL_FORMAT}. "
            "Upgrade mjx-insert."
        )
    if not tables:
        raise CellError("it is empty. Start from a preset, such as conveyor.toml.")
    try:
        return Cell.model_validate(tables)
    except pydantic.ValidationError as error:
        problems = _describe_all(error.errors())
    if len(problems) == 1:
        raise CellError(problems[0])
    shown = "".join(f"\n  - {problem}" for problem in problems[:MAX_PROBLEMS])
    raise CellError(
        f"{len(problems)} problems:{shown}" + "\n  - ..." * (len(problems) > MAX_PROBLEMS)
    )


def cell_to_toml(cell: Cell) -> str:
    """The cell with every default written out, so that it means the same to later releases."""
    text = tomli_w.dumps(cell.model_dump(exclude_none=True))
    return re.sub(
        r"\[\n(.*?),\n\]", lambda rows: f"[{' '.join(rows[1].split())}]", text, flags=re.S
    )


def _decode(content: bytes) -> str:
    # Notepad and PowerShell write byte-order marks and UTF-16. Older editors write code pages,
    # whose special letters (a degree sign, say) can only stand in comments.
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if wide else "utf-8-sig", errors="replace")
    if "\0" in text:
        raise CellError("it is not a text file. Save the cell as TOML, in UTF-8.")
    return re.sub(r"\r+\n?", "\n", text).replace("\N{NO-BREAK SPACE}", " ")


def _parse_toml(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        number = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1].strip()[:100] if number else ""
        raise CellError(
            f"it is not valid TOML: {error}{f', in {line!r}' if line else ''}. Write each key "
            'once, as key = 1.5, key = [1, 2] or key = "text", with no unit after a number.'
        ) from None


def _describe_all(errors: list[ErrorDetails]) -> list[str]:
    # A misspelt key is also a missing one. Say it once.
    meant = {_nearest_key(error["loc"]) for error in errors if error["type"] == "extra_forbidden"}
    kept = [error for error in errors if error["type"] != "missing" or error["loc"] not in meant]
    # One mistake in a list is enough to name.
    firsts = {_dotted(error["loc"]): error for error in reversed(kept)}
    return [_describe(error) for error in reversed(firsts.values())]


def _describe(error: ErrorDetails) -> str:
    kind, location = error["type"], error["loc"]
    key = _dotted(location)
    value = json.dumps(error["input"], default=str)[:60]
    if kind == "extra_forbidden":
        return f"unknown key {key}. The nearest valid one is {_dotted(_nearest_key(location))}."
    if kind == "too_long" or (kind == "missing" and isinstance(location[-1], int)):
        count = len(
            typing.get_args(_tables()[str(location[0])].model_fields[str(location[1])].annotation)
        )
        return f"{key} = {value}: it must have {count} numbers."
    if kind == "missing":
        return (
            f"{key} is missing. Add it."
            if location[1:]
            else f"the table [{key}] is missing. Add it."
        )
    if location and isinstance(location[-1], int):
        key += f"[{location[-1]}]"
    if kind == "value_error":
        reason = str(error["ctx"]["error"])
        subject = f"{key} = {value}: " if location[1:] else f"[{key}] " * bool(key)
        return f"{subject}{reason}."
    expected = _EXPECTED.get(kind) or error.get("ctx", {}).get("expected")
    return f"{key} = {value}: " + (f"it must be {expected}." if expected else f"{error['msg']}.")


def _dotted(location: tuple[int | str, ...]) -> str:
    names = (part for part in location if isinstance(part, str))
    return ".".join(name if name.isidentifier() else repr(name) for name in names)


def _tables() -> dict[str, type[Table]]:
    return {
        name: kind
        for name, field in Cell.model_fields.items()
        for kind in typing.get_args(field.annotation) or [field.annotation]
        if isinstance(kind, type) and issubclass(kind, Table)
    }


def _nearest_key(location: tuple[int | str, ...]) -> tuple[str, ...]:
    """The valid key most like an unknown one. The right name in the wrong table counts too."""
    *table, name = map(str, location)
    tables = _tables()
    keys: list[tuple[str, ...]] = [
        (title, key) for title in tables for key in tables[title].model_fields
    ]
    keys += [(title,) for title in tables]

    def likeness(key: tuple[str, ...]) -> float:
        ratio = difflib.SequenceMatcher(None, name.lower()[:100], key[-1]).ratio()
        return ratio + 0.5 * (list(key[:-1]) == table) + (key[-1] == name)

    return max(keys, key=likeness)
