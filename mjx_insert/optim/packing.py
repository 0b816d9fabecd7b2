"""Any pytree as a list of plain arrays, which is what checkpoints and other processes can take."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PyTree

from mjx_insert.optim.loop import Optimizer


def pack(tree: PyTree) -> list[Array]:
    """The leaves that are not empty, with random keys as their integers."""
    leaves = map(jnp.asarray, jax.tree.leaves(tree))
    return [jax.random.key_data(leaf) if _is_key(leaf) else leaf for leaf in leaves if leaf.size]


def unpack(template: PyTree, arrays: list[Array]) -> PyTree:
    """Undoes `pack`. The template's leaves need only a shape and a dtype."""
    remaining = iter(arrays)

    def restore(leaf: Any) -> Array:
        if not leaf.size:
            return jnp.zeros(leaf.shape, leaf.dtype)
        if _is_key(leaf):
            return jax.random.wrap_key_data(next(remaining), dtype=leaf.dtype)
        return jnp.asarray(next(remaining))

    return jax.tree.map(restore, template)


def pack_optimizer(optimizer: Optimizer, template: PyTree) -> Optimizer:
    """The optimiser on packed parameters and a packed state. Its masks still see the real tree."""
    optimizer = optax.with_extra_args_support(optimizer)
    state_template = jax.eval_shape(optimizer.init, template)

    def update(
        gradient: list, state: list, params: list, *, value: Array, value_fn: Callable, **_: Any
    ) -> tuple[list[Array], list[Array]]:
        whole = unpack(template, gradient)
        steps, after = optimizer.update(
            whole,
            unpack(state_template, state),
            unpack(template, params),
            value=value,
            grad=whole,
            value_fn=lambda tree: value_fn(pack(tree)),
        )
        return pack(steps), optax.tree.cast_like(pack(after), state)

    return optax.GradientTransformationExtraArgs(
        lambda params: pack(optimizer.init(unpack(template, params))), update
    )


def _is_key(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
