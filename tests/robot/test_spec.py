"""Robot files, checked against MuJoCo's reading of the user's own file."""

import jax
import mujoco
import numpy as np
import pytest

from mjx_insert import CellError, rollout
from mjx_insert.cell.file.reading import read_cell
from mjx_insert.cell.scene.models import scoring_model, training_model
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.geometry.kinematics import forward_kinematics, tip_state
from mjx_insert.insertion.plant.disturbances import sample_disturbances
from mjx_insert.insertion.plant.interfaces import arm_interface
from mjx_insert.insertion.task.dynamics import make_task
from mjx_insert.robot.poses import posed_data
from mjx_insert.robot.spec import robot_notes, robot_spec
from mjx_insert.robot.tool import arm_spec
from tests.robot.support import CELLS, load_arm
from tests.support import store_cell

WITHOUT_KEYFRAME = [("<key ", "<!-- "), ('1.22 0"/>', "-->")]
JOINT_3 = '<joint name="joint3"/>'
JOINT_7 = '<joint name="joint7"'
SERVO_7 = '<position class="seven" joint="joint7" kp="500" kv="50"/>'
SITE = '<site name="attachment_site" pos="0 0 0.02"/>'
# Unusual but valid MJCF, which must give the same physics in a cell.
ODDITIES = [
    (
        JOINT_3,
        '<joint name="joint3" ref="0.3" pos="0.01 0.02 0" frictionloss="1.5" stiffness="2"/>',
    ),
    ('<body name="link4"', '<body name="bottle" euler="0.1 0 0.2"'),
    ('<body name="link0"', '<body name="link0" pos="0.02 0 0.03"'),
    (SITE, f'<body name="gripper" pos="0 0 0.01" xyaxes="0 1 0 -1 0 0.1">{SITE}</body>'),
    ('<joint name="joint5" damping="0.5"/>', '<joint name="joint5" limited="false"/>'),
    ('mesh name="thin"', 'mesh name="thin" refpos="0.1 0 0" refquat="1 0.05 0 0"'),
]


def test_the_scene_moves_as_the_users_file_does(edited, tmp_path):
    cell = edited(*ODDITIES)
    theirs = mujoco.MjModel.from_xml_path(str(tmp_path / "seven" / "scene.xml"))
    arm = load_arm(cell)
    scene = scoring_model(make_workcell(cell))
    bare = robot_spec(make_workcell(cell).robot).compile()
    for qpos, qvel in np.random.default_rng(0).uniform(-2, 2, (5, 2, 7)):
        expected = posed_data(theirs, qpos)
        ours = posed_data(bare, qpos)
        flange = expected.site("attachment_site")
        tip = flange.xpos + 0.2 * flange.xmat[2::3]
        np.testing.assert_allclose(
            posed_data(scene, [*qpos, 0, 0, 0]).site("tip").xpos, tip, atol=1e-12
        )
        chain = tip_state(arm.chain, forward_kinematics(arm.chain, qpos), qvel)
        np.testing.assert_allclose(chain.position, tip, atol=1e-12)
        for model, data in ((theirs, expected), (bare, ours)):
            data.qvel = qvel
            mujoco.mj_forward(model, data)
        for field in ("M", "qfrc_bias", "qfrc_spring", "qfrc_damper"):
            np.testing.assert_allclose(getattr(ours, field), getattr(expected, field), atol=1e-10)
        np.testing.assert_allclose(ours.qfrc_gravcomp, gravity_load(theirs, qpos), atol=1e-10)
    assert arm.friction.tolist() == scene.dof_frictionloss[:7].tolist() == [0, 0, 1.5, 0, 0, 0, 0]
    assert not training_model(make_workcell(cell), 0.01).dof_frictionloss.any()
    assert arm.joint_range[4, 1] > 2 * np.pi


def gravity_load(model, qpos):
    data = posed_data(model, qpos)
    mujoco.mj_forward(model, data)
    return data.qfrc_bias


def test_the_saved_scene_draws_meshes_where_the_users_file_does(edited, tmp_path):
    cell = edited(*ODDITIES)
    store_cell(cell, tmp_path / "run")

    def corners(file):
        model = mujoco.MjModel.from_xml_path(str(tmp_path / file))
        data = posed_data(model, np.resize(cell.home, model.nq))
        [geom] = np.flatnonzero(
            (model.geom_bodyid == model.body("link3").id) & (model.geom_group < 3)
        )
        mesh = model.mesh(model.geom_dataid[geom])
        vertices = model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]]
        return data.geom_xpos[geom] + vertices @ data.geom_xmat[geom].reshape(3, 3).T

    np.testing.assert_allclose(corners("run/scene.xml"), corners("seven/scene.xml"), atol=1e-5)


@pytest.mark.parametrize(
    ("actuator", "limit"),
    [
        ('<position joint="joint7" gear="-4" forcerange="-3 2" ctrlrange="-0.1 0.1"/>', 8),
        ('<position joint="joint7" gear="50" forcerange="-3 3"/>', 20),
        ('<motor joint="joint7" gear="5" ctrlrange="-1 1"/>', 5),
        ('<general joint="joint7" gainprm="6" ctrlrange="-2 2" forcerange="-15 15"/>', 12),
        ('<intvelocity joint="joint7" actrange="-1 1" forcerange="-7 7"/>', 7),
        ("", 20),
    ],
)
def test_any_actuator_becomes_a_motor_at_its_limit_in_joint_order(edited, actuator, limit):
    cell = edited((SERVO_7, ""), ("<actuator>", f"<actuator>{actuator}"), *WITHOUT_KEYFRAME)
    model = scoring_model(make_workcell(cell))
    data = mujoco.MjData(model)
    workcell = make_workcell(cell)
    command = np.array([1, 2, 3, 1000, 5, -1000, 1000.0])
    disturbances = sample_disturbances(workcell, 0, 0)
    interface = arm_interface(workcell)
    rest = interface.initial_state(disturbances, workcell.home)
    data.ctrl, _ = interface.step(disturbances, rest, command, workcell.home, np.zeros(7))
    mujoco.mj_forward(model, data)
    assert data.qfrc_actuator[:7].tolist() == [1, 2, 3, 90, 5, -30, limit]
    assert workcell.arm.torque_limit[-1] == limit


@pytest.mark.slow
def test_training_follows_fine_steps_of_a_heavily_damped_arm(edited):
    cell = edited(
        ('damping="1"', 'damping="10"'), (f'{JOINT_7} damping="0.5"', f'{JOINT_7} damping="30"')
    )
    torque = np.array([20.0, -30, 10, 15, 3, -4, 5])
    workcell = make_workcell(cell)
    spec = arm_spec(workcell.robot, workcell.gripper, workcell.bottle)
    spec.option.timestep = 1e-4
    fine = spec.compile()
    data = posed_data(fine, cell.home)
    data.ctrl = torque
    mujoco.mj_step(fine, data, 1000)
    options = {"scheme": "leapfrog", "engine": "fused"}
    model = make_task(workcell, "fused").model
    run = jax.jit(lambda qpos: rollout(model, lambda *_: torque, qpos, 0 * qpos, 10, **options))
    np.testing.assert_allclose(run(cell.home).qpos[-1], data.qpos, atol=1e-3)


def test_the_cell_can_name_the_flange_and_give_the_limits(edited):
    keys = 'flange = "tool0"\ntorque_limit_nm = 80\narmature_kg_m2 = 0.3\n#'
    cell = edited(
        ("attachment_site", "tool0"),
        ("speed_limit_deg_s", keys),
        (' actuatorfrcrange="-20 20"', ""),
        ("<light", '<geom type="box" size="1 1 1"/><light'),
    )
    arm = load_arm(cell)
    notes = " ".join(robot_notes(make_workcell(cell).robot))
    np.testing.assert_allclose(arm.torque_limit, [80] * 7)
    np.testing.assert_allclose([arm.speed_limit, arm.model.dof_armature], [[np.pi] * 7, [0.3] * 7])
    assert "180 degrees/s is assumed" in notes
    assert "left out (1)" in notes


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('childclass="seven">', 'childclass="seven"><freejoint name="f"/>', "not fixed.*'f'"),
        (JOINT_3, '<joint name="joint3" type="slide"/>', "'joint3' is a slide"),
        (
            SITE,
            f'<body><joint type="ball" limited="false"/><geom size=".01"/>{SITE}</body>',
            "ball",
        ),
        (SITE, f'{SITE}<body><joint name="finger"/><geom size=".01"/></body>', "finger.*branch"),
        (SITE, f'<body><joint/><geom size=".01"/>{SITE}</body>', "8 joints"),
        ("attachment_site", "tool0", r"robot.flange to one of its sites \('tool0'\)"),
        (' actuatorfrcrange="-20 20"', ' actuatorfrcrange="0 20"', "'joint7' has no force limit"),
        (' forcerange="-120 120"', "", "'joint1' has no force limit"),
        ("<contact>", '<equality><joint joint1="joint3"/></equality><contact>', "equality"),
        ("<option ", '<option gravity="0 0 9.81" ', "gravity"),
        ("link.obj", "gone.obj", "<mesh> needs .*assets/gone.obj"),
        ("arm.xml", "scene.xml", "includes itself"),
        ("</worldbody>", "", "arm.xml is not valid XML.*line"),
        ('mass="4"', 'weight="4"', "MuJoCo cannot load it.*weight"),
        ("seven/scene.xml", "ur10", "no file .*ur10.*'ur5e' or 'ur10e'"),
        ("150, 150, 150, ", "", "7 joints, and robot.speed_limit_deg_s"),
        ("150, 150, 150, ", "3.14, 150, 150, ", "in rad/s, write 179.9"),
        ("0, 25, 0, ", "25, 0, ", "6 angles, and the arm has 7 joints"),
        ("[tool]", f'calibration = "{CELLS / "calibration.yaml"}"\n[tool]', "for six joints"),
    ],
)
def test_what_cannot_work_is_refused_by_name(edited, old, new, message):
    with pytest.raises(CellError, match=message) as caught:
        load_arm(edited(*WITHOUT_KEYFRAME, (old, new)))
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    "replacements",
    [
        [
            ('<include file="arm.xml"/>', '<asset><model name="a" file="arm.xml"/></asset>'),
            ("<light", '<frame><attach model="a" body="link0" prefix="a_"/></frame><light'),
            ("[tool]", 'flange = "a_attachment_site"\n[tool]'),
            ("<worldbody>\n    <frame>", '<option integrator="implicitfast"/><worldbody><frame>'),
        ],
        [
            ('meshdir="assets"', r'assetdir="..\seven\assets"'),
            ("<option", "<!-- a -- b --><option"),
        ],
        [('type="mesh" material', 'type="mesh" contype="0" conaffinity="0" material')],
        [
            ('<joint name="joint2" class="bend"/>', ""),
            (
                '<joint name="joint1"/>',
                '<joint name="joint1"/><joint name="joint2" class="bend" pos="0 0 0.19"/>',
            ),
        ],
    ],
    ids=["attached", "windows", "few-collisions", "two-joints-in-a-body"],
)
def test_the_same_arm_written_another_way_has_the_same_tip(edited, tmp_path, replacements):
    qpos = np.linspace(-1, 1, 7)
    expected = load_arm(edited()).model
    store_cell(edited(*replacements), tmp_path / "run")
    arm = load_arm(read_cell(tmp_path / "run" / "cell.toml"))
    scene = mujoco.MjModel.from_xml_path(str(tmp_path / "run" / "scene.xml"))
    tips = [
        tip_state(arm.chain, forward_kinematics(arm.chain, qpos), qpos).position,
        posed_data(scene, [*qpos, 0, 0, 0]).site("tip").xpos,
    ]
    np.testing.assert_allclose(tips, [posed_data(expected, qpos).site("tip").xpos] * 2, atol=1e-4)
