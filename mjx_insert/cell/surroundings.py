"""The parts of a scene that are for the eye alone."""

import itertools

import mujoco
import numpy as np

_DECORATION = {"contype": 0, "conaffinity": 0}


def add_surroundings(spec: mujoco.MjSpec, belt_axes: np.ndarray, belt_bounds: np.ndarray) -> None:
    """Adds a sky, a light, a floor, and legs under the belt and the robot."""
    low, high = belt_bounds
    ground = min(0.0, low[2] - 0.05)
    sky = spec.add_texture(rgb1=[1, 1, 1], rgb2=[0.85, 0.88, 0.92], width=32, height=32)
    sky.type, sky.builtin = mujoco.mjtTexture.mjTEXTURE_SKYBOX, mujoco.mjtBuiltin.mjBUILTIN_GRADIENT
    spec.visual.headlight.ambient = [0.4] * 3
    spec.visual.headlight.diffuse = [0.45] * 3
    spec.stat.extent = 1.0
    spec.stat.center = belt_axes @ (low + high) / 4 + [0, 0, 0.2]
    world = spec.worldbody
    sun = mujoco.mjtLightType.mjLIGHT_DIRECTIONAL
    world.add_light(type=sun, pos=[0, 0, 3], dir=[0, 0, -1], diffuse=[0.5] * 3, castshadow=False)
    floor = world.add_geom(name="ground", type=mujoco.mjtGeom.mjGEOM_PLANE, **_DECORATION)
    floor.pos, floor.size, floor.rgba = [0, 0, ground], [0, 0, 1], [0.9, 0.91, 0.93, 1]
    corners = itertools.product(*zip(low[:2] + 0.02, high[:2] - 0.02, strict=True))
    legs = [(x, y, low[2], 0.012) for x, y in corners]
    for x, y, top, radius in [*legs, (0, 0, 0.0, 0.08)]:
        if top > ground:
            leg = world.add_geom(type=mujoco.mjtGeom.mjGEOM_CYLINDER, **_DECORATION)
            leg.pos = belt_axes @ [x, y, (top + ground) / 2]
            leg.size, leg.rgba = [radius, (top - ground) / 2, 0], [0.7, 0.72, 0.75, 1]
