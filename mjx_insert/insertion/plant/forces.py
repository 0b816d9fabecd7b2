"""What training's physics adds to the free arm: the servo, payload, friction and contact."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from mjx_insert.cell.episodes import Episode, working_mass
from mjx_insert.cell.randomization import Disturbances
from mjx_insert.cell.scene.models import servo_inertia
from mjx_insert.cell.workcell import Workcell
from mjx_insert.geometry.kinematics import forward_kinematics, point_jacobian, tip_state
from mjx_insert.insertion.plant.contacts import LAW, find_contacts
from mjx_insert.insertion.plant.disturbances import bottle_mass_ratio, joint_friction
from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.contact.gauss_seidel import contact_forces
from mjx_insert.physics.contact.law import dry_friction
from mjx_insert.physics.step import Forces
from mjx_insert.robot.gears import DAMPING_TIME


class Kept(NamedTuple):
    """What the loss needs of each physics step. Each is None in a cell that has no such thing."""

    contact: Float[Array, "*steps 3"] | None
    """The peak of the net force on the bottle."""
    servo: Float[Array, "*steps joints"] | None
    """The servo's torque, with the part that moves `servo_inertia`."""


def disturbed_model(
    workcell: Workcell, model: mjx.Model, disturbances: Disturbances, held: Bool[Any, ""]
) -> mjx.Model:
    """The model with the episode's rotors and gears, and with its bottle if that is still `held`.

    `make_forces` adds the weight.
    """
    sizes, gears = workcell.imperfections, workcell.gears
    if sizes.armature:
        extra = gears.at_motors((disturbances.armature - 1) * workcell.arm.model.dof_armature)
        model = model.replace(dof_armature=model.dof_armature + extra)
    if sizes.stiffness and gears.stiffness.any():
        scale = 1 + (disturbances.stiffness - 1) @ gears.twists
        fields = "jnt_stiffness", "dof_damping", "dof_armature"  # a twist's are all in proportion
        model = model.replace(**{name: scale * getattr(model, name) for name in fields})
    if not (sizes.payload or workcell.cycle):
        return model
    bottle = np.arange(model.nbody) == workcell.arm.model.body("bottle").id
    scale = jnp.where(bottle, held * bottle_mass_ratio(workcell, disturbances), 1)
    return model.replace(
        body_mass=scale * model.body_mass, body_inertia=scale[:, None] * model.body_inertia
    )


def make_forces(
    workcell: Workcell,
    timestep: float,
    episode: Episode,
    disturbances: Disturbances,
    start: Float[ArrayLike, ""] = 0.0,
    stiffness: Float[ArrayLike, ""] = 1.0,
) -> Forces | None:
    """What acts on the hinges beside `ctrl`, from the time `start` on. None if nothing does."""
    arm, sizes, gears = workcell.arm, workcell.imperfections, workcell.gears
    rubs, springs = sizes.joint_friction or arm.friction.any(), arm.model.jnt_stiffness
    if not (sizes.payload or springs.any() or rubs or workcell.contact or workcell.servo):
        return None
    # The laws need only the rough size of the mass matrix, which is costly to compute at each step.
    # Over so short a time, a gear that twists keeps its rotor and its link apart.
    flexible, rotors = gears.stiffness > 0, arm.model.dof_armature
    inverse_mass = np.linalg.inv(working_mass(workcell) - np.diag(flexible * rotors))
    motor_inertia = np.where(flexible, rotors, 1 / inverse_mass.diagonal())
    friction = joint_friction(workcell, disturbances)
    weight = disturbances.payload * arm.model.opt.gravity[2]
    gear_stiffness = gears.stiffness * disturbances.stiffness
    ahead = timestep / 2 if workcell.training.scheme == "leapfrog" else 0.0

    def forces(qpos: Array, qvel: Array, ctrl: Array, time: Array) -> tuple[Array, Kept]:
        angle, speed = gears.motors @ qpos, gears.motors @ qvel
        frames = forward_kinematics(arm.chain, gears.at_links(qpos))
        tip = tip_state(arm.chain, frames, gears.at_links(qvel))
        servo = workcell.servo and _servo_torque(
            workcell, timestep, disturbances, ctrl - angle, speed
        )
        on_motors, on_links, on_bottle = ctrl if servo is None else servo, 0 * ctrl, None
        held = time - start < workcell.release_time if workcell.cycle else True
        if sizes.payload:
            center = tip.position - tip.axis * workcell.bottle.height / 2
            on_links = (
                jnp.where((time >= start) & held, weight, 0) * point_jacobian(frames, center)[:, 2]
            )
        if springs.any():  # until the start, nothing may move the arm
            on_motors += jnp.where(time < start, springs * (angle - arm.model.qpos_spring), 0)
        twist = gear_stiffness * (gears.twists @ (qpos + DAMPING_TIME * qvel))
        if rubs:
            applied = on_motors + jnp.where(flexible, twist, on_links)
            on_motors += dry_friction(friction, motor_inertia, speed, applied, timestep)
        if workcell.contact:
            elapsed = jnp.maximum(time - start, 0)
            seat = episode.target_at(elapsed), episode.velocity_at(elapsed)
            applied = on_links + jnp.where(flexible, -twist, on_motors)
            contacts = find_contacts(workcell, frames, tip, *seat)
            push, net = contact_forces(LAW, contacts, inverse_mass, applied, timestep, ahead)
            on_links, on_bottle = on_links + held * stiffness * push, jnp.sqrt(stiffness) * net
        total = gears.at_motors(on_motors - ctrl + on_links) + on_links @ gears.twists
        return total, Kept(on_bottle, servo)

    return forces


def _servo_torque(
    workcell: Workcell, timestep: float, disturbances: Disturbances, lead: Array, speed: Array
) -> Array:
    """Gravity's share of the limit is left to the loss, which keeps the torque well inside it."""
    stiffness, damping = workcell.servo_gains
    # A fitted servo need not be critically damped, so its gains do not give the inertia.
    inertia = (
        working_mass(workcell).diagonal() if workcell.actuator else damping**2 / (4 * stiffness)
    )
    limit = workcell.arm.torque_limit * (1 + servo_inertia(workcell, timestep) / inertia)
    return jnp.clip(disturbances.torque_gain * (stiffness * lead - damping * speed), -limit, limit)
