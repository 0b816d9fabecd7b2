"""The tray in a MuJoCo scene: its plate, its bottles, and the pocket of the tool's own slot.

The arm and the jaws meet the plate as one solid box. The held bottle meets the same box with one
pocket cut out of it, which `place_tray` moves from slot to slot.
"""

import math

import mujoco
import numpy as np
from jaxtyping import Bool, Float

from mjx_insert.cell.episodes import pick_yaw
from mjx_insert.cell.scene.neighbours import (
    MEETS_ARM,
    MEETS_JAWS,
    MEETS_NOTHING,
    PARKED,
    add_prism,
    exclude_fingers,
)
from mjx_insert.cell.scene.socket import (
    BELT_GAP,
    FLOOR_GAP,
    add_fixture,
    stave_count,
    yaw_quaternion,
)
from mjx_insert.cell.tray import tray_bounds
from mjx_insert.cell.workcell import Workcell
from mjx_insert.robot.geoms import HIDDEN_GROUP
from mjx_insert.robot.tool import BOTTLE_COLOR

TRAY_COLOR = [0.42, 0.6, 0.47, 1]
"""Colour of the tray's plate, as RGBA."""

_SIDES = ((0, -1), (0, 1), (1, -1), (1, 1))  # each side of a pocket, as an axis and a sign
_THINNEST = 1e-6  # m of plate beside a pocket's block, below which there is none
_ENVELOPE_MARGIN = 1.01  # on a bottle's radius and height, for its mesh and collision tolerance


def slot_index(workcell: Workcell, position: Float[np.ndarray, "3"]) -> int:
    """Return the row of `Tray.slots` that is nearest to a position in metres in the cell frame."""
    assert workcell.tray
    return int(np.linalg.norm(workcell.tray.slots - position, axis=1).argmin())


def add_tray(workcell: Workcell, spec: mujoco.MjSpec, ghost: bool = False) -> None:
    """Add the tray with every slot full. No slot is the tool's own until `place_tray` is called.

    Args:
        workcell: A cell with a tray.
        spec: The scene.
        ghost: Whether to leave out the pocket, and to replace the bottles with one box around them
            all. The held bottle then passes through the plate, and the whole tool through that box.
    """
    tray = spec.worldbody.add_body(name="tray")
    plate = _add_box(tray.add_body(name="tray_plate"), "tray_plate", tray_bounds(workcell))
    plate.conaffinity = MEETS_ARM | MEETS_JAWS
    spec.add_exclude(bodyname1="bottle", bodyname2="tray_plate")
    _add_next_bottle(workcell, spec, tray)
    if ghost:
        _add_envelope(workcell, spec, tray)
    else:
        _add_bottles(workcell, spec, tray)
        _add_pocket(workcell, spec, tray)
        _add_sides(workcell, tray)


def place_tray(
    workcell: Workcell, model: mujoco.MjModel, filled: Bool[np.ndarray, " slots"], slot: int | None
) -> None:
    """Set which slots hold a bottle, and which is the tool's own. This changes `model` in place.

    Args:
        workcell: A cell with a tray.
        model: The cell's compiled scene.
        filled: Whether a bottle stands in each of `Tray.slots`. A held bottle stands in none.
        slot: The row of the tool's own slot, or None. Its pocket is hollow, and the open jaws pass
            around any bottle that stands in it.
    """
    assert workcell.tray
    is_own = np.arange(len(filled)) == slot
    position = PARKED if slot is None else workcell.tray.slots[slot]
    has_next = bool((filled & is_own).any())
    model.body("tray_next").pos = position if has_next else PARKED
    model.geom("tray_next_bottle").rgba[3] = has_next
    if mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_BODY, "tray_bottles") < 0:  # a ghost
        return
    bottles = model.body("tray_bottles").geomadr[0] + np.arange(len(filled))
    stands = filled & ~is_own
    model.geom_conaffinity[bottles] = np.where(stands, MEETS_ARM | MEETS_JAWS, MEETS_NOTHING)
    model.geom_rgba[bottles, 3] = stands
    model.body("tray_pocket").pos = position
    _place_sides(workcell, model, None if slot is None else position)


def _add_box(
    body: mujoco.MjsBody, name: str, bounds: Float[np.ndarray, "2 3"], **attributes: object
) -> mujoco.MjsGeom:
    """Add a box between two corners in metres, and return it."""
    low, high = bounds
    center = (low + high) / 2
    return add_fixture(body, name, "box", TRAY_COLOR, pos=center, size=high - center, **attributes)


def _add_bottles(workcell: Workcell, spec: mujoco.MjSpec, tray: mujoco.MjsBody) -> None:
    """Add a bottle on the floor of each pocket, in the order of `Tray.slots`."""
    assert workcell.tray
    body = tray.add_body(name="tray_bottles")
    for index, slot in enumerate(workcell.tray.slots):
        geom = add_prism(spec, body, "bottle", workcell.bottle, -FLOOR_GAP, BOTTLE_COLOR)
        geom.name = f"tray_{index}_bottle"
        geom.pos += slot
        geom.quat = yaw_quaternion(pick_yaw(workcell))
        geom.conaffinity = MEETS_ARM | MEETS_JAWS


def _add_next_bottle(workcell: Workcell, spec: mujoco.MjSpec, tray: mujoco.MjsBody) -> None:
    """Add the bottle that the open jaws pass around, invisible and at `PARKED`."""
    body = tray.add_body(name="tray_next", pos=PARKED, quat=yaw_quaternion(pick_yaw(workcell)))
    geom = add_prism(spec, body, "bottle", workcell.bottle, -FLOOR_GAP, BOTTLE_COLOR)
    geom.rgba[3] = 0
    exclude_fingers(workcell, spec, body)


def _add_envelope(workcell: Workcell, spec: mujoco.MjSpec, tray: mujoco.MjsBody) -> None:
    """Add a box around all the bottles, which the arm collides with and the tool does not."""
    assert workcell.tray
    slots = workcell.tray.slots
    reach = _ENVELOPE_MARGIN * workcell.bottle.radius
    low = slots.min(0) - [reach, reach, FLOOR_GAP]
    high = slots.max(0) + np.array([reach, reach, _ENVELOPE_MARGIN * workcell.bottle.height])
    _add_box(tray.add_body(name="tray_envelope"), "tray_envelope", np.array([low, high]))
    for name in ("bottle", "gripper"):
        spec.add_exclude(bodyname1=name, bodyname2="tray_envelope")


def _block_half_size(workcell: Workcell) -> Float[np.ndarray, "2"]:
    """Return half the size in metres of the block of plate that one pocket is cut from."""
    assert workcell.tray
    _, high = tray_bounds(workcell)
    return (high - workcell.tray.slots.max(0))[:2]


def _add_pocket(workcell: Workcell, spec: mujoco.MjSpec, tray: mujoco.MjsBody) -> None:
    """Add a block with a pocket in it, at `PARKED`.

    A mesh collides as its convex hull. So the block is the union of its parts beyond each of the
    pocket's flat faces.
    """
    assert workcell.tray
    body = tray.add_body(name="tray_pocket", pos=PARKED)
    half = _block_half_size(workcell)
    floor = np.array([np.r_[-half, -BELT_GAP], np.r_[half, -FLOOR_GAP]])
    _add_box(body, "tray_pocket_floor", floor, group=HIDDEN_GROUP)
    radius = workcell.bottle.corner + workcell.tray.clearance
    count = stave_count(radius, workcell.tray.clearance)
    for index in range(count):
        angle = 2 * math.pi * index / count
        distance = radius + float(np.abs([math.cos(angle), math.sin(angle)]) @ workcell.bottle.core)
        outline = _rectangle_beyond(half, angle + pick_yaw(workcell), distance)
        corners = [(x, y, z) for x, y in outline for z in (-FLOOR_GAP, workcell.tray.depth)]
        name = f"tray_pocket_wall_{index}"
        spec.add_mesh(name=name, uservert=np.unique(np.round(corners, 7), axis=0).ravel())
        add_fixture(body, name, "mesh", TRAY_COLOR, meshname=name, group=HIDDEN_GROUP)


def _rectangle_beyond(
    half: Float[np.ndarray, "2"], angle: float, distance: float
) -> Float[np.ndarray, "corners 2"]:
    """Return the corners of the part of a centred rectangle that lies beyond a line.

    The line is `distance` metres from the centre, in the direction of `angle` radians.
    """
    corners = half * np.array([(1, 1), (-1, 1), (-1, -1), (1, -1)])
    beyond = corners @ [math.cos(angle), math.sin(angle)] - distance
    edges = np.roll(corners, -1, axis=0) - corners
    following = np.roll(beyond, -1)
    is_cut = beyond * following < 0
    fractions = beyond[is_cut] / (beyond - following)[is_cut]
    return np.vstack([corners[beyond >= 0], corners[is_cut] + fractions[:, None] * edges[is_cut]])


def _add_sides(workcell: Workcell, tray: mujoco.MjsBody) -> None:
    """Add the four boxes of plate around the pocket's block.

    Each begins as the whole plate, so its compiled bounding volumes stay valid when it shrinks.
    """
    bounds = tray_bounds(workcell)
    center = bounds.mean(0)
    for index in range(len(_SIDES)):
        body = tray.add_body(name=f"tray_side_{index}", pos=center)
        _add_box(body, body.name, bounds - center, group=HIDDEN_GROUP)


def _place_sides(
    workcell: Workcell, model: mujoco.MjModel, pocket: Float[np.ndarray, "3"] | None
) -> None:
    """Fit the four boxes around a pocket's block, or make each the whole plate if it is None."""
    plate = tray_bounds(workcell)
    half = _block_half_size(workcell)
    for index, (axis, sign) in enumerate(_SIDES):
        bounds = plate.copy()
        if pocket is not None:
            bounds[int(sign < 0), axis] = pocket[axis] + sign * half[axis]
        size = (bounds[1] - bounds[0]) / 2
        model.body(f"tray_side_{index}").pos = bounds.mean(0) if size[axis] > _THINNEST else PARKED
        model.geom(f"tray_side_{index}").size = np.maximum(size, _THINNEST)
