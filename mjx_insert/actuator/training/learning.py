"""Trains the baselines and the network on the one loop, and keeps what validates best."""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from mjx_insert.actuator.dataset import Dataset, column, in_contact, join
from mjx_insert.actuator.estimation import observers
from mjx_insert.actuator.identification.starts import Start
from mjx_insert.actuator.model.drive import Drive, Motor, input_names
from mjx_insert.actuator.model.model import ActuatorModel, load_model, to_bytes
from mjx_insert.actuator.model.network import SIZES
from mjx_insert.actuator.preparation import WINDOW, Split
from mjx_insert.actuator.training import drives, force_baselines, scoring
from mjx_insert.actuator.training.motion import Replay, make_replay
from mjx_insert.actuator.training.objective import (
    Changes,
    Conditions,
    changed,
    objective,
    sensing_losses,
)
from mjx_insert.actuator.training.scoring import LONG_WINDOW, Predictor, classical, pose_error
from mjx_insert.actuator.training.sensing import fit_sensor
from mjx_insert.actuator.training.uncertainty import uncertainty
from mjx_insert.optim.fitting import Job, ProgressCallback, fit
from mjx_insert.optim.loop import ADAM, MUON, Block, Plan, TrainState, make_block
from mjx_insert.physics.engines import Engine
from mjx_insert.storage.files import write_files
from mjx_insert.storage.formats import ValidationRecord, ValidationRow

# The share of the updates from which each stage holds, its rollouts' length, and its batch.
STAGES = ((0.0, 25, 32), (0.35, WINDOW, 16), (0.7, 300, 8))
RATE, DRIVE_RATE = 0.01, 0.03
DRIVE_UPDATES = 1100
SENSING_NOISE = {"load": 0.3, "temperature": 1.0, "voltage": 1.0}  # standard deviations
FEW_FRAMES = 5000
START_NOISE = 0.02  # rad, at most
CHECKS = 20  # on the validation data, in one training
BEST = "best.npz"

_logger = logging.getLogger(__name__)


def learn(
    start: Start,
    split: Split,
    out: Path,
    seed: int,
    updates: int,
    engine: Engine,
    on_progress: ProgressCallback | None,
) -> ActuatorModel:
    """The baselines, the drive, the network and the force sensor in turn. It takes up `out`."""
    model, scales = start.model, start.model.motor.scales
    replay, predictor = make_replay(model, engine), scoring.make_predictor(model, engine)
    frames, held_out = (jax.device_put(join(model, side, start.taught)) for side in split)
    starts = jax.device_put(np.flatnonzero(frames.left >= WINDOW).astype(np.int32))
    names = input_names(model.source, model.channels)
    sensing_noise = np.array([SENSING_NOISE.get(name, 0.0) for name in names])

    def train(
        name: str, block: Block, conditions: Conditions, count: int, rate: float, optimizer: Any
    ) -> Changes:
        first = Changes(jax.tree.map(np.zeros_like, conditions.free), conditions.start.weights)
        conditions = conditions._replace(start=conditions.start._replace(weights=None))
        plan = Plan(seed, count, rate, (jax.device_put(conditions),))
        labels = {"method": name, "unit": "degrees"}
        job = Job(out / name, jax.device_put(first), plan, optimizer, labels=labels)
        return fit([job], block, on_progress)[0]

    def train_drive(name: str, steps: int, drive: Drive, free: Drive) -> Drive:
        motor = Motor(drive, scales, None)
        conditions = Conditions(motor, free, frames, starts, 0 * drive.gain, sensing_noise, 0.0)
        count = min(updates, DRIVE_UPDATES * WINDOW // steps + 100)
        return changed(
            conditions, train(name, blocks[steps], conditions, count, DRIVE_RATE, ADAM)
        ).drive

    _logger.info("Compiling, and fitting the baselines through the same physics...")
    lengths = drives.SHORT_WINDOW, WINDOW, LONG_WINDOW
    blocks = {steps: _block(replay, model, steps, 16, ADAM) for steps in lengths}
    tuner = drives.Tuner(model, predictor, frames, held_out, train_drive)
    guess = drives.best_guess(tuner, start.guesses)
    baselines = drives.tune_baselines(tuner, guess)
    motor = model.motor
    if not start.adapting:
        best = baselines.get("friction_goal", baselines["friction"])
        motor = motor._replace(drive=drives.tune_drive(tuner, guess, best))
    baselines |= drives.tune_with_table(tuner, baselines["friction"], motor.drive)
    model = dataclasses.replace(model, motor=motor, baselines=baselines)
    # Only a recorded effort, with no goal to follow, tells the network where on a path it is.
    alone = model.source == "effort" and "goal" not in model.channels
    torque_noise = alone * min(math.sqrt(FEW_FRAMES / len(frames.qpos)), 1.0)
    tracking_errors = scales.spread[:, 3 + names.count("error")] * ("error" in names)
    noise = np.minimum(tracking_errors / 2, START_NOISE) * (not guess.servo)
    free = drives.all_free(model, motor.drive)
    # The drive must stay right by itself, for a payload. A servo's feedback makes up for the rest.
    if not (start.adapting or guess.servo):
        free = jax.tree.map(np.zeros_like, free)
    conditions = Conditions(motor, free, frames, starts, noise, sensing_noise, torque_noise)
    check = functools.partial(_keep_if_best, out, model, conditions, predictor, held_out)
    block = _growing(replay, model, check)
    train("network", block, conditions, updates, _network_rate(model), MUON)
    model = _calibrate_gate(load_model(out / BEST), predictor, held_out)
    # Only a drive with the whole friction law takes a misfit.
    if motor.drive.friction and model.source != "effort":
        model = dataclasses.replace(model, uncertainty=uncertainty(model, predictor, held_out))
    if start.sensor:
        model = _with_sensor(model, start, split, predictor, out, seed, on_progress)
    both = split.training + split.validation
    return force_baselines.tune_baselines(model, both) if "force" in model.senses else model


def _with_sensor(
    model: ActuatorModel,
    start: Start,
    split: Split,
    predictor: Predictor,
    out: Path,
    seed: int,
    on_progress: ProgressCallback | None,
) -> ActuatorModel:
    """The model with a trained sensor, unless the network's force head validates better."""
    senses = list(dict.fromkeys(["force", *model.senses]))
    other = dataclasses.replace(model, senses=senses, sensor=start.sensor)
    both = split.training + split.validation
    if not start.adapting or in_contact(both).any():
        sensor = fit_sensor(other, both, out / "sensor", seed, on_progress)
        other = dataclasses.replace(other, sensor=sensor)
    if "force" not in start.taught or not in_contact(split.validation).any():
        return other

    def error(each: ActuatorModel) -> float:
        force, _ = scoring.sensed_force(each, predictor, split.validation)
        return observers.force_error(force, column(split.validation, "force"))

    return min(model, other, key=error)


def _network_rate(model: ActuatorModel) -> float:
    """At one rate, a wider network grows steeper, and the gradients of long rollouts overflow."""
    assert model.motor.weights is not None
    return RATE * (SIZES["small"].width / len(model.motor.weights["embed"]["bias"]))


def _calibrate_gate(model: ActuatorModel, predictor: Predictor, frames: Dataset) -> ActuatorModel:
    """Lowers the gate until it reports few enough of these free frames."""
    free = np.asarray(frames.labels.get("contact", np.nan)) == 0
    if model.motor.weights is not None and free.any():
        logits = predictor.sensed(model.motor, frames).contact_logit[free]
        model.motor.weights["force"]["last"]["bias"][3] -= observers.gate_excess(logits)
    return model


def best_row(rows: list[ValidationRow]) -> ValidationRow:
    """That of the update which is kept."""
    return min(rows, key=lambda row: float(np.nan_to_num(row.score, nan=np.inf)))


def _block(replay: Replay, model: ActuatorModel, steps: int, batch: int, optimizer: Any) -> Block:
    loss = functools.partial(objective, replay, model.heads, steps)
    advice = "Use --size small, or fewer logs."
    return make_block(loss, batch, fused=True, optimizer=optimizer, advice=advice)


def _growing(replay: Replay, model: ActuatorModel, check: Callable[[int, Changes], None]) -> Block:
    """A block whose rollouts grow with the updates, and which validates now and then."""
    blocks = [(share, _block(replay, model, steps, batch, MUON)) for share, steps, batch in STAGES]

    def run(state: TrainState, plan: Plan) -> Any:
        if not (before := int(state.update)):
            check(0, jax.device_get(state.params))
        block = [each for share, each in blocks if before >= share * plan.updates][-1]
        state, *logs = block(state, plan)
        if CHECKS * int(state.update) // plan.updates > CHECKS * before // plan.updates:
            check(int(state.update), jax.device_get(state.params))
        return state, *logs

    return run


def _keep_if_best(
    out: Path,
    model: ActuatorModel,
    conditions: Conditions,
    predictor: Predictor,
    frames: Dataset,
    update: int,
    changes: Changes,
) -> None:
    motor = changed(conditions, changes)
    figures = {"pose": pose_error(predictor, motor, frames) or 0.0}
    if long := pose_error(predictor, motor, frames, LONG_WINDOW):
        figures["pose_500"] = long
    if frames.labels:
        losses = jax.jit(sensing_losses)(motor, predictor.sensed(motor, frames), frames.labels)
        figures |= {name: float(value) for name, value in losses.items() if value > 0}
    earlier = ValidationRecord.read_if_intact(out) if (out / BEST).exists() else None
    rows = earlier.rows if earlier else []
    motors = (
        classical(model, drive)
        for name, drive in model.baselines.items()
        if name != scoring.WITH_TABLE
    )
    errors = (pose_error(predictor, each, frames) or 0 for each in motors)
    baseline = rows[0].baseline_pose if rows else min(errors)
    # In a sum of logarithms, a 10% gain counts the same in every figure.
    score = np.log([*figures.values()]).sum()
    rows.append(ValidationRow(update=update, baseline_pose=baseline, score=score, **figures))
    record = ValidationRecord(rows=rows)
    files: dict[Path, str | bytes] = {out / record.file.name: record.text()}
    if best_row(rows) is rows[-1]:
        files[out / BEST] = to_bytes(dataclasses.replace(model, motor=motor))
    write_files(files)
