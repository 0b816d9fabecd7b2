"""The choice of whether a tendon wraps around a geom or passes through it.

C MuJoCo decides in every step, by whether the side site is inside the geom. MJX decides once, on
loading, and as if the site and the geom were on one body.
"""

import jax.numpy as jnp
import numpy as np

from mjx_insert.errors import ModelError
from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.common.derivatives import raise_if
from mjx_insert.physics.common.kinematics import pose_at_qpos0
from mjx_insert.physics.common.model import is_traced

_Wrap = mjx.WrapType
_PLACEMENT_FIELDS = ("body_pos", "body_quat", "geom_pos", "geom_size", "site_pos", "wrap_prm")


def with_wrap_sides(model: mjx.Model) -> mjx.Model:
    """Return the model with `is_wrap_inside` recomputed at `qpos0`.

    The flag says whether each side site is inside its geom. It is left unchanged if any field that
    places a site or a geom is traced.
    """
    wraps, geoms = _wrapped_geoms(model)
    if not wraps.size or is_traced(model, _PLACEMENT_FIELDS):
        return model
    site_pos = np.asarray(model.site_pos)
    geom_pos = np.asarray(model.geom_pos)
    inside = np.zeros(wraps.size, bool)
    for index, (wrap, geom) in enumerate(zip(wraps, geoms, strict=True)):
        site = round(float(np.asarray(model.wrap_prm)[wrap]))
        if site >= 0 and model.wrap_type[wrap] != _Wrap.SPOOL:
            side, _ = pose_at_qpos0(model, model.site_bodyid[site], site_pos[site])
            center, _ = pose_at_qpos0(model, model.geom_bodyid[geom], geom_pos[geom])
            inside[index] = np.linalg.norm(side - center) < np.asarray(model.geom_size)[geom, 0]
    return model.tree_replace({"_impl.is_wrap_inside": inside})


def check_wrap_sides(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """Return `data`, or fail at run time if a side site has crossed its geom's surface."""
    wraps, geoms = _wrapped_geoms(model)
    if not wraps.size:
        return data
    may_cross = model.wrap_type[wraps] != _Wrap.SPOOL
    if not is_traced(model, _PLACEMENT_FIELDS):
        sites = np.asarray(model.wrap_prm)[wraps].round().astype(int) * may_cross
        welds = model.body_weldid
        move_apart = welds[model.site_bodyid[sites]] != welds[model.geom_bodyid[geoms]]
        may_cross &= (sites >= 0) & move_apart
    if not may_cross.any():
        return data
    geoms = geoms[may_cross]
    sites = jnp.round(model.wrap_prm[wraps[may_cross]]).astype(int)
    distance = jnp.linalg.norm(data.site_xpos[sites] - data.geom_xpos[geoms], axis=1)
    inside = (sites >= 0) & (distance < model.geom_size[geoms, 0])
    error = ModelError(
        "A tendon's sidesite has crossed the surface of the geom that it wraps, and MJX keeps the "
        "side that it had on loading. Load the model again with the new numbers, or put the site "
        "on the geom's body."
    )
    passed = raise_if(inside != model._impl.is_wrap_inside[may_cross], error)
    # The solver's inputs depend on the check, so that XLA does not drop it.
    return data.replace(
        qacc_smooth=data.qacc_smooth * passed, qfrc_smooth=data.qfrc_smooth * passed
    )


def _wrapped_geoms(model: mjx.Model) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the wrap objects that are geoms, and of those geoms."""
    wraps = np.flatnonzero(np.isin(model.wrap_type, (_Wrap.SPHERE, _Wrap.CYLINDER, _Wrap.SPOOL)))
    return wraps, model.wrap_objid[wraps]
