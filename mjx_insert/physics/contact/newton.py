"""The contact solver of co-design: Newton's method on all points together.

Solved one at a time, each point would ignore the others, and a light object would sink into the
two fingers that squeeze it. Together they are one convex problem, which is stable at any stiffness.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_factor, cho_solve
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from mjx_insert.physics.contact.law import ContactLaw, Contacts, reference_acceleration

MAX_ITERATIONS = 30

_STEP_SIZES = tuple(0.6**power for power in range(16))
"""The fractions of a Newton step that the line search tries.

This is a tuple, since JAX would keep its float32 copy of an array after a switch to float64.
"""

_TOLERANCE = 1e-6
"""The squared Newton decrement, as a fraction of the cost, at which the iterations end."""


class _Problem(NamedTuple):
    """One step's convex problem. Each point's rows are scaled by the square root of its weight.

    The weight is the constraint stiffness d / (1 - d), times the point's effective mass.
    """

    inverse_mass: Float[Array, "nv nv"]
    free_residual: Float[Array, "points 3"]
    """Each point's reference acceleration, less its acceleration without contact."""
    response: Float[Array, "points 3 nv"]
    """Each point's acceleration for a unit force on each joint."""
    normal: Float[Array, "points 3"]
    friction: Float[Array, " points"]


class _Iterate(NamedTuple):
    """The state of Newton's method."""

    force: Float[Array, " nv"]
    iteration: Int[Array, ""]
    is_improving: Bool[Array, ""]


def coupled_forces(
    law: ContactLaw,
    contacts: Contacts,
    inverse_mass: Float[Array, "nv nv"],
    qacc_smooth: Float[Array, " nv"],
    stiffness: ArrayLike,
    transform: Callable[[Callable], Callable] = lambda function: function,
) -> tuple[Float[Array, " nv"], Float[Array, "points 3"]]:
    """Return the contact force on each joint, and the force on each point in N.

    A point that is not yet in contact exerts a force as soon as its damper term outweighs its
    spring term, so the force is continuous. The derivative comes from the implicit function
    theorem, at the solution.

    Args:
        law: The contact model, with one friction coefficient or with one for each point.
        contacts: The points that may touch.
        inverse_mass: The inverse of the joint-space mass matrix.
        qacc_smooth: The joints' acceleration without contact.
        stiffness: MuJoCo's d / (1 - d), for a constraint impedance d.
        transform: A wrapper for the iterations, such as `fuse`.
    """
    rows = contacts.jacobian.mT
    response = rows @ inverse_mass
    inverse_weight = (response * rows).sum((1, 2)) / 3
    scale = jnp.sqrt(stiffness / (inverse_weight + 1e-4 * inverse_weight.max() + 1e-12))[:, None]
    free_residual = reference_acceleration(law, contacts) - (rows * qacc_smooth).sum(-1)
    problem = _Problem(
        inverse_mass=inverse_mass,
        free_residual=scale * free_residual,
        response=scale[..., None] * response,
        normal=contacts.normal,
        friction=jnp.broadcast_to(law.friction, contacts.depth.shape),
    )
    force, inverse_hessian = transform(_solve)(jax.lax.stop_gradient(problem))
    # One Newton step from the stopped solution gives the implicit function theorem's derivative.
    force -= (inverse_hessian * _gradient(problem, force)).sum(-1)
    on_points = scale * _point_forces(problem, force)
    return (rows * on_points[..., None]).sum((0, 1)), on_points


def _solve(problem: _Problem) -> tuple[Array, Array]:
    """Return the joint force of least cost, and the inverse of the Hessian there."""

    def is_unfinished(state: _Iterate) -> Array:
        return state.is_improving & (state.iteration < MAX_ITERATIONS)

    def improve(state: _Iterate) -> _Iterate:
        gradient = _gradient(problem, state.force)
        step = cho_solve(_factored_hessian(problem, state.force), gradient)
        costs = _line_costs(problem, state.force, step)
        lowest = costs.min()
        size = jnp.where(costs == lowest, np.array(_STEP_SIZES), 0).max()
        is_improving = (gradient * step).sum() > _TOLERANCE * lowest
        return _Iterate(state.force - size * step, state.iteration + 1, is_improving)

    no_force = jnp.zeros(len(problem.inverse_mass))
    start = _Iterate(no_force, jnp.zeros((), int), _point_forces(problem, no_force).any())
    force = jax.lax.while_loop(is_unfinished, improve, start).force
    return force, cho_solve(_factored_hessian(problem, force), jnp.eye(len(force)))


def _line_costs(problem: _Problem, force: Array, step: Array) -> Float[Array, " sizes"]:
    """Return the cost at `force - size * step`, for each of the step sizes."""
    sizes = np.array(_STEP_SIZES)[:, None]
    qacc = (problem.inverse_mass * force).sum(-1)
    qacc_step = (problem.inverse_mass * step).sum(-1)
    inertial_cost = ((force - sizes * step) * (qacc - sizes * qacc_step)).sum(-1)
    residuals = _residual(problem, force) + sizes[..., None] * (problem.response * step).sum(-1)
    project = jax.vmap(jax.vmap(_project_on_cone), (0, None, None))
    forces = project(residuals, problem.normal, problem.friction)
    return (inertial_cost + (forces**2).sum((1, 2))) / 2


def _gradient(problem: _Problem, force: Array) -> Array:
    """Return the gradient of the cost with respect to the joint force."""
    from_points = (problem.response * _point_forces(problem, force)[..., None]).sum((0, 1))
    return (problem.inverse_mass * force).sum(-1) - from_points


def _factored_hessian(problem: _Problem, force: Array) -> tuple[Array, bool]:
    """Return the Cholesky factor of the cost's Hessian, as `cho_solve` takes it."""
    cone_jacobian = jax.vmap(jax.jacfwd(_project_on_cone))
    curvature = cone_jacobian(_residual(problem, force), problem.normal, problem.friction)
    weighted = (curvature[..., None] * problem.response[:, None]).sum(2).reshape(-1, len(force))
    hessian = problem.inverse_mass + problem.response.reshape(weighted.shape).T @ weighted
    return cho_factor(hessian, lower=True)


def _point_forces(problem: _Problem, force: Array) -> Float[Array, "points 3"]:
    """Return the scaled force on each point, given the joint-space contact force `force`."""
    return jax.vmap(_project_on_cone)(_residual(problem, force), problem.normal, problem.friction)


def _residual(problem: _Problem, force: Array) -> Float[Array, "points 3"]:
    """Return each point's reference acceleration, less its acceleration under a joint force."""
    return problem.free_residual - (problem.response * force).sum(-1)


def _project_on_cone(vector: Array, normal: Array, friction: Array) -> Float[Array, "3"]:
    """Return the projection of a force onto the Coulomb friction cone."""
    pressure = (vector * normal).sum()
    tangential = vector - pressure * normal
    shear = jnp.sqrt((tangential**2).sum() + 1e-12)
    sliding_pressure = jnp.maximum(pressure + friction * shear, 0) / (1 + friction**2)
    sliding = sliding_pressure * (normal + friction / shear * tangential)
    return jnp.where(shear < friction * pressure, vector, sliding)
