"""Segments of logs with their inverse dynamics, and ways to select and join them."""

import math
from typing import NamedTuple, Self

import mujoco
import numpy as np
from jaxtyping import Bool, Float

from mjx_insert.actuator.dynamics import InverseDynamics, JointRows, RigidArm
from mjx_insert.actuator.logs.log import FORCE_CHANNELS, Channels
from mjx_insert.actuator.model.drive import SIGNAL, raw_inputs
from mjx_insert.actuator.model.fitted import ActuatorModel
from mjx_insert.actuator.robots import free_space_model
from mjx_insert.actuator.segments import Segment

WINDOW = 100
"""Number of steps over which a pose error is measured."""
LONG_WINDOW = 500
"""Number of steps over which the long pose error is measured."""

_PIECE_FRAMES = 2500  # long enough for running means to settle


class FrameSpec(NamedTuple):
    """The robot, the time step and the channels of the frames that a model reads.

    A frame is one sample of every channel, after the log is resampled to a uniform time step.
    """

    robot: str
    """MJCF text of the arm."""
    step: float
    """Time from one frame to the next, in s."""
    source: str
    """Name of the channel that drives the joints: "effort", "command" or "goal"."""
    channels: list[str]
    """Names of the channels that the model reads, in addition to joint positions and velocities."""
    effort_unit: str = "Nm"
    """Unit of the "effort" channel: "Nm", "A" or "raw"."""
    set_points: bool = False
    """Whether the "goal" channel holds the robot's own filtered set points, rather than the joint
    targets that it was sent."""

    @classmethod
    def of(cls, model: ActuatorModel) -> Self:
        """Return the specification of the frames that a fitted model reads."""
        return cls._make(getattr(model, name) for name in cls._fields)

    @property
    def signal_is_torque(self) -> bool:
        """Whether the channel that drives the joints is in N m."""
        return self.source == "command" or (self.source == "effort" and self.effort_unit == "Nm")

    def mujoco_model(self) -> mujoco.MjModel:
        """Return the arm's MuJoCo model without contacts or limits, with a time step of `step`.

        A model of torque commands gets no gravity, since the robot compensates for gravity itself.
        """
        return free_space_model(self.robot, self.step, gravity=self.source != "command")

    def rigid_arm(self) -> RigidArm:
        """Return the arm's inverse dynamics solver. For torque commands, its `load` is zero."""
        return RigidArm(self.mujoco_model(), report_load=self.source != "command")


class MeasuredSegment(NamedTuple):
    """A segment of a log, with its inverse dynamics and the model's inputs."""

    segment: Segment
    """The resampled log: its name, its times and its channels."""
    dynamics: InverseDynamics
    """Rigid-body terms of each frame."""
    inputs: Float[np.ndarray, "frames joints inputs"]
    """The `raw_inputs` of each frame."""

    @property
    def frames(self) -> int:
        """Number of frames."""
        return len(self.inputs)

    @property
    def channels(self) -> Channels:
        """The segment's channels by name."""
        return self.segment.channels

    @property
    def signal(self) -> JointRows:
        """The channel that drives the joints, (frames, joints). For goals, the position error."""
        return self.inputs[..., SIGNAL]

    def cut(self, start: int, stop: int) -> "MeasuredSegment":
        """Return the frames from `start` up to `stop`."""
        dynamics = InverseDynamics._make(rows[start:stop] for rows in self.dynamics)
        return MeasuredSegment(self.segment.cut(start, stop), dynamics, self.inputs[start:stop])

    def with_channels(self, channels: Channels) -> Self:
        """Return the segment with these channels added or replaced."""
        return self._replace(segment=self.segment._replace(channels=self.channels | channels))


class DataSplit(NamedTuple):
    """The segments of a fit, split into a training set and a validation set."""

    training: list[MeasuredSegment]
    """Segments that the model learns from."""
    validation: list[MeasuredSegment]
    """Held-out segments on which candidate models are compared."""

    @property
    def both(self) -> list[MeasuredSegment]:
        """The training segments, followed by the validation segments."""
        return self.training + self.validation


def measure_segments(segments: list[Segment], spec: FrameSpec) -> list[MeasuredSegment]:
    """Return the segments with their inverse dynamics and the model's inputs."""
    arm = spec.rigid_arm()
    parts = []
    for segment in segments:
        qpos = segment.channels["position"]
        qvel = segment.channels["velocity"]
        dynamics = arm.trajectory(qpos, qvel)
        channels = {name: segment.channels[name] for name in spec.channels}
        inputs = raw_inputs(spec.source, channels, qpos, qvel, dynamics.load)
        parts.append(MeasuredSegment(segment, dynamics, np.asarray(inputs, np.float32)))
    return parts


def stack_channel(parts: list[MeasuredSegment], name: str) -> Float[np.ndarray, "frames columns"]:
    """Return one channel of all the segments in float32, with NaN for a segment that lacks it."""
    widths = {"contact": 1} | dict.fromkeys(FORCE_CHANNELS, 3)
    blocks = []
    for part in parts:
        joints: int = part.dynamics.qvel.shape[1]
        missing = np.full((part.frames, widths.get(name, joints)), np.nan)
        blocks.append(part.channels.get(name, missing))
    return np.concatenate(blocks, dtype=np.float32)


def in_contact(parts: list[MeasuredSegment]) -> Bool[np.ndarray, " frames"]:
    """Return which frames have a labelled contact. A segment with no labels has none."""
    return stack_channel(parts, "contact")[:, 0] > 0


def contact_force_scale(parts: list[MeasuredSegment]) -> float | None:
    """Return the RMS in N of the force components over the frames in contact, or None if none."""
    contacts = in_contact(parts)
    if not contacts.any():
        return None
    return float(np.sqrt(np.nanmean(stack_channel(parts, "force")[contacts] ** 2)))


def labelled_or_all(parts: list[MeasuredSegment]) -> list[MeasuredSegment]:
    """Return the segments with force labels, or all segments, as free motion, if none has any."""
    return [part for part in parts if "force" in part.channels] or parts


def subsample(parts: list[MeasuredSegment], max_frames: int) -> list[MeasuredSegment]:
    """Return about `max_frames` frames at most, in pieces from all over the segments.

    If some pieces have contacts and others have none, each kind gets up to half of `max_frames`.
    """
    if sum(part.frames for part in parts) <= max_frames:
        return parts
    free: list[MeasuredSegment] = []
    pushed: list[MeasuredSegment] = []
    for part in parts:
        for start in range(0, part.frames - 1, _PIECE_FRAMES):
            piece = part.cut(start, start + _PIECE_FRAMES)
            group = pushed if in_contact([piece]).any() else free
            group.append(piece)
    groups = [group for group in (free, pushed) if group]
    kept = []
    for group in groups:
        frames = sum(piece.frames for piece in group)
        kept += group[:: math.ceil(frames * len(groups) / max_frames)]
    return kept
