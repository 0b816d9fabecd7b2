"""Reading the files that users write, in any common encoding, and bundling them into a run."""

import codecs
import contextlib
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from mjx_insert.errors import CellError, InputError

ROBOT_FOLDER = "robot"
"""Folder within a run that holds the files of the user's own robot."""
MAX_DEPTH = 32
"""Deepest nesting of tables and lists that a TOML file may have."""

JsonObject = dict[str, Any]
"""A JSON object or a TOML table as it was parsed, whose values may be of any type."""

_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_LONG_KEY = re.compile(rf"(?:\.[ \t]*+{_KEY_PART}[ \t]*+){{{MAX_DEPTH}}}")
_TOO_DEEP = (
    f"it nests tables or lists over {MAX_DEPTH} deep. Look for a name with many dots, or for a "
    "value with many brackets."
)


class Bundle(str):
    """A file's path in a run folder, as a string that also holds the file and the files it needs.

    A cell that has been read therefore needs none of its original files, even after it is copied or
    dumped.
    """

    contents: Mapping[str, bytes]
    """Content of each file, by its name."""
    origin: str
    """The path that the user gave, for messages."""

    @classmethod
    def of(
        cls, name: str, contents: Mapping[str, bytes], origin: str, folder: str = ROBOT_FOLDER
    ) -> Self:
        """Return the bundle whose main file is `contents[name]`, in this `folder` of a run."""
        bundle = cls(f"{folder}/{name}" if folder else name)
        bundle.contents = contents
        bundle.origin = origin
        return bundle

    @property
    def text(self) -> str:
        """Text of the main file."""
        return self.contents[self.removeprefix(f"{ROBOT_FOLDER}/")].decode()


@contextlib.contextmanager
def naming(key: str, path: str) -> Iterator[None]:
    """Prefix any error about a file with the cell's key that names it, and the path given."""
    try:
        yield
    except InputError as error:
        origin = path.origin if isinstance(path, Bundle) else path
        raise CellError(f'{key} = "{origin}": {error}') from None


def find_file(name: str, *folders: Path) -> Path | None:
    """Return the regular file `name` in the first folder that has it, or None.

    The name may have Windows backslashes.
    """
    for folder in folders:
        try:
            file = folder / Path(name.replace("\\", "/")).expanduser()
            if file.is_file():
                return file
        except (OSError, RuntimeError):  # too long a name, or the ~ of an unknown user
            continue
    return None


def read_bytes(file: Path, limit: int) -> bytes:
    """Return a file's content, or raise `CellError` if it is unreadable or over `limit` bytes.

    The message does not name the file, which is left to the caller.
    """
    try:
        with file.open("rb") as stream:
            content = stream.read(limit + 1)
    except OSError as error:
        raise CellError(f"cannot be read: {error.strerror}.") from None
    if len(content) > limit:
        size = f"{limit >> 20} MiB" if limit >> 20 else f"{limit >> 10} KiB"
        raise CellError(f"it is over {size}, the limit for such a file.")
    return content


def read_text(file: Path, limit: int, kind: str) -> str:
    """Return a file's text with plain line ends. Messages call its format `kind`, as in "TOML"."""
    content = read_bytes(file, limit)
    # Notepad and PowerShell write byte-order marks and UTF-16. Older editors write code pages,
    # whose special letters (a degree sign, say) can only occur in comments.
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
    if "\0" in text:
        raise CellError(f"it is not a text file. Save it as {kind}, in UTF-8.")
    return re.sub(r"\r+\n?", "\n", text).replace("\N{NO-BREAK SPACE}", " ")


def read_toml(file: Path, limit: int) -> JsonObject:
    """Return the tables of a TOML file of at most `limit` bytes, or raise `CellError`."""
    text = read_text(file, limit, "TOML")
    # The parser's time and memory grow with the square of the number of parts in a dotted key, so
    # long keys are refused before parsing.
    if _LONG_KEY.search(text):
        raise CellError(_TOO_DEEP)
    try:
        tables = tomllib.loads(text)
    except RecursionError:
        raise CellError(_TOO_DEEP) from None
    except ValueError as error:
        raise CellError(
            f"it is not valid TOML: {error}{_quote_line(text, error)}. Write each key "
            'once, as key = 1.5, key = [1, 2] or key = "text", with no unit after a number.'
        ) from None
    _check_sizes(tables, MAX_DEPTH)
    return tables


def _quote_line(text: str, error: ValueError) -> str:
    """Return a clause that quotes the line which the parser's error names, if it names one."""
    number = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(number[1]) - 1].strip()[:100] if number else ""
    return f", in {line!r}" if line else ""


def _check_sizes(value: object, levels: int, key: str = "") -> None:
    """Refuse a nesting or an integer that would overflow a later check or its message."""
    if levels < 0:
        raise CellError(_TOO_DEEP)
    if isinstance(value, int) and value.bit_length() > 64:
        raise CellError(
            f"{key[:100]!r} has a number of over 64 bits. Write the value that you mean."
        )
    if isinstance(value, dict):
        for name, inner in value.items():
            _check_sizes(inner, levels - 1, name)
    if isinstance(value, list):
        for inner in value:
            _check_sizes(inner, levels - 1, key)
