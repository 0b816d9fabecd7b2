"""The robot with its gripper and its bottle."""

from typing import Any

import mujoco
import numpy as np
from jaxtyping import Float

from mjx_insert.motors.model import ActuatorModel
from mjx_insert.robot.description import MOUNTS, Bottle, Gripper, Robot
from mjx_insert.robot.poses import from_pose, to_pose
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
