"""The latency of single controller calls, from raw state to a command, against 0.3 ms."""

import importlib.util
import json as json_module
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypedDict

import jax
import numpy as np
import tyro
from jaxtyping import Float
from machine import describe_machine
from numpy.typing import ArrayLike
from rich import box
from rich.console import Console
from rich.table import Table

import mjx_insert
from mjx_insert.controller.features import Observation
from mjx_insert.storage.runs import CELL, find_run

BUDGET_MS = 0.3
WARM_UP_CALLS = 200
C_FLAGS = ("-std=c99", "-O2")  # what the manual gives: nothing that is particular to this CPU

State = tuple[np.ndarray, ...]
"""The arguments of one call, in the order of `Observation`. Only a tray adds `pick_pos`."""
Nanoseconds = Float[np.ndarray, " calls"]


class Timed(NamedTuple):
    """How long each call of one runtime took, and the command that it gave."""

    nanoseconds: Nanoseconds
    commands: Float[np.ndarray, "calls joints"]


class LatencySummary(TypedDict):
    """The statistics of one runtime's calls, as the JSON document holds them."""

    median_ms: float
    p99_ms: float
    worst_ms: float
    calls_over_budget: int
    speedup_over_flax_jit: float


def record_states(run: str) -> list[State]:
    """Return the arguments that the controller gets in a few simulated episodes."""
    controller = mjx_insert.load_controller(run)
    states: list[State] = []

    class Recorder:
        reset = controller.reset

        def __call__(
            self, *state: np.ndarray | float, target_yaw: float = 0.0, **pick_pos: np.ndarray
        ) -> np.ndarray:
            arguments = (*state, target_yaw, *pick_pos.values())
            states.append(tuple(np.asarray(each)[()] for each in arguments))
            return controller(*states[-1])

    cell = mjx_insert.load_cell(find_run(run) / CELL)
    mjx_insert.score_controller(cell, Recorder(), episodes=10)
    return states


def time_calls(call: Callable[..., ArrayLike], states: list[State]) -> Timed:
    """Time each call by itself. The garbage collector stays on, as it would on a line."""
    first_qpos, *_ = states[0]
    nanoseconds = np.zeros(len(states))
    commands = np.zeros((len(states), len(first_qpos)))
    for index, state in enumerate(states):
        began = time.perf_counter_ns()
        command = np.asarray(call(*state))  # This waits for the device, and copies to the host.
        nanoseconds[index] = time.perf_counter_ns() - began
        commands[index] = command
    return Timed(nanoseconds, commands)


def time_with_guard(controller: mjx_insert.Controller, states: list[State]) -> Timed:
    """Time a controller's calls, each with a reading of its status."""

    def call(*state: np.ndarray) -> np.ndarray:
        command = controller(*state)
        _ = controller.status
        return command

    return time_calls(call, states)


def time_flax(run: str, states: list[State]) -> Timed:
    """Time the jitted Flax controller. Any memory stays on the device."""
    network = mjx_insert.load_flax_controller(run)
    memory = network.initial_memory()
    if not memory.size:
        without_yaw = [state[:-1] for state in states]
        return time_calls(jax.jit(lambda *state: network(*state)), without_yaw)
    step = jax.jit(lambda *inputs: network.step(*inputs))

    def call(*state: np.ndarray) -> jax.Array:
        nonlocal memory
        command, memory = step(memory, *state)
        return command

    return time_calls(call, states)


def time_onnx(folder: Path, states: list[State]) -> Timed:
    """Time an export in onnxruntime, called from Python, on one thread."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        folder / "controller.onnx", options, providers=["CPUExecutionProvider"]
    )
    *state_inputs, memory_input = session.get_inputs()
    names = [each.name for each in state_inputs]
    memory = np.zeros(memory_input.shape, np.float32)
    command, *_ = states[0]  # Before the first call, the last targets are the arm's pose.

    def call(*state: np.ndarray) -> np.ndarray:
        nonlocal memory, command
        known = dict(zip(Observation._fields, state, strict=False), last_targets=command)
        feed = {name: known[name] for name in names} | {"memory": memory}
        command, _, memory = session.run(None, feed)
        return command

    return time_calls(call, states)


def time_c(compiler: list[str], folder: Path, states: list[State]) -> Timed:
    """Time an export inside a C program, since ctypes would cost more than the call."""
    sources = [Path(__file__).with_suffix(".c"), folder / "controller.c"]
    program = folder / "timer"
    subprocess.run([*compiler, *C_FLAGS, "-I", folder, *sources, "-lm", "-o", program], check=True)
    rows = b"".join(array.tobytes() for state in states for array in state)
    timed = subprocess.run([program], input=rows, stdout=subprocess.PIPE, check=True)
    results = np.frombuffer(timed.stdout).reshape(len(states), -1)
    return Timed(nanoseconds=results[:, 0], commands=results[:, 1:])


def time_runtimes(run: str, calls: int) -> tuple[dict[str, Timed], dict[str, str]]:
    """Return each runtime's calls after its warm-up, and why any runtime was skipped."""
    recorded = record_states(run)
    doubles = [recorded[index % len(recorded)] for index in range(WARM_UP_CALLS + calls)]
    # Each runtime gets its own precision, so that none is timed on a conversion.
    singles = [tuple(np.asarray(array, np.float32) for array in state) for state in doubles]
    in_numpy = mjx_insert.load_controller(run, generated=False)
    times = {
        "load_controller": time_with_guard(mjx_insert.load_controller(run), doubles),
        "numpy": time_calls(in_numpy, doubles),
        "numpy_with_guard": time_with_guard(in_numpy, doubles),
        "flax_jit": time_flax(run, singles),
    }
    skipped = {}
    compiler = shlex.split(os.environ.get("CC", "")) or ["cc"]
    with tempfile.TemporaryDirectory() as folder:
        mjx_insert.export(run, folder)
        if importlib.util.find_spec("onnxruntime"):
            times["onnxruntime"] = time_onnx(Path(folder), singles)
        else:
            skipped["onnxruntime"] = "it is not installed"
        if shutil.which(compiler[0]):
            times["c"] = time_c(compiler, Path(folder), singles)
        else:
            skipped["c"] = f"there is no compiler at {compiler[0]}. Name one in CC"
    warm = {
        name: Timed(timed.nanoseconds[WARM_UP_CALLS:], timed.commands[WARM_UP_CALLS:])
        for name, timed in times.items()
    }
    return warm, skipped


def summarise(nanoseconds: Nanoseconds, flax_nanoseconds: Nanoseconds) -> LatencySummary:
    """Return one runtime's statistics. The speed-up is a ratio of medians."""
    milliseconds = nanoseconds / 1e6
    return LatencySummary(
        median_ms=float(np.median(milliseconds)),
        p99_ms=float(np.quantile(milliseconds, 0.99)),
        worst_ms=float(milliseconds.max()),
        calls_over_budget=int((milliseconds > BUDGET_MS).sum()),
        speedup_over_flax_jit=float(np.median(flax_nanoseconds) / np.median(nanoseconds)),
    )


def summary_table(results: dict[str, LatencySummary], calls: int) -> Table:
    """Return a table with a row for each runtime, in microseconds."""
    columns = ("Median (µs)", "p99 (µs)", "Worst (µs)", f"Over {BUDGET_MS} ms", "Speed-up")
    table = Table("Runtime", *columns, box=box.SIMPLE_HEAD)
    for name, result in results.items():
        table.add_row(
            name,
            f"{1000 * result['median_ms']:.2f}",
            f"{1000 * result['p99_ms']:.2f}",
            f"{1000 * result['worst_ms']:.2f}",
            f"{result['calls_over_budget']} of {calls:,}",
            f"{result['speedup_over_flax_jit']:.2f}",
        )
    return table


def main(run: str = "conveyor", /, calls: int = 20_000, json: bool = False) -> None:
    """Time single controller calls, and exit with 1 if a runtime's p99 is over the budget.

    Args:
        run: A run folder or a preset.
        calls: How many calls to time for each runtime.
        json: Print one JSON document.
    """
    if calls < 1:
        raise mjx_insert.InputError("--calls must be 1 or more.")
    times, skipped = time_runtimes(run, calls)
    flax = times["flax_jit"].nanoseconds
    results = {name: summarise(each.nanoseconds, flax) for name, each in times.items()}
    machine = describe_machine() | {"jax_device": jax.devices()[0].device_kind}
    for name, reason in skipped.items():
        print(f"Skipped {name}: {reason}.", file=sys.stderr)
    if json:
        document = {"budget_ms": BUDGET_MS, "calls": calls, "machine": machine, "runtimes": results}
        print(json_module.dumps(document | {"skipped": skipped}, indent=2))
    else:
        table = summary_table(results, calls)
        Console().print(table, ", ".join(f"{key} {value}" for key, value in machine.items()))
    sys.exit(any(result["p99_ms"] > BUDGET_MS for result in results.values()))


if __name__ == "__main__":
    try:
        tyro.cli(main)
    except mjx_insert.InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
