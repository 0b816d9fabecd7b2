"""A robot file as a plain MuJoCo spec: hinges, gear-1 motors and gravity compensation."""

import functools
import itertools
import math
import re
from pathlib import Path

import mujoco
import numpy as np
from jaxtyping import Float

from mjx_insert.errors import CellError
from mjx_insert.robot import inspection, shapes
from mjx_insert.robot.calibration import calibrate, joint_poses
from mjx_insert.robot.description import PACKAGED_ROBOTS, Robot
from mjx_insert.robot.locking import Source, lock_grippers
from mjx_insert.robot.packing import pack_mjcf, packaged_mjcf
from mjx_insert.robot.poses import link_of_body
from mjx_insert.robot.rebuild import Bodies, rebuild
from mjx_insert.storage.sources import Bundle, naming

ASSUMED_SPEED_LIMIT = math.pi  # rad/s, where neither the file nor the cell gives one


def robot_spec(robot: Robot, *, looks: bool = False) -> mujoco.MjSpec:
    """The bare arm, in radians, with the site `flange`. `looks` adds the slow visual meshes."""
    with naming("robot.model", robot.model):
        source, flange = _load(robot)
        model, names = source.model, list[str]()
        for joint in range(model.njnt):
            names.append(shapes.free_name(inspection.joint_name(model, joint), names))
        spec, bodies = rebuild(model, _arm_bodies(model, flange), names)
        spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_FALSE
        for index, body in bodies.items():
            name = model.body(index).name or f"body_{index}"
            body.name = shapes.free_name(name, (each.name for each in spec.bodies))
            body.gravcomp = float(model.body_weldid[index] > 0)
        _set_drives(spec, model, robot)
        shapes.add_shapes(spec, bodies, model)
    if looks and isinstance(robot.model, Bundle):
        shapes.add_visual_meshes(spec, bodies, source.spec, model, robot.model)
    _exclude_pairs(spec, bodies, model)
    pose = {"pos": model.site_pos[flange], "quat": model.site_quat[flange]}
    bodies[model.site_bodyid[flange]].add_site(name="flange", size=[0.002] * 3, group=4, **pose)
    if isinstance(robot.calibration, Bundle):
        with naming("robot.calibration", robot.calibration):
            calibrate(spec, joint_poses(robot.calibration.text))
    return spec


def robot_notes(robot: Robot) -> list[str]:
    """What was assumed about a robot file, or left out of it."""
    (_, model, locked), flange = _load(robot)
    notes = []
    if robot.speed_limit is None and _numeric(model, "speed_limit") is None:
        notes.append(
            f"The robot file gives no speed limits, so {math.degrees(ASSUMED_SPEED_LIMIT):g} "
            "degrees/s is assumed. Set robot.speed_limit_deg_s to the arm's own."
        )
    if locked:
        notes.append(
            f"The gripper in the robot file is locked ({locked}), and keeps its mass and shapes. "
            "[tool] is added to it, so give tool.mass_kg only what the file lacks."
        )
    scenery = ~np.isin(model.geom_bodyid, _arm_bodies(model, flange))
    if count := (scenery & (model.geom_type != mujoco.mjtGeom.mjGEOM_PLANE)).sum():
        notes.append(
            f"Shapes in the robot file that are not part of the arm are left out ({count}). "
            "Give any that are in its way as [[obstacles]]."
        )
    return notes


def _load(robot: Robot) -> tuple[Source, int]:
    source = _source(robot)
    flange = inspection.find_flange(source.model, robot.flange)
    source = lock_grippers(source, (flange,))
    inspection.check_serial_arm(source.model, flange)
    if source.model.njnt not in inspection.JOINT_COUNTS:
        raise CellError(f"it has {source.model.njnt} joints. Give an arm with six or seven.")
    return source, flange


def _source(robot: Robot) -> Source:
    if isinstance(robot.model, Bundle):
        return _compile(robot.model.text, tuple(robot.model.contents.items()))
    return _compile(packaged_mjcf(robot.model), ())


def read_source(name: str) -> Source:
    """A packaged arm or an MJCF file, with its grippers locked and otherwise unchecked."""
    model = name if name in PACKAGED_ROBOTS else pack_mjcf(Path(name).expanduser(), name)
    source = _source(Robot(model))
    sites = map(source.model.site, range(source.model.nsite))
    return lock_grippers(source, tuple(s.id for s in sites if s.name in inspection.FLANGE_NAMES))


@functools.lru_cache(maxsize=4)
def _compile(text: str, assets: tuple[tuple[str, bytes], ...]) -> Source:
    try:
        attached = {name: content for name, content in assets if content.startswith(b"<mujoco")}
        meshes = {name: content for name, content in assets if name not in attached}
        spec = mujoco.MjSpec.from_string(text, include=attached, assets=meshes)
        for mesh in spec.meshes:
            if mesh.inertia != mujoco.mjtMeshInertia.mjMESH_INERTIA_CONVEX:
                mesh.maxhullvert = 8  # nothing else uses this hull, and a fine one takes seconds
        return Source(spec, spec.compile())
    except ValueError as error:
        # MuJoCo counts the lines of the packed text, which are not the user's.
        cause = re.sub(r"(XML )?Error: |,? line \d+", "", str(error)).strip().replace("\n", "; ")
        raise CellError(f"MuJoCo cannot load it: {cause[:300]}. Correct the file.") from None


def _arm_bodies(model: mujoco.MjModel, flange: int) -> list[int]:
    root = model.body_rootid[model.site_bodyid[flange]]
    return np.flatnonzero(model.body_rootid == root).tolist()


def _set_drives(spec: mujoco.MjSpec, model: mujoco.MjModel, robot: Robot) -> None:
    armature = model.dof_armature + inspection.through_gears(model, model.actuator_armature)
    damping = model.dof_damping + inspection.through_gears(model, model.actuator_damping)
    if robot.armature is not None:
        armature = for_each_joint(model, robot.armature, "robot.armature_kg_m2")
    if robot.viscous_friction is not None:
        damping = for_each_joint(model, robot.viscous_friction, "robot.viscous_friction_nm_s_rad")
    for index, limit in enumerate(_torque_limits(model, robot)):
        joint, motor = spec.joints[index], spec.actuators[index]
        joint.armature = armature[index]
        joint.damping[0], joint.frictionloss = damping[index], model.dof_frictionloss[index]
        motor.name, motor.ctrlrange = joint.name, [-limit, limit]
    # MJCF has no attribute for these two.
    payload = _numeric(model, "payload_limit")
    spec.add_numeric(name="speed_limit", data=_speed_limits(model, robot), size=model.njnt)
    if payload is not None:
        spec.add_numeric(name="payload_limit", data=payload[:1], size=1)


def _torque_limits(model: mujoco.MjModel, robot: Robot) -> Float[np.ndarray, " joints"]:
    if robot.torque_limit is not None:
        return for_each_joint(model, robot.torque_limit, "robot.torque_limit_nm")
    limits = inspection.torque_limits(model)
    for joint in np.flatnonzero(~((limits > 0) & (limits < np.inf))).tolist():
        raise CellError(
            f"the joint {inspection.joint_name(model, joint)!r} has no force limit that allows "
            "torque both ways. Give its actuator a forcerange or the joint an actuatorfrcrange, "
            "or set robot.torque_limit_nm."
        )
    return limits


def _speed_limits(model: mujoco.MjModel, robot: Robot) -> Float[np.ndarray, " joints"]:
    if robot.speed_limit is not None:
        return for_each_joint(model, robot.speed_limit, "robot.speed_limit_deg_s")
    own = _numeric(model, "speed_limit")
    if own and not all(0 < value < math.inf for value in own):
        raise CellError("its numeric speed_limit is not positive. Give each joint's in rad/s.")
    return for_each_joint(model, own or (ASSUMED_SPEED_LIMIT,), "its numeric speed_limit")


def for_each_joint(model: mujoco.MjModel, values: tuple[float, ...], name: str) -> np.ndarray:
    """One number for each joint, from as many or from one. `name` is for the message."""
    if len(values) not in (1, model.njnt):
        raise CellError(
            f"it has {model.njnt} joints, and {name} has {len(values)} numbers. Give one "
            "number for each joint, or one for all."
        )
    return np.resize(values, model.njnt)


def _numeric(model: mujoco.MjModel, name: str) -> tuple[float, ...] | None:
    present = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_NUMERIC, name) >= 0
    return tuple(model.numeric(name).data.tolist()) if present else None


def _exclude_pairs(spec: mujoco.MjSpec, bodies: Bodies, model: mujoco.MjModel) -> None:
    """Keeps apart the bodies that the file keeps apart, and the base from the first link."""
    link = link_of_body(model)
    solid = [index for index, body in bodies.items() if any(geom.contype for geom in body.geoms)]
    kinds, affinities = model.body_contype, model.body_conaffinity
    paired = set(map(frozenset, model.geom_bodyid[np.c_[model.pair_geom1, model.pair_geom2]]))
    for a, b in itertools.combinations(solid, 2):
        masked = not (kinds[a] & affinities[b] or kinds[b] & affinities[a])
        apart = masked or (a << 16) + b in model.exclude_signature
        # MuJoCo lets neighbours overlap, unless one of them is fixed to the world.
        on_base = {link[a], link[b]} == {0, link[model.jnt_bodyid[0]]}
        if on_base or (apart and frozenset((a, b)) not in paired):
            spec.add_exclude(bodyname1=bodies[a].name, bodyname2=bodies[b].name)
