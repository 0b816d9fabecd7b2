"""A small score of `factory`, which the report's tests share."""

import pytest

import mjx_insert
from mjx_insert.insertion.report.replays import replay


@pytest.fixture(scope="package")
def score():
    return mjx_insert.evaluate("factory", episodes=3)


@pytest.fixture(scope="package")
def rollouts(score):
    return replay(score, mjx_insert.load_controller("factory"))
