"""The worst cases and the margins of a score."""

import dataclasses

import numpy as np
import pytest

from mjx_insert.insertion.report.findings import margins, worst_case_table
from mjx_insert.insertion.report.replays import worst_episodes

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
