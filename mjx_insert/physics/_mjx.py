"""MJX, imported in silence: without Warp installed, it prints two lines on stdout."""

import contextlib
import io

with contextlib.redirect_stdout(io.StringIO()):
    from mujoco import mjx

__all__ = ["mjx"]
