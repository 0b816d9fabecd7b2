"""The model that training simulates."""

from unittest.mock import Mock

import jax
import jax.extend
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from mjx_insert import rollout
from mjx_insert.insertion.plant.disturbances import sample_disturbances
from mjx_insert.insertion.plant.interfaces import arm_interface
from mjx_insert.insertion.task.dynamics import make_task
from mjx_insert.physics.common._mjx import mjx
from mjx_insert.robot.tool import arm_spec

pytestmark = pytest.mark.usefixtures("quick_compiles")


@pytest.mark.slow
def test_the_training_model_is_the_compensated_arm_even_when_saturated(workcell):
    spec = arm_spec(workcell.robot, workcell.gripper, workcell.bottle)
    spec.option.timestep = workcell.control_step
    model = spec.compile()
    ctrl = np.random.default_rng(0).uniform(-300, 300, (6, 6))
    data = mujoco.MjData(model)
    data.qpos = workcell.home
    for data.ctrl in ctrl:
        mujoco.mj_step(model, data)
    disturbances = sample_disturbances(workcell, 0, 0)
    interface = arm_interface(workcell)
    rest = interface.initial_state(disturbances, workcell.home)

    def policy(qpos, qvel, index):
        command = jnp.array(ctrl)[index]
        torque, _ = interface.step(disturbances, rest, command, qpos, qvel)
        return torque

    result = rollout(make_task(workcell).model, policy, workcell.home, np.zeros(6), len(ctrl))
    np.testing.assert_allclose(
        [result.qpos[-1], result.qvel[-1]], [data.qpos, data.qvel], atol=1e-4
    )


def test_mjx_is_never_left_to_choose_warp(workcell, monkeypatch):
    put_model = Mock(wraps=mjx.put_model)
    make_data = Mock(wraps=mjx.make_data)
    monkeypatch.setenv("MJX_GPU_DEFAULT_WARP", "true")
    monkeypatch.setattr(mjx, "put_model", put_model)
    monkeypatch.setattr(mjx, "make_data", make_data)
    model = make_task(workcell).model
    jax.eval_shape(lambda: rollout(model, lambda *_: jnp.zeros(6), workcell.home, np.zeros(6), 1))
    for spy in (put_model, make_data):
        assert {call.kwargs.get("impl") for call in spy.call_args_list} == {"jax"}
