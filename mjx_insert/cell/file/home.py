"""A home pose that a cell gives in millimetres, and the joint angles that it stands for.

The angles are found once, when the file is read. Whatever stores the cell stores only the angles.
"""

import math

import mujoco
import numpy as np

from mjx_insert.cell.file.schema import Cell
from mjx_insert.errors import CellError
from mjx_insert.geometry.kinematics import Joints, forward_kinematics, tip_state, tool_heading
from mjx_insert.robot.arm import Arm, make_arm
from mjx_insert.robot.description import MOUNTS, Bottle, Gripper, Robot
from mjx_insert.robot.inverse_kinematics import upright_branches
from mjx_insert.robot.poses import posed_data
from mjx_insert.robot.tool import arm_spec

_MOUNT_CLEARANCE = 0.06
"""Least distance of the elbow and the wrist from a wall or a ceiling, in metres."""
_SAME_HEIGHT = 0.01
"""Difference in the joints' mean height within which two poses are equally good, in metres."""
_SAME_PLACE = 0.0001
"""Distance in metres within which stored angles still put the tip at `robot.home_mm`."""


def home_angles(cell: Cell) -> tuple[float, ...]:
    """Return the joint angles in degrees that hold the tip upright at `robot.home_mm`.

    Of the poses without a collision, the result has its elbow and wrist highest. The flange has the
    yaw of the tray's bottles, or else the socket's middle yaw. The cell must carry its files.

    Raises:
        CellError: If the arm has no such pose.
    """
    robot = cell.robot
    assert robot.home_mm
    arm = _arm(cell)
    mount = MOUNTS[robot.mount]
    poses = upright_branches(arm, mount @ robot.home_mm / 1000)
    anchors = forward_kinematics(arm.chain, poses)[:, 2:, :3, 3]
    is_usable = np.array([not _collides(arm, pose) for pose in poses], dtype=bool)
    if robot.mount in ("wall", "ceiling"):
        is_usable &= (anchors @ mount[:, 2]).min(1) > _MOUNT_CLEARANCE
    if not is_usable.any():
        position = ", ".join(f"{value:g}" for value in robot.home_mm)
        cause = "collides with itself or its mount" if len(poses) else "cannot reach"
        raise CellError(
            f"robot.home_mm = [{position}]: with the bottle upright, the {robot.label} {cause} "
            "there. Move it above the tray or the pick-up zone."
        )
    heights = np.where(is_usable, anchors[..., 2].mean(1), -np.inf)
    highest = poses[heights > heights.max() - _SAME_HEIGHT]
    # A pose and its mirror image are equally high. The usual one has a positive elbow angle.
    pose = highest[highest[:, 2].argmax()]
    pose[-1] += _turn_to_yaw(cell, arm, pose)
    return tuple(np.degrees(pose).round(4).tolist())


def puts_tip_at_home(cell: Cell, angles_deg: tuple[float, ...]) -> bool:
    """Return whether joint angles in degrees put the tip of a cell's arm at its `robot.home_mm`."""
    if not cell.robot.home_mm or len(angles_deg) != len(cell.home):
        return False
    chain = _arm(cell).chain
    tip = tip_state(chain, forward_kinematics(chain, np.radians(angles_deg)), 0 * cell.home)
    return (
        math.dist(tip.position, MOUNTS[cell.robot.mount] @ cell.robot.home_mm / 1000) < _SAME_PLACE
    )


def _arm(cell: Cell) -> Arm:
    """Return the cell's arm with its tool, for its geometry alone."""
    table = cell.robot
    robot = Robot(
        table.model,
        table.calibration,
        table.flange,
        torque_limit=table.torque_limit_nm,
        mount=table.mount,
    )
    gripper = Gripper(cell.tool.mass_kg, 0.0, cell.tool.length_mm / 1000)
    bottle = Bottle(cell.bottle.mass_kg, cell.bottle.radius_mm / 1000, cell.bottle.height_mm / 1000)
    model = arm_spec(robot, gripper, bottle).compile()
    return make_arm(robot, model, np.zeros(model.njnt))


def _collides(arm: Arm, qpos: Joints) -> bool:
    data = posed_data(arm.model, qpos)
    mujoco.mj_collision(arm.model, data)
    return data.ncon > 0


def _turn_to_yaw(cell: Cell, arm: Arm, qpos: Joints) -> float:
    """Return the least turn of the last joint, in radians, that gives the flange its home yaw."""
    if cell.pick and (cell.pick.yaw_deg is not None or cell.bottle.size_mm):
        yaw_deg = cell.pick.yaw_deg or 0.0
    elif cell.yaw_range_deg and np.ptp(cell.yaw_range_deg) < 180:
        yaw_deg = sum(cell.yaw_range_deg) / 2
    else:
        return 0.0
    frames = forward_kinematics(arm.chain, qpos)
    x, y = tool_heading(arm.heading, frames)
    # Every bottle looks the same after half a turn.
    turn = math.remainder(math.radians(yaw_deg) - math.atan2(y, x), math.pi)
    return turn * np.sign(frames[-1, 2, 2])
