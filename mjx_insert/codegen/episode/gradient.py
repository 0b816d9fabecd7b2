"""One kernel for the loss and the gradient of a batch of whole episodes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from mjx_insert.codegen.episode.assembly import Assembly, assemble
from mjx_insert.codegen.episode.staging import Staged, stage
from mjx_insert.codegen.fuse import routines
from mjx_insert.errors import EngineError


class Tables(NamedTuple):
    """All of an objective's numbers. Pass them to a compiled program as arguments."""

    code: Int[Any, " words"]
    constants: Float[Any, " constants"]
    numbers: Float[Any, " numbers"]
    """Those of the part that XLA keeps."""


class Kernel(NamedTuple):
    """A program's compiled code."""

    call: Callable[..., list[Array]]
    """Takes the code, the constants, the weights, each episode's inputs, and each one's share."""
    wait: Callable[[], object] = list
    """Call it before anything runs. Until then, the code compiles beside XLA's own work."""


@dataclass(frozen=True, eq=False)
class FusedGradient:
    """What `fuse_gradient` gives."""

    tables: Tables
    kernel: Kernel
    staged: Staged
    structure: Any

    @property
    def inputs(self) -> int:
        """The length of a row of `draw`."""
        return sum(each.size for each in self.staged.inputs.values())

    def draw(
        self, tables: Tables, keys: PRNGKeyArray, conditions: PyTree
    ) -> Float[Array, "batch inputs"]:
        """All that the weights have no part in, for each key's episode."""
        given = jax.tree.leaves(conditions)
        return jax.vmap(lambda key: self.staged.draw(tables.numbers, key, *given))(keys)

    def __call__(
        self, tables: Tables, params: PyTree, inputs: Array, shares: Float[Array, " batch"]
    ) -> tuple[PyTree, PyTree]:
        """The objective's results and its loss's gradient, as sums weighted by the `shares`."""
        leaves, structure = jax.tree.flatten(params)
        weights = jnp.concatenate([leaf.ravel() for leaf in leaves])
        results, gradient = self.kernel.call(*tables[:2], weights, inputs, shares)
        parts = jnp.split(gradient, np.cumsum([leaf.size for leaf in leaves[:-1]], dtype=int))
        gradients = [part.reshape(leaf.shape) for part, leaf in zip(parts, leaves, strict=True)]
        return self.structure.unflatten(jnp.unstack(results)), jax.tree.unflatten(
            structure, gradients
        )


class Backend(NamedTuple):
    """Where a kernel runs."""

    number: Callable[[str], int]
    """Gives the number of the routine with this body. It may begin to compile that."""
    build: Callable[[Assembly, int], Kernel]
    """Takes a program, and the count of its outputs."""
    drawn_ahead: int
    """The most floats to draw for several updates at once."""
    keys: Any = None
    """The implementation of its random keys. It gives the numbers of JAX's own."""


def fuse_gradient(
    objective: Callable[..., Any], params: PyTree, conditions: tuple[PyTree, ...], backend: Backend
) -> FusedGradient:
    """For `objective(params, key, *conditions) -> (loss, scalars)`, of arguments shaped as these.

    Its fused functions become compiled routines, and products with its matrices dense layers.
    Raises `EngineError` if anything that depends on `params` cannot be turned into C.
    """
    with routines.collecting(), jax.default_matmul_precision("highest"):
        trace = jax.make_jaxpr(objective, return_shape=True)
        traced, results = trace(
            params, jax.eval_shape(lambda: jax.random.key(0, impl=backend.keys)), *conditions
        )
    if any(each.shape for each in jax.tree.leaves(results)):
        raise EngineError("An objective must return scalars.")
    staged = stage(traced, [leaf.shape for leaf in jax.tree.leaves(params)])
    inputs = np.concatenate([np.zeros(0, complex), *map(np.ravel, staged.inputs.values())])
    assembly = assemble(staged.program, inputs, np.array(staged.outputs), backend.number)
    tables = Tables(*map(_padded, (*assembly[:2], np.array(staged.numbers, np.float32))))
    kernel = backend.build(assembly, len(staged.outputs))
    return FusedGradient(tables, kernel, staged, jax.tree.structure(results))


def _padded(array: np.ndarray) -> np.ndarray:
    """To a power of two. Numbers that coincide change a length, and XLA would compile anew."""
    return np.pad(array, (0, 2 ** len(array).bit_length() - len(array)))
