"""Where the arm meets the line: the gripper, its bottles, their sockets, and the score."""

import math

from mjx_insert.cell.workcell import Workcell
from mjx_insert.insertion.evaluation.figures import Figures
from mjx_insert.ur.simulator.arm import SimulatedArm
from mjx_insert.ur.simulator.line import Line, Socket
from mjx_insert.ur.simulator.referee import Cycle, Tally, cycle_figures
from mjx_insert.ur.stream import Joints

HANDOVER_TIME = 0.2  # s at home, after which the next bottle is between the jaws
MAX_CYCLE_TIME = 60.0  # s after which a cycle is scored, though its client has not ended it
_AT_REST = 0.01  # rad/s


class Station:
    """Moves the arm and the line together, and judges what happens.

    The socket nearest to the tip is the hollow one of the scoring model, and the rest are solid.
    """

    def __init__(self, workcell: Workcell, arm: SimulatedArm, line: Line, tick: float) -> None:
        self._workcell = workcell
        self._arm = arm
        self._line = line
        self._tick = tick
        self._ticks_in_step = round(workcell.control_step / tick)
        self.cycle: Cycle | None = None
        self.figures: list[Figures] = []
        self.tally = Tally()
        self.served: Socket | None = None
        """The socket that is hollow now."""
        self._placed: object = None
        self._left: Socket | None = None
        self._number = 0
        self._closed = False
        self._opening = math.inf
        self._at_home = 0.0

    @property
    def has_bottle(self) -> bool:
        """Whether a bottle is between the jaws."""
        return self._closed or self._at_home >= HANDOVER_TIME

    def jog(self, qpos: Joints) -> None:
        """Put the arm in a pose with a bottle, and begin a new tally."""
        self._arm.jog(qpos)
        self._opening = math.inf
        self._left = None
        self.tally = Tally()

    def follow_client(self, number: int, closed: bool) -> None:
        """Take in the number that the client gives its cycle, and the gripper's output."""
        if number and number != self._number and not self.cycle:
            self.cycle = Cycle(number)
            self._line.belt.begin_episode()
        self._number = number
        if closed and not self._closed and not self.cycle:
            self._arm.take_bottle()
            self._opening = math.inf
            self._closed = True
        elif self._closed and not closed:
            self._opening = self._workcell.gripper_time
            self._closed = False
            if self.cycle and self.cycle.opened is None:
                self.cycle.opened = len(self.cycle.ticks)
                self.cycle.socket = self.served
        if self._arm.holds_bottle and self._opening < self._tick / 2:
            self._let_go()
        self._opening -= self._tick

    def advance(self, targets: Joints, torque: Joints | None, running: bool, playing: bool) -> None:
        """Go on by one tick, with the belt's output `running` and the robot's program `playing`."""
        arm = self._arm
        line = self._line
        self._choose_socket()
        tick = arm.advance(targets, torque, line.seat(self.served))
        self.tally.add_tick(arm)
        if self._left and self._workcell.cycle:
            offset = arm.tip - line.position(self._left)
            self.tally.add_open_jaws(self._workcell, offset)
            if offset[2] >= self._workcell.cycle.retreat:
                self._left = None
        is_home = abs(arm.qpos - self._workcell.home).max() <= self._workcell.start_noise + 1e-3
        self._at_home = (self._at_home + self._tick) * is_home
        line.advance(running, busy=bool(self.cycle))
        if self.cycle:
            self.cycle.ticks.append(tick)
            if self._has_ended(self.cycle, playing):
                self.figures.append(cycle_figures(arm, self.cycle, self._ticks_in_step))
                self.cycle = None
                line.belt.end_cycle()

    def _has_ended(self, cycle: Cycle, playing: bool) -> bool:
        """Return whether a cycle is over. One that was broken off lasts until all is at rest."""
        if len(cycle.ticks) <= self._workcell.cycle_steps * self._ticks_in_step:
            return False
        at_rest = not (playing or self._line.belt.speed) and abs(self._arm.qvel).max() < _AT_REST
        too_long = len(cycle.ticks) * self._tick > max(MAX_CYCLE_TIME, self._workcell.cycle_time)
        return bool(self._number != cycle.number or at_rest or too_long)

    def _choose_socket(self) -> None:
        line = self._line
        served = (self.cycle and self.cycle.socket) or line.nearest(self._arm.tip)
        self.served = served
        placed = served, served and served.filled, line.sockets[-1:]
        if served and placed != self._placed:
            self._arm.place_row(line.around(served), line.seat(served), served.filled)
        self._placed = placed

    def _let_go(self) -> None:
        self._arm.holds_bottle = False
        socket = self._workcell.socket
        offset = self._arm.tip - self._line.seat(self.served).position
        over_socket = math.hypot(*offset[:2]) <= socket.clearance + socket.chamfer
        if self.served and over_socket and self.served.filled:
            self.tally.doubled += 1
        elif self.served and over_socket and offset[2] < socket.depth:
            self.served.filled = True
            self._left = self.served
        else:
            self.tally.dropped += 1
