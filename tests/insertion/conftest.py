"""The cells and the run that the tests of insertion share."""

import shutil

import pytest

from mjx_insert import load_cell
from mjx_insert.insertion.evaluation import verdicts
from mjx_insert.presets import PRESET_FOLDER
from tests.insertion.support import SOFT, STEPS, VISCOUS
from tests.support import changed


@pytest.fixture(scope="module")
def position_cell(factory):
    robot = {"stiffness_nm_rad": SOFT.tolist()}
    return changed(factory, robot=robot, cycle=None, motion={"steps": STEPS})


@pytest.fixture(scope="module")
def torque_cell(position_cell):
    robot = {"interface": "torque", "viscous_friction_nm_s_rad": VISCOUS.tolist()}
    return changed(position_cell, robot=robot, servo=None)


@pytest.fixture(scope="module")
def line():
    return load_cell("line")


@pytest.fixture(scope="module")
def scored_run(tmp_path_factory):
    """A run with a verdict of today's format, which no test may change."""
    run = shutil.copytree(PRESET_FOLDER / "conveyor", tmp_path_factory.mktemp("scored") / "run")
    assert verdicts.judge(verdicts.read_run(run)).passed
    return run
