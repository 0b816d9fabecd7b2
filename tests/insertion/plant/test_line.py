"""What the line does to a cell: an uneven belt, a slow camera and a grasp that is off centre."""

import jax
import numpy as np
import pytest
from scipy.integrate import cumulative_trapezoid

from mjx_insert.cell.episodes import Episode, SpeedProfile, sample_episodes
from mjx_insert.codegen.fuse.fusion import fuse
from mjx_insert.insertion.plant.disturbances import sample_disturbances
from tests.support import Scripted, draw, trace_of, variant

ALONG = np.array([0.6, 0.8, 0])


def belt(speed, acceleration, ripple, hertz, phase):
    surge = SpeedProfile(
        ALONG, *np.array([acceleration, ripple, 2 * np.pi * hertz, phase])[:, None]
    )
    return Episode(np.zeros(6), np.zeros(3), speed * ALONG, None, surge)


def speed_of(times, speed, acceleration, ripple, hertz, phase):
    wave = ripple * np.sin(2 * np.pi * hertz * times + phase)
    return np.maximum(speed * (1 + wave) + acceleration * times, 0)


@pytest.mark.parametrize(
    ("seconds", "numbers", "metres"),
    [
        (1.4, (0.3, 0.1, 0.03, 3, 1), 1e-8),
        (12, (0.3, 0, 0.1, 3, 1), 1e-8),  # with a period or more in each span of the quadrature
        (1.4, (0.3, -3, 0, 1, 0), 1e-8),  # it stops at once, and must then stand still
        (1.4, (0.1, -0.1, 0.03, 3, 2), 1e-5),  # it stops near the end
        (1.4, (0.0, 0.1, 0.03, 3, 2), 1e-8),  # it starts from rest
    ],
)
def test_the_belt_has_the_stated_speed_and_travels_its_integral(seconds, numbers, metres):
    times, episode = np.linspace(0, seconds, 200_001), belt(*numbers)
    speed = speed_of(times, *numbers)
    travel, some = cumulative_trapezoid(speed, times, initial=0), times[::500, None]
    np.testing.assert_allclose(episode.velocity_at(some), speed[::500, None] * ALONG, atol=1e-12)
    np.testing.assert_allclose(episode.target_at(some), travel[::500, None] * ALONG, atol=metres)
    in_float32 = jax.jit(Episode.target_at)(episode, some)
    np.testing.assert_allclose(in_float32, episode.target_at(some), atol=2e-6)


def test_generated_code_moves_the_belt_alike():
    episode, times = belt(0.1, -0.1, 0.03, 3, 2), np.linspace(0, 1.4, 16)
    found = jax.jit(jax.vmap(fuse(Episode.target_at), (None, 0)))(episode, times)
    np.testing.assert_allclose(found, episode.target_at(times[:, None]), atol=2e-6)


def test_each_episode_draws_its_ramp_its_ripple_and_its_yaw(factory):
    episodes = sample_episodes(variant(factory), 3000, 0)
    surge = episodes.speed_profile
    drawn = np.c_[
        episodes.target_vel[:, 1],
        surge.acceleration,
        surge.frequency / (2 * np.pi),
        surge.phase,
        np.degrees(episodes.target_yaw),
    ]
    low, high = np.array([0.1, -0.1, 1, -np.pi, 40]), np.array([0.3, 0.1, 3, np.pi, 100])
    shares = np.sort((drawn - low) / (high - low), axis=0)
    np.testing.assert_allclose(shares[[0, 750, 1500, -1]].T, [[0, 0.25, 0.5, 1]] * 5, atol=0.03)
    np.testing.assert_allclose(np.corrcoef(drawn.T), np.eye(5), atol=0.06)
    np.testing.assert_array_equal(surge.ripple, 0.03)


def test_the_scored_socket_moves_with_a_belt_that_stops(factory):
    conveyor = {"speed_mm_s": [200, 200], "acceleration_mm_s2": 2000}
    workcell = variant(factory, conveyor=conveyor, cycle=None, imperfections=None)
    index = int(sample_episodes(workcell, 10, 0).speed_profile.acceleration.argmin())
    episode = draw(workcell, index)[0]
    trace = trace_of(workcell, still := Scripted(lambda step: episode.qpos), index)
    ramp, ripple, frequency, phase = np.ravel(episode.speed_profile[1:])
    speed = speed_of(trace.time, 0.2, ramp, ripple, frequency / (2 * np.pi), phase)
    travel = np.outer(cumulative_trapezoid(speed, trace.time, initial=0), [0, 1, 0])
    assert not speed[len(speed) // 2 :].any()
    np.testing.assert_allclose(trace.seat[::20], episode.target_pos + travel[::20], atol=2e-6)
    np.testing.assert_allclose([told[3][1] for told in still.told], speed[:-1:20], atol=1e-9)


@pytest.mark.parametrize(("rate", "dropout"), [(30, 0), (30, 0.1), (12.5, 0.6)])
def test_pictures_arrive_at_the_cameras_rate_less_those_that_are_lost(factory, rate, dropout):
    workcell = variant(factory, camera={"rate_hz": rate, "dropout": dropout})
    draws = [sample_disturbances(workcell, 2, index) for index in range(400)]
    errors = np.array([np.c_[1000 * x.target_noise, np.degrees(x.target_yaw_noise)] for x in draws])
    changes = np.diff(errors, axis=1) != 0
    arrived = changes[..., 0]
    assert (changes == arrived[..., None]).all()  # a picture gives the place and the yaw together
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


def test_between_pictures_the_encoder_carries_the_seat_on(factory):
    workcell = variant(factory, cycle=None)
    episode = draw(workcell)[0]
    trace = trace_of(workcell, still := Scripted(lambda step: episode.qpos))
    seats, yaws = (np.array([told[i] for told in still.told]) for i in (2, 5))
    held = np.diff(yaws) == 0
    assert 0.6 < held.mean() < 0.85
    surprise = np.diff(seats - trace.seat[:-1:20], axis=0)
    assert abs(surprise[held]).max() < 1e-12 < abs(surprise[~held]).min()
    assert yaws.mean() == pytest.approx(episode.target_yaw, abs=np.radians(0.2))


def test_a_grasp_is_off_centre_uniformly_within_a_disc(factory):
    workcell = variant(factory, cycle=None, motion={"steps": 5})
    offsets = [sample_disturbances(workcell, 0, index).grasp_offset for index in range(2000)]
    x, y, z = np.transpose(offsets) / 0.0002
    np.testing.assert_allclose(np.quantile(x**2 + y**2, [0.25, 0.5, 1]), [0.25, 0.5, 1], atol=0.03)
    np.testing.assert_allclose([x.mean(), y.mean(), (x * y).mean()], 0, atol=0.03)
    assert not z.any()


def test_the_grasp_moves_the_scored_bottle_in_the_flanges_frame_and_is_not_told(factory):
    workcell = variant(factory, cycle=None, motion={"steps": 5}, robot={"start_noise_deg": 0})
    tips, told = [], []
    for offset in ([0, 0, 0], [0.003, 0, 0]):
        still = Scripted(lambda step: workcell.home)
        tips.append(trace_of(workcell, still, grasp_offset=offset).tip[0])
        told.append(np.hstack(still.told[0]))
    # At home, the flange's x axis is 55 degrees from the base's.
    heading = np.radians(55)
    expected = 0.003 * np.array([np.cos(heading), np.sin(heading), 0])
    np.testing.assert_allclose(tips[1] - tips[0], expected, atol=1e-8)
    np.testing.assert_array_equal(*told)
