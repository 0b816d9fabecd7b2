"""The arm that a log was recorded on, as the minimal MJCF that a fitted model stores."""

import dataclasses
import logging
import os
import re
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from mjx_insert.actuator.logs.joint_order import find_joints
from mjx_insert.actuator.logs.log import FORCE_CHANNELS, JointNames, Log
from mjx_insert.cell.file.reading import read_cell
from mjx_insert.cell.loading import find_cell
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.errors import InputError
from mjx_insert.presets import preset_names
from mjx_insert.robot.description import (
    BUILT_IN_ARMATURE,
    BUILT_IN_ROBOTS,
    PACKAGED_ROBOTS,
    UR_ARMATURE,
)
from mjx_insert.robot.grippers import GRIPPER_OF_JOINT
from mjx_insert.robot.mjcf import FLANGE_NAMES, quote_joints
from mjx_insert.robot.spec import read_mjcf, rebuild_spec
from mjx_insert.robot.tool import arm_spec

MAX_JOINTS = 16
"""Largest number of joints that an arm may have."""

# The name of a custom text in the MJCF, which lists the joints' names in the robot's own file.
_JOINT_NAMES = "joint_names"

# The pendulum hangs down at an angle of zero.
_PENDULUM = """<mujoco model="pendulum"><worldbody><body>
  <joint name="hinge" axis="0 1 0"/>
  <inertial pos="0 0 -{length}" mass="{mass}" diaginertia="1e-9 1e-9 1e-9"/>
  <site name="flange" pos="0 0 -{length}"/>
</body></worldbody></mujoco>"""

_logger = logging.getLogger(__name__)


class _ForceFrame(NamedTuple):
    """The frame at which the external force acts."""

    description: str
    """Words that name the frame in messages."""
    body: int
    """Index of the body that the frame is fixed to."""
    pos: ArrayLike = (0, 0, 0)
    """Position in that body's frame, in m."""
    quat: ArrayLike = (1, 0, 0, 0)
    """Orientation in that body's frame."""


def robot_xml(
    robot: str | os.PathLike[str],
    logs: list[Log],
    site: str | None = None,
    *,
    makers_rotors: bool = False,
    default_armature: float | None = None,
) -> str:
    """Return the MJCF of an arm's masses and joints, with a site "flange" where the force acts.

    A gripper with coupled joints is locked, and `match_joints` drops its columns from a log.

    Args:
        robot: A built-in arm, "so101", "pendulum", an MJCF file, or a cell, which gives its arm
            with its tool.
        logs: The logs of the arm, from which the pendulum takes its mass and length.
        site: The name of the site or body at which the external force acts.
        makers_rotors: Whether a built-in arm gets UR's rotor inertias, as it always does in a cell.
            Otherwise it gets the small rotor inertia from which a fit starts.
        default_armature: A rotor inertia in kg m^2 to use instead of UR's values.

    Raises:
        InputError: If the robot is not an arm that can be fitted, or has no such site.
    """
    name = str(robot)
    if name == "pendulum":
        model = _pendulum(logs)
        xml = _bare_xml(model, _named_frame(model, site or "flange"))
        return without_joint_names(xml).replace("MuJoCo Model", "pendulum", 1)
    if name in preset_names() or name.lower().endswith(".toml"):
        model = _arm_of_cell(name, default_armature)
        return _bare_xml(model, _force_frame(model, site))
    if name not in PACKAGED_ROBOTS and not Path(name).expanduser().is_file():
        raise InputError(
            f"There is no robot {name}. Give an MJCF file, a cell, or one of: "
            f"{', '.join(PACKAGED_ROBOTS)}, pendulum."
        )
    try:
        _, model, locked = read_mjcf(name)
        _check_joints(model)
        frame = _force_frame(model, site)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    if locked:
        _logger.info("The gripper's joints are locked, and their masses kept: %s.", locked)
    if name not in BUILT_IN_ROBOTS:
        return _bare_xml(model, frame)
    if not makers_rotors:
        return _bare_xml(model, frame, BUILT_IN_ARMATURE)
    armature = UR_ARMATURE[name] if default_armature is None else default_armature
    return _bare_xml(model, frame, armature)


def without_joint_names(xml: str) -> str:
    """Return an arm's MJCF without the list of its joints' names, which has no physical effect."""
    xml = re.sub(rf' *<text name="{_JOINT_NAMES}".*\n', "", xml)
    return re.sub(r"\n *<custom>\s*</custom>\n", "", xml)


def without_gravity(xml: str) -> str:
    """Return an arm's MJCF with no gravity, for servos that compensate for it."""
    spec = mujoco.MjSpec.from_string(xml)
    spec.option.gravity = [0, 0, 0]
    return _to_xml(spec)


def with_point_mass(xml: str, mass: float, center: ArrayLike) -> str:
    """Return an arm's MJCF with a point mass in kg, at `center` in the flange's frame, in m."""
    spec = mujoco.MjSpec.from_string(xml)
    flange = spec.site("flange")
    flange.parent.add_body(
        pos=flange.pos,
        quat=flange.quat,
        ipos=center,
        mass=mass,
        inertia=[1e-9] * 3,
        explicitinertial=True,
    )
    return _to_xml(spec)


def free_space_model(xml: str, step: float, gravity: bool = True) -> mujoco.MjModel:
    """Return an arm with a time step of `step` seconds, no constraints and explicit damping."""
    model = mujoco.MjModel.from_xml_string(xml)
    flags = mujoco.mjtDisableBit
    model.opt.timestep = step
    model.opt.disableflags = flags.mjDSBL_CONSTRAINT | flags.mjDSBL_CONTACT | flags.mjDSBL_EULERDAMP
    if not gravity:
        model.opt.gravity = 0
    return model


def match_joints(xml: str, logs: list[Log]) -> list[Log]:
    """Return the logs with only the arm's joints, in the arm's order. This is idempotent.

    A log that names its joints is matched by those names. If the robot has locked grippers, any
    other log may have a column for each arm joint, those plus one for each gripper, or one for
    every joint of the robot's file.

    Raises:
        InputError: If a log's names do not show its order, or if the robot has a locked gripper
            and a log has another number of joints.
    """
    root = ElementTree.fromstring(xml)
    names_element = root.find(f"custom/text[@name='{_JOINT_NAMES}']")
    names = [] if names_element is None else names_element.attrib["data"].split()
    logs = [_order_by_name(log, names) for log in logs]
    grippers_element = root.find(f"custom/numeric[@name='{GRIPPER_OF_JOINT}']")
    if grippers_element is None:
        return logs
    # For each joint of the robot's file, this is the number of its gripper, or 0 for the arm.
    gripper = np.array(grippers_element.attrib["data"].split(), float)
    is_arm = gripper == 0
    begins_gripper = np.diff(gripper, prepend=0) != 0
    layouts = (is_arm[is_arm], is_arm[is_arm | begins_gripper], is_arm)
    arm_columns = {len(layout): layout for layout in layouts}
    return [_drop_gripper_columns(log, arm_columns) for log in logs]


def _order_by_name(log: Log, names: list[str]) -> Log:
    """Return the log with its joints in the order of `names`, if it has joints of those names."""
    if order := find_joints(names, log.joints.names):
        return _select_joints(log, np.array(order))
    if not log.joints.ordered:
        robots = f"are named {', '.join(names)}" if names else "have no names"
        raise InputError(
            f"{log.name}: its joints are named {', '.join(log.joints.names)[:300]}, and the "
            f"robot's {robots}, so their order is unknown. Give them the same names, or list the "
            "log's columns in the robot's order in a column map."
        )
    return log


def _drop_gripper_columns(log: Log, arm_columns: dict[int, np.ndarray]) -> Log:
    """Drop a log's gripper columns. `arm_columns` maps a column count to a mask of arm joints."""
    count = log.channels["position"].shape[1]
    if count not in arm_columns:
        arm, *with_gripper = arm_columns
        raise InputError(
            f"{log.name}: it has {count} joints, and the robot has {arm}, or "
            f"{' or '.join(map(str, with_gripper))} with its gripper. Give the arm that was "
            "recorded as the robot, or choose the joints with a column map."
        )
    return _select_joints(log, arm_columns[count])


def _select_joints(log: Log, columns: np.ndarray) -> Log:
    channels = {
        name: values if name in FORCE_CHANNELS else values[:, columns]
        for name, values in log.channels.items()
    }
    names = np.array(log.joints.names)[columns].tolist() if log.joints.names else []
    joints = JointNames(tuple(names))
    return dataclasses.replace(log, channels=channels, has_gripper=False, joints=joints)


def _pendulum(logs: list[Log]) -> mujoco.MjModel:
    """Return the pendulum whose mass and length all the logs state."""
    rig, *other_rigs = {log.pendulum for log in logs}
    if rig is None or other_rigs or not 0 < min(rig) <= max(rig) < 1000:
        raise InputError(
            "The pendulum takes its mass and length from a servo's JSON, and these logs do not "
            "all state the same positive ones. Give an MJCF file of the rig as the robot."
        )
    mass, length = rig
    return mujoco.MjModel.from_xml_string(_PENDULUM.format(mass=mass, length=length))


def _arm_of_cell(name: str, default_armature: float | None) -> mujoco.MjModel:
    """Return the arm of a preset or of a cell file, with its tool."""
    cell = read_cell(find_cell(name))
    if default_armature is not None and cell.robot.model in BUILT_IN_ROBOTS:
        keys = {"armature_kg_m2": default_armature} | cell.robot.given()
        cell = cell.model_copy(update={"robot": cell.robot.model_copy(update=keys)})
    workcell = make_workcell(cell)
    return arm_spec(workcell.robot, workcell.gripper, workcell.bottle).compile()


def _check_joints(model: mujoco.MjModel) -> None:
    """Raise InputError unless the model has 1 to `MAX_JOINTS` joints, all hinges or slides."""
    kinds = int(mujoco.mjtJoint.mjJNT_FREE), int(mujoco.mjtJoint.mjJNT_BALL)
    if others := np.flatnonzero(np.isin(model.jnt_type, kinds)).tolist():
        raise InputError(
            f"it has a free or ball joint ({quote_joints(model, others)}), and an arm needs a "
            "fixed base and hinges or slides. Remove the joint."
        )
    if not 1 <= model.njnt <= MAX_JOINTS:
        raise InputError(
            f"it has {model.njnt} joints. Give an arm with 1 to {MAX_JOINTS} hinges or slides."
        )


def _force_frame(model: mujoco.MjModel, name: str | None) -> _ForceFrame:
    """Return and log the frame at which the external force acts.

    If `name` is None, it is the flange site, or else the last moving site, or else the last link.
    """
    if name is not None:
        frame = _named_frame(model, name)
        _logger.info("The external force acts at %s.", frame.description)
        return frame
    sites = _moving_sites(model)
    flanges = [site for site in sites if model.site(site).name in FLANGE_NAMES]
    if flanges:
        frame = _site_frame(model, flanges[0])
    elif sites:
        frame = _site_frame(model, sites[-1])
    else:
        frame = _body_frame(model, model.jnt_bodyid[-1])
    if len(sites) > 1 and not flanges:
        _logger.warning(
            "The external force is assumed to act at %s, the last of %d. Name a site to choose "
            "another: %s.",
            frame.description,
            len(sites),
            _frame_names(model),
        )
    else:
        _logger.info(
            "The external force acts at %s. Name a site to choose another.", frame.description
        )
    return frame


def _named_frame(model: mujoco.MjModel, name: str) -> _ForceFrame:
    """Return the frame of the site, or else the body, that has this name and moves with the arm."""
    site = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_SITE, name)
    if site in _moving_sites(model):
        return _site_frame(model, site)
    body = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_BODY, name)
    if body >= 0 and model.body_weldid[body]:
        return _body_frame(model, body)
    raise InputError(
        f"No site or body named {name!r} moves with the arm. Give as the site one of: "
        f"{_frame_names(model)}."
    )


def _moving_sites(model: mujoco.MjModel) -> list[int]:
    return np.flatnonzero(model.body_weldid[model.site_bodyid]).tolist()


def _frame_names(model: mujoco.MjModel) -> str:
    """Return the names of the sites and bodies that move, as a list for a message."""
    sites = [model.site(site).name for site in _moving_sites(model)]
    bodies = [model.body(body).name for body in np.flatnonzero(model.body_weldid)]
    names = ", ".join(repr(name) for name in dict.fromkeys(sites + bodies) if name)
    return names or "none has a name, so name one in the file"


def _site_frame(model: mujoco.MjModel, index: int) -> _ForceFrame:
    site = model.site(index)
    description = f"the site {site.name!r}" if site.name else f"site number {index + 1}"
    return _ForceFrame(description, site.bodyid[0], site.pos, site.quat)


def _body_frame(model: mujoco.MjModel, index: int) -> _ForceFrame:
    name = model.body(index).name
    body = f"the body {name!r}" if name else "the last link"
    return _ForceFrame(f"the origin of {body}", index)


def _bare_xml(model: mujoco.MjModel, flange: _ForceFrame, armature: ArrayLike = 0.0) -> str:
    """Return MJCF with only the masses, the named joints, their motors and the site "flange"."""
    spec, bodies = rebuild_spec(
        model, range(1, model.nbody), (f"joint_{i}" for i in range(model.njnt))
    )
    spec.option.gravity = model.opt.gravity
    for joint, rotor in zip(spec.joints, np.broadcast_to(armature, model.njnt), strict=True):
        joint.armature += rotor
    names = [re.sub(r"\s", "_", model.joint(index).name) for index in range(model.njnt)]
    if all(names):
        spec.add_text(name=_JOINT_NAMES, data=" ".join(names))
    bodies[flange.body].add_site(name="flange", pos=flange.pos, quat=flange.quat)
    return _to_xml(spec)


def _to_xml(spec: mujoco.MjSpec) -> str:
    spec.compile()
    return spec.to_xml()
