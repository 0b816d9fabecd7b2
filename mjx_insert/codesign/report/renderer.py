"""The renderer of a co-design beside the plain shape, which `render_in` runs as a process."""

from collections.abc import Sequence
from pathlib import Path

import mujoco
import numpy as np
from PIL import Image

from mjx_insert.reporting.renderer import (
    draw_label,
    free_camera,
    load_arrays,
    load_scene,
    run_renderer,
    save_animation,
    save_still,
)

_METHODS = ("plain", "codesign")
"""The folders of the two scenes, from left to right."""

# Each scene's image has this size, in pixels.
_HEIGHT = 380
_WIDTH = 520

_FRAMES = 61
_AZIMUTH_DEG = 125
_ELEVATION_DEG = -25

_FIRST_HIDDEN_GROUP = 3
"""The lowest geom group that MuJoCo does not draw by default."""


def animation(folder: Path) -> None:
    """Write an animation of both replays, side by side."""
    frames = _render_pairs(folder, np.linspace(0, 1, _FRAMES).tolist(), "{title}, {time} ms")
    save_animation(folder, [Image.fromarray(frame) for frame in frames])


def still(folder: Path) -> None:
    """Write an image of both designs' parts at one scale, above the last frame of each replay."""
    (parts,) = _render_pairs(folder, [0.0], "{title}: the parts", parts_only=True)
    (ends,) = _render_pairs(folder, [1.0], "{title}: {error} in C MuJoCo")
    save_still(folder, np.vstack([parts, ends]))


def _render_pairs(
    folder: Path, fractions: Sequence[float], caption: str, parts_only: bool = False
) -> list[np.ndarray]:
    """Return the pixels of both scenes side by side, at each fraction of the episode.

    The caption may hold the fields `title`, `time` and `error`.
    """
    arrays = load_arrays(folder)
    models = {}
    poses = {}
    for method in _METHODS:
        model = load_scene(folder / method, _HEIGHT, _WIDTH)
        if parts_only:
            model.geom_group[model.geom_type != mujoco.mjtGeom.mjGEOM_MESH] = _FIRST_HIDDEN_GROUP
        models[method] = model
        qpos = arrays[f"{method}_qpos"]
        poses[method] = qpos[[round(fraction * (len(qpos) - 1)) for fraction in fractions]]

    corners = np.vstack([_bounding_corners(models[method], poses[method]) for method in _METHODS])
    low = corners.min(0)
    high = corners.max(0)
    distance = 1.65 * float(np.linalg.norm(high - low))
    camera = free_camera((low + high) / 2, distance, _AZIMUTH_DEG, _ELEVATION_DEG)

    sides = []
    for method in _METHODS:
        frames = _render(models[method], poses[method], camera)
        for frame, fraction in zip(frames, fractions, strict=True):
            text = caption.format(
                title=arrays[f"{method}_title"],
                time=round(1000 * fraction * float(arrays["duration"])),
                error=arrays[f"{method}_error"],
            )
            draw_label(frame, 12, text)
        sides.append(frames)
    return [np.hstack(pair) for pair in zip(*sides, strict=True)]


def _render(
    model: mujoco.MjModel, poses: np.ndarray, camera: mujoco.MjvCamera
) -> list[Image.Image]:
    """Return an image of a scene at each row of joint positions."""
    data = mujoco.MjData(model)
    frames = []
    with mujoco.Renderer(model, _HEIGHT, _WIDTH) as renderer:
        for qpos in poses:
            data.qpos = qpos
            mujoco.mj_kinematics(model, data)
            mujoco.mj_camlight(model, data)
            renderer.update_scene(data, camera)
            frames.append(Image.fromarray(renderer.render()))
    return frames


def _bounding_corners(model: mujoco.MjModel, poses: np.ndarray) -> np.ndarray:
    """Return two opposite corners of a box around each geom that is drawn, in each pose."""
    data = mujoco.MjData(model)
    is_plane = model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE
    shown = (model.geom_group < _FIRST_HIDDEN_GROUP) & ~is_plane
    local_centers, local_half_sizes = np.split(model.geom_aabb[shown, :, None], 2, axis=1)
    corners = []
    for qpos in poses:
        data.qpos = qpos
        mujoco.mj_kinematics(model, data)
        rotations = data.geom_xmat[shown].reshape(-1, 3, 3)
        centers = data.geom_xpos[shown] + (rotations @ local_centers)[..., 0]
        half_sizes = (abs(rotations) @ local_half_sizes)[..., 0]
        corners += [centers - half_sizes, centers + half_sizes]
    return np.vstack(corners)


if __name__ == "__main__":
    run_renderer(animation, still)
