import ast
import collections
import subprocess
import sys
import zipfile

from tests.support import ROOT, python

PACKAGE = ROOT / "mjx_insert"

# Imports run down this list. The parts on one line do not import each other.
LAYERS = [
    ["__main__"],
    ["cli"],
    ["codesign", "actuator", "ur"],
    ["insertion"],
    ["optim", "reporting"],
    ["physics", "cell"],
    ["robot"],
    ["actuator.model"],
    ["controller"],
    ["codegen"],
    ["geometry", "storage"],
    ["presets", "errors"],
]
DEPTHS = {part: depth for depth, layer in enumerate(LAYERS) for part in layer}


def modules():
    """The dotted name and the syntax tree of each module, without the package's own name."""
    for file in sorted(set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}):
        yield ".".join(file.relative_to(PACKAGE).with_suffix("").parts), ast.parse(file.read_text())


def imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                package, _, name = (prefix + alias.name).partition(".")
                if package == "mjx_insert" and name not in ("", "__version__"):
                    yield name


def part_of(name):
    return max((part for part in DEPTHS if f"{name}.".startswith(f"{part}.")), key=len)


def test_imports_run_one_way():
    upward = [
        f"{name} imports {used}"
        for name, tree in modules()
        for used in imports(tree)
        if part_of(used) != part_of(name) and DEPTHS[part_of(used)] <= DEPTHS[part_of(name)]
    ]
    assert upward == []


def test_no_folder_holds_over_fifteen_modules():
    sizes = collections.Counter(file.parent for file in PACKAGE.rglob("*.py"))
    assert [folder for folder, size in sizes.items() if size > 15] == []


def test_no_public_class_name_is_defined_twice():
    counts = collections.Counter(
        node.name for _, tree in modules() for node in tree.body if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in counts.items() if count > 1 and name[0] != "_"] == []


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
    templates = [file.relative_to(ROOT) for file in PACKAGE.rglob("*.html")]
    assert templates
    assert all((tmp_path / "site" / file).is_file() for file in templates)
