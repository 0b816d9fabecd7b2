"""Atomic writing of files, and plain errors for files that are damaged or cannot be written."""

import contextlib
import glob
import os
import secrets
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from mjx_insert.errors import InputError, RunError

SCRATCH = "mjx-insert-scratch-"
"""Prefix of the name of each temporary folder."""
RESTORE = "Restore it from a copy, or train again."
"""Usual advice for a damaged file."""

_DRAFT_SUFFIX = ".partial"


class DamagedError(RunError):
    """A stored file is missing, or does not hold what its format says."""


@contextlib.contextmanager
def reading(file: Path, remedy: str = RESTORE) -> Iterator[None]:
    """Turn any failure to read or parse a file into a `DamagedError` that names the file."""
    try:
        yield
    except RunError:
        raise
    except Exception as error:  # json, zipfile, zlib, NumPy and Orbax each raise their own types
        raise DamagedError(f"{file} is damaged or unreadable. {remedy}") from error


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure of the file system into a `RunError` that names the path."""
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError) as error:  # a path with a null byte raises ValueError
        raise unwritable(path, getattr(error, "strerror", None) or error) from None


def unwritable(path: Path, cause: object) -> RunError:
    """Return the error for a file or folder that could not be written."""
    action = "set TMPDIR to" if SCRATCH in str(path) else "choose"
    return RunError(f"Cannot write {path}: {cause}. Make room, or {action} another folder.")


def write_files(contents: Mapping[Path, str | bytes], marker: Path | None = None) -> None:
    """Replace all of these files, in order, or leave all of them as they were.

    Every file is written in full to a temporary file beside it, its draft, before the first is
    moved into place.

    Args:
        contents: the content of each file.
        marker: the file whose presence shows that the others are complete. It is removed before any
            of them changes and is moved into place last, so a process that is killed never leaves
            it beside a mixture of old and new files.

    Raises:
        RunError: if a file cannot be written.
    """
    # Each writer has drafts of its own, so two at once cannot write into the same one.
    suffix = f"{secrets.token_hex(4)}{_DRAFT_SUFFIX}"
    drafts = {file: file.with_name(f".{file.name}.{suffix}") for file in contents}
    try:
        for file, content in contents.items():
            with writing(file):
                _write_draft(drafts[file], content)
        if marker is not None:
            with writing(marker):
                marker.unlink(missing_ok=True)
        for file in sorted(contents, key=lambda each: each == marker):
            with writing(file):
                drafts[file].replace(file)
    finally:
        for draft in drafts.values():
            with contextlib.suppress(OSError, ValueError):
                draft.unlink()


def write_file(file: Path, content: str | bytes) -> None:
    """Replace one file atomically, or raise `RunError` and leave it as it was."""
    write_files({file: content})


def drafts_of(file: Path) -> list[Path]:
    """Return a file's temporary copies: those being written, and any that a killed process left."""
    return list(file.parent.glob(f".{glob.escape(file.name)}*{_DRAFT_SUFFIX}"))


@contextlib.contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Hold an exclusive lock on a folder, after waiting for any thread or process that has it.

    The folder itself is locked, so no file is left in it. Where the system has no such lock, as on
    Windows and some network file systems, nothing waits.
    """
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with contextlib.suppress(OSError):
                descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def check_destination(
    out: str | os.PathLike[str], argument: str, kind: str, suffixes: tuple[str, ...], signature: str
) -> Path:
    """Return the path of a file to write, if it is new or holds an earlier file of this kind.

    Args:
        out: the path that the user gave.
        argument: what messages call the argument that gave the path, such as "the output".
        kind: what messages call the file, such as "a report".
        suffixes: the endings that the file's name may have. Messages suggest the first.
        signature: a text that every file of this kind contains.

    Raises:
        InputError: if the file cannot be written, or would replace a file of another kind.
    """
    file = Path(out).expanduser()
    if file.suffix.lower() not in suffixes or file.is_dir():
        raise InputError(
            f"{file} cannot be {kind}. Give {argument} a name that ends in {suffixes[0]}."
        )
    check_parent(file, argument)
    if file.exists() and signature.encode() not in file.read_bytes():
        raise InputError(f"{file} exists and is not {kind}. Give {argument} another name.")
    return file


def check_new_file(out: str | os.PathLike[str], argument: str) -> Path:
    """Return the path of a new file, or raise `InputError` if it is taken or cannot be written.

    Messages call the argument that gave the path `argument`, such as "the output".
    """
    file = Path(out).expanduser()
    if os.path.lexists(file):
        raise InputError(f"{file} exists already. Give {argument} the name of a new file.")
    check_parent(file, argument)
    return file


def check_parent(file: Path, argument: str) -> None:
    """Raise `InputError`, which names the `argument`, unless the file's folder can be written."""
    if not file.parent.is_dir() or not os.access(file.parent, os.W_OK):
        raise InputError(
            f"{file.parent} is not a folder that can be written. Give {argument} another path."
        )


def cache_folder() -> Path:
    """Return the folder that holds every cache of the package. Deleting it is safe."""
    root = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(root).absolute() / "mjx-insert"


def _write_draft(draft: Path, content: str | bytes) -> None:
    draft.parent.mkdir(parents=True, exist_ok=True)
    with draft.open("xb") as stream:
        stream.write(content.encode() if isinstance(content, str) else content)
        stream.flush()
        os.fsync(stream.fileno())  # some file systems report a full disk only now
