"""Online estimation of torque, force and condition, from one measured frame at a time."""

import os
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from mjx_insert.actuator.dataset import FrameSpec
from mjx_insert.actuator.dynamics import InverseDynamics
from mjx_insert.actuator.estimation.features import FeatureFilters, next_features
from mjx_insert.actuator.estimation.observers import RunningMeans, next_residuals
from mjx_insert.actuator.estimation.payload import Payload, with_payload
from mjx_insert.actuator.model.drive import (
    SIGNAL,
    VELOCITY,
    EncodedFrames,
    History,
    encode_frames,
    initial_history,
    joint_damping,
    joint_torque,
    raw_inputs,
)
from mjx_insert.actuator.model.fitted import ActuatorModel, as_model
from mjx_insert.actuator.model.network import FRAMES, sensing_heads, sigmoid
from mjx_insert.actuator.model.sensor import estimate_force
from mjx_insert.errors import InputError


class StreamReading(NamedTuple):
    """A model's estimates for one frame. A quantity that the model does not estimate is None."""

    torque: Float[np.ndarray, " joints"]
    """Torque that moves the links and the rotors, after friction, in N m."""
    force: Float[np.ndarray, "3"] | None = None
    """External force on the flange, in N and in the base frame."""
    contact: float | None = None
    """Probability that something touches the arm."""
    health: Float[np.ndarray, " joints"] | None = None
    """Probability that each joint is healthy."""


class Stream:
    """A fitted model that runs on live measurements, in NumPy and C MuJoCo.

    Call it once every `model.step` seconds, and `reset` it after any gap.

    Args:
        model: A fitted model, or its folder or file.
        payload: The initial payload, as for `carry`.

    Raises:
        InputError: If the model cannot be read, or the payload is not valid.
    """

    def __init__(
        self, model: ActuatorModel | str | os.PathLike[str], payload: Payload = None
    ) -> None:
        self.model = as_model(model)
        self._channel_names = ("position", "velocity", *self.model.channels)
        self.carry(payload)
        self.reset()

    def carry(self, payload: Payload) -> None:
        """Set the payload, which is added to whatever the arm carried in the fit's logs.

        Args:
            payload: A mass in kg, alone or with its centre's x, y and z in the flange's frame, in
                m. None is no payload.

        Raises:
            InputError: If the payload is not valid.
        """
        loaded = with_payload(self.model, payload)
        self._motor = loaded.motor
        self._arm = FrameSpec.of(loaded).rigid_arm()

    def reset(self) -> None:
        """Forget all frames so far."""
        self._history: History | None = None
        self._residual_means: RunningMeans | float = 0.0
        self._filters: FeatureFilters | None = None

    def __call__(
        self, position: ArrayLike, velocity: ArrayLike, **channels: ArrayLike
    ) -> StreamReading:
        """Take in the next frame, and return the estimates for it.

        Args:
            position: The joints' positions, in rad.
            velocity: The joints' speeds, in rad/s.
            **channels: A value for each joint, for each of `model.channels`, in the units of the
                fit's logs. If `model.set_points`, the goal is the set point that is due one step
                later.

        Raises:
            InputError: If a value is missing or not finite. The stream's state is then unchanged.
        """
        model = self.model
        motor = self._motor
        qpos, qvel, *others = self._to_rows(channels | {"position": position, "velocity": velocity})
        values = dict(zip(model.channels, others, strict=True))
        history = self._history
        qacc = 0 * qvel if history is None else (qvel - history[-1, :, VELOCITY]) / model.step
        dynamics = self._arm.frame(qpos, qvel, qacc)
        inputs = np.asarray(raw_inputs(model.source, values, qpos, qvel, dynamics.load))
        if history is None:
            commands = np.stack([values[model.source]] * FRAMES)
            history = initial_history(motor.drive, np.stack([inputs] * FRAMES), commands, qpos)

        encoded = encode_frames(motor, model.heads, history, inputs)
        torque, self._history = joint_torque(
            motor, model.step, history, inputs, values, qpos, encoded
        )
        reading = StreamReading(torque - joint_damping(motor.drive) * qvel)
        signal = inputs[:, SIGNAL]
        if model.network_senses:
            reading = self._add_network_heads(reading, dynamics, signal, encoded)
        if model.sensor:
            temperature = values.get("temperature")
            features, self._filters = next_features(
                model.sensor, model.step, self._filters, qpos, dynamics, signal, temperature
            )
            estimate = estimate_force(model.sensor, features, dynamics.jacobian)
            contact = float(sigmoid(estimate.contact_logit))
            reading = reading._replace(force=np.asarray(contact * estimate.force), contact=contact)
        return reading

    def _add_network_heads(
        self,
        reading: StreamReading,
        dynamics: InverseDynamics,
        signal: np.ndarray,
        encoded: EncodedFrames,
    ) -> StreamReading:
        """Return the reading with the force and the condition that the network's heads give."""
        model = self.model
        scales = model.motor.scales
        assert model.motor.weights is not None
        residuals, self._residual_means = next_residuals(
            model.observers["friction"], scales, self._residual_means, dynamics, signal
        )
        heads = sensing_heads(model.motor.weights, encoded.summary, encoded.frames, residuals)
        if "condition" in model.network_senses:
            reading = reading._replace(health=np.asarray(sigmoid(heads.healthy_logit)))
        if "force" in model.network_senses:
            contact = float(sigmoid(heads.contact_logit))
            force = np.asarray(scales.force * contact * heads.force)
            reading = reading._replace(force=force, contact=contact)
        return reading

    def _to_rows(self, frame: Mapping[str, ArrayLike]) -> Float[np.ndarray, "channels joints"]:
        """Return a row for each channel, or raise InputError unless each is complete and finite."""
        joints = len(self.model.motor.drive.gain)
        try:
            rows = np.array([frame[name] for name in self._channel_names], float)
            if rows.shape[1:] == (joints,) and np.isfinite(rows).all():
                return rows
        except (KeyError, ValueError, TypeError):
            pass
        names = ", ".join(self._channel_names)
        raise InputError(f"A frame needs {joints} finite numbers for each of: {names}.")
