"""The static structure of a model and its data, updated to match the model's current values.

`mjx.put_model` records, once, which joints have friction loss, whether there is any gravity
compensation or fluid, and which entries of the mass matrix are zero. A value that is set later, by
`replace`, would be ignored and have a gradient of zero. So each step derives this structure again.

`mjx.Data` then has no rows for new friction loss, and no new entries in a sparse mass matrix. It
never has slots for the spare contacts of `colliders.WITH_SPARE`. So the data is widened within a
step and narrowed again at its end: the result has the shapes of the argument, and can be the carry
of a `lax.scan`.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from mjx_insert.physics.common._mjx import make_efc_address, make_efc_type, mjx
from mjx_insert.physics.common.model import enabled, is_traced, may_be_nonzero, nonzero_mask
from mjx_insert.physics.common.sparsity import same_branch, simple_bodies
from mjx_insert.physics.mjx.collision import contacts_with_a_spare
from mjx_insert.physics.mjx.tendon import with_wrap_sides

Stages = Callable[[mjx.Model, mjx.Data], mjx.Data]
"""A function that fills in or advances a model's data, such as `mjx.forward`."""

_Indices = Int[np.ndarray, " n"]
_ROW_FIELDS = ("efc_J", "efc_pos", "efc_margin", "efc_frictionloss", "efc_D", "efc_aref")


def with_current_flags(model: mjx.Model) -> mjx.Model:
    """Return the model with static flags that match its values. Traced values count as nonzero."""
    dof_friction = model._impl.dof_hasfrictionloss | nonzero_mask(model.dof_frictionloss)
    tendon_friction = model._impl.tendon_hasfrictionloss | nonzero_mask(model.tendon_frictionloss)
    changes = {
        "_impl.dof_hasfrictionloss": dof_friction,
        "_impl.tendon_hasfrictionloss": tendon_friction,
        "flg_gravcomp": may_be_nonzero(model.body_gravcomp),
        # Wind acts only through density and viscosity.
        "opt._impl.has_fluid_params": may_be_nonzero(model.opt.density, model.opt.viscosity),
    }
    if not is_traced(model, ["tendon_lengthspring"]):
        lower, upper = np.asarray(model.tendon_lengthspring).T
        spatial = model.tendon_type == mjx.TendonType.SPATIAL
        changes["_impl.tendon_iscable"] = spatial & (lower == 0) & (upper > 0)
    return with_current_sparsity(model.tree_replace(changes))


def with_current_sparsity(model: mjx.Model) -> mjx.Model:
    """Return the model with the mass matrix's full tree sparsity, if a simple body has changed.

    A body that was compiled as simple has only diagonal entries: see `simple_bodies`.
    """
    pattern = np.tril(same_branch(model))
    if pattern.sum() == len(model.M_colind):
        return model
    simple = simple_bodies(model)
    diagonal_bodies = model.dof_bodyid[model.dof_simplenum > 0]
    if not isinstance(simple, jax.core.Tracer) and np.asarray(simple)[diagonal_bodies].all():
        return model
    row_lengths = pattern.sum(axis=1)
    _, columns = np.nonzero(pattern)
    return model.replace(
        nC=int(row_lengths.sum()),
        M_rownnz=row_lengths,
        M_rowadr=np.cumsum(row_lengths) - row_lengths,
        M_colind=columns,
    )


def run_widened(stages: Stages, model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """Run `stages` on the up-to-date model, and return data of the shapes that were given.

    The force of friction loss that was set after loading is in `qfrc_constraint`, and not in
    `efc_force`. The force of a spare contact is added to the `efc_force` of the preceding contact,
    which belongs to the same pair of geoms.
    """
    current = with_wrap_sides(with_current_flags(model))
    friction_rows = _new_friction_rows(model, current, data)
    with_spare = contacts_with_a_spare(model)
    if friction_rows.size or with_spare.size:
        after = stages(current, _widened(current, data, friction_rows.size, with_spare))
        after = _narrowed(after, data, friction_rows, with_spare)
    else:
        after = stages(current, data)
    if not mjx.is_sparse(model) or current.nC == model.nC:
        return after
    kept = np.isin(_stored_entries(current), _stored_entries(model))
    return after.tree_replace({"_impl.M": after._impl.M[kept], "_impl.qLD": after._impl.qLD[kept]})


def _stored_entries(model: mjx.Model) -> _Indices:
    """Return the index into the flattened mass matrix of each entry that its sparse form holds."""
    return model.nv * np.repeat(np.arange(model.nv), model.M_rownnz) + model.M_colind


def _new_friction_rows(loaded: mjx.Model, current: mjx.Model, data: mjx.Data) -> _Indices:
    """Return the constraint rows, in the widened data, of friction loss set after loading."""
    if not enabled(loaded, "constraint", "frictionloss"):
        return np.zeros(0, int)
    had, has = (
        np.concatenate([model._impl.dof_hasfrictionloss, model._impl.tendon_hasfrictionloss])
        for model in (loaded, current)
    )
    return data._impl.ne + np.flatnonzero(~had[has])


def _widened(
    model: mjx.Model, data: mjx.Data, friction_row_count: int, with_spare: _Indices
) -> mjx.Data:
    """Return the data with room for more rows of friction loss, and for the spare contacts."""
    narrow = data._impl
    source = np.sort(np.concatenate([np.arange(narrow.ncon), with_spare]))
    dimensions = narrow.contact.dim[source]
    efc_type = make_efc_type(model, dimensions)
    efc_address = make_efc_address(model, dimensions, efc_type)
    contact = jax.tree.map(lambda field: field[source], narrow.contact)
    wide = narrow.replace(
        nf=narrow.nf + friction_row_count,
        nefc=efc_type.size,
        ncon=source.size,
        efc_type=efc_type,
        efc_force=jnp.zeros(efc_type.size),
        contact=contact.replace(dim=dimensions, efc_address=efc_address),
    )
    return data.replace(_impl=wide)


def _narrowed(
    after: mjx.Data, before: mjx.Data, friction_rows: _Indices, with_spare: _Indices
) -> mjx.Data:
    """Return `after` without the room that `_widened` added to `before`."""
    wide = after._impl
    given = before._impl
    spares = with_spare + 1 + np.arange(with_spare.size)
    starts = wide.contact.efc_address
    lengths = np.diff(starts, append=wide.nefc)
    spare_rows = np.array([starts[i] + row for i in spares for row in range(lengths[i])], int)
    preceding_rows = spare_rows - np.repeat(lengths[spares], lengths[spares])
    efc_force = wide.efc_force.at[preceding_rows].add(wide.efc_force[spare_rows])

    kept_rows = np.delete(np.arange(wide.nefc), np.concatenate([friction_rows, spare_rows]))
    kept_contacts = np.delete(np.arange(wide.ncon), spares)
    contact = jax.tree.map(lambda field: field[kept_contacts], wide.contact)
    row_fields = {name: getattr(wide, name)[kept_rows] for name in _ROW_FIELDS}
    narrow = wide.replace(
        nf=given.nf,
        nefc=given.nefc,
        ncon=given.ncon,
        efc_type=given.efc_type,
        efc_force=efc_force[kept_rows],
        contact=contact.replace(dim=given.contact.dim, efc_address=given.contact.efc_address),
        **row_fields,
    )
    return after.replace(_impl=narrow)
