"""The gradient through the inverse dynamics, against C MuJoCo."""

import jax
import numpy as np
import pytest

from mjx_insert import rollout
from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.mjx import inverse_adjoint
from tests.physics.support import (
    ARM,
    assert_same_hessian,
    central_differences,
    final_state_in_c,
    load,
    no_control,
    quick_jit,
    random_chain,
    step_in_c,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_compiles")]

STEPS = 6


def test_the_inverse_adjoint_has_forward_mode():
    model = random_chain(0, [1])
    state = np.array([[0.3], [-0.5], [0.2]])
    on_device = mjx.put_model(model, impl="jax")

    def next_qvel(state):
        qpos, qvel, ctrl = state
        return rollout(on_device, lambda *_: ctrl, qpos, qvel, 1, adjoint="inverse").qvel[1]

    expected = (step_in_c(model, *state + 1e-6) - step_in_c(model, *state - 1e-6)) / 2e-6
    np.testing.assert_allclose(jax.jit(jax.jacfwd(next_qvel))(state).sum(), expected, atol=2e-5)


def test_the_inverse_adjoint_takes_a_whole_model_as_an_argument(float64):
    model, device_model = load(ARM)

    def total(qvel, given):
        path = rollout(given, no_control, [0, 0], qvel, STEPS, adjoint="inverse")
        return path.qpos[-1].sum()

    both = quick_jit(jax.value_and_grad(total))
    start = np.array([2.0, -3])
    for fields in [
        {},
        {"body_gravcomp": np.ones(4), "dof_dampingpoly": np.full((2, 2), 0.01)},
        {"dof_frictionloss": np.array([0.05, 0.02])},
        {"opt.viscosity": np.array(0.5)},
    ]:

        def through_c(qvel, fields=fields):
            return final_state_in_c(model, fields | {"qvel": qvel}, STEPS)[:2].sum()

        value, gradient = both(start, device_model.tree_replace(jax.device_put(fields)))
        np.testing.assert_allclose(value, through_c(start), atol=1e-9)
        np.testing.assert_allclose(gradient, central_differences(through_c, start), rtol=1e-5)


def test_the_inverse_adjoint_has_second_derivatives_with_every_kind_of_force(float64):
    servo = '<actuator><position joint="a" kp="9" group="1"/></actuator></mujoco>'
    xml = ARM.replace('name="b"', 'name="b" stiffness="1 2 3" damping="0 .1"')
    model, device_model = load(xml.replace("</mujoco>", servo), 'actuatorgroupdisable="1"')

    def inputs(x):
        return {
            "qpos": x[0] * np.array([1, -0.7]),
            "qvel": x[1] * np.array([2, 3]),
            "xfrc_applied": x[2] * np.arange(24).reshape(4, 6) / 24,
            "mocap_quat": np.eye(4)[:1] + x[2] * np.eye(4)[1:2],
        }

    def through_mjx(x):
        data = mjx.make_data(device_model).replace(**inputs(x))
        return (data.qvel + 0.01 * inverse_adjoint.acceleration(device_model, data)).sum()

    assert_same_hessian(
        through_mjx, lambda x: final_state_in_c(model, inputs(x), 1)[2:].sum(), [0.9, 1, 0.5]
    )
