"""MJX's constraint solver, differentiated implicitly at its solution if it converges.

The acceleration solves `M qacc - qfrc_smooth - qfrc_constraint(qacc) = 0`. By the implicit function
theorem, its derivative is one Newton step on that equation from the solution: one linear solve,
however many iterations the solver took. If a model allows so few iterations that the solver stops
short, the iterations are differentiated instead. Such a model needs `engine="mjx"`.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
from jaxtyping import Array, Bool, Float

from mjx_insert.physics.common._mjx import inv_constraint, mjx
from mjx_insert.physics.common.derivatives import (
    refuse_derivative,
    stop_gradient_where,
    with_derivative_of,
)
from mjx_insert.physics.common.model import enabled

# With fewer iterations than these, a solver may not converge. MuJoCo's default is 100.
MIN_NEWTON_ITERATIONS = 10
MIN_CG_ITERATIONS = 50


class _Solution(NamedTuple):
    """The fields of `mjx.Data` that the solver fills in."""

    qacc: Float[Array, " nv"]
    qfrc_constraint: Float[Array, " nv"]
    efc_force: Float[Array, " nefc"]


def solve(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """Return the result of `mjx.solve`, with derivatives of every order."""
    if not data._impl.nefc:
        return inv_constraint(model, data.replace(qacc=data.qacc_smooth))
    solved = mjx.solve(*jax.lax.stop_gradient((model, data)))
    solution = with_derivative_of(_solution(solved), _differentiable_solution(model, data, solved))
    data = data.replace(qacc=solution.qacc, qfrc_constraint=solution.qfrc_constraint)
    # This fills in the tension that capstan friction starts from, as `mjx.solve` does.
    tension = (inv_constraint(model, data) if model._impl.ncap else data)._impl.ten_tref
    return data.tree_replace({"_impl.efc_force": solution.efc_force, "_impl.ten_tref": tension})


def may_stop_short(model: mjx.Model) -> bool:
    """Return whether the model allows its solver too few iterations to be sure of converging."""
    return model.opt.iterations < (
        MIN_NEWTON_ITERATIONS if _uses_newton(model) else MIN_CG_ITERATIONS
    )


def _uses_newton(model: mjx.Model) -> bool:
    return model.opt.solver == mujoco.mjtSolver.mjSOL_NEWTON


def _solution(data: mjx.Data) -> _Solution:
    return _Solution(data.qacc, data.qfrc_constraint, data._impl.efc_force)


def _differentiable_solution(model: mjx.Model, data: mjx.Data, solved: mjx.Data) -> _Solution:
    """Return a solution whose derivatives are those of `solved`.

    Use implicit differentiation if the solver converged, and otherwise differentiate its
    iterations. Neither can replace the other: the implicit function theorem is valid only at the
    solution, and at the solution an iteration takes no step and so has no derivative.
    """
    implicit = _implicit_solution(model, data, solved.qacc)
    if not may_stop_short(model):
        return implicit
    iterations = model.opt.iterations
    if iterations != 1 and not _uses_newton(model):
        return refuse_derivative(
            implicit,
            f"The solver CG with iterations='{iterations}' may stop short of the solution, where "
            "its gradient would be wrong. Set <option solver='Newton'/>, or raise iterations to "
            f"{MIN_CG_ITERATIONS} or more.",
        )
    converged = _converged(model, solved)
    unrolled = _unrolled_solution(model, data, converged)
    return jax.tree.map(lambda a, b: jnp.where(converged, a, b), implicit, unrolled)


def _implicit_solution(model: mjx.Model, data: mjx.Data, root: Float[Array, " nv"]) -> _Solution:
    """Return the solution at `qacc = root`, with derivatives by the implicit function theorem."""

    def required_force(qacc: Array) -> Array:
        return mjx.mul_m(model, data, qacc) - data.qfrc_smooth

    def constraint_response(qacc: Array) -> mjx.Data:
        return inv_constraint(model, data.replace(qacc=qacc))

    def residual(qacc: Array) -> Array:
        return required_force(qacc) - constraint_response(qacc).qfrc_constraint

    def tangent_solve(linearised: Callable[[Array], Array], right_side: Array) -> Array:
        return jnp.linalg.solve(jax.jacfwd(linearised)(root), right_side)

    qacc = jax.lax.custom_root(residual, root, lambda _, solved: solved, tangent_solve)
    # The required force equals the constraint force at the root, and has less rounding error if a
    # constraint is stiff.
    return _Solution(qacc, required_force(qacc), constraint_response(qacc)._impl.efc_force)


def _converged(model: mjx.Model, solved: mjx.Data) -> Bool[Array, ""]:
    """Return whether the forces of a solution balance."""
    inertial = -mjx.mul_m(model, solved, solved.qacc)
    forces = jnp.stack([solved.qfrc_smooth, solved.qfrc_constraint, inertial])
    # This is well above rounding: 2e-3 in float32, and 5e-7 in float64.
    tolerance = jnp.finfo(forces.dtype).eps ** 0.4
    return jnp.abs(forces.sum(axis=0)).max() <= tolerance * jnp.abs(forces).max()


def _unrolled_solution(model: mjx.Model, data: mjx.Data, converged: Bool[Array, ""]) -> _Solution:
    """Return the solution with the derivatives of its iterations, or with none if `converged`.

    Newton's method has no memory, so its iterations are a chain of one-iteration solves.
    """
    options, data = jax.tree.map(
        lambda leaf: stop_gradient_where(converged, leaf), (model.opt, data)
    )
    warm_flags = options.disableflags & ~int(mujoco.mjtDisableBit.mjDSBL_WARMSTART)
    one_iteration = model.replace(opt=options.replace(iterations=1, disableflags=warm_flags))

    def iterate(previous: _Solution, _: None) -> tuple[_Solution, None]:
        return _solution(mjx.solve(one_iteration, data.replace(qacc_warmstart=previous.qacc))), None

    guess = data.qacc_warmstart if enabled(model, "warmstart") else data.qacc_smooth
    start = _solution(data.replace(qacc=guess))
    solution, _ = jax.lax.scan(iterate, start, length=options.iterations)
    return solution
