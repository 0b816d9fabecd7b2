"""What a model says of every frame of a log, as a table."""

import io
import os
from pathlib import Path

import jax
import numpy as np

from mjx_insert.actuator.dataset import Measured, join
from mjx_insert.actuator.estimation.payload import Payload, carrying
from mjx_insert.actuator.estimation.stream import Stream
from mjx_insert.actuator.model.drive import Motor
from mjx_insert.actuator.model.model import ActuatorModel, load_model
from mjx_insert.actuator.preparation import WINDOW, File, read_logs
from mjx_insert.actuator.training.scoring import (
    LONG_WINDOW,
    Predictor,
    make_predictor,
    measure_logs,
)
from mjx_insert.errors import InputError
from mjx_insert.physics.engines import Engine
from mjx_insert.storage.files import check_parent, write_file

_TITLES = {"position": "q", "torque": "torque", "health": "health"}


def predict(
    model: ActuatorModel | File,
    log: File,
    *,
    columns: File | None = None,
    engine: Engine = "auto",
    payload: Payload = None,
) -> dict[str, np.ndarray]:
    """A row for each frame: "time", the simulated "position", and each field of a `Reading`.

    The simulation starts anew from the logged state every 500 frames, and after each gap.
    `payload` is as for `evaluate`.
    """
    model = carrying(model if isinstance(model, ActuatorModel) else load_model(model), payload)
    parts = measure_logs(model, read_logs(log, columns))
    predictor = make_predictor(model, engine)
    return readings(model, parts) | {"position": simulated(model, predictor, model.motor, parts)}


def readings(model: ActuatorModel, parts: list[Measured]) -> dict[str, np.ndarray]:
    """The time, and what a stream gives for each frame."""
    stream, rows = Stream(model), []
    for part in parts:
        stream.reset()
        channels = part.segment.channels
        frames = zip(*channels.values(), strict=True)
        rows += [stream(**dict(zip(channels, frame, strict=True))) for frame in frames]
    heads = zip(rows[0]._fields, zip(*rows, strict=True), strict=True)
    time = np.concatenate([part.segment.time for part in parts])
    return {"time": time} | {name: np.array(x) for name, x in heads if x[0] is not None}


def simulated(
    model: ActuatorModel, predictor: Predictor, motor: Motor, parts: list[Measured]
) -> np.ndarray:
    """The position at each frame, at most `LONG_WINDOW` steps from a logged one."""
    frames = join(model, parts)
    starts = np.flatnonzero((np.arange(len(frames.qpos)) - frames.first) % LONG_WINDOW == 0)
    steps = min(LONG_WINDOW, WINDOW * (1 + frames.left.max() // WINDOW))
    positions = frames.qpos.copy()
    paths = predictor.paths(motor, jax.device_put(frames), starts, steps)
    for start, path in zip(starts, paths, strict=True):
        count = min(frames.left[start], steps - 1)
        positions[start + 1 :][:count] = path[:count]
    return positions


def check_table_file(file: str | os.PathLike[str]) -> Path:
    """Raises `InputError` unless a table can be written there, with nothing lost."""
    path = Path(file).expanduser()
    if path.exists():
        raise InputError(f"{file} exists. Give --out another name, or delete it.")
    check_parent(path, "--out")
    return path


def write_table(file: Path, prediction: dict[str, np.ndarray]) -> None:
    """Writes what `predict` gave as a CSV."""
    names = {"time": ["t"], "force": ["fx", "fy", "fz"], "contact": ["contact"]}
    order = sorted(prediction, key=lambda name: (name != "time", name != "position"))
    header = [
        title
        for name in order
        for title in names.get(name)
        or (f"{_TITLES[name]}{i}" for i in range(prediction[name].shape[1]))
    ]
    rows = np.column_stack([prediction[name] for name in order])
    formats = ["%.6f"] + ["%.7g"] * (len(header) - 1)
    np.savetxt(text := io.StringIO(), rows, formats, ",", header=",".join(header), comments="")
    write_file(file, text.getvalue())
