"""Only `cli/` knows the flags. The library's messages serve a Python caller too."""

import ast
import inspect
import re

import pytest

from mjx_insert import cli
from mjx_insert.cli.cluster import Flags
from mjx_insert.ur import Installation
from tests.support import ROOT

PACKAGE = ROOT / "mjx_insert"
# A command ends at a backtick, a tag, a comma, the end of its sentence or the end of its string.
WHOLE_COMMAND = re.compile(r"mjx-insert [a-z].*?(?:[`<,]|\.\s|$)", re.S)
FLAG = re.compile(r"(?<![\w-])--([a-z][a-z0-9-]*)")


def our_flags():
    """Return the name of every flag of every command, without its dashes."""
    names = {"from", "help"}
    for function in (*cli._COMMANDS.values(), Flags, Installation):
        names.update(inspect.signature(function).parameters)
    return {name.replace("_", "-") for name in names}


def strings(node):
    """Yield each string in a syntax tree, with an f-string's fields as X."""
    if isinstance(node, ast.JoinedStr):
        yield "".join(part.value if isinstance(part, ast.Constant) else "X" for part in node.values)
        children = [part for part in node.values if not isinstance(part, ast.Constant)]
    else:
        children = ast.iter_child_nodes(node)
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    for child in children:
        yield from strings(child)


def flags_named_in(source):
    """Return our flags that a module names outside a whole command. Other programs' are free."""
    named = set()
    for text in strings(ast.parse(source)):
        named.update(FLAG.findall(WHOLE_COMMAND.sub("", text)))
    return sorted(named & our_flags())


def test_no_library_module_names_a_flag():
    offenders = {}
    for file in PACKAGE.rglob("*.py"):
        if not file.is_relative_to(PACKAGE / "cli"):
            offenders[str(file.relative_to(PACKAGE))] = flags_named_in(file.read_text())
    assert {name: flags for name, flags in offenders.items() if flags} == {}


@pytest.mark.parametrize(
    ("source", "flags"),
    [
        ('"Add --resume."', ["resume"]),
        ('check(file, "--out")', ["out"]),
        ('f"{x} is bad. Raise --join-timeout."', ["join-timeout"]),
        ('f"Run: mjx-insert train {cell} --out {run} --resume"', []),
        ('"Run `mjx-insert train CELL --out RUN`, with another --seed."', ["seed"]),
        ('"Try mjx-insert evaluate RUN. Then add --json."', ["json"]),
        ('run(["cc", "--version"])', []),
    ],
)
def test_a_flag_is_found_unless_it_is_part_of_a_command(source, flags):
    assert flags_named_in(source) == flags
