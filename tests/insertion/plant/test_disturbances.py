"""The sizes of the disturbances, the camera's images and the grasp."""

import jax
import numpy as np
import pytest

from mjx_insert.insertion.plant.disturbances import sample_disturbances
from tests.support import variant


def test_the_draws_have_the_sizes_that_the_cell_states(line):
    workcell = variant(line, imperfections={"target_offset_mm": 1.0})
    draws = [sample_disturbances(workcell, 3, index) for index in range(2000)]
    drawn = jax.tree.map(lambda *each: np.array(each), *draws)
    gain = drawn.torque_gain
    friction = drawn.joint_friction
    payload = drawn.payload
    qvel = drawn.joint_speed_noise
    seat = drawn.target_offset[:, None] + drawn.target_noise
    belt = drawn.target_speed_noise
    np.testing.assert_allclose([gain.min(), gain.max()], [0.9, 1.1], atol=1e-3)
    np.testing.assert_allclose([friction.min(), friction.max()], [0, 0.02], atol=1e-4)
    np.testing.assert_allclose([payload.min(), payload.max()], [-0.05, 0.05], atol=1e-3)
    spreads = [np.degrees(qvel.std()), 1000 * seat.std(1, ddof=1).mean(), 1000 * belt.std()]
    np.testing.assert_allclose(spreads, [0.3, 0.2, 2], rtol=0.02)
    offsets = 1000 * seat.mean(1)
    assert (np.hypot(*offsets.T[:2]) < 0.5).mean() == pytest.approx(0.25, abs=0.03)
    assert abs(offsets[:, 2]).max() < 0.15


@pytest.mark.parametrize(("rate", "dropout"), [(30, 0), (30, 0.1), (12.5, 0.6)])
def test_pictures_arrive_at_the_cameras_rate_less_those_that_are_lost(factory, rate, dropout):
    workcell = variant(factory, camera={"rate_hz": rate, "dropout": dropout})
    draws = [sample_disturbances(workcell, 2, index) for index in range(400)]
    errors = np.array([np.c_[1000 * x.target_noise, np.degrees(x.target_yaw_noise)] for x in draws])
    changes = np.diff(errors, axis=1) != 0
    arrived = changes[..., 0]
    assert (changes == arrived[..., None]).all()  # an image gives position and yaw together
    assert arrived.mean() == pytest.approx(0.01 * rate * (1 - dropout), rel=0.03)
    # The shutter is not in step with the episode, and every gap is a whole number of its periods.
    assert arrived.mean(0).max() < 2 * arrived.mean()
    gaps = np.concatenate([np.diff(np.flatnonzero(each)) for each in arrived]) * 0.01 * rate
    assert abs(gaps - gaps.round()).max() < 0.01 * rate
    assert (gaps.round() > 1).any() == bool(dropout)
    np.testing.assert_allclose(errors.std((0, 1)), 0.2, rtol=0.05)
    assert np.diff(
        [each.target_speed_noise for each in draws], axis=1
    ).all()  # the encoder is never held


def test_a_grasp_is_off_centre_uniformly_within_a_disc(factory):
    workcell = variant(factory, cycle=None, motion={"steps": 5})
    offsets = [sample_disturbances(workcell, 0, index).grasp_offset for index in range(2000)]
    x, y, z = np.transpose(offsets) / 0.0002
    np.testing.assert_allclose(np.quantile(x**2 + y**2, [0.25, 0.5, 1]), [0.25, 0.5, 1], atol=0.03)
    np.testing.assert_allclose([x.mean(), y.mean(), (x * y).mean()], 0, atol=0.03)
    assert not z.any()
