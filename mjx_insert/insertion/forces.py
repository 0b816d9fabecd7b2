"""What training's physics adds to the free arm: the payload, joint friction and contact."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from mjx_insert.cell.episodes import Episode, working_mass
from mjx_insert.cell.scene import Wall
from mjx_insert.cell.workcell import Workcell
from mjx_insert.geometry.kinematics import joint_frames, tip_state
from mjx_insert.insertion.contacts import LAW, MOVING_LAW, find_contacts, point_jacobian
from mjx_insert.physics._mjx import mjx
from mjx_insert.physics.contact import contact_forces, dry_friction
from mjx_insert.physics.step import Forces
from mjx_insert.plant.disturbances import Disturbances, bottle_mass_ratio, joint_friction


def with_payload(workcell: Workcell, model: mjx.Model, disturbances: Disturbances) -> mjx.Model:
    """The model with the episode's bottle. The extra weight is one of `make_forces`."""
    if not workcell.imperfections.payload:
        return model
    bottle = np.arange(model.nbody) == workcell.arm.model.body("bottle").id
    scale = jnp.where(bottle, bottle_mass_ratio(workcell, disturbances), 1)
    return model.replace(
        body_mass=scale * model.body_mass, body_inertia=scale[:, None] * model.body_inertia
    )


def make_forces(
    workcell: Workcell,
    wall: Wall,
    timestep: float,
    episode: Episode,
    disturbances: Disturbances,
    start: Float[ArrayLike, ""] = 0.0,
    stiffness: Float[ArrayLike, ""] = 1.0,
) -> Forces | None:
    """What acts on the joints beside the motors, from the time `start` on. None if nothing does.

    In a cell that trains with contact, it keeps the net force on the bottle.
    """
    arm, sizes = workcell.arm, workcell.imperfections
    rubs, springs = sizes.joint_friction or arm.friction.any(), arm.model.jnt_stiffness
    if not (sizes.payload or springs.any() or rubs or workcell.contact):
        return None
    # The laws need only the rough size of the mass matrix, which is costly to compute at each step.
    inverse_mass = np.linalg.inv(working_mass(workcell))
    friction = joint_friction(workcell, disturbances)
    weight = disturbances.payload * arm.model.opt.gravity[2]
    target_pos, target_vel = episode.target_pos, episode.target_vel

    def forces(qpos: Array, qvel: Array, ctrl: Array, time: Array) -> tuple[Array, Array | None]:
        frames = joint_frames(arm.chain, qpos)
        tip = tip_state(arm.chain, frames, qvel)
        total, on_bottle = ctrl, None
        if sizes.payload:
            center = tip.position - tip.axis * workcell.bottle.height / 2
            total += jnp.where(time >= start, weight, 0) * point_jacobian(frames, center)[:, 2]
        if springs.any():  # until the start, nothing may move the arm
            total += jnp.where(time < start, springs * (qpos - arm.model.qpos_spring), 0)
        if rubs:
            total += dry_friction(friction, 1 / inverse_mass.diagonal(), qvel, total, timestep)
        if workcell.contact:
            seat = target_pos + jnp.maximum(time - start, 0) * target_vel
            contacts = find_contacts(workcell, frames, tip, seat, target_vel, wall)
            situation = contacts, inverse_mass, total, timestep
            total += stiffness * contact_forces(MOVING_LAW, *situation)[0]
            on_bottle = jnp.sqrt(stiffness) * contact_forces(LAW, *situation)[1].sum(0)
        return total - ctrl, on_bottle

    return forces
