"""Inverse kinematics, for checking a cell's reach and for scaling the controller's inputs."""

import numpy as np
from jaxtyping import Float

from mjx_insert.geometry.kinematics import (
    Chain,
    Joints,
    cross,
    forward_kinematics,
    joint_axes,
    point_jacobian,
    tool_heading,
    yaw_error,
)
from mjx_insert.robot.arm import Arm

_DOWN = np.array([0.0, 0.0, -1.0])

_TILT_WEIGHT = 0.3
"""Position error that counts as much as a radian of tilt, in metres."""
_TOLERANCE = 1e-6
"""Largest weighted error of a solution, in metres."""
_GUESSES = 24
"""Number of initial guesses for each seat."""
_ITERATIONS = 80
"""Number of Levenberg-Marquardt steps from each guess."""

_FOLLOWING_ITERATIONS = 8
"""Largest number of Newton steps from one waypoint to the next."""
_FOLLOWING_TOLERANCE = 1e-5
"""Largest weighted error at a waypoint, in metres."""

_CACHE_SIZE = 64
_cache: dict[bytes, np.ndarray] = {}


def solve_upright_ik(arm: Arm, home: Joints, seats: Float[np.ndarray, "seats 3"]) -> Joints:
    """Return, for each seat, the joint angles that hold the bottle upright on it.

    Args:
        arm: The arm with its tool.
        home: Joint angles in radians. Of several solutions, the one that the arm reaches soonest
            from `home` at its speed limits is returned.
        seats: Positions for the bottle's base in the cell frame, in metres.

    Returns:
        A row of angles in radians for each seat. It is NaN if no solution is within the ranges.
    """
    distinct, inverse = np.unique(seats, axis=0, return_inverse=True)
    # Solving is most of the work of building a cell, and the same seats are asked for many times.
    inputs = (*arm.chain, arm.joint_range, arm.speed_limit, home, distinct)
    key = b"".join(array.tobytes() for array in inputs)
    if key not in _cache:
        if len(_cache) > _CACHE_SIZE:
            _cache.clear()
        _cache[key] = _solve(arm, home, distinct)
    return _cache[key][inverse]


def upright_branches(arm: Arm, tip: Float[np.ndarray, "3"]) -> Float[np.ndarray, "poses joints"]:
    """Return poses in radians that hold the bottle upright at `tip`, in metres in the cell frame.

    They come from many guesses, so each branch of the kinematics appears, often more than once.
    Each angle is the nearest to the middle of its range, and the last joint is at that middle.
    """
    middle = arm.joint_range.mean(1)
    (poses,) = _solutions(arm, middle, tip[None], 4 * _GUESSES)
    poses[:, -1] = middle[-1]
    return poses[~np.isnan(poses).any(1)]


def follow_upright(
    arm: Arm, starts: Float[np.ndarray, "paths joints"], poses: Float[np.ndarray, "paths points 4"]
) -> Float[np.ndarray, "paths points joints"]:
    """Return the joint angles in radians with which an arm follows paths, with its tool upright.

    The angles are continuous along each path, whatever the joints' ranges. They are NaN from the
    first waypoint that the arm cannot reach from the one before.

    Args:
        arm: An arm of six joints or more.
        starts: Joint angles near the first waypoint of each path, in radians.
        poses: The tip's position in metres and its yaw in radians at each waypoint.
    """
    is_lost = np.isnan(starts).any(-1)
    qpos = np.nan_to_num(starts)
    waypoints = []
    for pose in poses.swapaxes(0, 1):
        for _ in range(_FOLLOWING_ITERATIONS):
            error, jacobian = _upright_error(arm, qpos, pose)
            is_off = abs(error).max(-1) > _FOLLOWING_TOLERANCE
            if not (is_off & ~is_lost).any():
                break
            qpos = qpos - _damped_step(jacobian, error, 0.01)
        is_lost = is_lost | is_off
        waypoints.append(np.where(is_lost[:, None], np.nan, qpos))
    return np.stack(waypoints, axis=1)


def singularity_margin(arm: Arm, qpos: Joints) -> Float[np.ndarray, "*batch"]:
    """Return the least motion of the tool for a radian of the joints, in metres.

    It is the smallest singular value of the Jacobian, and is zero at a singularity.
    """
    _, jacobian = _upright_error(arm, qpos, np.zeros(4))
    return np.linalg.svd(jacobian, compute_uv=False)[..., -1]


def jacobian_sign(arm: Arm, qpos: Joints) -> Float[np.ndarray, "*batch"]:
    """Return the sign of a six-joint arm's Jacobian determinant, which flips at a singularity."""
    _, jacobian = _upright_error(arm, qpos, np.zeros(4))
    return np.sign(np.linalg.det(jacobian))


def tip_jacobian(chain: Chain, qpos: Joints) -> Float[np.ndarray, "*batch joints 6"]:
    """Return the transposed Jacobian of the tip's position and of the tool's unit axis.

    Each joint has a row: three derivatives of position in m/rad, and then three of the axis in
    1/rad, in the cell frame.
    """
    _, jacobian = _tip_pose_and_jacobian(chain, qpos)
    return jacobian


def _tip_pose_and_jacobian(
    chain: Chain, qpos: Joints
) -> tuple[Float[np.ndarray, "*batch 6"], Float[np.ndarray, "*batch joints 6"]]:
    """Return the tip's position followed by the tool's axis, and the derivatives of both."""
    frames = forward_kinematics(chain, qpos)
    position, axis = np.moveaxis(frames[..., -1, :3, :] @ chain.tool, -1, 0)
    translation = point_jacobian(frames, position)
    rotation = cross(joint_axes(frames), axis[..., None, :])
    return np.concatenate([position, axis], -1), np.concatenate([translation, rotation], -1)


def _upright_error(
    arm: Arm, qpos: Joints, pose: Float[np.ndarray, "*batch 4"]
) -> tuple[Float[np.ndarray, "*batch 6"], Float[np.ndarray, "*batch joints 6"]]:
    """Return the tip's offset and rotation from an upright pose, weighted, and their Jacobian."""
    frames = forward_kinematics(arm.chain, qpos)
    position, axis = np.moveaxis(frames[..., -1, :3, :] @ arm.chain.tool, -1, 0)
    rotation = cross(_DOWN, axis)
    rotation[..., 2] = yaw_error(tool_heading(arm.heading, frames), pose[..., 3])
    error = np.concatenate([position - pose[..., :3], _TILT_WEIGHT * rotation], -1)
    jacobians = [point_jacobian(frames, position), _TILT_WEIGHT * joint_axes(frames)]
    return error, np.concatenate(jacobians, -1)


def _damped_step(jacobian: np.ndarray, error: np.ndarray, caution: float) -> Joints:
    """Return a Levenberg-Marquardt step, whose damping is `caution` times the squared error."""
    damping = 1e-8 + caution * (error**2).sum(-1)[..., None, None]
    hessian = jacobian @ jacobian.mT + damping * np.eye(jacobian.shape[-2])
    return np.linalg.solve(hessian, jacobian @ error[..., None])[..., 0]


def _solve(arm: Arm, home: Joints, seats: Float[np.ndarray, "seats 3"]) -> Joints:
    """Return the result of `solve_upright_ik`, without the cache."""
    qpos = _solutions(arm, home, seats, _GUESSES)
    travel_time = np.nan_to_num((abs(qpos - home) / arm.speed_limit).max(-1), nan=np.inf)
    return qpos[np.arange(len(seats)), travel_time.argmin(-1)]


def _solutions(
    arm: Arm, home: Joints, seats: Float[np.ndarray, "seats 3"], count: int
) -> Float[np.ndarray, "seats guesses joints"]:
    """Return the upright pose that each of `count` guesses around `home` leads to, or NaN."""
    # An arm has several ways to reach a point, and descent finds only the one that it starts near.
    guesses = home + np.random.default_rng(0).uniform(-np.pi, np.pi, (count, len(home)))
    guesses[0] = home
    guesses[:, -1] = home[-1]
    qpos, error = _descend(arm, guesses, seats)

    # Wrap each angle to within π of home, and then shift it by 2π if it is out of range.
    low, high = arm.joint_range.T
    qpos = home + (qpos - home + np.pi) % (2 * np.pi) - np.pi
    qpos += 2 * np.pi * ((qpos < low).astype(float) - (qpos > high))
    is_solved = (error < _TOLERANCE) & ((low <= qpos) & (qpos <= high)).all(-1)
    return np.where(is_solved[..., None], qpos, np.nan)


def _descend(
    arm: Arm, guesses: Float[np.ndarray, "guesses joints"], seats: Float[np.ndarray, "seats 3"]
) -> tuple[Float[np.ndarray, "seats guesses joints"], Float[np.ndarray, "seats guesses"]]:
    """Run Levenberg-Marquardt from each guess to each seat.

    Return the joint angles in radians, and each result's largest weighted error in metres.
    """
    # A joint that turns all the way round is wrapped afterwards. The others stop at their limits.
    low, high = arm.joint_range.T
    turns_fully = high - low >= 2 * np.pi - 1e-3
    lowest = np.where(turns_fully, -np.inf, low + 1e-6)
    highest = np.where(turns_fully, np.inf, high - 1e-6)

    targets = np.hstack([seats, np.broadcast_to(_DOWN, seats.shape)])[:, None]
    weights = np.repeat([1, _TILT_WEIGHT], 3)
    qpos = np.tile(guesses, (len(seats), 1, 1))
    for _ in range(_ITERATIONS):
        qpos = qpos.clip(lowest, highest)
        pose, jacobian = _tip_pose_and_jacobian(arm.chain, qpos)
        error = weights * (pose - targets)
        qpos -= _damped_step(weights * jacobian, error, 0.5)
    return qpos, abs(error).max(-1)
