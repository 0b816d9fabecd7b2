"""A cell's scoring model as one episode has it. MuJoCo then applies each change by its own laws."""

import copy

import mujoco
from mujoco import MjModel

from mjx_insert.cell.randomization import Disturbances
from mjx_insert.cell.workcell import Workcell
from mjx_insert.insertion.plant.disturbances import bottle_mass_ratio, joint_friction


def disturbed(
    workcell: Workcell,
    nominal: MjModel,
    disturbances: Disturbances,
    scratch: mujoco.MjData | None = None,
) -> MjModel:
    """A copy with the episode's friction, rotors, gears, servo gain, payload and grasp."""
    if not any(workcell.imperfections):
        return copy.copy(nominal)
    model, gears = copy.copy(nominal), workcell.gears
    motors, twists = gears.motors.argmax(1), gears.twists.argmax(1)[gears.flexible]
    model.dof_frictionloss[motors] = joint_friction(workcell, disturbances)
    model.dof_armature[motors] *= disturbances.armature
    model.jnt_stiffness[twists] *= disturbances.stiffness[gears.flexible]
    model.dof_damping[twists] *= disturbances.stiffness[gears.flexible]
    if workcell.servo:
        model.actuator_gainprm *= disturbances.torque_gain[:, None]
        model.actuator_biasprm *= disturbances.torque_gain[:, None]
    bottle, scale = model.body("bottle").id, bottle_mass_ratio(workcell, disturbances)
    model.body_mass[bottle] *= scale
    model.body_inertia[bottle] *= scale
    model.body_gravcomp[bottle] /= scale  # the robot still compensates for the nominal mass
    model.body_pos[bottle] += disturbances.grasp_offset
    mujoco.mj_setConst(model, scratch or mujoco.MjData(model))
    return model


def without_bottle(holding: MjModel) -> MjModel:
    """The model once the gripper has let go: the bottle weighs nothing and touches nothing."""
    model = copy.copy(holding)
    body, geom = model.body("bottle").id, model.geom("bottle").id
    model.body_mass[body] *= 1e-6
    model.body_inertia[body] *= 1e-6
    model.geom_contype[geom] = model.geom_conaffinity[geom] = 0
    model.body_contype[body] = model.body_conaffinity[body] = 0
    return model
