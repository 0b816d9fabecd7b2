"""`fuse_gradient`: one kernel for the loss and the gradient of a batch of whole episodes."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, PyTree

from mjx_insert.codegen.episode.bytecode import Bytecode, assemble
from mjx_insert.codegen.episode.staging import StagedObjective
from mjx_insert.codegen.fuse import routines
from mjx_insert.errors import EngineError


class KernelTables(NamedTuple):
    """An objective's bytecode and constants.

    Pass them to a jitted function as an argument, so that new values cause no recompilation.
    """

    code: Int[ArrayLike, " words"]
    """The bytecode."""
    constants: Float[ArrayLike, " constants"]
    """The constants of the bytecode and its routines."""
    xla_constants: Float[ArrayLike, " xla_constants"]
    """The constants of the part that runs in XLA and samples the episodes."""


class EpisodeKernel(NamedTuple):
    """The compiled code that runs an episode's bytecode."""

    call: Callable[[ArrayLike, ArrayLike, Array, Array, Array], tuple[Array, Array]]
    """A JAX function that returns the weighted sums of the outputs and of the gradient.

    It takes the code, the constants, the flattened parameters, a row of inputs for each episode,
    and each episode's weight.
    """
    wait: Callable[[], None] = lambda: None
    """A function that waits for the kernel to compile. It must be called before `call` runs."""


class Backend(NamedTuple):
    """A kind of device on which an episode's kernel can run."""

    number_routine: Callable[[str], int]
    """A function from a routine's C body to its number. It may start to compile the routine."""
    build: Callable[[Bytecode, int], EpisodeKernel]
    """A function that builds the kernel for some bytecode and its number of outputs."""
    drawn_ahead: int
    """The largest number of input floats that training should sample ahead, for several updates."""
    keys: Hashable | None = None
    """The `impl` of the backend's PRNG keys, or None for JAX's. Both give the same numbers."""


@dataclass(frozen=True, eq=False)
class FusedGradient:
    """An objective and its gradient as one kernel, with the XLA code that draws its episodes."""

    tables: KernelTables
    kernel: EpisodeKernel
    staged: StagedObjective
    result_shapes: PyTree
    """The shapes of the objective's results, in its own structure."""

    @property
    def inputs(self) -> int:
        """Number of floats that `draw` gives for each episode."""
        return len(self.staged.inputs)

    def draw(
        self, tables: KernelTables, keys: PRNGKeyArray, conditions: PyTree
    ) -> Float[Array, "batch inputs"]:
        """Sample the kernel's inputs for each key's episode: the values independent of `params`."""
        constants = jnp.asarray(tables.xla_constants)
        leaves = jax.tree.leaves(conditions)
        return jax.vmap(lambda key: self.staged.draw(constants, key, *leaves))(keys)

    def __call__(
        self,
        tables: KernelTables,
        params: PyTree,
        inputs: Float[Array, "batch inputs"],
        episode_weights: Float[Array, " batch"],
    ) -> tuple[PyTree, PyTree]:
        """Return the objective's results and its loss's gradient, as weighted sums over a batch."""
        leaves, structure = jax.tree.flatten(params)
        flat_params = jnp.concatenate([leaf.ravel() for leaf in leaves])
        results, flat_gradient = self.kernel.call(
            tables.code, tables.constants, flat_params, inputs, episode_weights
        )
        parts = jnp.split(flat_gradient, np.cumsum([leaf.size for leaf in leaves[:-1]], dtype=int))
        gradient = [part.reshape(leaf.shape) for part, leaf in zip(parts, leaves, strict=True)]
        outputs = jax.tree.unflatten(jax.tree.structure(self.result_shapes), jnp.unstack(results))
        return outputs, jax.tree.unflatten(structure, gradient)


def fuse_gradient(
    objective: Callable[..., PyTree],
    params: PyTree,
    conditions: tuple[PyTree, ...],
    backend: Backend,
) -> FusedGradient:
    """Turn an objective and its gradient into one kernel.

    The objective's fused functions become compiled routines, and its products with the matrices
    among the parameters become dense layers.

    Args:
        objective: A function `(params, key, *conditions) -> (loss, scalars)` of one episode.
        params: Arrays, or their shapes and dtypes, that stand for the parameters.
        conditions: Arrays, or their shapes and dtypes, for the objective's other arguments.
        backend: Where the kernel is to run.

    Raises:
        EngineError: If a result is not a scalar, or if anything that depends on `params` cannot be
            turned into C.
    """
    with routines.collecting(), jax.default_matmul_precision("highest"):
        key = jax.eval_shape(lambda: jax.random.key(0, impl=backend.keys))
        traced, results = jax.make_jaxpr(objective, return_shape=True)(params, key, *conditions)
    if any(result.shape for result in jax.tree.leaves(results)):
        raise EngineError("An objective must return scalars.")
    staged = StagedObjective(traced, [leaf.shape for leaf in jax.tree.leaves(params)])
    bytecode = assemble(staged.program, staged.inputs, staged.outputs, backend.number_routine)
    tables = KernelTables(
        _pad_to_power_of_two(bytecode.code),
        _pad_to_power_of_two(bytecode.constants),
        _pad_to_power_of_two(np.array(staged.xla_constants, np.float32)),
    )
    kernel = backend.build(bytecode, len(staged.outputs))
    return FusedGradient(tables, kernel, staged, results)


def _pad_to_power_of_two(array: np.ndarray) -> np.ndarray:
    """Pad a table with zeros to a power of two.

    Constants that happen to be equal share an entry, so a table's length varies with their values.
    Without padding, each new length would make XLA recompile.
    """
    return np.pad(array, (0, 2 ** len(array).bit_length() - len(array)))
