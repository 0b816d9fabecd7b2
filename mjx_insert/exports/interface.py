"""What the C and the ONNX controller share. Programs are written against it, so it only grows."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from mjx_insert.memory import memory_size
from mjx_insert.policy import Wiring, actuate

EXPORT_FORMAT = 1

Shapes = dict[str, tuple[int, ...]]


def state_shapes(wiring: Wiring) -> Shapes:
    """The name and shape of each of a controller's arguments, in order."""
    joints = wiring.torque_limit.shape
    return {"qpos": joints, "qvel": joints, "target_pos": (3,), "target_vel": (3,), "time": ()}


def memory_shape(wiring: Wiring) -> Shapes:
    """The memory, with one unused number if it is empty: C and some runtimes allow no less."""
    return {"memory": (max(memory_size(wiring), 1),)}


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
