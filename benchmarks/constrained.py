"""The gradient of a rollout with constraints, fused against plain MJX, in one run."""

import functools
import json
import sys
import time
from pathlib import Path
from typing import Literal

import jax
import mujoco
import trials
import tyro
from machine import describe_machine
from runner import HERE, add_ratios, run, table

from mjx_insert import put_model
from mjx_insert.storage.sources import JsonObject

STEPS = 30
SECONDS = 3.0
COLUMNS = {
    "model": ("Model", ""),
    "rows": ("Active rows: contact, limit, other", ""),
    "engine": ("Engine", ""),
    "steps_per_s": ("Steps/s", ",.0f"),
    "steps_per_s_ratio": ("Times plain", ".1f"),
    "compile_s": ("Compile (s)", ".0f"),
    "gradient_error": ("Worst gradient error", ".0e"),
}

Model = Literal["arm", "hopper"]


def servo_arm() -> mujoco.MjModel:
    """Return the UR5e with limits, friction loss, and servos whose targets pass the limits."""
    spec = mujoco.MjSpec.from_file(str(HERE.parent / "models" / "ur5e" / "ur5e.xml"))
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT
    for joint, servo in zip(spec.joints, spec.actuators, strict=True):
        torque = servo.ctrlrange[1]
        joint.range = [-45, 45]
        joint.frictionloss = 0.02 * torque
        joint.armature = 0.1
        servo.set_to_position(kp=15 * torque, kv=2 * torque)
        servo.forcerange = [-torque, torque]
        servo.ctrlrange = [-1, 1]
    return spec.compile()


def measure(name: Model, engine: Literal["plain", "fused"]) -> JsonObject:
    """Time and check the gradient of a cost on the last state, by the start and the control."""
    if name == "arm":
        host_model = servo_arm()
    else:
        host_model = trials.installed_model("gymnasium", "envs/mujoco/assets/hopper")
    model = put_model(host_model)
    starts = trials.draw_starts(host_model, STEPS)
    if engine == "plain":
        episode = trials.plain_episode(host_model, STEPS)
    else:
        episode = trials.our_episode(model, STEPS, "fused")
    gradient = jax.jit(jax.vmap(trials.gradient_of(episode, model)))
    call = functools.partial(gradient, jax.device_put(starts))
    began = time.perf_counter()
    found = jax.block_until_ready(call())
    first_call = time.perf_counter() - began
    seconds = trials.median_seconds(call, time.perf_counter, SECONDS)
    return {
        "rows": ", ".join(f"{x:.1f}" for x in trials.active_rows(host_model, starts, STEPS)),
        "steps_per_s": trials.BATCH * STEPS / seconds,
        "compile_s": first_call - seconds,
        "gradient_error": max(trials.gradient_errors(host_model, starts, STEPS, found)),
    }


def compare(name: Model) -> list[JsonObject]:
    """Return a row for each engine, each from a new process with an empty cache."""
    rows = []
    for engine in "plain", "fused":
        text, usage = run(Path(__file__), "--models", name, "--alone", engine)
        rows.append({"model": name, "engine": engine} | usage | json.loads(text or "{}"))
    return add_ratios(rows, steps_per_s=True)


def main(
    models: tuple[Model, ...] = ("arm", "hopper"), alone: Literal["plain", "fused"] | None = None
) -> None:
    """Print a Markdown table, and exit 1 if a fused gradient is wrong. Run nothing beside it.

    Args:
        models: The models to measure.
        alone: Measure only this engine, on the first model and in this process, and print JSON.
    """
    if alone:
        print(json.dumps(measure(models[0], alone)))
        return
    rows = [row for name in models for row in compare(name)]
    print(table(rows, COLUMNS), describe_machine(), sep="\n")
    errors = [row.get("gradient_error", 1) for row in rows if row["engine"] == "fused"]
    if max(errors) > trials.GRADIENT_TOLERANCE:
        sys.exit("The fused engine failed, or its gradient is not that of C MuJoCo.")


if __name__ == "__main__":
    tyro.cli(main)
