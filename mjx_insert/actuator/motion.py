"""Replays a log's telemetry through a model, with nothing measured of the motion fed back."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from mjx_insert.actuator.dataset import Dataset
from mjx_insert.actuator.robots import simulator
from mjx_insert.codegen.fusion import fuse
from mjx_insert.motors.drive import Motor, joint_torque, raw_inputs, remember
from mjx_insert.motors.model import ActuatorModel
from mjx_insert.physics import dynamics
from mjx_insert.physics._mjx import mjx
from mjx_insert.physics.engines import Engine, choose_engine
from mjx_insert.physics.rollout import rollout

TOP_SPEED = 10.0  # standard deviations of the logged speeds


class ReplayState(NamedTuple):
    """A simulated arm at a frame of a log."""

    frame: Int[Array, ""]
    qpos: Float[Array, " joints"]
    qvel: Float[Array, " joints"]
    past: Float[Array, "FRAMES joints inputs"]
    """The inputs up to the frame before."""


Replay = Callable[[Motor, Dataset, ReplayState, int], tuple[Array, ReplayState]]
"""Gives the positions after each of a number of steps, and where that leaves the arm."""


def measured_start(frames: Dataset, index: Int[Array, ""]) -> ReplayState:
    """The arm as it was logged."""
    past = jnp.roll(recent := frames.recent(index), 1, 0)
    return ReplayState(index, frames.qpos[index], recent[-1, :, 1], past)


def make_replay(model: ActuatorModel, engine: Engine) -> Replay:
    """The replay for a model's robot and channels. Raises `EngineError` if it cannot be had."""
    robot = mjx.put_model(simulator(model.robot, model.step, model.source), impl="jax")
    engine = choose_engine(robot, engine).engine

    def load(qpos: Array, qvel: Array) -> Array:
        return dynamics.unbalanced_force(robot, qpos, qvel, *[jnp.zeros(robot.nv)] * 2)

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
                felt = (fuse(load) if engine == "fused" else load)(*state)
            past = remember(past, raw_inputs(model.source, now, qpos, qvel, felt))
            excess = qvel - jnp.clip(qvel, -top_speed, top_speed)
            brake = (motor.scales.inertia + drive.armature) * excess / model.step
            return joint_torque(motor, model.heads, model.step, past) - brake, past

        # This takes the damping at the mean of the old and new speed: stable, and second order.
        armature = drive.armature + model.step / 2 * drive.viscous
        run = functools.partial(rollout, scheme="leapfrog", engine=engine, adjoint="inverse")
        arm = robot.replace(dof_armature=armature, dof_damping=drive.viscous)
        path = run(arm, policy, start.qpos, start.qvel, steps, policy_state=start.past)
        end = ReplayState(start.frame + steps, path.qpos[-1], path.qvel[-1], path.policy_state)
        return path.qpos[1:], end

    return replay
