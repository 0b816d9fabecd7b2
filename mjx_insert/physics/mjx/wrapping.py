"""Whether a tendon wraps around a geom or passes through it.

C MuJoCo decides in every step, by whether the side site is inside the geom. MJX decides once, on
loading, and as if the site and the geom were on one body.
"""

import jax
import jax.numpy as jnp
import numpy as np

from mjx_insert.errors import ModelError
from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.common.derivatives import passed_unless
from mjx_insert.physics.mjx.grazing import in_world

_Wrap = mjx.WrapType
_PLACEMENT = ("body_pos", "body_quat", "geom_pos", "geom_size", "site_pos", "wrap_prm")


def with_wrap_sides(model: mjx.Model) -> mjx.Model:
    """Return the model with each side decided at `qpos0`, unless a traced number decides it."""
    wraps, geoms = _wrapped_geoms(model)
    if not wraps.size or _is_traced(model):
        return model
    inside = np.zeros(wraps.size, bool)
    for index, (wrap, geom) in enumerate(zip(wraps, geoms, strict=True)):
        site = round(float(np.asarray(model.wrap_prm)[wrap]))
        if site >= 0 and model.wrap_type[wrap] != _Wrap.SPOOL:
            side, _ = in_world(model, model.site_bodyid[site], np.asarray(model.site_pos)[site])
            center, _ = in_world(model, model.geom_bodyid[geom], np.asarray(model.geom_pos)[geom])
            inside[index] = np.linalg.norm(side - center) < np.asarray(model.geom_size)[geom, 0]
    return model.tree_replace({"_impl.is_wrap_inside": inside})


def with_sides_checked(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """Return `data`, or fail at run time if a side site has crossed its geom's surface."""
    wraps, geoms = _wrapped_geoms(model)
    if not wraps.size:
        return data
    decided = model.wrap_type[wraps] != _Wrap.SPOOL
    if not _is_traced(model):
        sites = np.asarray(model.wrap_prm)[wraps].round().astype(int) * decided
        welds = model.body_weldid
        apart = welds[model.site_bodyid[sites]] != welds[model.geom_bodyid[geoms]]
        decided &= (sites >= 0) & apart
    if not decided.any():
        return data
    geoms = geoms[decided]
    sites = jnp.round(model.wrap_prm[wraps[decided]]).astype(int)
    distance = jnp.linalg.norm(data.site_xpos[sites] - data.geom_xpos[geoms], axis=1)
    inside = (sites >= 0) & (distance < model.geom_size[geoms, 0])
    error = ModelError(
        "A tendon's sidesite has crossed the surface of the geom that it wraps, and MJX keeps the "
        "side that it had on loading. Load the model again with the new numbers, or put the site "
        "on the geom's body."
    )
    crossed = inside != model._impl.is_wrap_inside[decided]
    passed = passed_unless(crossed, error)
    return data.replace(
        qacc_smooth=data.qacc_smooth * passed, qfrc_smooth=data.qfrc_smooth * passed
    )


def _wrapped_geoms(model: mjx.Model) -> tuple[np.ndarray, np.ndarray]:
    wraps = np.flatnonzero(np.isin(model.wrap_type, (_Wrap.SPHERE, _Wrap.CYLINDER, _Wrap.SPOOL)))
    return wraps, model.wrap_objid[wraps]


def _is_traced(model: mjx.Model) -> bool:
    return any(isinstance(getattr(model, name), jax.core.Tracer) for name in _PLACEMENT)
