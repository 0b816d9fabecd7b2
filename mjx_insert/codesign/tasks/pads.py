"""The shape of a gripper's two pads, and where they touch a bottle.

Each has a groove along the bottle's axis: a floor between two flanks. With its floor clear of the
bottle, that is a V-groove. The jaws close along y, across the bottle's shorter side.
"""

from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from trimesh import Trimesh

from mjx_insert.codesign.cages import Cage
from mjx_insert.codesign.task import Design, Parameter, Part, Touches
from mjx_insert.codesign.tasks.bottle import between_rings
from mjx_insert.robot.description import Bottle

LEAST_WALL = 0.004  # m, behind the groove's floor and beside its flanks
SPARE, GAP = 0.3, 0.05  # in half widths: beside the bottle, and from a closed pad to the middle
SIDES = {"left": 1, "right": -1}  # of each jaw's y
PARAMETERS = {
    "flank_deg": Parameter(4, 65, 30.0),  # from the pad's back
    "floor_slope": Parameter(0, 0.2, 0.01),  # a share of that angle
    "floor_gap": Parameter(-0.08, 0.03, 0.025),  # from a bottle on the flanks, in half widths
}
GROOVES = {f"V-groove of {angle}°": {"flank_deg": 90 - angle / 2} for angle in range(50, 180, 10)}

_RING = 14  # corners of a pad's section, anticlockwise from the middle of the floor
_FACES = np.array([(0, 1), (1, 2), (13, 0), (12, 13)])
_COLUMNS = np.array([(0, 1, 6, 7), (1, 2, 5, 6), (2, 3, 4, 5)])  # convex, from a face to the back
_COLUMNS = np.concatenate([_COLUMNS, -_COLUMNS[:, ::-1] % _RING])
_LEVELS = 3  # so that in C MuJoCo each end of a groove has pieces of its own


def half_width(bottle: Bottle) -> float:
    """Across the jaws, in metres."""
    return bottle.core[1] + bottle.corner


def pad_height(bottle: Bottle) -> float:
    """Along the bottle, in metres."""
    return bottle.height / 3


def pad_cages(bottle: Bottle, stroke: float, design: Design) -> dict[str, Cage]:
    """Each pad is its own cage, `stroke` metres short of the centred bottle."""
    middle, foot, edge = _groove(bottle, design)
    lip, back = edge + np.array([LEAST_WALL, 0]), middle[1] + LEAST_WALL
    behind = [corner.at[1].set(back) for corner in (lip, edge, foot, middle)]
    half = jnp.stack([middle, foot, edge, lip, *behind]) + np.array([0, stroke])
    ring = jnp.concatenate([half, half[-2:0:-1] * np.array([-1, 1])])
    heights = np.linspace(-0.5, 0.5, _LEVELS) * pad_height(bottle)
    vertices = jnp.c_[jnp.tile(ring, (_LEVELS, 1)), heights.repeat(_RING)]
    rings = np.arange(len(vertices)).reshape(_LEVELS, _RING)
    cap = _COLUMNS[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
    triangles = np.concatenate([between_rings(rings), cap[:, ::-1], rings[-1][cap]])
    return {name: Cage(vertices * np.array([x, x, 1]), triangles) for name, x in SIDES.items()}


def pad_part(name: str, cage: Cage, friction: float) -> Part:
    """The pad of the jaw with this name."""
    mesh = Trimesh(cage.vertices, cage.triangles, process=False)
    columns = np.arange(len(mesh.vertices)).reshape(_LEVELS, _RING)[:, _COLUMNS]
    pieces = np.concatenate([columns[:-1], columns[1:]], -1).reshape(-1, 8)
    return Part(f"{name}_pad", mesh, name, name, friction=friction, patches=0, pieces=pieces)


def pads_on_bottle(
    bottle: Bottle,
    vertices: Mapping[str, Array],
    poses: Mapping[str, Array],
    scales: Mapping[str, Array],
) -> Touches:
    """Both ends of each face, against the bottle's corner on that side: a line and a cylinder."""
    turn, place, scale = poses["bottle"][:, :3], poses["bottle"][:, 3], scales["bottle"]
    ends = np.concatenate([_FACES, _FACES + _RING * (_LEVELS - 1)])
    lines = jnp.concatenate([vertices[f"{name}_pad"][ends] + poses[name][:, 3] for name in SIDES])
    signs = np.kron([[side] for side in SIDES.values()], [(1, 1), (1, 1), (-1, 1), (-1, 1)] * 2)
    centers = place + scale * ((signs * bottle.core)[:, None] * turn[:, :2]).sum(-1)
    axis, along, apart = turn[:, 2], lines[:, 1] - lines[:, 0], centers - lines[:, 0]
    normal = jnp.cross(along, axis)
    normal /= jnp.linalg.norm(normal, axis=1, keepdims=True)
    across = jnp.cross(axis, normal)
    share = (apart * across).sum(1) / (along * across).sum(1)
    depth = scale * bottle.corner - (apart * normal).sum(1)
    bodies = [("bottle", name) for name in SIDES for _ in ends]
    return Touches(depth, normal, lines[:, 0] + share[:, None] * along, bodies)


def _groove(bottle: Bottle, design: Design) -> Float[Array, "3 2"]:
    """The floor's middle, and a flank's foot and edge, when the flanks hold the centred bottle."""
    flank, width = jnp.radians(design["flank_deg"]), half_width(bottle)
    angles = jnp.stack([design["floor_slope"] * flank, flank])
    # The tangents to the bottle's corner are the lines y = height - slope * x.
    slope = jnp.tan(angles)
    height = slope * bottle.core[0] + bottle.core[1] + bottle.corner / jnp.cos(angles)
    widest = bottle.core[0] + bottle.corner + SPARE * width
    edge = jnp.minimum((height[1] - GAP * width) / slope[1], widest)
    foot = (height[1] - height[0] - design["floor_gap"] * width) / (slope[1] - slope[0])
    x = jnp.stack([jnp.clip(foot, 0.01 * edge, 0.95 * edge), edge])
    y = height[1] - slope[1] * x
    return jnp.c_[jnp.append(0, x), jnp.append(y[0] + slope[0] * x[0], y)]
