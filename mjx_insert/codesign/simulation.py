"""One open-loop episode of a design, through `rollout`."""

import functools

import jax
import jax.numpy as jnp
import mujoco
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from mjx_insert.codegen.fuse.fusion import fuse
from mjx_insert.codesign.contacts import Poses, make_finder
from mjx_insert.codesign.morphology import Morphology, Rig
from mjx_insert.codesign.task import Motion, Trial
from mjx_insert.codesign.variations import as_varied, varied_model
from mjx_insert.physics.common import dynamics
from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.contact.law import ContactLaw
from mjx_insert.physics.contact.solver import coupled_forces
from mjx_insert.physics.engines import Engine, choose_engine
from mjx_insert.physics.rollout import rollout

_FIRMEST_SPRING = 100.0  # of `Task.stiffness`
_LARGEST_KERNEL = 256  # contacts times joints: a larger solver is too slow to compile


def simulate(
    rig: Rig,
    morphology: Morphology,
    ctrl: Float[Array, "intervals nu"],
    trial: Trial,
    firmness: Float[ArrayLike, ""] = 1.0,
    engine: Engine = "auto",
) -> Motion:
    """Runs the controls on a design, with contact at a share `firmness` of its stiffness."""
    task, timestep, trial = rig.task, rig.scene.opt.timestep, as_varied(trial)
    model = varied_model(rig.scene, morphology.model, trial)
    find_contacts = make_finder(rig, morphology, trial)
    compiled = fuse if choose_engine(model, engine).engine == "fused" else lambda function: function
    # A kernel solves eight episodes as fast as XLA solves two.
    worth_it = task.batch > 2 and task.contacts * model.nv <= _LARGEST_KERNEL
    solver = compiled if worth_it else lambda function: function
    locate = functools.partial(_poses, model)

    @compiled
    def situation(qpos: Array, qvel: Array, ctrl: Array, load: Array) -> tuple[Poses, Array, Array]:
        accelerate = functools.partial(dynamics.forward_dynamics, model, qpos, qvel, ctrl)
        unhindered, respond = jax.linearize(accelerate, load)
        return locate(qpos), jax.vmap(respond)(jnp.eye(model.nv)), unhindered

    def forces(qpos: Array, qvel: Array, ctrl: Array, time: Array) -> tuple[Array, None]:
        load = trial.loads[((time / timestep + 0.5) / task.substeps).astype(int)]
        if find_contacts is None:
            return load, None
        poses, inverse_mass, unhindered = situation(qpos, qvel, ctrl, load)
        contacts, friction = find_contacts(poses, qvel)
        # A firmer contact creeps less. A firmer spring would only make the gradient explode.
        stiffness = firmness * task.stiffness
        spring = jnp.where(contacts.depth > 0, jnp.minimum(_FIRMEST_SPRING / stiffness, 1), 1)
        contacts = contacts._replace(depth=spring * contacts.depth)
        # With this time and damping, a point feels a force just if the step would take it inside.
        law = ContactLaw(timestep, trial.friction * friction, damping=0.5)
        push = coupled_forces(law, contacts, inverse_mass, unhindered, stiffness, solver)[0]
        return load + push, None

    trajectory = rollout(
        model,
        lambda qpos, qvel, index: ctrl[index],
        trial.qpos,
        jnp.zeros(model.nv),
        task.intervals,
        substeps=task.substeps,
        forces=forces if find_contacts or task.draw or task.practice else None,
        fuse_forces=False,
        engine=engine,
    )
    sites = jax.vmap(compiled(lambda qpos: locate(qpos).sites))(trajectory.qpos[1:])
    return make_motion(rig.scene, trajectory.qpos[1:], sites, ctrl)


def draw_trial(rig: Rig, key: PRNGKeyArray) -> Trial:
    """A random episode, or the task's only one."""
    if rig.task.draw:
        return rig.task.draw(key)
    return Trial(jnp.asarray(rig.scene.qpos0), jnp.zeros((rig.task.intervals, rig.scene.nv)))


def make_motion(
    scene: mujoco.MjModel,
    qpos: Float[Array, "intervals nv"],
    sites: Float[Array, "intervals nsite 3"],
    ctrl: Float[Array, "intervals nu"],
) -> Motion:
    """Gives the columns their names."""
    return Motion(
        {scene.joint(index).name: qpos[:, index] for index in range(scene.njnt)},
        {scene.site(index).name: sites[:, index] for index in range(scene.nsite)},
        ctrl,
    )


def _poses(model: mjx.Model, qpos: Array) -> Poses:
    data = mjx.kinematics(model, mjx.make_data(model, impl="jax").replace(qpos=qpos))
    slides = (model.jnt_type == mujoco.mjtJoint.mjJNT_SLIDE)[:, None]
    linear = jnp.where(slides, data.xaxis, jnp.cross(data.xanchor, data.xaxis))
    return Poses(
        bodies=jnp.concatenate([data.xmat, data.xpos[..., None]], -1),
        geoms=jnp.concatenate([data.geom_xmat, data.geom_xpos[..., None]], -1),
        sites=data.site_xpos,
        twists=jnp.concatenate([jnp.where(slides, 0, data.xaxis), linear], -1),
    )
