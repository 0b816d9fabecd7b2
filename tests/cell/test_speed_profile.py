"""A belt's stops and restarts, against quadrature and the cell's stated frequencies."""

import jax
import numpy as np
import pytest
from scipy.integrate import cumulative_trapezoid

from mjx_insert.cell.episodes import Episode, sample_episodes
from mjx_insert.cell.speed_profile import BeltStop, SpeedProfile
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.insertion.task.sampling import draw_episode

ALONG = np.array([0.6, 0.8, 0])
TIMES = np.linspace(0, 1.7, 170_001)


@pytest.mark.parametrize("acceleration", [None, 0.1, -0.15])
@pytest.mark.parametrize("seed", range(6))
def test_a_belt_that_stops_or_restarts_travels_the_integral_of_its_speed(seed, acceleration):
    random = np.random.default_rng(seed)
    change = seed % 3 - 1
    begin = random.uniform(-0.4, 1.5)
    duration = random.uniform(0.1, 0.8)
    stop = BeltStop(*np.array([[change], [begin], [duration]]))
    slope = None if acceleration is None else np.array([acceleration])
    profile = SpeedProfile(ALONG, slope, *np.array([[0.03], [15], [seed]]), stop)
    episode = Episode(np.zeros(6), np.zeros(3), 0.2 * ALONG, None, profile)

    ends = {-1: (1, 0), 0: (1, 1), 1: (0, 1)}[change]
    running = 0.2 + (acceleration or 0) * TIMES + 0.006 * np.sin(15 * TIMES + seed)
    speed = np.interp(TIMES, [begin, begin + duration], ends) * np.maximum(running, 0)
    travel = cumulative_trapezoid(speed, TIMES, initial=0)
    some = TIMES[::1000, None]
    np.testing.assert_allclose(episode.velocity_at(some), speed[::1000, None] * ALONG, atol=1e-12)
    metres = 2e-5 if running.min() < 0 else 1e-8
    np.testing.assert_allclose(episode.target_at(some), travel[::1000, None] * ALONG, atol=metres)


def test_scoring_draws_stops_and_restarts_as_the_cell_states(bottling):
    episodes = sample_episodes(make_workcell(bottling), 8000, 0)
    stop = episodes.speed_profile.stop
    assert [(stop.change == each).mean() for each in (-1, 1)] == pytest.approx([0.1] * 2, abs=0.01)
    quartiles = [0, 0.25, 0.5, 1]
    np.testing.assert_allclose(np.quantile(stop.begin, quartiles), [0, 0.425, 0.85, 1.7], atol=0.03)
    np.testing.assert_allclose(
        np.quantile(stop.duration, quartiles), [0.4, 0.5, 0.6, 0.8], atol=0.01
    )
    speeds = np.array([episodes.velocity_at(time)[:, 1] for time in np.linspace(0, 1.7, 35)])
    assert speeds.min() == 0
    assert 0.2 < speeds.max() <= 0.2 * 1.03


@pytest.mark.slow
def test_training_also_draws_ramps_that_are_under_way_at_the_start(bottling):
    workcell = make_workcell(bottling)
    keys = jax.random.split(jax.random.key(0), 2000)
    episodes = jax.jit(jax.vmap(lambda key: draw_episode(workcell, key)[0]))(keys)
    stop = jax.device_get(episodes.speed_profile.stop)
    for change in (-1, 1):
        assert ((stop.change == change) & (stop.begin < -0.1)).sum() > 10
    assert (stop.begin + stop.duration).min() >= 0
