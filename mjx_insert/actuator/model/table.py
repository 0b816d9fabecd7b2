"""A table that the flange pressed on while the logs were recorded.

A soft servo that is sent too low presses its gripper on the table, and a fit that did not know of
the table would learn its push as friction. The table is no part of an actuator: only replays of
logs apply it, and a cell or a stream does not.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.controller.config import AnyArray


class TableTop(NamedTuple):
    """A level, elastic surface under the flange."""

    height: Float[AnyArray, ""]
    """Height of the surface in the base frame, in m."""
    stiffness: Float[AnyArray, ""]
    """Contact stiffness in N/m. A table of zero stiffness has no effect."""


def disabled_table(table: TableTop | None) -> TableTop | None:
    """Return the table with no stiffness. Unlike None, it needs no new compilation of a replay."""
    return None if table is None else table._replace(stiffness=np.zeros(()))
