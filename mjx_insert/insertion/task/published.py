"""The published method's squared loss terms. Each replaces ours of the same name."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mjx_insert.insertion.task.attempt import Attempt


def goal_position(attempt: Attempt) -> Float[Array, ""]:
    """The final distance from the seat in mm, squared."""
    return ((1000 * (attempt.tip.position[-1] - attempt.seat[-1])) ** 2).sum()


def goal_tilt(attempt: Attempt) -> Float[Array, ""]:
    """One less the final alignment with the vertical, scaled to be degrees squared while small."""
    return (jnp.degrees(attempt.tip.axis[-1] - np.array([0, 0, -1])) ** 2).sum()


def smoothness(attempt: Attempt) -> Float[Array, ""]:
    """The sum of the squared joint speeds, in (rad/s)^2."""
    return (attempt.trajectory.qvel**2).sum()


TERMS = (goal_position, goal_tilt, smoothness)
