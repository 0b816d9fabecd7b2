"""The simulated operator, who changes the tray when the robot asks, and resets a stop."""

import math

from mjx_insert.ur.simulator.program import SimulatedProgram
from mjx_insert.ur.simulator.rtde import RtdeServer
from mjx_insert.ur.simulator.world import SimulatedWorld

NEST_REFILL_TIME = 0.2  # s in which a feeder puts the next bottle into a nest
PRESS_TIME = 0.2  # s for which the reset button is held
_RECONNECTING_TIME = 5.0  # s without a client, in which one may connect again to wait for a reset


class Operator:
    """A person at the line, or for a nest the feeder.

    Args:
        world: The line.
        tick: The period of the robot's control loop, in seconds.
        change_time: The seconds from the robot's request until the new tray is in place.
        reset_time: The seconds from a stop until the reset, or None if nobody resets it.
    """

    def __init__(
        self, world: SimulatedWorld, tick: float, change_time: float, reset_time: float | None
    ) -> None:
        self._world = world
        self._tick = tick
        self._change_ticks = max(round(change_time / tick), 1)
        self._reset_time = math.inf if reset_time is None else reset_time
        self._ticks_left = 0
        self._was_asked = False
        self._was_hindered = False
        self._was_playing = False
        self._time_stopped: float | None = None
        self._time_alone = 0.0
        self._has_reset = False
        self._bottle_has_no_slot = False
        self.presses_reset = False
        """Whether the reset button is pressed."""

    @property
    def is_at_tray(self) -> bool:
        """Whether the tray is being changed."""
        return self._ticks_left > 0

    def serve_tray(self, asked: bool) -> None:
        """Advance by one tick. A change begins when `asked` rises, and is always finished."""
        world = self._world
        assert world.tray
        if asked and not (self._was_asked or self.is_at_tray):
            self._ticks_left = self._change_ticks
            self._was_hindered = False
        self._was_asked = asked
        self._bottle_has_no_slot &= world.arm.holds_bottle
        if not self.is_at_tray:
            return
        if not self._was_hindered and world.tray.is_tool_in_the_way():
            self._was_hindered = True
            world.safety.intrusions += 1
        self._ticks_left -= 1
        if not self.is_at_tray:
            world.counts.tray_changes += 1
            world.counts.unpicked += int(world.tray.filled.sum())
            world.tray.renew()
            self.notice_moved_tray()

    def notice_moved_tray(self) -> None:
        """Note that the tray has been out, so that a held bottle is taken away at the reset."""
        self._bottle_has_no_slot = self._world.arm.holds_bottle

    def watch_robot(self, program: SimulatedProgram, rtde: RtdeServer) -> None:
        """Advance by one tick: reset a robot whose program has ended while its client stays on.

        The button is pressed again after each further reset time, until a program plays.
        """
        if self._was_playing and not program.playing:
            self._time_stopped = 0.0
            self._has_reset = False
        self._was_playing = program.playing
        self._time_alone = 0.0 if rtde.peers else self._time_alone + self._tick
        if program.playing or self._time_alone > _RECONNECTING_TIME:
            self._time_stopped = None
        self.presses_reset = False
        if self._time_stopped is None or not rtde.peers:
            return
        self._time_stopped += self._tick
        if self._time_stopped < self._reset_time:
            return
        if not self._has_reset:
            self._has_reset = True
            self._clear_stop(program, rtde)
        self.presses_reset = self._time_stopped < self._reset_time + PRESS_TIME
        if not self.presses_reset:
            self._time_stopped = 0.0

    def _clear_stop(self, program: SimulatedProgram, rtde: RtdeServer) -> None:
        """Unlock the robot, and take out of its jaws a bottle whose tray has gone."""
        self._world.counts.resets += 1
        program.unlock()
        rtde.slider = 1.0
        if self._bottle_has_no_slot:
            self._world.arm.holds_bottle = False
