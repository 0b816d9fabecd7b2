"""The folder of a fit: its settings, the signatures that guard a resume, and its summary."""

import hashlib
from pathlib import Path
from typing import NamedTuple, TypedDict

import jax
import numpy as np

from mjx_insert.actuator.dataset import DataSplit, FrameSpec, MeasuredSegment
from mjx_insert.actuator.identification.initialisation import Initialisation
from mjx_insert.actuator.labels import LabelOptions
from mjx_insert.actuator.model.drive import Drive
from mjx_insert.actuator.model.fitted import MODEL_FILE, ActuatorModel, load_model, to_bytes
from mjx_insert.actuator.preparation import File
from mjx_insert.actuator.robots import without_joint_names
from mjx_insert.actuator.training.replay import make_replay
from mjx_insert.actuator.training.stages import BEST_FILE, best_row, train_model
from mjx_insert.optim.fitting import ProgressCallback
from mjx_insert.physics.engines import Engine
from mjx_insert.storage import migrations, runs
from mjx_insert.storage.files import write_file
from mjx_insert.storage.folders import lock_matching_output, resumed_manifest, seed_and_updates
from mjx_insert.storage.formats import FitManifest, Signature, ValidationRecord
from mjx_insert.storage.signatures import sign_data, sign_text

# No trained part of a model reads these, so they are left out of the signature of the logs.
_UNSIGNED_CHANNELS = ("force_estimate", "current")


class FitSettings(NamedTuple):
    """The settings of a fit, from the caller's arguments or from the folder that is resumed."""

    folder: Path
    """The folder that the fit writes."""
    resume: bool
    """Whether the fit continues what is in the folder."""
    seed: int
    """Seed of the initial weights and of the sampled training windows."""
    updates: int
    """Number of updates of the network."""
    label_options: LabelOptions
    """The user's settings for force labels."""
    default_armature: float | None = None
    """Rotor inertia in kg m^2 that a built-in arm takes in place of UR's values, if any."""
    start_model: Path | None = None
    """File of a model in the folder that the resumed fit must adapt instead of starting anew, if
    there is one."""


class FitSummary(TypedDict):
    """The summary of a finished fit, as `mjx-insert actuator fit --json` prints it."""

    format: int
    seed: int
    updates: int
    contact_n: float | None
    force_delay_ms: float | None
    default_armature: float | None
    training: list[str]
    """Names of the logs that the fit trained on."""
    validation: list[str]
    """Names of the logs that the fit validated on."""
    size: str | None
    adapted: bool
    heads: list[str]
    """Quantities that the model estimates."""
    flipped_joints: list[int]
    update: int
    """The update whose weights were kept."""
    pose_error_deg: float
    """Validation pose error of the kept update, in degrees."""
    baseline_pose_error_deg: float
    """Validation pose error of the best baseline, in degrees."""


def resolve_settings(
    out: File,
    resume: bool,
    seed: int | None,
    updates: int | None,
    default_updates: int,
    options: LabelOptions,
) -> FitSettings:
    """Return the settings of a fit into `out`, taking those that are None from a resumed folder."""
    folder = Path(out).expanduser()
    if resume:
        migrations.upgrade_fit(folder)
    stored = resumed_manifest(folder, FitManifest, resume)
    seed, updates = seed_and_updates(stored, seed, updates, default_updates)
    if stored is None:
        return FitSettings(folder, resume, seed, updates, options)
    options = LabelOptions(
        stored.contact_n if options.contact_n is None else options.contact_n,
        stored.force_delay_ms if options.force_delay_ms is None else options.force_delay_ms,
    )
    start_model = folder / runs.START if (folder / runs.START).is_file() else None
    return FitSettings(folder, resume, seed, updates, options, stored.default_armature, start_model)


def sign_logs(split: DataSplit, spec: FrameSpec, adapted: Drive | None = None) -> Signature:
    """Return a hash of the frames, the robot and any adapted drive, for a resume to compare."""
    description = without_joint_names(spec.robot), spec.step, spec.channels
    digest = hashlib.sha256(repr(description).encode())
    for part in split.both:
        signed = [rows for name, rows in part.channels.items() if name not in _UNSIGNED_CHANNELS]
        digest.update(np.hstack(signed, dtype=np.float32).tobytes())
    if adapted is not None:
        digest.update(np.array(adapted.coefficients, np.float32).tobytes())
    return Signature(values=[digest.hexdigest()])


def train_in_folder(
    initial: Initialisation,
    split: DataSplit,
    settings: FitSettings,
    logs_signature: Signature,
    engine: Engine,
    on_progress: ProgressCallback | None,
    adapted: ActuatorModel | None = None,
) -> ActuatorModel:
    """Lock the fit's folder, run the unfinished stages of training, and return the model.

    `adapted` is the original model if this is an adaptation, and otherwise None.
    """
    model = initial.model
    channel_kinds = model.source, model.effort_unit, model.set_points
    signatures = {
        "a log or the robot": logs_signature,
        "the unit or the kind of the logs' channels": sign_text(repr(channel_kinds)),
    }
    if adapted is not None:
        signatures["the model to adapt"] = _sign_model(adapted)
    # This raises for an unusable engine before the folder is created.
    make_replay(model, engine)
    manifest = FitManifest(
        signatures=signatures,
        seed=settings.seed,
        updates=settings.updates,
        contact_n=settings.label_options.contact_n,
        force_delay_ms=settings.label_options.force_delay_ms,
        default_armature=settings.default_armature,
        training=_log_names(split.training),
        validation=_log_names(split.validation),
        size=model.size if adapted is None else None,
        adapted=adapted is not None,
    )
    folder = settings.folder
    with lock_matching_output(folder, manifest, settings.resume):
        if not (folder / MODEL_FILE).exists():
            trained = train_model(
                initial, split, folder, settings.seed, settings.updates, engine, on_progress
            )
            write_file(folder / MODEL_FILE, to_bytes(trained))
            (folder / BEST_FILE).unlink()
    return load_model(folder)


def read_fit_summary(folder: File) -> FitSummary:
    """Return a finished fit's settings, the update that it kept, and its validation errors."""
    path = Path(folder).expanduser()
    best = best_row(ValidationRecord.read(path).rows)
    model = load_model(path)
    manifest = FitManifest.read(path)
    return {
        "format": manifest.format,
        "seed": manifest.seed,
        "updates": manifest.updates,
        "contact_n": manifest.contact_n,
        "force_delay_ms": manifest.force_delay_ms,
        "default_armature": manifest.default_armature,
        "training": manifest.training,
        "validation": manifest.validation,
        "size": manifest.size,
        "adapted": manifest.adapted,
        "heads": ["torque", *model.senses],
        "flipped_joints": model.flipped,
        "update": best.update,
        "pose_error_deg": best.pose,
        "baseline_pose_error_deg": best.baseline_pose,
    }


def _sign_model(model: ActuatorModel) -> Signature:
    """Return the signature of a model's arrays. Folders store it, so their order is fixed."""
    motor = model.motor
    arrays = jax.tree.leaves((motor.drive, motor.table, motor.scales, motor.weights, model.sensor))
    return sign_data([np.float32(array) for array in arrays])


def _log_names(parts: list[MeasuredSegment]) -> list[str]:
    return list(dict.fromkeys(Path(part.segment.name).name for part in parts))
