"""Random motions, and labelled logs of the simulated servo arms as CSV files."""

import zlib
from pathlib import Path

import filelock
import numpy as np

from actuators.servos import DRAG_FACTOR, RIGS, STEP, Rig, ServoArms
from mjx_insert.actuator import Log

FRAMES = 625
SETTLING_FRAMES = 30  # that are simulated before a log begins
GOAL_RANGE = 0.6  # rad about home, within which the goals move
DRAG_PROBABILITY = 0.5  # that one joint drags in a log
LOG_COUNTS = {"train": 400, "validate": 40, "test": 60, "other": 12, "other_test": 20}
# The other unit of an arm has these factors on its gain and friction, and no joint of it drags.
OTHER_GAIN = 0.8
OTHER_FRICTION = 1.5

_COLUMN_TITLES = {
    "position": "q",
    "velocity": "qd",
    "effort": "tau",
    "command": "cmd",
    "temperature": "temp",
}


def log_files(folder: Path, rig_name: str, use: str) -> list[Path]:
    """Return a rig's files for one use in `LOG_COUNTS`, and record them once from their seed."""
    rig_folder = folder / rig_name
    rig_folder.mkdir(parents=True, exist_ok=True)
    files = [rig_folder / f"{use}_{index:03}.csv" for index in range(LOG_COUNTS[use])]
    with filelock.FileLock(rig_folder / f".{use}.lock"):
        if not files[-1].exists():
            random = np.random.default_rng(zlib.crc32(f"{rig_name} {use}".encode()))
            channels = record(RIGS[rig_name], len(files), random, use.startswith("other"))
            for index, file in enumerate(files):
                write_log(file, STEP, {name: values[index] for name, values in channels.items()})
    return files


def record(
    rig: Rig, count: int, random: np.random.Generator, other_unit: bool = False
) -> dict[str, np.ndarray]:
    """Return each channel of `count` logs of a rig, with the axes (log, frame, column)."""
    joints = len(rig.home)
    time = STEP * np.arange(-SETTLING_FRAMES, FRAMES)
    moves = np.array([random_moves(random, time, joints) for _ in range(count)])
    goals = rig.home + GOAL_RANGE * moves
    forces = np.array([_random_forces(random, time, rig.force_range) for _ in range(count)])
    chosen_joint = np.eye(joints)[random.integers(joints, size=count)]
    drags = chosen_joint * (random.random((count, 1)) < (0 if other_unit else DRAG_PROBABILITY))
    if other_unit:
        arms = ServoArms(rig, goals[:, 0], random, OTHER_GAIN, OTHER_FRICTION)
    else:
        arms = ServoArms(rig, goals[:, 0], random, friction=1 + (DRAG_FACTOR - 1) * drags)
    frames = [arms.step(goals[:, row], forces[:, row]) for row in range(len(time))]
    channels = {name: np.stack([frame[name] for frame in frames], 1) for name in frames[0]}
    channels["force"] = forces
    channels["healthy"] = np.broadcast_to(1 - drags[:, None], goals.shape)
    return {name: values[:, SETTLING_FRAMES:] for name, values in channels.items()}


def random_moves(
    random: np.random.Generator,
    time: np.ndarray,
    joints: int,
    durations: tuple[float, float] = (0.7, 1.8),
) -> np.ndarray:
    """Return smooth moves between random points from -1 to 1, of which one in six is a rest.

    `durations` are the shortest and the longest time of a move, in s.
    """
    shortest, longest = durations
    count = int(np.ptp(time) / shortest) + 3
    knot_times = time[0] + np.r_[0, random.uniform(shortest, longest, count).cumsum()]
    points = random.uniform(-1, 1, (count + 1, joints))
    for index in np.flatnonzero(random.random(count) < 1 / 6):
        points[index + 1] = points[index]
    move = np.searchsorted(knot_times, time, "right") - 1
    progress = minimum_jerk((time - knot_times[move]) / np.diff(knot_times)[move])[:, None]
    return points[move] + progress * np.diff(points, axis=0)[move]


def minimum_jerk(phase: np.ndarray) -> np.ndarray:
    """Return the progress from 0 to 1 with the least jerk, for a phase from 0 to 1 or beyond."""
    clipped = np.clip(phase, 0, 1)
    return clipped**3 * (10 - 15 * clipped + 6 * clipped**2)


def as_log(name: str, step: float, channels: dict[str, np.ndarray], effort_unit: str = "Nm") -> Log:
    """Return channels whose rows are `step` seconds apart as a log."""
    return Log(name, step * np.arange(len(channels["position"])), channels, effort_unit)


def split_frames(channels: dict[str, np.ndarray]) -> list[dict[str, np.ndarray]]:
    """Return each row of a log's channels, as the arguments of one call of a stream."""
    rows = range(len(channels["position"]))
    return [{name: values[row] for name, values in channels.items()} for row in rows]


def write_log(file: Path, step: float, channels: dict[str, np.ndarray]) -> None:
    """Write channels whose rows are `step` seconds apart as a CSV file in the plain layout."""
    header = ["t"]
    for name, values in channels.items():
        numbered = [f"{_COLUMN_TITLES.get(name, name)}{index}" for index in range(values.shape[1])]
        header += ["fx", "fy", "fz"] if name == "force" else numbered
    time = step * np.arange(len(channels["position"]))
    rows = np.column_stack([time, *channels.values()])
    np.savetxt(file, rows, "%.7g", ",", header=",".join(header), comments="")


def _random_forces(
    random: np.random.Generator, time: np.ndarray, force_range: tuple[float, float]
) -> np.ndarray:
    """Return forces in N in which free stretches alternate with a payload's weight or a push."""
    forces = np.zeros((len(time), 3))
    start = random.uniform(0, 2)
    while start < time[-1]:
        duration = random.uniform(1, 3)
        direction = random.standard_normal(3)
        rise_time = 0.3
        if random.random() < 0.5:
            direction = np.array([0, 0, -1.0])
            rise_time = 0.1
        level = np.clip(np.minimum(time - start, start + duration - time) / rise_time, 0, 1)
        peak = random.uniform(*force_range) * direction / np.linalg.norm(direction)
        forces += np.outer(level, peak)
        start += duration + random.uniform(1, 3)
    return forces
