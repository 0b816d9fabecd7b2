"""What the rest of the package needs to know of an arm, read from its compiled MuJoCo model."""

import math
from dataclasses import dataclass

import mujoco
import numpy as np
from jaxtyping import Float

from mjx_insert.errors import CellError
from mjx_insert.geometry.kinematics import Chain, forward_kinematics
from mjx_insert.robot.capsules import Capsules, make_capsules, tighten
from mjx_insert.robot.description import BUILT_IN_ROBOTS, Robot
from mjx_insert.robot.poses import link_of_body, posed

ENDLESS_RANGE = (-4 * math.pi, 4 * math.pi)  # for a joint that has none


@dataclass(frozen=True, eq=False)
class Arm:
    """A robot with its tool, in SI units."""

    model: mujoco.MjModel
    joint_names: tuple[str, ...]
    joint_range: Float[np.ndarray, "joints 2"]
    speed_limit: Float[np.ndarray, " joints"]
    torque_limit: Float[np.ndarray, " joints"]
    friction: Float[np.ndarray, " joints"]
    """The robot file's own Coulomb friction, which the training model leaves out."""
    payload_limit: float
    chain: Chain
    capsules: Capsules
    heading: Float[np.ndarray, "3"]
    """The flange's x axis, in the last joint's frame."""
    weights: Float[np.ndarray, "joints 4"]
    """Each link's weight in N, times its centre of mass as a homogeneous point of its frame."""


def make_arm(robot: Robot, model: mujoco.MjModel, home: Float[np.ndarray, " joints"]) -> Arm:
    """From a compiled `arm_spec`. Its capsules are fitted to the poses around `home`."""
    if len(home) != model.njnt:
        raise CellError(
            f"robot.home_deg has {len(home)} angles, and the {robot.label} has {model.njnt} "
            "joints. Give one angle for each."
        )
    data = posed(model, np.zeros(model.njnt))
    frames = np.array([np.eye(4), *map(_frame_along, data.xanchor, data.xaxis)])
    chain = _chain(data, frames)
    joint_range = np.where(model.jnt_limited[:, None], model.jnt_range, ENDLESS_RANGE)
    capsules, groups = make_capsules(model, data, frames)
    if robot.model not in BUILT_IN_ROBOTS:  # whose shapes are capsules already
        poses = _poses_near(home, joint_range)
        moving = forward_kinematics(chain, poses)
        capsules = tighten(capsules, groups, model, poses, np.insert(moving, 0, np.eye(4), axis=1))
    has_payload = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_NUMERIC, "payload_limit") >= 0
    return Arm(
        model=model,
        joint_names=tuple(model.joint(index).name for index in range(model.njnt)),
        joint_range=joint_range,
        speed_limit=model.numeric("speed_limit").data.copy(),
        torque_limit=model.actuator_ctrlrange[:, 1].copy(),
        friction=model.dof_frictionloss.copy(),
        payload_limit=float(model.numeric("payload_limit").data[0]) if has_payload else math.inf,
        chain=chain,
        capsules=capsules,
        heading=(data.site("tip").xmat[::3] @ frames[-1, :3, :3]).round(14),
        weights=_weights(model, data, frames),
    )


def mass_matrix(arm: Arm, qpos: Float[np.ndarray, " joints"]) -> Float[np.ndarray, "joints joints"]:
    """In kg m^2, rotors included."""
    data, mass = mujoco.MjData(arm.model), np.zeros((len(qpos), len(qpos)))
    data.qpos = qpos
    mujoco.mj_forward(arm.model, data)
    for column, unit in zip(mass, np.eye(len(qpos)), strict=True):
        mujoco.mj_mulM(arm.model, data, column, unit)
    return mass


def _frame_along(origin: np.ndarray, z_axis: np.ndarray) -> Float[np.ndarray, "4 4"]:
    z_axis = z_axis.round(14)  # exact zeros keep the matrices sparse
    x_axis = np.cross(np.eye(3)[np.argmin(abs(z_axis))], z_axis)
    x_axis /= np.linalg.norm(x_axis)
    frame = np.eye(4)
    frame[:3] = np.column_stack([x_axis, np.cross(z_axis, x_axis), z_axis, origin])
    return frame


def _chain(data: mujoco.MjData, frames: Float[np.ndarray, "links 4 4"]) -> Chain:
    offsets = (np.linalg.inv(frames[:-1]) @ frames[1:]).round(14)
    quarter_turn = np.pad([[0.0, -1.0], [1.0, 0.0]], (0, 2))
    tip = data.site("tip")
    tool = np.column_stack([[*tip.xpos, 1], [*tip.xmat[2::3], 0]])
    return Chain(
        fixed=offsets * [0, 0, 1, 1],
        cosine=offsets * [1, 1, 0, 0],
        sine=offsets @ quarter_turn,
        tool=np.linalg.solve(frames[-1], tool).round(14),
    )


def _weights(model: mujoco.MjModel, data: mujoco.MjData, frames: np.ndarray) -> np.ndarray:
    centers = np.c_[data.xipos, np.ones(model.nbody)]
    on_link = link_of_body(model) == np.arange(1, len(frames))[:, None]
    weights = on_link * model.body_mass * -model.opt.gravity[2] @ centers
    return np.linalg.solve(frames[1:], weights[..., None])[..., 0].round(12)


def _poses_near(home: np.ndarray, joint_range: np.ndarray) -> Float[np.ndarray, "poses joints"]:
    """Home, and poses within a radian of it."""
    turns = np.random.default_rng(0).uniform(-1, 1, (300, len(home)))
    return np.vstack([home, np.clip(home + turns, *joint_range.T)])
