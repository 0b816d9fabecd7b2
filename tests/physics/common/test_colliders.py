"""The contacts of primitive shapes on both engines, against C MuJoCo."""

import itertools

import jax
import mujoco
import numpy as np
import pytest

from mjx_insert import rollout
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

DEGENERATE = """<mujoco><default><geom friction=".3" contype="0" conaffinity="0"/></default>
  <worldbody><geom name="floor" type="plane" size="1 1 1" conaffinity="1"/>{bodies}</worldbody>
</mujoco>"""
UPRIGHT_CAN = """<body pos="0 0 .0498"><freejoint/>
  <geom type="cylinder" size=".03 .05" contype="1"/></body>"""
UPRIGHT_PIN = """<body pos="0 0 .0598"><freejoint/>
  <geom type="capsule" size=".03 .03" contype="1"/></body>"""
SUNKEN_COIN = """<body pos="0 0 -.0002" euler=".2 .1 0"><freejoint/>
  <geom type="cylinder" size=".02 .0005" contype="1"/></body>"""
# A target that nothing can push out of the floor.
MOCAP_TARGET = '<body mocap="true"><geom size=".1" contype="1"/></body>'


def rod_on_a_rail(height, shift, bit=2):
    """Return the MJCF of a rod that can sink and tilt, on a parallel rail."""
    return f"""<geom type="capsule" size=".02 .1" zaxis="1 0 0" conaffinity="{bit}"/>
      <body pos="{shift} 0 {height}"><joint type="slide"/><joint axis="0 1 0"/>
      <geom type="capsule" size=".02 .08" zaxis="1 0 0" contype="{bit}"/></body>"""


def test_simple_shapes_have_the_contacts_of_c_mujoco():
    pairs = [("plane", kind) for kind in ("capsule", "cylinder", "box")]
    pairs += [(kind, "sphere") for kind in ("capsule", "cylinder", "box")]
    pairs += [("capsule", "capsule"), ("plane", "sphere")]
    random = np.random.default_rng(0)
    compared = 0
    with jax.enable_x64():
        model, device_model = pair_scene(pairs)
        found_at = quick_jit(lambda x: all_contacts(device_model, x))
        data = mujoco.MjData(model)
        # Upright, nearly upright, nearly lying down, and at a random orientation.
        for turn in [[1, 0, 0, 0], [1, 0.02, 0.01, 0], [1, 0.98, 0, 0], *[None] * 100]:
            rows = random_poses(model, random, random.uniform(0.03, 0.1))
            if turn:
                rows[:3, 2] = [0.085, 0.039, 0.028]
                rows[:3, 3:] = turn / np.linalg.norm(turn)
            data.qpos = rows.ravel()
            mujoco.mj_fwdPosition(model, data)
            found = jax.tree.map(np.asarray, found_at(data.qpos))
            for index in range(len(pairs)):
                expected = [each for each in data.contact if each.geom.min() == 2 * index]
                own = np.flatnonzero((found.geom.min(axis=1) == 2 * index) & (found.dist < 0))
                assert len(own) == len(expected), pairs[index]
                for each in expected:
                    slot = own[np.linalg.norm(found.pos[own] - each.pos, axis=1).argmin()]
                    got = [found.dist[slot], *found.pos[slot], *found.frame[slot].ravel()]
                    np.testing.assert_allclose(got, [each.dist, *each.pos, *each.frame], atol=1e-9)
                    compared += 1
    assert compared > 400


@pytest.mark.parametrize(
    ("engine", "x64"), [(None, False), (None, True), ("fused", False)], ids=["f32", "f64", "fused"]
)
def test_degenerate_contacts_have_the_values_and_derivatives_of_c_mujoco(engine, x64):
    rod = [-0.1, 0]
    sliding = [0.3, 0.1, 0, 0, 0, 1]
    parts = [
        (UPRIGHT_PIN, [0.003, 0.001, 0, 0, 0, 1]),
        (rod_on_a_rail(0.0395, 0.03), rod),
        (rod_on_a_rail(0.01, 0.21, bit=4), rod),  # end to end
    ]
    if engine != "fused":
        parts += [(UPRIGHT_CAN, sliding), (SUNKEN_COIN, sliding)]
    bodies = MOCAP_TARGET + "".join(x for x, _ in parts)
    qvel = np.concatenate([velocity for _, velocity in parts])
    direction = np.random.default_rng(0).normal(size=qvel.size)
    steps = 10
    with jax.enable_x64(x64):
        xml = DEGENERATE.replace("{bodies}", bodies)
        model, device_model = load(xml)
        model.opt.tolerance = 0

        def last_velocity(qvel):
            options = {"qvel": qvel, "steps": steps, "engine": engine}
            return rollout(device_model, no_control, **options).qvel[-1]

        value, derivative = quick_jit(lambda *x: jax.jvp(last_velocity, *x))((qvel,), (direction,))

    def through_c(distance):
        return final_state_in_c(model, {"qvel": qvel + distance * direction}, steps)[model.nq :]

    expected = through_c(0), central_differences(through_c, np.zeros(1), 1e-8)[0]
    ends = np.cumsum([len(velocity) for _, velocity in parts])[:-1]
    for found, wanted in zip(np.array([value, derivative]), expected, strict=True):
        for got, part in zip(np.split(found, ends), np.split(wanted, ends), strict=True):
            assert np.linalg.norm(got - part) < (1e-4 if x64 else 5e-3) * np.linalg.norm(part)


def test_capsules_that_are_parallel_or_cross_at_their_axes_have_the_contacts_of_c_mujoco():
    half = np.sqrt(0.5)
    with jax.enable_x64():
        model, device_model = pair_scene([("capsule", "capsule")])
        found_at = quick_jit(lambda qpos: all_contacts(device_model, qpos))
        data = mujoco.MjData(model)
        turns = [[1, 0, 0, 0], [0, 1, 0, 0], [1, 0, 4e-5, 0], [1, 0, 6e-5, 0], [half, 0, half, 0]]
        places = [[0.05, 0, 0], [0.05, 0.01, -0.04], [0.02, 0, 0.15], [0, 0, 0.02]]
        for place, turn in itertools.product(places, turns):
            data.qpos = [*place, *(turn / np.linalg.norm(turn))]
            mujoco.mj_fwdPosition(model, data)
            found = jax.tree.map(np.asarray, found_at(data.qpos))
            touching = found.dist < 0
            for name in ("dist", "pos", "frame"):
                got = getattr(found, name)[touching].ravel()
                np.testing.assert_allclose(got, getattr(data.contact, name).ravel(), atol=1e-9)


def test_the_fused_engine_finds_the_parallel_capsules_among_many_pairs():
    rails = "".join(
        f'<geom type="capsule" size=".02 .1" pos="0 {y} 0" zaxis="1 0 0" conaffinity="2"/>'
        for y in [*range(1, 10), 0.01]
    )
    model, device_model = load(DEGENERATE.replace("{bodies}", rails + rod_on_a_rail(0.038, 0.03)))

    def last_velocity(qvel):
        options = {"qvel": qvel, "steps": 5, "engine": "fused"}
        return rollout(device_model, no_control, **options).qvel[-1]

    np.testing.assert_allclose(
        last_velocity(np.zeros(2)), final_state_in_c(model, {}, 5)[2:], atol=1e-6
    )
    expected = central_differences(
        lambda qvel: final_state_in_c(model, {"qvel": qvel}, 5)[2:], np.zeros(2)
    ).T
    np.testing.assert_allclose(jax.jacrev(last_velocity)(np.zeros(2)), expected, atol=1e-3)
