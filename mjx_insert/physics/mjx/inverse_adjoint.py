"""MJX's Euler step, with its gradient taken through the inverse dynamics.

This is `rollout`'s `adjoint="inverse"`. For the gradient through constraints, see `solver`.

The acceleration `a` solves `applied(q, v, u) - inverse_dynamics(q, v, a) = 0`. So its derivative is
the inverse mass matrix times the derivative of that residual at fixed `a`. MJX computes the
acceleration and the mass matrix, and that computation is differentiated only for second
derivatives.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Float, PyTree

from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.common.derivatives import abs_unless_differentiated, any_in_batch
from mjx_insert.physics.common.dynamics import force_residual
from mjx_insert.physics.common.model import enabled, may_be_nonzero, without_disabled_actuators
from mjx_insert.physics.mjx import actuation, integrators, layout, passive
from mjx_insert.physics.mjx.forward import mjx_forward, with_mocap_poses

_Force = Float[Array, " nv"]
_Cholesky = tuple[Float[Array, "nv nv"], bool]


def acceleration(model: mjx.Model, data: mjx.Data) -> Float[Array, " nv"]:
    """Return the acceleration by which an Euler step changes `qvel`, in an unconstrained model.

    The inverse dynamics omit friction loss and fluid forces. If the model may have gained either
    since it was loaded, their values decide at run time whether MJX's whole step is differentiated
    instead.
    """
    unmodelled = [model.opt.density, model.opt.viscosity]
    if enabled(model, "constraint", "frictionloss"):
        unmodelled.append(model.dof_frictionloss)
    placed = layout.with_current_flags(with_mocap_poses(model, data))
    in_vacuum = placed.tree_replace({"opt._impl.has_fluid_params": False})

    def by_inverse_dynamics() -> Array:
        return _with_implicit_derivative(in_vacuum, data)

    def by_whole_step() -> Array:
        return integrators.effective_acceleration(model, mjx_forward(model, data))

    sizes = [
        abs_unless_differentiated(jnp.asarray(value, float)).sum()
        for value in unmodelled
        if may_be_nonzero(value)
    ]
    if not sizes:
        return by_inverse_dynamics()
    needs_whole_step = any_in_batch(sum(sizes) > 0)
    # Without the checkpoint, every step would store zeros for the branch that it did not take.
    return jax.lax.cond(needs_whole_step, jax.checkpoint(by_whole_step), by_inverse_dynamics)


def _with_implicit_derivative(model: mjx.Model, data: mjx.Data) -> Float[Array, " nv"]:
    """Return MJX's acceleration, with the derivative that the inverse dynamics imply."""
    # Concrete fields stay concrete, so that a term whose coefficient is zero is left out of the
    # trace.
    traced, rebuild = _traced_leaves((model, data))

    def solve(leaves: list[Array]) -> tuple[Array, _Cholesky]:
        mass, force = _mass_and_force(*rebuild(leaves))
        factor = jax.scipy.linalg.cho_factor(mass)
        return jax.scipy.linalg.cho_solve(factor, force), factor

    @jax.custom_jvp
    def qacc_of(leaves: list[Array]) -> Array:
        qacc, _ = solve(leaves)
        return qacc

    def qacc_jvp(primals: PyTree, tangents: PyTree) -> tuple[Array, Array]:
        (leaves,) = primals
        (leaf_tangents,) = tangents
        qacc, factor = solve(leaves)
        nonzero = {i: x for i, x in enumerate(leaf_tangents) if not isinstance(x, SymbolicZero)}

        def residual(changed: dict[int, Array]) -> _Force:
            merged = [changed.get(i, leaf) for i, leaf in enumerate(leaves)]
            return _residual(qacc, *rebuild(merged))

        # Recomputing the residual in the backward pass is cheaper than storing its matrices at each
        # step.
        recomputed = jax.checkpoint(residual, prevent_cse=False)
        _, change = jax.jvp(recomputed, ({i: leaves[i] for i in nonzero},), (nonzero,))
        return qacc, jax.scipy.linalg.cho_solve(factor, change)

    qacc_of.defjvp(qacc_jvp, symbolic_zeros=True)
    return qacc_of(traced)


def _traced_leaves(tree: PyTree) -> tuple[list[Array], Callable[[list[Array]], PyTree]]:
    """Return a pytree's traced leaves, and a function that rebuilds it with those replaced."""
    leaves, structure = jax.tree.flatten(tree)
    known = [None if isinstance(leaf, jax.core.Tracer) else leaf for leaf in leaves]

    def rebuild(replacements: list[Array]) -> PyTree:
        supply = iter(replacements)
        return jax.tree.unflatten(structure, [next(supply) if x is None else x for x in known])

    return [leaf for leaf in leaves if isinstance(leaf, jax.core.Tracer)], rebuild


def _mass_and_force(model: mjx.Model, data: mjx.Data) -> tuple[Float[Array, "nv nv"], _Force]:
    """Return the mass matrix with the Euler step's implicit damping, and `qfrc_smooth`."""
    data = mjx.transmission(model, mjx.com_pos(model, mjx.kinematics(model, data)))
    data = actuation.fwd_actuation(model, passive.fwd_velocity(model, data))
    damping = model.opt.timestep * integrators.euler_damping(model, data.qvel)
    force = data.qfrc_passive + data.qfrc_actuator - data.qfrc_bias + _applied_force(model, data)
    return mjx.full_m(model, mjx.crb(model, data)) + jnp.diag(damping), force


def _applied_force(model: mjx.Model, data: mjx.Data) -> _Force:
    """Return the joint forces of `qfrc_applied` and `xfrc_applied` together."""
    if not may_be_nonzero(data.xfrc_applied):
        return data.qfrc_applied
    placed = mjx.com_pos(model, mjx.kinematics(model, data))
    return data.qfrc_applied + mjx.xfrc_accumulate(model, placed)


def _residual(qacc: Float[Array, " nv"], model: mjx.Model, data: mjx.Data) -> _Force:
    """Return the force on each joint, less the force that the Euler step needs for `qacc`."""
    linear = passive.with_linear_laws(without_disabled_actuators(model), data)
    # The implicit damping must come from the polynomial dampers, not from their linear stand-ins.
    # So it is disabled in `linear`, and applied here.
    explicit_flags = model.opt.disableflags | mjx.DisableBit.EULERDAMP
    linear = linear.tree_replace({"opt.disableflags": explicit_flags})
    damping = model.opt.timestep * integrators.euler_damping(model, data.qvel) * qacc
    residual = force_residual(linear, data.qpos, data.qvel, data.ctrl, qacc)
    return _applied_force(model, data) + residual - damping
