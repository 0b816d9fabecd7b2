"""A robot file rebuilt as a plain MuJoCo spec: hinges, direct motors and gravity compensation.

The spec is built from what MuJoCo has compiled of the file. So the file's units, default classes,
options, keyframes, servos and scenery do not carry over.
"""

import math
from collections.abc import Iterable
from pathlib import Path

import mujoco
import numpy as np
from jaxtyping import Float

from mjx_insert.errors import CellError
from mjx_insert.robot.calibration import apply_calibration, parse_calibration
from mjx_insert.robot.description import PACKAGED_ROBOTS, Robot
from mjx_insert.robot.geoms import (
    Bodies,
    copy_exclusions,
    copy_geoms,
    copy_visual_meshes,
    unique_name,
)
from mjx_insert.robot.grippers import GRIPPER_OF_JOINT, lock_grippers
from mjx_insert.robot.mjcf import (
    FLANGE_NAMES,
    CompiledMjcf,
    check_serial_arm,
    compile_mjcf,
    find_flange,
    joint_name,
    pack_mjcf,
    read_numeric,
    reflect_to_joints,
    torque_limits,
)
from mjx_insert.storage.sources import Bundle, naming

JOINT_COUNTS = (6, 7)
"""Numbers of joints that a cell's arm may have."""

ASSUMED_SPEED_LIMIT = math.pi
"""Speed limit of a joint in rad/s, if neither the robot file nor the cell gives one."""


def robot_spec(robot: Robot, *, looks: bool = False) -> mujoco.MjSpec:
    """Return the spec of the bare arm, in radians, with a site named "flange".

    Args:
        robot: The arm, and the values that override its file's.
        looks: Whether to add the visual meshes, which are slow to compile.

    Raises:
        CellError: If the file is not an arm that can be driven, or the calibration is for
            another model of arm.
    """
    with naming("robot.model", robot.model):
        mjcf, flange = _load_arm(robot)
        model = mjcf.model
        joint_names: list[str] = []
        for joint in range(model.njnt):
            joint_names.append(unique_name(joint_name(model, joint), joint_names))
        spec, bodies = rebuild_spec(model, _arm_bodies(model, flange), joint_names)
        spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_FALSE
        for index, body in bodies.items():
            name = model.body(index).name or f"body_{index}"
            body.name = unique_name(name, (other.name for other in spec.bodies))
            body.gravcomp = float(model.body_weldid[index] > 0)
        _set_drives(spec, model, robot)
        copy_geoms(spec, bodies, model)
    if looks and isinstance(robot.model, Bundle):
        copy_visual_meshes(spec, bodies, mjcf, robot.model)
    copy_exclusions(spec, bodies, model)
    bodies[model.site_bodyid[flange]].add_site(
        name="flange",
        pos=model.site_pos[flange],
        quat=model.site_quat[flange],
        size=[0.002] * 3,
        group=4,
    )
    if isinstance(robot.calibration, Bundle):
        with naming("robot.calibration", robot.calibration):
            apply_calibration(spec, parse_calibration(robot.calibration.text))
    return spec


def robot_notes(robot: Robot) -> list[str]:
    """Return a message for each thing that was assumed about a robot file, or left out of it."""
    mjcf, flange = _load_arm(robot)
    model = mjcf.model
    notes = []
    if robot.speed_limit is None and read_numeric(model, "speed_limit") is None:
        notes.append(
            f"The robot file gives no speed limits, so {math.degrees(ASSUMED_SPEED_LIMIT):g} "
            "degrees/s is assumed. Set robot.speed_limit_deg_s to the arm's own."
        )
    if mjcf.locked_joints:
        notes.append(
            f"The gripper in the robot file is locked ({mjcf.locked_joints}), and keeps its mass "
            "and shapes. [tool] is added to it, so give tool.mass_kg only what the file lacks."
        )
    is_scenery = ~np.isin(model.geom_bodyid, _arm_bodies(model, flange))
    if count := (is_scenery & (model.geom_type != mujoco.mjtGeom.mjGEOM_PLANE)).sum():
        notes.append(
            f"Shapes in the robot file that are not part of the arm are left out ({count}). "
            "Give any that are in its way as [[obstacles]]."
        )
    return notes


def read_mjcf(name: str) -> CompiledMjcf:
    """Compile a packaged arm or an MJCF file and lock its grippers, without checking the arm."""
    file = name if name in PACKAGED_ROBOTS else pack_mjcf(Path(name).expanduser(), name)
    mjcf = compile_mjcf(file)
    model = mjcf.model
    flanges = [site for site in range(model.nsite) if model.site(site).name in FLANGE_NAMES]
    return lock_grippers(mjcf, tuple(flanges))


def rebuild_spec(
    model: mujoco.MjModel, body_ids: Iterable[int], joint_names: Iterable[str]
) -> tuple[mujoco.MjSpec, Bodies]:
    """Return a spec in radians with the model's inertias and joints, and a motor on each joint.

    Args:
        model: A compiled robot file.
        body_ids: Indices of the bodies to copy, which must include all that have joints.
        joint_names: The name to give each joint.

    Returns:
        The spec, and its bodies by their indices in the model.
    """
    spec = mujoco.MjSpec()
    spec.compiler.degree = False
    bodies: Bodies = {}
    for body in map(model.body, body_ids):
        parent = bodies.get(body.parentid[0], spec.worldbody)
        bodies[body.id] = parent.add_body(
            pos=body.pos,
            quat=body.quat,
            explicitinertial=True,
            mass=body.mass[0],
            ipos=body.ipos,
            iquat=body.iquat,
            inertia=body.inertia,
        )
    for joint, name in zip(map(model.joint, range(model.njnt)), joint_names, strict=True):
        bodies[model.jnt_bodyid[joint.id]].add_joint(
            name=name,
            type=mujoco.mjtJoint(joint.type[0]),
            pos=joint.pos,
            axis=joint.axis,
            ref=joint.qpos0[0],
            range=joint.range * joint.limited,
            armature=joint.armature[0],
            stiffness=joint.stiffness[0],
            springref=joint.qpos_spring[0],
        )
        # MJX and C MuJoCo disagree on a position servo once it saturates, and agree on a motor.
        spec.add_actuator(target=name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
    entries = read_numeric(model, GRIPPER_OF_JOINT)
    if entries is not None:
        spec.add_numeric(name=GRIPPER_OF_JOINT, data=entries, size=len(entries))
    return spec, bodies


def broadcast_to_joints(
    model: mujoco.MjModel, values: tuple[float, ...], name: str
) -> Float[np.ndarray, " joints"]:
    """Return one value for each joint, given either one value for each or one for all.

    Raises:
        CellError: If there is another number of values. The message calls them `name`.
    """
    if len(values) not in (1, model.njnt):
        raise CellError(
            f"it has {model.njnt} joints, and {name} has {len(values)} numbers. Give one "
            "number for each joint, or one for all."
        )
    return np.resize(values, model.njnt)


def _load_arm(robot: Robot) -> tuple[CompiledMjcf, int]:
    """Return the checked robot file with its grippers locked, and the index of its flange site."""
    mjcf = compile_mjcf(robot.model)
    flange = find_flange(mjcf.model, robot.flange)
    mjcf = lock_grippers(mjcf, (flange,))
    check_serial_arm(mjcf.model, flange)
    if mjcf.model.njnt not in JOINT_COUNTS:
        raise CellError(f"it has {mjcf.model.njnt} joints. Give an arm with six or seven.")
    return mjcf, flange


def _arm_bodies(model: mujoco.MjModel, flange: int) -> list[int]:
    """Return the indices of the bodies in the kinematic tree that carries the flange site."""
    root = model.body_rootid[model.site_bodyid[flange]]
    return np.flatnonzero(model.body_rootid == root).tolist()


def _set_drives(spec: mujoco.MjSpec, model: mujoco.MjModel, robot: Robot) -> None:
    """Set each joint's rotor inertia, friction and limits, from the cell or else from the file."""
    armature = model.dof_armature + reflect_to_joints(model, model.actuator_armature)
    if robot.armature is not None:
        armature = broadcast_to_joints(model, robot.armature, "robot.armature_kg_m2")
    damping = model.dof_damping + reflect_to_joints(model, model.actuator_damping)
    if robot.viscous_friction is not None:
        key = "robot.viscous_friction_nm_s_rad"
        damping = broadcast_to_joints(model, robot.viscous_friction, key)
    for index, limit in enumerate(_torque_limits(model, robot)):
        joint = spec.joints[index]
        joint.armature = armature[index]
        joint.damping[0] = damping[index]
        joint.frictionloss = model.dof_frictionloss[index]
        motor = spec.actuators[index]
        motor.name = joint.name
        motor.ctrlrange = [-limit, limit]
    # MJCF has no attribute for a speed limit or a payload.
    spec.add_numeric(name="speed_limit", data=_speed_limits(model, robot), size=model.njnt)
    payload = read_numeric(model, "payload_limit")
    if payload is not None:
        spec.add_numeric(name="payload_limit", data=payload[:1], size=1)


def _torque_limits(model: mujoco.MjModel, robot: Robot) -> Float[np.ndarray, " joints"]:
    """Return each joint's torque limit in N m, from the cell or else from the file."""
    if robot.torque_limit is not None:
        return broadcast_to_joints(model, robot.torque_limit, "robot.torque_limit_nm")
    limits = torque_limits(model)
    for joint, limit in enumerate(limits):
        if not 0 < limit < math.inf:
            raise CellError(
                f"the joint {joint_name(model, joint)!r} has no force limit that allows torque "
                "both ways. Give its actuator a forcerange or the joint an actuatorfrcrange, or "
                "set robot.torque_limit_nm."
            )
    return limits


def _speed_limits(model: mujoco.MjModel, robot: Robot) -> Float[np.ndarray, " joints"]:
    """Return each joint's speed limit in rad/s, from the cell, the file or the assumed value."""
    if robot.speed_limit is not None:
        return broadcast_to_joints(model, robot.speed_limit, "robot.speed_limit_deg_s")
    limits = read_numeric(model, "speed_limit") or (ASSUMED_SPEED_LIMIT,)
    if not all(0 < limit < math.inf for limit in limits):
        raise CellError("its numeric speed_limit is not positive. Give each joint's in rad/s.")
    return broadcast_to_joints(model, limits, "its numeric speed_limit")
