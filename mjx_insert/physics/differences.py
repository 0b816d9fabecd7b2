"""Warnings for the features that MJX simulates differently from C MuJoCo."""

import warnings
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from mjx_insert.errors import DifferenceWarning
from mjx_insert.physics._mjx import custom_number, geom_groups, mjx
from mjx_insert.physics.collisions import describe_pairs, is_exact, is_searched
from mjx_insert.physics.flags import known, may_be_nonzero
from mjx_insert.physics.grazing import grazing_geoms
from mjx_insert.physics.solver import may_stop_short

_Disable = mjx.DisableBit
_LINE_SEARCH_ITERATIONS = 10
_LEAST_FRICTION = 0.005
_IMPEDANCES = "jnt_solimp dof_solimp geom_solimp pair_solimp eq_solimp tendon_solimp_lim"

_warned: set[tuple[bytes, str]] = set()
"""Python's own record of warnings is cleared whenever any library changes a filter."""


def warn_of_differences(model: mjx.Model, fused: bool = False) -> None:
    """Warns, once for each model and cause, where it will not move as it does in C MuJoCo."""
    for cause in (*(_fused_differences if fused else differences)(model), *_grazing(model)):
        if (key := (model.names + str(model.signature).encode(), cause)) not in _warned:
            warnings.warn(f"This model differs from C MuJoCo. {cause}", DifferenceWarning, 2)
            _warned.add(key)


def differences(model: mjx.Model) -> Iterator[str]:
    """Each cause, with the way round. Numbers that are traced cannot be checked."""
    if model.nhistory:
        yield "MJX ignores delay, nsample and interval. Keep a delay in the policy's state."
    if model.opt.enableflags & (mjx.EnableBit.SLEEP | mjx.EnableBit.IPC):
        yield "MJX ignores the flags sleep and ipc. Disable them."
    medium = may_be_nonzero(model.opt.density, model.opt.viscosity)
    if medium and known(model.geom_fluid)[:, 0].any():
        yield "MJX takes fluidshape='ellipsoid' for the inertia-based fluid model. Remove it."
    if model.opt.disableflags & _Disable.CONSTRAINT:
        return
    pairs = {} if model.opt.disableflags & _Disable.CONTACT else describe_pairs(model)
    if pairs:
        yield from _contact_differences(model, pairs)
    limited = model.jnt_limited.any() or model.tendon_limited.any()
    rubbing = known(model.dof_frictionloss).any() or known(model.tendon_frictionloss).any()
    if pairs or limited or rubbing or model.neq:
        yield from _solver_differences(model)


def _grazing(model: mjx.Model) -> Iterator[str]:
    if not model.opt.disableflags & (_Disable.CONSTRAINT | _Disable.CONTACT):
        for geom in grazing_geoms(model):
            name = mjx.id2name(model, mujoco.mjtObj.mjOBJ_GEOM, geom)
            yield (
                f"The joints hold the geom {name or int(geom)!r} exactly on a plane, so rounding "
                "decides whether it touches and rubs. Move it up or down by a millimetre."
            )


def _fused_differences(model: mjx.Model) -> Iterator[str]:
    if may_stop_short(model) and not model.opt.disableflags & _Disable.CONSTRAINT:
        yield (
            f"With iterations='{model.opt.iterations}', its solver may stop short of the solution, "
            "which the fused engine always finds. Leave it at its default."
        )


def _contact_differences(model: mjx.Model, pairs: dict[tuple[int, int], str]) -> Iterator[str]:
    for kinds, pair in pairs.items():
        if is_searched(kinds):
            yield (
                f"MJX finds the contact of {pair} only roughly, and there is no gradient while "
                "they touch. While they are apart, their contact has only the first derivative of "
                "its distance. Use a capsule, or part the pair with contype and conaffinity."
            )
        elif not is_exact(kinds):
            yield (
                f"MJX may choose other contact points for {pair}, and ignores their margin. Use "
                "spheres, or capsules and boxes on a plane, or check the result in C MuJoCo."
            )
    if jnp.result_type(float) == np.float32 and _is_slippery(model):
        yield (
            "With almost no friction, a contact is too stiff for MJX's solver in float32. Use "
            "condim='1', float64 or the fused engine."
        )
    if model.flg_surfacevel:
        yield "MJX ignores surfacevel. Move the surface with a slide or a hinge joint."
    for name in ("max_contact_points", "max_geom_pairs"):
        if custom_number(model, name) >= 0:
            yield f"MJX drops the contacts beyond {name}. Remove that numeric to keep them all."


def _is_slippery(model: mjx.Model) -> bool:
    if any(isinstance(x, jax.core.Tracer) for x in (model.geom_friction, model.pair_friction)):
        return False
    friction, explicit = known(model.geom_friction)[:, 0], known(model.pair_friction)[:, 0]
    return any(
        (friction[pair[:2]].max() if pair[2] < 0 else explicit[pair[2]]) < _LEAST_FRICTION
        for key, pairs in geom_groups(model).items()
        for pair in np.array(pairs)
        if key.condim > 1
    )


def _solver_differences(model: mjx.Model) -> Iterator[str]:
    if may_stop_short(model) or model.opt.ls_iterations < _LINE_SEARCH_ITERATIONS:
        yield (
            f"With iterations='{model.opt.iterations}' and ls_iterations="
            f"'{model.opt.ls_iterations}', the two solvers may stop at different points short of "
            "the solution. Leave both at their defaults."
        )
    two_sided = model.jnt_limited.astype(bool) & (model.jnt_type != mjx.JointType.BALL)
    for limited, bounds, margin in [
        (two_sided, model.jnt_range, model.jnt_margin),
        (model.tendon_limited.astype(bool), model.tendon_range, model.tendon_margin),
    ]:
        width = np.diff(known(bounds))[:, 0]
        if (limited & (width > 0) & (width < 2 * known(margin))).any():
            yield (
                "A range is narrower than twice its margin, and MJX applies only the nearer of "
                "its two limits. Use a smaller margin, or an equality."
            )
    if any((np.diff(known(getattr(model, x))[:, :2]) < 0).any() for x in _IMPEDANCES.split()):
        yield "MJX holds a solimp that falls at its second value. Make the first no larger."
