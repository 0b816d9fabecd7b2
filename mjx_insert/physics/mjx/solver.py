"""MJX's constraint solver, differentiated at its solution and not through its iterations.

The acceleration solves `M a - smooth force - constraint force(a) = 0`. By the implicit function
theorem, its derivative is one Newton step on that equation from the solution: one linear solve,
however many iterations the solver took.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import mujoco
from jaxtyping import Array, Bool, Float

from mjx_insert.physics.common._mjx import inv_constraint, mjx
from mjx_insert.physics.common.derivatives import frozen_where, refusing, with_derivative_of

Solution = tuple[Float[Array, " nv"], Float[Array, " nv"], Float[Array, " nefc"]]
"""`qacc`, `qfrc_constraint` and `efc_force`."""

# With fewer iterations than these, a solver is taken to be cut short. MuJoCo's default is 100.
NEWTON_ITERATIONS = 10
CG_ITERATIONS = 50


def solve(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """What `mjx.solve` gives, with derivatives."""
    if not data._impl.nefc:
        return inv_constraint(model, data.replace(qacc=data.qacc_smooth))
    solved = mjx.solve(*jax.lax.stop_gradient((model, data)))
    twin = _at_the_root(model, data, solved.qacc)

    iterations, newton = model.opt.iterations, model.opt.solver == mujoco.mjtSolver.mjSOL_NEWTON
    if iterations == 1 or (newton and may_stop_short(model)):
        # Short of the root, the theorem does not hold. At the root, the iterations stand still
        # and have no derivative. So each serves where the other fails.
        converged = _converged(model, solved)
        unrolled = _through_the_iterations(model, data, converged)
        twin = jax.tree.map(lambda *pair: jnp.where(converged, *pair), twin, unrolled)
    elif may_stop_short(model):
        twin = refusing(
            twin,
            f"The solver CG with iterations='{iterations}' may stop short of the solution, where "
            "its gradient would be wrong. Set <option solver='Newton'/>, or raise iterations to "
            f"{CG_ITERATIONS} or more.",
        )

    qacc, qfrc_constraint, efc_force = with_derivative_of(_solution(solved), twin)
    data = data.replace(qacc=qacc, qfrc_constraint=qfrc_constraint)
    # This fills in the tension that capstan friction starts from, as `mjx.solve` does.
    tension = (inv_constraint(model, data) if model._impl.ncap else data)._impl.ten_tref
    return data.tree_replace({"_impl.efc_force": efc_force, "_impl.ten_tref": tension})


def may_stop_short(model: mjx.Model) -> bool:
    """Whether the model allows its solver too few iterations to be sure of converging."""
    newton = model.opt.solver == mujoco.mjtSolver.mjSOL_NEWTON
    return model.opt.iterations < (NEWTON_ITERATIONS if newton else CG_ITERATIONS)


def _solution(data: mjx.Data) -> Solution:
    return data.qacc, data.qfrc_constraint, data._impl.efc_force


def _at_the_root(model: mjx.Model, data: mjx.Data, root: Float[Array, " nv"]) -> Solution:
    def needed(qacc: Array) -> Array:
        return mjx.mul_m(model, data, qacc) - data.qfrc_smooth

    def reaction(qacc: Array) -> mjx.Data:
        return inv_constraint(model, data.replace(qacc=qacc))

    def newton_step(linearised: Callable[[Array], Array], residual: Array) -> Array:
        return jnp.linalg.solve(jax.jacfwd(linearised)(root), residual)

    qacc = jax.lax.custom_root(
        lambda qacc: needed(qacc) - reaction(qacc).qfrc_constraint,
        root,
        lambda _, solved: solved,
        newton_step,
    )
    # The two forces are equal at the root, and `needed` loses fewer digits to a stiff constraint.
    return qacc, needed(qacc), reaction(qacc)._impl.efc_force


def _converged(model: mjx.Model, solved: mjx.Data) -> Bool[Array, ""]:
    inertial = -mjx.mul_m(model, solved, solved.qacc)
    forces = jnp.stack([solved.qfrc_smooth, solved.qfrc_constraint, inertial])
    # Well above rounding: 2e-3 in float32, and 5e-7 in float64.
    tolerance = jnp.finfo(forces.dtype).eps ** 0.4
    return jnp.abs(forces.sum(axis=0)).max() <= tolerance * jnp.abs(forces).max()


def _through_the_iterations(model: mjx.Model, data: mjx.Data, unused: Bool[Array, ""]) -> Solution:
    """Newton's method has no memory, so its iterations are a chain of one-iteration solves."""
    options, data = jax.tree.map(lambda leaf: frozen_where(unused, leaf), (model.opt, data))
    cold = int(mujoco.mjtDisableBit.mjDSBL_WARMSTART)
    single = options.replace(iterations=1, disableflags=options.disableflags & ~cold)
    once = model.replace(opt=single)

    def iterate(last: Solution, _: None) -> tuple[Solution, None]:
        return _solution(mjx.solve(once, data.replace(qacc_warmstart=last[0]))), None

    start = data.qacc_smooth if options.disableflags & cold else data.qacc_warmstart
    return jax.lax.scan(iterate, _solution(data.replace(qacc=start)), length=options.iterations)[0]
