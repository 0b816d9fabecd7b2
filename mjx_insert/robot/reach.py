"""Inverse kinematics, for checking a cell and for scaling the controller's inputs."""

import numpy as np
from jaxtyping import Float

from mjx_insert.geometry.kinematics import Chain, Joints, forward_kinematics
from mjx_insert.robot.arm import Arm

_DOWN = np.array([0.0, 0.0, -1.0])
_LEVER = 0.3  # m: how much a radian of tilt weighs against position
_KEPT = 64

_solved: dict[bytes, np.ndarray] = {}


def upright_poses(arm: Arm, home: Joints, seats: Float[np.ndarray, "seats 3"]) -> Joints:
    """For each seat, the pose soonest reached from `home` that holds the bottle upright on it.

    A row is NaN where no pose within the joint ranges does.
    """
    distinct, places = np.unique(seats, axis=0, return_inverse=True)
    given = *arm.chain, arm.joint_range, arm.speed_limit, home, distinct
    # A command makes its cell several times over, and this is most of that work.
    if (key := b"".join(each.tobytes() for each in given)) not in _solved:
        if len(_solved) > _KEPT:
            _solved.clear()
        _solved[key] = _solve(arm, home, distinct)
    return _solved[key][places]


def _solve(arm: Arm, home: Joints, seats: Float[np.ndarray, "seats 3"]) -> Joints:
    # An arm has several ways to reach a point, and descent finds only the one it starts near.
    guesses = home + np.random.default_rng(0).uniform(-np.pi, np.pi, (24, len(home)))
    guesses[0], guesses[:, -1] = home, home[-1]
    low, high = arm.joint_range.T
    # A joint that turns all the way round is wrapped at the end. The others stop at their limits.
    turns_round = high - low >= 2 * np.pi - 1e-3
    stops = np.where(turns_round, [[-np.inf], [np.inf]], [low + 1e-6, high - 1e-6])
    qpos = np.tile(guesses, (len(seats), 1, 1))
    for _ in range(80):
        qpos = qpos.clip(*stops)
        error, jacobian = _error_and_jacobian(arm.chain, qpos, seats[:, None])
        damping = 1e-8 + 0.5 * (error**2).sum(-1)[..., None, None]
        normal = jacobian @ jacobian.mT + damping * np.eye(len(home))
        qpos -= np.linalg.solve(normal, jacobian @ error[..., None])[..., 0]
    qpos = home + (qpos - home + np.pi) % (2 * np.pi) - np.pi
    qpos += 2 * np.pi * ((qpos < low).astype(float) - (qpos > high))
    solved = (abs(error).max(-1) < 1e-6) & ((low <= qpos) & (qpos <= high)).all(-1)
    time = np.where(solved, (abs(qpos - home) / arm.speed_limit).max(-1), np.inf)
    nearest = qpos[np.arange(len(seats)), time.argmin(-1)]
    return np.where(solved.any(-1)[:, None], nearest, np.nan)


def tip_jacobian(chain: Chain, qpos: Joints) -> Float[np.ndarray, "*batch joints 6"]:
    """How each joint moves the tip's position and the tool's axis."""
    return _tip_and_jacobian(chain, qpos)[2]


def _tip_and_jacobian(chain: Chain, qpos: np.ndarray) -> tuple[np.ndarray, ...]:
    frames = forward_kinematics(chain, qpos)
    position, axis = np.moveaxis(frames[..., -1, :3, :] @ chain.tool, -1, 0)
    hinges, levers = frames[..., :3, 2], position[..., None, :] - frames[..., :3, 3]
    turns = np.cross(hinges, levers), np.cross(hinges, axis[..., None, :])
    return position, axis, np.concatenate(turns, -1)


def _error_and_jacobian(chain: Chain, qpos: np.ndarray, seat: np.ndarray) -> tuple[np.ndarray, ...]:
    weights, (position, axis, jacobian) = np.repeat([1, _LEVER], 3), _tip_and_jacobian(chain, qpos)
    return weights * np.concatenate([position - seat, axis - _DOWN], -1), weights * jacobian
