"""Draws a scene. `opengl` runs this as a process: `python -m ...renderer KIND FOLDER`."""

import sys
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mjx_insert.cell.neighbours import Neighbours, place_neighbours
from mjx_insert.reporting.opengl import ARRAYS, PICTURE
from mjx_insert.storage.runs import SCENE

HEIGHT, WIDE, CLOSE = 400, 520, 360  # pixels
STILL_HEIGHT, STILL_WIDTH = 720, 860
FRAME_MS, PAUSE_MS = 50, 900


def animation(folder: Path) -> None:
    """Reads the scene and the motion in a folder, and writes a WebP beside them."""
    model = load_scene(folder, HEIGHT, WIDE)
    with np.load(folder / ARRAYS) as stored, mujoco.Renderer(model, HEIGHT, WIDE) as renderer:
        motion, data, frames = dict(stored), mujoco.MjData(model), []
        if "neighbours" in motion:
            row = motion["neighbours"]
            place_neighbours(model, Neighbours(row[:, :3], row[:, 3], row[:, 4] > 0))
        overview = _overview(model, motion["qpos"], str(motion["mount"]))
        data.qpos = motion["release_qpos"]
        mujoco.mj_kinematics(model, data)
        bottle, seat = data.geom("bottle"), data.site("seat")
        offset, turn = bottle.xpos - seat.xpos, bottle.xmat.copy()
        columns = (motion[key] for key in ("qpos", "held", "titles", "captions"))
        for data.qpos, held, title, caption in zip(*columns, strict=True):
            mujoco.mj_kinematics(model, data)
            mujoco.mj_camlight(model, data)
            if not held:  # the bottle travels on with the socket
                bottle.xpos, bottle.xmat = seat.xpos + offset, turn
            frames.append(_frame(renderer, data, overview, float(motion["socket_size"])))
            label(frames[-1], 12, str(title))
            label(frames[-1], WIDE + 16, str(caption))
    save_animation(folder, frames)


def save_animation(folder: Path, frames: list[Image.Image]) -> None:
    """Writes a WebP that pauses at both ends."""
    durations = [PAUSE_MS // 2, *[FRAME_MS] * (len(frames) - 2), PAUSE_MS]
    options = {"save_all": True, "append_images": frames[1:], "duration": durations}
    frames[0].save(folder / PICTURE, "webp", quality=80, **options)


def still(folder: Path) -> None:
    """Writes a PNG of the scene at home, with the pick-up zone and the socket's travel marked."""
    model = load_scene(folder, STILL_HEIGHT, STILL_WIDTH)
    data = mujoco.MjData(model)
    mujoco.mj_fwdPosition(model, data)
    arrays = np.load(folder / ARRAYS)
    with arrays, mujoco.Renderer(model, STILL_HEIGHT, STILL_WIDTH) as renderer:
        low, high = arrays["points"].min(0), arrays["points"].max(0)
        distance = 0.2 + 1.7 * np.linalg.norm(high - low)
        azimuth = _azimuth(data, str(arrays["mount"]))
        renderer.update_scene(data, aim((low + high) / 2, distance, azimuth, -27))
        _outline(renderer.scene, arrays["travel"], 0.002, [0.91, 0.77, 0.28, 1])
        _outline(renderer.scene, arrays["zone"], 0.003, [0.18, 0.66, 0.38, 1])
        Image.fromarray(renderer.render()).save(folder / PICTURE, "png")


def load_scene(folder: Path, height: int, width: int) -> mujoco.MjModel:
    """The folder's scene, set up for pictures of this many pixels."""
    model = mujoco.MjModel.from_xml_path(str(folder / SCENE))
    model.vis.global_.offwidth, model.vis.global_.offheight = width, height
    model.vis.global_.fovy = 30
    return model


def _outline(scene: mujoco.MjvScene, points: np.ndarray, radius: float, color: list[float]) -> None:
    """Adds rods along the level edges around some points, at their lowest and their highest."""
    from scipy.spatial import ConvexHull  # slow to import, and the animation has no use for it

    # Widened a little, because a zone may be only a line or a point.
    flat = (points[:, :2] + 1e-4 * np.array([[[1, 0]], [[0, 1]], [[0, 0]]])).reshape(-1, 2)
    for height in (points[:, 2].min(), points[:, 2].max()):
        for edge in flat[ConvexHull(flat).simplices]:
            rod, kind = scene.geoms[scene.ngeom], mujoco.mjtGeom.mjGEOM_CAPSULE
            mujoco.mjv_initGeom(rod, kind, *map(np.zeros, (3, 3, 9)), np.array(color, "f"))
            mujoco.mjv_connector(rod, kind, radius, *np.c_[edge, [height] * 2])
            scene.ngeom += 1


def _azimuth(data: mujoco.MjData, mount: str) -> float:
    """From the socket's side of the base. A wall is at positive y, and stays in the background."""
    x, y, _ = data.site("seat").xpos
    return np.degrees(np.arctan2(y, x)) + (125 if mount == "wall" and x > 0 else -125)


def _overview(model: mujoco.MjModel, poses: np.ndarray, mount: str) -> mujoco.MjvCamera:
    """A camera that holds the whole arm and the socket in view, from the side."""
    data, points = mujoco.MjData(model), []
    shown = [not model.body(body).name.startswith("neighbour_") for body in range(model.nbody)]
    for data.qpos in poses:
        mujoco.mj_kinematics(model, data)
        points.append(data.xpos[shown])
    low, high = np.min(points, (0, 1)), np.max(points, (0, 1))
    distance = 0.6 + 1.5 * np.linalg.norm(high - low)
    return aim((low + high) / 2, distance, _azimuth(data, mount), -16)


def aim(lookat: np.ndarray, distance: float, azimuth: float, elevation: float) -> mujoco.MjvCamera:
    """A free camera. Its angles are in degrees."""
    camera = mujoco.MjvCamera()
    camera.lookat, camera.distance = lookat, distance
    camera.azimuth, camera.elevation = azimuth, elevation
    return camera


def _frame(
    renderer: mujoco.Renderer, data: mujoco.MjData, overview: Any, size: float
) -> Image.Image:
    seat = data.site("seat").xpos
    close_up = aim(np.add(seat, [0, 0, 0.45 * size]), 3.6 * size, overview.azimuth, -14)
    renderer.update_scene(data, overview)
    wide = renderer.render()
    renderer.update_scene(data, close_up)
    _cut_away(renderer, data, close_up)
    close = renderer.render()[:, (WIDE - CLOSE) // 2 :][:, :CLOSE]
    return Image.fromarray(np.hstack([wide, np.full((HEIGHT, 4, 3), 255, np.uint8), close]))


def label(image: Image.Image, left: int, text: str) -> None:
    """Writes on a white patch, at the top of a picture."""
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(16)
    box = np.add(pen.textbbox((left, 10), text, font), [-6, -5, 6, 5])
    pen.rounded_rectangle(box.tolist(), 4, fill="white")
    pen.text((left, 10), text, "#1c2430", font)


def _cut_away(renderer: mujoco.Renderer, data: mujoco.MjData, camera: mujoco.MjvCamera) -> None:
    """Fade obstacles and neighbours, and hide the socket's near side, to show the seat."""
    angle = np.radians(camera.azimuth)
    for geom in renderer.scene.geoms[: renderer.scene.ngeom]:
        name = data.geom(geom.objid).name if geom.objtype == mujoco.mjtObj.mjOBJ_GEOM else ""
        if name.startswith(("obstacle_", "neighbour_")):
            geom.rgba[3] = min(geom.rgba[3], 0.15)
            geom.transparent = True
        elif name.startswith("socket_wall"):
            outward = (geom.pos - data.site("seat").xpos)[:2]
            if outward @ [np.cos(angle), np.sin(angle)] < 0:
                geom.type = mujoco.mjtGeom.mjGEOM_NONE


if __name__ == "__main__":
    {"animation": animation, "still": still}[sys.argv[1]](Path(sys.argv[2]))
