"""The unconstrained dynamics of a tree of hinges and slides, in Featherstone's spatial algebra.

The fused engine uses the forward dynamics, and `fuse` folds away the zeros of the 6 x 6 matrices.
The inverse dynamics give the MJX engine its gradient under `adjoint="inverse"`, in a few operations
that are vectorised over the links.

A link is the frame that one joint moves, and its spatial vectors are (angular, linear) in that
frame. These algorithms need only the transform from each link's parent, so they do not call
`kinematics`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from mjx_insert.geometry.kinematics import matmul
from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.common.actuation import actuator_forces
from mjx_insert.physics.common.math import Matrix3, Vector3, quat_to_mat, skew, symmetric
from mjx_insert.physics.common.model import enabled, gravity, gravity_compensation

SpatialMatrix = Float[Array, "6 6"]
SpatialVector = Float[Array, "6"]

_WORLD = -1


class _Link(NamedTuple):
    """One joint, with all the bodies that are rigidly fixed to the frame that it moves."""

    parent: int
    """The index of the parent link, or `_WORLD`."""
    offset: SpatialMatrix
    """The transform of motions from the parent's frame to this one, with the joint at `qpos0`."""
    axis: SpatialVector
    inertia: SpatialMatrix
    weighted_inertia: SpatialMatrix
    """The part of `inertia` on which gravity acts, after gravity compensation (`gravcomp`)."""


def unsupported_features(model: mjx.Model) -> str:
    """Return the model's features that this module lacks, as comma-separated text, or ""."""
    other_actuators = (
        (model.actuator_trntype != mujoco.mjtTrn.mjTRN_JOINT)
        | (model.actuator_gaintype != mujoco.mjtGain.mjGAIN_FIXED)
        | (model.actuator_biastype > int(mujoco.mjtBias.mjBIAS_AFFINE))
    )
    features = {
        "no joints": model.nv == 0,
        "free or ball joints": model.nq != model.nv,
        "an integrator other than Euler": model.opt.integrator != mujoco.mjtIntegrator.mjINT_EULER,
        "tendons": model.ntendon,
        "fluid forces (density, viscosity, wind)": model.opt._impl.has_fluid_params,
        "actuatorgravcomp": model.jnt_actgravcomp.any(),
        "actuators with a state (dyntype)": model.na,
        "actuators other than motors and servos on joints": other_actuators.any(),
    }
    found = _constraint_kinds(model) + [name for name, present in features.items() if present]
    return ", ".join(found)


def forward_dynamics(
    model: mjx.Model,
    qpos: Float[Array, " nv"],
    qvel: Float[Array, " nv"],
    ctrl: Float[Array | np.ndarray, " nu"],
    qfrc_applied: Float[ArrayLike, " nv"] = 0.0,
) -> Float[Array, " nv"]:
    """Return the acceleration by which MuJoCo's Euler step changes `qvel`, damping included."""
    links = _links(model)
    from_parent = _parent_transforms(model, links, qpos)
    force = _joint_force(model, qpos, qvel, ctrl) + qfrc_applied
    armature = _effective_armature(model)
    return _articulated_body(links, from_parent, _spatial_gravity(model), qvel, force, armature)


def force_residual(
    model: mjx.Model,
    qpos: Float[Array, " nv"],
    qvel: Float[Array, " nv"],
    ctrl: Float[Array, " nu"],
    qacc: Float[Array, " nv"],
) -> Float[Array, " nv"]:
    """Return the force on each joint, less the force that the inverse dynamics need for `qacc`.

    The result is zero for the `qacc` of `forward_dynamics`.
    """
    # Each tree's root is moved to the origin. That changes no force, and keeps lever arms short.
    rotation_only = np.kron(np.eye(2), np.ones((3, 3)))
    links = [
        link._replace(offset=link.offset * rotation_only) if link.parent == _WORLD else link
        for link in _links(model)
    ]
    from_parent = _parent_transforms(model, links, qpos)
    for_links = _newton_euler(links, from_parent, _spatial_gravity(model), qvel, qacc)
    for_rotors = _effective_armature(model) * qacc
    return _joint_force(model, qpos, qvel, ctrl) - for_links - for_rotors


def _constraint_kinds(model: mjx.Model) -> list[str]:
    """Return the kinds of constraint in the model, each with the MJCF that causes it."""
    data = jax.eval_shape(lambda: mjx.make_data(model, impl="jax"))._impl
    counts = {
        "equalities (<equality>)": data.ne,
        "friction loss (frictionloss)": data.nf,
        "limits (limited, range)": data.nl,
        "contacts (contype, conaffinity)": data.ncon,
    }
    kinds = [kind for kind, count in counts.items() if count]
    return ["constraints"] if data.nefc and not kinds else kinds


def _effective_armature(model: mjx.Model) -> Float[Array, " nv"]:
    """Return each joint's armature, plus `timestep * damping` if damping is implicit."""
    implicit = model.opt.timestep * model.dof_damping * enabled(model, "eulerdamp", "damper")
    return model.dof_armature + implicit


def _newton_euler(
    links: list[_Link], from_parent: Array, gravity: SpatialVector, qvel: Array, qacc: Array
) -> Float[Array, " nv"]:
    """Return the joint forces that give `qacc`, by the recursive Newton-Euler algorithm.

    In the world's frame, each pass along the tree is one sum over ancestors or descendants.
    """
    ancestors = np.eye(len(links))
    transforms = list(jnp.unstack(from_parent))
    for i, link in enumerate(links):
        if link.parent != _WORLD:
            ancestors[i] += ancestors[link.parent]
            transforms[i] = matmul(transforms[i], transforms[link.parent])
    from_world = jnp.stack(transforms)
    stacked = _stacked(links)

    # The inverse of a spatial transform is its transpose, with the angular and linear halves
    # swapped before and after.
    axes = _swap_halves(_matvec(from_world.mT, _swap_halves(stacked.axis)))
    joint_velocity = axes * qvel[:, None]
    velocity = jnp.matmul(ancestors, joint_velocity)
    joint_acceleration = axes * qacc[:, None] + _motion_cross(velocity, joint_velocity)
    acceleration = jnp.matmul(ancestors, joint_acceleration)

    # The forces are found in each link's own frame, where its inertia is constant.
    velocity = _matvec(from_world, velocity)
    acceleration = _matvec(from_world, acceleration)
    local_gravity = _matvec(from_world, gravity)
    momentum = _matvec(stacked.inertia, velocity)
    gyroscopic = _swap_halves(_motion_cross(velocity, _swap_halves(momentum)))
    force = _matvec(stacked.inertia, acceleration) + gyroscopic
    force -= _matvec(stacked.weighted_inertia, local_gravity)
    return (axes * (ancestors.T @ _matvec(from_world.mT, force))).sum(-1)


def _articulated_body(
    links: list[_Link],
    from_parent: Array,
    gravity: SpatialVector,
    qvel: Array,
    force: Array,
    armature: Array,
) -> Float[Array, " nv"]:
    """Return the joint accelerations under `force`, by the articulated-body algorithm."""
    # Outward: each link's velocity, and the force that would keep it from accelerating.
    velocity = {_WORLD: jnp.zeros(6)}
    local_gravity = {_WORLD: gravity}
    coriolis = {}
    bias = {}
    inertia = {}
    for i, link in enumerate(links):
        velocity[i] = from_parent[i] @ velocity[link.parent] + link.axis * qvel[i]
        local_gravity[i] = from_parent[i] @ local_gravity[link.parent]
        crossed = _motion_cross_matrix(velocity[i])
        coriolis[i] = crossed @ link.axis * qvel[i]
        gyroscopic = -crossed.T @ (link.inertia @ velocity[i])
        bias[i] = gyroscopic - link.weighted_inertia @ local_gravity[i]
        inertia[i] = link.inertia

    # Inward: the articulated inertia and bias force of each link's subtree, as transmitted to its
    # parent through the joint.
    response = {}  # The drop in joint acceleration for a unit spatial acceleration of the parent.
    qacc_at_rest = {}  # The joint's acceleration if the parent does not accelerate.
    for i, link in reversed(list(enumerate(links))):
        momentum = inertia[i] @ link.axis
        inverse_inertia = 1 / (link.axis @ momentum + armature[i])
        response[i] = momentum * inverse_inertia
        qacc_at_rest[i] = (force[i] - link.axis @ bias[i]) * inverse_inertia
        if link.parent != _WORLD:
            articulated = symmetric(inertia[i] - jnp.outer(momentum, response[i]))
            inertia[link.parent] += symmetric(from_parent[i].T @ (articulated @ from_parent[i]))
            transmitted = bias[i] + articulated @ coriolis[i] + momentum * qacc_at_rest[i]
            bias[link.parent] += from_parent[i].T @ transmitted

    # Outward again: the accelerations.
    acceleration = {_WORLD: jnp.zeros(6)}
    qacc = []
    for i, link in enumerate(links):
        before_joint = from_parent[i] @ acceleration[link.parent] + coriolis[i]
        qacc.append(qacc_at_rest[i] - response[i] @ before_joint)
        acceleration[i] = before_joint + link.axis * qacc[i]
    return jnp.stack(qacc)


def _links(model: mjx.Model) -> list[_Link]:
    """Return one link for each joint of the model."""
    links: list[_Link] = []
    # For each body: the link that carries it, and the transform from that link's frame to its own.
    carriers = {0: (_WORLD, jnp.eye(6))}
    for body in range(1, model.nbody):
        carrier, to_parent = carriers[model.body_parentid[body]]
        to_body = _transform(quat_to_mat(model.body_quat[body]), model.body_pos[body]) @ to_parent
        for joint in model.body_jntadr[body] + np.arange(model.body_jntnum[body]):
            massless = jnp.zeros((6, 6))
            links.append(_Link(carrier, to_body, _joint_axis(model, joint), massless, massless))
            carrier = len(links) - 1
            to_body = jnp.eye(6)
        carriers[body] = (carrier, to_body)
        if carrier != _WORLD:
            links[carrier] = _with_body(model, links[carrier], body, to_body)
    return links


def _with_body(model: mjx.Model, link: _Link, body: int, to_body: SpatialMatrix) -> _Link:
    """Return the link with a body's inertia added to its own."""
    to_inertial = _transform(quat_to_mat(model.body_iquat[body]), model.body_ipos[body]) @ to_body
    principal = jnp.concatenate([model.body_inertia[body], jnp.full(3, model.body_mass[body])])
    inertia = symmetric(to_inertial.T * principal @ to_inertial)
    uncompensated = 1 - gravity_compensation(model)[body]
    return link._replace(
        weighted_inertia=link.weighted_inertia + uncompensated * inertia,
        inertia=link.inertia + inertia,
    )


def _stacked(links: list[_Link]) -> _Link:
    """Return one link whose fields have a leading axis over the links."""
    return jax.tree.map(lambda *fields: jnp.stack(fields), *links)


def _joint_axis(model: mjx.Model, joint: int) -> SpatialVector:
    """Return a joint's motion subspace: its spatial velocity at a joint speed of 1."""
    axis = model.jnt_axis[joint]
    if model.jnt_type[joint] == mujoco.mjtJoint.mjJNT_SLIDE:
        return jnp.concatenate([jnp.zeros(3), axis])
    return jnp.concatenate([axis, skew(model.jnt_pos[joint]) @ axis])


def _parent_transforms(model: mjx.Model, links: list[_Link], qpos: Array) -> Float[Array, "nv 6 6"]:
    """Return the motion transform from each link's parent to the link, by Rodrigues' formula."""
    stacked = _stacked(links)
    position = qpos - model.qpos0
    crossed = jax.vmap(_motion_cross_matrix)(stacked.axis)
    once = crossed @ stacked.offset
    twice = crossed @ once  # This is zero for a slide.
    sine = jnp.where(model.jnt_type == mujoco.mjtJoint.mjJNT_SLIDE, position, jnp.sin(position))
    # This is written as a matrix product. Otherwise XLA would recompute the sine for each entry
    # that uses it.
    identity = np.eye(len(links))[..., None, None]
    basis = jnp.concatenate([identity * twice, identity * once])
    return stacked.offset + twice - jnp.tensordot(jnp.append(jnp.cos(position), sine), basis, 1)


def _spatial_gravity(model: mjx.Model) -> SpatialVector:
    return jnp.concatenate([jnp.zeros(3), gravity(model)])


def _joint_force(model: mjx.Model, qpos: Array, qvel: Array, ctrl: Array | np.ndarray) -> Array:
    """Return the force of the actuators, and of the linear springs and dampers, on each joint."""
    damping = model.dof_damping * enabled(model, "damper")
    stiffness = model.jnt_stiffness * enabled(model, "spring")
    qfrc_passive = -damping * qvel - stiffness * (qpos - model.qpos_spring)
    return actuator_forces(model, qpos, qvel, jnp.zeros(0), ctrl).qfrc_actuator + qfrc_passive


@jax.jit
def _transform(rotation: Matrix3, position: Vector3) -> SpatialMatrix:
    """Return the transform of motions into the frame that has this pose."""
    return jnp.block([[rotation.T, jnp.zeros((3, 3))], [-rotation.T @ skew(position), rotation.T]])


@jax.jit
def _motion_cross_matrix(motion: SpatialVector) -> SpatialMatrix:
    angular = skew(motion[:3])
    linear = skew(motion[3:])
    return jnp.block([[angular, jnp.zeros((3, 3))], [linear, angular]])


def _motion_cross(
    first: Float[Array, "nv 6"], second: Float[Array, "nv 6"]
) -> Float[Array, "nv 6"]:
    """Return the spatial cross product of each pair of motions."""
    basis = jax.vmap(_motion_cross_matrix)(jnp.eye(6)).reshape(6, 36)
    return _matvec((first @ basis).reshape(-1, 6, 6), second)


def _matvec(matrices: Float[Array, "nv 6 6"], vectors: Float[Array, "*nv 6"]) -> Array:
    return (matrices * vectors[..., None, :]).sum(-1)


def _swap_halves(vectors: Float[Array, "nv 6"]) -> Float[Array, "nv 6"]:
    """Return spatial vectors with their angular and linear parts exchanged."""
    return vectors.reshape(-1, 2, 3)[:, ::-1].reshape(-1, 6)
