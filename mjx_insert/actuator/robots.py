"""The arm that a log was recorded on, as the bare MJCF that a model keeps."""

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
_NAMES = "joint_names"  # a custom text, with the words of the names that the robot's file had

# It hangs down at an angle of zero.
_PENDULUM = """<mujoco model="pendulum"><worldbody><body>
  <joint name="hinge" axis="0 1 0"/>
  <inertial pos="0 0 -{1}" mass="{0}" diaginertia="1e-9 1e-9 1e-9"/>
  <site name="flange" pos="0 0 -{1}"/>
</body></worldbody></mujoco>"""

_logger = logging.getLogger(__name__)


class _Frame(NamedTuple):
    """Where the external force acts."""

    body: int
    pos: ArrayLike = (0, 0, 0)
    quat: ArrayLike = (1, 0, 0, 0)


def robot_xml(
    robot: str | os.PathLike[str],
    logs: list[Log],
    site: str | None = None,
    *,
    makers_rotors: bool = False,
    default_armature: float | None = None,
) -> str:
    """A built-in arm, "so101", "pendulum", an MJCF file, or a cell's arm with its tool.

    A gripper with coupled joints is locked: see `logs_for`. The external force acts at the site or
    body named `site`, which becomes the site "flange".

    A built-in arm has UR's rotors in a cell or with `makers_rotors`, and otherwise the small ones
    from which a fit starts. `default_armature`, in kg m^2, stands in for UR's rotors.

    Raises:
        InputError: if the robot is not an arm that can be fitted, or has no such site.
    """
    name = str(robot)
    if name == "pendulum":
        model = _pendulum(logs)
        frame = _named_frame(model, site or "flange")[0]
        return without_names(_bare(model, frame)).replace("MuJoCo Model", "pendulum", 1)
    if name in preset_names() or name.lower().endswith(".toml"):
        cell = read_cell(find_cell(name))
        if default_armature is not None and cell.robot.model in BUILT_IN_ROBOTS:
            keys = {"armature_kg_m2": default_armature} | cell.robot.given()
            cell = cell.model_copy(update={"robot": cell.robot.model_copy(update=keys)})
        workcell = make_workcell(cell)
        model = arm_spec(workcell.robot, workcell.gripper, workcell.bottle).compile()
        return _bare(model, _force_frame(model, site))
    if name not in PACKAGED_ROBOTS and not Path(name).expanduser().is_file():
        raise InputError(
            f"There is no robot {name}. Give --robot an MJCF file, a cell, or one of: "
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
        return _bare(model, frame)
    if not makers_rotors:
        return _bare(model, frame, BUILT_IN_ARMATURE)
    return _bare(model, frame, UR_ARMATURE[name] if default_armature is None else default_armature)


def without_names(robot_xml: str) -> str:
    """Return the MJCF without the names of its joints, which have no effect on its physics."""
    text = re.sub(rf' *<text name="{_NAMES}".*\n', "", robot_xml)
    return re.sub(r"\n *<custom>\s*</custom>\n", "", text)


def logs_for(robot_xml: str, logs: list[Log]) -> list[Log]:
    """Return the logs with the arm's joints alone, in its order. A second call changes nothing.

    A log that names its joints is matched by those names. Any other may have the arm's joints
    alone, one more for each locked gripper, or all of the file's joints.

    Raises:
        InputError: if a log's names do not show its order, or if the robot has a locked gripper
            and a log has another number of joints.
    """
    root = ElementTree.fromstring(robot_xml)
    names = root.find(f"custom/text[@name='{_NAMES}']")
    logs = [_by_name(log, [] if names is None else names.attrib["data"].split()) for log in logs]
    entries = root.find(f"custom/numeric[@name='{GRIPPER_OF_JOINT}']")
    if entries is None:
        return logs
    every = np.array(entries.attrib["data"].split(), float)
    driven = every[(every == 0) | (np.diff(every, prepend=0) != 0)]
    layouts = {len(columns): columns == 0 for columns in (every[every == 0], driven, every)}
    return [_arm_columns(log, layouts) for log in logs]


def simulator(xml: str, step: float, source: str) -> mujoco.MjModel:
    """The arm in free space. A torque command leaves gravity out, as the robot adds that itself."""
    model, flags = mujoco.MjModel.from_xml_string(xml), mujoco.mjtDisableBit
    model.opt.timestep = step
    model.opt.disableflags = flags.mjDSBL_CONSTRAINT | flags.mjDSBL_CONTACT | flags.mjDSBL_EULERDAMP
    model.opt.gravity *= source != "command"
    return model


def _by_name(log: Log, names: list[str]) -> Log:
    if order := find_joints(names, log.joints.names):
        return _with_joints(log, np.array(order))
    if not log.joints.ordered:
        robots = f"are named {', '.join(names)}" if names else "have no names"
        raise InputError(
            f"{log.name}: its joints are named {', '.join(log.joints.names)[:300]}, and the "
            f"robot's {robots}, so their order is unknown. Give them the same names, or list the "
            "log's columns in the robot's order in a column map."
        )
    return log


def _with_joints(log: Log, kept: np.ndarray) -> Log:
    channels = {
        name: x if name in FORCE_CHANNELS else x[:, kept] for name, x in log.channels.items()
    }
    names = np.array(log.joints.names)[kept].tolist() if log.joints.names else []
    joints = JointNames(tuple(names))
    return dataclasses.replace(log, channels=channels, has_gripper=False, joints=joints)


def _arm_columns(log: Log, layouts: dict[int, np.ndarray]) -> Log:
    """`layouts` has, for each possible number of columns, which of them are the arm's."""
    if (count := log.channels["position"].shape[1]) not in layouts:
        arm, *others = layouts
        raise InputError(
            f"{log.name}: it has {count} joints, and the robot has {arm}, or "
            f"{' or '.join(map(str, others))} with its gripper. Give --robot the arm that was "
            "recorded, or choose the joints with a column map."
        )
    return _with_joints(log, layouts[count])


def _check_joints(model: mujoco.MjModel) -> None:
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


def _force_frame(model: mujoco.MjModel, name: str | None) -> _Frame:
    """The one named, or else the flange, the last site or the last link. Logs which it is."""
    if name is not None:
        frame, label = _named_frame(model, name)
        _logger.info("The external force acts at %s.", label)
        return frame
    sites = _moving_sites(model)
    flanges = [site for site in sites if model.site(site).name in FLANGE_NAMES]
    if chosen := flanges or sites[-1:]:
        frame, label = _at_site(model, chosen[0])
    else:
        frame, label = _at_body(model, model.jnt_bodyid[-1])
    if len(sites) > 1 and not flanges:
        message = "The external force is assumed to act at %s, the last of %d. --site chooses %s."
        _logger.warning(message, label, len(sites), f"another: {_choices(model)}")
    else:
        _logger.info("The external force acts at %s. --site chooses another.", label)
    return frame


def _named_frame(model: mujoco.MjModel, name: str) -> tuple[_Frame, str]:
    site = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_SITE, name)
    if site in _moving_sites(model):
        return _at_site(model, site)
    body = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_BODY, name)
    if body >= 0 and model.body_weldid[body]:
        return _at_body(model, body)
    raise InputError(
        f"No site or body named {name!r} moves with the arm. Give --site one of: {_choices(model)}."
    )


def _moving_sites(model: mujoco.MjModel) -> list[int]:
    return np.flatnonzero(model.body_weldid[model.site_bodyid]).tolist()


def _choices(model: mujoco.MjModel) -> str:
    sites = [model.site(site).name for site in _moving_sites(model)]
    bodies = [model.body(body).name for body in np.flatnonzero(model.body_weldid)]
    names = ", ".join(repr(name) for name in dict.fromkeys(sites + bodies) if name)
    return names or "none has a name, so name one in the file"


def _at_site(model: mujoco.MjModel, index: int) -> tuple[_Frame, str]:
    site = model.site(index)
    label = f"the site {site.name!r}" if site.name else f"site number {index + 1}"
    return _Frame(site.bodyid[0], site.pos, site.quat), label


def _at_body(model: mujoco.MjModel, index: int) -> tuple[_Frame, str]:
    name = model.body(index).name
    return _Frame(index), "the origin of " + (f"the body {name!r}" if name else "the last link")


def _bare(model: mujoco.MjModel, flange: _Frame, armature: ArrayLike = 0.0) -> str:
    """Return the MJCF of masses, joints with a motor on each, their names and the site "flange"."""
    spec, bodies = rebuild_spec(
        model, range(1, model.nbody), (f"joint_{i}" for i in range(model.njnt))
    )
    spec.option.gravity = model.opt.gravity
    for joint, rotor in zip(spec.joints, np.broadcast_to(armature, model.njnt), strict=True):
        joint.armature += rotor
    names = [re.sub(r"\s", "_", model.joint(index).name) for index in range(model.njnt)]
    if all(names):
        spec.add_text(name=_NAMES, data=" ".join(names))
    bodies[flange.body].add_site(name="flange", pos=flange.pos, quat=flange.quat)
    spec.compile()
    return spec.to_xml()


def _pendulum(logs: list[Log]) -> mujoco.MjModel:
    rig, *others = {log.pendulum for log in logs}
    if rig is None or others or not 0 < min(rig) <= max(rig) < 1000:
        raise InputError(
            "The pendulum takes its mass and length from a servo's JSON, and these logs do not "
            "all state the same positive ones. Give --robot an MJCF file of the rig."
        )
    return mujoco.MjModel.from_xml_string(_PENDULUM.format(*rig))
