"""Contact points, frames and distances, against C MuJoCo."""

import itertools

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from mjx_insert import DifferenceWarning, rollout
from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.common.state import integrate_pos
from mjx_insert.physics.mjx.collision import collide
from mjx_insert.physics.mjx.layout import run_widened
from tests.physics.against_c import differences, in_c, load, quick_jit

pytestmark = pytest.mark.usefixtures("quick_compiles")
SHAPES = {
    "plane": 'size="1 1 1"',
    "sphere": 'size=".05"',
    "capsule": 'size=".03 .06"',
    "ellipsoid": 'size=".07 .05 .03"',
    "cylinder": 'size=".05 .04"',
    "box": 'size=".07 .05 .03"',
    "mesh": 'mesh="gem"',
}


def scene(pairs, extra=""):
    """Each pair is a fixed geom and a free one, and meets no other."""
    geoms = [
        [f'<geom type="{x}" {SHAPES[x]} contype="{1 << i}" conaffinity="{1 << i}"/>' for x in pair]
        for i, pair in enumerate(pairs)
    ]
    bodies = [f"<body>{fixed}</body><body><freejoint/>{free}</body>" for fixed, free in geoms]
    return load(f"""<mujoco><option ccd_tolerance="1e-12" ccd_iterations="500"/>{extra}
      <asset><mesh name="gem" vertex=".1 0 -.05  -.05 .08 -.05  -.05 -.08 -.05  0 0 .1"/></asset>
      <worldbody>{"".join(bodies)}</worldbody></mujoco>""")


def contacts(model, qpos):
    """All of them, with the spare ones that the result of `forward` has no room for."""
    found = []

    def stage(model, data):
        found.append(collide(model, mjx.kinematics(model, data))[1])
        return mjx.make_constraint(model, data)

    run_widened(stage, model, mjx.make_data(model).replace(qpos=qpos))
    return found[0]


def pose(model, random, distance):
    """Each free geom turned at random, about this far from the origin and above it."""
    rows = random.normal(size=(model.njnt, 7))
    rows[:, 2] = abs(rows[:, 2]) + 0.5
    rows[:, :3] *= distance / np.linalg.norm(rows[:, :3], axis=1, keepdims=True)
    rows[:, 3:] /= np.linalg.norm(rows[:, 3:], axis=1, keepdims=True)
    return rows


def test_simple_shapes_have_the_contacts_of_c_mujoco():
    pairs = [("plane", kind) for kind in ("capsule", "cylinder", "box")]
    pairs += [(kind, "sphere") for kind in ("capsule", "cylinder", "box")] + [("capsule",) * 2]
    random, compared = np.random.default_rng(0), 0
    with jax.enable_x64():
        model, device_model = scene(pairs)
        found_at, data = quick_jit(lambda x: contacts(device_model, x)), mujoco.MjData(model)
        # Upright, nearly upright, nearly lying down, and anyhow.
        for turn in [[1, 0, 0, 0], [1, 0.02, 0.01, 0], [1, 0.98, 0, 0], *[None] * 100]:
            rows = pose(model, random, random.uniform(0.03, 0.1))
            if turn:
                rows[:3, 2], rows[:3, 3:] = [0.085, 0.039, 0.028], turn / np.linalg.norm(turn)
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
    """A rod that can sink and tilt, on a parallel rail."""
    return f"""<geom type="capsule" size=".02 .1" zaxis="1 0 0" conaffinity="{bit}"/>
      <body pos="{shift} 0 {height}"><joint type="slide"/><joint axis="0 1 0"/>
      <geom type="capsule" size=".02 .08" zaxis="1 0 0" contype="{bit}"/></body>"""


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
            return rollout(device_model, lambda *_: jnp.zeros(0), **options).qvel[-1]

        value, slope = quick_jit(lambda *x: jax.jvp(last_velocity, *x))((qvel,), (direction,))

    def through_c(distance):
        return in_c(model, {"qvel": qvel + distance * direction}, steps)[model.nq :]

    expected = through_c(0), differences(through_c, np.zeros(1), 1e-8)[0]
    ends = np.cumsum([len(velocity) for _, velocity in parts])[:-1]
    for found, wanted in zip(np.array([value, slope]), expected, strict=True):
        for got, part in zip(np.split(found, ends), np.split(wanted, ends), strict=True):
            assert np.linalg.norm(got - part) < (1e-4 if x64 else 5e-3) * np.linalg.norm(part)


def test_capsules_that_are_parallel_or_cross_at_their_axes_have_the_contacts_of_c_mujoco():
    half = np.sqrt(0.5)
    with jax.enable_x64():
        model, device_model = scene([("capsule", "capsule")])
        found_at = quick_jit(lambda qpos: contacts(device_model, qpos))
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
        return rollout(device_model, lambda *_: jnp.zeros(0), **options).qvel[-1]

    np.testing.assert_allclose(last_velocity(np.zeros(2)), in_c(model, {}, 5)[2:], atol=1e-6)
    expected = differences(lambda qvel: in_c(model, {"qvel": qvel}, 5)[2:], np.zeros(2)).T
    np.testing.assert_allclose(jax.jacrev(last_velocity)(np.zeros(2)), expected, atol=1e-3)


def test_shapes_that_are_apart_have_their_distance_and_its_gradient():
    pairs = [("plane", "mesh"), ("sphere", "mesh"), ("capsule", "box"), ("box", "box")]
    pairs += [("box", "mesh"), ("ellipsoid", "cylinder")]
    random = np.random.default_rng(0)
    with jax.enable_x64():
        model, device_model = scene(pairs)
        data = mujoco.MjData(model)

        def through_mjx(move, qpos):
            found = contacts(device_model, integrate_pos(device_model, qpos, move))
            own = found.geom.min(axis=1) == 2 * np.arange(len(pairs))[:, None]
            distances = jnp.where(own, found.dist, jnp.inf).min(axis=1)
            return distances.sum(), distances

        def through_c(move, qpos):
            data.qpos = qpos
            mujoco.mj_integratePos(model, data.qpos, move, 1)
            mujoco.mj_kinematics(model, data)
            geoms = np.arange(model.ngeom).reshape(-1, 2)
            return np.array([mujoco.mj_geomDistance(model, data, *x, 9, None) for x in geoms])

        gradient_of, still = quick_jit(jax.grad(through_mjx, has_aux=True)), np.zeros(model.nv)
        for distance in [0.25, 0.3, 2] * 5:
            qpos = pose(model, random, distance).ravel()
            gradient, distances = gradient_of(still, qpos)
            np.testing.assert_allclose(distances, through_c(still, qpos), atol=1e-8)
            expected = differences(lambda x, q=qpos: through_c(x, q).sum(), still, 1e-5)
            np.testing.assert_allclose(gradient, expected, atol=1e-4)


def test_limits_on_the_number_of_contacts_keep_the_deepest():
    numbers = {"max_geom_pairs": 2, "max_contact_points": 1}
    custom = "".join(f'<numeric name="{name}" data="{n}"/>' for name, n in numbers.items())
    model = scene([("sphere", "sphere")] * 3, f"<custom>{custom}</custom>")[1]
    found_at = quick_jit(lambda qpos: contacts(model, qpos).dist)
    for heights in itertools.permutations([0.07, 0.09, 0.2]):
        qpos = np.array([[0, 0, height, 1, 0, 0, 0] for height in heights]).ravel()
        np.testing.assert_allclose(found_at(qpos), [-0.03], rtol=1e-5)


def test_a_searched_pair_has_a_gradient_until_it_touches_and_then_an_error():
    model, device_model = load("""<mujoco><option timestep="0.005"/><worldbody>
      <geom name="rail" type="ellipsoid" pos="-.1 0 -.25" size=".03 .1 .03" condim="1"/>
      <body><joint axis="0 1 0"/>
        <geom name="rod" type="cylinder" fromto="0 0 0 0 0 -.3" size=".02" condim="1"/></body>
    </worldbody></mujoco>""")

    def angle(speed):
        return rollout(device_model, lambda *_: jnp.zeros(0), [0.0], speed, 20, engine="mjx").qpos[
            -1, 0
        ]

    gradients = quick_jit(jax.vmap(jax.grad(angle)))
    with pytest.warns(DifferenceWarning, match="ellipsoid 'rail' with the cylinder 'rod'"):
        clear = gradients(np.array([[0.5], [-4]]))
    expected = differences(lambda speed: in_c(model, {"qvel": speed}, 20)[0], np.array([0.5]))
    np.testing.assert_allclose(clear[0], expected, rtol=1e-4)
    with pytest.raises((ValueError, RuntimeError), match=r"no gradient through .*'rail'"):
        gradients(np.array([[0.5], [4]])).block_until_ready()
