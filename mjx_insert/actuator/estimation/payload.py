"""A payload that the arm carries, beyond what it carried in the logs of the fit."""

import dataclasses
from collections.abc import Sequence

import mujoco
import numpy as np

from mjx_insert.actuator.model.drive import Motor
from mjx_insert.actuator.model.fitted import ActuatorModel
from mjx_insert.actuator.model.network import LayerWeights
from mjx_insert.actuator.robots import with_point_mass
from mjx_insert.errors import InputError

# The payload mass that halves the network's correction, as a fraction of the arm's mass.
_HALF_FADE_MASS = 0.01

Payload = float | Sequence[float] | None
"""A mass in kg, alone or with its centre's x, y and z in the flange's frame, in m."""


def with_payload(model: ActuatorModel, payload: Payload) -> ActuatorModel:
    """Return the model with a point mass on its flange, or unchanged if there is no payload.

    The network's torque correction is valid only for the loads that it was trained on, so it is
    scaled down as the payload grows.

    Raises:
        InputError: If the payload is not a plausible mass and centre.
    """
    try:
        values = np.array(() if payload is None else payload, float, ndmin=1)
    except (TypeError, ValueError):
        values = np.array([np.nan])
    if not values.size:
        return model
    mass = values[0]
    center = values[1:] if len(values) > 1 else np.zeros(3)
    if values.shape not in ((1,), (4,)) or not 0 <= mass <= 1000 or not (abs(center) <= 2).all():
        raise InputError(
            f"The payload is {payload!r}. Give a mass of 0 to 1,000 kg, alone or with its centre's "
            "x, y and z in the flange's frame, in metres and within 2 of it."
        )
    arm_mass = mujoco.MjModel.from_xml_string(model.robot).body_mass.sum()
    fraction = 1 / (1 + (mass / (_HALF_FADE_MASS * arm_mass)) ** 2)
    robot = with_point_mass(model.robot, mass, center)
    return dataclasses.replace(model, robot=robot, motor=_scale_torque_head(model.motor, fraction))


def _scale_torque_head(motor: Motor, fraction: float) -> Motor:
    """Return the motor with the outputs of its network's torque head multiplied by a fraction."""
    assert motor.weights is not None
    weights = motor.weights.copy()
    last = weights["torque"]["last"]
    scaled = LayerWeights(kernel=fraction * last["kernel"], bias=fraction * last["bias"])
    weights["torque"] = weights["torque"] | {"last": scaled}
    weights["taps"] = fraction * weights["taps"]
    return motor._replace(weights=weights)
