"""Train gymnasium's hopper to hop forward, by gradients through its contacts.

Training uses `minimize` and the fused engine. C MuJoCo then runs the policy in the unchanged
model, for longer, and from starts that training never drew.
"""

from collections.abc import Callable, Mapping
from importlib.metadata import distribution
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray

import mjx_insert

FILE = str(distribution("gymnasium").locate_file("gymnasium/envs/mujoco/assets/hopper.xml"))
CONTROL_STEP = 0.02  # s
TRAINED_SECONDS = 3.0
SCORED_SECONDS = 5.0
SPEED = 1.0  # m/s
HOP_FREQUENCY = 4 * np.pi  # rad/s: two hops a second
WINDOW = 5  # control steps
GRADIENT_DECAY = 0.8  # The fraction of the gradient that passes from one window to the one before.
HIDDEN = 32

Weights = dict[str, Array]


class Score(NamedTuple):
    """The means over some episodes in C MuJoCo."""

    distance: float
    """The distance travelled, in metres."""
    upright: float
    """The fraction of the episodes that end without a fall."""
    airborne: float
    """The fraction of the time that is spent in the air."""


def policy(weights: Weights, qpos: Array, qvel: Array, time: Array) -> Array:
    """Return the controls, from a clock and all of the state but the distance travelled."""
    clock = jnp.array([jnp.sin(HOP_FREQUENCY * time), jnp.cos(HOP_FREQUENCY * time)])
    inputs = jnp.concatenate([qpos[1:2] - 1.25, qpos[2:], 0.1 * qvel, clock])
    return jnp.tanh(jnp.tanh(inputs @ weights["hidden"] + weights["bias"]) @ weights["output"])


def cost(qpos: Array, qvel: Array, ctrl: Array, times: Array) -> Array:
    """Reward going forward, bouncing in time with the clock and staying tall, up to a fall."""
    height = qpos[:, 1]
    pitch = qpos[:, 2]
    motion = (qvel[:, 0] - SPEED) ** 2 + (qvel[:, 1] - jnp.sin(HOP_FREQUENCY * times)) ** 2
    posture = 20 * jnp.minimum(height - 1.2, 0) ** 2 + 100 * pitch**2
    standing = jnp.cumprod((height > 0.7) & (jnp.abs(pitch) < 0.5))
    return (standing * (2 * motion + posture)).mean() + (ctrl**2).mean()


def train(seed: int) -> Weights:
    """Return the weights of a trained policy."""
    scene = mujoco.MjModel.from_xml_path(FILE)
    # This takes a tenth of the work of the model's own RK4 at 2 ms.
    scene.opt.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    scene.opt.timestep = 0.005
    model = mjx_insert.put_model(scene)
    times = CONTROL_STEP * jnp.arange(round(TRAINED_SECONDS / CONTROL_STEP))

    def objective(weights: Weights, key: PRNGKeyArray) -> tuple[Array, dict[str, Array]]:
        def window(state: Array, times: Array) -> tuple[Array, tuple[Array, ...]]:
            # Over many impacts the exact gradient explodes, so let it fade from window to window.
            state = GRADIENT_DECAY * state + (1 - GRADIENT_DECAY) * jax.lax.stop_gradient(state)
            qpos, qvel = state
            path = mjx_insert.rollout(
                model,
                lambda qpos, qvel, step: policy(weights, qpos, qvel, times[step]),
                qpos,
                qvel,
                WINDOW,
                substeps=round(CONTROL_STEP / scene.opt.timestep),
                engine="fused",
            )
            rows = path.qpos[1:], path.qvel[1:], path.ctrl
            return jnp.stack([path.qpos[-1], path.qvel[-1]]), rows

        noise = jnp.array([[0.02], [0.2]]) * jax.random.uniform(key, (2, 6), minval=-1)
        start = noise.at[0].add(scene.qpos0)  # The rows are qpos and qvel.
        (last_qpos, _), rows = jax.lax.scan(window, start, times.reshape(-1, WINDOW))
        qpos, qvel, ctrl = (each.reshape(len(times), -1) for each in rows)
        # With the logarithm, one episode that stumbles cannot outweigh the rest of its batch.
        return jnp.log(cost(qpos, qvel, ctrl, times)), {"distance": last_qpos[0]}

    def show(row: Mapping[str, float]) -> None:
        if row["update"] % 200 == 0:
            print(f"Update {row['update']}: loss {row['loss']:.3f}, {row['distance']:.2f} m")

    hidden = np.random.default_rng(0).normal(0, 0.5, (13, HIDDEN))
    start = {"hidden": hidden, "bias": np.zeros(HIDDEN), "output": np.zeros((HIDDEN, 3))}
    return mjx_insert.minimize(objective, start, updates=600, batch=16, seed=seed, on_progress=show)


def score(control: Callable[..., ArrayLike], episodes: int = 20) -> Score:
    """Score a function of `qpos`, `qvel` and the time, with Hopper-v5's starts and falls."""
    scene = mujoco.MjModel.from_xml_path(FILE)
    results = []
    for qpos_noise, qvel in np.random.default_rng(1).uniform(-0.005, 0.005, (episodes, 2, 6)):
        data = mujoco.MjData(scene)
        data.qpos = scene.qpos0 + qpos_noise
        data.qvel = qvel
        airborne = []
        for _ in range(round(SCORED_SECONDS / CONTROL_STEP)):
            data.ctrl = control(data.qpos, data.qvel, data.time)
            mujoco.mj_step(scene, data, round(CONTROL_STEP / scene.opt.timestep))
            airborne.append(data.ncon == 0)
            distance, height, pitch = data.qpos[:3]
            upright = height > 0.7 and abs(pitch) < 0.2
            if not upright:
                break
        results.append((distance, upright, np.mean(airborne)))
    return Score(*np.mean(results, axis=0))


def main(seed: int = 0) -> dict[str, Score]:
    """Print the scores of the trained policy, and of no torque at all."""
    trained = jax.jit(jax.tree_util.Partial(policy, train(seed)))
    scores = {"trained": score(trained), "zero": score(lambda *_: np.zeros(3))}
    for name, (distance, upright, airborne) in scores.items():
        print(
            f"The {name} policy: {distance:.2f} m, {upright:.0%} stay up, {airborne:.0%} airborne"
        )
    return scores


if __name__ == "__main__":
    main()
