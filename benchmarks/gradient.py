"""Time the gradient of a batch of rollouts, for one engine and one size, and print JSON."""

import json
import statistics
import time
from typing import Literal

import jax
import jax.numpy as jnp
import tyro
from plain import plain_model, plain_rollout

import mjx_insert
from mjx_insert import put_model
from mjx_insert.cell.scene.models import training_model
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.insertion.task.dynamics import REMAT_ABOVE

SECONDS = 3.0


def main(engine: Literal["plain", "mjx", "fused"], batch: int, steps: int, /) -> None:
    """Time the gradient of a cost on the final state, by the start and by every torque."""
    workcell = make_workcell(mjx_insert.load_cell("conveyor"))
    plain = engine == "plain"
    make_model = plain_model if plain else training_model
    rollout = plain_rollout if plain else mjx_insert.rollout
    model = put_model(make_model(workcell, workcell.control_step))

    def cost(qpos: jax.Array, torques: jax.Array) -> jax.Array:
        trajectory = rollout(
            model,
            lambda _qpos, _qvel, index: torques[index],
            qpos,
            jnp.zeros(model.nv),
            steps,
            scheme="leapfrog",
            remat=batch * steps > REMAT_ABOVE,
            engine="fused" if engine == "fused" else "mjx",
            adjoint="inverse",
        )
        return (trajectory.qpos[-1] ** 2 + trajectory.qvel[-1] ** 2).sum()

    starts = workcell.home + 0.05 * jax.random.normal(jax.random.key(0), (batch, model.nv))
    torques = jax.random.normal(jax.random.key(1), (steps, batch, model.nu))
    began = time.perf_counter()
    batched = jax.vmap(jax.grad(cost, (0, 1)), in_axes=(0, 1), out_axes=(0, 1))
    gradient = jax.jit(batched).lower(starts, torques).compile()
    compile_seconds = time.perf_counter() - began

    durations: list[float] = []
    while sum(durations) < SECONDS:
        began = time.perf_counter()
        _, by_torques = jax.block_until_ready(gradient(starts, torques))
        durations.append(time.perf_counter() - began)
    median = statistics.median_low(durations)
    peak_bytes = (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    document = {
        "steps_per_s": batch * steps / median,
        "compile_s": compile_seconds,
        "device_memory_gb": peak_bytes and peak_bytes / 1e9,
        "gradient_norm": float(jnp.linalg.norm(by_torques)),  # This is the same for every engine.
    }
    print(json.dumps(document))


if __name__ == "__main__":
    tyro.cli(main)
