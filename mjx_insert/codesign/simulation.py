"""One differentiable open-loop episode of a design."""

import functools

import jax
import jax.numpy as jnp
import mujoco
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from mjx_insert.codegen.fuse.fusion import fuse
from mjx_insert.codesign.collision import Poses, make_contact_finder, world_poses
from mjx_insert.codesign.morphology import Morphology, Rig
from mjx_insert.codesign.task import Motion
from mjx_insert.codesign.trials import Trial, VariedTrial, as_varied, varied_model
from mjx_insert.physics.common.dynamics import forward_dynamics
from mjx_insert.physics.contact.law import ContactLaw
from mjx_insert.physics.contact.newton import coupled_forces
from mjx_insert.physics.engines import Engine, choose_engine
from mjx_insert.physics.rollout import rollout

_MAX_SPRING_STIFFNESS = 100.0
"""The `Task.stiffness` above which a contact's spring grows no stiffer.

A stiffer contact creeps less, but a stiffer spring would only make the gradient explode.
"""

_MAX_FUSED_SOLVER_SIZE = 256
"""The product of contacts and joints above which a fused solver is too slow to compile."""


def simulate(
    rig: Rig,
    morphology: Morphology,
    ctrl: Float[Array, "intervals nu"],
    trial: Trial | VariedTrial,
    stiffness_scale: Float[ArrayLike, ""] = 1.0,
    engine: Engine = "auto",
) -> Motion:
    """Run open-loop controls on a design. This is differentiable in the design and the controls.

    Args:
        rig: The result of `make_rig`.
        morphology: The result of `embody`.
        ctrl: The control of each motor in each interval.
        trial: The episode, such as one from `draw_trial`.
        stiffness_scale: The contact stiffness, as a fraction of `Task.stiffness`.
        engine: The physics engine, as for `rollout`.

    Returns:
        The joints, the sites and the controls at the end of each interval.
    """
    task = rig.task
    timestep = rig.scene.opt.timestep
    varied = as_varied(trial)
    model = varied_model(rig.scene, morphology.model, varied)
    find_contacts = make_contact_finder(rig, morphology, varied)
    transform = fuse if choose_engine(model, engine).engine == "fused" else _unchanged
    # The fused solver takes as long for eight episodes as XLA's takes for two.
    fuses_solver = task.batch > 2 and task.contacts * model.nv <= _MAX_FUSED_SOLVER_SIZE
    solver_transform = transform if fuses_solver else _unchanged

    @transform
    def smooth_dynamics(
        qpos: Array, qvel: Array, ctrl: Array, load: Array
    ) -> tuple[Poses, Array, Array]:
        """Return the poses, the inverse mass matrix and the acceleration without contact."""
        acceleration = functools.partial(forward_dynamics, model, qpos, qvel, ctrl)
        qacc_smooth, response = jax.linearize(acceleration, load)
        return world_poses(model, qpos), jax.vmap(response)(jnp.eye(model.nv)), qacc_smooth

    def forces(qpos: Array, qvel: Array, ctrl: Array, time: Array) -> tuple[Array, None]:
        """Return the trial's load and the contact force on each joint."""
        interval = ((time / timestep + 0.5) / task.substeps).astype(int)
        load = varied.loads[interval]
        if find_contacts is None:
            return load, None
        poses, inverse_mass, qacc_smooth = smooth_dynamics(qpos, qvel, ctrl, load)
        contacts, friction = find_contacts(poses, qvel)
        stiffness = stiffness_scale * task.stiffness
        spring_scale = jnp.minimum(_MAX_SPRING_STIFFNESS / stiffness, 1)
        depth = jnp.where(contacts.depth > 0, spring_scale, 1) * contacts.depth
        # With this time constant and damping, a point gets a force only if it would otherwise
        # penetrate during this step.
        law = ContactLaw(timestep, varied.friction * friction, damping_ratio=0.5)
        contact_force, _ = coupled_forces(
            law,
            contacts._replace(depth=depth),
            inverse_mass,
            qacc_smooth,
            stiffness,
            solver_transform,
        )
        return load + contact_force, None

    trajectory = rollout(
        model,
        lambda qpos, qvel, index: ctrl[index],
        varied.qpos,
        jnp.zeros(model.nv),
        task.intervals,
        substeps=task.substeps,
        forces=forces if find_contacts or task.draw or task.practice else None,
        fuse_forces=False,
        engine=engine,
    )
    qpos = trajectory.qpos[1:]
    sites = jax.vmap(transform(lambda row: world_poses(model, row).sites))(qpos)
    return make_motion(rig.scene, qpos, sites, ctrl)


def draw_trial(rig: Rig, key: PRNGKeyArray) -> Trial | VariedTrial:
    """Return a random episode of a task, or its only one if the task has no `draw`.

    Args:
        rig: The result of `make_rig`.
        key: A JAX random key.
    """
    if rig.task.draw:
        return rig.task.draw(key)
    return Trial(jnp.asarray(rig.scene.qpos0), jnp.zeros((rig.task.intervals, rig.scene.nv)))


def make_motion(
    scene: mujoco.MjModel,
    qpos: Float[Array, "intervals nv"],
    sites: Float[Array, "intervals nsite 3"],
    ctrl: Float[Array, "intervals nu"],
) -> Motion:
    """Return a trajectory with its joints and sites under their names in the scene."""
    return Motion(
        joints={scene.joint(index).name: qpos[:, index] for index in range(scene.njnt)},
        sites={scene.site(index).name: sites[:, index] for index in range(scene.nsite)},
        ctrl=ctrl,
    )


def _unchanged[Function](function: Function) -> Function:
    return function
