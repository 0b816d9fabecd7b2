"""The baseline: `mjx.step` in a scan, as one would write it first.

It carries the whole `mjx.Data`, and steps the arm as its MJCF has it, with gravity and its
compensation. It keeps the leapfrog shifts, without which it could not train to equal accuracy.
On a CPU it leaves the threads to XLA, and does not shard its batch over the cores.
Run as a script, this is the `mjx-insert` command with that loop in place of ours.
"""

import contextlib
from collections.abc import Callable
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import mujoco

from mjx_insert import Noise, Trajectory, cli
from mjx_insert.cell.workcell import Workcell
from mjx_insert.physics.common._mjx import mjx
from mjx_insert.robot.tool import arm_spec


def plain_model(workcell: Workcell, timestep: float) -> mujoco.MjModel:
    """The arm without limits or contacts, which would slow MJX and cost it its gradient."""
    spec = arm_spec(workcell.robot, workcell.gripper, workcell.bottle)
    spec.option.timestep = timestep
    spec.option.disableflags |= (
        mujoco.mjtDisableBit.mjDSBL_CONSTRAINT | mujoco.mjtDisableBit.mjDSBL_CONTACT
    )
    return spec.compile()


def plain_rollout(
    model: mjx.Model,
    policy: Callable[..., Any],
    qpos: jax.Array,
    qvel: jax.Array,
    steps: int,
    *,
    policy_state: Any = None,
    noise: Noise | None = None,
    substeps: int = 1,
    remat: bool = False,
    **_: Any,
) -> Trajectory:
    """Stands in for `rollout`, with `stack_policy_state` set."""
    half = model.opt.timestep / 2

    def advance(carry: tuple[mjx.Data, Any], index: jax.Array) -> tuple[Any, Any]:
        data, memory = carry
        if policy_state is None:
            ctrl = policy(data.qpos, data.qvel, index)
        else:
            ctrl, memory = policy(data.qpos, data.qvel, index, memory)
        data = data.replace(ctrl=ctrl)
        for _ in range(substeps):
            data = mjx.step(model, data.replace(qpos=data.qpos + half * data.qvel))
            data = data.replace(qpos=data.qpos - half * data.qvel)
        if noise is not None:
            kick = jax.random.normal(jax.random.fold_in(noise.key, index), (model.nv,))
            data = data.replace(qvel=data.qvel + kick * jnp.asarray(noise.qvel)[index])
        return (data, memory), (data.qpos, data.qvel, data.ctrl, memory)

    start = mjx.make_data(model, impl="jax").replace(qpos=qpos, qvel=qvel)
    body = jax.checkpoint(advance, prevent_cse=False) if remat else advance
    positions, velocities, *rest = jax.lax.scan(body, (start, policy_state), jnp.arange(steps))[1]
    return Trajectory(jnp.vstack([qpos, positions]), jnp.vstack([qvel, velocities]), *rest)


def plain_engine(wanted: bool = True) -> contextlib.AbstractContextManager[object]:
    """Within it, the engine mjx trains through this loop."""
    parts = {"rollout": plain_rollout, "training_model": plain_model}
    patch = mock.patch.multiple("mjx_insert.insertion.task.task", **parts)  # type: ignore[call-overload]
    return patch if wanted else contextlib.nullcontext()


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", 1)
    with plain_engine():
        cli.main()
