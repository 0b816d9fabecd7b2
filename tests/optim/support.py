"""A regression that compiles at once, and pairs of real processes on loopback."""

import contextlib
import os
import socket
import subprocess
import sys

import jax
import numpy as np

from mjx_insert.optim.fitting import Job, fit
from mjx_insert.optim.loop import Plan, make_block
from mjx_insert.storage import runs
from tests.support import ROOT

START = {"kernel": np.zeros((3, 2), "f")}
TRUTH = np.arange(6.0).reshape(3, 2) / 6
PLAN = Plan(seed=0, updates=95, learning_rate=0.1)
HANG_SECONDS = 300


def regression(params, key, _progress=None):
    error = jax.random.normal(key, (3,)) @ (params["kernel"] - TRUTH)
    return error @ error, {"size": abs(error).sum()}


def fit_kernel(folder, block=None, plan=PLAN, on_progress=None):
    """Train one job from `START`, by default on the regression, and return its weights."""
    folder.mkdir(exist_ok=True)
    (params,) = fit([Job(folder, START, plan)], block or make_block(regression, 8), on_progress)
    return params["kernel"]


def interrupt_at(update):
    """Return an `on_progress` that acts as Ctrl-C at an update."""

    def interrupt(row):
        if row["update"] == update:
            raise KeyboardInterrupt

    return interrupt


def losses(folder):
    return [(row["update"], row["loss"]) for row in runs.read_metrics(folder)]


def assert_same_losses(folder, other, tolerance):
    np.testing.assert_allclose(losses(folder), losses(other), rtol=tolerance, atol=1e-5)


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        _, port = server.getsockname()
    return f"127.0.0.1:{port}"


def worker_command(function):
    """Return the command that joins the other process, and then calls a function of a test."""
    return [sys.executable, "-m", "tests.optim.worker", function.__module__, function.__name__]


@contextlib.contextmanager
def process_pair(folder, command, devices=(1, 1)):
    """Start two processes, which work in `folder/0` and `folder/1` as if on two hosts."""
    flags = ["--coordinator", free_address(), "--processes", "2", "--process-id"]
    with contextlib.ExitStack() as stack:
        started = []
        for index, count in enumerate(devices):
            (folder / str(index)).mkdir(exist_ok=True)
            variables = {
                "JAX_PLATFORMS": "cpu",
                "JAX_NUM_CPU_DEVICES": str(count),
                "PYTHONPATH": str(ROOT),
            }
            process = subprocess.Popen(
                [*command, *flags, str(index)],
                cwd=folder / str(index),
                env=os.environ | variables,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
            started.append(stack.enter_context(process))
            stack.callback(process.kill)
        yield started


def wait_for(process):
    stdout, stderr = process.communicate(timeout=HANG_SECONDS)
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)
