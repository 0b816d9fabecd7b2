"""The C export: a header, the traced control step with its weights as tables, and an example."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import Template

import numpy as np
from numpy.typing import ArrayLike

from mjx_insert.codegen.graph.printer import float_literal
from mjx_insert.controller.control_step import STRIP, control_step_source, flat_memory_size
from mjx_insert.controller.export.metadata import (
    BLANK_SEAL,
    MAX_OUTPUT,
    Provenance,
    export_format,
    timing,
)
from mjx_insert.controller.features import Observation
from mjx_insert.controller.guard import Status
from mjx_insert.controller.interfaces import control_interface
from mjx_insert.controller.mlp import Layer
from mjx_insert.controller.runtime import MAX_INPUT, Controller

DEFAULT_PREFIX = "controller"

# The largest difference between the example's command and NumPy's.
_TARGET_TOLERANCE = 1e-5  # rad
_TORQUE_TOLERANCE = 1e-3  # of the limit

_NUMBERS_PER_LINE = 8


def example_name(prefix: str) -> str:
    """Return the name of the example's file."""
    return "example.c" if prefix == DEFAULT_PREFIX else f"{prefix}_example.c"


def c_header(controller: Controller, provenance: Provenance, prefix: str) -> str:
    """Return the text of `controller.h`."""
    config = controller.config
    values = {
        "export_id": provenance.export_id,
        "verdict": provenance.verdict.word.upper(),
        "verdict_text": _string_literal(provenance.verdict.text),
        "format": export_format(controller),
        "name": _string_literal(provenance.name),
        "joints": config.joints,
        "memory": flat_memory_size(config, controller.envelope),
        "interface": controller.interface.upper(),
        "reads_yaw": 1 if config.yaw else 0,
        "picks": 1 if config.pick else 0,
        "slots": len(controller.slots),
        "slot_positions": "".join(f" \\\n  {{{_float_literals(x)}}}," for x in controller.slots),
        "max_input": float_literal(MAX_INPUT),
    }
    status_codes = {status.name.lower(): status.value for status in Status}
    return _fill_template("controller.h", prefix, values | timing(controller) | status_codes)


def c_source(controller: Controller, provenance: Provenance, prefix: str) -> str:
    """Return the text of `controller.c`."""
    layers = [_padded(layer) for layer in (*controller.layers, *controller.return_layers)]
    entries = [
        f"  {{{len(kernel)}, {len(bias)}, KERNEL_{index}, BIAS_{index}}},"
        for index, (kernel, bias) in enumerate(layers)
    ]
    step = control_step_source(controller.config, controller.envelope, for_export=True)
    values = {
        "export_id": provenance.export_id,
        "step": step.text.strip(),
        "tables": _tables(layers),
        "layers": "\n".join(entries),
        "width": max(len(bias) for _, bias in layers),
        "depth": len(controller.layers),
        "return_depth": len(controller.return_layers),
        "max_output": float_literal(MAX_OUTPUT),
    }
    return _fill_template("controller.c", prefix, values)


def c_example(controller: Controller, first: Observation, prefix: str) -> str:
    """Return the text of `example.c`, which checks an episode's first command against NumPy's."""
    config = controller.config
    if controller.interface == "position":
        tolerance = np.full(config.joints, _TARGET_TOLERANCE)
    else:
        tolerance = _TORQUE_TOLERANCE * config.torque_limit
    arrays = first._asdict() | {"expected": controller(**first._asdict()), "tolerance": tolerance}
    values = {name: _float_literals(x) for name, x in arrays.items() if x is not None}
    values["unit"] = control_interface(config).unit
    if config.pick:
        values["declare_pick"] = f"\n  const float pick_pos[] = {{{values['pick_pos']}}};"
        values |= {"function": "command_with_pick", "pass_pick": " pick_pos,"}
    else:
        values |= {"declare_pick": "", "function": "command", "pass_pick": ""}
    return _fill_template("example.c", prefix, values)


def _fill_template(file: str, prefix: str, values: Mapping[str, object]) -> str:
    """Return a C template with `values` substituted, and its identifiers renamed to `prefix`.

    The templates are written with the default prefix, so that they read as plain C.
    """
    template = (Path(__file__).parent / "templates" / f"{file}.in").read_text()
    names = {"controller": prefix, "CONTROLLER": prefix.upper(), "example.c": example_name(prefix)}
    pattern = r"controller(?=_|\.[ch]\b)|CONTROLLER(?=_)|example\.c"
    renamed = re.sub(pattern, lambda match: names[match[0]], template)
    return Template(renamed).substitute(values, seal=BLANK_SEAL)


def _padded(layer: Layer) -> Layer:
    """Pad a layer's outputs with zeros to a multiple of `STRIP`, so that the loops vectorise."""
    kernel, bias = layer
    extra = -len(bias) % STRIP
    return np.pad(kernel, ((0, 0), (0, extra))), np.pad(bias, (0, extra))


def _tables(layers: Sequence[Layer]) -> str:
    """Return the definitions of the arrays KERNEL_n and BIAS_n, for each layer n."""
    lines = []
    for index, (kernel, bias) in enumerate(layers):
        for name, array in (("KERNEL", kernel), ("BIAS", bias)):
            lines.append(f"static const float {name}_{index}[] = {{")
            lines += [f"  {_float_literals(row)}," for row in array.reshape(-1, _NUMBERS_PER_LINE)]
            lines.append("};")
    return "\n".join(lines)


def _float_literals(values: ArrayLike) -> str:
    return ", ".join(map(float_literal, np.ravel(values)))


def _string_literal(text: str) -> str:
    """Return any text as a C string literal, with quotes, trigraphs and comment marks escaped.

    The escapes are octal, since those end after three digits.
    """
    escaped = re.sub(rb"[^\w .,:;-]", lambda match: b"\\%03o" % ord(match[0]), text.encode())
    return f'"{escaped.decode()}"'
