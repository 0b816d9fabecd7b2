"""The force at the flange, from the torque that each joint's drive leaves unexplained.

A joint that slides passes an external torque on in full, so filtering it is enough. A joint that
sticks hides some in its friction, and its servo hunts. One small network, shared by all joints,
corrects such a joint and says how far to trust it. The Jacobian then weighs the joints together.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.actuator.model.drive import Drive
from mjx_insert.actuator.model.friction import Joints
from mjx_insert.actuator.model.network import LOGIT, Weights
from mjx_insert.controller.mlp import silu

WIDTH = 12
FILTERS = 3  # of the unexplained torque, for a joint that slides
_LEAST_NOISE = 0.1  # in usual forces: no joint is trusted to resolve less


class Sensor(NamedTuple):
    """All the numbers of the estimate."""

    drive: Drive
    """Fitted to the logged torques."""
    noise: Joints
    """What that leaves unexplained in free motion, in N m."""
    force: Float[Any, ""]
    """The usual size of a contact along each axis, in N."""
    weights: Weights
    seen: Float[Any, "2 joints"]
    """The lowest and the highest of the links' torques in the fit's logs."""


class Features(NamedTuple):
    """What the last frames show of each joint. Torques are in units of `Sensor.noise`."""

    torques: Float[Any, "*rows joints FILTERS"]
    signed: Float[Any, "*rows joints signed"]
    """These change their sign with the joint's direction."""
    unsigned: Float[Any, "*rows joints unsigned"]
    """The first says, from 0 to 1, whether it slides, and the second whether any joint does."""
    doubt: Joints
    """The error to expect of the drive, under a load that it has not `seen` or after a stop."""


class Estimate(NamedTuple):
    """The force, and what it is made from."""

    force: Float[Any, "*rows 3"]
    """In N, before the gate."""
    contact_logit: Float[Any, "*rows"]
    torque: Joints
    """The external one on each joint, in units of `Sensor.noise`."""
    log_spread: Joints
    """The logarithm of its expected error."""


def first_sensor_weights(signed: int, unsigned: int, seed: int) -> Weights:
    """With these, the estimate is that of a momentum observer."""
    random = np.random.default_rng(seed)
    shapes = {"signed": (signed, WIDTH), "unsigned": (unsigned, WIDTH), "hidden": (WIDTH, WIDTH)}
    kernels = {
        name: random.normal(size=x) / np.sqrt(signed + unsigned) for name, x in shapes.items()
    }
    return {
        "kernels": kernels | {"last": np.zeros((WIDTH, 3))},
        "biases": np.zeros((2, WIDTH)),
        "linear": np.zeros(signed),
        "filters": np.zeros(FILTERS - 1),
        "spread": np.zeros(unsigned + 1),
        "gate": np.array([0.4, 0.0, 0.0, -0.75]),
    }


def estimate(
    sensor: Sensor, features: Features, jacobian: Float[Any, "*rows 3 joints"]
) -> Estimate:
    """By weighted least squares. The usual force is the prior, which a singular pose needs."""
    xp, weights = jacobian.__array_namespace__(), sensor.weights
    (torques, signed, unsigned, doubt), gate = features, weights["gate"]
    sliding, any_sliding = unsigned[..., 0], unsigned[..., 0, 1]
    odd, even = _odd_and_even(weights, signed, unsigned)
    torque = torques[..., 0] + sliding * (
        (torques[..., 1:] - torques[..., :1]) @ weights["filters"]
    )
    torque = torque + 4 * (1 - sliding) * (odd[..., 0] + signed @ weights["linear"])
    spread = (1 - sliding) * even[..., 1] + unsigned @ weights["spread"][1:] + weights["spread"][0]

    lever = jacobian * (sensor.force / sensor.noise)
    variance = xp.exp(2 * spread) + doubt**2 + _LEAST_NOISE**2 * (lever**2).sum(-2)
    weighted = lever / variance[..., None, :]
    evidence = weighted @ torque[..., None]
    force = xp.linalg.solve(weighted @ lever.mT + np.eye(3), evidence)[..., 0]
    clarity, size = (force * evidence[..., 0]).sum(-1), (force**2).sum(-1)
    logit = gate[0] * xp.log(clarity + 0.1) + gate[1] * xp.log(size + 1e-3) + gate[3]
    logit = logit + gate[2] * any_sliding + (1 - any_sliding) * even[..., 2].mean(-1)
    return Estimate(sensor.force * force, LOGIT * logit, torque, spread)


def _odd_and_even(weights: Weights, signed: Any, unsigned: Any) -> tuple[Any, Any]:
    """The network's outputs that flip with `signed`, and those that do not."""
    xp, kernels, (first, second) = (
        signed.__array_namespace__(),
        weights["kernels"],
        weights["biases"],
    )
    directed, common = signed @ kernels["signed"], unsigned @ kernels["unsigned"] + first
    hidden = silu(xp.stack([common + directed, common - directed]))
    ahead, mirrored = silu(hidden @ kernels["hidden"] + second) @ kernels["last"]
    return ahead - mirrored, ahead + mirrored
