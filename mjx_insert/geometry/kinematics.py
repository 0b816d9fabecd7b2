"""Forward kinematics, the point Jacobian and the gravity torque of a serial arm.

The deployed controller runs this code on NumPy arrays, training runs it on JAX arrays, and the
exporters trace it. So it imports neither JAX nor MuJoCo, and takes its functions from the namespace
of its arguments. The kinematics of a general MuJoCo tree are in `physics.common.kinematics`.
"""

from __future__ import annotations

import functools
import itertools
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float

if TYPE_CHECKING:
    import jax

_CROSS = np.cross(np.eye(3)[:, None], np.eye(3)).reshape(9, 3)
"""The matrix that takes the nine products of two vectors' components to their cross product."""

_MAX_PERIODS = 12
"""The largest number of periods by which `unwrap_angle` moves an angle."""

# `Joints` and `Frames` may be arrays of NumPy, JAX or an exporter's tracer, which share no static
# type.
Joints = Float[Any, "*batch joints"]
"""One value for each joint, such as its angle in rad or its speed in rad/s."""
Frames = Float[Any, "*batch joints 4 4"]
"""The pose of each joint's frame in the cell frame, as a homogeneous transform in metres.

The cell frame is the arm's base frame, rotated about its x axis so that z points up. The two differ
only for a wall or ceiling mount.
"""


class Chain[A: (np.ndarray, jax.Array)](NamedTuple):
    """A serial chain of revolute joints, each of which rotates about its own z axis.

    The homogeneous transform of frame `i` relative to frame `i - 1` is `fixed[i] + cosine[i]
    cos(q[i]) + sine[i] sin(q[i])`.
    """

    fixed: Float[A, "joints 4 4"]
    cosine: Float[A, "joints 4 4"]
    sine: Float[A, "joints 4 4"]
    tool: Float[A, "4 2"]
    """The tip in metres and the tool's axis, in the last frame, as homogeneous columns."""


class Tip[A: (np.ndarray, jax.Array)](NamedTuple):
    """The pose and velocity of the centre of the bottle's base, in the cell frame and SI units."""

    position: Float[A, "*batch 3"]
    axis: Float[A, "*batch 3"]
    """The unit vector from the flange to the tip: (0, 0, -1) when the bottle is upright."""
    velocity: Float[A, "*batch 3"]
    angular_velocity: Float[A, "*batch 3"]


def array_namespace(array: np.ndarray | np.floating | jax.Array) -> ModuleType:
    """Return the module whose functions take this array, such as `numpy` or `jax.numpy`."""
    # Asking a NumPy array for its namespace costs as much as an operation on it.
    return np if type(array) is np.ndarray else array.__array_namespace__()


def matmul[A: (np.ndarray, jax.Array)](
    a: Float[A, "*batch i j"], b: Float[np.ndarray | jax.Array, "*batch j k"]
) -> Float[A, "*batch i k"]:
    """Return the product of small matrices, by the quickest route for their kind of array.

    On a CPU, XLA is five times slower with `@` on batches of tiny matrices.
    """
    if isinstance(a, np.ndarray):
        # `dot` has less overhead than `@`.
        return a.dot(b) if a.ndim == b.ndim == 2 and array_namespace(b) is np else a @ b
    if isinstance(b, np.ndarray):
        # The batch shares a constant, which makes one large product.
        return array_namespace(a).matmul(a, b, precision="highest")
    return (a[..., None] * b[..., None, :, :]).sum(-2)


def cross[A: (np.ndarray, jax.Array)](
    a: Float[A, "*batch 3"], b: Float[A, "*batch 3"]
) -> Float[A, "*batch 3"]:
    """Return the cross products along the last axis, broadcasting the other axes."""
    xp = array_namespace(b if isinstance(a, np.ndarray) else a)
    if xp is not np:
        return xp.cross(a, b)
    # On a few vectors, `np.cross` takes several times as long.
    products = a[..., :, None] * b[..., None, :]
    return products.reshape(*products.shape[:-2], 9) @ _CROSS


def forward_kinematics(chain: Chain, qpos: Joints) -> Frames:
    """Return each joint's 4 x 4 pose in the cell frame, for joint angles in radians."""
    xp = array_namespace(qpos)
    angle = qpos[..., None, None]
    local = chain.fixed + chain.cosine * xp.cos(angle) + chain.sine * xp.sin(angle)
    if isinstance(local, np.ndarray) and local.ndim == 3:
        # A controller's call takes mostly NumPy overhead, and this route has the least.
        return np.array(list(itertools.accumulate(local, np.ndarray.dot)))
    frames = [local[..., :1, :, :]]
    for joint in range(1, qpos.shape[-1]):
        frames.append(matmul(frames[-1], local[..., joint : joint + 1, :, :]))
    return xp.concatenate(frames, axis=-3)


def hinge_jacobian[A: (np.ndarray, jax.Array)](
    axes: Float[A, "*batch joints 3"],
    anchors: Float[A, "*batch joints 3"],
    points: Float[A, "*batch 3"],
) -> Float[A, "*batch joints 3"]:
    """Return the velocity of each point for 1 rad/s about each unit axis, in m/s.

    Every point Jacobian in the package, of a serial arm or of a tree, is built on this function.
    """
    return cross(axes, points[..., None, :] - anchors)


def point_jacobian[A: (np.ndarray, jax.Array)](
    frames: Frames, points: Float[A, "*batch 3"]
) -> Float[A, "*batch joints 3"]:
    """Return the velocity of points of the last link for 1 rad/s of each joint, in m/s.

    The points are in the cell frame. The angular Jacobian is `joint_axes(frames)`.
    """
    return hinge_jacobian(joint_axes(frames), frames[..., :3, 3], points)


def joint_axes[A: (np.ndarray, jax.Array)](
    frames: Float[A, "*batch joints 4 4"],
) -> Float[A, "*batch joints 3"]:
    """Return the unit axis of each joint in the cell frame."""
    return frames[..., :3, 2]


def tip_state(chain: Chain, frames: Frames, qvel: Joints) -> Tip:
    """Return the tip's pose and velocity, from `forward_kinematics` and joint speeds in rad/s."""
    tool = matmul(frames[..., -1, :3, :], chain.tool)
    position = tool[..., 0]
    axis = tool[..., 1]
    spins = joint_axes(frames) * qvel[..., None]
    levers = position[..., None, :] - frames[..., :3, 3]
    # This is `qvel @ point_jacobian`. Summing over the joints first needs just one cross product,
    # where `np.cross` would take a fifth of the time that a controller's call may last.
    moments = matmul(spins.swapaxes(-1, -2), levers).reshape(*spins.shape[:-2], 1, 9)
    velocity = matmul(moments, _CROSS)[..., 0, :]
    return Tip(position, axis, velocity, angular_velocity=spins.sum(-2))


def flange_velocity[A: (np.ndarray, jax.Array)](
    tip: Tip[A], tool_length: float
) -> Float[A, "*batch 3"]:
    """Return the flange's velocity in m/s, given its distance from the tip in metres."""
    return tip.velocity - tool_length * cross(tip.angular_velocity, tip.axis)


def tool_heading[A: (np.ndarray, jax.Array)](
    heading: Float[np.ndarray, "3"], frames: Float[A, "*batch joints 4 4"]
) -> Float[A, "*batch 2"]:
    """Return the horizontal (x, y) components of the flange's x axis, in the cell frame.

    `heading` is the flange's x axis in the last joint's frame.
    """
    return (frames[..., -1, :2, :3] * heading).sum(-1)


def yaw_error[A: (np.ndarray, jax.Array)](
    heading: Float[A, "*batch 2"], yaw: float | np.ndarray | jax.Array
) -> Float[A, "*batch"]:
    """Return the yaw error 2 sin(a / 2), where a is the angle about z from `yaw` to `heading`.

    `heading` is the result of `tool_heading`, and `yaw` is in radians. For a small angle, the
    result is that angle in radians.
    """
    xp = array_namespace(heading)
    # `[()]` turns a NumPy array without axes into a scalar, which is quicker.
    x = heading[..., 0][()]
    y = heading[..., 1][()]
    cosine = xp.cos(yaw)
    sine = xp.sin(yaw)
    return (y * cosine - x * sine) * xp.sqrt(2 / (1.0001 + x * cosine + y * sine))


def unwrap_angle(angle: Joints, near: Joints, period: Joints) -> Joints:
    """Return the angle, moved by up to 12 periods to lie nearest to `near`, all in radians."""
    # The periods are counted by comparisons, because generated C cannot round.
    difference = (angle - near)[..., None]
    # This array is rebuilt on each call, since JAX would keep its float32 copy of a global one
    # after a switch to float64.
    edges = (np.arange(_MAX_PERIODS) + 0.5) * period
    periods = (difference > edges).astype(angle.dtype) - (difference < -edges).astype(angle.dtype)
    return angle - period * periods.sum(-1)


def gravity_torque(weights: Float[np.ndarray, "joints 4"], frames: Frames) -> Joints:
    """Return the joint torques that hold the arm up against gravity, in N m.

    Args:
        weights: Each link's centre of mass in its own frame, as a homogeneous point, times its
            weight in N.
        frames: The result of `forward_kinematics`.
    """
    carried = _carried_links(len(weights))
    moments = (frames[..., :2, :] * weights[:, None, :]).sum(-1)
    about_origin = (carried[:, :, None] * moments[..., None, :, :]).sum(-2)
    about_joint = about_origin - frames[..., :2, 3] * (carried @ weights[:, 3:])
    return frames[..., 0, 2] * about_joint[..., 1] - frames[..., 1, 2] * about_joint[..., 0]


@functools.cache
def _carried_links(joints: int) -> Float[np.ndarray, "joints links"]:
    """Return a matrix that is 1 where a joint carries a link, and 0 elsewhere."""
    return np.triu(np.ones((joints, joints)))
