"""One closed-loop episode in JAX, with everything that a loss term may look at."""

import functools
from dataclasses import dataclass, field
from typing import cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from mjx_insert.cell.episodes import Episode
from mjx_insert.cell.scene import Wall
from mjx_insert.cell.schema import Cell
from mjx_insert.cell.workcell import Workcell
from mjx_insert.control.memory import initial_memory
from mjx_insert.control.observation import Observation
from mjx_insert.control.policy import Policy, act
from mjx_insert.geometry.kinematics import Tip, joint_frames, tip_state
from mjx_insert.insertion.clearance import Depths, body_depths
from mjx_insert.insertion.contacts import stiffness_at
from mjx_insert.insertion.task import InsertionTask, draw_episode, roll_out
from mjx_insert.physics.rollout import Noise, Trajectory
from mjx_insert.plant.closed_loop import LoopState, at_rest, control
from mjx_insert.plant.disturbances import Disturbances
from mjx_insert.robot.arm import Arm


@dataclass(frozen=True, eq=False)
class Attempt:
    """One episode as a loss term sees it, in SI units. It has `steps + 1` rows of state."""

    cell: Cell
    arm: Arm
    episode: Episode
    trajectory: Trajectory
    """Its `ctrl` is the command that acts in each step, after the delay."""
    frames: Float[Array, "rows joints 4 4"]
    """The pose of each joint's frame."""
    tip: Tip
    seat: Float[Array, "rows 3"]
    depths: Depths
    wall: Wall
    workcell: Workcell = field(default=cast(Workcell, None))
    """The cell in SI units. It may be left out of an attempt that no built-in term will see."""

    @property
    def contact_force(self) -> Float[Array, "samples 3"]:
        """The socket's force on the bottle at each physics step, in `training.contact`."""
        kept = self.trajectory.kept
        return jnp.zeros((1, 3)) if kept is None else kept.reshape(-1, 3)


def run_attempt(
    task: InsertionTask,
    policy: Policy,
    key: PRNGKeyArray,
    idle: Int[ArrayLike, ""] = 0,
    progress: Float[ArrayLike, ""] = 1.0,
    given: tuple[Episode, Disturbances] | None = None,
) -> Attempt:
    """Draws a start and its disturbances, unless `given`, and runs the policy under state noise.

    For the first `idle` steps, time stands still. That shortens the episode with no new compile.
    Contact grows stiffer as the `progress` of training goes from 0 to 1.
    """
    workcell, shape = task.workcell, (task.workcell.steps, len(task.workcell.home))
    episode, disturbances, noise_key = draw_episode(workcell, key)
    episode, disturbances = jax.tree.map(jnp.asarray, given or (episode, disturbances))
    running, command_noise = jnp.arange(workcell.steps) >= idle, jnp.zeros(shape)
    if workcell.imperfections.delay_steps:
        # A network that relies too much on its own last commands goes unstable.
        size = task.cell.training.command_noise * task.arm.torque_limit
        command_noise = size * jax.random.normal(jax.random.fold_in(key, 3), shape)

    def step(qpos: Array, qvel: Array, index: Array, state: LoopState) -> tuple[Array, LoopState]:
        time = _clock(workcell, index, idle)
        truth = Observation(qpos, qvel, episode.target_at(time), episode.target_vel, time)
        noise = command_noise[index]
        controller = functools.partial(act, policy, transform=task.compiled, command_noise=noise)
        result = control(workcell, disturbances, controller, state, truth, index)
        if not isinstance(idle, int) or idle:
            result = jax.tree.map(lambda leaf: leaf * running[index], result)
        return result

    trajectory = roll_out(
        *(task, episode, disturbances, idle * workcell.control_step, stiffness_at(progress)),
        policy=step,
        qpos=episode.qpos,
        qvel=jnp.zeros(shape[1]),
        steps=workcell.steps,
        policy_state=LoopState(initial_memory(policy.config), at_rest(workcell)),
        stack_policy_state=True,
        noise=Noise(noise_key, qvel=jnp.outer(running, jnp.full(shape[1], workcell.state_noise))),
        remat=task.remat,
    )
    commands = trajectory.policy_state.actuation.acting
    return describe(task, episode, trajectory._replace(ctrl=commands, policy_state=None), idle)


def describe(
    task: InsertionTask, episode: Episode, trajectory: Trajectory, idle: Int[ArrayLike, ""] = 0
) -> Attempt:
    """Adds the geometry of every row, in one batch outside the scan."""
    workcell, arm = task.workcell, task.arm

    def geometry(qpos: Array, qvel: Array, seat: Array) -> tuple[Tip, Depths]:
        frames = joint_frames(arm.chain, qpos)
        tip = tip_state(arm.chain, frames, qvel)
        return tip, body_depths(workcell, frames, tip, seat)

    qpos, qvel = trajectory.qpos, trajectory.qvel
    seat = episode.target_at(_clock(workcell, jnp.arange(len(qpos)), idle)[:, None])
    if task.remat and not task.fused:  # all rows at once would keep thousands of floats for each
        tip, depths = jax.lax.map(jax.checkpoint(lambda row: geometry(*row)), (qpos, qvel, seat))
    else:
        tip, depths = jax.vmap(task.compiled(geometry))(qpos, qvel, seat)
    # The frames are for users' terms, and XLA drops them if none looks.
    shapes = joint_frames(arm.chain, qpos), tip, seat, depths, task.wall
    return Attempt(task.cell, arm, episode, trajectory, *shapes, workcell)


def _clock(workcell: Workcell, index: Array, idle: Int[ArrayLike, ""]) -> Array:
    return jnp.maximum(index - idle, 0) * workcell.control_step
