"""Times single controller calls, from raw state to a command on the host, against 0.3 ms."""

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
from typing import Any, NamedTuple

import jax
import numpy as np
import tyro
from jaxtyping import Float
from machine import describe_machine
from rich import box
from rich.console import Console
from rich.table import Table

import mjx_insert
from mjx_insert.controller.features import Observation
from mjx_insert.storage.runs import CELL, find_run

BUDGET_MS = 0.3
WARM_UP_CALLS = 200
C_FLAGS = ("-std=c99", "-O2")  # what the manual gives: nothing that is particular to this CPU

State = tuple[Any, ...]
Nanoseconds = Float[np.ndarray, " calls"]


class Timed(NamedTuple):
    """How long each call took, and what it gave."""

    nanoseconds: Nanoseconds
    commands: Float[np.ndarray, "calls joints"]


def record_states(run: str) -> list[State]:
    """The arguments that the controller gets in a few real episodes."""
    controller, states = mjx_insert.load_controller(run), []

    class Recorder:
        reset = controller.reset

        def __call__(self, *state: Any, target_yaw: float = 0.0) -> np.ndarray:
            states.append((*state, target_yaw))
            return controller(*states[-1])

    cell = mjx_insert.load_cell(find_run(run) / CELL)
    mjx_insert.score_controller(cell, Recorder(), episodes=10)
    return states


def time_calls(call: Callable[..., Any], states: list[State]) -> Timed:
    """Times each call by itself. The garbage collector stays on, as it would on a line."""
    nanoseconds, commands = np.zeros(len(states)), np.zeros((len(states), len(states[0][0])))
    for index, state in enumerate(states):
        began = time.perf_counter_ns()
        command = np.asarray(call(*state))  # waits for the device, and copies to the host
        nanoseconds[index] = time.perf_counter_ns() - began
        commands[index] = command
    return Timed(nanoseconds, commands)


def time_flax(run: str, states: list[State]) -> Timed:
    """Times the jitted Flax controller. Any memory stays on the device."""
    network = mjx_insert.load_flax_controller(run)
    memory, step = network.initial_memory(), jax.jit(lambda *inputs: network.step(*inputs))
    if not memory.size:
        return time_calls(jax.jit(lambda *state: network(*state)), [each[:5] for each in states])

    def call(*state: np.ndarray) -> jax.Array:
        nonlocal memory
        command, memory = step(memory, *state)
        return command

    return time_calls(call, states)


def time_onnx(folder: Path, states: list[State]) -> Timed:
    """Times an export in onnxruntime, called from Python, on one thread."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        folder / "controller.onnx", options, providers=["CPUExecutionProvider"]
    )
    names = [each.name for each in session.get_inputs()]
    memory, command = np.zeros(session.get_inputs()[-1].shape, np.float32), states[0][0]

    def call(*state: np.ndarray) -> np.ndarray:
        nonlocal memory, command
        known = dict(zip(Observation._fields, state, strict=True), last_targets=command)
        feed = {name: known[name] for name in names[:-1]} | {"memory": memory}
        command, _, memory = session.run(None, feed)
        return command

    return time_calls(call, states)


def time_c(compiler: list[str], folder: Path, states: list[State]) -> Timed:
    """Times an export inside a C program, since ctypes would cost more than the call."""
    sources, program = (Path(__file__).with_suffix(".c"), folder / "controller.c"), folder / "timer"
    subprocess.run([*compiler, *C_FLAGS, "-I", folder, *sources, "-lm", "-o", program], check=True)
    rows = b"".join(each.tobytes() for state in states for each in state)
    timed = subprocess.run([program], input=rows, stdout=subprocess.PIPE, check=True)
    results = np.frombuffer(timed.stdout).reshape(len(states), -1)
    return Timed(results[:, 0], results[:, 1:])


def time_runtimes(run: str, calls: int) -> tuple[dict[str, Timed], dict[str, str]]:
    """Each runtime's calls after its warm-up, and why any runtime was skipped."""
    recorded = record_states(run)
    doubles = [recorded[index % len(recorded)] for index in range(WARM_UP_CALLS + calls)]
    # Each runtime gets its own precision, so that none is timed on a conversion.
    singles = [tuple(np.asarray(each, np.float32) for each in state) for state in doubles]
    controller, quick = (mjx_insert.load_controller(run, generated=x) for x in (False, True))
    times = {
        "load_controller": time_calls(lambda *state: (quick(*state), quick.status)[0], doubles),
        "numpy": time_calls(controller, doubles),
        "numpy_with_guard": time_calls(
            lambda *state: (controller(*state), controller.status)[0], doubles
        ),
        "flax_jit": time_flax(run, singles),
    }
    skipped, compiler = {}, shlex.split(os.environ.get("CC", "")) or ["cc"]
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
    warm = {name: Timed(*(rows[WARM_UP_CALLS:] for rows in each)) for name, each in times.items()}
    return warm, skipped


def summarise(nanoseconds: Nanoseconds, flax_nanoseconds: Nanoseconds) -> dict[str, Any]:
    """One runtime's figures. The speed-up is a ratio of medians."""
    milliseconds = nanoseconds / 1e6
    return {
        "median_ms": np.median(milliseconds),
        "p99_ms": np.quantile(milliseconds, 0.99),
        "worst_ms": milliseconds.max(),
        "calls_over_budget": int((milliseconds > BUDGET_MS).sum()),
        "speedup_over_flax_jit": np.median(flax_nanoseconds) / np.median(nanoseconds),
    }


def main(run: str = "conveyor", /, calls: int = 20_000, json: bool = False) -> None:
    """Times single controller calls. Exits 1 if a runtime's p99 is over the budget.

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
        columns = "Median (µs)", "p99 (µs)", "Worst (µs)", f"Over {BUDGET_MS} ms", "Speed-up"
        table = Table("Runtime", *columns, box=box.SIMPLE_HEAD)
        for name, result in results.items():
            *milliseconds, over, speedup = result.values()
            cells = (f"{1000 * value:.2f}" for value in milliseconds)
            table.add_row(name, *cells, f"{over} of {calls:,}", f"{speedup:.2f}")
        Console().print(table, ", ".join(f"{key} {value}" for key, value in machine.items()))
    sys.exit(any(result["p99_ms"] > BUDGET_MS for result in results.values()))


if __name__ == "__main__":
    try:
        tyro.cli(main)
    except mjx_insert.InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
