"""The arms that a fit takes: the SO-101, and MJCF files with their grippers and sites."""

import logging
import re
import shutil
from typing import NamedTuple

import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from mjx_insert import InputError
from mjx_insert.actuator.logs.log import Log
from mjx_insert.actuator.robots import match_joints, robot_xml
from mjx_insert.actuator.segments import resample
from mjx_insert.cell.file.reading import read_cell
from mjx_insert.cell.scene.models import scoring_model
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.robot.spec import robot_notes, robot_spec
from tests.support import ROOT, SHARED, store_cell

SO101 = SHARED / "logs" / "so101_sage" / "ROBOT.txt"
LINK = '<geom type="capsule" fromto="0 0 0 .2 0 0" size=".03"/>'
ARM = f"""<body name="upper"><joint name="a" axis="0 0 1"/>{LINK}
  <body name="lower" pos=".2 0 0"><joint name="b" axis="0 1 0"/>{LINK}
    <body name="wrist" pos=".2 0 0"><joint name="c" axis="0 1 1"/>{LINK}{{}}</body></body></body>"""


class Gripper(NamedTuple):
    bodies: str
    rest: str
    """The other MJCF sections that the gripper needs, such as its tendons and actuators."""
    locked_pose: list[float]


HAND = Gripper(
    """<body name="hand" pos=".2 0 .01" euler="0 .4 0"><geom size=".03"/>
      <frame pos="0 0 .05" euler=".1 0 0"><body name="left">
        <joint name="left" type="slide" axis="0 1 0" range=".02 .04"/>
        <geom size=".01" pos=".01 0 0" mass=".2"/></body></frame>
      <body name="right" pos="0 0 .05"><joint name="right" type="slide" axis="0 1 0"
        range="-.03 -.0299999"/><geom size=".01" mass=".15"/></body></body>""",
    """<tendon><fixed name="split"><joint joint="left" coef=".5"/><joint joint="right" coef="-.5"/>
      </fixed></tendon><equality><joint joint1="left" joint2="right" polycoef="0 -1 0 0 0"/>
    </equality><actuator><position name="grip" tendon="split"/></actuator>
    <sensor><jointpos joint="left"/><actuatorfrc actuator="grip"/></sensor>""",
    [0.03, -0.03],
)
# A parallelogram on each side, which the range of one driver holds away from the default pose.
FINGER = """<body pos="0 {y} .05"><joint name="{0}_driver" axis="1 0 0" {range}/>{rod}
    <body name="{0}_coupler" pos="0 0 .04"><joint name="{0}_coupler" axis="1 0 0"/>
      <geom size=".005" pos="0 .01 0" mass=".1"/></body></body>
  <body name="{0}_spring" pos="0 {y} .07"><joint name="{0}_spring" axis="1 0 0"/>{rod}</body>"""
ROD = '<geom type="capsule" fromto="0 0 0 0 0 .04" size=".004" mass=".05"/>'
LINKAGE = Gripper(
    FINGER.format("left", y=0.03, rod=ROD, range='range=".3 .3000001"')
    + FINGER.format("right", y=-0.03, rod=ROD, range=""),
    """<equality><connect body1="left_spring" body2="left_coupler" anchor="0 0 .04"/>
      <connect body1="right_spring" body2="right_coupler" anchor="0 0 .04"/>
      <joint joint1="right_driver" joint2="left_driver" polycoef="0 -1 0 0 0"/></equality>
    <tendon><fixed name="split"><joint joint="left_driver" coef=".5"/>
      <joint joint="right_driver" coef="-.5"/></fixed></tendon>
    <actuator><position tendon="split"/></actuator>""",
    [0.3, -0.3, 0.3, -0.3, 0.3, -0.3],
)
each_gripper = pytest.mark.parametrize("gripper", [HAND, LINKAGE], ids=["hand", "linkage"])
BOX = '<body name="box" pos="1 0 0"><freejoint/><geom size=".02"/><site name="on_box"/></body>'


@pytest.fixture
def write(tmp_path):
    def write(on_wrist="", rest="", world=ARM):
        text = f'<compiler angle="radian"/><worldbody>{world.format(on_wrist)}</worldbody>{rest}'
        file = tmp_path / "arm.xml"
        file.write_text(f"<mujoco>{text}</mujoco>")
        return file

    return write


def bare(robot, **options):
    return mujoco.MjModel.from_xml_string(robot_xml(robot, [], **options))


def at_rest(model, qpos):
    data = mujoco.MjData(model)
    data.qpos = qpos
    mujoco.mj_forward(model, data)
    return data


def numbered_log(columns, **options):
    """Return a log in which each column holds a hundredth of its own index."""
    joints = np.tile(np.arange(columns) / 100, (30, 1))
    channels = {"position": joints, "effort": joints, "force": np.ones((30, 3))}
    return Log("log.csv", np.arange(30) / 100, channels, **options)


@pytest.mark.skipif(not SO101.is_file(), reason="the maker's figures are not beside the checkout")
def test_the_so101_has_the_published_kinematics_and_gravity_torque():
    rows = [row for row in map(str.split, SO101.read_text().splitlines()) if len(row) == 11]
    joints = np.array([row[3:] for row in rows if row[3][-1].isdigit() and row[2][0] > "9"], float)
    links = np.array([row[1:] for row in rows if row[1][0].isdigit()], float)[1:]
    assert len(joints) == len(links) == 6

    def tool_and_energy(angles):
        origin = np.zeros(3)
        turn = Rotation.identity()
        energy = 0.0
        tools = []
        for joint, link, angle in zip(joints, links, [*angles, 0], strict=True):
            origin = origin + turn.apply(joint[:3])
            turn = turn * Rotation.from_euler("xyz", joint[3:6]) * Rotation.from_euler("z", angle)
            energy += 9.81 * link[0] * (origin + turn.apply(link[1:4]))[2]
            tools.append(origin + turn.apply([-0.0079, -0.000218121, -0.0981274]))
        return tools[4], energy

    model = bare("so101")
    np.testing.assert_allclose(model.jnt_range, joints[:5, 6:])
    for angles in np.random.default_rng(0).uniform(-1.6, 1.6, (3, 5)):
        data = at_rest(model, angles)
        steps = 1e-5 * np.eye(5)
        rises = [tool_and_energy(angles + h)[1] - tool_and_energy(angles - h)[1] for h in steps]
        np.testing.assert_allclose(data.site("flange").xpos, tool_and_energy(angles)[0], atol=2e-6)
        np.testing.assert_allclose(data.qfrc_bias, np.array(rises) / 2e-5, atol=1e-5)


def test_the_so101_has_its_own_rotors_and_takes_a_log_with_its_gripper():
    model = bare("so101")
    np.testing.assert_allclose(model.dof_armature, [0.028] * 5)
    (segment,) = resample(numbered_log(6, has_gripper=True), model, 0.01)
    assert segment.channels["position"].shape == (30, 5)


def assert_same_dynamics(ours, theirs, locked):
    """Assert equal mass matrices and bias forces for the arm's joints, which come first."""
    count = ours.nv
    results = []
    qpos, qvel = np.random.default_rng(0).uniform(-1, 1, (2, count))
    for model, pose in ((ours, qpos), (theirs, [*qpos, *locked])):
        data = mujoco.MjData(model)
        column = np.zeros(model.nv)
        data.qpos[: len(pose)] = pose
        data.qvel[:count] = qvel
        mujoco.mj_forward(model, data)
        mujoco.mj_mulM(model, data, column, data.qvel)
        results.append([column[:count], data.qfrc_bias[:count]])
    np.testing.assert_allclose(data.efc_pos[: data.ne], 0, atol=1e-9)
    np.testing.assert_allclose(*results, atol=5e-5)


@each_gripper
@pytest.mark.parametrize("compiler", ["", '<compiler fusestatic="true"/>'])
def test_a_gripper_is_locked_where_its_equalities_hold(write, caplog, gripper, compiler):
    key = '<keyframe><key name="home"/></keyframe>'
    file = write(gripper.bodies, gripper.rest + key + compiler, world=ARM + BOX)
    with caplog.at_level(logging.INFO):
        model = bare(file)
    assert (model.nq, model.neq) == (3, 0)
    assert "locked, and their masses kept: 'left" in caplog.text
    assert_same_dynamics(model, mujoco.MjModel.from_xml_path(str(file)), gripper.locked_pose)


@each_gripper
def test_logs_lose_the_columns_of_locked_joints(write, gripper):
    xml = robot_xml(write(gripper.bodies, gripper.rest, world=BOX + ARM), [])
    every = 3 + len(gripper.locked_pose)
    logs = [numbered_log(3), numbered_log(4, has_gripper=True), numbered_log(every)]
    for log in match_joints(xml, match_joints(xml, logs)):
        np.testing.assert_equal(log.channels, numbered_log(3).channels)
    with pytest.raises(InputError, match=f"2 joints, and the robot has 3, or 4 or {every} with"):
        match_joints(xml, [numbered_log(2)])
    assert match_joints(robot_xml("ur3", []), logs) == logs


def test_each_of_two_arms_has_its_own_gripper_column(write):
    def second(text):
        for key in ("name", "joint", "joint1", "joint2", "tendon", "actuator"):
            text = text.replace(f' {key}="', f' {key}="second_')
        return text

    world = ARM + second(ARM.format(HAND.bodies))
    xml = robot_xml(write(HAND.bodies, HAND.rest + second(HAND.rest), world=world), [])
    logs = match_joints(xml, [numbered_log(8), numbered_log(10)])
    kept = [100 * log.channels["effort"][0] for log in logs]
    np.testing.assert_allclose(kept, [[0, 1, 2, 4, 5, 6], [0, 1, 2, 5, 6, 7]])


def test_an_inactive_equality_is_ignored(write):
    plain = robot_xml(write(HAND.bodies), [])
    idle = (
        '<joint joint1="left" joint2="right" active="false"/><weld body1="wrist" active="false"/>'
    )
    assert robot_xml(write(HAND.bodies, f"<equality>{idle}</equality>"), []) == plain
    assert mujoco.MjModel.from_xml_string(plain).nq == 5


def test_a_fingers_passive_joint_is_locked_too_but_a_driven_one_is_not(write):
    finger = '<geom size=".01" mass=".15"/>'
    hand = HAND.bodies.replace(finger, f'{finger}<body><joint name="pad"/>{ROD}</body>')
    assert bare(write(hand, HAND.rest)).nq == 3
    with pytest.raises(InputError, match="arm's own joints"):
        bare(write(hand, HAND.rest + '<actuator><motor joint="pad"/></actuator>'))


def test_a_single_jaw_is_a_gripper_only_beyond_a_flange(write):
    jaw = f'<body><joint name="jaw"/>{ROD}</body>'
    held = '<equality><joint joint1="jaw" polycoef=".5 0 0 0 0"/></equality>'
    with pytest.raises(InputError, match=r"\('jaw'\).*flange"):
        bare(write(jaw, held))
    file = write(f'<site name="flange"/>{jaw}', held)
    assert_same_dynamics(bare(file), mujoco.MjModel.from_xml_path(str(file)), [0.5])


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ('<equality><joint name="e" joint1="b" joint2="c"/></equality>', "'e' .*'b', 'c'"),
        ('<equality><joint joint1="c" joint2="left"/></equality>', "number 2 .*'c', 'left'"),
        ('<equality><weld body1="hand"/></equality>', "number 2 .*'a', 'b', 'c'"),
        ('<equality><weld body1="hand" body2="box"/></equality>', "arm's own joints"),
        ('<tendon><fixed name="t"><joint joint="b" coef="1"/></fixed></tendon>', "tendon 't'"),
        ('<equality><joint joint1="left" polycoef="1 0 0 0 0"/></equality>', "no pose"),
        (f'<worldbody><body><freejoint name="f"/>{LINK}<body><joint/>{LINK}</body></body>', "'f'"),
    ],
)
def test_what_is_not_a_gripper_is_refused_by_name(write, rest, message):
    if rest.startswith("<worldbody>"):
        rest += "</worldbody>"
    with pytest.raises(InputError, match=f"arm.xml: .*{message}"):
        bare(write(HAND.bodies, HAND.rest + rest, world=ARM + BOX))


@pytest.mark.parametrize(
    "equality",
    ['<connect body1="rod" body2="link" anchor="0 0 .04"/>', '<joint joint1="rod" joint2="link"/>'],
)
def test_an_arms_parallel_linkage_is_not_taken_for_fingers(write, equality):
    links = f'<body name="link"><joint name="link"/>{LINK}</body>'
    links += f'<body name="rod"><joint name="rod"/>{ROD}</body>'
    with pytest.raises(InputError, match=r"arm's own joints \('link', 'rod'\)"):
        bare(write(links, f"<equality>{equality}</equality>"))


@each_gripper
def test_a_cells_robot_may_have_a_gripper_beyond_its_flange(tmp_path, gripper):
    cells = ROOT / "experiments" / "cells"
    shutil.copytree(cells / "seven", tmp_path / "seven")
    file = tmp_path / "cell.toml"
    arm = tmp_path / "seven" / "arm.xml"
    shutil.copy(cells / "seven_joints.toml", file)
    text = arm.read_text().replace("<site ", f"{gripper.bodies}<site ").replace(' damping="1"', "")
    text = text.replace('range="-2.9 2.9" ', "").replace('inheritrange="1" ', "")
    arm.write_text(text.split("<keyframe>")[0] + gripper.rest + "</mujoco>")
    store_cell(read_cell(file), tmp_path / "run")
    workcell = make_workcell(read_cell(tmp_path / "run" / "cell.toml"))
    theirs = mujoco.MjModel.from_xml_path(str(arm))
    assert_same_dynamics(robot_spec(workcell.robot).compile(), theirs, gripper.locked_pose)
    assert workcell.arm.torque_limit.tolist() == [120, 120, 90, 90, 30, 30, 20]
    assert scoring_model(workcell).nu >= 7
    assert "is locked ('left" in " ".join(robot_notes(workcell.robot))
    (log,) = match_joints(robot_xml(file, []), [numbered_log(8)])
    assert log.channels["position"].shape == (30, 7)


SITES = '<site name="camera" pos="0 0 .1"/><site name="pinch" pos=".3 0 0"/>'


@pytest.mark.parametrize(
    ("sites", "site", "position", "level", "message"),
    [
        (SITES, None, [0.7, 0, 0], "WARNING", "'pinch', the last of 2. Name a site .*'camera'"),
        (SITES, "camera", [0.4, 0, 0.1], "INFO", "the site 'camera'"),
        (SITES, "lower", [0.2, 0, 0], "INFO", "the body 'lower'"),
        (
            '<site name="attachment_site"/>' + SITES,
            None,
            [0.4, 0, 0],
            "INFO",
            "_site'. Name a site",
        ),
        ("", None, [0.4, 0, 0], "INFO", "the body 'wrist'. Name a site"),
    ],
)
def test_the_forces_site_is_named(write, caplog, sites, site, position, level, message):
    with caplog.at_level(logging.INFO):
        model = bare(write(sites, world=ARM + BOX), site=site)
    np.testing.assert_allclose(at_rest(model, 0).site("flange").xpos, position)
    (record,) = caplog.records
    assert record.levelname == level
    assert re.search(message, record.getMessage())


def test_a_cells_force_can_act_at_its_tip_and_an_unknown_site_gets_the_list(write):
    ends = [at_rest(bare("conveyor", site=site), 0).site("flange").xpos for site in (None, "tip")]
    assert np.linalg.norm(ends[1] - ends[0]) == pytest.approx(0.2, abs=1e-5)
    with pytest.raises(InputError, match=r"'on_box' moves .* one of: 'camera', 'pinch', 'upper'"):
        bare(write(SITES, world=ARM + BOX), site="on_box")
