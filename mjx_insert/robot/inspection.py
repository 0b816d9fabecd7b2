"""Finds the arm in a compiled MJCF file, and refuses by name what is not one that can be driven."""

from collections.abc import Iterable

import mujoco
import numpy as np
from jaxtyping import Float

from mjx_insert.errors import CellError

FLANGE_NAMES = ("flange", "attachment_site")
JOINT_COUNTS = (6, 7)

_KINDS = mujoco.mjtJoint
ON_JOINT = (int(mujoco.mjtTrn.mjTRN_JOINT), int(mujoco.mjtTrn.mjTRN_JOINTINPARENT))


def find_flange(model: mujoco.MjModel, wanted: str | None) -> int:
    """The site that the tool is bolted to."""
    sites = [model.site(index).name for index in range(model.nsite)]
    for name in [wanted] if wanted else FLANGE_NAMES:
        if name in sites:
            return sites.index(name)
    named = ", ".join([repr(name) for name in sites if name][:10])
    raise CellError(
        f"it has no site named {' or '.join(map(repr, [wanted] if wanted else FLANGE_NAMES))}. "
        + (f"Set robot.flange to one of its sites ({named}), or add" if named else "Add")
        + f' <site name="{wanted or "flange"}"/> to the last link, with its z axis pointing out.'
    )


def joint_name(model: mujoco.MjModel, joint: int) -> str:
    """A joint's own name, or its place in the file."""
    return model.joint(joint).name or f"joint_{joint + 1}"


def joint_names(model: mujoco.MjModel, joints: Iterable[int]) -> str:
    """For a message, in the file's order."""
    return ", ".join(repr(joint_name(model, joint)) for joint in sorted(joints))


def check_serial_arm(model: mujoco.MjModel, flange: int) -> None:
    """Raises `CellError` unless only free-turning hinges lead from world to flange."""
    path = [model.site_bodyid[flange]]
    while path[-1]:
        path.append(model.body_parentid[path[-1]])
    for joint, (kind, body) in enumerate(zip(model.jnt_type, model.jnt_bodyid, strict=True)):
        name = f"the joint {joint_name(model, joint)!r}"
        if body not in path:
            raise CellError(
                f"{name} is on a branch: it does not lie between the base and the flange site "
                f"{model.site(flange).name!r}. Put the site on the last link, or remove the "
                "joint. Fingers beyond the site are locked if an equality or a tendon couples them."
            )
        if kind == _KINDS.mjJNT_FREE:
            raise CellError(f"the base is not fixed: {name} is a free joint. Remove it.")
        if kind != _KINDS.mjJNT_HINGE:
            raise CellError(
                f"{name} is a {'slide' if kind == _KINDS.mjJNT_SLIDE else 'ball'} joint, and only "
                "hinges can be driven. Remove it, to lock it in place."
            )
    curved = (model.dof_dampingpoly, model.jnt_stiffnesspoly, model.actuator_dampingpoly)
    for feature, present in {
        "actuators that are not on a joint": not np.isin(model.actuator_trntype, ON_JOINT).all(),
        "nonlinear damping or stiffness": any(values.any() for values in curved),
    }.items():
        if present:
            raise CellError(f"it has {feature}, which training cannot simulate. Remove them.")
    if model.opt.gravity[:2].any() or model.opt.gravity[2] > 0:
        raise CellError("its gravity does not point along -z. Turn the base body instead.")


def torque_limits(model: mujoco.MjModel) -> Float[np.ndarray, " joints"]:
    """What each joint can be driven with in both directions, in N m. Infinite if nothing says."""
    force = _either_way(model.actuator_forcelimited, model.actuator_forcerange)
    # A motor's control is a force. A servo's is a set point, whose range limits no force.
    motor = (
        (model.actuator_biastype == mujoco.mjtBias.mjBIAS_NONE)
        & (model.actuator_gaintype == mujoco.mjtGain.mjGAIN_FIXED)
        & (model.actuator_dyntype != mujoco.mjtDyn.mjDYN_INTEGRATOR)
    )
    strongest = np.full(model.njnt, np.nan)
    for index, joint in enumerate(model.actuator_trnid[:, 0]):
        limit, control = float(force[index]), model.actuator_ctrladr[index]
        if motor[index] and model.actuator_ctrllimited[control]:
            low, high = model.actuator_ctrlrange[control]
            limit = min(limit, abs(model.actuator_gainprm[index, 0]) * min(-low, high))
        gear = float(abs(model.actuator_gear[index, 0]))
        strongest[joint] = np.fmax(strongest[joint], limit * gear)
    return np.fmin(strongest, _either_way(model.jnt_actfrclimited, model.jnt_actfrcrange))


def through_gears(model: mujoco.MjModel, values: np.ndarray) -> Float[np.ndarray, " joints"]:
    """The actuators' own inertia or damping, as each joint feels it."""
    felt = values * model.actuator_gear[:, 0] ** 2
    return np.bincount(model.actuator_trnid[:, 0], felt, model.njnt)


def _either_way(limited: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    return np.where(limited, np.minimum(-ranges[:, 0], ranges[:, 1]), np.inf)
