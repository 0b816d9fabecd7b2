"""What every command has in common: its help, its exit codes and a quick start."""

import sys

import pytest

from mjx_insert import cli as command_line
from mjx_insert.cli import environment
from tests.support import cli, python


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train nothing.toml --out run", "no such cell file"),
        ("train conveyor --out run --updates 0", "updates = 0"),
        ("train conveyor", "--out"),
        ("evaluate nothing --json", "does not exist"),
        ("evaluate static --episodes 0", "episodes must be"),
        ("report static --out cell.toml", "ends in .html"),
    ],
)
def test_bad_input_exits_2_with_a_message_and_writes_nothing(tmp_path, arguments, message):
    result = cli(*arguments.split(), cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [("actuator", "actuator predict"), ("actuator fit --help", "--step-ms"), ("--version", "0.")],
)
def test_help_exits_0(arguments, shown, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["mjx-insert", *arguments.split()])
    monkeypatch.setattr(environment, "collect_garbage_rarely", lambda: None)
    with pytest.raises(SystemExit) as stop:
        command_line.main()
    assert not stop.value.code
    assert shown in capsys.readouterr().out


def test_the_command_line_imports_no_slow_library():
    source = """
import sys, mjx_insert.cli
print([name for name in ("jax", "mujoco", "pydantic", "matplotlib") if name in sys.modules])
"""
    assert python(source) == "[]\n"


@pytest.mark.slow
def test_a_cell_is_checked_without_jax():
    source = "import sys, mjx_insert; mjx_insert.load_cell('static'); print('jax' in sys.modules)"
    assert python(source) == "False\n"
