"""Identify the masses and joint friction of dm_control's reacher from a noisy trajectory.

C MuJoCo records the trajectory with hidden values. The fit differentiates the fused engine with
respect to the model's fields. C MuJoCo then tests the fitted values on other torques.
"""

from importlib.metadata import distribution

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import scipy.optimize
from jaxtyping import Array, Float

import mjx_insert

FILE = str(distribution("dm_control").locate_file("dm_control/suite/reacher.xml"))
LINKS = slice(1, 3)  # the bodies "arm" and "hand"
NAMES = ("arm mass (g)", "hand mass (g)", "shoulder friction (mN m)", "wrist friction (mN m)")
TRUTH = np.array([0.060, 0.025, 0.004, 0.002])
GUESS = np.array([0.040, 0.040, 0.001, 0.001])
WINDOWS = 64
STEPS = 10  # Short windows keep the fit free of local minima.
NOISE = np.array([1e-4, 1e-4, 1e-2, 1e-2])  # rad, and rad/s


def reacher(values: np.ndarray) -> mujoco.MjModel:
    """Return the model with these masses and friction losses.

    A link's inertia scales with its mass.
    """
    scene = mujoco.MjModel.from_xml_path(FILE)
    scene.body_inertia[LINKS] *= (values[:2] / scene.body_mass[LINKS])[:, None]
    scene.body_mass[LINKS] = values[:2]
    scene.dof_frictionloss = values[2:]
    mujoco.mj_setConst(scene, mujoco.MjData(scene))
    return scene


def record(values: np.ndarray, controls: np.ndarray) -> np.ndarray:
    """Return the positions and velocities before and after each step, in C MuJoCo."""
    scene = reacher(values)
    data = mujoco.MjData(scene)
    states = [np.zeros(4)]
    for ctrl in controls:
        data.ctrl = ctrl
        mujoco.mj_step(scene, data)
        states.append(np.concatenate([data.qpos, data.qvel]))
    return np.array(states)


def identify(states: np.ndarray, controls: np.ndarray) -> np.ndarray:
    """Return the values that best predict the velocities in each window from its first state."""
    nominal = mjx_insert.put_model(reacher(GUESS))

    def residuals(logarithms: Float[Array, "4"]) -> Float[Array, " rows"]:
        ratios = jnp.exp(logarithms)
        model = nominal.replace(
            body_mass=nominal.body_mass.at[LINKS].multiply(ratios[:2]),
            body_inertia=nominal.body_inertia.at[LINKS].multiply(ratios[:2, None]),
            dof_frictionloss=nominal.dof_frictionloss * ratios[2:],
        )
        model = mjx_insert.set_constants(model)  # The softness of constraints depends on mass.

        def predict(start: Float[Array, "4"], ctrl: Float[Array, "steps 2"]) -> Array:
            qpos, qvel = jnp.split(start, 2)
            trajectory = mjx_insert.rollout(
                model, lambda _qpos, _qvel, step: ctrl[step], qpos, qvel, STEPS, engine="fused"
            )
            return trajectory.qvel[1:]

        starts = jnp.asarray(states[:-1:STEPS])
        predicted = jax.vmap(predict)(starts, jnp.reshape(controls, (WINDOWS, STEPS, 2)))
        return predicted.ravel() - states[1:, 2:].ravel()

    fit = scipy.optimize.least_squares(
        jax.jit(residuals), np.zeros(4), jax.jit(jax.jacfwd(residuals))
    )
    return GUESS * np.exp(fit.x)


def main() -> dict[str, float]:
    """Print the fitted values, and how well they predict a motion that the fit never saw."""
    random = np.random.default_rng(0)
    # Each control is held for four steps.
    controls, unseen = random.uniform(-0.6, 0.6, (2, WINDOWS * STEPS // 4, 2)).repeat(4, axis=1)
    found = identify(random.normal(record(TRUTH, controls), NOISE), controls)
    for name, value, truth in zip(NAMES, 1000 * found, 1000 * TRUTH, strict=True):
        print(f"{name}: {value:.2f}, and in truth {truth:.2f}")
    before, after = (
        np.abs(record(values, unseen) - record(TRUTH, unseen))[:, :2].max()
        for values in (GUESS, found)
    )
    print(f"Worst error on other torques in C MuJoCo: {before:.2f} rad before, {after:.4f} after")
    return {"relative_error": np.abs(found / TRUTH - 1).max(), "before": before, "after": after}


if __name__ == "__main__":
    main()
