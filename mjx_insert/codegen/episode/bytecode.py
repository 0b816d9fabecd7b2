"""A `Program` and its adjoint as the bytecode that runtime/vm.h runs.

The code is an array of int32. Its first word is the number of slots, and blocks follow. A block is
an opcode, a count, any header that the opcode has, and that many instructions:

| Opcodes | Header | Each instruction |
|---|---|---|
| `LOAD_*`, `STORE_*`, `SEED` | | A slot, and an index into the array that is read or written |
| `DENSE*` | Rows, columns, offset of the weights | The slots of the inputs, then of the outputs |
| `CALL*` | Inputs, outputs, routine, offset of its constants | As for `DENSE*` |
| Scalar operations | | As for `DENSE*` |
"""

import collections
import enum
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from mjx_insert.codegen.episode.program import DenseLayer, InstructionBlock, Operands, Program
from mjx_insert.codegen.fuse.routines import Mask, Routine
from mjx_insert.codegen.graph.autodiff import ZERO_DERIVATIVE, vjp
from mjx_insert.codegen.graph.printer import LANES, CPrinter
from mjx_insert.codegen.graph.scalars import ARITY, OPERATIONS, Graph, Node
from mjx_insert.codegen.runtime import read_headers

Slots = Int[np.ndarray, " slots"]


class Opcode(enum.IntEnum):
    """The opcodes that have a hand-written case in runtime/vm.h.

    The opcode of an operation's adjoint is the operation's own opcode plus 1.
    """

    END = 0
    LOAD_CONSTANT = 1
    LOAD_WEIGHT = 2
    LOAD_INPUT = 3
    STORE_OUTPUT = 4
    SEED = 5
    STORE_GRADIENT = 6
    DENSE = 7
    DENSE_ADJOINT = 8
    DENSE_GRADIENT = 9
    CALL = 10
    CALL_ADJOINT = 11


# Each scalar operation has two opcodes: its own, and then its adjoint's.
_SCALAR_OPCODES = {name: len(Opcode) + 2 * index for index, name in enumerate(sorted(OPERATIONS))}


class Bytecode(NamedTuple):
    """An episode's forward and backward pass as bytecode, with the C of the routines it calls."""

    code: Int[np.ndarray, " words"]
    constants: Float[np.ndarray, " constants"]
    routines: dict[int, str]
    """The body of each routine's C function, keyed by the routine's number in `code`."""

    @property
    def slot_count(self) -> int:
        """Number of slots, each of which holds a value and a cotangent for every episode."""
        return int(self.code[0])


def assemble(
    program: Program, inputs: Operands, outputs: Operands, number_routine: Callable[[str], int]
) -> Bytecode:
    """Return the bytecode that computes a program's outputs, and d(loss) / d(weights).

    Args:
        program: The forward pass.
        inputs: The slots that are filled from each episode's row of inputs.
        outputs: The results. The first is the loss, whose gradient is computed.
        number_routine: Returns the number by which to call the routine that has a given C body.
    """
    input_slots = program.slots(inputs)
    output_slots = program.slots(outputs)
    weight_slots = program.slots(program.weights)
    constant_slots = np.array(list(program.constants.values()), int)
    loss_slot = output_slots[:1]

    forward, live = _prune(program.blocks, output_slots, np.ones(program.size, bool))
    for block in forward:
        live[block.writes] = True  # A routine writes all of its outputs, even the unused ones.
    active = _active_slots(forward, weight_slots, program.size)
    # No gradient passes through an instruction that does not lie between the weights and the loss.
    backward, reaches_loss = _prune(forward, loss_slot, active)

    encoder = _Encoder(live, list(program.constants))
    # The largest routines come first, since they take the longest to compile.
    for routine in sorted(_routines_of(forward), key=lambda routine: -routine.size):
        active_inputs, seeded_outputs = _adjoint_masks(routine, backward, active, reaches_loss)
        body, constants = routine.source(active_inputs, seeded_outputs)
        encoder.add_routine(routine, number_routine(body), body, constants)

    encoder.transfer(Opcode.LOAD_CONSTANT, constant_slots, live)
    encoder.transfer(Opcode.LOAD_WEIGHT, weight_slots, live)
    encoder.transfer(Opcode.LOAD_INPUT, input_slots, live)
    for block in forward:
        encoder.block(_opcode(block), block)
    encoder.transfer(Opcode.STORE_OUTPUT, output_slots, live)
    encoder.transfer(Opcode.SEED, loss_slot, live)
    for block in reversed(backward):
        encoder.block(_opcode(block) + 1, block)
    for block in _merge_dense_layers(backward):
        encoder.block(Opcode.DENSE_GRADIENT, block)
    encoder.transfer(Opcode.STORE_GRADIENT, weight_slots, reaches_loss)
    return encoder.finish()


class _Encoder:
    """A writer of bytecode, which renumbers the slots so that only the live ones take memory."""

    def __init__(self, live: Mask, constants: list[float]) -> None:
        self._renumbered = np.cumsum(live) - 1
        self._words: list[ArrayLike] = [[live.sum()]]
        self._constants = constants
        self._bodies: dict[int, str] = {}
        self._call_headers: dict[Routine, Sequence[int]] = {}

    def add_routine(self, routine: Routine, number: int, body: str, constants: list[float]) -> None:
        """Register a routine under a number, and append its constants to the table of constants."""
        self._bodies[number] = body
        self._call_headers[routine] = (number, len(self._constants))
        self._constants += constants

    def transfer(self, opcode: Opcode, slots: Slots, used: Mask) -> None:
        """Append a block that loads or stores those elements of an array whose slots are used."""
        indices = np.flatnonzero(used[slots])
        self._words.append([opcode, len(indices)])
        self._words.append(np.column_stack([self._renumbered[slots[indices]], indices]).ravel())

    def block(self, opcode: int, block: InstructionBlock) -> None:
        """Append a block of the program's instructions, to be run under an opcode."""
        count, operands = block.reads.shape
        results = block.writes.shape[1]
        header = [opcode, count]
        if isinstance(block.operation, Routine):
            header += [operands, results, *self._call_headers[block.operation]]
        elif isinstance(block.operation, DenseLayer):
            header += [operands, results, block.operation.offset]
        self._words.append(header)
        self._words.append(self._renumbered[np.hstack([block.reads, block.writes])].ravel())

    def finish(self) -> Bytecode:
        """Return the finished bytecode, terminated by `END`."""
        code = np.concatenate([*self._words, [Opcode.END, 0]]).astype(np.int32)
        return Bytecode(code, np.array(self._constants, np.float32), self._bodies)


def _opcode(block: InstructionBlock) -> int:
    """Return the opcode that runs a block forward."""
    if isinstance(block.operation, Routine):
        return Opcode.CALL
    if isinstance(block.operation, DenseLayer):
        return Opcode.DENSE
    return _SCALAR_OPCODES[block.operation]


def _routines_of(blocks: list[InstructionBlock]) -> list[Routine]:
    """Return the routines that the blocks call, each once."""
    operations = (block.operation for block in blocks)
    return list(dict.fromkeys(each for each in operations if isinstance(each, Routine)))


def _prune(
    blocks: list[InstructionBlock], results: Slots, passable: Mask
) -> tuple[list[InstructionBlock], Mask]:
    """Return the instructions and the slots that the results depend on through `passable` slots."""
    needed = np.zeros(len(passable), bool)
    needed[results] = True
    kept = []
    for operation, reads, writes in reversed(blocks):
        rows = (needed[writes] & passable[writes]).any(1)
        if rows.any():
            kept.append(InstructionBlock(operation, reads[rows], writes[rows]))
            needed[reads[rows]] = True
    return kept[::-1], needed


def _active_slots(blocks: list[InstructionBlock], weights: Slots, size: int) -> Mask:
    """Return which slots have a derivative with respect to the weights."""
    active = np.zeros(size, bool)
    active[weights] = True
    for operation, reads, writes in blocks:
        if isinstance(operation, Routine):
            active[writes] = [operation.active_outputs(row) for row in active[reads]]
        elif isinstance(operation, DenseLayer):
            active[writes] = True
        elif operation not in ZERO_DERIVATIVE:
            active[writes[:, 0]] = active[reads].any(1)
    return active


def _adjoint_masks(
    routine: Routine, backward: list[InstructionBlock], active: Mask, reaches_loss: Mask
) -> tuple[Mask, Mask]:
    """Return the inputs, and the outputs, that have a cotangent in any call of a routine."""
    inputs = np.zeros(len(routine.inputs), bool)
    outputs = np.zeros(len(routine.outputs), bool)
    for operation, reads, writes in backward:
        if operation is routine:
            inputs |= active[reads].any(0)
            outputs |= (active[writes] & reaches_loss[writes]).any(0)
    return inputs, outputs


def _merge_dense_layers(blocks: list[InstructionBlock]) -> list[InstructionBlock]:
    """Merge all uses of each dense layer into one block, so its gradient is summed in registers."""
    uses = collections.defaultdict(list)
    for block in blocks:
        if isinstance(block.operation, DenseLayer):
            uses[block.operation, block.reads.shape[1], block.writes.shape[1]].append(block)
    return [
        InstructionBlock(
            layer,
            np.vstack([block.reads for block in own_blocks]),
            np.vstack([block.writes for block in own_blocks]),
        )
        for (layer, _, _), own_blocks in uses.items()
    ]


def vm_source() -> str:
    """Return the C of the virtual machine. The type `lanes` must be defined ahead of it."""
    opcodes = ", ".join(f"{opcode.name} = {opcode.value}" for opcode in Opcode)
    cases = "\n".join(_scalar_cases(name, opcode) for name, opcode in _SCALAR_OPCODES.items())
    machine = read_headers("dense.h", "vm.h").replace("/* SCALAR OPERATIONS */", cases)
    return f"enum {{ {opcodes} }};\n{machine}"


def _scalar_cases(operation: str, opcode: int) -> str:
    """Return the C `case`s for a scalar operation and for its adjoint, as derived by `vjp`."""
    graph = Graph()
    arity = ARITY[operation]
    operands = [graph.input() for _ in range(arity)]
    seed = graph.input()
    result = graph.apply(operation, *operands)
    assert isinstance(result, Node)
    stored_result = f"AT(values, words[{arity}])"

    reads = {node: f"AT(values, words[{index}])" for index, node in enumerate(operands)}
    forward = CPrinter(reads, LANES).assign({stored_result: result})

    reads |= {result: stored_result, seed: f"AT(cotangents, words[{arity}])"}
    cotangents = {
        f"AT(cotangents, words[{index}])": cotangent
        for index, cotangent in enumerate(vjp(graph, operands, [result], [seed]))
        if cotangent != 0.0
    }
    backward = CPrinter(reads, LANES).assign(cotangents, "+=")
    return "\n".join(
        f"case {label}: FOR_EACH_INSTRUCTION({arity + 1}) {{ {' '.join(statements)} }} break;"
        for label, statements in ((opcode, forward), (opcode + 1, backward))
    )
