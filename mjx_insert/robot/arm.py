"""An arm's kinematic chain, limits, weights and collision capsules, from its compiled model."""

import math
from dataclasses import dataclass

import mujoco
import numpy as np
from jaxtyping import Float

from mjx_insert.errors import CellError
from mjx_insert.geometry.kinematics import Chain
from mjx_insert.robot.capsules import Capsules, allow_overlaps, fit_capsules
from mjx_insert.robot.description import BUILT_IN_ROBOTS, Robot
from mjx_insert.robot.mjcf import read_numeric
from mjx_insert.robot.poses import Pose, link_of_body, posed_data

UNLIMITED_RANGE = (-4 * math.pi, 4 * math.pi)
"""Range in radians that is given to a joint without limits."""


@dataclass(frozen=True, eq=False)
class Arm:
    """A robot with its tool, in SI units."""

    model: mujoco.MjModel
    """The compiled model of the arm, the gripper and the bottle, with rigid gears."""
    joint_names: tuple[str, ...]
    """Name of each joint, from the base outwards."""
    joint_range: Float[np.ndarray, "joints 2"]
    """Lowest and highest angle of each joint, in radians."""
    speed_limit: Float[np.ndarray, " joints"]
    """Speed limit of each joint, in rad/s."""
    torque_limit: Float[np.ndarray, " joints"]
    """Torque limit of each joint, in N m."""
    friction: Float[np.ndarray, " joints"]
    """The robot file's own Coulomb friction in N m, which the training model leaves out."""
    payload_limit: float
    """Rated payload in kg, or infinity if the robot file gives none."""
    chain: Chain
    """The kinematic chain from the cell frame to the bottle's base."""
    capsules: Capsules
    """The capsules that approximate the arm and its tool in the training loss."""
    heading: Float[np.ndarray, "3"]
    """The flange's x axis, in the last joint's frame."""
    weights: Float[np.ndarray, "joints 4"]
    """Each link's weight w in N and centre of mass in metres, as rows (w x, w y, w z, w).

    The centre of mass is in the frame of the link's joint.
    """


def make_arm(robot: Robot, model: mujoco.MjModel, home: Float[np.ndarray, " joints"]) -> Arm:
    """Return the arm that a model describes.

    Args:
        robot: The description from which the model was built.
        model: The compiled result of `arm_spec`.
        home: The home pose in radians. The capsules are fitted to the poses around it.

    Raises:
        CellError: If `home` does not have one angle for each joint.
    """
    if len(home) != model.njnt:
        raise CellError(
            f"robot.home_deg has {len(home)} angles, and the {robot.label} has {model.njnt} "
            "joints. Give one angle for each."
        )
    data = posed_data(model, np.zeros(model.njnt))
    frames = np.array([np.eye(4), *map(_frame_on_axis, data.xanchor, data.xaxis)])
    chain = _kinematic_chain(data, frames)
    joint_range = np.where(model.jnt_limited[:, None], model.jnt_range, UNLIMITED_RANGE)
    capsules = fit_capsules(model, data, frames)
    # A built-in arm's geoms are capsules already.
    if robot.model not in BUILT_IN_ROBOTS:
        capsules = allow_overlaps(capsules, model, chain, _poses_near(home, joint_range))
    payload = read_numeric(model, "payload_limit")
    flange_x_axis = data.site("tip").xmat[::3]
    return Arm(
        model=model,
        joint_names=tuple(model.joint(index).name for index in range(model.njnt)),
        joint_range=joint_range,
        speed_limit=model.numeric("speed_limit").data.copy(),
        torque_limit=model.actuator_ctrlrange[:, 1].copy(),
        friction=model.dof_frictionloss.copy(),
        payload_limit=payload[0] if payload else math.inf,
        chain=chain,
        capsules=capsules,
        heading=(flange_x_axis @ frames[-1, :3, :3]).round(14),
        weights=_link_weights(model, data, frames),
    )


def mass_matrix(arm: Arm, qpos: Float[np.ndarray, " joints"]) -> Float[np.ndarray, "joints joints"]:
    """Return the joint-space inertia in kg m², rotors included, at joint angles in radians."""
    data = mujoco.MjData(arm.model)
    data.qpos = qpos
    mujoco.mj_forward(arm.model, data)
    inertia = np.zeros((len(qpos), len(qpos)))
    for row, unit in zip(inertia, np.eye(len(qpos)), strict=True):
        mujoco.mj_mulM(arm.model, data, row, unit)
    return inertia


def _frame_on_axis(origin: np.ndarray, z_axis: np.ndarray) -> Pose:
    """Return a frame with this origin and z axis."""
    # Exact zeros keep the matrices sparse.
    z_axis = z_axis.round(14)
    x_axis = np.cross(np.eye(3)[np.argmin(abs(z_axis))], z_axis)
    x_axis /= np.linalg.norm(x_axis)
    frame = np.eye(4)
    frame[:3] = np.column_stack([x_axis, np.cross(z_axis, x_axis), z_axis, origin])
    return frame


def _kinematic_chain(data: mujoco.MjData, frames: Float[np.ndarray, "links 4 4"]) -> Chain:
    """Return the kinematic chain, given `data` and the base and joint `frames` at zero angles."""
    offsets = (np.linalg.inv(frames[:-1]) @ frames[1:]).round(14)
    quarter_turn = np.pad([[0.0, -1.0], [1.0, 0.0]], (0, 2))
    tip = data.site("tip")
    tool_axis = tip.xmat[2::3]
    tool = np.column_stack([np.append(tip.xpos, 1), np.append(tool_axis, 0)])
    return Chain(
        fixed=offsets * [0, 0, 1, 1],
        cosine=offsets * [1, 1, 0, 0],
        sine=offsets @ quarter_turn,
        tool=np.linalg.solve(frames[-1], tool).round(14),
    )


def _link_weights(
    model: mujoco.MjModel, data: mujoco.MjData, frames: Float[np.ndarray, "links 4 4"]
) -> Float[np.ndarray, "joints 4"]:
    """Return `Arm.weights`, given `data` and the base and joint `frames` in the same pose."""
    centers = np.c_[data.xipos, np.ones(model.nbody)]
    is_on_link = link_of_body(model) == np.arange(1, len(frames))[:, None]
    in_world = (is_on_link * model.body_mass * -model.opt.gravity[2]) @ centers
    return np.linalg.solve(frames[1:], in_world[..., None])[..., 0].round(12)


def _poses_near(home: np.ndarray, joint_range: np.ndarray) -> Float[np.ndarray, "poses joints"]:
    """Return the home pose, followed by a fixed sample of poses within a radian of it."""
    offsets = np.random.default_rng(0).uniform(-1, 1, (300, len(home)))
    return np.vstack([home, np.clip(home + offsets, *joint_range.T)])
