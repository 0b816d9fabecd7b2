"""Replays a log's telemetry through a model, with nothing measured of the motion fed back."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from mjx_insert.actuator.dataset import Dataset
from mjx_insert.actuator.model.drive import (
    Motor,
    Past,
    Table,
    first_past,
    joint_damping,
    joint_torque,
    raw_inputs,
    read_frames,
    rotor_inertia,
)
from mjx_insert.actuator.model.model import ActuatorModel
from mjx_insert.actuator.robots import simulator
from mjx_insert.codegen.fuse.fusion import fuse
from mjx_insert.physics.common import dynamics
from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.common.kinematics import ancestor_dofs, kinematics, point_jacobians
from mjx_insert.physics.engines import Engine, choose_engine
from mjx_insert.physics.rollout import rollout

TOP_SPEED = 10.0  # standard deviations of the logged speeds
TABLE_SOFTNESS = 0.002  # m over which its push sets in


class ReplayState(NamedTuple):
    """A simulated arm at a frame of a log."""

    frame: Int[Array, ""]
    qpos: Float[Array, " joints"]
    qvel: Float[Array, " joints"]
    past: Past
    """Up to the frame before."""


Replay = Callable[[Motor, Dataset, ReplayState, int], tuple[Array, ReplayState]]
"""Gives the positions after each of a number of steps, and where that leaves the arm."""


def measured_start(motor: Motor, frames: Dataset, index: Int[Array, ""]) -> ReplayState:
    """The arm as it was logged."""
    rows, qpos = jnp.roll(frames.rows_to(index), 1), frames.qpos[index]
    commands = frames.channels["goal"][rows] if motor.drive.servo else frames.inputs[rows, :, 0]
    past = first_past(motor.drive, frames.inputs[rows], commands, qpos)
    return ReplayState(index, qpos, frames.inputs[index, :, 1], past)


def make_replay(model: ActuatorModel, engine: Engine) -> Replay:
    """The replay for a model's robot and channels. Raises `EngineError` if it cannot be had."""
    robot = mjx.put_model(simulator(model.robot, model.step, model.source), impl="jax")
    engine = choose_engine(robot, engine).engine

    compiled: Callable = fuse if engine == "fused" else lambda function: function

    def load(qpos: Array, qvel: Array) -> Array:
        return dynamics.force_residual(robot, qpos, qvel, *[jnp.zeros(robot.nv)] * 2)

    def flange_height(qpos: Array) -> tuple[Array, Array]:
        """And its derivative."""
        located, body = kinematics(robot, qpos, 0 * qpos), robot.site_bodyid[0]
        point = located.bodies.position[body] + located.bodies.rotation[body] @ robot.site_pos[0]
        return point[2], point_jacobians(robot, located, point[None], ancestor_dofs(robot)[[body]])[
            0, 2
        ]

    def support(table: Table, qpos: Array) -> Array:
        """The torque of a table's push on the flange."""
        pose = jax.lax.stop_gradient(qpos)
        height, lever = compiled(flange_height)(pose)
        depth = table.height - height - lever @ (qpos - pose)
        return lever * table.stiffness * TABLE_SOFTNESS * jax.nn.softplus(depth / TABLE_SOFTNESS)

    def replay(motor: Motor, frames: Dataset, start: ReplayState, steps: int) -> tuple:
        rows = jnp.minimum(start.frame + jnp.arange(steps), len(frames.qpos) - 1)
        channels, drive = {name: x[rows] for name, x in frames.channels.items()}, motor.drive

        # A poor model would spin the arm up until the numbers overflow.
        top_speed = TOP_SPEED * motor.scales.spread[:, 1] + 3

        def policy(qpos: Array, qvel: Array, index: Array, past: Array) -> tuple[Array, Array]:
            now, felt = {name: values[index] for name, values in channels.items()}, 0 * qvel
            if model.source != "command":
                # It only tells friction what to hold, so its gradient is not worth its cost.
                state = jax.lax.stop_gradient((qpos, qvel))
                felt = compiled(load)(*state)
            outside = support(drive.table, qpos) if drive.table else 0.0
            inputs = raw_inputs(model.source, now, qpos, qvel, felt + outside)
            read = read_frames(motor, model.heads, past, inputs) if motor.weights else None
            torque, past = joint_torque(motor, model.step, past, inputs, now, qpos, read)
            excess = qvel - jnp.clip(qvel, -top_speed, top_speed)
            brake = (motor.scales.inertia + drive.armature) * excess / model.step
            return torque + outside - brake, past

        run = functools.partial(rollout, scheme="leapfrog", engine=engine, adjoint="inverse")
        arm = robot.replace(
            dof_armature=rotor_inertia(drive, model.step), dof_damping=joint_damping(drive)
        )
        path = run(arm, policy, start.qpos, start.qvel, steps, policy_state=start.past)
        end = ReplayState(start.frame + steps, path.qpos[-1], path.qvel[-1], path.policy_state)
        return path.qpos[1:], end

    return replay
