"""A UR10e in C MuJoCo whose friction grows with its load and falls with its temperature."""

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from actuators.recordings import random_moves
from mjx_insert.actuator.robots import robot_xml, with_point_mass

STEP = 0.008  # s between frames
PHYSICS_STEP = 0.001  # s
HOME = np.radians([0, -70, 80, -100, -90, 0])
NM_PER_A = np.array([13.0, 13.0, 11.0, 8.0, 8.0, 8.0])
COULOMB = np.array([12.0, 12.0, 7.0, 2.0, 2.0, 2.0])  # N m
VISCOUS = 1.2 * COULOMB  # N m s/rad
ARMATURE = np.array([4.0, 4.0, 1.5, 0.3, 0.3, 0.3])  # kg m^2
LOAD_COEFFICIENT = 0.08  # friction for each N m through the gear
TEMPERATURE_COEFFICIENT = 0.015  # the fraction by which friction falls for each degree above 30 °C
PAYLOAD_CENTER = (0.0, 0.0, 0.1)  # m
CURRENT_NOISE = 0.03  # A
SPEED_NOISE = 1e-3  # rad/s


def record(
    frames: int, seed: int, payload: float = 0.0, celsius: float = 30.0, force: ArrayLike = 0.0
) -> dict[str, np.ndarray]:
    """Return the channels of one log of random moves, with a payload in kg.

    `force` acts on the flange, in N, and may have a row for each frame.
    """
    random = np.random.default_rng([seed, 11])
    robot = robot_xml("ur10e", [])
    if payload:
        robot = with_point_mass(robot, payload, PAYLOAD_CENTER)
    temperature_factor = np.exp(TEMPERATURE_COEFFICIENT * (30 - celsius))
    model = mujoco.MjModel.from_xml_string(robot)
    model.opt.timestep = PHYSICS_STEP
    model.dof_armature = ARMATURE
    model.dof_damping = temperature_factor * VISCOUS
    model.dof_solimp[:, :2] = 0.99
    model.dof_frictionloss = COULOMB
    model.jnt_limited = False
    data = mujoco.MjData(model)
    mujoco.mj_setConst(model, data)

    path = HOME + 0.7 * random_moves(random, STEP * np.arange(frames), 6, (1.0, 2.2))
    pushes = np.broadcast_to(np.asarray(force, float), (frames, 3))
    flange = model.site("flange")
    data.qpos = path[0]
    mujoco.mj_forward(model, data)
    link_torque = np.zeros(6)
    rows = []
    for goal, speed, push in zip(path, np.gradient(path, STEP, axis=0), pushes, strict=True):
        acceleration = 900 * (goal - data.qpos) + 60 * (speed - data.qvel)
        mujoco.mj_mulM(model, data, data.ctrl, acceleration)
        data.ctrl += data.qfrc_bias
        rows.append([data.qpos.copy(), data.qvel.copy(), data.ctrl / NM_PER_A])
        data.qfrc_applied = 0
        point = data.site_xpos[flange.id]
        mujoco.mj_applyFT(model, data, push, 0 * push, point, flange.bodyid[0], data.qfrc_applied)
        # The gear carries the links, and whatever pushes on them.
        mujoco.mj_rne(model, data, 1, link_torque)
        gear_load = abs(link_torque - data.qfrc_applied)
        model.dof_frictionloss = temperature_factor * (COULOMB + LOAD_COEFFICIENT * gear_load)
        mujoco.mj_step(model, data, round(STEP / PHYSICS_STEP))
    qpos, qvel, current = np.swapaxes(rows, 0, 1)
    return {
        "position": qpos,
        "velocity": random.normal(qvel, SPEED_NOISE),
        "effort": random.normal(current, CURRENT_NOISE),
        "temperature": np.full(qpos.shape, celsius),
    }
