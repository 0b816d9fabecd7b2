"""The identification of the arm's delay, lag, noise and rotor inertias from small pulses."""

import copy
import math
from typing import NamedTuple

import mujoco
import numpy as np
from jaxtyping import Float
from scipy.optimize import least_squares
from scipy.signal import savgol_filter

from mjx_insert.cell.workcell import Workcell
from mjx_insert.ur.commissioning.findings import Findings
from mjx_insert.ur.motions import Motion
from mjx_insert.ur.stream import RobotState
from mjx_insert.ur.tool import Joints, rigid_body_torque

TIMING_MARGIN = 0.0002  # s by which each end of a measured range of delays or lags is widened
ROTOR_ERROR = 0.15  # the relative error below which a fitted rotor inertia is written to the cell

_MOVING = math.radians(1)  # rad/s, above which a joint counts as moving
_SMOOTHING = 0.05  # s, the window of the Savitzky-Golay filter that differentiates the angles
_TORQUE_ERROR = 0.002  # N m, the least torque error that the rotors' error bound assumes
_ROTOR_ROWS = 600

Rows = Float[np.ndarray, "ticks 6"]
"""One value for each joint in each tick."""


class Pulse(NamedTuple):
    """A small excitation of the joints that starts and ends at rest in the same pose."""

    targets: Motion
    """The joint targets that were sent, in radians."""
    states: list[RobotState]
    """The robot's state at the time when each row of targets was sent."""


class RotorFit(NamedTuple):
    """The fitted inertia of each joint's rotor."""

    inertia: Joints
    """The inertia of each rotor at its joint, in kg m^2."""
    error: Joints
    """A bound on each inertia's error in kg m^2, if the fit's residual torque were all bias."""


class _Response(NamedTuple):
    """A pulse's targets and the arm's response, at every tick of the robot's clock."""

    targets: Rows
    setpoints: Rows
    qpos: Rows
    qvel: Rows

    @property
    def follows(self) -> bool:
        """Whether the joints moved by at least a quarter of what the targets did."""
        return not np.ptp(self.qpos, axis=0).max() < np.ptp(self.targets, axis=0).max() / 4


def measure_arm(workcell: Workcell, pulses: list[Pulse], tick: float, found: Findings) -> None:
    """Add the arm's delay, lag, joint-speed noise and rotor inertias to the findings."""
    responses = [_resample(pulse, tick) for pulse in pulses]
    if not all(response.follows for response in responses):
        found.faults.append("The arm does not follow its joint targets. See the robot's log.")
        return
    timings = [fit_timing(each.targets, each.setpoints, tick) for each in responses]
    delays, lags = np.transpose(timings)
    _, setpoints, qpos, qvel = np.concatenate(responses, axis=1)
    lags += trailing_time(setpoints, qpos, tick)
    if workcell.servo:
        found.set("servo", "lag_ms", _covering_ms(lags, least=2.0))
    found.set("imperfections", "delay_ms", _covering_ms(delays, least=0.0))
    noise = math.degrees(joint_speed_noise(qpos, qvel, tick).max())
    found.set("imperfections", "joint_speed_noise_deg_s", round(noise, 2))
    found.lag_plus_delay_ms = np.quantile(1000 * (delays + lags), [0, 1]).round(1).tolist()
    if not workcell.actuator:  # a fitted actuator model has its own rotor inertias
        _measure_rotors(workcell, [state for pulse in pulses for state in pulse.states], found)


def fit_timing(targets: Rows, setpoints: Rows, tick: float) -> tuple[float, float]:
    """Return the delay and the lag, in seconds, of the cell's servo model that best fits a pulse.

    `targets` and `setpoints` must begin and end at rest in the same pose, since the fit in the
    frequency domain treats them as periodic.
    """
    sent, seen = (np.fft.rfft(rows - rows[0], axis=0) for rows in (targets, setpoints))
    s = 2j * np.pi * np.fft.rfftfreq(len(targets), tick)[:, None]

    def misfit(milliseconds: np.ndarray) -> np.ndarray:
        delay, lag = milliseconds / 1000
        # A target is reached one tick after it begins to act.
        error = sent * np.exp(-s * (delay + tick)) / (1 + s * lag / 2) ** 2 - seen
        return np.r_[error.real.ravel(), error.imag.ravel()]

    delay, lag = least_squares(misfit, [5.0, 30.0], bounds=([0, 2], [200, 300])).x / 1000
    return delay, lag


def trailing_time(setpoints: Rows, qpos: Rows, tick: float) -> float:
    """Return the time in s by which the joints lag their setpoints, net of friction and load."""
    speeds = np.gradient(setpoints, tick, axis=0)
    shifts = []
    for speed, error in zip(speeds.T, (setpoints - qpos).T, strict=True):
        regressors = np.c_[
            speed, np.tanh(speed / 0.005), np.gradient(speed, tick), np.ones_like(speed)
        ]
        shift, *_ = _regress(regressors, error)
        shifts.append(shift)
    return float(np.median(shifts))


def joint_speed_noise(qpos: Rows, qvel: Rows, tick: float) -> Joints:
    """Return the RMS of each moving joint's speed reading less its angle's derivative, in rad/s."""
    window = max(round(_SMOOTHING / tick) | 1, 7)
    speeds = savgol_filter(qpos, window, 5, deriv=1, delta=tick, axis=0)
    noises = []
    for speed, reported in zip(speeds.T, qvel.T, strict=True):
        moving = abs(speed) > _MOVING
        # A speed that is reported late is off by a multiple of the acceleration, which is no noise.
        acceleration = np.gradient(speed, tick)[moving, None]
        error = (reported - speed)[moving]
        error -= acceleration @ _regress(acceleration, error)
        noises.append(np.linalg.norm(error) / math.sqrt(max(len(error), 1)))
    return np.array(noises)


def fit_rotors(model: mujoco.MjModel, qpos: Rows, qvel: Rows, qacc: Rows, torque: Rows) -> RotorFit:
    """Fit the rotor inertias that explain a robot's torques beyond a model's rigid-body dynamics.

    The payload's mass, centre and inertia, the direction of gravity and a constant torque at each
    joint are fitted too, so that an error in them is not mistaken for a rotor's inertia.
    """

    def rigid(variant: mujoco.MjModel) -> np.ndarray:
        return _inverse_dynamics(variant, qpos, qvel, qacc).ravel()

    joints = np.eye(model.nv)
    nominal = rigid(model)
    rotors = np.column_stack([(qacc * joint).ravel() for joint in joints])
    nuisances = np.column_stack(
        [rigid(variant) - nominal for variant in _nuisance_models(model)]
        + [np.tile(joint, len(qpos)) for joint in joints]
    )
    regressors = np.c_[rotors, nuisances]
    excess = torque.ravel() - nominal
    weights = _regress(regressors, excess, rcond=1e-9)
    residual = (excess - regressors @ weights).reshape(torque.shape)
    # A model's error does not average out as noise does, so more rows must not shrink the bound.
    misfits = np.maximum(np.linalg.norm(residual, axis=0), _TORQUE_ERROR * math.sqrt(len(qpos)))
    errors = []
    for joint, rotor in enumerate(rotors.T):
        others = np.delete(regressors, joint, axis=1)
        own = rotor - others @ _regress(others, rotor, rcond=1e-9)
        worst = np.linalg.norm(own.reshape(torque.shape), axis=0) @ misfits
        errors.append(worst / (own @ own) if own.any() else math.inf)
    return RotorFit(weights[: model.nv], np.array(errors))


def _regress(regressors: np.ndarray, values: np.ndarray, rcond: float | None = None) -> np.ndarray:
    """Return the coefficients of the regressors that fit the values in least squares."""
    coefficients, *_ = np.linalg.lstsq(regressors, values, rcond=rcond)
    return coefficients


def _measure_rotors(workcell: Workcell, states: list[RobotState], found: Findings) -> None:
    """Add the identifiable rotor inertias to the findings, and a note that names the others."""
    arm = workcell.arm
    accelerating = [state for state in states if state.setpoint_acceleration.any()]
    rows = np.reshape(
        [
            [
                state.setpoint,
                state.setpoint_speed,
                state.setpoint_acceleration,
                state.setpoint_torque,
            ]
            for state in accelerating
        ],
        (-1, 4, arm.model.nv),
    )
    rows = rows[np.isfinite(rows).all((1, 2))]
    known = np.zeros(arm.model.nv, bool)
    if len(rows) >= _ROTOR_ROWS:
        fit = fit_rotors(arm.model, *rows[:: len(rows) // _ROTOR_ROWS].swapaxes(0, 1))
        known = fit.error < ROTOR_ERROR * fit.inertia
    if known.any():
        inertia = np.where(known, fit.inertia, arm.model.dof_armature)
        found.set("robot", "armature_kg_m2", [float(f"{each:.3g}") for each in inertia])
    if not known.all():
        names = ", ".join(np.array(arm.joint_names)[~known])
        found.notes.append(
            f"The robot's target_moment does not show the rotors of {names}, so "
            "robot.armature_kg_m2 keeps the cell's values for them."
        )


def _nuisance_models(model: mujoco.MjModel) -> list[mujoco.MjModel]:
    """Return perturbed copies of a model, one for each parameter of gravity and the payload."""
    variants = []
    for axis in np.eye(3):
        tilted = copy.copy(model)
        tilted.opt.gravity += axis
        variants.append(tilted)
    # The payload is assumed symmetric about the tool's axis. Otherwise its inertia about an axis
    # that only one joint drives, such as the fifth, could not be told from that joint's rotor.
    changes = [("mass", 1.0), ("inertia", [0.01, 0.01, 0]), ("inertia", [0, 0, 0.01])]
    for name, change in changes + [("ipos", 0.001 * axis) for axis in np.eye(3)]:
        loaded = copy.copy(model)
        getattr(loaded.body("gripper"), name)[:] += change
        variants.append(loaded)
    return variants


def _inverse_dynamics(model: mujoco.MjModel, qpos: Rows, qvel: Rows, qacc: Rows) -> Rows:
    """Return the torques of the rigid bodies with gravity, and without the rotors, in N m."""
    data = mujoco.MjData(model)
    torques = np.zeros(qpos.shape)
    for row in range(len(qpos)):
        data.qpos = qpos[row]
        data.qvel = qvel[row]
        data.qacc = qacc[row]
        torques[row] = rigid_body_torque(model, data)
    return torques


def _resample(pulse: Pulse, tick: float) -> _Response:
    """Return the targets, set points, angles and speeds at every tick, with any gaps filled."""
    times = np.array([state.time for state in pulse.states])
    rows = np.c_[
        pulse.targets, [np.r_[state.setpoint, state.qpos, state.qvel] for state in pulse.states]
    ]
    grid = np.arange(times[0], times[-1], tick)
    even = np.column_stack([np.interp(grid, times, column) for column in rows.T])
    return _Response(*np.hsplit(even, 4))


def _covering_ms(seconds: np.ndarray, least: float) -> list[float]:
    """Return a range in ms that covers these times with a margin, with no end below `least` ms."""
    room = np.ptp(seconds) / max(len(seconds) - 1, 1) + TIMING_MARGIN
    ends = seconds.min() - room, seconds.max() + room
    return [round(max(1000 * float(end), least), 1) for end in ends]
