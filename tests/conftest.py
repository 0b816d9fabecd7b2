"""The fixtures that tests of several folders share."""

import gc
import shutil

import jax
import pytest

import mjx_insert
from mjx_insert.cell.file.reading import read_cell
from mjx_insert.cell.scene.models import scene_spec
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.presets import PRESET_FOLDER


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
def bottling():
    return read_cell(PRESET_FOLDER / "bottling.toml")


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
