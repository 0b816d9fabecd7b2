"""Time a whole update of `conveyor` for one engine and one size, and print the result as JSON."""

import contextlib
import json
import re
import statistics
import time
from typing import Literal
from unittest import mock

import tyro

import mjx_insert
from mjx_insert.cell.file.reading import parse_cell
from mjx_insert.cell.workcell import Workcell, make_workcell
from mjx_insert.cli import environment

SECONDS = 4.0
"""The least wall time over which the compiled updates are timed."""
_NO_KERNEL = ("parameter", "constant", "tuple", "get-tuple-element", "bitcast")
"""The HLO operations that launch no kernel."""


def count_launches(hlo: str) -> int:
    """Count the kernels that a compiled program launches. A loop of unknown length counts once."""
    computations = dict(re.findall(r"(?ms)^(?:ENTRY )?(%?[\w.-]+) [^\n]*\{\n(.*?)^\}", hlo))

    def count(computation: str) -> int:
        total = 0
        for line in computation.splitlines():
            loop = re.search(r"body=(?P<body>%?[\w.-]+)", line)
            operation = re.search(r"[\]})] (?P<name>[a-z-]+)\(", line)
            if loop:
                trips = re.search(r'known_trip_count":\{"n":"(?P<count>\d+)', line)
                repeats = int(trips["count"]) if trips else 1
                total += repeats * count(computations[loop["body"]])
            elif operation and operation["name"] not in _NO_KERNEL:
                total += 1
        return total

    return count(hlo[hlo.index("\nENTRY ") :])


def sized_workcell(batch: int, steps: int) -> Workcell:
    """Return `conveyor` with this batch size, and with its 300 ms divided into `steps`."""
    tables = mjx_insert.load_cell("conveyor").model_dump(exclude_unset=True)
    tables["motion"] = {"steps": steps, "step_ms": 300 / steps}
    # The plain loop draws other state noise. At a size of zero, all engines meet the same episodes.
    tables["training"] = {"batch": batch, "state_noise_deg_s": 0.0}
    return make_workcell(parse_cell(tables))


def main(engine: Literal["plain", "mjx", "fused", "cuda"], batch: int, steps: int, /) -> None:
    """Time an update with the settings of `mjx-insert train`.

    Args:
        engine: The physics to train through.
        batch: The number of episodes in an update.
        steps: The number of control steps. More steps are shorter ones, for the same motion.
    """
    environment.collect_garbage_rarely()
    environment.limit_xla_threads(engine, batch)
    if engine == "mjx":
        environment.use_two_devices_if_mjx(engine)
    # JAX is imported only now, so that it starts with those settings.
    import jax
    from plain import plain_engine

    from mjx_insert.insertion.task import dynamics, network, policy_config, sampling
    from mjx_insert.insertion.training import train
    from mjx_insert.optim import loop

    workcell = sized_workcell(batch, steps)
    layers = network.random_layers(workcell, policy_config.make_config(workcell))
    state = loop.initial_state(network.to_params(layers))
    plan = loop.Plan(0, 1000, 0.02, (sampling.hard_cases(workcell, []),))

    began = time.perf_counter()
    physics = plain_engine() if engine == "plain" else contextlib.nullcontext()
    # The loop hands its compiled program to this check, which is where it can be read.
    with physics, mock.patch.object(loop, "check_program_fits") as check:
        task = dynamics.make_task(workcell, "mjx" if engine == "plain" else engine)
        block = train.task_block(task, train.task_objective(task, {}))
        state, first_block, _ = jax.block_until_ready(block(state, plan))
    first_call_seconds = time.perf_counter() - began
    program, *_ = check.call_args.args

    durations: list[float] = []
    while sum(durations) < SECONDS:
        began = time.perf_counter()
        jax.block_until_ready(block(state, plan))
        durations.append(time.perf_counter() - began)
    block_seconds = statistics.median(durations)

    peak_bytes = (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    # The last update's loss and gradient depend on the gradients of all the updates before it.
    losses = first_block.loss
    norms = first_block.gradient_norm
    document = {
        "update_ms": 1000 * block_seconds / loop.BLOCK_SIZE,
        "compile_s": first_call_seconds - block_seconds,
        "launches": count_launches(program.as_text()),
        "device_memory_gb": peak_bytes / 1e9 if peak_bytes else None,
        "checks": [float(value) for value in (losses[0], losses[-1], norms[0], norms[-1])],
    }
    print(json.dumps(document))


if __name__ == "__main__":
    tyro.cli(main)
