"""How the sockets move in a camera's pictures, with no trust in its frame or in the encoder."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import ndimage
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from mjx_insert.cell.workcell import Socket
from mjx_insert.ur.commissioning.belt_survey import Travel
from mjx_insert.ur.tool import Point
from mjx_insert.ur.tracking.feed import Exposure
from mjx_insert.ur.tracking.tracker import SIGHTINGS

LEAST_SIGHTINGS = 30  # beyond each socket's first, from which a camera is measured

_PAIRS = 150  # of pictures, on which each guess of the sockets' motion is scored
_GUESSES = 15  # of those pairs, from which the guesses are taken
_FORGETTING = 5  # pictures without a socket, after which its track ends
_ITERATIONS = 25
_MAX_DELAY = 1.0  # s
_SIGMAS = 6  # of the noise, and the spare, beyond which a sighting is false
_PLACE_SPARE = 0.0003  # m
_YAW_SPARE = math.radians(0.5)
_LEAST_NOISE = 5e-6  # m
_MEDIAN_TO_SIGMA = 1.4826  # of the absolute value of a normal variable


class Sockets(NamedTuple):
    """The sockets that several pictures agreed on, in SI units and the camera's frame."""

    origins: Float[np.ndarray, "sockets 3"]
    """Where each seat is at a travel of zero."""
    places: Float[np.ndarray, "sockets 3"]
    """Where each was seen, on average."""
    yaws: Float[np.ndarray, " sockets"]
    """The yaw of each in one picture, as the camera gave it."""
    triggers: Int[np.ndarray, "sockets 2"]
    """The first and the last picture of each."""


class CameraFit(NamedTuple):
    """A fit of `seat = origin + motion * travel(time + delay)` to the pictures, in SI units."""

    motion: Point
    motion_error: float
    """The standard error of each component of `motion`. The next but one is that of `delay`."""
    delay: float
    delay_error: float
    noise: float
    """The standard deviation of the true sightings, along the worst axis."""
    yaw_noise: float
    dropout: float
    false: int
    """How many sightings were left out as false."""
    sockets: Sockets


class _Line(NamedTuple):
    """The fitted motion, and each sighting's residual from it."""

    motion: Point
    motion_error: float
    delay: float
    delay_error: float
    origins: Float[np.ndarray, "tracks 3"]
    residuals: Float[np.ndarray, "sightings 3"]


def fit_camera(
    exposures: list[Exposure], travel: Travel, expected: Point, socket: Socket
) -> CameraFit | None:
    """Return how the pictures follow a travel, or None if too few of them show a socket.

    `expected` is the motion of a socket for each unit of travel, if all is set up rightly.
    """
    counts = [len(each.seats) for each in exposures]
    if sum(counts) <= LEAST_SIGHTINGS:
        return None
    times = np.array([each.time for each in exposures])
    motion = _rough_motion(exposures, travel.at(times), expected)
    tracks = _associate(exposures, np.outer(travel.at(times), motion), socket.outer_radius)
    seats = np.vstack([each.seats for each in exposures])
    triggers = np.repeat([each.trigger for each in exposures], counts)
    times = np.repeat(times, counts)
    lasting = np.bincount(tracks)[tracks] >= SIGHTINGS
    if lasting.sum() <= LEAST_SIGHTINGS:
        return None
    tracks = np.unique(tracks[lasting], return_inverse=True)[1]
    seats = seats[lasting]
    triggers = triggers[lasting]
    line = _fit_line(seats[:, :3], times[lasting], tracks, travel, motion)
    turns = _yaw_residuals(seats[:, 3], tracks, socket.yaw_period) * bool(socket.yaw)
    true = _is_true(line.residuals, _PLACE_SPARE) & _is_true(turns[:, None], _YAW_SPARE)
    is_real = np.bincount(tracks, true) >= np.maximum(np.bincount(tracks) / 2, SIGHTINGS)
    true &= is_real[tracks]
    real = np.flatnonzero(is_real)
    if (freedom := true.sum() - len(real)) < LEAST_SIGHTINGS:
        return None
    ends = np.c_[ndimage.minimum(triggers, tracks, real), ndimage.maximum(triggers, tracks, real)]
    firsts = np.unique(tracks[true], return_index=True)[1]
    places = _track_means(seats[:, :3], tracks, true)[real]
    turns = turns - _track_means(turns[:, None], tracks, true)[tracks, 0]
    answered = is_real[tracks].sum() - len(real)
    return CameraFit(
        motion=line.motion,
        motion_error=line.motion_error,
        delay=line.delay,
        delay_error=line.delay_error,
        noise=math.sqrt((line.residuals[true] ** 2).sum(0).max() / freedom),
        yaw_noise=math.sqrt((turns[true] ** 2).sum() / freedom),
        dropout=max(float(1 - answered / np.ptp(ends, axis=1).sum()), 0.0),
        false=int(sum(counts) - true.sum()),
        sockets=Sockets(line.origins[real], places, seats[true, 3][firsts], ends),
    )


def _rough_motion(exposures: list[Exposure], travels: np.ndarray, expected: Point) -> Point:
    """Return the motion that best carries the seats of each picture onto those of the next."""
    pairs = [
        (before.seats[:, :3], after.seats[:, :3], step)
        for (before, after), step in zip(
            itertools.pairwise(exposures), np.diff(travels), strict=True
        )
        if len(before.seats) and len(after.seats) and step
    ]
    pairs = pairs[:: max(len(pairs) // _PAIRS, 1)]
    guesses = [expected[None]]
    for before, after, step in pairs[:: max(len(pairs) // _GUESSES, 1)]:
        guesses.append((after - before[len(before) // 2]) / step)
    motions = np.vstack(guesses)
    scores = np.zeros(len(motions))
    for before, after, step in pairs:
        moves = (after - before[:, None]).reshape(-1, 3)
        misses = cdist(step * motions, moves).reshape(len(motions), len(before), -1).min(2)
        scores += np.log(misses + _PLACE_SPARE).sum(1)  # so that a false seat counts for little
    return motions[scores.argmin()]


def _associate(exposures: list[Exposure], shifts: np.ndarray, gate: float) -> np.ndarray:
    """Return the number of the track of each seat, given how far each picture's have moved."""
    numbers = itertools.count()
    active: dict[int, tuple[int, Point]] = {}
    tracks = []
    for picture, (exposure, shift) in enumerate(zip(exposures, shifts, strict=True)):
        active = {name: last for name, last in active.items() if picture - last[0] <= _FORGETTING}
        names = list(active)
        origins = exposure.seats[:, :3] - shift
        distances = cdist(origins, np.reshape([origin for _, origin in active.values()], (-1, 3)))
        rows, columns = linear_sum_assignment(np.minimum(distances, gate))
        matches = {
            i: names[j] for i, j in zip(rows, columns, strict=True) if distances[i, j] < gate
        }
        for row, origin in enumerate(origins):
            tracks.append(matches[row] if row in matches else next(numbers))
            active[tracks[-1]] = picture, origin
    return np.array(tracks)


def _fit_line(
    places: np.ndarray, times: np.ndarray, tracks: np.ndarray, travel: Travel, motion: Point
) -> _Line:
    """Fit the motion and the delay by Gauss-Newton steps, with Cauchy weights on the sightings."""
    delay = 0.0
    shifted = places - np.outer(travel.at(times), motion)
    origins = np.column_stack([_track_medians(column, tracks) for column in shifted.T])
    residuals = shifted - origins[tracks]
    for _ in range(_ITERATIONS):
        sigma = max(_robust_sigma(residuals), _LEAST_NOISE)
        weights = 1 / (1 + (residuals**2).sum(1) / (4 * sigma) ** 2)
        rows = np.c_[travel.at(times + delay), travel.speed(times + delay, 0.04), places]
        rows -= _track_means(rows, tracks, weights)[tracks]
        rows *= np.sqrt(weights)[:, None]
        moved, speeds, seen = rows[:, 0], rows[:, 1], rows[:, 2:]
        spread = max(moved @ moved, 1e-12)
        # Only the changes of speed that the travel does not explain can show a delay.
        speeds = speeds - moved * (moved @ speeds) / spread
        motion = moved @ seen / spread
        information = (speeds @ speeds) * (motion @ motion)
        if information > (sigma / _MAX_DELAY) ** 2:
            step = speeds @ seen @ motion / information
            delay = min(max(delay + step, -_MAX_DELAY), _MAX_DELAY)
        shifted = places - np.outer(travel.at(times + delay), motion)
        origins = _track_means(shifted, tracks, weights)
        residuals = shifted - origins[tracks]
    delay_error = sigma / math.sqrt(information) if information else math.inf
    return _Line(motion, sigma / math.sqrt(spread), float(delay), delay_error, origins, residuals)


def _yaw_residuals(yaws: np.ndarray, tracks: np.ndarray, period: float) -> np.ndarray:
    """Return how far each yaw is from the median of its track, in radians."""
    angles = math.tau * yaws / period
    sine, cosine = (np.bincount(tracks, part(angles)) for part in (np.sin, np.cos))
    turns = (angles - np.arctan2(sine, cosine)[tracks] + math.pi) % math.tau - math.pi
    return (turns - _track_medians(turns, tracks)[tracks]) * period / math.tau


def _is_true(residuals: np.ndarray, spare: float) -> Bool[np.ndarray, " sightings"]:
    return (abs(residuals) <= spare + _SIGMAS * _robust_sigma(residuals)).all(1)


def _robust_sigma(residuals: np.ndarray) -> float:
    """Return the standard deviation of the worst column, whatever its outliers."""
    return _MEDIAN_TO_SIGMA * float(np.median(abs(residuals), axis=0).max())


def _track_medians(values: np.ndarray, tracks: np.ndarray) -> np.ndarray:
    return np.asarray(ndimage.median(values, tracks, np.arange(tracks.max() + 1)))


def _track_means(rows: np.ndarray, tracks: np.ndarray, weights: np.ndarray) -> np.ndarray:
    sums = np.column_stack([np.bincount(tracks, weights * column) for column in rows.T])
    return sums / np.maximum(np.bincount(tracks, weights), 1e-300)[:, None]
