"""The built-in tracker, against a mock camera on loopback."""

import types

import numpy as np
import pytest

from mjx_insert import StopError
from mjx_insert.ur.installation import Installation
from mjx_insert.ur.tracking.camera import Exposure
from mjx_insert.ur.tracking.tracker import BeltTracker
from tests.support import variant
from tests.ur.tracking.support import MIDDLE, SPEED


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"encoder_bits": 12, "counts_per_mm": -80},
        {"exposure_ms": 15},
        {"latency": lambda trigger: 0.3},
        {"latency": lambda trigger: [0.01, 0.2, 9.0][trigger % 3]},
    ],
    ids=["plain", "wraparound", "exposure", "late", "lost and out of order"],
)
def test_several_sockets_are_carried_on_from_their_exposure(bench, options):
    line = bench(0.3, 0.42, 0.54, **options)
    first = line.run(0.9)
    last = line.run(0.4)
    assert list(first) == list(last) == [1, 2, 3]
    positions, velocities, yaws = map(np.array, zip(*last.values(), strict=True))
    assert positions == pytest.approx(line.truth(line.time), abs=2e-5)
    assert velocities == pytest.approx(np.tile([0, SPEED, 0], (3, 1)), abs=0.003)
    assert yaws == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("pictures", [1, 3])
def test_a_socket_needs_several_sightings(bench, caplog, pictures):
    line = bench(0.6, 0.17)
    line.distort = lambda seats, trigger: seats[: 1 + (12 <= trigger < 12 + pictures)]
    assert line.serve(3) == [0.6]
    assert "camera showed a socket that was not there" in caplog.text


@pytest.mark.parametrize("speed", [0.03, 0.25])
def test_a_mark_that_does_not_move_with_the_belt_is_never_served(bench, speed):
    line = bench(speed=speed)
    line.distort = lambda seats, trigger: np.array([[-0.59, -0.245, 0.14, 1]])
    offered = []
    with pytest.raises(StopError, match="camera"):
        offered.extend(name for each in line.readings(6) for name in line.update(each))
    assert not offered


def test_a_socket_that_is_missing_in_view_is_forgotten(bench, caplog):
    def sight(seats, _):
        return seats[seats[:, 1] < MIDDLE[1] - 0.12]

    line = bench(0.3)
    line.distort = sight
    assert line.serve(1.5) == []
    assert "view_end_mm" in caplog.text
    line = bench(0.3, view_end_mm=-130)
    line.distort = sight
    assert line.serve(1.5) == [0.3]


@pytest.mark.parametrize(
    "error", [[0.02, 0, 0, 0], [0, 0.004, 0, 0], [0, 0, -0.003, 0], [0, 0, 0, 0.1]]
)
def test_a_picture_that_is_off_by_more_than_the_noise_is_ignored(bench, caplog, error):
    line = bench(0.3)
    line.distort = lambda seats, trigger: seats + np.multiply(error, trigger in (20, 21, 26))
    line.run(0.5)
    for reading in line.readings(0.5):
        (seat,) = line.update(reading._replace(following=1)).values()
        assert [*seat.position, seat.yaw] == pytest.approx([*line.truth(line.time)[0], 1], abs=1e-4)
    assert caplog.text.count("the camera showed a socket") == 1
    line.distort = lambda seats, _: seats + error
    with pytest.raises(StopError, match=r"the camera showed a socket.*again and again"):
        [line.update(each._replace(following=1)) for each in line.readings(0.15)]


@pytest.mark.parametrize("seed", range(3))
def test_the_noise_of_the_cell_raises_no_alarm_and_loses_no_socket(bench, caplog, seed):
    random = np.random.default_rng(seed)
    places = (0.2 + 0.1 * np.arange(8)).round(3).tolist()
    line = bench(*places, speed=random.uniform(0.1, 0.3))
    line.distort = lambda seats, _: (
        seats + random.normal(size=seats.shape) * [2e-4, 2e-4, 2e-4, 0.0035]
    )
    assert line.serve(1 / line.speed) == pytest.approx(places, abs=0.0011)
    assert (caplog.text, line.drifts) == ("", [])


def test_the_noise_of_a_thousand_starts_is_never_taken_for_a_drift(factory):
    """The camera is 30% noisier than its cell says, so that a check that is too eager shows.

    An alarm is then 4.6 true standard errors away, if those errors are reckoned rightly.
    """
    workcell = variant(factory)
    noise = 1.3 * workcell.imperfections.target_noise
    random = np.random.default_rng(0)
    origins = np.c_[MIDDLE - np.outer(0.1 * np.arange(4), [0, 1, 0]), np.ones(4)]
    drifts = []
    first_deviations = []
    for _ in range(1000):
        tracker = BeltTracker(workcell, Installation(), None, drifts.append)
        tracker._poller = types.SimpleNamespace(speed=0.0)
        estimates = []
        for time in (np.arange(6) + random.random()) / 30:
            travel = 0.25 * time**2
            seats = np.add(origins, [0, travel, 0, 0]) + random.normal(0, noise, (4, 4))
            tracker._add_exposure(Exposure(0, time, travel, seats))
            estimates.append(tracker._scale_estimator.estimate())
        slip, standard_error = next(filter(None, estimates))
        first_deviations.append(slip / standard_error)
    assert not drifts
    assert np.std(first_deviations) == pytest.approx(1.3, rel=0.07)


def test_sockets_that_are_matched_twice_are_a_stop_that_names_the_camera(bench):
    line = bench(0.2)
    line.distort = lambda seats, _: np.r_[seats, np.add(seats, [0.005, 0, 0, 0])]
    with pytest.raises(StopError, match=r"camera showed one socket twice, 5\.0 mm apart"):
        line.run(0.3)


@pytest.mark.parametrize(
    ("factor", "words"),
    [(0.001, "send metres"), (1 / 25.4, "inches"), (10, "tenths"), (-1, "beside the belt")],
)
def test_a_camera_in_other_units_or_another_frame_is_named(bench, factor, words):
    line = bench(0.09, 0.2, speed=0.01)
    line.distort = lambda seats, _: seats * [factor, factor, factor, 1]
    with pytest.raises(StopError, match=words):
        line.run(11)


def test_a_socket_that_is_followed_is_kept_beyond_the_zone(bench):
    line = bench(0.0, 0.1)
    line.run(0.3)
    seats = [line.update(each._replace(following=1)) for each in line.readings(1.5)][-1]
    assert list(seats) == [1]


@pytest.mark.parametrize("noise", [0, 0.2])
@pytest.mark.parametrize("seed", range(3))
def test_a_coarse_encoder_that_flickers_and_then_starts_is_no_drift(bench, seed, noise):
    tables = {"imperfections": {"target_noise_mm": noise}, "camera": None}
    line = bench(0.3, 0.4, counts_per_mm=5, tables=tables)
    random = np.random.default_rng(seed)

    def travel(time):
        return 0.25 * max(time - 1, 0) ** 2 - 0.25 * max(time - 1.3, 0) ** 2

    line.truth = lambda time: MIDDLE + np.outer(travel(time) - np.array(line.upstream), [0, 1, 0])
    phase = random.random()
    for reading in line.readings(2.5):
        count = np.floor(5000 * travel(line.time) + phase) + (line.time < 1) * random.integers(2)
        seats = line.update(reading._replace(encoder=int(count)))
    assert (list(seats), line.drifts) == ([1, 2], [])
