"""The one reader and writer of versioned JSON documents, and of versioned archives of arrays."""

import contextlib
import io
import json
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mjx_insert.errors import RunError
from mjx_insert.storage.files import write_file

RESTORE = "Restore it from a copy, or train again."

Document = dict[str, Any]


class DamagedError(RunError):
    """A stored file does not hold what its format says."""


@dataclass(frozen=True)
class Format:
    """A JSON file in a folder."""

    name: str
    version: int
    keys: Mapping[str, Any]
    """The shape of each key's value, as `fits` takes it."""
    remedy: str = RESTORE
    """What to do if the file is damaged."""

    def exists(self, folder: Path) -> bool:
        """Whether the folder has this file, damaged or not."""
        return (folder / self.name).is_file()

    def read(self, folder: Path) -> Document:
        """Raises `RunError` if the file is missing, damaged or from a later release."""
        with reading(file := folder / self.name, self.remedy):
            document = json.loads(file.read_bytes())
            check_version(file, document["format"], self.version)
            if not fits(document, self.keys):
                raise ValueError("a key is missing, or has the wrong type")
        return document

    def read_if_intact(self, folder: Path) -> Document | None:
        """For a file that can be made again: None if it is missing or damaged."""
        with contextlib.suppress(DamagedError):
            return self.read(folder)
        return None

    def document(self, values: Document) -> Document:
        """The values under the version. It refuses keys that the table does not list."""
        document = {"format": self.version} | values
        if not fits(document, {"format": int, **self.keys}, exactly=True):
            raise TypeError(f"{document} does not have the keys of {self.name}.")
        return document

    def text(self, values: Document) -> str:
        """The content of the file."""
        return json.dumps(self.document(values), indent=2) + "\n"

    def write(self, folder: Path, values: Document) -> None:
        """Replaces the file atomically."""
        write_file(folder / self.name, self.text(values))


def fits(value: Any, shape: Any, exactly: bool = False) -> bool:
    """Whether a JSON value has a shape: a type, `{key: shape}`, or `[shape]` for a list.

    `[shape, n]` is a list of at least n. A key that ends in "?" may be absent. Keys that are not
    listed are allowed unless `exactly`.
    """
    if isinstance(shape, list):
        enough = isinstance(value, list) and len(value) >= max(shape[1:], default=0)
        return enough and all(fits(each, shape[0], exactly) for each in value)
    if not isinstance(shape, dict):
        return isinstance(value, shape)
    shapes = {key.rstrip("?"): inner for key, inner in shape.items()}
    return (
        isinstance(value, dict)
        and all(key in value or key.endswith("?") for key in shape)
        and all(fits(value[k], shapes[k], exactly) if k in shapes else not exactly for k in value)
    )


def pack_arrays(version: int, arrays: Mapping[str, Any]) -> bytes:
    """Named arrays as an `.npz`, which `numpy.load` reads without pickles."""
    np.savez(content := io.BytesIO(), format=version, **arrays)
    return content.getvalue()


def unpack_arrays(content: bytes, file: Path, version: int, limit: int) -> dict[str, np.ndarray]:
    """What `pack_arrays` wrote, if it unpacks to `limit` bytes or fewer. Call it in `reading`.

    Each version up to `version` only adds arrays to the one before.
    """
    if sum(each.file_size for each in zipfile.ZipFile(io.BytesIO(content)).filelist) > limit:
        raise ValueError("it is too large")
    with np.load(io.BytesIO(content), allow_pickle=False) as stored:
        check_version(file, int(stored["format"]), version)
        return {name: stored[name] for name in stored if name != "format"}


def check_version(file: Path, found: int, known: int) -> None:
    """Raises `RunError` for a file from a later release. Call it in `reading`."""
    if found > known:
        raise RunError(
            f"{file} has format {found}, and this release reads format {known}. Upgrade mjx-insert."
        )
    if found < 1:
        raise ValueError("there is no such version")


@contextlib.contextmanager
def reading(file: Path, remedy: str = RESTORE) -> Iterator[None]:
    """Turns any failure to make sense of a file into one message that names it."""
    try:
        yield
    except RunError:
        raise
    except Exception as error:  # json, zipfile, zlib, NumPy and Orbax each have kinds of their own
        raise DamagedError(f"{file} is damaged or unreadable. {remedy}") from error
