"""The robot with its gripper and its bottle."""

from typing import Any

import mujoco
import numpy as np
from jaxtyping import Float

from mjx_insert.actuator.model.model import ActuatorModel
from mjx_insert.robot.description import MOUNTS, Bottle, Gripper, Robot
from mjx_insert.robot.poses import from_pose, posed, to_pose
from mjx_insert.robot.shapes import mesh_vertices
from mjx_insert.robot.spec import robot_spec

GRIPPER_INERTIA_RADIUS = 0.05  # m: the gripper has the inertia of a solid ball this large
GRIPPER_RADIUS = 0.035  # m: its shape


def arm_spec(
    robot: Robot,
    gripper: Gripper,
    bottle: Bottle,
    actuator: ActuatorModel | None = None,
    looks: bool = False,
) -> mujoco.MjSpec:
    """The site `tip` is the bottle's base. `looks` adds the robot's visual meshes."""
    spec = robot_spec(robot, looks=looks)
    if robot.mount in ("wall", "ceiling"):
        base = spec.worldbody.first_body()
        base.pos, base.quat = from_pose(MOUNTS[robot.mount] @ to_pose(base.pos, base.quat)[:3])
    _add_bottle(spec, _add_gripper(spec, gripper, bottle), gripper.length, bottle)
    if actuator:
        _apply_drive(spec, actuator)
    return spec


def bottle_outline(bottle: Bottle, sides: int = 64) -> Float[np.ndarray, "sides 2"]:
    """The corners of a polygon whose sides touch the bottle's outline from outside."""
    angles = (np.arange(sides) + 0.5) * 2 * np.pi / sides
    outward = np.column_stack([np.cos(angles), np.sin(angles)])
    return np.sign(outward) * bottle.core + outward * bottle.corner / np.cos(np.pi / sides)


def finger_reach(model: mujoco.MjModel, bottle: Bottle) -> float:
    """Return how far the shapes that are fixed to the flange reach below the bottle's top, in m.

    It is zero unless a robot file has fingers.
    """
    data = posed(model, model.qpos0)
    held = model.geom("bottle").id
    welds = model.body_weldid[model.geom_bodyid]
    fixed = np.flatnonzero((welds == welds[held]) & (model.geom_contype > 0))
    down = data.geom_xmat[held].reshape(3, 3)[:, 2]
    top = data.geom_xpos[held] @ down - bottle.height / 2
    lowest = [_farthest(model, data, geom, down) for geom in fixed[fixed != held]]
    return float(max([top, *lowest]) - top)


def _farthest(model: mujoco.MjModel, data: mujoco.MjData, geom: int, toward: np.ndarray) -> float:
    """Return the largest coordinate of a geom's points along a unit vector, in metres."""
    local = toward @ data.geom_xmat[geom].reshape(3, 3)
    size = model.geom_size[geom]
    kinds = mujoco.mjtGeom
    match kinds(model.geom_type[geom]):
        case kinds.mjGEOM_MESH:
            reach = (mesh_vertices(model, model.geom_dataid[geom]) @ local).max()
        case kinds.mjGEOM_BOX:
            reach = size @ abs(local)
        case kinds.mjGEOM_ELLIPSOID:
            reach = np.linalg.norm(size * local)
        case kinds.mjGEOM_CYLINDER:
            reach = size[0] * np.hypot(*local[:2]) + size[1] * abs(local[2])
        case kinds.mjGEOM_CAPSULE:
            reach = size[0] + size[1] * abs(local[2])
        case _:
            reach = size[0]
    return float(data.geom_xpos[geom] @ toward + reach)


def _add_gripper(spec: mujoco.MjSpec, gripper: Gripper, bottle: Bottle) -> mujoco.MjsBody:
    flange, inertia = spec.site("flange"), [0.4 * gripper.mass * GRIPPER_INERTIA_RADIUS**2] * 3
    body = _add_body(flange.parent, "gripper", gripper.mass, inertia)
    body.pos, body.quat, body.ipos = flange.pos, flange.quat, [0, 0, gripper.center_of_mass]
    if (length := gripper.length - bottle.height) > 0:
        shape = _add_cylinder(spec, body, GRIPPER_RADIUS, length)
        shape.pos, shape.rgba = [0, 0, length / 2], [0.16, 0.17, 0.19, 1]
    return body


def _add_bottle(spec: mujoco.MjSpec, holder: mujoco.MjsBody, length: float, bottle: Bottle) -> None:
    """Its shape here is the cylinder around it, which the training loss uses."""
    mass, radius, height, _ = bottle
    x, y, z = *_mean_squares(bottle), height**2 / 12
    body = _add_body(holder, "bottle", mass, [mass * (y + z), mass * (x + z), mass * (x + y)])
    body.pos, body.ipos = [0, 0, length - height / 2], [0, 0, 0]
    _add_cylinder(spec, body, radius, height).rgba = [0.93, 0.6, 0.16, 1]
    body.add_site(name="tip", pos=[0, 0, height / 2], size=[0.002] * 3, group=4)


def _mean_squares(bottle: Bottle) -> Float[np.ndarray, "2"]:
    """Of x and y over the outline's area: a rectangle, a strip on each side, and four quadrants."""
    half, r = np.array(bottle.core), bottle.corner
    area = 4 * half.prod() + 4 * r * half.sum() + np.pi * r**2
    bars = 4 / 3 * (half[::-1] * (half + r) ** 3 + r * half**3)
    return (bars + np.pi * r**2 * half**2 + 8 / 3 * half * r**3 + np.pi / 4 * r**4) / area


def _add_body(parent: mujoco.MjsBody, name: str, mass: float, inertia: list) -> mujoco.MjsBody:
    return parent.add_body(name=name, gravcomp=1, explicitinertial=True, mass=mass, inertia=inertia)


def _add_cylinder(spec: mujoco.MjSpec, body: mujoco.MjsBody, radius: float, height: float) -> Any:
    kind = mujoco.mjtGeom.mjGEOM_CYLINDER
    return body.add_geom(spec.default, name=body.name, type=kind, size=[radius, height / 2, 0])


def _apply_drive(spec: mujoco.MjSpec, model: ActuatorModel) -> None:
    """Gives the joints the fitted rotors and damping. The rest is in the torque that it returns."""
    drive = model.motor.drive
    for joint, armature, viscous in zip(spec.joints, drive.armature, drive.viscous, strict=False):
        joint.armature, joint.damping[0], joint.frictionloss = armature, viscous, 0
    # The limits are on the commands, and a strong motor gives more.
    spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_CLAMPCTRL
