"""The arm as training simulates it: with one episode's flaws, and in contact with the socket."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from mjx_insert.cell.arm import Arm
from mjx_insert.cell.episodes import Episode
from mjx_insert.cell.imperfections import Flaws
from mjx_insert.cell.scene import Wall
from mjx_insert.cell.schema import Cell
from mjx_insert.kinematics import joint_frames, tip_state
from mjx_insert.physics._mjx import mjx
from mjx_insert.physics.contact import contact_forces, dry_friction
from mjx_insert.physics.step import Forces
from mjx_insert.task.touch import LAW, MOVING_LAW, find_contacts, point_jacobian


def with_payload(cell: Cell, arm: Arm, model: mjx.Model, payload: Float[Array, ""]) -> mjx.Model:
    """The model with a bottle that is this many kilograms heavier. Its weight is a force below."""
    if not cell.imperfections.payload_kg:
        return model
    bottle = np.arange(model.nbody) == arm.model.body("bottle").id
    scale = 1 + payload / cell.bottle.mass_kg * bottle
    return model.replace(
        body_mass=scale * model.body_mass, body_inertia=scale[:, None] * model.body_inertia
    )


def make_forces(
    cell: Cell,
    arm: Arm,
    mass: Float[np.ndarray, "joints joints"],
    timestep: float,
    episode: Episode,
    flaws: Flaws,
    start: Float[ArrayLike, ""] = 0.0,
    firmness: Float[ArrayLike, ""] = 1.0,
    wall: Wall | None = None,
) -> Forces | None:
    """What acts on the joints beside the command, from the time `start` on.

    It keeps the net force on the bottle, in a cell that trains with contact. `mass` is the arm's
    mass matrix over the socket: the laws need only its rough size, and it is costly to compute.
    """
    sizes, inverse_mass = cell.imperfections, np.linalg.inv(mass)
    rubs = sizes.joint_friction or arm.friction.any()
    springs = arm.model.jnt_stiffness
    loaded = sizes.payload_kg or springs.any()
    if not (sizes.torque_gain or loaded or rubs or cell.trains_with_contact):
        return None
    friction = arm.friction + flaws.friction * arm.torque_limit
    weight = flaws.payload * arm.model.opt.gravity[2]
    gain, target_pos, target_vel = flaws.gain, episode.target_pos, episode.target_vel

    def forces(qpos: Array, qvel: Array, ctrl: Array, time: Array) -> tuple[Array, Array | None]:
        frames = joint_frames(arm.chain, qpos)
        tip = tip_state(arm.chain, frames, qvel)
        total, on_bottle = gain * ctrl, None
        if sizes.payload_kg:
            center = tip.position - tip.axis * cell.bottle.height_mm / 2000
            total += jnp.where(time >= start, weight, 0) * point_jacobian(frames, center)[:, 2]
        if springs.any():  # until the start, nothing may move the arm
            total += jnp.where(time < start, springs * (qpos - arm.model.qpos_spring), 0)
        if rubs:
            total += dry_friction(friction, 1 / inverse_mass.diagonal(), qvel, total, timestep)
        if cell.trains_with_contact:
            seat = target_pos + jnp.maximum(time - start, 0) * target_vel
            contacts = find_contacts(cell, frames, tip, seat, target_vel, wall)
            situation = contacts, inverse_mass, total, timestep
            total += firmness * contact_forces(MOVING_LAW, *situation)[0]
            on_bottle = jnp.sqrt(firmness) * contact_forces(LAW, *situation)[1].sum(0)
        return total - ctrl, on_bottle

    return forces
