"""The law of `contact`, solved for all points together.

Alone, each point would ignore the others, and a light object would sink into the two fingers that
squeeze it. Together they are one convex problem, which is stable at any stiffness.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_factor, cho_solve
from jaxtyping import Array, ArrayLike, Float

from mjx_insert.physics.contact.law import ContactLaw, Contacts

MAX_ITERATIONS = 30
_STEP_SIZES = 0.6 ** np.arange(16)
_SOLVED = 1e-6  # the squared size of a Newton step, as a share of the solution's


class _Problem(NamedTuple):
    """Each point's rows are scaled by the root of its stiffness."""

    inverse_mass: Float[Array, "nv nv"]
    wanted: Float[Array, "points 3"]
    """The acceleration that each point lacks."""
    response: Float[Array, "points 3 nv"]
    """What a force on each joint adds to it."""
    normal: Float[Array, "points 3"]
    friction: Float[Array, " points"]


def coupled_forces(
    law: ContactLaw,
    contacts: Contacts,
    inverse_mass: Float[Array, "nv nv"],
    unhindered: Float[Array, " nv"],
    stiffness: ArrayLike,
    compiled: Callable[[Callable], Callable] = lambda function: function,
) -> tuple[Float[Array, " nv"], Float[Array, "points 3"]]:
    """The force on each joint and on each point, given the joints' acceleration without contact.

    `stiffness` is MuJoCo's d / (1 - d), for an impedance d. A point that is apart acts as soon as
    its damper outweighs its spring, so the force is continuous.
    `compiled` may be `fuse`, for the search that finds the solution.
    """
    depth, normal, velocity, jacobian = contacts
    lever = jacobian.mT
    response = lever @ inverse_mass
    mobility = (response * lever).sum((1, 2)) / 3
    scale = jnp.sqrt(stiffness / (mobility + 1e-4 * mobility.max() + 1e-12))[:, None]
    wanted = (depth[:, None] * normal / law.time - 2 * law.damping * velocity) / law.time
    wanted -= (lever * unhindered).sum(-1)
    friction = jnp.broadcast_to(law.friction, depth.shape)
    problem = _Problem(inverse_mass, scale * wanted, scale[..., None] * response, normal, friction)
    # One Newton step from the solution has the solution's derivative.
    fixed = jax.lax.stop_gradient(problem)
    force, inverse_hessian = compiled(_solve)(fixed)
    force -= (inverse_hessian * _gradient(problem, force)).sum(-1)
    on_points = scale * _pushes(problem, force)
    return (lever * on_points[..., None]).sum((0, 1)), on_points


def _solve(problem: _Problem) -> tuple[Array, Array]:
    """The force on each joint by Newton's method, and the inverse of the Hessian there."""

    def improve(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        force, count, _ = state
        gradient = _gradient(problem, force)
        step = cho_solve(_hessian(problem, force), gradient)
        costs = _costs(problem, force, step)
        size = jnp.where(costs == (lowest := costs.min()), _STEP_SIZES, 0).max()
        return force - size * step, count + 1, (gradient * step).sum() > _SOLVED * lowest

    start = jnp.zeros(len(problem.inverse_mass))
    state = start, jnp.zeros((), int), _pushes(problem, start).any()
    force = jax.lax.while_loop(lambda now: now[2] & (now[1] < MAX_ITERATIONS), improve, state)[0]
    return force, cho_solve(_hessian(problem, force), jnp.eye(len(force)))


def _costs(problem: _Problem, force: Array, step: Array) -> Float[Array, " sizes"]:
    """After each size of step back from a force."""
    sizes = _STEP_SIZES[:, None]
    moved, stepped = ((problem.inverse_mass * each).sum(-1) for each in (force, step))
    effort = ((force - sizes * step) * (moved - sizes * stepped)).sum(-1)
    lacking = _lacking(problem, force) + sizes[..., None] * (problem.response * step).sum(-1)
    pushes = jax.vmap(jax.vmap(_onto_cone), (0, None, None))(lacking, *problem[-2:])
    return (effort + (pushes**2).sum((1, 2))) / 2


def _gradient(problem: _Problem, force: Array) -> Array:
    pushed = (problem.response * _pushes(problem, force)[..., None]).sum((0, 1))
    return (problem.inverse_mass * force).sum(-1) - pushed


def _hessian(problem: _Problem, force: Array) -> tuple[Array, bool]:
    bend = jax.vmap(jax.jacfwd(_onto_cone))(_lacking(problem, force), *problem[-2:])
    bent = (bend[..., None] * problem.response[:, None]).sum(2).reshape(-1, len(force))
    return cho_factor(problem.inverse_mass + problem.response.reshape(bent.shape).T @ bent, True)


def _pushes(problem: _Problem, force: Array) -> Float[Array, "points 3"]:
    return jax.vmap(_onto_cone)(_lacking(problem, force), problem.normal, problem.friction)


def _lacking(problem: _Problem, force: Array) -> Float[Array, "points 3"]:
    return problem.wanted - (problem.response * force).sum(-1)


def _onto_cone(vector: Array, normal: Array, friction: Array) -> Float[Array, "3"]:
    """The nearest force that Coulomb friction allows."""
    pressing = (vector * normal).sum()
    sideways = vector - pressing * normal
    size = jnp.sqrt((sideways**2).sum() + 1e-12)
    on_edge = jnp.maximum(pressing + friction * size, 0) / (1 + friction**2)
    sliding = on_edge * (normal + friction / size * sideways)
    return jnp.where(size < friction * pressing, vector, sliding)
