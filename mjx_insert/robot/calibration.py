"""A Universal Robots arm's factory calibration: the file, and the arm that it describes."""

import functools
import math
from pathlib import Path
from typing import Any, NamedTuple

import mujoco
import numpy as np
import yaml
from jaxtyping import Float

from mjx_insert.errors import CellError
from mjx_insert.robot import poses
from mjx_insert.robot.description import BUILT_IN_ROBOTS
from mjx_insert.robot.packing import packaged_mjcf
from mjx_insert.storage.sources import Bundle, read_text

FILE_NAME = "calibration.yaml"  # in a run folder
MAX_BYTES = 16_384
LINKS = ("shoulder", "upper_arm", "forearm", "wrist_1", "wrist_2", "wrist_3")
KEYS = ("x", "y", "z", "roll", "pitch", "yaw")
# Far more than any factory's error. A UR3 and a UR3e differ by less: see `_check_same_arm`.
MAX_SHIFT = 0.03  # m
MAX_TURN = math.radians(5)

_FORM = "Give the file that ur_calibration writes, in the form of default_kinematics.yaml."


class _Lines(NamedTuple):
    """The six hinges and the flange's axis in the base frame, with all angles at zero."""

    points: Float[np.ndarray, "7 3"]
    axes: Float[np.ndarray, "7 3"]


class _Loader(yaml.BaseLoader):
    """Builds only text, lists and tables. YAML's own rules would not read 1e-05 as a number."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        names = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if isinstance(key.value, str) and key.value in names[:index]:
                line = key.start_mark.line + 1
                raise CellError(f"{key.value!r} comes twice, again at line {line}. Keep one.")
        return super().construct_mapping(node, deep)


def read_calibration(file: Path, origin: str) -> Bundle:
    """Reads and checks a calibration file."""
    text = read_text(file, MAX_BYTES, "YAML")
    joint_poses(text)
    return Bundle.of(FILE_NAME, {FILE_NAME: text.encode()}, origin)


def joint_poses(text: str) -> Float[np.ndarray, "6 4 4"]:
    """Each joint's frame in the base frame, with all angles at zero. The last is the flange."""
    try:
        document = yaml.load(text.expandtabs(4), _Loader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f" at line {mark.line + 1}" if mark else ""
        raise CellError(f"it is not valid YAML{place}. {_FORM}") from None
    frames = [np.eye(4)]
    for link in LINKS:
        values = np.array([_number(document, ("kinematics", link, key)) for key in KEYS])
        frames.append(frames[-1] @ poses.from_angles(values[:3], values[3:]))
    return np.array(frames[1:])


def calibrate(spec: mujoco.MjSpec, frames: Float[np.ndarray, "6 4 4"]) -> None:
    """Moves an arm's hinges and its site `flange` to where `joint_poses` has them.

    Between near-parallel axes a calibration's frames can lie metres from the arm, so only their
    axes mean anything. Each link moves as little as keeps it on the hinges at its two ends.
    """
    model = spec.compile()
    if model.njnt != len(LINKS):
        raise CellError(f"it is for six joints, and the arm has {model.njnt}. Leave it out.")
    data, flange = poses.posed(model, np.zeros(model.njnt)), spec.site("flange")
    points, axes = arm = _lines(data)
    calibrated = _Lines(frames[[*range(6), 5], :3, 3], frames[[*range(6), 5], :3, 2])
    _check_same_arm(arm, calibrated)
    true_points, true_axes = _nearest_points(arm, calibrated), calibrated.axes

    before = np.stack([points, points + 0.1 * axes], 1)
    after = np.stack([true_points, true_points + 0.1 * true_axes], 1)
    moves = [np.eye(4), *(_best_move(before[i : i + 2], after[i : i + 2]) for i in range(5))]
    # Both lines of the last link are one, which leaves its spin open. It follows the link before.
    moves.append(moves[-1].copy())
    moves[-1][:3, 3] = true_points[-1] - moves[-1][:3, :3] @ points[-1]
    bodies = np.array(moves)[poses.link_of_body(model)] @ poses.body_poses(data)
    poses.set_default_pose(spec, data.qpos, bodies, true_points[:-1], true_axes[:-1])
    on_link = np.linalg.solve(bodies[flange.parent.id], frames[-1])
    flange.pos, flange.quat = poses.from_pose(on_link)


def _number(document: Any, path: tuple[str, ...]) -> float:
    for depth, key in enumerate(path):
        if not isinstance(document, dict) or key not in document:
            raise CellError(f"{'.'.join(path[: depth + 1])} is missing. {_FORM}")
        document = document[key]
    try:
        if abs(number := float(document)) < 1e6:
            return number
    except (TypeError, ValueError):
        pass
    shown = repr(document[:40]) if isinstance(document, str) else "a list or a table"
    raise CellError(f"{'.'.join(path)} is {shown}. Write metres or radians, as in -0.425.")


def _lines(data: mujoco.MjData) -> _Lines:
    flange = data.site("flange")
    return _Lines(
        np.vstack([data.xanchor, flange.xpos]), np.vstack([data.xaxis, flange.xmat[2::3]])
    )


@functools.cache
def _built_in_lines(name: str) -> _Lines:
    return _lines(poses.posed(mujoco.MjModel.from_xml_string(packaged_mjcf(name)), np.zeros(6)))


def _nearest_points(arm: _Lines, other: _Lines) -> Float[np.ndarray, "7 3"]:
    """The point of each of the other's hinges that is nearest to the arm's, and its flange."""
    along = ((arm.points - other.points) * other.axes).sum(-1, keepdims=True)
    along[-1] = 0
    return other.points + along * other.axes


def _shifts(arm: _Lines, other: _Lines) -> Float[np.ndarray, "7"]:
    return np.linalg.norm(_nearest_points(arm, other) - arm.points, axis=1)


def _resembles(lines: _Lines) -> str | None:
    """The built-in arm that is nearest to these lines, if any is near."""
    shifts = {name: _shifts(_built_in_lines(name), lines) for name in BUILT_IN_ROBOTS}
    nearest = min(shifts, key=lambda name: np.square(shifts[name]).sum())
    return nearest if shifts[nearest].max() <= MAX_SHIFT else None


def _check_same_arm(arm: _Lines, calibrated: _Lines) -> None:
    """Comparing with every built-in arm tells similar ones apart without a tight tolerance."""
    ours, theirs = _resembles(arm), _resembles(calibrated)
    if ours and theirs and ours != theirs:
        raise CellError(
            f"it seems to be for a {theirs}, and robot.model has the dimensions of a {ours}. Both "
            "must be the same model of arm: correct robot.model, or give this arm's own file."
        )
    shifts = _shifts(arm, calibrated)
    turns = np.arccos((arm.axes * calibrated.axes).sum(-1).clip(-1, 1))
    for name, shift, turn in zip((*LINKS, "flange"), shifts, turns, strict=True):
        if shift > MAX_SHIFT or turn > MAX_TURN:
            raise CellError(
                f"it puts the {name} axis {1000 * shift:.0f} mm and {math.degrees(turn):.0f} "
                "degrees from where robot.model has it. Check that both are the same model of "
                "arm in the same base frame, and that the file is in metres and radians."
            )


def _best_move(before: np.ndarray, after: np.ndarray) -> poses.Pose:
    """The rigid motion that takes some points nearest to others: Kabsch's method."""
    before, after = before.reshape(-1, 3), after.reshape(-1, 3)
    left, _, right = np.linalg.svd((after - after.mean(0)).T @ (before - before.mean(0)))
    move = np.eye(4)
    move[:3, :3] = left * [1, 1, np.linalg.det(left @ right)] @ right
    move[:3, 3] = after.mean(0) - move[:3, :3] @ before.mean(0)
    return move
