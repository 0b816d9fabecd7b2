"""The folder of a fit: its settings, what it is a fit of, and its summary."""

import hashlib
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np

from mjx_insert.actuator.identification import starts
from mjx_insert.actuator.labels import Labelling
from mjx_insert.actuator.model.model import MODEL, ActuatorModel, load_model, to_bytes
from mjx_insert.actuator.preparation import File, Split
from mjx_insert.actuator.robots import without_names
from mjx_insert.actuator.training.learning import BEST, best_row, learn
from mjx_insert.actuator.training.motion import make_replay
from mjx_insert.optim.fitting import Progress
from mjx_insert.physics.engines import Engine
from mjx_insert.storage import formats
from mjx_insert.storage.files import write_file
from mjx_insert.storage.folders import claim, resumed_plan
from mjx_insert.storage.signatures import check_signatures, sign_data, sign_text

# Format 1 read none of these, so they are no part of a fingerprint.
_LATER_CHANNELS = ("force_estimate", "current")


def plan_of(
    out: File, seed: int | None, updates: int | None, usual: int, resume: bool, given: Labelling
) -> tuple[dict[str, Any], int]:
    """The settings, and the version of the folder's format. One that resumes keeps its own."""
    folder = Path(out).expanduser()
    seed, updates = resumed_plan(folder, formats.FIT, resume, seed, updates)
    stored = formats.FIT.read(folder) if resume and formats.FIT.exists(folder) else {}
    labelling = {k: stored.get(k) if x is None else x for k, x in given.checked()._asdict().items()}
    plan = {"seed": seed, "updates": updates or usual} | labelling
    plan["makers_rotors"] = stored.get("makers_rotors") if stored else True
    return plan, stored.get("format", formats.FIT.version)


def identity(
    split: Split, robot: str, step: float, channels: list[str], adapted: Any = ()
) -> dict[str, Any]:
    """The settings that say what is being fitted. `adapted` is any drive that it begins with."""
    digest = hashlib.sha256(repr((without_names(robot), step, channels)).encode())
    for part in (*split.training, *split.validation):
        columns = [x for name, x in part.segment.channels.items() if name not in _LATER_CHANNELS]
        digest.update(np.hstack(columns, dtype=np.float32).tobytes())
    digest.update(np.array(adapted, np.float32).tobytes())
    names = [list(dict.fromkeys(Path(x.segment.name).name for x in side)) for side in split]
    return {"training": names[0], "validation": names[1], "fingerprint": digest.hexdigest()}


def train_into(
    start: starts.Start,
    split: Split,
    out: str | os.PathLike[str],
    settings: dict[str, Any],
    resume: bool,
    engine: Engine,
    on_progress: Progress | None,
    adapted: ActuatorModel | None = None,
) -> ActuatorModel:
    """Claim the folder, and train what it does not yet hold. `adapted` is any model to adapt."""
    kind = start.model.source, start.model.effort_unit, start.model.set_points
    signatures = {"the unit or the kind of the logs' channels": sign_text(repr(kind))}
    if adapted is not None:
        arrays = jax.tree.leaves((adapted.motor, adapted.sensor))
        signatures["the model to adapt"] = sign_data([np.float32(each) for each in arrays])
    make_replay(start.model, engine)  # refuses an engine before there is a folder
    folder = Path(out).expanduser()
    with claim(folder, formats.FIT, resume, settings, subject="a log or the robot"):
        check_signatures(folder, formats.FIT, signatures)
        if not (folder / MODEL).exists():
            plan = settings["seed"], settings["updates"], engine, on_progress
            model = learn(start, split, folder, *plan)
            write_file(folder / MODEL, to_bytes(model))
            (folder / BEST).unlink()
    return load_model(folder)


def summary(folder: File) -> dict[str, Any]:
    """What a finished fit was given, which update it kept, and how that did in validation."""
    path = Path(folder).expanduser()
    best, model = best_row(formats.VALIDATION.read(path)["rows"]), load_model(path)
    settings = {key: x for key, x in formats.FIT.read(path).items() if key != "signatures"}
    return settings | {
        "heads": ["torque", *model.senses],
        "flipped_joints": model.flipped,
        "update": best["update"],
        "pose_error_deg": best["pose"],
        "baseline_pose_error_deg": best["baseline_pose"],
    }
