"""Rotors, gears that twist and viscous friction, in scoring and in training."""

import jax
import mujoco
import numpy as np
import pytest
from scipy.integrate import solve_ivp

from mjx_insert.cell.scene.models import scoring_model
from mjx_insert.insertion.evaluation.simulation import disturbed_scoring_model
from mjx_insert.insertion.plant.disturbances import sample_disturbances
from mjx_insert.insertion.plant.interfaces import arm_interface
from mjx_insert.insertion.task.dynamics import link_trajectory, make_task, rollout_physics
from tests.support import Scripted, changed, draw, trace_of, variant

ROTORS = np.array([3.0, 1.2, 1.4, 0.18, 0.08, 0.38])
VISCOUS = np.array([13.9, 8.9, 8.9, 1.3, 1.6, 1.4])
SOFT = np.array([4000.0, 5000, 0, 300, 0, 0])
SCALES = {"armature": [1.2, 0.8, 1.1, 0.9, 1.2, 0.8], "stiffness": [0.75, 1.25, 1, 0.8, 1, 1]}
STEPS = 16


@pytest.fixture(scope="module")
def position_cell(factory):
    robot = {"stiffness_nm_rad": SOFT.tolist()}
    return changed(factory, robot=robot, cycle=None, motion={"steps": STEPS})


@pytest.fixture(scope="module")
def torque_cell(position_cell):
    robot = {"interface": "torque", "viscous_friction_nm_s_rad": VISCOUS.tolist()}
    return changed(position_cell, robot=robot, servo=None)


def test_rotors_and_stiffnesses_are_drawn_for_each_joint_within_their_ranges(factory):
    workcell = variant(factory)
    nominal = scoring_model(workcell)
    names = workcell.arm.joint_names
    motors = [nominal.joint(name).dofadr[0] for name in names]
    gears = [nominal.joint(f"{name}_gear").id for name in names[:3]]
    rows = []
    for index in range(300):
        model = disturbed_scoring_model(workcell, nominal, sample_disturbances(workcell, 1, index))
        np.testing.assert_allclose(model.dof_damping[gears], 0.002 * model.jnt_stiffness[gears])
        assert not model.dof_armature[gears].any()
        assert not model.dof_frictionloss[gears].any()
        rows.append(np.r_[model.dof_armature[motors], model.jnt_stiffness[gears]])
    shares = (rows / np.r_[ROTORS, 20000, 20000, 12000] - 1) / np.repeat([0.2, 0.25], [6, 3])
    np.testing.assert_allclose([-shares.min(0), shares.max(0)], 0.98, atol=0.02)
    np.testing.assert_allclose(np.corrcoef(shares.T), np.eye(9), atol=0.2)


def test_a_gear_is_a_damped_spring_between_the_rotor_and_the_link(torque_cell):
    workcell, torque = variant(torque_cell), np.array([60.0, -40, -30, 6, 3, 2])
    controller, start = Scripted(lambda step: torque), draw(workcell)[0].qpos
    trace = trace_of(workcell, controller, delay=0, joint_friction=np.zeros(6), **SCALES)

    # The links alone, with neither rotors nor friction, and the rest written out.
    bare = {"armature_kg_m2": 0, "stiffness_nm_rad": None, "viscous_friction_nm_s_rad": None}
    model = variant(torque_cell, robot=bare).arm.model
    data, rotors = mujoco.MjData(model), ROTORS * SCALES["armature"]
    stiffness, rigid = SOFT * SCALES["stiffness"], SOFT == 0

    def rates(_, state):
        data.qpos, data.qvel, motor, motor_speed = state.reshape(4, 6)
        mujoco.mj_forward(model, data)
        mass = np.zeros((6, 6))
        for column, unit in zip(mass, np.eye(6), strict=True):
            mujoco.mj_mulM(model, data, column, unit)
        spring = stiffness * (motor - data.qpos + 0.002 * (motor_speed - data.qvel))
        drive = torque - VISCOUS * motor_speed
        force = np.where(rigid, drive, spring) - data.qfrc_bias + data.qfrc_gravcomp
        link = np.linalg.solve(mass + np.diag(rigid * rotors), force)
        return np.r_[data.qvel, link, motor_speed, np.where(rigid, link, (drive - spring) / rotors)]

    first = np.r_[start, np.zeros(6), start, np.zeros(6)]
    solved = solve_ivp(rates, (0, 0.17), first, t_eval=trace.time, rtol=1e-7, atol=1e-9).y.T
    _, link_speed, _, motor_speed = solved.reshape(-1, 4, 6).swapaxes(0, 1)
    flex = abs(motor_speed - link_speed).max(0)
    assert (flex[~rigid] > 0.1).all()
    np.testing.assert_allclose(trace.qvel, link_speed, atol=0.01)
    # The controller reads the link's side.
    np.testing.assert_allclose([told[0] for told in controller.told], trace.qpos[:-1:20])


@pytest.mark.usefixtures("quick_compiles")
@pytest.mark.parametrize("kind", ["position_cell", "torque_cell"])
def test_training_moves_the_arm_as_c_mujoco_does(request, kind):
    workcell = variant(request.getfixturevalue(kind))
    task, gears = make_task(workcell, "fused"), workcell.gears
    given = SCALES | {"delay": 0.0133, "lag": 0.026, "joint_friction": np.full(6, 0.02)}
    episode = draw(workcell)[0]
    wave = np.sin(np.linspace(0, np.pi, STEPS))[:, None] * [1, -1, -1, 1, 1, -1]
    commands = 0.3 * wave * workcell.arm.torque_limit
    if workcell.servo:
        commands = episode.qpos + 0.001 * wave.cumsum(0).cumsum(0)

    @jax.jit
    def trained(disturbances):
        def policy(qpos, qvel, step, state):
            command = jax.numpy.asarray(commands)[step]
            return arm_interface(workcell).step(
                disturbances, state, command, gears.at_links(qpos), gears.at_links(qvel)
            )

        qpos = jax.numpy.asarray(episode.qpos)
        moved = rollout_physics(
            task,
            episode,
            disturbances,
            policy=policy,
            qpos=gears.at_motors(qpos),
            qvel=np.zeros(gears.dofs),
            steps=STEPS,
            policy_state=task.initial_arm_state(disturbances, qpos),
        )
        return link_trajectory(task, moved, commands)

    def both(**other):
        trace = trace_of(workcell, Scripted(commands.__getitem__), **given | other)
        return trained(draw(workcell, **given | other)[1]), trace

    found, trace = both()
    # The scorer's semi-implicit steps put a free arm's angles half a step ahead.
    ahead = 0 if workcell.servo else 0.00025 * trace.qvel
    np.testing.assert_allclose(found.qpos, (trace.qpos - ahead)[::20], atol=3e-4)
    others = {"armature": np.ones(6), "stiffness": np.ones(6), "joint_friction": np.zeros(6)}
    for name, value in (others | {"delay": 0.011}).items():
        other, other_trace = both(**{name: value})
        effect = (other_trace.qpos - trace.qpos)[::20]
        assert np.linalg.norm(other.qpos - found.qpos - effect) < np.linalg.norm(effect) / 10, name
    if workcell.servo:
        limit = workcell.arm.torque_limit
        np.testing.assert_allclose(
            abs(found.ctrl).max(0) / limit, abs(trace.torque).max(0) / limit, atol=0.03
        )


@pytest.mark.usefixtures("quick_compiles")
def test_training_lets_go_of_the_bottle_as_c_mujoco_does(factory):
    tables = {"motion": {"steps": 2}, "cycle": {"release_ms": 10, "return_ms": 10 * STEPS}}
    tables |= {"robot": {"interface": "torque"}, "bottle": {"mass_kg": 3}}
    workcell = variant(factory, **tables, servo=None, imperfections=None)
    task, gears, held = make_task(workcell, "fused"), workcell.gears, workcell.held_steps
    episode, disturbances = draw(workcell)
    torque = 0.05 * workcell.arm.torque_limit

    @jax.jit
    def swing(start):
        qpos = gears.at_motors(episode.qpos)
        qvel = np.zeros(gears.dofs)
        moved = rollout_physics(
            task, episode, disturbances, lambda *_: torque, qpos, qvel, STEPS, start=start
        )
        return gears.at_links(moved.qvel[-1])

    trace = trace_of(workcell, Scripted(lambda step: torque * (step >= held)))
    np.testing.assert_allclose(swing(-workcell.release_time), trace.qvel[-1], atol=0.005)
    loaded = swing(workcell.control_step - workcell.release_time)
    assert abs(loaded - trace.qvel[-1]).max() > 0.1
