"""Fills in the C templates: the traced kinematics as statements, and the network as tables."""

import re
import textwrap
from collections.abc import Callable
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mjx_insert.cell.episodes import Episode
from mjx_insert.codegen.scalars import Graph
from mjx_insert.codegen.source import float_literal, statements
from mjx_insert.codegen.unroll import symbols, unroll
from mjx_insert.control.controller import MAX_INPUT, Controller
from mjx_insert.control.guard import Status, check
from mjx_insert.control.memory import flatten, network_inputs, remember, unflatten
from mjx_insert.control.observation import Observation
from mjx_insert.control.policy import Layer
from mjx_insert.exports import interface
from mjx_insert.storage.formats import EXPORT_FORMAT

_LANES = 16  # floats in the widest vector register
_CALLS = {
    **{name: f"{name}f({{0}})" for name in ("sqrt", "sin", "cos", "tanh")},
    "abs": "fabsf({0})",
    # Unlike fminf and fmaxf, these are not calls, and let a NaN on either side through.
    "min": "{0} < {1} || isnan({0}) ? {0} : {1}",
    "max": "{0} > {1} || isnan({0}) ? {0} : {1}",
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
    "eq": "{0} == {1}",
    "select": "{0} != 0.0f ? {2} : {1}",
}


def c_header(controller: Controller, name: str) -> str:
    """The text of `controller.h`, for the run with that name."""
    return _fill(
        "controller.h",
        format=EXPORT_FORMAT,
        name=_string_literal(name),
        joints=len(controller.config.torque_limit),
        memory=interface.memory_shape(controller.config)["memory"][0],
        control_step=controller.control_step,
        delay_steps=controller.delay_steps,
        duration=controller.duration,
        max_input=float_literal(MAX_INPUT),
        **{status.name.lower(): status.value for status in Status},
    )


def c_source(controller: Controller) -> str:
    """The text of `controller.c`."""
    config, layers = controller.config, [_padded(layer) for layer in controller.layers]
    state, memory = interface.state_shapes(config), interface.memory_shape(config)

    def sense(flat: Any, *observation: Any) -> tuple[Any, Any]:
        inputs, sensed = network_inputs(config, unflatten(config, flat), Observation(*observation))
        return inputs, flatten(sensed, flat)

    def actuate(flat: Any, outputs: Any) -> tuple[Any, Any]:
        torque = interface.limited_torque(config, outputs)
        return torque, flatten(remember(unflatten(config, flat), torque), flat)

    def guard(*observation: Any) -> Any:
        return check(config, controller.envelope, Observation(*observation))

    return _fill(
        "controller.c",
        lanes=_LANES,
        width=max(max(kernel.shape) for kernel, _ in layers),
        tables="\n".join(_tables(index, layer) for index, layer in enumerate(layers)),
        layers="\n".join(
            f"  {{{len(kernel)}, {len(bias)}, KERNEL_{index}, BIAS_{index}}},"
            for index, (kernel, bias) in enumerate(layers)
        ),
        sense=_body(sense, memory | state, "inputs", "next"),
        actuate=_body(actuate, memory | {"outputs": config.torque_limit.shape}, "torque", "next"),
        check=_body(guard, state, "code"),
    )


def c_example(controller: Controller, episode: Episode) -> str:
    """The text of `example.c`, which checks an episode's first torque against NumPy's."""
    state = episode._asdict() | {"qvel": np.zeros_like(episode.qpos)}
    values = state | {
        "expected": controller(**state, time=0.0),
        "limit": controller.config.torque_limit,
    }
    return _fill("example.c", **{name: _literals(value) for name, value in values.items()})


def _fill(file: str, /, **values: object) -> str:
    template = Path(__file__).parent / "templates" / f"{file}.in"
    return Template(template.read_text()).substitute(values, seal=interface.BLANK_SEAL)


def _body(function: Callable[..., Any], shapes: interface.Shapes, *results: str) -> str:
    """Statements that read the arguments named in `shapes`, and write the arrays `results`."""
    graph, traced = Graph(), interface.trace(function, shapes)
    arguments = {name: symbols(graph, shape) for name, shape in shapes.items()}
    arrays = unroll(graph, traced.jaxpr, [*traced.consts, *arguments.values()])
    reads = {
        node: f"{name}[{slot}]" if array.ndim else name
        for name, array in arguments.items()
        for slot, node in enumerate(array.flat)
    }
    writes = {
        f"{name}[{slot}]": value
        for name, array in zip(results, arrays, strict=True)
        for slot, value in enumerate(array.flat)
    }
    return textwrap.indent("\n".join(statements(reads, writes, "float", "{}", _CALLS)), "  ")


def _padded(layer: Layer) -> Layer:
    """Zeros fill each side to whole vectors, so that no loop has a remainder."""
    kernel, bias = (np.pad(each, [(0, -size % _LANES) for size in each.shape]) for each in layer)
    return kernel, bias


def _tables(index: int, layer: Layer) -> str:
    kernel, bias = layer
    # In the order that `dense` reads it: a strip of columns at a time.
    strips = kernel.reshape(len(kernel), -1, _LANES).swapaxes(0, 1)
    return "\n".join(
        f"static const float {name}_{index}[] = {{\n"
        + "".join(f"  {_literals(row)},\n" for row in array.reshape(-1, _LANES // 2))
        + "};"
        for name, array in (("KERNEL", strips), ("BIAS", bias))
    )


def _literals(values: ArrayLike) -> str:
    return ", ".join(map(float_literal, np.ravel(values)))


def _string_literal(text: str) -> str:
    """Octal escapes, which end after three digits, leave no quote, trigraph or comment."""
    escaped = re.sub(rb"[^\w .-]", lambda match: b"\\%03o" % match[0][0], text.encode())
    return f'"{escaped.decode()}"'
