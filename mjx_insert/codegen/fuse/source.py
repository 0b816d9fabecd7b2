"""The C source of a fused function's kernel. A long kernel is split into several C functions."""

import itertools
import re
from typing import NamedTuple

import numpy as np

from mjx_insert.codegen.graph.printer import LANES, CPrinter
from mjx_insert.codegen.graph.scalars import flatten_nodes, flatten_scalars
from mjx_insert.codegen.runtime import read_headers
from mjx_insert.errors import EngineError

MAX_OPERATIONS = 300_000  # A C compiler takes minutes beyond this.
MAX_INPUTS_AND_OUTPUTS = 4096  # A kernel keeps these scalars on the stack.

# A compiler's time grows with the square of a function's length. A kernel that is shorter than the
# first limit compiles quickly as it is, and runs faster in one piece.
_MIN_STATEMENTS_TO_SPLIT = 10_000
_MAX_STATEMENTS_IN_PART = 1500

_VARIABLE = re.compile(r"\bv\d+(?:_\d+)?\b")
_DECLARATION = re.compile(r"const lanes (\w+) =")


def kernel_source(inputs: list[np.ndarray], outputs: list[np.ndarray]) -> str:
    """Return the C source of an FFI handler that computes a graph's `outputs` from its `inputs`.

    Raises:
        EngineError: If the kernel has too many inputs and outputs, or too many operations.
    """
    reads = {node: f"in[{slot}]" for slot, node in enumerate(flatten_nodes(inputs))}
    writes = {f"out[{slot}]": value for slot, value in enumerate(flatten_scalars(outputs))}
    count = len(reads) + len(writes)
    if count > MAX_INPUTS_AND_OUTPUTS:
        raise EngineError(
            f"The function or its gradient takes and returns {count:,} numbers, and the limit is "
            f"{MAX_INPUTS_AND_OUTPUTS:,}. Fuse the work on one row, and vmap it."
        )
    statements = CPrinter(reads, LANES).assign(writes)
    if len(statements) > MAX_OPERATIONS:
        raise EngineError(
            f"The function or its derivative has {len(statements):,} operations, and the limit is "
            f"{MAX_OPERATIONS:,}. Fuse a smaller part, or use the engine mjx."
        )
    functions, body = _split(statements)
    lines = [
        read_headers("simd.h"),
        f"enum {{ INPUTS = {len(reads)}, OUTPUTS = {len(writes)} }};",
        f"enum {{ OPERATIONS = {len(statements)} }};",
        f"static const int ARGUMENT_SIZES[] = {_size_initializer(inputs)};",
        f"static const int RESULT_SIZES[] = {_size_initializer(outputs)};",
        *functions,
        "static void kernel(const lanes *restrict in, lanes *restrict out) {",
        *body,
        "}",
        read_headers("ffi.h", "thread_pool.h", "fuse_handler.h"),
    ]
    return "\n".join(lines)


def _size_initializer(arrays: list[np.ndarray]) -> str:
    return "{" + ", ".join(str(array.size) for array in arrays) + "}"


class _Part(NamedTuple):
    """Consecutive statements: either all declarations, or all loop control and stores."""

    statements: tuple[str, ...]
    declared: list[str]
    """The variable of each statement, or nothing if the statements are not declarations."""


def _split(statements: list[str]) -> tuple[list[str], list[str]]:
    """Split a long kernel, and return the lines of the helper functions and of the kernel's body.

    Each run of declarations becomes a function. A variable that is used outside its own part is
    passed through the array `spilled`.
    """
    if len(statements) < _MIN_STATEMENTS_TO_SPLIT:
        return [], statements
    parts = [
        _Part(batch, _DECLARATION.findall("\n".join(batch)))
        for _, run in itertools.groupby(statements, lambda line: line.startswith("const"))
        for batch in itertools.batched(run, _MAX_STATEMENTS_IN_PART)
    ]
    spilled: dict[str, str] = {}
    for part in parts:
        local = set(part.declared)
        for name in _VARIABLE.findall("\n".join(part.statements)):
            if name not in local:
                spilled.setdefault(name, f"spilled[{len(spilled)}]")

    functions = []
    body = [f"lanes spilled[{len(spilled)}];"]
    for index, part in enumerate(parts):
        lines = _read_spilled(part, spilled)
        if not part.declared:
            # A loop's variables live in the array too, so they need no declaration.
            body += [line.removeprefix("lanes ") for line in lines]
            continue
        functions.append(
            f"NOINLINE void part_{index}(const lanes *restrict in, lanes *restrict spilled) {{"
        )
        for name, line in zip(part.declared, lines, strict=True):
            functions.append(f"{line} {spilled[name]} = {name};" if name in spilled else line)
        functions.append("}")
        body.append(f"part_{index}(in, spilled);")
    return functions, body


def _read_spilled(part: _Part, spilled: dict[str, str]) -> list[str]:
    """Return a part's statements, with each variable of another part read from `spilled`."""
    local = set(part.declared)

    def replacement(variable: re.Match[str]) -> str:
        return variable[0] if variable[0] in local else spilled[variable[0]]

    return [_VARIABLE.sub(replacement, line) for line in part.statements]
