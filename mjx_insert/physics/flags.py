"""The static flags that `mjx.put_model` derives from a model's numbers, brought up to date.

MJX notes once which joints have friction loss, and whether there is any gravity compensation or
fluid. A value that is set later, by `replace`, would be ignored and have a gradient of zero.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike

from mjx_insert.physics._mjx import mjx

_ROW_FIELDS = ("J", "pos", "margin", "frictionloss", "D", "aref", "force")


def may_be_nonzero(*values: ArrayLike) -> bool:
    """False only if every value is known, while tracing, to be zero."""
    return any(possibly_nonzero(value).any() for value in values)


def possibly_nonzero(value: ArrayLike) -> np.ndarray:
    """The same, for each number."""
    if isinstance(value, jax.core.Tracer):
        return np.ones(value.shape, bool)
    return np.asarray(value) != 0


def known(value: ArrayLike) -> np.ndarray:
    """The value, or zeros if it is traced."""
    return np.zeros(value.shape) if isinstance(value, jax.core.Tracer) else np.asarray(value)


def refreshed(model: mjx.Model) -> mjx.Model:
    """The model with each flag set that its numbers need, or may need because they are traced."""
    private, options = model._impl, model.opt
    changes = {
        "_impl.dof_hasfrictionloss": private.dof_hasfrictionloss
        | possibly_nonzero(model.dof_frictionloss),
        "_impl.tendon_hasfrictionloss": private.tendon_hasfrictionloss
        | possibly_nonzero(model.tendon_frictionloss),
        "flg_gravcomp": may_be_nonzero(model.body_gravcomp),
        # Wind acts only through these two.
        "opt._impl.has_fluid_params": may_be_nonzero(options.density, options.viscosity),
    }
    if not isinstance(model.tendon_lengthspring, jax.core.Tracer):
        slack, taut = np.asarray(model.tendon_lengthspring).T
        spatial = model.tendon_type == mjx.TendonType.SPATIAL
        changes["_impl.tendon_iscable"] = spatial & (slack == 0) & (taut > 0)
    return model.tree_replace(changes)


def with_fresh_flags(
    stages: Callable[[mjx.Model, mjx.Data], mjx.Data], model: mjx.Model, data: mjx.Data
) -> mjx.Data:
    """Runs `stages` on the refreshed model, and returns data of the shapes that it was given.

    New friction loss needs new constraint rows. They exist only in between, so that the result
    can be the carry of a `lax.scan`. Their forces are in `qfrc_constraint`, and not in `efc_force`.
    """
    fresh, given = refreshed(model), data._impl
    had, has = (
        np.concatenate([each._impl.dof_hasfrictionloss, each._impl.tendon_hasfrictionloss])
        for each in (model, fresh)
    )
    added = given.ne + np.flatnonzero(~had[has])
    disabled = model.opt.disableflags & (mjx.DisableBit.CONSTRAINT | mjx.DisableBit.FRICTIONLOSS)
    if disabled or not added.size:
        return stages(fresh, data)
    wider = given.replace(
        nf=given.nf + added.size,
        nefc=given.nefc + added.size,
        efc_force=jnp.zeros(given.nefc + added.size),
        contact=given.contact.replace(efc_address=given.contact.efc_address + added.size),
    )
    after = stages(fresh, data.replace(_impl=wider))
    kept = np.delete(np.arange(wider.nefc), added)
    narrower = after._impl.replace(
        nf=given.nf,
        nefc=given.nefc,
        contact=after._impl.contact.replace(efc_address=given.contact.efc_address),
        **{f"efc_{name}": getattr(after._impl, f"efc_{name}")[kept] for name in _ROW_FIELDS},
    )
    return after.replace(_impl=narrower)
