"""One try at the insertion through MJX, with everything that a loss term may look at."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from mjx_insert.cell.arm import Arm, load_arm
from mjx_insert.cell.episodes import Episode, draw_size, make_episode
from mjx_insert.cell.scene import training_model
from mjx_insert.cell.schema import Cell
from mjx_insert.codegen.fusion import fuse
from mjx_insert.kinematics import Tip, joint_frames, tip_state
from mjx_insert.physics._mjx import mjx
from mjx_insert.physics.engines import Choice, Engine, choose_engine
from mjx_insert.physics.rollout import Noise, Trajectory, rollout
from mjx_insert.task.clearance import Depths, body_depths

MAX_PHYSICS_STEP = 0.0125  # s: a longer control step is split, to stay true to the real motion
# Training reaches a little past the cell's ranges, so that their corners are not its edge.
OVERREACH = 1.05
REMAT_ABOVE = 50_000  # physics steps in one update


@dataclass(frozen=True, eq=False)
class Task:
    """A cell, ready for JAX."""

    cell: Cell
    arm: Arm
    model: mjx.Model
    substeps: int
    choice: Choice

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


def make_task(cell: Cell, engine: Engine = "mjx") -> Task:
    """Builds the models that training needs."""
    substeps = math.ceil(cell.control_step / MAX_PHYSICS_STEP - 1e-9)
    host_model = training_model(cell, cell.control_step / substeps)
    # MJX would choose a device of process 0, which no other process can read.
    model = mjx.put_model(host_model, impl="jax", device=jax.local_devices()[0])
    return Task(cell, load_arm(cell), model, substeps, choose_engine(model, engine))


def run_attempt(task: Task, controller: Callable[..., Array], key: PRNGKeyArray) -> Attempt:
    """Draws a start, and runs the controller from it under state noise."""
    cell, (start_key, noise_key) = task.cell, jax.random.split(key)
    # The cosine crowds the draws toward the ends of each range, where failures would hide.
    draw = OVERREACH * jnp.cos(jnp.pi * jax.random.uniform(start_key, (draw_size(cell),)))
    episode = make_episode(cell, draw)

    def policy(qpos: Array, qvel: Array, index: Array) -> Array:
        time = index * cell.control_step
        return controller(qpos, qvel, episode.target_at(time), episode.target_vel, time)

    # The setting is for 10 ms. A random walk grows with the square root of time.
    kick = math.radians(cell.training.state_noise_deg_s) * math.sqrt(cell.control_step / 0.01)
    remat = cell.training.batch * cell.motion.steps * task.substeps > REMAT_ABOVE
    trajectory = rollout(
        task.model,
        policy,
        episode.qpos,
        jnp.zeros_like(episode.qpos),
        cell.motion.steps,
        noise=Noise(noise_key, qvel=kick),
        substeps=task.substeps,
        scheme="leapfrog",
        remat=remat,
        engine=task.choice.engine,
        adjoint="inverse",
    )
    return describe(cell, task.arm, episode, trajectory, task.fused, remat)


def describe(
    cell: Cell,
    arm: Arm,
    episode: Episode,
    trajectory: Trajectory,
    fused: bool = False,
    remat: bool = False,
) -> Attempt:
    """Adds the geometry of every row, in one batch outside the scan."""

    def geometry(qpos: Array, qvel: Array, seat: Array) -> tuple[Tip, Depths]:
        frames = joint_frames(arm.chain, qpos)
        tip = tip_state(arm.chain, frames, qvel)
        return tip, body_depths(cell, arm, frames, tip, seat)

    qpos, qvel = trajectory.qpos, trajectory.qvel
    seat = episode.target_at(jnp.arange(len(qpos))[:, None] * cell.control_step)
    if remat and not fused:  # all rows at once would keep thousands of floats for each
        tip, depths = jax.lax.map(jax.checkpoint(lambda row: geometry(*row)), (qpos, qvel, seat))
    else:
        tip, depths = jax.vmap(fuse(geometry) if fused else geometry)(qpos, qvel, seat)
    # The frames are for users' terms, and XLA drops them if none looks.
    return Attempt(cell, arm, episode, trajectory, joint_frames(arm.chain, qpos), tip, seat, depths)
