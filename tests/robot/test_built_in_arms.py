"""The UR3e and the UR10e against Universal Robots' figures, and what all built-in arms share."""

import itertools

import mujoco
import numpy as np
import pytest
import yaml
from scipy.spatial.transform import Rotation

from mjx_insert import CellError
from mjx_insert.actuator.robots import robot_xml
from mjx_insert.cell.feasibility import check_feasible
from mjx_insert.cell.reading import cell_to_toml, parse_cell
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.robot.calibration import KEYS, read_calibration
from mjx_insert.robot.description import BUILT_IN_ROBOTS, PACKAGED_ROBOTS, Robot
from mjx_insert.robot.poses import from_angles, posed
from mjx_insert.robot.spec import robot_spec
from tests.support import ROOT, SHARED, changed, variant

LINKS = ["shoulder", "upper_arm", "forearm", "wrist_1", "wrist_2", "wrist_3"]
# The Denavit-Hartenberg table, whose frames are at the far end of each link. Ours are not.
ALPHA = np.radians([90, 0, 0, 90, -90, 0])
FIGURES = {
    "ur3e": {
        "a": [0, -0.24355, -0.2132, 0, 0, 0],
        "d": [0.15185, 0, 0, 0.13105, 0.08535, 0.0921],
        "mass": [1.98, 3.4445, 1.437, 0.871, 0.805, 0.261],
        "centre": [
            [0, -0.02, 0],
            [0.13, 0, 0.1157],
            [0.05, 0, 0.0238],
            [0, 0, 0.01],
            [0, 0, 0.01],
            [0, 0, -0.02],
        ],
        "range": [360, 360, 180, 360, 360, 720],  # the last has none, which a cell reads as 720
        "speed": [180, 180, 180, 360, 360, 360],
        "torque": [54, 54, 28, 9, 9, 9],
        "payload": 3,
    },
    "ur10e": {
        "a": [0, -0.6127, -0.57155, 0, 0, 0],
        "d": [0.1807, 0, 0, 0.17415, 0.11985, 0.11655],
        "mass": [7.369, 13.051, 3.989, 2.1, 1.98, 0.615],
        "centre": [
            [0.021, 0, 0.027],
            [0.38, 0, 0.158],
            [0.24, 0, 0.068],
            [0, 0.007, 0.018],
            [0, 0.007, 0.018],
            [0, 0, -0.026],
        ],
        "range": [360, 360, 180, 360, 360, 360],
        "speed": [120, 120, 180, 180, 180, 180],
        "torque": [330, 330, 150, 54, 54, 54],
        "payload": 12.5,
    },
}
# The home poses and seats that docs/robots.md suggests.
PLACES = {
    "ur3e": ([0, -90, 80, -80, -90, 0], [-350, -131, 50]),
    "ur10e": ([0, -90, 90, -90, -90, 0], [-800, -174, 360]),
}

each_arm = pytest.mark.parametrize("name", FIGURES)
needs_shared = pytest.mark.skipif(
    not SHARED.is_dir(), reason="the maker's figures are not beside the checkout"
)


def load_arm(cell, name, **keys):
    return variant(cell, robot={"model": name, **keys}).arm


@each_arm
def test_the_flange_and_the_masses_follow_the_dh_table(cell, name):
    model, figures = load_arm(cell, name).model, FIGURES[name]
    assert [model.body(link).mass[0] for link in LINKS] == figures["mass"]
    for qpos in np.random.default_rng(0).uniform(-3, 3, (5, 6)):
        data, origin, turn = posed(model, qpos), np.zeros(3), Rotation.identity()
        for i, link in enumerate(LINKS):
            turn *= Rotation.from_euler("z", qpos[i])
            origin = origin + turn.apply([figures["a"][i], 0, figures["d"][i]])
            turn *= Rotation.from_euler("x", ALPHA[i])
            centre = origin + turn.apply(figures["centre"][i])
            np.testing.assert_allclose(data.body(link).xipos, centre, atol=1e-9)
        np.testing.assert_allclose(data.site("flange").xpos, origin, atol=1e-9)
        np.testing.assert_allclose(data.site("flange").xmat, turn.as_matrix().flat, atol=1e-9)


@each_arm
def test_the_limits_are_the_makers(cell, name):
    arm, figures = load_arm(cell, name), FIGURES[name]
    np.testing.assert_allclose(np.degrees(arm.joint_range), np.outer(figures["range"], [-1, 1]))
    np.testing.assert_allclose(np.degrees(arm.speed_limit), figures["speed"])
    assert arm.torque_limit.tolist() == figures["torque"]
    assert arm.payload_limit == figures["payload"]


@needs_shared
@each_arm
def test_the_inertia_tensors_are_the_makers(cell, name):
    model = load_arm(cell, name).model
    text = (SHARED / "robots" / name / "physical_parameters.yaml").read_text()
    published = yaml.safe_load(text)["inertia_parameters"]
    for link in LINKS:
        body, entries = model.body(link), published["tensor"][link]
        tensor = [[entries[f"i{min(a, b)}{max(a, b)}"] for a in "xyz"] for b in "xyz"]
        angles = [published["rotation"][link][key] for key in ("roll", "pitch", "yaw")]
        theirs = Rotation.from_euler("xyz", angles).as_matrix()
        ours = Rotation.from_quat(body.iquat, scalar_first=True).as_matrix()
        np.testing.assert_allclose(
            ours * body.inertia @ ours.T, theirs @ tensor @ theirs.T, atol=1e-7
        )


def calibrated(name, file):
    return robot_spec(Robot(name, read_calibration(file, file.name))).compile()


@needs_shared
@pytest.mark.parametrize("name", BUILT_IN_ROBOTS)
def test_the_makers_kinematics_change_nothing_and_every_other_arms_are_refused(name):
    files = {arm: SHARED / "robots" / arm / "default_kinematics.yaml" for arm in BUILT_IN_ROBOTS}
    models = calibrated(name, files.pop(name)), robot_spec(Robot(name)).compile()
    np.testing.assert_allclose(*(posed(model, np.ones(6)).xipos for model in models), atol=1e-8)
    for other, file in files.items():
        with pytest.raises(CellError, match=f"for a {other}, .* of a {name}\\. "):
            calibrated(name, file)


@pytest.mark.parametrize(
    ("name", "other", "a", "d"),
    [
        ("ur3", "ur3e", [-0.24365, -0.21325], [0.1519, 0, 0, 0.11235, 0.08535, 0.0819]),
        ("ur3e", "ur3", FIGURES["ur3e"]["a"][1:3], FIGURES["ur3e"]["d"]),
    ],
)
def test_a_factorys_errors_do_not_hide_which_arm_a_calibration_is_for(tmp_path, name, other, a, d):
    offsets = [[0, 0, d[0]], [0, 0, 0], [a[0], 0, 0], [a[1], 0, d[3]], [0, -d[4], 0], [0, d[5], 0]]
    rolls, random = np.radians([0, 90, 0, 0, 90, -90]), np.random.default_rng(0)
    for _ in range(5):
        links, slid = {}, np.eye(4)
        # Each frame may lie anywhere on its own axis, and the next one makes up for that.
        for link, offset, roll, slide in zip(
            LINKS, offsets, rolls, [0, 90, -40, 0, 0, 0], strict=True
        ):
            pose = from_angles(random.normal(offset, 1e-3), random.normal([roll, 0, 0], 3e-3))
            before, slid = slid, from_angles([0, 0, slide], [0, 0, 0])
            pose = np.linalg.inv(before) @ pose @ slid
            values = [*pose[:3, 3], *Rotation.from_matrix(pose[:3, :3]).as_euler("xyz")]
            links[link] = dict(zip(KEYS, map(float, values), strict=True))
        (file := tmp_path / "robot.yaml").write_text(yaml.safe_dump({"kinematics": links}))
        calibrated(name, file)
        with pytest.raises(CellError, match=f"seems to be for a {name},"):
            calibrated(other, file)


@each_arm
def test_the_arm_touches_itself_only_when_folded(cell, name):
    model = load_arm(cell, name).model

    def touches(degrees):
        data = posed(model, np.radians(degrees))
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
    payload = FIGURES[name]["payload"]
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
    """A copy of a cell whose `[robot]` leaves these keys out."""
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
