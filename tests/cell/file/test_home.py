"""Home in millimetres: the pose that it gives, and that a stored cell keeps that pose."""

import tomllib

import numpy as np
import pytest

from mjx_insert import CellError
from mjx_insert.cell.checks.feasibility import cell_problems
from mjx_insert.cell.file.reading import as_resumed, cell_to_toml, parse_cell, with_training
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.robot.poses import posed_data
from tests.cell.support import number_after
from tests.support import changed


def at(cell, home_mm, **robot):
    tables = cell.model_dump(exclude_unset=True)
    del tables["robot"]["home_deg"]
    tables["robot"] |= robot | {"home_mm": home_mm}
    return parse_cell(tables)


@pytest.mark.parametrize(
    ("home_mm", "robot"),
    [
        ([300, 450, 100], {"model": "ur10e"}),
        ([250, -200, 80], {"model": "ur3e", "mount": "pedestal"}),
        ([130, -690, 690], {"mount": "wall"}),
        ([-490, -130, 890], {"mount": "ceiling"}),
    ],
)
def test_the_tip_is_upright_at_home_in_mujoco(cell, home_mm, robot):
    workcell = make_workcell(at(changed(cell, conveyor=None), home_mm, **robot))
    data = posed_data(workcell.arm.model, workcell.home)
    np.testing.assert_allclose(1000 * data.site("tip").xpos @ workcell.mount, home_mm, atol=0.01)
    assert data.site("tip").xmat[8] == pytest.approx(-1)
    _, shoulder, elbow, wrist, *_ = data.xanchor[:, 2]
    assert elbow > min(shoulder, wrist)


def test_home_is_the_pose_that_a_person_teaches(bottling, factory):
    assert at(bottling, [-382, -107, 299]).robot.home_deg == pytest.approx(
        bottling.robot.home_deg, abs=0.1
    )
    # The last joint turns the bottle to the middle of the socket's yaws, which is 70 degrees.
    workcell = make_workcell(at(factory, [-479, 173, 288]))
    assert np.degrees(workcell.home[:5]) == pytest.approx(factory.robot.home_deg[:5], abs=0.1)
    x, y, _ = posed_data(workcell.arm.model, workcell.home).site("tip").xmat[::3]
    assert np.degrees(np.arctan(y / x)) == pytest.approx(70)


def test_a_stored_cell_has_only_the_angles_and_resumes_with_them(bottling):
    cell = at(bottling, [-382, -107, 299])
    tables = tomllib.loads(cell_to_toml(cell))
    assert "home_mm" not in tables["robot"]
    assert parse_cell(tables) == cell
    # A later release may choose another pose for the same point.
    tables["robot"]["home_deg"][-1] += 180
    stored = parse_cell(tables)
    assert as_resumed(cell, stored) == stored
    assert as_resumed(at(bottling, [-382, -107, 300]), stored) != stored


@pytest.mark.parametrize(
    ("home_mm", "robot", "message"),
    [
        ([-1500, 0, 300], {}, r"home_mm = \[-1500, 0, 300\].* ur5e cannot reach"),
        ([-0.38, -0.1, 0.3], {}, r"metres.*\[-380, -100, 300\]"),
        ([-382, -107, 299], {"home_deg": [0, -90, 90, -90, -90, 0]}, "Remove one of them"),
        (None, {}, "home_deg is missing. Add it, or robot.home_mm"),
    ],
)
def test_a_bad_home_is_named_once(bottling, home_mm, robot, message):
    with pytest.raises(CellError, match=message) as caught:
        at(bottling, home_mm, **robot)
    assert "\n" not in str(caught.value)


@pytest.mark.slow
def test_a_refusal_names_the_key_that_the_file_has_and_its_rise_suffices(bottling):
    low = with_training(at(bottling, [-382, -107, 200]), seed=3)
    (problem,) = cell_problems(make_workcell(low))
    assert "robot.home_mm" in problem
    raised = at(bottling, [-382, -107, 200 + number_after("raise the tool by", problem)])
    assert not cell_problems(make_workcell(raised))
