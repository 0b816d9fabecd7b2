"""The acceleration under constraints, by Newton's method with a line search.

The cost is quadratic for as long as no row's force reaches or leaves a bound. So the search need
only find which rows are at one. A last step then solves that quadratic, and has its derivatives of
every order.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from mjx_insert.physics.fused.bodies import symmetric, weighted_square

MAX_ITERATIONS, MAX_LINE_ITERATIONS = 100, 20
_LINE_TOLERANCE = 1e-3  # of the slope at the start

Vector = Float[Array, " nv"]
Matrix = Float[Array, "nv nv"]


class Rows(NamedTuple):
    """Each pushes its acceleration toward a reference, with a force between two bounds."""

    jacobian: Float[Array, "rows nv"]
    weight: Float[Array, " rows"]
    """MuJoCo's `efc_D`, or zero where the row is not active."""
    reference: Float[Array, " rows"]
    low: Float[Array, " rows"]
    high: Float[Array, " rows"]


def solve_linear(matrix: Matrix, vector: Vector, is_symmetric: bool = True) -> Vector:
    """Eliminates from the leaves to the root, which fills in none of a tree's zeros."""
    rows = []
    for last in reversed(range(len(vector))):
        inverse = 1 / matrix[last, last]
        rows.append((row := matrix[last, :last] * inverse, value := vector[last] * inverse))
        vector = vector[:last] - matrix[:last, last] * value
        matrix = matrix[:last, :last] - matrix[:last, last, None] * row
        matrix = symmetric(matrix) if is_symmetric else matrix
    for row, value in reversed(rows):
        vector = jnp.concatenate([vector, (value - row @ vector)[None]])
    return vector


def constrained_acceleration(mass: Matrix, force: Vector, rows: Rows, guess: Vector) -> Vector:
    """It minimises MuJoCo's cost, whatever the model's solver and its count of iterations."""
    found = jax.lax.stop_gradient(_search(*jax.lax.stop_gradient((mass, force, rows, guess))))
    return found + _newton_step(mass, force, rows, found)[0]


def _push(rows: Rows, lacking: Array) -> tuple[Array, Array]:
    """Each row's force, and its side: 1 at the upper bound, -1 at the lower, and else 0."""
    wanted = rows.weight * lacking
    below, above = wanted <= rows.low, wanted > rows.high
    low = jnp.where(wanted < 0, rows.low, 0)  # an idle row feels no change in a bound of zero
    return jnp.where(below, low, jnp.where(above, rows.high, wanted)), 1.0 * above - below


@jax.jit  # so that it is traced once
def _newton_step(mass: Matrix, force: Vector, rows: Rows, qacc: Vector) -> tuple[Vector, Any]:
    """The step, and the slope of the cost along it."""
    pushes, sides = _push(rows, rows.reference - rows.jacobian @ qacc)
    downhill = force - mass @ qacc + pushes @ rows.jacobian
    hessian = mass + weighted_square(rows.jacobian, rows.weight * (sides == 0))
    step = solve_linear(hessian, downhill)
    return step, -downhill @ step


def _search(mass: Matrix, force: Vector, rows: Rows, guess: Vector) -> Vector:
    def improve(state: tuple[Vector, Array, Array]) -> tuple[Vector, Array, Array]:
        qacc, count, _ = state
        step, slope = _newton_step(mass, force, rows, qacc)
        lacking, change = rows.reference - rows.jacobian @ qacc, rows.jacobian @ step
        (pushes, sides), (_, after) = _push(rows, lacking), _push(rows, lacking - change)
        # A row that sits on its bound could go to and fro for ever, by rounding.
        scale = qacc @ mass @ qacc + (rows.weight * (sides == 0)) @ rows.reference**2
        going = (sides != after).any() & (-slope > (4 * jnp.finfo(slope.dtype).eps) ** 2 * scale)
        line = rows, lacking, change, slope + pushes @ change, step @ mass @ step
        return qacc + _step_size(*line, going * -slope) * step, count + 1, going

    def unfinished(state: tuple[Vector, Array, Array]) -> Array:
        return state[2] & (state[1] < MAX_ITERATIONS)

    return jax.lax.while_loop(unfinished, improve, (guess, jnp.zeros(()), jnp.array(True)))[0]


def _step_size(
    rows: Rows, lacking: Array, change: Array, offset: Array, curvature: Array, steepness: Array
) -> Array:
    """The root of the cost's slope along a step, or 1 if the `steepness` at its start is zero."""

    def improve(state: tuple[Array, ...]) -> tuple[Array, ...]:
        size, short, long, count, _ = state
        pushes, sides = _push(rows, lacking - size * change)
        slope = offset + size * curvature - pushes @ change
        short, long = jnp.where(slope < 0, size, short), jnp.where(slope < 0, long, size)
        newton = size - slope / (curvature + (rows.weight * change**2) @ (sides == 0))
        better = jnp.where((short < newton) & (newton < long), newton, (short + long) / 2)
        going = (abs(slope) > _LINE_TOLERANCE * steepness) & (better < jnp.inf)
        return jnp.where(going, better, size), short, long, count + 1, going

    start = *jnp.array([1, 0, jnp.inf, 0]), steepness > 0
    return jax.lax.while_loop(lambda x: x[4] & (x[3] < MAX_LINE_ITERATIONS), improve, start)[0]
