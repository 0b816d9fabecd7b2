"""Measuring the ranges that a controller was trained on, which its guard then enforces."""

import dataclasses
import itertools

import numpy as np
from jaxtyping import Float

from mjx_insert.cell.episodes import yaw_range
from mjx_insert.cell.randomization import OVERREACH
from mjx_insert.cell.workcell import Workcell
from mjx_insert.controller.config import ServoConfig
from mjx_insert.controller.guard import AT_REST, Envelope, monitored_state
from mjx_insert.controller.interfaces import advance_reference, initial_reference, observe_arm
from mjx_insert.controller.policy import Policy
from mjx_insert.controller.runtime import Controller
from mjx_insert.insertion.evaluation.corners import run_corners
from mjx_insert.insertion.evaluation.rollouts import Rollout
from mjx_insert.insertion.task.network import deployed_layers

SPANS = 16
"""Number of time spans with their own guard ranges, in an insertion. A cycle has twice as many."""
STATE_FACTOR = 1.3
"""Factor that widens the measured ranges, since the corner cases do not reach every extreme."""
LATENCY_FACTOR = 1.1
"""Factor on the measured range of a servo's estimated latency."""
NOISE_SIGMAS = 6
"""Standard deviations of a sensor's noise to allow, for one false alarm in a billion readings."""

# Margins that are added to each range.
ANGLE_MARGIN = np.radians(1)  # rad
JOINT_SPEED_MARGIN = np.radians(12)  # rad/s
SEAT_MARGIN = 0.002  # m
BELT_SPEED_MARGIN = 0.005  # m/s
LATENCY_MARGIN = 0.002  # s

_UNLIMITED_OFFSET = 10.0  # m between tip and seat: no arm reaches it, so it is no limit


def guarded_controller(workcell: Workcell, policy: Policy) -> tuple[Controller, list[Rollout]]:
    """Return a policy as a controller with measured guard ranges, and the rollouts measured.

    The rollouts are those of the corner cases in C MuJoCo.
    """
    config = policy.config
    controller = unmeasured_controller(workcell, policy)
    rollouts = run_corners(workcell, controller)
    states = np.array(
        [monitored_state(config, each.qpos, each.qvel, each.seat) for each in rollouts]
    )
    spans = len(controller.envelope.starts)
    envelope = controller.envelope._replace(state=_state_ranges(workcell, states, spans))
    if config.servo:
        latency = max(_largest_latency_error(config.servo, each) for each in rollouts)
        envelope = envelope._replace(latency=np.array(LATENCY_FACTOR * latency + LATENCY_MARGIN))
    return dataclasses.replace(controller, envelope=envelope), rollouts


def unmeasured_controller(workcell: Workcell, policy: Policy) -> Controller:
    """Return a policy as a controller whose guard has placeholders for the measured ranges."""
    config = policy.config
    belt = workcell.belt
    spans = 2 * SPANS if workcell.cycle else SPANS
    monitored = 2 * len(workcell.home) + 3
    ripple = 2 * belt.ripple * np.linalg.norm(belt.velocities[1])
    yaw_margin = NOISE_SIGMAS * workcell.imperfections.target_yaw_noise + ANGLE_MARGIN
    envelope = Envelope(
        starts=np.maximum(np.arange(spans) / spans * workcell.cycle_time, AT_REST),
        state=np.zeros((spans + 1, 2 * monitored)),
        target=_target_range(workcell),
        belt_axes=belt.axes,
        speed_variation=OVERREACH * np.array([ripple, belt.acceleration]),
        yaw=np.array(OVERREACH * np.ptp(yaw_range(workcell)) / 2 + yaw_margin),
        # A servo's limit is not zero, so that the same compiled code serves the measured guard.
        latency=np.array(1.0 if config.servo else 0.0),
    )
    layers = deployed_layers(config, policy.layers)
    return_layers = deployed_layers(config, policy.return_layers)
    return Controller(config, layers, workcell.control_step, envelope, return_layers)


def _target_range(workcell: Workcell) -> Float[np.ndarray, "2 6"]:
    """Return the guard's ranges of the seat's start position in m and its velocity in m/s.

    Row 0 has the centres and row 1 the half-widths. The position is in the cell frame, and the
    velocity is in the belt's axes.
    """
    velocities = workcell.belt.velocities @ workcell.belt.axes
    speed_noise = NOISE_SIGMAS * workcell.imperfections.target_speed_noise
    # The guard extrapolates back to the start with the measured belt speed, so the noise of that
    # speed adds to the position's.
    position_noise = _camera_error(workcell) + speed_noise * workcell.cycle_time
    centres = np.r_[workcell.socket.position, velocities.mean(axis=0)]
    half_widths = OVERREACH * np.r_[workcell.socket.spread, np.ptp(velocities, axis=0) / 2]
    margins = np.repeat([SEAT_MARGIN + position_noise, BELT_SPEED_MARGIN + speed_noise], 3)
    return np.array([centres, half_widths + margins])


def _state_ranges(
    workcell: Workcell, states: Float[np.ndarray, "episodes rows monitored"], spans: int
) -> Float[np.ndarray, "spans+1 2*monitored"]:
    """Return the centres and half-widths of the monitored state, at the start and in each span."""
    joints = len(workcell.home)
    edges = np.linspace(0, states.shape[1] - 1, spans + 1).astype(int)
    windows = [states[:, :1]]
    windows += [states[:, first : last + 2] for first, last in itertools.pairwise(edges)]
    lowest = np.array([window.min(axis=(0, 1)) for window in windows])
    highest = np.array([window.max(axis=(0, 1)) for window in windows])

    speed_noise = NOISE_SIGMAS * workcell.imperfections.joint_speed_noise
    margins = np.r_[
        np.full(joints, ANGLE_MARGIN),
        np.full(joints, JOINT_SPEED_MARGIN + speed_noise),
        np.full(3, SEAT_MARGIN + _camera_error(workcell)),
    ]
    centres = (lowest + highest) / 2
    half_widths = STATE_FACTOR * (highest - lowest) / 2 + margins
    # The range of start poses is known exactly. It bounds the tip too, so the tip's offset from the
    # seat is not limited at the start.
    half_widths[0, :joints] = OVERREACH * workcell.start_noise + ANGLE_MARGIN / 5
    half_widths[0, -3:] = _UNLIMITED_OFFSET

    # Whatever the motion, a state beyond a joint's own limits is outside the ranges.
    symmetric = np.r_[workcell.arm.speed_limit + speed_noise, np.full(3, _UNLIMITED_OFFSET)]
    lower_limits, upper_limits = np.r_[workcell.arm.joint_range, np.outer(symmetric, [-1, 1])].T
    low = np.clip(centres - half_widths, lower_limits, upper_limits)
    high = np.clip(centres + half_widths, lower_limits, upper_limits)
    return np.hstack([(low + high) / 2, (high - low) / 2])


def _largest_latency_error(servo: ServoConfig, rollout: Rollout) -> float:
    """Return the largest deviation of the estimated latency from the nominal one, in seconds."""
    rows_per_step = (len(rollout.qpos) - 1) // len(rollout.command)
    poses = rollout.qpos[:-1:rows_per_step]
    reference = initial_reference(rollout.qpos.shape[1])
    largest = 0.0
    for step, (qpos, targets) in enumerate(zip(poses, rollout.command, strict=True)):
        observed = observe_arm(reference, qpos, np.array([step]))
        reference = advance_reference(servo, observed, targets)
        largest = max(largest, abs(float(reference.extra_latency[0])))
    return largest


def _camera_error(workcell: Workcell) -> float:
    """Return the largest error in the seat's measured position that is to be expected, in m."""
    return workcell.imperfections.target_offset + NOISE_SIGMAS * workcell.imperfections.target_noise
