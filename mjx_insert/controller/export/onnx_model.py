"""The whole controller as an ONNX model, with its guard and its metadata."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int
from onnx import ModelProto, ValueInfoProto, helper

from mjx_insert import __version__
from mjx_insert.controller.controller import MAX_INPUT, Controller
from mjx_insert.controller.export import interface
from mjx_insert.controller.export.onnx_nodes import Nodes, translate
from mjx_insert.controller.guard import Status
from mjx_insert.controller.observation import Observation
from mjx_insert.controller.policy import outputs_at
from mjx_insert.controller.stages import before_network
from mjx_insert.storage.versions import EXPORT_FORMAT

_OPSET, _IR_VERSION = 17, 8  # old enough for the runtimes that are found on robots


def onnx_model(controller: Controller, origin: interface.Origin) -> ModelProto:
    """Return the model of one control step."""
    config, shapes = controller.config, interface.state_shapes(controller.config)
    if config.servo:  # this input also stops a program that takes the first output for a torque
        shapes["last_targets"] = config.torque_limit.shape
    shapes |= interface.memory_shape(config)
    results = "joint_targets" if config.servo else "torque", "status", "next_memory"
    nodes, traced = Nodes(), interface.trace(functools.partial(_step, controller), shapes)
    for result, value in zip(results, translate(nodes, traced, list(shapes)), strict=True):
        nodes.add("Identity", value, name=result)
    inputs, outputs = map(_port, shapes, traced.in_avals), map(_port, results, traced.out_avals)
    graph = helper.make_graph(nodes.nodes, "controller", [*inputs], [*outputs], nodes.constants)
    model = helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="mjx-insert",
        producer_version=__version__,
        doc_string=interface.BLANK_SEAL,
    )
    metadata = {
        "format": EXPORT_FORMAT,
        "name": origin.name,
        "export_id": origin.export_id,
        "verdict": origin.verdict.word,
        "verdict_text": origin.verdict.text,
        "interface": controller.interface,
        **interface.timing(controller),
    }
    helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
    return model


def _step(
    controller: Controller, *arguments: Array
) -> tuple[Float[Array, " joints"], Int[Array, ""], interface.FlatMemory]:
    config, (*state, memory) = controller.config, arguments
    # A caller can leave `status` unfetched, and would then take a zero torque for an answer.
    refusal = state.pop() if config.servo else jnp.nan
    observation = Observation(*state)
    inputs, holding, code, sensed = before_network(config, controller.envelope, memory, observation)
    outputs = outputs_at(controller.policy, inputs, observation.time)
    command, next_memory = interface.after_network(config, sensed, holding, outputs)
    # Runtimes differ on whether Tanh and Min pass a NaN on, so the checks come before them.
    checks = [abs(jnp.hstack([*state, memory])) < MAX_INPUT, abs(outputs) < interface.MAX_OUTPUT]
    sound = jnp.concatenate(checks, dtype=jnp.float32)
    ok = sound.sum() == len(sound)
    return (
        jnp.where(ok, command, refusal),
        jnp.where(ok, code.astype(jnp.int32), Status.BAD_INPUT.value),
        jnp.where(ok, next_memory, memory),
    )


def _port(name: str, array: jax.ShapeDtypeStruct) -> ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, kind, array.shape)
