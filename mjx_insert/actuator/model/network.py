"""The gated-attention Transformer of Dou et al., RSS 2026, and its four heads.

The heads differ from the paper's, so that minutes of logs are enough. Each joint has a layer of its
own, which reads that joint's frames beside the Transformer's summary of the whole arm.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.controller.mlp import silu

FRAMES = 9  # eight past ones and the present one
LOGIT = 4.0  # for an output of 1

Weights = dict[str, Any]
History = Float[Any, "FRAMES joints inputs"]
"""The inputs of the last few frames, oldest first."""


class Size(NamedTuple):
    """The widths of a network."""

    width: int
    blocks: int
    heads: int
    joint_width: int


SIZES = {"small": Size(32, 1, 2, 32), "paper": Size(192, 4, 4, 96)}


class Residuals(NamedTuple):
    """The torques that rigid-body physics and the drive leave unexplained, scaled to about 1."""

    joints: Float[Any, "joints residuals"]
    """The first is the torque that the fitted drive leaves unexplained."""
    to_force: Float[Any, "3 joints"]
    """Takes such torques to the force at the flange that explains them best."""


class Sensed(NamedTuple):
    """The force, the contact gate and the condition."""

    force: Float[Any, "3"]
    """Before the gate."""
    contact_logit: Float[Any, ""]
    healthy_logit: Float[Any, " joints"]


def first_weights(size: Size, joints: int, inputs: int, residuals: int, seed: int) -> Weights:
    """Random weights, with last layers of zero. With no `residuals`, it has one head."""
    random, width, own = np.random.default_rng(seed), size.width, size.joint_width

    def dense(*shape: int, scale: float = 1.0) -> Weights:
        kernel = scale * random.normal(size=shape) / math.sqrt(shape[-2])
        return {"kernel": kernel, "bias": np.zeros((*shape[:-2], shape[-1]))}

    def head(extra: int, outputs: int) -> Weights:
        return {
            "own": dense(joints, FRAMES * inputs + extra, own),
            "shared": dense(width, joints * own, scale=0.1),
            "last": dense(joints, own, outputs, scale=0),
        }

    weights: Weights = {
        "embed": dense(joints * inputs, width),
        "position": 0.02 * random.normal(size=(FRAMES, width)),
        "torque": head(0, 2),
        "taps": np.zeros((joints, 1, FRAMES)),
        "blocks": {
            str(index): {
                "split": dense(width, 4 * width),
                "join": dense(width, width, scale=0.5),
                "widen": dense(width, 2 * width),
                "narrow": dense(2 * width, width, scale=0.5),
            }
            for index in range(size.blocks)
        },
    }
    if residuals:
        weights["sense"] = head(residuals, 4)
        weights["force"] = {
            "first": dense(width + 3 * residuals + 10 + joints, 2 * own),
            "second": dense(2 * own, 2 * own),
            "last": dense(2 * own, 4, scale=0),
        }
    return weights


def summarise(weights: Weights, heads: int, frames: History) -> Float[Any, " width"]:
    """Pre-norm blocks with no mask, and then the mean over the frames."""
    tokens = _dense(weights["embed"], frames.reshape(FRAMES, -1)) + weights["position"]
    for index in range(len(weights["blocks"])):
        block = weights["blocks"][str(index)]
        tokens = tokens + _attend(block, heads, _normalise(tokens))
        tokens = tokens + _dense(block["narrow"], silu(_dense(block["widen"], _normalise(tokens))))
    return _normalise(tokens).sum(0) / FRAMES


def torque_head(weights: Weights, summary: Any, frames: History) -> Float[Any, "2 joints"]:
    """An added torque, and the logarithm of a factor on the friction."""
    xp, joints = frames.__array_namespace__(), frames.shape[1]
    own = frames.swapaxes(0, 1).reshape(joints, -1)
    push, grip = _for_each_joint(weights["torque"], summary, own).T
    # A lag is linear in the recent commands, and would be slow to learn through the layers.
    return xp.stack([push + (weights["taps"][:, 0] * frames[..., 0].T).sum(1), grip])


def sensing_heads(weights: Weights, summary: Any, frames: History, residuals: Residuals) -> Sensed:
    """Each joint corrects its own unexplained torque, before the arm's geometry sums them up."""
    xp, joints = frames.__array_namespace__(), frames.shape[1]
    own = xp.concatenate([frames.swapaxes(0, 1).reshape(joints, -1), residuals.joints], 1)
    outputs = _for_each_joint(weights["sense"], summary, own)
    forces = residuals.to_force @ xp.concatenate([outputs[:, 1:], residuals.joints], 1)
    guess = forces[:, 0] + forces[:, 3]
    size = xp.sqrt(guess @ guess + 1e-4)
    values = xp.concatenate([summary, forces.reshape(-1), size[None], outputs[:, 2]])
    for name in ("first", "second"):
        values = silu(_dense(weights["force"][name], values))
    last = _dense(weights["force"]["last"], values)
    return Sensed(guess + last[:3], LOGIT * last[3], LOGIT * outputs[:, 0])


def sigmoid(values: Any) -> Any:
    """Through tanh, which cannot overflow."""
    return 0.5 + 0.5 * values.__array_namespace__().tanh(0.5 * values)


def _attend(block: Weights, heads: int, tokens: Any) -> Any:
    xp, parts = tokens.__array_namespace__(), _dense(block["split"], tokens)
    query, key, value, gate = parts.reshape(FRAMES, 4, heads, -1).transpose(1, 2, 0, 3)
    scores = query @ key.mT / math.sqrt(key.shape[-1])
    # Capping the scores spares the search for the largest, which costs more than the softmax.
    shares = xp.exp(20 * xp.tanh(scores / 20))
    mixed = shares / shares.sum(-1, keepdims=True) @ value * sigmoid(gate)
    return _dense(block["join"], mixed.swapaxes(0, 1).reshape(FRAMES, -1))


def _for_each_joint(head: Weights, summary: Any, own: Any) -> Any:
    shared = _dense(head["shared"], summary).reshape(len(own), -1)
    hidden = silu((own[:, None] @ head["own"]["kernel"])[:, 0] + head["own"]["bias"] + shared)
    return (hidden[:, None] @ head["last"]["kernel"])[:, 0] + head["last"]["bias"]


def _dense(layer: Weights, values: Any) -> Any:
    return values @ layer["kernel"] + layer["bias"]


def _normalise(tokens: Any) -> Any:
    """To a root mean square of 1. The layer that follows holds any scale and offset."""
    return tokens / ((tokens * tokens).sum(-1, keepdims=True) / tokens.shape[-1] + 1e-5) ** 0.5
