"""What the fused engine cannot take, each with the way round."""

from collections.abc import Iterator
from typing import Any

import mujoco
import numpy as np

from mjx_insert.physics.common._mjx import geom_groups, mjx
from mjx_insert.physics.common.flags import known
from mjx_insert.physics.common.options import enabled, has_fluid
from mjx_insert.physics.fused.bodies import moved_by
from mjx_insert.physics.fused.collisions import COLLIDERS
from mjx_insert.physics.mjx.collisions import describe_pairs

MAX_DOFS = 32
MAX_CONTACT_SIZE = 20_000  # the sum, over contact rows, of the squared count of their dofs

_POINTS = {(mjx.GeomType.PLANE, mjx.GeomType.CAPSULE): 2, (mjx.GeomType.PLANE, mjx.GeomType.BOX): 8}
_NO_CONTACT = "part them with contype and conaffinity, or set <flag contact='disable'/>"


def unsupported(model: mjx.Model) -> Iterator[str]:
    """Each feature, as words that follow "a model with"."""
    if not 0 < model.nv <= MAX_DOFS:
        yield f"more than {MAX_DOFS} degrees of freedom" if model.nv else "no joints"
        return
    yield from (name for name, present in _features(model).items() if np.any(present))
    if enabled(model, "constraint", "contact"):
        yield from _contacts(model)


def _features(model: mjx.Model) -> dict[str, Any]:
    transmission, gain, bias = (
        model.actuator_trntype,
        model.actuator_gaintype,
        model.actuator_biastype,
    )
    on_joint = transmission == mjx.TrnType.JOINT
    turning = np.flatnonzero(np.isin(model.jnt_type, (mjx.JointType.FREE, mjx.JointType.BALL)))
    closes_a_loop = ~np.isin(model.eq_type, (mjx.EqType.JOINT, mjx.EqType.TENDON))
    return {
        "spatial tendons (use fixed ones)": model.wrap_type != mujoco.mjtWrap.mjWRAP_JOINT.value,
        "a tendon's actuatorfrcrange (use forcerange)": model.tendon_actfrclimited,
        "actuators other than on joints and tendons (apply their force through `forces`)": (
            ~on_joint & (transmission != mjx.TrnType.TENDON)
        ),
        "muscles (use a filter and an affine gain)": (
            (gain > mjx.GainType.AFFINE)
            | (bias > mjx.BiasType.AFFINE)
            | (model.actuator_dyntype > mjx.DynType.FILTEREXACT)
        ),
        "servos on ball or free joints (use motors)": (
            on_joint & np.isin(model.actuator_trnid[:, 0], turning) & (gain + bias > 0)
        ),
        "a connect or a weld (use a joint equality)": (
            closes_a_loop & enabled(model, "constraint", "equality")
        ),
        "fluidshape='ellipsoid' (remove it)": has_fluid(model) and known(model.geom_fluid)[:, 0],
        "delayed actuators or sensors (keep the delay in the policy's state)": model.nhistory,
        "an enable flag that changes the motion (leave it off)": (
            model.opt.enableflags & (mjx.EnableBit.SLEEP | mjx.EnableBit.IPC)
        ),
    }


def _contacts(model: mjx.Model) -> Iterator[str]:
    groups, moved, size = geom_groups(model), moved_by(model), 0
    if others := [
        words for kinds, words in describe_pairs(model).items() if kinds not in COLLIDERS
    ]:
        yield f"contacts of {', or of '.join(others)} (use spheres and capsules, {_NO_CONTACT})"
        return
    if model.opt.cone == mjx.ConeType.ELLIPTIC and any(key.condim > 1 for key in groups):
        yield "elliptic friction cones (set <option cone='pyramidal'/>)"
    if groups and model.flg_surfacevel:
        yield "surfacevel (move the surface with a joint)"
    for key, pairs in groups.items():
        first, second = moved[model.geom_bodyid[np.array(pairs).T[:2]]]
        rows = _POINTS.get(key.types, 1) * max(2 * key.condim - 2, 1)
        size += rows * ((first ^ second).sum(1) ** 2).sum()
    if size > MAX_CONTACT_SIZE:
        count = sum(map(len, groups.values()))
        yield f"{count} pairs of geoms that may touch, too many to compile ({_NO_CONTACT})"
