"""What the C and the ONNX controller share. Programs are written against it, so it only grows."""

import hashlib
import re
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from mjx_insert.control.config import PolicyConfig
from mjx_insert.control.memory import memory_size
from mjx_insert.control.policy import to_torque

Shapes = dict[str, tuple[int, ...]]

# A checksum inside each exported file tells an untouched export from anyone's work.
_LABEL = "mjx-insert export sha256:"
BLANK_SEAL = _LABEL + "0" * 64


def state_shapes(config: PolicyConfig) -> Shapes:
    """The name and shape of each of a controller's arguments, in order."""
    joints = config.torque_limit.shape
    return {"qpos": joints, "qvel": joints, "target_pos": (3,), "target_vel": (3,), "time": ()}


def memory_shape(config: PolicyConfig) -> Shapes:
    """The memory, with one unused number if it is empty: C and some runtimes allow no less."""
    return {"memory": (max(memory_size(config), 1),)}


def limited_torque(
    config: PolicyConfig, outputs: Float[Array, " joints"]
) -> Float[Array, " joints"]:
    """`to_torque`, safe from a limit that rounds up in float32 and from a `tanh` that passes 1."""
    limit = config.torque_limit.astype(np.float32)
    limit = np.where(limit > config.torque_limit, np.nextafter(limit, np.float32(0)), limit)
    return to_torque(config, outputs).clip(-limit, limit)


def trace(function: Callable[..., Any], shapes: Shapes) -> Any:
    """The closed jaxpr of a function of float32 arrays, whatever precision the caller has set."""
    arguments = (jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes.values())
    with jax.enable_x64(False):
        return jax.make_jaxpr(function)(*arguments)


def seal(content: bytes) -> bytes:
    """Fills in the first blank seal. The length stays the same, so a protobuf stays valid."""
    filled = _LABEL + hashlib.sha256(content).hexdigest()
    return content.replace(BLANK_SEAL.encode(), filled.encode(), 1)


def is_sealed(content: bytes) -> bool:
    """Whether `seal` made these very bytes."""
    pattern = f"{_LABEL}[0-9a-f]{{64}}".encode()
    blank, found = re.subn(pattern, BLANK_SEAL.encode(), content, count=1)
    return bool(found) and seal(blank) == content
