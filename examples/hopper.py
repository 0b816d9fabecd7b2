"""Trains gymnasium's hopper to hop forward, by gradients through its contacts.

Training uses `minimize` and the fused engine. C MuJoCo then runs the policy in the unchanged
model, for longer, and from starts that training never drew.
"""

from collections.abc import Callable
from importlib.metadata import distribution
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jaxtyping import Array, PRNGKeyArray

import mjx_insert

FILE = str(distribution("gymnasium").locate_file("gymnasium/envs/mujoco/assets/hopper.xml"))
CONTROL_STEP, TRAINED_SECONDS, SCORED_SECONDS = 0.02, 3.0, 5.0
SPEED, RHYTHM = 1.0, 4 * np.pi  # m/s, and rad/s: two hops a second
WINDOW, GRADIENT_KEPT = 5, 0.8
HIDDEN = 32

Weights = dict[str, Any]


def policy(weights: Weights, qpos: Array, qvel: Array, time: Array) -> Array:
    """One hidden layer, on a clock and all of the state but the distance travelled."""
    clock = jnp.array([jnp.sin(RHYTHM * time), jnp.cos(RHYTHM * time)])
    inputs = jnp.concatenate([qpos[1:2] - 1.25, qpos[2:], 0.1 * qvel, clock])
    return jnp.tanh(jnp.tanh(inputs @ weights["hidden"] + weights["bias"]) @ weights["output"])


def cost(qpos: Array, qvel: Array, ctrl: Array, times: Array) -> Array:
    """Go forward, bounce in time with the clock, and stay tall. Nothing after a fall counts."""
    height, pitch = qpos[:, 1], qpos[:, 2]
    motion = (qvel[:, 0] - SPEED) ** 2 + (qvel[:, 1] - jnp.sin(RHYTHM * times)) ** 2
    posture = 20 * jnp.minimum(height - 1.2, 0) ** 2 + 100 * pitch**2
    standing = jnp.cumprod((height > 0.7) & (jnp.abs(pitch) < 0.5))
    return (standing * (2 * motion + posture)).mean() + (ctrl**2).mean()


def train(seed: int) -> Weights:
    """Returns the policy's weights."""
    scene = mujoco.MjModel.from_xml_path(FILE)
    # A tenth of the work of the model's own RK4 at 2 ms.
    scene.opt.integrator, scene.opt.timestep = mujoco.mjtIntegrator.mjINT_IMPLICITFAST, 0.005
    model = mjx_insert.put_model(scene)
    times = CONTROL_STEP * jnp.arange(round(TRAINED_SECONDS / CONTROL_STEP))

    def objective(weights: Weights, key: PRNGKeyArray) -> tuple[Array, dict[str, Array]]:
        def window(state: Array, times: Array) -> tuple[Array, tuple[Array, ...]]:
            # Over many impacts the exact gradient explodes, so let it fade from window to window.
            state = GRADIENT_KEPT * state + (1 - GRADIENT_KEPT) * jax.lax.stop_gradient(state)
            path = mjx_insert.rollout(
                model,
                lambda qpos, qvel, step: policy(weights, qpos, qvel, times[step]),
                state[0],
                state[1],
                WINDOW,
                substeps=round(CONTROL_STEP / scene.opt.timestep),
                engine="fused",
            )
            rows = path.qpos[1:], path.qvel[1:], path.ctrl
            return jnp.stack([path.qpos[-1], path.qvel[-1]]), rows

        noise = jnp.array([[0.02], [0.2]]) * jax.random.uniform(key, (2, 6), minval=-1)
        last, rows = jax.lax.scan(window, noise.at[0].add(scene.qpos0), times.reshape(-1, WINDOW))
        qpos, qvel, ctrl = (each.reshape(len(times), -1) for each in rows)
        # With the logarithm, one episode that stumbles cannot outweigh the rest of its batch.
        return jnp.log(cost(qpos, qvel, ctrl, times)), {"distance": last[0, 0]}

    def show(row: dict[str, Any]) -> None:
        if row["update"] % 200 == 0:
            print(f"Update {row['update']}: loss {row['loss']:.3f}, {row['distance']:.2f} m")

    hidden = np.random.default_rng(0).normal(0, 0.5, (13, HIDDEN))
    start = {"hidden": hidden, "bias": np.zeros(HIDDEN), "output": np.zeros((HIDDEN, 3))}
    return mjx_insert.minimize(objective, start, updates=600, batch=16, seed=seed, on_progress=show)


def score(control: Callable[..., Any], episodes: int = 20) -> np.ndarray:
    """Means in C MuJoCo: the distance, whether it stayed up, and the share of time in the air.

    The starts, and what counts as a fall, are those of Hopper-v5.
    """
    scene, results = mujoco.MjModel.from_xml_path(FILE), []
    for noise in np.random.default_rng(1).uniform(-0.005, 0.005, (episodes, 2, 6)):
        data, flying = mujoco.MjData(scene), []
        data.qpos, data.qvel = scene.qpos0 + noise[0], noise[1]
        for _ in range(round(SCORED_SECONDS / CONTROL_STEP)):
            data.ctrl = control(data.qpos, data.qvel, data.time)
            mujoco.mj_step(scene, data, round(CONTROL_STEP / scene.opt.timestep))
            flying.append(data.ncon == 0)
            if not (upright := data.qpos[1] > 0.7 and abs(data.qpos[2]) < 0.2):
                break
        results.append((data.qpos[0], upright, np.mean(flying)))
    return np.mean(results, axis=0)


def main(seed: int = 0) -> dict[str, np.ndarray]:
    """Prints the scores of the trained policy, and of no torque at all."""
    trained = jax.jit(jax.tree_util.Partial(policy, train(seed)))
    scores = {"trained": score(trained), "zero": score(lambda *_: np.zeros(3))}
    for name, (distance, upright, flying) in scores.items():
        print(f"The {name} policy: {distance:.2f} m, {upright:.0%} stay up, {flying:.0%} airborne")
    return scores


if __name__ == "__main__":
    main()
