"""The benchmark of a controller's latency in each runtime."""

import importlib
import json
import subprocess
import sys

import numpy as np
import pytest

from mjx_insert import load_controller
from tests.support import ROOT

pytestmark = pytest.mark.slow

RUNTIMES = {"load_controller", "numpy", "numpy_with_guard", "flax_jit", "onnxruntime", "c"}


@pytest.fixture
def latency(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("latency")


@pytest.mark.parametrize(("slowest_us", "over", "code"), [(299, 0, 0), (1000, 2, 1)])
def test_given_times_are_summed_up(latency, monkeypatch, capsys, slowest_us, over, code):
    # Of 101 sorted times, the median is the 51st and the 99th percentile the 100th.
    flax = 1000.0 * np.r_[slowest_us + 1, slowest_us, 99:0:-1]
    times = {"flax_jit": flax, "c": np.r_[5000, np.full(100, 2000.0)]}
    timed = {name: latency.Timed(each, None) for name, each in times.items()}
    monkeypatch.setattr(latency, "time_runtimes", lambda *_: (timed, {}))
    with pytest.raises(SystemExit) as stop:
        latency.main(calls=101, json=True)
    keys = ("median_ms", "p99_ms", "worst_ms", "calls_over_budget", "speedup_over_flax_jit")
    expected = {
        "flax_jit": (0.051, slowest_us / 1000, (slowest_us + 1) / 1000, over, 1),
        "c": (0.002, 0.002, 0.005, 0, 25.5),
    }
    assert json.loads(capsys.readouterr().out)["runtimes"] == {
        name: pytest.approx(dict(zip(keys, row, strict=True))) for name, row in expected.items()
    }
    assert stop.value.code == code


@pytest.mark.parametrize(("run", "error"), [("conveyor", 0.05), ("line", 0.05), ("bottling", 1e-3)])
def test_each_timed_runtime_computes_the_controllers_command(latency, run, error):
    calls = 50
    timed, skipped = latency.time_runtimes(run, calls)
    controller = load_controller(run)
    states = latency.record_states(run)
    expected = np.array([controller(*state) for state in states[: latency.WARM_UP_CALLS + calls]])
    assert timed.keys() == RUNTIMES
    assert skipped == {}
    for name, (nanoseconds, commands) in timed.items():
        assert nanoseconds.shape == (calls,)
        np.testing.assert_allclose(commands, expected[-calls:], atol=error, err_msg=name)


def test_every_runtime_is_reported():
    command = [sys.executable, ROOT / "benchmarks" / "latency.py", "--calls", "50", "--json"]
    runtimes = json.loads(subprocess.run(command, capture_output=True).stdout)["runtimes"]
    assert runtimes.keys() == RUNTIMES
