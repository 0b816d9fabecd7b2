"""One closed-loop episode in JAX, with everything that a loss term may look at."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from mjx_insert.cell.episodes import Episode
from mjx_insert.cell.file.schema import Cell
from mjx_insert.cell.randomization import Disturbances
from mjx_insert.cell.scene.models import servo_inertia
from mjx_insert.cell.scene.socket import Wall, wall_profile
from mjx_insert.cell.workcell import Workcell
from mjx_insert.codegen.fuse.fusion import elementwise
from mjx_insert.controller.features import Observation
from mjx_insert.controller.mlp import Layer, activate, forward
from mjx_insert.controller.policy import Policy, act, initial_memory
from mjx_insert.geometry.kinematics import (
    Tip,
    forward_kinematics,
    gravity_torque,
    tip_state,
    tool_heading,
    yaw_error,
)
from mjx_insert.insertion.plant.closed_loop import LoopState, at_rest, control
from mjx_insert.insertion.plant.contacts import stiffness_at
from mjx_insert.insertion.plant.forces import Kept
from mjx_insert.insertion.task.clearance import Depths, body_depths
from mjx_insert.insertion.task.sampling import HardCases, draw_episode
from mjx_insert.insertion.task.task import InsertionTask, roll_out
from mjx_insert.physics.rollout import Noise, Trajectory
from mjx_insert.robot.arm import Arm

Start = tuple[Array, Array, LoopState]
"""The hinges' positions and speeds, and the state of the loop around them."""


@dataclass(frozen=True, eq=False)
class Attempt:
    """One episode as a loss term sees it, in SI units: a row at the start and after each step."""

    cell: Cell
    arm: Arm
    episode: Episode
    trajectory: Trajectory
    """Of the links. Its `ctrl` is the torque in each step: the delayed command, or the servo's."""
    frames: Float[Array, "rows joints 4 4"]
    """The pose of each joint's frame."""
    tip: Tip
    seat: Float[Array, "rows 3"]
    depths: Depths
    wall: Wall
    workcell: Workcell = field(default=cast(Workcell, None))
    """The cell in SI units. It may be left out of an attempt that no built-in term will see."""
    seated: int = -1
    """The row at which the bottle is due in its seat. Without a cycle, it is the last."""
    step: Int[Any, " rows"] = 0
    """The control step of each row."""
    yaw_error: Float[Any, " rows"] = 0.0
    """In a cell whose socket arrives turned."""
    holding: Float[Any, "rows joints"] = 0.0
    """The torque that holds the arm up, in a cell with a servo."""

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
    hard: HardCases | None = None,
) -> Attempt:
    """Draws a start and its disturbances, unless `given`, and runs the policy under state noise.

    For the first `idle` steps, time stands still. That shortens an episode with no new compile,
    where `can_idle`. Contact grows stiffer as the `progress` of training goes from 0 to 1.
    """
    workcell, gears = task.workcell, task.workcell.gears
    episode, disturbances, noise_key = draw_episode(workcell, key, hard)
    episode, disturbances = jax.tree.map(jnp.asarray, given or (episode, disturbances))
    shape = workcell.cycle_steps, len(workcell.home)
    running, command_noise = jnp.arange(shape[0]) >= idle, jnp.zeros(shape)
    if workcell.delay[1] and not workcell.servo:
        # A network that relies too much on its own last commands goes unstable.
        size = workcell.training.command_noise * task.arm.torque_limit
        command_noise = size * jax.random.normal(jax.random.fold_in(noise_key, 2), shape)
    # Ahead of the scan, in which an uneven belt's quadrature would be slow.
    times = _clock(workcell, jnp.arange(shape[0] + 1), idle)
    seats = episode.target_at(times[:, None])
    belts = jnp.broadcast_to(episode.velocity_at(times[:, None]), seats.shape)

    # A fitted actuator's network is too large to write out.
    part = (lambda plant: plant) if workcell.actuator else functools.partial(elementwise, axes=0)

    def phase(
        layers: Sequence[Layer], first: int, last: int, start: Start
    ) -> tuple[Trajectory, Start]:
        def step(qpos: Array, qvel: Array, index: Array, state: LoopState) -> tuple[Array, Any]:
            index, links = first + index, (gears.at_links(qpos), gears.at_links(qvel))
            truth = Observation(
                *links, seats[index], belts[index], times[index], episode.target_yaw
            )
            own, noise = Policy(policy.config, layers), command_noise[index]
            controller = functools.partial(
                act, own, transform=task.compiled, command_noise=noise, network=_network
            )
            # The controller itself leaves room for the torque that holds the arm up.
            drive, _, state = control(
                workcell, disturbances, controller, state, truth, index, transform=part
            )
            if not isinstance(idle, int) or idle:
                return jax.tree.map(lambda leaf: leaf * running[index], (drive, state))
            return drive, state

        size = jnp.outer(
            running[first:last], gears.at_motors(np.full(shape[1], workcell.state_noise))
        )
        moved = roll_out(
            *(task, episode, disturbances, (idle - first) * workcell.control_step),
            stiffness_at(progress),
            policy=step,
            qpos=start[0],
            qvel=start[1],
            steps=last - first,
            policy_state=start[2],
            stack_policy_state=True,
            noise=Noise(jax.random.fold_in(noise_key, 1) if first else noise_key, qvel=size),
            remat=task.remat,
        )
        end = jax.tree.map(lambda rows: rows[-1], (moved.qpos, moved.qvel, moved.policy_state))
        return of_links(task, moved, moved.policy_state.actuation.acting), end

    actuation = at_rest(workcell, disturbances, episode.qpos, task.substeps, task.centered)
    loop = LoopState(initial_memory(policy.config), actuation)
    start = gears.at_motors(episode.qpos), jnp.zeros(gears.dofs), loop
    trajectory, end = phase(policy.layers, 0, workcell.held_steps, start)
    if workcell.cycle:
        # With no gradient between the two, a poor return cannot pull the bottle from its seat.
        back, _ = phase(
            policy.return_layers, workcell.held_steps, shape[0], jax.lax.stop_gradient(end)
        )
        trajectory = trajectory._replace(
            qpos=jnp.r_[trajectory.qpos, back.qpos[1:]],
            qvel=jnp.r_[trajectory.qvel, back.qvel[1:]],
            ctrl=jnp.r_[trajectory.ctrl, back.ctrl],
        )
    return describe(task, episode, trajectory, idle, seats)


def can_idle(workcell: Workcell) -> bool:
    """Whether all that the closed loop carries is zero at the start, and an episode has one end."""
    return not (workcell.servo or workcell.imperfections.delay or workcell.cycle)


def of_links(
    task: InsertionTask, moved: Trajectory, acting: Float[Array, "steps joints"]
) -> Trajectory:
    """What `roll_out` gave, as an `Attempt` holds it. `acting` are the commands of each step."""
    workcell, gears, kept = task.workcell, task.workcell.gears, moved.kept or Kept(None, None)
    if kept.servo is not None:
        added = servo_inertia(workcell, workcell.control_step / task.substeps)
        change = jnp.diff(moved.qvel @ gears.motors.T, axis=0)
        acting = kept.servo.mean(1) - added * change / workcell.control_step
    return Trajectory(
        gears.at_links(moved.qpos), gears.at_links(moved.qvel), acting, kept=kept.contact
    )


def describe(
    task: InsertionTask,
    episode: Episode,
    trajectory: Trajectory,
    idle: Int[ArrayLike, ""] = 0,
    seat: Float[Array, "rows 3"] | None = None,
) -> Attempt:
    """Adds the geometry of every row, in one batch outside the scan.

    A negative `idle` gives rows from the middle of an episode.
    """
    workcell, arm = task.workcell, task.arm

    def of_the_tool(qpos: Array, qvel: Array) -> tuple[Tip, Any, Any]:
        frames = forward_kinematics(arm.chain, qpos)
        heading = workcell.socket.yaw and tool_heading(arm.heading, frames)
        holding = workcell.servo and gravity_torque(arm.weights, frames)
        return tip_state(arm.chain, frames, qvel), heading, holding

    def depths_at(qpos: Array, qvel: Array, seat: Array, released: Array) -> Depths:
        frames = forward_kinematics(arm.chain, qpos)
        return body_depths(workcell, frames, tip_state(arm.chain, frames, qvel), seat, released)

    def geometry(
        qpos: Array, qvel: Array, seat: Array, released: Array
    ) -> tuple[Depths, Tip, Any, Any]:
        # A pose that is clear then has no cotangent, and the kernel skips its largest adjoint.
        depths = task.compiled(depths_at)(qpos, qvel, seat, released)
        depths = jax.tree.map(lambda depth: jnp.where(depth == 0, 0, depth), depths)
        return depths, *task.compiled(of_the_tool)(qpos, qvel)

    qpos, qvel, rows = trajectory.qpos, trajectory.qvel, np.arange(len(trajectory.qpos))
    if seat is None:
        seat = episode.target_at(_clock(workcell, rows, idle)[:, None])
    released = jnp.asarray(rows - idle > workcell.held_steps, float)
    columns = qpos, qvel, seat, released
    if task.remat and not task.fused:  # all rows at once would keep thousands of floats for each
        found = jax.lax.map(jax.checkpoint(lambda row: geometry(*row)), columns)
    else:
        found = jax.vmap(geometry)(*columns)
    depths, tip, heading, holding = found
    # The frames are for users' terms, and XLA drops them if none looks.
    shapes = forward_kinematics(arm.chain, qpos), tip, seat, depths, wall_profile(workcell.socket)
    return Attempt(
        *(workcell.cell, arm, episode, trajectory, *shapes, workcell),
        seated=workcell.steps if workcell.cycle and len(rows) > workcell.cycle_steps else -1,
        step=rows - idle,
        yaw_error=0.0 * rows
        if episode.target_yaw is None or heading is None
        else yaw_error(heading, episode.target_yaw),
        holding=0.0 if holding is None else holding,
    )


def _network(policy: Policy, inputs: Array, _time: Array) -> Array:
    return forward(policy.layers, inputs, elementwise(activate, 1))


def _clock(workcell: Workcell, index: ArrayLike, idle: Int[ArrayLike, ""]) -> Array:
    return jnp.maximum(jnp.subtract(index, idle), 0) * workcell.control_step
