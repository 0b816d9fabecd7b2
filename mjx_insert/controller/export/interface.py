"""What the C and the ONNX controller share. Programs are written against it, so it only grows."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from mjx_insert.controller import stages
from mjx_insert.controller.config import PolicyConfig
from mjx_insert.controller.controller import Controller
from mjx_insert.controller.memory import memory_size
from mjx_insert.controller.stages import FlatMemory
from mjx_insert.geometry.kinematics import Joints
from mjx_insert.storage.formats import Evaluation

Shapes = dict[str, tuple[int, ...]]

MAX_OUTPUT = 1e30  # a network that gives more has overflowed, or its command would

# A checksum inside each exported file tells an untouched export from anyone's work.
_LABEL = "mjx-insert export sha256:"
BLANK_SEAL = _LABEL + "0" * 64


class Verdict(NamedTuple):
    """What an export says of its run's score."""

    word: Literal["passed", "failed", "unscored"]
    text: str


class Origin(NamedTuple):
    """What the files of one export say of the run that they came from."""

    name: str
    verdict: Verdict
    export_id: str
    """A hexadecimal number that differs between exports of other weights, cells or verdicts."""


def origin_of(name: str, digests: Mapping[str, str], evaluation: Evaluation | None) -> Origin:
    """Describe the run with this name, these digests of its files, and this verdict, if any."""
    verdict = _verdict_of(evaluation)
    identity = json.dumps([name, digests, verdict], sort_keys=True)
    # 60 bits fit a signed 64-bit integer in any language.
    return Origin(name, verdict, "0x" + hashlib.sha256(identity.encode()).hexdigest()[:15])


def _verdict_of(evaluation: Evaluation | None) -> Verdict:
    if evaluation is None:
        return Verdict("unscored", "The run was not scored.")
    error = evaluation.error_mm.mean
    scored = f"on {evaluation.episodes:,} simulated episodes, with a mean error of {error:.3g} mm"
    if failures := evaluation.failures:
        return Verdict("failed", f"Failed {scored}: {'; '.join(failures)}.")
    return Verdict("passed", f"Passed {scored}.")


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


def after_network(
    config: PolicyConfig, memory: FlatMemory, holding: Joints, outputs: Joints
) -> tuple[Joints, FlatMemory]:
    """The second stage in float32, where a limit can round outward, and `tanh` can pass 1."""
    low, high = config.servo.joint_range if config.servo else np.outer([-1, 1], config.torque_limit)
    bounds = -_round_down(-low), _round_down(high)
    return stages.after_network(config, memory, holding, outputs, lambda x: x.clip(*bounds))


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
