"""The parts of a scene that are only drawn: the sky, the light, the floor and the legs."""

import itertools

import mujoco
import numpy as np
from jaxtyping import Float

from mjx_insert.cell.episodes import pick_yaw
from mjx_insert.cell.lane import lane_of
from mjx_insert.cell.scene.socket import geom_type, shape_as_prism, yaw_quaternion
from mjx_insert.cell.tray import tray_bounds
from mjx_insert.cell.workcell import Workcell
from mjx_insert.robot.geoms import HIDDEN_GROUP

_STEEL = [0.7, 0.72, 0.75, 1]
_POCKET_COLOR = [0.16, 0.24, 0.19, 1]

_INSET = 0.0005
"""Offset that prevents z-fighting between two coplanar surfaces, in metres."""


def add_visuals(
    workcell: Workcell, spec: mujoco.MjSpec, belt_bounds: Float[np.ndarray, "2 3"]
) -> None:
    """Add a sky, a light, a floor, and legs under the belt, a tray and a floor-mounted robot."""
    low, high = belt_bounds
    is_mounted = workcell.robot.mount != "floor"
    floor_height = min(0.0, low[2] - 0.05)
    if workcell.tray:
        floor_height = min(floor_height, tray_bounds(workcell)[0, 2] - 0.05)
    if is_mounted:
        floor_height -= 0.4

    _add_lighting(spec)
    # The default camera looks at the point halfway between the base and the belt.
    spec.stat.extent = 1.0
    spec.stat.center = workcell.belt.axes @ (low + high) / 4 + [0, 0, 0 if workcell.hangs else 0.2]
    _add_visual(
        spec,
        "plane",
        name="ground",
        pos=[0, 0, floor_height],
        size=[0, 0, 1],
        rgba=[0.9, 0.91, 0.93, 1],
    )
    for x, y in itertools.product(*zip(low[:2] + 0.02, high[:2] - 0.02, strict=True)):
        _add_leg(spec, workcell.belt.axes @ [x, y, low[2]], floor_height, radius=0.012)
    if not is_mounted:
        _add_leg(spec, np.zeros(3), floor_height, radius=0.08)
    if workcell.belt.pitch:
        _extend_belt(workcell, spec, belt_bounds)
    if workcell.tray:
        _draw_tray(workcell, spec, floor_height)
    if is_mounted:
        _style_mount(workcell, spec)


def _add_visual(spec: mujoco.MjSpec, shape: str, **attributes: object) -> mujoco.MjsGeom:
    """Add a geom to the world that collides with nothing, and return it."""
    return spec.worldbody.add_geom(type=geom_type(shape), contype=0, conaffinity=0, **attributes)


def _add_lighting(spec: mujoco.MjSpec) -> None:
    sky = spec.add_texture(rgb1=[1, 1, 1], rgb2=[0.85, 0.88, 0.92], width=32, height=32)
    sky.type = mujoco.mjtTexture.mjTEXTURE_SKYBOX
    sky.builtin = mujoco.mjtBuiltin.mjBUILTIN_GRADIENT
    spec.visual.headlight.ambient = [0.4] * 3
    spec.visual.headlight.diffuse = [0.45] * 3
    spec.worldbody.add_light(
        type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL,
        pos=[0, 0, 3],
        dir=[0, 0, -1],
        diffuse=[0.5] * 3,
        castshadow=False,
    )


def _add_leg(
    spec: mujoco.MjSpec, top: Float[np.ndarray, "3"], floor_height: float, radius: float
) -> None:
    """Add a column from a point down to the floor, if that is below it."""
    x, y, z = top
    if z > floor_height:
        center = [x, y, (z + floor_height) / 2]
        size = [radius, (z - floor_height) / 2, 0]
        _add_visual(spec, "cylinder", pos=center, size=size, rgba=_STEEL)


def _extend_belt(
    workcell: Workcell, spec: mujoco.MjSpec, belt_bounds: Float[np.ndarray, "2 3"]
) -> None:
    """Draw an extension of the belt under the whole row of neighbours."""
    lane = lane_of(workcell)
    axes = workcell.belt.axes
    ahead, behind = lane.counts
    low = belt_bounds[0] + [-behind * lane.pitch, _INSET, _INSET]
    high = belt_bounds[1] + [ahead * lane.pitch, -_INSET, -_INSET]
    _add_visual(
        spec,
        "box",
        name="belt_ends",
        pos=axes @ (low + high) / 2,
        xyaxes=axes.T[:2].ravel(),
        size=(high - low) / 2,
        rgba=spec.geom("belt").rgba,
    )


def _draw_tray(workcell: Workcell, spec: mujoco.MjSpec, floor_height: float) -> None:
    """Draw a leg under the tray, and a dark patch on its plate for each pocket."""
    tray = workcell.tray
    assert tray
    low, high = tray_bounds(workcell)
    _add_leg(spec, np.r_[(low + high)[:2] / 2, low[2]], floor_height, radius=0.012)
    patch = workcell.bottle._replace(radius=workcell.bottle.radius + tray.clearance, height=_INSET)
    for slot in tray.slots:
        geom = _add_visual(spec, "cylinder", size=[patch.radius, _INSET / 2, 0], rgba=_POCKET_COLOR)
        geom.pos = np.r_[slot[:2], high[2]]
        geom.quat = yaw_quaternion(pick_yaw(workcell))
        if any(patch.core):
            shape_as_prism(spec, geom, "pocket_patch_prism", patch)


def _style_mount(workcell: Workcell, spec: mujoco.MjSpec) -> None:
    """Colour the mount. A ceiling would hide the cell from above, so a small plate replaces it."""
    mount = spec.geom(f"obstacle_{len(workcell.obstacles) - 1}")
    mount.rgba = [1, 0.98, 0.94, 1] if workcell.robot.mount == "wall" else _STEEL
    if workcell.robot.mount == "ceiling":
        mount.group = HIDDEN_GROUP
        _add_visual(spec, "box", pos=[0, 0, 0.011], size=[0.14, 0.14, 0.01], rgba=_STEEL)
