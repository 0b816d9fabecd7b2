"""The physical side of the simulator: the arm, its gripper and the conveyor, and their scoring."""

import math
from dataclasses import dataclass, field

import numpy as np

from mjx_insert.cell.workcell import Workcell
from mjx_insert.insertion.evaluation.metrics import EpisodeMetrics, episode_metrics
from mjx_insert.insertion.evaluation.rollouts import Recording, build_rollout
from mjx_insert.ur.simulator.arm import SimulatedArm, TickRecord
from mjx_insert.ur.simulator.conveyor import SimulatedConveyor, SimulatedSocket
from mjx_insert.ur.tool import Joints, Point

HANDOVER_TIME = 0.2  # s at home, after which the next bottle is between the jaws
MAX_CYCLE_TIME = 60.0  # s after which a cycle is scored, though its client has not ended it
_AT_REST = 0.01  # rad/s


@dataclass
class CycleRecord:
    """The recording of a cycle, which lasts the cell's cycle time even if the client stops."""

    number: int
    """The number that the client gave the cycle."""
    ticks: list[TickRecord] = field(default_factory=list)
    """The recording of each tick so far."""
    opened: int | None = None
    """The index in `ticks` at which the gripper was told to open, or None if it was not."""
    socket: SimulatedSocket | None = None
    """The socket that was nearest to the bottle when the gripper was told to open."""


@dataclass
class SafetyMetrics:
    """The worst forces, speeds and mishaps since the simulator began, in or between cycles."""

    peak_force_n: float = 0.0
    """The largest force between the arm or its bottle and anything else, in N."""
    peak_tool_speed_mm_s: float = 0.0
    """The highest speed of the tip or the flange, in mm/s."""
    jaw_stray_mm: float = 0.0
    """The farthest that the open jaws were from the axis of a bottle between them, in mm."""
    dropped: int = 0
    """The number of bottles that were let go outside a socket."""
    doubled: int = 0
    """The number of bottles that were let go over a filled socket."""

    def add_tick(self, arm: SimulatedArm) -> None:
        """Update the peaks with the arm's force and speed in one tick."""
        self.peak_force_n = max(self.peak_force_n, arm.force)
        self.peak_tool_speed_mm_s = max(self.peak_tool_speed_mm_s, 1000 * arm.tool_speed)

    def add_open_jaws(self, workcell: Workcell, offset: Point) -> None:
        """Update `jaw_stray_mm` with the tip's offset from the seat just filled, in metres."""
        assert workcell.cycle
        if offset[2] < workcell.cycle.retreat:
            self.jaw_stray_mm = max(self.jaw_stray_mm, 1000 * math.hypot(*offset[:2]))

    def failures(self, workcell: Workcell) -> list[str]:
        """Return a description of each unsafe event."""
        room = 1000 * workcell.cycle.jaw_clearance if workcell.cycle else math.inf
        failures = []
        if self.peak_force_n > 0 and not workcell.tolerances.touch:
            failures.append(f"the arm touched something, with {self.peak_force_n:.0f} N")
        if self.jaw_stray_mm > room:
            failures.append(f"the open jaws met their bottle, {self.jaw_stray_mm:.1f} mm off")
        if self.dropped:
            failures.append(f"{self.dropped} bottles were dropped outside a socket")
        if self.doubled:
            failures.append(f"{self.doubled} bottles went to a filled socket")
        return failures


def score_cycle(arm: SimulatedArm, cycle: CycleRecord, ticks_in_step: int) -> EpisodeMetrics:
    """Return a cycle's metrics. The insertion is scored when the gripper is told to open.

    If the gripper is never told to open, the cycle counts as not inserted.
    """
    workcell = arm.workcell
    states, sensors, gravity_torque, command, belt_velocity = map(
        np.array, zip(*cycle.ticks, strict=True)
    )
    substeps = len(states[0])
    ticks = len(states) - 1  # the last tick gives only the last row
    rows = slice(ticks * substeps + 1)
    seated = workcell.steps * ticks_in_step if cycle.opened is None else min(cycle.opened, ticks)
    released = min(seated + (workcell.held_steps - workcell.steps) * ticks_in_step, ticks)
    states = np.concatenate(states)[rows]
    sensors = np.concatenate(sensors)[rows]
    recording = Recording(states, sensors, gravity_torque[:-1], command[:-1], command[:-1])
    yaw = cycle.socket.yaw if cycle.socket and workcell.socket.yaw else None
    rollout = build_rollout(
        workcell,
        arm.model,
        recording,
        substeps * seated,
        substeps * released,
        yaw,
        belt_velocity[seated],
    )
    metrics = episode_metrics(workcell, rollout)
    if cycle.opened is None:
        return metrics._replace(inserted=False, seated=False, complete=False)
    return metrics


class SimulatedWorld:
    """The arm and the conveyor, moved together and judged from their true state.

    The socket nearest to the tip is the hollow one of the scoring model, and the rest are solid.
    """

    def __init__(
        self, workcell: Workcell, arm: SimulatedArm, conveyor: SimulatedConveyor, tick: float
    ) -> None:
        self._workcell = workcell
        self._arm = arm
        self._conveyor = conveyor
        self._tick = tick
        self._ticks_in_step = round(workcell.control_step / tick)
        self.cycle: CycleRecord | None = None
        """The cycle that is under way, or None."""
        self.cycle_metrics: list[EpisodeMetrics] = []
        """The metrics of each cycle that has ended."""
        self.safety = SafetyMetrics()
        """The safety metrics of the whole run."""
        self.served: SimulatedSocket | None = None
        """The served socket, which is the only hollow socket in the model, or None."""
        self._last_layout: object = None
        self._just_filled: SimulatedSocket | None = None
        self._cycle_number = 0
        self._gripper_closed = False
        self._time_until_open = math.inf
        self._time_at_home = 0.0

    @property
    def has_bottle(self) -> bool:
        """Whether a bottle is between the jaws."""
        return self._gripper_closed or self._time_at_home >= HANDOVER_TIME

    def jog(self, qpos: Joints) -> None:
        """Put the arm in a pose with a bottle, and reset the safety metrics."""
        self._arm.jog(qpos)
        self._time_until_open = math.inf
        self._just_filled = None
        self.safety = SafetyMetrics()

    def follow_client(self, number: int, closed: bool) -> None:
        """Apply the client's cycle number and gripper output: begin a cycle, grip or release."""
        if number and number != self._cycle_number and not self.cycle:
            self.cycle = CycleRecord(number)
            self._conveyor.belt.begin_episode()
        self._cycle_number = number
        if closed and not self._gripper_closed and not self.cycle:
            self._arm.take_bottle()
            self._time_until_open = math.inf
            self._gripper_closed = True
        elif self._gripper_closed and not closed:
            self._time_until_open = self._workcell.gripper_time
            self._gripper_closed = False
            if self.cycle and self.cycle.opened is None:
                self.cycle.opened = len(self.cycle.ticks)
                self.cycle.socket = self.served
        if self._arm.holds_bottle and self._time_until_open < self._tick / 2:
            self._release_bottle()
        self._time_until_open -= self._tick

    def advance(self, targets: Joints, torque: Joints | None, running: bool, playing: bool) -> None:
        """Advance by one tick. `running` is the belt's output, `playing` the program's state."""
        arm = self._arm
        conveyor = self._conveyor
        self._choose_socket()
        tick = arm.advance(targets, torque, conveyor.seat(self.served))
        self.safety.add_tick(arm)
        if self._just_filled and self._workcell.cycle:
            offset = arm.tip - conveyor.position(self._just_filled)
            self.safety.add_open_jaws(self._workcell, offset)
            if offset[2] >= self._workcell.cycle.retreat:
                self._just_filled = None
        is_home = abs(arm.qpos - self._workcell.home).max() <= self._workcell.start_noise + 1e-3
        self._time_at_home = self._time_at_home + self._tick if is_home else 0.0
        conveyor.advance(running, busy=bool(self.cycle))
        if self.cycle:
            self.cycle.ticks.append(tick)
            if self._has_ended(self.cycle, playing):
                self.cycle_metrics.append(score_cycle(arm, self.cycle, self._ticks_in_step))
                self.cycle = None
                conveyor.belt.end_cycle()

    def _has_ended(self, cycle: CycleRecord, playing: bool) -> bool:
        """Return whether a cycle is over. An aborted cycle lasts until arm and belt are at rest."""
        if len(cycle.ticks) <= self._workcell.cycle_steps * self._ticks_in_step:
            return False
        at_rest = (
            not (playing or self._conveyor.belt.speed) and abs(self._arm.qvel).max() < _AT_REST
        )
        too_long = len(cycle.ticks) * self._tick > max(MAX_CYCLE_TIME, self._workcell.cycle_time)
        return bool(self._cycle_number != cycle.number or at_rest or too_long)

    def _choose_socket(self) -> None:
        """Make the nearest socket the hollow one, and place the others around it if need be."""
        conveyor = self._conveyor
        served = (self.cycle and self.cycle.socket) or conveyor.nearest(self._arm.tip)
        self.served = served
        layout = served, served and served.filled, conveyor.sockets[-1:]
        if served and layout != self._last_layout:
            self._arm.set_neighbours(conveyor.around(served), conveyor.seat(served), served.filled)
        self._last_layout = layout

    def _release_bottle(self) -> None:
        """Release the bottle, and record whether it filled a socket, met another bottle or fell."""
        self._arm.holds_bottle = False
        socket = self._workcell.socket
        offset = self._arm.tip - self._conveyor.seat(self.served).position
        over_socket = math.hypot(*offset[:2]) <= socket.clearance + socket.chamfer
        if self.served and over_socket and self.served.filled:
            self.safety.doubled += 1
        elif self.served and over_socket and offset[2] < socket.depth:
            self.served.filled = True
            self._just_filled = self.served
        else:
            self.safety.dropped += 1
