"""The arm that a log was recorded on, as the bare MJCF that a model keeps."""

import os
from pathlib import Path

import mujoco
import numpy as np

from mjx_insert.actuator.logs import Log
from mjx_insert.cell.loading import find_cell
from mjx_insert.cell.reading import read_cell
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.errors import InputError
from mjx_insert.presets import preset_names
from mjx_insert.robot.description import BUILT_IN_ARMATURE, BUILT_IN_ROBOTS, PACKAGED_ROBOTS
from mjx_insert.robot.inspection import FLANGE_NAMES
from mjx_insert.robot.rebuild import rebuild
from mjx_insert.robot.spec import source_model
from mjx_insert.robot.tool import arm_spec

MAX_JOINTS = 16

# It hangs down at an angle of zero.
_PENDULUM = """<mujoco model="pendulum"><worldbody><body>
  <joint name="hinge" axis="0 1 0"/>
  <inertial pos="0 0 -{1}" mass="{0}" diaginertia="1e-9 1e-9 1e-9"/>
  <site name="flange" pos="0 0 -{1}"/>
</body></worldbody></mujoco>"""


def robot_xml(robot: str | os.PathLike[str], logs: list[Log]) -> str:
    """A built-in arm, "pendulum", an MJCF file, or a cell's arm with its tool."""
    name = str(robot)
    if name == "pendulum":
        return _bare(_pendulum(logs)).replace("MuJoCo Model", "pendulum", 1)
    if name in preset_names() or name.lower().endswith(".toml"):
        workcell = make_workcell(read_cell(find_cell(name)))
        return _bare(arm_spec(workcell.robot, workcell.gripper, workcell.bottle).compile())
    if name not in PACKAGED_ROBOTS and not Path(name).expanduser().is_file():
        raise InputError(
            f"There is no robot {name}. Give --robot an MJCF file, a cell, or one of: "
            f"{', '.join(PACKAGED_ROBOTS)}, pendulum."
        )
    try:
        return _bare(source_model(name), BUILT_IN_ARMATURE * (name in BUILT_IN_ROBOTS))
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def simulator(xml: str, step: float, source: str) -> mujoco.MjModel:
    """The arm in free space. A torque command leaves gravity out, as the robot adds that itself."""
    model, flags = mujoco.MjModel.from_xml_string(xml), mujoco.mjtDisableBit
    model.opt.timestep = step
    model.opt.disableflags = flags.mjDSBL_CONSTRAINT | flags.mjDSBL_CONTACT | flags.mjDSBL_EULERDAMP
    model.opt.gravity *= source != "command"
    return model


def _bare(model: mujoco.MjModel, armature: float = 0.0) -> str:
    """Masses, joints and a motor on each. The flange is that site, or else the last, or the end."""
    if not 1 <= model.njnt == model.nq <= MAX_JOINTS or model.neq or model.ntendon:
        raise InputError(
            f"an arm needs 1 to {MAX_JOINTS} hinges or slides, and no free or ball joint, equality "
            "or tendon. Remove loose objects, and lock the gripper's fingers."
        )
    spec, bodies = rebuild(model, range(1, model.nbody), (f"joint_{i}" for i in range(model.njnt)))
    spec.option.gravity = model.opt.gravity
    for joint in spec.joints:
        joint.armature += armature
    sites = list(map(model.site, np.flatnonzero(model.body_weldid[model.site_bodyid])))
    if sites := [site for site in sites if site.name in FLANGE_NAMES] or sites[-1:]:
        bodies[sites[0].bodyid[0]].add_site(name="flange", pos=sites[0].pos, quat=sites[0].quat)
    else:
        bodies[model.jnt_bodyid[-1]].add_site(name="flange")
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
