"""`factory` is stopped for each cause at every 50 ms of its cycle, through the real ur_rtde."""

import pytest
import stops

from tests.ur.support import free_host

MAX_FORCE = 20  # N
pytestmark = pytest.mark.slow
every_50_ms = pytest.mark.parametrize("at", [time / 1000 for time in range(0, 1400, 50)])


@pytest.fixture(scope="module")
def bench():
    with stops.Bench("factory", free_host()) as bench:
        assert bench.workcell.cycle_time == pytest.approx(1.4)
        yield bench


def stopped_safely(bench, event, at, cause):
    """Return the trial of an event after which the driver stays in command, and check it."""
    trial = bench.trial(event, at)
    safety = trial.safety
    # A belt that goes wrong as the cycle ends is waited for, until the bench interrupts that.
    waited = "belt" in event and at > 1.3 and trial.outcome["cycles"] == 1
    assert trial.outcome["cause"] in (cause, "interrupt" if waited else cause), trial
    assert trial.ended_by == "the client", trial
    assert safety.peak_force_n <= MAX_FORCE
    assert safety.jaw_stray_mm <= 1000 * bench.workcell.cycle.jaw_clearance
    assert (safety.dropped, safety.doubled) == (0, 0)
    assert trial.gap > 0.005
    return trial


@every_50_ms
@pytest.mark.parametrize(
    ("event", "cause"),
    [("interrupt", "interrupt"), ("full disk", "record"), ("late", "late"), ("drift", "camera")],
)
def test_the_cycle_is_finished_where_nothing_is_wrong_with_the_motion(bench, event, cause, at):
    trial = stopped_safely(bench, event, at, cause)
    assert (trial.complete, trial.outcome["cycles"] > 0) == (True, True)


@every_50_ms
@pytest.mark.parametrize(
    ("event", "cause"),
    [
        ("second interrupt", "interrupt"),
        ("belt_stop", "guard"),
        ("belt_reverse", "guard"),
        ("double", "camera"),
        ("nan", "nan"),
        ("scaling", "scaling"),
    ],
)
def test_otherwise_the_arm_follows_the_socket_and_withdraws(bench, event, cause, at):
    trial = stopped_safely(bench, event, at, cause)
    assert at > 1.1 or trial.outcome["cycles"] == 0
    assert event != "scaling" or trial.belt_ran < 0.01


@every_50_ms
def test_a_camera_that_falls_silent_stops_this_cycle_or_the_next(bench, at):
    stopped_safely(bench, "camera", at, "camera")


@every_50_ms
@pytest.mark.parametrize(
    ("event", "cause", "ended_by"),
    [
        ("stale", "stale", "the watchdog"),
        ("link", "link", "the watchdog"),
        ("protective", "protective", "a protective stop"),
        ("pause", "program", "a pause"),
    ],
)
def test_the_belt_is_dropped_where_the_driver_loses_command(bench, event, cause, ended_by, at):
    """A trial ends only when the arm and the belt have come to rest."""
    trial = bench.trial(event, at)
    assert trial.outcome["cause"] in (cause, "protective"), trial
    assert trial.ended_by in (ended_by, "a collision"), trial
    assert trial.belt_ran < (0.05 if ended_by == "the watchdog" else 0.005)
