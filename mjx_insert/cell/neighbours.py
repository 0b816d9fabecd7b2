"""The sockets ahead of the served one and behind it: where they can stand, and their MuJoCo bodies.

All those ahead hold a bottle. Those behind are empty.
"""

import functools
import math
from typing import Any, NamedTuple

import mujoco
import numpy as np
from jaxtyping import Bool, Float

from mjx_insert.cell.episodes import corner_episodes, yaw_range
from mjx_insert.cell.randomization import between
from mjx_insert.cell.socket import (
    BELT_GAP,
    FLOOR_GAP,
    SOCKET_COLOR,
    about_z,
    add_fixture,
    shape_as_prism,
)
from mjx_insert.cell.workcell import Workcell
from mjx_insert.geometry.distances import smooth_norm
from mjx_insert.geometry.kinematics import forward_kinematics, tip_state
from mjx_insert.robot.description import Bottle
from mjx_insert.robot.tool import GRIPPER_RADIUS

OVERSHOOT = 0.2  # m along the belt beyond home and beyond the seat, which the row also covers
MIN_COUNT = 2  # on each side
# The gripper's face lies on its bottle's top, and a seated bottle may be 1.1 mm low and tilted.
RELEASED_HEADROOM = 0.002  # m

_BOTTLE_COLOR = [0.93, 0.6, 0.16, 1]
_PARKED = np.array([0.0, 0.0, -10.0])  # m from the seat
# Bits of a geom's `conaffinity`. The compiler would discard a geom that has none.
_ARM = 1
_JAWS = 2
_NOTHING = 4


class Neighbours(NamedTuple):
    """The sockets around the served one, in the cell frame and in any order."""

    offset: Float[np.ndarray, "sockets 3"]
    """From the served seat to each one's seat, in metres."""
    yaw: Float[np.ndarray, " sockets"]
    """Each one's turn about the vertical, in radians."""
    filled: Bool[np.ndarray, " sockets"]
    """Whether each one holds a bottle."""


class Lane(NamedTuple):
    """Where a neighbour's seat can be. It is also at least `pitch` from the served seat."""

    pitch: float
    """The lowest pitch, in metres."""
    ahead: float
    """How far the lane matters downstream of the served seat, in metres."""
    behind: float
    """How far it matters upstream, in metres."""
    middle: float
    """The coordinate of its centre line across the belt, in metres."""
    half_width: float
    """How far a seat can be from that line, in metres."""
    top: float
    """The height of the highest seat, in metres."""

    @property
    def counts(self) -> tuple[int, int]:
        """How many sockets fill the lane at the lowest pitch, ahead and behind."""
        ahead = max(math.ceil(self.ahead / self.pitch), MIN_COUNT)
        behind = max(math.ceil(self.behind / self.pitch), MIN_COUNT)
        return ahead, behind


class Disc(NamedTuple):
    """The lower face of one of the tool's cylinders, in metres."""

    radius: float
    rise: float
    """Its height above the tip."""


class Gap(NamedTuple):
    """How far a disc is from one kind of neighbouring solid, in metres. Either keeps it clear."""

    sideways: Float[Any, "*batch"]
    above: Float[Any, "*batch"]


@functools.lru_cache(maxsize=4)
def lane_of(workcell: Workcell) -> Lane:
    """Return the lane of a cell with neighbours. It reaches past home at every time of a cycle."""
    assert workcell.belt.pitch
    socket = workcell.socket
    along, across, _ = workcell.belt.axes.T
    chain = workcell.arm.chain
    home = tip_state(chain, forward_kinematics(chain, workcell.home), 0 * workcell.home).position
    corners = corner_episodes(workcell)
    to_home = (home - np.r_[corners.target_pos, corners.target_at(workcell.cycle_time)]) @ along
    return Lane(
        pitch=workcell.belt.pitch[0],
        ahead=float(max(to_home.max(), 0)) + OVERSHOOT,
        behind=float(max(-to_home.min(), 0)) + OVERSHOOT,
        middle=float(socket.position @ across),
        half_width=float(socket.spread @ abs(across)),
        top=float(socket.position[2] + socket.spread[2]),
    )


def tool_discs(workcell: Workcell) -> dict[str, Disc]:
    """Return the discs of the held bottle, of a cycle's jaws and of the gripper, by those names."""
    bottle = workcell.bottle
    discs = {"bottle": Disc(bottle.radius, 0.0)}
    if workcell.cycle:
        radius, reach = jaw_size(workcell)
        discs["jaws"] = Disc(radius, bottle.height - reach)
    if workcell.gripper.length > bottle.height:
        discs["gripper"] = Disc(GRIPPER_RADIUS, bottle.height)
    return discs


def lane_gaps(
    workcell: Workcell,
    disc: Disc,
    offset: Float[Any, "*batch 3"],
    axis: Float[Any, "*batch 3"],
    seat: Float[Any, "*batch 3"],
    pitch: float | None = None,
) -> tuple[Gap, Gap]:
    """Return a disc's gaps to every bottle and to every socket that the lane could hold.

    That is at any distance from the lowest pitch up, and at any yaw. `offset` runs from the served
    `seat` to the tip, and `axis` from the flange to the tip. The arrays are NumPy's or JAX's.
    A `pitch` of zero counts the served socket as filled.
    """
    lane = lane_of(workcell)
    pitch = lane.pitch if pitch is None else pitch
    xp = offset.__array_namespace__()
    direction, sideways, _ = workcell.belt.axes.T
    center = offset - disc.rise * axis
    along = (center * direction).sum(-1)
    across = (center * sideways).sum(-1)
    middle = lane.middle - (seat * sideways).sum(-1)
    edges = middle - lane.half_width, middle + lane.half_width
    inside_pitch = pitch - smooth_norm(center[..., :2])

    def distance(downstream: Any) -> Any:
        """Return a lower bound of the distance to the seats on one side of the served one."""
        squares = []
        for edge in edges:
            start = xp.sqrt(xp.maximum(pitch**2 - edge**2, 1e-12))
            beside = xp.maximum(abs(across - edge / 2) - abs(edge / 2), 0)
            squares.append(xp.maximum(start - downstream, 0) ** 2 + beside**2)
        return xp.maximum(xp.sqrt(xp.minimum(*squares) + 1e-12), inside_pitch) - disc.radius

    # In this form two discs of one radius share no product, so the kernel serves other radii too.
    drop = disc.radius * (smooth_norm(axis[..., :2]) + disc.rise / disc.radius * axis[..., 2])
    lowest = seat[..., 2] + offset[..., 2] - drop - lane.top
    bottle = workcell.bottle
    socket = workcell.socket
    return (
        Gap(distance(along) - bottle.radius, lowest - bottle.height + FLOOR_GAP),
        Gap(distance(abs(along)) - socket.outer_radius, lowest - socket.depth),
    )


def neighbour_draw_shape(workcell: Workcell) -> tuple[int, int]:
    """Return the shape of the numbers that `make_neighbours` takes."""
    return sum(lane_of(workcell).counts), 5


def make_neighbours(
    workcell: Workcell, seat: Float[np.ndarray, "3"], draws: Float[np.ndarray, "sockets 5"]
) -> Neighbours:
    """Return the row around a seat for numbers from -1 to 1, first those ahead and nearest first.

    Each socket draws a place in the pick-up zone, of which the part across the belt counts, a yaw
    and its gap.
    """
    assert workcell.belt.pitch
    direction = workcell.belt.axes[:, 0]
    ahead = lane_of(workcell).counts[0]
    filled = np.arange(len(draws)) < ahead
    aside = workcell.socket.position + draws[:, :3] * workcell.socket.spread - seat
    aside -= np.outer(aside @ direction, direction)
    across = np.r_[0, aside @ workcell.belt.axes[:, 1]]
    gaps = between(workcell.belt.pitch, draws[:, 4])
    along = np.zeros(len(across))  # the served socket comes first in this and in `across`
    for index, gap in enumerate(gaps, start=1):
        side = 1 if filled[index - 1] else -1
        needed = np.sqrt(np.maximum(gap**2 - (across[index] - across[:index]) ** 2, 0))
        along[index] = side * (side * along[:index] + needed).max()
    yaw = between(yaw_range(workcell), draws[:, 3]) if workcell.socket.yaw else 0 * gaps
    return Neighbours(aside + np.outer(along[1:], direction), yaw, filled)


def closest_neighbours(workcell: Workcell) -> Neighbours:
    """Return the straight row at the lowest pitch, with each socket at the middle yaw."""
    draws = np.zeros(neighbour_draw_shape(workcell))
    draws[:, 4] = -1
    return make_neighbours(workcell, workcell.socket.position, draws)


def add_neighbours(workcell: Workcell, spec: mujoco.MjSpec) -> None:
    """Add `closest_neighbours` to a scene's carriage, and a cycle's released bottle.

    Each socket is one convex solid, and its bottle stands on its floor. The released bottle is
    absent until `fill_socket`.
    """
    socket = workcell.socket
    bottle = workcell.bottle
    row = spec.body("carriage").add_body(name="neighbours")
    puck = bottle._replace(radius=socket.outer_radius, height=socket.depth + BELT_GAP)
    for index, (offset, yaw, filled) in enumerate(zip(*closest_neighbours(workcell), strict=True)):
        body = row.add_body(name=f"neighbour_{index}", pos=offset, quat=about_z(yaw))
        solid = _add_prism(spec, body, "socket", puck, -BELT_GAP, SOCKET_COLOR)
        solid.conaffinity = _ARM | _JAWS
        standing = _add_prism(spec, body, "bottle", bottle, -FLOOR_GAP, _BOTTLE_COLOR)
        standing.conaffinity = _ARM | _JAWS if filled else _NOTHING
        standing.rgba[3] = filled
    if workcell.cycle:
        _add_released(workcell, spec, row)


def place_neighbours(model: mujoco.MjModel, neighbours: Neighbours) -> None:
    """Move a scene's neighbours, in place. They then ride with the served socket.

    If there are more than the model has bodies for, the nearest are taken. Spare bodies are parked.
    """
    row = model.body("neighbours").id
    bodies = np.flatnonzero((model.body_parentid == row) & (model.body_geomnum == 2))
    chosen = np.argsort(np.linalg.norm(neighbours.offset, axis=1), kind="stable")[: len(bodies)]
    used = bodies[: len(chosen)]
    model.body_pos[bodies] = _PARKED
    model.body_pos[used] = neighbours.offset[chosen]
    model.body_quat[used] = about_z(neighbours.yaw[chosen])
    bottles = model.body_geomadr[used] + 1
    model.geom_conaffinity[bottles] = np.where(neighbours.filled[chosen], _ARM | _JAWS, _NOTHING)
    model.geom_rgba[bottles, 3] = neighbours.filled[chosen]
    model.body_conaffinity[bodies] = _ARM | _JAWS


def fill_socket(model: mujoco.MjModel, yaw: float | None, filled: bool = True) -> None:
    """Stand the released bottle in the served socket of a cycle's scene, or remove it, in place."""
    body = model.body("released")
    geom = model.geom("released_bottle")
    body.quat = about_z(yaw or 0.0)
    geom.conaffinity = _ARM if filled else _NOTHING
    geom.rgba[3] = filled
    model.body_conaffinity[body.id] = geom.conaffinity[0]


def jaw_size(workcell: Workcell) -> tuple[float, float]:
    """Return the radius of the open jaws, and how far they reach below the bottle's top, in metres.

    That is the cylinder which `cycle.jaw_clearance_mm` and `cycle.retreat_mm` imply.
    """
    assert workcell.cycle
    radius = workcell.bottle.radius + workcell.cycle.jaw_clearance
    return radius, min(workcell.cycle.retreat, workcell.bottle.height)


def add_jaws(workcell: Workcell, spec: mujoco.MjSpec) -> None:
    """Add a cycle's jaws, which meet the neighbours and the obstacles that the scene has.

    The rule of the retreat covers the served socket and its bottle.
    """
    for index in range(len(workcell.obstacles)):
        spec.geom(f"obstacle_{index}").conaffinity = _ARM | _JAWS
    radius, reach = jaw_size(workcell)
    jaws = spec.body("gripper").add_geom(name="jaws", type=mujoco.mjtGeom.mjGEOM_CYLINDER)
    jaws.size = [radius, reach / 2, 0]
    jaws.pos = [0, 0, workcell.gripper.length - workcell.bottle.height + reach / 2]
    jaws.contype = _JAWS
    jaws.conaffinity = 0
    jaws.group = 3  # which MuJoCo does not draw unless asked


def _add_released(workcell: Workcell, spec: mujoco.MjSpec, row: mujoco.MjsBody) -> None:
    body = row.add_body(name="released")
    shape = workcell.bottle._replace(height=workcell.bottle.height - RELEASED_HEADROOM)
    geom = _add_prism(spec, body, "bottle", shape, 0, _BOTTLE_COLOR)
    geom.conaffinity = _NOTHING
    geom.rgba[3] = 0
    for name in _gripping_bodies(workcell):
        spec.add_exclude(bodyname1=name, bodyname2="released")


def _gripping_bodies(workcell: Workcell) -> set[str]:
    """Return the bodies whose shapes reach into the held bottle, such as a robot file's fingers."""
    model = workcell.arm.model
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    bottle = model.geom("bottle").id
    weld = model.body_weldid[model.geom_bodyid]
    tool = np.flatnonzero((weld == weld[bottle]) & (model.geom_contype > 0))
    return {
        model.body(model.geom_bodyid[geom]).name
        for geom in tool[tool != bottle]
        if mujoco.mj_geomDistance(model, data, geom, bottle, 1, None) < -RELEASED_HEADROOM / 4
    }


def _add_prism(
    spec: mujoco.MjSpec, body: mujoco.MjsBody, part: str, shape: Bottle, base: float, color: list
) -> mujoco.MjsGeom:
    """Add a massless upright solid with a bottle's kind of outline, from the height `base` up."""
    geom = add_fixture(body, f"{body.name}_{part}", "cylinder", color, density=0)
    geom.pos = [0, 0, base + shape.height / 2]
    geom.size = [shape.radius, shape.height / 2, 0]
    if any(shape.core):
        name = f"{body.name.partition('_')[0]}_{part}_prism"
        shape_as_prism(spec, geom, name, shape)
    return geom
