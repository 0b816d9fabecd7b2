"""The neighbouring sockets in a MuJoCo scene, with their bottles, and the jaws that may hit them.

All the sockets ahead of the served one hold a bottle, and those behind it are empty. `cell.lane`
says where they can stand.
"""

from typing import NamedTuple

import mujoco
import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from mjx_insert.cell.episodes import yaw_range
from mjx_insert.cell.lane import jaw_size, lane_of
from mjx_insert.cell.randomization import between
from mjx_insert.cell.scene.socket import (
    BELT_GAP,
    FLOOR_GAP,
    SOCKET_COLOR,
    add_fixture,
    shape_as_prism,
    yaw_quaternion,
)
from mjx_insert.cell.workcell import Workcell
from mjx_insert.robot.description import Bottle
from mjx_insert.robot.geoms import HIDDEN_GROUP
from mjx_insert.robot.poses import posed_data
from mjx_insert.robot.tool import BOTTLE_COLOR, geoms_beside_bottle

RELEASED_HEADROOM = 0.002
"""Height by which the released bottle's geom is shortened, in metres.

The gripper's face lies on its bottle's top, and a seated bottle may be 1.1 mm low and tilted.
"""

PARKED = np.array([0.0, 0.0, -10.0])
"""A position far below the scene, in metres, at which an unused socket touches nothing."""

# The columns of a neighbour's samples.
_POSITION = slice(0, 3)
_YAW = 3
_GAP = 4
_SAMPLES_PER_SOCKET = 5

MEETS_ARM = 1
"""The bit of a geom's `conaffinity` that makes it collide with the arm and the held bottle."""
MEETS_JAWS = 2
"""The bit of a geom's `conaffinity` that makes it collide with the jaws."""
MEETS_NOTHING = 4
"""The `conaffinity` of a geom that is absent for now. The compiler would discard one with none."""


class Neighbours(NamedTuple):
    """The sockets around the served one, in the cell frame and in any order."""

    offset: Float[np.ndarray, "sockets 3"]
    """Vector from the served seat to each socket's seat, in metres."""
    yaw: Float[np.ndarray, " sockets"]
    """Yaw of each socket, in radians."""
    filled: Bool[np.ndarray, " sockets"]
    """Whether each socket holds a bottle."""


def neighbour_sample_shape(workcell: Workcell) -> tuple[int, int]:
    """Return the shape of the samples that `make_neighbours` takes."""
    return sum(lane_of(workcell).counts), _SAMPLES_PER_SOCKET


def make_neighbours(
    workcell: Workcell, seat: Float[np.ndarray, "3"], samples: Float[np.ndarray, "sockets 5"]
) -> Neighbours:
    """Return the sockets around a seat: first those downstream, then those upstream.

    Each of the two groups is ordered from nearest to farthest.

    Args:
        workcell: A cell with neighbours.
        seat: The position of the served seat, in metres.
        samples: Numbers from -1 to 1. Each socket has three for its position in the pick-up zone
            (the component along the belt is ignored), one for its yaw and one for its pitch.
    """
    assert workcell.belt.pitch
    socket = workcell.socket
    direction, sideways, _ = workcell.belt.axes.T
    count_ahead, _ = lane_of(workcell).counts
    is_ahead = np.arange(len(samples)) < count_ahead
    lateral = socket.position + samples[:, _POSITION] * socket.spread - seat
    lateral -= np.outer(lateral @ direction, direction)
    gaps = between(workcell.belt.pitch, samples[:, _GAP])

    # The served socket comes first here. Each of the others keeps its gap from all before it.
    across = np.r_[0, lateral @ sideways]
    along = np.zeros(len(across))
    for index, gap in enumerate(gaps, start=1):
        side = 1 if is_ahead[index - 1] else -1
        needed = np.sqrt(np.maximum(gap**2 - (across[index] - across[:index]) ** 2, 0))
        along[index] = side * (side * along[:index] + needed).max()
    yaw = between(yaw_range(workcell), samples[:, _YAW]) if socket.yaw else np.zeros(len(samples))
    return Neighbours(lateral + np.outer(along[1:], direction), yaw, filled=is_ahead)


def closest_neighbours(workcell: Workcell) -> Neighbours:
    """Return the neighbours in a straight row at the minimum pitch, each at the middle yaw."""
    samples = np.zeros(neighbour_sample_shape(workcell))
    samples[:, _GAP] = -1
    return make_neighbours(workcell, workcell.socket.position, samples)


def has_released_bottle(workcell: Workcell) -> bool:
    """Return whether a cell's scene keeps the released bottle in its socket, for `fill_socket`."""
    return bool(workcell.cycle and (workcell.belt.pitch or workcell.tray))


def add_neighbours(workcell: Workcell, spec: mujoco.MjSpec) -> None:
    """Add a belt's `closest_neighbours` to a scene's carriage, and a cycle's released bottle.

    The released bottle is absent until `fill_socket` is called.
    """
    row = spec.body("carriage").add_body(name="neighbours")
    if workcell.belt.pitch:
        _add_sockets(workcell, spec, row)
    if has_released_bottle(workcell):
        _add_released_bottle(workcell, spec, row)


def _add_sockets(workcell: Workcell, spec: mujoco.MjSpec, row: mujoco.MjsBody) -> None:
    """Add each neighbouring socket as one convex solid, with a bottle that stands on its floor."""
    socket = workcell.socket
    bottle = workcell.bottle
    puck = bottle._replace(radius=socket.outer_radius, height=socket.depth + BELT_GAP)
    for index, (offset, yaw, filled) in enumerate(zip(*closest_neighbours(workcell), strict=True)):
        body = row.add_body(name=f"neighbour_{index}", pos=offset, quat=yaw_quaternion(yaw))
        socket_geom = add_prism(spec, body, "socket", puck, -BELT_GAP, SOCKET_COLOR)
        socket_geom.conaffinity = MEETS_ARM | MEETS_JAWS
        bottle_geom = add_prism(spec, body, "bottle", bottle, -FLOOR_GAP, BOTTLE_COLOR)
        bottle_geom.conaffinity = MEETS_ARM | MEETS_JAWS if filled else MEETS_NOTHING
        bottle_geom.rgba[3] = filled


def place_neighbours(model: mujoco.MjModel, neighbours: Neighbours) -> None:
    """Move a scene's neighbours, in place. They then ride with the served socket.

    If the model has too few bodies, the nearest neighbours are used. Spare bodies go to `PARKED`.
    """
    row = model.body("neighbours").id
    # A neighbour has a socket's geom and then a bottle's. The released bottle has only one.
    bodies = np.flatnonzero((model.body_parentid == row) & (model.body_geomnum == 2))
    nearest = np.argsort(np.linalg.norm(neighbours.offset, axis=1), kind="stable")[: len(bodies)]
    used = bodies[: len(nearest)]
    model.body_pos[bodies] = PARKED
    model.body_pos[used] = neighbours.offset[nearest]
    model.body_quat[used] = yaw_quaternion(neighbours.yaw[nearest])
    bottles = model.body_geomadr[used] + 1
    model.geom_conaffinity[bottles] = np.where(
        neighbours.filled[nearest], MEETS_ARM | MEETS_JAWS, MEETS_NOTHING
    )
    model.geom_rgba[bottles, 3] = neighbours.filled[nearest]
    model.body_conaffinity[bodies] = MEETS_ARM | MEETS_JAWS


def fill_socket(model: mujoco.MjModel, yaw: float | None, filled: bool = True) -> None:
    """Put the released bottle in the served socket at `yaw` radians, or remove it if not `filled`.

    This changes `model`, the scene of a cell that `has_released_bottle`, in place.
    """
    body = model.body("released")
    geom = model.geom("released_bottle")
    body.quat = yaw_quaternion(yaw or 0.0)
    geom.conaffinity = MEETS_ARM if filled else MEETS_NOTHING
    geom.rgba[3] = filled
    model.body_conaffinity[body.id] = geom.conaffinity[0]


def add_jaws(workcell: Workcell, spec: mujoco.MjSpec) -> None:
    """Add a cycle's jaws, which collide with any neighbours, tray and obstacles.

    The jaws pass through the served socket, its bottle and the next bottle. Scoring checks those
    clearances instead, from the empty tool's path.
    """
    for index in range(len(workcell.obstacles)):
        spec.geom(f"obstacle_{index}").conaffinity = MEETS_ARM | MEETS_JAWS
    radius, reach = jaw_size(workcell)
    spec.body("gripper").add_geom(
        name="jaws",
        type=mujoco.mjtGeom.mjGEOM_CYLINDER,
        size=[radius, reach / 2, 0],
        pos=[0, 0, workcell.gripper.length - workcell.bottle.height + reach / 2],
        contype=MEETS_JAWS,
        conaffinity=0,
        group=HIDDEN_GROUP,
    )


def _add_released_bottle(workcell: Workcell, spec: mujoco.MjSpec, row: mujoco.MjsBody) -> None:
    """Add the bottle that stays in the served socket, as invisible and without collisions."""
    body = row.add_body(name="released")
    shape = workcell.bottle._replace(height=workcell.bottle.height - RELEASED_HEADROOM)
    geom = add_prism(spec, body, "bottle", shape, 0, BOTTLE_COLOR)
    geom.conaffinity = MEETS_NOTHING
    geom.rgba[3] = 0
    exclude_fingers(workcell, spec, body)


def exclude_fingers(workcell: Workcell, spec: mujoco.MjSpec, bottle: mujoco.MjsBody) -> None:
    """Let any fingers of the robot's file pass through a standing bottle, as if they were open."""
    for name in _gripping_bodies(workcell.arm.model):
        spec.add_exclude(bodyname1=name, bodyname2=bottle.name)


def _gripping_bodies(model: mujoco.MjModel) -> set[str]:
    """Return the bodies whose geoms reach into the held bottle, such as a robot file's fingers."""
    data = posed_data(model, model.qpos0)
    bottle = model.geom("bottle").id
    return {
        model.body(model.geom_bodyid[geom]).name
        for geom in geoms_beside_bottle(model)
        if mujoco.mj_geomDistance(model, data, geom, bottle, 1, None) < -RELEASED_HEADROOM / 4
    }


def add_prism(
    spec: mujoco.MjSpec,
    body: mujoco.MjsBody,
    part: str,
    shape: Bottle,
    base: float,
    color: ArrayLike,
) -> mujoco.MjsGeom:
    """Add a massless upright prism of this `shape` to `body`, from z = `base` metres upwards."""
    geom = add_fixture(body, f"{body.name}_{part}", "cylinder", color, density=0)
    geom.pos = [0, 0, base + shape.height / 2]
    geom.size = [shape.radius, shape.height / 2, 0]
    if any(shape.core):
        # The name leaves out a neighbour's number, so that they all share one mesh.
        kind, _, _ = body.name.partition("_")
        shape_as_prism(spec, geom, f"{kind}_{part}_prism", shape)
    return geom
