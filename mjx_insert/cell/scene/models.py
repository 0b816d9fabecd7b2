"""The MuJoCo models of a cell: the arm alone for training, and the whole scene for scoring."""

import math

import mujoco
import numpy as np
from jaxtyping import Float

from mjx_insert.cell.lane import travel_corners
from mjx_insert.cell.scene.neighbours import add_jaws, add_neighbours
from mjx_insert.cell.scene.socket import BELT_GAP, add_fixture, add_socket, shape_as_prism
from mjx_insert.cell.scene.tray import add_tray
from mjx_insert.cell.scene.visuals import add_visuals
from mjx_insert.cell.workcell import Workcell
from mjx_insert.robot.gears import add_gears
from mjx_insert.robot.poses import body_poses, pos_and_quat, posed_data, set_default_pose
from mjx_insert.robot.tool import arm_spec

SCORING_STEP = 0.0005
"""Longest physics step of the scene, in seconds."""
BELT_MARGIN = 0.1
"""Distance by which the belt reaches beyond the served seat's travel on each side, in metres."""
BELT_THICKNESS = 0.03
"""Thickness of the belt's slab, in metres."""
FRICTION = 0.3
"""Coefficient of sliding friction of every contact."""
CONTACT_TIME = 0.004
"""Time constant of every contact, in seconds."""

_BELT_COLOR = [0.24, 0.27, 0.28, 1]
_OBSTACLE_COLOR = [0.78, 0.3, 0.26, 1]

# The `intprm` of a contact sensor: the bits of its `data`, its `reduce`, and its number of slots.
_CONTACT_COUNT = [1, 0, 1]
_NET_FORCE = [2, 3, 1]

_DISABLE = mujoco.mjtDisableBit
_OBJECT = mujoco.mjtObj
_SENSOR = mujoco.mjtSensor


def training_model(workcell: Workcell, timestep: float) -> mujoco.MjModel:
    """Return the model of the arm alone, without collisions, for a `timestep` in seconds.

    Loss terms stand in for the contacts and the joint limits.
    """
    spec = _arm_spec(workcell)
    spec.option.timestep = timestep
    spec.option.disableflags |= _DISABLE.mjDSBL_CONSTRAINT | _DISABLE.mjDSBL_CONTACT
    # Gravity and its exact compensation cancel, so neither need be computed.
    spec.option.disableflags |= _DISABLE.mjDSBL_GRAVITY
    for body in spec.bodies:
        body.gravcomp = 0
    # The plant clips the commands itself, and a motor with a gain above 1 may exceed the limit.
    spec.option.disableflags |= _DISABLE.mjDSBL_CLAMPCTRL

    for joint, inertia in zip(spec.joints, servo_inertia(workcell, timestep), strict=True):
        joint.armature += inertia
    # This inertia makes a gear's spring act at the step's midpoint, as in `servo_inertia`.
    for twist in add_gears(spec, workcell.gears):
        twist.armature = timestep**2 / 4 * twist.stiffness[0]
    spec.option.disableflags |= _DISABLE.mjDSBL_EULERDAMP
    for joint in spec.joints:
        # Dry friction is a constraint in MuJoCo, so training applies `Arm.friction` itself.
        joint.frictionloss = 0
        # This takes the damping at the mean of the old and new speed: stable, and second order.
        joint.armature += timestep / 2 * joint.damping[0]

    for element in (*spec.geoms, *spec.meshes, *spec.excludes):
        spec.delete(element)
    # MJX's compile and run time grow with the depth of the tree.
    spec.compiler.fusestatic = not (workcell.imperfections.payload or workcell.cycle)
    return spec.compile()


def servo_inertia(workcell: Workcell, timestep: float) -> Float[np.ndarray, " joints"]:
    """Return the inertia in kg m² to add to each rotor so that the servo is integrated implicitly.

    With this inertia, an explicit step applies the servo's torque as of the step's midpoint, which
    keeps a stiff servo stable.
    """
    return np.array([timestep**2 / 4, timestep / 2]) @ workcell.servo_gains


def scene_spec(workcell: Workcell, *, looks: bool = False, ghost: bool = False) -> mujoco.MjSpec:
    """Return the spec of the whole cell, with contacts and with rigid gears.

    In `qpos`, the socket's joints come after the arm's.

    Args:
        workcell: The cell.
        looks: Whether to add the robot's visual meshes, which are slow to compile.
        ghost: Whether to replace the socket with a solid cylinder that encloses it. The bottle
            passes through that cylinder, and the rest of the arm collides with it. `add_tray`
            simplifies a tray likewise.
    """
    spec = _arm_spec(workcell, looks)
    spec.modelname = "cell"
    # The control step is a whole number of physics steps.
    substeps = math.ceil(workcell.control_step / SCORING_STEP - 1e-9)
    spec.option.timestep = workcell.control_step / substeps
    spec.option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
    # The socket's huge mass loosens the solver's convergence test, so the default tolerance leaves
    # forces 10% off.
    spec.option.tolerance = 1e-14
    _rest_at_home(workcell, spec)
    if any(workcell.bottle.core):
        shape_as_prism(spec, spec.geom("bottle"), "bottle_prism", workcell.bottle)
    add_socket(workcell, spec)
    if ghost:
        _make_socket_solid(workcell, spec)
    if workcell.belt.pitch or workcell.tray:
        add_neighbours(workcell, spec)
    if workcell.tray:
        add_tray(workcell, spec, ghost)
    _add_belt(workcell, spec)
    if workcell.obstacles:
        _add_obstacles(workcell, spec)
    if workcell.cycle:
        add_jaws(workcell, spec)
    for geom in spec.geoms:
        if geom.contype or geom.conaffinity:
            geom.friction[0] = FRICTION
            geom.solref = [CONTACT_TIME, 1]
            geom.solimp[:3] = [0.95, 0.99, 0.0001]
    _add_contact_sensors(workcell, spec)
    _add_tool_sensors(workcell, spec)
    add_visuals(workcell, spec, belt_bounds(workcell))
    return spec


def scoring_model(workcell: Workcell, ghost: bool = False) -> mujoco.MjModel:
    """Return the scene with its gears and servo, and without the visuals, which slow a step.

    `scene_spec` describes `ghost`.
    """
    spec = scene_spec(workcell, ghost=ghost)
    spec.compiler.discardvisual = True
    # As in training, the plant clips the commands, and a motor with a gain above 1 may exceed the
    # limit.
    spec.option.disableflags |= _DISABLE.mjDSBL_CLAMPCTRL
    if workcell.servo:
        _add_servo(workcell, spec)
    add_gears(spec, workcell.gears)
    return spec.compile()


def scene_xml(workcell: Workcell) -> str:
    """Return the scene as MJCF, which opens in plain MuJoCo beside the files of `cell_files`."""
    spec = scene_spec(workcell, looks=True)
    spec.compile()
    return spec.to_xml()


def belt_bounds(workcell: Workcell) -> Float[np.ndarray, "2 3"]:
    """Return the minimum and the maximum corner of the belt's slab, in metres along `Belt.axes`."""
    seats = np.vstack(travel_corners(workcell)) @ workcell.belt.axes
    low = seats.min(0) - BELT_MARGIN
    high = seats.max(0) + BELT_MARGIN
    high[2] = seats[:, 2].min() - BELT_GAP
    low[2] = high[2] - BELT_THICKNESS
    return np.array([low, high])


def scene_qpos(qpos: np.ndarray, seat: np.ndarray, yaw: np.ndarray | None) -> np.ndarray:
    """Return the positions of a scene's joints, for one state or for rows of them.

    Args:
        qpos: The arm's joint angles, in radians.
        seat: The position of the served seat, in metres.
        yaw: The socket's yaw in radians, or None if the cell's socket has no yaw.
    """
    columns = [qpos, seat]
    if yaw is not None:
        columns.append(np.broadcast_to(yaw, seat.shape[:-1])[..., None])
    return np.concatenate(columns, axis=-1)


def first_collision(model: mujoco.MjModel, poses: Float[np.ndarray, "poses nq"]) -> list[str]:
    """Return the names of the first two geoms that collide in any of these poses, or no names."""
    data = mujoco.MjData(model)
    for qpos in poses:
        data.qpos = qpos
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        if data.ncon:
            return [model.geom(geom).name for geom in sorted(data.contact.geom[0])]
    return []


def geom_label(workcell: Workcell, geom: str) -> str:
    """Return the name that a message uses for the scene's geom named `geom`."""
    if geom.startswith("obstacle_"):
        return workcell.obstacles[int(geom.removeprefix("obstacle_"))].label
    if geom.startswith("neighbour_"):
        _, _, part = geom.rpartition("_")
        return f"neighbouring {part}"
    if geom.startswith("tray_"):
        return "bottle in the tray" if geom.endswith("_bottle") else "tray"
    if geom == "jaws":
        return "open gripper"
    return "socket" if geom.startswith("socket") else geom


def _arm_spec(workcell: Workcell, looks: bool = False) -> mujoco.MjSpec:
    return arm_spec(workcell.robot, workcell.gripper, workcell.bottle, workcell.actuator, looks)


def _rest_at_home(workcell: Workcell, spec: mujoco.MjSpec) -> None:
    """Make home the model's default pose, so that the scene opens with nothing in collision."""
    data = posed_data(spec.compile(), workcell.home)
    set_default_pose(spec, workcell.home, body_poses(data), data.xanchor, data.xaxis)


def _make_socket_solid(workcell: Workcell, spec: mujoco.MjSpec) -> None:
    """Replace the socket's wall with one cylinder around it, which the bottle passes through."""
    spec.add_exclude(bodyname1="bottle", bodyname2="socket")
    for stave in [geom for geom in spec.geoms if geom.name.startswith("socket_wall_")]:
        spec.delete(stave)
    top = 1.01 * workcell.socket.depth
    cylinder = spec.geom("socket_floor")
    cylinder.pos[2] = (top - BELT_GAP) / 2
    cylinder.size[:2] = [1.1 * workcell.socket.outer_radius, (top + BELT_GAP) / 2]


def _add_servo(workcell: Workcell, spec: mujoco.MjSpec) -> None:
    """Turn each motor into a position servo, whose torque limit includes the gravity torque."""
    stiffness, damping = workcell.servo_gains
    # An explicit step applies just the torque that is clipped and reported. An implicit one applies
    # a few percent less, and is for rotors so light that the servo's damping would be unstable.
    largest_impulse = spec.option.timestep * damping * (1 + workcell.imperfections.torque_gain)
    lightest_rotors = (1 - workcell.imperfections.armature) * workcell.arm.model.dof_armature
    if (largest_impulse > lightest_rotors).any():
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    drives = zip(spec.actuators, stiffness, damping, workcell.arm.torque_limit, strict=True)
    for motor, kp, kv, limit in drives:
        motor.set_to_position(kp=kp, kv=kv)
        joint = spec.joint(motor.target)
        joint.actgravcomp = True
        joint.actfrcrange = [-limit, limit]
        spec.add_sensor(
            name=f"load_{joint.name}",
            type=_SENSOR.mjSENS_JOINTACTFRC,
            objtype=_OBJECT.mjOBJ_JOINT,
            objname=joint.name,
        )


def _add_belt(workcell: Workcell, spec: mujoco.MjSpec) -> None:
    low, high = belt_bounds(workcell)
    axes = workcell.belt.axes
    belt = add_fixture(spec.worldbody, "belt", "box", _BELT_COLOR, xyaxes=axes.T[:2].ravel())
    belt.pos = axes @ (low + high) / 2
    belt.size = (high - low) / 2


def _add_obstacles(workcell: Workcell, spec: mujoco.MjSpec) -> None:
    body = spec.worldbody.add_body(name="obstacles")
    for index, obstacle in enumerate(workcell.obstacles):
        geom = add_fixture(body, f"obstacle_{index}", obstacle.shape, _OBSTACLE_COLOR)
        geom.size = obstacle.size
        geom.pos, geom.quat = pos_and_quat(obstacle.pose)


def _add_contact_sensors(workcell: Workcell, spec: mujoco.MjSpec) -> None:
    """Add counts of contacts, and the net forces on the socket and on its neighbours."""

    def add(name: str, output: list[int], kind: mujoco.mjtObj, target: str) -> mujoco.MjsSensor:
        return spec.add_sensor(
            name=name, type=_SENSOR.mjSENS_CONTACT, intprm=output, objtype=kind, objname=target
        )

    # For a contact sensor, an XBODY is a body with its whole subtree.
    subtree = _OBJECT.mjOBJ_XBODY
    base = spec.worldbody.first_body().name
    add("socket_contacts", _CONTACT_COUNT, _OBJECT.mjOBJ_BODY, "socket")
    add("socket_force", _NET_FORCE, _OBJECT.mjOBJ_BODY, "socket")
    add("belt_contacts", _CONTACT_COUNT, _OBJECT.mjOBJ_GEOM, "belt")
    self_contacts = add("self_contacts", _CONTACT_COUNT, subtree, base)
    self_contacts.reftype = subtree
    self_contacts.refname = base
    if workcell.obstacles:
        add("obstacle_contacts", _CONTACT_COUNT, _OBJECT.mjOBJ_BODY, "obstacles")
    if workcell.belt.pitch or workcell.tray:
        add("neighbour_contacts", _CONTACT_COUNT, subtree, "neighbours")
        add("neighbour_force", _NET_FORCE, subtree, "neighbours")
    if workcell.tray:
        add("tray_contacts", _CONTACT_COUNT, subtree, "tray")
    if spec.body("tray_pocket"):
        add("pocket_contacts", _CONTACT_COUNT, _OBJECT.mjOBJ_BODY, "tray_pocket")


def _add_tool_sensors(workcell: Workcell, spec: mujoco.MjSpec) -> None:
    """Add sensors for the pose and velocity of the bottle's base, and the flange's velocity.

    With a tray, another gives the tool's own tip, where a bottle's base is with no grasp offset.
    """
    sensors = [
        ("tip_position", _SENSOR.mjSENS_FRAMEPOS, "tip"),
        ("tip_axis", _SENSOR.mjSENS_FRAMEZAXIS, "tip"),
        ("tip_heading", _SENSOR.mjSENS_FRAMEXAXIS, "tip"),
        ("tip_velocity", _SENSOR.mjSENS_FRAMELINVEL, "tip"),
        ("flange_velocity", _SENSOR.mjSENS_FRAMELINVEL, "flange"),
    ]
    if workcell.tray:
        position = [0, 0, workcell.gripper.length]
        spec.body("gripper").add_site(name="tool_tip", pos=position, size=[0.002] * 3, group=4)
        sensors.append(("tool_position", _SENSOR.mjSENS_FRAMEPOS, "tool_tip"))
    for name, kind, site in sensors:
        spec.add_sensor(name=name, type=kind, objtype=_OBJECT.mjOBJ_SITE, objname=site)
