"""The acceleration under constraints, by Newton's method with a line search.

The cost is quadratic for as long as no row's force reaches or leaves a bound. So the search need
only find the active set: the rows that are at a bound. A last Newton step then solves that
quadratic exactly, and gives the solution's derivatives of every order.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from mjx_insert.physics.common.math import symmetric, weighted_gram

MAX_ITERATIONS = 100
MAX_LINE_SEARCH_ITERATIONS = 20

_LINE_SEARCH_TOLERANCE = 1e-3
"""The derivative at which a line search ends, as a fraction of the derivative at its start."""

Vector = Float[Array, " nv"]
Matrix = Float[Array, "nv nv"]
Scalar = Float[Array, ""]


class ConstraintRows(NamedTuple):
    """Soft constraint rows. Each drives an acceleration toward `aref`, with a bounded force."""

    jacobian: Float[Array, "rows nv"]
    """MuJoCo's `efc_J`."""
    weight: Float[Array, " rows"]
    """MuJoCo's `efc_D`, or zero where the row is not active."""
    aref: Float[Array, " rows"]
    """The reference acceleration, MuJoCo's `efc_aref`."""
    min_force: Float[Array, " rows"]
    max_force: Float[Array, " rows"]


class _NewtonState(NamedTuple):
    """The carry of Newton's method. A kernel has no integers, so the count is a float."""

    qacc: Vector
    iteration: Scalar
    unfinished: Bool[Array, ""]


class _Line(NamedTuple):
    """The cost along a Newton step, as a function of the step's size."""

    residual: Float[Array, " rows"]
    """Each row's reference acceleration less its acceleration, at a step size of zero."""
    change: Float[Array, " rows"]
    """The change in each row's acceleration over the whole step."""
    smooth_derivative: Scalar
    """The derivative of the cost without its constraint terms, at a step size of zero."""
    smooth_curvature: Scalar
    """The second derivative of the cost without its constraint terms."""


class _LineSearchState(NamedTuple):
    """The carry of a line search, whose answer lies between `lower` and `upper`."""

    size: Scalar
    lower: Scalar
    upper: Scalar
    iteration: Scalar
    unfinished: Bool[Array, ""]


def solve_linear(matrix: Matrix, vector: Vector, is_symmetric: bool = True) -> Vector:
    """Return the solution of a linear system, by Gaussian elimination without pivoting.

    Elimination runs from the leaves of the kinematic tree to its root, which causes no fill-in.
    """
    eliminated = []
    for last in reversed(range(len(vector))):
        inverse_pivot = 1 / matrix[last, last]
        row = matrix[last, :last] * inverse_pivot
        value = vector[last] * inverse_pivot
        eliminated.append((row, value))
        vector = vector[:last] - matrix[:last, last] * value
        matrix = matrix[:last, :last] - matrix[:last, last, None] * row
        if is_symmetric:
            matrix = symmetric(matrix)
    solution = jnp.zeros(0)
    for row, value in reversed(eliminated):
        solution = jnp.concatenate([solution, (value - row @ solution)[None]])
    return solution


def solve(mass: Matrix, qfrc_smooth: Vector, rows: ConstraintRows, warmstart: Vector) -> Vector:
    """Return the `qacc` that minimises MuJoCo's constraint cost, ignoring the solver options.

    The iterations are not differentiated. The last Newton step starts from a stopped gradient, and
    so gives the derivative of the implicit function theorem.
    """
    problem = jax.lax.stop_gradient((mass, qfrc_smooth, rows, warmstart))
    qacc = jax.lax.stop_gradient(_newton(*problem))
    step, _ = _newton_step(mass, qfrc_smooth, rows, qacc)
    return qacc + step


def _row_forces(rows: ConstraintRows, residual: Array) -> tuple[Array, Array]:
    """Return `efc_force`, and each row's state: 1 at its upper bound, -1 at its lower, else 0."""
    unbounded = rows.weight * residual
    below = unbounded <= rows.min_force
    above = unbounded > rows.max_force
    # A row that exerts no force must have no derivative with respect to a bound of zero.
    min_force = jnp.where(unbounded < 0, rows.min_force, 0)
    force = jnp.where(below, min_force, jnp.where(above, rows.max_force, unbounded))
    return force, 1.0 * above - below


@jax.jit  # The function is called twice, and `jit` traces it once.
def _newton_step(
    mass: Matrix, qfrc_smooth: Vector, rows: ConstraintRows, qacc: Vector
) -> tuple[Vector, Scalar]:
    """Return the Newton step from `qacc`, and the derivative of the cost along it."""
    force, state = _row_forces(rows, rows.aref - rows.jacobian @ qacc)
    descent = qfrc_smooth - mass @ qacc + force @ rows.jacobian
    hessian = mass + weighted_gram(rows.jacobian, rows.weight * (state == 0))
    step = solve_linear(hessian, descent)
    return step, -descent @ step


def _newton(mass: Matrix, qfrc_smooth: Vector, rows: ConstraintRows, warmstart: Vector) -> Vector:
    """Return `qacc` by Newton's method, which stops once a full step keeps the active set."""

    def iterate(now: _NewtonState) -> _NewtonState:
        step, derivative = _newton_step(mass, qfrc_smooth, rows, now.qacc)
        residual = rows.aref - rows.jacobian @ now.qacc
        change = rows.jacobian @ step
        force, state = _row_forces(rows, residual)
        _, next_state = _row_forces(rows, residual - change)
        # Rounding could make a row that is exactly at its bound switch state for ever.
        cost_scale = now.qacc @ mass @ now.qacc + (rows.weight * (state == 0)) @ rows.aref**2
        rounding = (4 * jnp.finfo(derivative.dtype).eps) ** 2 * cost_scale
        unfinished = (state != next_state).any() & (-derivative > rounding)
        line = _Line(residual, change, derivative + force @ change, step @ mass @ step)
        size = _line_search(rows, line, unfinished * -derivative)
        return _NewtonState(now.qacc + size * step, now.iteration + 1, unfinished)

    def continues(now: _NewtonState) -> Array:
        return now.unfinished & (now.iteration < MAX_ITERATIONS)

    start = _NewtonState(warmstart, iteration=jnp.zeros(()), unfinished=jnp.array(True))
    return jax.lax.while_loop(continues, iterate, start).qacc


def _line_search(rows: ConstraintRows, line: _Line, steepness: Scalar) -> Scalar:
    """Return the size of step at which the cost is least, by safeguarded Newton iterations.

    `steepness` is minus the cost's derivative at the start. If it is zero, the result is 1.
    """

    def iterate(now: _LineSearchState) -> _LineSearchState:
        force, state = _row_forces(rows, line.residual - now.size * line.change)
        smooth_derivative = line.smooth_derivative + now.size * line.smooth_curvature
        derivative = smooth_derivative - force @ line.change
        lower = jnp.where(derivative < 0, now.size, now.lower)
        upper = jnp.where(derivative < 0, now.upper, now.size)
        curvature = line.smooth_curvature + (rows.weight * line.change**2) @ (state == 0)
        newton = now.size - derivative / curvature
        better = jnp.where((lower < newton) & (newton < upper), newton, (lower + upper) / 2)
        unfinished = (abs(derivative) > _LINE_SEARCH_TOLERANCE * steepness) & (better < jnp.inf)
        size = jnp.where(unfinished, better, now.size)
        return _LineSearchState(size, lower, upper, now.iteration + 1, unfinished)

    def continues(now: _LineSearchState) -> Array:
        return now.unfinished & (now.iteration < MAX_LINE_SEARCH_ITERATIONS)

    start = _LineSearchState(
        size=jnp.ones(()),
        lower=jnp.zeros(()),
        upper=jnp.array(jnp.inf, float),
        iteration=jnp.zeros(()),
        unfinished=steepness > 0,
    )
    return jax.lax.while_loop(continues, iterate, start).size
