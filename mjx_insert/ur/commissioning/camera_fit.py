"""A robust fit of the sockets' motion in images, assuming no calibration of camera or encoder."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import ndimage
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from mjx_insert.cell.workcell import Socket
from mjx_insert.cell.zone import MIN_SIGHTINGS
from mjx_insert.ur.commissioning.belt import BeltTravel
from mjx_insert.ur.tool import Point
from mjx_insert.ur.tracking.camera import Exposure
from mjx_insert.ur.tracking.tracker import POSITION_MARGIN, YAW_MARGIN

LEAST_SIGHTINGS = 30  # the fewest sightings, not counting each socket's first, that a fit needs

_PAIRS = 150  # pairs of consecutive images on which each guess of the sockets' motion is scored
_GUESSES = 15  # pairs among those from which the guesses are taken
_FORGETTING = 5  # images without a socket, after which its track ends
_ITERATIONS = 25
_MAX_DELAY = 1.0  # s
_SIGMAS = 6  # standard deviations, beyond the tracker's margin, from which a sighting is an outlier
_LEAST_NOISE = 5e-6  # m
_MEDIAN_TO_SIGMA = 1.4826  # the standard deviation of a normal variable over its median deviation


class ObservedSockets(NamedTuple):
    """The sockets that several images agreed on, in SI units and the camera's frame."""

    origins: Float[np.ndarray, "sockets 3"]
    """The position of each seat at a travel of zero."""
    positions: Float[np.ndarray, "sockets 3"]
    """The mean position at which each seat was seen."""
    yaws: Float[np.ndarray, " sockets"]
    """The yaw of each socket in its first inlier sighting, as the camera gave it."""
    triggers: Int[np.ndarray, "sockets 2"]
    """The trigger numbers of the first and the last image of each socket."""


class CameraFit(NamedTuple):
    """A fit of `seat = origin + motion * travel(time + delay)` to the images, in SI units."""

    motion: Point
    """The displacement of a seat for each unit of travel."""
    motion_error: float
    """The standard error of each component of `motion`."""
    delay: float
    """The time by which the exposures are later than assumed, in seconds."""
    delay_error: float
    """The standard error of `delay`, in seconds."""
    noise: float
    """The standard deviation of the inliers along the worst axis, in metres."""
    yaw_noise: float
    """The standard deviation of the inliers' yaws, in radians."""
    dropout: float
    """The fraction of the images that was lost."""
    outliers: int
    """The number of sightings that were left out as outliers."""
    sockets: ObservedSockets
    """The sockets that were seen."""


class _MotionFit(NamedTuple):
    """The fitted motion, and each sighting's residual from it."""

    motion: Point
    motion_error: float
    delay: float
    delay_error: float
    origins: Float[np.ndarray, "tracks 3"]
    residuals: Float[np.ndarray, "sightings 3"]


def fit_camera(
    exposures: list[Exposure], travel: BeltTravel, expected: Point, socket: Socket
) -> CameraFit | None:
    """Fit the sockets' positions to the belt's travel. Return None if there are too few sightings.

    `expected` is a socket's displacement per unit of travel if the calibration is right.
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
    lasting = np.bincount(tracks)[tracks] >= MIN_SIGHTINGS
    if lasting.sum() <= LEAST_SIGHTINGS:
        return None
    _, tracks = np.unique(tracks[lasting], return_inverse=True)
    seats = seats[lasting]
    triggers = triggers[lasting]
    fit = _fit_motion(seats[:, :3], times[lasting], tracks, travel, motion)
    turns = np.zeros(len(seats))
    if socket.yaw:
        turns = _yaw_residuals(seats[:, 3], tracks, socket.yaw_period)
    inliers = _is_inlier(fit.residuals, POSITION_MARGIN) & _is_inlier(turns[:, None], YAW_MARGIN)
    is_real = np.bincount(tracks, inliers) >= np.maximum(np.bincount(tracks) / 2, MIN_SIGHTINGS)
    inliers &= is_real[tracks]
    real = np.flatnonzero(is_real)
    degrees_of_freedom = inliers.sum() - len(real)
    if degrees_of_freedom < LEAST_SIGHTINGS:
        return None
    ends = np.c_[ndimage.minimum(triggers, tracks, real), ndimage.maximum(triggers, tracks, real)]
    _, firsts = np.unique(tracks[inliers], return_index=True)
    positions = _track_means(seats[:, :3], tracks, inliers)[real]
    turns = turns - _track_means(turns[:, None], tracks, inliers)[tracks, 0]
    answered = is_real[tracks].sum() - len(real)
    return CameraFit(
        motion=fit.motion,
        motion_error=fit.motion_error,
        delay=fit.delay,
        delay_error=fit.delay_error,
        noise=math.sqrt((fit.residuals[inliers] ** 2).sum(0).max() / degrees_of_freedom),
        yaw_noise=math.sqrt((turns[inliers] ** 2).sum() / degrees_of_freedom),
        dropout=max(float(1 - answered / np.ptp(ends, axis=1).sum()), 0.0),
        outliers=int(sum(counts) - inliers.sum()),
        sockets=ObservedSockets(fit.origins[real], positions, seats[inliers, 3][firsts], ends),
    )


def _rough_motion(exposures: list[Exposure], travels: np.ndarray, expected: Point) -> Point:
    """Return the motion per unit of travel that best maps each image's seats onto the next's."""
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
        scores += np.log(misses + POSITION_MARGIN).sum(1)  # so that a false seat counts for little
    return motions[scores.argmin()]


def _associate(exposures: list[Exposure], shifts: np.ndarray, gate: float) -> np.ndarray:
    """Return each sighting's track number. `shifts` is the belt's displacement in each image."""
    numbers = itertools.count()
    active: dict[int, tuple[int, Point]] = {}
    tracks = []
    for picture, (exposure, shift) in enumerate(zip(exposures, shifts, strict=True)):
        active = {
            name: (last_seen, origin)
            for name, (last_seen, origin) in active.items()
            if picture - last_seen <= _FORGETTING
        }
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


def _fit_motion(
    positions: np.ndarray, times: np.ndarray, tracks: np.ndarray, travel: BeltTravel, motion: Point
) -> _MotionFit:
    """Fit the motion and the delay by Gauss-Newton steps, with Cauchy weights on the sightings."""
    delay = 0.0
    shifted = positions - np.outer(travel.at(times), motion)
    origins = np.column_stack([_track_medians(column, tracks) for column in shifted.T])
    residuals = shifted - origins[tracks]
    for _ in range(_ITERATIONS):
        sigma = max(_robust_sigma(residuals), _LEAST_NOISE)
        weights = 1 / (1 + (residuals**2).sum(1) / (4 * sigma) ** 2)
        rows = np.c_[travel.at(times + delay), travel.speed(times + delay, 0.04), positions]
        rows -= _track_means(rows, tracks, weights)[tracks]
        rows *= np.sqrt(weights)[:, None]
        moved = rows[:, 0]
        speeds = rows[:, 1]
        seen = rows[:, 2:]
        spread = max(moved @ moved, 1e-12)
        # Only the changes of speed that the travel does not explain can show a delay.
        speeds = speeds - moved * (moved @ speeds) / spread
        motion = moved @ seen / spread
        information = (speeds @ speeds) * (motion @ motion)
        if information > (sigma / _MAX_DELAY) ** 2:
            step = speeds @ seen @ motion / information
            delay = min(max(delay + step, -_MAX_DELAY), _MAX_DELAY)
        shifted = positions - np.outer(travel.at(times + delay), motion)
        origins = _track_means(shifted, tracks, weights)
        residuals = shifted - origins[tracks]
    delay_error = sigma / math.sqrt(information) if information else math.inf
    return _MotionFit(
        motion, sigma / math.sqrt(spread), float(delay), delay_error, origins, residuals
    )


def _yaw_residuals(yaws: np.ndarray, tracks: np.ndarray, period: float) -> np.ndarray:
    """Return how far each yaw is from the median of its track, in radians."""
    angles = math.tau * yaws / period
    sine, cosine = (np.bincount(tracks, part(angles)) for part in (np.sin, np.cos))
    turns = (angles - np.arctan2(sine, cosine)[tracks] + math.pi) % math.tau - math.pi
    return (turns - _track_medians(turns, tracks)[tracks]) * period / math.tau


def _is_inlier(residuals: np.ndarray, margin: float) -> Bool[np.ndarray, " sightings"]:
    """Return whether each row of residuals is within the margin and the noise."""
    return (abs(residuals) <= margin + _SIGMAS * _robust_sigma(residuals)).all(1)


def _robust_sigma(residuals: np.ndarray) -> float:
    """Return the largest standard deviation of any column, estimated from median deviations."""
    return _MEDIAN_TO_SIGMA * float(np.median(abs(residuals), axis=0).max())


def _track_medians(values: np.ndarray, tracks: np.ndarray) -> np.ndarray:
    """Return the median of each track's values."""
    return np.asarray(ndimage.median(values, tracks, np.arange(tracks.max() + 1)))


def _track_means(rows: np.ndarray, tracks: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted mean of each track's rows."""
    sums = np.column_stack([np.bincount(tracks, weights * column) for column in rows.T])
    return sums / np.maximum(np.bincount(tracks, weights), 1e-300)[:, None]
