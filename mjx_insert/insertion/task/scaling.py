"""The parts of a controller that follow from its cell: scales, limits and the filters' gains."""

import math

import numpy as np
from jaxtyping import Float

from mjx_insert.cell.episodes import (
    RIPPLE_HZ,
    corner_episodes,
    goal_poses,
    middle_yaw,
    working_mass,
)
from mjx_insert.cell.workcell import Workcell
from mjx_insert.controller.config import (
    CycleConfig,
    GravityConfig,
    MemoryConfig,
    PolicyConfig,
    ServoConfig,
    TrackerConfig,
    YawConfig,
)
from mjx_insert.geometry.kinematics import forward_kinematics, gravity_torque, tip_state
from mjx_insert.insertion.plant.timing import follow
from mjx_insert.robot.arm import mass_matrix

# The sizes of error that count as 1: position in m, tilt in rad, their rates, and the same for yaw.
_COARSE_ERROR = np.repeat([0.1, 0.17, 0.8, 1.2, 0.4, 1.2], [3, 2, 3, 2, 1, 1])
_FINE_ERROR = np.repeat([0.002, 0.007, 0.2, 0.7, 0.01, 0.7], [3, 2, 3, 2, 1, 1])
_MAX_ACCELERATION = 300.0  # rad/s^2 for an output of 1: about that of a UR5e's wrist
_TARGET_ACCELERATION = 40.0  # rad/s^2 that joint targets never pass
_OUTPUT_SCALE = np.repeat([5.0, 10.0], 3)  # m/s^2 and rad/s^2 of the tip, for an output of 1
_SEAT_WINDOW = 0.2  # s over which a noisy camera is averaged
_TRACKER_WINDOW = 0.6  # s: the same, for a tracker


def make_config(workcell: Workcell) -> PolicyConfig:
    """Scales the controller's inputs and outputs to a cell, so that one recipe suits any."""
    arm, corners = workcell.arm, corner_episodes(workcell)
    poses = np.vstack([workcell.home, goal_poses(workcell)])
    seats = np.vstack([corners.target_pos, corners.target_at(workcell.duration)])
    errors = len(_COARSE_ERROR) - 2 * (not workcell.socket.yaw)
    centers, scales = zip(
        _middle_and_scale(poses, spare=0.1),
        (np.zeros_like(workcell.home), arm.speed_limit / 2),
        _middle_and_scale(seats, spare=0.02),
        _middle_and_scale(workcell.belt.velocities, spare=0.05),
        ([0.5], [0.3]),  # the share of the episode that has passed
        (np.zeros(errors), _COARSE_ERROR[:errors]),
        strict=True,
    )
    # How each joint accelerates from rest under its own full torque.
    peak = np.linalg.inv(mass_matrix(arm, poses.mean(0))).diagonal() * arm.torque_limit
    return PolicyConfig(
        chain=arm.chain,
        duration=np.array(workcell.duration),
        center=np.concatenate(centers),
        gain=1 / np.concatenate(scales),
        fine_gain=1 / _FINE_ERROR[:errors],
        output_gain=np.minimum(1, _MAX_ACCELERATION / peak),
        torque_limit=arm.torque_limit,
        memory=_memory_config(workcell),
        gravity=None if workcell.servo else _gravity_config(workcell, poses),
        tracker=_tracker_config(workcell),
        yaw=workcell.socket.yaw
        and YawConfig(
            arm.heading, np.array(middle_yaw(workcell)), np.array(workcell.socket.yaw_period)
        ),
        servo=workcell.servo and _servo_config(workcell, workcell.servo.lag, poses),
        cycle=workcell.cycle
        and CycleConfig(
            workcell.home,
            *map(
                np.array,
                (
                    workcell.start_noise,
                    workcell.release_time,
                    workcell.cycle_time,
                ),
            ),
        ),
    )


def _memory_config(workcell: Workcell) -> MemoryConfig | None:
    sizes, arm = workcell.imperfections, workcell.arm
    if workcell.servo or not (
        any(sizes) or arm.friction.any() or workcell.actuator or workcell.contact
    ):
        return None
    noisy = bool(sizes.target_noise or sizes.target_speed_noise)
    averaged = noisy and workcell.training.inputs != "raw"
    return MemoryConfig(
        window=np.array(max(averaged * _SEAT_WINDOW / workcell.control_step, 1.0)),
        inertia=working_mass(workcell) / workcell.control_step,
        command_gain=np.tile(
            4 / arm.torque_limit, round(sum(workcell.delay) / 2 / workcell.control_step) + 1
        ),
    )


def _gravity_config(workcell: Workcell, poses: np.ndarray) -> GravityConfig:
    arm, reach = (
        workcell.arm,
        np.diag(workcell.arm.speed_limit) * (workcell.control_step + workcell.delay[1]),
    )
    now, later = (
        gravity_torque(arm.weights, forward_kinematics(arm.chain, poses[:, None] + turn))
        for turn in (0, reach)
    )
    return GravityConfig(
        arm.weights,
        arm.torque_limit - np.minimum(abs(later - now).sum(1).max(0), 0.2 * arm.torque_limit),
    )


def _tracker_config(workcell: Workcell) -> TrackerConfig | None:
    belt, sizes, step = workcell.belt, workcell.imperfections, workcell.control_step
    needs = workcell.servo, workcell.cycle, workcell.socket.yaw, workcell.camera
    if not (any(needs) or belt.uneven or workcell.hangs):
        return None
    # The steady gains of a Kalman filter, for the seat's walk on the encoder's noise.
    camera = workcell.camera
    held = max(1 / (step * camera.rate * (1 - camera.dropout)), 1) if camera else 1
    noisy = sizes.target_noise or sizes.target_yaw_noise
    across = step / _TRACKER_WINDOW if noisy else 1
    walk = sizes.target_speed_noise * step / (sizes.target_noise * math.sqrt(held) + 1e-12)
    # Those of an alpha-beta filter, from its tracking index (Kalata, 1984).
    fastest = np.linalg.norm(belt.velocities[1])
    jerk = (
        belt.ripple * fastest * (math.tau * RIPPLE_HZ[1]) ** 2
        + belt.acceleration / workcell.duration
    )
    index = min(jerk * step**2 / (sizes.target_speed_noise + 1e-12), 1)
    root = (4 + index - math.sqrt(8 * index + index**2)) / 4
    return TrackerConfig(
        mount=workcell.mount,
        direction=belt.axes[:, 0] * belt.exists,
        position_gain=np.clip([walk, across], across, 1),
        speed_gain=np.array([1 - root**2, 2 * (1 - root) ** 2 / step]),
    )


def _servo_config(workcell: Workcell, lags: tuple[float, float], poses: np.ndarray) -> ServoConfig:
    arm, step, lag, delay = (
        workcell.arm,
        workcell.control_step,
        sum(lags) / 2,
        sum(workcell.delay) / 2,
    )
    # The targets that reach the filter in the next step, traced back from the newest one's rates.
    lead, speed, rate, acceleration = np.eye(4)
    first, last = (
        acceleration * ago * (ago - step) / 2 - rate * ago for ago in (step + delay, delay)
    )
    response = follow(2 / lag, lead, speed, first, (last - first) / step, np.array(step))
    holding = abs(gravity_torque(arm.weights, forward_kinematics(arm.chain, poses))).min(0)
    inertia = np.min([mass_matrix(arm, pose).diagonal() for pose in poses], axis=0)
    return ServoConfig(
        step=np.array(step),
        latency=np.array(delay + lag),
        response=np.array(response),
        output_map=_output_map(workcell, poses[1:]),
        acceleration_limit=np.minimum((arm.torque_limit - holding) / inertia, _TARGET_ACCELERATION),
        speed_limit=0.995 * arm.speed_limit,
        joint_range=arm.joint_range.T,
    )


def _output_map(workcell: Workcell, goals: np.ndarray) -> Float[np.ndarray, "joints joints"]:
    """The inverse Jacobian at the middle goal. A seventh output moves the elbow alone."""
    chain, joints = workcell.arm.chain, len(workcell.home)
    middle = goals[np.linalg.norm(goals - goals.mean(0), axis=1).argmin()]
    tip = tip_state(chain, forward_kinematics(chain, middle)[None], np.eye(joints))
    jacobian = np.c_[tip.velocity, tip.angular_velocity] / _OUTPUT_SCALE
    left, values, right = np.linalg.svd(jacobian)
    # Damped, for a goal near a straight elbow.
    inverse = right.T * (values / (values**2 + 0.01**2)) @ left[:, :6].T
    return np.r_[inverse, _OUTPUT_SCALE[-1] * left[:, 6:].T]


def _middle_and_scale(points: np.ndarray, spare: float) -> tuple[np.ndarray, np.ndarray]:
    # One scale for all axes, so that the noise on an axis that hardly varies is not magnified.
    low, high = points.min(0), points.max(0)
    return (low + high) / 2, np.full(len(low), (high - low).max() / 2 + spare)
