"""The worst cases and the margins of a score."""

import dataclasses

import numpy as np
import pytest

from mjx_insert.insertion.report.findings import margins, worst_case_table
from mjx_insert.insertion.report.replays import belt_speed, worst_episodes

pytestmark = pytest.mark.slow


def test_the_margins_agree_with_the_score(score, rollouts):
    by_name = {margin.name.split(" (")[0]: margin for margin in margins(score, rollouts)}
    assert all(margin.value <= margin.limit for margin in by_name.values())
    evaluation = score.evaluation()
    assert by_name["Joint speed"].fraction == pytest.approx(evaluation.joint_speed_share.worst)
    assert by_name["Torque with gravity"].fraction == pytest.approx(evaluation.torque_share.worst)
    sideways = by_name["Seating, sideways"].value
    height = by_name["Seating, in height"].value
    assert max(sideways, height) <= score.figures.ride_error_mm.max() <= np.hypot(sideways, height)
    assert by_name["Tool speed"].limit == 1500


def test_an_incomplete_episode_is_the_worst_whatever_its_error(score):
    nearest = score.figures.error_mm.argmin()
    others = np.arange(3) != nearest
    metrics = score.figures._replace(complete=others, returned=others)
    spoilt = dataclasses.replace(score, figures=metrics)
    assert worst_episodes(spoilt)[:2] == [nearest, score.figures.error_mm.argmax()]
    header, first, *_ = worst_case_table(spoilt)
    row = dict(zip(header, first, strict=True))
    assert row["Episode"] == str(nearest)
    assert row["Outcome"] == "not home"
    assert row["Socket yaw (°)"] == f"{np.degrees(score.episodes.target_yaw[nearest]):.0f}"


def test_the_margins_of_a_grip_are_the_tools_distance_from_the_next_bottle(
    tray_score, tray_rollouts
):
    by_name = {margin.name: margin for margin in margins(tray_score, tray_rollouts)}
    distances = [
        np.linalg.norm(each.tip[each.time > 1.5999] - each.tray.pick_pos, axis=1)
        for each in tray_rollouts
    ]
    grip = by_name["Grip, position"]
    assert (grip.value, grip.limit) == (pytest.approx(1000 * np.max(distances), abs=1e-3), 1)
    assert by_name["Speed at the end"].value > 0


def test_a_worst_case_gives_its_slots_and_its_belts_ramp(tray_score, tray_rollouts):
    header, *rows = worst_case_table(tray_score)
    kinds = set()
    for cells, rollout in zip(rows, tray_rollouts, strict=True):
        row = dict(zip(header, cells, strict=True))
        for heading, tip in (("Slot", rollout.tip[0]), ("Next slot", rollout.tip[-1])):
            pitches = (1000 * tip[:2] - [-450, -210]) / 70
            assert row[heading] == "{:z.0f}, {:z.0f}".format(*pitches)
        kind, begin, _, end = row["Stop or restart (ms)"].replace(",", "").split()
        time_ms = 1000 * rollout.time
        at_rest = time_ms < int(begin) - 10 if kind == "restart" else time_ms > int(end) + 10
        moving = time_ms > int(begin) + 20 if kind == "restart" else time_ms < int(end) - 20
        assert belt_speed(rollout)[at_rest].max(initial=0) < 1e-4
        assert belt_speed(rollout)[moving].min(initial=1) > 1e-3
        kinds.add(kind)
    assert kinds == {"stop", "restart"}


def test_a_missed_grip_and_a_struck_tray_are_named(tray_score):
    never = np.zeros(4, bool)
    metrics = tray_score.figures._replace(complete=never, returned=never, struck_tray=~never)
    _, first, *_ = worst_case_table(dataclasses.replace(tray_score, figures=metrics))
    assert "not at rest in the next slot, struck the tray" in first[1]
