"""Small scores of `factory` and `bottling`, which the report's tests share."""

import pytest

import mjx_insert
from mjx_insert.insertion.report.replays import replay
from tests.support import changed


@pytest.fixture(scope="package")
def score():
    return mjx_insert.evaluate("factory", episodes=3)


@pytest.fixture(scope="package")
def rollouts(score):
    return replay(score, mjx_insert.load_controller("factory"))


@pytest.fixture(scope="package")
def tray_score(bottling):
    """A score in which the belt stops or restarts in every cycle."""
    cell = changed(bottling, conveyor={"stop_chance": 1})
    return mjx_insert.score_controller(cell, mjx_insert.load_controller("bottling"), episodes=4)


@pytest.fixture(scope="package")
def tray_rollouts(tray_score):
    return replay(tray_score, mjx_insert.load_controller("bottling"))
