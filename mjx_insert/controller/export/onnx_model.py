"""The ONNX export: one guarded control step, traced by JAX and translated tensor by tensor."""

import functools
import json
from collections.abc import Iterable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr, JaxprEqn
from jaxtyping import Array, Float, Int, PyTree
from numpy.typing import ArrayLike
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from mjx_insert import __version__
from mjx_insert.codegen.graph.interpreter import aval_of, bind, interpret
from mjx_insert.controller.control_step import after_network, before_network, flat_memory_size
from mjx_insert.controller.export.metadata import (
    BLANK_SEAL,
    MAX_OUTPUT,
    Provenance,
    export_format,
    timing,
)
from mjx_insert.controller.features import Observation
from mjx_insert.controller.guard import Status
from mjx_insert.controller.policy import outputs_at
from mjx_insert.controller.runtime import MAX_INPUT, Controller
from mjx_insert.errors import MjxInsertError

# These versions are old enough for the runtimes that are found on robots.
_OPSET = 17
_IR_VERSION = 8

_COMMAND_OUTPUTS = {"torque": "torque", "position": "joint_targets"}

# The ONNX operator for each of JAX's elementwise primitives.
_ELEMENTWISE = {
    "add": "Add",
    "sub": "Sub",
    "mul": "Mul",
    "div": "Div",
    "neg": "Neg",
    "abs": "Abs",
    "max": "Max",
    "min": "Min",
    "sqrt": "Sqrt",
    "sin": "Sin",
    "cos": "Cos",
    "tanh": "Tanh",
    "and": "And",
    "or": "Or",
    "not": "Not",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
    "eq": "Equal",
}

_Tensor = str | np.ndarray
"""The name of a tensor in the graph, or a constant."""


def onnx_model(controller: Controller, provenance: Provenance) -> ModelProto:
    """Return the model of one control step."""
    shapes = _input_shapes(controller)
    arguments = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes.values()]
    with jax.enable_x64(False):  # The caller's precision must not reach the model.
        traced = jax.make_jaxpr(functools.partial(_step, controller, list(shapes)))(*arguments)
        builder = _GraphBuilder()
        results = builder.translate(traced, list(shapes))
    output_names = (_COMMAND_OUTPUTS[controller.interface], "status", "next_memory")
    for name, result in zip(output_names, results, strict=True):
        builder.add("Identity", result, name=name)
    inputs = _ports(shapes, traced.in_avals)
    outputs = _ports(output_names, traced.out_avals)
    model = helper.make_model(
        helper.make_graph(builder.nodes, "controller", inputs, outputs, builder.constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="mjx-insert",
        producer_version=__version__,
        doc_string=BLANK_SEAL,
    )
    metadata = {
        "format": export_format(controller),
        "name": provenance.name,
        "export_id": provenance.export_id,
        "verdict": provenance.verdict.word,
        "verdict_text": provenance.verdict.text,
        "interface": controller.interface,
    } | timing(controller)
    if controller.config.pick:
        metadata["slots"] = json.dumps(controller.slots.round(9).tolist())
    helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
    return model


def _input_shapes(controller: Controller) -> dict[str, tuple[int, ...]]:
    """Return the name and the shape of each of the model's inputs, in order."""
    config = controller.config
    joints = (config.joints,)
    shapes = {"qpos": joints, "qvel": joints, "target_pos": (3,), "target_vel": (3,), "time": ()}
    if config.yaw:
        shapes["target_yaw"] = ()
    if config.pick:
        shapes["pick_pos"] = (3,)
    if config.servo:
        # This input also stops a program that would take the first output for a torque.
        shapes["last_targets"] = joints
    return shapes | {"memory": (flat_memory_size(config, controller.envelope),)}


def _step(
    controller: Controller, names: Sequence[str], *arguments: Array
) -> tuple[Float[Array, " joints"], Int[Array, ""], Float[Array, " memory"]]:
    """Return the command, the status and the next memory, for the model's inputs of these names."""
    config = controller.config
    state = dict(zip(names, arguments, strict=True))
    memory = state.pop("memory")
    # On bad input, joint targets repeat `last_targets` and torques are NaN. A caller may never
    # fetch `status`, and would then mistake a zero torque for a valid command.
    refusal = state.pop("last_targets", jnp.nan)
    observation = Observation(**state)
    first = before_network(config, controller.envelope, memory, observation)
    outputs = outputs_at(controller.policy, first.inputs, observation.time)
    command, next_memory = after_network(
        config, first.memory, first.gravity_torque, outputs, float32=True
    )
    # Runtimes differ on whether Tanh and Min pass a NaN on, so the checks come before them.
    checks = [abs(jnp.hstack([*state.values(), memory])) < MAX_INPUT, abs(outputs) < MAX_OUTPUT]
    passed = jnp.concatenate(checks, dtype=jnp.float32)
    is_sound = passed.sum() == len(passed)
    return (
        jnp.where(is_sound, command, refusal),
        jnp.where(is_sound, first.status.astype(jnp.int32), Status.BAD_INPUT.value),
        jnp.where(is_sound, next_memory, memory),
    )


def _ports(names: Iterable[str], avals: Iterable[ShapedArray]) -> list[ValueInfoProto]:
    """Return the declarations of a graph's inputs, or of its outputs."""
    return [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(aval.dtype), aval.shape)
        for name, aval in zip(names, avals, strict=True)
    ]


class _GraphBuilder:
    """The nodes and the constants of an ONNX graph that is being built."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def add(self, operator: str, *operands: _Tensor, name: str = "", **attributes: PyTree) -> str:
        """Append a node, and return the name of its result."""
        name = name or f"{operator.lower()}_{len(self.nodes)}"
        inputs = [each if isinstance(each, str) else self._constant(each) for each in operands]
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def translate(self, traced: ClosedJaxpr, arguments: Sequence[_Tensor]) -> list[_Tensor]:
        """Append the operations of a closed jaxpr, and return its results."""

        def convert(value: ArrayLike, aval: ShapedArray) -> _Tensor:
            return value if isinstance(value, str) else np.asarray(value, aval.dtype)

        return interpret(traced.jaxpr, [*traced.consts, *arguments], self._translate, convert)

    def _constant(self, array: np.ndarray) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def _reshape(self, value: _Tensor, shape: Sequence[int]) -> str:
        return self.add("Reshape", value, _integers(shape))

    def _translate(self, equation: JaxprEqn, operands: list[_Tensor]) -> _Tensor:
        """Append the nodes of one equation. One whose operands are all constants is folded."""
        if not any(isinstance(operand, str) for operand in operands):
            return bind(equation, operands)
        name = equation.primitive.name
        parameters = equation.params
        first = aval_of(equation.invars[0])
        result = aval_of(equation.outvars[0])
        match name, operands:
            case _ if name in _ELEMENTWISE:
                return self.add(_ELEMENTWISE[name], *operands)
            case "select_n", [condition, if_false, if_true]:
                return self.add("Where", condition, if_true, if_false)
            case "convert_element_type", [value]:
                return self.add("Cast", value, to=helper.np_dtype_to_tensor_dtype(result.dtype))
            case "reduce_sum", [value]:
                return self.add("ReduceSum", value, _integers(parameters["axes"]), keepdims=0)
            case "dot_general", [a, b] if _is_matmul(equation):
                return self.add("MatMul", a, b)
            case "squeeze" | "reshape", [value] if (
                name == "squeeze" or not parameters["dimensions"]
            ):
                return self._reshape(value, result.shape)
            case "broadcast_in_dim", [value] if _is_increasing(parameters["broadcast_dimensions"]):
                sizes = dict(zip(parameters["broadcast_dimensions"], first.shape, strict=True))
                value = self._reshape(value, [sizes.get(axis, 1) for axis in range(result.ndim)])
                grows = result.size > first.size
                return self.add("Expand", value, _integers(result.shape)) if grows else value
            case "slice", [value]:
                starts = _integers(parameters["start_indices"])
                ends = _integers(parameters["limit_indices"])
                steps = _integers(parameters["strides"] or [1] * first.ndim)
                return self.add("Slice", value, starts, ends, _integers(range(first.ndim)), steps)
            case "concatenate", parts:
                return self.add("Concat", *parts, axis=parameters["dimension"])
            case "transpose", [value]:
                return self.add("Transpose", value, perm=parameters["permutation"])
        raise MjxInsertError(f"The operation {name!r} cannot be turned into ONNX.")


def _is_matmul(equation: JaxprEqn) -> bool:
    """Return whether a `dot_general` contracts a last axis with a vector's or a matrix's first."""
    left, right = (aval_of(atom).ndim for atom in equation.invars)
    return right <= 2 and equation.params["dimension_numbers"] == (((left - 1,), (0,)), ((), ()))


def _is_increasing(axes: Sequence[int]) -> bool:
    return list(axes) == sorted(axes)


def _integers(values: Sequence[int]) -> np.ndarray:
    return np.array(values, np.int64)
