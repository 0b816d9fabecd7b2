"""From what drives a joint to the torque on it: a linear motor, friction, and the network."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from jaxtyping import Float

from mjx_insert.motors.network import History, Weights, summarise, torque_head

CLIP = 10.0  # standard deviations

Joints = Float[Any, "*rows joints"]


class Drive(NamedTuple):
    """The classical model of each joint, in SI units."""

    gain: Joints
    """The torque for a unit of the driving signal."""
    bias: Joints
    coulomb: Joints
    viscous: Joints
    armature: Joints
    pull: Joints
    """Toward the position that a servo's goal and its effort imply. It is 0 without a goal."""
    slack: Joints
    """The servo's error for a unit of its effort."""


class Scales(NamedTuple):
    """What the training logs make a size of 1."""

    center: Float[Any, "joints inputs"]
    spread: Float[Any, "joints inputs"]
    torque: Joints
    """What the drive leaves unexplained, in N m."""
    inertia: Joints
    """The least that each joint's links have, in kg m^2."""
    force: Float[Any, ""]


class Motor(NamedTuple):
    """All the numbers of a model. Without `weights`, it is the classical one."""

    drive: Drive
    scales: Scales
    weights: Weights | None


def input_names(source: str, channels: Collection[str]) -> list[str]:
    """What each of the `raw_inputs` is."""
    errors = ["error", "error"][: ("goal" in channels) * (1 + ("stiffness" in channels))]
    others = [name for name in sorted(channels) if name not in ("goal", source)]
    return ["signal", "velocity", "direction", "load", *errors, *others]


def raw_inputs(
    source: str, channels: Mapping[str, Joints], qpos: Joints, qvel: Joints, load: Joints
) -> Float[Any, "*rows joints inputs"]:
    """The network's inputs, of which the first drives the joint.

    `source` names that one, and `load` is the torque of gravity and of the arm's own motion. The
    position is left out, or a network would learn a short log's path by heart.
    """
    xp = qpos.__array_namespace__()
    error = [channels["goal"] - qpos] if "goal" in channels else []
    if error and "stiffness" in channels:
        error.insert(0, error[0] * channels["stiffness"])
    others = [channels[name] for name in sorted(channels) if name not in ("goal", source)]
    signal = error[0] if source == "goal" else channels[source]
    return xp.stack([signal, qvel, xp.tanh(qvel / 0.05), load, *error, *others], -1)


def joint_torque(
    motor: Motor,
    heads: int,
    step: float,
    inputs: Float[Any, "FRAMES joints inputs"],
    read: tuple[History, Any] | None = None,
) -> Joints:
    """The torque to hold for `step` seconds, given the last `raw_inputs`.

    The viscous friction and the rotor's inertia are left to the simulator. A caller that has the
    standardised frames and their summary gives them as `read`.
    """
    xp, (drive, scales, weights) = inputs.__array_namespace__(), motor
    signal, qvel, _, load = inputs[-1].T[:4]
    astray = inputs[-1, :, 4:5].sum(-1) - drive.slack * signal
    torque, friction = drive.gain * signal + drive.bias + drive.pull * astray, drive.coulomb
    if weights is not None:
        frames = read[0] if read else standardise(scales, inputs)
        summary = read[1] if read else summarise(weights, heads, frames)
        push, grip = torque_head(weights, summary, frames)
        torque, friction = torque + scales.torque * push, friction * xp.exp(2 * xp.tanh(grip / 2))
    # Friction gives what would stop the joint within the step, up to its limit. So it can stick.
    holding = (scales.inertia + drive.armature) * qvel / step + torque + load
    share = xp.minimum(xp.maximum(holding / (friction + 1e-9), -30), 30)
    return torque - friction * share / xp.sqrt(xp.sqrt(xp.sqrt(1 + share**8)))


def standardise(scales: Scales, inputs: Float[Any, "FRAMES joints inputs"]) -> History:
    """What the network reads."""
    xp = inputs.__array_namespace__()
    return xp.minimum(xp.maximum((inputs - scales.center) / scales.spread, -CLIP), CLIP)


def remember(past: Float[Any, "FRAMES joints inputs"], now: Float[Any, "joints inputs"]) -> Any:
    """The newest frame comes in, and the oldest drops out."""
    return past.__array_namespace__().concatenate([past[1:], now[None]])
