"""Ways to change a derivative and leave the value alone."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core
from jaxtyping import Array, Bool, PyTree

from mjx_insert.codegen.interpreter import interpret
from mjx_insert.errors import GradientError


@jax.custom_jvp
def with_derivative_of(value: PyTree, twin: PyTree) -> PyTree:
    """`value`, with the derivatives of `twin`: the same quantity, computed in a smoother way."""
    return value


with_derivative_of.defjvp(lambda primals, tangents: (with_derivative_of(*primals), tangents[1]))


def frozen_where(condition: Bool[Array, "..."], value: Array) -> Array:
    """`value`, through which no derivative passes where `condition` holds, not even a NaN."""
    return jnp.where(condition, jax.lax.stop_gradient(value), value)


def refusing(value: PyTree, message: str) -> PyTree:
    """`value`, until it is differentiated. Then it raises `GradientError`."""

    def refuse(*_: Any) -> Any:
        raise GradientError(message)

    identity = jax.custom_jvp(lambda value: value)
    identity.defjvp(refuse)
    return identity(value)


def refusing_if(condition: Bool[Array, "..."], value: PyTree, message: str) -> PyTree:
    """`value`, whose derivative raises an error when it is computed while `condition` holds.

    JAX passes on an error from compiled code as a `JaxRuntimeError`, with the same message.
    """

    def refuse() -> Any:
        raise GradientError(message)

    def fail() -> Array:
        return jax.pure_callback(refuse, jax.ShapeDtypeStruct((), bool))

    @jax.custom_jvp
    def checked(value: PyTree, condition: Array) -> PyTree:
        return value

    @checked.defjvp
    def _(primals: Any, tangents: Any) -> Any:
        # The tangents depend on the check, so it runs exactly when one of them is used.
        passed = jax.lax.cond(anywhere(primals[1]), fail, lambda: True)
        return checked(*primals), jax.tree.map(lambda tangent: tangent * passed, tangents[0])

    return checked(value, condition)


@jax.custom_batching.custom_vmap
def anywhere(condition: Bool[Array, "..."]) -> Bool[Array, ""]:
    """`any`, over the axes of `vmap` too. On a batched condition, `lax.cond` runs both branches."""
    return jnp.any(condition)


anywhere.def_vmap(lambda _size, _batched, condition: (anywhere(condition), False))


@jax.custom_jvp
def size_or_one(value: Array) -> Array:
    """The absolute value, or 1 while `value` is differentiated: zero only if it cannot matter."""
    return jnp.abs(value)


size_or_one.defjvp(lambda primals, _: (jnp.ones_like(*primals), jnp.zeros_like(*primals)))


def guarded(function: Callable[[], PyTree]) -> PyTree:
    """Calls `function`, with a zero derivative where a division, a root or a power is singular.

    MJX computes both sides of each `where`, and the side that it discards may divide by zero.
    The backward pass multiplies that infinite derivative by zero, which makes the gradient NaN.
    This traces the function, and replays it with those three operations guarded.
    """
    traced, shapes = jax.make_jaxpr(function, return_shape=True)()

    def apply(equation: Any, operands: list[Any]) -> Any:
        primitive = equation.primitive
        if primitive in _GUARDS:
            operands = _GUARDS[primitive](*operands)
        with equation.ctx.manager:
            return primitive.bind(*operands, **primitive.get_bind_params(equation.params))

    leaves = interpret(traced.jaxpr, traced.consts, apply, inline=False)
    return jax.tree.unflatten(jax.tree.structure(shapes), map(jnp.asarray, leaves))


def _guard_division(numerator: Array, denominator: Array) -> list[Array]:
    if not jnp.issubdtype(jnp.result_type(denominator), jnp.floating):
        return [numerator, denominator]
    # The derivative has the square of the denominator under it.
    singular = denominator * denominator < jnp.finfo(jnp.result_type(denominator)).tiny
    return [frozen_where(singular, numerator), frozen_where(singular, denominator)]


def _guard_root(square: Array) -> list[Array]:
    return [frozen_where(square <= 0, square)]


def _guard_power(base: Array, exponent: Array) -> list[Array]:
    if not jnp.issubdtype(jnp.result_type(exponent), jnp.floating):
        return [base, exponent]
    # A power of a negative base may be NaN, and would spoil the derivative of what multiplies it.
    # So this guard alone changes a value, and only one that MJX goes on to discard.
    base = jnp.where(jnp.isfinite(base**exponent), base, 1)
    return [base, frozen_where(base < 0, exponent)]


_GUARDS: dict[core.Primitive, Callable[..., list[Array]]] = {
    jax.lax.div_p: _guard_division,
    jax.lax.sqrt_p: _guard_root,
    jax.lax.pow_p: _guard_power,
}
