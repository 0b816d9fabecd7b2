"""From what drives a joint to the torque on it: a linear motor, friction, and the network."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from jaxtyping import Float

from mjx_insert.actuator.model.friction import (
    Friction,
    Joints,
    clip,
    creeping_grip,
    friction_limit,
    grip_during,
    warmth_factor,
)
from mjx_insert.actuator.model.network import History, Weights, summarise, torque_head
from mjx_insert.actuator.model.servo import (
    Commands,
    Reference,
    Servo,
    Timing,
    lagged_command,
    next_reference,
    servo_torque,
)

CLIP = 10.0  # standard deviations
_STATE = 4

Inputs = Float[Any, "joints inputs"]
Past = Float[Any, "FRAMES joints columns"]
"""The inputs of the last frames. With `Drive.friction`, the `_STATE` columns after them are the
command, the position and the speed of its filter, and the friction's grip."""


class Table(NamedTuple):
    """A level surface that the flange pressed on in the logs. Only replays of logs have it."""

    height: Float[Any, ""]
    """In the base frame, in m."""
    stiffness: Float[Any, ""]
    """In N/m. It is 0 if there is none."""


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
    friction: Friction | None = None
    """None for Coulomb friction alone, with no state, as in the drives of the force baselines."""
    timing: Timing | None = None
    """For commands, which act late. A measured effort does not."""
    servo: Servo | None = None
    """For joint targets."""
    table: Table | None = None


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


def first_past(drive: Drive, inputs: History, commands: Commands, qpos: Joints) -> Past:
    """The past of a joint that has followed its commands, up to a frame with these `inputs`."""
    if drive.friction is None:
        return inputs
    xp, still = inputs.__array_namespace__(), 0 * commands
    reference = still + qpos if drive.servo else commands
    state = [commands, reference, still + inputs[-1, :, 1], still + inputs[-1, :, 2]]
    return xp.concatenate([inputs, xp.stack(state, -1)], -1)


def read_frames(motor: Motor, heads: int, past: Past, now: Inputs) -> tuple[History, Any]:
    """The standardised inputs of the last frames, and the network's summary of them."""
    assert motor.weights is not None
    frames = standardise(motor.scales, remember(past[..., : now.shape[-1]], now))
    return frames, summarise(motor.weights, heads, frames)


def joint_torque(
    motor: Motor,
    step: float,
    past: Past,
    now: Inputs,
    channels: Mapping[str, Joints],
    qpos: Joints,
    read: tuple[History, Any] | None,
    misfit: Float[Any, "3 joints"] | None = None,
) -> tuple[Joints, Past]:
    """The torque to hold for `step` seconds, and the next past.

    The simulator adds `rotor_inertia` and `joint_damping`. `now` are the `raw_inputs`, and `read`
    is from `read_frames`, or None for the drive alone. `misfit` is a share of the motor's torque, a
    friction and a torque by which the arm differs from the model.
    """
    xp, (drive, scales, weights) = now.__array_namespace__(), motor
    signal, qvel, _, load = now.T[:4]
    added, factor = drive.bias + drive.pull * (now[:, 4:5].sum(-1) - drive.slack * signal), 1.0
    if weights is not None and read is not None:
        push, rub = torque_head(weights, read[1], read[0])
        added, factor = added + scales.torque * push, xp.exp(2 * xp.tanh(rub / 2))
    if (friction := drive.friction) is None:
        torque, limit = drive.gain * signal + added, factor * drive.coulomb
        holding = (scales.inertia + drive.armature) * qvel / step + torque + load
        return torque - limit * creeping_grip(limit, holding), remember(past, now)

    command = channels["goal"] if drive.servo else signal
    commands = remember(past[..., -_STATE], command)
    effort, reference = _effort(drive, step, commands, reference_of(past), channels, qpos, qvel)
    warmth = warmth_factor(friction, channels.get("temperature"))
    # The gear carries what the motor's side leaves of the effort, going by the last step.
    (_, speed, *_, grip), sliding = past[-1].T, warmth * drive.viscous * qvel
    kept = warmth * drive.coulomb * grip + sliding + drive.armature * (qvel - speed) / step
    limit = factor * warmth * friction_limit(friction, drive.coulomb, effort - kept, qvel)
    if misfit is not None:
        added, limit = added + misfit[0] * effort + misfit[2], xp.maximum(limit + misfit[1], 0)
    torque = effort + added - sliding
    inertia = scales.inertia + rotor_inertia(drive, step)
    holding = inertia * qvel / step + torque + load
    grip = grip_during(friction, grip, limit, holding, step**2 / inertia)
    row = xp.concatenate([now, xp.stack([command, *reference, grip], -1)], -1)
    return torque - limit * grip + joint_damping(drive) * qvel, remember(past, row)


def joint_damping(drive: Drive) -> Joints:
    """The damping that the simulator applies, in N m s/rad."""
    return drive.viscous + drive.servo.damping if drive.servo else drive.viscous


def rotor_inertia(drive: Drive, step: float) -> Joints:
    """The rotor's, and more that makes a step take the damping and any servo's spring in mid-step.

    That is the trapezoidal rule, which is of second order and stable at any stiffness.
    """
    spring = step**2 / 4 * drive.gain if drive.servo else 0.0
    return drive.armature + step / 2 * joint_damping(drive) + spring


def reference_of(past: Past, frame: int = -1) -> Reference:
    """The state of the commands' filter, after a frame."""
    return Reference(past[frame, :, -3], past[frame, :, -2])


def standardise(scales: Scales, inputs: History) -> History:
    """What the network reads."""
    return clip((inputs - scales.center) / scales.spread, CLIP)


def remember(past: Float[Any, "FRAMES ..."], now: Any) -> Any:
    """The newest frame comes in, and the oldest drops out."""
    return now.__array_namespace__().concatenate([past[1:], now[None]])


def _effort(
    drive: Drive,
    step: float,
    commands: Commands,
    before: Reference,
    channels: Mapping[str, Joints],
    qpos: Joints,
    qvel: Joints,
) -> tuple[Joints, Reference]:
    """The motor's mean torque over the coming step, and the filter's state after it."""
    if drive.timing is None:
        return drive.gain * commands[-1], before
    if drive.servo is None:
        mean, after = lagged_command(drive.timing, step, commands, before)
        return drive.gain * mean, after
    after = next_reference(drive.timing, step, commands, before)
    stiffness = drive.gain * channels.get("stiffness", 1.0)
    return servo_torque(drive.servo, stiffness, step, (before, after), qpos, qvel), after
