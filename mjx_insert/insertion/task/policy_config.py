"""The parts of a controller that follow from its cell: scales, limits and the filters' gains."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.actuator.model.servo import follow_ramp
from mjx_insert.cell.episodes import (
    goal_poses,
    middle_yaw,
    pick_yaw,
    slot_poses,
    working_mass,
    zone_extremes,
)
from mjx_insert.cell.speed_profile import RIPPLE_HZ
from mjx_insert.cell.transfers import plan_path, transfers
from mjx_insert.cell.workcell import TARGET_ACCELERATION, ServoSettings, Workcell
from mjx_insert.controller.config import (
    CycleConfig,
    GravityConfig,
    MemoryConfig,
    PickConfig,
    PolicyConfig,
    ServoConfig,
    TrackerConfig,
    YawConfig,
)
from mjx_insert.geometry.kinematics import forward_kinematics, gravity_torque, tip_state
from mjx_insert.robot.arm import mass_matrix

# The errors that are scaled to 1 for the network, in this order: position in m, tilt in rad,
# velocity in m/s, tilt rate in rad/s, yaw in rad and yaw rate in rad/s.
_ERROR_WIDTHS = (3, 2, 3, 2, 1, 1)
_COARSE_ERROR = np.repeat([0.1, 0.17, 0.8, 1.2, 0.4, 1.2], _ERROR_WIDTHS)
_FINE_ERROR = np.repeat([0.002, 0.007, 0.2, 0.7, 0.01, 0.7], _ERROR_WIDTHS)
_YAW_ERRORS = 2
_MAX_ACCELERATION = 300.0  # rad/s² for an output of 1: about that of a UR5e's wrist
_OUTPUT_SCALE = np.repeat([5.0, 10.0], 3)  # m/s² and rad/s² of the tip, for an output of 1
_SEAT_WINDOW = 0.2  # s over which a noisy camera is averaged
_TRACKER_WINDOW = 0.6  # s over which the seat's filter (`TrackerConfig`) averages the camera
_PATH_BANDWIDTH = 20.0  # rad/s with which the joint targets return to a planned path
_PATH_RADIANS_PER_STEP = 0.4  # the most for which that feedback stays well damped
_STOP_ONSET = 0.05  # s within which the seat's filter is to notice a stop of the belt
_JACOBIAN_DAMPING = 0.01  # for a goal near a straight elbow

Poses = Float[np.ndarray, "poses joints"]


class _Scale(NamedTuple):
    """The normalisation of some inputs: the network sees `(value - center) / size`."""

    center: np.ndarray
    size: np.ndarray


def make_config(workcell: Workcell) -> PolicyConfig:
    """Return a cell's `PolicyConfig`, scaled so that one training recipe suits any cell."""
    arm = workcell.arm
    corners = zone_extremes(workcell)
    starts = slot_poses(workcell) if workcell.tray else workcell.home
    poses = np.vstack([starts, goal_poses(workcell)])
    seats = np.vstack([corners.target_pos, corners.target_at(workcell.duration)])
    errors = len(_COARSE_ERROR) - (0 if workcell.socket.yaw else _YAW_ERRORS)
    scales = [
        _scale_around(poses, spare=0.1),
        _Scale(np.zeros_like(workcell.home), arm.speed_limit / 2),
        _scale_around(seats, spare=0.02),
        _scale_around(workcell.belt.velocities, spare=0.05),
        _Scale(np.array([0.5]), np.array([0.3])),  # the fraction of the episode that has passed
        _Scale(np.zeros(errors), _COARSE_ERROR[:errors]),
    ]
    if workcell.tray:  # a transfer's law scales its other inputs itself
        scales = scales[:1]
    # This is how each joint accelerates from rest under its own full torque.
    acceleration = np.linalg.inv(mass_matrix(arm, poses.mean(0))).diagonal() * arm.torque_limit
    config = PolicyConfig(
        chain=arm.chain,
        duration=np.array(workcell.duration),
        center=np.concatenate([scale.center for scale in scales]),
        gain=1 / np.concatenate([scale.size for scale in scales]),
        fine_gain=1 / _FINE_ERROR[:errors],
        output_gain=np.minimum(1, _MAX_ACCELERATION / acceleration),
        torque_limit=arm.torque_limit,
        tracker=_tracker_config(workcell),
        yaw=_yaw_config(workcell),
        cycle=_cycle_config(workcell),
        pick=_pick_config(workcell),
    )
    if workcell.servo:
        return config._replace(servo=_servo_config(workcell, workcell.servo, poses))
    gravity = _gravity_config(workcell, poses)
    return config._replace(memory=_memory_config(workcell), gravity=gravity)


def _scale_around(points: np.ndarray, spare: float) -> _Scale:
    # One size serves all axes, so that the noise on an axis that hardly varies is not magnified.
    low = points.min(0)
    high = points.max(0)
    return _Scale((low + high) / 2, np.full(len(low), (high - low).max() / 2 + spare))


def _yaw_config(workcell: Workcell) -> YawConfig | None:
    if workcell.socket.yaw is None:
        return None
    period = np.array(workcell.socket.yaw_period)
    return YawConfig(workcell.arm.heading, np.array(middle_yaw(workcell)), period)


def _cycle_config(workcell: Workcell) -> CycleConfig | None:
    if workcell.cycle is None:
        return None
    return CycleConfig(
        workcell.home,
        np.array(workcell.start_noise),
        np.array(workcell.release_time),
        np.array(workcell.cycle_time),
    )


def _pick_config(workcell: Workcell) -> PickConfig | None:
    if workcell.tray is None:
        return None
    plans = [plan_path(workcell, transfer) for transfer in transfers(workcell)]
    return PickConfig(
        heading=workcell.arm.heading,
        yaw=np.array(pick_yaw(workcell)),
        bandwidth=np.array(min(_PATH_BANDWIDTH, _PATH_RADIANS_PER_STEP / workcell.control_step)),
        phases=np.array([plan.phases for plan in plans]),
        heights=np.array([plan.height for plan in plans]),
        due=np.array([plan.due for plan in plans]),
    )


def _tracker_config(workcell: Workcell) -> TrackerConfig | None:
    """Return the gains of the seat's filter, or None if a mean of the camera's images is enough."""
    belt = workcell.belt
    camera = workcell.camera
    sizes = workcell.imperfections
    step = workcell.control_step
    reasons = workcell.servo, workcell.cycle, workcell.socket.yaw, camera, belt.uneven
    if not (any(reasons) or workcell.hangs):
        return None
    # These are the steady-state gains of a Kalman filter, in which the encoder's noise makes the
    # seat's position a random walk.
    steps_per_picture = max(1 / (step * camera.rate * (1 - camera.dropout)), 1) if camera else 1
    across = step / _TRACKER_WINDOW if sizes.target_noise or sizes.target_yaw_noise else 1
    camera_noise = sizes.target_noise * math.sqrt(steps_per_picture) + 1e-12
    along = sizes.target_speed_noise * step / camera_noise
    # These are the gains of an alpha-beta filter, from its tracking index (Kalata, 1984).
    ripple_jerk = belt.ripple * max(belt.speeds) * (math.tau * max(RIPPLE_HZ)) ** 2
    jerk = ripple_jerk + belt.acceleration / workcell.duration
    jerk += belt.stop_acceleration / _STOP_ONSET
    index = min(jerk * step**2 / (sizes.target_speed_noise + 1e-12), 1)
    root = (4 + index - math.sqrt(8 * index + index**2)) / 4
    return TrackerConfig(
        mount=workcell.mount,
        direction=belt.axes[:, 0] if belt.exists else np.zeros(3),
        position_gain=np.clip([along, across], across, 1),
        speed_gain=np.array([1 - root**2, 2 * (1 - root) ** 2 / step]),
    )


# The torque interface


def _memory_config(workcell: Workcell) -> MemoryConfig | None:
    """Return the settings of a torque controller's memory, or None in an ideal cell."""
    sizes = workcell.imperfections
    arm = workcell.arm
    step = workcell.control_step
    if not (any(sizes) or arm.friction.any() or workcell.actuator or workcell.contact):
        return None
    noisy = sizes.target_noise or sizes.target_speed_noise
    averages = noisy and workcell.training.inputs != "raw"
    delay_steps = round(sum(workcell.delay) / 2 / step)
    return MemoryConfig(
        window=np.array(max(_SEAT_WINDOW / step, 1.0) if averages else 1.0),
        inertia=working_mass(workcell) / step,
        command_gain=np.tile(4 / arm.torque_limit, delay_steps + 1),
    )


def _gravity_config(workcell: Workcell, poses: Poses) -> GravityConfig:
    """Return the gravity model, with torque limits that leave a reserve for gravity's change.

    The gravity torque can change between the computation of a command and the end of its action.
    """
    arm = workcell.arm
    turns = np.diag(arm.speed_limit) * (workcell.control_step + max(workcell.delay))
    now = gravity_torque(arm.weights, forward_kinematics(arm.chain, poses[:, None]))
    later = gravity_torque(arm.weights, forward_kinematics(arm.chain, poses[:, None] + turns))
    reserve = np.minimum(abs(later - now).sum(1).max(0), 0.2 * arm.torque_limit)
    return GravityConfig(arm.weights, arm.torque_limit - reserve)


# The position interface


def _servo_config(workcell: Workcell, servo: ServoSettings, poses: Poses) -> ServoConfig:
    """Return the controller's model of the nominal servo, and the limits of its joint targets."""
    arm = workcell.arm
    step = workcell.control_step
    lag = sum(servo.lag) / 2
    delay = sum(workcell.delay) / 2
    filter_offset, filter_speed, target_speed, target_acceleration = np.eye(4)

    def target(ago: float) -> np.ndarray:
        """Return the joint target `ago` seconds back, extrapolated from the newest one's rates."""
        return target_acceleration * ago * (ago - step) / 2 - target_speed * ago

    # The delayed targets that reach the servo's filter at the start and at the end of the next
    # step.
    first = target(step + delay)
    last = target(delay)
    slope = (last - first) / step
    response = follow_ramp(2 / lag, filter_offset, filter_speed, first, slope, np.array(step))
    gravity = abs(gravity_torque(arm.weights, forward_kinematics(arm.chain, poses))).min(0)
    inertia = np.min([mass_matrix(arm, pose).diagonal() for pose in poses], axis=0)
    return ServoConfig(
        step=np.array(step),
        latency=np.array(delay + lag),
        response=np.array(response),
        output_map=_output_map(workcell),
        acceleration_limit=np.minimum((arm.torque_limit - gravity) / inertia, TARGET_ACCELERATION),
        speed_limit=0.995 * arm.speed_limit,
        joint_range=arm.joint_range.T,
    )


def _output_map(workcell: Workcell) -> Float[np.ndarray, "joints joints"]:
    """Return the map from network outputs to joint accelerations: a damped inverse Jacobian.

    It is taken at the middle goal pose. A seventh output moves the arm in its null space.
    """
    chain = workcell.arm.chain
    goals = goal_poses(workcell)
    middle = goals[np.linalg.norm(goals - goals.mean(0), axis=1).argmin()]
    tip = tip_state(chain, forward_kinematics(chain, middle)[None], np.eye(len(middle)))
    jacobian = np.c_[tip.velocity, tip.angular_velocity] / _OUTPUT_SCALE
    left, values, right = np.linalg.svd(jacobian)
    inverse = right.T * (values / (values**2 + _JACOBIAN_DAMPING**2)) @ left[:, :6].T
    null_space = left[:, 6:].T
    return np.r_[inverse, _OUTPUT_SCALE[-1] * null_space]
