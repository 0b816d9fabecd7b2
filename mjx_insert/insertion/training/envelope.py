"""Measures what a controller was trained on, for its guard."""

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
from mjx_insert.insertion.evaluation.traces import Trace
from mjx_insert.insertion.task.network import deployed_layers

SPANS = 16  # of an episode, or twice that in a cycle
WIDEN = 1.3  # the corners of the cell's ranges do not hold quite every extreme of the motion
ANGLE_SPARE, SPEED_SPARE = np.radians(1), np.radians(12)  # rad and rad/s
SEAT_SPARE, BELT_SPARE = 0.002, 0.005  # m and m/s
LATENCY_WIDEN, LATENCY_SPARE = 1.1, 0.002  # a factor, and s
FAR = 10.0  # m
SIGMAS = 6  # of a sensor's noise: a false alarm in a billion readings

Watched = Float[np.ndarray, "episodes rows watched"]


def unguarded(workcell: Workcell, policy: Policy) -> Controller:
    """The controller, with ranges of the state that are yet to be measured."""
    config, belt, spans = policy.config, workcell.belt, SPANS * (1 + bool(workcell.cycle))
    ripple = 2 * belt.ripple * np.linalg.norm(belt.velocities[1])
    yaw_noise = SIGMAS * workcell.imperfections.target_yaw_noise + ANGLE_SPARE
    blank = Envelope(
        starts=np.maximum(np.arange(spans) / spans * workcell.cycle_time, AT_REST),
        state=np.zeros((spans + 1, 4 * len(workcell.home) + 6)),
        target=_target_range(workcell),
        belt_axes=belt.axes,
        speed_variation=OVERREACH * np.array([ripple, belt.acceleration]),
        yaw=np.array(OVERREACH * np.ptp(yaw_range(workcell)) / 2 + yaw_noise),
        latency=np.array(float(bool(config.servo))),  # so that one compile serves both
    )
    layers, return_layers = (deployed_layers(config, each) for each in policy[1:])
    return Controller(config, layers, workcell.control_step, blank, return_layers)


def with_guard(workcell: Workcell, policy: Policy) -> tuple[Controller, list[Trace]]:
    """The controller, with a guard that fits its motion in C MuJoCo, and those corner episodes."""
    config, controller = policy.config, unguarded(workcell, policy)
    blank, spans = controller.envelope, len(controller.envelope.starts)
    traces = run_corners(workcell, controller)
    states = np.array([monitored_state(config, each.qpos, each.qvel, each.seat) for each in traces])
    envelope = blank._replace(state=_state_ranges(workcell, states, spans))
    if config.servo:
        extra = max(_extra_latency(config.servo, each) for each in traces)
        envelope = envelope._replace(latency=np.array(LATENCY_WIDEN * extra + LATENCY_SPARE))
    return dataclasses.replace(controller, envelope=envelope), traces


def _target_range(workcell: Workcell) -> Float[np.ndarray, "2 6"]:
    speeds = workcell.belt.velocities @ workcell.belt.axes
    speed_noise = SIGMAS * workcell.imperfections.target_speed_noise
    # The guard works back to the start from the measured speed, so that speed's noise counts too.
    noise = _camera_error(workcell) + speed_noise * workcell.cycle_time
    reach = OVERREACH * np.r_[workcell.socket.spread, np.ptp(speeds, axis=0) / 2]
    spare = np.repeat([SEAT_SPARE + noise, BELT_SPARE + speed_noise], 3)
    return np.array([np.r_[workcell.socket.position, speeds.mean(0)], reach + spare])


def _state_ranges(
    workcell: Workcell, states: Watched, count: int
) -> Float[np.ndarray, "spans 2*watched"]:
    joints, edges = len(workcell.home), np.linspace(0, states.shape[1] - 1, count + 1)
    spans = [states[:, int(a) : int(b) + 2] for a, b in itertools.pairwise(edges)]
    low = np.array([span.min((0, 1)) for span in (states[:, :1], *spans)])
    high = np.array([span.max((0, 1)) for span in (states[:, :1], *spans)])
    speed_noise = SIGMAS * workcell.imperfections.joint_speed_noise
    spares = ANGLE_SPARE, SPEED_SPARE + speed_noise, SEAT_SPARE + _camera_error(workcell)
    middle = (low + high) / 2
    reach = WIDEN * (high - low) / 2 + np.repeat(spares, [joints, joints, 3])
    # The start poses are known exactly, and with them the tip's offset needs no watching.
    reach[0, :joints] = OVERREACH * workcell.start_noise + ANGLE_SPARE / 5
    reach[0, -3:] = FAR
    # Whatever the motion, a joint's own limits are outside.
    speeds = np.outer(np.r_[workcell.arm.speed_limit + speed_noise, [FAR] * 3], [-1, 1])
    limits = np.r_[workcell.arm.joint_range, speeds].T
    low, high = np.clip(middle - reach, *limits), np.clip(middle + reach, *limits)
    return np.hstack([(low + high) / 2, (high - low) / 2])


def _extra_latency(servo: ServoConfig, trace: Trace) -> float:
    """The farthest from the nominal latency that the controller's estimate gets in an episode."""
    reference, farthest = initial_reference(trace.qpos.shape[1]), 0.0
    poses = trace.qpos[: -1 : (len(trace.qpos) - 1) // len(trace.command)]
    for step, (qpos, targets) in enumerate(zip(poses, trace.command, strict=True)):
        reference = advance_reference(
            servo, observe_arm(reference, qpos, np.array([step])), targets
        )
        farthest = max(farthest, abs(float(reference.extra_latency[0])))
    return farthest


def _camera_error(workcell: Workcell) -> float:
    return workcell.imperfections.target_offset + SIGMAS * workcell.imperfections.target_noise
