"""MuJoCo models of a cell: the arm alone for training, and the whole scene for scoring."""

import math

import mujoco
import numpy as np
from jaxtyping import Float

from mjx_insert.cell.episodes import corner_episodes
from mjx_insert.cell.neighbours import add_jaws, add_neighbours
from mjx_insert.cell.socket import BELT_GAP, add_fixture, add_socket, shape_as_prism
from mjx_insert.cell.surroundings import add_surroundings
from mjx_insert.cell.workcell import Workcell
from mjx_insert.robot.gears import add_gears
from mjx_insert.robot.poses import body_poses, pos_and_quat, posed_data, set_default_pose
from mjx_insert.robot.tool import arm_spec

SCORING_STEP = 0.0005  # s, at most
BELT_SPARE = 0.1  # m
BELT_THICKNESS = 0.03  # m
FRICTION = 0.3
CONTACT_TIME = 0.004  # s: the time constant of every contact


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
    for joint, inertia in zip(spec.joints, servo_inertia(workcell, timestep), strict=True):
        joint.armature += inertia
    for twist in add_gears(spec, workcell.gears):
        twist.armature = timestep**2 / 4 * twist.stiffness[0]  # as for the servo
    for joint in spec.joints:
        joint.frictionloss = 0  # a constraint, so training applies `Arm.friction` itself
        # This takes the damping at the mean of the old and new speed: stable, and second order.
        joint.armature += timestep / 2 * joint.damping[0]
    for element in (*spec.geoms, *spec.meshes, *spec.excludes):
        spec.delete(element)
    # MJX's compile and run time grow with the depth of the tree.
    spec.compiler.fusestatic = not (workcell.imperfections.payload or workcell.cycle)
    spec.option.timestep = timestep
    return spec.compile()


def servo_inertia(workcell: Workcell, timestep: float) -> Float[np.ndarray, " joints"]:
    """Added to each rotor, it makes the servo act in mid-step, which is stable."""
    return np.array([timestep**2 / 4, timestep / 2]) @ workcell.servo_gains


def scene_spec(workcell: Workcell, *, looks: bool = False) -> mujoco.MjSpec:
    """The whole cell with real contacts. The socket's joints follow those of the rigid arm."""
    spec = _arm_spec(workcell, looks)
    spec.modelname = "cell"
    # The control step is a whole number of physics steps.
    substeps = math.ceil(workcell.control_step / SCORING_STEP - 1e-9)
    spec.option.timestep = workcell.control_step / substeps
    spec.option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
    # The socket's huge mass loosens the solver's test, and the default leaves forces 10% off.
    spec.option.tolerance = 1e-14
    _rest_at_home(workcell, spec)
    if any(workcell.bottle.core):
        shape_as_prism(spec, spec.geom("bottle"), "bottle_prism", workcell.bottle)
    add_socket(workcell, spec)
    if workcell.belt.pitch:
        add_neighbours(workcell, spec)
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
    _add_tool_sensors(spec)
    add_surroundings(workcell, spec, belt_bounds(workcell))
    return spec


def scene_qpos(qpos: np.ndarray, seat: np.ndarray, yaw: np.ndarray | None) -> np.ndarray:
    """The positions of a scene's joints, for one state or for rows of them."""
    turn = [] if yaw is None else [np.broadcast_to(yaw, seat.shape[:-1])[..., None]]
    return np.concatenate([qpos, seat, *turn], axis=-1)


def scoring_model(workcell: Workcell, ghost: bool = False) -> mujoco.MjModel:
    """The scene with gears and servo, and without what is only to be seen, which slows a step.

    With `ghost`, the socket is a solid cylinder around itself, through which the bottle passes.
    """
    spec = scene_spec(workcell)
    if ghost:
        spec.add_exclude(bodyname1="bottle", bodyname2="socket")
        for stave in [geom for geom in spec.geoms if geom.name.startswith("socket_wall_")]:
            spec.delete(stave)
        top, solid = 1.01 * workcell.socket.depth, spec.geom("socket_floor")
        solid.pos[2] = (top - BELT_GAP) / 2
        solid.size[:2] = 1.1 * workcell.socket.outer_radius, (top + BELT_GAP) / 2
    spec.compiler.discardvisual = True
    spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_CLAMPCTRL  # as in training
    if workcell.servo:
        _add_servo(workcell, spec)
    add_gears(spec, workcell.gears)
    return spec.compile()


def scene_xml(workcell: Workcell) -> str:
    """The scene as MJCF, which opens in plain MuJoCo beside the files of `cell_files`."""
    spec = scene_spec(workcell, looks=True)
    spec.compile()
    return spec.to_xml()


def belt_bounds(workcell: Workcell) -> Float[np.ndarray, "2 3"]:
    """The lowest and the highest corner of the belt's slab along its axes, in metres."""
    corners = corner_episodes(workcell)
    seats = np.r_[corners.target_pos, corners.target_at(workcell.cycle_time)] @ workcell.belt.axes
    low, high = seats.min(0) - BELT_SPARE, seats.max(0) + BELT_SPARE
    high[2] = seats[:, 2].min() - BELT_GAP
    low[2] = high[2] - BELT_THICKNESS
    return np.array([low, high])


def _arm_spec(workcell: Workcell, looks: bool = False) -> mujoco.MjSpec:
    return arm_spec(workcell.robot, workcell.gripper, workcell.bottle, workcell.actuator, looks)


def _rest_at_home(workcell: Workcell, spec: mujoco.MjSpec) -> None:
    """Makes home the model's default pose, so that the scene opens with nothing in collision."""
    data = posed_data(spec.compile(), workcell.home)
    set_default_pose(spec, workcell.home, body_poses(data), data.xanchor, data.xaxis)


def _add_servo(workcell: Workcell, spec: mujoco.MjSpec) -> None:
    """Each control is then a set point, and the torque that holds the arm up shares the limit."""
    # An explicit step applies just the torque that is clipped and reported. An implicit one applies
    # a few percent less, and is for rotors so light that the servo's damping would be unstable.
    sizes, rotors = workcell.imperfections, workcell.arm.model.dof_armature
    impulse = spec.option.timestep * workcell.servo_gains[1] * (1 + sizes.torque_gain)
    if (impulse > (1 - sizes.armature) * rotors).any():
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    drives = zip(spec.actuators, *workcell.servo_gains, workcell.arm.torque_limit, strict=True)
    for motor, stiffness, damping, limit in drives:
        motor.set_to_position(kp=stiffness, kv=damping)
        joint = spec.joint(motor.target)
        joint.actgravcomp, joint.actfrcrange = True, [-limit, limit]
        sensor = spec.add_sensor(
            name=f"load_{joint.name}", objtype=mujoco.mjtObj.mjOBJ_JOINT, objname=joint.name
        )
        sensor.type = mujoco.mjtSensor.mjSENS_JOINTACTFRC


def _add_belt(workcell: Workcell, spec: mujoco.MjSpec) -> None:
    (low, high), axes = belt_bounds(workcell), workcell.belt.axes
    color, heading = [0.24, 0.27, 0.28, 1], axes.T[:2].ravel()
    belt = add_fixture(spec.worldbody, "belt", "box", color, xyaxes=heading)
    belt.pos, belt.size = axes @ (low + high) / 2, (high - low) / 2


def _add_obstacles(workcell: Workcell, spec: mujoco.MjSpec) -> None:
    body, color = spec.worldbody.add_body(name="obstacles"), [0.78, 0.3, 0.26, 1]
    for index, obstacle in enumerate(workcell.obstacles):
        geom = add_fixture(body, f"obstacle_{index}", obstacle.shape, color, size=obstacle.size)
        geom.pos, geom.quat = pos_and_quat(obstacle.pose)


def _add_contact_sensors(workcell: Workcell, spec: mujoco.MjSpec) -> None:
    """Add counts of contacts, and the net forces on the socket and on its neighbours."""
    found, force = 1, 2  # bits of the sensor's `data`
    first, net = 0, 3  # values of its `reduce`
    kinds, root = mujoco.mjtObj, spec.worldbody.first_body().name
    socket = {"objtype": kinds.mjOBJ_BODY, "objname": "socket"}
    belt = {"objtype": kinds.mjOBJ_GEOM, "objname": "belt"}
    arm = {"objtype": kinds.mjOBJ_XBODY, "objname": root}
    fixed = {"objtype": kinds.mjOBJ_BODY, "objname": "obstacles"}
    row = {"objtype": kinds.mjOBJ_XBODY, "objname": "neighbours"}
    sensors = [
        ("socket_contacts", found, first, socket),
        ("socket_force", force, net, socket),
        ("belt_contacts", found, first, belt),
        ("self_contacts", found, first, {**arm, "reftype": kinds.mjOBJ_XBODY, "refname": root}),
    ]
    if workcell.obstacles:
        sensors.append(("obstacle_contacts", found, first, fixed))
    if workcell.belt.pitch:
        sensors.append(("neighbour_contacts", found, first, row))
        sensors.append(("neighbour_force", force, net, row))
    for name, data, reduce, between in sensors:
        sensor = spec.add_sensor(name=name, intprm=[data, reduce, 1], **between)
        sensor.type = mujoco.mjtSensor.mjSENS_CONTACT


def _add_tool_sensors(spec: mujoco.MjSpec) -> None:
    kinds = {"position": "POS", "axis": "ZAXIS", "heading": "XAXIS", "velocity": "LINVEL"}
    tip = {"objtype": mujoco.mjtObj.mjOBJ_SITE, "objname": "tip"}
    for name, kind in kinds.items():
        sensor = spec.add_sensor(name=f"tip_{name}", **tip)
        sensor.type = getattr(mujoco.mjtSensor, f"mjSENS_FRAME{kind}")
    flange = spec.add_sensor(name="flange_velocity", objtype=tip["objtype"], objname="flange")
    flange.type = mujoco.mjtSensor.mjSENS_FRAMELINVEL
