"""A table that the flange pressed on while the logs were recorded.

An arm with compliant servos presses its gripper on the table when its target is too low, and a fit
without a table would learn the contact force as friction. The table is not part of an actuator:
only replays of logs simulate it, and a cell or a stream does not.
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
    """Return the table with zero stiffness. Unlike None, this does not recompile a replay."""
    return None if table is None else table._replace(stiffness=np.zeros(()))
