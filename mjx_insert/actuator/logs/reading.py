"""The entry point that opens a log and hands it to the reader of its format."""

import os
import re
from pathlib import Path

from mjx_insert.actuator.logs.csv_reader import read_csv
from mjx_insert.actuator.logs.layouts import Layout, read_column_map
from mjx_insert.actuator.logs.log import Log
from mjx_insert.actuator.logs.servo_reader import read_servo_json
from mjx_insert.errors import InputError
from mjx_insert.storage.sources import read_bytes, read_text

MAX_BYTES = 256 << 20
"""Largest size of a log in a text format, in bytes."""

_ENCODING_HINT = (
    " The sign \N{REPLACEMENT CHARACTER} stands for bytes that are not UTF-8, so the likely cause "
    "is the encoding of the log or of the map. Save both as UTF-8, or name the log's encoding in "
    'the map, as in encoding = "cp1252".'
)


def read_log(file: str | os.PathLike[str], columns: str | os.PathLike[str] | None = None) -> Log:
    """Read a recording of an arm from a CSV file, or of a servo from a JSON file.

    Args:
        file: Path of the log.
        columns: Path of a column map in TOML, for a CSV file whose layout is not a known one.

    Returns:
        The recording in SI units, without the rows that lack a value or repeat a time.

    Raises:
        InputError: If the log or the map cannot be used. The message names the file, the cause
            and the fix.
    """
    column_map = None if columns is None else read_column_map(columns)
    try:
        return _read_by_format(str(file), Path(file).expanduser(), column_map)
    except InputError as error:
        hint = _ENCODING_HINT if "\N{REPLACEMENT CHARACTER}" in str(error) else ""
        raise InputError(f"{file}: {error}{hint}") from None


def _read_by_format(log_name: str, path: Path, column_map: Layout | None) -> Log:
    """Recognise a file's format by its content, and call the reader of that format."""
    text = _decode(path, column_map.encoding if column_map else None)
    if text.lstrip().startswith("{"):
        return read_servo_json(log_name, text)
    return read_csv(log_name, text, column_map)


def _decode(path: Path, encoding: str | None) -> str:
    """Return a file's text with plain line ends. Without an encoding, it is UTF-8 or UTF-16."""
    if encoding is None:
        return read_text(path, MAX_BYTES, "CSV")
    try:
        text = read_bytes(path, MAX_BYTES).decode(encoding)
    except UnicodeError:
        raise InputError(f"its encoding is not {encoding}. Correct that in the map.") from None
    return re.sub(r"\r+\n?", "\n", text.removeprefix("\N{BYTE ORDER MARK}"))
