"""The grippers in a robot file: telling their coupled joints from the arm's, and locking them."""

import copy
import functools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import mujoco
import numpy as np
from jaxtyping import Float

from mjx_insert.errors import CellError
from mjx_insert.robot.mjcf import CompiledMjcf, acts_on_joint, quote_joints, supporting_joints
from mjx_insert.robot.poses import body_poses, pos_and_quat, posed_data

JointSet = frozenset[int]
"""Indices of some joints of a compiled model."""

GRIPPER_OF_JOINT = "gripper_of_joint"
"""Name of the `<numeric>` that records which of a file's joints were locked.

It has an entry for each joint other than those of loose objects: 0 for a joint of the arm, or else
the number of the gripper that the joint was locked in.
"""

FINGER_MASS_RATIO = 2.0
"""Largest ratio between two fingers' masses. An arm and its parallel rod differ by more."""

LINKAGE_TOLERANCE = 1e-3
"""Allowed violation of an equality, in m or rad. Files round the dimensions of a linkage."""

_LOOP_CLOSURES = (int(mujoco.mjtEq.mjEQ_CONNECT), int(mujoco.mjtEq.mjEQ_WELD))


class _Coupling(NamedTuple):
    """An equality or a tendon, which makes some joints depend on each other."""

    label: str
    """Name of the coupling in a message."""
    joints: JointSet
    """The joints that the coupling acts on."""
    closes_loop: bool = False
    """Whether the coupling closes a kinematic loop."""


@functools.lru_cache(maxsize=4)
def lock_grippers(mjcf: CompiledMjcf, flanges: tuple[int, ...]) -> CompiledMjcf:
    """Return the robot without equalities, tendons, and the joints of grippers and loose objects.

    Bodies and sites keep their indices and masses. The poses in which the fingers are locked are
    set in the result's `model` only, and not in its `spec`.

    Args:
        mjcf: The compiled robot file.
        flanges: Indices of the sites that may carry a gripper.

    Raises:
        CellError: If the arm's own joints are coupled, or a gripper has no consistent pose.
    """
    model = mjcf.model
    loose = _loose_joints(model)
    grippers = _find_grippers(model, flanges, loose)
    if not (model.neq or model.ntendon or loose):
        return mjcf
    locked = JointSet().union(*grippers)
    spec = _without_joints(mjcf, locked | loose)
    if grippers:
        numbers = {joint: index + 1 for index, joints in enumerate(grippers) for joint in joints}
        entries = [numbers.get(joint, 0) for joint in range(model.njnt) if joint not in loose]
        spec.add_numeric(name=GRIPPER_OF_JOINT, data=entries, size=len(entries))
    rigid = spec.compile()
    poses = body_poses(posed_data(model, _locked_qpos(model, locked)))
    for body in model.jnt_bodyid[list(locked)]:
        on_parent = np.linalg.solve(poses[model.body_parentid[body]], poses[body])
        rigid.body_pos[body], rigid.body_quat[body] = pos_and_quat(on_parent)
    return CompiledMjcf(spec, rigid, quote_joints(model, locked))


def _loose_joints(model: mujoco.MjModel) -> JointSet:
    """Return the free joints of objects that have no other joint. A floating arm is not one."""
    roots = model.body_rootid[model.jnt_bodyid]
    is_alone = np.bincount(roots, minlength=1)[roots] == 1
    is_free = model.jnt_type == mujoco.mjtJoint.mjJNT_FREE
    return JointSet(np.flatnonzero(is_alone & is_free).tolist())


def _find_grippers(
    model: mujoco.MjModel, flanges: Iterable[int], loose: JointSet
) -> list[JointSet]:
    """Return the joints of each gripper that has an active equality or a tendon.

    A gripper is all that moves on a palm, which is a link that carries coupled joints. The palm
    must lie at or beyond one of the sites `flanges`, or else carry what looks like two fingers.

    Raises:
        CellError: If an equality or a tendon is not in a gripper.
    """
    couplings = [coupling for coupling in _couplings(model) if coupling.joints - loose]
    # A link is identified by the joints that move it, so a link nearer the base is a subset.
    parent_links = [
        supporting_joints(model, parent) for parent in model.body_parentid[model.jnt_bodyid]
    ]
    flange_links = [supporting_joints(model, model.site_bodyid[site]) for site in flanges]
    arms = [link for link in flange_links if link]
    palms = [
        frozenset.intersection(*(parent_links[joint] for joint in coupling.joints))
        for coupling in couplings
    ]
    grippers = set()
    for coupling, palm in zip(couplings, palms, strict=True):
        if any(other < palm for other in palms):
            continue
        joints = JointSet(joint for joint, link in enumerate(parent_links) if palm <= link)
        is_tool = any(arm <= palm for arm in arms) or _are_fingers(model, joints, couplings)
        if not palm or not is_tool or any(arm & joints for arm in arms):
            raise CellError(
                f"{coupling.label} acts on the arm's own joints "
                f"({quote_joints(model, coupling.joints)}), which must move independently. Remove "
                'it. If those joints are a gripper\'s, put <site name="flange"/> on the link that '
                "carries the gripper."
            )
        grippers.add(joints)
    return sorted(grippers, key=min)


def _are_fingers(model: mujoco.MjModel, joints: JointSet, couplings: list[_Coupling]) -> bool:
    """Return whether the joints look like fingers.

    They do if they form separate branches, the heaviest two of which are alike in mass, and no
    joint is driven without a coupling.
    """
    branches = [supporting_joints(model, model.jnt_bodyid[joint]) & joints for joint in joints]
    loops = [each.joints for each in couplings if each.closes_loop and each.joints <= joints]
    fingers: list[JointSet] = []
    for part in branches + loops:
        merged = part.union(*(finger for finger in fingers if finger & part))
        fingers = [finger for finger in fingers if not finger & part]
        fingers.append(merged)
    masses = sorted(
        model.body_mass[np.isin(model.body_weldid, model.jnt_bodyid[list(finger)])].sum()
        for finger in fingers
    )
    independent = joints.difference(*(coupling.joints for coupling in couplings))
    # Without actuators, nothing says which joints are passive.
    if model.nu:
        independent &= set(model.actuator_trnid[acts_on_joint(model), 0])
    return not independent and len(masses) > 1 and masses[-1] <= FINGER_MASS_RATIO * masses[-2]


def _couplings(model: mujoco.MjModel) -> Iterator[_Coupling]:
    """Yield each equality and each tendon of the model."""
    for index in range(model.neq):
        label = _label("equality", model.eq(index).name, index)
        closes_loop = model.eq_type[index] in _LOOP_CLOSURES
        yield _Coupling(label, _equality_joints(model, index), closes_loop)
    for index in range(model.ntendon):
        label = _label("tendon", model.tendon(index).name, index)
        yield _Coupling(label, _tendon_joints(model, index))


def _label(kind: str, name: str, index: int) -> str:
    """Return an element's label for a message: its name, or else its number in the file."""
    return f"the {kind} {name!r}" if name else f"{kind} number {index + 1}"


def _equality_joints(model: mujoco.MjModel, equality: int) -> JointSet:
    """Return the joints that an equality acts on. An inactive one acts on none."""
    if not model.eq_active0[equality]:
        return JointSet()
    kind = model.eq_type[equality]
    ends = (model.eq_obj1id[equality], model.eq_obj2id[equality])
    objects = [int(end) for end in ends if end >= 0]
    if kind == mujoco.mjtEq.mjEQ_JOINT:
        return JointSet(objects)
    if kind == mujoco.mjtEq.mjEQ_TENDON:
        return JointSet().union(*(_tendon_joints(model, tendon) for tendon in objects))
    if kind not in _LOOP_CLOSURES:
        raise CellError("it has a flexible object with an equality. Remove the object.")
    joins_sites = model.eq_objtype[equality] == mujoco.mjtObj.mjOBJ_SITE
    return _joints_between(model, model.site_bodyid[objects] if joins_sites else objects)


def _tendon_joints(model: mujoco.MjModel, tendon: int) -> JointSet:
    """Return the joints that change the length of a fixed or a spatial tendon."""
    wraps = mujoco.mjtWrap
    path = model.tendon_adr[tendon] + np.arange(model.tendon_num[tendon])
    kinds = model.wrap_type[path]
    objects = model.wrap_objid[path]
    if kinds[0] == wraps.mjWRAP_JOINT:
        return JointSet(objects.tolist())
    sites = objects[kinds == wraps.mjWRAP_SITE]
    geoms = objects[(kinds == wraps.mjWRAP_SPHERE) | (kinds == wraps.mjWRAP_CYLINDER)]
    return _joints_between(model, [*model.site_bodyid[sites], *model.geom_bodyid[geoms]])


def _joints_between(model: mujoco.MjModel, bodies: Iterable[int]) -> JointSet:
    """Return the joints that move some of these bodies relative to the others."""
    chains = [supporting_joints(model, body) for body in bodies]
    return frozenset.union(*chains) - frozenset.intersection(*chains)


def _without_joints(mjcf: CompiledMjcf, joints: JointSet) -> mujoco.MjSpec:
    """Return a copy of the spec without these joints or any element that could refer to them."""
    model = mjcf.model
    spec = mjcf.spec.copy()
    # Fusing the bodies that become static would renumber them.
    spec.compiler.fusestatic = False
    is_unused = acts_on_joint(model) & np.isin(model.actuator_trnid[:, 0], list(joints))
    is_unused |= model.actuator_trntype == mujoco.mjtTrn.mjTRN_TENDON
    elements = [*spec.keys, *spec.tuples, *spec.sensors, *spec.equalities]
    elements += [spec.actuators[index] for index in np.flatnonzero(is_unused)]
    elements += spec.tendons
    elements += [spec.joints[joint] for joint in joints]
    for element in elements:
        spec.delete(element)
    return spec


def _locked_qpos(model: mujoco.MjModel, joints: JointSet) -> Float[np.ndarray, " nq"]:
    """Return the default pose, with these joints moved to satisfy their ranges and equalities."""
    # SciPy's optimisers are slow to import, and few files need them.
    from scipy.optimize import least_squares

    model = copy.copy(model)
    model.opt.disableflags = mujoco.mjtDisableBit.mjDSBL_CONTACT
    data = mujoco.MjData(model)
    data.eq_active = [bool(joints & _equality_joints(model, index)) for index in range(model.neq)]
    scalar = [joint for joint in joints if model.jnt_type[joint] != mujoco.mjtJoint.mjJNT_BALL]
    addresses = model.jnt_qposadr[scalar]
    low = np.where(model.jnt_limited[scalar], model.jnt_range[scalar, 0], -np.inf)
    high = np.where(model.jnt_limited[scalar], model.jnt_range[scalar, 1], np.inf)

    def violations(positions: np.ndarray) -> np.ndarray:
        data.qpos[addresses] = positions
        mujoco.mj_fwdPosition(model, data)
        return data.efc_pos[: data.ne].copy()

    qpos = model.qpos0.copy()
    qpos[addresses] = qpos[addresses].clip(low, high)
    if scalar and abs(violations(qpos[addresses])).max(initial=0) > 1e-9:
        solution = least_squares(violations, qpos[addresses], bounds=(low, high), gtol=1e-14)
        if abs(solution.fun).max() > LINKAGE_TOLERANCE:
            raise CellError(
                f"no pose of its gripper ({quote_joints(model, joints)}) satisfies both the "
                "equalities and the joints' ranges. Correct them, or remove those joints."
            )
        qpos[addresses] = solution.x
    return qpos
