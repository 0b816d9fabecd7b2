"""One try at the insertion through MJX, with everything that a loss term may look at."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from mjx_insert.cell.actuator import fitted_actuator
from mjx_insert.cell.arm import Arm, load_arm
from mjx_insert.cell.episodes import Episode, draw_size, make_episode
from mjx_insert.cell.imperfections import Flaws, flaw_shapes, make_flaws
from mjx_insert.cell.scene import CONTACT_TIME, Wall, training_model, wall_profile
from mjx_insert.cell.schema import Cell
from mjx_insert.codegen.fusion import fuse
from mjx_insert.kinematics import Tip, joint_frames, tip_state
from mjx_insert.physics._mjx import mjx
from mjx_insert.physics.engines import Choice, Engine, choose_engine
from mjx_insert.physics.rollout import Noise, Trajectory, rollout
from mjx_insert.task.clearance import Depths, body_depths
from mjx_insert.task.controller import FlaxController, working_mass
from mjx_insert.task.plant import make_forces, with_payload
from mjx_insert.task.touch import firmness

MAX_PHYSICS_STEP = 0.0125  # s: a longer control step is split, to stay true to the real motion
MAX_CONTACT_STEP = CONTACT_TIME / 2
# Training reaches a little past the cell's ranges, so that their corners are not its edge.
OVERREACH = 1.05
REMAT_ABOVE = 50_000  # physics steps in one update


@dataclass(frozen=True, eq=False)
class Task:
    """A cell, ready for JAX."""

    cell: Cell
    arm: Arm
    model: mjx.Model
    mass: Float[np.ndarray, "joints joints"]
    """The mass matrix over the socket."""
    substeps: int
    choice: Choice
    wall: Wall | None = None
    """Stands in for the socket's own, while its shape is being designed."""

    @property
    def fused(self) -> bool:
        """Whether the physics, the observations and the geometry run as generated code."""
        return self.choice.engine == "fused"


@dataclass(frozen=True, eq=False)
class Attempt:
    """One episode as a loss term sees it, in SI units. It has `steps + 1` rows of state."""

    cell: Cell
    arm: Arm
    episode: Episode
    trajectory: Trajectory
    frames: Float[Array, "rows joints 4 4"]
    """The pose of each joint's frame."""
    tip: Tip
    seat: Float[Array, "rows 3"]
    depths: Depths
    wall: Wall

    @property
    def contact_force(self) -> Float[Array, "samples 3"]:
        """The socket's force on the bottle at each physics step, in `training.contact`."""
        kept = self.trajectory.kept
        return jnp.zeros((1, 3)) if kept is None else kept.reshape(-1, 3)


def make_task(cell: Cell, engine: Engine = "mjx") -> Task:
    """Builds the models that training needs."""
    longest = MAX_CONTACT_STEP if cell.trains_with_contact else MAX_PHYSICS_STEP
    substeps = math.ceil(cell.control_step / longest - 1e-9)
    host_model = training_model(cell, cell.control_step / substeps)
    # MJX would choose a device of process 0, which no other process can read.
    model = mjx.put_model(host_model, impl="jax", device=jax.local_devices()[0])
    arm = load_arm(cell)
    return Task(cell, arm, model, working_mass(cell, arm), substeps, choose_engine(model, engine))


def run_attempt(
    task: Task,
    controller: FlaxController,
    key: PRNGKeyArray,
    idle: Int[ArrayLike, ""] = 0,
    progress: Float[ArrayLike, ""] = 1.0,
    given: tuple[Episode, Flaws] | None = None,
) -> Attempt:
    """Draws a start and its flaws, unless `given`, and runs the controller under state noise.

    For the first `idle` steps, time stands still. That shortens the episode with no new compile.
    Contact grows firm as the `progress` of training goes from 0 to 1.
    """
    cell = task.cell
    episode, flaws, noise_key = draw_episode(cell, key)
    episode, flaws = given or (episode, flaws)
    sizes, steps, joints = cell.imperfections, cell.motion.steps, len(cell.home)
    running = jnp.arange(steps) >= idle
    blurs, actuator = jnp.zeros((steps, joints)), fitted_actuator(cell)
    # What fitted actuators remember, and the commands, which the loss wants in place of torques.
    motors = actuator and (jnp.asarray(actuator.at_rest()), jnp.zeros((steps, joints)))
    if sizes.delay_steps:  # so that the network cannot lean on its own commands, and go unstable
        size = cell.training.command_noise * task.arm.torque_limit
        blurs = size * jax.random.normal(jax.random.fold_in(key, 3), blurs.shape)

    def policy(qpos: Array, qvel: Array, index: Array, held: tuple) -> tuple:
        time, (memory, queue, motors) = _clock(cell, index, idle), held
        told = reported(cell, episode, flaws, qvel, index, time)
        torque, memory = controller.step(
            memory, qpos, *told, time, fused=task.fused, blur=blurs[index]
        )
        if not isinstance(idle, int) or idle:
            torque, memory = torque * running[index], memory * running[index]
        queue = jnp.concatenate([queue, torque[None]])
        if actuator is None:
            return queue[0], (memory, queue[1:], None)
        torque, past = actuator.respond(motors[0], queue[0], qvel)
        return torque * running[index], (
            memory,
            queue[1:],
            (past, motors[1].at[index].set(queue[0])),
        )

    remat = cell.training.batch * steps * task.substeps > REMAT_ABOVE
    timestep, start = cell.control_step / task.substeps, idle * cell.control_step
    trajectory = rollout(
        with_payload(cell, task.arm, task.model, flaws.payload),
        policy,
        episode.qpos,
        jnp.zeros(joints),
        steps,
        policy_state=(controller.initial_memory(), jnp.zeros((sizes.delay_steps, joints)), motors),
        noise=Noise(noise_key, qvel=jnp.outer(running, jnp.full(joints, kick_size(cell)))),
        substeps=task.substeps,
        scheme=cell.training.scheme,
        remat=remat,
        forces=make_forces(
            cell,
            task.arm,
            task.mass,
            timestep,
            episode,
            flaws,
            start,
            firmness(progress),
            task.wall,
        ),
        engine=task.choice.engine,
        adjoint="inverse",
    )
    if actuator:
        trajectory = trajectory._replace(ctrl=trajectory.policy_state[2][1])
    return describe(cell, task.arm, episode, trajectory, task.fused, remat, idle, task.wall)


def draw_episode(cell: Cell, key: PRNGKeyArray) -> tuple[Episode, Flaws, PRNGKeyArray]:
    """A training episode's start, its flaws, and a key for its state noise."""
    start_key, noise_key = jax.random.split(key)
    episode = make_episode(cell, _toward_the_ends(start_key, (draw_size(cell),)))
    return episode, _draw_flaws(cell, jax.random.fold_in(key, 2)), noise_key


def reported(
    cell: Cell, episode: Episode, flaws: Flaws, qvel: Array, index: Array, time: Array
) -> tuple[Array, Array, Array]:
    """The joint speeds, and the seat's position and velocity, as the controller is told them."""
    if cell.imperfections == type(cell.imperfections)():
        return qvel, episode.target_at(time), episode.target_vel
    return (
        qvel + flaws.qvel[index],
        episode.target_at(time) + flaws.target_pos[index],
        episode.target_vel + flaws.target_vel[index],
    )


def kick_size(cell: Cell) -> float:
    """The state noise of one control step, in rad/s."""
    # The setting is for 10 ms. A random walk grows with the square root of time.
    return math.radians(cell.training.state_noise_deg_s) * math.sqrt(cell.control_step / 0.01)


def _toward_the_ends(key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
    """The cosine crowds the draws toward the ends of each range, where failures would hide."""
    return OVERREACH * jnp.cos(jnp.pi * jax.random.uniform(key, shape))


def _draw_flaws(cell: Cell, key: PRNGKeyArray) -> Flaws:
    (size_key, angle_key, noise_key), (sizes, noise) = jax.random.split(key, 3), flaw_shapes(cell)
    # The last number is a direction, which has no ends.
    angle = jax.random.uniform(angle_key, minval=-1)
    draw = _toward_the_ends(size_key, sizes).at[-1].set(angle)
    return make_flaws(cell, draw, jax.random.normal(noise_key, noise))


def _clock(cell: Cell, index: Array, idle: Int[ArrayLike, ""]) -> Array:
    return jnp.maximum(index - idle, 0) * cell.control_step


def describe(
    cell: Cell,
    arm: Arm,
    episode: Episode,
    trajectory: Trajectory,
    fused: bool = False,
    remat: bool = False,
    idle: Int[ArrayLike, ""] = 0,
    wall: Wall | None = None,
) -> Attempt:
    """Adds the geometry of every row, in one batch outside the scan."""

    def geometry(qpos: Array, qvel: Array, seat: Array) -> tuple[Tip, Depths]:
        frames = joint_frames(arm.chain, qpos)
        tip = tip_state(arm.chain, frames, qvel)
        return tip, body_depths(cell, arm, frames, tip, seat)

    qpos, qvel = trajectory.qpos, trajectory.qvel
    seat = episode.target_at(_clock(cell, jnp.arange(len(qpos)), idle)[:, None])
    if remat and not fused:  # all rows at once would keep thousands of floats for each
        tip, depths = jax.lax.map(jax.checkpoint(lambda row: geometry(*row)), (qpos, qvel, seat))
    else:
        tip, depths = jax.vmap(fuse(geometry) if fused else geometry)(qpos, qvel, seat)
    # The frames are for users' terms, and XLA drops them if none looks.
    frames, wall = joint_frames(arm.chain, qpos), wall_profile(cell) if wall is None else wall
    return Attempt(cell, arm, episode, trajectory, frames, tip, seat, depths, wall)
