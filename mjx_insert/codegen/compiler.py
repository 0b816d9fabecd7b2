"""Compiles generated C into a cache, and loads it. It needs no JAX."""

import contextlib
import ctypes
import functools
import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from mjx_insert.errors import EngineError
from mjx_insert.storage.files import cache_folder

# Contracting to fused multiply-adds only gains accuracy. -ffast-math would break `lanes.h`.
_FLAGS = ("-O1", "-march=native", "-ffp-contract=fast", "-fno-math-errno")
_LIBRARY = ("-shared", "-fPIC", "-x", "c")
_THREAD_FLAGS = ("-D_GNU_SOURCE", "-pthread")
# Some of GCC's passes take time quadratic in the length of a block, and a kernel is one long block.
_GCC_FLAGS = (
    "-fexpensive-optimizations",
    "-fdisable-rtl-combine",
    "-fdisable-rtl-postreload",
    "-fno-dse",
    "--param=ira-max-conflict-table-size=1",
    "--param=lra-max-considered-reload-pseudos=0",
)
_NO_COMPILER = "Install GCC or Clang, or name one in the CC environment variable."


def compiler_problem() -> str | None:
    """Why kernels cannot be built on this machine, or None if they can."""
    try:
        _try_out(_compiler())
    except EngineError as error:
        return str(error)
    return None


def command_for(source: str, *flags: str) -> tuple[tuple[str, ...], str]:
    """The command that builds a source, and a name that stands for the result."""
    compiler = _compiler()
    fingerprint = _fingerprint(compiler)
    command = *compiler, *(() if "__clang__" in fingerprint else _GCC_FLAGS), *flags, *_LIBRARY
    digest = hashlib.sha256(repr((command, fingerprint, source)).encode()).hexdigest()
    return command, f"mjx_insert_{digest[:32]}"


def _compiler() -> tuple[str, ...]:
    if sys.platform == "win32":
        raise EngineError("Kernels need POSIX threads, which Windows lacks.")
    chosen = shlex.split(os.environ.get("CC", ""))
    for command in [chosen] if chosen else [["cc"], ["gcc"], ["clang"]]:
        if program := shutil.which(command[0]):
            return (program, *command[1:], *_FLAGS, *_THREAD_FLAGS)
    where = f" at CC={chosen[0]}" if chosen else ""
    raise EngineError(f"No C compiler was found{where}. {_NO_COMPILER}")


@functools.cache
def _fingerprint(compiler: tuple[str, ...]) -> str:
    """The compiler's own macros: its version, and this CPU's features."""
    macros = _run([*compiler, "-dM", "-E", "-x", "c", "-"], "#include <pthread.h>\n")
    if "__GNUC__" not in macros:
        raise EngineError(f"{compiler[0]} has no vector extensions. {_NO_COMPILER}")
    return "\n".join(sorted(macros.splitlines()))


@functools.cache
def _try_out(compiler: tuple[str, ...]) -> None:
    """Preprocessing does not show that it can link, or that we can load."""
    _fingerprint(compiler)
    with _workshop() as folder:
        _build((*compiler, *_LIBRARY), "int probe;", Path(folder) / "probe.so")


def load_library(source: str, compiler: tuple[str, ...], name: str) -> ctypes.CDLL:
    """Builds a source with what `command_for` gave, unless the cache has it."""
    file = cache_folder() / "kernels" / f"{name}.so"
    with contextlib.suppress(OSError):
        # A library that was cut short would crash the loader, so each ends in its own checksum.
        content = file.read_bytes()
        if hashlib.sha256(content[:-32]).digest() == content[-32:]:
            return ctypes.CDLL(str(file))
    # Runs that race each build in private, and move the same bytes into place in one step.
    with _workshop() as folder:
        draft = Path(folder) / file.name
        library = _build(compiler, source, draft)
        with contextlib.suppress(OSError):
            draft.replace(file)
        return library


def _workshop() -> tempfile.TemporaryDirectory[str]:
    folder = cache_folder() / "kernels"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(dir=folder)
    except OSError:  # a cache that cannot be written only costs time
        return tempfile.TemporaryDirectory()


def _build(compiler: tuple[str, ...], source: str, file: Path) -> ctypes.CDLL:
    _run([*compiler, "-", "-o", str(file), "-lm"], source)
    try:
        content = file.read_bytes()
        file.write_bytes(content + hashlib.sha256(content).digest())
        return ctypes.CDLL(str(file))
    except OSError as error:
        raise EngineError(
            f"A compiled kernel did not load ({error}). Point XDG_CACHE_HOME at a folder from "
            "which programs may run."
        ) from None


def _run(command: list[str], source: str) -> str:
    result = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    if full := re.search("No space left on device|File size limit|File too large", result.stderr):
        raise EngineError(f"A kernel cannot be built: {full[0]}. Make room in {cache_folder()}.")
    if result.returncode:
        errors = [line for line in result.stderr.splitlines() if "error" in line] or ["no message"]
        raise EngineError(f"The C compiler {command[0]} failed ({errors[0]}). {_NO_COMPILER}")
    return result.stdout
