"""Inverse dynamics of a measured motion from C MuJoCo, and a drive model's residual torque."""

from typing import NamedTuple

import mujoco
import numpy as np
from jaxtyping import Float

from mjx_insert.actuator.model.drive import Drive
from mjx_insert.actuator.model.friction import friction_limit, temperature_factor

MOVING_SPEED = 0.02
"""Joint speed in rad/s below which noise may flip the velocity's sign, and static friction may be
holding the joint."""

type JointRows = Float[np.ndarray, "*rows joints"]
"""A value for each joint, in one frame or in rows of frames."""


class InverseDynamics(NamedTuple):
    """The rigid-body terms of one frame, or of rows of frames."""

    qvel: JointRows
    """Speed of each joint, in rad/s."""
    qacc: JointRows
    """Acceleration of each joint, in rad/s^2."""
    load: JointRows
    """Torque that gravity, springs and Coriolis and centrifugal forces put on each joint, in
    N m."""
    link_torque: JointRows
    """Inverse dynamics torque of the links and any springs, without rotor inertia, in N m."""
    jacobian: Float[np.ndarray, "*rows 3 joints"]
    """Jacobian of the flange's position in the base frame, in m/rad."""

    def joint_torques(self, forces: Float[np.ndarray, "rows 3"]) -> JointRows:
        """Return the joint torques in N m of a flange force in N per row. NaN counts as zero."""
        return np.einsum("ra,raj->rj", np.nan_to_num(forces), self.jacobian)


class RigidArm:
    """The rigid-body dynamics of one robot. It reuses a buffer, so threads cannot share it."""

    def __init__(self, robot: mujoco.MjModel, report_load: bool = True) -> None:
        """Wrap a robot that has a site "flange".

        If `report_load` is false, `InverseDynamics.load` is zero. A model of torque commands is
        trained without the load, so that simulating it in a cell needs only commands and
        velocities.
        """
        self._robot = robot
        self._data = mujoco.MjData(robot)
        self._report_load = report_load
        self._flange = robot.site("flange").id
        self._has_springs = robot.jnt_stiffness.any()

    def frame(self, qpos: np.ndarray, qvel: np.ndarray, qacc: np.ndarray) -> InverseDynamics:
        """Return the inverse dynamics of one frame, given in rad, rad/s and rad/s^2."""
        robot = self._robot
        data = self._data
        data.qpos = qpos
        data.qvel = qvel
        data.qacc = qacc
        bias = np.zeros(len(qpos))
        link_torque = np.zeros(len(qpos))
        jacobian = np.zeros((3, len(qpos)))
        mujoco.mj_kinematics(robot, data)
        mujoco.mj_comPos(robot, data)
        mujoco.mj_comVel(robot, data)
        mujoco.mj_rne(robot, data, 0, bias)
        mujoco.mj_rne(robot, data, 1, link_torque)
        mujoco.mj_jacSite(robot, data, jacobian, None, self._flange)
        spring = robot.jnt_stiffness * (qpos - robot.qpos_spring) if self._has_springs else 0
        load = -bias - spring if self._report_load else 0 * bias
        return InverseDynamics(qvel, qacc, load, link_torque + spring, jacobian)

    def trajectory(self, qpos: np.ndarray, qvel: np.ndarray) -> InverseDynamics:
        """Return the inverse dynamics of (frames, joints) arrays, sampled at the robot's step."""
        # The acceleration is a backward difference, to match `Stream`, which must be causal.
        qacc = np.diff(qvel, axis=0, prepend=qvel[:1]) / self._robot.opt.timestep
        frames, joints = qpos.shape
        load = np.zeros((frames, joints))
        link_torque = np.zeros((frames, joints))
        jacobian = np.zeros((frames, 3, joints))
        for row in range(frames):
            frame = self.frame(qpos[row], qvel[row], qacc[row])
            load[row] = frame.load
            link_torque[row] = frame.link_torque
            jacobian[row] = frame.jacobian
        return InverseDynamics(qvel, qacc, load, link_torque, jacobian)

    def least_inertia(self, poses: np.ndarray) -> np.ndarray:
        """Return each joint's smallest effective link inertia over the poses, in kg m^2.

        The other joints are free to move, and the joint's own rotor inertia is subtracted.
        """
        robot = self._robot
        largest_inverse = np.zeros(robot.nv)
        for pose in poses:
            self._data.qpos = pose
            mujoco.mj_forward(robot, self._data)
            inverse_mass = np.eye(robot.nv)
            mujoco.mj_solveM(robot, self._data, inverse_mass, np.eye(robot.nv))
            largest_inverse = np.maximum(largest_inverse, inverse_mass.diagonal())
        return np.maximum(1 / largest_inverse - robot.dof_armature, 0)


def residual_torque(
    drive: Drive,
    dynamics: InverseDynamics,
    signal: JointRows,
    friction_state: JointRows | None = None,
    temperature: JointRows | None = None,
) -> JointRows:
    """Return the joint torque in N m that the motion needs beyond what the drive model gives.

    If the drive model is exact, this residual is the external torque. A drive with the full
    friction law needs `friction_state`, and may take a `temperature` in degrees Celsius.
    """
    qvel = dynamics.qvel
    if drive.friction is None:
        losses = drive.coulomb * smooth_sign(qvel) + drive.viscous * qvel
    else:
        limit = friction_limit(drive.friction, drive.coulomb, dynamics.link_torque, qvel)
        losses = friction_state * limit + drive.viscous * qvel
        losses = temperature_factor(drive.friction, temperature) * losses
    required = dynamics.link_torque + drive.armature * dynamics.qacc + losses
    return required - drive.gain * signal - drive.bias


def smooth_sign(qvel: JointRows) -> JointRows:
    """Return the sign of each speed, smoothed so that noise does not flip it."""
    return np.tanh(qvel / MOVING_SPEED)
