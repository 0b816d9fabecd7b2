"""The start of an episode, and the motion of an uneven belt."""

import jax
import numpy as np
import pytest
from scipy.integrate import cumulative_trapezoid

from mjx_insert.cell.episodes import Episode, sample_episodes
from mjx_insert.cell.speed_profile import SpeedProfile
from mjx_insert.codegen.fuse.fusion import fuse
from tests.insertion.support import speed_of
from tests.support import variant

ALONG = np.array([0.6, 0.8, 0])


def belt(speed, acceleration, ripple, hertz, phase):
    profile = SpeedProfile(
        ALONG, *np.array([acceleration, ripple, 2 * np.pi * hertz, phase])[:, None]
    )
    return Episode(np.zeros(6), np.zeros(3), speed * ALONG, None, profile)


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
    times = np.linspace(0, seconds, 200_001)
    episode = belt(*numbers)
    speed = speed_of(times, *numbers)
    travel = cumulative_trapezoid(speed, times, initial=0)
    some = times[::500, None]
    np.testing.assert_allclose(episode.velocity_at(some), speed[::500, None] * ALONG, atol=1e-12)
    np.testing.assert_allclose(episode.target_at(some), travel[::500, None] * ALONG, atol=metres)
    in_float32 = jax.jit(Episode.target_at)(episode, some)
    np.testing.assert_allclose(in_float32, episode.target_at(some), atol=2e-6)


def test_generated_code_moves_the_belt_alike():
    episode = belt(0.1, -0.1, 0.03, 3, 2)
    times = np.linspace(0, 1.4, 16)
    found = jax.jit(jax.vmap(fuse(Episode.target_at), (None, 0)))(episode, times)
    np.testing.assert_allclose(found, episode.target_at(times[:, None]), atol=2e-6)


def test_each_episode_draws_its_ramp_its_ripple_and_its_yaw(factory):
    episodes = sample_episodes(variant(factory), 3000, 0)
    profile = episodes.speed_profile
    drawn = np.c_[
        episodes.target_vel[:, 1],
        profile.acceleration,
        profile.frequency / (2 * np.pi),
        profile.phase,
        np.degrees(episodes.target_yaw),
    ]
    low = np.array([0.1, -0.1, 1, -np.pi, 40])
    high = np.array([0.3, 0.1, 3, np.pi, 100])
    fractions = np.sort((drawn - low) / (high - low), axis=0)
    np.testing.assert_allclose(fractions[[0, 750, 1500, -1]].T, [[0, 0.25, 0.5, 1]] * 5, atol=0.03)
    np.testing.assert_allclose(np.corrcoef(drawn.T), np.eye(5), atol=0.06)
    np.testing.assert_array_equal(profile.ripple, 0.03)
