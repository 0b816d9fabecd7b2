"""The rendered views of a cell: a still at home, and the animation of an episode.

`render_cell` runs this module as a process, in which MuJoCo can have an OpenGL backend of its own.
"""

import itertools
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

import mujoco
import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from mjx_insert.cell.scene.neighbours import Neighbours, place_neighbours
from mjx_insert.cell.snapshot import cell_files
from mjx_insert.cell.workcell import Workcell
from mjx_insert.reporting.opengl import PictureKind, Rendered, render_in
from mjx_insert.reporting.renderer import (
    draw_label,
    free_camera,
    load_arrays,
    load_scene,
    run_renderer,
    save_animation,
    save_still,
)
from mjx_insert.storage.files import SCRATCH, write_files

# Sizes of the pictures, in pixels. A frame of the animation is an overview beside a close-up.
_FRAME_HEIGHT = 400
_OVERVIEW_WIDTH = 520
_CLOSE_UP_WIDTH = 360
_GUTTER_WIDTH = 4
_STILL_HEIGHT = 720
_STILL_WIDTH = 860

_TRAVEL_RGBA = (0.91, 0.77, 0.28, 1)
_ZONE_RGBA = (0.18, 0.66, 0.38, 1)
_JAWS_RGBA = (0.0, 0.63, 0.66, 0.45)
_JAWS_SKIN = 0.001  # m that keep the closed jaws' flat faces outside the bottle
_NEXT_BOTTLE_RGBA = (0.99, 0.9, 0.2, 1)
_FADED_OPACITY = 0.15
_FADED = re.compile(r"obstacle_|neighbour_|tray_\d")  # how the names of the faded geoms begin


def render_cell(workcell: Workcell, kind: PictureKind, arrays: Mapping[str, ArrayLike]) -> Rendered:
    """Return a picture of a cell's scene, or the reason why there is none.

    Args:
        workcell: the cell to draw.
        kind: the picture to draw.
        arrays: the input that `_draw_animation` or `_draw_still` describes.
    """
    with tempfile.TemporaryDirectory(prefix=SCRATCH) as name:
        folder = Path(name)
        write_files(cell_files(workcell, folder))
        return render_in(folder, __name__, kind, {"mount": workcell.robot.mount, **arrays})


def _draw_animation(folder: Path) -> None:
    """Write the animation of an episode.

    For each frame, the arrays hold the scene's `qpos`, whether the bottle is `held`, one of the
    `titles` for the overview, and the close-up's `focus` and one of its `captions`. `release_qpos`
    is the pose in which the gripper lets go, and `socket_size` the length in metres that the
    close-up frames. A belt with neighbours adds their `neighbour_offsets`, `neighbour_yaws` and
    `neighbours_filled`. A tray adds the rows of the cycle's two `slots`, the `pick_pos`, and
    each frame's `jaw_radii`.
    """
    arrays = load_arrays(folder)
    model = load_scene(folder, _FRAME_HEIGHT, _OVERVIEW_WIDTH)
    data = mujoco.MjData(model)
    if "neighbour_offsets" in arrays:
        neighbours = Neighbours(
            arrays["neighbour_offsets"], arrays["neighbour_yaws"], arrays["neighbours_filled"]
        )
        place_neighbours(model, neighbours)
    has_tray = "slots" in arrays
    if has_tray:
        _show_jaws(model)
        _load_tray(model, arrays)
    overview = _overview_camera(model, arrays["qpos"], str(arrays["mount"]))

    data.qpos = arrays["release_qpos"]
    mujoco.mj_kinematics(model, data)
    bottle = data.geom("bottle")
    seat = data.site("seat")
    released_offset = bottle.xpos - seat.xpos
    released_rotation = bottle.xmat.copy()

    size = float(arrays["socket_size"])
    frames = []
    with mujoco.Renderer(model, _FRAME_HEIGHT, _OVERVIEW_WIDTH) as renderer:
        for index, qpos in enumerate(arrays["qpos"]):
            data.qpos = qpos
            mujoco.mj_kinematics(model, data)
            mujoco.mj_camlight(model, data)
            if has_tray:
                model.geom("jaws").size[0] = arrays["jaw_radii"][index] + _JAWS_SKIN
                origin, following = arrays["slots"]
                is_empty_nest = origin == following and arrays["held"][index]
                model.geom("tray_next_bottle").rgba[3] = not is_empty_nest
            if not arrays["held"][index]:  # the bottle travels on with the socket
                bottle.xpos = seat.xpos + released_offset
                bottle.xmat = released_rotation
            lookat = arrays["focus"][index] + [0, 0, 0.45 * size]
            close_up = free_camera(lookat, 3.6 * size, overview.azimuth, -14)
            frame = _render_frame(renderer, data, overview, close_up)
            draw_label(frame, 12, str(arrays["titles"][index]))
            draw_label(frame, _OVERVIEW_WIDTH + 16, str(arrays["captions"][index]))
            frames.append(frame)
    save_animation(folder, frames)


def _draw_still(folder: Path) -> None:
    """Write a picture of the scene at home.

    The arrays hold the corners of the pick-up `zone` and of the socket's `travel`, which are
    outlined, the `points` to keep in view, and any planned `paths`. All are in metres. Each path
    has one of the `path_colors`.
    """
    arrays = load_arrays(folder)
    model = load_scene(folder, _STILL_HEIGHT, _STILL_WIDTH)
    if len(arrays["paths"]):
        _show_jaws(model)
    data = mujoco.MjData(model)
    mujoco.mj_fwdPosition(model, data)
    low = arrays["points"].min(axis=0)
    high = arrays["points"].max(axis=0)
    distance = 0.2 + 1.7 * np.linalg.norm(high - low)
    azimuth = _azimuth(data, str(arrays["mount"]))
    with mujoco.Renderer(model, _STILL_HEIGHT, _STILL_WIDTH) as renderer:
        renderer.update_scene(data, free_camera((low + high) / 2, distance, azimuth, -27))
        _add_outline(renderer.scene, arrays["travel"], 0.002, _TRAVEL_RGBA)
        _add_outline(renderer.scene, arrays["zone"], 0.003, _ZONE_RGBA)
        for path, color in zip(arrays["paths"], arrays["path_colors"], strict=False):
            _add_path(renderer.scene, path, 0.002, color)
        save_still(folder, renderer.render())


def _show_jaws(model: mujoco.MjModel) -> None:
    """Make the cylinder around the jaws visible, as a translucent sleeve."""
    jaws = model.geom("jaws")
    jaws.group = 0
    jaws.rgba = _JAWS_RGBA


def _load_tray(model: mujoco.MjModel, arrays: Mapping[str, np.ndarray]) -> None:
    """Empty the slot of the held bottle, and give the next bottle a colour of its own."""
    for slot in arrays["slots"]:
        model.geom(f"tray_{slot}_bottle").rgba[3] = 0
    model.body("tray_next").pos = arrays["pick_pos"]
    model.geom("tray_next_bottle").rgba = _NEXT_BOTTLE_RGBA


def _add_outline(
    scene: mujoco.MjvScene, points: np.ndarray, radius: float, rgba: ArrayLike
) -> None:
    """Add rods along the level edges around some points, at their lowest and highest heights."""
    from scipy.spatial import ConvexHull  # slow to import, and the animation has no use for it

    # The points are spread a little, because a zone may be only a line or a point.
    spread = 1e-4 * np.array([[[1, 0]], [[0, 1]], [[0, 0]]])
    footprint = (points[:, :2] + spread).reshape(-1, 2)
    for height in (points[:, 2].min(), points[:, 2].max()):
        for edge in footprint[ConvexHull(footprint).simplices]:
            _add_path(scene, np.insert(edge, 2, height, axis=1), radius, rgba)


def _add_path(scene: mujoco.MjvScene, points: np.ndarray, radius: float, rgba: ArrayLike) -> None:
    """Add a rod from each point to the next, with lengths in metres."""
    capsule = mujoco.mjtGeom.mjGEOM_CAPSULE
    color = np.array(rgba, np.float32)
    for start, end in itertools.pairwise(points):
        rod = scene.geoms[scene.ngeom]
        mujoco.mjv_initGeom(rod, capsule, np.zeros(3), np.zeros(3), np.zeros(9), color)
        mujoco.mjv_connector(rod, capsule, radius, start, end)
        scene.ngeom += 1


def _azimuth(data: mujoco.MjData, mount: str) -> float:
    """Return the azimuth in degrees of a camera on the socket's side of the base.

    A wall is at positive y, and stays in the background.
    """
    x, y, _ = data.site("seat").xpos
    offset = 125 if mount == "wall" and x > 0 else -125
    return np.degrees(np.arctan2(y, x)) + offset


def _overview_camera(model: mujoco.MjModel, poses: np.ndarray, mount: str) -> mujoco.MjvCamera:
    """Return a camera that keeps the whole arm and the socket in view, from the side."""
    data = mujoco.MjData(model)
    names = [model.body(body).name for body in range(model.nbody)]
    framed = [not name.startswith(("neighbour_", "tray_")) for name in names]
    points = []
    for qpos in poses:
        data.qpos = qpos
        mujoco.mj_kinematics(model, data)
        points.append(data.xpos[framed])
    low = np.min(points, axis=(0, 1))
    high = np.max(points, axis=(0, 1))
    distance = 0.6 + 1.5 * np.linalg.norm(high - low)
    return free_camera((low + high) / 2, distance, _azimuth(data, mount), -16)


def _render_frame(
    renderer: mujoco.Renderer,
    data: mujoco.MjData,
    overview: mujoco.MjvCamera,
    close_up: mujoco.MjvCamera,
) -> Image.Image:
    """Return the overview beside the close-up, which is cut away."""
    renderer.update_scene(data, overview)
    overview_pixels = renderer.render()

    renderer.update_scene(data, close_up)
    _cut_away(renderer.scene, data, close_up)
    left = (_OVERVIEW_WIDTH - _CLOSE_UP_WIDTH) // 2
    close_up_pixels = renderer.render()[:, left : left + _CLOSE_UP_WIDTH]

    gutter = np.full((_FRAME_HEIGHT, _GUTTER_WIDTH, 3), 255, np.uint8)
    return Image.fromarray(np.hstack([overview_pixels, gutter, close_up_pixels]))


def _cut_away(scene: mujoco.MjvScene, data: mujoco.MjData, camera: mujoco.MjvCamera) -> None:
    """Fade obstacles and other bottles, and hide the socket's near side, to show the seat."""
    azimuth = np.radians(camera.azimuth)
    line_of_sight = np.array([np.cos(azimuth), np.sin(azimuth)])
    for geom in scene.geoms[: scene.ngeom]:
        if geom.objtype != mujoco.mjtObj.mjOBJ_GEOM:
            continue
        name = data.geom(geom.objid).name
        if _FADED.match(name):
            geom.rgba[3] = min(geom.rgba[3], _FADED_OPACITY)
            geom.transparent = True
        elif name.startswith("socket_wall"):
            outward = (geom.pos - data.site("seat").xpos)[:2]
            if outward @ line_of_sight < 0:
                geom.type = mujoco.mjtGeom.mjGEOM_NONE


if __name__ == "__main__":
    run_renderer(_draw_animation, _draw_still)
