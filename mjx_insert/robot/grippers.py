"""Tells a gripper's coupled joints from an arm's, in a compiled MJCF file."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import mujoco
import numpy as np

from mjx_insert.errors import CellError
from mjx_insert.robot.inspection import ON_JOINT, joint_names

Joints = frozenset[int]

FINGER_MASS_RATIO = 2.0  # between two fingers at most. An arm and its parallel rod differ by more.

_EQUALITY, _WRAP = mujoco.mjtEq, mujoco.mjtWrap
_LOOPS = (int(_EQUALITY.mjEQ_CONNECT), int(_EQUALITY.mjEQ_WELD))


class _Coupling(NamedTuple):
    label: str
    joints: Joints
    closes_loop: bool = False


def loose_joints(model: mujoco.MjModel) -> Joints:
    """The free joints of objects that have no other joint. A floating arm is not one."""
    roots = model.body_rootid[model.jnt_bodyid]
    alone = np.bincount(roots, minlength=1)[roots] == 1
    return frozenset(
        np.flatnonzero(alone & (model.jnt_type == mujoco.mjtJoint.mjJNT_FREE)).tolist()
    )


def find_grippers(model: mujoco.MjModel, flanges: Iterable[int]) -> list[Joints]:
    """The joints of each gripper that has an active equality or a tendon.

    A gripper is all that moves on a link that carries coupled joints. That link must lie at or
    beyond one of the sites `flanges`, or else carry what looks like a pair of fingers.

    Raises:
        CellError: naming an equality or a tendon that is not in a gripper.
    """
    loose = loose_joints(model)
    couplings = [each for each in _couplings(model) if each.joints - loose]
    carriers = [_moving(model, model.body_parentid[body]) for body in model.jnt_bodyid]
    arms = [arm for site in flanges if (arm := _moving(model, model.site_bodyid[site]))]
    # A link is identified by the joints that move it.
    palms = [frozenset.intersection(*(carriers[j] for j in each.joints)) for each in couplings]
    grippers = set()
    for coupling, palm in zip(couplings, palms, strict=True):
        if any(other < palm for other in palms):
            continue
        joints = frozenset(j for j, carrier in enumerate(carriers) if palm <= carrier)
        is_tool = any(arm <= palm for arm in arms) or _are_fingers(model, joints, couplings)
        if not palm or not is_tool or any(arm & joints for arm in arms):
            raise CellError(
                f"{coupling.label} acts on the arm's own joints "
                f"({joint_names(model, coupling.joints)}), which must move independently. Remove "
                'it. If those joints are a gripper\'s, put <site name="flange"/> on the link that '
                "carries the gripper."
            )
        grippers.add(joints)
    return sorted(grippers, key=min)


def constrained(model: mujoco.MjModel, equality: int) -> Joints:
    """The joints that an equality acts on. None if it is inactive."""
    kind, ends = model.eq_type[equality], (model.eq_obj1id[equality], model.eq_obj2id[equality])
    objects = [int(end) for end in ends if end >= 0]
    if not model.eq_active0[equality]:
        return Joints()
    if kind == _EQUALITY.mjEQ_JOINT:
        return Joints(objects)
    if kind == _EQUALITY.mjEQ_TENDON:
        return Joints().union(*(_tendon_joints(model, tendon) for tendon in objects))
    if kind not in _LOOPS:
        raise CellError("it has a flexible object with an equality. Remove the object.")
    by_site = model.eq_objtype[equality] == mujoco.mjtObj.mjOBJ_SITE
    return _between(model, model.site_bodyid[objects] if by_site else objects)


def _are_fingers(model: mujoco.MjModel, joints: Joints, couplings: list[_Coupling]) -> bool:
    """Whether they form separate branches, the heaviest two alike, and none is driven alone."""
    fingers: list[Joints] = []
    loops = [each.joints for each in couplings if each.closes_loop and each.joints <= joints]
    for part in [_moving(model, model.jnt_bodyid[joint]) & joints for joint in joints] + loops:
        joined = part.union(*(finger for finger in fingers if finger & part))
        fingers = [finger for finger in fingers if not finger & part] + [joined]
    masses = sorted(
        model.body_mass[np.isin(model.body_weldid, model.jnt_bodyid[list(finger)])].sum()
        for finger in fingers
    )
    uncoupled = joints.difference(*(each.joints for each in couplings))
    if model.nu:  # otherwise nothing says which joints are passive
        uncoupled &= set(model.actuator_trnid[np.isin(model.actuator_trntype, ON_JOINT), 0])
    return not uncoupled and len(masses) > 1 and masses[-1] <= FINGER_MASS_RATIO * masses[-2]


def _couplings(model: mujoco.MjModel) -> Iterator[_Coupling]:
    for index in range(model.neq):
        label = _label("equality", model.eq(index))
        yield _Coupling(label, constrained(model, index), model.eq_type[index] in _LOOPS)
    for index in range(model.ntendon):
        yield _Coupling(_label("tendon", model.tendon(index)), _tendon_joints(model, index))


def _label(kind: str, element: Any) -> str:
    return f"the {kind} {element.name!r}" if element.name else f"{kind} number {element.id + 1}"


def _tendon_joints(model: mujoco.MjModel, tendon: int) -> Joints:
    path = model.tendon_adr[tendon] + np.arange(model.tendon_num[tendon])
    kinds, objects = model.wrap_type[path], model.wrap_objid[path]
    if kinds[0] == _WRAP.mjWRAP_JOINT:
        return frozenset(objects.tolist())
    sites = objects[kinds == _WRAP.mjWRAP_SITE]
    geoms = objects[(kinds == _WRAP.mjWRAP_SPHERE) | (kinds == _WRAP.mjWRAP_CYLINDER)]
    return _between(model, [*model.site_bodyid[sites], *model.geom_bodyid[geoms]])


def _between(model: mujoco.MjModel, bodies: Iterable[int]) -> Joints:
    """The joints that move some of these bodies relative to the others."""
    chains = [_moving(model, body) for body in bodies]
    return frozenset.union(*chains) - frozenset.intersection(*chains)


def _moving(model: mujoco.MjModel, body: int) -> Joints:
    """The joints between the world and a body."""
    path = [body]
    while path[-1]:
        path.append(model.body_parentid[path[-1]])
    return frozenset(np.flatnonzero(np.isin(model.jnt_bodyid, path)).tolist())
