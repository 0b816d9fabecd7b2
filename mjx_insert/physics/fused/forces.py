"""Springs, dampers, gravity and a fluid, and how their forces fall with speed."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.common.options import enabled, has_passive_forces
from mjx_insert.physics.common.positions import rotation_between
from mjx_insert.physics.common.sparsity import tendons_on_one_branch
from mjx_insert.physics.fused.bodies import Frame, to_local, weighted_square


def dof_positions(model: mjx.Model) -> np.ndarray:
    """The place in `qpos` of each hinge's and slide's degree of freedom."""
    return model.jnt_qposadr[model.dof_jntid]


def tendon_jacobian(model: mjx.Model) -> Float[Array, "ntendon nv"]:
    """Of fixed tendons. Times the `dof_positions` of `qpos`, it gives their lengths."""
    owners = np.repeat(np.eye(model.ntendon), model.tendon_num, 1)
    return owners * model.wrap_prm @ np.eye(model.nv)[model.jnt_dofadr[model.wrap_objid]]


def passive_force(model: mjx.Model, qpos: Array, qvel: Array) -> Float[Array, " nv"]:
    """Of the springs and dampers of joints and fixed tendons."""
    springs, dampers = enabled(model, "spring"), enabled(model, "damper")
    force = -_joint_springs(model, qpos) if springs else jnp.zeros(model.nv)
    if dampers:
        force -= qvel * _polynomial(model.dof_damping, model.dof_dampingpoly, abs(qvel))
    if not model.ntendon:
        return force
    rows = tendon_jacobian(model)
    length, speed = rows @ qpos[dof_positions(model)], rows @ qvel
    slack = model.tendon_lengthspring
    stretch = length - jnp.where(
        length < slack[:, 0], slack[:, 0], jnp.minimum(length, slack[:, 1])
    )
    stretch = jnp.where(slack[:, 0] == slack[:, 1], length - slack[:, 0], stretch)
    tension = (
        springs * stretch * _polynomial(model.tendon_stiffness, model.tendon_stiffnesspoly, stretch)
    )
    tension += (
        dampers * speed * _polynomial(model.tendon_damping, model.tendon_dampingpoly, abs(speed))
    )
    return force - tension @ rows


def tendon_damping(model: mjx.Model, qvel: Array) -> Float[Array, "nv nv"]:
    """How the forces of the tendons' dampers fall with speed, as the joints feel them."""
    rows = tendon_jacobian(model)
    slopes = _polynomial(
        model.tendon_damping, model.tendon_dampingpoly * np.array([2, 3]), abs(rows @ qvel)
    )
    return weighted_square(rows, enabled(model, "damper") * tendons_on_one_branch(model) * slopes)


def gravity(model: mjx.Model) -> Float[Array, "3"]:
    """Unless it is disabled."""
    return model.opt.gravity * enabled(model, "gravity")


def compensation(model: mjx.Model) -> Float[Array, " nbody"]:
    """The share of each body's weight that is compensated."""
    return model.body_gravcomp * has_passive_forces(model)


def fluid_drag(model: mjx.Model, centers: Frame) -> tuple[Float[Array, "nbody 6"], Array]:
    """Forces and then torques on the principal axes, and how each falls with its own speed.

    Each body is the box that has its inertia, as in MuJoCo's inertia model.
    """
    solid, moments = model.body_mass[:, None] > 1e-15, model.body_inertia
    spread = jnp.maximum(moments.sum(1, keepdims=True) - 2 * moments, 1e-15)
    half = solid * jnp.sqrt(1.5 * spread / jnp.where(solid, model.body_mass[:, None], 1))
    second, third, radius = jnp.roll(half, 1, 1), jnp.roll(half, 2, 1), half.mean(1, keepdims=True)
    viscous = np.pi * model.opt.viscosity * jnp.repeat(jnp.c_[6 * radius, 8 * radius**3], 3, 1)
    speed = to_local(centers, centers.velocity - model.opt.wind)
    speed = jnp.c_[speed, to_local(centers, centers.angular_velocity)]
    area = jnp.c_[2 * second * third, half * (second**4 + third**4) / 2]
    quadratic = model.opt.density * area * abs(speed)
    return -(viscous + quadratic) * speed, viscous + 2 * quadratic


def _joint_springs(model: mjx.Model, qpos: Array) -> Float[Array, " nv"]:
    if model.nq == model.nv:
        stretch = qpos - model.qpos_spring
        return stretch * _polynomial(model.jnt_stiffness, model.jnt_stiffnesspoly, stretch)
    parts = []
    for joint, (kind, at) in enumerate(zip(model.jnt_type, model.jnt_qposadr, strict=True)):
        flat = {mjx.JointType.FREE: 3, mjx.JointType.BALL: 0}.get(kind, 1)
        stretches = [(qpos - model.qpos_spring)[at : at + flat]] * bool(flat)
        if flat != 1:
            ends = (each[at + flat : at + flat + 4] for each in (model.qpos_spring, qpos))
            stretches.append(rotation_between(*ends))
        for each in stretches:
            size = each if flat == 1 else jnp.sqrt(each @ each + 1e-16)
            terms = model.jnt_stiffness[joint], model.jnt_stiffnesspoly[joint]
            parts.append(each * _polynomial(*terms, size))
    return jnp.concatenate(parts)


@jax.jit
def _polynomial(first: Array, rest: Array, x: Array) -> Array:
    return first + x * (rest[..., 0] + x * rest[..., 1])
