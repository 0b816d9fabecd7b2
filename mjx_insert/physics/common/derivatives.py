"""Ways to change a derivative and leave the value alone."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core
from jaxtyping import Array, Bool, PyTree

from mjx_insert.codegen.graph.interpreter import interpret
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

    JAX wraps an error from compiled code in one of its own, which ends with the same message.
    """

    @jax.custom_jvp
    def checked(value: PyTree, condition: Array) -> PyTree:
        return value

    @checked.defjvp
    def _(primals: Any, tangents: Any) -> Any:
        # The tangents depend on the check, so it runs exactly when one of them is used.
        passed = passed_unless(primals[1], GradientError(message))
        return checked(*primals), jax.tree.map(lambda tangent: tangent * passed, tangents[0])

    return checked(value, condition)


def passed_unless(condition: Bool[Array, "..."], error: Exception) -> Bool[Array, ""]:
    """Return True, or raise `error` from compiled code if `condition` holds anywhere.

    The check runs only if its result is used.
    """

    def refuse() -> Any:
        raise error

    def fail() -> Array:
        return jax.pure_callback(refuse, jax.ShapeDtypeStruct((), bool))

    return jax.lax.cond(anywhere(condition), fail, lambda: True)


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
        with equation.ctx.manager:
            if primitive in _GUARDS:
                return _GUARDS[primitive](*operands)
            return primitive.bind(*operands, **primitive.get_bind_params(equation.params))

    leaves = interpret(traced.jaxpr, traced.consts, apply, inline=False)
    return jax.tree.unflatten(jax.tree.structure(shapes), map(jnp.asarray, leaves))


def _divide(numerator: Array, denominator: Array) -> Array:
    if not jnp.issubdtype(jnp.result_type(denominator), jnp.floating):
        return jax.lax.div_p.bind(numerator, denominator)
    # The derivative has the square of the denominator under it.
    singular = denominator * denominator < jnp.finfo(jnp.result_type(denominator)).tiny
    return frozen_where(singular, numerator) / frozen_where(singular, denominator)


def _root(square: Array) -> Array:
    return jnp.sqrt(frozen_where(square <= 0, square))


def _power(base: Array, exponent: Array) -> Array:
    # A power of a negative base may be NaN, and would spoil the derivative of what multiplies it.
    # So this guard alone changes a value, and only one that MJX goes on to discard.
    usable = jnp.isfinite(base**exponent) & (base != 0)
    general = jnp.where(usable, base, 1) ** frozen_where(base < 0, exponent)
    # At zero, repeated derivatives of the general rule reach zero times a negative power of zero.
    at_zero = sum(jnp.where(exponent == order, base**order, 0) for order in range(4))
    return jnp.where(base == 0, at_zero, general)


_GUARDS: dict[core.Primitive, Callable[..., Array]] = {
    jax.lax.div_p: _divide,
    jax.lax.sqrt_p: _root,
    jax.lax.pow_p: _power,
}
