"""Scoring asks for full precision in matrix products, which a GPU otherwise reduces."""

import dataclasses
import re
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mjx_insert import make_environment
from mjx_insert.cell.episodes import Episode
from mjx_insert.cell.loading import load_workcell
from mjx_insert.codesign import cell_tasks, scoring
from mjx_insert.codesign.checks import _check_inversion
from mjx_insert.codesign.morphology import make_rig, starting_cages
from mjx_insert.codesign.objective import initial_guess
from mjx_insert.presets import PRESET_FOLDER

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_compiles")]
HIGHEST = "(Precision.HIGHEST, Precision.HIGHEST)"


def precisions(function, *arguments):
    """Return the set of the precisions of the matrix products that a function traces."""
    text = str(jax.make_jaxpr(function)(*arguments))
    equations = re.findall(r"dot_general\[(.*?)\]\s[a-z\d]", text, re.S)
    return {HIGHEST if HIGHEST in equation else "default" for equation in equations}


def spy_on_precision(function, seen):
    """Wrap a function so that each call appends the active matmul precision to `seen`."""

    def spy(*arguments, **options):
        seen.append(precisions(lambda x: x @ x, np.ones(2)))
        return function(*arguments, **options)

    return spy


def test_an_environment_with_gears_and_a_servo(factory):
    environment = make_environment(factory)

    def advance(key):
        state = environment.reset(key)
        return environment.step(state, environment.command(state, state.qvel))

    assert precisions(advance, jax.random.key(0)) == {HIGHEST}
    assert precisions(lambda x: x @ x, np.ones(2)) == {"default"}


def test_a_tasks_own_cages_and_error(paddle, monkeypatch):
    in_cages = []
    in_error = []
    task = dataclasses.replace(
        paddle,
        cages=spy_on_precision(paddle.cages, in_cages),
        error=spy_on_precision(lambda _: jnp.zeros(()), in_error),
    )
    monkeypatch.setattr(scoring, "simulate", lambda *_, **__: None)  # which is slow to compile
    _check_inversion(task, starting_cages(task))
    scoring.DesignScorer(task)(initial_guess(make_rig(task), 0))
    assert in_error == [{HIGHEST}] * 2
    assert in_cages == [{HIGHEST}] * 3


def test_the_predicted_forces_in_a_socket(monkeypatch):
    seen = []
    attempt = SimpleNamespace(contact_force=np.ones((1, 3)))
    monkeypatch.setattr(cell_tasks, "run_attempt", spy_on_precision(lambda *_, **__: attempt, seen))
    episodes = Episode(np.zeros(1), np.zeros(1), np.zeros(1))
    score = SimpleNamespace(workcell=load_workcell("tight"), seed=0, episodes=episodes)
    cell_tasks.predicted_forces(PRESET_FOLDER / "tight", score)
    assert seen == [{HIGHEST}]
