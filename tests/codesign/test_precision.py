"""A GPU rounds the factors of a matrix product unless told not to, so scores must tell it."""

import dataclasses
import re
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mjx_insert import codesign, load_cell, make_environment
from mjx_insert.codesign import scoring, socket_scores
from mjx_insert.codesign.checks import _check_inversion
from mjx_insert.codesign.morphology import make_rig, starting_cages
from mjx_insert.codesign.objective import first_guess
from mjx_insert.presets import PRESET_FOLDER
from tests.support import ROOT

pytestmark = pytest.mark.usefixtures("quick_compiles")
HIGHEST = "(Precision.HIGHEST, Precision.HIGHEST)"


def precisions(function, *arguments):
    """Of each matrix product that the function traces."""
    text = str(jax.make_jaxpr(function)(*arguments))
    equations = re.findall(r"dot_general\[(.*?)\]\s[a-z\d]", text, re.S)
    return {HIGHEST if HIGHEST in equation else "default" for equation in equations}


def spying(function, seen):
    """The function, noting what precision a product inside it would have."""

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


def test_a_tasks_own_cages_and_error(monkeypatch):
    task, cages, errors = codesign.load_task(ROOT / "examples" / "paddle.py"), [], []
    error = spying(lambda _: jnp.zeros(()), errors)
    task = dataclasses.replace(task, cages=spying(task.cages, cages), error=error)
    monkeypatch.setattr(scoring, "simulate", lambda *_, **__: None)  # which is slow to compile
    _check_inversion(task, starting_cages(task))
    scoring.make_scorer(task)(first_guess(make_rig(task), 0))
    assert errors == [{HIGHEST}] * 2
    assert cages == [{HIGHEST}] * 3


def test_the_predicted_forces_in_a_socket(monkeypatch):
    seen, attempt = [], SimpleNamespace(contact_force=np.ones((1, 3)))
    monkeypatch.setattr(socket_scores, "run_attempt", spying(lambda *_, **__: attempt, seen))
    score = SimpleNamespace(
        cell=load_cell("tight"), seed=0, episodes=socket_scores.Episode(*[np.zeros(1)] * 3)
    )
    socket_scores.predicted_forces(PRESET_FOLDER / "tight", score)
    assert seen == [{HIGHEST}]
