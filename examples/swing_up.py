"""Swing up dm_control's cart-pole, with a trajectory optimised by Gauss-Newton.

The Jacobian is `jax.jacfwd` of the fused engine. C MuJoCo then replays the controls, open loop.
"""

from collections.abc import Callable
from importlib.metadata import distribution

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jaxtyping import Array, Float

import mjx_insert

FILE = str(distribution("dm_control").locate_file("dm_control/suite/cartpole.xml"))
HANGING = np.array([0.0, np.pi])  # The goal is all zeros: upright, at rest, in the middle.
STEPS = 40  # The episode lasts 2 s.
SUBSTEPS = 5
EFFORT_WEIGHT = 0.003
ITERATIONS = 60


def gauss_newton(residuals: Callable[[Array], Array], guess: Array) -> Array:
    """Minimise a sum of squares. Each iteration tries several dampings at once."""

    def residuals_twice(point: Array) -> tuple[Array, Array]:
        # `jacfwd` differentiates the first result, and passes the second one on.
        values = residuals(point)
        return values, values

    def iterate(_: int, point: Array) -> Array:
        jacobian, values = jax.jacfwd(residuals_twice, has_aux=True)(point)
        left, singular, right = jnp.linalg.svd(jacobian, full_matrices=False)
        dampings = jnp.logspace(-5, 2, 15)[:, None]
        steps = (singular / (singular**2 + dampings) * (values @ left)) @ right
        candidates = jnp.vstack([point, point - steps])
        costs = (jax.vmap(residuals)(candidates) ** 2).sum(axis=1)
        return candidates[jnp.nanargmin(costs)]

    return jax.lax.fori_loop(0, ITERATIONS, iterate, guess)


def main() -> dict[str, float]:
    """Print where the controls leave the pole and the cart in C MuJoCo."""
    scene = mujoco.MjModel.from_xml_path(FILE)
    model = mjx_insert.put_model(scene)

    def residuals(plan: Float[Array, "steps"]) -> Float[Array, " rows"]:
        trajectory = mjx_insert.rollout(
            model,
            lambda _qpos, _qvel, step: jnp.tanh(plan[step, None]),  # within the motor's range
            HANGING,
            jnp.zeros(2),
            STEPS,
            substeps=SUBSTEPS,
            engine="fused",
        )
        return jnp.concatenate(
            [trajectory.qpos[-1], 0.3 * trajectory.qvel[-1], EFFORT_WEIGHT * plan]
        )

    plan = gauss_newton(residuals, jnp.zeros(STEPS))

    data = mujoco.MjData(scene)
    data.qpos = HANGING
    for ctrl in np.tanh(plan):
        data.ctrl = ctrl
        mujoco.mj_step(scene, data, SUBSTEPS)
    cart = abs(data.qpos[0])
    pole = abs(data.qpos[1])
    speed = np.abs(data.qvel).max()
    print(f"In C MuJoCo, the pole ends {np.degrees(pole):.3f}° from upright.")
    print(f"The cart is {1000 * cart:.2f} mm from the middle, and no speed is above {speed:.4f}.")
    return {"cart": cart, "pole": pole, "speed": speed}


if __name__ == "__main__":
    main()
