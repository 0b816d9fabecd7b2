"""The belt's drive: it runs while its output is high, as unevenly as the cell says, and coasts."""

import math

import numpy as np

from mjx_insert.cell.episodes import RIPPLE_HZ
from mjx_insert.cell.workcell import Workcell
from mjx_insert.ur.simulator.faults import BRAKE, SURGE, BeltFault

RAMP = 0.5  # m/s^2 with which it starts, changes its speed, and coasts to rest
SLOWEST = 0.02  # m/s: a belt that stood still would never bring a socket
EVEN_CYCLES = 10  # after which a belt that keeps its speed in each cycle is given another


class SimulatedBelt:
    """Each episode draws a speed from the cell's range, and heads for it as the cell allows."""

    def __init__(self, workcell: Workcell, tick: float, seed: int) -> None:
        self._belt = workcell.belt
        self._tick = tick
        self._episode_time = workcell.cycle_time
        self._random = np.random.default_rng([seed, 4])
        slowest, fastest = np.linalg.norm(workcell.belt.velocities, axis=1).tolist()
        self._range = max(slowest, min(SLOWEST, fastest)), fastest
        self.set_speed: float = self._random.uniform(*self._range)
        """The speed that the drive is set to, in m/s."""
        self.forced_speed: float | None = None
        """A speed in m/s that takes the place of that, as when a person turns the drive down."""
        self._rate = max(RAMP, workcell.belt.acceleration)
        self._mean_speed = self._acceleration = self._phase = self._frequency = 0.0
        self._clock = 0.0
        self._cycles = 0
        self.travel = self.speed = 0.0
        self.begin_episode()

    def begin_episode(self) -> None:
        """Draw the acceleration and the ripple's frequency, which hold for a cycle's time."""
        wanted = (self._random.uniform(*self._range) - self.set_speed) / self._episode_time
        limit = self._belt.acceleration
        self._acceleration = min(max(wanted, -limit), limit)
        self._frequency = math.tau * self._random.uniform(*RIPPLE_HZ)
        self._clock = 0.0

    def end_cycle(self) -> None:
        """Count a cycle. An even belt changes its speed only here."""
        self._cycles += 1
        if not self._belt.acceleration and self._cycles % EVEN_CYCLES == 0:
            self.set_speed = self._random.uniform(*self._range)

    def inject(self, fault: BeltFault) -> None:
        """Make the belt go wrong, until `mend`."""
        speed = self._mean_speed
        self.forced_speed = {"belt": speed + SURGE, "belt_reverse": -speed}.get(fault, 0.0)
        self._rate = {"jam": math.inf, "belt_brake": BRAKE}.get(fault, self._rate)

    def mend(self) -> None:
        """End a fault."""
        self.forced_speed = None
        self._rate = max(RAMP, self._belt.acceleration)

    def advance(self, running: bool) -> None:
        """Go on by one tick. The belt coasts to rest unless its output has it `running`."""
        self.travel += self.speed * self._tick
        self._clock += self._tick
        if self._clock > self._episode_time:
            self.begin_episode()
        self.set_speed += self._acceleration * self._tick
        goal = self.set_speed if self.forced_speed is None else self.forced_speed
        change = goal * running - self._mean_speed
        limit = self._rate * self._tick
        self._mean_speed += min(max(change, -limit), limit)
        self._phase += self._frequency * self._tick
        self.speed = self._mean_speed * (1 + self._belt.ripple * math.sin(self._phase))
