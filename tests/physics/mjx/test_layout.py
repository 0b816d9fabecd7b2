"""Models whose numbers change their structure after loading, against C MuJoCo."""

import jax
import mujoco
import numpy as np
import pytest

from mjx_insert import forward
from mjx_insert.physics.common._mjx import mjx
from tests.physics.support import (
    ARM,
    ARM_TENDON,
    final_state_in_c,
    final_state_in_mjx,
    load,
    quick_jit,
    read_fields,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_compiles", "float64")]

STEPS = 6


def test_fields_that_were_zero_when_loaded_take_effect_under_vmap():
    xml = ARM.replace("</mujoco>", ARM_TENDON + "</mujoco>")
    model, device_model = load(xml, 'integrator="implicitfast"')
    changed = {
        "dof_frictionloss": np.array([0.05, 0.02]),
        "tendon_frictionloss": np.array([0.01]),
        "body_gravcomp": np.array([0, 0, 0.5, 1]),
        "opt.density": np.array(500.0),
        "opt.viscosity": np.array(0.5),
        "opt.wind": np.array([1.0, 2, 0]),
        "qvel": np.array([2.0, -3]),
    }
    unchanged = read_fields(model, changed) | {"qvel": changed["qvel"]}

    def total(inputs):
        last = final_state_in_mjx(device_model, inputs, STEPS)
        return last.sum(), last

    batch = jax.tree.map(lambda *x: np.stack(x), changed, unchanged)
    gradients, lasts = quick_jit(jax.vmap(jax.grad(total, has_aux=True)))(batch)
    for index, inputs in enumerate([changed, unchanged]):
        expected = final_state_in_c(model, inputs, STEPS)
        np.testing.assert_allclose(lasts[index], expected, atol=1e-9)
        for name, value in inputs.items():
            # The differences are one-sided, since none of these values may be negative.
            derivative = (
                final_state_in_c(model, inputs | {name: value + 1e-8}, STEPS) - expected
            ).sum() / 1e-8
            assert gradients[name][index].sum() == pytest.approx(derivative, 1e-4, 1e-6), name


def test_forward_takes_a_known_friction_loss_and_keeps_the_shapes_of_the_data():
    model, device_model = load(ARM.replace('name="b"', 'name="b" frictionloss="1" range="1 9"'))
    model.dof_frictionloss = [0.1, 0]
    rubbing = device_model.replace(dof_frictionloss=model.dof_frictionloss)
    data = mujoco.MjData(model)
    blank = mjx.make_data(rubbing)
    mujoco.mj_forward(model, data)
    result = quick_jit(lambda now: forward(rubbing, now))(blank)
    assert result._impl.efc_J.shape == blank._impl.efc_J.shape
    assert jax.tree.structure(result) == jax.tree.structure(blank)
    np.testing.assert_allclose(result.qacc, data.qacc, rtol=1e-9)
    np.testing.assert_allclose(result._impl.efc_force, [0, data.efc_force[1]], atol=1e-9)


def test_a_tendon_follows_its_changed_spring_length_and_the_side_of_its_wrap():
    model, device_model = load("""<mujoco><option integrator="implicitfast"/>
      <default><geom contype="0" conaffinity="0"/></default><worldbody>
      <site name="start" pos="-.4 0 0"/><geom name="pulley" size=".1"/>
      <body pos="0 0 .3"><joint type="slide"/><geom size=".01"/><site name="side"/></body>
      <body pos=".4 0 -.1"><joint type="slide"/><geom size=".05"/><site name="end"/></body>
      </worldbody><tendon><spatial stiffness="500" damping="20" springlength="0 .8">
      <site site="start"/><geom geom="pulley" sidesite="side"/><site site="end"/></spatial>
      </tendon></mujoco>""")
    last_of = quick_jit(lambda inputs: final_state_in_mjx(device_model, inputs, 2, constants=False))
    start = {"qpos": np.zeros(2), "qvel": np.array([0, -3.0])}
    for slack in (0, 0.1):  # a cable, and a spring with a dead band
        inputs = start | {"tendon_lengthspring": np.array([[slack, 0.8]])}
        np.testing.assert_allclose(last_of(inputs), final_state_in_c(model, inputs, 2), atol=1e-9)
    with pytest.raises((ValueError, RuntimeError), match="sidesite has crossed"):
        last_of(inputs | {"qpos": np.array([-0.25, 0])}).block_until_ready()
