"""Room in `mjx.Data` for what `mjx.make_data` does not provide for.

That is the rows of friction loss that was set after loading, the spare contacts, and the entries of
a sparse mass matrix that were zero. They exist only within a step, so that its result has the
shapes of its argument and can be the carry of a `lax.scan`.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from mjx_insert.physics.common._mjx import make_efc_address, make_efc_type, mjx
from mjx_insert.physics.common.flags import refreshed
from mjx_insert.physics.common.sparsity import stored_entries
from mjx_insert.physics.mjx.collisions import spare_contacts
from mjx_insert.physics.mjx.wrapping import with_wrap_sides

_ROW_FIELDS = ("efc_J", "efc_pos", "efc_margin", "efc_frictionloss", "efc_D", "efc_aref")
Indices = Int[np.ndarray, " n"]


def with_room(
    stages: Callable[[mjx.Model, mjx.Data], mjx.Data], model: mjx.Model, data: mjx.Data
) -> mjx.Data:
    """Run `stages` on the refreshed model, and return data of the shapes that were given.

    The force of new friction loss is in `qfrc_constraint`, and not in `efc_force`. That of a spare
    contact is added to the `efc_force` of the contact before it, which belongs to the same pair.
    """
    fresh = with_wrap_sides(refreshed(model))
    friction_rows = _new_friction_rows(model, fresh, data)
    followed = spare_contacts(model)
    if friction_rows.size or followed.size:
        after = stages(fresh, _widened(fresh, data, friction_rows.size, followed))
        after = _narrowed(after, data, friction_rows, followed)
    else:
        after = stages(fresh, data)
    if not mjx.is_sparse(model) or fresh.nC == model.nC:
        return after
    kept = np.isin(stored_entries(fresh), stored_entries(model))
    return after.tree_replace({"_impl.M": after._impl.M[kept], "_impl.qLD": after._impl.qLD[kept]})


def _new_friction_rows(model: mjx.Model, fresh: mjx.Model, data: mjx.Data) -> Indices:
    if model.opt.disableflags & (mjx.DisableBit.CONSTRAINT | mjx.DisableBit.FRICTIONLOSS):
        return np.zeros(0, int)
    had, has = (
        np.concatenate([each._impl.dof_hasfrictionloss, each._impl.tendon_hasfrictionloss])
        for each in (model, fresh)
    )
    return data._impl.ne + np.flatnonzero(~had[has])


def _widened(model: mjx.Model, data: mjx.Data, friction_rows: int, followed: Indices) -> mjx.Data:
    given = data._impl
    source = np.sort(np.concatenate([np.arange(given.ncon), followed]))
    dimensions = given.contact.dim[source]
    kinds = make_efc_type(model, dimensions)
    contact = jax.tree.map(lambda field: field[source], given.contact)
    wider = given.replace(
        nf=given.nf + friction_rows,
        nefc=kinds.size,
        ncon=source.size,
        efc_type=kinds,
        efc_force=jnp.zeros(kinds.size),
        contact=contact.replace(
            dim=dimensions, efc_address=make_efc_address(model, dimensions, kinds)
        ),
    )
    return data.replace(_impl=wider)


def _narrowed(
    after: mjx.Data, before: mjx.Data, friction_rows: Indices, followed: Indices
) -> mjx.Data:
    wide = after._impl
    given = before._impl
    spares = followed + 1 + np.arange(followed.size)
    starts = wide.contact.efc_address
    lengths = np.diff(starts, append=wide.nefc)
    spare_rows = np.array([starts[i] + row for i in spares for row in range(lengths[i])], int)
    followed_rows = spare_rows - np.repeat(lengths[spares], lengths[spares])
    force = wide.efc_force.at[followed_rows].add(wide.efc_force[spare_rows])
    rows = np.delete(np.arange(wide.nefc), np.concatenate([friction_rows, spare_rows]))
    points = np.delete(np.arange(wide.ncon), spares)
    contact = jax.tree.map(lambda field: field[points], wide.contact)
    narrower = wide.replace(
        nf=given.nf,
        nefc=given.nefc,
        ncon=given.ncon,
        efc_type=given.efc_type,
        efc_force=force[rows],
        contact=contact.replace(dim=given.contact.dim, efc_address=given.contact.efc_address),
        **{name: getattr(wide, name)[rows] for name in _ROW_FIELDS},
    )
    return after.replace(_impl=narrower)
