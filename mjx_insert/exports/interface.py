"""What the C and the ONNX controller share. Programs are written against it, so it only grows."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from mjx_insert.policy import Wiring, actuate

EXPORT_FORMAT = 1
OK, BAD_INPUT = 0, 1
# No controller has memory yet. Neither C nor every ONNX runtime allows an empty array.
MEMORY_SIZE = 1

Shapes = dict[str, tuple[int, ...]]


def state_shapes(wiring: Wiring) -> Shapes:
    """The name and shape of each of a controller's arguments, in order."""
    joints = wiring.torque_limit.shape
    return {"qpos": joints, "qvel": joints, "target_pos": (3,), "target_vel": (3,), "time": ()}


def limited_torque(wiring: Wiring, outputs: Float[Array, " joints"]) -> Float[Array, " joints"]:
    """`actuate`, safe from a limit that rounds up in float32 and from a `tanh` that passes 1."""
    limit = wiring.torque_limit.astype(np.float32)
    limit = np.where(limit > wiring.torque_limit, np.nextafter(limit, np.float32(0)), limit)
    return actuate(wiring, outputs).clip(-limit, limit)


def trace(function: Callable[..., Any], shapes: Shapes) -> Any:
    """The closed jaxpr of a function of float32 arrays, whatever precision the caller has set."""
    with jax.enable_x64(False):
        return jax.make_jaxpr(function)(
            *(jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes.values())
        )
