"""The belt's speed and steadiness, from its encoder."""

import numpy as np
import pytest

from mjx_insert.cell.episodes import sample_episodes
from mjx_insert.ur.installation import Installation
from mjx_insert.ur.tracking.belt import BeltMonitor, Encoder
from tests.support import variant
from tests.ur.tracking.support import TICK


def test_the_speed_of_a_ramping_belt_has_no_lag():
    encoder = Encoder(Installation(counts_per_mm=1e6))
    for time in np.arange(50) * TICK:
        encoder.add(time, round(1e9 * (0.1 * time + 0.5 * time**2)))
    assert encoder.speed(0.01) == pytest.approx(0.1 + time, abs=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_no_belt_of_training_is_unsteady_and_a_ramp_of_a_drive_is_seen_early(factory, seed):
    workcell = variant(factory)
    times = np.arange(700) * TICK
    episodes = sample_episodes(workcell, 4, seed)
    random = np.random.default_rng(seed)
    for index in range(4):
        travel = episodes.pick(index).target_at(times[:, None])[:, 1] + random.normal(0, 8e-6, 700)
        belt = BeltMonitor(workcell, Installation())
        steady = []
        for time, place in zip(times, travel - 0.25 * np.maximum(times - 1.2, 0) ** 2, strict=True):
            belt.add(time, round(1e5 * place))
            steady.append(belt.is_steady())
        assert all(steady[250:600])
        assert not all(steady[600:])


@pytest.mark.parametrize(("ramp", "is_trained"), [(0.4, True), (0.2, False)])
def test_a_belt_may_stop_stand_and_restart_on_the_ramps_of_its_cell(bottling, ramp, is_trained):
    times = np.arange(2000) * TICK
    factor = np.interp(times, [1, 1 + ramp, 2.5, 2.5 + ramp], [1, 0, 0, 1])
    speeds = 0.2 * factor * (1 + 0.03 * np.sin(18 * times))
    stopping = BeltMonitor(variant(bottling), Installation())
    steady = BeltMonitor(variant(bottling, conveyor={"stop_chance": 0}), Installation())
    accepted = []
    for time, travel in zip(times, TICK * speeds.cumsum(), strict=True):
        for belt in stopping, steady:
            belt.add(time, round(1e5 * travel))
        accepted.append([belt.is_steady() and belt.is_in_range() for belt in (stopping, steady)])
    assert np.all(accepted[250:], axis=0).tolist() == [is_trained, False]
