"""What the C and the ONNX controller share. Programs are written against it, so it only grows."""

import hashlib
import re
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mjx_insert.control.config import PolicyConfig
from mjx_insert.control.controller import Controller
from mjx_insert.control.guard import calls_made, check, latch
from mjx_insert.control.inputs import Sensed, sense
from mjx_insert.control.memory import flatten, memory_size, remember, unflatten
from mjx_insert.control.observation import Observation
from mjx_insert.control.policy import to_command
from mjx_insert.storage.documents import Document
from mjx_insert.storage.formats import EXPORT_FORMAT

Shapes = dict[str, tuple[int, ...]]
FlatMemory = Float[Array, " memory"]
"""The controller's memory, and then the guard's one number."""

MAX_OUTPUT = 1e30  # a network that gives more has overflowed, or its command would

# A checksum inside each exported file tells an untouched export from anyone's work.
_LABEL = "mjx-insert export sha256:"
BLANK_SEAL = _LABEL + "0" * 64


class Verdict(NamedTuple):
    """What an export says of its run's score."""

    word: Literal["passed", "failed", "unscored"]
    text: str


def verdict_of(evaluation: Document | None) -> Verdict:
    """From a run's `evaluation.json`, if it has one."""
    if evaluation is None:
        return Verdict("unscored", "The run was not scored.")
    episodes, error = evaluation["episodes"], evaluation["error_mm"]["mean"]
    scored = f"on {episodes:,} simulated episodes, with a mean error of {error:.3g} mm"
    if failures := evaluation["failures"]:
        return Verdict("failed", f"Failed {scored}: {'; '.join(failures)}.")
    return Verdict("passed", f"Passed {scored}.")


def export_format(config: PolicyConfig) -> int:
    """The oldest format that describes it. Format 1 has only torques, and no yaw."""
    return EXPORT_FORMAT if config.servo or config.yaw else 1


def timing(controller: Controller) -> dict[str, float]:
    """What the header's macros and the model's metadata say about time."""
    names = "control_step", "delay_steps", "duration", "release_time", "cycle_time"
    return {name: getattr(controller, name) for name in names}


def state_shapes(config: PolicyConfig) -> Shapes:
    """The name and shape of each argument that a controller reads, in order."""
    joints = config.torque_limit.shape
    shapes = {"qpos": joints, "qvel": joints, "target_pos": (3,), "target_vel": (3,), "time": ()}
    return shapes | {"target_yaw": ()} if config.yaw else shapes


def memory_shape(config: PolicyConfig) -> Shapes:
    """The shape of a `FlatMemory`."""
    return {"memory": (memory_size(config) + 1,)}


def before_network(
    controller: Controller, memory: FlatMemory, observation: Observation
) -> tuple[Float[Array, " inputs"], Float[Array, " joints"], Float[Array, ""], FlatMemory]:
    """The network's inputs, any torque that holds the arm up, the guard's code, and the memory."""
    config, envelope = controller.config, controller.envelope
    inputs, sensed, holding = sense(config, unflatten(config, memory), observation)
    holding = jnp.zeros_like(observation.qpos) if holding is None else holding
    calls = calls_made(config, sensed)
    latched = latch(config, envelope, observation, memory[-1:], calls)
    code = check(config, envelope, observation, latched, sensed)
    return inputs, holding, code, flatten(sensed, latched)


def after_network(
    config: PolicyConfig,
    memory: FlatMemory,
    holding: Float[Array, " joints"],
    outputs: Float[Array, " joints"],
) -> tuple[Float[Array, " joints"], FlatMemory]:
    """The command and the next memory, from the results of `before_network` and the network."""
    sensed = Sensed(None, unflatten(config, memory), holding)
    # In float32 a limit can round outward, and a runtime's `tanh` can pass 1.
    low, high = config.servo.joint_range if config.servo else np.outer([-1, 1], config.torque_limit)
    command = to_command(config, sensed, outputs).clip(-_round_down(-low), _round_down(high))
    return command, flatten(remember(config, sensed.memory, command), memory[-1:])


def _round_down(values: np.ndarray) -> np.ndarray:
    nearest = values.astype(np.float32)
    return np.where(nearest > values, np.nextafter(nearest, np.float32(-np.inf)), nearest)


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
