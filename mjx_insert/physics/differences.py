"""The features that would not be simulated as in C MuJoCo, and the refusal of a model with one."""

import warnings
from collections.abc import Iterable, Iterator

import jax.numpy as jnp
import mujoco
import numpy as np

from mjx_insert.errors import DifferenceWarning, ModelError
from mjx_insert.physics.common._mjx import custom_number, geom_groups, geom_pairs, mjx
from mjx_insert.physics.common.kinematics import pose_at_qpos0
from mjx_insert.physics.common.model import (
    Difference,
    ExtendedModel,
    can_move,
    concrete_or_zeros,
    contact_enabled,
    describe_pairs,
    enabled,
    is_traced,
    may_be_nonzero,
)
from mjx_insert.physics.mjx.collision import CONTACT_LIMITS, is_exact, is_iterative
from mjx_insert.physics.mjx.sensor import unsupported_sensors
from mjx_insert.physics.mjx.solver import may_stop_short

SEPARATE_THE_PAIR = "part the pair with contype and conaffinity"
"""The advice, to disable a pair's collisions, that ends an error message about two geoms."""

_MIN_LINE_SEARCH_ITERATIONS = 10
_MIN_FLOAT32_FRICTION = 0.005

_GRAZING_TOLERANCE = 1e-6
"""The tolerance of `grazing_geoms`, on heights in metres and on the cosines of joint axes."""

_SOFTNESS_FIELDS = (
    "jnt_{}",
    "dof_{}",
    "geom_{}",
    "pair_{}",
    "eq_{}",
    "tendon_{}_lim",
    "tendon_{}_fri",
)
"""The name of each field that holds a constraint's softness, with {} for solref or solimp."""

_PLACEMENT_FIELDS = (
    "body_pos",
    "body_quat",
    "geom_pos",
    "geom_quat",
    "geom_size",
    "geom_margin",
    "jnt_axis",
)

_warned: set[tuple[bytes, str]] = set()
"""The warnings issued so far. Python's own registry is cleared whenever a filter is changed."""


def refuse_or_warn(model: mjx.Model, differences: Iterable[Difference], accepted: bool) -> None:
    """Raise `ModelError` with all the differences, or warn once of each if they are `accepted`."""
    messages = list(dict.fromkeys(difference.message for difference in differences))
    if messages and not accepted:
        raise ModelError(
            f"This model would not be simulated as it is in C MuJoCo. {' '.join(messages)} "
            'Or pass engine="mjx" to accept MJX\'s physics.'
        )
    for message in messages:
        key = (model.names + str(model.signature).encode(), message)
        if key not in _warned:
            warnings.warn(f"This model differs from C MuJoCo. {message}", DifferenceWarning, 2)
            _warned.add(key)


def mjx_differences(model: mjx.Model) -> Iterator[Difference]:
    """Yield each reason why the model would move differently on MJX than in C MuJoCo."""
    yield from _on_both_engines(model)
    yield from _numeric_on_mjx(model)
    yield from _seen_before_tracing(model, on_both_engines=False)
    if model.nhistory:
        yield Difference(
            "MJX ignores delay, nsample and interval. Keep a delay in the policy's state."
        )
    if model.opt.enableflags & (mjx.EnableBit.SLEEP | mjx.EnableBit.IPC):
        yield Difference("MJX ignores the flags sleep and ipc. Disable them.")
    if contact_enabled(model):
        yield from _contact_differences(model)
    cut_short = may_stop_short(model) or model.opt.ls_iterations < _MIN_LINE_SEARCH_ITERATIONS
    if cut_short and _has_constraints(model):
        yield Difference(
            f"With iterations='{model.opt.iterations}' and ls_iterations="
            f"'{model.opt.ls_iterations}', the two solvers may stop at different points short of "
            "the solution. Leave both at their defaults."
        )


def fused_differences(model: mjx.Model) -> Iterator[Difference]:
    """Yield each reason why a model would move differently on the fused engine than in C MuJoCo."""
    yield from _on_both_engines(model)
    if may_stop_short(model) and _has_constraints(model):
        yield Difference(
            f"With iterations='{model.opt.iterations}', its solver may stop short of the solution, "
            "which the fused engine always finds. Leave it at its default."
        )


def sensor_differences(model: mjx.Model) -> Iterator[Difference]:
    """Yield each reason why `sensordata` would not be C MuJoCo's."""
    if not enabled(model, "sensor"):
        return
    if isinstance(model, ExtendedModel):
        yield from model.dropped_from_sensors
    for sensor, cause in unsupported_sensors(model).items():
        name = mjx.id2name(model, mujoco.mjtObj.mjOBJ_SENSOR, sensor)
        yield Difference(f"The sensor {name or sensor!r} {cause}.")


def numeric_differences(model: mjx.Model) -> Iterator[Difference]:
    """Yield the differences that show in the model's numeric fields, except in traced fields."""
    yield from _numeric_on_both_engines(model)
    yield from _numeric_on_mjx(model)


def _on_both_engines(model: mjx.Model) -> Iterator[Difference]:
    if isinstance(model, ExtendedModel):
        yield from model.dropped
    yield from _numeric_on_both_engines(model)
    yield from _seen_before_tracing(model, on_both_engines=True)


def _seen_before_tracing(model: mjx.Model, on_both_engines: bool) -> Iterator[Difference]:
    """Yield the differences that `put_model` found in fields that JAX is tracing."""
    if not isinstance(model, ExtendedModel):
        return
    for difference in model.when_loaded:
        if difference.on_both_engines == on_both_engines and is_traced(model, difference.fields):
            yield difference


def _has_constraints(model: mjx.Model) -> bool:
    """Return whether the model has a constraint that its flags leave enabled."""
    has_friction = (
        model._impl.dof_hasfrictionloss.any()
        or model._impl.tendon_hasfrictionloss.any()
        or concrete_or_zeros(model.dof_frictionloss).any()
        or concrete_or_zeros(model.tendon_frictionloss).any()
        or model._impl.ncap
    )
    kinds = {
        "contact": contact_enabled(model) and describe_pairs(model, moving_only=True),
        "limit": model.jnt_limited.any() or model.tendon_limited.any(),
        "frictionloss": has_friction,
        "equality": model.neq,
    }
    return any(present and enabled(model, "constraint", flag) for flag, present in kinds.items())


def _contact_differences(model: mjx.Model) -> Iterator[Difference]:
    pairs = describe_pairs(model, moving_only=True)
    for types, pair in pairs.items():
        if is_iterative(types):
            yield Difference(
                f"MJX finds the contact of {pair} only roughly, and there is no gradient while "
                f"they touch. Use a capsule, or {SEPARATE_THE_PAIR}."
            )
        elif not is_exact(types):
            yield Difference(
                f"MJX may choose other contact points for {pair}, and ignores their margin. Use "
                f"spheres, or capsules and boxes on a plane, or {SEPARATE_THE_PAIR}."
            )
    if pairs and model.flg_surfacevel:
        yield Difference("MJX ignores surfacevel. Move the surface with a slide or a hinge joint.")
    for name in CONTACT_LIMITS:
        if pairs and custom_number(model, name) >= 0:
            yield Difference(
                f"MJX drops the contacts beyond {name}. Remove that numeric to keep them all."
            )


def _numeric_on_both_engines(model: mjx.Model) -> Iterator[Difference]:
    in_a_medium = may_be_nonzero(model.opt.density, model.opt.viscosity)
    if in_a_medium and concrete_or_zeros(model.geom_fluid)[:, 0].any():
        yield Difference(
            "MJX takes fluidshape='ellipsoid' for the inertia-based fluid model. Remove it.",
            ("geom_fluid",),
            on_both_engines=True,
        )
    if contact_enabled(model) and not is_traced(model, _PLACEMENT_FIELDS):
        for geom in grazing_geoms(model):
            name = mjx.id2name(model, mujoco.mjtObj.mjOBJ_GEOM, geom)
            yield Difference(
                f"The joints hold the geom {name or int(geom)!r} exactly on a plane, so rounding "
                "decides whether it touches and rubs. Move it up or down by a millimetre.",
                _PLACEMENT_FIELDS,
                on_both_engines=True,
            )
    for field in (pattern.format("solref") for pattern in _SOFTNESS_FIELDS):
        positive = concrete_or_zeros(getattr(model, field)) > 0
        if (positive[:, 0] != positive[:, 1]).any() and _has_constraints(model):
            yield Difference(
                f"C MuJoCo replaces a {field} with one positive value by the default. Make both "
                "values positive, or neither.",
                (field,),
                on_both_engines=True,
            )


def _numeric_on_mjx(model: mjx.Model) -> Iterator[Difference]:
    if not _has_constraints(model):
        return
    frictions = ("geom_friction", "pair_friction")
    in_float32 = jnp.result_type(float) == np.float32
    can_check = contact_enabled(model) and not is_traced(model, frictions)
    if in_float32 and can_check and _has_slippery_pair(model):
        yield Difference(
            "With almost no friction, a contact is too stiff for MJX's solver in float32. Use "
            "condim='1', float64 or the fused engine.",
            frictions,
        )
    two_sided = model.jnt_limited.astype(bool) & (model.jnt_type != mjx.JointType.BALL)
    for kind, limited in (("jnt", two_sided), ("tendon", model.tendon_limited.astype(bool))):
        fields = (f"{kind}_range", f"{kind}_margin")
        bounds, margin = (concrete_or_zeros(getattr(model, name)) for name in fields)
        width = bounds[:, 1] - bounds[:, 0]
        if (limited & (width > 0) & (width < 2 * margin)).any():
            yield Difference(
                "A range is narrower than twice its margin, and MJX applies only the nearer of "
                "its two limits. Use a smaller margin, or an equality.",
                fields,
            )
    for field in (pattern.format("solimp") for pattern in _SOFTNESS_FIELDS):
        dmin, dmax, width = concrete_or_zeros(getattr(model, field))[:, :3].T
        if (dmin > dmax).any():
            yield Difference(
                f"MJX holds a {field} that falls at its second value. Make the first no larger.",
                (field,),
            )
        if ((dmin < dmax) & (width <= mujoco.mjMINVAL)).any():
            yield Difference(
                f"For a {field} with no width, MJX takes the second value and C MuJoCo the mean of "
                "the first two. Make them equal.",
                (field,),
            )


def _has_slippery_pair(model: mjx.Model) -> bool:
    """Return whether a pair of geoms has friction, but too little of it for float32."""
    return any(
        _sliding_friction(model, *pair) < _MIN_FLOAT32_FRICTION
        for key, pairs in geom_groups(model).items()
        for pair in pairs
        if key.condim > 1
    )


def _sliding_friction(model: mjx.Model, first: int, second: int, explicit_pair: int) -> float:
    """Return the friction coefficient of two geoms, or that of their `<pair>` if they have one."""
    if explicit_pair >= 0:
        return concrete_or_zeros(model.pair_friction)[explicit_pair, 0]
    priority = model.geom_priority[[first, second]]
    friction = concrete_or_zeros(model.geom_friction)[[first, second], 0]
    # The geom of higher priority decides alone, so its friction stands in for both geoms'.
    deciding = np.resize(friction[priority == priority.max()], 2)
    if int(model.opt.fricmix) == int(mujoco.mjtFricMix.mjFRICMIX_GEOMETRIC):
        return np.sqrt(abs(deciding.prod()))
    if int(model.opt.fricmix) == int(mujoco.mjtFricMix.mjFRICMIX_MIN):
        return deciding.min()
    return deciding.max()


def grazing_geoms(model: mjx.Model) -> list[int]:
    """Return the geoms that their joints keep exactly tangent to a plane, in an untraced model.

    Rounding decides whether such a geom is in contact and has friction, so a float32 simulation
    diverges from C MuJoCo at once. Gymnasium's point model is an example.
    """
    return [
        geom
        for plane, geom, _ in geom_pairs(model)
        if model.geom_type[plane] == mjx.GeomType.PLANE
        and can_move(model, np.array([plane, geom]))
        and _grazes(model, plane, geom)
    ]


def _grazes(model: mjx.Model, plane: int, geom: int) -> bool:
    """Return whether a geom just reaches a plane at `qpos0`, and no joint changes its height."""
    origin, plane_rotation = _geom_pose(model, plane)
    normal = plane_rotation[:, 2]
    joints = _joints_above(model, model.geom_bodyid[geom])
    joints += _joints_above(model, model.geom_bodyid[plane])
    if any(_changes_height(model, joint, normal) for joint in joints):
        return False
    center, rotation = _geom_pose(model, geom)
    margin = concrete_or_zeros(model.geom_margin)[[plane, geom]].sum()
    height = (center - origin) @ normal - margin
    return bool(abs(height - _extent(model, geom, normal @ rotation)) < _GRAZING_TOLERANCE)


def _geom_pose(model: mjx.Model, geom: int) -> tuple[np.ndarray, np.ndarray]:
    position = concrete_or_zeros(model.geom_pos)[geom]
    quaternion = concrete_or_zeros(model.geom_quat)[geom]
    return pose_at_qpos0(model, model.geom_bodyid[geom], position, quaternion)


def _joints_above(model: mjx.Model, body: int) -> list[int]:
    """Return the joints of a body and of its ancestors."""
    if body == 0:
        return []
    joints = np.flatnonzero(model.jnt_bodyid == body).tolist()
    return joints + _joints_above(model, model.body_parentid[body])


def _changes_height(model: mjx.Model, joint: int, normal: np.ndarray) -> bool:
    """Return whether a joint may move a body along `normal`, judged at `qpos0`.

    Only a slide perpendicular to `normal` and a hinge parallel to it cannot.
    """
    _, rotation = pose_at_qpos0(model, model.jnt_bodyid[joint], np.zeros(3))
    cosine = abs(rotation @ concrete_or_zeros(model.jnt_axis)[joint] @ normal)
    if model.jnt_type[joint] == mjx.JointType.SLIDE:
        return cosine > _GRAZING_TOLERANCE
    if model.jnt_type[joint] == mjx.JointType.HINGE:
        return abs(cosine - 1) > _GRAZING_TOLERANCE
    return True


def _extent(model: mjx.Model, geom: int, direction: np.ndarray) -> float:
    """Return how far a geom extends from its centre along a direction of its own frame, in m."""
    size = concrete_or_zeros(model.geom_size)[geom]
    radius, half_length, _ = size
    along_axis = half_length * abs(direction[2])
    extents = {
        mjx.GeomType.SPHERE: radius,
        mjx.GeomType.CAPSULE: radius + along_axis,
        mjx.GeomType.CYLINDER: radius * np.linalg.norm(direction[:2]) + along_axis,
        mjx.GeomType.ELLIPSOID: np.linalg.norm(size * direction),
    }
    of_a_box = size @ abs(direction)
    return extents.get(model.geom_type[geom], of_a_box)
