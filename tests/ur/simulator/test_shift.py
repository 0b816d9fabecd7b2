"""The experiment that runs a shift: what it measures, and what makes it fail."""

import dataclasses

import pytest
import shift

from mjx_insert.insertion.quote.rate import shift_rate
from tests.ur.support import free_host

pytestmark = pytest.mark.slow
MINUTES = 0.1


@pytest.fixture(scope="module")
def short():
    return shift.run_shift("bottling", MINUTES, seed=0, host=free_host())


def test_the_time_runs_from_the_first_cycle_and_is_booked_once(short):
    cycles = short.seconds["in cycles"] / short.workcell.cycle_time
    assert sum(short.seconds.values()) == pytest.approx(60 * MINUTES, abs=0.003)
    assert short.placed == pytest.approx(cycles, abs=0.6)
    assert short.placed >= 2
    assert (short.verdict.failures, short.outcome["cause"]) == ([], "interrupt")


def test_a_shift_passes_only_if_it_is_clean_whole_and_as_fast_as_quoted(short, capsys):
    as_quoted = short._replace(placed=MINUTES * shift_rate(short.workcell).bottles_per_minute)
    verdict = short.verdict
    reset = dataclasses.replace(verdict, counts=dataclasses.replace(verdict.counts, resets=1))
    touched = dataclasses.replace(verdict, safety=dataclasses.replace(verdict.safety, touches=1))
    assert shift.print_shift(as_quoted, MINUTES)
    for changes, words in [
        ({"placed": 0.975 * as_quoted.placed}, "-2.5% from the quote"),
        ({"verdict": reset}, "needed a person"),
        ({"verdict": touched}, "1 touches"),
        ({"verdict": dataclasses.replace(verdict, failures=["a bottle fell"])}, "a bottle fell"),
        ({"outcome": {"cause": "link", "message": "it was lost"}}, "ended early: it was lost"),
    ]:
        assert not shift.print_shift(as_quoted._replace(**changes), MINUTES)
        assert words in capsys.readouterr().out.splitlines()[-1]
