"""The sensors, against C MuJoCo."""

import itertools

import jax
import mujoco
import numpy as np
import pytest

from mjx_insert import forward
from mjx_insert.physics.common._mjx import mjx
from tests.physics.support import central_differences, load, quick_jit

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_compiles")]

ZONES = ["sphere", "capsule", "ellipsoid", "cylinder", "box"]
EVERY_FIELD = "found force torque dist pos normal tangent linvel angvel"


def read_in_c(model, qpos, qvel=0):
    data = mujoco.MjData(model)
    data.qpos = qpos
    data.qvel = qvel
    mujoco.mj_forward(model, data)
    return data


def assert_same_readings(model, found, expected, tolerance):
    for sensor in range(model.nsensor):
        own = model.sensor_adr[sensor] + np.arange(model.sensor_dim[sensor])
        np.testing.assert_allclose(
            np.asarray(found)[own], expected[own], tolerance, tolerance, err_msg=f"sensor {sensor}"
        )


@pytest.mark.parametrize("x64", [False, True])
def test_rangefinders_see_every_shape_from_outside_and_inside(x64):
    shapes = [f'type="{kind}" size=".2 .3 .25"' for kind in ZONES]
    shapes += [
        'type="mesh" mesh="gem"',
        'type="hfield" hfield="hill"',
        'type="plane" size=".4 .3 1"',
    ]
    centers = np.array([*itertools.product((-0.5, 0.5), repeat=3)])
    geoms = "".join(
        f'<geom {shape} pos="{x} {y} {z}" euler="20 -10 30"/>'
        for shape, (x, y, z) in zip(shapes, centers, strict=True)
    )
    xml = f"""<mujoco><option><flag contact="disable"/></option>
      <default><geom contype="0" conaffinity="0"/></default><asset>
      <material name="glass" rgba="1 1 1 0"/>
      <mesh name="gem" vertex=".4 0 -.2  -.2 .3 -.2  -.2 -.3 -.2  0 0 .4"/>
      <hfield name="hill" nrow="3" ncol="4" size=".3 .4 .2 .1"
        elevation="0 .9 .4 .2  .6 .8 .1 .8  1 .3 .5 .7"/></asset>
      <worldbody>{geoms}<geom size="3" material="glass"/><geom size="4" rgba="1 1 1 0"/>
      <body><freejoint/><geom size=".01"/><site name="eye"/></body></worldbody>
      <sensor><rangefinder site="eye" data="dist dir origin point normal depth"/>
        <rangefinder site="eye" cutoff=".3"/><rangefinder site="eye" data="point" cutoff=".4"/>
      </sensor></mujoco>"""
    random = np.random.default_rng(0)
    with jax.enable_x64(x64):
        model, device_model = load(xml)
        blank = mjx.make_data(device_model)

        def readings(qpos):
            return forward(device_model, blank.replace(qpos=qpos)).sensordata

        both = quick_jit(lambda qpos, change: jax.jvp(readings, (qpos,), (change,)))
        hits = 0
        for center in np.repeat(centers, 60, axis=0):
            qpos = np.concatenate([center + 0.2 * random.normal(size=3), random.normal(size=4)])
            change = random.normal(size=7)
            found, derivative = both(qpos, change)
            expected = read_in_c(model, qpos).sensordata
            assert_same_readings(model, found, expected, 1e-7 if x64 else 2e-4)
            wanted = central_differences(
                lambda h, at=qpos, by=change: read_in_c(model, at + h * by).sensordata, np.zeros(1)
            )
            assert_same_readings(model, derivative, wanted[0], 1e-4 if x64 else 2e-2)
            hits += expected[0] > 0
    assert 200 < hits < 450


def test_touch_contact_and_inertial_sensors_match_c_mujoco():
    zones = "".join(
        f'<site name="{kind}" type="{kind}" size=".02 .03 .01" pos=".01 0 -.03" euler="30 0 0"/>'
        for kind in ZONES
    )
    matchings = ['geom1="block" geom2="tip"', 'geom1="tip" geom2="block"', 'geom1="tip"']
    matchings += ['geom2="tip"', 'geom1="rod"', 'geom2="floor"', ""]
    sensors = [f'<touch site="{kind}"/>' for kind in ZONES] + ['<touch site="box" cutoff="2"/>']
    sensors += [
        f'<contact {geoms} data="{EVERY_FIELD}" num="3" reduce="mindist"/>' for geoms in matchings
    ]
    sensors += ['<contact data="force torque" num="20" reduce="maxforce"/>', "<contact/>"]
    sensors += [f'<contact geom1="block" geom2="tip" data="{EVERY_FIELD}" num="2"/>']
    sensors += [f'<{kind} site="box"/>' for kind in ("accelerometer", "force", "torque", "gyro")]
    xml = f"""<mujoco><option tolerance="0"/><default><geom contype="0" conaffinity="0"/></default>
      <worldbody><geom name="floor" type="plane" size="1 1 1" conaffinity="1"/>
      <geom name="block" type="box" size=".05 .04 .03" pos="0 0 -.025" conaffinity="2" gap=".01"/>
      <body mocap="true"><geom size=".1" contype="1"/></body>
      <body pos="0 0 .03"><freejoint/><geom name="tip" size=".03" contype="3" condim="6"/>{zones}
      </body><body pos="0 1 .012" euler="0 88 0"><freejoint/>
      <geom name="rod" type="cylinder" size=".02 .05" contype="1"/></body>
      </worldbody><sensor>{"".join(sensors)}</sensor></mujoco>"""
    random = np.random.default_rng(0)
    with jax.enable_x64():
        model, device_model = load(xml)
        blank = mjx.make_data(device_model)
        solve = quick_jit(lambda q, v: forward(device_model, blank.replace(qpos=q, qvel=v)))
        touched = np.zeros(len(ZONES))
        for _ in range(60):
            qpos = model.qpos0.copy()
            spread = np.tile([0.006, 0.006, 0.006, 0.7, 0.7, 0.7], 2) * np.repeat([1, 0.1], 6)
            mujoco.mj_integratePos(model, qpos, spread * random.normal(size=model.nv), 1)
            qvel = 0.1 * random.normal(size=model.nv)
            found = solve(qpos, qvel)
            expected = read_in_c(model, qpos, qvel)
            assert_same_readings(model, found.sensordata, expected.sensordata, 1e-6)
            assert jax.tree.structure(found) == jax.tree.structure(blank)
            assert found._impl.efc_force.sum() == pytest.approx(expected.efc_force.sum())
            touched += expected.sensordata[: len(ZONES)] > 0
    assert ((touched > 5) & (touched < 55)).all()
