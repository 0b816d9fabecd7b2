"""MJX, imported in silence: without Warp installed, it prints two lines on stdout.

The few names that MJX does not export are all imported here, so an upgrade has one place to check.
"""

import contextlib
import io

with contextlib.redirect_stdout(io.StringIO()):
    from mujoco import mjx
    from mujoco.mjx._src.collision_driver import geom_pairs
    from mujoco.mjx._src.inverse import inv_constraint
    from mujoco.mjx._src.math import deriv_expmap, quat_inv, quat_mul

__all__ = ["deriv_expmap", "geom_pairs", "inv_constraint", "mjx", "quat_inv", "quat_mul"]
