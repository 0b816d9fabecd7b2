"""A fitted model, and its file."""

import io
import json
import os
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mjx_insert import runs
from mjx_insert.errors import RunError
from mjx_insert.motors.drive import Drive, Joints, Motor, Scales, joint_torque, raw_inputs, remember
from mjx_insert.motors.network import FRAMES

MODEL_FORMAT = 1
MODEL = "actuator.npz"
MAX_BYTES = 64 << 20

_PLAIN = (
    "robot",
    "step",
    "source",
    "channels",
    "effort_unit",
    "size",
    "heads",
    "senses",
    "flipped",
)


@dataclass(frozen=True, eq=False)
class ActuatorModel:
    """What `actuator fit` learned of an arm."""

    robot: str
    """The arm, as MJCF."""
    step: float
    """Seconds from one frame to the next."""
    source: str
    """The channel that drives the joints: "effort", "command" or "goal"."""
    channels: list[str]
    """Those that the model reads, beside the joints' state."""
    effort_unit: str
    size: str
    heads: int
    """Of attention."""
    senses: list[str]
    """Which of "force" and "condition" had labels to learn from."""
    flipped: list[int]
    """The joints whose logged signal opposes their torque."""
    motor: Motor
    baselines: dict[str, Drive]
    """"linear", "friction", "friction_500" and perhaps "friction_goal", fitted to the poses."""
    observers: dict[str, Drive]
    """The first two, fitted to the torques."""
    tuning: dict[str, list[float]]
    """Each force baseline's filter rate, and its threshold in N."""

    def respond(self, past: Any, command: Joints, qvel: Joints) -> tuple[Joints, Any]:
        """The torque that a command gives, and the next `past`. That is `at_rest()` at first."""
        past = remember(past, raw_inputs("command", {"command": command}, qvel, qvel, 0 * qvel))
        return joint_torque(self.motor, self.heads, self.step, past), past

    def at_rest(self) -> np.ndarray:
        """The frames of a command-driven arm that stands still."""
        return np.zeros((FRAMES, *self.motor.scales.center.shape))


def load_model(source: str | os.PathLike[str]) -> ActuatorModel:
    """The model of a folder that `actuator fit` wrote, or of its `actuator.npz`."""
    path = Path(source).expanduser()
    file = path / MODEL if path.is_dir() else path
    if not file.is_file():
        raise RunError(
            f"{source} holds no fitted model. Give the folder that `mjx-insert actuator fit` "
            "wrote. If that was stopped, add --resume to it."
        )
    with file.open("rb") as stream:
        return from_bytes(stream.read(MAX_BYTES), file)


def to_bytes(model: ActuatorModel) -> bytes:
    """Named arrays and one JSON text, which `numpy.load` reads without pickles."""
    about = {name: getattr(model, name) for name in (*_PLAIN, "tuning")}
    arrays = {"motor": model.motor, "baselines": model.baselines, "observers": model.observers}
    content, named = io.BytesIO(), dict(_flatten("", arrays))
    np.savez(content, format=MODEL_FORMAT, about=json.dumps(about).encode(), **named)
    return content.getvalue()


def from_bytes(content: bytes, file: Path) -> ActuatorModel:
    """Reads what `to_bytes` wrote. `file` is for messages."""
    try:
        if (
            sum(each.file_size for each in zipfile.ZipFile(io.BytesIO(content)).filelist)
            > MAX_BYTES
        ):
            raise runs.damaged(file)
        with np.load(io.BytesIO(content)) as stored:
            arrays = dict(stored)
        if (version := int(arrays.pop("format"))) == MODEL_FORMAT:
            return _assemble(json.loads(arrays.pop("about").item()), arrays)
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
        raise runs.damaged(file) from None
    raise runs.unknown_format(file, version, MODEL_FORMAT)


def _assemble(about: dict[str, Any], arrays: dict[str, np.ndarray]) -> ActuatorModel:
    tree: dict[str, Any] = {}
    for name, array in arrays.items():
        *parents, leaf = name.split(".")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[leaf] = np.asarray_chkfinite(array, float)
    motor = tree.pop("motor")
    drives: dict[str, Any] = {
        kind: {name: Drive(**each) for name, each in tree[kind].items()} for kind in tree
    }
    parts = Drive(**motor["drive"]), Scales(**motor["scales"]), motor["weights"]
    return ActuatorModel(**about, motor=Motor(*parts), **drives)


def _flatten(name: str, tree: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(tree, tuple | dict):
        for key, branch in (tree if isinstance(tree, dict) else tree._asdict()).items():  # type: ignore[attr-defined]
            yield from _flatten(f"{name}.{key}".lstrip("."), branch)
    else:
        yield name, np.asarray(tree, np.float32)
