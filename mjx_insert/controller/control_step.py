"""One control step, with its guard, on a flat memory array. All generated code traces this.

The step has two stages, around the network. ONNX traces them with JAX. `control_step_source`
traces them into the one C template, for the calls of a loaded controller and for the C export.
"""

from __future__ import annotations

import textwrap
from pathlib import Path
from string import Template
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.codegen.graph.numpy_tracer import CTracer
from mjx_insert.codegen.graph.printer import DOUBLE, FLOAT
from mjx_insert.controller.config import AnyArray, PolicyConfig
from mjx_insert.controller.features import Observation
from mjx_insert.controller.guard import (
    Envelope,
    guard_memory_size,
    status_code,
    update_guard_memory,
)
from mjx_insert.controller.interfaces import clip, control_interface
from mjx_insert.controller.policy import (
    flatten_memory,
    is_returning,
    map_arrays,
    memory_size,
    record_command,
    sense,
    to_command,
    unflatten_memory,
    zero_observation,
)
from mjx_insert.geometry.kinematics import Joints

STRIP = 16
"""Number of a layer's outputs that the C computes at once: the floats in the widest vector."""

type FlatMemory = Float[AnyArray, " memory"]
"""The controller's flattened `Memory`, followed by the `GuardMemory`."""


class FirstStage(NamedTuple):
    """The results of `before_network`."""

    inputs: Float[AnyArray, " inputs"]
    """The network's inputs."""
    gravity_torque: Joints
    """The gravity torque in N m, or zeros if the controller does not need it."""
    status: Float[AnyArray, ""]
    """The code of the guard's `Status`."""
    memory: FlatMemory


class ControlStepSource(NamedTuple):
    """The C of a controller's step, which defines `run_policy`. See control_step.c.in."""

    text: str
    constants: Float[np.ndarray, " constants"]
    """The array that the C takes as `k`. It is empty if the constants are in the text."""


def flat_memory_size(config: PolicyConfig, envelope: Envelope) -> int:
    """Return the length of a `FlatMemory`."""
    return memory_size(config) + guard_memory_size(envelope)


def observation_size(config: PolicyConfig) -> int:
    """Return the length of an observation as one flat array, which always includes a yaw."""
    return 2 * config.joints + (11 if config.pick else 8)


def before_network(
    config: PolicyConfig, envelope: Envelope, memory: FlatMemory, observation: Observation
) -> FirstStage:
    """Filter an observation, compute the network's inputs, and run the guard."""
    sensed = sense(config, unflatten_memory(config, memory), observation)
    guard_memory = memory[memory_size(config) :]
    guard_memory = update_guard_memory(config, envelope, observation, sensed.memory, guard_memory)
    status = status_code(config, envelope, observation, sensed.memory, guard_memory)
    gravity = 0 * observation.qpos if sensed.gravity_torque is None else sensed.gravity_torque
    return FirstStage(sensed.inputs, gravity, status, flatten_memory(sensed.memory, guard_memory))


def after_network(
    config: PolicyConfig, memory: FlatMemory, gravity: Joints, outputs: Joints, float32: bool
) -> tuple[Joints, FlatMemory]:
    """Return the command and the next memory, from `before_network` and the network's outputs.

    If `float32` is true, the command is clipped again, since in single precision a limit can round
    outward and `tanh` can exceed 1.
    """
    sensed = unflatten_memory(config, memory)
    command = to_command(config, sensed, gravity, outputs)
    if float32:
        lowest, highest = control_interface(config).bounds
        command = clip(command, -_round_down_to_float32(-lowest), _round_down_to_float32(highest))
    guard_memory = memory[memory_size(config) :]
    return command, flatten_memory(record_command(config, sensed, command), guard_memory)


def _round_down_to_float32(values: np.ndarray) -> np.ndarray:
    nearest = values.astype(np.float32)
    return np.where(nearest > values, np.nextafter(nearest, np.float32(-np.inf)), nearest)


def control_step_source(
    config: PolicyConfig, envelope: Envelope, *, for_export: bool
) -> ControlStepSource:
    """Trace a controller's step into C99. This needs no JAX.

    Args:
        config: The controller's configuration.
        envelope: The guard's ranges.
        for_export: Whether to compute in float32, with the constants in the text. Otherwise the C
            is in float64 and reads its constants from an array, so that all controllers of one
            kind share one source, which is compiled once.
    """
    c_type = FLOAT if for_export else DOUBLE
    tracer = CTracer(c_type, literal_constants=for_export)
    # The envelope's numbers are often equal or zero by chance. They are kept from constant folding,
    # which would change the source. Only the latency stays a plain number, since the guard branches
    # on it.
    envelope = map_arrays(tracer.unfolded, envelope)._replace(latency=envelope.latency)
    memory = tracer.argument("memory", flat_memory_size(config, envelope))
    fields = tracer.parts("observation", *zero_observation(config))
    observation: Observation = Observation._make(fields)
    first = before_network(config, envelope, memory, observation)
    sense_body = tracer.body(
        inputs=first.inputs,
        gravity=first.gravity_torque,
        status=first.status,
        next_memory=first.memory,
        returning=is_returning(config, observation.time),
    )

    gravity = tracer.argument("gravity", config.joints)
    outputs = tracer.argument("outputs", config.joints)
    command, next_memory = after_network(config, memory, gravity, outputs, float32=for_export)
    actuate_body = tracer.body(command=command, next_memory=next_memory)

    text = Template(Path(__file__).with_suffix(".c.in").read_text()).substitute(
        real=c_type.name,
        joints=config.joints,
        observation_size=observation_size(config),
        memory_size=len(memory),
        input_size=len(first.inputs),
        strip=STRIP,
        sense=textwrap.indent(sense_body, "  "),
        actuate=textwrap.indent(actuate_body, "  "),
    )
    return ControlStepSource(text, np.array(tracer.table.values))
