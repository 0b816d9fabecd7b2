"""Draws a co-design beside the plain shape. `opengl` runs this as a process of its own."""

import sys
from collections.abc import Iterator
from pathlib import Path

import mujoco
import numpy as np
from PIL import Image

from mjx_insert.reporting.opengl import ARRAYS, PICTURE
from mjx_insert.reporting.renderer import draw_label, free_camera, load_scene, save_animation

HEIGHT, WIDTH, FRAMES = 380, 520, 61
METHODS = ("plain", "codesign")
AZIMUTH, ELEVATION = 125, -25
_MESH, _PLANE = mujoco.mjtGeom.mjGEOM_MESH, mujoco.mjtGeom.mjGEOM_PLANE


def animation(folder: Path) -> None:
    """Both replays, side by side."""
    save_animation(folder, list(_pairs(folder, np.linspace(0, 1, FRAMES), "{method}, {time} ms")))


def still(folder: Path) -> None:
    """The parts alone and to one scale, over the end of each replay."""
    (parts,) = _pairs(folder, np.zeros(1), "{method}: the parts", parts_only=True)
    (ends,) = _pairs(folder, np.ones(1), "{method}: {error} in C MuJoCo")
    Image.fromarray(np.vstack([np.asarray(parts), np.asarray(ends)])).save(folder / PICTURE, "png")


def _pairs(
    folder: Path, shares: np.ndarray, title: str, parts_only: bool = False
) -> Iterator[Image.Image]:
    with np.load(folder / ARRAYS) as stored:
        arrays, sides = dict(stored), []
    models = {method: load_scene(folder / method, HEIGHT, WIDTH) for method in METHODS}
    rows = np.round(shares * (len(arrays["codesign"]) - 1)).astype(int)
    for model in models.values():
        model.geom_group[parts_only & (model.geom_type != _MESH)] = 5
    corners = np.vstack([_corners(models[each], arrays[each][rows]) for each in METHODS])
    low, high = corners.min(0), corners.max(0)
    camera = free_camera((low + high) / 2, 1.65 * np.linalg.norm(high - low), AZIMUTH, ELEVATION)
    for method, model in models.items():
        data, frames = mujoco.MjData(model), []
        with mujoco.Renderer(model, HEIGHT, WIDTH) as renderer:
            for share, data.qpos in zip(shares, arrays[method][rows], strict=True):
                mujoco.mj_kinematics(model, data)
                mujoco.mj_camlight(model, data)
                renderer.update_scene(data, camera)
                frames.append(Image.fromarray(renderer.render()))
                time, error = round(1000 * share * arrays["duration"]), arrays[f"{method}_error"]
                name = arrays[f"{method}_name"]
                draw_label(frames[-1], 12, title.format(method=name, time=time, error=error))
        sides.append(frames)
    return (Image.fromarray(np.hstack(pair)) for pair in zip(*sides, strict=True))


def _corners(model: mujoco.MjModel, poses: np.ndarray) -> np.ndarray:
    """The far corners of a box around each geom that is drawn, in each pose."""
    data, corners = mujoco.MjData(model), []
    shown = (model.geom_group < 3) & (model.geom_type != _PLANE)
    for data.qpos in poses:
        mujoco.mj_kinematics(model, data)
        turns, boxes = data.geom_xmat[shown].reshape(-1, 3, 3), model.geom_aabb[shown, :, None]
        middle = data.geom_xpos[shown] + (turns @ boxes[:, :3])[..., 0]
        corners += [middle + side * (abs(turns) @ boxes[:, 3:])[..., 0] for side in (-1, 1)]
    return np.vstack(corners)


if __name__ == "__main__":
    {"animation": animation, "still": still}[sys.argv[1]](Path(sys.argv[2]))
