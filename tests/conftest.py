import gc
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import mjx_insert
from mjx_insert.cell.episodes import sample_episodes
from mjx_insert.cell.reading import parse_cell, read_cell
from mjx_insert.cell.scene import scene_spec, scoring_model
from mjx_insert.cell.storing import cell_files
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.evaluation.simulator import simulate
from mjx_insert.plant.disturbances import sample_disturbances
from mjx_insert.presets import PRESET_FOLDER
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
        self.command, self.told = command, []

    def reset(self):
        self.told.clear()

    def __call__(self, *state, target_yaw=0.0):
        self.told.append((*state, target_yaw))
        return np.array(self.command(len(self.told) - 1), float)


def draw(workcell, index=0, **disturbances):
    """One episode of seed 0 and its disturbances, with some of those replaced."""
    given = {name: np.array(value, float) for name, value in disturbances.items()}
    episode = sample_episodes(workcell, index + 1, 0).pick(index)
    return episode, sample_disturbances(workcell, 0, index)._replace(**given)


def trace_of(workcell, controller, index=0, **disturbances):
    """The episode of `draw`, in C MuJoCo."""
    given = draw(workcell, index, **disturbances)
    return simulate(workcell, scoring_model(workcell), controller, *given)


def store_cell(cell, folder):
    write_files(cell_files(make_workcell(cell), folder))


def cli(*arguments, cwd=None, **variables):
    command = [*COMMAND, *map(str, arguments)]
    environment = os.environ | variables
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=environment)


def python(source, **variables):
    """The stdout of a program that runs in a fresh interpreter."""
    command, environment = [sys.executable, "-c", source], os.environ | variables
    result = subprocess.run(
        command, capture_output=True, text=True, env=environment, cwd=ROOT / "tests"
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    """An empty cache that every command of the test run shares."""
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder))
        yield folder


@pytest.fixture(scope="session", autouse=True)
def rare_collections():
    """Tracing makes millions of objects, and looking for cycles among them is slow."""
    gc.set_threshold(100_000)


@pytest.fixture
def quick_compiles():
    """For tests that compile for a minute to compute for a millisecond."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture(scope="session")
def cell():
    return mjx_insert.load_cell("conveyor")


@pytest.fixture(scope="session")
def factory():
    return read_cell(PRESET_FOLDER / "factory.toml")


@pytest.fixture(scope="session")
def workcell(cell):
    return make_workcell(cell)


@pytest.fixture(scope="session")
def arm(workcell):
    return workcell.arm


@pytest.fixture(scope="session")
def scene(workcell):
    return scene_spec(workcell).compile()


@pytest.fixture
def run_copy(tmp_path):
    """A trained run that a test may damage."""
    return shutil.copytree(PRESET_FOLDER / "conveyor", tmp_path / "run")
