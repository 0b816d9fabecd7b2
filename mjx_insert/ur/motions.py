"""The motions that no controller makes. Each is a row of joint targets for every tick."""

import math

import numpy as np
from jaxtyping import Float

from mjx_insert.ur.stream import Joints

SLOW_SPEED = math.radians(10)  # rad/s
BRAKING = 15.0  # rad/s^2: from a UR's top speed, about 0.2 s

Motion = Float[np.ndarray, "ticks 6"]


def glide(start: Joints, end: Joints, tick: float, speed: float = SLOW_SPEED) -> Motion:
    """A straight line from rest to rest, on which no joint passes `speed`."""
    duration = max(math.pi / 2 * abs(end - start).max() / speed, 0.2)
    angle = np.linspace(0, math.pi, math.ceil(duration / tick) + 1)[1:, None]
    return start + (1 - np.cos(angle)) / 2 * (end - start)


def braking(position: Joints, speed: Joints, tick: float, rate: float = BRAKING) -> Motion:
    """To rest along a straight line, with the fastest joint slowing at `rate`."""
    ticks = max(math.ceil(abs(speed).max() / rate / tick), 1)
    return position + tick * np.cumsum(1 - np.arange(1, ticks + 1) / ticks)[:, None] * speed
