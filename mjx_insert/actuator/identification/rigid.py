"""What rigid-body physics says of a measured motion, from C MuJoCo."""

from typing import Any, NamedTuple

import mujoco
import numpy as np
from jaxtyping import Float

from mjx_insert.actuator.model.drive import Drive
from mjx_insert.actuator.model.friction import Joints, friction_limit, warmth_factor


class Rigid(NamedTuple):
    """In SI units, for one frame or for rows of them."""

    qvel: Joints
    qacc: Joints
    load: Joints
    """The torque of gravity, springs and the arm's own motion."""
    needed: Joints
    """The torque that the links need for this motion, rotors apart."""
    jacobian: Float[np.ndarray, "*rows 3 joints"]
    """Of the flange's position."""


class Mechanics:
    """Works out `Rigid` for one robot. Its buffers make it quick, and unfit to share."""

    def __init__(self, robot: mujoco.MjModel, commanded: bool) -> None:
        self._robot, self._data, self._commanded = robot, mujoco.MjData(robot), commanded
        self._flange, self._springs = robot.site("flange").id, robot.jnt_stiffness.any()

    def frame(self, qpos: np.ndarray, qvel: np.ndarray, qacc: np.ndarray) -> Rigid:
        """One frame."""
        robot, data = self._robot, self._data
        data.qpos, data.qvel, data.qacc = qpos, qvel, qacc
        bias, needed, jacobian = np.zeros(len(qpos)), np.zeros(len(qpos)), np.zeros((3, len(qpos)))
        mujoco.mj_kinematics(robot, data)
        mujoco.mj_comPos(robot, data)
        mujoco.mj_comVel(robot, data)
        mujoco.mj_rne(robot, data, 0, bias)
        mujoco.mj_rne(robot, data, 1, needed)
        mujoco.mj_jacSite(robot, data, jacobian, None, self._flange)
        spring = robot.jnt_stiffness * (qpos - robot.qpos_spring) if self._springs else 0
        # A model for a cell is told no load, so that it needs nothing but commands and speeds.
        load = 0 * bias if self._commanded else -bias - spring
        return Rigid(qvel, qacc, load, needed + spring, jacobian)

    def rows(self, qpos: np.ndarray, qvel: np.ndarray) -> Rigid:
        """The frames of a segment. The acceleration looks back only, as a stream's must."""
        qacc = np.diff(qvel, axis=0, prepend=qvel[:1]) / self._robot.opt.timestep
        load, needed = np.zeros((2, *qpos.shape))
        jacobian = np.zeros((len(qpos), 3, qpos.shape[1]))
        for row, state in enumerate(zip(qpos, qvel, qacc, strict=True)):
            *_, load[row], needed[row], jacobian[row] = self.frame(*state)
        return Rigid(qvel, qacc, load, needed, jacobian)

    def least_inertia(self, poses: np.ndarray) -> np.ndarray:
        """The least inertia that each joint's links have in these poses, with the others free."""
        robot, data, most = self._robot, self._data, np.zeros(self._robot.nv)
        for data.qpos in poses:
            mujoco.mj_forward(robot, data)
            mujoco.mj_solveM(robot, data, inverse := np.eye(robot.nv), np.eye(robot.nv))
            most = np.maximum(most, inverse.diagonal())
        return np.maximum(1 / most - robot.dof_armature, 0)


def unexplained(
    drive: Drive, rigid: Rigid, signal: Joints, grip: Any = None, temperature: Joints | None = None
) -> Joints:
    """The torque from outside, if the drive were right. `Drive.friction` needs its `grip`."""
    if drive.friction is None:
        lost = drive.coulomb * direction(rigid.qvel) + drive.viscous * rigid.qvel
    else:
        dry = grip * friction_limit(drive.friction, drive.coulomb, rigid.needed, rigid.qvel)
        lost = warmth_factor(drive.friction, temperature) * (dry + drive.viscous * rigid.qvel)
    return rigid.needed + drive.armature * rigid.qacc + lost - drive.gain * signal - drive.bias


def direction(qvel: Joints) -> Joints:
    """The sign of a speed that noise does not flip."""
    return np.tanh(qvel / 0.02)
