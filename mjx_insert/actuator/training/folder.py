"""The folder of a fit: its settings, what it is a fit of, and its summary."""

import hashlib
import os
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from mjx_insert.actuator.dataset import Measured
from mjx_insert.actuator.identification import starts
from mjx_insert.actuator.labels import Labelling
from mjx_insert.actuator.model.model import MODEL, ActuatorModel, load_model, to_bytes
from mjx_insert.actuator.preparation import File, Split
from mjx_insert.actuator.robots import without_names
from mjx_insert.actuator.training.learning import BEST, best_row, learn
from mjx_insert.actuator.training.motion import make_replay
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
    """The settings of a fit: those given, or else those that its folder began with."""

    seed: int
    updates: int
    labelling: Labelling
    default_armature: float | None
    """Rotor inertia in kg m^2 that a built-in arm takes in place of UR's figures, if any."""
    start: Path | None
    """The folder's own model to go on from, if it has one."""


def fit_settings(
    out: File, seed: int | None, updates: int | None, usual: int, resume: bool, given: Labelling
) -> FitSettings:
    """Return the settings of a fit into `out`, which takes `usual` updates unless told."""
    folder = Path(out).expanduser()
    given = given.checked()
    if resume:
        migrations.upgrade_fit(folder)
    stored = resumed_manifest(folder, FitManifest, resume)
    seed, updates = seed_and_updates(stored, seed, updates, usual)
    if stored is None:
        return FitSettings(seed, updates, given, None, None)
    labelling = Labelling(
        stored.contact_n if given.contact_n is None else given.contact_n,
        stored.force_delay_ms if given.force_delay_ms is None else given.force_delay_ms,
    )
    start = folder / runs.START if (folder / runs.START).is_file() else None
    return FitSettings(seed, updates, labelling, stored.default_armature, start)


def sign_logs(
    split: Split, robot: str, step: float, channels: list[str], adapted: Any = ()
) -> Signature:
    """Return the signature of what is being fitted. `adapted` is any drive that it begins with."""
    digest = hashlib.sha256(repr((without_names(robot), step, channels)).encode())
    for part in (*split.training, *split.validation):
        columns = [x for name, x in part.segment.channels.items() if name not in _UNSIGNED_CHANNELS]
        digest.update(np.hstack(columns, dtype=np.float32).tobytes())
    digest.update(np.array(adapted, np.float32).tobytes())
    return Signature(values=[digest.hexdigest()])


def train_into(
    start: starts.Start,
    split: Split,
    out: str | os.PathLike[str],
    settings: FitSettings,
    logs_signature: Signature,
    resume: bool,
    engine: Engine,
    on_progress: ProgressCallback | None,
    adapted: ActuatorModel | None = None,
) -> ActuatorModel:
    """Claim the folder, and train what it does not yet hold. `adapted` is any model to adapt."""
    kind = start.model.source, start.model.effort_unit, start.model.set_points
    signatures = {
        "a log or the robot": logs_signature,
        "the unit or the kind of the logs' channels": sign_text(repr(kind)),
    }
    if adapted is not None:
        arrays = jax.tree.leaves((adapted.motor, adapted.sensor))
        signatures["the model to adapt"] = sign_data([np.float32(each) for each in arrays])
    make_replay(start.model, engine)  # refuses an engine before there is a folder
    folder = Path(out).expanduser()
    manifest = FitManifest(
        signatures=signatures,
        seed=settings.seed,
        updates=settings.updates,
        contact_n=settings.labelling.contact_n,
        force_delay_ms=settings.labelling.force_delay_ms,
        default_armature=settings.default_armature,
        training=_log_names(split.training),
        validation=_log_names(split.validation),
        size=start.model.size if adapted is None else None,
        adapted=adapted is not None,
    )
    with lock_matching_output(folder, manifest, resume):
        if not (folder / MODEL).exists():
            plan = settings.seed, settings.updates, engine, on_progress
            model = learn(start, split, folder, *plan)
            write_file(folder / MODEL, to_bytes(model))
            (folder / BEST).unlink()
    return load_model(folder)


def summary(folder: File) -> dict[str, Any]:
    """What a finished fit was given, which update it kept, and how that did in validation."""
    path = Path(folder).expanduser()
    best, model = best_row(ValidationRecord.read(path).rows), load_model(path)
    settings = FitManifest.read(path).model_dump(exclude={"signatures"})
    return settings | {
        "heads": ["torque", *model.senses],
        "flipped_joints": model.flipped,
        "update": best.update,
        "pose_error_deg": best.pose,
        "baseline_pose_error_deg": best.baseline_pose,
    }


def _log_names(parts: list[Measured]) -> list[str]:
    return list(dict.fromkeys(Path(part.segment.name).name for part in parts))
