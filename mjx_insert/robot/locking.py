"""Makes a robot file's grippers and loose objects rigid, so that only the arm's joints are left."""

import copy
import functools
from typing import NamedTuple

import mujoco
import numpy as np
from jaxtyping import Float

from mjx_insert.errors import CellError
from mjx_insert.robot import poses
from mjx_insert.robot.grippers import Joints, constrained, find_grippers, loose_joints
from mjx_insert.robot.inspection import ON_JOINT, joint_names

# The name of a <numeric> with an entry for each of the file's joints, other than loose objects':
# 0 for an arm's joint, or else the number of the gripper that it was locked in.
GRIPPER_OF_JOINT = "gripper_of_joint"
TOLERANCE = 1e-3  # m or rad: files round the dimensions of a linkage


class Source(NamedTuple):
    """A robot file as MuJoCo reads it. It is shared, so nothing may change it."""

    spec: mujoco.MjSpec
    model: mujoco.MjModel
    locked: str = ""
    """The names of the grippers' joints, which are no longer in the model."""


@functools.lru_cache(maxsize=4)
def lock_grippers(source: Source, flanges: tuple[int, ...]) -> Source:
    """Without equalities, tendons, and the joints of grippers and loose objects.

    Bodies and sites keep their indices and masses. Only the model has the locked bodies' poses.
    """
    model = source.model
    grippers, loose = find_grippers(model, flanges), loose_joints(model)
    if not (model.neq or model.ntendon or loose):
        return source
    locked = Joints().union(*grippers)
    spec = _without(source, locked | loose)
    if grippers:
        numbers = {joint: index + 1 for index, joints in enumerate(grippers) for joint in joints}
        entries = [numbers.get(joint, 0) for joint in range(model.njnt) if joint not in loose]
        spec.add_numeric(name=GRIPPER_OF_JOINT, data=entries, size=len(entries))
    rigid = spec.compile()
    frames = poses.body_poses(poses.posed(model, _locked_pose(model, locked)))
    for body in model.jnt_bodyid[list(locked)]:
        on_parent = np.linalg.solve(frames[model.body_parentid[body]], frames[body])
        rigid.body_pos[body], rigid.body_quat[body] = poses.from_pose(on_parent)
    return Source(spec, rigid, joint_names(model, locked))


def _without(source: Source, joints: Joints) -> mujoco.MjSpec:
    """A copy without these joints, and without anything that could refer to them."""
    spec, model = source.spec.copy(), source.model
    spec.compiler.fusestatic = False  # which would renumber the bodies
    kind, target = model.actuator_trntype, model.actuator_trnid[:, 0]
    idle = np.isin(kind, ON_JOINT) & np.isin(target, list(joints))
    idle |= kind == mujoco.mjtTrn.mjTRN_TENDON
    unused = [*spec.keys, *spec.tuples, *spec.sensors, *spec.equalities]
    unused += [spec.actuators[index] for index in np.flatnonzero(idle)]
    for element in [*unused, *spec.tendons, *(spec.joints[joint] for joint in joints)]:
        spec.delete(element)
    return spec


def _locked_pose(model: mujoco.MjModel, joints: Joints) -> Float[np.ndarray, " nq"]:
    """The file's default pose, with these joints moved to satisfy their ranges and equalities."""
    from scipy.optimize import least_squares  # slow to import, and few files need it

    model, qpos = copy.copy(model), model.qpos0.copy()
    model.opt.disableflags = mujoco.mjtDisableBit.mjDSBL_CONTACT
    data = mujoco.MjData(model)
    scalar = [joint for joint in joints if model.jnt_type[joint] != mujoco.mjtJoint.mjJNT_BALL]
    addresses = model.jnt_qposadr[scalar]
    data.eq_active = [bool(joints & constrained(model, index)) for index in range(model.neq)]
    low, high = np.where(
        model.jnt_limited[scalar], model.jnt_range[scalar].T, [[-np.inf], [np.inf]]
    )

    def violations(positions: np.ndarray) -> np.ndarray:
        data.qpos[addresses] = positions
        mujoco.mj_fwdPosition(model, data)
        return data.efc_pos[: data.ne].copy()

    qpos[addresses] = qpos[addresses].clip(low, high)
    if scalar and abs(violations(qpos[addresses])).max(initial=0) > 1e-9:
        solution = least_squares(violations, qpos[addresses], bounds=(low, high), gtol=1e-14)
        if abs(solution.fun).max() > TOLERANCE:
            raise CellError(
                f"no pose of its gripper ({joint_names(model, joints)}) satisfies both the "
                "equalities and the joints' ranges. Correct them, or remove those joints."
            )
        qpos[addresses] = solution.x
    return qpos
