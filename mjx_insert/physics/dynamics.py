"""The dynamics of a tree of hinges and slides, from an MJX model, in Featherstone's 6 x 6 matrices.

The fused engine uses the forward dynamics in free space: `fuse` folds the matrices' zeros away. The
inverse dynamics give the MJX engine its gradient, in few operations that take all links at once.
A link is the frame that one joint moves, and spatial vectors are (angular, linear) in it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from mjx_insert.geometry.kinematics import matmul
from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.common.options import enabled
from mjx_insert.physics.common.positions import rotation_matrix, skew
from mjx_insert.physics.fused.actuators import actuate
from mjx_insert.physics.fused.bodies import symmetric
from mjx_insert.physics.fused.forces import compensation, gravity

Matrix = Float[Array, "6 6"]
Vector = Float[Array, "6"]


class _Link(NamedTuple):
    parent: int
    """The index of its parent link, or -1 for the world."""
    offset: Matrix
    """Takes a motion vector from the parent's frame to this one, with the joint at `qpos0`."""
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
    links = _links(model)
    from_parent = _from_parents(model, links, qpos)
    force = _joint_force(model, qpos, qvel, ctrl) + applied
    armature = model.dof_armature + implicit_damping(model)
    return _articulated_body(links, from_parent, _gravity(model), qvel, force, armature)


def unbalanced_force(
    model: mjx.Model,
    qpos: Float[Array, " nv"],
    qvel: Float[Array, " nv"],
    ctrl: Float[Array, " nu"],
    qacc: Float[Array, " nv"],
) -> Float[Array, " nv"]:
    """The force on each joint, less the force that `qacc` needs. It is zero at `acceleration`."""
    links = _links(model)
    # Each tree is moved to the origin, which changes no force and keeps the levers short.
    turn_only = np.kron(np.eye(2), np.ones((3, 3)))
    links = [x._replace(offset=x.offset * turn_only) if x.parent < 0 else x for x in links]
    needed = _newton_euler(links, _from_parents(model, links, qpos), _gravity(model), qvel, qacc)
    rotors = (model.dof_armature + implicit_damping(model)) * qacc
    return _joint_force(model, qpos, qvel, ctrl) - needed - rotors


def implicit_damping(model: mjx.Model) -> Float[Array, " nv"]:
    """The rotor inertia that the Euler step adds, to take damping implicitly."""
    return model.opt.timestep * model.dof_damping * enabled(model, "eulerdamp", "damper")


def _newton_euler(
    links: list[_Link], from_parent: Array, gravity: Vector, qvel: Array, qacc: Array
) -> Array:
    """In the world's frame, each pass along the tree is one sum over ancestors or descendants."""
    ancestors, frames = np.eye(len(links)), list(jnp.unstack(from_parent))
    for i, link in enumerate(links):
        if link.parent >= 0:
            ancestors[i] += ancestors[link.parent]
            frames[i] = matmul(frames[i], frames[link.parent])
    from_world, every = jnp.stack(frames), _stacked(links)
    # A transform's inverse is its transpose, between two swaps of the halves.
    axes = _swap(_apply(from_world.mT, _swap(every.axis)))
    rates = axes * qvel[:, None]
    velocity = jnp.matmul(ancestors, rates)
    spatial = jnp.matmul(ancestors, axes * qacc[:, None] + _cross(velocity, rates))
    velocity, spatial, fall = (_apply(from_world, each) for each in (velocity, spatial, gravity))
    gyroscopic = _swap(_cross(velocity, _swap(_apply(every.inertia, velocity))))
    force = _apply(every.inertia, spatial) + gyroscopic - _apply(every.weight, fall)
    return (axes * (ancestors.T @ _apply(from_world.mT, force))).sum(-1)


def _articulated_body(
    links: list[_Link], from_parent: Array, gravity: Vector, qvel: Array, force: Array, rotor: Array
) -> Array:
    # Outward: each link's velocity, and the force that would keep it from accelerating.
    velocity, fall = {-1: jnp.zeros(6)}, {-1: gravity}
    coriolis, bias, inertia = {}, {}, {}
    for i, link in enumerate(links):
        velocity[i] = from_parent[i] @ velocity[link.parent] + link.axis * qvel[i]
        fall[i] = from_parent[i] @ fall[link.parent]
        crossed = _cross_matrix(velocity[i])
        coriolis[i] = crossed @ link.axis * qvel[i]
        bias[i] = -crossed.T @ (link.inertia @ velocity[i]) - link.weight @ fall[i]
        inertia[i] = link.inertia
    # Inward: each link with all that hangs from it, as its parent feels it through a free joint.
    coupling, alone = {}, {}
    for i, link in reversed(list(enumerate(links))):
        momentum = inertia[i] @ link.axis
        mobility = 1 / (link.axis @ momentum + rotor[i])
        coupling[i], alone[i] = momentum * mobility, (force[i] - link.axis @ bias[i]) * mobility
        if link.parent >= 0:
            felt = symmetric(inertia[i] - jnp.outer(momentum, coupling[i]))
            inertia[link.parent] += symmetric(from_parent[i].T @ (felt @ from_parent[i]))
            passed_on = bias[i] + felt @ coriolis[i] + momentum * alone[i]
            bias[link.parent] += from_parent[i].T @ passed_on
    # Outward again: the accelerations.
    spatial, qacc = {-1: jnp.zeros(6)}, []
    for i, link in enumerate(links):
        carried = from_parent[i] @ spatial[link.parent] + coriolis[i]
        qacc.append(alone[i] - coupling[i] @ carried)
        spatial[i] = carried + link.axis * qacc[i]
    return jnp.stack(qacc)


def _links(model: mjx.Model) -> list[_Link]:
    links: list[_Link] = []
    # For each body: the link that carries it, and the transform from that link's frame to its own.
    carriers = {0: (-1, jnp.eye(6))}
    for body in range(1, model.nbody):
        carrier, to_body = carriers[model.body_parentid[body]]
        to_body = _transform(rotation_matrix(model.body_quat[body]), model.body_pos[body]) @ to_body
        for joint in model.body_jntadr[body] + np.arange(model.body_jntnum[body]):
            empty = jnp.zeros((6, 6))
            links.append(_Link(carrier, to_body, _joint_axis(model, joint), empty, empty))
            carrier, to_body = len(links) - 1, jnp.eye(6)
        carriers[body] = carrier, to_body
        if carrier >= 0:
            inertial_frame = _transform(
                rotation_matrix(model.body_iquat[body]), model.body_ipos[body]
            )
            to_center, masses = inertial_frame @ to_body, jnp.full(3, model.body_mass[body])
            moments = jnp.concatenate([model.body_inertia[body], masses])
            inertia, link = symmetric(to_center.T * moments @ to_center), links[carrier]
            weight = link.weight + (1 - compensation(model)[body]) * inertia
            links[carrier] = link._replace(inertia=link.inertia + inertia, weight=weight)
    return links


def _stacked(links: list[_Link]) -> _Link:
    return jax.tree.map(lambda *parts: jnp.stack(parts), *links)


def _joint_axis(model: mjx.Model, joint: int) -> Vector:
    """A joint's motion for a unit of speed."""
    axis, anchor = model.jnt_axis[joint], model.jnt_pos[joint]
    if model.jnt_type[joint] == mujoco.mjtJoint.mjJNT_SLIDE:
        return jnp.concatenate([jnp.zeros(3), axis])
    return jnp.concatenate([axis, skew(anchor) @ axis])


def _from_parents(model: mjx.Model, links: list[_Link], qpos: Array) -> Float[Array, "nv 6 6"]:
    """Takes motion vectors from each link's parent to it, by Rodrigues' formula for a screw."""
    every, position = _stacked(links), qpos - model.qpos0
    crossed = jax.vmap(_cross_matrix)(every.axis)
    once = crossed @ every.offset
    twice = crossed @ once  # zero for a slide
    sine = jnp.where(model.jnt_type == mujoco.mjtJoint.mjJNT_SLIDE, position, jnp.sin(position))
    # As a matrix product, or XLA would take the sine again for each entry that it touches.
    own = np.eye(len(links))[..., None, None]
    basis = jnp.concatenate([own * twice, own * once])
    return every.offset + twice - jnp.tensordot(jnp.append(jnp.cos(position), sine), basis, 1)


def _gravity(model: mjx.Model) -> Vector:
    return jnp.concatenate([jnp.zeros(3), gravity(model)])


def _joint_force(model: mjx.Model, qpos: Array, qvel: Array, ctrl: Array) -> Array:
    damping = model.dof_damping * enabled(model, "damper")
    spring = model.jnt_stiffness * enabled(model, "spring")
    passive = -damping * qvel - spring * (qpos - model.qpos_spring)
    return actuate(model, qpos, qvel, jnp.zeros(0), ctrl).force + passive


@jax.jit
def _transform(rotation: Float[Array, "3 3"], position: Float[Array, "3"]) -> Matrix:
    """Takes motion vectors into the frame that has this pose."""
    return jnp.block([[rotation.T, jnp.zeros((3, 3))], [-rotation.T @ skew(position), rotation.T]])


@jax.jit
def _cross_matrix(motion: Vector) -> Matrix:
    angular, linear = skew(motion[:3]), skew(motion[3:])
    return jnp.block([[angular, jnp.zeros((3, 3))], [linear, angular]])


def _cross(first: Float[Array, "nv 6"], second: Float[Array, "nv 6"]) -> Float[Array, "nv 6"]:
    """The cross product of motions."""
    basis = jax.vmap(_cross_matrix)(jnp.eye(6)).reshape(6, 36)
    return _apply((first @ basis).reshape(-1, 6, 6), second)


def _apply(matrices: Float[Array, "nv 6 6"], vectors: Float[Array, "*nv 6"]) -> Array:
    return (matrices * vectors[..., None, :]).sum(-1)


def _swap(vectors: Float[Array, "nv 6"]) -> Float[Array, "nv 6"]:
    return vectors.reshape(-1, 2, 3)[:, ::-1].reshape(-1, 6)
