"""From a `Program` to what `machine.h` runs: its instructions forward, and then their adjoints."""

import collections
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from mjx_insert.codegen.episode.program import Block, Dense, Program, Values
from mjx_insert.codegen.fuse.routines import Mask, Routine
from mjx_insert.codegen.graph.derivatives import NO_GRADIENT, pull_back
from mjx_insert.codegen.graph.scalars import OPERATIONS, Graph
from mjx_insert.codegen.graph.source import ARITY, LANES_CALLS, Statements, header, lanes_literal

# The codes of `machine.h`. Those of the scalar operations follow them, each with its adjoint's.
END, LOAD_CONSTANT, LOAD_WEIGHT, LOAD_INPUT, STORE_OUTPUT, SEED, STORE_GRADIENT = range(7)
DENSE, DENSE_GRADIENT, CALL, FIRST_OPERATION = 7, 9, 10, 12
_CODES = {name: FIRST_OPERATION + 2 * index for index, name in enumerate(sorted(OPERATIONS))}
ROUTINE_SIGNATURE = (
    "(lanes *restrict value, lanes *restrict bar, const int *restrict at, const float *restrict k)"
)


class Assembly(NamedTuple):
    """A program as data, and the code that it calls."""

    code: Int[np.ndarray, " words"]
    """The number of slots, and then runs: a code, a count, and that many instructions."""
    constants: Float[np.ndarray, " constants"]
    routines: dict[int, str]
    """The body of each C function, by the number that the code calls it by."""


def assemble(
    program: Program, inputs: Values, outputs: Values, number: Callable[[str], int]
) -> Assembly:
    """The first output is the loss, whose gradient by the weights is wanted."""
    sources, results = program.slots(inputs), program.slots(outputs)
    forward, needed = _needed(program.blocks, results, program.size)
    varying = _varying(forward, weights := program.slots(program.weights), program.size)
    # No gradient passes an instruction that does not lie between the weights and the loss.
    backward, reached = _needed(forward, results[:1], program.size, varying)
    numbers = np.cumsum(needed) - 1  # of the slots that remain
    constants, bodies, calls = [*program.constants], dict[int, str](), {}
    called = dict.fromkeys(x.operation for x in forward if isinstance(x.operation, Routine))
    for routine in sorted(
        called, key=lambda each: -len(each.nodes)
    ):  # the slowest to compile first
        body, own = routine.source(*_masks(routine, backward, varying, reached))
        calls[routine] = number(body), len(constants)
        bodies[calls[routine][0]] = body
        constants += own

    def pairs(code: int, slots: np.ndarray, used: Mask) -> list[Any]:
        places = np.flatnonzero(used[slots])
        return [[code, len(places)], np.c_[numbers[slots[places]], places].ravel()]

    def encode(block: Block, adjoint: int) -> list[Any]:
        operation, reads, writes = block
        slots, sizes = (
            numbers[np.hstack([reads, writes])].ravel(),
            [reads.shape[1], writes.shape[1]],
        )
        if isinstance(operation, Routine):
            return [[CALL + adjoint, len(reads), *sizes, *calls[operation]], slots]
        if isinstance(operation, Dense):
            return [[DENSE + adjoint, len(reads), *sizes, operation.offset], slots]
        return [[_CODES[operation] + adjoint, len(reads)], slots]

    parts = [[needed.sum()]]
    parts += pairs(LOAD_CONSTANT, np.array([*program.constants.values()], int), needed)
    parts += pairs(LOAD_WEIGHT, weights, needed) + pairs(LOAD_INPUT, sources, needed)
    parts += [part for block in forward for part in encode(block, False)]
    parts += pairs(STORE_OUTPUT, results, needed) + pairs(SEED, results[:1], needed)
    parts += [part for block in reversed(backward) for part in encode(block, True)]
    parts += [part for x in _by_layer(backward) for part in encode(x, DENSE_GRADIENT - DENSE)]
    parts += [*pairs(STORE_GRADIENT, weights, reached), [END, 0]]
    return Assembly(np.concatenate(parts).astype(np.int32), np.array(constants, np.float32), bodies)


def _by_layer(blocks: list[Block]) -> list[Block]:
    """All uses of each dense layer as one block. Their sum then stays in registers."""
    uses = collections.defaultdict(list)
    for operation, reads, writes in blocks:
        if isinstance(operation, Dense):
            uses[operation, reads.shape[1], writes.shape[1]].append((reads, writes))
    return [Block(key[0], *map(np.vstack, zip(*each, strict=True))) for key, each in uses.items()]


def _operation_cases() -> str:
    """The cases of the machine's switch for the scalar operations, from the graph's own rules."""
    cases = []
    for operation, code in _CODES.items():
        graph, arity = Graph(), ARITY[operation]
        operands, seed = [graph.input() for _ in range(arity)], graph.input()
        result = graph.apply(operation, *operands)
        reads = {node: f"AT(value, at[{slot}])" for slot, node in enumerate(operands)}
        forward = {f"AT(value, at[{arity}])": result}
        bars = enumerate(pull_back(graph, operands, [result], [seed]))
        backward = {f"AT(bar, at[{slot}])": share for slot, share in bars if share != 0.0}
        stored: dict[Any, str] = reads | {
            result: f"AT(value, at[{arity}])",
            seed: f"AT(bar, at[{arity}])",
        }
        for label, given, writes, sign in (
            (code, reads, forward, "="),
            (code + 1, stored, backward, "+="),
        ):
            lines = Statements(given, "lanes", lanes_literal, LANES_CALLS).assign(writes, sign)
            cases.append(f"case {label}: EACH({arity + 1}) {{ {' '.join(lines)} }} break;")
    return "\n".join(cases)


def _needed(
    blocks: list[Block], results: np.ndarray, size: int, varying: Mask | None = None
) -> tuple[list[Block], Mask]:
    """The instructions and slots that the results need. With `varying`, those of their gradient."""
    needed, kept = np.zeros(size, bool), []
    needed[results] = True
    for operation, reads, writes in reversed(blocks):
        rows = needed[writes] if varying is None else needed[writes] & varying[writes]
        if (rows := rows.any(1)).any():
            kept.append(Block(operation, reads[rows], writes[rows]))
            needed[reads[rows]] = True
    if varying is None:
        for block in kept:  # a routine writes all of its outputs
            needed[block.writes] = True
    return kept[::-1], needed


def _varying(blocks: list[Block], weights: np.ndarray, size: int) -> Mask:
    """The slots that have a derivative by the weights."""
    varying = np.zeros(size, bool)
    varying[weights] = True
    for operation, reads, writes in blocks:
        if isinstance(operation, Routine):
            varying[writes] = [operation.influenced(row.tobytes()) for row in varying[reads]]
        elif isinstance(operation, Dense):
            varying[writes] = True
        elif operation not in NO_GRADIENT:
            varying[writes[:, 0]] = varying[reads].any(1)
    return varying


def _masks(
    routine: Routine, blocks: list[Block], varying: Mask, reached: Mask
) -> tuple[Mask, Mask]:
    """The inputs that take a cotangent in any call of a routine, and the outputs that have one."""
    inputs, outputs = np.zeros(len(routine.inputs), bool), np.zeros(len(routine.outputs), bool)
    for operation, reads, writes in blocks:
        if operation is routine:
            inputs |= varying[reads].any(0)
            outputs |= (varying[writes] & reached[writes]).any(0)
    return inputs, outputs


def machine_source() -> str:
    """The C of the machine that runs a program, for any kind of lanes."""
    return header("machine.h").replace("/* OPERATIONS */", _operation_cases())
