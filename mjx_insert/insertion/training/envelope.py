"""Measuring the ranges that a controller was trained on, which its guard then enforces."""

import dataclasses
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mjx_insert.cell.episodes import GRIP_OFFSET, make_episode, slot_poses, yaw_range
from mjx_insert.cell.randomization import OVERREACH
from mjx_insert.cell.workcell import Workcell
from mjx_insert.controller.config import PolicyConfig, ServoConfig
from mjx_insert.controller.features import Observation
from mjx_insert.controller.guard import (
    AT_REST,
    SEAT_WINDOW,
    BeltRanges,
    Envelope,
    TrayRanges,
    monitored_state,
    monitored_transfer,
)
from mjx_insert.controller.interfaces import advance_reference, initial_reference, observe_arm
from mjx_insert.controller.policy import Memory, Policy, initial_memory, record_command, sense
from mjx_insert.controller.runtime import Controller
from mjx_insert.insertion.evaluation.corners import corner_samples, run_corners
from mjx_insert.insertion.evaluation.metrics import GRIP_ERROR_MM, GRIP_YAW_DEG, REST_SPEED
from mjx_insert.insertion.evaluation.rollouts import Rollout
from mjx_insert.insertion.task.network import deployed_layers

SPANS = 16
"""Number of time spans with their own guard ranges, in an insertion. A cycle has twice as many."""
STATE_FACTOR = 1.3
"""Factor that widens the measured ranges, since the corner cases do not reach every extreme."""
LATENCY_FACTOR = 1.1
"""Factor on the measured range of a servo's estimated latency."""
START_FACTOR = 1.5
"""Factor on the tolerances of a grip that gives those of the next cycle's start in its slot."""
NOISE_SIGMAS = 6
"""Standard deviations of a sensor's noise to allow, for one false alarm in a billion readings."""

# Margins that are added to each range.
ANGLE_MARGIN = np.radians(1)  # rad
POSTURE_MARGIN = np.radians(20)  # rad, on the joint angles of a whole cycle with a tray
JOINT_SPEED_MARGIN = np.radians(12)  # rad/s
SEAT_MARGIN = 0.002  # m
BELT_SPEED_MARGIN = 0.005  # m/s
LATENCY_MARGIN = 0.002  # s

_UNLIMITED = 10.0  # in SI units: no arm reaches it, so it is no limit
_DEVIATION_WIDTHS = (3, 2, 1, 3, 3)  # of the parts of `monitored_transfer` after the joints

type States = Float[np.ndarray, "episodes rows monitored"]
type Ranges = Float[np.ndarray, "spans monitored"]


def guarded_controller(workcell: Workcell, policy: Policy) -> tuple[Controller, list[Rollout]]:
    """Return a policy as a controller with measured guard ranges, and the rollouts measured.

    The rollouts are those of the corner cases in C MuJoCo.
    """
    config = policy.config
    controller = unmeasured_controller(workcell, policy)
    rollouts = run_corners(workcell, controller)
    spans = len(controller.envelope.starts)
    if workcell.tray:
        commands = np.array([each.command for each in rollouts])
        states = replay_transfers(config, _corner_calls(workcell, rollouts), commands)
        ranges = _transfer_ranges(workcell, states, spans)
    else:
        states = np.array(
            [monitored_state(config, each.qpos, each.qvel, each.seat) for each in rollouts]
        )
        ranges = _insertion_ranges(workcell, states, spans)
    envelope = controller.envelope._replace(state=_within_joint_limits(workcell, *ranges))
    if config.servo:
        latency = max(_largest_latency_error(config.servo, each) for each in rollouts)
        envelope = envelope._replace(latency=np.array(LATENCY_FACTOR * latency + LATENCY_MARGIN))
    return dataclasses.replace(controller, envelope=envelope), rollouts


def unmeasured_controller(workcell: Workcell, policy: Policy) -> Controller:
    """Return a policy as a controller whose guard has placeholders for the measured ranges."""
    config = policy.config
    belt = workcell.belt
    spans = 2 * SPANS if workcell.cycle else SPANS
    monitored = 2 * len(workcell.home) + (sum(_DEVIATION_WIDTHS) if workcell.tray else 3)
    ripple = 2 * belt.ripple * np.linalg.norm(belt.velocities[1])
    envelope = Envelope(
        starts=np.maximum(np.arange(spans) / spans * workcell.cycle_time, AT_REST),
        state=np.zeros((spans + 1, 2 * monitored)),
        target=_target_range(workcell),
        belt_axes=belt.axes,
        speed_variation=OVERREACH * np.array([ripple, belt.acceleration]),
        yaw=np.array(OVERREACH * np.ptp(yaw_range(workcell)) / 2 + _yaw_margin(workcell)),
        # A servo's limit is not zero, so that the same compiled code serves the measured guard.
        latency=np.array(1.0 if config.servo else 0.0),
        belt=_belt_ranges(workcell),
        tray=_tray_ranges(workcell),
    )
    layers = deployed_layers(config, policy.layers)
    return_layers = deployed_layers(config, policy.return_layers)
    return Controller(config, layers, workcell.control_step, envelope, return_layers)


def replay_transfers(
    config: PolicyConfig, calls: Observation, commands: Float[np.ndarray, "episodes steps joints"]
) -> States:
    """Return the `monitored_transfer` of each call, by replaying the controller's memory.

    The leading axes of each array in `calls` are the episode and the control step.
    """

    def step(memory: Memory | None, call: tuple[Observation, Array]) -> tuple[Memory | None, Array]:
        observation, command = call
        memory = sense(config, memory, observation).memory
        assert memory
        state = monitored_transfer(config, memory, observation)
        return record_command(config, memory, command), jnp.asarray(state)

    def replay(episode: tuple[Observation, Array]) -> Array:
        _, states = jax.lax.scan(step, initial_memory(config), episode)
        return states

    # This runs once, so optimising it would take longer than it saves.
    compiled = jax.jit(jax.vmap(replay), compiler_options={"xla_backend_optimization_level": 0})
    with jax.default_matmul_precision("highest"):
        return np.array(compiled((calls, commands)), float)


def _corner_calls(workcell: Workcell, rollouts: list[Rollout]) -> Observation:
    """Return the arguments of each call in the corner cases, with no noise on the sensors."""
    episodes = make_episode(workcell, corner_samples(workcell))
    assert episodes.pick_pos is not None
    steps = workcell.cycle_steps
    rows = slice(0, -1, (len(rollouts[0].qpos) - 1) // steps)
    times = workcell.control_step * np.arange(steps)
    velocities = np.stack([episodes.velocity_at(time) for time in times], axis=1)
    yaws = episodes.target_yaw
    return Observation(
        qpos=np.array([each.qpos[rows] for each in rollouts]),
        qvel=np.array([each.qvel[rows] for each in rollouts]),
        target_pos=np.array([each.seat[rows] for each in rollouts]) @ workcell.mount,
        target_vel=velocities @ workcell.mount,
        time=np.tile(times, (len(rollouts), 1)),
        target_yaw=None if yaws is None else yaws[:, None].repeat(steps, 1),
        pick_pos=episodes.pick_pos[:, None].repeat(steps, 1) @ workcell.mount,
    )


def _follows_the_seat(workcell: Workcell) -> bool:
    """Return whether the cell's guard has `BeltRanges`, and so integrates the belt's speed."""
    return bool(workcell.tray or workcell.belt.stop_chance)


def _target_range(workcell: Workcell) -> Float[np.ndarray, "2 6"]:
    """Return the guard's ranges of the seat's start position in m and its velocity in m/s.

    Row 0 has the centres and row 1 the half-widths. The position is in the cell frame, and the
    velocity is in the belt's axes.
    """
    velocities = workcell.belt.velocities @ workcell.belt.axes
    if workcell.belt.stop_chance:
        velocities[0] = 0.0
    speed_noise = NOISE_SIGMAS * workcell.imperfections.target_speed_noise
    # The guard goes back to the start by the measured belt speed, so the noise of that speed adds
    # to the position's.
    if _follows_the_seat(workcell):
        travel_error = _travel_error(workcell, workcell.cycle_time)
    else:
        travel_error = speed_noise * workcell.cycle_time
    position_noise = _camera_error(workcell) + travel_error
    centres = np.r_[workcell.socket.position, velocities.mean(axis=0)]
    half_widths = OVERREACH * np.r_[workcell.socket.spread, np.ptp(velocities, axis=0) / 2]
    margins = np.repeat([SEAT_MARGIN + position_noise, BELT_SPEED_MARGIN + speed_noise], 3)
    return np.array([centres, half_widths + margins])


def _belt_ranges(workcell: Workcell) -> BeltRanges | None:
    """Return the limits on the seat's motion, for a cell with a tray or with a belt that stops."""
    if not _follows_the_seat(workcell):
        return None
    belt = workcell.belt
    top_speed = max(belt.speeds) * (1 + belt.ripple) + belt.acceleration * workcell.cycle_time
    braking = top_speed / min(belt.ramp) if belt.stop_chance else 0.0
    # The seat's mean begins as one reading, so a jump has the noise of two.
    noise = math.sqrt(2) * NOISE_SIGMAS * workcell.imperfections.target_noise
    return BeltRanges(
        acceleration=np.array(OVERREACH * (belt.acceleration + braking)),
        jump=np.array(SEAT_MARGIN + noise + _travel_error(workcell, SEAT_WINDOW)),
    )


def _tray_ranges(workcell: Workcell) -> TrayRanges | None:
    """Return the tray's ranges, within which a cycle may follow any complete cycle."""
    if workcell.tray is None:
        return None
    return TrayRanges(
        slots=workcell.tray.slots,
        start_distance=np.array(START_FACTOR * GRIP_ERROR_MM / 1000),
        start_yaw=np.array(START_FACTOR * np.radians(GRIP_YAW_DEG)),
        pick_distance=np.array(GRIP_OFFSET),
    )


def _measured_ranges(states: States, spans: int) -> tuple[Ranges, Ranges]:
    """Return the states' centres and widened half-widths, at the start and in each time span."""
    edges = np.linspace(0, states.shape[1] - 1, spans + 1).astype(int)
    windows = [states[:, :1]]
    windows += [states[:, first : last + 2] for first, last in itertools.pairwise(edges)]
    lowest = np.array([window.min(axis=(0, 1)) for window in windows])
    highest = np.array([window.max(axis=(0, 1)) for window in windows])
    return (lowest + highest) / 2, STATE_FACTOR * (highest - lowest) / 2


def _insertion_ranges(workcell: Workcell, states: States, spans: int) -> tuple[Ranges, Ranges]:
    """Return the centres and half-widths of `monitored_state`, at the start and in each span."""
    joints = len(workcell.home)
    centres, half_widths = _measured_ranges(states, spans)
    half_widths += np.r_[
        np.full(joints, ANGLE_MARGIN),
        np.full(joints, JOINT_SPEED_MARGIN + _joint_speed_error(workcell)),
        np.full(3, SEAT_MARGIN + _camera_error(workcell)),
    ]
    # The range of start poses is known exactly. It bounds the tip too, so the tip's offset from the
    # seat is not limited at the start.
    half_widths[0, :joints] = OVERREACH * workcell.start_noise + ANGLE_MARGIN / 5
    half_widths[0, -3:] = _UNLIMITED
    return centres, half_widths


def _transfer_ranges(workcell: Workcell, states: States, spans: int) -> tuple[Ranges, Ranges]:
    """Return the centres and half-widths of `monitored_transfer`, at the start and in each span.

    The deviation from the path is held tightly. The joint angles only tell the trained posture from
    another that has the same tool pose, and the joint speeds only that the arm starts at rest.
    """
    assert workcell.tray
    joints = len(workcell.home)
    angles = slice(joints)
    speeds = slice(joints, 2 * joints)
    # The last control step begins one step before the end, where the arm is at rest.
    centres, half_widths = _measured_ranges(np.concatenate([states, states[:, -1:]], 1), spans)
    turn_rate = JOINT_SPEED_MARGIN + _joint_speed_error(workcell)
    lever = np.linalg.norm(np.vstack([workcell.tray.slots, workcell.socket.position]), axis=1).max()
    margins = [
        SEAT_MARGIN + _camera_error(workcell),
        ANGLE_MARGIN,
        _yaw_margin(workcell),
        lever * turn_rate + NOISE_SIGMAS * workcell.imperfections.target_speed_noise,
        turn_rate,
    ]
    half_widths[:, 2 * joints :] += np.repeat(margins, _DEVIATION_WIDTHS)

    poses = np.vstack([slot_poses(workcell), states[..., angles].reshape(-1, joints)])
    centres[:, angles] = (poses.min(0) + poses.max(0)) / 2
    half_widths[:, angles] = np.ptp(poses, axis=0) / 2 + POSTURE_MARGIN
    centres[:, speeds] = 0.0
    half_widths[:, speeds] = np.inf
    # At the start, the joints' speeds bound the tip's too.
    half_widths[0, speeds] = START_FACTOR * REST_SPEED + _joint_speed_error(workcell)
    half_widths[0, -6:] = np.inf
    return centres, half_widths


def _within_joint_limits(
    workcell: Workcell, centres: Ranges, half_widths: Ranges
) -> Float[np.ndarray, "spans 2*monitored"]:
    """Return ranges as `Envelope.state`, cut so that no state beyond a joint's limits is inside."""
    arm = workcell.arm
    others = centres.shape[1] - 2 * len(workcell.home)
    symmetric = np.r_[arm.speed_limit + _joint_speed_error(workcell), np.full(others, _UNLIMITED)]
    lower_limits, upper_limits = np.r_[arm.joint_range, np.outer(symmetric, [-1, 1])].T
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


def _yaw_margin(workcell: Workcell) -> float:
    """Return the margin on a yaw that depends on the camera, in rad."""
    return ANGLE_MARGIN + NOISE_SIGMAS * workcell.imperfections.target_yaw_noise


def _joint_speed_error(workcell: Workcell) -> float:
    """Return the largest error in a measured joint speed that is to be expected, in rad/s."""
    return NOISE_SIGMAS * workcell.imperfections.joint_speed_noise


def _travel_error(workcell: Workcell, duration: float) -> float:
    """Return the largest error in m of the belt's measured speed, integrated over `duration` s."""
    noise = NOISE_SIGMAS * workcell.imperfections.target_speed_noise
    return noise * math.sqrt(workcell.control_step * duration)
