"""MuJoCo models of a cell: the arm with its tool, and the whole scene that scores a controller."""

import math
from typing import Any

import mujoco
import numpy as np
from jaxtyping import Float

from mjx_insert.cell import obstacles
from mjx_insert.cell.actuator import apply_drive, fitted_actuator
from mjx_insert.cell.episodes import corner_episodes
from mjx_insert.cell.lead_in import lead_in_points
from mjx_insert.cell.poses import body_poses, posed, set_default_pose
from mjx_insert.cell.robot import robot_spec
from mjx_insert.cell.schema import Cell
from mjx_insert.cell.surroundings import add_surroundings

SCORING_STEP = 0.0005  # s, at most
GRIPPER_INERTIA_RADIUS = 0.05  # m: the gripper has the inertia of a solid ball this large
GRIPPER_RADIUS = 0.035  # m: its shape
FLOOR_GAP = 0.001  # m from the seat down to the socket's floor
BELT_GAP = 0.011  # m from the lowest seat down to the belt
BELT_SPARE = 0.1  # m
BELT_THICKNESS = 0.03  # m
FRICTION = 0.3
CONTACT_TIME = 0.004  # s: the time constant of every contact

_BOX, _CYLINDER = mujoco.mjtGeom.mjGEOM_BOX, mujoco.mjtGeom.mjGEOM_CYLINDER
# Touches the arm and the bottle, and no other fixture.
_FIXTURE = {"contype": 0, "conaffinity": 1}

Wall = Float[Any, "corners 2"]
"""What `wall_profile` gives, in NumPy or JAX. Its corners `[1:-2]` are the lead-in."""


def arm_spec(cell: Cell, *, looks: bool = False) -> mujoco.MjSpec:
    """The robot, holding the gripper and the bottle. The site `tip` is the bottle's base."""
    spec = robot_spec(cell.robot, looks=looks)
    flange = spec.site("flange")
    _add_bottle(cell, _add_gripper(cell, spec, flange), spec)
    if actuator := fitted_actuator(cell):
        apply_drive(spec, actuator)
    return spec


def training_model(cell: Cell, timestep: float) -> mujoco.MjModel:
    """The arm in free space. Loss terms stand in for the contacts and joint limits."""
    spec = arm_spec(cell)
    # Gravity and its exact compensation cancel, so neither need be computed.
    for body in spec.bodies:
        body.gravcomp = 0
    flags = mujoco.mjtDisableBit
    spec.option.disableflags |= (
        flags.mjDSBL_CONSTRAINT
        | flags.mjDSBL_CONTACT
        | flags.mjDSBL_GRAVITY
        | flags.mjDSBL_EULERDAMP
    )
    for joint in spec.joints:
        joint.frictionloss = 0  # a constraint, so training applies `Arm.friction` itself
        # This takes the damping at the mean of the old and new speed: stable, and second order.
        joint.armature += timestep / 2 * joint.damping[0]
    for element in (*spec.geoms, *spec.meshes, *spec.excludes):
        spec.delete(element)
    # MJX's compile and run time grow with the depth of the tree.
    spec.compiler.fusestatic = not cell.imperfections.payload_kg
    spec.option.timestep = timestep
    return spec.compile()


def scene_spec(cell: Cell, *, looks: bool = False) -> mujoco.MjSpec:
    """The whole cell with real contacts. The last three joints place the seat, in metres."""
    spec = arm_spec(cell, looks=looks)
    spec.modelname = "cell"
    # The control step is a whole number of physics steps.
    spec.option.timestep = cell.control_step / math.ceil(cell.control_step / SCORING_STEP - 1e-9)
    spec.option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
    # The socket's huge mass loosens the solver's test, and the default leaves forces 10% off.
    spec.option.tolerance = 1e-14
    _rest_at_home(cell, spec)
    _add_socket(cell, spec)
    _add_belt(cell, spec)
    if cell.obstacles:
        obstacles.add_obstacles(cell, spec)
    for geom in spec.geoms:
        if geom.contype or geom.conaffinity:
            geom.friction[0] = FRICTION
            geom.solref = [CONTACT_TIME, 1]
            geom.solimp[:3] = [0.95, 0.99, 0.0001]
    _add_contact_sensors(cell, spec)
    add_surroundings(spec, belt_axes(cell), belt_bounds(cell))
    return spec


def scoring_model(cell: Cell) -> mujoco.MjModel:
    """The scene without what is only there to be seen, which would slow every step."""
    spec = scene_spec(cell)
    spec.compiler.discardvisual = True
    return spec.compile()


def scene_xml(cell: Cell) -> str:
    """The scene as MJCF, which opens in plain MuJoCo beside the files of `store_cell`."""
    spec = scene_spec(cell, looks=True)
    spec.compile()
    return spec.to_xml()


def wall_profile(cell: Cell, lead_in: Float[Any, "points 2"] | None = None) -> Wall:
    """The socket's wall in section, as radius and height over the seat, up the bore and round.

    `lead_in` stands in for the cell's `lead_in_points`, and may be a JAX array.
    """
    points = lead_in_points(cell.socket) if lead_in is None else lead_in
    inner, outer, depth = cell.bore_radius, cell.outer_radius, cell.socket.depth_mm / 1000
    return points.__array_namespace__().concat(
        [
            np.array([(inner, -FLOOR_GAP)]),
            points / 1000 * np.array([1, -1]) + np.array([inner, depth]),
            np.array([(outer, depth), (outer, -FLOOR_GAP)]),
        ]
    )


def belt_axes(cell: Cell) -> Float[np.ndarray, "3 3"]:
    """The belt's frame, as columns: along it, across it and up. A table has the base's axes."""
    heading = math.atan2(*cell.conveyor.direction[1::-1]) if cell.conveyor else 0.0
    cosine, sine = round(math.cos(heading), 15), round(math.sin(heading), 15)
    return np.array([[cosine, -sine, 0], [sine, cosine, 0], [0, 0, 1]])


def belt_bounds(cell: Cell) -> Float[np.ndarray, "2 3"]:
    """The lowest and the highest corner of the belt's slab along `belt_axes`, in metres."""
    corners = corner_episodes(cell)
    seats = np.concatenate([corners.target_pos, corners.target_at(cell.duration)]) @ belt_axes(cell)
    low, high = seats.min(0) - BELT_SPARE, seats.max(0) + BELT_SPARE
    high[2] = seats[:, 2].min() - BELT_GAP
    low[2] = high[2] - BELT_THICKNESS
    return np.array([low, high])


def _rest_at_home(cell: Cell, spec: mujoco.MjSpec) -> None:
    """Makes home the model's default pose, so that the scene opens with nothing in collision."""
    data = posed(spec.compile(), cell.home)
    set_default_pose(spec, cell.home, body_poses(data), data.xanchor, data.xaxis)


def _add_gripper(cell: Cell, spec: mujoco.MjSpec, flange: mujoco.MjsSite) -> mujoco.MjsBody:
    mass = cell.tool.mass_kg
    gripper = flange.parent.add_body(
        name="gripper",
        pos=flange.pos,
        quat=flange.quat,
        gravcomp=1,
        explicitinertial=True,
        mass=mass,
        ipos=[0, 0, cell.tool.center_of_mass_mm / 1000],
        inertia=[0.4 * mass * GRIPPER_INERTIA_RADIUS**2] * 3,
    )
    length = (cell.tool.length_mm - cell.bottle.height_mm) / 1000
    if length > 0:
        gripper.add_geom(
            spec.default,
            name="gripper",
            type=_CYLINDER,
            pos=[0, 0, length / 2],
            size=[GRIPPER_RADIUS, length / 2, 0],
            rgba=[0.16, 0.17, 0.19, 1],
        )
    return gripper


def _add_bottle(cell: Cell, gripper: mujoco.MjsBody, spec: mujoco.MjSpec) -> None:
    mass, radius = cell.bottle.mass_kg, cell.bottle.diameter_mm / 2000
    height = cell.bottle.height_mm / 1000
    across = mass * (3 * radius**2 + height**2) / 12
    bottle = gripper.add_body(
        name="bottle",
        pos=[0, 0, cell.tool.length_mm / 1000 - height / 2],
        gravcomp=1,
        explicitinertial=True,
        mass=mass,
        ipos=[0, 0, 0],
        inertia=[across, across, mass * radius**2 / 2],
    )
    bottle.add_geom(
        spec.default,
        name="bottle",
        type=_CYLINDER,
        size=[radius, height / 2, 0],
        rgba=[0.93, 0.6, 0.16, 1],
    )
    bottle.add_site(name="tip", pos=[0, 0, height / 2], size=[0.002] * 3, group=4)


def _add_socket(cell: Cell, spec: mujoco.MjSpec) -> None:
    # So heavy that nothing slows it. Armature would not do: MuJoCo scales a contact's stiffness by
    # the mass alone of a body that only slides.
    socket = spec.worldbody.add_body(
        name="socket", gravcomp=1, explicitinertial=True, mass=1e9, ipos=[0, 0, 0], inertia=[1] * 3
    )
    socket.pos = np.array(cell.socket.position_mm) / 1000
    # Slides, because contacts see a mocap body as standing still.
    for name, axis, start in zip("xyz", np.eye(3), socket.pos, strict=True):
        socket.add_joint(
            name=f"socket_{name}",
            type=mujoco.mjtJoint.mjJNT_SLIDE,
            axis=axis,
            ref=start,
            limited=mujoco.mjtLimited.mjLIMITED_FALSE,
        )
    # A mesh collides as its convex hull, so the wall is a ring of overlapping staves.
    count = _stave_count(cell)
    spec.add_mesh(name="stave", uservert=_stave_vertices(cell, count).ravel())
    color = [0.2, 0.5, 0.72, 1]
    for index in range(count):
        half_angle = math.pi * index / count
        socket.add_geom(
            name=f"socket_wall_{index}",
            type=mujoco.mjtGeom.mjGEOM_MESH,
            meshname="stave",
            quat=[math.cos(half_angle), 0, 0, math.sin(half_angle)],
            rgba=color,
            **_FIXTURE,
        )
    socket.add_geom(
        name="socket_floor",
        type=_CYLINDER,
        pos=[0, 0, -(BELT_GAP + FLOOR_GAP) / 2],
        size=[cell.outer_radius, (BELT_GAP - FLOOR_GAP) / 2, 0],
        rgba=color,
        **_FIXTURE,
    )
    socket.add_site(name="seat", size=[0.002] * 3, group=4)


def _stave_count(cell: Cell) -> int:
    """Enough flat faces that the corners between them add at most 5% to the clearance."""
    slack = 0.05 * cell.socket.clearance_mm / 1000
    needed = math.pi / math.acos(cell.bore_radius / (cell.bore_radius + slack))
    return int(np.clip(4 * math.ceil(needed / 4), 32, 256))


def _stave_vertices(cell: Cell, count: int) -> Float[np.ndarray, "vertices 3"]:
    """The wall's profile, swept sideways. Its inner face touches the bore's circle."""
    profile, half_width = wall_profile(cell), cell.outer_radius * math.tan(math.pi / count)
    return np.unique([(x, y, z) for x, z in profile for y in (-half_width, half_width)], axis=0)


def _add_belt(cell: Cell, spec: mujoco.MjSpec) -> None:
    (low, high), axes = belt_bounds(cell), belt_axes(cell)
    spec.worldbody.add_geom(
        name="belt",
        type=_BOX,
        pos=axes @ (low + high) / 2,
        xyaxes=axes.T[:2].ravel(),
        size=(high - low) / 2,
        rgba=[0.24, 0.27, 0.28, 1],
        **_FIXTURE,
    )


def _add_contact_sensors(cell: Cell, spec: mujoco.MjSpec) -> None:
    """Counts of contacts, and the net force on the socket, at every physics step."""
    found, force = 1, 2  # bits of the sensor's `data`
    first, net = 0, 3  # values of its `reduce`
    kinds, root = mujoco.mjtObj, spec.worldbody.first_body().name
    socket = {"objtype": kinds.mjOBJ_BODY, "objname": "socket"}
    belt = {"objtype": kinds.mjOBJ_GEOM, "objname": "belt"}
    arm = {"objtype": kinds.mjOBJ_XBODY, "objname": root}
    fixed = {"objtype": kinds.mjOBJ_BODY, "objname": obstacles.BODY}
    for name, data, reduce, between in (
        ("socket_contacts", found, first, socket),
        ("socket_force", force, net, socket),
        ("belt_contacts", found, first, belt),
        ("self_contacts", found, first, {**arm, "reftype": kinds.mjOBJ_XBODY, "refname": root}),
        *[("obstacle_contacts", found, first, fixed)] * bool(cell.obstacles),
    ):
        spec.add_sensor(
            name=name, type=mujoco.mjtSensor.mjSENS_CONTACT, intprm=[data, reduce, 1], **between
        )
