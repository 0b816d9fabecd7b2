"""The rate over a shift, against closed forms and a simulation in fixed steps of time."""

import numpy as np
import pytest

from mjx_insert.cell import shift
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.insertion.quote.rate import shift_rate
from tests.support import changed, variant

NEST = {"slots": [1, 1], "empty_chance": 0}
# A socket every 0.6 s, which stays in the zone for longer than that.
DENSE = {"speed_mm_s": 150, "pitch_mm": 90, "stop_chance": 0}


def test_an_arm_that_never_waits_makes_its_own_rate(bottling, factory):
    rate = shift_rate(variant(bottling, pick=NEST, conveyor=DENSE))
    assert rate.bottles_per_minute == pytest.approx(60 / 1.7, rel=1e-3)
    assert rate.arm_bottles_per_minute == pytest.approx(60 / 1.7)
    assert rate.filled == pytest.approx(0.6 / 1.7, rel=0.005)
    # Without a tray, the gripper closes between the cycles of 1.4 s.
    assert shift_rate(make_workcell(factory)).bottles_per_minute == pytest.approx(40, rel=1e-3)


@pytest.mark.parametrize(("pitch", "spread", "every"), [(450, 60, 1), (200, 5, 2), (100, 5, 3)])
def test_evenly_spaced_sockets_lock_the_arm_to_every_nth(bottling, pitch, spread, every):
    conveyor = DENSE | {"pitch_mm": pitch}
    socket = {"spread_mm": [0, spread, 0]}
    rate = shift_rate(variant(bottling, pick=NEST, conveyor=conveyor, socket=socket))
    assert rate.bottles_per_minute == pytest.approx(60 * 150 / pitch / every, rel=1e-3)
    assert rate.filled == pytest.approx(1 / every, rel=1e-3)
    assert rate.lost["sockets"] == pytest.approx(60 / 1.7 - rate.bottles_per_minute)


def test_a_belt_that_stands_half_of_the_time_brings_half_as_many(bottling):
    stops = {"stop_chance": 0.2, "run_s": 30, "stand_s": 30, "pitch_mm": 450}
    rate = shift_rate(variant(bottling, pick=NEST, conveyor=DENSE | stops))
    assert rate.bottles_per_minute == pytest.approx(10, rel=0.003)
    assert rate.filled == 1
    assert rate.lost["stops"] > rate.lost["sockets"] > 0


@pytest.mark.parametrize("empty", [0, 0.25])
def test_a_tray_takes_its_cycles_its_empty_slots_and_its_change(bottling, empty):
    workcell = variant(bottling, pick={"change_s": 9, "empty_chance": empty}, conveyor=DENSE)
    passing = empty * (sum(shift.empty_slot_time(workcell, slot) for slot in range(11)) + 0.2)
    changing = 9 + shift.tray_change_time(workcell)
    bottles = 12 * (1 - empty)
    seconds = bottles * 1.7 + passing + changing
    rate = shift_rate(workcell)
    assert rate.bottles_per_minute == pytest.approx(60 * bottles / seconds, rel=0.01)
    assert rate.lost["tray_changes"] == pytest.approx(60 / 1.7 * changing / seconds, rel=0.01)
    assert rate.lost["empty_slots"] == pytest.approx(60 / 1.7 * passing / seconds, rel=0.05)


def test_a_stationary_socket_is_waited_for_while_the_feeder_replaces_it(bottling):
    rate = shift_rate(variant(bottling, pick=NEST, conveyor=None, camera={"dropout": 0}))
    # The feeder takes 1.5 s and 24 images, and 4 more confirm the socket.
    assert rate.bottles_per_minute == pytest.approx(60 / (1.7 + 1.5 + 28 / 30), rel=1e-3)
    assert (rate.filled, rate.sockets_per_minute) == (1, None)


def test_the_rate_does_not_depend_on_the_way_in_which_the_belt_runs(bottling):
    across = {"spread_mm": [60, 5, 0]}
    turned = variant(bottling, conveyor={"direction": [-1, 0, 0]}, socket=across)
    expected = shift_rate(make_workcell(bottling)).bottles_per_minute
    assert shift_rate(turned).bottles_per_minute == pytest.approx(expected, rel=0.002)


def stepped_shift(workcell, hours):
    """Return the bottles a minute and the filled fraction of `bottling`, in steps of 10 ms.

    It shares no code with the quote, and all of its draws are independent.
    """
    random = np.random.default_rng(7)
    steps = 360_000 * hours
    speeds = []
    for _ in range(steps // 1500):
        up, run, down, stand = random.integers([40, 640, 40, 200], [81, 1921, 81, 401])
        factor = np.r_[np.linspace(0, 1, up), np.ones(run), np.linspace(1, 0, down), [0] * stand]
        speeds.append(random.uniform(0.1, 0.2) * factor)
    travel = 0.01 * np.concatenate(speeds).cumsum()[:steps]
    sockets = random.uniform(0.09, 0.3, 3000 * hours).cumsum().tolist()
    step = socket = bottles = slot = 0
    while step < steps:
        if random.random() < 0.02:
            seconds = shift.empty_slot_time(workcell, slot) if slot < 11 else 0.2
        else:
            while step < steps and not -0.054 <= travel[step] - sockets[socket] <= 0.0616:
                if travel[step] > sockets[socket]:
                    socket += 1
                else:
                    step += 1
            socket += 1
            bottles += 1
            seconds = 1.7
        if slot == 11:
            seconds += 5 + shift.tray_change_time(workcell)
        slot = (slot + 1) % 12
        step += round(100 * seconds)
    return bottles / (60 * hours), bottles / socket


@pytest.mark.slow
def test_the_whole_job_agrees_with_a_simulation_in_fixed_steps(bottling):
    workcell = make_workcell(bottling)
    rate = shift_rate(workcell)
    assert (rate.bottles_per_minute, rate.filled) == pytest.approx(
        stepped_shift(workcell, hours=8), rel=0.01
    )
    assert sum(rate.lost.values()) == pytest.approx(60 / 1.7 - rate.bottles_per_minute)
    assert 0 < rate.hourly_std < 0.012 * rate.bottles_per_minute
    assert shift_rate(make_workcell(changed(bottling))) == rate


@pytest.mark.slow
def test_the_scatter_is_that_of_separate_hours(bottling, monkeypatch):
    workcell = make_workcell(bottling)
    quoted = shift_rate(workcell).hourly_std
    monkeypatch.setattr("mjx_insert.insertion.quote.rate.SHIFT", 3600.0)
    hours = []
    for seed in range(80):
        monkeypatch.setattr("mjx_insert.insertion.quote.rate._SEED", seed)
        hours.append(shift_rate(workcell).bottles_per_minute)
    assert quoted == pytest.approx(np.std(hours), rel=0.25)
