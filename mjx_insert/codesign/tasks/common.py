"""What the finger tasks and the tasks for a cell share."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

AXES = {"x": "1 0 0", "y": "0 1 0", "z": "0 0 1"}


def uniform(key: PRNGKeyArray, *ranges: Any) -> Array:
    """A number from each range."""
    return jax.random.uniform(key, (len(ranges),), float, *np.array(ranges).T)
