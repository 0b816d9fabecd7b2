"""Error messages for a cell: pydantic's errors in plain words, and many problems in one error."""

import contextlib
import difflib
import json
import math
import typing
from collections.abc import Iterable, Iterator, Sequence

from pydantic_core import ErrorDetails

from mjx_insert.cell.file.schema import Cell
from mjx_insert.cell.file.tables import CellTable
from mjx_insert.errors import CellError

Location = tuple[int | str, ...]
"""The path to a value, as pydantic gives it, such as `("obstacles", 0, "size_mm", 2)`."""

MAX_PROBLEMS = 12
"""Largest number of problems that one error lists."""
MAX_PROBLEM_LENGTH = 600
"""Largest number of characters in one problem, which may quote the user's text."""
MAX_DESCRIBED = 100
"""Largest number of validation errors to describe, since finding similar keys is slow."""

_EXPECTED = {
    "float_type": "a number, without quotes or a unit",
    "int_type": "a whole number, without quotes or a decimal point",
    "finite_number": "a finite number",
    "bool_type": "true or false, without quotes",
    "string_type": "text in double quotes",
    "string_too_short": "text that is not empty",
    "tuple_type": "a list of numbers in square brackets",
    "model_type": "a table, under a heading in single square brackets",
}
"""The kind of value that is wanted, for each of pydantic's types of error."""


def raise_problems(problems: Iterable[str]) -> None:
    """Raise one `CellError` that lists the problems, if there are any."""
    if found := list(problems):
        raise cell_error(found)


def cell_error(problems: list[str]) -> CellError:
    """Return one `CellError` that lists the problems. Each problem gives a cause and its fix."""
    shown = [_shorten(problem) for problem in problems[:MAX_PROBLEMS]]
    if len(problems) == 1:
        return CellError(shown[0])
    if len(problems) > MAX_PROBLEMS:
        shown.append("...")
    return CellError("\n  - ".join([f"{len(problems)} problems:", *shown]))


@contextlib.contextmanager
def collecting(problems: list[str]) -> Iterator[None]:
    """Catch a `CellError` raised in the `with` block, and append its message to `problems`."""
    try:
        yield
    except CellError as error:
        problems.append(str(error))


def quote_value(value: object) -> str:
    """Return a TOML value as text for a message, cut to 60 characters."""
    return json.dumps(value, default=str)[:60]


def alternatives(remedies: Sequence[str]) -> str:
    """Return imperative phrases as one sentence that offers a choice between them."""
    *others, last = remedies
    text = ", ".join([*others, f"or {last}"]) if others else last
    return f"{text[0].upper()}{text[1:]}."


def ceil_mm(metres: float) -> int:
    """Return a length in whole millimetres, rounded up."""
    return math.ceil(round(1000 * metres, 6))


def point_text(position: Iterable[float]) -> str:
    """Return a position in metres as a cell file's list of whole millimetres."""
    return str([round(1000 * value) for value in position])


def describe_errors(errors: list[ErrorDetails]) -> list[str]:
    """Return a problem for each key that failed the validation of a `Cell`."""
    first = errors[0]
    # The rules between tables raise one error, which has an argument for each problem.
    if not first["loc"] and first["type"] == "value_error":
        return [f"{problem}." for problem in first["ctx"]["error"].args]
    # One mistake in a list is enough to name.
    by_key: dict[str, ErrorDetails] = {}
    for error in errors:
        by_key.setdefault(_dotted_key(error["loc"]), error)
    errors = list(by_key.values())[:MAX_DESCRIBED]
    # A misspelt key is also a missing one, and is reported once.
    meant = {_nearest_key(error["loc"]) for error in errors if error["type"] == "extra_forbidden"}
    return [
        _describe(error)
        for error in errors
        if error["type"] != "missing" or error["loc"] not in meant
    ]


def invalid_tables(errors: list[ErrorDetails]) -> set[int | str]:
    """Return the names of the tables that validation refused, or that a misspelt key is for."""
    locations = [error["loc"] for error in errors if error["loc"]]
    unknown = [error["loc"] for error in errors if error["type"] == "extra_forbidden"]
    return {name for name, *_ in [*locations, *map(_nearest_key, unknown[:MAX_DESCRIBED])]}


def _shorten(problem: str) -> str:
    """Return a problem's text, with the middle cut out if it is too long. The end has the fix."""
    if len(problem) <= MAX_PROBLEM_LENGTH:
        return problem
    half = MAX_PROBLEM_LENGTH // 2
    return f"{problem[:half]} ... {problem[-half:]}"


def _describe(error: ErrorDetails) -> str:
    """Return one validation error as a sentence with the key, its value and the fix."""
    kind = error["type"]
    location = error["loc"]
    key = _dotted_key(location)
    value = quote_value(error["input"])
    is_top_level = len(location) < 2
    is_whole_obstacle = len(location) == 2 and isinstance(location[-1], int)
    is_list_item = len(location) > 2 and isinstance(location[-1], int)

    if kind == "extra_forbidden":
        return f"unknown key {key}. The nearest valid one is {_dotted_key(_nearest_key(location))}."
    if kind.endswith("_type") and (location == ("obstacles",) or is_whole_obstacle):
        return "obstacles must be tables. Begin each with [[obstacles]], in double brackets."
    if kind == "too_long" or (kind == "missing" and is_list_item):
        return f"{key} = {value}: it must have {_list_length(location)} numbers."
    if kind == "missing":
        if location == ("robot", "home_deg"):
            return f"{key} is missing. Add it, or robot.home_mm."
        subject = f"the table [{key}]" if is_top_level else key
        return f"{subject} is missing. Add it."
    if is_list_item:
        key += f"[{location[-1]}]"
    if kind == "value_error":
        reason = error["ctx"]["error"]
        if is_top_level and key in _table_types():
            return f"[{key}] {reason}."
        if is_whole_obstacle:
            return f"{key}: {reason}."
        return f"{key} = {value}: {reason}."
    expected = _EXPECTED.get(kind) or error.get("ctx", {}).get("expected")
    reason = f"it must be {expected}" if expected else error["msg"]
    return f"{key} = {value}: {reason}."


def _dotted_key(location: Location) -> str:
    """Return a location as a dotted key, such as `obstacles[0].size_mm`.

    An obstacle's index is kept, and the index of a number within a list is dropped.
    """
    key = ""
    for depth, part in enumerate(location):
        if isinstance(part, str):
            key += f".{part if part.isidentifier() else repr(part)}"
        elif depth == 1:
            key += f"[{part}]"
    return key.removeprefix(".")


def _list_length(location: Location) -> int:
    """Return how many numbers the schema wants in the list at a location."""
    table, key = (part for part in location if isinstance(part, str))
    annotation = _table_types()[table].model_fields[key].annotation
    # The tuple may be optional, and may have validators.
    while typing.get_origin(annotation) is not tuple:
        annotation = typing.get_args(annotation)[0]
    return len(typing.get_args(annotation))


def _table_types() -> dict[str, type[CellTable]]:
    """Return the class of each of a cell's tables, by the table's name."""
    return {
        name: kind
        for name, field in Cell.model_fields.items()
        for kind in typing.get_args(field.annotation) or [field.annotation]
        if isinstance(kind, type) and issubclass(kind, CellTable)
    }


def _nearest_key(location: Location) -> Location:
    """Return the location of the valid key most like an unknown key, even in another table."""
    *parent, name = (part for part in location if isinstance(part, str))
    tables = _table_types()
    candidates: list[tuple[str, ...]] = [
        (table, key) for table, kind in tables.items() for key in kind.model_fields
    ]
    candidates += [(table,) for table in tables]

    def similarity(candidate: tuple[str, ...]) -> float:
        *table, key = candidate
        ratio = difflib.SequenceMatcher(None, name.lower()[:100], key).ratio()
        return ratio + 0.5 * (table == parent) + (key == name)

    *table, key = max(candidates, key=similarity)
    # Within the same table, the location keeps an obstacle's index.
    return (*location[:-1], key) if table == parent else (*table, key)
