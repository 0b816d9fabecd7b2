"""Measures what a controller was trained on, for its guard."""

import copy
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from jaxtyping import Float

from mjx_insert.cell.arm import Arm
from mjx_insert.cell.episodes import draw_size, make_episode
from mjx_insert.cell.imperfections import flaw_shapes, make_flaws
from mjx_insert.cell.scene import belt_axes, scoring_model
from mjx_insert.cell.schema import Cell
from mjx_insert.evaluation.scoring import THREADS
from mjx_insert.evaluation.simulator import simulate
from mjx_insert.guard import Envelope, watched
from mjx_insert.policy import Wiring
from mjx_insert.runtime import Controller, Layer
from mjx_insert.task.attempt import OVERREACH

EPISODES, SPANS = 64, 16
AT_REST = 0.0005  # s: up to this time, the arm is in a start pose
WIDEN = 1.3  # the corners of the cell's ranges do not hold quite every extreme of the motion
ANGLE_SPARE, SPEED_SPARE = np.radians(1), np.radians(12)  # rad and rad/s
SEAT_SPARE, BELT_SPARE = 0.002, 0.005  # m and m/s
FAR = 10.0  # m
SIGMAS = 6  # of a sensor's noise: a false alarm in a billion readings


def guarded(cell: Cell, arm: Arm, wiring: Wiring, layers: tuple[Layer, ...]) -> Controller:
    """The controller with these weights, and a guard that fits its motion in C MuJoCo."""
    starts = np.maximum(np.arange(SPANS) / SPANS * cell.duration, AT_REST)
    blank = Envelope(starts, np.zeros(0), _target_range(cell), belt_axes(cell))
    states = _watch_corners(cell, Controller(wiring, layers, cell.control_step, blank))
    envelope = blank._replace(state=_state_ranges(cell, arm, states))
    return Controller(wiring, layers, cell.control_step, envelope)


def _target_range(cell: Cell) -> Float[np.ndarray, "2 6"]:
    sizes, speeds = cell.imperfections, cell.belt_velocities @ belt_axes(cell)
    speed_noise = SIGMAS * sizes.target_speed_noise_mm_s / 1000
    # The guard works back to the start from the reported speed, and so from its noise.
    noise = _camera_error(cell) + speed_noise * cell.duration
    position, spread = np.array([cell.socket.position_mm, cell.socket.spread_mm]) / 1000
    reach = OVERREACH * np.r_[spread, np.ptp(speeds, axis=0) / 2]
    spare = np.repeat([SEAT_SPARE + noise, BELT_SPARE + speed_noise], 3)
    return np.array([np.r_[position, speeds.mean(0)], reach + spare])


def _watch_corners(
    cell: Cell, controller: Controller
) -> Float[np.ndarray, "episodes rows watched"]:
    model, random = scoring_model(cell), np.random.default_rng(0)
    (sizes, noise), starts = flaw_shapes(cell), []
    for index in range(EPISODES):
        # Every corner of the zone and the belt's speeds in turn, with the rest at random ends.
        signs = np.r_[random.integers(2, size=draw_size(cell) - 4), (index >> np.arange(4)) & 1]
        episode = make_episode(cell, OVERREACH * (2 * signs - 1))
        draw = np.append(random.choice([-1, 1], sizes[0] - 1), random.uniform(-1, 1))
        starts.append((episode, make_flaws(cell, draw, random.standard_normal(noise))))
    with ThreadPoolExecutor(THREADS) as pool:
        traces = pool.map(
            lambda start: simulate(cell, model, copy.copy(controller), *start), starts
        )
        return np.array([watched(controller.wiring, t.qpos, t.qvel, t.seat) for t in traces])


def _state_ranges(
    cell: Cell, arm: Arm, states: Float[np.ndarray, "episodes rows watched"]
) -> Float[np.ndarray, "spans 2*watched"]:
    joints, edges = len(cell.home), np.linspace(0, states.shape[1] - 1, SPANS + 1)
    spans = [states[:, int(a) : int(b) + 2] for a, b in itertools.pairwise(edges)]
    low = np.array([span.min((0, 1)) for span in (states[:, :1], *spans)])
    high = np.array([span.max((0, 1)) for span in (states[:, :1], *spans)])
    speed_noise = SIGMAS * np.radians(cell.imperfections.joint_speed_noise_deg_s)
    spares = ANGLE_SPARE, SPEED_SPARE + speed_noise, SEAT_SPARE + _camera_error(cell)
    middle, reach = (
        (low + high) / 2,
        WIDEN * (high - low) / 2 + np.repeat(spares, [joints, joints, 3]),
    )
    # The start poses are known exactly, and with them the tip's offset needs no watching.
    reach[0, :joints] = OVERREACH * np.radians(cell.robot.start_noise_deg) + ANGLE_SPARE / 5
    reach[0, -3:] = FAR
    # Whatever the motion, a joint's own limits are outside.
    speeds = np.outer(np.r_[arm.speed_limit + speed_noise, [FAR] * 3], [-1, 1])
    limits = np.r_[arm.joint_range, speeds].T
    low, high = np.clip(middle - reach, *limits), np.clip(middle + reach, *limits)
    return np.hstack([(low + high) / 2, (high - low) / 2])


def _camera_error(cell: Cell) -> float:
    return (
        cell.imperfections.target_offset_mm + SIGMAS * cell.imperfections.target_noise_mm
    ) / 1000
