"""The features that would not be simulated as in C MuJoCo, and the refusal of a model with one."""

import operator
import warnings
from collections.abc import Callable, Iterable, Iterator

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from mjx_insert.errors import DifferenceWarning, ModelError
from mjx_insert.physics.common._mjx import MJX_COLLIDERS, custom_number, geom_groups, mjx
from mjx_insert.physics.common.flags import known, may_be_nonzero
from mjx_insert.physics.common.model import Difference, ExtendedModel
from mjx_insert.physics.mjx.collisions import CONTACT_LIMITS, describe_pairs, is_exact, is_searched
from mjx_insert.physics.mjx.grazing import grazing_geoms
from mjx_insert.physics.mjx.sensors import unsupported_sensors
from mjx_insert.physics.mjx.solver import may_stop_short

_Disable = mjx.DisableBit
_Integrator = mjx.IntegratorType
_LINE_SEARCH_ITERATIONS = 10
_LEAST_FRICTION = 0.005
_SOFTNESS = (
    "jnt_{}",
    "dof_{}",
    "geom_{}",
    "pair_{}",
    "eq_{}",
    "tendon_{}_lim",
    "tendon_{}_fri",
)
_PART_THEM = "part the pair with contype and conaffinity"

_warned: set[tuple[bytes, str]] = set()
"""Python's own record of warnings is cleared whenever any library changes a filter."""


def check_supported(model: mjx.Model | mujoco.MjModel) -> None:
    """Raise `ModelError` for what MJX cannot simulate at all, before it fails in its own words."""
    if causes := list(_unsupported(model)):
        raise ModelError(f"MJX cannot simulate this model. {' '.join(causes)}")


def _unsupported(model: mjx.Model | mujoco.MjModel) -> Iterator[str]:
    options = model.opt
    if options.integrator not in (_Integrator.EULER, _Integrator.RK4, _Integrator.IMPLICITFAST):
        name = mujoco.mjtIntegrator(int(options.integrator)).name.removeprefix("mjINT_").lower()
        yield f"It has no integrator {name!r}. Set <option integrator='implicitfast'/>."
    if options.solver not in (mjx.SolverType.NEWTON, mjx.SolverType.CG):
        yield "It has no solver 'PGS'. Set <option solver='Newton'/>."
    # `mjx.put_model` asks for every collider, even with contact off.
    if not _has_contact(model) and isinstance(model, mjx.Model):
        return
    for kinds, pair in describe_pairs(model).items():
        if kinds not in MJX_COLLIDERS:
            yield f"It has no contact of {pair}. Use other shapes, or {_PART_THEM}."
    elliptic = options.cone == mjx.ConeType.ELLIPTIC and _has_contact(model)
    if elliptic and any(key.condim == 1 for key in geom_groups(model)):
        yield (
            "It has no contact with condim='1' under elliptic cones. Set <option "
            "cone='pyramidal'/>, or condim='3'."
        )


def refuse_or_warn(model: mjx.Model, found: Iterable[Difference], accepted: bool) -> None:
    """Raise `ModelError` with all the differences, or warn once of each if they are `accepted`."""
    messages = list(dict.fromkeys(difference.message for difference in found))
    if messages and not accepted:
        raise ModelError(
            f"This model would not be simulated as it is in C MuJoCo. {' '.join(messages)} "
            'Or pass engine="mjx" to accept MJX\'s physics.'
        )
    for message in messages:
        if (key := (model.names + str(model.signature).encode(), message)) not in _warned:
            warnings.warn(f"This model differs from C MuJoCo. {message}", DifferenceWarning, 2)
            _warned.add(key)


def motion_differences(model: mjx.Model) -> Iterator[Difference]:
    """Yield each reason why the model would move otherwise on MJX than in C MuJoCo."""
    yield from _on_either_engine(model)
    yield from _checked_or_remembered(model, _of_numbers_on_mjx(model), fused=False)
    if model.nhistory:
        yield Difference(
            "MJX ignores delay, nsample and interval. Keep a delay in the policy's state."
        )
    if model.opt.enableflags & (mjx.EnableBit.SLEEP | mjx.EnableBit.IPC):
        yield Difference("MJX ignores the flags sleep and ipc. Disable them.")
    if _has_contact(model):
        yield from _contact_differences(model)
    short = may_stop_short(model) or model.opt.ls_iterations < _LINE_SEARCH_ITERATIONS
    if short and _has_constraints(model):
        yield Difference(
            f"With iterations='{model.opt.iterations}' and ls_iterations="
            f"'{model.opt.ls_iterations}', the two solvers may stop at different points short of "
            "the solution. Leave both at their defaults."
        )


def fused_differences(model: mjx.Model) -> Iterator[Difference]:
    """Yield the same for the fused engine, of a model that it takes."""
    yield from _on_either_engine(model)
    if may_stop_short(model) and _has_constraints(model):
        yield Difference(
            f"With iterations='{model.opt.iterations}', its solver may stop short of the solution, "
            "which the fused engine always finds. Leave it at its default."
        )


def sensor_differences(model: mjx.Model) -> Iterator[Difference]:
    """Yield each reason why `sensordata` would not be C MuJoCo's."""
    if model.opt.disableflags & _Disable.SENSOR:
        return
    if isinstance(model, ExtendedModel):
        yield from model.dropped_from_sensors
    for sensor, cause in unsupported_sensors(model).items():
        name = mjx.id2name(model, mujoco.mjtObj.mjOBJ_SENSOR, sensor)
        yield Difference(f"The sensor {name or sensor!r} {cause}.")


def numeric_differences(model: mjx.Model) -> Iterator[Difference]:
    """Yield the differences that depend on numbers, as far as those are not traced."""
    yield from _of_numbers_on_either_engine(model)
    yield from _of_numbers_on_mjx(model)


def _on_either_engine(model: mjx.Model) -> Iterator[Difference]:
    if isinstance(model, ExtendedModel):
        yield from model.dropped
    yield from _checked_or_remembered(model, _of_numbers_on_either_engine(model), fused=True)


def _checked_or_remembered(
    model: mjx.Model, checked: Iterable[Difference], fused: bool
) -> Iterator[Difference]:
    """Add the differences that were seen on loading, in numbers that are now traced."""
    yield from checked
    for difference in model.when_loaded if isinstance(model, ExtendedModel) else ():
        if difference.fused == fused and _is_traced(model, difference.fields):
            yield difference


def _is_traced(model: mjx.Model, fields: Iterable[str]) -> bool:
    return any(isinstance(operator.attrgetter(name)(model), jax.core.Tracer) for name in fields)


def _has_contact(model: mjx.Model | mujoco.MjModel) -> bool:
    return not model.opt.disableflags & (_Disable.CONSTRAINT | _Disable.CONTACT)


def _has_constraints(model: mjx.Model) -> bool:
    flags = model.opt.disableflags
    loaded = model._impl.dof_hasfrictionloss.any() or model._impl.tendon_hasfrictionloss.any()
    rubbing = known(model.dof_frictionloss).any() or known(model.tendon_frictionloss).any()
    present = {
        _Disable.CONTACT: _has_contact(model) and describe_pairs(model, moving_only=True),
        _Disable.LIMIT: model.jnt_limited.any() or model.tendon_limited.any(),
        _Disable.FRICTIONLOSS: loaded or rubbing or model._impl.ncap,
        _Disable.EQUALITY: model.neq,
    }
    return any(some and not flags & (flag | _Disable.CONSTRAINT) for flag, some in present.items())


def _contact_differences(model: mjx.Model) -> Iterator[Difference]:
    pairs = describe_pairs(model, moving_only=True)
    for kinds, pair in pairs.items():
        if is_searched(kinds):
            yield Difference(
                f"MJX finds the contact of {pair} only roughly, and there is no gradient while "
                f"they touch. Use a capsule, or {_PART_THEM}."
            )
        elif not is_exact(kinds):
            yield Difference(
                f"MJX may choose other contact points for {pair}, and ignores their margin. Use "
                f"spheres, or capsules and boxes on a plane, or {_PART_THEM}."
            )
    if pairs and model.flg_surfacevel:
        yield Difference("MJX ignores surfacevel. Move the surface with a slide or a hinge joint.")
    for name in CONTACT_LIMITS:
        if pairs and custom_number(model, name) >= 0:
            yield Difference(
                f"MJX drops the contacts beyond {name}. Remove that numeric to keep them all."
            )


def _of_numbers_on_either_engine(model: mjx.Model) -> Iterator[Difference]:
    medium = may_be_nonzero(model.opt.density, model.opt.viscosity)
    if medium and known(model.geom_fluid)[:, 0].any():
        yield Difference(
            "MJX takes fluidshape='ellipsoid' for the inertia-based fluid model. Remove it.",
            ("geom_fluid",),
            fused=True,
        )
    placement = ("body_pos", "body_quat", "geom_pos", "geom_quat", "geom_size", "geom_margin")
    if _has_contact(model) and not _is_traced(model, (*placement, "jnt_axis")):
        for geom in grazing_geoms(model):
            name = mjx.id2name(model, mujoco.mjtObj.mjOBJ_GEOM, geom)
            yield Difference(
                f"The joints hold the geom {name or int(geom)!r} exactly on a plane, so rounding "
                "decides whether it touches and rubs. Move it up or down by a millimetre.",
                (*placement, "jnt_axis"),
                fused=True,
            )
    for field in (pattern.format("solref") for pattern in _SOFTNESS):
        positive = known(getattr(model, field)) > 0
        if (positive[:, 0] != positive[:, 1]).any() and _has_constraints(model):
            yield Difference(
                f"C MuJoCo replaces a {field} with one positive value by the default. Make both "
                "values positive, or neither.",
                (field,),
                fused=True,
            )


def _of_numbers_on_mjx(model: mjx.Model) -> Iterator[Difference]:
    if not _has_constraints(model):
        return
    frictions = ("geom_friction", "pair_friction")
    single = jnp.result_type(float) == np.float32
    if single and _has_contact(model) and not _is_traced(model, frictions) and _is_slippery(model):
        yield Difference(
            "With almost no friction, a contact is too stiff for MJX's solver in float32. Use "
            "condim='1', float64 or the fused engine.",
            frictions,
        )
    two_sided = model.jnt_limited.astype(bool) & (model.jnt_type != mjx.JointType.BALL)
    for kind, limited in (("jnt", two_sided), ("tendon", model.tendon_limited.astype(bool))):
        fields = (f"{kind}_range", f"{kind}_margin")
        bounds, margin = (known(getattr(model, name)) for name in fields)
        width = np.diff(bounds)[:, 0]
        if (limited & (width > 0) & (width < 2 * margin)).any():
            yield Difference(
                "A range is narrower than twice its margin, and MJX applies only the nearer of "
                "its two limits. Use a smaller margin, or an equality.",
                fields,
            )
    for field in (pattern.format("solimp") for pattern in _SOFTNESS):
        first, second, width = known(getattr(model, field))[:, :3].T
        if (first > second).any():
            yield Difference(
                f"MJX holds a {field} that falls at its second value. Make the first no larger.",
                (field,),
            )
        if ((first < second) & (width <= mujoco.mjMINVAL)).any():
            yield Difference(
                f"For a {field} with no width, MJX takes the second value and C MuJoCo the mean of "
                "the first two. Make them equal.",
                (field,),
            )


def _is_slippery(model: mjx.Model) -> bool:
    friction = known(model.geom_friction)[:, 0]
    mixes: dict[int, Callable[[np.ndarray], float]] = {
        int(mujoco.mjtFricMix.mjFRICMIX_GEOMETRIC): lambda both: np.sqrt(abs(both.prod())),
        int(mujoco.mjtFricMix.mjFRICMIX_MIN): np.min,
    }

    def sliding_friction(first: int, second: int, explicit: int) -> float:
        if explicit >= 0:
            return known(model.pair_friction)[explicit, 0]
        priority = model.geom_priority[[first, second]]
        deciding = friction[[first, second]][priority == priority.max()]
        return mixes.get(int(model.opt.fricmix), np.max)(np.resize(deciding, 2))

    return any(
        sliding_friction(*pair) < _LEAST_FRICTION
        for key, pairs in geom_groups(model).items()
        for pair in pairs
        if key.condim > 1
    )
