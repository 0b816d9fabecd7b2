"""The calibration checks of the camera and the encoder, and the measurement of the conveyor."""

import math
from collections.abc import Iterator

import numpy as np

from mjx_insert.cell.workcell import Workcell
from mjx_insert.cell.zone import admits_yaw, make_zone, picture_rate
from mjx_insert.ur.commissioning.belt import (
    LEAST_TRAVEL,
    BeltTravel,
    measure_belt,
    wraparound_fault,
)
from mjx_insert.ur.commissioning.camera_fit import CameraFit, ObservedSockets, fit_camera
from mjx_insert.ur.commissioning.findings import Findings
from mjx_insert.ur.installation import Installation
from mjx_insert.ur.tool import Point
from mjx_insert.ur.tracking.belt import STANDSTILL_SPEED
from mjx_insert.ur.tracking.camera import Exposure
from mjx_insert.ur.tracking.tracker import SCALE_TOLERANCE, UNITS

# The largest tolerated angle, in radians, between the sockets' motion in the images and the cell's
# belt direction.
MAX_TURN = math.radians(0.2)
LEAST_DELAY = 0.001  # s, below which an error in the exposure's time is ignored

_SIGMAS = 4  # standard errors by which a fault must pass its limit
_ROUGH_ANGLE = math.radians(5)  # within which two directions are roughly the same
_MIRRORS = {
    "its x has the wrong sign": np.diag([-1, 1, 1]),
    "its y has the wrong sign": np.diag([1, -1, 1]),
    "its z has the wrong sign": np.diag([1, 1, -1]),
    "its x and y are swapped": np.eye(3)[[1, 0, 2]],
}
_ANGLE_MISTAKES = {  # the factor, and the offset in radians, that correct each wrong convention
    "is in radians. Set it to degrees": (math.degrees(1), 0.0),
    "runs clockwise, or its picture is mirrored. It must run from the base's x to its y": (-1, 0.0),
    "is in radians, and runs clockwise. Set it to degrees, from x to y": (-math.degrees(1), 0.0),
    "is that of the socket's short side. Add 90 degrees to it": (1, math.pi / 2),
}
# The largest plausible yaw noise of a camera, in radians. If reading its angles as radians would
# imply more noise, they are not radians.
_WORST_YAW_NOISE = math.radians(3)


def measure_conveyor(
    workcell: Workcell,
    installation: Installation,
    travel: BeltTravel,
    running: tuple[float, float],
    exposures: list[Exposure],
    found: Findings,
) -> None:
    """Add the belt's and the camera's values to the findings, or the faults that invalidate them.

    `running` is the start and the end, in seconds, of the longest interval in which the belt's
    output was high.
    """
    if fault := wraparound_fault(travel, installation):
        found.faults.append(fault)
        return
    counted = np.ptp(travel.metres) >= LEAST_TRAVEL
    falls = counted and travel.metres[-1] < travel.metres[0]
    travel = BeltTravel(travel.times, -travel.metres if falls else travel.metres)
    camera = list(_unit_faults(workcell, exposures))
    fit = None if camera else _fit(workcell, travel, counted, exposures)
    encoder = list(_encoder_faults(workcell, installation, fit, counted, falls))
    if fit and counted and not (falls and _runs_backwards(workcell, fit)):
        camera += _frame_faults(workcell, fit.sockets, fit) or _yaw_faults(workcell, fit)
        camera += _exposure_faults(workcell, installation, fit, travel)
    elif fit and not encoder:
        camera += _frame_faults(workcell, fit.sockets) or _yaw_faults(workcell, fit)
    found.faults += encoder + camera
    if counted and not encoder:
        measure_belt(workcell, installation, travel.between(*running), found)
    elif workcell.belt.velocities.any() and not encoder:
        found.notes.append(
            f"No travel was counted while output {installation.belt_output} was high, so the "
            "belt's keys stay as the cell has them. If it stood, check the option belt_output. If "
            "it ran, the encoder is dead: check both its channels, and the options encoder and "
            "encoder_inputs."
        )
    if encoder or camera:
        return
    if fit is None:
        found.notes.append(
            "No camera showed enough sockets, so its keys stay as the cell has them."
        )
        return
    _measure_camera(workcell, fit, found)
    if counted:
        found.notes.append(_agreement(workcell, installation, fit))
        _measure_pitch(workcell, fit, found)


def _fit(
    workcell: Workcell, travel: BeltTravel, counted: bool, exposures: list[Exposure]
) -> CameraFit | None:
    """Fit the images to the belt's travel, or to time if no travel was `counted`.

    In the second case, the fit's `motion` is a velocity in m/s.
    """
    if counted:
        return fit_camera(exposures, travel, make_zone(workcell).direction, workcell.socket)
    clock = BeltTravel(travel.times, travel.times - travel.times[0])
    return fit_camera(exposures, clock, np.zeros(3), workcell.socket)


def _unit_faults(workcell: Workcell, exposures: list[Exposure]) -> Iterator[str]:
    """Yield a fault if the seats are far from the belt, and another unit would put them on it."""
    positions = np.vstack([np.zeros((0, 3)), *(each.seats[:, :3] for each in exposures)])
    room = 2 * workcell.socket.outer_radius
    frames = [np.eye(3), *_MIRRORS.values()]

    def distance(factor: float) -> float:
        return min(_off_lane(workcell, factor * positions @ frame) for frame in frames)

    if len(positions) and distance(1) > room:
        unit = min(UNITS, key=lambda unit: distance(UNITS[unit]))
        if distance(UNITS[unit]) <= room:
            yield f"The camera seems to send {unit}. Set it to millimetres."


def _encoder_faults(
    workcell: Workcell,
    installation: Installation,
    fit: CameraFit | None,
    counted: bool,
    falls: bool,
) -> Iterator[str]:
    """Yield the encoder's faults.

    `counted` is whether the encoder showed any travel, and `falls` whether its count decreased.
    """
    scale = float(np.linalg.norm(fit.motion)) if fit else 0.0
    uncertainty = _SIGMAS * fit.motion_error if fit else math.inf
    if not counted:
        if scale - uncertainty > STANDSTILL_SPEED:
            fix = (
                "The encoder is dead: check both its channels, and the options encoder and "
                "encoder_inputs."
            )
            if not workcell.belt.velocities.any():
                fix = "The cell has them standing: give it a [conveyor] with the belt's speed."
            seen = f"The camera sees the sockets move at about {1000 * scale:.0f} mm/s"
            yield f"{seen}, and no travel is counted. {fix}"
        return
    if fit and scale < 0.5 and _seems_to_stand(fit):
        yield (
            "The belt is counted, and the sockets stand still in the pictures. The camera repeats "
            "an old picture, the sockets are held back, or the option encoder names another belt's."
        )
        return
    is_off = abs(scale - 1) - uncertainty > SCALE_TOLERANCE
    counts = installation.counts_per_mm / (scale if is_off else 1) * (-1 if falls else 1)
    if falls and fit and _runs_backwards(workcell, fit):
        yield (
            "The camera and the encoder both see the belt run against conveyor.direction. Reverse "
            f"the belt's drive, or else that key, with counts_per_mm = {counts:.4g}."
        )
    elif falls:
        yield (
            "The encoder's count runs backwards, as it does if its channels are swapped. Swap "
            f"the option encoder_inputs, or change the sign: set counts_per_mm to {counts:.4g}."
        )
    if is_off:
        yield (
            f"The camera sees the sockets travel {scale:.4g} times as far as the encoder counts. "
            f"Set the option counts_per_mm to {counts:.4g}, unless a tape measure shows that the "
            "camera's scale is the wrong one."
        )


def _seems_to_stand(fit: CameraFit) -> bool:
    """Return whether all sockets together moved by too little to be told from the noise."""
    return bool(np.linalg.norm(fit.motion) < max(_SIGMAS * fit.motion_error, 1e-4))


def _runs_backwards(workcell: Workcell, fit: CameraFit) -> bool:
    """Return whether the sockets move against the cell's belt direction in the images."""
    return _angle(fit.motion, -make_zone(workcell).direction) < _ROUGH_ANGLE


def _frame_faults(
    workcell: Workcell, sockets: ObservedSockets, fit: CameraFit | None = None
) -> list[str]:
    """Return the faults of the camera's frame. Pass `fit` only if the belt was moving."""
    direction = make_zone(workcell).direction
    fit = None if fit is None or _seems_to_stand(fit) else fit
    turn = _angle(fit.motion, direction) if fit else 0.0
    aside = _off_lane(workcell, sockets.positions)
    if aside or turn > _ROUGH_ANGLE:
        for how, mirror in _MIRRORS.items():
            follows = fit is None or _angle(fit.motion @ mirror, direction) < _ROUGH_ANGLE
            if follows and not _off_lane(workcell, sockets.positions @ mirror):
                other = "socket.position_mm" if aside else "conveyor.direction"
                return [
                    f"The camera's frame is mirrored: {how}. Calibrate it to the robot's base. "
                    f"If the pendant agrees with the camera, correct {other} instead."
                ]
    if fit and turn - _SIGMAS * fit.motion_error / np.linalg.norm(fit.motion) > MAX_TURN:
        return [_turn_fault(workcell, fit.motion, turn)]
    if aside:
        place = ", ".join(f"{1000 * value:.0f}" for value in np.median(sockets.positions, axis=0))
        return [
            f"The camera sees most sockets outside the pick-up zone's lane, around [{place}] mm, "
            f"which is {1000 * aside:.1f} mm too far. Check the camera's origin, "
            "socket.position_mm and socket.spread_mm."
        ]
    if _shows_doubles(workcell, sockets):
        return ["The camera shows each socket more than once. Have it report the best match only."]
    return []


def _turn_fault(workcell: Workcell, motion: Point, turn: float) -> str:
    """Describe a camera frame in which the sockets' motion is `turn` radians off the belt."""
    along, across, up = workcell.belt.axes.T @ workcell.mount @ motion
    if abs(up) > abs(across) and along > 0:
        return (
            f"The camera's frame is tilted by {math.degrees(turn):.2f} degrees: the sockets "
            f"{'rise' if up > 0 else 'sink'} as they travel. Calibrate it to the robot's base, and "
            "see that the belt is level in that frame."
        )
    level = workcell.belt.axes @ [along, across, 0] @ workcell.mount
    direction = (level / np.linalg.norm(level)).round(4) + 0.0
    return (
        f"The camera's frame is turned by {math.degrees(turn):.2f} degrees"
        f"{', or mirrored' if turn > _ROUGH_ANGLE else ''}: it sees the sockets travel along "
        f"{direction.tolist()}. Calibrate it to the robot's base. If the pendant shows that the "
        "belt does run that way, write that as conveyor.direction instead."
    )


def _exposure_faults(
    workcell: Workcell, installation: Installation, fit: CameraFit, travel: BeltTravel
) -> Iterator[str]:
    """Yield a fault if the error in `exposure_ms` costs over half the tolerance at top speed."""
    seen = travel.speed(travel.times, 1.0).max() * np.linalg.norm(fit.motion)
    speed = max(seen, *workcell.belt.speeds)
    allowed = max(LEAST_DELAY, workcell.tolerances.error / 2 / speed)
    if abs(fit.delay) <= max(allowed, _SIGMAS * fit.delay_error) or _seems_to_stand(fit):
        return
    exposure = installation.exposure_ms + 1000 * fit.delay
    fix = f"Set the option exposure_ms to {max(exposure, 0):.1f}."
    if exposure < -1000 * allowed:
        fix = (
            "That is before its trigger. Have it take a new picture at each trigger, and see that "
            "the sockets do not slide when the belt starts and stops."
        )
    yield (
        f"The camera exposes {abs(1000 * fit.delay):.1f} ms "
        f"{'later' if fit.delay > 0 else 'earlier'} than exposure_ms says, which misplaces a "
        f"socket by {abs(1000 * fit.delay) * speed:.1f} mm at {1000 * speed:.0f} mm/s. {fix}"
    )


def _yaw_faults(workcell: Workcell, fit: CameraFit) -> list[str]:
    """Return a fault if the yaws are outside the cell's range, naming a convention that fits."""
    if not workcell.socket.yaw:
        return []
    yaws = fit.sockets.yaws
    missed = _misses_yaw_range(workcell, yaws, fit.yaw_noise)
    if missed.all() and not yaws.any():
        return ["The camera sends no angle, but always 0. Have it give each socket's yaw."]
    low, high = workcell.socket.yaw
    # Radians that are read as degrees lie near zero, which a wide range may well include.
    huddled = len(yaws) >= 5 and (high - low) / 4 < math.degrees(np.ptp(yaws)) <= math.tau
    for how, (factor, offset) in _ANGLE_MISTAKES.items():
        noise = abs(factor) * fit.yaw_noise
        if abs(factor) > 1 and (
            abs(yaws).max() > math.radians(math.tau) or noise > _WORST_YAW_NOISE
        ):
            continue
        suspect = missed.sum() >= max(2, 0.15 * len(yaws)) or (huddled and abs(factor) > 1)
        if suspect and _misses_yaw_range(workcell, factor * yaws + offset, noise).mean() <= 0.03:
            return [f"The camera's angle {how}. If it is right, correct socket.yaw_deg instead."]
    if missed.mean() > 0.5:
        return [
            f"The camera sees {missed.sum()} of {len(yaws)} sockets turned outside socket.yaw_deg, "
            f"such as by {math.degrees(yaws[missed][0]):.1f} degrees. Check that key, and that "
            "the camera gives the long side's angle from the base's x axis."
        ]
    return []


def _measure_camera(workcell: Workcell, fit: CameraFit, found: Findings) -> None:
    """Add the camera's noise and dropout to the findings, and notes on what it saw."""
    found.set("imperfections", "target_noise_mm", max(round(1000 * fit.noise, 3), 0.005))
    unfit = make_zone(workcell).off_lane(fit.sockets.positions) > 0
    if workcell.socket.yaw:
        found.set("imperfections", "target_yaw_noise_deg", round(math.degrees(fit.yaw_noise), 3))
        unfit |= _misses_yaw_range(workcell, fit.sockets.yaws, fit.yaw_noise)
    dropout = min(round(fit.dropout, 2), 0.95)
    if dropout and not workcell.camera:
        rate, _ = picture_rate(workcell)
        found.set("camera", "rate_hz", rate)
    if dropout or workcell.camera:
        found.set("camera", "dropout", dropout)
    found.notes.append(
        f"The camera showed {len(unfit)} sockets. Sightings that were left out as false or too "
        f"brief: {fit.outliers}."
    )
    if unfit.any():
        found.notes.append(
            f"`run` would skip {unfit.sum()} of them, which were outside socket.spread_mm or "
            "socket.yaw_deg. Widen those keys to serve them."
        )


def _agreement(workcell: Workcell, installation: Installation, fit: CameraFit) -> str:
    """Describe how well the camera and the encoder agreed."""
    scale = np.linalg.norm(fit.motion)
    turn = math.degrees(_angle(fit.motion, make_zone(workcell).direction))
    exposure = "No socket was in view while the belt's speed changed, so exposure_ms is unchecked"
    if fit.delay_error < LEAST_DELAY:
        milliseconds = max(installation.exposure_ms + 1000 * fit.delay, 0)
        exposure = f"The pictures fit an exposure_ms of {milliseconds:.1f}"
    elif fit.delay_error < 5 * LEAST_DELAY:
        exposure = (
            f"The option exposure_ms is checked to {1000 * _SIGMAS * fit.delay_error:.0f} ms only"
        )
    return (
        f"The sockets travelled {scale:.4f} times as far as was counted, {turn:.2f} degrees off "
        f"conveyor.direction. {exposure}."
    )


def _measure_pitch(workcell: Workcell, fit: CameraFit, found: Findings) -> None:
    """Lower the cell's least pitch to the least seen, but not below a socket's width."""
    gaps, _ = _gaps(workcell, fit.sockets)
    gaps = gaps[gaps >= workcell.socket.outer_radius]  # a socket that was hidden has two tracks
    if not (workcell.belt.pitch and len(gaps)):
        return
    least, largest = workcell.belt.pitch
    nearest = float(gaps.min())
    tolerance = 0.0001 + 3 * fit.noise + 2 * workcell.imperfections.target_offset
    if nearest >= least - tolerance:
        return
    width = 2 * workcell.socket.outer_radius
    seen = (
        f"Two sockets were {1000 * nearest:.1f} mm apart, and the cell's least is {1000 * least:g}"
    )
    if least > width:
        lowest = max(math.floor(1000 * nearest), math.ceil(round(1e5 * width, 6)) / 100)
        found.set("conveyor", "pitch_mm", [lowest, round(1000 * largest, 6)])
        found.notes.append(f"{seen}, so conveyor.pitch_mm is widened.")
    if nearest < width - tolerance:
        found.notes.append(
            f"{seen}. Its sockets are {1000 * width:.4g} mm wide and cannot be so near, so `run` "
            "would skip one that is so near to a filled one. Check socket.wall_mm."
        )


def _gaps(workcell: Workcell, sockets: ObservedSockets) -> tuple[np.ndarray, np.ndarray]:
    """Return the distance in m from each socket to the next, and whether they shared an image."""
    direction = make_zone(workcell).direction
    order = np.argsort(sockets.origins @ direction if direction.any() else sockets.triggers[:, 0])
    first, last = sockets.triggers[order].T
    together = np.maximum(first[1:], first[:-1]) <= np.minimum(last[1:], last[:-1])
    return np.linalg.norm(np.diff(sockets.origins[order], axis=0), axis=1), together


def _shows_doubles(workcell: Workcell, sockets: ObservedSockets) -> bool:
    """Return whether over a quarter of the sockets were seen twice in one image."""
    gaps, together = _gaps(workcell, sockets)
    return bool(((gaps < workcell.socket.outer_radius) & together).sum() > len(gaps) / 4)


def _misses_yaw_range(workcell: Workcell, yaws: np.ndarray, noise: float) -> np.ndarray:
    """Return whether each yaw is outside the cell's range by more than its noise, in radians."""
    return np.logical_not(admits_yaw(workcell, yaws, _SIGMAS * noise))


def _off_lane(workcell: Workcell, positions: np.ndarray) -> float:
    """Return the median distance of these seats from the zone's lane, in metres."""
    return float(np.median(make_zone(workcell).off_lane(positions)))


def _angle(first: Point, second: Point) -> float:
    """Return the angle between two vectors, in radians."""
    return math.atan2(np.linalg.norm(np.cross(first, second)), first @ second)
