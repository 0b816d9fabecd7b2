"""Compilation of generated C into a cache of shared libraries. This module imports no JAX."""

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
from typing import NamedTuple

from mjx_insert.errors import EngineError
from mjx_insert.storage.files import cache_folder

# Contracting to fused multiply-adds only gains accuracy. -ffast-math would break runtime/simd.h.
_FLAGS = ("-O1", "-march=native", "-ffp-contract=fast", "-fno-math-errno")
_THREAD_FLAGS = ("-D_GNU_SOURCE", "-pthread")
_LIBRARY_FLAGS = ("-shared", "-fPIC", "-x", "c")
# Some of GCC's passes take time quadratic in the length of a block, and a kernel is one long block.
_GCC_FLAGS = (
    "-fexpensive-optimizations",
    "-fdisable-rtl-combine",
    "-fdisable-rtl-postreload",
    "-fno-dse",
    "--param=ira-max-conflict-table-size=1",
    "--param=lra-max-considered-reload-pseudos=0",
)
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_INSTALL_A_COMPILER = "Install GCC or Clang, or name one in the CC environment variable."


class BuildCommand(NamedTuple):
    """The way to compile one source into a shared library."""

    arguments: tuple[str, ...]
    """The compiler and its flags, without the input and the output."""
    library_name: str
    """The cache key: a hash of the source, the command and the compiler's predefined macros."""


def compiler_problem() -> str | None:
    """Return why kernels cannot be built on this machine, or None if they can."""
    try:
        _check_compiler(_find_compiler())
    except EngineError as error:
        return str(error)
    return None


def build_library(source: str, *flags: str) -> ctypes.CDLL:
    """Return a C source as a loaded library, compiled with any extra flags or from the cache.

    Raises:
        EngineError: If there is no working compiler, or the library does not load.
    """
    command = command_for(source, *flags)
    return load_library(source, command.arguments, command.library_name)


def command_for(source: str, *flags: str) -> BuildCommand:
    """Return the command that compiles a C source for this CPU, with any extra flags."""
    compiler = _find_compiler()
    macros = _predefined_macros(compiler)
    gcc_flags = () if "__clang__" in macros else _GCC_FLAGS
    arguments = (*compiler, *gcc_flags, *flags, *_LIBRARY_FLAGS)
    return BuildCommand(arguments, library_name(arguments, macros, source))


def library_name(*ingredients: object) -> str:
    """Return a C identifier that is a hash of the `ingredients`, for use as a cache key."""
    digest = hashlib.sha256(repr(ingredients).encode()).hexdigest()
    return f"mjx_insert_{digest[:32]}"


def load_library(source: str, arguments: tuple[str, ...], name: str) -> ctypes.CDLL:
    """Load the library of this name from the cache, or compile the source with these arguments."""
    file = cache_folder() / "kernels" / f"{name}.so"
    with contextlib.suppress(OSError):
        if _has_valid_checksum(file.read_bytes()):
            return ctypes.CDLL(str(file))
    # Concurrent processes each build in a private folder, and move identical bytes into the cache
    # atomically.
    with _build_folder() as folder:
        draft = Path(folder) / file.name
        library = _compile_and_load(arguments, source, draft)
        with contextlib.suppress(OSError):
            draft.replace(file)
        return library


def _find_compiler() -> tuple[str, ...]:
    """Return the compiler in CC, or else the first on the path, with the flags of every build."""
    if sys.platform == "win32":
        raise EngineError("Kernels need POSIX threads, which Windows lacks.")
    chosen = shlex.split(os.environ.get("CC", ""))
    candidates = [chosen] if chosen else [["cc"], ["gcc"], ["clang"]]
    for name, *flags in candidates:
        program = shutil.which(name)
        if program:
            return (program, *flags, *_FLAGS, *_THREAD_FLAGS)
    where = f" at CC={chosen[0]}" if chosen else ""
    raise EngineError(f"No C compiler was found{where}. {_INSTALL_A_COMPILER}")


@functools.cache
def _predefined_macros(compiler: tuple[str, ...]) -> str:
    """Return the compiler's own macros, which state its version and this CPU's features."""
    macros = _run_compiler([*compiler, "-dM", "-E", "-x", "c", "-"], "#include <pthread.h>\n")
    if "__GNUC__" not in macros:
        raise EngineError(f"{compiler[0]} has no vector extensions. {_INSTALL_A_COMPILER}")
    return "\n".join(sorted(macros.splitlines()))


@functools.cache
def _check_compiler(compiler: tuple[str, ...]) -> None:
    """Raise `EngineError` unless the compiler can also link a library, and that library loads."""
    _predefined_macros(compiler)
    with _build_folder() as folder:
        _compile_and_load((*compiler, *_LIBRARY_FLAGS), "int probe;", Path(folder) / "probe.so")


def _build_folder() -> tempfile.TemporaryDirectory[str]:
    """Return a private folder inside the cache, or elsewhere if the cache cannot be written."""
    folder = cache_folder() / "kernels"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(dir=folder)
    except OSError:
        return tempfile.TemporaryDirectory()


def _has_valid_checksum(content: bytes) -> bool:
    """Return whether a library ends in its own checksum. A truncated one would crash the loader."""
    return hashlib.sha256(content[:-_CHECKSUM_BYTES]).digest() == content[-_CHECKSUM_BYTES:]


def _compile_and_load(arguments: tuple[str, ...], source: str, file: Path) -> ctypes.CDLL:
    """Compile a source into a file, append the file's checksum, and load it."""
    _run_compiler([*arguments, "-", "-o", str(file), "-lm"], source)
    try:
        content = file.read_bytes()
        file.write_bytes(content + hashlib.sha256(content).digest())
        return ctypes.CDLL(str(file))
    except OSError as error:
        raise EngineError(
            f"A compiled kernel did not load ({error}). Point XDG_CACHE_HOME at a folder from "
            "which programs may run."
        ) from None


def _run_compiler(command: list[str], source: str) -> str:
    """Run a compiler on a source, and return its output. Raise `EngineError` if it fails."""
    result = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    no_space = re.search("No space left on device|File size limit|File too large", result.stderr)
    if no_space:
        raise EngineError(
            f"A kernel cannot be built: {no_space[0]}. Make room in {cache_folder()}."
        )
    if result.returncode:
        errors = (line for line in result.stderr.splitlines() if "error" in line)
        first_error = next(errors, "no message")
        raise EngineError(
            f"The C compiler {command[0]} failed ({first_error}). {_INSTALL_A_COMPILER}"
        )
    return result.stdout
