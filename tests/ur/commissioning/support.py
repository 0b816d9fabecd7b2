"""Synthetic belts and images with known ground truth, for the tests of `commission`."""

import re

import numpy as np
from scipy.spatial.transform import Rotation

from mjx_insert.ur.commissioning.belt import BeltTravel
from mjx_insert.ur.tracking.camera import Exposure

TICK = 0.002
TIMES = np.arange(0, 16, TICK)
RUNNING = 0.6, 13.0  # s
SEAT = np.array([-0.59, -0.18, 0.14])


def names_in(folder):
    return sorted(file.name for file in folder.iterdir())


def number_after(words, text):
    return float(re.search(re.escape(words) + r" (-?\d+(\.\d+)?)", text)[1])


def turned(degrees, axis="z", about=(0, 0, 0)):
    rotation = Rotation.from_euler(axis, degrees, degrees=True)
    return lambda seats: np.c_[rotation.apply(seats[:, :3] - about) + about, seats[:, 3]]


def started_and_stopped(speeds):
    """Return a belt's travel in metres, with ramps of half a second from and to rest."""
    ramps = np.interp(TIMES, [0.6, 1.1, 14, 14.5], [0, 1, 1, 0])
    return np.cumsum(ramps * speeds) * TICK


def conveyor_data(
    distort=lambda seats: seats,
    count=lambda metres: metres,
    speed=0.2,
    late=0.0,
    pitch=0.1,
    rate=30,
    view=0.25,
    yaws=(40, 100),
):
    """Return the counted travel and the images of `factory`'s line, with 0.2 mm of noise."""
    random = np.random.default_rng(0)
    metres = started_and_stopped(speed * (1 + 0.02 * np.sin(12 * TIMES)))
    along = np.arange(view, -metres[-1] - view, -pitch) - 0.01
    origins = np.c_[
        SEAT + np.c_[random.uniform(-0.005, 0.005, len(along)), along, 0 * along],
        np.radians(random.uniform(*yaws, len(along))),
    ]
    exposures = []
    for trigger, time in enumerate(np.arange(0, 15.5, 1 / rate)):
        seats = origins + np.array([0, np.interp(time + late, TIMES, metres), 0, 0])
        seats = seats[abs(seats[:, 1] - SEAT[1]) < view]
        seats += random.normal(size=seats.shape) * [2e-4, 2e-4, 2e-4, np.radians(0.2)]
        exposures.append(Exposure(trigger, time, np.nan, distort(seats)))
    return BeltTravel(TIMES, count(metres).round(5)), exposures
