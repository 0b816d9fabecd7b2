"""The task `socket`: a lead-in that lets a cell's arm push its bottle in with the least force.

The camera's error is up to the width of the mouth. The arm is modelled as its effective mass and
stiffness at the seat. It holds the bottle upright, pulls it sideways toward where the camera saw
the seat, and feeds it down at the speed that the control sets.
"""

import functools
import math
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray
from trimesh import Trimesh

from mjx_insert.cell.episodes import goal_poses
from mjx_insert.cell.scene.models import FRICTION
from mjx_insert.cell.scene.socket import BELT_GAP, FLOOR_GAP, stave_count, wall_profile
from mjx_insert.cell.workcell import Workcell
from mjx_insert.codesign.cages import Cage
from mjx_insert.codesign.task import Design, Motion, Parameter, Part, Task, Touches
from mjx_insert.codesign.tasks.common import AXES, bottle_mjcf, loft, starting_design
from mjx_insert.codesign.trials import Trial
from mjx_insert.errors import CellError
from mjx_insert.geometry.distances import pairwise_min
from mjx_insert.geometry.kinematics import forward_kinematics, joint_axes
from mjx_insert.robot.arm import mass_matrix
from mjx_insert.robot.inverse_kinematics import tip_jacobian

_FACES = 6
"""Number of conical faces of a lead-in."""
_FACE_EDGES = np.linspace(0, 1, _FACES + 1) ** 1.5
"""The faces' edges as fractions of the mouth's width, crowded at the bore, where bottles land."""
_PARAMETERS = {
    # A depth of 0 is that of a 45° chamfer, and 1 is the deepest lead-in allowed.
    "depth": Parameter(0, 1, 0.01),
    # The flare is the sharpness of each corner, from the bore outward.
    "flare": Parameter(0, 1, np.full(_FACES - 1, 0.01)),
}

_MIN_RIM = 0.002
"""The width of the flat rim around the mouth in metres, unless the cell's own socket has less."""
_MAX_DEPTH_FRACTION = 0.5
"""The fraction of the socket's depth that a lead-in may take. The rest holds the bottle upright."""
_MAX_MOUTH_FRACTION = 0.6
"""The widest mouth, as a fraction of the deepest lead-in.

A lead-in that is as wide as it is deep could only be a straight chamfer.
"""
_MAX_MOUTH = 0.05
"""The widest mouth of any socket, in metres."""
_MIN_SLOPE = 1.0
"""The least slope of a face, as rise over width. Off-centre bottles jam on a flatter one."""
_CORNER_ROUNDING = 0.0002
"""The height in metres over which the contact normal blends from one face to the next."""
_ARC_SEGMENTS = 8
"""Number of segments between the contact points on each rounded corner of the bottle."""

_INTERVALS = 30
_DURATION = 0.3
"""The time in seconds in which the bottle must pass the lead-in."""
_MARGIN_FRACTION = 0.05
"""The fraction of the socket's depth that the bottle travels before the lead-in, and after it."""
_CAPTURE_FRACTION = 0.95
"""The fraction of the mouth's width on which a bottle may land."""
_MAX_YAW = np.radians(3)
"""The largest yaw error of a bottle that is not round, in radians."""
_MAX_YAW_FRACTION = 0.25
"""The largest shift of a bottle's corner by yaw error, as a fraction of the mouth's width."""
_TORQUE_ARM_BANDWIDTH = math.tau * 12
"""The bandwidth in rad/s that is assumed for an arm with no servo."""
_SENSOR_BANDWIDTH = 200.0
"""The bandwidth of the force sensor under the socket, in rad/s."""
_SENSOR_MASS_RATIO = 100
"""The mass of the force sensor, as a multiple of the arm's mass along z."""


class _Impedance(NamedTuple):
    """The arm's mass and stiffness at the seat in SI units: along x, y and z, and about z."""

    mass: Float[np.ndarray, "4"]
    stiffness: Float[np.ndarray, "4"]


def socket(workcell: Workcell) -> Task:
    """Return the task whose error is the peak of the force that pushes the bottle in, in N.

    The sideways force is left out, since the camera's error and the arm's stiffness fix it.

    Raises:
        CellError: If the cell's own chamfer leaves no room for a lead-in.
    """
    if workcell.socket.chamfer >= _MAX_DEPTH_FRACTION * workcell.socket.depth:
        raise CellError(
            f"socket.chamfer_mm = {1000 * workcell.socket.chamfer:g} already takes half of "
            "socket.depth_mm, which is all that a lead-in may. Make it narrower."
        )
    arm = _arm_impedance(workcell)
    cages = functools.partial(_socket_cages, workcell)
    starting_cages = jax.jit(cages)(starting_design(_PARAMETERS))
    travel = (_MAX_DEPTH_FRACTION + 2 * _MARGIN_FRACTION) * workcell.socket.depth

    def peak_force(motion: Motion, norm: float = np.inf) -> Array:
        forces = _SENSOR_MASS_RATIO * arm.mass[2] * _SENSOR_BANDWIDTH**2 * motion.joints["sensor"]
        # The small force that is appended keeps the gradient finite if nothing touches.
        peak = jnp.linalg.norm(jnp.append(forces, 0.01), norm)
        # An arm that is held short of its goal would go on pushing.
        shortfall = jnp.maximum(motion.joints["z"][-1] + travel, 0)
        return peak + arm.stiffness[2] * shortfall

    return Task(
        name="socket",
        scene=_scene(workcell, arm, speed=travel / _DURATION),
        parts=(_socket_part(workcell, starting_cages["socket"]),),
        parameters=_PARAMETERS,
        cages=cages,
        loss=functools.partial(peak_force, norm=6),
        error=peak_force,
        unit="N",
        intervals=_INTERVALS,
        substeps=5,
        updates=200,
        learning_rate=0.05,
        softest=1.0,
        contacts=8,
        draw=functools.partial(_draw, workcell, arm),
        batch=16,
        stiffness=1000.0,
        plain=_plain_chamfers(workcell),
        collide=functools.partial(_collide, workcell),
    )


def mouth_width(workcell: Workcell) -> float:
    """Return how far the mouth reaches outside the bore in metres: as far as the socket allows."""
    sizes = workcell.socket
    wall = sizes.outer_radius - sizes.bore_radius
    by_wall = max(wall - _MIN_RIM, wall / 2)
    by_depth = _MAX_MOUTH_FRACTION * _MAX_DEPTH_FRACTION * sizes.depth
    return round(max(sizes.chamfer, min(by_wall, by_depth, _MAX_MOUTH)), 9)


def lead_in_profile(workcell: Workcell, design: Design) -> Float[Array, "corners 2"]:
    """Return a lead-in's (width, depth) corners in metres, as `Socket.lead_in` holds them.

    The depth is a sum of straight chamfers, from a narrow one to one as wide as the mouth. Such a
    sum always flares like a trumpet. With no `flare`, it is the widest chamfer alone.
    """
    width = mouth_width(workcell)
    weights = jnp.append(design["flare"], 1 - design["flare"].mean())
    chamfers = np.maximum(1 - _FACE_EDGES[:, None] / _FACE_EDGES[1:], 0)
    spare_depth = _MAX_DEPTH_FRACTION * workcell.socket.depth - _MIN_SLOPE * width
    extra_depth = design["depth"] * spare_depth * (chamfers * weights).sum(1) / weights.sum()
    least_depth = _MIN_SLOPE * width * (1 - _FACE_EDGES)
    return jnp.stack([width * _FACE_EDGES, extra_depth + least_depth], 1)


def max_camera_error(workcell: Workcell) -> tuple[float, float]:
    """Return the largest offset in metres and yaw in radians that the lead-in catches together."""
    width = _CAPTURE_FRACTION * mouth_width(workcell)
    corner_distance = math.hypot(*workcell.bottle.core)
    yaw = min(_MAX_YAW, _MAX_YAW_FRACTION * width / corner_distance) if corner_distance else 0.0
    return workcell.socket.clearance + width - corner_distance * yaw, yaw


def _plain_chamfers(workcell: Workcell) -> dict[str, dict[str, ArrayLike]]:
    """Return five straight chamfers with the designed mouth, from 45° to the deepest, by name."""
    shallowest_mm = 1000 * (_MIN_SLOPE * mouth_width(workcell))
    deepest_mm = 1000 * (_MAX_DEPTH_FRACTION * workcell.socket.depth)
    designs: dict[str, dict[str, ArrayLike]] = {}
    for depth in np.linspace(0, 1, 5):
        depth_mm = np.interp(depth, [0, 1], [shallowest_mm, deepest_mm])
        name = f"Chamfer, {depth_mm:.3g} mm deep"
        designs[name] = {"depth": depth, "flare": np.zeros(_FACES - 1)}
    return designs


def _arm_impedance(workcell: Workcell) -> _Impedance:
    """Return the arm's impedance at the seat, as a mean over the cell's goals.

    It is also a mean over x and y, since the socket may face any way.
    """
    poses = goal_poses(workcell)
    chain = workcell.arm.chain
    linear = np.array([tip_jacobian(chain, qpos)[:, :3] for qpos in poses])
    about_z = joint_axes(forward_kinematics(chain, poses))[..., 2:]
    jacobians = np.concatenate([linear, about_z], -1)

    def inverse_at_tip(in_joint_space: np.ndarray) -> np.ndarray:
        """Return the mass from an inverse mass matrix, or the stiffness from a compliance."""
        x, y, z, yaw = (jacobians.mT @ in_joint_space @ jacobians).mean(0).diagonal()
        return 1 / np.array([(x + y) / 2, (x + y) / 2, z, yaw])

    mass = inverse_at_tip(np.linalg.inv([mass_matrix(workcell.arm, qpos) for qpos in poses]))
    if not workcell.servo:
        return _Impedance(mass, _TORQUE_ARM_BANDWIDTH**2 * mass)
    servo_stiffness, _ = workcell.servo_gains
    gear_stiffness = np.where(workcell.gears.stiffness > 0, workcell.gears.stiffness, np.inf)
    return _Impedance(mass, inverse_at_tip(np.diag(1 / servo_stiffness + 1 / gear_stiffness)))


def _scene(workcell: Workcell, arm: _Impedance, speed: float) -> str:
    """Return the MJCF of a bottle on the arm's springs, over a socket on a force sensor.

    A control of 1 feeds the bottle down at `speed` m/s.
    """

    def joint(
        name: str, kind: str, axis: str, stiffness: float, damping: float, armature: float
    ) -> str:
        return (
            f'<joint name="{name}" type="{kind}" axis="{AXES[axis]}" stiffness="{stiffness}" '
            f'damping="{damping}" armature="{armature}"/>'
        )

    # MuJoCo takes a contact's softness from a sliding body's own mass, and not from its armature.
    mass = arm.mass[:3].min()
    bottle = workcell.bottle._replace(mass=mass, height=workcell.bottle.radius)
    assets, geom = bottle_mjcf(bottle, FRICTION)
    mass_x, mass_y, mass_z, inertia = arm.mass
    stiffness_x, stiffness_y, _, stiffness_yaw = arm.stiffness
    damping_x, damping_y, damping_z, damping_yaw = 2 * np.sqrt(arm.mass * arm.stiffness)
    # The feed is a speed loop, which is firm enough to push past the worst bottle.
    max_offset, _ = max_camera_error(workcell)
    feed_gain = max(damping_z, 4 * stiffness_x * max_offset / speed)
    joints = (
        joint("x", "slide", "x", stiffness_x, damping_x, mass_x - mass)
        + joint("y", "slide", "y", stiffness_y, damping_y, mass_y - mass)
        + joint("z", "slide", "z", 0.0, feed_gain, mass_z - mass)
        + joint("turn", "hinge", "z", stiffness_yaw, damping_yaw, inertia)
    )
    sensor_mass = _SENSOR_MASS_RATIO * mass_z
    sensor_stiffness = _SENSOR_BANDWIDTH**2 * sensor_mass
    sensor_damping = 2 * _SENSOR_BANDWIDTH * sensor_mass
    return f"""<mujoco>
    <option timestep="0.002" gravity="0 0 0"/>{assets}
    <worldbody>
      <body name="bottle" pos="0 0 {(1 + _MARGIN_FRACTION) * workcell.socket.depth}">
        {joints}{geom}
      </body>
      <body>
        {joint("sensor", "slide", "z", sensor_stiffness, sensor_damping, 0)}
        <inertial pos="0 0 0" mass="{sensor_mass}" diaginertia="1 1 1"/>
        <body name="socket" pos="0 0 {-BELT_GAP}"/>
      </body>
    </worldbody>
    <actuator><motor name="feed" joint="z" gear="{-feed_gain * speed}" ctrlrange="0 3"/></actuator>
    </mujoco>"""


def _draw(workcell: Workcell, arm: _Impedance, key: PRNGKeyArray) -> Trial:
    """Return an episode with a random camera error.

    The bottle starts above the wrongly measured seat, and the arm's springs pull it toward there.
    """
    max_offset, max_yaw = max_camera_error(workcell)
    offset_sample, direction_sample, yaw_sample = jax.random.uniform(key, (3,))
    direction = 2 * np.pi * direction_sample
    x, y = max_offset * offset_sample * jnp.array([jnp.cos(direction), jnp.sin(direction)])
    aim = jnp.array([x, y, 0, max_yaw * (2 * yaw_sample - 1), 0])
    return Trial(aim, jnp.tile(np.append(arm.stiffness, 0) * aim, (_INTERVALS, 1)))


def _side_count(workcell: Workcell) -> int:
    """Return the number of flat sides of the socket's mesh, as for the cell's own socket."""
    corner_radius = workcell.socket.bore_radius - math.hypot(*workcell.bottle.core)
    return stave_count(corner_radius, workcell.socket.clearance)


def _socket_cages(workcell: Workcell, design: Design) -> dict[str, Cage]:
    """Return the socket as its own cage, with the seat at the origin.

    The cage has a ring of vertices for each corner of the wall's cross-section, from the outside of
    its base to the floor. The centres of the base and of the floor come last.
    """
    *wall, outside = wall_profile(workcell.socket, lead_in_profile(workcell, design))
    rim_width = workcell.socket.outer_radius - workcell.socket.bore_radius - mouth_width(workcell)
    if rim_width < 1e-6:
        del wall[-1]
    section = jnp.stack([*wall, outside.at[1].set(-BELT_GAP)])[::-1]
    core = np.array(workcell.bottle.core)
    sides = _side_count(workcell)
    # As in `bottle_outline`, each side touches the true outline from outside.
    angles = (np.arange(sides) + 0.5) * 2 * np.pi / sides
    outward = np.c_[np.cos(angles), np.sin(angles)]
    radii = (section[:, :1, None] - np.hypot(*core)) / np.cos(np.pi / sides)
    plan = (np.sign(outward) * core + radii * outward).reshape(-1, 2)
    centers = np.array([(0, 0, -BELT_GAP), (0, 0, -FLOOR_GAP)])
    vertices = jnp.concatenate([jnp.c_[plan, section[:, 1].repeat(sides)], centers])

    rings = np.arange(len(plan)).reshape(-1, sides)
    base = np.c_[np.roll(rings[0], -1), rings[0], np.full(sides, len(plan))]
    floor = np.c_[rings[-1], np.roll(rings[-1], -1), np.full(sides, len(plan) + 1)]
    return {"socket": Cage(vertices, np.concatenate([loft(rings), base, floor]))}


def _socket_part(workcell: Workcell, cage: Cage) -> Part:
    """Return the socket, whose wall is a ring of wedges in C MuJoCo. No trial reaches its floor."""
    mesh = Trimesh(cage.vertices, cage.triangles, process=False)
    sections = np.arange(len(mesh.vertices) - 2).reshape(-1, _side_count(workcell)).T
    pieces = np.c_[sections, np.roll(sections, -1, 0)]
    return Part("socket", mesh, "socket", "socket", friction=FRICTION, patches=0, pieces=pieces)


def _collide(
    workcell: Workcell,
    vertices: Mapping[str, Array],
    poses: Mapping[str, Array],
    _scales: Mapping[str, Array],
) -> Touches:
    """Return the contacts of the wall with the rim of an upright bottle, in many directions."""
    core = np.array(workcell.bottle.core)
    # The first vertex of each ring ends the side that faces along x. These give the radius and the
    # height of the section's corners, from the floor to the outside of the rim.
    first_of_rings = vertices["socket"][: -2 : _side_count(workcell)]
    section = first_of_rings[:0:-1, ::2] - np.array([core[0], 0])
    section += np.array([0, 1]) * poses["socket"][2, 3]
    corner_radii, corner_heights = section.T

    quadrant = np.arange(4).repeat(_ARC_SEGMENTS + 1)
    angles = (quadrant + np.tile(np.linspace(0, 1, _ARC_SEGMENTS + 1), 4)) * np.pi / 2
    outward = np.c_[np.cos(angles), np.sin(angles)]
    arc_centers = core * np.array([(1, 1), (-1, 1), (-1, -1), (1, -1)])[quadrant]
    yaw_rotation = poses["bottle"][:2, :2]
    base_xy = poses["bottle"][:2, 3]
    base_height = poses["bottle"][2, 3]
    rim = base_xy + (arc_centers[:, None] * yaw_rotation).sum(-1) + workcell.bottle.corner * outward
    radius = ((rim - arc_centers) * outward).sum(-1, keepdims=True)

    edges = jnp.diff(section, axis=0)
    inward, up = (edges[:, ::-1] / jnp.linalg.norm(edges, axis=1, keepdims=True)).T
    depths = inward * (radius - corner_radii[:-1]) + up * (corner_heights[:-1] - base_height)
    # The normal is blended across each corner. If it jumped there, the gradient would not show the
    # benefit of getting past the corner.
    is_above = jax.nn.sigmoid((base_height - corner_heights[1 : _FACES + 1]) / _CORNER_ROUNDING)
    elevations = jnp.arctan2(up, inward)[: _FACES + 1]
    elevation = (jnp.diff(elevations) * is_above).sum()
    return Touches(
        # The section is convex, so the contact is with the face of least depth.
        depth=pairwise_min(depths),
        normal=jnp.c_[-jnp.cos(elevation) * outward, jnp.full(len(rim), jnp.sin(elevation))],
        position=jnp.c_[rim, jnp.full(len(rim), base_height)],
        bodies=[("bottle", "socket")] * len(rim),
    )
