"""A UR10e in C MuJoCo whose friction grows with its load and falls with its warmth."""

import mujoco
import numpy as np

from actuators.recordings import wander
from mjx_insert.actuator.identification.tool import with_mass
from mjx_insert.actuator.robots import robot_xml

STEP, TICK = 0.008, 0.001
HOME = np.radians([0, -70, 80, -100, -90, 0])
NM_PER_A = np.array([13.0, 13.0, 11.0, 8.0, 8.0, 8.0])
COULOMB = np.array([12.0, 12.0, 7.0, 2.0, 2.0, 2.0])
VISCOUS, ROTOR = 1.2 * COULOMB, np.array([4.0, 4.0, 1.5, 0.3, 0.3, 0.3])
LOAD, WARMING = 0.08, 0.015  # of the torque through the gear, and for each degree above 30
PAYLOAD_CENTER = (0.0, 0.0, 0.1)
CURRENT_NOISE, SPEED_NOISE = 0.03, 1e-3


def record(
    frames: int, seed: int, payload: float = 0.0, celsius: float = 30.0, force: object = 0.0
) -> dict[str, np.ndarray]:
    """One log of random moves. `force` acts on the flange, and may have a row for each frame."""
    robot, random = robot_xml("ur10e", []), np.random.default_rng([seed, 11])
    model = mujoco.MjModel.from_xml_string(
        with_mass(robot, payload, PAYLOAD_CENTER) if payload else robot
    )
    model.opt.timestep, warmth = TICK, np.exp(WARMING * (30 - celsius))
    model.dof_armature, model.dof_damping, model.dof_solimp[:, :2] = ROTOR, warmth * VISCOUS, 0.99
    model.dof_frictionloss, model.jnt_limited = COULOMB, False
    mujoco.mj_setConst(model, data := mujoco.MjData(model))
    path = HOME + 0.7 * wander(random, STEP * np.arange(frames), 6, (1.0, 2.2))
    data.qpos, flange, rows = path[0], model.site("flange"), []
    mujoco.mj_forward(model, data)
    pushes = np.broadcast_to(np.asarray(force, float), (frames, 3))
    for goal, speed, push in zip(path, np.gradient(path, STEP, axis=0), pushes, strict=True):
        wanted, data.qfrc_applied = 900 * (goal - data.qpos) + 60 * (speed - data.qvel), 0
        mujoco.mj_mulM(model, data, data.ctrl, wanted)
        data.ctrl += data.qfrc_bias
        rows.append([data.qpos.copy(), data.qvel.copy(), data.ctrl / NM_PER_A])
        place = data.site_xpos[flange.id]
        mujoco.mj_applyFT(model, data, push, 0 * push, place, flange.bodyid[0], data.qfrc_applied)
        # The gear carries the links, and whatever pushes on them.
        mujoco.mj_rne(model, data, 1, links := np.zeros(6))
        model.dof_frictionloss = warmth * (COULOMB + LOAD * abs(links - data.qfrc_applied))
        mujoco.mj_step(model, data, round(STEP / TICK))
    qpos, qvel, current = np.swapaxes(rows, 0, 1)
    return {
        "position": qpos,
        "velocity": random.normal(qvel, SPEED_NOISE),
        "effort": random.normal(current, CURRENT_NOISE),
        "temperature": np.full(qpos.shape, celsius),
    }
