"""Draws an episode. `animation` runs this as a process: `python -m ...renderer FOLDER`."""

import sys
from pathlib import Path

import mujoco
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mjx_insert.report.animation import MOTION, PICTURE, SCENE

HEIGHT, WIDE, CLOSE = 400, 520, 360  # pixels
FRAME_MS, PAUSE_MS = 50, 900


def render(folder: Path) -> None:
    """Reads the scene and the motion in a folder, and writes the animation beside them."""
    model = mujoco.MjModel.from_xml_path(str(folder / SCENE))
    model.vis.global_.offwidth, model.vis.global_.offheight = WIDE, HEIGHT
    model.vis.global_.fovy = 30
    with np.load(folder / MOTION) as motion, mujoco.Renderer(model, HEIGHT, WIDE) as renderer:
        poses, times, size = motion["qpos"], motion["time"], float(motion["socket_size"])
        overview, data = _overview(model, poses), mujoco.MjData(model)
        frames = []
        for data.qpos, time in zip(poses, times, strict=True):
            mujoco.mj_forward(model, data)
            frames.append(_frame(renderer, data, overview, size, time))
    durations = [PAUSE_MS // 2, *[FRAME_MS] * (len(frames) - 2), PAUSE_MS]
    frames[0].save(
        folder / PICTURE, save_all=True, append_images=frames[1:], duration=durations, quality=85
    )


def _overview(model: mujoco.MjModel, poses: np.ndarray) -> mujoco.MjvCamera:
    """A camera that holds the whole arm and the socket in view, from the side."""
    data, points = mujoco.MjData(model), []
    for data.qpos in poses:
        mujoco.mj_kinematics(model, data)
        points.append(data.xpos.copy())
    low, high = np.min(points, (0, 1)), np.max(points, (0, 1))
    x, y, _ = data.site("seat").xpos
    azimuth = np.degrees(np.arctan2(y, x)) - 125
    return _camera((low + high) / 2, 0.6 + 1.5 * np.linalg.norm(high - low), azimuth, -16)


def _camera(
    lookat: np.ndarray, distance: float, azimuth: float, elevation: float
) -> mujoco.MjvCamera:
    camera = mujoco.MjvCamera()
    camera.lookat, camera.distance = lookat, distance
    camera.azimuth, camera.elevation = azimuth, elevation
    return camera


def _frame(
    renderer: mujoco.Renderer,
    data: mujoco.MjData,
    overview: mujoco.MjvCamera,
    size: float,
    time: float,
) -> Image.Image:
    seat = data.site("seat").xpos
    close_up = _camera(np.add(seat, [0, 0, 0.45 * size]), 3.6 * size, overview.azimuth, -14)
    renderer.update_scene(data, overview)
    wide = renderer.render()
    renderer.update_scene(data, close_up)
    _cut_away(renderer, data, close_up)
    close = renderer.render()[:, (WIDE - CLOSE) // 2 :][:, :CLOSE]
    image = Image.fromarray(np.hstack([wide, np.full((HEIGHT, 4, 3), 255, np.uint8), close]))
    distance = 1000 * np.linalg.norm(data.site("tip").xpos - seat)
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(16)
    for left, text in (
        (12, f"{1000 * time:.0f} ms"),
        (WIDE + 16, f"{distance:.3f} mm to the seat"),
    ):
        box = np.add(pen.textbbox((left, 10), text, font), [-6, -5, 6, 5])
        pen.rounded_rectangle(box.tolist(), 4, fill="white")
        pen.text((left, 10), text, "#1c2430", font)
    return image


def _cut_away(renderer: mujoco.Renderer, data: mujoco.MjData, camera: mujoco.MjvCamera) -> None:
    """Hides the near side of the socket's wall, to show the clearance and the seat."""
    angle = np.radians(camera.azimuth)
    for geom in renderer.scene.geoms[: renderer.scene.ngeom]:
        if geom.type == mujoco.mjtGeom.mjGEOM_MESH:
            outward = (geom.pos - data.site("seat").xpos)[:2]
            if outward @ [np.cos(angle), np.sin(angle)] < 0:
                geom.type = mujoco.mjtGeom.mjGEOM_NONE


if __name__ == "__main__":
    render(Path(sys.argv[1]))
