"""The rule that picks the tries of a search, and the search's record."""

import dataclasses

import numpy as np
import pytest

from mjx_insert.cell.checks.time_optimal import utilization
from mjx_insert.insertion.training.fastest import shortest_horizon, split_steps
from mjx_insert.insertion.training.search import (
    HorizonSearch,
    Try,
    TrySettings,
    next_try,
    read_search,
)
from tests.support import variant


def too_fast_if(fails):
    return ["too fast"] if fails else []


@pytest.mark.parametrize("shortest", range(12, 33))
def test_the_rule_finds_any_threshold_in_a_few_tries(shortest):
    search = HorizonSearch(step_ms=10, bound_ms=118)
    while wanted := next_try(search, TrySettings(30, 100), 2):
        failures = too_fast_if(wanted.moving_steps < shortest)
        new = Try(wanted.moving_steps, wanted.updates, 300, 0.1, 0.2, failures)
        search = dataclasses.replace(search, tries=(*search.tries, new))
    assert search.summary()["steps"] == (shortest if shortest <= 30 else None)
    assert len(search.tries) <= 9
    assert search.summary()["stopped_by"] == too_fast_if(shortest > 12)


@pytest.fixture(scope="module")
def cycle(factory):
    return variant(factory)


@pytest.fixture(scope="module")
def floor(cycle):
    return shortest_horizon(cycle)


@pytest.mark.slow
def test_a_cycles_steps_are_split_so_that_neither_motion_passes_its_floor(cycle, floor):
    totals = range(floor.moving_steps, 131)
    splits = np.array([split_steps(cycle, floor, total) for total in totals])
    assert (tuple(splits[0]), tuple(splits[-1])) == (floor, (70, 60))
    assert {tuple(each) for each in np.diff(splits, axis=0)} == {(0, 1), (1, 0)}
    for returning, steps in enumerate(floor):
        at_floor = utilization(cycle, 0.01 * steps, returning).fraction
        below_floor = utilization(cycle, 0.01 * (steps - 3), returning).fraction
        assert at_floor <= 1 < below_floor


@pytest.mark.slow
@pytest.mark.parametrize("shortest", [60, 111, 120, 130])
def test_the_search_finds_the_shortest_cycle_and_leaves_the_release_alone(
    cycle, floor, tmp_path, shortest
):
    search = HorizonSearch(10, 600, release_steps=10)
    fewest = floor.moving_steps
    while wanted := next_try(search, TrySettings(130, 100), fewest):
        steps, return_steps = split_steps(cycle, floor, wanted.moving_steps)
        failures = too_fast_if(wanted.moving_steps < shortest)
        new = Try(steps, wanted.updates, 300, 0.1, 0.2, failures, return_steps)
        search = dataclasses.replace(search, tries=(*search.tries, new))
    summary = search.summary()
    assert summary["cycle_ms"] == 10 * max(shortest, fewest) + 100
    assert summary["cycle_ms"] == 10 * summary["steps"] + 100 + summary["return_ms"]
    assert summary["bottles_per_minute"] == pytest.approx(60_000 / (summary["cycle_ms"] + 100))
    assert len({each.name for each in search.tries}) == len(search.tries) <= 10
    search.record().write(tmp_path)
    assert read_search(tmp_path) == search
