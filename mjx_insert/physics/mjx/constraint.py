"""The rows of the constraint problem: MJX's, corrected where they differ from C MuJoCo's."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.common.derivatives import with_derivative_of
from mjx_insert.physics.common.state import integrate_pos

# A friction row with these values is too weak to move anything.
_NEGLIGIBLE_FRICTIONLOSS = 1e-28
_NEGLIGIBLE_D = 1e-16


def make_constraint(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """Return the result of `mjx.make_constraint`, with C MuJoCo's friction, connects and welds."""
    data = mjx.make_constraint(model, data)
    if data._impl.nf:
        data = _release_zero_friction(model, data)
    # The rows of connects and welds come first.
    row_count = 3 * (model.eq_type == mjx.EqType.CONNECT).sum()
    row_count += 6 * (model.eq_type == mjx.EqType.WELD).sum()
    if row_count and data._impl.ne:
        aref = data._impl.efc_aref.at[:row_count].add(-_jdot_qvel(model, data, row_count))
        data = data.tree_replace({"_impl.efc_aref": aref})
    return data


def _release_zero_friction(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """Return the data with a negligible loss in each friction row whose loss is zero.

    MJX's solver would treat such a row as an equality, and lock the joint. With a negligible loss
    the row slides whenever its joint moves, so the derivative with respect to the loss is the
    one-sided derivative from positive values.
    """
    efc = data._impl
    row = np.arange(efc.nefc)
    is_friction = (row >= efc.ne) & (row < efc.ne + efc.nf - model._impl.ncap)
    is_zero = is_friction & (efc.efc_frictionloss <= 0)
    loss = jnp.where(is_zero, _NEGLIGIBLE_FRICTIONLOSS, efc.efc_frictionloss)
    return data.tree_replace(
        {
            "_impl.efc_frictionloss": with_derivative_of(loss, efc.efc_frictionloss),
            "_impl.efc_D": jnp.where(is_zero, _NEGLIGIBLE_D, efc.efc_D),
        }
    )


def _jdot_qvel(model: mjx.Model, data: mjx.Data, row_count: int) -> Float[Array, " rows"]:
    """Return the first rows' acceleration when `qacc` is zero: the term J̇v, which MJX omits."""
    flags = model.opt.disableflags | mjx.DisableBit.FRICTIONLOSS | mjx.DisableBit.LIMIT
    equalities_only = model.tree_replace({"opt.disableflags": flags})
    no_contacts = data._impl.contact.replace(dim=np.zeros(0, int))

    def row_velocity(time: Float[Array, ""]) -> Float[Array, " rows"]:
        qpos = integrate_pos(model, data.qpos, time * data.qvel)
        moved = data.tree_replace({"qpos": qpos, "_impl.contact": no_contacts})
        moved = mjx.com_pos(model, mjx.kinematics(model, moved))
        return mjx.make_constraint(equalities_only, moved)._impl.efc_J[:row_count] @ data.qvel

    _, acceleration = jax.jvp(row_velocity, (jnp.zeros(()),), (jnp.ones(()),))
    return acceleration
