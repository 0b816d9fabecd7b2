"""The built-in conveyor tracker: outlier rejection, and compensation of the camera's latency."""

import itertools
import logging
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from mjx_insert.cell.workcell import Workcell
from mjx_insert.cell.zone import MIN_SIGHTINGS, make_zone
from mjx_insert.errors import StopError
from mjx_insert.geometry.kinematics import unwrap_angle
from mjx_insert.ur.installation import Installation
from mjx_insert.ur.tracking.camera import (
    CameraClient,
    CameraPoller,
    Exposure,
    SeatPoses,
)
from mjx_insert.ur.tracking.interface import Reading, Seat

MAX_MISSES = 3  # images in a row that lack or contradict a socket, at which its track ends
MAX_SOCKETS = 64
# The tolerated scale error, which is the difference between the sockets' travel in the images and
# by the encoder, as a fraction of the encoder's travel.
SCALE_TOLERANCE = 0.01
MAX_SCALE_ERROR = 0.04  # the scale error above which a cycle cannot be finished
GATE_SIGMAS = 7  # standard deviations by which a sighting may differ from its track's mean
UNITS = {
    "metres": 1000,
    "centimetres": 10,
    "inches": 25.4,
    "tenths of a millimetre": 0.1,
    "hundredths of a millimetre": 0.01,
    "micrometres": 0.001,
}
"""The millimetres in each unit that a camera might send by mistake."""

POSITION_MARGIN = 0.0003  # m by which a sighting may be off, beyond its noise
YAW_MARGIN = math.radians(0.5)  # rad by which a sighting's yaw may be off, beyond its noise

_JITTER = 0.002  # s by which an exposure's time may vary
_GAIN = 0.3  # the weight of the newest sighting in a track's mean
_SCALE_GAIN = 0.1  # the weight of the newest sample in the means that give the scale error
_SCALE_STEPS = 20  # counts that a socket must move before it gives a sample of the scale error
_SCALE_TRAVEL = 0.001  # m that a socket must move for a sample, if more than `_SCALE_STEPS` counts
_SCALE_MEMORY = 0.1  # m of travel over which the weight of a sample decays by a factor of e
_SCALE_KNOWN = 0.003  # the scale's standard error below which the first socket may be served
_SCALE_SIGMAS = 6  # standard errors by which the scale's error must pass its limit
_MAX_RESTARTS = 10  # tracks that may end in contradictions before a socket is next confirmed
_STRAY_TIME = 10.0  # s for which the camera may show sockets only outside the lane
_WARNING_TIME = 10.0  # s between two warnings

_logger = logging.getLogger(__name__)

Sighting = Float[np.ndarray, "4"]
"""A seat's position in the belt's frame, in metres, and then its yaw in radians.

The position is the measured one, in the base frame, less the belt's travel at the exposure.
"""


@dataclass(eq=False)
class Track:
    """The sightings of one socket, accumulated over images."""

    last: Sighting
    """The newest accepted sighting."""
    mean: Sighting
    """The running mean of the accepted sightings, against which outliers are gated."""
    first_travel: float
    """The belt's travel at the first sighting, in metres."""
    last_travel: float
    """The belt's travel at the newest accepted sighting, in metres."""
    mean_travel: float
    """The running mean of the belt's travel at the samples of the scale error, in metres."""
    mean_along: float
    """The running mean of the seat's position along the belt at the same samples, in metres."""
    scale_samples: int = 1
    """The number of sightings that were used as samples of the scale error."""
    sightings: int = 1
    """The number of accepted sightings."""
    misses: int = 0
    """The number of images in a row that lack the socket."""
    contradictions: int = 0
    """The number of images in a row whose sighting is outside the gate around the mean."""
    confirmed: bool = False
    """Whether the evidence is enough to serve the socket."""


class ScaleErrorEstimator:
    """A least-squares estimate of the encoder's scale error, with exponential forgetting.

    The scale error is how far the sockets move in the belt's frame per unit of the encoder's
    travel. A slipping encoder causes it, and so does a wrong `counts_per_mm`.

    Args:
        noise: The standard deviation of a sighting along the belt, in metres.
    """

    def __init__(self, noise: float) -> None:
        self._noise = noise
        self._travel = 0.0
        self._travel_squares = 0.0
        self._unfaded_travel_squares = 0.0
        self._slip_products = 0.0

    def fade(self, travel: float) -> None:
        """Discount old samples by the distance moved. `travel` is the belt's total, in metres."""
        fading = math.exp(-abs(travel - self._travel) / _SCALE_MEMORY)
        self._travel = travel
        self._travel_squares *= fading
        self._slip_products *= fading

    def add(self, moved: float, slipped: float, weight: float) -> None:
        """Add a sample in which a socket `slipped` while the belt `moved`, both in metres."""
        self._travel_squares += weight * moved**2
        self._unfaded_travel_squares += weight * moved**2
        self._slip_products += weight * moved * slipped

    @property
    def has_converged(self) -> bool:
        """Whether the scale error is known well enough for the first socket to be served."""
        return self._unfaded_travel_squares > (self._noise / _SCALE_KNOWN) ** 2

    def estimate(self) -> tuple[float, float] | None:
        """Return the scale error and its standard error, or None if there is too little travel."""
        if self._travel_squares <= self._noise**2:
            return None
        slip = self._slip_products / self._travel_squares
        return slip, self._noise / math.sqrt(self._travel_squares)


class BeltTracker:
    """A `Tracker` that locates sockets by a camera, and advances them by the belt's encoder.

    This compensates the camera's latency: a sighting is stored less the belt's travel at its
    exposure, and the present travel is added back.

    The tracker reports the latest accepted sighting, and uses the mean only to gate outliers. The
    controller does its own filtering, and was trained on unfiltered sightings.

    Args:
        workcell: The cell.
        installation: The wiring of the encoder and the camera.
        camera: The connection to the camera.
        on_scale_error: Is called with the error if the encoder's scale is off by 1 to 4%, which
            lets a cycle finish. If None, the error is raised.
        slow: True in a slow run, where the belt may be stationary. A socket is then confirmed
            without being seen to move.
    """

    def __init__(
        self,
        workcell: Workcell,
        installation: Installation,
        camera: CameraClient,
        on_scale_error: Callable[[StopError], object] | None = None,
        slow: bool = False,
    ) -> None:
        self._poller = CameraPoller(workcell, installation, camera)
        self._on_scale_error = on_scale_error
        zone = make_zone(workcell)
        socket = workcell.socket
        self._zone = zone
        self._socket = socket
        self._must_move = bool(zone.direction.any()) and not slow
        noise = workcell.imperfections.target_noise
        yaw_noise = workcell.imperfections.target_yaw_noise
        step = installation.count_length
        self._scale_estimator = ScaleErrorEstimator(
            max(math.hypot(noise, step), POSITION_MARGIN / GATE_SIGMAS)
        )
        self._gate = POSITION_MARGIN + GATE_SIGMAS * noise + 2 * step
        self._least_travel = max(_SCALE_STEPS * step, _SCALE_TRAVEL)
        self._yaw_gate = YAW_MARGIN + GATE_SIGMAS * yaw_noise if socket.yaw else math.inf
        view_end = installation.view_end_mm
        self._view_end = zone.half_length if view_end is None else view_end / 1000
        pitch = min(workcell.belt.pitch) if workcell.belt.pitch else socket.outer_radius
        self._max_along = zone.half_length + pitch  # m downstream of the zone's middle
        # s into a cycle, when the arm may hide the socket.
        self._hidden_after = workcell.duration / 2
        self._ids = itertools.count(1)
        self._tracks: dict[Hashable, Track] = {}
        self._followed: Hashable | None = None
        self._followed_since = 0.0
        self._restarts = 0
        self._scale_error = 0.0
        self._strays_since = math.inf
        self._warned = -math.inf

    def update(self, reading: Reading, /) -> dict[Hashable, Seat]:
        """Return the seat of each confirmed socket at the time of a reading.

        Raises:
            StopError: If the camera fails, or keeps contradicting itself or the encoder.
        """
        if reading.following != self._followed:
            if track := self._tracks.get(self._followed):
                track.misses = 0  # the misses so far came from the arm hiding the socket
            self._followed = reading.following
            self._followed_since = reading.time
        for exposure in self._poller.update(reading):
            self._add_exposure(exposure)
        direction = self._zone.direction
        shift = self._poller.travel * direction
        velocity = (1 + self._scale_error) * self._poller.speed * direction
        return {
            name: Seat(track.last[:3] + shift, velocity, track.last[3])
            for name, track in self._tracks.items()
            if track.confirmed
        }

    def _add_exposure(self, exposure: Exposure) -> None:
        """Associate an image's seats with the tracks, and begin a track for each unmatched seat."""
        zone = self._zone
        self._scale_estimator.fade(exposure.travel)
        seats = self._in_lane(exposure)
        ahead = (seats[:, :3] - zone.middle) @ zone.direction
        sightings = seats - np.r_[exposure.travel * zone.direction, 0]
        unmatched = ahead <= self._max_along
        for name, track in list(self._tracks.items()):
            # Two sockets are more than a radius apart, whichever way they are turned.
            apart = np.linalg.norm(sightings[:, :3] - track.mean[:3], axis=1)
            near = apart < self._socket.outer_radius
            unmatched &= ~near
            along = zone.along(track.mean[:3]) + exposure.travel
            if along > self._max_along + self._socket.outer_radius and name != self._followed:
                del self._tracks[name]
            elif near.any():
                self._match(name, track, sightings[near], exposure)
            else:
                self._miss(name, track, along, exposure)
        self._add_tracks(sightings[unmatched], exposure.travel)
        self._check_scale()

    def _add_tracks(self, sightings: np.ndarray, travel: float) -> None:
        """Begin a track for each sighting, unless it duplicates an earlier sighting in the list."""
        added: list[Sighting] = []
        for sighting in sightings:
            apart = [np.linalg.norm(sighting[:3] - other[:3]) for other in added]
            if min(apart, default=math.inf) >= self._socket.outer_radius:
                added.append(sighting)
                along = float(sighting[:3] @ self._zone.direction)
                track = Track(
                    last=sighting,
                    mean=sighting,
                    first_travel=travel,
                    last_travel=travel,
                    mean_travel=travel,
                    mean_along=along,
                )
                self._tracks[next(self._ids)] = track
        if len(self._tracks) > MAX_SOCKETS:
            raise StopError(
                "camera",
                f"the camera shows over {MAX_SOCKETS} sockets before the zone's end. Narrow its "
                "view, and check the encoder's counts per millimetre",
            )

    def _match(
        self, name: Hashable, track: Track, sightings: np.ndarray, exposure: Exposure
    ) -> None:
        """Accept a socket's sighting if all its sightings in an image are within the gate.

        Otherwise count a contradiction. Repeated contradictions end the track or raise `StopError`.
        """
        track.misses = 0
        errors = sightings - track.mean
        errors[:, 3] = unwrap_angle(errors[:, 3], 0.0, self._socket.yaw_period)
        allowance = MAX_SCALE_ERROR * abs(exposure.travel - track.last_travel)
        allowance = min(allowance, self._gate) + _JITTER * abs(self._poller.speed)
        gates = np.r_[self._gate + allowance * abs(self._zone.direction), self._yaw_gate]
        if (abs(errors) <= gates).all():
            self._accept(track, sightings[0], errors[0], exposure.travel)
            return
        track.contradictions += 1
        problem = _contradiction(errors, gates)
        if track.contradictions < MAX_MISSES:
            if track.confirmed:
                self._warn(f"{problem}. That picture was ignored", exposure.time)
            return
        # A stationary socket's sightings disagree while it is pushed into place, so only restarts
        # on a moving belt are counted.
        if self._must_move:
            self._restarts += 1
        if name == self._followed or len(sightings) > 1 or self._restarts >= _MAX_RESTARTS:
            raise StopError(
                "camera",
                f"{problem}, again and again. Check the camera, and with `commission` its noise, "
                "and the options encoder_inputs and counts_per_mm",
            )
        del self._tracks[name]  # the socket may have been moved, so a new track will begin

    def _accept(self, track: Track, sighting: Sighting, error: Sighting, travel: float) -> None:
        """Add a sighting to its track, and confirm the track once its evidence is enough."""
        track.sightings += 1
        track.contradictions = 0
        track.last = sighting
        track.last_travel = travel
        track.mean = track.mean + max(_GAIN, 1 / track.sightings) * error
        self._sample_scale(track, travel)
        if track.confirmed or track.sightings < MIN_SIGHTINGS:
            return
        moves = abs(travel - track.first_travel) > 3 * self._gate
        if not self._must_move or (moves and self._scale_estimator.has_converged):
            track.confirmed = True
            self._restarts = 0

    def _sample_scale(self, track: Track, travel: float) -> None:
        """Add a track's newest sighting to the estimate of the encoder's scale error."""
        moved = travel - track.mean_travel
        if abs(moved) < self._least_travel:  # quantization would look like a scale error
            return
        slipped = float(track.last[:3] @ self._zone.direction) - track.mean_along
        track.scale_samples += 1
        gain = max(_SCALE_GAIN, 1 / track.scale_samples)
        track.mean_travel += gain * moved
        track.mean_along += gain * slipped
        # The weight is that of Welford's update, since the means have noise too.
        self._scale_estimator.add(moved, slipped, weight=1 - gain)

    def _miss(self, name: Hashable, track: Track, along: float, exposure: Exposure) -> None:
        """Count an image that lacks a socket, if the camera could have seen the socket."""
        followed = name == self._followed
        hidden = followed and exposure.time - self._followed_since > self._hidden_after
        if track.confirmed and (hidden or along > self._view_end):
            return
        track.misses += 1
        if track.misses < MAX_MISSES:
            return
        if followed:
            raise StopError(
                "camera",
                "the camera no longer sees the socket that the arm was serving. If its view ends "
                f"there, or the arm hides it, set the option view_end_mm to "
                f"{1000 * along - 30:.0f}",
            )
        del self._tracks[name]
        if not track.confirmed and along <= self._view_end:
            self._warn(
                "the camera showed a socket that was not there. It was ignored", exposure.time
            )
        elif track.confirmed and self._must_move:
            self._warn(
                f"a socket vanished from the camera {1000 * along:.0f} mm from the zone's middle, "
                "and is not served. If the view ends there, set the option view_end_mm to a little "
                "less",
                exposure.time,
            )

    def _check_scale(self) -> None:
        """Update the scale error, and report it or raise `StopError` if it is out of tolerance."""
        estimate = self._scale_estimator.estimate()
        if estimate is None:
            return
        error, standard_error = estimate
        uncertainty = _SCALE_SIGMAS * standard_error
        # A cycle must be finished even if the encoder slips, so the reported speed is corrected
        # once the scale error is significant.
        self._scale_error = error if uncertainty < min(abs(error), SCALE_TOLERANCE) else 0.0
        if abs(error) - uncertainty <= SCALE_TOLERANCE:
            return
        stop = StopError(
            "camera",
            f"the camera sees the sockets travel {1 + error:.3f} times as far as the encoder "
            "counts. Check the options counts_per_mm and exposure_ms with `commission`",
        )
        if self._on_scale_error is None or abs(error) - uncertainty > MAX_SCALE_ERROR:
            raise stop
        self._on_scale_error(stop)

    def _in_lane(self, exposure: Exposure) -> SeatPoses:
        """Return an image's seats, without the seats that are far from the lane.

        Raises:
            StopError: If the camera keeps showing only such seats.
        """
        seats = exposure.seats
        room = 2 * self._socket.outer_radius
        off = self._zone.off_lane(seats[:, :3])
        if not len(seats) or off.min() <= room:
            self._strays_since = math.inf
            return seats[off <= room]
        self._strays_since = min(self._strays_since, exposure.time)
        lasted = exposure.time - self._strays_since
        for unit, factor in UNITS.items():
            if lasted > 0.2 and self._zone.off_lane(factor * seats[:, :3]).max() <= room:
                raise StopError("camera", f"the camera seems to send {unit}. Set it to millimetres")
        if lasted > _STRAY_TIME:
            place = ", ".join(f"{1000 * value:.0f}" for value in seats[off.argmin(), :3])
            raise StopError(
                "camera",
                f"the camera sees sockets only beside the belt, such as at [{place}] mm, which is "
                f"{1000 * off.min():.0f} mm off. Check its frame, and socket.position_mm",
            )
        return seats[:0]

    def _warn(self, problem: str, time: float) -> None:
        """Log a problem, unless another was logged a short time ago."""
        if time - self._warned >= _WARNING_TIME:
            self._warned = time
            _logger.warning("Warning: %s.", problem)


def _contradiction(errors: np.ndarray, gates: np.ndarray) -> str:
    """Describe how a socket's sightings in one image differ from its track's mean."""
    if len(errors) > 1:
        apart = np.linalg.norm(errors[0, :3] - errors[1, :3])
        return f"the camera showed one socket twice, {1000 * apart:.1f} mm apart"
    if (abs(errors[0, :3]) <= gates[:3]).all():
        return f"the camera showed a socket turned by {math.degrees(abs(errors[0, 3])):.1f} degrees"
    distance = 1000 * np.linalg.norm(errors[0, :3])
    return f"the camera showed a socket {distance:.1f} mm from where the encoder has it"
