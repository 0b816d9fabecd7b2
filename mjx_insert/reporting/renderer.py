"""What every renderer needs inside its process: scenes, cameras, labels and animations."""

import sys
from collections.abc import Callable
from pathlib import Path

import mujoco
import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont

from mjx_insert.reporting.opengl import ARRAYS, PICTURE
from mjx_insert.storage.runs import SCENE

_FRAME_MS = 50
_PAUSE_MS = 900
_FIELD_OF_VIEW_DEG = 30


def run_renderer(animation: Callable[[Path], None], still: Callable[[Path], None]) -> None:
    """Call the function that `render_in` asked this process for, with the scratch folder."""
    kind, folder = sys.argv[1:]
    draw = animation if kind == "animation" else still
    draw(Path(folder))


def load_arrays(folder: Path) -> dict[str, np.ndarray]:
    """Return the arrays that `render_in` left in the scratch folder."""
    with np.load(folder / ARRAYS) as stored:
        return dict(stored)


def load_scene(folder: Path, height: int, width: int) -> mujoco.MjModel:
    """Return the scene in a folder, set up for images of this height and width in pixels."""
    model = mujoco.MjModel.from_xml_path(str(folder / SCENE))
    model.vis.global_.offwidth = width
    model.vis.global_.offheight = height
    model.vis.global_.fovy = _FIELD_OF_VIEW_DEG
    return model


def free_camera(
    lookat: ArrayLike, distance: float, azimuth: float, elevation: float
) -> mujoco.MjvCamera:
    """Return a camera that looks at a point. Lengths are in metres, and angles in degrees."""
    camera = mujoco.MjvCamera()
    camera.lookat = lookat
    camera.distance = distance
    camera.azimuth = azimuth
    camera.elevation = elevation
    return camera


def draw_label(image: Image.Image, left: int, text: str) -> None:
    """Write text on a white patch at the top of an image, `left` pixels from its left edge."""
    pen = ImageDraw.Draw(image)
    font = ImageFont.load_default(16)
    corner = (left, 10)
    patch = np.add(pen.textbbox(corner, text, font), [-6, -5, 6, 5])
    pen.rounded_rectangle(patch.tolist(), 4, fill="white")
    pen.text(corner, text, "#1c2430", font)


def save_animation(folder: Path, frames: list[Image.Image]) -> None:
    """Write frames to `PICTURE` in the scratch folder, as a WebP that pauses at both ends."""
    first, *rest = frames
    durations = [_FRAME_MS for _ in frames]
    durations[0] = _PAUSE_MS // 2
    durations[-1] = _PAUSE_MS
    first.save(
        folder / PICTURE, "webp", quality=80, save_all=True, append_images=rest, duration=durations
    )


def save_still(folder: Path, pixels: np.ndarray) -> None:
    """Write RGB pixels of shape (height, width, 3) to `PICTURE` in the scratch folder, as a PNG."""
    Image.fromarray(pixels).save(folder / PICTURE, "png")
