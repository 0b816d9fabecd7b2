"""The UR3e and the UR10e against Universal Robots' data, and what all built-in arms share."""

import itertools

import mujoco
import numpy as np
import pytest
import yaml
from scipy.spatial.transform import Rotation

from mjx_insert import CellError
from mjx_insert.actuator.robots import robot_xml
from mjx_insert.cell.checks.feasibility import check_feasible
from mjx_insert.cell.file.reading import cell_to_toml, parse_cell
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.robot.description import BUILT_IN_ROBOTS, PACKAGED_ROBOTS
from mjx_insert.robot.poses import posed_data
from tests.robot.support import DATASHEETS, LINKS, needs_shared
from tests.support import ROOT, SHARED, changed, variant

# The twist of each link in the Denavit-Hartenberg table.
ALPHA = np.radians([90, 0, 0, 90, -90, 0])
# The home poses and seats that docs/robots.md suggests.
PLACES = {
    "ur3e": ([0, -90, 80, -80, -90, 0], [-350, -131, 50]),
    "ur10e": ([0, -90, 90, -90, -90, 0], [-800, -174, 360]),
}
each_arm = pytest.mark.parametrize("name", DATASHEETS)


def built_in_arm(cell, name, **keys):
    return variant(cell, robot={"model": name, **keys}).arm


@each_arm
def test_the_flange_and_the_masses_follow_the_dh_table(cell, name):
    model = built_in_arm(cell, name).model
    sheet = DATASHEETS[name]
    assert [model.body(link).mass[0] for link in LINKS] == sheet["mass"]
    for qpos in np.random.default_rng(0).uniform(-3, 3, (5, 6)):
        data = posed_data(model, qpos)
        origin = np.zeros(3)
        turn = Rotation.identity()
        for i, link in enumerate(LINKS):
            turn *= Rotation.from_euler("z", qpos[i])
            origin = origin + turn.apply([sheet["a"][i], 0, sheet["d"][i]])
            turn *= Rotation.from_euler("x", ALPHA[i])
            centre = origin + turn.apply(sheet["centre"][i])
            np.testing.assert_allclose(data.body(link).xipos, centre, atol=1e-9)
        np.testing.assert_allclose(data.site("flange").xpos, origin, atol=1e-9)
        np.testing.assert_allclose(data.site("flange").xmat, turn.as_matrix().flat, atol=1e-9)


@each_arm
def test_the_limits_are_the_makers(cell, name):
    arm = built_in_arm(cell, name)
    sheet = DATASHEETS[name]
    np.testing.assert_allclose(np.degrees(arm.joint_range), np.outer(sheet["range"], [-1, 1]))
    np.testing.assert_allclose(np.degrees(arm.speed_limit), sheet["speed"])
    assert arm.torque_limit.tolist() == sheet["torque"]
    assert arm.payload_limit == sheet["payload"]


@needs_shared
@each_arm
def test_the_inertia_tensors_are_the_makers(cell, name):
    model = built_in_arm(cell, name).model
    text = (SHARED / "robots" / name / "physical_parameters.yaml").read_text()
    published = yaml.safe_load(text)["inertia_parameters"]
    for link in LINKS:
        body = model.body(link)
        entries = published["tensor"][link]
        tensor = [[entries[f"i{min(a, b)}{max(a, b)}"] for a in "xyz"] for b in "xyz"]
        angles = [published["rotation"][link][key] for key in ("roll", "pitch", "yaw")]
        theirs = Rotation.from_euler("xyz", angles).as_matrix()
        ours = Rotation.from_quat(body.iquat, scalar_first=True).as_matrix()
        np.testing.assert_allclose(
            ours * body.inertia @ ours.T, theirs @ tensor @ theirs.T, atol=1e-7
        )


@each_arm
def test_the_arm_touches_itself_only_when_folded(cell, name):
    model = built_in_arm(cell, name).model

    def touches(degrees):
        data = posed_data(model, np.radians(degrees))
        mujoco.mj_collision(model, data)
        return data.ncon > 0

    assert not touches([0, 0, 0, 0, 0, 0])
    assert not touches([0, -90, 0, -90, 0, 0])
    for lift, elbow, tilt, wrist in itertools.product(
        (-90, -60, -30), (30, 60, 90, 110), (-20, 0, 20), (-120, -90, -60)
    ):
        assert not touches([0, lift, elbow, tilt - 90 - lift - elbow, wrist, 0])
    assert touches([0, -90, 175, -90, -90, 0])


@each_arm
def test_the_conveyor_cell_fits_the_arm_up_to_its_payload(cell, name):
    home, seat = PLACES[name]
    tables = {"robot": {"model": name, "home_deg": home}, "socket": {"position_mm": seat}}
    payload = DATASHEETS[name]["payload"]
    check_feasible(variant(cell, **tables, tool={"mass_kg": payload - 0.2}))
    with pytest.raises(CellError, match=f"the {name}'s payload is {payload} kg"):
        check_feasible(variant(cell, **tables, tool={"mass_kg": payload}))


@pytest.mark.parametrize("name", BUILT_IN_ROBOTS)
def test_an_actuator_model_can_be_fitted_on_it(name):
    model = mujoco.MjModel.from_xml_string(robot_xml(name, []))
    np.testing.assert_allclose(model.dof_armature, [0.1] * 6)


def test_every_model_is_built_in_credited_and_documented():
    assert {file.parent.name for file in ROOT.glob("models/*/*.xml")} == set(PACKAGED_ROBOTS)
    assert "SO-ARM100" in (ROOT / "models" / "so101" / "NOTICE").read_text()
    for name in BUILT_IN_ROBOTS:
        assert f"config/{name} " in (ROOT / "models" / name / "NOTICE").read_text()
        assert f'| `"{name}"` |' in (ROOT / "docs" / "robots.md").read_text("utf-8")


def without(cell, *keys, **robot):
    """Return a copy of a cell whose `[robot]` leaves these keys out."""
    tables = cell.model_dump(exclude_unset=True)
    tables["robot"] = {key: value for key, value in tables["robot"].items() if key not in keys}
    tables["robot"] |= robot
    return parse_cell(tables)


@pytest.mark.parametrize(
    ("model", "fitted"),
    [
        ("ur3e", [0.59, 0.59, 0.21, 0.07, 0.07, 0.07]),
        ("ur5e", [1.84, 1.88, 1.88, 0.21, 0.21, 0.21]),
        ("ur10e", [6.0, 6.0, 1.88, 0.60, 0.61, 0.61]),
        ("ur3", [0.59, 0.59, 0.21, 0.07, 0.07, 0.07]),
        ("ur5", [1.84, 1.88, 1.88, 0.21, 0.21, 0.21]),
    ],
)
def test_a_built_in_arm_has_the_makers_figures_unless_the_cell_says(cell, factory, model, fitted):
    bare = without(factory, "armature_kg_m2", "tool_speed_limit_mm_s")
    position = make_workcell(changed(bare, robot={"model": model}))
    torque = make_workcell(without(cell, "armature_kg_m2", model=model))
    for workcell in (position, torque):
        np.testing.assert_allclose(workcell.arm.model.dof_armature, fitted, rtol=0.03)
    assert position.tool_speed_limit == pytest.approx(1.5 - 0.15)
    assert torque.tool_speed_limit is None
    assert "tool_speed_limit_mm_s = 1350.0\n" in cell_to_toml(position.cell)
    stated = make_workcell(changed(factory, robot={"model": model}))
    assert stated.tool_speed_limit == 1.5
    assert stated.arm.model.dof_armature[0] == 3.0
