"""The serial arm's kinematics, against C MuJoCo and finite differences."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from mjx_insert.geometry.kinematics import (
    cross,
    forward_kinematics,
    joint_axes,
    point_jacobian,
    tip_state,
    unwrap_angle,
)


def test_the_point_jacobian_is_that_of_c_mujoco(arm):
    model = arm.model
    data = mujoco.MjData(model)
    random = np.random.default_rng(0)
    poses = random.uniform(-3, 3, (5, model.nv))
    points = random.normal(size=(5, 3))
    frames = forward_kinematics(arm.chain, poses)
    found = np.concatenate([point_jacobian(frames, points), joint_axes(frames)], -1)
    for qpos, point, jacobian in zip(poses, points, found, strict=True):
        data.qpos = qpos
        mujoco.mj_fwdPosition(model, data)
        expected = np.zeros((6, model.nv))
        mujoco.mj_jac(model, data, expected[:3], expected[3:], point, model.jnt_bodyid[-1])
        np.testing.assert_allclose(jacobian.T, expected, atol=1e-12)


def test_the_tips_velocity_is_the_rate_of_its_position_in_numpy_and_in_jax(arm):
    qpos, qvel = np.random.default_rng(0).normal(size=(2, arm.model.nv))

    def tip_at(qpos):
        return tip_state(arm.chain, forward_kinematics(arm.chain, qpos), qvel)

    def jax_velocities(qpos, qvel):
        frames = forward_kinematics(arm.chain, qpos)
        tip = tip_state(arm.chain, frames, qvel)
        return tip.velocity, qvel @ point_jacobian(frames, tip.position)

    expected = (tip_at(qpos + 1e-6 * qvel).position - tip_at(qpos - 1e-6 * qvel).position) / 2e-6
    np.testing.assert_allclose(tip_at(qpos).velocity, expected, atol=1e-8)
    np.testing.assert_allclose(jax.jit(jax_velocities)(qpos, qvel), [expected] * 2, atol=1e-5)


def test_cross_broadcasts_and_equals_numpys_to_the_last_bit():
    random = np.random.default_rng(0)
    a = random.normal(size=(4, 1, 3))
    b = random.normal(size=(5, 3))
    np.testing.assert_array_equal(cross(a, b), np.cross(a, b))
    assert isinstance(cross(a, jnp.asarray(b)), jax.Array)


@pytest.mark.parametrize("periods", [-12, -1, 0, 1, 12])
def test_an_angle_is_unwrapped_by_up_to_twelve_periods(periods):
    angle = np.array([0.6, 1.4]) + periods * np.pi
    np.testing.assert_allclose(unwrap_angle(angle, 1.0, np.pi), [0.6, 1.4])


def test_an_angle_unwraps_in_float64_after_float32_in_one_process():
    unwrap = jax.jit(unwrap_angle)
    single = unwrap(jnp.array(7.0), 0.0, jnp.array(3.0))
    with jax.enable_x64():
        double = unwrap(np.float64(7.0), 0.0, np.float64(3.0))
    assert double.dtype == np.float64
    assert float(single) == float(double) == 1.0
