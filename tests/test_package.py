import ast
import subprocess
import sys
import zipfile

from conftest import ROOT, python

# Imports run down this list. Modules on one line may import each other.
LAYERS = [
    {"__main__", "_released", "cli", "report"},
    {"codesign", "actuator", "ur"},
    {"insertion"},
    {"evaluation", "exports"},
    {"optim"},
    {"plant"},
    {"physics"},
    {"cell"},
    {"robot"},
    {"motors"},
    {"control"},
    {"codegen"},
    {"geometry", "storage"},
    {"presets", "errors"},
]


def imported_parts(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for path in ((prefix + alias.name).split(".") for alias in node.names):
                if path[0] == "mjx_insert" and path[1:] not in ([], ["__version__"]):
                    yield path[1]


def test_imports_run_one_way():
    depth = {name: index for index, layer in enumerate(LAYERS) for name in layer}
    package = ROOT / "mjx_insert"
    for file in set(package.rglob("*.py")) - {package / "__init__.py"}:
        own = file.relative_to(package).parts[0].removesuffix(".py")
        for used in imported_parts(file):
            assert depth[used] >= depth[own], f"{file} imports {used}"
            assert {own, used} != {"codesign", "actuator"}
            assert own != "physics" or used in ("physics", "codegen", "geometry", "errors")


def test_a_wheel_carries_the_model_and_the_trained_presets(tmp_path):
    build = [
        sys.executable,
        "-m",
        "hatchling",
        "build",
        "--target",
        "wheel",
        "--directory",
        tmp_path,
    ]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    source = f"""
import mjx_insert
assert mjx_insert.__file__.startswith({str(tmp_path)!r})
print(mjx_insert.load_cell("static").motion.steps)
print(mjx_insert.evaluate("conveyor", episodes=3).passed)
"""
    assert python(source, PYTHONPATH=str(tmp_path / "site")) == "30\nTrue\n"
    assert (tmp_path / "site" / "mjx_insert" / "report" / "page.html").is_file()
