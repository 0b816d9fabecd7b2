"""The features of a model that the fused engine does not support, each with a workaround."""

from collections.abc import Iterator

import mujoco
import numpy as np
from jaxtyping import ArrayLike

from mjx_insert.physics.common._mjx import geom_groups, mjx
from mjx_insert.physics.common.kinematics import ancestor_dofs
from mjx_insert.physics.common.model import (
    concrete_or_zeros,
    contact_enabled,
    describe_pairs,
    enabled,
    has_fluid,
)
from mjx_insert.physics.common.state import quaternion_joints
from mjx_insert.physics.fused.collision import CONTACTS_PER_PAIR

MAX_DOFS = 32
MAX_CONTACT_SIZE = 20_000
"""The limit on `_contact_size`, above which a kernel would be too large to compile."""

_AVOID_CONTACT = "part them with contype and conaffinity, or set <flag contact='disable'/>"


def unsupported_features(model: mjx.Model) -> Iterator[str]:
    """Yield each feature that the fused engine lacks, as words that follow "a model with"."""
    if model.nv == 0:
        yield "no joints"
    elif model.nv > MAX_DOFS:
        yield f"more than {MAX_DOFS} degrees of freedom"
    else:
        yield from (name for name, present in _features(model).items() if np.any(present))
        if contact_enabled(model):
            yield from _contact_features(model)


def _features(model: mjx.Model) -> dict[str, ArrayLike]:
    """Return, for each feature other than contacts, a value that is nonzero if the model has it."""
    gain = model.actuator_gaintype
    bias = model.actuator_biastype
    on_joint = model.actuator_trntype == mjx.TrnType.JOINT
    on_tendon = model.actuator_trntype == mjx.TrnType.TENDON
    on_quaternion = np.isin(model.actuator_trnid[:, 0], np.flatnonzero(quaternion_joints(model)))
    closes_a_loop = ~np.isin(model.eq_type, (mjx.EqType.JOINT, mjx.EqType.TENDON))
    return {
        "spatial tendons (use fixed ones)": model.wrap_type != mujoco.mjtWrap.mjWRAP_JOINT.value,
        "a tendon's actuatorfrcrange (use forcerange)": model.tendon_actfrclimited,
        "actuators other than on joints and tendons (apply their force through `forces`)": (
            ~on_joint & ~on_tendon
        ),
        "muscles (use a filter and an affine gain)": (
            (gain > mjx.GainType.AFFINE)
            | (bias > mjx.BiasType.AFFINE)
            | (model.actuator_dyntype > mjx.DynType.FILTEREXACT)
        ),
        "servos on ball or free joints (use motors)": on_joint & on_quaternion & (gain + bias > 0),
        "a connect or a weld (use a joint equality)": (
            closes_a_loop & enabled(model, "constraint", "equality")
        ),
        "fluidshape='ellipsoid' (remove it)": (
            has_fluid(model) and concrete_or_zeros(model.geom_fluid)[:, 0]
        ),
        "delayed actuators or sensors (keep the delay in the policy's state)": model.nhistory,
        "an enable flag that changes the motion (leave it off)": (
            model.opt.enableflags & (mjx.EnableBit.SLEEP | mjx.EnableBit.IPC)
        ),
    }


def _contact_features(model: mjx.Model) -> Iterator[str]:
    examples = describe_pairs(model)
    if others := [words for types, words in examples.items() if types not in CONTACTS_PER_PAIR]:
        yield f"contacts of {', or of '.join(others)} (use spheres and capsules, {_AVOID_CONTACT})"
        return
    groups = geom_groups(model)
    if model.opt.cone == mjx.ConeType.ELLIPTIC and any(key.condim > 1 for key in groups):
        yield "elliptic friction cones (set <option cone='pyramidal'/>)"
    if groups and model.flg_surfacevel:
        yield "surfacevel (move the surface with a joint)"
    if _contact_size(model) > MAX_CONTACT_SIZE:
        count = sum(map(len, groups.values()))
        yield f"{count} pairs of geoms that may touch, too many to compile ({_AVOID_CONTACT})"


def _contact_size(model: mjx.Model) -> int:
    """Return the sum, over all contact rows, of the squared number of dofs in the row."""
    dofs = ancestor_dofs(model)
    size = 0
    for key, pairs in geom_groups(model).items():
        first, second = dofs[model.geom_bodyid[np.array(pairs).T[:2]]]
        rows = CONTACTS_PER_PAIR[key.types] * max(2 * key.condim - 2, 1)
        size += rows * ((first ^ second).sum(1) ** 2).sum()
    return size
