"""The lead-ins that co-design chooses among, and the socket as a part to print."""

import jax
import jax.numpy as jnp
import numpy as np
import trimesh
from jaxtyping import Array, Float

from mjx_insert.cell.lead_in import with_lead_in
from mjx_insert.cell.schema import Cell
from mjx_insert.cell.socket import BELT_GAP, FLOOR_GAP, wall_profile
from mjx_insert.cell.workcell import Socket

FACES = 6
DEPTH_SHARE = 0.5  # of the socket: the rest stays a plain bore, to hold the bottle upright
LEAST_RISE = 1.0  # of a face, over its width: on a flatter lip, a bottle that misses would jam
SECTIONS = 360  # of the printed part: a bore of 40 mm is then round to a micrometre

Design = Float[Array, " FACES+1"]
"""Any real numbers. They share out the depth among chamfers of each width, and none."""


def deepest_lead_in(cell: Cell) -> float:
    """How far below the mouth a lead-in may reach, in mm."""
    return max(DEPTH_SHARE * cell.socket.depth_mm, cell.socket.chamfer_mm)


def first_design() -> Design:
    """Equal shares, which favour no shape."""
    return jnp.zeros(FACES + 1)


def designed_points(cell: Cell, design: Design) -> Float[Array, "FACES+1 2"]:
    """The lead-in of a design, as `lead_in_points` gives a cell's.

    Its depth is a sum of straight chamfers, from a narrow one to one as wide as the mouth. Such a
    sum always flares like a trumpet, and every trumpet with these corners is such a sum.
    """
    width = cell.socket.chamfer_mm
    outward = np.linspace(0, width, FACES + 1)
    chamfers = np.maximum(1 - outward[:, None] / outward[1:], 0)
    spare = deepest_lead_in(cell) - LEAST_RISE * width
    depth = (chamfers * spare * jax.nn.softmax(design)[:-1]).sum(1) + LEAST_RISE * (width - outward)
    return jnp.stack([outward, depth], 1)


def shaped_cell(cell: Cell, design: Design) -> Cell:
    """The cell with a design as its lead-in."""
    points = np.asarray(designed_points(cell, design), float).round(6)
    points[-1] = cell.socket.chamfer_mm, 0  # exactly, whatever float32 made of it
    return with_lead_in(cell, np.minimum(points, cell.socket.depth_mm))


def socket_mesh(socket: Socket) -> trimesh.Trimesh:
    """The socket with its floor, in metres, standing on the plane z = 0."""
    *wall, (outer, _) = wall_profile(socket)
    section = np.array([(0, -FLOOR_GAP), *wall, (outer, -BELT_GAP), (0, -BELT_GAP)])
    section = (1000 * (section + np.array([0, BELT_GAP]))).round(6)  # trimesh's tolerances suit mm
    distinct = np.r_[True, np.diff(section, axis=0).any(1)]
    return trimesh.creation.revolve(section[distinct][::-1], sections=SECTIONS).apply_scale(0.001)
