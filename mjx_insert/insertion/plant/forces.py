"""What training's physics adds to the free arm: the servo, payload, friction and contact."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from mjx_insert.cell.episodes import Episode, working_mass
from mjx_insert.cell.randomization import Disturbances
from mjx_insert.cell.workcell import Workcell
from mjx_insert.geometry.kinematics import forward_kinematics, point_jacobian, tip_state
from mjx_insert.insertion.plant.contacts import LAW, find_contacts
from mjx_insert.insertion.plant.disturbances import bottle_mass_ratio, joint_friction
from mjx_insert.insertion.plant.interfaces import arm_interface
from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.contact.gauss_seidel import contact_forces
from mjx_insert.physics.contact.law import dry_friction
from mjx_insert.physics.step import Forces
from mjx_insert.robot.gears import DAMPING_TIME


class AppliedForces(NamedTuple):
    """The forces of each physics step that the loss needs. Each is None if the cell lacks it."""

    contact: Float[Array, "*steps 3"] | None = None
    """The peak of the net force on the bottle, in N."""
    servo: Float[Array, "*steps joints"] | None = None
    """The servo's torque in N m, including the part that accelerates `servo_inertia`."""


def disturbed_training_model(
    workcell: Workcell, model: mjx.Model, disturbances: Disturbances, held: Bool[ArrayLike, ""]
) -> mjx.Model:
    """Return the model with an episode's rotors and gears, and its bottle if that is still `held`.

    The bottle's inertia changes here, and `make_forces` adds its weight.
    """
    sizes = workcell.imperfections
    gears = workcell.gears
    if sizes.armature:
        extra = gears.at_motors((disturbances.armature - 1) * workcell.arm.model.dof_armature)
        model = model.replace(dof_armature=model.dof_armature + extra)
    if sizes.stiffness and gears.stiffness.any():
        # A twist's damping and armature are in proportion to its stiffness.
        scale = 1 + (disturbances.stiffness - 1) @ gears.twists
        model = model.replace(
            jnt_stiffness=scale * model.jnt_stiffness,
            dof_damping=scale * model.dof_damping,
            dof_armature=scale * model.dof_armature,
        )
    if sizes.payload or workcell.cycle:
        is_bottle = np.arange(model.nbody) == workcell.arm.model.body("bottle").id
        scale = jnp.where(is_bottle, held * bottle_mass_ratio(workcell, disturbances), 1)
        model = model.replace(
            body_mass=scale * model.body_mass, body_inertia=scale[:, None] * model.body_inertia
        )
    return model


def make_forces(
    workcell: Workcell,
    timestep: float,
    episode: Episode,
    disturbances: Disturbances,
    start: Float[ArrayLike, ""] = 0.0,
    stiffness: Float[ArrayLike, ""] = 1.0,
) -> Forces | None:
    """Return the function that gives the hinge torques in addition to `ctrl`, or None if none.

    Args:
        workcell: The cell.
        timestep: The physics step, in seconds.
        episode: The episode, whose socket the bottle may touch.
        disturbances: The episode's disturbances.
        start: The physics' time in seconds at which the episode begins. Until then nothing moves.
        stiffness: The fraction of the contact force that acts.
    """
    arm = workcell.arm
    gears = workcell.gears
    interface = arm_interface(workcell)
    springs = arm.model.jnt_stiffness
    has_payload = bool(workcell.imperfections.payload)
    has_friction = bool(workcell.imperfections.joint_friction or arm.friction.any())
    if not (has_payload or springs.any() or has_friction or workcell.contact or workcell.servo):
        return None
    # The friction and contact laws need only an approximate mass matrix, and the exact one is
    # costly at each step. Within one physics step, a flexible gear decouples its rotor from its
    # link.
    flexible = gears.stiffness > 0
    rotors = arm.model.dof_armature
    inverse_mass = np.linalg.inv(working_mass(workcell) - np.diag(flexible * rotors))
    motor_inertia = np.where(flexible, rotors, 1 / inverse_mass.diagonal())
    friction = joint_friction(workcell, disturbances)
    extra_weight = disturbances.payload * arm.model.opt.gravity[2]
    gear_stiffness = gears.stiffness * disturbances.stiffness
    ahead = timestep / 2 if workcell.training.scheme == "leapfrog" else 0.0

    def forces(qpos: Array, qvel: Array, ctrl: Array, time: Array) -> tuple[Array, AppliedForces]:
        angle = gears.motors @ qpos
        speed = gears.motors @ qvel
        frames = forward_kinematics(arm.chain, gears.at_links(qpos))
        tip = tip_state(arm.chain, frames, gears.at_links(qvel))
        held = time - start < workcell.release_time if workcell.cycle else True
        servo = interface.servo_torque(timestep, disturbances, ctrl - angle, speed)
        on_motors = ctrl if servo is None else servo
        on_links = 0 * ctrl
        on_bottle = None
        if has_payload:
            center = tip.position - tip.axis * workcell.bottle.height / 2
            weight = jnp.where((time >= start) & held, extra_weight, 0)
            on_links = weight * point_jacobian(frames, center)[:, 2]
        if springs.any():  # until the start, this cancels the model's own springs
            on_motors += jnp.where(time < start, springs * (angle - arm.model.qpos_spring), 0)
        gear_torque = gear_stiffness * (gears.twists @ (qpos + DAMPING_TIME * qvel))
        if has_friction:
            applied = on_motors + jnp.where(flexible, gear_torque, on_links)
            on_motors += dry_friction(friction, motor_inertia, speed, applied, timestep)
        if workcell.contact:
            elapsed = jnp.maximum(time - start, 0)
            seat = episode.target_at(elapsed)
            contacts = find_contacts(workcell, frames, tip, seat, episode.velocity_at(elapsed))
            applied = on_links + jnp.where(flexible, -gear_torque, on_motors)
            push, net = contact_forces(LAW, contacts, inverse_mass, applied, timestep, ahead)
            on_links += held * stiffness * push
            on_bottle = jnp.sqrt(stiffness) * net
        total = gears.at_motors(on_motors - ctrl + on_links) + on_links @ gears.twists
        return total, AppliedForces(on_bottle, servo)

    return forces
