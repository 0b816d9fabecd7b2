"""The socket in a MuJoCo scene: a heavy body on slide joints, with a wall of convex segments.

The segments are called staves, as in a barrel.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import mujoco
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from mjx_insert.cell.workcell import Socket, Workcell
from mjx_insert.geometry.kinematics import array_namespace
from mjx_insert.robot.description import Bottle
from mjx_insert.robot.tool import bottle_outline

if TYPE_CHECKING:
    import jax

FLOOR_GAP = 0.001
"""Distance from the seat down to the socket's floor, in metres."""
BELT_GAP = 0.011
"""Distance from the lowest seat down to the belt, in metres."""
SOCKET_COLOR = [0.2, 0.5, 0.72, 1]
"""Colour of every socket, as RGBA."""

_MASS = 1e9
"""Mass of the socket in kg, which is so large that no contact slows it."""

type Wall = Float[np.ndarray | jax.Array, "corners 2"]
"""The section of a socket's wall from `wall_profile`. Its corners `[1:-2]` are the lead-in."""


def wall_profile(
    socket: Socket, lead_in: Float[np.ndarray | jax.Array, "points 2"] | None = None
) -> Wall:
    """Return the section of the socket's wall, as radii and heights above the seat in metres.

    The corners run up the bore, over the lead-in and down the outside.

    Args:
        socket: The socket.
        lead_in: A profile in metres that replaces the socket's own. It may be a JAX array.
    """
    points = socket.lead_in if lead_in is None else lead_in
    bore = np.array([(socket.bore_radius, -FLOOR_GAP)])
    flare = points * np.array([1, -1]) + np.array([socket.bore_radius, socket.depth])
    outside = np.array([(socket.outer_radius, socket.depth), (socket.outer_radius, -FLOOR_GAP)])
    return array_namespace(points).concat([bore, flare, outside])


def stave_count(radius: float, clearance: float) -> int:
    """Return how many flat faces approximate a round bore to within 5% of its `clearance`.

    The number is a multiple of four, from 32 to 256.
    """
    needed = math.pi / math.acos(radius / (radius + 0.05 * clearance))
    return int(np.clip(4 * math.ceil(needed / 4), 32, 256))


def yaw_quaternion(angle: ArrayLike) -> Float[np.ndarray, "*batch 4"]:
    """Return the quaternion (w, x, y, z) of a rotation about z, for each angle in radians."""
    half = np.asarray(angle) / 2
    return np.stack([np.cos(half), 0 * half, 0 * half, np.sin(half)], axis=-1)


def geom_type(shape: str) -> mujoco.mjtGeom:
    """Return MuJoCo's type for a shape that is named as in MJCF, such as "box"."""
    return getattr(mujoco.mjtGeom, f"mjGEOM_{shape.upper()}")


def add_fixture(
    body: mujoco.MjsBody, name: str, shape: str, color: ArrayLike, **attributes: object
) -> mujoco.MjsGeom:
    """Add a geom that collides with the arm and the bottle but no other fixture, and return it."""
    return body.add_geom(
        name=name, type=geom_type(shape), rgba=color, contype=0, conaffinity=1, **attributes
    )


def shape_as_prism(spec: mujoco.MjSpec, geom: mujoco.MjsGeom, mesh: str, shape: Bottle) -> None:
    """Make a geom a prism with a non-round bottle's outline. Geoms can share a `mesh` name."""
    if spec.mesh(mesh) is None:
        ends = (-shape.height / 2, shape.height / 2)
        corners = np.unique([(x, y, z) for x, y in bottle_outline(shape) for z in ends], axis=0)
        spec.add_mesh(name=mesh, uservert=corners.ravel())
    geom.type = mujoco.mjtGeom.mjGEOM_MESH
    geom.meshname = mesh


def add_socket(workcell: Workcell, spec: mujoco.MjSpec) -> None:
    """Add the served socket, with three slide joints whose `qpos` is the seat's position in metres.

    A socket with a yaw, with neighbours or in a cell with a tray is a child of the body "carriage",
    which has the joints.
    """
    is_carried = bool(workcell.socket.yaw or workcell.belt.pitch or workcell.tray)
    carriage = _add_heavy_body(spec.worldbody, "carriage" if is_carried else "socket")
    carriage.pos = workcell.socket.position
    # A mocap body would not work, because contacts treat it as having zero velocity.
    for name, axis, start in zip("xyz", np.eye(3), carriage.pos, strict=True):
        slide = carriage.add_joint(name=f"socket_{name}", axis=axis, ref=start)
        slide.type = mujoco.mjtJoint.mjJNT_SLIDE
        slide.limited = mujoco.mjtLimited.mjLIMITED_FALSE
    socket = _add_heavy_body(carriage, "socket") if is_carried else carriage
    if workcell.socket.yaw:
        middle = float(np.mean(workcell.socket.yaw))
        socket.add_joint(name="socket_yaw", axis=[0, 0, 1], ref=middle)
        socket.quat = yaw_quaternion(middle)
    _add_wall(workcell, spec, socket)
    floor = add_fixture(socket, "socket_floor", "cylinder", SOCKET_COLOR)
    floor.pos = [0, 0, -(BELT_GAP + FLOOR_GAP) / 2]
    floor.size = [workcell.socket.outer_radius, (BELT_GAP - FLOOR_GAP) / 2, 0]
    socket.add_site(name="seat", size=[0.002] * 3, group=4)


def _add_wall(workcell: Workcell, spec: mujoco.MjSpec, socket: mujoco.MjsBody) -> None:
    """Add the socket's wall as staves that overlap, because a mesh collides as its convex hull.

    Each stave faces the centre of its corner's arc. The four on the axes span the straight sides.
    """
    core = np.array(workcell.bottle.core)
    profile = np.asarray(wall_profile(workcell.socket)) - [np.hypot(*core), 0]
    inner_radius = profile[0, 0]
    outer_radius = profile[-1, 0]
    count = stave_count(inner_radius, workcell.socket.clearance)
    mesh_of_width: dict[float, str] = {}
    for index in range(count):
        angle = 2 * math.pi * index / count
        quadrant = np.sign(np.round([math.cos(angle), math.sin(angle)], 9))
        half_width = outer_radius * math.tan(math.pi / count) + core @ (quadrant == 0)
        if half_width not in mesh_of_width:
            mesh = f"stave_{len(mesh_of_width)}" if mesh_of_width else "stave"
            corners = [(x, y, z) for x, z in profile for y in (-half_width, half_width)]
            spec.add_mesh(name=mesh, uservert=np.unique(corners, axis=0).ravel())
            mesh_of_width[half_width] = mesh
        stave = add_fixture(socket, f"socket_wall_{index}", "mesh", SOCKET_COLOR)
        stave.meshname = mesh_of_width[half_width]
        stave.pos = np.append(quadrant * core, 0)
        stave.quat = yaw_quaternion(angle)


def _add_heavy_body(parent: mujoco.MjsBody, name: str) -> mujoco.MjsBody:
    # Armature would not do for the mass: MuJoCo scales a contact's stiffness by the mass alone of a
    # body that only slides.
    body = parent.add_body(name=name, gravcomp=1, explicitinertial=True, mass=_MASS)
    body.ipos = [0, 0, 0]
    body.inertia = [_MASS] * 3
    return body
