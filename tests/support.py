"""The paths and helpers that tests of several folders share."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from mjx_insert.cell.episodes import sample_episodes
from mjx_insert.cell.file.reading import parse_cell
from mjx_insert.cell.scene.models import scoring_model
from mjx_insert.cell.snapshot import cell_files
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.insertion.evaluation.simulation import simulate
from mjx_insert.insertion.plant.disturbances import sample_disturbances
from mjx_insert.storage.files import write_files

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "fixtures"
SHARED = ROOT.parent / "shared"
COMMAND = [sys.executable, "-m", "mjx_insert"]


def changed(cell, **tables):
    """A copy of a cell with some keys replaced, as in `changed(cell, motion={"steps": 5})`.

    `None` removes a table.
    """
    new = cell.model_dump(exclude_unset=True)
    for name, keys in tables.items():
        old = new.pop(name, None) or {}
        if keys is not None:
            new[name] = old | keys if isinstance(keys, dict) else keys
    return parse_cell(new)


def variant(cell, **tables):
    """`changed`, in SI units."""
    return make_workcell(changed(cell, **tables))


class Scripted:
    """A controller whose command is a function of the step. It keeps what it is told."""

    def __init__(self, command):
        self.command = command
        self.told = []

    def reset(self):
        self.told.clear()

    def __call__(self, *state, target_yaw=0.0, **pick_pos):
        self.told.append((*state, target_yaw, *pick_pos.values()))
        return np.array(self.command(len(self.told) - 1), float)


def draw(workcell, index=0, **disturbances):
    """One episode of seed 0 and its disturbances, with some of those replaced."""
    given = {name: np.array(value, float) for name, value in disturbances.items()}
    episode = sample_episodes(workcell, index + 1, 0).pick(index)
    return episode, sample_disturbances(workcell, 0, index)._replace(**given)


def rollout_of(workcell, controller, index=0, **disturbances):
    """The episode of `draw`, in C MuJoCo."""
    given = draw(workcell, index, **disturbances)
    return simulate(workcell, scoring_model(workcell), controller, *given)


def store_cell(cell, folder):
    write_files(cell_files(make_workcell(cell), folder))


def factory_calls():
    """Yield the arguments, the yaw, the command and the status of each call of a stored cycle."""
    with np.load(FIXTURES / "release_8a7ea2c" / "factory_calls.npz") as stored:
        for row in stored["calls"]:
            *state, (time, yaw), command, (status,) = np.split(row, [6, 12, 15, 18, 20, 26])
            yield (*state, time), yaw, command, status


def cli(*arguments, cwd=None, **variables):
    command = [*COMMAND, *map(str, arguments)]
    environment = os.environ | variables
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=environment)


def python(source, **variables):
    """The stdout of a program that runs in a fresh interpreter."""
    command = [sys.executable, "-P", "-c", source]
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | variables
    result = subprocess.run(command, capture_output=True, text=True, env=environment, cwd=ROOT)
    assert result.returncode == 0, result.stderr
    return result.stdout
