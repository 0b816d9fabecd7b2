"""Factory calibrations: what they move, and which files are refused."""

import numpy as np
import pytest
import yaml
from scipy.spatial.transform import Rotation

from mjx_insert import CellError, load_cell
from mjx_insert.cell.scene.models import scoring_model
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.geometry.kinematics import forward_kinematics, tip_state
from mjx_insert.robot.calibration import KEYS, read_calibration
from mjx_insert.robot.description import BUILT_IN_ROBOTS, Robot
from mjx_insert.robot.poses import pose_from_rpy, posed_data
from mjx_insert.robot.spec import robot_spec
from tests.robot.support import CELLS, DATASHEETS, LINKS, load_arm, needs_shared
from tests.support import SHARED, changed

CALIBRATION = (CELLS / "calibration.yaml").read_text()


def with_calibration(cell, tmp_path, text, model="ur5e"):
    file = tmp_path / "robot.yaml"
    file.write_text(text)
    return changed(cell, robot={"model": model, "calibration": str(file)})


def calibrated_model(name, file):
    return robot_spec(Robot(name, read_calibration(file, file.name))).compile()


def test_a_calibration_moves_the_flange_and_leaves_the_links_on_the_arm(arm):
    cell = load_cell(CELLS / "calibrated.toml")
    links = yaml.safe_load(CALIBRATION)["kinematics"]
    true = load_arm(cell)
    scene = scoring_model(make_workcell(cell))
    assert abs(links["forearm"]["z"]) > 10
    for qpos in np.random.default_rng(0).uniform(-3, 3, (5, 6)):
        position = np.zeros(3)
        turn = Rotation.identity()
        for link, angle in zip(links.values(), qpos, strict=False):
            position += turn.apply([link[key] for key in "xyz"])
            turn *= Rotation.from_euler("xyz", [link[key] for key in ("roll", "pitch", "yaw")])
            turn *= Rotation.from_rotvec([0, 0, angle])
        tip = position + turn.apply([0, 0, 0.2])
        np.testing.assert_allclose(
            posed_data(scene, [*qpos, 0, 0, 0]).site("tip").xpos, tip, atol=1e-9
        )
        chain = tip_state(true.chain, forward_kinematics(true.chain, qpos), qpos)
        np.testing.assert_allclose(chain.position, tip, atol=1e-9)
        ours = posed_data(true.model, qpos)
        nominal = posed_data(arm.model, qpos)
        assert np.linalg.norm(nominal.site("tip").xpos - tip) > 0.0005
        np.testing.assert_allclose(ours.xipos, nominal.xipos, atol=0.008)
        np.testing.assert_allclose(ours.geom_xpos, nominal.geom_xpos, atol=0.008)


@needs_shared
@pytest.mark.parametrize("name", BUILT_IN_ROBOTS)
def test_the_makers_kinematics_change_nothing_and_every_other_arms_are_refused(name):
    files = {arm: SHARED / "robots" / arm / "default_kinematics.yaml" for arm in BUILT_IN_ROBOTS}
    calibrated = posed_data(calibrated_model(name, files.pop(name)), np.ones(6))
    nominal = posed_data(robot_spec(Robot(name)).compile(), np.ones(6))
    np.testing.assert_allclose(calibrated.xipos, nominal.xipos, atol=1e-8)
    for other, file in files.items():
        with pytest.raises(CellError, match=f"for a {other}, .* of a {name}\\. "):
            calibrated_model(name, file)


@pytest.mark.parametrize(
    ("name", "other", "a", "d"),
    [
        ("ur3", "ur3e", [-0.24365, -0.21325], [0.1519, 0, 0, 0.11235, 0.08535, 0.0819]),
        ("ur3e", "ur3", DATASHEETS["ur3e"]["a"][1:3], DATASHEETS["ur3e"]["d"]),
    ],
)
def test_a_factorys_errors_do_not_hide_which_arm_a_calibration_is_for(tmp_path, name, other, a, d):
    offsets = [[0, 0, d[0]], [0, 0, 0], [a[0], 0, 0], [a[1], 0, d[3]], [0, -d[4], 0], [0, d[5], 0]]
    rolls = np.radians([0, 90, 0, 0, 90, -90])
    random = np.random.default_rng(0)
    for _ in range(5):
        links = {}
        slid = np.eye(4)
        # Each frame may lie anywhere on its own axis, and the next one makes up for that.
        for link, offset, roll, slide in zip(
            LINKS, offsets, rolls, [0, 90, -40, 0, 0, 0], strict=True
        ):
            pose = pose_from_rpy(random.normal(offset, 1e-3), random.normal([roll, 0, 0], 3e-3))
            before = slid
            slid = pose_from_rpy([0, 0, slide], [0, 0, 0])
            pose = np.linalg.inv(before) @ pose @ slid
            values = [*pose[:3, 3], *Rotation.from_matrix(pose[:3, :3]).as_euler("xyz")]
            links[link] = dict(zip(KEYS, map(float, values), strict=True))
        file = tmp_path / "robot.yaml"
        file.write_text(yaml.safe_dump({"kinematics": links}))
        calibrated_model(name, file)
        with pytest.raises(CellError, match=f"seems to be for a {name},"):
            calibrated_model(other, file)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("wrist_2:", "wrist2:", "kinematics.wrist_2 is missing"),
        ("wrist_2:", "wrist_1:", "'wrist_1' comes twice"),
        ("z: 0.16", "z: 0,16", r"kinematics.shoulder.z is '0,16"),
        ("z: 0.16", "z: .nan #", "kinematics.shoulder.z"),
        ("z: 0.16", "z: !!python/object/apply:os.getcwd [] #", "z is a list or a table"),
        ("z: 0.16", "z: 162.5 #", "metres and radians"),
        ("z: 0.16", "z: [", "not valid YAML at line"),
        ("# An", "#" * 20_000, "over 16 KiB"),
    ],
)
def test_a_bad_calibration_is_named(cell, tmp_path, old, new, message):
    assert old in CALIBRATION
    with pytest.raises(CellError, match=f"robot.calibration.*robot.yaml.*{message}"):
        load_arm(with_calibration(cell, tmp_path, CALIBRATION.replace(old, new, 1)))
