"""A fitted model, and its file."""

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from mjx_insert.actuator.model.drive import (
    Drive,
    Motor,
    Scales,
    Table,
    first_past,
    joint_torque,
    raw_inputs,
    read_frames,
)
from mjx_insert.actuator.model.friction import Friction, Joints
from mjx_insert.actuator.model.network import FRAMES
from mjx_insert.actuator.model.sensor import Sensor
from mjx_insert.actuator.model.servo import Servo, Timing
from mjx_insert.errors import RunError
from mjx_insert.storage import archives
from mjx_insert.storage.archives import MODEL_ARCHIVE
from mjx_insert.storage.files import reading
from mjx_insert.storage.formats import ActuatorMetadata

MODEL = "actuator.npz"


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
    """Which of "force" and "condition" it estimates."""
    flipped: list[int]
    """The joints whose logged signal opposes their torque."""
    motor: Motor
    baselines: dict[str, Drive]
    """"linear", "friction", "friction_500" and perhaps "friction_goal", fitted to the poses."""
    observers: dict[str, Drive]
    """The first two, fitted to the torques."""
    tuning: dict[str, list[float]]
    """Each force baseline's filter rate, its threshold in N, and perhaps 1 if it is zeroed."""
    sensor: Sensor | None = None
    """What estimates the force, unless the network's head does."""
    uncertainty: Float[np.ndarray, "3 joints"] | None = None
    """The largest `misfit` of `joint_torque` that training and scoring draw."""
    compensated: bool = False
    """Whether a servo holds the arm up by itself. `robot` then has no gravity."""
    set_points: bool = False
    """Whether the goals are the robot's own filtered set points, at the end of each step."""
    contact_n: float = 0.0
    """The force above which a label of the fit's logs was a contact."""

    @property
    def network_senses(self) -> list[str]:
        """Those of `senses` that the network's heads give."""
        return [name for name in self.senses if not (name == "force" and self.sensor)]

    def respond(
        self,
        past: Any,
        command: Joints,
        qvel: Joints,
        qpos: Joints | None = None,
        load: Any = 0.0,
        misfit: Any = None,
    ) -> tuple[Joints, Any]:
        """The torque that a command gives, and the next `past`. That is `at_rest()` at first.

        Joint targets also need `qpos`, and the torque of gravity as `load` unless it is
        `compensated`. The rest is as in `joint_torque`.
        """
        channels, qpos = {self.source: command}, 0 * qvel if qpos is None else qpos
        now = raw_inputs(self.source, channels, qpos, qvel, 0 * qvel + load)
        read = read_frames(self.motor, self.heads, past, now)
        return joint_torque(self.motor, self.step, past, now, channels, qpos, read, misfit)

    def at_rest(self, qpos: Joints | None = None) -> np.ndarray:
        """The past of a command-driven arm that stands still. Joint targets need its `qpos`."""
        inputs = np.zeros((FRAMES, *self.motor.scales.center.shape))
        if qpos is None or not self.motor.drive.servo:
            return first_past(self.motor.drive, inputs, inputs[..., 0], 0.0)
        xp = qpos.__array_namespace__()
        return first_past(self.motor.drive, xp.asarray(inputs), inputs[..., 0] + qpos, qpos)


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
        return from_bytes(stream.read(MODEL_ARCHIVE.max_bytes), file)


def to_bytes(model: ActuatorModel) -> bytes:
    """Named arrays and one JSON text, which `numpy.load` reads without pickles."""
    (drive, scales, weights), sensor = model.motor, model.sensor
    motor = {"drive": _drive_tree(drive), "scales": _named(archives.SCALES_KEYS, scales)}
    tree = {
        "motor": motor | {"weights": weights},
        "baselines": {name: _drive_tree(each) for name, each in model.baselines.items()},
        "observers": {name: _drive_tree(each) for name, each in model.observers.items()},
        "sensor": sensor and _named(archives.SENSOR_KEYS, (_drive_tree(sensor.drive), *sensor[1:])),
        "uncertainty": model.uncertainty,
    }
    about = ActuatorMetadata(**{key: getattr(model, key) for key in ActuatorMetadata.model_fields})
    text = json.dumps(about.model_dump()).encode()
    return MODEL_ARCHIVE.pack({"about": text, **dict(_flatten("", tree))})


def from_bytes(content: bytes, file: Path) -> ActuatorModel:
    """Reads what `to_bytes` wrote. `file` is for messages."""
    with reading(file):
        arrays = MODEL_ARCHIVE.unpack(content, file)
        about = ActuatorMetadata.model_validate(
            json.loads(arrays.pop("about").item()), extra="ignore"
        )
        tree = _nest(arrays)
        scales = Scales(*itemgetter(*archives.SCALES_KEYS)(tree["motor"]["scales"]))
        sensor = None
        if "sensor" in tree:
            drive, *rest = itemgetter(*archives.SENSOR_KEYS)(tree["sensor"])
            sensor = Sensor(_drive(drive), *rest)
        return ActuatorModel(
            motor=Motor(_drive(tree["motor"]["drive"]), scales, tree["motor"]["weights"]),
            baselines={name: _drive(each) for name, each in tree["baselines"].items()},
            observers={name: _drive(each) for name, each in tree["observers"].items()},
            sensor=sensor,
            uncertainty=tree.get("uncertainty"),
            **dict(about),
        )


def _named(keys: Iterable[str], values: Iterable[Any]) -> dict[str, Any]:
    return dict(zip(keys, values, strict=True))


def _drive_tree(drive: Drive) -> dict[str, Any]:
    tree = _named((*archives.DRIVE_KEYS, *archives.DRIVE_PARTS), drive)
    return tree | {
        name: tree[name] and _named(keys, tree[name]) for name, keys in archives.DRIVE_PARTS.items()
    }


def _drive(tree: dict[str, Any]) -> Drive:
    kinds = zip((Friction, Timing, Servo, Table), archives.DRIVE_PARTS.items(), strict=True)
    parts = (
        tree.get(name) and kind(*itemgetter(*keys)(tree[name])) for kind, (name, keys) in kinds
    )
    return Drive(*itemgetter(*archives.DRIVE_KEYS)(tree), *parts)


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
    elif tree is not None:
        yield name, np.asarray(tree, np.float32)
