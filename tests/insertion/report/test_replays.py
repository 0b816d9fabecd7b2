"""The phases and the animation of a replayed episode."""

import io

import numpy as np
import pytest
from PIL import Image

from mjx_insert.insertion.report import replays
from tests.insertion.report.support import bottle_mask

pytestmark = pytest.mark.slow


def test_the_phases_fill_the_cycle_and_the_rise_ends_clear_of_the_bottle(score, rollouts):
    rollout = rollouts[0]
    phases = replays.phases(score.workcell, rollout)
    assert [phase.name for phase in phases] == ["insert", "ride", "rise", "return"]
    insert, ride, rise, back = phases
    assert [insert.end, ride.end, back.end] == pytest.approx([0.7, 0.8, 1.4])
    heights = (rollout.tip - rollout.seat)[:, 2]
    assert np.interp(rise.end, rollout.time, heights) == pytest.approx(0.06, abs=0.001)
    never_risen = rollout._replace(tip=rollout.seat)
    assert replays.phases(score.workcell, never_risen)[-1].name == "rise"


def test_the_released_bottle_stays_in_the_socket(score, rollouts, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "")
    monkeypatch.setattr(replays, "_CYCLE_FRAMES", 3)  # the start, the seating and the end
    rendered = replays.animate_worst(score, rollouts)
    assert rendered.problem is None
    animation = Image.open(io.BytesIO(rendered.picture))
    close_up = np.s_[:, -360:]
    animation.seek(1)
    seated = bottle_mask(animation)[close_up]
    animation.seek(2)
    at_the_end = bottle_mask(animation)[close_up]
    assert seated.mean() > 0.05
    assert (seated ^ at_the_end).mean() < 0.02


def test_the_phases_with_a_tray_are_two_transfers_and_a_stay_after_each(tray_score, tray_rollouts):
    names, starts, ends = zip(*replays.phases(tray_score.workcell, tray_rollouts[0]), strict=True)
    assert names == ("to the socket", "ride", "to the next slot", "grip")
    assert starts == pytest.approx((0, 0.85, 0.95, 1.6))
    assert ends == pytest.approx((0.85, 0.95, 1.6, 1.7))


def test_the_close_up_goes_from_the_held_bottle_to_the_next(tray_score, tray_rollouts, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "")
    monkeypatch.setattr(replays, "_CYCLE_FRAMES", 2)
    animation = Image.open(io.BytesIO(replays.animate_worst(tray_score, tray_rollouts).picture))
    below_the_jaws = np.s_[225:255, -195:-165]
    greens = []
    for frame in range(2):
        animation.seek(frame)
        red, green, blue = np.array(animation.convert("RGB"))[below_the_jaws].mean((0, 1))
        assert red > 2 * blue
        greens.append(green / red)
    orange, yellow = greens
    assert orange < 0.75 < yellow
