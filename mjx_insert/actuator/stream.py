"""A model that takes one measured frame at a time, in NumPy."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.actuator import observers
from mjx_insert.actuator.preparation import File
from mjx_insert.actuator.rigid import Mechanics
from mjx_insert.actuator.robots import simulator
from mjx_insert.errors import InputError
from mjx_insert.motors.drive import joint_torque, raw_inputs, remember, standardise
from mjx_insert.motors.model import ActuatorModel, load_model
from mjx_insert.motors.network import FRAMES, sensing_heads, sigmoid, summarise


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
    """Call it once every `model.step` seconds, and `reset` it after any gap."""

    def __init__(self, model: ActuatorModel | File) -> None:
        self.model = model = model if isinstance(model, ActuatorModel) else load_model(model)
        robot = simulator(model.robot, model.step, model.source)
        self._mechanics = Mechanics(robot, model.source == "command")
        self._names = ("position", "velocity", *model.channels)
        self.reset()

    def reset(self) -> None:
        """Forgets the frames so far."""
        self._past: Any = None
        self._means: Any = 0.0

    def __call__(self, position: Any, velocity: Any, **channels: Any) -> Reading:
        """Takes a value for each joint, of each of `model.channels`, in the units of its logs.

        Raises:
            InputError: for a frame that is not whole. The stream then stays as it was.
        """
        model, motor = self.model, self.model.motor
        qpos, qvel, *rest = self._checked(channels | {"position": position, "velocity": velocity})
        qacc = 0 * qvel if self._past is None else (qvel - self._past[-1, :, 1]) / model.step
        rigid = self._mechanics.frame(qpos, qvel, qacc)
        read = dict(zip(model.channels, rest, strict=True))
        now = raw_inputs(model.source, read, qpos, qvel, rigid.load)
        past = np.stack([now] * FRAMES) if self._past is None else remember(self._past, now)
        self._past, frames = past, standardise(motor.scales, past)
        assert motor.weights is not None
        summary = summarise(motor.weights, model.heads, frames)
        torque = joint_torque(motor, model.heads, model.step, past, (frames, summary))
        torque -= motor.drive.viscous * qvel
        if not model.senses:
            return Reading(torque)
        leverage, drive = (
            observers.leverage_of(motor.scales, rigid.jacobian),
            model.observers["friction"],
        )
        newest = observers.filter_inputs(drive, motor.scales, rigid, now[:, 0], leverage)
        self._means = self._means + observers.RATES * (newest - self._means)
        residuals = observers.residuals_of(leverage, self._means)
        force, logit, healthy = sensing_heads(motor.weights, summary, frames, residuals)
        health = sigmoid(healthy) if "condition" in model.senses else None
        if "force" not in model.senses:
            return Reading(torque, health=health)
        contact = float(sigmoid(logit))
        return Reading(torque, motor.scales.force * contact * force, contact, health)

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
