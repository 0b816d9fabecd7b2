"""Measures what a controller was trained on, for its guard."""

import copy
import dataclasses
import itertools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from jaxtyping import Float

from mjx_insert.cell.episodes import draw_size, make_episode
from mjx_insert.cell.scene import scoring_model
from mjx_insert.cell.workcell import Workcell
from mjx_insert.control.config import PolicyConfig
from mjx_insert.control.controller import Controller
from mjx_insert.control.guard import Envelope, watched
from mjx_insert.control.policy import Layer
from mjx_insert.evaluation.scoring import THREADS
from mjx_insert.evaluation.simulator import simulate
from mjx_insert.insertion.network import deployed_layers
from mjx_insert.insertion.task import OVERREACH
from mjx_insert.plant.disturbances import draw_shapes, make_disturbances

EPISODES, SPANS = 64, 16
AT_REST = 0.0005  # s: up to this time, the arm is in a start pose
WIDEN = 1.3  # the corners of the cell's ranges do not hold quite every extreme of the motion
ANGLE_SPARE, SPEED_SPARE = np.radians(1), np.radians(12)  # rad and rad/s
SEAT_SPARE, BELT_SPARE = 0.002, 0.005  # m and m/s
FAR = 10.0  # m
SIGMAS = 6  # of a sensor's noise: a false alarm in a billion readings

Watched = Float[np.ndarray, "episodes rows watched"]


def with_guard(workcell: Workcell, config: PolicyConfig, layers: Sequence[Layer]) -> Controller:
    """The controller with these weights, and a guard that fits its motion in C MuJoCo."""
    starts = np.maximum(np.arange(SPANS) / SPANS * workcell.duration, AT_REST)
    blank = Envelope(starts, np.zeros(0), _target_range(workcell), workcell.belt.axes)
    controller = Controller(config, deployed_layers(config, layers), workcell.control_step, blank)
    ranges = _state_ranges(workcell, _watch_corners(workcell, controller))
    return dataclasses.replace(controller, envelope=blank._replace(state=ranges))


def _target_range(workcell: Workcell) -> Float[np.ndarray, "2 6"]:
    speeds = workcell.belt.velocities @ workcell.belt.axes
    speed_noise = SIGMAS * workcell.imperfections.target_speed_noise
    # The guard works back to the start from the measured speed, so that speed's noise counts too.
    noise = _camera_error(workcell) + speed_noise * workcell.duration
    reach = OVERREACH * np.r_[workcell.socket.spread, np.ptp(speeds, axis=0) / 2]
    spare = np.repeat([SEAT_SPARE + noise, BELT_SPARE + speed_noise], 3)
    return np.array([np.r_[workcell.socket.position, speeds.mean(0)], reach + spare])


def _watch_corners(workcell: Workcell, controller: Controller) -> Watched:
    model, random = scoring_model(workcell), np.random.default_rng(0)
    (sizes, noise), starts = draw_shapes(workcell), []
    for index in range(EPISODES):
        # Every corner of the zone and the belt's speeds in turn, with the rest at random ends.
        signs = np.r_[random.integers(2, size=draw_size(workcell) - 4), (index >> np.arange(4)) & 1]
        episode = make_episode(workcell, OVERREACH * (2 * signs - 1))
        draw = np.append(random.choice([-1, 1], sizes[0] - 1), random.uniform(-1, 1))
        starts.append((episode, make_disturbances(workcell, draw, random.standard_normal(noise))))
    with ThreadPoolExecutor(THREADS) as pool:
        traces = pool.map(lambda x: simulate(workcell, model, copy.copy(controller), *x), starts)
        return np.array([watched(controller.config, t.qpos, t.qvel, t.seat) for t in traces])


def _state_ranges(workcell: Workcell, states: Watched) -> Float[np.ndarray, "spans 2*watched"]:
    joints, edges = len(workcell.home), np.linspace(0, states.shape[1] - 1, SPANS + 1)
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


def _camera_error(workcell: Workcell) -> float:
    return workcell.imperfections.target_offset + SIGMAS * workcell.imperfections.target_noise
