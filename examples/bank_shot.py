"""Find the throw that bounces a ball on the floor, banks it off a wall and rolls it to a target.

The gradient passes through both impacts, and through sliding and rolling, with MuJoCo's default
solver. C MuJoCo then replays the throw.
"""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import scipy.optimize
from jaxtyping import Array, Float

import mjx_insert

SCENE = """<mujoco>
  <option cone="elliptic"/>
  <!-- Soft rubber. With solimp rising from 0, the force grows smoothly from the first touch. -->
  <default><geom solref="0.1 0.15" solimp="0 0.95 0.01" friction="0.3"/></default>
  <worldbody>
    <geom name="floor" type="plane" size="2 2 1"/>
    <geom name="wall" type="plane" size="2 2 1" pos="0 0.5 0" zaxis="0 -1 0"
          friction="0.01" priority="1"/>
    <body pos="0 0 0.3"><freejoint/><geom name="ball" size="0.05"/></body>
  </worldbody>
</mujoco>"""
TARGET = np.array([1.0, 0.2])  # metres
STEPS = 500


def main() -> None:
    """Optimise the throw's horizontal velocity, and print how far it misses in C MuJoCo."""
    scene = mujoco.MjModel.from_xml_string(SCENE)
    model = mjx_insert.put_model(scene)

    def miss(throw: Float[Array, "2"]) -> Float[Array, "2"]:
        qvel = jnp.zeros(6).at[:2].set(throw)
        trajectory = mjx_insert.rollout(model, lambda *_: jnp.zeros(0), scene.qpos0, qvel, STEPS)
        return trajectory.qpos[-1, :2] - TARGET

    def miss_in_c(throw: np.ndarray) -> float:
        data = mujoco.MjData(scene)
        data.qvel[:2] = throw
        mujoco.mj_step(scene, data, STEPS)
        return float(np.linalg.norm(data.qpos[:2] - TARGET))

    guess = np.array([1.0, 1.5])
    best = scipy.optimize.least_squares(jax.jit(miss), guess, jax.jit(jax.jacrev(miss)))
    for name, throw in (("First guess", guess), (f"After {best.njev} gradients", best.x)):
        miss_mm = 1000 * miss_in_c(throw)
        print(f"{name}: {throw.round(3)} m/s misses by {miss_mm:.3f} mm in C MuJoCo")


if __name__ == "__main__":
    main()
