"""How the robot stretches time: by its slider, and to keep the tool within its speed limit."""

import math

import numpy as np

from mjx_insert.cell.workcell import Workcell
from mjx_insert.ur.stream import Joints
from mjx_insert.ur.tool import tool_speed


class SpeedScaling:
    """Lies between the script's joint targets and the servo.

    In stretched time the servo still heads for the newest target, so its lag grows. At half speed
    it is twice as long.
    """

    def __init__(self, workcell: Workcell, tick: float, targets: Joints) -> None:
        self._workcell = workcell
        self._tick = tick
        self._limit = workcell.tool_speed_limit or math.inf
        self._lag = float(np.mean(workcell.servo.lag)) if workcell.servo else 0.03
        self._applied = targets
        self.factor = 1.0
        """The scaling that the speed limit causes. It is 1 below the limit."""

    def apply(self, targets: Joints, fraction: float, speed: float) -> Joints:
        """Return the targets that the servo gets in this tick.

        Args:
            targets: the script's.
            fraction: the rate at which time runs for other reasons, such as the slider.
            speed: the tool's speed now, in m/s.
        """
        if fraction >= 1 and self.factor == 1 and speed <= self._limit:
            self._applied = targets
            return targets
        extra_lag = self._lag * (1 / min(max(fraction, 0.01), 1) - 1)
        step = (targets - self._applied) * self._tick / (self._tick + extra_lag)
        if self.factor < 1 or speed > self._limit:
            asked = float(tool_speed(self._workcell, self._applied, step / self._tick))
            excess = max(asked / self._limit, 1)
            step = step / excess
            trailing = self._lag / (self._lag + (excess - 1) * self._tick)
            self.factor = min(trailing, self._limit / max(speed, self._limit))
        self._applied = self._applied + step
        return self._applied
