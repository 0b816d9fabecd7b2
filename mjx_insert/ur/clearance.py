"""Checks of collisions, bottle clearance and joint ranges for motions that the driver plans."""

import functools
import math

import mujoco
import numpy as np

from mjx_insert.cell.episodes import middle_yaw
from mjx_insert.cell.lane import highest_seat, jaw_size, zone_half_size
from mjx_insert.cell.scene.models import first_collision, geom_label, scene_qpos, scene_spec
from mjx_insert.cell.scene.neighbours import PARKED
from mjx_insert.cell.workcell import Workcell
from mjx_insert.geometry.kinematics import forward_kinematics, tip_state
from mjx_insert.robot.tool import GRIPPER_RADIUS

MARGIN = 0.01  # m, the least clearance between the tool and the bottles


def socket_level(workcell: Workcell) -> float:
    """Return the cell frame's z, in m, below which the tip may be in a socket or on a bottle."""
    retreat = workcell.cycle.retreat if workcell.cycle else 0.0
    return highest_seat(workcell) + max(workcell.socket.depth, retreat)


def bottle_level(workcell: Workcell) -> float:
    """Return the cell frame's z, in m, above which the tip clears every socket and its bottle."""
    return max(socket_level(workcell), highest_seat(workcell) + workcell.bottle.height)


def lane_clearance(workcell: Workcell, qpos: np.ndarray, level: float) -> np.ndarray:
    """Return how far the tool is above `level` or beside the sockets' lane, in metres.

    The lane is the pick-up zone, extended along the whole belt. The result is negative inside it.

    Args:
        workcell: The cell.
        qpos: The joint angles of one pose, or rows of them, in radians.
        level: The z of the lane's top in the cell frame, in metres.
    """
    socket = workcell.socket
    bottle = workcell.bottle
    chain = workcell.arm.chain
    tip = tip_state(chain, forward_kinematics(chain, qpos), 0 * qpos)
    tilt_sine = np.hypot(tip.axis[..., 0], tip.axis[..., 1])
    jaws = jaw_size(workcell).radius if workcell.cycle else bottle.radius
    radius = max(jaws, GRIPPER_RADIUS)
    # The flange of a tool that points up is lower than its tip.
    raised = workcell.gripper.length * np.maximum(tip.axis[..., 2], 0)
    above = tip.position[..., 2] - radius * tilt_sine - raised - level
    axes = workcell.belt.axes[:, :2]
    half_size = zone_half_size(workcell)
    if workcell.belt.velocities.any():
        half_size[0] = math.inf
    outside = np.maximum(abs((tip.position - socket.position) @ axes) - half_size, 0)
    beside = np.linalg.norm(outside, axis=-1) - socket.outer_radius - radius
    return np.maximum(above, beside - workcell.gripper.length * tilt_sine)


def find_collision(workcell: Workcell, poses: np.ndarray) -> str | None:
    """Describe the first collision in rows of joint angles, or return None. Sockets are ignored."""
    yaw = np.array(middle_yaw(workcell)) if workcell.socket.yaw else None
    rows = scene_qpos(poses, np.broadcast_to(PARKED, (len(poses), 3)), yaw)
    geoms = first_collision(_scene(workcell), rows)
    if not geoms:
        return None
    first, second = (geom_label(workcell, geom) for geom in geoms)
    return f"the {first} would collide with the {second}"


def exceeds_joint_range(workcell: Workcell, poses: np.ndarray) -> bool:
    """Return whether any of these poses has a joint outside its range."""
    low, high = workcell.arm.joint_range.T
    return bool((poses < low).any() or (poses > high).any())


@functools.lru_cache(maxsize=4)
def _scene(workcell: Workcell) -> mujoco.MjModel:
    return scene_spec(workcell).compile()
