"""Times a whole update of `conveyor`, for one engine and one size. Prints JSON."""

import json
import re
import statistics
import time
from typing import Any, Literal
from unittest import mock

import tyro

import mjx_insert
from mjx_insert.cell.file.reading import parse_cell
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.cli import environment

SECONDS = 4.0
_FREE = "parameter", "constant", "tuple", "get-tuple-element", "bitcast"


def launches(program: str) -> int:
    """The kernels that a compiled program starts. A loop of unknown length counts once."""
    bodies = dict(re.findall(r"(?ms)^(?:ENTRY )?(%?[\w.-]+) [^\n]*\{\n(.*?)^\}", program))

    def count(body: str) -> int:
        total = 0
        for line in body.splitlines():
            kind = re.search(r"[\]})] ([a-z-]+)\(", line)
            if inner := re.search(r"body=(%?[\w.-]+)", line):
                trips = re.search(r'known_trip_count":\{"n":"(\d+)', line)
                total += int(trips[1] if trips else 1) * count(bodies[inner[1]])
            else:
                total += bool(kind and kind[1] not in _FREE)
        return total

    return count(program[program.index("\nENTRY ") :])


def main(engine: Literal["plain", "mjx", "fused", "cuda"], batch: int, steps: int, /) -> None:
    """With the settings of `mjx-insert train`. More steps are shorter, for the same motion."""
    environment.collect_garbage_rarely()
    environment.limit_xla_threads(engine, batch)
    if engine == "mjx":
        environment.share_cores_if_mjx(engine)
    import jax
    from plain import plain_engine

    from mjx_insert.insertion.task import dynamics, network, policy_config, sampling
    from mjx_insert.insertion.training import train
    from mjx_insert.optim import loop

    tables = mjx_insert.load_cell("conveyor").model_dump(exclude_unset=True)
    # The plain loop draws other state noise. At a size of zero, all engines meet the same episodes.
    training = {"batch": batch, "state_noise_deg_s": 0.0}
    sizes = {"motion": {"steps": steps, "step_ms": 300 / steps}, "training": training}
    workcell = make_workcell(parse_cell(tables | sizes))
    params = network.to_params(network.random_layers(workcell, policy_config.make_config(workcell)))
    state, hard = loop.initial_state(params), sampling.hard_cases(workcell, [])
    plan, began = loop.Plan(0, 1000, 0.02, (hard,)), time.perf_counter()
    with plain_engine(engine == "plain"), mock.patch.object(loop, "check_program_fits") as spy:
        own = dynamics.make_task(workcell, "mjx" if engine == "plain" else engine)
        block = train.task_block(own, train.task_objective(own, {}))
        state, first, _ = jax.block_until_ready(block(state, plan))
    compiled, calls = time.perf_counter() - began, list[float]()
    while sum(calls) < SECONDS:
        began = time.perf_counter()
        jax.block_until_ready(block(state, plan))
        calls.append(time.perf_counter() - began)
    on_device = (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    document: dict[str, Any] = {
        "update_ms": 1000 * statistics.median(calls) / loop.BLOCK_SIZE,
        "compile_s": compiled - statistics.median(calls),
        "launches": launches(spy.call_args[0][0].as_text()),
        "device_memory_gb": on_device and on_device / 1e9,
        # Those of the last update depend on the gradients of all before it.
        "checks": [
            float(each[row]) for each in (first.loss, first.gradient_norm) for row in (0, -1)
        ],
    }
    print(json.dumps(document))


if __name__ == "__main__":
    tyro.cli(main)
