"""The corner cases of cells with a tray, and with a belt that stops."""

import itertools

import numpy as np
import pytest

from mjx_insert.cell.episodes import make_episode
from mjx_insert.insertion.evaluation.corners import corner_samples
from tests.support import variant


def corners_of(cell, **tables):
    workcell = variant(cell, **tables)
    return workcell, make_episode(workcell, corner_samples(workcell))


@pytest.mark.parametrize("stop_chance", [0, 0.2, 1])
def test_each_corner_of_the_tray_meets_the_seat_at_both_ends_of_its_travel(bottling, stop_chance):
    workcell, corners = corners_of(bottling, conveyor={"stop_chance": stop_chance})
    along = corners.target_at(workcell.duration)[:, 1]
    # The zone reaches 63 mm each way, and the speeds from 97.5 to 202.5 mm/s, with 2 mm of ripple.
    upstream = along < -0.243 + (0 if stop_chance else 0.85 * 0.0975) + 0.003
    downstream = along > -0.117 + 0.85 * 0.2025 - 0.003
    for end, slot in itertools.product((upstream, downstream), workcell.tray.slots[[0, 3, 8, 11]]):
        assert (end & (corners.origin_pos == slot).all(1)).any()
        assert (end & (corners.pick_pos == slot).all(1)).any()
    assert np.ptp(corners.target_yaw[upstream]) > np.radians(60)
    assert np.ptp(corners.target_pos[downstream, 0]) > 0.01


@pytest.mark.parametrize("name", ["bottling", "factory"])
def test_the_steepest_ramps_begin_and_end_in_the_bore_in_the_ride_and_as_the_jaws_leave(
    request, name
):
    conveyor = {"stop_chance": 0.01, "ripple": 0, "acceleration_mm_s2": 0}
    workcell, corners = corners_of(request.getfixturevalue(name), conveyor=conveyor)
    times = np.arange(0, workcell.cycle_time, 0.005)
    speeds = np.array([corners.velocity_at(time)[:, 1] for time in times]).T
    top = max(workcell.belt.speeds)
    assert (speeds > top).all(1).sum() >= 16
    assert (speeds == 0).all(1).sum() >= 16
    slopes = np.diff(speeds) / 0.005
    seated = workcell.duration
    released = workcell.release_time
    for sign, edge in itertools.product((-1, 1), (-1, 1)):
        _, steps = np.nonzero(np.diff(1 * (sign * slopes > top / 0.4)) == edge)
        counts, _ = np.histogram(times[steps], [seated - 0.1, seated, released, released + 0.1])
        assert counts.all()


def test_ranges_of_no_width_leave_their_cases_to_the_others(bottling):
    tables = {"conveyor": None, "socket": {"spread_mm": [0, 30, 0]}}
    workcell, corners = corners_of(bottling, **tables)
    cases = np.c_[corners.origin_pos, corners.target_pos, corners.target_yaw]
    wanted = corner_samples(workcell)["next_slot"]
    assert len(np.unique(np.c_[cases, wanted], axis=0)) == 64
