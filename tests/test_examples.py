"""The examples on other people's models. Each figure here is measured in C MuJoCo."""

import runpy

import numpy as np
import pytest

from tests.support import ROOT

pytestmark = pytest.mark.slow


def run_example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["main"]()


def test_masses_and_friction_are_identified_and_predict_another_motion():
    result = run_example("identify")
    assert result["relative_error"] < 0.02
    assert result["after"] < result["before"] / 50


def test_gauss_newton_swings_the_pole_up():
    result = run_example("swing_up")
    assert result["pole"] < np.radians(0.5)
    assert result["cart"] < 0.01
    assert result["speed"] < 0.05


def test_the_hopper_learns_to_hop_forward_without_falling():
    scores = run_example("hopper")
    trained = scores["trained"]
    assert trained.distance > 3.5 + scores["zero"].distance
    assert trained.upright >= 0.8 > scores["zero"].upright
    assert trained.airborne > 0.3  # it hops, and does not just lean or slide
