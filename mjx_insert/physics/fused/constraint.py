"""The rows of MuJoCo's soft constraints: equalities, friction loss, limits and contacts."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jaxtyping import Array, Bool, Float

from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.common.kinematics import (
    Kinematics,
    dof_qposadr,
    fixed_tendon_jacobian,
    point_jacobians,
)
from mjx_insert.physics.common.math import quat_to_rotvec
from mjx_insert.physics.common.model import enabled, nonzero_mask
from mjx_insert.physics.fused.collision import ContactGroup, collide
from mjx_insert.physics.fused.solver import ConstraintRows

MIN_SOFTENING_FRICTION = 0.01
"""The friction coefficient below which a contact's stiffness is capped, for the sake of float32."""


class _Softness(NamedTuple):
    """The parameters that decide how soft some constraint rows are."""

    invweight: Float[Array, " rows"]
    solref: Float[Array, "rows 2"]
    solimp: Float[Array, "rows 5"]

    def take(self, rows: np.ndarray) -> "_Softness":
        """Return the parameters of the rows at these indices."""
        return _Softness(self.invweight[rows], self.solref[rows], self.solimp[rows])


class _RowGroup(NamedTuple):
    """Constraint rows of one kind, before their softness has been applied."""

    jacobian: Float[Array | np.ndarray, "rows nv"]
    residual: Float[Array, " rows"] | float
    """MuJoCo's `efc_pos` less `efc_margin`."""
    softness: _Softness
    active: Bool[Array | np.ndarray, " rows"] | bool
    min_force: Float[Array, " rows"] | float = 0.0
    max_force: Float[Array, " rows"] | float = np.inf


def make_constraint(
    model: mjx.Model,
    tree: Kinematics,
    qpos: Float[Array, " nq"],
    qvel: Float[Array, " nv"],
    eq_active: Bool[Array | np.ndarray, " neq"],
) -> ConstraintRows | None:
    """Return the rows of all constraints, active or not, or None if the model has none."""
    # These are generators, so a kind that is disabled is never computed.
    kinds = {
        "equality": _equalities(model, qpos, eq_active),
        "frictionloss": _friction_losses(model),
        "limit": _limits(model, qpos),
        "contact": _contacts(model, tree),
    }
    parts = [
        _soft_rows(model, qvel, group)
        for flag, groups in kinds.items()
        if enabled(model, "constraint", flag)
        for group in groups
        if len(group.jacobian)
    ]
    return jax.tree.map(lambda *fields: jnp.concatenate(fields), *parts) if parts else None


def _soft_rows(model: mjx.Model, qvel: Array, group: _RowGroup) -> ConstraintRows:
    """Return a group's rows, with the `efc_D` and `efc_aref` that its softness gives."""
    invweight, solref, solimp = group.softness
    # The residual of a row that is not active may be infinite.
    residual = jnp.where(group.active, group.residual, 0)
    stiffness, damping = _stiffness_and_damping(model, solref, solimp)
    impedance = _impedance(solimp, residual)
    weight = impedance / jnp.maximum(invweight * (1 - impedance), mujoco.mjMINVAL)
    aref = -damping * (group.jacobian @ qvel) - stiffness * impedance * residual
    return ConstraintRows(
        jacobian=jnp.asarray(group.jacobian),
        weight=jnp.where(group.active, weight, 0),
        aref=aref,
        min_force=jnp.broadcast_to(group.min_force, weight.shape),
        max_force=jnp.broadcast_to(group.max_force, weight.shape),
    )


def _stiffness_and_damping(model: mjx.Model, solref: Array, solimp: Array) -> tuple[Array, Array]:
    """Return MuJoCo's constraint stiffness k and damping b, from `solref` and `solimp`.

    A positive `solref` is (time constant, damping ratio), and a negative one (-stiffness,
    -damping).
    """
    timeconst, dampratio = solref.T
    standard = timeconst > 0
    dmax = jnp.clip(solimp[:, 1], mujoco.mjMINIMP, mujoco.mjMAXIMP)
    safe = (
        jnp.maximum(timeconst, 2 * model.opt.timestep) if enabled(model, "refsafe") else timeconst
    )
    rate = 1 / jnp.where(standard, safe, 1)
    frequency = rate * (1 / jnp.where(standard, dampratio, 1))
    stiffness = jnp.where(standard, frequency**2, -timeconst) / dmax**2
    damping = jnp.where(dampratio > 0, 2 * rate, -dampratio) / dmax
    return stiffness, damping


@jax.jit
def _impedance(solimp: Float[Array, "rows 5"], residual: Array) -> Float[Array, " rows"]:
    """Return MuJoCo's impedance d, which rises along `solimp`'s sigmoid with the violation."""
    dmin, dmax, _, midpoint, _ = jnp.clip(solimp, mujoco.mjMINIMP, mujoco.mjMAXIMP).T
    _, _, width, _, power = solimp.T
    power = jnp.maximum(power, 1)
    no_width = width <= mujoco.mjMINVAL
    depth = jnp.minimum(abs(residual) / jnp.where(no_width, 1, width), 1)
    first_half = depth <= midpoint
    x = jnp.where(first_half, depth / midpoint, (1 - depth) / (1 - midpoint))
    # At zero, the second derivative of a power that is not a whole number is infinite.
    curve = jnp.where(x > 0, jnp.where(x > 0, x, 1) ** power, (power == 2) * x**2)
    sigmoid = jnp.where(first_half, midpoint * curve, 1 - (1 - midpoint) * curve)
    return dmin + jnp.where(no_width, 0.5, sigmoid) * (dmax - dmin)


def _equalities(model: mjx.Model, qpos: Array, active: Array | np.ndarray) -> Iterator[_RowGroup]:
    """Yield the rows of the equalities between joints, and of those between fixed tendons."""
    addresses = dof_qposadr(model)
    if (equalities := np.flatnonzero(model.eq_type == mjx.EqType.JOINT)).size:
        jacobian = jnp.eye(model.nv)[model.jnt_dofadr]
        lengths = jacobian @ (qpos - model.qpos0)[addresses]
        invweight = model.dof_invweight0[model.jnt_dofadr]
        yield _polynomial_equalities(model, equalities, jacobian, lengths, invweight, active)
    if (equalities := np.flatnonzero(model.eq_type == mjx.EqType.TENDON)).size:
        jacobian = fixed_tendon_jacobian(model)
        lengths = jacobian @ qpos[addresses] - model.tendon_length0
        invweight = model.tendon_invweight0
        yield _polynomial_equalities(model, equalities, jacobian, lengths, invweight, active)


def _polynomial_equalities(
    model: mjx.Model,
    equalities: np.ndarray,
    jacobian: Float[Array, "objects nv"],
    lengths: Float[Array, " objects"],
    invweight: Float[Array, " objects"],
    active: Array | np.ndarray,
) -> _RowGroup:
    """Return equality rows that tie a joint's or tendon's length to a quartic of another's.

    Without a second joint or tendon, the length is tied to a constant.
    """
    first = model.eq_obj1id[equalities, None] == np.arange(len(jacobian))
    second = model.eq_obj2id[equalities, None] == np.arange(len(jacobian))
    quartic = functools.partial(jax.vmap(jnp.polyval), model.eq_data[equalities, 4::-1])
    target, derivative = jax.jvp(quartic, [second @ lengths], [jnp.ones(len(equalities))])
    return _RowGroup(
        jacobian=(first - derivative[:, None] * second) @ jacobian,
        residual=first @ lengths - target,
        softness=_Softness(
            (first | second) @ invweight, model.eq_solref[equalities], model.eq_solimp[equalities]
        ),
        active=active[equalities],
        min_force=-np.inf,
    )


def _friction_losses(model: mjx.Model) -> Iterator[_RowGroup]:
    """Yield the rows of the joints, and then of the tendons, that may have friction loss."""

    def rows_of(jacobian: Array | np.ndarray, loss: Array, softness: _Softness) -> _RowGroup:
        rows = np.flatnonzero(nonzero_mask(loss))
        return _RowGroup(
            jacobian=jacobian[rows],
            residual=0.0,
            softness=softness.take(rows),
            active=True,
            min_force=-loss[rows],
            max_force=loss[rows],
        )

    softness = _Softness(model.dof_invweight0, model.dof_solref, model.dof_solimp)
    yield rows_of(np.eye(model.nv), model.dof_frictionloss, softness)
    if model.ntendon:
        softness = _Softness(
            model.tendon_invweight0, model.tendon_solref_fri, model.tendon_solimp_fri
        )
        yield rows_of(fixed_tendon_jacobian(model), model.tendon_frictionloss, softness)


def _limits(model: mjx.Model, qpos: Array) -> Iterator[_RowGroup]:
    """Yield the rows of the limits of hinges and slides, of ball joints, and of tendons."""

    def limit(jacobian: Array | np.ndarray, residual: Array, softness: _Softness) -> _RowGroup:
        return _RowGroup(jacobian, residual, softness, active=residual < 0)

    def both_ends(
        jacobian: Array | np.ndarray, bounds: Array, margin: Array, softness: _Softness
    ) -> Iterator[_RowGroup]:
        length = jacobian @ qpos[dof_qposadr(model)]
        yield limit(jacobian, length - bounds[:, 0] - margin, softness)
        yield limit(-jacobian, bounds[:, 1] - length - margin, softness)

    is_ball = model.jnt_type == mjx.JointType.BALL
    dofs = model.jnt_dofadr
    identity = np.eye(model.nv)
    softness = _Softness(model.dof_invweight0[dofs], model.jnt_solref, model.jnt_solimp)
    if (joints := np.flatnonzero(model.jnt_limited & ~is_ball)).size:
        bounds = model.jnt_range[joints]
        margin = model.jnt_margin[joints]
        yield from both_ends(identity[dofs[joints]], bounds, margin, softness.take(joints))
    for joint in np.flatnonzero(model.jnt_limited & is_ball):
        rotation = quat_to_rotvec(qpos[model.jnt_qposadr[joint] :][:4])
        angle = jnp.sqrt(rotation @ rotation + 1e-16)
        row = -rotation / angle @ identity[dofs[joint] :][:3]
        residual = model.jnt_range[joint].max() - angle - model.jnt_margin[joint[None]]
        yield limit(row[None], residual, softness.take(joint[None]))
    if (tendons := np.flatnonzero(model.tendon_limited)).size:
        softness = _Softness(
            model.tendon_invweight0, model.tendon_solref_lim, model.tendon_solimp_lim
        )
        jacobian = fixed_tendon_jacobian(model)[tendons]
        bounds = model.tendon_range[tendons]
        yield from both_ends(jacobian, bounds, model.tendon_margin[tendons], softness.take(tendons))


def _contacts(model: mjx.Model, tree: Kinematics) -> Iterator[_RowGroup]:
    for contacts in collide(model, tree.bodies):
        yield _contact_rows(model, tree, contacts)


def _contact_rows(model: mjx.Model, tree: Kinematics, contacts: ContactGroup) -> _RowGroup:
    """Return a row for each frictionless contact, or for each edge of a friction pyramid."""
    in_world = point_jacobians(model, tree, contacts.pos, contacts.dof_signs)
    in_frame = contacts.frame[:, None] @ in_world.reshape(-1, 2, 3, model.nv)
    in_frame = in_frame.reshape(in_world.shape)
    edges = in_frame[:, :1]
    invweight = contacts.invweight
    if contacts.condim > 1:
        friction = jnp.maximum(contacts.friction[:, : contacts.condim - 1], mujoco.mjMINMU)
        tangential = friction[..., None] * in_frame[:, 1 : contacts.condim]
        edges += jnp.concatenate([tangential, -tangential], 1)
        square = friction[:, 0] ** 2
        softening = 2 * jnp.maximum(square, MIN_SOFTENING_FRICTION**2) * (1 + square)
        invweight *= softening / model.opt.impratio
    contact = np.repeat(np.arange(len(edges)), edges.shape[1])
    return _RowGroup(
        jacobian=edges.reshape(-1, model.nv),
        residual=contacts.residual[contact],
        softness=_Softness(invweight, contacts.solref, contacts.solimp).take(contact),
        active=(contacts.residual < 0)[contact],
    )
