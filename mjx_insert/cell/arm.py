"""What the rest of the package needs to know of an arm, read from its compiled MuJoCo model."""

import math
from dataclasses import dataclass

import mujoco
import numpy as np
from jaxtyping import Float

from mjx_insert.cell.capsules import Capsules, make_capsules, tighten
from mjx_insert.cell.poses import posed
from mjx_insert.cell.scene import arm_spec
from mjx_insert.cell.schema import BUILT_IN_ROBOTS, Cell
from mjx_insert.errors import CellError
from mjx_insert.kinematics import Chain, joint_frames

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


def load_arm(cell: Cell) -> Arm:
    """Compiles the cell's robot and tool."""
    model = arm_spec(cell).compile()
    if len(cell.home) != model.njnt:
        raise CellError(
            f"robot.home_deg has {len(cell.home)} angles, and the {cell.robot.label} has "
            f"{model.njnt} joints. Give one angle for each."
        )
    data = posed(model, np.zeros(model.njnt))
    frames = np.array([np.eye(4), *map(_frame_along, data.xanchor, data.xaxis)])
    chain = _chain(data, frames)
    joint_range = np.where(model.jnt_limited[:, None], model.jnt_range, ENDLESS_RANGE)
    capsules, groups = make_capsules(model, data, frames)
    if cell.robot.model not in BUILT_IN_ROBOTS:  # whose shapes are capsules already
        poses = _poses_near(cell.home, joint_range)
        moving = joint_frames(chain, poses)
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
    )


def peak_acceleration(arm: Arm, qpos: Float[np.ndarray, " joints"]) -> Float[np.ndarray, " joints"]:
    """How each joint accelerates from rest under its own full torque, in rad/s^2."""
    data = mujoco.MjData(arm.model)
    data.qpos = qpos
    mujoco.mj_forward(arm.model, data)
    accelerations = np.zeros((arm.model.nv, arm.model.nv))
    mujoco.mj_solveM(arm.model, data, accelerations, np.diag(arm.torque_limit))
    return accelerations.diagonal()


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


def _poses_near(
    home: Float[np.ndarray, " joints"], joint_range: Float[np.ndarray, "joints 2"]
) -> Float[np.ndarray, "poses joints"]:
    """Home, and poses within a radian of it."""
    turns = np.random.default_rng(0).uniform(-1, 1, (300, len(home)))
    return np.vstack([home, np.clip(home + turns, *joint_range.T)])
