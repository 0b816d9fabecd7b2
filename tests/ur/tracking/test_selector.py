"""The choice of the sockets that are served, and of those that are skipped."""

import numpy as np
import pytest

from mjx_insert import StopError
from mjx_insert.ur.installation import Installation
from mjx_insert.ur.tracking.interface import Seat
from mjx_insert.ur.tracking.selector import SocketSelector, load_rollback, store_rollback
from mjx_insert.ur.tracking.tracker import BeltTracker
from tests.support import variant
from tests.ur.tracking.support import MIDDLE


def test_a_socket_whose_pictures_come_too_late_is_skipped_once(bench):
    line = bench(0.1, 0.4, -0.3, latency=lambda trigger: 0.5)
    assert line.serve(2.0) == [0.4]
    assert line.selector.skipped == 1  # the third was past the zone before any image


def test_sockets_in_the_zone_at_the_start_are_skipped(bench):
    line = bench(-0.04, 0.055, 0.16, speed=0.1)
    assert (line.serve(1.5), line.selector.skipped) == ([0.16], 2)


def test_no_socket_is_served_nearer_to_a_filled_one_than_was_proven(bench):
    places = 0.03, 0.13, 0.23, 0.33, 0.43, 0.53, 0.73
    assert bench(*places, tables={"conveyor": {"pitch_mm": [200, 300]}}).serve(3) == [
        0.23,
        0.43,
        0.73,
    ]
    assert bench(*places).serve(3) == list(places[1:])
    assert bench(0.2, 0.28, 0.36).serve(2) == [0.2, 0.36]


def test_a_socket_that_is_turned_too_far_is_not_served(bench):
    line = bench(*np.arange(0.2, 1.5, 0.1))
    line.distort = lambda seats, _: seats * [1, 1, 1, np.pi / 180]  # radians, read as degrees
    with pytest.raises(StopError, match="turned too far"):
        line.serve(6)
    assert line.selector.skipped == 10


def test_a_standing_socket_is_served_once_and_only_if_it_came_after_the_start(bench):
    line = bench(0.0, speed=0.0, tables={"conveyor": None})
    line.distort = lambda seats, trigger: seats[: not 30 < trigger % 120 < 90]
    assert len(line.serve(9)) == 2
    assert line.selector.skipped == 1


@pytest.mark.parametrize("mishap", ["blank", "off", "nudged"])
def test_a_standing_socket_that_is_lost_for_a_moment_is_not_filled_twice(bench, mishap):
    def distort(seats, trigger):
        lost = 60 <= trigger < 80
        shift = {"off": 0.02 * lost, "nudged": 0.003 * (trigger >= 60)}.get(mishap, 0)
        return np.add(seats, [shift, 0, 0, 0])[: trigger > 25 and not (lost and mishap == "blank")]

    line = bench(0.0, speed=0.0, tables={"conveyor": None})
    line.distort = distort
    assert len(line.serve(6)) == 1


def test_a_slow_run_waits_before_it_serves_a_socket_that_was_pushed_in(bench):
    for seconds, served in ((3.5, 0), (4.5, 1)):
        line = bench(0.0, speed=0.0, view_end_mm=300)
        line.tracker = BeltTracker(line.workcell, line.wiring, line.camera, slow=True)
        line.distort = lambda seats, trigger: seats[: trigger > 25]
        assert len(line.serve(seconds, slow=True)) == served


def test_the_next_run_skips_what_a_reversed_belt_has_carried_back(bench, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    line = bench(0.0, 0.2)
    line.serve(0.7)
    store_rollback("arm", line.selector.rollback(travel=-0.1))
    assert (load_rollback("arm"), load_rollback("other")) == (pytest.approx(0.2384, abs=1e-3), 0)
    line = bench(0.1, 0.3, 0.5)
    assert line.serve(2.5, rollback=load_rollback("arm")) == [0.5]
    store_rollback("arm", line.selector.rollback(line.speed * line.time))
    assert load_rollback("arm") == 0


def test_the_socket_farthest_downstream_is_served_first(factory):
    class Fixed:
        def update(self, reading):
            return {name: Seat([-0.59, y, 0.14], [0, 0.2, 0], 1) for name, y in places.items()}

    places = {"first": -0.13, "early": -0.33, "second": -0.23}
    served = []
    selector = SocketSelector(variant(factory), Installation(), Fixed())
    selector.update(0.0, 0, 0.5, 0.0)
    while selector.select():
        served.append(selector.seat.position[1])
    assert served == [-0.13, -0.23]


def test_a_followed_socket_may_be_reported_half_a_turn_on_and_no_other_turn(factory):
    class Turning:
        yaw = 1.0

        def update(self, reading):
            return {"only": Seat(MIDDLE, [0, 0.2, 0], self.yaw)}

    tracker = Turning()
    selector = SocketSelector(variant(factory), Installation(), tracker)
    selector.update(0.0, 0, 0.5, 0.0)
    assert selector.select()
    tracker.yaw = 1.0 - np.pi
    selector.update(0.1, 0, 0.5, 0.0)
    assert selector.pose.yaw == pytest.approx(1.0)
    tracker.yaw = 1.2 + np.pi
    with pytest.raises(StopError, match=r"11\.5 degrees"):
        selector.update(0.2, 0, 0.5, 0.0)
