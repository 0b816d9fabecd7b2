"""The task `gripper`: two pads must centre a cell's bottle, align its yaw and hold it.

Each pad has a groove along the bottle's axis: a floor between two flanks. If the floor does not
touch the bottle, the groove acts as a V-groove. The jaws close along y, across the bottle's shorter
side.

Xu et al. (RSS 2021) have a free-form gripper, but publish neither its loss nor its schedule. The
loss and the schedule here are this package's own.
"""

import functools
import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from trimesh import Trimesh

from mjx_insert.cell.workcell import Workcell
from mjx_insert.codesign.cages import Cage
from mjx_insert.codesign.task import Design, Motion, Parameter, Part, Task, Touches
from mjx_insert.codesign.tasks.common import AXES, bottle_mjcf, loft, starting_design, uniform
from mjx_insert.codesign.trials import Variation, VariedTrial
from mjx_insert.geometry.distances import smooth_norm
from mjx_insert.robot.description import Bottle

MIN_PAD_WALL = 0.004
"""The thickness of a pad behind its groove's floor and beside its flanks, in metres."""

_PARAMETERS = {
    # The angle of the flanks from the pad's back.
    "flank_deg": Parameter(4, 65, 30.0),
    # The angle of the floor, as a fraction of that of the flanks.
    "floor_slope": Parameter(0, 0.2, 0.01),
    # The gap from the floor to a bottle that rests on the flanks, in the bottle's half widths.
    "floor_gap": Parameter(-0.08, 0.03, 0.025),
}
_V_GROOVES = {
    f"V-groove of {angle}°": {"flank_deg": 90 - angle / 2} for angle in range(50, 180, 10)
}

_BOTTLE_MASS = 0.1
"""The simulated mass of every bottle, in kg. For another mass, all forces scale in proportion."""
_GRIP_FORCE = 40.0
"""The largest force on each jaw, in N."""
_FRICTION = 0.5
_CLOSING_TIME = 0.14
"""The time in seconds that the jaws take to close, at their largest force."""
_GRASP_HEIGHT = 0.75
"""The height of the pads' middle, as a fraction of the bottle's."""
_JAW_SIGNS = {"left": 1, "right": -1}
"""The sign of each jaw's y."""

_INTERVALS = 12
"""Number of control intervals, each of 25 ms."""
_LOADED_INTERVALS = slice(8, 11)

_MAX_OFFSET = 0.15
"""The largest initial offset of a bottle along the pads (x), in its half widths."""
_MAX_TILT = np.radians(3)
_MAX_YAW = np.radians(8)
# These factors change the size and the friction from one bottle to the next.
_SIZE_RANGE = (0.99, 1.01)
_FRICTION_RANGE = (0.8, 1.2)
# These forces, in N, act on the base of a bottle that may touch its socket.
_AXIAL_LOAD_RANGE = (20.0, 40.0)
_LATERAL_LOAD_RANGE = (5.0, 15.0)
_CARRYING_ACCELERATION = 10.0
"""The acceleration in m/s², both upward and sideways, of a bottle that touches nothing."""

_GROOVE_MARGIN = 0.3
"""The farthest that a groove reaches beside the bottle, in the bottle's half widths."""
_CLOSED_GAP = 0.05
"""The least distance from a closed pad to the middle of the jaws, in the bottle's half widths."""
_SECTION_CORNERS = 14
"""Number of corners of a pad's cross-section. They run anticlockwise from the floor's middle."""
_SECTIONS = 3
"""Number of cross-sections along a pad. With three, each end has its own convex pieces."""
_GROOVE_FACES = np.array([(0, 1), (1, 2), (13, 0), (12, 13)])
"""The corner indices of the floor and the flank at positive x, and then of both at negative x."""
_HALF_QUADS = np.array([(0, 1, 6, 7), (1, 2, 5, 6), (2, 3, 4, 5)])
_QUADS = np.concatenate([_HALF_QUADS, -_HALF_QUADS[:, ::-1] % _SECTION_CORNERS])
"""The corners of the convex quadrilaterals that fill a section, each from a face to the back."""


def gripper(workcell: Workcell) -> Task:
    """Return the task in which the jaws close on a misplaced bottle, which is then loaded.

    The load is a push from the socket if the cell allows contact, and otherwise the bottle's weight
    and inertia while it is carried.
    """
    core = workcell.bottle.core
    bottle = workcell.bottle._replace(mass=_BOTTLE_MASS, core=(max(core), min(core)))
    stroke = _stroke(bottle)
    cages = functools.partial(_pad_cages, bottle, stroke)
    starting_cages = jax.jit(cages)(starting_design(_PARAMETERS))
    error = functools.partial(_grasp_error, bottle)
    return Task(
        name="gripper",
        scene=_scene(bottle, stroke),
        parts=tuple(_pad_part(jaw, cage) for jaw, cage in starting_cages.items()),
        parameters=_PARAMETERS,
        cages=cages,
        loss=lambda motion: jnp.log(error(motion) + 15 * _half_width(bottle)),
        error=error,
        unit="mm",
        intervals=_INTERVALS,
        substeps=25,
        updates=100,
        learning_rate=0.1,
        softest=0.05,
        draw=functools.partial(_draw, bottle, workcell.tolerances.touch),
        batch=8,
        stiffness=1000.0,
        clip=3.0,
        # The goal is 1% of the half width, in mm. A jam gives no gradient, so the result varies
        # between tries.
        goal=10 * _half_width(bottle),
        plain=_V_GROOVES,
        collide=functools.partial(_collide, bottle),
    )


def _half_width(bottle: Bottle) -> float:
    """Return half of the bottle's width across the jaws, in metres."""
    return bottle.core[1] + bottle.corner


def _pad_height(bottle: Bottle) -> float:
    """Return the length of a pad along the bottle, in metres."""
    return bottle.height / 3


def _stroke(bottle: Bottle) -> float:
    """Return each jaw's travel in metres, with room for the worst bottle in the steepest groove."""
    core_x, core_y = bottle.core
    misplacement = _MAX_OFFSET * _half_width(bottle) + _MAX_TILT * _pad_height(bottle)
    return 3 * (misplacement + _MAX_YAW * core_y) + 1.5 * _MAX_YAW * core_x


def _scene(bottle: Bottle, stroke: float) -> str:
    """Return the MJCF of a bottle on three slides and three hinges, between two jaws."""
    assets, geom = bottle_mjcf(bottle, _FRICTION, base=-_GRASP_HEIGHT * bottle.height)
    # A little damping models the friction of the surface that the bottle is picked from.
    slide_damping = 20 * bottle.mass
    hinge_damping = slide_damping * bottle.radius**2
    slides = "".join(
        f'<joint name="{name}" type="slide" axis="{axis}" damping="{slide_damping}"/>'
        for name, axis in AXES.items()
    )
    hinges = "".join(
        f'<joint name="turn_{name}" type="hinge" axis="{axis}" damping="{hinge_damping}"/>'
        for name, axis in AXES.items()
    )
    jaw_damping = _GRIP_FORCE * _CLOSING_TIME / stroke
    jaws = "".join(
        f'<body name="{jaw}"> <joint name="{jaw}" type="slide" axis="0 {-sign} 0" '
        f'damping="{jaw_damping}" armature="{jaw_damping / 1000}"/></body>'
        for jaw, sign in _JAW_SIGNS.items()
    )
    return f"""<mujoco>
    <option timestep="0.001" gravity="0 0 0"/>{assets}
    <default><motor gear="{_GRIP_FORCE}" ctrlrange="0.9 1"/></default>
    <worldbody><body name="bottle">{slides}{hinges}{geom}</body>{jaws}</worldbody>
    <actuator><motor name="left" joint="left"/><motor name="right" joint="right"/></actuator>
    </mujoco>"""


def _draw(bottle: Bottle, may_touch: bool, key: PRNGKeyArray) -> VariedTrial:
    """Return a random bottle, with the load of a socket if the cell lets it touch one."""
    unit = (-1, 1)
    offset, roll, pitch, yaw, scale, friction, axial, lateral, direction = uniform(
        key,
        unit,
        unit,
        unit,
        unit,
        _SIZE_RANGE,
        _FRICTION_RANGE,
        _AXIAL_LOAD_RANGE,
        _LATERAL_LOAD_RANGE,
        (0, 2 * np.pi),
    )
    lever = _GRASP_HEIGHT * bottle.height
    if may_touch:
        # A load that friction could never hold would say nothing about the shape.
        axial *= friction
    else:
        lever -= bottle.height / 2
        acceleration = jnp.array([-9.81 - _CARRYING_ACCELERATION, _CARRYING_ACCELERATION])
        axial, lateral = _BOTTLE_MASS * acceleration
    force_x = lateral * jnp.cos(direction)
    force_y = lateral * jnp.sin(direction)
    load = jnp.array([force_x, force_y, axial, lever * force_y, -lever * force_x, 0, 0, 0])
    x = _MAX_OFFSET * _half_width(bottle) * offset
    return VariedTrial(
        qpos=jnp.array([x, 0, 0, _MAX_TILT * roll, _MAX_TILT * pitch, _MAX_YAW * yaw, 0, 0]),
        loads=jnp.zeros((_INTERVALS, len(load))).at[_LOADED_INTERVALS].set(load),
        bodies={"bottle": Variation(scale)},
        friction=friction,
    )


def _grasp_error(bottle: Bottle, motion: Motion) -> Array:
    """Return the final distance of the bottle's base from its nominal place in the jaws, in mm.

    The distance includes the axial slip under the load. The displacement of a corner by the yaw
    error is added to it.
    """
    final = {name: positions[-1] for name, positions in motion.joints.items()}
    lever = _GRASP_HEIGHT * bottle.height
    along = final["x"] - lever * final["turn_y"]
    across = final["y"] + lever * final["turn_x"] - (final["right"] - final["left"]) / 2
    slip = final["z"] - motion.joints["z"][_LOADED_INTERVALS.start - 1]
    offset = smooth_norm(jnp.stack([along, across, slip]))
    return 1000 * (offset + math.hypot(*bottle.core) * abs(final["turn_z"]))


def _groove(bottle: Bottle, design: Design) -> Float[Array, "3 2"]:
    """Return the x and y, in metres, of the floor's middle and of a flank's foot and edge.

    The three points are on the left pad, in the pose in which its flanks hold the centred bottle.
    """
    core_x, core_y = bottle.core
    half_width = _half_width(bottle)
    flank_angle = jnp.radians(design["flank_deg"])
    angles = jnp.stack([design["floor_slope"] * flank_angle, flank_angle])
    # The tangents to the bottle's corner are the lines y = intercept - slope * x.
    slopes = jnp.tan(angles)
    floor_slope, flank_slope = slopes
    floor_intercept, flank_intercept = slopes * core_x + core_y + bottle.corner / jnp.cos(angles)

    widest = core_x + bottle.corner + _GROOVE_MARGIN * half_width
    edge_x = jnp.minimum((flank_intercept - _CLOSED_GAP * half_width) / flank_slope, widest)
    rise = flank_intercept - floor_intercept - design["floor_gap"] * half_width
    foot_x = jnp.clip(rise / (flank_slope - floor_slope), 0.01 * edge_x, 0.95 * edge_x)
    edge_y = flank_intercept - flank_slope * edge_x
    foot_y = flank_intercept - flank_slope * foot_x
    return jnp.array([(0, foot_y + floor_slope * foot_x), (foot_x, foot_y), (edge_x, edge_y)])


def _pad_cages(bottle: Bottle, stroke: float, design: Design) -> dict[str, Cage]:
    """Return each pad as its own cage, opened `stroke` metres from holding the centred bottle."""
    middle, foot, edge = _groove(bottle, design)
    lip = edge + np.array([MIN_PAD_WALL, 0])
    back_y = middle[1] + MIN_PAD_WALL
    back = [corner.at[1].set(back_y) for corner in (lip, edge, foot, middle)]
    half_section = jnp.stack([middle, foot, edge, lip, *back]) + np.array([0, stroke])
    section = jnp.concatenate([half_section, half_section[-2:0:-1] * np.array([-1, 1])])
    heights = np.linspace(-0.5, 0.5, _SECTIONS) * _pad_height(bottle)
    vertices = jnp.c_[jnp.tile(section, (_SECTIONS, 1)), heights.repeat(_SECTION_CORNERS)]

    rings = np.arange(len(vertices)).reshape(_SECTIONS, _SECTION_CORNERS)
    cap = _QUADS[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
    triangles = np.concatenate([loft(rings), cap[:, ::-1], rings[-1][cap]])
    return {
        jaw: Cage(vertices * np.array([sign, sign, 1]), triangles)
        for jaw, sign in _JAW_SIGNS.items()
    }


def _pad_part(jaw: str, cage: Cage) -> Part:
    """Return the pad of one jaw, with convex pieces for C MuJoCo."""
    mesh = Trimesh(cage.vertices, cage.triangles, process=False)
    quads = np.arange(len(mesh.vertices)).reshape(_SECTIONS, _SECTION_CORNERS)[:, _QUADS]
    pieces = np.concatenate([quads[:-1], quads[1:]], -1).reshape(-1, 8)
    return Part(f"{jaw}_pad", mesh, jaw, jaw, friction=_FRICTION, patches=0, pieces=pieces)


def _collide(
    bottle: Bottle,
    vertices: Mapping[str, Array],
    poses: Mapping[str, Array],
    scales: Mapping[str, Array],
) -> Touches:
    """Return a contact for each groove face, at the top and at the bottom of each pad.

    Each is the contact of the face's edge, a line, with the bottle's rounded corner on that side, a
    cylinder.
    """
    rotation = poses["bottle"][:, :3]
    position = poses["bottle"][:, 3]
    scale = scales["bottle"]
    axis = rotation[:, 2]
    edges = np.concatenate([_GROOVE_FACES, _GROOVE_FACES + _SECTION_CORNERS * (_SECTIONS - 1)])
    lines = jnp.concatenate(
        [vertices[f"{jaw}_pad"][edges] + poses[jaw][:, 3] for jaw in _JAW_SIGNS]
    )
    start, end = jnp.unstack(lines, axis=1)
    left_quadrants = np.tile([(1, 1), (1, 1), (-1, 1), (-1, 1)], (2, 1))
    quadrants = np.concatenate([sign * left_quadrants for sign in _JAW_SIGNS.values()])
    centers = position + scale * ((quadrants * bottle.core)[:, None] * rotation[:, :2]).sum(-1)

    along = end - start
    to_center = centers - start
    normal = jnp.cross(along, axis)
    normal /= jnp.linalg.norm(normal, axis=1, keepdims=True)
    across = jnp.cross(axis, normal)
    fraction = (to_center * across).sum(1) / (along * across).sum(1)
    return Touches(
        depth=scale * bottle.corner - (to_center * normal).sum(1),
        normal=normal,
        position=start + fraction[:, None] * along,
        bodies=[("bottle", jaw) for jaw in _JAW_SIGNS for _ in edges],
    )
