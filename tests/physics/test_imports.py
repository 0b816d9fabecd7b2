"""The engines are siblings: only the top level of `physics` knows both."""

import ast

import pytest

from tests.support import ROOT

PACKAGE = "mjx_insert.physics"


def imported_parts(folder):
    """Return the subpackages and modules of `physics` that the modules of a folder import."""
    names = []
    for file in (ROOT / "mjx_insert" / "physics" / folder).glob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{file} has a relative import, which is not followed."
                names += [f"{node.module}.{alias.name}" for alias in node.names]
    inside = [name.removeprefix(f"{PACKAGE}.") for name in names if name.startswith(f"{PACKAGE}.")]
    return {name.partition(".")[0] for name in inside}


@pytest.mark.parametrize("folder", ["common", "mjx", "fused"])
def test_a_subpackage_imports_only_itself_and_common(folder):
    assert imported_parts(folder) == {folder, "common"}


def test_the_top_level_imports_both_engines():
    assert imported_parts(".") >= {"mjx", "fused"}
