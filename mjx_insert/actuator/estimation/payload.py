"""A load that the arm carries, beyond what it carried in the logs of the fit."""

import dataclasses
from collections.abc import Sequence

import mujoco
import numpy as np

from mjx_insert.actuator.identification.tool import with_mass
from mjx_insert.actuator.model.drive import Motor
from mjx_insert.actuator.model.model import ActuatorModel
from mjx_insert.errors import InputError

FAMILIAR = 0.01  # of the arm's mass: a payload at which half of the network's correction is left

Payload = float | Sequence[float] | None
"""A mass in kg, alone or with its centre's x, y and z in the flange's frame, in m."""


def carrying(model: ActuatorModel, payload: Payload) -> ActuatorModel:
    """The model with a point mass on its flange. Raises `InputError` for a payload that is none."""
    try:
        values = np.array(() if payload is None else payload, float, ndmin=1)
    except (TypeError, ValueError):
        values = np.array([np.nan])
    if not values.size:
        return model
    if (
        values.shape not in ((1,), (4,))
        or not 0 <= values[0] <= 1000
        or not (abs(values[1:]) <= 2).all()
    ):
        raise InputError(
            f"The payload is {payload!r}. Give a mass of 0 to 1,000 kg, alone or with its centre's "
            "x, y and z in the flange's frame, in metres and within 2 of it."
        )
    center = np.pad(values[1:], (0, 4 - len(values)))
    mass = mujoco.MjModel.from_xml_string(model.robot).body_mass.sum()
    motor = _faded(model.motor, 1 / (1 + (values[0] / (FAMILIAR * mass)) ** 2))
    return dataclasses.replace(model, robot=with_mass(model.robot, values[0], center), motor=motor)


def _faded(motor: Motor, share: float) -> Motor:
    """With a share of the network's correction, which holds only for the loads that it saw."""
    weights = motor.weights
    assert weights is not None
    last = {name: share * each for name, each in weights["torque"]["last"].items()}
    faded = {"torque": weights["torque"] | {"last": last}, "taps": share * weights["taps"]}
    return motor._replace(weights=weights | faded)
