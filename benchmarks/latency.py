"""Times single controller calls, from raw state to a torque on the host, against 0.3 ms."""

import json as json_module
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import tyro
from machine import describe_machine
from rich import box
from rich.console import Console
from rich.table import Table

import mjx_insert
from mjx_insert.runs import CELL, find_run

BUDGET_MS = 0.3
WARM_UP_CALLS = 200


def record_states(run: str) -> list[tuple[Any, ...]]:
    """The arguments that the controller gets in a few real episodes."""
    controller, states = mjx_insert.load_controller(run), []

    class Recorder:
        reset = controller.reset

        def __call__(self, *state: Any) -> np.ndarray:
            states.append(state)
            return controller(*state)

    cell = mjx_insert.load_cell(find_run(run) / CELL)
    mjx_insert.score_controller(cell, Recorder(), episodes=10)
    return states


def time_calls(
    call: Callable[..., Any], states: list[tuple[Any, ...]], calls: int
) -> dict[str, Any]:
    """Times each call by itself. The garbage collector stays on, as it would on a line."""
    nanoseconds = np.zeros(WARM_UP_CALLS + calls)
    for index in range(len(nanoseconds)):
        state = states[index % len(states)]
        began = time.perf_counter_ns()
        np.asarray(call(*state))  # waits for the device, and copies to the host
        nanoseconds[index] = time.perf_counter_ns() - began
    milliseconds = nanoseconds[WARM_UP_CALLS:] / 1e6
    return {
        "median_ms": np.median(milliseconds),
        "p99_ms": np.quantile(milliseconds, 0.99),
        "worst_ms": milliseconds.max(),
        "calls_over_budget": int((milliseconds > BUDGET_MS).sum()),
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
    states, network = record_states(run), mjx_insert.load_flax_controller(run)
    runtimes: dict[str, Callable[..., Any]] = {
        "numpy": mjx_insert.load_controller(run),
        "flax_jit": jax.jit(lambda *state: network(*state)),
    }
    results = {name: time_calls(call, states, calls) for name, call in runtimes.items()}
    machine = describe_machine() | {"jax_device": jax.devices()[0].device_kind}
    if json:
        document = {"budget_ms": BUDGET_MS, "calls": calls, "machine": machine, "runtimes": results}
        print(json_module.dumps(document, indent=2))
    else:
        columns = "Runtime", "Median (ms)", "p99 (ms)", "Worst (ms)", f"Calls over {BUDGET_MS} ms"
        table = Table(*columns, box=box.SIMPLE_HEAD)
        for name, result in results.items():
            *times, over = result.values()
            table.add_row(name, *(f"{value:.3f}" for value in times), f"{over} of {calls:,}")
        Console().print(table, ", ".join(f"{key} {value}" for key, value in machine.items()))
    sys.exit(any(result["p99_ms"] > BUDGET_MS for result in results.values()))


if __name__ == "__main__":
    try:
        tyro.cli(main)
    except mjx_insert.InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
