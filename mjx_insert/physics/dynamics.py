"""Forward dynamics of a tree of hinges and slides, from an MJX model. The fused engine's source.

This is Featherstone's articulated-body algorithm, in plain 6 x 6 matrices: `fuse` folds their zeros
away. A link is the frame that one joint moves, and spatial vectors are (angular, linear) in it.
"""

from typing import NamedTuple

import jax.numpy as jnp
import mujoco
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from mjx_insert.physics._mjx import mjx

Matrix = Float[Array, "6 6"]
Vector = Float[Array, "6"]

_Disable = mujoco.mjtDisableBit


class _Link(NamedTuple):
    parent: int
    """The index of its parent link, or -1 for the world."""
    from_parent: Matrix
    """Takes a motion vector from the parent's frame to this one."""
    axis: Vector
    inertia: Matrix
    weight: Matrix
    """The share of `inertia` whose gravity is not compensated."""


def acceleration(
    model: mjx.Model,
    qpos: Float[Array, " nv"],
    qvel: Float[Array, " nv"],
    ctrl: Float[Array, " nu"],
    applied: Float[ArrayLike, " nv"] = 0.0,
) -> Float[Array, " nv"]:
    """The acceleration by which MuJoCo's Euler step changes the velocity, damping included."""
    damping = model.dof_damping * _enabled(model, _Disable.mjDSBL_DAMPER)
    spring = model.jnt_stiffness * _enabled(model, _Disable.mjDSBL_SPRING)
    passive = -damping * qvel - spring * (qpos - model.qpos_spring)
    force = _actuation(model, qpos, qvel, ctrl) + passive + applied
    # Implicit damping acts as more rotor inertia.
    implicit = model.opt.timestep * model.dof_damping * _enabled(model, _Disable.mjDSBL_EULERDAMP)
    gravity = model.opt.gravity * _enabled(model, _Disable.mjDSBL_GRAVITY)
    return _articulated_body(
        _links(model, qpos), gravity, qvel, force, model.dof_armature + implicit
    )


def _articulated_body(
    links: list[_Link], gravity: Array, qvel: Array, force: Array, armature: Array
) -> Array:
    # Outward: each link's velocity, and the force that would keep it from accelerating.
    velocity, fall = {-1: jnp.zeros(6)}, {-1: jnp.concatenate([jnp.zeros(3), gravity])}
    coriolis, bias, inertia = {}, {}, {}
    for i, link in enumerate(links):
        velocity[i] = link.from_parent @ velocity[link.parent] + link.axis * qvel[i]
        fall[i] = link.from_parent @ fall[link.parent]
        crossed = _cross_matrix(velocity[i])
        coriolis[i] = crossed @ link.axis * qvel[i]
        bias[i] = -crossed.T @ (link.inertia @ velocity[i]) - link.weight @ fall[i]
        inertia[i] = link.inertia
    # Inward: each link with all that hangs from it, as its parent feels it through a free joint.
    coupling, alone = {}, {}
    for i, link in reversed(list(enumerate(links))):
        momentum = inertia[i] @ link.axis
        mobility = 1 / (link.axis @ momentum + armature[i])
        coupling[i], alone[i] = momentum * mobility, (force[i] - link.axis @ bias[i]) * mobility
        if link.parent >= 0:
            felt = _symmetric(inertia[i] - jnp.outer(momentum, coupling[i]))
            inertia[link.parent] += _symmetric(link.from_parent.T @ (felt @ link.from_parent))
            bias[link.parent] += link.from_parent.T @ (
                bias[i] + felt @ coriolis[i] + momentum * alone[i]
            )
    # Outward again: the accelerations.
    spatial, qacc = {-1: jnp.zeros(6)}, []
    for i, link in enumerate(links):
        carried = link.from_parent @ spatial[link.parent] + coriolis[i]
        qacc.append(alone[i] - coupling[i] @ carried)
        spatial[i] = carried + link.axis * qacc[i]
    return jnp.stack(qacc)


def _links(model: mjx.Model, qpos: Array) -> list[_Link]:
    links: list[_Link] = []
    # For each body: the link that carries it, and the transform from that link's frame to its own.
    carriers = {0: (-1, jnp.eye(6))}
    for body in range(1, model.nbody):
        carrier, to_body = carriers[model.body_parentid[body]]
        to_body = _transform(_rotation(model.body_quat[body]), model.body_pos[body]) @ to_body
        for joint in model.body_jntadr[body] + np.arange(model.body_jntnum[body]):
            motion, axis = _joint(model, joint, qpos[joint] - model.qpos0[joint])
            links.append(
                _Link(carrier, motion @ to_body, axis, jnp.zeros((6, 6)), jnp.zeros((6, 6)))
            )
            carrier, to_body = len(links) - 1, jnp.eye(6)
        carriers[body] = carrier, to_body
        if carrier >= 0:
            to_center = (
                _transform(_rotation(model.body_iquat[body]), model.body_ipos[body]) @ to_body
            )
            moments = jnp.concatenate(
                [model.body_inertia[body], jnp.full(3, model.body_mass[body])]
            )
            inertia, link = _symmetric(to_center.T * moments @ to_center), links[carrier]
            weight = link.weight + (1 - _compensation(model, body)) * inertia
            links[carrier] = link._replace(inertia=link.inertia + inertia, weight=weight)
    return links


def _joint(model: mjx.Model, joint: int, position: Array) -> tuple[Matrix, Vector]:
    """The transform across a joint, and its motion for a unit of speed."""
    axis, anchor = model.jnt_axis[joint], model.jnt_pos[joint]
    if model.jnt_type[joint] == mujoco.mjtJoint.mjJNT_SLIDE:
        return _transform(jnp.eye(3), axis * position), jnp.concatenate([jnp.zeros(3), axis])
    along = jnp.outer(axis, axis)
    turn = along + jnp.cos(position) * (jnp.eye(3) - along) + jnp.sin(position) * _skew(axis)
    return _transform(turn, anchor - turn @ anchor), jnp.concatenate([axis, _skew(anchor) @ axis])


def _actuation(model: mjx.Model, qpos: Array, qvel: Array, ctrl: Array) -> Array:
    """Joint forces from motors and servos."""
    if not model.nu or not _enabled(model, _Disable.mjDSBL_ACTUATION):
        return jnp.zeros(model.nv)
    moment = model.actuator_gear[:, :1] * np.eye(model.nv)[model.actuator_trnid[:, 0]]
    clamped = model.actuator_ctrllimited & _enabled(model, _Disable.mjDSBL_CLAMPCTRL)
    force = model.actuator_gainprm[:, 0] * _clip(ctrl, clamped, model.actuator_ctrlrange)
    offset, stiffness, damping = model.actuator_biasprm[:, :3].T
    affine = model.actuator_biastype == mujoco.mjtBias.mjBIAS_AFFINE
    force += affine * (offset + stiffness * (moment @ qpos) + damping * (moment @ qvel))
    force = _clip(force, model.actuator_forcelimited, model.actuator_forcerange)
    return _clip(force @ moment, model.jnt_actfrclimited, model.jnt_actfrcrange)


def _compensation(model: mjx.Model, body: int) -> Array:
    # MJX drops all passive forces, this one too, once springs and dampers are both disabled.
    passive = _enabled(model, _Disable.mjDSBL_SPRING) or _enabled(model, _Disable.mjDSBL_DAMPER)
    return model.body_gravcomp[body] * (passive and bool(model.flg_gravcomp))


def _enabled(model: mjx.Model, flag: int) -> bool:
    return not model.opt.disableflags & int(flag)


def _clip(values: Array, limited: np.ndarray, bounds: Array) -> Array:
    return jnp.where(limited.astype(bool), jnp.clip(values, bounds[:, 0], bounds[:, 1]), values)


def _skew(vector: Float[Array, "3"]) -> Float[Array, "3 3"]:
    x, y, z = vector
    return jnp.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])


def _rotation(quaternion: Float[Array, "4"]) -> Float[Array, "3 3"]:
    skew = _skew(quaternion[1:])
    return jnp.eye(3) + 2 * (quaternion[0] * skew + skew @ skew) / (quaternion @ quaternion)


def _transform(rotation: Float[Array, "3 3"], position: Float[Array, "3"]) -> Matrix:
    """Takes motion vectors into the frame that has this pose."""
    return jnp.block([[rotation.T, jnp.zeros((3, 3))], [-rotation.T @ _skew(position), rotation.T]])


def _cross_matrix(motion: Vector) -> Matrix:
    angular, linear = _skew(motion[:3]), _skew(motion[3:])
    return jnp.block([[angular, jnp.zeros((3, 3))], [linear, angular]])


def _symmetric(matrix: Matrix) -> Matrix:
    """Mirrors the upper triangle, so that the lower one is never computed."""
    return jnp.where(np.tri(6, dtype=bool), matrix.T, matrix)
