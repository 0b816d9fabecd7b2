"""The checks of a task, which refuse a bad one early and accept the built-in ones."""

import dataclasses

import numpy as np
import pytest

from mjx_insert import InputError, codesign
from mjx_insert.codesign.checks import check_task

WIDTH = codesign.Parameter(0.008, 0.04, 0.016)


def touch_unknown_body(*_):
    return codesign.Touches(np.ones(1), np.ones((1, 3)), np.ones((1, 3)), [("arm", "x")])


def vary_the_arm(_):
    return codesign.VariedTrial(np.zeros(2), np.zeros((10, 2)), {"arm": None})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"parameters": {"length": codesign.Parameter(-0.02, 0.15, 0.06), "width": WIDTH}},
            "inverts the cage 'box'",
        ),
        (
            {"parameters": {"length": codesign.Parameter(0.02, 0.15, 0.05), "width": WIDTH}},
            "sticks out of its cage",
        ),
        ({"error": lambda motion: motion.joints["slider"]}, "error must return one number"),
        ({"loss": lambda motion: motion.sites["tip"]}, "KeyError"),
        ({"scene": "<mujoco><nothing/></mujoco>"}, "not valid MJCF"),
        ({"updates": 0}, "updates is 0"),
        ({"plain": {"long": {"length": 0.2}}}, "values from 0.04 to 0.15"),
        ({"plain": {"long": {"height": 0.1}}}, "sets 'height'. Use only: length, width"),
        ({"collide": lambda _, poses, __: poses["nope"]}, "KeyError"),
        ({"collide": touch_unknown_body}, "Give two of: world, arm"),
        ({"stiffness": 1e5}, "stiffness is 100000"),
        ({"draw": vary_the_arm}, "varies the body 'arm'"),
    ],
)
def test_a_bad_task_is_refused_before_there_is_a_folder(tmp_path, paddle, change, message):
    with pytest.raises(InputError, match=message):
        codesign.optimize(dataclasses.replace(paddle, **change), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["flip", "rotate", "assemble"])
def test_no_design_of_a_built_in_task_inverts_a_cage(name):
    assert check_task(codesign.load_task(name)) is None


@pytest.mark.slow
def test_a_part_that_is_its_own_cage_may_be_grooved_but_not_through_its_back():
    task = codesign.load_task("gripper", cell="factory")
    check_task(task)

    def folded(design):
        # The middle of one floor sinks by up to 21 mm, and its back is 4 mm thick.
        cages = task.cages(design)
        vertices, triangles = cages["left"]
        sunk = vertices.at[::14, 1].add(0.2 * (0.025 - design["floor_gap"]))
        return cages | {"left": codesign.Cage(sunk, triangles)}

    with pytest.raises(InputError, match="inverts the cage"):
        check_task(dataclasses.replace(task, cages=folded))
