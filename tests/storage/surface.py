"""Lists what programs can see of the package. `fixtures/release_0.1/surface.json` is its output."""

import dataclasses
import enum
import inspect
import io
import json
import re
import sys
from contextlib import redirect_stdout, suppress
from unittest import mock

import pydantic

import mjx_insert
from mjx_insert import actuator, cli, codesign

COMMANDS = ["init", "show", "train", "evaluate", "report", "export", "fastest", "codesign"]
COMMANDS += [f"actuator {name}" for name in ("fit", "evaluate", "adapt", "predict")]


def parameters(function):
    """The name, kind and default of each, in order."""
    return [
        [name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for name, each in inspect.signature(function).parameters.items()
    ]


def describe(thing):
    if not inspect.isclass(thing):
        return {"parameters": parameters(thing)}
    if issubclass(thing, Exception):
        return {"members": [base.__name__ for base in thing.__mro__]}
    if issubclass(thing, enum.Enum):
        return {"members": [f"{each.name}={each.value}" for each in thing]}
    members = {name: each for name, each in vars(thing).items() if not re.match("_(?!_call)", name)}
    methods = {name: parameters(each) for name, each in members.items() if inspect.isfunction(each)}
    if issubclass(thing, pydantic.BaseModel):
        return {"members": sorted({*members, *thing.model_fields})}
    fields = dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else ()
    names = {*members, *(each.name for each in fields if each.init)}
    return {"parameters": parameters(thing), "members": sorted(names), "methods": methods}


def flags(command):
    arguments = ["mjx-insert", *command.split(), "--help"]
    with (
        mock.patch.object(sys, "argv", arguments),
        mock.patch.dict("os.environ", COLUMNS="200"),
        redirect_stdout(text := io.StringIO()),
        suppress(SystemExit),
    ):
        cli.main()
    return sorted(set(re.findall(r"^\W*(--[a-z][a-z-]*)", text.getvalue(), re.M)))


def keys(document, prefix=""):
    """Every key of a JSON document, with dots between the levels."""
    if isinstance(document, list):
        return set().union(*(keys(each, prefix) for each in document))
    if not isinstance(document, dict):
        return set()
    inner = (keys(value, f"{prefix}{key}.") for key, value in document.items())
    return {prefix + key for key in document}.union(*inner)


if __name__ == "__main__":
    names = {
        f"{module.__name__}.{name}": describe(thing := getattr(module, name))
        | {"home": thing.__module__}
        for module in (mjx_insert, actuator, codesign)
        for name in module.__all__
    }
    surface = {"names": names, "flags": {command: flags(command) for command in COMMANDS}}
    lines = (
        f"{json.dumps(title)}: {{\n"
        + ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in table.items())
        + "\n}"
        for title, table in surface.items()
    )
    print("{" + ",\n".join(lines) + "}")
