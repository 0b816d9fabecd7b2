"""MJX's Euler step, with its gradient taken through the inverse dynamics.

The acceleration `a` solves `applied(q, v, u) - inverse_dynamics(q, v, a) = 0`. So its change is
the inverse mass matrix times the change of that residual at fixed `a`. MJX gives the acceleration
and the mass matrix, and only a second derivative goes through them.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Float, PyTree

from mjx_insert.physics import dynamics
from mjx_insert.physics.common import flags
from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.common.derivatives import anywhere, size_or_one
from mjx_insert.physics.mjx import forces, integrators, pipeline

Force = Float[Array, " nv"]


def acceleration(model: mjx.Model, data: mjx.Data) -> Float[Array, " nv"]:
    """The acceleration by which `step` changes the velocity of a model in free space.

    The inverse dynamics know nothing of friction loss or a fluid. If the model may have gained
    either since it was loaded, the numbers decide at run time whether the whole step is needed.
    """
    extras = [model.opt.density, model.opt.viscosity]
    if not model.opt.disableflags & (mjx.DisableBit.CONSTRAINT | mjx.DisableBit.FRICTIONLOSS):
        extras.append(model.dof_frictionloss)
    placed = pipeline.with_mocap_poses(model, data)
    in_vacuum = flags.refreshed(placed).tree_replace({"opt._impl.has_fluid_params": False})

    def by_inverse() -> Array:
        return _by_inverse_dynamics(in_vacuum, data)

    def by_whole_step() -> Array:
        return integrators.acceleration(model, pipeline.unchecked_forward(model, data))

    sizes = [size_or_one(jnp.asarray(x, float)).sum() for x in extras if flags.may_be_nonzero(x)]
    if not sizes:
        return by_inverse()
    # Without the checkpoint, every step would store zeros for the branch that it did not take.
    return jax.lax.cond(anywhere(sum(sizes) > 0), jax.checkpoint(by_whole_step), by_inverse)


def _by_inverse_dynamics(model: mjx.Model, data: mjx.Data) -> Float[Array, " nv"]:
    # Fields that are known stay known, so that the terms which they switch off cost nothing.
    traced, with_traced = _split((model, data), lambda leaf: isinstance(leaf, jax.core.Tracer))

    def solve(traced: list[Array]) -> tuple[Array, Any]:
        mass, force = _mass_and_force(*with_traced(traced))
        factor = jax.scipy.linalg.cho_factor(mass)
        return jax.scipy.linalg.cho_solve(factor, force), factor

    def derivative(primals: Any, tangents: Any) -> tuple[Array, Array]:
        qacc, factor = solve(*primals)
        moving = {i: x for i, x in enumerate(*tangents) if not isinstance(x, SymbolicZero)}

        def residual(changed: dict[int, Array]) -> Force:
            leaves = [changed.get(i, leaf) for i, leaf in enumerate(*primals)]
            return _residual(qacc, *with_traced(leaves))

        # Computing it again in the backward pass is cheaper than storing its matrices at each step.
        at = {i: primals[0][i] for i in moving}
        _, change = jax.jvp(jax.checkpoint(residual, prevent_cse=False), (at,), (moving,))
        return qacc, jax.scipy.linalg.cho_solve(factor, change)

    function = jax.custom_jvp(lambda traced: solve(traced)[0])
    function.defjvp(derivative, symbolic_zeros=True)
    return function(traced)


def _split(
    tree: PyTree, wanted: Callable[[Any], bool]
) -> tuple[list[Array], Callable[[list[Array]], PyTree]]:
    """The wanted leaves, and a function that makes the tree again with others in their place."""
    leaves, structure = jax.tree.flatten(tree)
    rest = [None if wanted(leaf) else leaf for leaf in leaves]

    def join(others: list[Array]) -> PyTree:
        supply = iter(others)
        return jax.tree.unflatten(structure, [next(supply) if x is None else x for x in rest])

    return list(filter(wanted, leaves)), join


def _mass_and_force(model: mjx.Model, data: mjx.Data) -> tuple[Float[Array, "nv nv"], Force]:
    data = mjx.transmission(model, mjx.com_pos(model, mjx.kinematics(model, data)))
    data = forces.actuation(model, forces.velocity_stage(model, data))
    damping = model.opt.timestep * integrators.euler_damping(model, data.qvel)
    force = data.qfrc_passive + data.qfrc_actuator - data.qfrc_bias + _applied(model, data)
    return mjx.full_m(model, mjx.crb(model, data)) + jnp.diag(damping), force


def _applied(model: mjx.Model, data: mjx.Data) -> Force:
    if not flags.may_be_nonzero(data.xfrc_applied):
        return data.qfrc_applied
    placed = mjx.com_pos(model, mjx.kinematics(model, data))
    return data.qfrc_applied + mjx.xfrc_accumulate(model, placed)


def _residual(qacc: Float[Array, " nv"], model: mjx.Model, data: mjx.Data) -> Force:
    explicit = model.opt.disableflags | mjx.DisableBit.EULERDAMP
    plain = forces.with_linear_laws(forces.without_disabled_actuators(model), data)
    plain = plain.tree_replace({"opt.disableflags": explicit})
    damping = model.opt.timestep * integrators.euler_damping(model, data.qvel) * qacc
    unbalanced = dynamics.unbalanced_force(plain, data.qpos, data.qvel, data.ctrl, qacc)
    return _applied(model, data) + unbalanced - damping
