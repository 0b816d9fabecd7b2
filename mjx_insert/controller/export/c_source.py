"""Fills in the C templates: the traced kinematics as statements, and the network as tables."""

import functools
import itertools
import re
import textwrap
from collections.abc import Callable
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mjx_insert.codegen.graph.jax_tracer import unroll
from mjx_insert.codegen.graph.printer import FLOAT, CPrinter, float_literal
from mjx_insert.codegen.graph.scalars import Graph, ancestors
from mjx_insert.controller.controller import MAX_INPUT, Controller
from mjx_insert.controller.export import interface
from mjx_insert.controller.guard import Status
from mjx_insert.controller.observation import Observation
from mjx_insert.controller.policy import Layer, is_returning
from mjx_insert.controller.stages import before_network
from mjx_insert.storage.versions import EXPORT_FORMAT

DEFAULT_PREFIX = "controller"
_LANES = 16  # floats in the widest vector register
_TARGET_TOLERANCE, _TORQUE_TOLERANCE = 1e-5, 1e-3  # of the example: rad, and a share of the limit


def example_name(prefix: str) -> str:
    """The name of the example's file."""
    return "example.c" if prefix == DEFAULT_PREFIX else f"{prefix}_example.c"


def c_header(controller: Controller, origin: interface.Origin, prefix: str) -> str:
    """Return the text of `controller.h`."""
    config = controller.config
    return _fill(
        "controller.h",
        prefix,
        export_id=origin.export_id,
        verdict=origin.verdict.word.upper(),
        verdict_text=_string_literal(origin.verdict.text),
        format=EXPORT_FORMAT,
        name=_string_literal(origin.name),
        joints=len(config.torque_limit),
        memory=interface.memory_shape(config)["memory"][0],
        interface=controller.interface.upper(),
        reads_yaw=int(bool(config.yaw)),
        max_input=float_literal(MAX_INPUT),
        **interface.timing(controller),
        **{status.name.lower(): status.value for status in Status},
    )


def c_source(controller: Controller, origin: interface.Origin, prefix: str) -> str:
    """Return the text of `controller.c`."""
    config, networks = controller.config, (controller.layers, controller.return_layers)
    layers = [_padded(layer) for network in networks for layer in network]
    state = interface.state_shapes(config) | {"target_yaw": ()}
    memory, joints = interface.memory_shape(config), config.torque_limit.shape

    def sense(flat: Any, *arguments: Any) -> tuple[Any, ...]:
        observation = Observation(*arguments)
        returning = is_returning(config, observation.time)
        return *before_network(config, controller.envelope, flat, observation), returning

    actuate = functools.partial(interface.after_network, config)
    return _fill(
        "controller.c",
        prefix,
        export_id=origin.export_id,
        lanes=_LANES,
        width=max(max(kernel.shape) for kernel, _ in layers),
        max_output=float_literal(interface.MAX_OUTPUT),
        tables="\n".join(_tables(index, layer) for index, layer in enumerate(layers)),
        layers="\n".join(
            f"  {{{len(kernel)}, {len(bias)}, KERNEL_{index}, BIAS_{index}}},"
            for index, (kernel, bias) in enumerate(layers)
        ),
        networks=", ".join(map(str, itertools.accumulate(map(len, networks), initial=0))),
        sense=_body(sense, memory | state, "inputs", "holding", "code", "next", "returning"),
        actuate=_body(actuate, memory | {"holding": joints, "outputs": joints}, "command", "next"),
    )


def c_example(controller: Controller, first: Observation, prefix: str) -> str:
    """The text of `example.c`, which checks an episode's first command against NumPy's."""
    limit, servo = controller.config.torque_limit, controller.config.servo
    values = first._asdict() | {
        "expected": controller(*first),
        "tolerance": np.full_like(limit, _TARGET_TOLERANCE) if servo else _TORQUE_TOLERANCE * limit,
    }
    literals = {name: _literals(value) for name, value in values.items()}
    return _fill("example.c", prefix, unit="rad" if servo else "N m", **literals)


def _fill(file: str, prefix: str, /, **values: object) -> str:
    """The templates are written with the default prefix, so that they read as C."""
    template = (Path(__file__).parent / "templates" / f"{file}.in").read_text()
    names = {"controller": prefix, "CONTROLLER": prefix.upper(), "example.c": example_name(prefix)}
    pattern = r"controller(?=_|\.[ch]\b)|CONTROLLER(?=_)|example\.c"
    renamed = re.sub(pattern, lambda match: names[match[0]], template)
    return Template(renamed).substitute(values, seal=interface.BLANK_SEAL)


def _body(function: Callable[..., Any], shapes: interface.Shapes, *results: str) -> str:
    """Statements that read the arguments named in `shapes`, and write the arrays `results`."""
    graph, traced = Graph(), interface.trace(function, shapes)
    arguments = {name: graph.inputs(shape) for name, shape in shapes.items()}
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
    used = set(ancestors(writes.values()))
    unused = [f"(void){name};" for name, array in arguments.items() if used.isdisjoint(array.flat)]
    lines = unused + CPrinter(reads, FLOAT).assign(writes)
    return textwrap.indent("\n".join(lines), "  ")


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
    escaped = re.sub(rb"[^\w .,:;-]", lambda match: b"\\%03o" % match[0][0], text.encode())
    return f'"{escaped.decode()}"'
