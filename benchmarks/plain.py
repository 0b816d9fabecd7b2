"""The speed baseline: `mjx.step` in a scan, as one would write it first.

The loop carries the whole `mjx.Data`, and steps the arm as its MJCF has it, with gravity and its
compensation. It keeps the leapfrog shifts, without which it could not train to equal accuracy.
On a CPU it leaves the threads to XLA, and does not shard its batch over the cores.
Run as a script, this is the `mjx-insert` command with that loop in place of ours.
"""

import contextlib
from collections.abc import Callable, Iterator
from unittest import mock

import jax
import jax.numpy as jnp
import mujoco
from jaxtyping import PyTree

from mjx_insert import Noise, Trajectory, cli
from mjx_insert.cell.workcell import Workcell
from mjx_insert.insertion.task import dynamics
from mjx_insert.physics.common._mjx import mjx
from mjx_insert.robot.tool import arm_spec


def plain_model(workcell: Workcell, timestep: float) -> mujoco.MjModel:
    """Return the arm without limits or contacts, which would slow MJX and cost it its gradient."""
    spec = arm_spec(workcell.robot, workcell.gripper, workcell.bottle)
    spec.option.timestep = timestep
    spec.option.disableflags |= (
        mujoco.mjtDisableBit.mjDSBL_CONSTRAINT | mujoco.mjtDisableBit.mjDSBL_CONTACT
    )
    return spec.compile()


def plain_rollout(
    model: mjx.Model,
    policy: Callable[..., PyTree],
    qpos: jax.Array,
    qvel: jax.Array,
    steps: int,
    *,
    policy_state: PyTree = None,
    noise: Noise | None = None,
    substeps: int = 1,
    remat: bool = False,
    **_ignored: object,
) -> Trajectory:
    """Roll a policy out through `mjx.step`, as `rollout` does with `stack_policy_state` set."""
    half_step = model.opt.timestep / 2

    def advance(carry: tuple[mjx.Data, PyTree], index: jax.Array) -> tuple[PyTree, PyTree]:
        data, memory = carry
        if policy_state is None:
            ctrl = policy(data.qpos, data.qvel, index)
        else:
            ctrl, memory = policy(data.qpos, data.qvel, index, memory)
        data = data.replace(ctrl=ctrl)
        for _ in range(substeps):
            data = mjx.step(model, data.replace(qpos=data.qpos + half_step * data.qvel))
            data = data.replace(qpos=data.qpos - half_step * data.qvel)
        if noise is not None:
            sample = jax.random.normal(jax.random.fold_in(noise.key, index), (model.nv,))
            data = data.replace(qvel=data.qvel + sample * jnp.asarray(noise.qvel)[index])
        return (data, memory), (data.qpos, data.qvel, data.ctrl, memory)

    start = mjx.make_data(model, impl="jax").replace(qpos=qpos, qvel=qvel)
    body = jax.checkpoint(advance, prevent_cse=False) if remat else advance
    _, history = jax.lax.scan(body, (start, policy_state), jnp.arange(steps))
    positions, velocities, controls, memories = history
    positions = jnp.vstack([qpos, positions])
    velocities = jnp.vstack([qvel, velocities])
    return Trajectory(positions, velocities, controls, memories)


@contextlib.contextmanager
def plain_engine() -> Iterator[None]:
    """Make the engine `mjx` train through the plain loop, within a `with` block."""
    with (
        mock.patch.object(dynamics, "rollout", plain_rollout),
        mock.patch.object(dynamics, "training_model", plain_model),
    ):
        yield


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", 1)
    with plain_engine():
        cli.main()
