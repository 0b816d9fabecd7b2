"""A fitted model, and its file."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from mjx_insert.errors import RunError
from mjx_insert.motors.drive import Drive, Joints, Motor, Scales, joint_torque, raw_inputs, remember
from mjx_insert.motors.network import FRAMES
from mjx_insert.storage import formats
from mjx_insert.storage.documents import pack_arrays, reading, unpack_arrays

MODEL = "actuator.npz"
MAX_BYTES = 64 << 20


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

    def named(keys: tuple[str, ...], values: Any) -> dict[str, Any]:
        return dict(zip(keys, values, strict=True))

    *about, (drive, scales, weights), baselines, observers, tuning = vars(model).values()
    motor = {"drive": named(formats.DRIVE_KEYS, drive), "weights": weights}
    tree = {"motor": motor | {"scales": named(formats.SCALES_KEYS, scales)}} | {
        kind: {name: named(formats.DRIVE_KEYS, each) for name, each in drives.items()}
        for kind, drives in (("baselines", baselines), ("observers", observers))
    }
    text = json.dumps(named(formats.ABOUT_KEYS, (*about, tuning))).encode()
    return pack_arrays(formats.MODEL_FORMAT, {"about": text, **dict(_flatten("", tree))})


def from_bytes(content: bytes, file: Path) -> ActuatorModel:
    """Reads what `to_bytes` wrote. `file` is for messages."""
    with reading(file):
        arrays = unpack_arrays(content, file, formats.MODEL_FORMAT, MAX_BYTES)
        *about, tuning = itemgetter(*formats.ABOUT_KEYS)(json.loads(arrays.pop("about").item()))
        tree, drive = _nest(arrays), itemgetter(*formats.DRIVE_KEYS)
        scales = Scales(*itemgetter(*formats.SCALES_KEYS)(tree["motor"]["scales"]))
        motor = Motor(Drive(*drive(tree["motor"]["drive"])), scales, tree["motor"]["weights"])
        drives = (
            {name: Drive(*drive(each)) for name, each in tree[kind].items()}
            for kind in ("baselines", "observers")
        )
        fields: list[Any] = [*about, motor, *drives, tuning]
        return ActuatorModel(*fields)


def _nest(arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for name, array in arrays.items():
        *parents, leaf = name.split(".")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[leaf] = np.asarray_chkfinite(array, float)
    return tree


def _flatten(name: str, tree: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(tree, dict):
        for key, branch in tree.items():
            yield from _flatten(f"{name}.{key}".lstrip("."), branch)
    else:
        yield name, np.asarray(tree, np.float32)
