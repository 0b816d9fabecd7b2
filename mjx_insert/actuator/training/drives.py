"""Tuning of the baselines and the full drive through replays, from their least-squares fits."""

import contextlib
import logging
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from mjx_insert.actuator.dataset import LONG_WINDOW, WINDOW
from mjx_insert.actuator.model.drive import POSITION_ERROR, SIGNAL, VELOCITY, Drive, Scales
from mjx_insert.actuator.model.fitted import ActuatorModel, ClassicalModel
from mjx_insert.actuator.model.table import disabled_table
from mjx_insert.actuator.training.replay import Dataset, Predictor, baseline_motor
from mjx_insert.errors import TrainingError

SHORT_WINDOW = 15
"""Number of steps in the short replays with which a drive's training begins, if the model reads no
goal."""
TABLE_BASELINE = "friction_table"
"""Name of the baseline that is given the table top that the model identified. Since it uses a
result of the model, it is scored apart from the other baselines."""

# The number of steps in each baseline's replays.
_BASELINE_WINDOWS = {
    "linear": WINDOW,
    "friction": WINDOW,
    "friction_500": LONG_WINDOW,
    "friction_goal": WINDOW,
}
_RIGID_PRESLIDING = 1e-6  # rad
_INITIAL_PRESLIDING = 3e-5  # rad
_STIFF_SERVO_RATE = 0.1
# A table is kept if the pose error with it is below this fraction of the error without it.
_MAX_TABLE_ERROR_RATIO = 0.95

_logger = logging.getLogger(__name__)


class DriveTuner(NamedTuple):
    """The data and the functions with which classical models are trained and compared."""

    model: ActuatorModel
    """The model that is being fitted."""
    predictor: Predictor
    """The compiled replays of that model."""
    training: Dataset
    """The frames to train on."""
    validation: Dataset
    """The held-out frames on which candidates are compared."""
    train: Callable[[str, int, ClassicalModel, ClassicalModel], ClassicalModel]
    """Function `(stage name, replay steps, initial model, learning rates)` that returns the trained
    model."""

    def best(self, candidates: list[ClassicalModel], steps: int = WINDOW) -> ClassicalModel:
        """Return the first candidate with the least pose error in validation."""
        return candidates[self.best_index(candidates, steps)]

    def best_index(self, candidates: list[ClassicalModel], steps: int = WINDOW) -> int:
        """Return the index of the first candidate with the least pose error in validation."""
        motors = (baseline_motor(self.model, candidate) for candidate in candidates)
        errors = [self.predictor.pose_error(motor, self.validation, steps) or 0 for motor in motors]
        return int(np.argmin(errors))

    def tune(
        self, name: str, steps: int, start: ClassicalModel, rates: ClassicalModel
    ) -> ClassicalModel:
        """Train a classical model, and return whichever stage validates best, including `start`."""
        newest_first = [start]
        # A replay that diverges has no useful gradient.
        with contextlib.suppress(TrainingError):
            # With no goal to follow, errors grow so fast that short replays must come first.
            if "goal" not in self.model.channels and steps == WINDOW:
                short = self.train(f"{name}_{SHORT_WINDOW}", SHORT_WINDOW, start, rates)
                newest_first.insert(0, short)
            newest_first.insert(0, self.train(name, steps, newest_first[0], rates))
        return self.best(newest_first, steps)


def learning_rates(model: ActuatorModel, start: ClassicalModel) -> ClassicalModel:
    """Return the relative learning rate of each parameter of a classical model.

    The rates are 1, except that the reference temperature is frozen. If the servos compensate for
    gravity, the armature is frozen too, and the servo gains get a lower rate.
    """
    drive, table = jax.tree.map(np.ones_like, start)
    zeros = np.zeros_like(drive.gain)
    if model.compensated:
        # Without gravity, nothing fixes the common scale of the servo gains, so they would drift
        # together. The rotor inertias stay those of the robot's file, since a cell's torque limits
        # depend on them.
        slow = _STIFF_SERVO_RATE * drive.gain
        servo = drive.servo._replace(damping=slow, feedforward=slow)
        drive = drive._replace(gain=slow, armature=zeros, servo=servo)
    if drive.friction:
        drive = drive._replace(friction=drive.friction._replace(reference_temperature=zeros))
    return ClassicalModel(drive, table)


def best_guess(tuner: DriveTuner, guesses: list[ClassicalModel]) -> ClassicalModel:
    """Return the guess that validates best with rigid Coulomb friction and no table."""
    if len(guesses) == 1:
        return guesses[0]
    return guesses[tuner.best_index([_plain(guess) for guess in guesses])]


def tune_baselines(tuner: DriveTuner, guess: ClassicalModel) -> dict[str, ClassicalModel]:
    """Return the trained baselines by name.

    Each starts with the guess's delay, lag and servo loop, and has Coulomb and viscous friction or,
    for "linear", no Coulomb friction.
    """
    model = tuner.model
    plain = _plain(guess)
    plain_rates = _freeze_friction_law(learning_rates(model, guess))
    plain_rates = plain_rates._replace(table=jax.tree.map(np.zeros_like, plain_rates.table))
    baselines: dict[str, ClassicalModel] = {}
    for name, steps in _BASELINE_WINDOWS.items():
        if name == "friction_goal" and (model.source != "effort" or "goal" not in model.channels):
            continue
        drive, table = baselines.get("friction", plain)
        rates = plain_rates
        if name in model.observers and not guess.drive.servo:
            observer = model.observers[name]
            drive = observer._replace(friction=plain.drive.friction, timing=plain.drive.timing)
        if name == "friction_goal":
            drive = _with_goal_spring(drive, model, tuner.training)
        if name != "linear":
            drive = _with_nonzero_losses(drive, model.motor.scales)
        elif guess.drive.servo:
            drive = drive._replace(coulomb=np.zeros_like(drive.coulomb))
        else:
            rates = rates._replace(drive=_freeze_losses(rates.drive))
        baselines[name] = tuner.tune(name, steps, ClassicalModel(drive, table), rates)
    return baselines


def tune_full_drive(
    tuner: DriveTuner, guess: ClassicalModel, baseline: ClassicalModel
) -> ClassicalModel:
    """Return a drive with the full friction law and any table that helps, or else the baseline.

    Training starts from the baseline or from the guess, whichever validates better.
    """
    identified = guess.drive.friction
    assert identified is not None
    ones = np.ones_like(guess.drive.gain)
    presliding = _INITIAL_PRESLIDING * ones
    neutral = identified._replace(
        load_coefficient=0.05 * ones, breakaway_ratio=ones, presliding=presliding
    )
    starts = [ClassicalModel(baseline.drive._replace(friction=neutral), guess.table)]
    if not guess.drive.servo:
        gain_ratio = abs(guess.drive.gain / baseline.drive.gain)
        drive = guess.drive._replace(
            friction=identified._replace(
                load_coefficient=identified.load_coefficient + 0.01, presliding=presliding
            ),
            goal_stiffness=baseline.drive.goal_stiffness * gain_ratio,
            error_per_effort=baseline.drive.error_per_effort,
            timing=baseline.drive.timing,
        )
        starts.append(ClassicalModel(_with_nonzero_losses(drive, tuner.model.motor.scales)))
    tuned = tuner.tune("drive", WINDOW, tuner.best(starts), learning_rates(tuner.model, guess))
    return tuner.best([_drop_useless_table(tuner, tuned), baseline])


def tune_table_baseline(
    tuner: DriveTuner, baseline: ClassicalModel, full: ClassicalModel
) -> ClassicalModel:
    """Return the baseline retrained with the full model's table, to show the table's effect."""
    rates = _freeze_friction_law(learning_rates(tuner.model, full))
    return tuner.tune(TABLE_BASELINE, WINDOW, baseline._replace(table=full.table), rates)


def _drop_useless_table(tuner: DriveTuner, tuned: ClassicalModel) -> ClassicalModel:
    """Disable any table that does not clearly lower the error on the training frames."""
    if tuned.table is None:
        return tuned

    def error(candidate: ClassicalModel) -> float:
        motor = baseline_motor(tuner.model, candidate)
        return tuner.predictor.pose_error(motor, tuner.training, max_windows=512) or 0

    without_table = tuned._replace(table=disabled_table(tuned.table))
    if error(tuned) >= _MAX_TABLE_ERROR_RATIO * error(without_table):
        return without_table
    _logger.info(
        "The logs show the flange pressing on a table at z = %.3f m. Replays have it.",
        tuned.table.height,
    )
    return tuned


def _plain(guess: ClassicalModel) -> ClassicalModel:
    """Return a guess with rigid Coulomb friction, and with its table disabled."""
    assert guess.drive.friction is not None
    zeros = np.zeros_like(guess.drive.gain)
    friction = guess.drive.friction._replace(
        load_coefficient=zeros,
        breakaway_ratio=zeros + 1,
        presliding=zeros + _RIGID_PRESLIDING,
        temperature_coefficient=zeros,
    )
    return ClassicalModel(guess.drive._replace(friction=friction), disabled_table(guess.table))


def _freeze_friction_law(rates: ClassicalModel) -> ClassicalModel:
    """Return the learning rates with those of the `Friction` parameters set to zero."""
    frozen = jax.tree.map(np.zeros_like, rates.drive.friction)
    return rates._replace(drive=rates.drive._replace(friction=frozen))


def _freeze_losses(rates: Drive) -> Drive:
    """Return learning rates that leave only the gain, the bias and any timing free."""
    zeros = np.zeros_like(rates.gain)
    return rates._replace(
        coulomb=zeros, viscous=zeros, armature=zeros, goal_stiffness=zeros, error_per_effort=zeros
    )


def _with_goal_spring(drive: Drive, model: ActuatorModel, dataset: Dataset) -> Drive:
    """Add a spring toward the position that a servo's goal and its effort imply.

    A servo's effort reveals its tracking error. The network can exploit that, so a fair baseline
    must be able to as well.
    """
    inputs = np.asarray(dataset.inputs)
    signal = inputs[..., SIGNAL]
    error = inputs[..., POSITION_ERROR]
    max_factor = np.max(dataset.channels.get("stiffness", 1.0)) + 1e-9
    stiffness = 0.1 * (model.motor.scales.inertia + drive.armature) / model.step**2 / max_factor
    is_strong = abs(signal) > signal.std(0)
    ratios = np.divide(error, signal, where=is_strong, out=np.full_like(error, np.nan))
    return drive._replace(
        goal_stiffness=np.asarray(stiffness), error_per_effort=np.nanmedian(ratios, 0)
    )


def _with_nonzero_losses(drive: Drive, scales: Scales) -> Drive:
    """Raise the frictions and the armature above zero, since training can only multiply them."""
    return drive._replace(
        coulomb=np.maximum(drive.coulomb, 0.1 * scales.torque),
        viscous=np.maximum(drive.viscous, 0.03 * scales.torque / scales.spread[:, VELOCITY]),
        armature=np.maximum(drive.armature, 0.03 * scales.inertia + 1e-9),
    )
