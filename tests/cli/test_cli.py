import base64
import importlib
import io
import json
import re
import subprocess
import sys
from ctypes.util import find_library

import numpy as np
import pytest
from PIL import Image

from mjx_insert import load_controller
from mjx_insert.storage import runs
from tests.support import ROOT, cli, python

RUNTIMES = {"load_controller", "numpy", "numpy_with_guard", "flax_jit", "onnxruntime", "c"}


def pictures(page):
    encoded = re.findall(r'src="data:image/\w+;base64,([^"]+)"', page)
    return [Image.open(io.BytesIO(base64.b64decode(each))) for each in encoded]


def test_json_is_the_only_output():
    result = cli("evaluate", "static", "--episodes", 20, "--json")
    document = json.loads(result.stdout)
    assert (result.returncode, result.stderr) == (0, "")
    assert (document["passed"], document["seated"]["count"]) == (True, 20)


def test_a_missed_tolerance_exits_1(run_copy):
    file = run_copy / runs.CELL
    file.write_text(file.read_text().replace("error_mm = 0.5", "error_mm = 0.001"))
    result = cli("evaluate", run_copy, "--episodes", 20)
    assert result.returncode == 1
    assert "FAILED" in result.stdout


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


def test_a_report_spares_other_pages_and_names_damaged_metrics(run_copy):
    notes = run_copy / "notes.html"
    notes.write_text("mine")
    assert "is not a report" in cli("report", run_copy, "--out", notes).stderr
    assert notes.read_text() == "mine"
    with (run_copy / runs.METRICS).open("a") as metrics:
        metrics.write('{"update": 1001}\n')
    assert "metrics.jsonl is damaged" in cli("report", run_copy).stderr


def test_a_cell_is_checked_without_jax():
    source = "import sys, mjx_insert; mjx_insert.load_cell('static'); print('jax' in sys.modules)"
    assert python(source) == "False\n"


@pytest.mark.skipif(not find_library("EGL"), reason="no headless OpenGL")
def test_a_presets_report_is_self_contained_and_moves(tmp_path):
    cache = tmp_path / "cache"
    result = cli(
        "report", "conveyor", "--episodes", 20, cwd=tmp_path, MUJOCO_GL="", XDG_CACHE_HOME=cache
    )
    assert (result.returncode, result.stderr) == (0, "Sweep 1 of 1: speed_mm_s\n")
    assert result.stdout.startswith("PASSED")
    assert [folder.name for folder in cache.iterdir()] == ["mjx-insert"]
    page = (tmp_path / "conveyor-report.html").read_text()
    assert not re.search(r'(src|href)="(?!data:)', page)
    animation, *plots = pictures(page)
    assert len(plots) == 4
    first = np.array(animation.convert("L"), float)
    animation.seek(animation.n_frames - 1)
    assert (abs(np.array(animation.convert("L")) - first) > 30).mean() > 0.02


def test_without_opengl_the_report_has_its_plots_and_names_stay_text(run_copy):
    run = run_copy.rename(run_copy.with_name("<script>&$name"))
    metrics = run / runs.METRICS
    metrics.write_text(metrics.read_text().replace('"belt"', '"$\\\\nonsense$"'))
    result = cli("report", run, "--episodes", 1, MUJOCO_GL="no-such-backend")
    page = (run / runs.REPORT).read_text()
    assert result.returncode == 0
    assert "apt install" in result.stderr
    assert "apt install" in page
    assert len(pictures(page)) == 4
    assert "<h1>&lt;script&gt;&amp;$name</h1>" in page


@pytest.fixture
def latency(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("latency")


@pytest.mark.parametrize(("slowest_us", "over", "code"), [(299, 0, 0), (1000, 2, 1)])
def test_the_latency_benchmark_sums_up_given_times(
    latency, monkeypatch, capsys, slowest_us, over, code
):
    # Of 101 sorted times, the median is the 51st and the 99th percentile the 100th.
    flax = 1000.0 * np.r_[slowest_us + 1, slowest_us, 99:0:-1]
    times = {"flax_jit": flax, "c": np.r_[5000, np.full(100, 2000.0)]}
    timed = {name: latency.Timed(each, None) for name, each in times.items()}
    monkeypatch.setattr(latency, "time_runtimes", lambda *_: (timed, {}))
    with pytest.raises(SystemExit) as stop:
        latency.main(calls=101, json=True)
    keys = "median_ms", "p99_ms", "worst_ms", "calls_over_budget", "speedup_over_flax_jit"
    expected = {
        "flax_jit": (0.051, slowest_us / 1000, (slowest_us + 1) / 1000, over, 1),
        "c": (0.002, 0.002, 0.005, 0, 25.5),
    }
    assert json.loads(capsys.readouterr().out)["runtimes"] == {
        name: pytest.approx(dict(zip(keys, row, strict=True))) for name, row in expected.items()
    }
    assert stop.value.code == code


@pytest.mark.parametrize("run", ["conveyor", "line"])
def test_each_timed_runtime_computes_the_controllers_torque(latency, run):
    timed, skipped = latency.time_runtimes(run, calls := 50)
    controller, states = load_controller(run), latency.record_states(run)
    expected = np.array([controller(*state) for state in states[: latency.WARM_UP_CALLS + calls]])
    assert (timed.keys(), skipped) == (RUNTIMES, {})
    for name, (nanoseconds, torques) in timed.items():
        assert nanoseconds.shape == (calls,)
        np.testing.assert_allclose(torques, expected[-calls:], atol=0.05, err_msg=name)


def test_the_latency_benchmark_reports_every_runtime():
    command = [sys.executable, ROOT / "benchmarks" / "latency.py", "--calls", "50", "--json"]
    runtimes = json.loads(subprocess.run(command, capture_output=True).stdout)["runtimes"]
    assert runtimes.keys() == RUNTIMES


@pytest.mark.parametrize("page", ["README.md", "docs/api.md", "docs/engines.md"])
def test_the_documented_examples_run(page, tmp_path, monkeypatch, quick_compiles):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.S)
    # Training has tests of its own, and would take minutes here.
    quick = [example for example in examples if "train(" not in example]
    assert quick
    for example in quick:
        exec(example, {})
