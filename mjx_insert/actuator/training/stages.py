"""The stages of training, in order: the baselines, the drive, the network and the force sensor.

Each stage has a subfolder with its checkpoints, from which it resumes.
"""

import dataclasses
import functools
import logging
import math
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from mjx_insert.actuator.dataset import LONG_WINDOW, WINDOW, DataSplit, in_contact, stack_channel
from mjx_insert.actuator.estimation.force_baselines import force_error, tune_force_baselines
from mjx_insert.actuator.identification.initialisation import Initialisation
from mjx_insert.actuator.model.drive import Motor, input_names
from mjx_insert.actuator.model.fitted import ActuatorModel, ClassicalModel, load_model, to_bytes
from mjx_insert.actuator.model.network import SIZES
from mjx_insert.actuator.training import drives
from mjx_insert.actuator.training.force import calibrate_head_gate, estimated_forces, train_sensor
from mjx_insert.actuator.training.objective import (
    MotorParams,
    ReplayLossArgs,
    apply_params,
    replay_loss,
    sensing_losses,
)
from mjx_insert.actuator.training.replay import (
    Predictor,
    baseline_motor,
    make_dataset,
    make_replay,
)
from mjx_insert.actuator.training.uncertainty import estimate_uncertainty
from mjx_insert.optim.fitting import Job, ProgressCallback, fit
from mjx_insert.optim.loop import (
    ADAM,
    MUON,
    Block,
    BlockResult,
    Optimizer,
    Plan,
    TrainState,
    make_block,
)
from mjx_insert.physics.engines import Engine
from mjx_insert.storage.files import write_files
from mjx_insert.storage.formats import ValidationRecord, ValidationRow

BEST_FILE = "best.npz"
"""Name of the file that holds the best model so far, while a fit is under way."""


class _Phase(NamedTuple):
    """A phase of the network's curriculum, in which the replays grow longer."""

    begin: float
    """Fraction of the updates after which the phase begins."""
    steps: int
    """Number of steps in each replay."""
    batch: int
    """Number of replays in each update."""


_CURRICULUM = (_Phase(0.0, 25, 32), _Phase(0.35, WINDOW, 16), _Phase(0.7, 300, 8))
_NETWORK_RATE = 0.01
_VALIDATIONS = 20  # in the whole of the network's training
_DRIVE_RATE = 0.03
_DRIVE_BATCH = 16
_DRIVE_UPDATES = 1100  # for replays of `WINDOW` steps. Longer ones get fewer, and all get 100 more.
# Standard deviation of the noise on some of the sensing heads' standardised inputs.
_SENSING_NOISE = {"load": 0.3, "temperature": 1.0, "voltage": 1.0}
# Number of training frames up to which the torque head gets its full input noise.
_FEW_FRAMES = 5000
_MAX_POSITION_NOISE = 0.02  # rad

_logger = logging.getLogger(__name__)


def train_model(
    initial: Initialisation,
    split: DataSplit,
    out: Path,
    seed: int,
    updates: int,
    engine: Engine,
    on_progress: ProgressCallback | None,
) -> ActuatorModel:
    """Run every stage of training, resuming from the checkpoints in `out` if there are any.

    Args:
        initial: The starting point.
        split: The labelled segments.
        out: The folder of the fit.
        seed: The seed that chooses the windows and the noise.
        updates: The number of updates of the network, and the most that a drive gets.
        engine: The physics engine of the replays.
        on_progress: A function that is called with each row of the metrics.
    """
    trainer = _Trainer(initial, split, out, seed, updates, engine, on_progress)
    _logger.info("Compiling, and fitting the baselines through the same physics...")
    model = trainer.train_network(trainer.train_drives())
    calibrate_head_gate(model, trainer.predictor, trainer.validation)
    # Only a drive with the full friction law can be perturbed by `joint_torque`'s `misfit`.
    if model.motor.drive.friction and model.source != "effort":
        uncertainty = estimate_uncertainty(model, trainer.predictor, trainer.validation)
        model = dataclasses.replace(model, uncertainty=uncertainty)
    if initial.sensor:
        model = trainer.add_sensor(model)
    if "force" in model.senses:
        model = tune_force_baselines(model, split.both)
    return model


def best_row(rows: list[ValidationRow]) -> ValidationRow:
    """Return the validation row with the lowest score, whose weights the fit keeps."""
    return min(rows, key=lambda row: float(np.nan_to_num(row.score, nan=np.inf)))


class _Trainer:
    """The data, the settings and the compiled functions that the stages of one fit share."""

    def __init__(
        self,
        initial: Initialisation,
        split: DataSplit,
        out: Path,
        seed: int,
        updates: int,
        engine: Engine,
        on_progress: ProgressCallback | None,
    ) -> None:
        model = initial.model
        self._initial = initial
        self._split = split
        self._out = out
        self._seed = seed
        self._updates = updates
        self._on_progress = on_progress
        self._replay = make_replay(model, engine)
        self._input_names = input_names(model.source, model.channels)
        self._sensing_noise = np.array([_SENSING_NOISE.get(x, 0.0) for x in self._input_names])
        training = make_dataset(model, split.training, initial.trained_heads)
        validation = make_dataset(model, split.validation, initial.trained_heads)
        starts = np.flatnonzero(training.remaining >= WINDOW).astype(np.int32)
        self._starts = jax.device_put(starts)
        self._training = jax.device_put(training)
        self.validation = jax.device_put(validation)
        self.predictor = Predictor(model, engine)
        self._drive_blocks = {
            steps: self._make_block(steps, _DRIVE_BATCH, ADAM)
            for steps in (drives.SHORT_WINDOW, WINDOW, LONG_WINDOW)
        }

    def train_drives(self) -> ActuatorModel:
        """Return the model with tuned baselines and, unless it is adapted, a tuned drive."""
        model = self._initial.model
        tuner = drives.DriveTuner(
            model, self.predictor, self._training, self.validation, self._train_drive
        )
        guess = drives.best_guess(tuner, self._initial.guesses)
        baselines = drives.tune_baselines(tuner, guess)
        if self._initial.adapting:
            full = ClassicalModel(model.motor.drive, model.motor.table)
        else:
            strongest = baselines.get("friction_goal", baselines["friction"])
            full = drives.tune_full_drive(tuner, guess, strongest)
        if full.table and full.table.stiffness:
            with_table = drives.tune_table_baseline(tuner, baselines["friction"], full)
            baselines[drives.TABLE_BASELINE] = with_table
        motor = model.motor._replace(drive=full.drive, table=full.table)
        return dataclasses.replace(model, motor=motor, baselines=baselines)

    def train_network(self, model: ActuatorModel) -> ActuatorModel:
        """Train the network on ever longer replays, and return the model that validated best."""
        motor = model.motor
        assert motor.weights is not None
        has_servo = model.source == "goal"
        rates = drives.learning_rates(model, ClassicalModel(motor.drive, motor.table))
        # A payload fades out the network's correction, so the drive is frozen to stay accurate
        # without it. Adaptations still train the drive, and so do servos, whose feedback corrects
        # its errors.
        if not (self._initial.adapting or has_servo):
            rates = jax.tree.map(np.zeros_like, rates)
        position_noise = np.zeros(len(motor.drive.gain))
        if "goal" in model.channels and not has_servo:
            # The last input named "error" is the position error in rad, with no stiffness factor.
            column = max(i for i, name in enumerate(self._input_names) if name == "error")
            position_noise = np.minimum(motor.scales.spread[:, column] / 2, _MAX_POSITION_NOISE)
        # A recorded effort with no goal lets the network memorise where on the trajectory it is, so
        # only that case needs noise.
        torque_head_noise = 0.0
        if model.source == "effort" and "goal" not in model.channels:
            torque_head_noise = min(math.sqrt(_FEW_FRAMES / len(self._training.qpos)), 1.0)
        args = self._loss_args(motor, rates, position_noise, torque_head_noise)
        blocks = {phase: self._make_block(phase.steps, phase.batch, MUON) for phase in _CURRICULUM}

        def validate(state: TrainState) -> None:
            trained = apply_params(args, jax.device_get(state.params))
            self._validate(dataclasses.replace(model, motor=trained), int(state.update))

        def run_block(state: TrainState, plan: Plan) -> BlockResult:
            before = int(state.update)
            if before == 0:
                validate(state)
            phase = max(phase for phase in _CURRICULUM if before >= phase.begin * plan.updates)
            result = blocks[phase](state, plan)
            after = int(result.state.update)
            if _VALIDATIONS * after // plan.updates > _VALIDATIONS * before // plan.updates:
                validate(result.state)
            return result

        # At the same learning rate, a wider network becomes more sensitive to its inputs, and the
        # gradients of long replays overflow.
        rate = _NETWORK_RATE * (SIZES["small"].width / len(motor.weights["embed"]["bias"]))
        self._optimise("network", run_block, args, self._updates, rate, MUON)
        return load_model(self._out / BEST_FILE)

    def add_sensor(self, model: ActuatorModel) -> ActuatorModel:
        """Return the model with a trained sensor, unless its force head validates better."""
        initial = self._initial
        split = self._split
        senses = list(dict.fromkeys(["force", *model.senses]))
        with_sensor = dataclasses.replace(model, senses=senses, sensor=initial.sensor)
        if not initial.adapting or in_contact(split.both).any():
            out = self._out / "sensor"
            sensor = train_sensor(with_sensor, split.both, out, self._seed, self._on_progress)
            with_sensor = dataclasses.replace(with_sensor, sensor=sensor)
        if "force" not in initial.trained_heads or not in_contact(split.validation).any():
            return with_sensor

        def validation_error(candidate: ActuatorModel) -> float:
            forces, _ = estimated_forces(candidate, self.predictor, split.validation)
            return force_error(forces, stack_channel(split.validation, "force"))

        return min(model, with_sensor, key=validation_error)

    def _train_drive(
        self, name: str, steps: int, start: ClassicalModel, rates: ClassicalModel
    ) -> ClassicalModel:
        """Train a classical model on replays of `steps` steps, as the stage `name`."""
        motor = Motor(start.drive, self._initial.model.motor.scales, None, start.table)
        args = self._loss_args(motor, rates, np.zeros_like(start.drive.gain), 0.0)
        updates = min(self._updates, _DRIVE_UPDATES * WINDOW // steps + 100)
        params = self._optimise(name, self._drive_blocks[steps], args, updates, _DRIVE_RATE, ADAM)
        trained = apply_params(args, params)
        return ClassicalModel(trained.drive, trained.table)

    def _loss_args(
        self,
        motor: Motor,
        rates: ClassicalModel,
        position_noise: np.ndarray,
        torque_head_noise: float,
    ) -> ReplayLossArgs:
        return ReplayLossArgs(
            initial=motor,
            rates=rates,
            dataset=self._training,
            starts=self._starts,
            position_noise=position_noise,
            sensing_noise=self._sensing_noise,
            torque_head_noise=torque_head_noise,
        )

    def _make_block(self, steps: int, batch: int, optimizer: Optimizer) -> Block:
        """Return a block of updates on batches of replays that are `steps` steps long."""
        loss = functools.partial(replay_loss, self._replay, self._initial.model.heads, steps)
        advice = 'Use the size "small", or fewer logs.'
        return make_block(loss, batch, fused=True, optimizer=optimizer, advice=advice)

    def _optimise(
        self,
        name: str,
        block: Block,
        args: ReplayLossArgs,
        updates: int,
        learning_rate: float,
        optimizer: Optimizer,
    ) -> MotorParams:
        """Run the training loop in the subfolder `name`, and return the last parameters."""
        unchanged = jax.tree.map(np.zeros_like, args.rates)
        params = MotorParams(unchanged.drive, unchanged.table, args.initial.weights)
        args = args._replace(initial=args.initial._replace(weights=None))
        plan = Plan(self._seed, updates, learning_rate, (jax.device_put(args),))
        labels = {"method": name, "unit": "degrees"}
        job = Job(self._out / name, jax.device_put(params), plan, optimizer, labels=labels)
        (trained,) = fit([job], block, self._on_progress)
        return trained

    def _validate(self, model: ActuatorModel, update: int) -> None:
        """Append the model's errors to the validation record, and store it if it is the best."""
        motor = model.motor
        dataset = self.validation
        errors = {"pose": self.predictor.pose_error(motor, dataset) or 0.0}
        if long_error := self.predictor.pose_error(motor, dataset, LONG_WINDOW):
            errors["pose_500"] = long_error
        if dataset.labels:
            outputs = self.predictor.heads(motor, dataset)
            losses = jax.jit(sensing_losses)(motor, outputs, dataset.labels)
            errors |= {name: float(loss) for name, loss in losses.items() if loss > 0}
        # In a sum of logarithms, an improvement of 10% counts the same in every error.
        score = np.log(list(errors.values())).sum()

        best_file = self._out / BEST_FILE
        earlier = ValidationRecord.read_if_intact(self._out) if best_file.exists() else None
        rows = earlier.rows if earlier else []
        baseline = rows[0].baseline_pose if rows else self._best_baseline_error(model)
        rows.append(ValidationRow(update=update, baseline_pose=baseline, score=score, **errors))
        record = ValidationRecord(rows=rows)
        files: dict[Path, str | bytes] = {self._out / record.file.name: record.text()}
        if best_row(rows) is rows[-1]:
            files[best_file] = to_bytes(model)
        write_files(files)

    def _best_baseline_error(self, model: ActuatorModel) -> float:
        """Return the lowest validation pose error of the baselines without a table, in degrees."""
        return min(
            self.predictor.pose_error(baseline_motor(model, baseline), self.validation) or 0
            for name, baseline in model.baselines.items()
            if name != drives.TABLE_BASELINE
        )
