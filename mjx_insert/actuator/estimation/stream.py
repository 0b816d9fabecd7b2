"""A model that takes one measured frame at a time, in NumPy."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.actuator.estimation import observers
from mjx_insert.actuator.estimation.features import FilterState, next_features
from mjx_insert.actuator.estimation.payload import Payload, carrying
from mjx_insert.actuator.identification.rigid import Mechanics, Rigid
from mjx_insert.actuator.model.drive import (
    first_past,
    joint_damping,
    joint_torque,
    raw_inputs,
    read_frames,
)
from mjx_insert.actuator.model.model import ActuatorModel, load_model
from mjx_insert.actuator.model.network import FRAMES, History, sensing_heads, sigmoid
from mjx_insert.actuator.model.sensor import estimate
from mjx_insert.actuator.preparation import File
from mjx_insert.actuator.robots import simulator
from mjx_insert.errors import InputError


class Reading(NamedTuple):
    """What the heads make of a frame. One that is off gives None."""

    torque: Float[np.ndarray, " joints"]
    """What moves the links and the rotors, after friction, in N m."""
    force: Float[np.ndarray, "3"] | None = None
    """On the flange, in N and in the base frame."""
    contact: float | None = None
    """The probability of one."""
    health: Float[np.ndarray, " joints"] | None = None
    """The probability that each joint is healthy."""


class Stream:
    """Call it once every `model.step` seconds, and `reset` it after any gap.

    `payload` is as for `carry`.
    """

    def __init__(self, model: ActuatorModel | File, payload: Payload = None) -> None:
        self.model = model if isinstance(model, ActuatorModel) else load_model(model)
        self._names = ("position", "velocity", *self.model.channels)
        self.carry(payload)
        self.reset()

    def carry(self, payload: Payload) -> None:
        """Sets what the arm carries from now on, beyond what it did in the fit's logs.

        It is a mass in kg, alone or with its centre's x, y and z in the flange's frame, in m.
        """
        model = carrying(self.model, payload)
        self._motor = model.motor
        robot = simulator(model.robot, model.step, model.source)
        self._mechanics = Mechanics(robot, model.source == "command")

    def reset(self) -> None:
        """Forgets the frames so far."""
        self._past: Any = None
        self._means: Any = 0.0
        self._filters: FilterState | None = None

    def __call__(self, position: Any, velocity: Any, **channels: Any) -> Reading:
        """Takes a value for each joint, of each of `model.channels`, in the units of its logs.

        If `model.set_points`, the goal is the set point that is due one step later.

        Raises:
            InputError: for a frame that is not whole. The stream then stays as it was.
        """
        model, motor = self.model, self._motor
        qpos, qvel, *rest = self._checked(channels | {"position": position, "velocity": velocity})
        qacc = 0 * qvel if self._past is None else (qvel - self._past[-1, :, 1]) / model.step
        rigid = self._mechanics.frame(qpos, qvel, qacc)
        read = dict(zip(model.channels, rest, strict=True))
        now = raw_inputs(model.source, read, qpos, qvel, rigid.load)
        if self._past is None:
            commands = np.stack([read[model.source]] * FRAMES)
            self._past = first_past(motor.drive, np.stack([now] * FRAMES), commands, qpos)
        seen = read_frames(motor, model.heads, self._past, now)
        torque, self._past = joint_torque(motor, model.step, self._past, now, read, qpos, seen)
        reading = Reading(torque - joint_damping(motor.drive) * qvel)
        if model.network_senses:
            reading = self._with_heads(reading, rigid, now[:, 0], *seen)
        if not model.sensor:
            return reading
        measured = qpos, rigid, now[:, 0], read.get("temperature")
        features, self._filters = next_features(model.sensor, model.step, self._filters, *measured)
        force, logit, *_ = estimate(model.sensor, features, rigid.jacobian)
        return reading._replace(force=(contact := float(sigmoid(logit))) * force, contact=contact)

    def _with_heads(
        self, reading: Reading, rigid: Rigid, signal: np.ndarray, frames: History, summary: Any
    ) -> Reading:
        (_, scales, weights), drive = self.model.motor, self.model.observers["friction"]
        assert weights is not None
        leverage = observers.leverage_of(scales, rigid.jacobian)
        newest = observers.filter_inputs(drive, scales, rigid, signal, leverage)
        self._means = self._means + observers.RATES * (newest - self._means)
        residuals = observers.residuals_of(leverage, self._means)
        force, logit, healthy = sensing_heads(weights, summary, frames, residuals)
        if "condition" in self.model.senses:
            reading = reading._replace(health=sigmoid(healthy))
        if "force" not in self.model.network_senses:
            return reading
        contact = float(sigmoid(logit))
        return reading._replace(force=scales.force * contact * force, contact=contact)

    def _checked(self, given: dict[str, Any]) -> np.ndarray:
        joints = len(self.model.motor.drive.gain)
        try:
            values = np.array([given[name] for name in self._names], float)
            if values.shape[1:] == (joints,) and np.isfinite(values).all():
                return values
        except (KeyError, ValueError, TypeError):
            pass
        names = ", ".join(self._names)
        raise InputError(f"A frame needs {joints} finite numbers for each of: {names}.")
