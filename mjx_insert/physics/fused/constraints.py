"""The rows of MuJoCo's soft constraints: equalities, friction loss, limits and contacts."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jaxtyping import Array, Float

from mjx_insert.physics.common._mjx import contact_groups, geom_groups, mjx
from mjx_insert.physics.common.colliders import Shape, nearest_places
from mjx_insert.physics.common.flags import possibly_nonzero
from mjx_insert.physics.common.options import enabled
from mjx_insert.physics.common.positions import rotation_between
from mjx_insert.physics.fused.bodies import Bodies, jacobians, moved_by
from mjx_insert.physics.fused.collisions import COLLIDERS, Points, far_end, shapes_of
from mjx_insert.physics.fused.forces import dof_positions, tendon_jacobian
from mjx_insert.physics.fused.solver import Rows
from mjx_insert.physics.mjx.collisions import can_move

SLIPPERY = 0.01  # less friction would make a contact too stiff for float32, so it gets no stiffer
PARALLEL_PAIRS = 4
"""How many pairs of parallel capsules, of one `condim`, can have their second contact at once."""


class _Contacts(NamedTuple):
    """Contact points with the parameters of their pairs, one row for each."""

    residual: Float[Array, " points"]
    """The distance less the margin, in metres."""
    position: Float[Array, "points 3"]
    frame: Float[Array, "points 3 3"]
    signs: Float[Any, "points nv"]
    """1 for a joint that moves the second geom alone, -1 for the first alone, and otherwise 0."""
    invweight: Float[Array, " points"]
    friction: Float[Array, "points 5"]
    solref: Float[Array, "points 2"]
    solimp: Float[Array, "points 5"]


def constraint_rows(
    model: mjx.Model, bodies: Bodies, qpos: Array, qvel: Array, eq_active: Any
) -> Rows | None:
    """None if the model has no constraints."""
    kinds = {
        "equality": _equalities(model, qpos, eq_active),
        "frictionloss": _friction(model),
        "limit": _limits(model, qpos),
        "contact": _contacts(model, bodies),
    }
    groups = [
        _rows(model, qvel, *group)
        for flag, found in kinds.items()
        for group in (found if enabled(model, "constraint", flag) else ())
        if len(group[0])
    ]
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), *groups) if groups else None


def _rows(
    model: mjx.Model,
    qvel: Array,
    jacobian: Float[Any, "rows nv"],
    residual: Any,
    invweight: Array,
    solref: Float[Array, "rows 2"],
    solimp: Float[Array, "rows 5"],
    active: Any,
    low: Any = 0.0,
    high: Any = np.inf,
) -> Rows:
    (time, ratio), residual = solref.T, jnp.where(active, residual, 0)  # which may be infinite
    standard, most = time > 0, jnp.clip(solimp[:, 1], mujoco.mjMINIMP, mujoco.mjMAXIMP)
    safe = jnp.maximum(time, 2 * model.opt.timestep) if enabled(model, "refsafe") else time
    rate, inverse = (1 / jnp.where(standard, each, 1) for each in (safe, ratio))
    stiffness = jnp.where(standard, (rate * inverse) ** 2, -time) / most**2
    damping = jnp.where(ratio > 0, 2 * rate, -ratio) / most
    impedance = _impedance(solimp, residual)
    weight = impedance / jnp.maximum(invweight * (1 - impedance), mujoco.mjMINVAL)
    reference = -damping * (jacobian @ qvel) - stiffness * impedance * residual
    bounds = (jnp.broadcast_to(each, weight.shape) for each in (low, high))
    return Rows(jnp.asarray(jacobian), jnp.where(active, weight, 0), reference, *bounds)


@jax.jit
def _impedance(solimp: Float[Array, "rows 5"], residual: Any) -> Float[Array, " rows"]:
    least, most, _, middle, _ = jnp.clip(solimp, mujoco.mjMINIMP, mujoco.mjMAXIMP).T
    flat, power = solimp[:, 2] <= mujoco.mjMINVAL, jnp.maximum(solimp[:, 4], 1)
    depth = jnp.minimum(abs(residual) / jnp.where(flat, 1, solimp[:, 2]), 1)
    early = depth <= middle
    share = jnp.where(early, depth / middle, (1 - depth) / (1 - middle))
    # At zero, the second derivative of a power that is not a whole number is infinite.
    curve = jnp.where(share > 0, jnp.where(share > 0, share, 1) ** power, (power == 2) * share**2)
    rise = jnp.where(early, middle * curve, 1 - (1 - middle) * curve)
    return least + jnp.where(flat, 0.5, rise) * (most - least)


def _equalities(model: mjx.Model, qpos: Array, active: Any) -> Iterator[tuple]:
    positions = dof_positions(model)
    for kind in (mjx.EqType.JOINT, mjx.EqType.TENDON):
        if not len(chosen := np.flatnonzero(model.eq_type == kind)):
            continue
        if kind == mjx.EqType.JOINT:
            rows, weights = (
                jnp.eye(model.nv)[model.jnt_dofadr],
                model.dof_invweight0[model.jnt_dofadr],
            )
            lengths = rows @ (qpos - model.qpos0)[positions]
        else:
            rows, weights = tendon_jacobian(model), model.tendon_invweight0
            lengths = rows @ qpos[positions] - model.tendon_length0
        first, second = (
            each[chosen, None] == np.arange(len(rows))
            for each in (model.eq_obj1id, model.eq_obj2id)
        )
        curve = functools.partial(jax.vmap(jnp.polyval), model.eq_data[chosen, 4::-1])
        wanted, slope = jax.jvp(curve, [second @ lengths], [jnp.ones(len(chosen))])
        jacobian, residual = (first - slope[:, None] * second) @ rows, first @ lengths - wanted
        softness = (first | second) @ weights, model.eq_solref[chosen], model.eq_solimp[chosen]
        yield jacobian, residual, *softness, active[chosen], -np.inf


def _friction(model: mjx.Model) -> Iterator[tuple]:
    softness = model.dof_invweight0, model.dof_solref, model.dof_solimp
    kinds = [(np.eye(model.nv), model.dof_frictionloss, softness)]
    if model.ntendon:
        softness = model.tendon_invweight0, model.tendon_solref_fri, model.tendon_solimp_fri
        kinds.append((tendon_jacobian(model), model.tendon_frictionloss, softness))  # type: ignore[arg-type]
    for rows, loss, softness in kinds:
        chosen = np.flatnonzero(possibly_nonzero(loss))
        yield rows[chosen], 0.0, *(x[chosen] for x in softness), True, -loss[chosen], loss[chosen]


def _limits(model: mjx.Model, qpos: Array) -> Iterator[tuple]:
    def within(
        rows: Any, distance: Array, chosen: np.ndarray, margin: Array, *softness: Any
    ) -> tuple:
        residual = distance - margin[chosen]
        return rows, residual, *(each[chosen] for each in softness), residual < 0

    def both_ends(rows: Any, chosen: np.ndarray, bounds: Array, *rest: Any) -> Iterator[tuple]:
        lengths = rows @ qpos[dof_positions(model)]
        yield within(rows, lengths - bounds[chosen, 0], chosen, *rest)
        yield within(-rows, bounds[chosen, 1] - lengths, chosen, *rest)

    ball, dofs, unit = model.jnt_type == mjx.JointType.BALL, model.jnt_dofadr, np.eye(model.nv)
    rest = model.jnt_margin, model.dof_invweight0[dofs], model.jnt_solref, model.jnt_solimp
    if len(chosen := np.flatnonzero(model.jnt_limited & ~ball)):
        yield from both_ends(unit[dofs[chosen]], chosen, model.jnt_range, *rest)
    for joint in np.flatnonzero(model.jnt_limited & ball):
        turn = rotation_between(jnp.eye(4)[0], qpos[model.jnt_qposadr[joint] :][:4])
        angle = jnp.sqrt(turn @ turn + 1e-16)
        row = -turn / angle @ unit[dofs[joint] :][:3]
        yield within(row[None], model.jnt_range[joint].max() - angle, joint[None], *rest)
    if len(chosen := np.flatnonzero(model.tendon_limited)):
        rest = (
            model.tendon_margin,
            model.tendon_invweight0,
            model.tendon_solref_lim,
            model.tendon_solimp_lim,
        )
        yield from both_ends(tendon_jacobian(model)[chosen], chosen, model.tendon_range, *rest)


def _contacts(model: mjx.Model, bodies: Bodies) -> Iterator[tuple]:
    """MJX says which pairs may touch, and mixes their parameters."""
    if not (groups := geom_groups(model)):
        return
    mixed = contact_groups(model, jax.eval_shape(lambda: mjx.make_data(model, impl="jax")))
    for key, pairs in groups.items():
        geoms = np.array(pairs)[:, :2]
        if not (moving := np.flatnonzero(can_move(model, geoms))).size:
            continue
        geoms = geoms[moving]
        own = jax.tree.map(lambda field, moving=moving: field[moving], mixed[key])
        shapes = [shapes_of(model, bodies.frames, each) for each in geoms.T]
        found = jax.vmap(COLLIDERS[key.types])(*shapes)
        yield _contact_rows(model, bodies, key.condim, _with_parameters(model, geoms, own, found))
        if key.types == (mjx.GeomType.CAPSULE, mjx.GeomType.CAPSULE):
            second = _second_contacts(model, bodies, geoms, own, shapes, found)
            yield _contact_rows(model, bodies, key.condim, second)


def _with_parameters(
    model: mjx.Model, geoms: np.ndarray, pairs: mjx.Contact, found: Points
) -> _Contacts:
    pair = np.repeat(np.arange(len(geoms)), found.distance.shape[1])
    first, second = model.geom_bodyid[geoms[pair].T]
    return _Contacts(
        residual=found.distance.ravel() - pairs.includemargin[pair],
        position=found.position.reshape(-1, 3),
        frame=found.frame[pair],
        signs=1.0 * moved_by(model)[second] - moved_by(model)[first],
        invweight=model.body_invweight0[first, 0] + model.body_invweight0[second, 0],
        friction=pairs.friction[pair],
        solref=pairs.solref[pair],
        solimp=pairs.solimp[pair],
    )


def _second_contacts(
    model: mjx.Model,
    bodies: Bodies,
    geoms: np.ndarray,
    pairs: mjx.Contact,
    shapes: list[Shape],
    first: Points,
) -> _Contacts:
    """Return the further contact of each pair of capsules that is parallel.

    Rows for every pair would double a humanoid's kernel, so many pairs share `PARALLEL_PAIRS`.
    """
    _, half_length, parallel = jax.vmap(nearest_places)(*shapes)
    if len(geoms) <= PARALLEL_PAIRS:
        found = _with_parameters(model, geoms, pairs, jax.vmap(far_end)(*shapes))
        return found._replace(residual=jnp.where(parallel, found.residual, 1))
    # Along parallel capsules, the distance changes by far less than this slack.
    near = parallel & (first.distance[:, 0] < pairs.includemargin + 1e-3 * half_length)
    rank = jnp.cumsum(jnp.where(near, 1.0, 0.0))
    chosen = jnp.where(near & (rank == 1.0 + np.arange(PARALLEL_PAIRS)[:, None]), 1.0, 0.0)

    def of_pair(field: Array) -> Array:
        """An unused place gets the first pair's values. Those that all pairs share cost nothing."""
        return field[0] + jnp.tensordot(chosen, field - field[0], 1)

    capsules = np.unique(geoms)
    one, other = (chosen @ (1.0 * (side[:, None] == capsules)) for side in geoms.T)
    every = shapes_of(model, bodies.frames, capsules)
    picked = (
        jax.tree.map(lambda field, by=by: jnp.tensordot(by, field, 1), every) for by in (one, other)
    )
    points = jax.vmap(far_end)(*picked)
    carriers = model.geom_bodyid[capsules]
    residual = points.distance[:, 0] - of_pair(pairs.includemargin)
    return _Contacts(
        residual=jnp.where(chosen.sum(axis=1) > 0, residual, 1),
        position=points.position[:, 0],
        frame=points.frame,
        signs=(other - one) @ (1.0 * moved_by(model)[carriers]),
        invweight=(one + other) @ model.body_invweight0[carriers, 0],
        friction=of_pair(pairs.friction),
        solref=of_pair(pairs.solref),
        solimp=of_pair(pairs.solimp),
    )


def _contact_rows(model: mjx.Model, bodies: Bodies, condim: int, contacts: _Contacts) -> tuple:
    rows = jacobians(model, bodies, contacts.position, contacts.signs)
    rows = (contacts.frame[:, None] @ rows.reshape(-1, 2, 3, model.nv)).reshape(rows.shape)
    edges = rows[:, :1]
    invweight = contacts.invweight
    if condim > 1:  # each edge of the pyramid is a row
        friction = jnp.maximum(contacts.friction[:, : condim - 1], mujoco.mjMINMU)
        sideways = friction[..., None] * rows[:, 1:condim]
        square = friction[:, 0] ** 2
        edges += jnp.concatenate([sideways, -sideways], 1)
        invweight *= 2 * jnp.maximum(square, SLIPPERY**2) * (1 + square) / model.opt.impratio
    alike = contacts.residual, invweight, contacts.solref, contacts.solimp, contacts.residual < 0
    return edges.reshape(-1, model.nv), *(jnp.repeat(x, edges.shape[1], 0) for x in alike)
