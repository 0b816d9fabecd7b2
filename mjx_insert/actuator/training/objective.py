"""The trained parameters of a motor, and their loss on one random window of the logs."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, PyTree

from mjx_insert.actuator.model.drive import Drive, Motor
from mjx_insert.actuator.model.fitted import ClassicalModel
from mjx_insert.actuator.model.network import HeadOutputs, NetworkWeights, sigmoid
from mjx_insert.actuator.model.table import TableTop
from mjx_insert.actuator.training.replay import Dataset, Replay, heads_at_frame, logged_state
from mjx_insert.controller.config import AnyArray
from mjx_insert.geometry.kinematics import array_namespace

_SENSED_FRAMES = 32  # random frames per window on which the force and condition heads are trained
_FORCE_WEIGHT = 3.0
_QUADRATIC_BELOW_DEG = 0.02
_LOGARITHMIC_ABOVE_DEG = 10.0
_HEIGHT_UNIT = 0.01  # m


class MotorParams(NamedTuple):
    """The parameters that training updates. Their paths are stored in checkpoints."""

    drive: Drive
    """Update of the initial drive: the logarithm of a factor on each value, except that the bias is
    shifted additively."""
    table: TableTop | None
    """Shift of any table's height, and the logarithm of a factor on its stiffness."""
    weights: NetworkWeights | None
    """The network's weights, or None while a drive is trained alone."""


class ReplayLossArgs(NamedTuple):
    """The fixed inputs of `replay_loss`, passed as arguments so they are not compiled in."""

    initial: Motor
    """The motor that training starts from."""
    rates: ClassicalModel
    """Relative learning rate of each value of the drive and the table. A rate of 0 freezes it."""
    dataset: Dataset
    """The training frames."""
    starts: Int[Array, " windows"]
    """The frames at which a window may begin."""
    position_noise: Float[ArrayLike, " joints"]
    """Standard deviation in rad of the noise on a window's initial position, which teaches the
    model to return to its goal."""
    sensing_noise: Float[ArrayLike, " inputs"]
    """Standard deviation of the noise on each standardised input of the sensing heads. Without
    noise, they could identify a log by its temperature."""
    torque_head_noise: Float[ArrayLike, ""]
    """Scale of the noise on the torque head's inputs, which keeps it from memorising the trajectory
    of a short log."""


def apply_params(args: ReplayLossArgs, params: MotorParams) -> Motor:
    """Return `args.initial` with the trained parameters applied."""
    xp = array_namespace(params.drive.gain)
    initial = args.initial
    before = ClassicalModel(initial.drive, initial.table)
    steps = jax.tree.map(
        lambda rate, param: rate * param, args.rates, ClassicalModel(params.drive, params.table)
    )
    drive, table = jax.tree.map(lambda value, step: value * xp.exp(step), before, steps)
    drive = drive._replace(bias=initial.drive.bias + initial.scales.torque * steps.drive.bias)
    if initial.table:
        table = table._replace(height=initial.table.height + _HEIGHT_UNIT * steps.table.height)
    return Motor(drive, initial.scales, params.weights, table)


def replay_loss(
    replay: Replay,
    heads: int,
    steps: int,
    params: MotorParams,
    key: PRNGKeyArray,
    _progress: Array,
    args: ReplayLossArgs,
) -> tuple[Array, dict[str, PyTree]]:
    """Return the pose error in degrees over a random window, plus the losses of labelled heads.

    Args:
        replay: The result of `make_replay`.
        heads: The number of attention heads.
        steps: The length of the window.
        params: The trained parameters.
        key: The random key that chooses the window and the noise.
        _progress: The fraction of training that is done, which this loss does not use.
        args: The data and the settings.

    Returns:
        The loss, and as metrics its terms and the mean absolute joint error in degrees.
    """
    motor = apply_params(args, params)
    dataset = args.dataset
    frames = len(dataset.qpos)
    start_key, position_key, frames_key, sensing_key, torque_key = jax.random.split(key, 5)

    start = logged_state(motor, dataset, jax.random.choice(start_key, args.starts))
    position_noise = args.position_noise * jax.random.normal(position_key, start.qpos.shape)
    noisy_motor = _perturb_inputs(motor, args.torque_head_noise, torque_key)
    qpos, _ = replay(noisy_motor, dataset, start._replace(qpos=start.qpos + position_noise), steps)
    logged = dataset.qpos[jnp.minimum(start.frame + 1 + jnp.arange(steps), frames - 1)]
    in_segment = (jnp.arange(steps) < dataset.remaining[start.frame])[:, None]
    errors = jnp.degrees(qpos - logged)
    sizes = jnp.sqrt(errors**2 + _QUADRATIC_BELOW_DEG**2)
    # The cost is logarithmic for large errors, so that a diverged replay does not dominate.
    costs = _LOGARITHMIC_ABOVE_DEG * jnp.log1p(sizes / _LOGARITHMIC_ABOVE_DEG)
    terms = {"pose": costs.mean(where=in_segment)}

    if motor.weights is not None and dataset.labels:
        rows = jax.random.randint(frames_key, (_SENSED_FRAMES,), 0, frames)
        shape = _SENSED_FRAMES, *dataset.inputs.shape[1:]
        noise = args.sensing_noise * jax.random.normal(sensing_key, shape)
        outputs = jax.vmap(functools.partial(heads_at_frame, motor, heads, dataset))(rows, noise)
        labels = {name: values[rows] for name, values in dataset.labels.items()}
        terms |= sensing_losses(motor, outputs, labels)
    metrics = {"error": abs(errors).mean(where=in_segment), "terms": terms}
    return sum(terms.values(), jnp.zeros(())), metrics


def sensing_losses(
    motor: Motor, outputs: HeadOutputs, labels: dict[str, AnyArray]
) -> dict[str, Array]:
    """Return each sensing head's mean loss over some frames. A missing label costs nothing."""
    terms = {}
    if "force" in labels:
        force = jnp.nan_to_num(labels["force"])
        has_label = ~jnp.isnan(labels["force"])
        gated = sigmoid(outputs.contact_logit)[:, None] * outputs.force
        errors = has_label * jnp.sqrt((gated - force / motor.scales.force) ** 2 + 1e-4)
        terms["force"] = _FORCE_WEIGHT * errors.mean()
        terms["gate"] = _cross_entropy(outputs.contact_logit, labels["contact"])
    if "healthy" in labels:
        terms["condition"] = _cross_entropy(outputs.healthy_logit, labels["healthy"])
    return terms


def _perturb_inputs(motor: Motor, size: ArrayLike, key: PRNGKeyArray) -> Motor:
    """Return the motor with random offsets on its network's inputs, for one window.

    The standardised inputs get small offsets, and the Transformer's embedding large ones.
    """
    if motor.weights is None:
        return motor
    scales = motor.scales
    embed = motor.weights["embed"]
    input_key, summary_key = jax.random.split(key)
    shift = 0.1 * size * scales.spread * jax.random.normal(input_key, scales.center.shape)
    bias = embed["bias"] + 3 * size * jax.random.normal(summary_key, embed["bias"].shape)
    weights = motor.weights.copy()
    weights["embed"] = {"kernel": embed["kernel"], "bias": bias}
    return motor._replace(scales=scales._replace(center=scales.center + shift), weights=weights)


def _cross_entropy(logits: AnyArray, labels: AnyArray) -> Array:
    has_label = ~jnp.isnan(labels)
    return (has_label * optax.sigmoid_binary_cross_entropy(logits, labels > 0.5)).mean()
