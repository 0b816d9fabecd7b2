"""The tool: the gripper and the bottle that the arm carries, and the spec of all three."""

import mujoco
import numpy as np
from jaxtyping import Float, Int

from mjx_insert.actuator.model.fitted import ActuatorModel
from mjx_insert.robot.description import MOUNTS, Bottle, Gripper, Robot
from mjx_insert.robot.geoms import mesh_vertices
from mjx_insert.robot.poses import pos_and_quat, pose_from_quat, posed_data
from mjx_insert.robot.spec import robot_spec

GRIPPER_RADIUS = 0.035
"""Radius of the cylinder that approximates the gripper in collisions, in metres."""

GRIPPER_INERTIA_RADIUS = 0.05
"""Radius of the solid ball whose inertia the gripper has, in metres."""

BOTTLE_COLOR = [0.93, 0.6, 0.16, 1]
"""Colour of every bottle, as RGBA."""


def arm_spec(
    robot: Robot,
    gripper: Gripper,
    bottle: Bottle,
    actuator: ActuatorModel | None = None,
    looks: bool = False,
) -> mujoco.MjSpec:
    """Return the spec of the mounted arm with its tool. The site "tip" is the bottle's base.

    Args:
        robot: The arm and its mounting.
        gripper: The gripper on the flange.
        bottle: The bottle in the gripper.
        actuator: A fitted actuator model, whose rotors and damping replace the arm's own.
        looks: Whether to add the robot's visual meshes, which are slow to compile.
    """
    spec = robot_spec(robot, looks=looks)
    if robot.mount in ("wall", "ceiling"):
        base = spec.worldbody.first_body()
        pose = pose_from_quat(base.pos, base.quat)
        base.pos, base.quat = pos_and_quat(MOUNTS[robot.mount] @ pose[:3])
    gripper_body = _add_gripper(spec, gripper, bottle)
    _add_bottle(spec, gripper_body, gripper.length, bottle)
    if actuator:
        _apply_fitted_drive(spec, actuator)
    return spec


def bottle_outline(bottle: Bottle, sides: int = 64) -> Float[np.ndarray, "sides 2"]:
    """Return the corners of a polygon that circumscribes the bottle's outline, in metres."""
    angles = (np.arange(sides) + 0.5) * 2 * np.pi / sides
    outward = np.column_stack([np.cos(angles), np.sin(angles)])
    return np.sign(outward) * bottle.core + outward * bottle.corner / np.cos(np.pi / sides)


def geoms_beside_bottle(model: mujoco.MjModel) -> Int[np.ndarray, " geoms"]:
    """Return the indices of the collision geoms rigidly attached to the bottle, such as fingers."""
    bottle = model.geom("bottle").id
    welds = model.body_weldid[model.geom_bodyid]
    geoms = np.flatnonzero((welds == welds[bottle]) & (model.geom_contype > 0))
    return geoms[geoms != bottle]


def finger_reach(model: mujoco.MjModel, bottle: Bottle) -> float:
    """Return how far the geoms that are fixed to the flange reach below the bottle's top, in m.

    The result is zero unless a robot file has fingers.
    """
    data = posed_data(model, model.qpos0)
    held = model.geom("bottle").id
    down = data.geom_xmat[held].reshape(3, 3)[:, 2]
    top = data.geom_xpos[held] @ down - bottle.height / 2
    lowest = [_support(model, data, geom, down) for geom in geoms_beside_bottle(model)]
    return float(max([top, *lowest]) - top)


def _support(model: mujoco.MjModel, data: mujoco.MjData, geom: int, direction: np.ndarray) -> float:
    """Return the largest coordinate of a geom's points along a unit vector, in metres."""
    local = direction @ data.geom_xmat[geom].reshape(3, 3)
    size = model.geom_size[geom]
    kinds = mujoco.mjtGeom
    match kinds(model.geom_type[geom]):
        case kinds.mjGEOM_MESH:
            extent = (mesh_vertices(model, model.geom_dataid[geom]) @ local).max()
        case kinds.mjGEOM_BOX:
            extent = size @ abs(local)
        case kinds.mjGEOM_ELLIPSOID:
            extent = np.linalg.norm(size * local)
        case kinds.mjGEOM_CYLINDER:
            extent = size[0] * np.hypot(*local[:2]) + size[1] * abs(local[2])
        case kinds.mjGEOM_CAPSULE:
            extent = size[0] + size[1] * abs(local[2])
        case _:
            extent = size[0]
    return float(data.geom_xpos[geom] @ direction + extent)


def _add_gripper(spec: mujoco.MjSpec, gripper: Gripper, bottle: Bottle) -> mujoco.MjsBody:
    """Add the gripper at the flange, as a cylinder down to the bottle's top, and return it."""
    flange = spec.site("flange")
    body = flange.parent.add_body(
        name="gripper",
        pos=flange.pos,
        quat=flange.quat,
        gravcomp=1,
        explicitinertial=True,
        mass=gripper.mass,
        ipos=[0, 0, gripper.center_of_mass],
        inertia=[0.4 * gripper.mass * GRIPPER_INERTIA_RADIUS**2] * 3,
    )
    length = gripper.length - bottle.height
    if length > 0:
        cylinder = _add_cylinder(spec, body, GRIPPER_RADIUS, length)
        cylinder.pos = [0, 0, length / 2]
        cylinder.rgba = [0.16, 0.17, 0.19, 1]
    return body


def _add_bottle(
    spec: mujoco.MjSpec, gripper_body: mujoco.MjsBody, tool_length: float, bottle: Bottle
) -> None:
    """Add the bottle's body to the gripper, with its bounding cylinder as the collision geom."""
    xx, yy = _mean_square_coordinates(bottle)
    zz = bottle.height**2 / 12
    body = gripper_body.add_body(
        name="bottle",
        pos=[0, 0, tool_length - bottle.height / 2],
        gravcomp=1,
        explicitinertial=True,
        mass=bottle.mass,
        ipos=[0, 0, 0],
        inertia=bottle.mass * np.array([yy + zz, xx + zz, xx + yy]),
    )
    cylinder = _add_cylinder(spec, body, bottle.radius, bottle.height)
    cylinder.rgba = BOTTLE_COLOR
    body.add_site(name="tip", pos=[0, 0, bottle.height / 2], size=[0.002] * 3, group=4)


def _mean_square_coordinates(bottle: Bottle) -> Float[np.ndarray, "2"]:
    """Return the means of x² and y² over the area of the bottle's outline, in m²."""
    # The outline is a rectangle, a strip on each of its sides, and a quadrant at each corner.
    half = np.array(bottle.core)
    r = bottle.corner
    area = 4 * half.prod() + 4 * r * half.sum() + np.pi * r**2
    rectangles = 4 / 3 * (half[::-1] * (half + r) ** 3 + r * half**3)
    return (rectangles + np.pi * r**2 * half**2 + 8 / 3 * half * r**3 + np.pi / 4 * r**4) / area


def _add_cylinder(
    spec: mujoco.MjSpec, body: mujoco.MjsBody, radius: float, height: float
) -> mujoco.MjsGeom:
    """Add a cylinder that is named after its body, and return it."""
    kind = mujoco.mjtGeom.mjGEOM_CYLINDER
    return body.add_geom(spec.default, name=body.name, type=kind, size=[radius, height / 2, 0])


def _apply_fitted_drive(spec: mujoco.MjSpec, actuator: ActuatorModel) -> None:
    """Set the joints' armature and viscous damping to a fitted model's, and remove dry friction.

    The torque that the fitted model computes includes all other effects.
    """
    drive = actuator.motor.drive
    for joint, armature, viscous in zip(spec.joints, drive.armature, drive.viscous, strict=False):
        joint.armature = armature
        joint.damping[0] = viscous
        joint.frictionloss = 0
    # The torque limits apply to the commands, and a motor with a gain above 1 may exceed them.
    spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_CLAMPCTRL
