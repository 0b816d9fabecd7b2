"""The lead-ins that co-design chooses among, the socket's mesh, and where it touches a bottle."""

import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float
from trimesh import Trimesh

from mjx_insert.cell.scene import FRICTION
from mjx_insert.cell.socket import BELT_GAP, FLOOR_GAP, stave_count, wall_profile
from mjx_insert.cell.workcell import Workcell
from mjx_insert.codesign.cages import Cage
from mjx_insert.codesign.task import Design, Parameter, Part, Touches
from mjx_insert.codesign.tasks.bottle import between_rings
from mjx_insert.geometry.distances import pairwise_min

FACES = 6
LEAST_WALL = 0.002  # m of flat rim around the mouth, unless the cell's own socket has less
DEPTH_SHARE = 0.5  # of the socket: the rest stays a plain bore, to hold the bottle upright
MOUTH_SHARE = 0.6  # of that depth: a mouth as wide as it is deep could only be a chamfer
LEAST_RISE = 1.0  # of a face, over its width: on a flatter lip, a bottle that misses would jam
PARAMETERS = {
    "depth": Parameter(0, 1, 0.01),  # from a 45 degree chamfer to the deepest
    "flare": Parameter(0, 1, np.full(FACES - 1, 0.01)),  # of each corner, from the bore outward
}

_SPACING = np.linspace(0, 1, FACES + 1) ** 1.5  # closer near the bore, where most bottles land
_ROUNDING = 0.0002  # m of height
_DIRECTIONS = 8  # in which each of the bottle's corners is tested, after the first


def mouth(workcell: Workcell) -> float:
    """How far the mouth reaches outside the bore: as far as the wall and the depth allow."""
    socket = workcell.socket
    wall = socket.outer_radius - socket.bore_radius
    room = min(max(wall - LEAST_WALL, wall / 2), MOUTH_SHARE * DEPTH_SHARE * socket.depth, 0.05)
    return round(max(socket.chamfer, room), 9)


def lead_in(workcell: Workcell, design: Design) -> Float[Array, "FACES+1 2"]:
    """The corners of a design in metres, as `Socket.lead_in` has them.

    Its depth is a sum of straight chamfers, from a narrow one to one as wide as the mouth. Such a
    sum always flares like a trumpet. With no `flare`, it is the widest alone.
    """
    width, weights = mouth(workcell), jnp.append(design["flare"], 1 - design["flare"].mean())
    chamfers = np.maximum(1 - _SPACING[:, None] / _SPACING[1:], 0)
    spare = design["depth"] * (DEPTH_SHARE * workcell.socket.depth - LEAST_RISE * width)
    depth = spare * (chamfers * weights).sum(1) / weights.sum()
    return jnp.stack([width * _SPACING, depth + LEAST_RISE * width * (1 - _SPACING)], 1)


def chamfers(workcell: Workcell) -> dict[str, dict[str, ArrayLike]]:
    """Straight ones with the same mouth, from 45 degrees to the deepest."""
    ends = 1000 * np.array([LEAST_RISE * mouth(workcell), DEPTH_SHARE * workcell.socket.depth])
    return {
        f"Chamfer, {np.interp(depth, [0, 1], ends):.3g} mm deep": {
            "depth": depth,
            "flare": np.zeros(FACES - 1),
        }
        for depth in np.linspace(0, 1, 5)
    }


def socket_cages(workcell: Workcell, design: Design) -> dict[str, Cage]:
    """The socket is its own cage: a ring for each corner of its section. The seat is the origin."""
    *wall, outside = wall_profile(workcell.socket, lead_in(workcell, design))
    if workcell.socket.outer_radius - workcell.socket.bore_radius - mouth(workcell) < 1e-6:
        del wall[-1]  # the mouth leaves no rim
    section = jnp.stack([*wall, outside.at[1].set(-BELT_GAP)])[::-1]
    core, sides = np.array(workcell.bottle.core), _sides(workcell)
    # As `bottle_outline`, so that each side touches the outline from outside.
    angles = (np.arange(sides) + 0.5) * 2 * np.pi / sides
    outward = np.c_[np.cos(angles), np.sin(angles)]
    radii = (section[:, :1, None] - np.hypot(*core)) / np.cos(np.pi / sides)
    plan = (np.sign(outward) * core + radii * outward).reshape(-1, 2)
    centers = np.array([(0, 0, -BELT_GAP), (0, 0, -FLOOR_GAP)])
    vertices = jnp.concatenate([jnp.c_[plan, section[:, 1].repeat(sides)], centers])
    rings = np.arange(len(plan)).reshape(-1, sides)
    base = np.c_[np.roll(rings[0], -1), rings[0], np.full(sides, len(plan))]
    floor = np.c_[rings[-1], np.roll(rings[-1], -1), np.full(sides, len(plan) + 1)]
    return {"socket": Cage(vertices, np.concatenate([between_rings(rings), base, floor]))}


def socket_part(workcell: Workcell, cage: Cage) -> Part:
    """For C MuJoCo its wall is a ring of wedges. No trial reaches its floor."""
    mesh = Trimesh(cage.vertices, cage.triangles, process=False)
    staves = np.arange(len(mesh.vertices) - 2).reshape(-1, _sides(workcell)).T
    pieces = np.c_[staves, np.roll(staves, -1, 0)]
    return Part("socket", mesh, "socket", "socket", friction=FRICTION, patches=0, pieces=pieces)


def rim_on_wall(
    workcell: Workcell,
    vertices: Mapping[str, Array],
    poses: Mapping[str, Array],
    _scales: Mapping[str, Array],
) -> Touches:
    """The farthest point of an upright bottle's base in each direction, against the section."""
    core, sides = np.array(workcell.bottle.core), _sides(workcell)
    # The first side of each ring after the last faces along x. The section rises from the floor.
    section = vertices["socket"][:-2:sides][:0:-1, ::2] - np.array([core[0], 0])
    section += np.array([0, 1]) * poses["socket"][2, 3]
    quadrant = np.arange(4).repeat(_DIRECTIONS + 1)
    angles = (quadrant + np.tile(np.linspace(0, 1, _DIRECTIONS + 1), 4)) * np.pi / 2
    outward = np.c_[np.cos(angles), np.sin(angles)]
    corners = core * np.array([(1, 1), (-1, 1), (-1, -1), (1, -1)])[quadrant]
    turn, place = poses["bottle"][:2, :2], poses["bottle"][:, 3]
    rim = place[:2] + (corners[:, None] * turn).sum(-1) + workcell.bottle.corner * outward
    radius = ((rim - corners) * outward).sum(-1, keepdims=True)
    edges = jnp.diff(section, axis=0)
    inward, up = (edges[:, ::-1] / jnp.linalg.norm(edges, axis=1, keepdims=True)).T
    # The section is convex, so the way out is through the face of least depth.
    depths = inward * (radius - section[:-1, 0]) + up * (section[:-1, 1] - place[2])
    # A normal that jumped at each corner would hide from the gradient that it is good to pass it.
    passed = jax.nn.sigmoid((place[2] - section[1 : FACES + 1, 1]) / _ROUNDING)
    slants = jnp.arctan2(up, inward)[: FACES + 1]
    slant = (jnp.diff(slants) * passed).sum()
    normal = jnp.c_[-jnp.cos(slant) * outward, jnp.full(len(rim), jnp.sin(slant))]
    position = jnp.c_[rim, jnp.full(len(rim), place[2])]
    return Touches(pairwise_min(depths), normal, position, [("bottle", "socket")] * len(rim))


def _sides(workcell: Workcell) -> int:
    socket = workcell.socket
    return stave_count(socket.bore_radius - math.hypot(*workcell.bottle.core), socket.clearance)
