"""The control law of a cell with a tray, whose cycle is two transfers between stations.

Both transfers have one law. The joint targets follow a planned path from the origin to the
destination, either of which may move, and a network adds its own acceleration of the tip. Each
transfer has its own plan and weights. An untrained network adds nothing, so training starts from
the plan.

A pose here is the tip's position in metres and its yaw in radians, in the cell frame. A twist or an
acceleration is three linear components and then three angular ones.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.controller.config import AnyArray, PathPlan, PickConfig, PolicyConfig
from mjx_insert.controller.estimator import SeatEstimate
from mjx_insert.controller.features import Observation
from mjx_insert.controller.interfaces import JointReference, observe_arm
from mjx_insert.geometry.kinematics import (
    Frames,
    Joints,
    array_namespace,
    cross,
    forward_kinematics,
    hinge_jacobian,
    joint_axes,
    matmul,
    tip_state,
    tool_heading,
    yaw_error,
)

if TYPE_CHECKING:
    import jax

CLOCK_SLACK = 1e-4
"""The time in seconds by which a clock in float32 may fall short of the start of a transfer."""

_JACOBIAN_DAMPING = 0.003
_OUTPUT_SCALE = np.repeat([5.0, 10.0], 3)  # m/s² and rad/s² of the tip, for an output of 1
_POSE_TO_TWIST = np.eye(6)[[0, 1, 2, 5]]
_AXIS_TO_TILT = np.array([[0, 0, 0, 0, -1.0, 0], [0, 0, 0, 1.0, 0, 0], [0, 0, 0, 0, 0, 0]])
_LEVEL = np.array([1.0, 1.0, 0.0, 1.0])  # the parts of a pose that change in the crossing

# The magnitudes that are scaled to 1 in the network's inputs.
_COARSE_POSE = np.repeat([0.03, 0.1], 3)
_COARSE_TWIST = np.repeat([0.4, 1.0], 3)
_FINE_POSE = np.repeat([0.002, 0.007], 3)
_FINE_TWIST = np.repeat([0.05, 0.2], 3)
_JOURNEY = np.array([0.2, 0.2, 0.2, 0.4])
_PATH_SPEED = np.array([0.7, 0.7, 0.7, 1.5])
_PATH_ACCELERATION = np.array([7.0, 7.0, 7.0, 15.0])
_BELT_MOTION = np.array([0.15, 0.3, 0.01])  # its speed, its acceleration, and the speed's residual
_LATENCY_SCALE = 0.015  # s
_EVENT_SCALE = 0.08  # s


class TransferState(NamedTuple):
    """What the law of a transfer remembers, beside the seat's estimate and the joint targets."""

    first_pose: Float[AnyArray, "4"]
    """The pose in which the episode began, which is the origin of the first transfer."""
    acceleration: Joints
    """The joints' acceleration in rad/s² that follows the plan in this step."""
    inverse_jacobian: Float[AnyArray, " 6*joints"]
    """The flattened map from an acceleration of the tip to that of the joints, in this step."""


class StationMotion(NamedTuple):
    """The pose of a station, and its first two derivatives."""

    pose: Float[AnyArray, "4"]
    velocity: Float[AnyArray, "4"]
    acceleration: Float[AnyArray, "4"]

    def after(self, seconds: Float[AnyArray, "*times 1"]) -> Float[AnyArray, "*times 4"]:
        """Return the pose that the station will have after some time."""
        return self.pose + seconds * (self.velocity + 0.5 * seconds * self.acceleration)


class Journey(NamedTuple):
    """The transfer that is under way."""

    plan: PathPlan
    origin: StationMotion
    destination: StationMotion


def initial_transfer_state(config: PolicyConfig) -> TransferState | None:
    """Return the state at the start of an episode, or None for a controller without a tray."""
    if config.pick is None:
        return None
    return TransferState(np.zeros(4), np.zeros(config.joints), np.zeros(6 * config.joints))


def is_second_transfer(pick: PickConfig, time: AnyArray | float) -> AnyArray | bool:
    """Return whether the joint targets are on their way to the next slot at `time` seconds."""
    return time >= pick.phases[1, 0, 0] - CLOCK_SLACK


def path_progress(phases: Float[AnyArray, "3 3"], times: Float[AnyArray, "*times 1"]) -> AnyArray:
    """Return the fractions of the rise, the crossing and the descent that are done at some times.

    Each has a trapezoid of speed.
    """
    xp = array_namespace(times)
    begin = phases[:, 0]
    duration = phases[:, 1] - begin
    ramp = phases[:, 2]
    elapsed = xp.minimum(xp.maximum(times - begin, 0.0), duration)
    cruising = xp.maximum(elapsed - ramp, 0.0)
    braking = xp.maximum(elapsed - (duration - ramp), 0.0)
    area = elapsed * elapsed - cruising * cruising - braking * braking
    return area / (2 * ramp * (duration - ramp))


def path_pose(
    plan: PathPlan,
    times: Float[AnyArray, "*times 1"],
    origin: Float[AnyArray, "*times 4"],
    destination: Float[AnyArray, "*times 4"],
) -> Float[AnyArray, "*times 4"]:
    """Return the planned pose at some times in seconds, given the stations' poses at those."""
    progress = path_progress(plan.phases, times)
    level = origin + progress[..., 1:2] * (destination - origin)
    risen = origin + progress[..., :1] * (plan.height - origin)
    upright = risen + progress[..., 2:] * (destination - plan.height)
    return _LEVEL * level + (1 - _LEVEL) * upright


def current_journey(
    config: PolicyConfig, state: TransferState, seat: SeatEstimate, observation: Observation
) -> Journey:
    """Return the plan and the stations of the transfer that is under way at an observation."""
    pick = config.pick
    tracker = config.tracker
    assert pick
    assert tracker
    assert seat.acceleration is not None
    assert observation.pick_pos is not None
    xp = array_namespace(observation.qpos)
    zero = np.zeros(1)
    still = np.zeros(4)
    yaw = seat.yaw if config.yaw else pick.yaw[None]
    socket = StationMotion(
        xp.concatenate([seat.position, yaw]),
        xp.concatenate([seat.velocity, zero]),
        xp.concatenate([seat.acceleration * tracker.direction, zero]),
    )
    next_slot = xp.concatenate([observation.pick_pos.dot(tracker.mount.T), pick.yaw[None]])
    is_second = is_second_transfer(pick, observation.time)

    def choose(first: tuple, second: tuple) -> Sequence[AnyArray]:
        if isinstance(is_second, bool | np.bool):  # Only traced code cannot branch.
            return second if is_second else first
        return [xp.where(is_second, b, a) for a, b in zip(first, second, strict=True)]

    return Journey(
        PathPlan._make(choose(*pick.plans)),
        StationMotion._make(choose((state.first_pose, still, still), socket)),
        StationMotion._make(choose(socket, (next_slot, still, still))),
    )


def observe_transfer(
    config: PolicyConfig,
    state: TransferState,
    reference: JointReference,
    seat: SeatEstimate,
    observation: Observation,
    arm_frames: Frames,
    started: AnyArray,
) -> tuple[Float[AnyArray, " inputs"], JointReference, TransferState]:
    """Return the network's inputs, and the updated joint reference and state.

    Args:
        config: The configuration of a controller with a tray.
        state: The state after the previous step.
        reference: The joint targets after the previous step.
        seat: The seat's estimate after this observation.
        observation: The arguments of the call.
        arm_frames: The `forward_kinematics` of the measured joint angles.
        started: An array that holds 0 in an episode's first step, and 1 afterwards.
    """
    pick = config.pick
    servo = config.servo
    assert pick
    assert servo
    assert config.tracker
    assert seat.measured_speed is not None
    xp = array_namespace(observation.qpos)
    step = servo.step
    time = observation.time
    reference = observe_arm(reference, observation.qpos, started)

    arm = tip_state(config.chain, arm_frames, observation.qvel)
    first_yaw = pick.yaw + yaw_error(tool_heading(pick.heading, arm_frames), pick.yaw)
    first_pose = xp.concatenate([arm.position, first_yaw[None]])
    state = state._replace(first_pose=xp.where(started > 0, state.first_pose, first_pose))
    plan, origin, destination = current_journey(config, state, seat, observation)

    # The arm reaches a target after its latency, so the targets aim at where the stations are then.
    around = step * np.array([[-1.0], [0.0], [1.0]])
    ahead = servo.latency + reference.extra_latency + around
    path = path_pose(plan, time + around, origin.after(ahead), destination.after(ahead))
    path_speed = (path[1] - path[0]) / step
    path_acceleration = ((path[2] - path[1]) / step - path_speed) / step

    frames = forward_kinematics(config.chain, reference.position + reference.offset)
    jacobian, bias = _jacobian_and_bias(config, frames, reference.speed)
    error = _pose_error(config, frames, path[1])
    # The targets' speed is a backward difference, which belongs to the pose of half a step ago.
    twist = reference.speed.dot(jacobian) - 0.5 * step * bias
    twist_error = twist - path_speed.dot(_POSE_TO_TWIST)
    feedback = pick.bandwidth * (pick.bandwidth * error + 2 * twist_error)
    inverse = _damped_inverse(jacobian)
    wanted = path_acceleration.dot(_POSE_TO_TWIST) - feedback - bias
    state = TransferState(state.first_pose, wanted.dot(inverse), inverse.reshape(-1))

    arm_twist = xp.concatenate([arm.velocity, arm.angular_velocity])
    begin = plan.phases[0, 0]
    belt_speed = seat.velocity.dot(config.tracker.direction)[None]
    belt = xp.concatenate([belt_speed, seat.acceleration, seat.measured_speed - belt_speed])
    fine = [
        error / _FINE_POSE,
        twist_error / _FINE_TWIST,
        _pose_error(config, arm_frames, destination.pose) / _FINE_POSE,
        (arm_twist - destination.velocity.dot(_POSE_TO_TWIST)) / _FINE_TWIST,
        (arm.position - origin.pose[:3])[:2] / _FINE_POSE[:2],
        ((time - begin) / _EVENT_SCALE - 1)[None],
        ((time - plan.due) / _EVENT_SCALE + 1)[None],
    ]
    inputs = [
        (observation.qpos - config.center) * config.gain,
        (destination.pose - origin.pose) / _JOURNEY,
        (3 * (time - begin) / (plan.due - begin) - 1.5)[None],
        2 * path_progress(plan.phases, time[None]) - 1,
        path_speed / _PATH_SPEED,
        path_acceleration / _PATH_ACCELERATION,
        error / _COARSE_POSE,
        twist_error / _COARSE_TWIST,
        belt / _BELT_MOTION,
        2 * reference.speed / servo.speed_limit,
        reference.acceleration / servo.acceleration_limit,
        reference.extra_latency / _LATENCY_SCALE,
        xp.tanh(xp.concatenate(fine)),
    ]
    return xp.concatenate(inputs), reference, state


def transfer_acceleration(config: PolicyConfig, state: TransferState, outputs: Joints) -> Joints:
    """Return the joint targets' acceleration in rad/s², from the plan and the network's outputs.

    Near a joint's limit, all joints' accelerations shrink together, so the tip keeps its direction.
    """
    assert config.servo
    xp = array_namespace(outputs)
    correction = (_OUTPUT_SCALE * outputs).dot(state.inverse_jacobian.reshape(6, -1))
    acceleration = state.acceleration + correction
    fraction = acceleration / config.servo.acceleration_limit
    # This is the 8-norm of 1 and the fractions. They are scaled first, lest float32 overflow.
    squares = fraction * fraction
    scale = 1 + squares.sum()
    fourths = (squares / scale) * (squares / scale)
    one = (1 / scale) * (1 / scale)
    norm = xp.sqrt(scale * xp.sqrt(xp.sqrt(one * one + (fourths * fourths).sum())))
    return acceleration / norm


def _tip_pose[A: (np.ndarray, jax.Array)](
    config: PolicyConfig, frames: Float[A, "joints 4 4"]
) -> tuple[Float[A, "3"], Float[A, "3"]]:
    """Return the `position` and the `axis` of `tip_state`, without the cost of its velocities."""
    tool = matmul(frames[-1, :3], config.chain.tool)
    return tool[:, 0], tool[:, 1]


def _pose_error(config: PolicyConfig, frames: Frames, pose: AnyArray) -> Float[AnyArray, "6"]:
    """Return the tip's offset from an upright pose in metres, and its rotation in radians."""
    assert config.pick
    xp = array_namespace(frames)
    position, axis = _tip_pose(config, frames)
    turn = yaw_error(tool_heading(config.pick.heading, frames), pose[3])
    level = xp.concatenate([position - pose[:3], turn[None]])
    return level.dot(_POSE_TO_TWIST) + axis.dot(_AXIS_TO_TILT)


def _jacobian_and_bias(
    config: PolicyConfig, frames: Frames, qvel: Joints
) -> tuple[Float[AnyArray, "joints 6"], Float[AnyArray, "6"]]:
    """Return the tip's transposed Jacobian, and its acceleration at constant joint speeds."""
    xp = array_namespace(frames)
    axes = joint_axes(frames)
    position, _ = _tip_pose(config, frames)
    linear = hinge_jacobian(axes, frames[:, :3, 3], position)
    spins = axes * qvel[:, None]
    earlier_joints = np.tri(config.joints, k=-1)
    carried = (earlier_joints[:, :, None] * spins).sum(-2)
    bias = [cross(2 * carried + spins, linear * qvel[:, None]), cross(carried, spins)]
    return xp.concatenate([linear, axes], axis=-1), xp.concatenate(bias, axis=-1).sum(0)


def _damped_inverse(jacobian: Float[AnyArray, "joints 6"]) -> Float[AnyArray, "6 joints"]:
    """Return the damped least-squares inverse, by Gauss-Jordan elimination that C can unroll."""
    xp = array_namespace(jacobian)
    identity = np.eye(6)
    normal = (jacobian[:, :, None] * jacobian[:, None, :]).sum(0) + _JACOBIAN_DAMPING**2 * identity
    if xp is np:  # which takes a fifth of the time
        return np.linalg.solve(normal, jacobian.T)
    rows = xp.concatenate([normal, jacobian.T], axis=-1)
    for pivot in range(6):
        column = rows[:, :1]
        rest = rows[:, 1:]
        rows = rest - (column - identity[:, pivot : pivot + 1]) * (rest[pivot] / column[pivot])
    return rows
