"""`step` and `forward`, against C MuJoCo."""

import jax
import mujoco
import numpy as np
import pytest

from mjx_insert import InputError, rollout, step
from mjx_insert.physics.common._mjx import mjx
from tests.physics.support import ARM, SLIDER, final_state_in_c, load, no_control, quick_jit

pytestmark = pytest.mark.usefixtures("quick_compiles")


@pytest.mark.slow
def test_runge_kutta_matches_c_mujoco_on_a_spinning_ball_joint():
    xml = """<mujoco><option integrator="RK4" timestep="0.02"/><worldbody><body>
      <joint name="ball" type="ball" stiffness="1"/><geom size="0.1" pos="0.1 0.2 0"/>
      </body></worldbody>
      <actuator><general joint="ball" dyntype="filter" dynprm="0.1"/></actuator>
      <sensor><ballangvel joint="ball"/></sensor></mujoco>"""
    model, device_model = load(xml)
    data = mujoco.MjData(model)
    data.qvel = [9, -7, 5]
    data.ctrl = 1
    result = quick_jit(lambda now: step(device_model, now))(mjx.put_data(model, data, impl="jax"))
    mujoco.mj_step(model, data)
    for name in ["time", "qpos", "qvel", "act", "sensordata"]:
        np.testing.assert_allclose(
            getattr(result, name), getattr(data, name), 1e-5, 1e-6, err_msg=name
        )


@pytest.mark.slow
def test_disabled_actuation_holds_the_activations_and_reports_no_speed(float64):
    more = """<option><flag actuation="disable"/></option><actuator>
      <intvelocity name="servo" joint="a" actrange="0 .1"/></actuator>
      <sensor><actuatorvel actuator="servo"/></sensor></mujoco>"""
    model, device_model = load(ARM.replace("</mujoco>", more))
    data = mujoco.MjData(model)
    data.act = data.qvel = 1
    found = quick_jit(lambda now: step(device_model, now))(mjx.put_data(model, data, impl="jax"))
    mujoco.mj_step(model, data)
    np.testing.assert_allclose([found.act, found.sensordata], [data.act, data.sensordata])


@pytest.mark.slow
@pytest.mark.parametrize("engine", [None, "fused"])
def test_gravity_is_compensated_through_the_joints_of_a_model_without_actuators(engine):
    xml = """<mujoco><worldbody><body gravcomp="1"><geom size=".1" mass="1"/>
      <joint type="slide" actuatorgravcomp="true" actuatorfrcrange="-3 3"/></body></worldbody>
    </mujoco>"""
    with jax.enable_x64(False):
        model, device_model = load(xml)
        path = rollout(device_model, no_control, steps=2, engine=engine)
    np.testing.assert_allclose(path.qvel[-1], final_state_in_c(model, {}, 2)[1:], rtol=1e-5)


def test_bad_arguments_of_step_are_named():
    model, device_model = load(SLIDER)
    data = mjx.make_data(device_model)
    for arguments, message in [
        ((model, data), "put_model"),
        ((device_model, mujoco.MjData(model)), "make_data"),
        ((device_model, data.replace(qpos=np.zeros((3, 1)))), "vmap"),
    ]:
        with pytest.raises(InputError, match=message):
            step(*arguments)
