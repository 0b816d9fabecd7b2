"""The whole controller as an ONNX model, with its guard and its metadata."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int
from onnx import ModelProto, ValueInfoProto, helper

from mjx_insert import __version__
from mjx_insert.control.controller import MAX_INPUT, Controller
from mjx_insert.control.guard import Status, check
from mjx_insert.control.memory import flatten, network_inputs, remember, unflatten
from mjx_insert.control.observation import Observation
from mjx_insert.control.policy import forward
from mjx_insert.exports import interface
from mjx_insert.exports.onnx_nodes import Nodes, translate
from mjx_insert.storage.formats import EXPORT_FORMAT

_OPSET, _IR_VERSION = 17, 8  # old enough for the runtimes that are found on robots
_OUTPUTS = ("torque", "status", "next_memory")


def onnx_model(controller: Controller, name: str) -> ModelProto:
    """The model of one control step, for the run with that name."""
    shapes = interface.state_shapes(controller.config) | interface.memory_shape(controller.config)
    nodes, traced = Nodes(), interface.trace(functools.partial(_step, controller), shapes)
    for output, value in zip(_OUTPUTS, translate(nodes, traced, list(shapes)), strict=True):
        nodes.add("Identity", value, name=output)
    inputs, outputs = map(_port, shapes, traced.in_avals), map(_port, _OUTPUTS, traced.out_avals)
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
        "name": name,
        "control_step": controller.control_step,
        "delay_steps": controller.delay_steps,
        "duration": controller.duration,
    }
    helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
    return model


def _step(
    controller: Controller, *arguments: Array
) -> tuple[Float[Array, " joints"], Int[Array, ""], Float[Array, " memory"]]:
    config, observation, memory = controller.config, Observation(*arguments[:-1]), arguments[-1]
    inputs, sensed = network_inputs(config, unflatten(config, memory), observation)
    torque = interface.limited_torque(config, outputs := forward(controller.layers, inputs))
    # Runtimes differ on whether Tanh and Min pass a NaN on, so the checks come before them.
    checks = [abs(jnp.hstack(arguments)) < MAX_INPUT, abs(outputs) < jnp.inf]
    sound = jnp.concatenate(checks, dtype=jnp.float32)
    ok = sound.sum() == len(sound)
    code = check(config, controller.envelope, observation).astype(jnp.int32)
    return (
        # A caller can leave `status` unfetched, and would then take a zero torque for an answer.
        jnp.where(ok, torque, jnp.nan),
        jnp.where(ok, code, Status.BAD_INPUT.value),
        jnp.where(ok, flatten(remember(sensed, torque), memory), memory),
    )


def _port(name: str, array: jax.ShapeDtypeStruct) -> ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, kind, array.shape)
