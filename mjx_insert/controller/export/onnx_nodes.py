"""Translates a traced JAX function to ONNX, one tensor operation for each of its own."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from mjx_insert.codegen.graph.interpreter import interpret
from mjx_insert.errors import MjxInsertError

Value = str | np.ndarray
"""The name of a tensor in the graph, or a constant."""

_ELEMENTWISE = {
    **{name: name.title() for name in ("add", "sub", "mul", "div", "neg", "abs", "max", "min")},
    **{name: name.title() for name in ("sqrt", "sin", "cos", "tanh", "and", "or", "not")},
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
    "eq": "Equal",
}


class Nodes:
    """The nodes and constants of a graph that is being built."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def add(self, operation: str, *operands: Value, name: str = "", **attributes: Any) -> str:
        """Appends a node, and returns the name of its result."""
        name = name or f"{operation.lower()}_{len(self.nodes)}"
        inputs = [each if isinstance(each, str) else self._constant(each) for each in operands]
        self.nodes.append(helper.make_node(operation, inputs, [name], **attributes))
        return name

    def _constant(self, array: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(array, f"constant_{len(self.constants)}"))
        return self.constants[-1].name


def translate(graph: Nodes, traced: Any, arguments: Sequence[Value]) -> list[Value]:
    """Adds the operations of a closed jaxpr to the graph, and returns its results."""

    def apply(equation: Any, operands: list[Value]) -> Any:
        if any(isinstance(operand, str) for operand in operands):
            return _operation(graph, equation, operands)
        with jax.enable_x64(False):  # an operation on constants alone is done now
            return equation.primitive.bind(*operands, **equation.params)

    def convert(value: Any, aval: Any) -> Value:
        return value if isinstance(value, str) else np.asarray(value, aval.dtype)

    return interpret(traced.jaxpr, [*traced.consts, *arguments], apply, convert)


def _operation(graph: Nodes, equation: Any, operands: list[Value]) -> Value:
    name, parameters = equation.primitive.name, equation.params
    first, result = equation.invars[0].aval, equation.outvars[0].aval

    def reshape(value: Value, shape: Sequence[int]) -> str:
        return graph.add("Reshape", value, _integers(shape))

    match name, *operands:
        case _ if name in _ELEMENTWISE:
            return graph.add(_ELEMENTWISE[name], *operands)
        case "select_n", condition, if_false, if_true:
            return graph.add("Where", condition, if_true, if_false)
        case "convert_element_type", value:
            return graph.add("Cast", value, to=helper.np_dtype_to_tensor_dtype(result.dtype))
        case "reduce_sum", value:
            return graph.add("ReduceSum", value, _integers(parameters["axes"]), keepdims=0)
        case "dot_general", a, b if _is_plain_product(equation):
            return graph.add("MatMul", a, b)
        case "squeeze" | "reshape", value if name == "squeeze" or not parameters["dimensions"]:
            return reshape(value, result.shape)
        case "broadcast_in_dim", value if (np.diff(parameters["broadcast_dimensions"]) > 0).all():
            sizes = dict(zip(parameters["broadcast_dimensions"], first.shape, strict=True))
            value = reshape(value, [sizes.get(axis, 1) for axis in range(result.ndim)])
            grows = result.size > first.size
            return graph.add("Expand", value, _integers(result.shape)) if grows else value
        case "slice", value:
            bounds = parameters["start_indices"], parameters["limit_indices"], range(first.ndim)
            strides = parameters["strides"] or [1] * first.ndim
            return graph.add("Slice", value, *map(_integers, (*bounds, strides)))
        case "concatenate", *parts:
            return graph.add("Concat", *parts, axis=parameters["dimension"])
        case "transpose", value:
            return graph.add("Transpose", value, perm=parameters["permutation"])
    raise MjxInsertError(f"The operation {name!r} cannot be turned into ONNX.")


def _is_plain_product(equation: Any) -> bool:
    left, right = (atom.aval.ndim for atom in equation.invars)
    return right <= 2 and equation.params["dimension_numbers"] == (((left - 1,), (0,)), ((), ()))


def _integers(values: Any) -> np.ndarray:
    return np.asarray(values).astype(np.int64)
