"""The rows of the constraint problem: MJX's, corrected where they differ from C MuJoCo's."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.common.derivatives import with_derivative_of
from mjx_insert.physics.common.positions import displace

_Disable = mjx.DisableBit


def make_rows(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """What `mjx.make_constraint` gives, corrected."""
    data = mjx.make_constraint(model, data)
    if data._impl.nf:
        data = _release_zero_friction(model, data)
    # These rows come first.
    rows = 3 * (model.eq_type == mjx.EqType.CONNECT).sum()
    rows += 6 * (model.eq_type == mjx.EqType.WELD).sum()
    if rows and data._impl.ne:
        reference = data._impl.efc_aref.at[:rows].add(-_drift(model, data, rows))
        data = data.tree_replace({"_impl.efc_aref": reference})
    return data


def _release_zero_friction(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """MJX's solver takes a friction row whose loss is zero for an equality, and locks the joint.

    Such a row gets a loss and a stiffness that are too small to move anything. It then slides
    whenever its joint moves, so the derivative with respect to the loss is the one from above.
    """
    private, row = data._impl, np.arange(data._impl.nefc)
    friction = (row >= private.ne) & (row < private.ne + private.nf - model._impl.ncap)
    zero = friction & (private.efc_frictionloss <= 0)
    loss = jnp.where(zero, 1e-28, private.efc_frictionloss)
    return data.tree_replace(
        {
            "_impl.efc_frictionloss": with_derivative_of(loss, private.efc_frictionloss),
            "_impl.efc_D": jnp.where(zero, 1e-16, private.efc_D),
        }
    )


def _drift(model: mjx.Model, data: mjx.Data, rows: int) -> Float[Array, " rows"]:
    """The acceleration of the first rows when `qacc` is zero: the term J̇v, which MJX omits."""
    others = _Disable.FRICTIONLOSS | _Disable.LIMIT
    alone = model.tree_replace({"opt.disableflags": model.opt.disableflags | others})
    no_contacts = data._impl.contact.replace(dim=np.zeros(0, int))

    def velocity(time: Float[Array, ""]) -> Float[Array, " rows"]:
        qpos = displace(model, data.qpos, time * data.qvel)
        moved = data.tree_replace({"qpos": qpos, "_impl.contact": no_contacts})
        moved = mjx.make_constraint(alone, mjx.com_pos(model, mjx.kinematics(model, moved)))
        return moved._impl.efc_J[:rows] @ data.qvel

    return jax.jvp(velocity, (jnp.zeros(()),), (jnp.ones(()),))[1]
