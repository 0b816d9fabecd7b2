"""The gated-attention Transformer of Dou et al., RSS 2026, and its four heads.

The heads give a torque, a force, a contact probability and each joint's condition. They differ from
the paper's, so that minutes of logs are enough: each joint has a layer of its own, which reads that
joint's frames beside the Transformer's summary of the whole arm.
"""

from __future__ import annotations

import math
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np
from jaxtyping import Float

from mjx_insert.controller import mlp
from mjx_insert.controller.config import AnyArray
from mjx_insert.geometry.kinematics import Joints, array_namespace

FRAMES = 9
"""Number of frames that the network reads: eight past ones and the present one."""
LOGIT_SCALE = 4.0
"""Factor from a head's raw output to its logit."""
CONTACT_OUTPUT = 3
"""Index of the contact logit among the force head's outputs, after the force's x, y and z."""

_MAX_ATTENTION_SCORE = 20

type InputFrames = Float[AnyArray, "FRAMES joints inputs"]
"""The inputs of the last few frames, oldest first."""
type Summary = Float[AnyArray, " width"]
"""The Transformer's encoding of the last few frames of the whole arm."""


class NetworkSize(NamedTuple):
    """The dimensions of a network."""

    width: int
    """Number of features in each frame's token."""
    blocks: int
    """Number of Transformer blocks."""
    heads: int
    """Number of attention heads."""
    joint_width: int
    """Number of units in each joint's own layer of an output head."""


SIZES = {"small": NetworkSize(32, 1, 2, 32), "paper": NetworkSize(192, 4, 4, 96)}
"""The networks that a fit can choose, by name."""


class LayerWeights(TypedDict):
    """The weights of a dense layer, or with a leading axis those of one layer for each joint."""

    kernel: AnyArray
    bias: AnyArray


class BlockWeights(TypedDict):
    """The weights of a Transformer block.

    `split` and `join` are the attention's input and output projections, and `widen` and `narrow`
    are the two layers of the MLP.
    """

    split: LayerWeights
    join: LayerWeights
    widen: LayerWeights
    narrow: LayerWeights


class JointHeadWeights(TypedDict):
    """The weights of a head in which each joint reads its `own` inputs and a `shared` summary."""

    own: LayerWeights
    shared: LayerWeights
    last: LayerWeights


class ForceHeadWeights(TypedDict):
    """The weights of the MLP that corrects the force and gives the contact logit."""

    first: LayerWeights
    second: LayerWeights
    last: LayerWeights


class NetworkWeights(TypedDict):
    """The weights of the whole network. Their keys are stored in files and checkpoints."""

    embed: LayerWeights
    position: AnyArray
    """Positional embedding of each frame."""
    blocks: dict[str, BlockWeights]
    torque: JointHeadWeights
    taps: AnyArray
    """Coefficients of each joint's FIR filter from its driving signal to its added torque."""
    sense: NotRequired[JointHeadWeights]
    force: NotRequired[ForceHeadWeights]


class TorqueResiduals(NamedTuple):
    """The torques that rigid-body dynamics and the drive leave unexplained, scaled to about 1."""

    joints: Float[AnyArray, "joints residuals"]
    """Running means of each joint's residual torque and of related quantities, from
    `estimation.observers`. Column 0 is the residual torque, lightly low-pass filtered."""
    to_force: Float[AnyArray, "3 joints"]
    """Least-squares map from scaled joint torques to the force at the flange, in units of
    `Scales.force`."""


class HeadOutputs(NamedTuple):
    """The outputs of the force, contact and condition heads."""

    force: Float[AnyArray, "3"]
    """Force at the flange in units of `Scales.force`, not yet multiplied by the contact
    probability."""
    contact_logit: Float[AnyArray, ""]
    """Logit of the probability of a contact."""
    healthy_logit: Float[AnyArray, " joints"]
    """Logit of the probability that each joint is healthy."""


def init_weights(
    size: NetworkSize, joints: int, inputs: int, residuals: int, seed: int
) -> NetworkWeights:
    """Return random weights whose last layers are zero, so that the heads add nothing yet.

    Args:
        size: The dimensions of the network.
        joints: The number of joints.
        inputs: The number of inputs for each joint.
        residuals: The number of residuals for each joint. With 0, there is only the torque head.
        seed: The seed of the random numbers.
    """
    random = np.random.default_rng(seed)
    width = size.width
    joint_width = size.joint_width

    def layer(*shape: int, scale: float = 1.0) -> LayerWeights:
        *leading, fan_in, fan_out = shape
        kernel = scale * random.normal(size=shape) / math.sqrt(fan_in)
        return {"kernel": kernel, "bias": np.zeros((*leading, fan_out))}

    def joint_head(extra_inputs: int, outputs: int) -> JointHeadWeights:
        return {
            "own": layer(joints, FRAMES * inputs + extra_inputs, joint_width),
            "shared": layer(width, joints * joint_width, scale=0.1),
            "last": layer(joints, joint_width, outputs, scale=0),
        }

    def block() -> BlockWeights:
        return {
            "split": layer(width, 4 * width),
            "join": layer(width, width, scale=0.5),
            "widen": layer(width, 2 * width),
            "narrow": layer(2 * width, width, scale=0.5),
        }

    weights: NetworkWeights = {
        "embed": layer(joints * inputs, width),
        "position": 0.02 * random.normal(size=(FRAMES, width)),
        "torque": joint_head(0, 2),
        "taps": np.zeros((joints, 1, FRAMES)),
        "blocks": {str(index): block() for index in range(size.blocks)},
    }
    if residuals:
        weights["sense"] = joint_head(residuals, 4)
        # The force head reads the summary, a force for each residual and for three learned
        # torques, the size of a first estimate, and one number from each joint.
        force_inputs = width + 3 * (residuals + 3) + 1 + joints
        weights["force"] = {
            "first": layer(force_inputs, 2 * joint_width),
            "second": layer(2 * joint_width, 2 * joint_width),
            "last": layer(2 * joint_width, 4, scale=0),
        }
    return weights


def summarise(weights: NetworkWeights, heads: int, frames: InputFrames) -> Summary:
    """Return the mean token after pre-norm blocks with `heads` attention heads and no mask."""
    tokens = _apply(frames.reshape(FRAMES, -1), weights["embed"]) + weights["position"]
    for index in range(len(weights["blocks"])):
        block = weights["blocks"][str(index)]
        tokens = tokens + _gated_attention(block, heads, _rms_norm(tokens))
        tokens = tokens + _apply(_rms_norm(tokens), block["widen"], block["narrow"])
    return _rms_norm(tokens).sum(0) / FRAMES


def torque_head(
    weights: NetworkWeights, summary: Summary, frames: InputFrames
) -> tuple[Joints, Joints]:
    """Return an added torque in units of `Scales.torque`, and a factor on the dry friction."""
    xp = array_namespace(frames)
    torque, log_friction_scale = _joint_head(weights["torque"], summary, _by_joint(frames)).T
    # A lag is linear in the recent commands, and would be slow to learn through the layers.
    signals = frames[..., 0].T
    torque = torque + (weights["taps"][:, 0] * signals).sum(1)
    return torque, xp.exp(2 * xp.tanh(log_friction_scale / 2))


def sensing_heads(
    weights: NetworkWeights, summary: Summary, frames: InputFrames, residuals: TorqueResiduals
) -> HeadOutputs:
    """Return the force, the contact logit and each joint's condition at the newest frame.

    Each joint corrects its own residual torque, and `residuals.to_force` then maps the joints'
    torques to a force at the flange.
    """
    xp = array_namespace(frames)
    joint_inputs = xp.concatenate([_by_joint(frames), residuals.joints], 1)
    outputs = _joint_head(weights["sense"], summary, joint_inputs)
    condition = outputs[:, 0]
    learned_torques = outputs[:, 1:]
    forces = residuals.to_force @ xp.concatenate([learned_torques, residuals.joints], 1)
    # The first learned torque corrects the first residual.
    estimate = forces[:, 0] + forces[:, learned_torques.shape[1]]
    magnitude = xp.sqrt(estimate @ estimate + 1e-4)
    inputs = xp.concatenate([summary, forces.reshape(-1), magnitude[None], learned_torques[:, 1]])
    head = weights["force"]
    last = _apply(inputs, head["first"], head["second"], head["last"])
    return HeadOutputs(
        force=estimate + last[:CONTACT_OUTPUT],
        contact_logit=LOGIT_SCALE * last[CONTACT_OUTPUT],
        healthy_logit=LOGIT_SCALE * condition,
    )


def sigmoid[A: AnyArray](values: A) -> A:
    """Return the logistic function of each value, computed through tanh so it cannot overflow."""
    return 0.5 + 0.5 * array_namespace(values).tanh(0.5 * values)


def _apply(inputs: AnyArray, *layers: LayerWeights) -> AnyArray:
    """Return the outputs of dense layers in series, with SiLU between them."""
    return mlp.forward([(layer["kernel"], layer["bias"]) for layer in layers], inputs)


def _gated_attention(block: BlockWeights, heads: int, tokens: AnyArray) -> AnyArray:
    xp = array_namespace(tokens)
    projections = _apply(tokens, block["split"]).reshape(FRAMES, 4, heads, -1)
    query, key, value, gate = projections.transpose(1, 2, 0, 3)
    scores = query @ key.mT / math.sqrt(key.shape[-1])
    # A soft cap on the scores avoids subtracting their maximum, which costs more than the softmax.
    attention = xp.exp(_MAX_ATTENTION_SCORE * xp.tanh(scores / _MAX_ATTENTION_SCORE))
    mixed = attention / attention.sum(-1, keepdims=True) @ value * sigmoid(gate)
    return _apply(mixed.swapaxes(0, 1).reshape(FRAMES, -1), block["join"])


def _by_joint(frames: InputFrames) -> AnyArray:
    """Return the inputs of all frames as one row for each joint."""
    joints = frames.shape[1]
    return frames.swapaxes(0, 1).reshape(joints, -1)


def _joint_head(head: JointHeadWeights, summary: Summary, joint_inputs: AnyArray) -> AnyArray:
    """Return a row of outputs for each joint, from its row of inputs and the arm's summary."""
    shared = _apply(summary, head["shared"]).reshape(len(joint_inputs), -1)
    hidden = mlp.silu(_apply_per_joint(joint_inputs, head["own"]) + shared)
    return _apply_per_joint(hidden, head["last"])


def _apply_per_joint(inputs: AnyArray, layers: LayerWeights) -> AnyArray:
    """Pass each joint's row of inputs through that joint's own layer."""
    return (inputs[:, None] @ layers["kernel"])[:, 0] + layers["bias"]


def _rms_norm(tokens: AnyArray) -> AnyArray:
    """Scale each token to an RMS of 1. A learned gain and offset are left to the next layer."""
    return tokens / ((tokens * tokens).sum(-1, keepdims=True) / tokens.shape[-1] + 1e-5) ** 0.5
