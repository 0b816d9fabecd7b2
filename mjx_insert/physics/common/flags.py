"""The static flags that `mjx.put_model` derives from a model's numbers, brought up to date.

MJX notes once which joints have friction loss, whether there is any gravity compensation or fluid,
and which entries of the mass matrix are zero. A value that is set later, by `replace`, would be
ignored and have a gradient of zero.
"""

import jax
import numpy as np
from jaxtyping import ArrayLike

from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.common.sparsity import with_current_pattern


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
    return with_current_pattern(model.tree_replace(changes))
