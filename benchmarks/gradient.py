"""Times the gradient of a batch of rollouts, for one engine and one size. Prints JSON."""

import json
import time
from typing import Literal

import jax
import jax.numpy as jnp
import tyro
from plain import plain_model, plain_rollout

import mjx_insert
from mjx_insert import put_model
from mjx_insert.cell.scene import training_model
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.insertion.task.task import REMAT_ABOVE

SECONDS = 3.0


def main(engine: Literal["plain", "mjx", "fused"], batch: int, steps: int, /) -> None:
    """The physics alone: from every torque and the start, to a cost on the final state."""
    workcell, plain = make_workcell(mjx_insert.load_cell("conveyor")), engine == "plain"
    host_model = (plain_model if plain else training_model)(workcell, workcell.control_step)
    model = put_model(host_model)

    def cost(qpos: jax.Array, torques: jax.Array) -> jax.Array:
        trajectory = (plain_rollout if plain else mjx_insert.rollout)(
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
    each = jax.vmap(jax.grad(cost, (0, 1)), in_axes=(0, 1), out_axes=(0, 1))
    gradient = jax.jit(each).lower(starts, torques).compile()
    compile_seconds = time.perf_counter() - began

    calls: list[float] = []
    while sum(calls) < SECONDS:
        began = time.perf_counter()
        result = jax.block_until_ready(gradient(starts, torques))
        calls.append(time.perf_counter() - began)
    median = sorted(calls)[(len(calls) - 1) // 2]
    on_device = (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    document = {
        "steps_per_s": batch * steps / median,
        "compile_s": compile_seconds,
        "device_memory_gb": on_device and on_device / 1e9,
        "gradient_norm": float(jnp.linalg.norm(result[1])),  # the same for every engine
    }
    print(json.dumps(document))


if __name__ == "__main__":
    tyro.cli(main)
