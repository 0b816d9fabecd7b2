"""Segments as one set of arrays, from which training and scoring draw windows."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from mjx_insert.actuator.estimation.observers import segment_residuals
from mjx_insert.actuator.identification.rigid import Mechanics, Rigid
from mjx_insert.actuator.logs.log import FORCE_CHANNELS
from mjx_insert.actuator.model.drive import raw_inputs
from mjx_insert.actuator.model.model import ActuatorModel
from mjx_insert.actuator.model.network import FRAMES, Residuals
from mjx_insert.actuator.robots import simulator
from mjx_insert.actuator.segments import Segment

PIECE = 2500  # frames, long enough for running means to settle


class Measured(NamedTuple):
    """A segment, with its physics worked out."""

    segment: Segment
    rigid: Rigid
    inputs: Float[np.ndarray, "frames joints inputs"]

    @property
    def signal(self) -> np.ndarray:
        """What drives the joints."""
        return self.inputs[..., 0]

    def cut(self, start: int, stop: int) -> "Measured":
        """Some of the frames."""
        rigid = Rigid(*(each[start:stop] for each in self.rigid))
        return Measured(self.segment.cut(start, stop), rigid, self.inputs[start:stop])


class Dataset(NamedTuple):
    """All frames in a row. `first` and `left` keep a window within its segment."""

    qpos: Float[Any, "frames joints"]
    inputs: Float[Any, "frames joints inputs"]
    channels: dict[str, Float[Any, "frames joints"]]
    """Those that a rollout replays."""
    first: Int[Any, " frames"]
    """The index of the first frame of its segment."""
    left: Int[Any, " frames"]
    """How many frames of its segment come after it."""
    residuals: Residuals | None
    labels: dict[str, Float[Any, "frames ..."]]
    """"force", "contact" and "healthy", if the model senses them. NaN is no label."""

    def recent(self, index: Any) -> Float[Any, "FRAMES joints inputs"]:
        """The measured inputs up to a frame. A segment's first frame stands for earlier ones."""
        return self.inputs[self.rows_to(index)]

    def rows_to(self, index: Any) -> Int[Any, " FRAMES"]:
        """The rows of `recent`."""
        xp = self.first.__array_namespace__()
        return xp.maximum(index + np.arange(1 - FRAMES, 1), self.first[index])


def measure(
    segments: list[Segment], robot: str, step: float, source: str, channels: list[str]
) -> list[Measured]:
    """Runs each segment through the rigid-body physics of a robot."""
    mechanics, measured = Mechanics(simulator(robot, step, source), source == "command"), []
    for segment in segments:
        qpos, qvel = segment.channels["position"], segment.channels["velocity"]
        rigid, read = (
            mechanics.rows(qpos, qvel),
            {name: segment.channels[name] for name in channels},
        )
        inputs = raw_inputs(source, read, qpos, qvel, rigid.load).astype(np.float32)
        measured.append(Measured(segment, rigid, inputs))
    return measured


def join(model: ActuatorModel, parts: list[Measured], taught: list[str] | None = None) -> Dataset:
    """What a model reads of these segments, with labels for all its heads or those `taught`."""
    lengths = np.array([len(part.inputs) for part in parts])
    ends, residuals = np.cumsum(lengths), None
    if model.network_senses:
        observer, scales = model.observers["friction"], model.motor.scales
        each = (segment_residuals(observer, scales, part.rigid, part.signal) for part in parts)
        fields = zip(*each, strict=True)
        residuals = Residuals(*(np.concatenate(field, dtype=np.float32) for field in fields))
    senses, labels = [x for x in model.network_senses if taught is None or x in taught], {}
    if "force" in senses:
        labels["force"], labels["contact"] = column(parts, "force"), column(parts, "contact")[:, 0]
    if "condition" in senses:
        labels["healthy"] = column(parts, "healthy")
    return Dataset(
        qpos=column(parts, "position"),
        inputs=np.concatenate([part.inputs for part in parts]),
        channels={name: column(parts, name) for name in model.channels},
        first=np.repeat(ends - lengths, lengths).astype(np.int32),
        left=(np.repeat(ends, lengths) - np.arange(ends[-1]) - 1).astype(np.int32),
        residuals=residuals,
        labels=labels,
    )


def column(parts: list[Measured], name: str) -> np.ndarray:
    """A channel of all the segments, with NaN for one that lacks it."""
    columns = []
    for segment, rigid, _ in parts:
        width = 3 if name in FORCE_CHANNELS else 1 if name == "contact" else rigid.qvel.shape[1]
        shape = len(segment.time), width
        columns.append(segment.channels.get(name, np.full(shape, np.nan)))
    return np.concatenate(columns, dtype=np.float32)


def in_contact(parts: list[Measured]) -> Bool[np.ndarray, " frames"]:
    """The frames with a labelled contact. A segment with no labels has none."""
    return column(parts, "contact")[:, 0] > 0


def labelled_or_all(parts: list[Measured]) -> list[Measured]:
    """The segments with force labels. If none has any, all are taken for free motion."""
    return [part for part in parts if "force" in part.segment.channels] or parts


def spread_evenly(parts: list[Measured], frames: int) -> list[Measured]:
    """About that many frames at most, in pieces from all over. Contacts get up to half of them."""
    if sum(len(part.inputs) for part in parts) <= frames:
        return parts
    pieces = [x.cut(i, i + PIECE) for x in parts for i in range(0, len(x.inputs) - 1, PIECE)]
    pushed = [bool(in_contact([each]).any()) for each in pieces]
    groups = [
        [x for x, each in zip(pieces, pushed, strict=True) if each is kind] for kind in set(pushed)
    ]
    sizes = (sum(len(each.inputs) for each in group) * len(groups) for group in groups)
    return [
        x for group, size in zip(groups, sizes, strict=True) for x in group[:: -(-size // frames)]
    ]
