"""A fitted actuator model, and its file `actuator.npz`."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.actuator.model.drive import (
    SIGNAL,
    Drive,
    History,
    Motor,
    Scales,
    encode_frames,
    initial_history,
    joint_torque,
    raw_inputs,
)
from mjx_insert.actuator.model.friction import Friction
from mjx_insert.actuator.model.network import FRAMES
from mjx_insert.actuator.model.sensor import ForceSensor
from mjx_insert.actuator.model.servo import CommandTiming, PositionLoop
from mjx_insert.actuator.model.table import TableTop
from mjx_insert.controller.config import AnyArray
from mjx_insert.errors import RunError
from mjx_insert.geometry.kinematics import Joints, array_namespace
from mjx_insert.storage import archives
from mjx_insert.storage.archives import MODEL_ARCHIVE
from mjx_insert.storage.files import reading
from mjx_insert.storage.formats import ActuatorMetadata

if TYPE_CHECKING:
    from jaxtyping import PyTree

MODEL_FILE = "actuator.npz"
"""Name of the model's file in the folder of a fit."""


class ClassicalModel(NamedTuple):
    """A model with no network, such as a baseline."""

    drive: Drive
    """The drive of each joint."""
    table: TableTop | None = None
    """A table top that the flange pressed on in the logs, if any. Only replays of logs simulate
    it."""


@dataclass(frozen=True, eq=False)
class ActuatorModel:
    """A model of an arm's actuators, as `fit` and `adapt` learn it from logs."""

    robot: str
    """MJCF text of the arm."""
    step: float
    """Time from one frame to the next, in s."""
    source: str
    """Name of the channel that drives the joints: "effort", "command" or "goal"."""
    channels: list[str]
    """Names of the channels that the model reads, in addition to joint positions and velocities."""
    effort_unit: str
    """Unit of the "effort" channel: "Nm", "A" or "raw"."""
    size: str
    """Name of the network's size: "small" or "paper"."""
    heads: int
    """Number of attention heads."""
    senses: list[str]
    """Quantities that the model estimates in addition to the torque: "force", "condition", both or
    neither."""
    flipped: list[int]
    """Indices of the joints whose logged signal opposes their torque."""
    motor: Motor
    """The drive and the network, which together give the torques."""
    baselines: dict[str, ClassicalModel]
    """Classical baselines for the pose error, by name, fitted to the logged positions."""
    observers: dict[str, Drive]
    """Drive models of the force observers, under the keys "linear" and "friction", fitted to the
    logged torques."""
    tuning: dict[str, list[float]]
    """Settings of each force baseline, by name: the low-pass filter's weight of the newest frame,
    the threshold in N and, optionally, 1 if the initial offset is subtracted or 0 if not."""
    sensor: ForceSensor | None = None
    """The virtual force sensor. None if the network's force head estimates the force, or if the
    model estimates no force."""
    uncertainty: Float[np.ndarray, "3 joints"] | None = None
    """Bounds on the model's errors, within which a cell's episodes are randomised. The three rows
    are a relative error of the motor's torque, a friction in N m and a torque in N m."""
    compensated: bool = False
    """Whether the servos compensate for gravity by themselves. `robot` then has no gravity."""
    set_points: bool = False
    """Whether each goal is the robot's own filtered set point for the end of the step, rather than
    the joint target that it was sent."""
    contact_n: float = 0.0
    """Force in N above which a label of the fit's logs counted as a contact."""

    @property
    def network_senses(self) -> list[str]:
        """The entries of `senses` that the network's heads estimate, rather than `sensor`."""
        return [name for name in self.senses if not (name == "force" and self.sensor)]

    def respond(
        self,
        history: History,
        command: Joints,
        qvel: Joints,
        qpos: Joints | None = None,
        load: Joints = 0.0,
        misfit: Float[AnyArray, "3 joints"] | None = None,
    ) -> tuple[Joints, History]:
        """Simulate the actuators for one step, from a command.

        Args:
            history: The result of `at_rest`, or the history that the previous call returned.
            command: A torque in N m or a joint target in rad, as `source` says.
            qvel: The joints' speeds, in rad/s.
            qpos: The joints' positions in rad. Required if `command` is a joint target.
            load: The gravity torque in N m. Required if `command` is a joint target, unless the
                model is `compensated`.
            misfit: A perturbation of the model, with the shape and within the bounds of
                `uncertainty`.

        Returns:
            The torque in N m to hold for the step, as `joint_torque` gives it, and the history.
        """
        channels = {self.source: command}
        if qpos is None:
            qpos = 0 * qvel
        inputs = raw_inputs(self.source, channels, qpos, qvel, 0 * qvel + load)
        encoded = encode_frames(self.motor, self.heads, history, inputs)
        return joint_torque(self.motor, self.step, history, inputs, channels, qpos, encoded, misfit)

    def at_rest(self, qpos: Joints | None = None) -> History:
        """Return the initial history of a stationary arm, for `respond`.

        A model of joint targets needs the positions `qpos`, in rad.
        """
        drive = self.motor.drive
        inputs = np.zeros((FRAMES, *self.motor.scales.center.shape))
        commands = inputs[..., SIGNAL]
        if qpos is None or not drive.servo:
            return initial_history(drive, inputs, commands, 0.0)
        return initial_history(drive, array_namespace(qpos).asarray(inputs), commands + qpos, qpos)


def load_model(source: str | os.PathLike[str]) -> ActuatorModel:
    """Read a fitted model.

    Args:
        source: The folder of a fit, or its `actuator.npz`.

    Raises:
        RunError: If there is no model there, or if its file is damaged or of a newer format.
    """
    path = Path(source).expanduser()
    file = path / MODEL_FILE if path.is_dir() else path
    if not file.is_file():
        raise RunError(
            f"{source} holds no fitted model. Give the folder that `mjx-insert actuator fit` "
            "wrote. If that was stopped, resume it."
        )
    with file.open("rb") as stream:
        return from_bytes(stream.read(MODEL_ARCHIVE.max_bytes), file)


def as_model(model: ActuatorModel | str | os.PathLike[str]) -> ActuatorModel:
    """Return a model as it is, or read it from its folder or file."""
    return model if isinstance(model, ActuatorModel) else load_model(model)


def to_bytes(model: ActuatorModel) -> bytes:
    """Return the content of a model's file: named arrays and one JSON text, with no pickles."""
    motor = model.motor
    sensor = None
    if model.sensor:
        sensor = _to_tree(archives.SENSOR_KEYS, model.sensor)
        sensor["drive"] = _drive_to_tree(model.sensor.drive)
    tree = {
        "motor": {
            "drive": _drive_to_tree(motor.drive, motor.table),
            "scales": _to_tree(archives.SCALES_KEYS, motor.scales),
            "weights": motor.weights,
        },
        "baselines": {
            name: _drive_to_tree(baseline.drive, baseline.table)
            for name, baseline in model.baselines.items()
        },
        "observers": {name: _drive_to_tree(drive) for name, drive in model.observers.items()},
        "sensor": sensor,
        "uncertainty": model.uncertainty,
    }
    metadata = ActuatorMetadata.model_validate(model, from_attributes=True)
    about = json.dumps(metadata.model_dump()).encode()
    return MODEL_ARCHIVE.pack({"about": about, **dict(_flatten(tree))})


def from_bytes(content: bytes, file: Path) -> ActuatorModel:
    """Return the model in the content of a file. `file` is only named in messages."""
    with reading(file):
        arrays = MODEL_ARCHIVE.unpack(content, file)
        about = json.loads(arrays.pop("about").item())
        metadata = ActuatorMetadata.model_validate(about, extra="ignore")
        tree = _unflatten(arrays)
        drive, table = _drive_from_tree(tree["motor"]["drive"])
        scales = Scales._make(tree["motor"]["scales"][key] for key in archives.SCALES_KEYS)
        sensor = None
        if "sensor" in tree:
            sensor = ForceSensor._make(tree["sensor"][key] for key in archives.SENSOR_KEYS)
            sensor = sensor._replace(drive=_drive_from_tree(tree["sensor"]["drive"]).drive)
        return ActuatorModel(
            motor=Motor(drive, scales, tree["motor"]["weights"], table),
            baselines={name: _drive_from_tree(x) for name, x in tree["baselines"].items()},
            observers={name: _drive_from_tree(x).drive for name, x in tree["observers"].items()},
            sensor=sensor,
            uncertainty=tree.get("uncertainty"),
            **dict(metadata),
        )


def _to_tree(keys: Iterable[str], fields: Iterable[object]) -> dict[str, object]:
    """Return the fields of a named tuple under their stored names."""
    return dict(zip(keys, fields, strict=True))


def _drive_to_tree(drive: Drive, table: TableTop | None = None) -> dict[str, object]:
    """Return a drive's arrays under their stored names. A table is stored with its drive."""
    tree = _to_tree(archives.DRIVE_KEYS, drive.coefficients)
    parts = {"friction": drive.friction, "timing": drive.timing, "servo": drive.servo}
    for name, part in (parts | {"table": table}).items():
        if part is not None:
            tree[name] = _to_tree(archives.DRIVE_PARTS[name], part)
    return tree


def _drive_from_tree(tree: PyTree) -> ClassicalModel:
    """Return the drive and any table that `_drive_to_tree` stored."""

    def arrays(part: str) -> list[np.ndarray]:
        return [tree[part][key] for key in archives.DRIVE_PARTS[part]]

    friction = Friction._make(arrays("friction")) if "friction" in tree else None
    timing = CommandTiming._make(arrays("timing")) if "timing" in tree else None
    servo = PositionLoop._make(arrays("servo")) if "servo" in tree else None
    table = TableTop._make(arrays("table")) if "table" in tree else None
    coefficients = [tree[key] for key in archives.DRIVE_KEYS]
    return ClassicalModel(Drive._make([*coefficients, friction, timing, servo]), table)


def _flatten(tree: PyTree, *path: str) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the dotted name and the float32 array of each leaf of nested dictionaries."""
    if isinstance(tree, dict):
        for key, branch in tree.items():
            yield from _flatten(branch, *path, key)
    elif tree is not None:
        yield ".".join(path), np.asarray(tree, np.float32)


def _unflatten(arrays: dict[str, np.ndarray]) -> PyTree:
    """Return nested dictionaries of float64 arrays, or raise ValueError if one is not finite."""
    tree: PyTree = {}
    for name, array in arrays.items():
        *parents, leaf = name.split(".")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[leaf] = np.asarray_chkfinite(array, float)
    return tree
