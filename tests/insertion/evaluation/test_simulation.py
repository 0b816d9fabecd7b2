"""One episode in C MuJoCo, against the laws that it must follow."""

import mujoco
import numpy as np
import pytest
from scipy.integrate import cumulative_trapezoid, solve_ivp

from mjx_insert.cell.episodes import Episode, sample_episodes
from mjx_insert.cell.scene.models import scene_spec, scoring_model
from mjx_insert.insertion.evaluation.metrics import episode_metrics
from mjx_insert.insertion.evaluation.simulation import disturbed_scoring_model, simulate
from mjx_insert.insertion.plant.disturbances import sample_disturbances
from tests.insertion.support import (
    ROTORS,
    SCALES,
    SOFT,
    VISCOUS,
    Constant,
    Misled,
    scored_episode,
    speed_of,
)
from tests.support import Scripted, changed, draw, rollout_of, variant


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
    fractions = (rows / np.r_[ROTORS, 20000, 20000, 12000] - 1) / np.repeat([0.2, 0.25], [6, 3])
    np.testing.assert_allclose([-fractions.min(0), fractions.max(0)], 0.98, atol=0.02)
    np.testing.assert_allclose(np.corrcoef(fractions.T), np.eye(9), atol=0.2)


def test_a_gear_is_a_damped_spring_between_the_rotor_and_the_link(torque_cell):
    workcell = variant(torque_cell)
    torque = np.array([60.0, -40, -30, 6, 3, 2])
    controller = Scripted(lambda step: torque)
    start = draw(workcell)[0].qpos
    rollout = rollout_of(workcell, controller, delay=0, joint_friction=np.zeros(6), **SCALES)

    # The links alone, with neither rotors nor friction, and the other torques written out.
    bare = {"armature_kg_m2": 0, "stiffness_nm_rad": None, "viscous_friction_nm_s_rad": None}
    model = variant(torque_cell, robot=bare).arm.model
    data = mujoco.MjData(model)
    rotors = ROTORS * SCALES["armature"]
    stiffness = SOFT * SCALES["stiffness"]
    rigid = SOFT == 0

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
    solved = solve_ivp(rates, (0, 0.17), first, t_eval=rollout.time, rtol=1e-7, atol=1e-9).y.T
    _, link_speed, _, motor_speed = solved.reshape(-1, 4, 6).swapaxes(0, 1)
    flex = abs(motor_speed - link_speed).max(0)
    assert (flex[~rigid] > 0.1).all()
    np.testing.assert_allclose(rollout.qvel, link_speed, atol=0.01)
    # The controller reads the angles on the link side of the gears.
    np.testing.assert_allclose([told[0] for told in controller.told], rollout.qpos[:-1:20])


def test_scoring_follows_newton_under_gain_friction_load_and_delay(cell, arm):
    sizes = {"torque_gain": 0.3, "joint_friction": 0.02, "payload_kg": 0.1, "delay_steps": 2}
    cell = changed(cell, imperfections=sizes, motion={"steps": 4})
    torque = [30, 30, 30, 9, 9, 9]
    rollout, _, disturbances = scored_episode(
        changed(cell, imperfections={"payload_kg": 0}), Constant(*torque)
    )
    assert not rollout.qvel[:41].any()
    payloads = [sample_disturbances(variant(cell), 0, index).payload for index in range(5)]
    rollout, _, disturbances = scored_episode(cell, Constant(*torque), np.abs(payloads).argmax())

    # The true arm has another bottle, and compensates for the weight of the nominal one.
    bottle = {"mass_kg": cell.bottle.mass_kg + float(disturbances.payload)}
    model = variant(cell, bottle=bottle, imperfections={"payload_kg": 0}).arm.model
    data = mujoco.MjData(model)
    felt = np.zeros(6)
    lift = np.zeros((3, 6))
    data.qpos = rollout.qpos[60]
    data.qvel = rollout.qvel[60]
    mujoco.mj_forward(model, data)
    mujoco.mj_mulM(model, data, felt, (rollout.qvel[61] - rollout.qvel[60]) / 0.0005)
    mujoco.mj_jacBodyCom(model, data, lift, None, model.body("bottle").id)
    coriolis = data.qfrc_bias - data.qfrc_gravcomp
    weight = 9.81 * disturbances.payload * lift[2]
    friction = disturbances.joint_friction * arm.torque_limit * np.sign(rollout.qvel[60])
    expected = disturbances.torque_gain * torque - friction - coriolis - weight
    assert abs(disturbances.payload) > 0.02
    np.testing.assert_allclose(felt, expected, atol=1e-6)


def test_the_scored_socket_moves_with_a_belt_that_stops(factory):
    conveyor = {"speed_mm_s": [200, 200], "acceleration_mm_s2": 2000}
    workcell = variant(factory, conveyor=conveyor, cycle=None, imperfections=None)
    index = int(sample_episodes(workcell, 10, 0).speed_profile.acceleration.argmin())
    episode = draw(workcell, index)[0]
    still = Scripted(lambda step: episode.qpos)
    rollout = rollout_of(workcell, still, index)
    ramp, ripple, frequency, phase = np.ravel(episode.speed_profile[1:5])
    speed = speed_of(rollout.time, 0.2, ramp, ripple, frequency / (2 * np.pi), phase)
    travel = np.outer(cumulative_trapezoid(speed, rollout.time, initial=0), [0, 1, 0])
    assert not speed[len(speed) // 2 :].any()
    np.testing.assert_allclose(rollout.seat[::20], episode.target_pos + travel[::20], atol=2e-6)
    np.testing.assert_allclose([told[3][1] for told in still.told], speed[:-1:20], atol=1e-9)


def test_the_grasp_moves_the_scored_bottle_in_the_flanges_frame_and_is_not_told(factory):
    workcell = variant(factory, cycle=None, motion={"steps": 5}, robot={"start_noise_deg": 0})
    tips = []
    told = []
    for offset in ([0, 0, 0], [0.003, 0, 0]):
        still = Scripted(lambda step: workcell.home)
        tips.append(rollout_of(workcell, still, grasp_offset=offset).tip[0])
        told.append(np.hstack(still.told[0]))
    # At home, the flange's x axis is 55 degrees from the base's.
    heading = np.radians(55)
    expected = 0.003 * np.array([np.cos(heading), np.sin(heading), 0])
    np.testing.assert_allclose(tips[1] - tips[0], expected, atol=1e-8)
    np.testing.assert_array_equal(*told)


def test_the_moving_socket_resists_as_a_fixed_one_does(workcell, scene):
    seat = np.array([-0.6, -0.133, 0.17])
    rollout = simulate(
        workcell,
        scene,
        Misled(2, 0, 0),
        Episode(workcell.home, seat, np.zeros(3)),
        sample_disturbances(workcell, 0, 0),
    )
    spec = scene_spec(workcell)
    for joint in spec.body("socket").joints:
        spec.delete(joint)
    model = spec.compile()
    data = mujoco.MjData(model)
    forces = []
    data.qpos = workcell.home
    for data.ctrl in np.repeat(rollout.torque, 20, axis=0):
        mujoco.mj_step(model, data)
        total = np.zeros(3)
        force = np.zeros(6)
        for index, contact in enumerate(data.contact):
            mujoco.mj_contactForce(model, data, index, force)
            sign = 1 if model.geom(contact.geom[0]).name == "bottle" else -1
            total += sign * force[:3] @ contact.frame.reshape(3, 3)
        forces.append(np.linalg.norm(total))
    assert rollout.socket_force.max() == pytest.approx(max(forces), rel=1e-3)


def test_jerk_of_a_known_motion(workcell, scene):
    rollout = simulate(
        workcell,
        scene,
        Constant(0, 0, 0, 0, 0, 0),
        sample_episodes(workcell, 1, 0).pick(0),
        sample_disturbances(workcell, 0, 0),
    )
    cubic = rollout._replace(qvel=np.outer(rollout.time**2 / 2, np.full(6, 7.0)))
    assert episode_metrics(workcell, cubic).jerk_rad_s3 == pytest.approx(7)
