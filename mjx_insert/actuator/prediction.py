"""A model's predictions for every frame of a log, as arrays or as a CSV file."""

import io
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Float

from mjx_insert.actuator.dataset import LONG_WINDOW, WINDOW, MeasuredSegment
from mjx_insert.actuator.estimation.payload import Payload, with_payload
from mjx_insert.actuator.estimation.stream import Stream, StreamReading
from mjx_insert.actuator.model.drive import Motor
from mjx_insert.actuator.model.fitted import ActuatorModel, as_model
from mjx_insert.actuator.preparation import File, prepare_logs, read_logs
from mjx_insert.actuator.training.replay import Predictor, make_dataset
from mjx_insert.physics.engines import Engine
from mjx_insert.storage.files import check_new_file, write_file


def predict(
    model: ActuatorModel | File,
    log: File,
    *,
    columns: File | None = None,
    engine: Engine = "auto",
    payload: Payload = None,
) -> dict[str, np.ndarray]:
    """Return a model's simulated motion and its estimates, for every frame of a log.

    The simulation restarts from the logged state every 500 frames, and after each gap.

    Args:
        model: A fitted model, or its folder or file.
        log: The file of the log.
        columns: A column map, for a CSV file of your own layout.
        engine: The physics engine, as in `rollout`.
        payload: What the arm carries in this log, as in `evaluate`.

    Returns:
        Arrays with a row for each frame: the "time" in s, the simulated "position" in rad, and each
        field of a `StreamReading` that the model estimates.

    Raises:
        InputError: If the model or the log cannot be used.
    """
    model = with_payload(as_model(model), payload)
    parts = prepare_logs(model, read_logs(log, columns)).parts
    predictor = Predictor(model, engine)
    readings = stream_segments(model, parts)
    return readings | {"position": simulate_segments(model, predictor, model.motor, parts)}


def stream_segments(model: ActuatorModel, parts: list[MeasuredSegment]) -> dict[str, np.ndarray]:
    """Return the "time" of each frame, and each field of a stream's readings that is not None."""
    stream = Stream(model)
    readings = []
    for part in parts:
        stream.reset()
        for row in range(part.frames):
            frame = {name: values[row] for name, values in part.channels.items()}
            readings.append(stream(**frame))
    arrays = {"time": np.concatenate([part.segment.time for part in parts])}
    for name in StreamReading._fields:
        if getattr(readings[0], name) is not None:
            arrays[name] = np.array([getattr(reading, name) for reading in readings])
    return arrays


def simulate_segments(
    model: ActuatorModel, predictor: Predictor, motor: Motor, parts: list[MeasuredSegment]
) -> Float[np.ndarray, "frames joints"]:
    """Return the simulated positions in rad, restarting from the log every `LONG_WINDOW` frames."""
    dataset = make_dataset(model, parts)
    positions = np.array(dataset.qpos)
    remaining = np.asarray(dataset.remaining)
    frames_into_segment = np.arange(len(positions)) - dataset.segment_start
    starts = np.flatnonzero(frames_into_segment % LONG_WINDOW == 0)
    steps = min(LONG_WINDOW, WINDOW * (1 + remaining.max() // WINDOW))
    paths = predictor.positions(motor, jax.device_put(dataset), starts, steps)
    for start, path in zip(starts, paths, strict=True):
        count = min(remaining[start], steps - 1)
        positions[start + 1 : start + 1 + count] = path[:count]
    return positions


def check_table_file(file: File) -> Path:
    """Return the path for a new CSV file, or raise InputError if it exists or is not writable."""
    return check_new_file(file, "the output")


def write_table(file: Path, prediction: dict[str, np.ndarray]) -> None:
    """Write the result of `predict` as a CSV file."""
    joints = range(prediction["position"].shape[1])
    titles = {
        "time": ["t"],
        "position": [f"q{joint}" for joint in joints],
        "torque": [f"torque{joint}" for joint in joints],
        "force": ["fx", "fy", "fz"],
        "contact": ["contact"],
        "health": [f"health{joint}" for joint in joints],
    }
    names = [name for name in titles if name in prediction]
    header = [title for name in names for title in titles[name]]
    rows = np.column_stack([prediction[name] for name in names])
    formats = ["%.6f"] + ["%.7g"] * (len(header) - 1)
    text = io.StringIO()
    np.savetxt(text, rows, formats, ",", header=",".join(header), comments="")
    write_file(file, text.getvalue())
