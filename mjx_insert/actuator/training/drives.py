"""Tunes the baselines and the full drive on rollouts, which least squares only prepares."""

import contextlib
import logging
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from mjx_insert.actuator.dataset import Dataset
from mjx_insert.actuator.model.drive import Drive, Scales
from mjx_insert.actuator.model.model import ActuatorModel
from mjx_insert.actuator.preparation import WINDOW
from mjx_insert.actuator.training.scoring import (
    LONG_WINDOW,
    WITH_TABLE,
    Predictor,
    classical,
    pose_error,
)
from mjx_insert.errors import TrainingError

# The length of each baseline's rollouts.
BASELINES = {"linear": WINDOW, "friction": WINDOW, "friction_500": LONG_WINDOW}
BASELINES["friction_goal"] = WINDOW
SHORT_WINDOW = 15
RIGID, FIRST_PRESLIDING = 1e-6, 3e-5  # rad
STIFF_SERVO_RATE = 0.1
TABLE_GAIN = 0.95  # the share of the error without a table that one must be under

_logger = logging.getLogger(__name__)


class Tuner(NamedTuple):
    """What tuning a drive takes."""

    model: ActuatorModel
    predictor: Predictor
    frames: Dataset
    held_out: Dataset
    train: Callable[[str, int, Drive, Drive], Drive]
    """Takes a name, the length of the rollouts, a first drive, and `Conditions.free`."""

    def best(self, drives: list[Drive], steps: int = WINDOW) -> Drive:
        """On the validation data."""
        motors = (classical(self.model, each) for each in drives)
        errors = [pose_error(self.predictor, each, self.held_out, steps) or 0 for each in motors]
        return drives[np.argmin(errors)]

    def tuned(self, name: str, steps: int, drive: Drive, free: Drive) -> Drive:
        """The trained drive, unless an earlier one validates better.

        With no goal to follow, errors grow so fast that short rollouts must find the way first.
        """
        drifts = "goal" not in self.model.channels and steps == WINDOW
        drives = [drive]
        with contextlib.suppress(TrainingError):  # an arm that tumbles has no useful gradient
            if drifts:
                drives.insert(0, self.train(f"{name}_{SHORT_WINDOW}", SHORT_WINDOW, drive, free))
            drives.insert(0, self.train(name, steps, drives[0], free))
        return self.best(drives, steps)


def best_guess(tuner: Tuner, guesses: list[Drive]) -> Drive:
    """The one that validates best, with plain friction."""
    plain = [_plain(each) for each in guesses]
    best = tuner.best(plain) if plain[1:] else plain[0]
    return next(guess for guess, each in zip(guesses, plain, strict=True) if each is best)


def tune_baselines(tuner: Tuner, guess: Drive) -> dict[str, Drive]:
    """Each has the `guess`'s delay, lag and servo loop, and plain friction or none."""
    model, ones = tuner.model, all_free(tuner.model, guess)
    plain, held = _plain(guess), _plain_parts_held(ones)
    baselines: dict[str, Drive] = {}
    for name, steps in BASELINES.items():
        if name == "friction_goal" and (model.source != "effort" or "goal" not in model.channels):
            continue
        drive, free = baselines.get("friction", plain), held
        if name in model.observers and not guess.servo:
            drive = model.observers[name]._replace(friction=plain.friction, timing=plain.timing)
        if name == "friction_goal":
            drive = _with_pull(drive, model, tuner.frames)
        if name != "linear":
            drive = _not_zero(drive, model.motor.scales)
        elif guess.servo:
            drive = drive._replace(coulomb=0 * drive.coulomb)
        else:
            free = held._replace(**dict.fromkeys(Drive._fields[2:7], 0 * ones.gain))
        baselines[name] = tuner.tuned(name, steps, drive, free)
    return baselines


def tune_drive(tuner: Tuner, guess: Drive, baseline: Drive) -> Drive:
    """Adds the whole friction law to the best baseline or the `guess`, and any table that helps."""
    assert guess.friction is not None
    flat = guess.friction._replace(
        load=0 * guess.gain + 0.05,
        breakaway=1 + 0 * guess.gain,
        presliding=0 * guess.gain + FIRST_PRESLIDING,
    )
    starts = [baseline._replace(friction=flat, table=guess.table)]
    if not guess.servo:
        friction = guess.friction._replace(
            load=guess.friction.load + 0.01, presliding=flat.presliding
        )
        pull = baseline.pull * abs(guess.gain / baseline.gain)
        own = guess._replace(
            friction=friction, pull=pull, slack=baseline.slack, timing=baseline.timing
        )
        starts.append(_not_zero(own, tuner.model.motor.scales))
    drive = tuner.tuned("drive", WINDOW, tuner.best(starts), all_free(tuner.model, guess))
    if drive.table:
        without = _without_table(drive)
        motors = (classical(tuner.model, each) for each in (drive, without))
        errors = [pose_error(tuner.predictor, x, tuner.frames, most=512) or 0 for x in motors]
        if errors[0] >= TABLE_GAIN * errors[1]:
            drive = without
        elif drive.table:
            message = "The logs show the flange pressing on a table at z = %.3f m. Replays have it."
            _logger.info(message, drive.table.height)
    return tuner.best([drive, baseline])


def tune_with_table(tuner: Tuner, baseline: Drive, drive: Drive) -> dict[str, Drive]:
    """If the drive has a table, a baseline that has one too. It shows how much the table gives."""
    if not (drive.table and drive.table.stiffness):
        return {}
    free = all_free(tuner.model, drive)
    free = _plain_parts_held(free)._replace(table=free.table)
    return {WITH_TABLE: tuner.tuned(WITH_TABLE, WINDOW, baseline._replace(table=drive.table), free)}


def all_free(model: ActuatorModel, drive: Drive) -> Drive:
    """Lets training change all of such a drive, but the temperature that its figures are for."""
    ones = jax.tree.map(np.ones_like, drive)
    # With no weight to show their scale, these would drift off together. The rotors stay the
    # robot file's, since a cell's torque limits depend on them.
    if model.compensated:
        slow = STIFF_SERVO_RATE * ones.gain
        servo = ones.servo._replace(damping=slow, feedforward=slow)
        ones = ones._replace(gain=slow, armature=0 * slow, servo=servo)
    friction = ones.friction and ones.friction._replace(temperature=0 * ones.gain)
    return ones._replace(friction=friction)


def _plain(drive: Drive) -> Drive:
    assert drive.friction is not None
    zero = 0 * drive.gain
    friction = drive.friction._replace(
        load=zero, breakaway=zero + 1, presliding=zero + RIGID, warming=zero
    )
    return _without_table(drive._replace(friction=friction))


def _plain_parts_held(free: Drive) -> Drive:
    friction, table = jax.tree.map(np.zeros_like, (free.friction, free.table))
    return free._replace(friction=friction, table=table)


def _without_table(drive: Drive) -> Drive:
    """It keeps its shape, so that nothing needs another compile."""
    return drive._replace(table=drive.table and drive.table._replace(stiffness=np.zeros(())))


def _with_pull(drive: Drive, model: ActuatorModel, frames: Dataset) -> Drive:
    """A servo's effort tells its tracking error. The network can use that, so a baseline must."""
    signal, error = (np.asarray(frames.inputs)[..., index] for index in (0, 4))
    stiffness = np.max(frames.channels.get("stiffness", 1.0)) + 1e-9
    pull = 0.1 * (model.motor.scales.inertia + drive.armature) / model.step**2 / stiffness
    ratios = np.divide(error, signal, where=abs(signal) > signal.std(0), out=np.nan * error)
    return drive._replace(pull=np.asarray(pull), slack=np.nanmedian(ratios, 0))


def _not_zero(drive: Drive, scales: Scales) -> Drive:
    """Training scales these, and could not move one that least squares left at zero."""
    return drive._replace(
        coulomb=np.maximum(drive.coulomb, 0.1 * scales.torque),
        viscous=np.maximum(drive.viscous, 0.03 * scales.torque / scales.spread[:, 1]),
        armature=np.maximum(drive.armature, 0.03 * scales.inertia + 1e-9),
    )
