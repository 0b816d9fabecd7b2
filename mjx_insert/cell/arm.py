"""What the rest of the package needs to know of an arm, read from its compiled MuJoCo model."""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import mujoco
import numpy as np
from jaxtyping import Float, Int

from mjx_insert.cell.scene import arm_spec
from mjx_insert.cell.schema import Cell
from mjx_insert.kinematics import Chain


class Capsules(NamedTuple):
    """The shapes that collide. A cylinder counts as the capsule around it."""

    names: tuple[str, ...]
    link: Int[np.ndarray, " shapes"]
    """The joint frame that carries each: 0 is the fixed base, 1 the first joint."""
    ends: Float[np.ndarray, "shapes 4 2"]
    """Both ends of each axis in that frame, as homogeneous columns."""
    radius: Float[np.ndarray, " shapes"]

    @property
    def pairs(self) -> Int[np.ndarray, "pairs 2"]:
        """The shapes that can strike each other. As in MuJoCo, neighbouring links cannot."""
        every = itertools.combinations(range(len(self.names)), 2)
        return np.array([(a, b) for a, b in every if abs(self.link[a] - self.link[b]) > 1])


@dataclass(frozen=True, eq=False)
class Arm:
    """A robot with its tool, in SI units."""

    model: mujoco.MjModel
    joint_names: tuple[str, ...]
    joint_range: Float[np.ndarray, "joints 2"]
    speed_limit: Float[np.ndarray, " joints"]
    torque_limit: Float[np.ndarray, " joints"]
    payload_limit: float
    chain: Chain
    capsules: Capsules


def load_arm(cell: Cell) -> Arm:
    """Compiles the cell's robot and tool."""
    model = arm_spec(cell).compile()
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    frames = np.array([np.eye(4), *map(_frame_along, data.xanchor, data.xaxis)])
    return Arm(
        model=model,
        joint_names=tuple(model.joint(index).name for index in range(model.njnt)),
        joint_range=model.jnt_range.copy(),
        speed_limit=model.numeric("speed_limit").data.copy(),
        torque_limit=model.actuator_ctrlrange[:, 1].copy(),
        payload_limit=float(model.numeric("payload_limit").data[0]),
        chain=_chain(data, frames),
        capsules=_capsules(model, data, frames),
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


def _capsules(
    model: mujoco.MjModel, data: mujoco.MjData, frames: Float[np.ndarray, "links 4 4"]
) -> Capsules:
    geoms = np.flatnonzero(model.geom_contype)
    link = model.body_jntadr[model.body_weldid[model.geom_bodyid[geoms]]] + 1
    half_axis = data.geom_xmat[geoms, 2::3] * model.geom_size[geoms, 1:2]
    ends = np.ones((len(geoms), 4, 2))
    ends[:, :3] = data.geom_xpos[geoms, :, None] + half_axis[..., None] * [-1, 1]
    return Capsules(
        names=tuple(model.geom(geom).name for geom in geoms),
        link=link,
        ends=np.linalg.solve(frames[link], ends).round(14),
        radius=model.geom_size[geoms, 0].copy(),
    )
