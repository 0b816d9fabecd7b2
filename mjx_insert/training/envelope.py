"""Measures what a controller was trained on, for its guard."""

import copy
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
from mjx_insert.guard import Envelope
from mjx_insert.policy import Wiring
from mjx_insert.runtime import Controller, Layer
from mjx_insert.task.attempt import OVERREACH

EPISODES, SPANS = 64, 8
WIDEN = 1.3  # the corners of the cell's ranges do not hold quite every extreme of the motion
ANGLE_SPARE, SPEED_SPARE = np.radians(1), np.radians(12)  # rad and rad/s
SEAT_SPARE, BELT_SPARE = 0.002, 0.005  # m and m/s
SIGMAS = 6  # of a sensor's noise: a false alarm in a billion readings


def guarded(cell: Cell, arm: Arm, wiring: Wiring, layers: tuple[Layer, ...]) -> Controller:
    """The controller with these weights, and a guard that fits its motion in C MuJoCo."""
    blank = Envelope(np.zeros((1, 4 * len(cell.home))), _target_range(cell), belt_axes(cell))
    state = _state_ranges(cell, arm, Controller(wiring, layers, cell.control_step, blank))
    return Controller(wiring, layers, cell.control_step, blank._replace(state=state))


def _target_range(cell: Cell) -> Float[np.ndarray, "2 6"]:
    sizes, speeds = cell.imperfections, cell.belt_velocities @ belt_axes(cell)
    speed_noise = SIGMAS * sizes.target_speed_noise_mm_s / 1000
    # The guard works back to the start from the reported speed, and so from its noise.
    noise = (sizes.target_offset_mm + SIGMAS * sizes.target_noise_mm) / 1000
    noise += speed_noise * cell.duration
    position, spread = np.array([cell.socket.position_mm, cell.socket.spread_mm]) / 1000
    reach = OVERREACH * np.r_[spread, np.ptp(speeds, axis=0) / 2]
    spare = np.repeat([SEAT_SPARE + noise, BELT_SPARE + speed_noise], 3)
    return np.array([np.r_[position, speeds.mean(0)], reach + spare])


def _state_ranges(cell: Cell, arm: Arm, controller: Controller) -> Float[np.ndarray, "spans n"]:
    model, random, joints = scoring_model(cell), np.random.default_rng(0), len(cell.home)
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
        states = [np.hstack([trace.qpos, trace.qvel]) for trace in traces]
    spans = np.array_split(np.array(states), SPANS, axis=1)
    low = np.array([span.min((0, 1)) for span in spans])
    high = np.array([span.max((0, 1)) for span in spans])
    speed_noise = SIGMAS * np.radians(cell.imperfections.joint_speed_noise_deg_s)
    spare = np.repeat([ANGLE_SPARE, SPEED_SPARE + speed_noise], joints)
    middle, reach = (low + high) / 2, WIDEN * (high - low) / 2 + spare
    # Whatever the motion, a joint's own limits are outside.
    limits = np.r_[arm.joint_range, np.outer(arm.speed_limit + speed_noise, [-1, 1])].T
    low, high = np.clip(middle - reach, *limits), np.clip(middle + reach, *limits)
    return np.hstack([(low + high) / 2, (high - low) / 2])
