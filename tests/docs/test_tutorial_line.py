"""The shell blocks of docs/tutorial-line.md run, and print what the page shows."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from mjx_insert.cell.file.reading import read_cell
from tests.support import ROOT
from tests.ur.support import free_host

PAGE = (ROOT / "docs" / "tutorial-line.md").read_text("utf-8")
TIMEOUT = 900  # s, after which a block is taken to hang


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.S | re.M)


def without_numbers(line):
    """Return a line's words, since measured numbers differ from one machine to the next."""
    return " ".join(re.sub(r"\d[\d.,]*", "N", line).split())


@contextmanager
def terminal(block, folder):
    """Yield a shell that runs a block, and end it afterwards with all that it started."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with subprocess.Popen(
        ["sh", "-e", "-c", block],
        cwd=folder,
        env=os.environ | {"PATH": path, "PYTHONPATH": str(ROOT), "COLUMNS": "100"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        start_new_session=True,
    ) as shell:
        try:
            yield shell
        finally:
            if shell.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)


def output_of(shell):
    output, _ = shell.communicate(timeout=TIMEOUT)
    assert shell.returncode == 0, output
    return output


def run_block(block, folder):
    with terminal(block, folder) as shell:
        return output_of(shell)


def wait_until_listening(shell):
    output = ""
    for line in shell.stdout:
        output += line
        if "A simulated robot is listening" in line:
            return output
    pytest.fail(output)


@pytest.mark.slow
def test_the_tutorial_leads_from_a_first_cell_to_a_running_line(tmp_path, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "disable")  # the renderer is slow, and has tests of its own
    host = free_host()
    script = [
        re.sub(r"^pip install .*\n", "", block, flags=re.M).replace("127.0.0.1", host)
        for block in blocks("sh")
    ]
    # The report's sweeps take minutes on the page's number of episodes.
    script = [block.replace("--episodes 100", "--episodes 2") for block in script]
    *preparation, simulate, run = script

    prepared = "".join(run_block(block, tmp_path) for block in preparation)
    assert "PASSED" in prepared
    bottle = read_cell(tmp_path / "runs" / "first" / "cell.toml").bottle
    assert (bottle.size_mm, bottle.diameter_mm, bottle.mass_kg) == (None, 45, 0.25)
    assert (tmp_path / "cell.png").is_file()
    assert (tmp_path / "runs" / "first" / "report.html").is_file()

    with terminal(simulate, tmp_path) as simulator:
        simulated = wait_until_listening(simulator)
        driven = run_block(run, tmp_path)
        simulated += output_of(simulator)
    assert re.search(r"Cycles: 14\. .* Stops: 0\.", driven)
    assert re.search(r"Bottles placed: 14\. .* Tray changes: 1\. Belt stops: [1-9]", simulated)
    assert re.search(r"Cycle complete +14 +100\.0%", simulated)
    assert "PASSED" in simulated

    printed = {without_numbers(line) for line in (prepared + simulated + driven).splitlines()}
    shown = {without_numbers(line) for line in "".join(blocks("text")).splitlines()}
    assert shown - {"..."} - printed == set()
