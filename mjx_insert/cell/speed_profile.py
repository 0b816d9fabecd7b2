"""A belt's speed and travel over one episode, with its ramp, its ripple and any stop."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.geometry.kinematics import array_namespace

if TYPE_CHECKING:
    from jax.typing import ArrayLike

RIPPLE_HZ = (1.0, 3.0)
"""The lowest and the highest frequency of the ripple on a belt's speed, in Hz."""

_TRAVEL_INTERVALS = 32
"""Number of time intervals in which `SpeedProfile.travel` looks for the belt to stop or start."""


class BeltStop[A](NamedTuple):
    """A stop or a restart: a factor on the belt's speed, which ramps linearly between 1 and 0."""

    change: Float[A, "*batch 1"]
    """The factor's change: -1 for a stop, 1 for a restart from rest, and 0 if it stays at 1."""
    begin: Float[A, "*batch 1"]
    """The time at which the ramp begins, in seconds. It may be before the episode's start."""
    duration: Float[A, "*batch 1"]
    """The length of the ramp, in seconds."""

    def ramp_time(self: BeltStop, time: ArrayLike) -> Float[A, "*batch 1"]:
        """Return how many seconds of the ramp have passed at `time` seconds."""
        xp = array_namespace(self.change)
        return xp.minimum(xp.maximum(time - self.begin, 0), self.duration)

    def factor(self: BeltStop, time: ArrayLike) -> Float[A, "*batch 1"]:
        """Return the factor on the belt's speed at `time` seconds."""
        initial = 1 - array_namespace(self.change).maximum(self.change, 0)
        return initial + self.change * self.ramp_time(time) / self.duration


class SpeedProfile[A](NamedTuple):
    """A belt's changing speed: a linear ramp plus a sine, times the factor of any `BeltStop`.

    The belt never reverses.
    """

    direction: Float[A, "*batch 3"]
    """The unit vector along the belt."""
    acceleration: Float[A, "*batch 1"] | None
    """The slope of the ramp in m/s², or None in a cell whose belt has none."""
    ripple: Float[A, "*batch 1"]
    """The ripple's amplitude, as a fraction of the starting speed."""
    frequency: Float[A, "*batch 1"]
    """The ripple's angular frequency, in rad/s."""
    phase: Float[A, "*batch 1"]
    """The ripple's phase at the start, in radians."""
    stop: BeltStop[A] | None = None
    """The stop or the restart, or None in a cell whose belt never stops."""

    def speed(self: SpeedProfile, velocity: A, time: ArrayLike) -> Float[A, "*batch 1"]:
        """Return the belt's speed in m/s at `time` seconds, given its initial `velocity` in m/s."""
        _, speed = self._reversible_motion(velocity, time)
        return array_namespace(self.phase).maximum(speed, 0)

    def travel(self: SpeedProfile, velocity: A, time: ArrayLike) -> Float[A, "*batch 1"]:
        """Return the belt's travel in metres at `time` seconds, given its initial `velocity`.

        The result is exact, unless `acceleration` brings the belt to rest. In the interval in
        which that happens, the speed is taken as linear.
        """
        if self.acceleration is None:
            first, _ = self._reversible_motion(velocity, 0.0)
            last, _ = self._reversible_motion(velocity, time)
            return last - first
        xp = array_namespace(self.phase)
        times = time * np.linspace(0, 1, _TRAVEL_INTERVALS + 1)
        position, speed = self._reversible_motion(velocity, times)
        step = position[..., 1:] - position[..., :-1]
        swing = abs(speed[..., 1:] - speed[..., :-1]) * time / (2 * _TRAVEL_INTERVALS)
        partial = xp.minimum(xp.maximum(step + swing, 0), 2 * swing) ** 2 / (4 * swing + 1e-12)
        turns = speed[..., 1:] * speed[..., :-1] < 0
        forward = xp.where(turns, partial + xp.maximum(step - swing, 0), xp.maximum(step, 0))
        return forward.sum(-1, keepdims=True)

    def _reversible_motion(self: SpeedProfile, velocity: A, time: ArrayLike) -> tuple[A, A]:
        """Return the position, up to a constant, and the speed of a belt that could reverse."""
        xp = array_namespace(self.phase)
        angle = self.frequency * time + self.phase
        start = (velocity * self.direction).sum(-1, keepdims=True)
        acceleration = 0.0 if self.acceleration is None else self.acceleration
        ramp = acceleration * time
        amplitude = self.ripple * start
        position = (start + ramp / 2) * time - amplitude / self.frequency * xp.cos(angle)
        speed = start + ramp + amplitude * xp.sin(angle)
        stop = self.stop
        if stop is None:
            return position, speed
        # Integrating the factor times the speed by parts needs the position's integral.
        end = stop.begin + stop.ramp_time(time)
        integral = (start / 2 + acceleration * end / 6) * end**2
        integral -= amplitude / self.frequency**2 * xp.sin(self.frequency * end + self.phase)
        factor = stop.factor(time)
        return factor * position - stop.change / stop.duration * integral, factor * speed
