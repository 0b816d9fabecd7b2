"""Labelled logs of the simulated servos, as plain CSV files."""

import zlib
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from actuators.servos import DRAG, RIGS, STEP, Rig, Servos
from mjx_insert.actuator import Log

FRAMES, SETTLING = 625, 30
SPAN = 0.6  # rad around home, within which the goals wander
DRAGGING = 0.5  # the share of the logs in which one joint drags
COUNTS = {"train": 400, "validate": 40, "test": 60, "other": 12, "other_test": 20}
OTHER_GAIN, OTHER_FRICTION = 0.8, 1.5  # of the other unit, in which no joint drags

_TITLES = {
    "position": "q",
    "velocity": "qd",
    "effort": "tau",
    "command": "cmd",
    "temperature": "temp",
}


def logs(folder: Path, name: str, use: str) -> list[Path]:
    """The files of a rig for one of `COUNTS`. They are made once, from a seed of their own."""
    files = [folder / name / f"{use}_{index:03}.csv" for index in range(COUNTS[use])]
    files[0].parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / name / f".{use}.lock"):
        if not files[-1].exists():
            random = np.random.default_rng(zlib.crc32(f"{name} {use}".encode()))
            channels = record(RIGS[name], len(files), random, other=use.startswith("other"))
            for index, file in enumerate(files):
                write_log(file, STEP, {key: values[index] for key, values in channels.items()})
    return files


def record(
    rig: Rig, count: int, random: np.random.Generator, other: bool = False
) -> dict[str, np.ndarray]:
    """Each channel, with the axes (log, frame, column)."""
    joints, time = len(rig.home), STEP * np.arange(-SETTLING, FRAMES)
    goals = rig.home + SPAN * np.array([wander(random, time, joints) for _ in range(count)])
    forces = np.array([_events(random, time, rig.forces) for _ in range(count)])
    drags = np.eye(joints)[random.integers(joints, size=count)] * (
        random.random((count, 1)) < DRAGGING * (not other)
    )
    unit = (OTHER_GAIN, OTHER_FRICTION) if other else (1.0, 1 + (DRAG - 1) * drags)
    servos = Servos(rig, goals[:, 0], random, *unit)
    frames = [servos.step(goals[:, row], forces[:, row]) for row in range(len(time))]
    channels = {key: np.stack([frame[key] for frame in frames], 1) for key in frames[0]}
    channels |= {"force": forces, "healthy": np.broadcast_to(1 - drags[:, None], goals.shape)}
    return {key: values[:, SETTLING:] for key, values in channels.items()}


def wander(
    random: np.random.Generator,
    time: np.ndarray,
    joints: int,
    seconds: tuple[float, float] = (0.7, 1.8),
) -> np.ndarray:
    """Smooth moves between random points from -1 to 1. One in six is a rest."""
    count = int(np.ptp(time) / seconds[0]) + 3
    ends, points = (
        time[0] + np.r_[0, random.uniform(*seconds, count).cumsum()],
        random.uniform(-1, 1, (count + 1, joints)),
    )
    for index in np.flatnonzero(random.random(count) < 1 / 6):
        points[index + 1] = points[index]
    move = np.searchsorted(ends, time, "right") - 1
    share = ease((time - ends[move]) / np.diff(ends)[move])[:, None]
    return points[move] + share * np.diff(points, axis=0)[move]


def ease(share: np.ndarray) -> np.ndarray:
    """From 0 to 1 with the least jerk, and level outside."""
    share = np.clip(share, 0, 1)
    return share**3 * (10 - 15 * share + 6 * share**2)


def as_log(name: str, step: float, channels: dict[str, np.ndarray], **kind: Any) -> Log:
    """Evenly spaced channels as a log. `kind` has any other fields of that."""
    return Log(name, step * np.arange(len(channels["position"])), channels, **kind)


def write_log(file: Path, step: float, channels: dict[str, np.ndarray]) -> None:
    """One log, in the plain layout."""
    header = ["t"]
    for name, values in channels.items():
        numbered = [f"{_TITLES.get(name, name)}{index}" for index in range(values.shape[1])]
        header += ["fx", "fy", "fz"] if name == "force" else numbered
    rows = np.column_stack(list(channels.values()))
    np.savetxt(
        file,
        np.c_[step * np.arange(len(rows)), rows],
        "%.7g",
        ",",
        header=",".join(header),
        comments="",
    )


def _events(
    random: np.random.Generator, time: np.ndarray, sizes: tuple[float, float]
) -> np.ndarray:
    """Free stretches alternate with a payload's weight, or a push in any direction."""
    forces, now = np.zeros((len(time), 3)), random.uniform(0, 2)
    while now < time[-1]:
        length, way = random.uniform(1, 3), random.standard_normal(3)
        way, ramp = (np.array([0, 0, -1.0]), 0.1) if random.random() < 0.5 else (way, 0.3)
        level = np.clip(np.minimum(time - now, now + length - time) / ramp, 0, 1)
        forces += np.outer(level, random.uniform(*sizes) * way / np.linalg.norm(way))
        now += length + random.uniform(1, 3)
    return forces
