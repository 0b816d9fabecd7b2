"""A Universal Robots arm's factory calibration: reading the file, and applying it to a spec."""

import functools
import math
from collections.abc import Hashable
from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np
import yaml
from jaxtyping import Float

from mjx_insert.errors import CellError
from mjx_insert.robot.description import BUILT_IN_ROBOTS
from mjx_insert.robot.mjcf import packaged_mjcf
from mjx_insert.robot.poses import (
    Pose,
    body_poses,
    link_of_body,
    pos_and_quat,
    pose_from_rpy,
    posed_data,
    set_default_pose,
)
from mjx_insert.storage.sources import Bundle, read_text

FILE_NAME = "calibration.yaml"
"""Name of the calibration's copy in a run folder."""
MAX_BYTES = 16_384
"""Largest size of a calibration file, in bytes."""

LINKS = ("shoulder", "upper_arm", "forearm", "wrist_1", "wrist_2", "wrist_3")
"""Names of the links in a calibration file, from the base outwards."""
KEYS = ("x", "y", "z", "roll", "pitch", "yaw")
"""Keys of a link's pose in its parent, in metres and radians."""

# These two limits far exceed any factory calibration's correction. A UR3 and a UR3e differ by less
# than the limits, so `_nearest_built_in` tells them apart.
MAX_SHIFT = 0.03
"""Largest distance by which a calibration may move an axis, in metres."""
MAX_ROTATION = math.radians(5)
"""Largest angle by which a calibration may rotate an axis, in radians."""

_REMEDY = "Give the file that ur_calibration writes, in the form of default_kinematics.yaml."


class _Axes(NamedTuple):
    """The axes of the six hinges and of the flange in the base frame, with all angles at zero."""

    points: Float[np.ndarray, "7 3"]
    """A point of each axis, in metres. The last is the centre of the flange."""
    directions: Float[np.ndarray, "7 3"]
    """The unit vector along each axis."""


class _TextLoader(yaml.BaseLoader):
    """A YAML loader that leaves scalars as text, as YAML would not read 1e-05 as a number."""

    def construct_mapping(
        self, node: yaml.MappingNode, deep: bool = False
    ) -> dict[Hashable, object]:
        """Return a mapping, or raise `CellError` if it has a key twice."""
        earlier = []
        for key, _ in node.value:
            if isinstance(key.value, str) and key.value in earlier:
                line = key.start_mark.line + 1
                raise CellError(f"{key.value!r} comes twice, again at line {line}. Keep one.")
            earlier.append(key.value)
        return super().construct_mapping(node, deep)


def read_calibration(file: Path, origin: str) -> Bundle:
    """Read and check a calibration file. `origin` is its path as the user gave it, for messages.

    Raises:
        CellError: If the file cannot be read, or is not a calibration.
    """
    text = read_text(file, MAX_BYTES, "YAML")
    parse_calibration(text)
    return Bundle.of(FILE_NAME, {FILE_NAME: text.encode()}, origin)


def parse_calibration(text: str) -> Float[np.ndarray, "6 4 4"]:
    """Return each joint's frame in the base frame at zero angles, as transforms in metres.

    The last joint's frame is also the flange's frame.

    Raises:
        CellError: If the text is not a calibration.
    """
    try:
        document = yaml.load(text.expandtabs(4), _TextLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f" at line {mark.line + 1}" if mark else ""
        raise CellError(f"it is not valid YAML{place}. {_REMEDY}") from None
    frames = [np.eye(4)]
    for link in LINKS:
        values = np.array([_read_number(document, ("kinematics", link, key)) for key in KEYS])
        frames.append(frames[-1] @ pose_from_rpy(values[:3], values[3:]))
    return np.array(frames[1:])


def apply_calibration(spec: mujoco.MjSpec, frames: Float[np.ndarray, "6 4 4"]) -> None:
    """Move an arm's hinges and its site "flange" to the frames from `parse_calibration`.

    Between nearly parallel axes, a calibration's frames can lie metres from the arm, so only their
    z axes are used. Each link gets the rigid motion that best fits the hinges at its two ends.

    Raises:
        CellError: If the calibration is for another model of arm.
    """
    model = spec.compile()
    if model.njnt != len(LINKS):
        raise CellError(f"it is for six joints, and the arm has {model.njnt}. Leave it out.")
    data = posed_data(model, np.zeros(model.njnt))
    nominal = _axes_of(data)
    with_flange = np.concatenate([frames, frames[-1:]])
    calibrated = _Axes(points=with_flange[:, :3, 3], directions=with_flange[:, :3, 2])
    _check_same_arm(nominal, calibrated)

    calibrated = calibrated._replace(points=_nearest_points(nominal, calibrated))
    bodies = _link_displacements(nominal, calibrated)[link_of_body(model)] @ body_poses(data)
    set_default_pose(spec, data.qpos, bodies, calibrated.points[:-1], calibrated.directions[:-1])
    flange = spec.site("flange")
    flange.pos, flange.quat = pos_and_quat(np.linalg.solve(bodies[flange.parent.id], frames[-1]))


def _read_number(document: object, path: tuple[str, ...]) -> float:
    """Return the number under a path of keys, or raise `CellError` if there is none."""
    value = document
    for depth, key in enumerate(path):
        if not isinstance(value, dict) or key not in value:
            raise CellError(f"{'.'.join(path[: depth + 1])} is missing. {_REMEDY}")
        value = value[key]
    shown = "a list or a table"
    if isinstance(value, str):
        shown = repr(value[:40])
        try:
            number = float(value)
        except ValueError:
            number = math.nan
        if abs(number) < 1e6:
            return number
    raise CellError(f"{'.'.join(path)} is {shown}. Write metres or radians, as in -0.425.")


def _axes_of(data: mujoco.MjData) -> _Axes:
    """Return the axes of an arm whose joints are at zero."""
    flange = data.site("flange")
    return _Axes(
        points=np.vstack([data.xanchor, flange.xpos]),
        directions=np.vstack([data.xaxis, flange.xmat[2::3]]),
    )


@functools.cache
def _built_in_axes(name: str) -> _Axes:
    model = mujoco.MjModel.from_xml_string(packaged_mjcf(name))
    return _axes_of(posed_data(model, np.zeros(len(LINKS))))


def _nearest_points(arm: _Axes, other: _Axes) -> Float[np.ndarray, "7 3"]:
    """Return, on each hinge axis of `other`, the point nearest to `arm`'s point of that hinge.

    The last row is the centre of the flange of `other`. All are in metres in the base frame.
    """
    along = ((arm.points - other.points) * other.directions).sum(-1, keepdims=True)
    along[-1] = 0
    return other.points + along * other.directions


def _shifts(arm: _Axes, other: _Axes) -> Float[np.ndarray, "7"]:
    """Return the distances in metres of the hinge axes and the flange of `other` from `arm`'s."""
    return np.linalg.norm(_nearest_points(arm, other) - arm.points, axis=1)


def _nearest_built_in(axes: _Axes) -> str | None:
    """Return the name of the built-in arm that is nearest to these axes, or None if none is near.

    Comparing with every built-in arm tells similar ones apart without a tight tolerance.
    """
    shifts = {name: _shifts(_built_in_axes(name), axes) for name in BUILT_IN_ROBOTS}
    nearest = min(shifts, key=lambda name: np.square(shifts[name]).sum())
    return nearest if shifts[nearest].max() <= MAX_SHIFT else None


def _check_same_arm(nominal: _Axes, calibrated: _Axes) -> None:
    """Raise `CellError` if the calibrated axes belong to another model of arm than the nominal."""
    nominal_name = _nearest_built_in(nominal)
    calibrated_name = _nearest_built_in(calibrated)
    if nominal_name and calibrated_name and nominal_name != calibrated_name:
        raise CellError(
            f"it seems to be for a {calibrated_name}, and robot.model has the dimensions of a "
            f"{nominal_name}. Both must be the same model of arm: correct robot.model, or give "
            "this arm's own file."
        )
    shifts = _shifts(nominal, calibrated)
    angles = np.arccos((nominal.directions * calibrated.directions).sum(-1).clip(-1, 1))
    for name, shift, angle in zip((*LINKS, "flange"), shifts, angles, strict=True):
        if shift > MAX_SHIFT or angle > MAX_ROTATION:
            raise CellError(
                f"it puts the {name} axis {1000 * shift:.0f} mm and {math.degrees(angle):.0f} "
                "degrees from where robot.model has it. Check that both are the same model of "
                "arm in the same base frame, and that the file is in metres and radians."
            )


def _link_displacements(nominal: _Axes, calibrated: _Axes) -> Float[np.ndarray, "7 4 4"]:
    """Return the rigid motion of the base and each link that best follows the calibrated axes."""
    # Two points that are 0.1 m apart stand for each axis.
    before, after = (
        np.stack([axes.points, axes.points + 0.1 * axes.directions], 1)
        for axes in (nominal, calibrated)
    )
    motions = [np.eye(4)]
    for hinge in range(len(LINKS) - 1):
        both_ends = slice(hinge, hinge + 2)
        motions.append(_kabsch(before[both_ends].reshape(-1, 3), after[both_ends].reshape(-1, 3)))
    # The last link's two axes coincide, so its rotation about them is undetermined. It takes the
    # rotation of the previous link.
    last = motions[-1].copy()
    last[:3, 3] = calibrated.points[-1] - last[:3, :3] @ nominal.points[-1]
    return np.array([*motions, last])


def _kabsch(before: Float[np.ndarray, "points 3"], after: Float[np.ndarray, "points 3"]) -> Pose:
    """Return the least-squares rigid transform from `before` to `after`, by Kabsch's algorithm."""
    left, _, right = np.linalg.svd((after - after.mean(0)).T @ (before - before.mean(0)))
    motion = np.eye(4)
    motion[:3, :3] = left * [1, 1, np.linalg.det(left @ right)] @ right
    motion[:3, 3] = after.mean(0) - motion[:3, :3] @ before.mean(0)
    return motion
