"""The whole friction law, fitted to the logged torques from the classical drive on."""

import functools
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.optimize import least_squares

from mjx_insert.actuator.dataset import Measured, column, spread_evenly
from mjx_insert.actuator.estimation.features import SLIDING_SPEED
from mjx_insert.actuator.identification.rigid import Rigid, unexplained
from mjx_insert.actuator.model.drive import Drive
from mjx_insert.actuator.model.friction import Friction, grip_after

PRESLIDING = 1e-3  # rad. A shorter one would let the noise of a logged speed flip the friction.
SMOOTHING = 0.04  # s
FRAMES = 40_000  # that the fit looks at
# What a factor of e in the gain costs, beside the mean squared error in units of the noise.
GAIN_PRIOR, SHAPE_PRIOR = 0.05, 0.003


class _Rows(NamedTuple):
    """Of all joints, or of one."""

    qvel: np.ndarray
    qacc: np.ndarray
    needed: np.ndarray
    signal: np.ndarray
    grip: np.ndarray
    temperature: np.ndarray
    usable: np.ndarray


def refine(
    parts: list[Measured], classical: Drive, step: float, warm: bool
) -> tuple[Drive, np.ndarray]:
    """The drive, and the noise that it leaves in each joint's torque, in N m.

    Only sliding joints count, since friction at rest can be anything within its limit. A joint that
    lifts nothing shows only ratios, so its gain tends to that of the joints that show theirs.
    `warm` says whether the model reads temperatures.
    """
    parts = spread_evenly(parts, FRAMES)
    rows = _Rows(*map(np.concatenate, zip(*(_rows(x, step, warm) for x in parts), strict=True)))
    clarity = (rows.needed.std(0) / (abs(classical.gain) * rows.signal.std(0) + 1e-12) + 1e-9) ** 4
    usual = np.exp(
        np.average(np.log(abs(classical.gain)), weights=clarity * rows.needed.var(0) + 1e-30)
    )
    joints = [
        _fit_joint(
            _Rows(*(x[:, j] for x in rows)), Drive(*(x[j] for x in classical[:7])), usual, step
        )
        for j in range(len(classical.gain))
    ]
    drives, noise = zip(*joints, strict=True)
    friction = Friction(*np.transpose([each.friction for each in drives]))
    drive = Drive(*np.transpose([each[:7] for each in drives]))
    return drive._replace(friction=friction), np.array(noise)


def _rows(part: Measured, step: float, warm: bool) -> _Rows:
    rigid, force = part.rigid, np.nan_to_num(column([part], "force"))
    law, grips = Friction(0, 1, 1, PRESLIDING, 0, 0), [np.tanh(rigid.qvel[0] / SLIDING_SPEED)]
    for travel in step * rigid.qvel[1:]:
        grips.append(grip_after(law, grips[-1], travel))
    # A speed has changed by what drove the joint before the frame, and not at it.
    signal = (part.signal + np.r_[part.signal[:1], part.signal[:-1]]) / 2
    needed = rigid.needed - np.einsum("ra,raj->rj", force, rigid.jacobian)
    temperature = column([part], "temperature") if warm else 0 * signal
    usable = (abs(rigid.qvel) > SLIDING_SPEED) & ~(column([part], "healthy") < 0.5)
    return _Rows(rigid.qvel, rigid.qacc, needed, signal, np.array(grips), temperature, usable)


def _fit_joint(rows: _Rows, classical: Drive, usual: float, step: float) -> tuple[Drive, float]:
    """The errors are in units of the signal, which is where the noise is."""
    usable = rows.usable if rows.usable.sum() > 50 else np.ones_like(rows.usable)
    spread = float(rows.signal.std()) + 1e-12
    sizes = spread / np.array([1, 1, rows.qvel.std() + 1e-6, rows.qacc.std() + 1e-6])
    drive_of = functools.partial(
        _drive, np.sign(classical.gain) * usual, sizes, rows.temperature.mean()
    )
    rigid = Rigid(rows.qvel, rows.qacc, rows.needed, rows.needed, np.zeros(0))

    def errors(values: np.ndarray, smoothing: float = SMOOTHING) -> np.ndarray:
        drive = drive_of(values)
        torque = unexplained(drive, rigid, rows.signal, rows.grip, rows.temperature)
        return gaussian_filter1d(torque / drive.gain, smoothing / step)[usable]

    def residuals(values: np.ndarray, noise: float) -> np.ndarray:
        error = errors(values) / noise
        robust = error / (1 + error**2 / 4) ** 0.25 / np.sqrt(len(error))
        priors = np.sqrt([GAIN_PRIOR, SHAPE_PRIOR, SHAPE_PRIOR, SHAPE_PRIOR, SHAPE_PRIOR])
        return np.r_[robust, priors * values[[0, 5, 6, 7, 8]]]

    losses = np.array(classical[1:5]) / abs(classical.gain) / sizes
    values = np.r_[0.0, losses, 0.1, 0, 0, 0.1]
    lowest = [-np.inf, -np.inf, 0, 0, 0, 0, -2, -2, 0]
    highest = [np.inf, np.inf, np.inf, np.inf, np.inf, 5, 1.5, 2, 5]
    for _ in range(2):  # the second knows the noise
        noise = max(1.5 * np.median(abs(errors(values))), 1e-3 * spread)
        values = least_squares(
            residuals, values, bounds=(lowest, highest), args=(noise,), ftol=1e-4, max_nfev=40
        ).x
    drive = drive_of(values)
    return drive, abs(drive.gain) * max(errors(values, 0.012).std(), 5e-3 * spread)


def _drive(usual: float, sizes: np.ndarray, temperature: float, values: Any) -> Drive:
    """From numbers of about 1, of which a zero is the prior."""
    gain, (load, breakaway, speed, warming) = usual * np.exp(values[0]), values[5:]
    shape = 0.1 * load, np.exp(breakaway), 0.15 * np.exp(speed), PRESLIDING, 0.01 * warming
    bias, coulomb, viscous, armature = abs(gain) * sizes * values[1:5]
    return Drive(gain, bias, coulomb, viscous, armature, 0.0, 0.0, Friction(*shape, temperature))
