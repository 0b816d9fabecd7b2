"""Ways to change, guard or refuse a derivative while the value stays the same."""

from collections.abc import Callable
from typing import NoReturn

import jax
import jax.numpy as jnp
from jax.extend import core
from jaxtyping import Array, Bool, PyTree

from mjx_insert.codegen.graph.interpreter import interpret
from mjx_insert.errors import GradientError


@jax.custom_jvp
def with_derivative_of(value: PyTree, surrogate: PyTree) -> PyTree:
    """Return `value` with the derivatives of `surrogate`, a smoother form of the same quantity."""
    return value


@with_derivative_of.defjvp
def _surrogate_jvp(primals: PyTree, tangents: PyTree) -> tuple[PyTree, PyTree]:
    _, surrogate_tangent = tangents
    return with_derivative_of(*primals), surrogate_tangent


def stop_gradient_where(condition: Bool[Array, "..."], value: Array) -> Array:
    """Return `value`, with no derivative where `condition` holds, not even a NaN."""
    return jnp.where(condition, jax.lax.stop_gradient(value), value)


def refuse_derivative(value: PyTree, message: str) -> PyTree:
    """Return `value`, which raises `GradientError` with this message if it is differentiated."""

    def refuse(_primals: PyTree, _tangents: PyTree) -> NoReturn:
        raise GradientError(message)

    identity = jax.custom_jvp(lambda value: value)
    identity.defjvp(refuse)
    return identity(value)


def refuse_derivative_if(condition: Bool[Array, "..."], value: PyTree, message: str) -> PyTree:
    """Return `value`, whose derivative raises an error if it is computed while `condition` holds.

    JAX wraps an error from compiled code in one of its own, which ends with the same message.
    """

    @jax.custom_jvp
    def checked(value: PyTree, condition: Array) -> PyTree:
        return value

    @checked.defjvp
    def checked_jvp(primals: PyTree, tangents: PyTree) -> tuple[PyTree, PyTree]:
        value, condition = primals
        value_tangent, _ = tangents
        # The tangents are multiplied by the check's result, so the check runs exactly when a
        # tangent is used.
        passed = raise_if(condition, GradientError(message))
        return checked(value, condition), jax.tree.map(lambda leaf: leaf * passed, value_tangent)

    return checked(value, condition)


def raise_if(condition: Bool[Array, "..."], error: Exception) -> Bool[Array, ""]:
    """Return True, or raise `error` from compiled code if `condition` holds anywhere.

    The check runs only if its result is used.
    """

    def raise_error() -> NoReturn:
        raise error

    def fail() -> Array:
        return jax.pure_callback(raise_error, jax.ShapeDtypeStruct((), bool))

    return jax.lax.cond(any_in_batch(condition), fail, lambda: True)


@jax.custom_batching.custom_vmap
def any_in_batch(condition: Bool[Array, "..."]) -> Bool[Array, ""]:
    """Return whether `condition` holds anywhere, along the axes of `vmap` too.

    Use the result as the predicate of a `lax.cond`, which would run both of its branches if its
    predicate were batched.
    """
    return jnp.any(condition)


any_in_batch.def_vmap(lambda _size, _batched, condition: (any_in_batch(condition), False))


@jax.custom_jvp
def abs_unless_differentiated(value: Array) -> Array:
    """Return the absolute value, or 1 while `value` is differentiated.

    The result is therefore zero only if `value` is zero and no derivative with respect to it is
    being taken. A term that is proportional to `value` can then be skipped.
    """
    return jnp.abs(value)


abs_unless_differentiated.defjvp(
    lambda primals, _: (jnp.ones_like(*primals), jnp.zeros_like(*primals))
)


def guarded[Result](function: Callable[[], Result]) -> Result:
    """Call `function`, with a zero derivative where a division, a root or a power is singular.

    MJX computes both sides of each `where`, and the side that it discards may divide by zero.
    The backward pass multiplies that infinite derivative by zero, which makes the gradient NaN.
    This traces the function, and replays it with those three operations guarded.
    """
    traced, shapes = jax.make_jaxpr(function, return_shape=True)()

    def apply(equation: core.JaxprEqn, operands: list[Array]) -> Array | list[Array]:
        primitive = equation.primitive
        with equation.ctx.manager:
            if primitive in _GUARDS:
                return _GUARDS[primitive](*operands)
            return primitive.bind(*operands, **primitive.get_bind_params(equation.params))

    leaves = interpret(traced.jaxpr, traced.consts, apply, inline=False)
    return jax.tree.unflatten(jax.tree.structure(shapes), map(jnp.asarray, leaves))


def _guarded_divide(numerator: Array, denominator: Array) -> Array:
    if not jnp.issubdtype(jnp.result_type(denominator), jnp.floating):
        return jax.lax.div_p.bind(numerator, denominator)
    # The derivative divides by the squared denominator, which may underflow.
    singular = denominator * denominator < jnp.finfo(jnp.result_type(denominator)).tiny
    return stop_gradient_where(singular, numerator) / stop_gradient_where(singular, denominator)


def _guarded_sqrt(square: Array) -> Array:
    return jnp.sqrt(stop_gradient_where(square <= 0, square))


def _guarded_power(base: Array, exponent: Array) -> Array:
    # A power of a negative base may be NaN, and would spoil the derivative of what multiplies it.
    # So this guard alone changes a value, and only one that MJX goes on to discard.
    usable = jnp.isfinite(base**exponent) & (base != 0)
    general = jnp.where(usable, base, 1) ** stop_gradient_where(base < 0, exponent)
    # At zero, repeated derivatives of the general rule reach zero times a negative power of zero.
    at_zero = sum(jnp.where(exponent == order, base**order, 0) for order in range(4))
    return jnp.where(base == 0, at_zero, general)


_GUARDS: dict[core.Primitive, Callable[..., Array]] = {
    jax.lax.div_p: _guarded_divide,
    jax.lax.sqrt_p: _guarded_sqrt,
    jax.lax.pow_p: _guarded_power,
}
