"""MuJoCo models of a cell: the arm alone for training, and the whole scene for scoring."""

import math
from typing import Any

import mujoco
import numpy as np
from jaxtyping import Float

from mjx_insert.cell.episodes import corner_episodes
from mjx_insert.cell.surroundings import add_surroundings
from mjx_insert.cell.workcell import Socket, Workcell
from mjx_insert.robot.poses import body_poses, from_pose, posed, set_default_pose
from mjx_insert.robot.tool import arm_spec

SCORING_STEP = 0.0005  # s, at most
FLOOR_GAP = 0.001  # m from the seat down to the socket's floor
BELT_GAP = 0.011  # m from the lowest seat down to the belt
BELT_SPARE = 0.1  # m
BELT_THICKNESS = 0.03  # m
FRICTION = 0.3
CONTACT_TIME = 0.004  # s: the time constant of every contact


Wall = Float[Any, "corners 2"]
"""What `wall_profile` gives, in NumPy or JAX. Its corners `[1:-2]` are the lead-in."""


def training_model(workcell: Workcell, timestep: float) -> mujoco.MjModel:
    """The arm in free space. Loss terms stand in for the contacts and joint limits."""
    spec = _arm_spec(workcell)
    # Gravity and its exact compensation cancel, so neither need be computed.
    for body in spec.bodies:
        body.gravcomp = 0
    flags = mujoco.mjtDisableBit
    spec.option.disableflags |= flags.mjDSBL_CONSTRAINT | flags.mjDSBL_CONTACT
    spec.option.disableflags |= flags.mjDSBL_GRAVITY | flags.mjDSBL_EULERDAMP
    # The plant limits the commands, and a strong motor gives more.
    spec.option.disableflags |= flags.mjDSBL_CLAMPCTRL
    for joint in spec.joints:
        joint.frictionloss = 0  # a constraint, so training applies `Arm.friction` itself
        # This takes the damping at the mean of the old and new speed: stable, and second order.
        joint.armature += timestep / 2 * joint.damping[0]
    for element in (*spec.geoms, *spec.meshes, *spec.excludes):
        spec.delete(element)
    # MJX's compile and run time grow with the depth of the tree.
    spec.compiler.fusestatic = not workcell.imperfections.payload
    spec.option.timestep = timestep
    return spec.compile()


def scene_spec(workcell: Workcell, *, looks: bool = False) -> mujoco.MjSpec:
    """The whole cell with real contacts. The last three joints place the seat, in metres."""
    spec = _arm_spec(workcell, looks)
    spec.modelname = "cell"
    # The control step is a whole number of physics steps.
    substeps = math.ceil(workcell.control_step / SCORING_STEP - 1e-9)
    spec.option.timestep = workcell.control_step / substeps
    spec.option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
    # The socket's huge mass loosens the solver's test, and the default leaves forces 10% off.
    spec.option.tolerance = 1e-14
    _rest_at_home(workcell, spec)
    _add_socket(workcell, spec)
    _add_belt(workcell, spec)
    if workcell.obstacles:
        _add_obstacles(workcell, spec)
    for geom in spec.geoms:
        if geom.contype or geom.conaffinity:
            geom.friction[0] = FRICTION
            geom.solref = [CONTACT_TIME, 1]
            geom.solimp[:3] = [0.95, 0.99, 0.0001]
    _add_contact_sensors(workcell, spec)
    add_surroundings(spec, workcell.belt.axes, belt_bounds(workcell))
    return spec


def scoring_model(workcell: Workcell) -> mujoco.MjModel:
    """The scene without what is only there to be seen, which would slow every step."""
    spec = scene_spec(workcell)
    spec.compiler.discardvisual = True
    spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_CLAMPCTRL  # as in training
    return spec.compile()


def scene_xml(workcell: Workcell) -> str:
    """The scene as MJCF, which opens in plain MuJoCo beside the files of `cell_files`."""
    spec = scene_spec(workcell, looks=True)
    spec.compile()
    return spec.to_xml()


def wall_profile(socket: Socket, lead_in: Float[Any, "points 2"] | None = None) -> Wall:
    """The socket's wall in section, as radius and height over the seat.

    It runs up the bore, over the lead-in and down the outside. `lead_in` replaces the socket's own,
    and may be a JAX array.
    """
    points = socket.lead_in if lead_in is None else lead_in
    inner, outer, depth = socket.bore_radius, socket.outer_radius, socket.depth
    bore, outside = np.array([(inner, -FLOOR_GAP)]), np.array([(outer, depth), (outer, -FLOOR_GAP)])
    flare = points * np.array([1, -1]) + np.array([inner, depth])
    return points.__array_namespace__().concat([bore, flare, outside])


def belt_bounds(workcell: Workcell) -> Float[np.ndarray, "2 3"]:
    """The lowest and the highest corner of the belt's slab along its axes, in metres."""
    corners = corner_episodes(workcell)
    seats = np.r_[corners.target_pos, corners.target_at(workcell.duration)] @ workcell.belt.axes
    low, high = seats.min(0) - BELT_SPARE, seats.max(0) + BELT_SPARE
    high[2] = seats[:, 2].min() - BELT_GAP
    low[2] = high[2] - BELT_THICKNESS
    return np.array([low, high])


def _arm_spec(workcell: Workcell, looks: bool = False) -> mujoco.MjSpec:
    return arm_spec(workcell.robot, workcell.gripper, workcell.bottle, workcell.actuator, looks)


def _rest_at_home(workcell: Workcell, spec: mujoco.MjSpec) -> None:
    """Makes home the model's default pose, so that the scene opens with nothing in collision."""
    data = posed(spec.compile(), workcell.home)
    set_default_pose(spec, workcell.home, body_poses(data), data.xanchor, data.xaxis)


def _add_socket(workcell: Workcell, spec: mujoco.MjSpec) -> None:
    # So heavy that nothing slows it. Armature would not do: MuJoCo scales a contact's stiffness by
    # the mass alone of a body that only slides.
    socket = spec.worldbody.add_body(
        name="socket", gravcomp=1, explicitinertial=True, mass=1e9, ipos=[0, 0, 0], inertia=[1] * 3
    )
    socket.pos = workcell.socket.position
    # Slides, because contacts see a mocap body as standing still.
    for name, axis, start in zip("xyz", np.eye(3), socket.pos, strict=True):
        joint = socket.add_joint(name=f"socket_{name}", axis=axis, ref=start)
        joint.type, joint.limited = mujoco.mjtJoint.mjJNT_SLIDE, mujoco.mjtLimited.mjLIMITED_FALSE
    # A mesh collides as its convex hull, so the wall is a ring of overlapping staves.
    count = _stave_count(workcell)
    spec.add_mesh(name="stave", uservert=_stave_vertices(workcell, count).ravel())
    color = [0.2, 0.5, 0.72, 1]
    for index in range(count):
        half_angle = math.pi * index / count
        stave = _add_fixture(socket, f"socket_wall_{index}", "mesh", color)
        stave.meshname, stave.quat = "stave", [math.cos(half_angle), 0, 0, math.sin(half_angle)]
    floor = _add_fixture(socket, "socket_floor", "cylinder", color)
    floor.pos = [0, 0, -(BELT_GAP + FLOOR_GAP) / 2]
    floor.size = [workcell.socket.outer_radius, (BELT_GAP - FLOOR_GAP) / 2, 0]
    socket.add_site(name="seat", size=[0.002] * 3, group=4)


def _stave_count(workcell: Workcell) -> int:
    """Enough flat faces that the corners between them add at most 5% to the clearance."""
    radius, slack = workcell.socket.bore_radius, 0.05 * workcell.socket.clearance
    needed = math.pi / math.acos(radius / (radius + slack))
    return int(np.clip(4 * math.ceil(needed / 4), 32, 256))


def _stave_vertices(workcell: Workcell, count: int) -> Float[np.ndarray, "vertices 3"]:
    """The wall's profile, swept sideways. Its inner face touches the bore's circle."""
    profile = wall_profile(workcell.socket)
    half_width = workcell.socket.outer_radius * math.tan(math.pi / count)
    return np.unique([(x, y, z) for x, z in profile for y in (-half_width, half_width)], axis=0)


def _add_belt(workcell: Workcell, spec: mujoco.MjSpec) -> None:
    (low, high), axes = belt_bounds(workcell), workcell.belt.axes
    color, heading = [0.24, 0.27, 0.28, 1], axes.T[:2].ravel()
    belt = _add_fixture(spec.worldbody, "belt", "box", color, xyaxes=heading)
    belt.pos, belt.size = axes @ (low + high) / 2, (high - low) / 2


def _add_obstacles(workcell: Workcell, spec: mujoco.MjSpec) -> None:
    body, color = spec.worldbody.add_body(name="obstacles"), [0.78, 0.3, 0.26, 1]
    for index, obstacle in enumerate(workcell.obstacles):
        geom = _add_fixture(body, f"obstacle_{index}", obstacle.shape, color, size=obstacle.size)
        geom.pos, geom.quat = from_pose(obstacle.pose)


def _add_fixture(body: mujoco.MjsBody, name: str, shape: str, color: list, **more: Any) -> Any:
    """A geom that touches the arm and the bottle, and no other fixture."""
    kind = getattr(mujoco.mjtGeom, f"mjGEOM_{shape.upper()}")
    return body.add_geom(name=name, type=kind, rgba=color, contype=0, conaffinity=1, **more)


def _add_contact_sensors(workcell: Workcell, spec: mujoco.MjSpec) -> None:
    """Counts of contacts, and the net force on the socket, at every physics step."""
    found, force = 1, 2  # bits of the sensor's `data`
    first, net = 0, 3  # values of its `reduce`
    kinds, root = mujoco.mjtObj, spec.worldbody.first_body().name
    socket = {"objtype": kinds.mjOBJ_BODY, "objname": "socket"}
    belt = {"objtype": kinds.mjOBJ_GEOM, "objname": "belt"}
    arm = {"objtype": kinds.mjOBJ_XBODY, "objname": root}
    fixed = {"objtype": kinds.mjOBJ_BODY, "objname": "obstacles"}
    for name, data, reduce, between in (
        ("socket_contacts", found, first, socket),
        ("socket_force", force, net, socket),
        ("belt_contacts", found, first, belt),
        ("self_contacts", found, first, {**arm, "reftype": kinds.mjOBJ_XBODY, "refname": root}),
        *[("obstacle_contacts", found, first, fixed)] * bool(workcell.obstacles),
    ):
        sensor = spec.add_sensor(name=name, intprm=[data, reduce, 1], **between)
        sensor.type = mujoco.mjtSensor.mjSENS_CONTACT
