"""Checks of collisions, bottle clearance and joint ranges for motions that the driver plans."""

import functools
import math

import mujoco
import numpy as np

from mjx_insert.cell.episodes import middle_yaw
from mjx_insert.cell.lane import highest_seat, jaw_size, zone_half_size
from mjx_insert.cell.scene.models import first_collision, geom_label, scene_qpos, scene_spec
from mjx_insert.cell.scene.neighbours import PARKED
from mjx_insert.cell.tray import tray_bounds
from mjx_insert.cell.workcell import Workcell
from mjx_insert.geometry.kinematics import forward_kinematics, tip_state
from mjx_insert.robot.tool import GRIPPER_RADIUS
from mjx_insert.ur.tool import tool_at

MARGIN = 0.01  # m, the least clearance between the tool and the bottles

_SLOT_HEIGHT = 0.003  # m above or below a slot, within which a bottle may be let go there


def socket_level(workcell: Workcell) -> float:
    """Return the cell frame's z, in m, below which the tip may be in a socket or on a bottle."""
    retreat = workcell.cycle.retreat if workcell.cycle else 0.0
    return highest_seat(workcell) + max(workcell.socket.depth, retreat)


def bottle_level(workcell: Workcell) -> float:
    """Return the cell frame's z, in m, above which the tip clears every socket and its bottle."""
    return max(socket_level(workcell), highest_seat(workcell) + workcell.bottle.height)


def tray_level(workcell: Workcell) -> float:
    """Return the cell frame's z, in m, above which the tip clears a full tray. -inf without one."""
    tray = workcell.tray
    if not tray:
        return -math.inf
    return float(tray.origin[2] + max(workcell.bottle.height, tray.depth))


def clear_level(workcell: Workcell) -> float:
    """Return the cell frame's z, in m, above which the tip clears the belt and the tray."""
    return max(bottle_level(workcell), tray_level(workcell))


def tool_clearance(workcell: Workcell, qpos: np.ndarray) -> np.ndarray:
    """Return how far the tool is from the bottles on the belt and in a full tray, in metres.

    The tool is taken to hold a bottle. `qpos` is one pose or rows of them, in radians.
    """
    gaps = lane_clearance(workcell, qpos, bottle_level(workcell))
    if workcell.tray:
        return np.minimum(gaps, tray_clearance(workcell, qpos, tray_level(workcell)))
    return gaps


def tray_clearance(workcell: Workcell, qpos: np.ndarray, level: float) -> np.ndarray:
    """Return how far the tool is above z = `level` or beside the tray, in metres.

    The result is negative among the tray's bottles. `qpos` is one pose or rows of them, in radians.
    """
    low, high = _plate(workcell)
    half_size = (high - low)[:2] / 2
    return _box_clearance(workcell, qpos, (low + high) / 2, np.eye(3)[:, :2], half_size, 0.0, level)


def slot_at(workcell: Workcell, qpos: np.ndarray) -> int | None:
    """Return the slot in whose pocket a held bottle would stand in this pose, or None."""
    tray = workcell.tray
    if not tray:
        return None
    offsets = tray.slots - tool_at(workcell, qpos).position
    is_inside = np.hypot(*offsets.T[:2]) <= tray.clearance
    slots = np.flatnonzero(is_inside & (abs(offsets[:, 2]) <= _SLOT_HEIGHT))
    return int(slots[0]) if len(slots) else None


def lane_clearance(workcell: Workcell, qpos: np.ndarray, level: float) -> np.ndarray:
    """Return how far the tool is above `level` or beside the sockets' lane, in metres.

    The lane is the pick-up zone, extended along the whole belt. The result is negative inside it.

    Args:
        workcell: The cell.
        qpos: The joint angles of one pose, or rows of them, in radians.
        level: The z of the lane's top in the cell frame, in metres.
    """
    socket = workcell.socket
    half_size = zone_half_size(workcell)
    if workcell.belt.velocities.any():
        half_size[0] = math.inf
    axes = workcell.belt.axes[:, :2]
    return _box_clearance(
        workcell, qpos, socket.position, axes, half_size, socket.outer_radius, level
    )


def _box_clearance(
    workcell: Workcell,
    qpos: np.ndarray,
    middle: np.ndarray,
    axes: np.ndarray,
    half_size: np.ndarray,
    rounding: float,
    level: float,
) -> np.ndarray:
    """Return how far the tool is above `level`, or beside a level rectangle, in metres.

    The rectangle lies along the columns of `axes`, and is widened by the radius `rounding`.
    """
    bottle = workcell.bottle
    chain = workcell.arm.chain
    tip = tip_state(chain, forward_kinematics(chain, qpos), 0 * qpos)
    tilt_sine = np.hypot(tip.axis[..., 0], tip.axis[..., 1])
    jaws = jaw_size(workcell).radius if workcell.cycle else bottle.radius
    radius = max(jaws, GRIPPER_RADIUS)
    # The flange of a tool that points up is lower than its tip.
    raised = workcell.gripper.length * np.maximum(tip.axis[..., 2], 0)
    above = tip.position[..., 2] - radius * tilt_sine - raised - level
    outside = np.maximum(abs((tip.position - middle) @ axes) - half_size, 0)
    beside = np.linalg.norm(outside, axis=-1) - rounding - radius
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


_plate = functools.lru_cache(maxsize=4)(tray_bounds)  # a withdrawal reads it in every tick


@functools.lru_cache(maxsize=4)
def _scene(workcell: Workcell) -> mujoco.MjModel:
    """Return the scene. The tool passes through a tray's bottles, which `tray_clearance` checks."""
    return scene_spec(workcell, ghost=bool(workcell.tray)).compile()
