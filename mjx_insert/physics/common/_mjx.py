"""The import of MJX, with the two lines suppressed that it prints if Warp is not installed.

All private names of MJX are imported here, so an upgrade of MJX has one place to check.
"""

import contextlib
import io

with contextlib.redirect_stdout(io.StringIO()):
    from mujoco import mjx
    from mujoco.mjx._src.collision_driver import _COLLISION_FUNC as MJX_COLLIDERS
    from mujoco.mjx._src.collision_driver import _contact_groups as contact_groups
    from mujoco.mjx._src.collision_driver import _geom_groups as geom_groups
    from mujoco.mjx._src.collision_driver import _numeric as custom_number
    from mujoco.mjx._src.collision_driver import geom_pairs
    from mujoco.mjx._src.collision_types import FunctionKey
    from mujoco.mjx._src.constraint import make_efc_address, make_efc_type
    from mujoco.mjx._src.forward import _next_activation as next_activation
    from mujoco.mjx._src.inverse import inv_constraint
    from mujoco.mjx._src.math import deriv_expmap, quat_inv, quat_mul
    from mujoco.mjx._src.passive import _fluid as fluid_force
    from mujoco.mjx._src.passive import tendon_force
    from mujoco.mjx._src.support import contact_force_dim

__all__ = [
    "MJX_COLLIDERS",
    "FunctionKey",
    "contact_force_dim",
    "contact_groups",
    "custom_number",
    "deriv_expmap",
    "fluid_force",
    "geom_groups",
    "geom_pairs",
    "inv_constraint",
    "make_efc_address",
    "make_efc_type",
    "mjx",
    "next_activation",
    "quat_inv",
    "quat_mul",
    "tendon_force",
]
