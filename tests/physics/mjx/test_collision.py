"""The MJX engine's distances, limits on contacts and iterative pairs, against C MuJoCo."""

import itertools

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from mjx_insert import DifferenceWarning, rollout
from mjx_insert.physics.common.state import integrate_pos
from tests.physics.support import (
    all_contacts,
    central_differences,
    final_state_in_c,
    load,
    no_control,
    pair_scene,
    quick_jit,
    random_poses,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_compiles")]


def test_shapes_that_are_apart_have_their_distance_and_its_gradient():
    pairs = [("plane", "mesh"), ("sphere", "mesh"), ("capsule", "box"), ("box", "box")]
    pairs += [("box", "mesh"), ("ellipsoid", "cylinder")]
    random = np.random.default_rng(0)
    with jax.enable_x64():
        model, device_model = pair_scene(pairs)
        data = mujoco.MjData(model)

        def through_mjx(move, qpos):
            found = all_contacts(device_model, integrate_pos(device_model, qpos, move))
            own = found.geom.min(axis=1) == 2 * np.arange(len(pairs))[:, None]
            distances = jnp.where(own, found.dist, jnp.inf).min(axis=1)
            return distances.sum(), distances

        def through_c(move, qpos):
            data.qpos = qpos
            mujoco.mj_integratePos(model, data.qpos, move, 1)
            mujoco.mj_kinematics(model, data)
            geoms = np.arange(model.ngeom).reshape(-1, 2)
            return np.array([mujoco.mj_geomDistance(model, data, *x, 9, None) for x in geoms])

        gradient_of = quick_jit(jax.grad(through_mjx, has_aux=True))
        still = np.zeros(model.nv)
        for distance in [0.25, 0.3, 2] * 5:
            qpos = random_poses(model, random, distance).ravel()
            gradient, distances = gradient_of(still, qpos)
            np.testing.assert_allclose(distances, through_c(still, qpos), atol=1e-8)
            expected = central_differences(lambda x, q=qpos: through_c(x, q).sum(), still, 1e-5)
            np.testing.assert_allclose(gradient, expected, atol=1e-4)


def test_limits_on_the_number_of_contacts_keep_the_deepest():
    numbers = {"max_geom_pairs": 2, "max_contact_points": 1}
    custom = "".join(f'<numeric name="{name}" data="{n}"/>' for name, n in numbers.items())
    model = pair_scene([("sphere", "sphere")] * 3, f"<custom>{custom}</custom>")[1]
    found_at = quick_jit(lambda qpos: all_contacts(model, qpos).dist)
    for heights in itertools.permutations([0.07, 0.09, 0.2]):
        qpos = np.array([[0, 0, height, 1, 0, 0, 0] for height in heights]).ravel()
        np.testing.assert_allclose(found_at(qpos), [-0.03], rtol=1e-5)


def test_an_iterative_pair_has_a_gradient_until_it_touches_and_then_an_error():
    model, device_model = load("""<mujoco><option timestep="0.005"/><worldbody>
      <geom name="rail" type="ellipsoid" pos="-.1 0 -.25" size=".03 .1 .03" condim="1"/>
      <body><joint axis="0 1 0"/>
        <geom name="rod" type="cylinder" fromto="0 0 0 0 0 -.3" size=".02" condim="1"/></body>
    </worldbody></mujoco>""")

    def angle(speed):
        return rollout(device_model, no_control, [0.0], speed, 20, engine="mjx").qpos[-1, 0]

    gradients = quick_jit(jax.vmap(jax.grad(angle)))
    with pytest.warns(DifferenceWarning, match="ellipsoid 'rail' with the cylinder 'rod'"):
        clear = gradients(np.array([[0.5], [-4]]))
    expected = central_differences(
        lambda speed: final_state_in_c(model, {"qvel": speed}, 20)[0], np.array([0.5])
    )
    np.testing.assert_allclose(clear[0], expected, rtol=1e-4)
    with pytest.raises((ValueError, RuntimeError), match=r"no gradient through .*'rail'"):
        gradients(np.array([[0.5], [4]])).block_until_ready()
