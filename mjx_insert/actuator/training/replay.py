"""Open-loop replay of logged inputs through a model, with none of the measured motion fed back."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from mjx_insert.actuator.dataset import WINDOW, FrameSpec, MeasuredSegment, stack_channel
from mjx_insert.actuator.estimation.observers import segment_residuals
from mjx_insert.actuator.model.drive import (
    SIGNAL,
    VELOCITY,
    History,
    Motor,
    encode_frames,
    initial_history,
    joint_damping,
    joint_torque,
    raw_inputs,
    rotor_inertia,
    standardise,
)
from mjx_insert.actuator.model.fitted import ActuatorModel, ClassicalModel
from mjx_insert.actuator.model.network import (
    FRAMES,
    HeadOutputs,
    TorqueResiduals,
    sensing_heads,
    summarise,
)
from mjx_insert.actuator.model.table import TableTop
from mjx_insert.codegen.fuse.fusion import fuse
from mjx_insert.controller.config import AnyArray
from mjx_insert.physics.common import dynamics
from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.common.kinematics import ancestor_dofs, kinematics, point_jacobians
from mjx_insert.physics.engines import Engine, choose_engine
from mjx_insert.physics.rollout import rollout

# Speed beyond which a replay brakes a joint, in standard deviations of its logged speed. A margin
# of 3 rad/s is added.
_MAX_SPEED = 10.0
# Penetration depth in m over which the table's contact force is smoothed.
_TABLE_SOFTNESS = 0.002
_WINDOWS_PER_CALL = 64
_FRAMES_PER_CALL = 1024  # frames in each batch of the sensing heads


class Dataset(NamedTuple):
    """The frames of several segments in one set of arrays, from which replays take windows."""

    qpos: Float[AnyArray, "frames joints"]
    """Logged positions, in rad."""
    inputs: Float[AnyArray, "frames joints inputs"]
    """The `raw_inputs` of each logged frame."""
    channels: dict[str, Float[AnyArray, "frames joints"]]
    """The channels that a replay feeds to the model."""
    segment_start: Int[AnyArray, " frames"]
    """Index of the first frame of each frame's segment."""
    remaining: Int[AnyArray, " frames"]
    """Number of frames that follow each frame in its segment."""
    residuals: TorqueResiduals | None
    """Inputs of the sensing heads for each frame, if the model has such heads."""
    labels: dict[str, Float[AnyArray, "frames ..."]]
    """The labels "force", "contact" and "healthy" that the heads learn from. NaN is no label."""

    def recent_rows(self, frame: Int[Array, ""]) -> Int[Array, " FRAMES"]:
        """Return the indices of the `FRAMES` rows that end at `frame`.

        Rows before the start of the frame's segment are replaced by the segment's first row.
        """
        return jnp.maximum(frame + np.arange(1 - FRAMES, 1), self.segment_start[frame])


class ReplayState(NamedTuple):
    """The state of a simulated arm at a frame of a dataset."""

    frame: Int[Array, ""]
    """Index of the frame."""
    qpos: Float[Array, " joints"]
    """Positions of the joints, in rad."""
    qvel: Float[Array, " joints"]
    """Speeds of the joints, in rad/s."""
    history: History
    """The model's history up to the frame before."""


Replay = Callable[[Motor, Dataset, ReplayState, int], tuple[Array, ReplayState]]
"""A function `(motor, dataset, start, steps)` that returns the joint positions in rad after each
step, and the final state."""


def make_dataset(
    model: ActuatorModel, parts: list[MeasuredSegment], trained_heads: list[str] | None = None
) -> Dataset:
    """Concatenate segments into a `Dataset`, with labels for `trained_heads`, or for all heads."""
    residuals = None
    if model.network_senses:
        observer = model.observers["friction"]
        by_part = [segment_residuals(observer, model.motor.scales, part) for part in parts]
        residuals = jax.tree.map(lambda *rows: np.concatenate(rows, dtype=np.float32), *by_part)
    heads = model.network_senses if trained_heads is None else trained_heads
    labels: dict[str, AnyArray] = {}
    if "force" in heads:
        labels["force"] = stack_channel(parts, "force")
        labels["contact"] = stack_channel(parts, "contact")[:, 0]
    if "condition" in heads:
        labels["healthy"] = stack_channel(parts, "healthy")
    lengths = np.array([part.frames for part in parts])
    ends = np.cumsum(lengths)
    return Dataset(
        qpos=stack_channel(parts, "position"),
        inputs=np.concatenate([part.inputs for part in parts]),
        channels={name: stack_channel(parts, name) for name in model.channels},
        segment_start=np.repeat(ends - lengths, lengths).astype(np.int32),
        remaining=(np.repeat(ends, lengths) - np.arange(ends[-1]) - 1).astype(np.int32),
        residuals=residuals,
        labels=labels,
    )


def window_starts(dataset: Dataset, steps: int, max_windows: int) -> Int[np.ndarray, " windows"]:
    """Return up to `max_windows` evenly spread frames with `steps` more in their segment."""
    starts = np.flatnonzero(np.asarray(dataset.remaining) >= steps)
    return starts[np.linspace(0, len(starts) - 1, min(max_windows, len(starts))).astype(int)]


def logged_state(motor: Motor, dataset: Dataset, frame: Int[Array, ""]) -> ReplayState:
    """Return the state of the arm as it was logged at a frame."""
    # The history ends at the frame before. Its oldest row drops out in the first step.
    rows = jnp.roll(dataset.recent_rows(frame), 1)
    qpos = jnp.asarray(dataset.qpos)[frame]
    inputs = jnp.asarray(dataset.inputs)
    commands = dataset.channels["goal"][rows] if motor.drive.servo else inputs[rows, :, SIGNAL]
    history = initial_history(motor.drive, inputs[rows], commands, qpos)
    return ReplayState(frame, qpos, inputs[frame, :, VELOCITY], history)


def make_replay(model: ActuatorModel, engine: Engine) -> Replay:
    """Return the differentiable replay for a model's robot and channels. It takes any `Motor`.

    Raises:
        EngineError: If the engine cannot simulate the robot on this machine.
    """
    robot = mjx.put_model(FrameSpec.of(model).mujoco_model(), impl="jax")
    engine = choose_engine(robot, engine).engine

    def compiled(function: Callable) -> Callable:
        return fuse(function) if engine == "fused" else function

    def gravity_and_coriolis(qpos: Array, qvel: Array) -> Array:
        zeros = jnp.zeros(robot.nv)
        return dynamics.force_residual(robot, qpos, qvel, zeros, zeros)

    def flange_height(qpos: Array) -> tuple[Array, Array]:
        """Return the flange's height in m, and its gradient with respect to `qpos`."""
        tree = kinematics(robot, qpos, 0 * qpos)
        body = robot.site_bodyid[0]
        point = tree.bodies.position[body] + tree.bodies.rotation[body] @ robot.site_pos[0]
        jacobians = point_jacobians(robot, tree, point[None], ancestor_dofs(robot)[[body]])
        return point[2], jacobians[0, 2]

    def table_torque(table: TableTop, qpos: Array) -> Array:
        """Return the joint torques of the table's contact force, linearised about `qpos`."""
        pose = jax.lax.stop_gradient(qpos)
        height, gradient = compiled(flange_height)(pose)
        depth = table.height - height - gradient @ (qpos - pose)
        softened = jax.nn.softplus(depth / _TABLE_SOFTNESS)
        return gradient * table.stiffness * _TABLE_SOFTNESS * softened

    def replay(
        motor: Motor, dataset: Dataset, start: ReplayState, steps: int
    ) -> tuple[Array, ReplayState]:
        drive = motor.drive
        rows = jnp.minimum(start.frame + jnp.arange(steps), len(dataset.qpos) - 1)
        window = {name: values[rows] for name, values in dataset.channels.items()}
        # A poor model would spin the arm up until the numbers overflow.
        max_speed = _MAX_SPEED * motor.scales.spread[:, VELOCITY] + 3

        def policy(
            qpos: Array, qvel: Array, index: Array, history: History
        ) -> tuple[Array, History]:
            channels = {name: values[index] for name, values in window.items()}
            load = 0 * qvel
            if model.source != "command":
                # The load is only an input to friction and the network, so its gradient is not
                # worth its cost.
                load = compiled(gravity_and_coriolis)(*jax.lax.stop_gradient((qpos, qvel)))
            external = table_torque(motor.table, qpos) if motor.table else 0.0
            inputs = raw_inputs(model.source, channels, qpos, qvel, load + external)
            encoded = encode_frames(motor, model.heads, history, inputs) if motor.weights else None
            torque, history = joint_torque(
                motor, model.step, history, inputs, channels, qpos, encoded
            )
            overspeed = qvel - jnp.clip(qvel, -max_speed, max_speed)
            brake = (motor.scales.inertia + drive.armature) * overspeed / model.step
            return torque + external - brake, history

        arm = robot.replace(
            dof_armature=rotor_inertia(drive, model.step), dof_damping=joint_damping(drive)
        )
        path = rollout(
            arm,
            policy,
            start.qpos,
            start.qvel,
            steps,
            policy_state=start.history,
            scheme="leapfrog",
            engine=engine,
            adjoint="inverse",
        )
        end = ReplayState(start.frame + steps, path.qpos[-1], path.qvel[-1], path.policy_state)
        return path.qpos[1:], end

    return replay


def heads_at_frame(
    motor: Motor, heads: int, dataset: Dataset, frame: Int[Array, ""], noise: ArrayLike = 0.0
) -> HeadOutputs:
    """Return the sensing heads' outputs at a logged frame, as `Stream` computes them.

    `noise` is added to the standardised inputs.
    """
    assert motor.weights is not None
    frames = standardise(motor.scales, dataset.inputs[dataset.recent_rows(frame)]) + noise
    residuals = jax.tree.map(lambda rows: rows[frame], dataset.residuals)
    summary = summarise(motor.weights, heads, frames)
    return sensing_heads(motor.weights, summary, frames, residuals)


def baseline_motor(model: ActuatorModel, baseline: ClassicalModel) -> Motor:
    """Return a baseline with a network of zeros, so that it shares the model's compiled replay."""
    zero_weights = jax.tree.map(np.zeros_like, model.motor.weights)
    return Motor(baseline.drive, model.motor.scales, zero_weights, baseline.table)


class Predictor:
    """Jitted, batched replays and sensing heads for one model's structure, with any weights.

    Raises:
        EngineError: If the engine cannot simulate the robot on this machine.
    """

    def __init__(self, model: ActuatorModel, engine: Engine = "auto") -> None:
        replay = make_replay(model, engine)

        def advance(
            motor: Motor, dataset: Dataset, start: ReplayState
        ) -> tuple[Array, ReplayState]:
            return replay(motor, dataset, start, WINDOW)

        def read_heads(motor: Motor, dataset: Dataset, frame: Array) -> HeadOutputs:
            return heads_at_frame(motor, model.heads, dataset, frame)

        jit = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 1})
        in_axes = (None, None, 0)
        self._start = jit(jax.vmap(logged_state, in_axes))
        self._advance = jit(jax.vmap(advance, in_axes))
        self._read_heads = jit(jax.vmap(read_heads, in_axes))

    @jax.default_matmul_precision("highest")
    def positions(
        self, motor: Motor, dataset: Dataset, starts: np.ndarray, steps: int
    ) -> Float[np.ndarray, "windows steps joints"]:
        """Return the simulated positions in rad after each step, from each frame in `starts`.

        `steps` must be a multiple of `WINDOW`.
        """
        batches = []
        for batch in _equal_batches(starts, _WINDOWS_PER_CALL):
            state = self._start(motor, dataset, batch)
            pieces = []
            for _ in range(steps // WINDOW):
                qpos, state = self._advance(motor, dataset, state)
                pieces.append(qpos)
            batches.append(np.concatenate(pieces, 1))
        return np.concatenate(batches)[: len(starts)]

    @jax.default_matmul_precision("highest")
    def heads(self, motor: Motor, dataset: Dataset) -> HeadOutputs:
        """Return the outputs of the sensing heads at every frame."""
        count = len(dataset.qpos)
        batches = _equal_batches(np.arange(count), _FRAMES_PER_CALL)
        outputs = [self._read_heads(motor, dataset, frames) for frames in batches]
        return jax.tree.map(lambda *rows: np.concatenate(rows)[:count], *outputs)

    def pose_error(
        self,
        motor: Motor,
        dataset: Dataset,
        steps: int = WINDOW,
        max_windows: int = _WINDOWS_PER_CALL,
    ) -> float | None:
        """Return the mean absolute joint error in degrees, or None if no window is that long."""
        starts = window_starts(dataset, steps, max_windows)
        if not len(starts):
            return None
        logged = np.asarray(dataset.qpos)[starts[:, None] + 1 + np.arange(steps)]
        errors = abs(self.positions(motor, dataset, starts, steps) - logged)
        # The error of a diverged simulation is capped at 180 degrees, to keep the mean finite.
        return float(np.degrees(np.fmin(errors, np.pi).mean()))


def _equal_batches(indices: np.ndarray, size: int) -> np.ndarray:
    """Split indices into rows of length `size`, so that every batch shares one compilation.

    The last row is padded with repeated indices.
    """
    return np.resize(indices.astype(np.int32), (math.ceil(len(indices) / size), size))
