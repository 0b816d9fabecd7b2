"""The physical side of the simulator: the arm, the tray and the conveyor, and their scoring."""

import math
from dataclasses import dataclass, field

import numpy as np

from mjx_insert.cell.lane import jaw_size
from mjx_insert.cell.shift import closing_time
from mjx_insert.cell.workcell import Workcell
from mjx_insert.insertion.evaluation.metrics import EpisodeMetrics, episode_metrics
from mjx_insert.insertion.evaluation.rollouts import Recording, TrayVisit, build_rollout
from mjx_insert.ur.simulator.arm import SimulatedArm, TickRecord
from mjx_insert.ur.simulator.conveyor import SimulatedConveyor, SimulatedSocket
from mjx_insert.ur.simulator.tray import Grip, SimulatedTray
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
    delivered: bool = False
    """Whether the gripper held a bottle when it was told to open."""
    closed: int | None = None
    """The index in `ticks` at which the gripper was then told to close, or None if it was not."""
    origin_pos: Point | None = None
    """The slot at which the cycle began in metres, or None without a tray."""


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
    """The number of bottles that were let go outside a socket or an empty pocket."""
    doubled: int = 0
    """The number of bottles that were let go over a filled socket."""
    touches: int = 0
    """The number of times that a contact began."""
    tray_touches: int = 0
    """The number of times that a contact with the tray or its bottles began."""
    misgripped: int = 0
    """The number of bottles that the jaws closed on off their centre, height or yaw."""
    intrusions: int = 0
    """The number of tray changes during which the tool was in the way."""

    def add_tick(self, arm: SimulatedArm) -> None:
        """Update the peaks with the arm's force and speed in one tick."""
        self.peak_force_n = max(self.peak_force_n, arm.force)
        self.peak_tool_speed_mm_s = max(self.peak_tool_speed_mm_s, 1000 * arm.tool_speed)

    def add_open_jaws(self, workcell: Workcell, offset: Point) -> None:
        """Update `jaw_stray_mm` with the tip's offset from a standing bottle, in metres."""
        assert workcell.cycle
        if offset[2] < workcell.cycle.retreat:
            self.jaw_stray_mm = max(self.jaw_stray_mm, 1000 * math.hypot(*offset[:2]))

    def failures(self, workcell: Workcell) -> list[str]:
        """Return a description of each unsafe event."""
        room = 1000 * workcell.cycle.jaw_clearance if workcell.cycle else math.inf
        failures = []
        if self.peak_force_n > 0 and not workcell.tolerances.touch:
            failures.append(f"the arm touched something, with {self.peak_force_n:.0f} N")
        if self.tray_touches:
            failures.append(f"the tray or its bottles were touched {self.tray_touches} times")
        if self.misgripped:
            failures.append(f"{self.misgripped} bottles were gripped off their centre or their yaw")
        if self.intrusions:
            failures.append(f"the tool was in the way during {self.intrusions} changes of the tray")
        if self.jaw_stray_mm > room:
            failures.append(f"the open jaws met their bottle, {self.jaw_stray_mm:.1f} mm off")
        if self.dropped:
            failures.append(f"{self.dropped} bottles were dropped outside a socket")
        if self.doubled:
            failures.append(f"{self.doubled} bottles went to a filled socket")
        return failures


@dataclass
class ShiftCounts:
    """The counts of what has happened at the line since the simulator began, other than mishaps."""

    placed: int = 0
    """The number of bottles that were left in an empty socket."""
    empty_grips: int = 0
    """The number of times that the jaws closed on nothing."""
    tray_changes: int = 0
    """The number of new trays, or of refills of a nest."""
    unpicked: int = 0
    """The number of bottles that were still in a tray when it was changed."""
    resets: int = 0
    """The number of stops that the operator reset."""


def score_cycle(
    arm: SimulatedArm, tray: SimulatedTray | None, cycle: CycleRecord, ticks_in_step: int
) -> EpisodeMetrics:
    """Return a cycle's metrics. The insertion is scored when the gripper is told to open.

    If the gripper is never told to open or holds no bottle, the cycle counts as not inserted. The
    grip is scored against the slot at which the cycle ends, even if the gripper stays open.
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
    visit = None
    if tray:
        assert cycle.origin_pos is not None
        closing = (workcell.cycle_steps - workcell.returned_steps) * ticks_in_step
        gripping = ticks - closing if cycle.closed is None else min(cycle.closed, ticks)
        visit = TrayVisit(cycle.origin_pos, tray.nearest(arm.tip), substeps * gripping)
    rollout = build_rollout(
        workcell,
        arm.model,
        recording,
        substeps * seated,
        substeps * released,
        yaw,
        belt_velocity[seated],
        visit,
    )
    metrics = episode_metrics(workcell, rollout)
    if not cycle.delivered:
        return metrics._replace(inserted=False, seated=False, complete=False)
    return metrics


class SimulatedWorld:
    """The arm, the conveyor and any tray, moved together and judged from their true state.

    The socket nearest to the tip is the hollow one of the scoring model, and the rest are solid.
    """

    def __init__(
        self,
        workcell: Workcell,
        arm: SimulatedArm,
        conveyor: SimulatedConveyor,
        tick: float,
        seed: int,
    ) -> None:
        self._workcell = workcell
        self._conveyor = conveyor
        self._tick = tick
        self._ticks_in_step = round(workcell.control_step / tick)
        self._cycle_ticks = workcell.cycle_steps * self._ticks_in_step
        self.arm = arm
        """The arm."""
        self.tray = SimulatedTray(workcell, arm, seed) if workcell.tray else None
        """The tray or the nest, or None if each bottle is handed to the gripper at home."""
        self.cycle: CycleRecord | None = None
        """The cycle that is under way, or None."""
        self.cycle_metrics: list[EpisodeMetrics] = []
        """The metrics of each cycle that has ended."""
        self.safety = SafetyMetrics()
        """The safety metrics of the whole run."""
        self.counts = ShiftCounts()
        """The counts of the whole run."""
        self.served: SimulatedSocket | None = None
        """The served socket, which is the only hollow socket in the model, or None."""
        self._jaw_reach = (
            jaw_size(workcell).radius + workcell.bottle.corner if workcell.cycle else 0
        )
        self._last_layout: object = None
        self._between_jaws: SimulatedSocket | None = None
        self._cycle_number = 0
        self._begun_number = 0
        self._overtaken: CycleRecord | None = None  # a cycle whose last row is the next one's first
        self._gripper_closed = False
        self._grip = Grip.NOTHING
        self._time_until_closed = math.inf
        self._time_until_open = math.inf
        self._time_at_home = 0.0

    @property
    def has_bottle(self) -> bool:
        """Whether the gripper's sensor reports a bottle: with a tray, only one that it holds."""
        if self.tray:
            return self._gripper_closed and self.arm.holds_bottle
        return self._gripper_closed or self._time_at_home >= HANDOVER_TIME

    def jog(self, qpos: Joints) -> None:
        """Put the arm in a pose, with a bottle or else a new tray, and reset the safety metrics."""
        self.arm.jog(qpos)
        if self.tray:
            self.tray.renew()
        self._time_until_closed = math.inf
        self._time_until_open = math.inf
        self._between_jaws = None
        self.safety = SafetyMetrics()

    def follow_client(self, number: int, closed: bool) -> None:
        """Apply the client's cycle number and gripper output: begin a cycle, grip or release."""
        self._follow_cycle_number(number)
        if closed and not self._gripper_closed and (self.tray or not self.cycle):
            self._begin_closing()
        elif self._gripper_closed and not closed:
            self._begin_opening()
        if self._time_until_closed < math.inf:
            self._keep_closing()
        if self.arm.holds_bottle and self._time_until_open < self._tick / 2:
            self._release_bottle()
        self._time_until_open -= self._tick

    def lose_bottle(self) -> None:
        """Let any held bottle fall out of the closed jaws."""
        self.safety.dropped += self.arm.holds_bottle
        self.arm.holds_bottle = False

    def advance(self, targets: Joints, torque: Joints | None, running: bool, playing: bool) -> None:
        """Advance by one tick. `running` is the belt's output, `playing` the program's state."""
        arm = self.arm
        conveyor = self._conveyor
        self._choose_socket()
        if self.tray:
            self.tray.follow_tool()
        touched = arm.in_contact
        touched_tray = arm.touches_tray
        tick = arm.advance(targets, torque, conveyor.seat(self.served))
        self.safety.add_tick(arm)
        self.safety.touches += arm.in_contact and not touched
        self.safety.tray_touches += arm.touches_tray and not touched_tray
        self._watch_open_jaws()
        if not self.tray:
            is_home = abs(arm.qpos - self._workcell.home).max() <= self._workcell.start_noise + 1e-3
            self._time_at_home = self._time_at_home + self._tick if is_home else 0.0
        conveyor.advance(running, busy=bool(self.cycle), has_bottle=arm.holds_bottle)
        if self._overtaken:
            self._overtaken.ticks.append(tick)
            self._score(self._overtaken)
            self._overtaken = None
        if self.cycle:
            self.cycle.ticks.append(tick)
            if self._has_ended(self.cycle, playing):
                self._score(self.cycle)
                self.cycle = None

    def _follow_cycle_number(self, number: int) -> None:
        """Begin a cycle for a new number, once any cycle before it has had its time."""
        self._cycle_number = number
        if number == self._begun_number:
            return
        if not number:
            self._begun_number = 0
        elif not self.cycle or len(self.cycle.ticks) >= self._cycle_ticks:
            self._overtaken = self.cycle
            origin = self.tray.nearest(self.arm.tip) if self.tray else None
            self.cycle = CycleRecord(number, origin_pos=origin)
            self._begun_number = number
            self._conveyor.belt.begin_cycle()

    def _begin_closing(self) -> None:
        """Begin to close the jaws. Without a tray, a bottle is handed over at once."""
        self._gripper_closed = True
        self._time_until_open = math.inf
        if not self.tray:
            self.arm.take_bottle()
        elif not self.arm.holds_bottle:
            self._grip = Grip.NOTHING
            self._time_until_closed = closing_time(self._workcell)
        if self.cycle and self.cycle.opened is not None and self.cycle.closed is None:
            self.cycle.closed = len(self.cycle.ticks)

    def _keep_closing(self) -> None:
        """Judge a grip in each tick of the jaws' stroke, and take any bottle at its end."""
        assert self.tray
        found = self.tray.grip()
        self._grip = max(self._grip, found)
        if self._time_until_closed > self._tick / 2:
            self._time_until_closed -= self._tick
            return
        self._time_until_closed = math.inf
        if self._grip == Grip.CROOKED or self._between_jaws:
            self.safety.misgripped += 1
        if found == Grip.NOTHING:
            self.counts.empty_grips += 1
        else:
            self.tray.take()

    def _begin_opening(self) -> None:
        """Begin to open the jaws. Jaws that had not yet closed take nothing."""
        self._gripper_closed = False
        self._time_until_closed = math.inf
        self._time_until_open = self._workcell.gripper_time
        if self.cycle and self.cycle.opened is None:
            self.cycle.opened = len(self.cycle.ticks)
            self.cycle.socket = self.served
            self.cycle.delivered = self.arm.holds_bottle

    def _watch_open_jaws(self) -> None:
        """Measure the empty jaws against the bottles that they pass through in the model."""
        cycle = self._workcell.cycle
        arm = self.arm
        if not cycle:
            return
        socket = self._between_jaws or self.served
        if socket and socket.filled and (self._between_jaws or not arm.holds_bottle):
            offset = arm.tip - self._conveyor.position(socket)
            is_around = self._between_jaws or math.hypot(*offset[:2]) < self._jaw_reach
            self._between_jaws = socket if is_around and offset[2] < cycle.retreat else None
            if self._between_jaws:
                self.safety.add_open_jaws(self._workcell, offset)
        if self.tray and not arm.holds_bottle and (in_slot := self.tray.jaw_offset) is not None:
            self.safety.add_open_jaws(self._workcell, in_slot)

    def _score(self, cycle: CycleRecord) -> None:
        self.cycle_metrics.append(score_cycle(self.arm, self.tray, cycle, self._ticks_in_step))

    def _has_ended(self, cycle: CycleRecord, playing: bool) -> bool:
        """Return whether a cycle is over. An aborted cycle lasts until arm and belt are at rest."""
        if len(cycle.ticks) <= self._cycle_ticks:
            return False
        at_rest = not (playing or self._conveyor.belt.speed) and abs(self.arm.qvel).max() < _AT_REST
        too_long = len(cycle.ticks) * self._tick > max(MAX_CYCLE_TIME, self._workcell.cycle_time)
        return bool(self._cycle_number != cycle.number or at_rest or too_long)

    def _choose_socket(self) -> None:
        """Make the nearest socket the hollow one, and place the others around it if need be."""
        conveyor = self._conveyor
        served = (self.cycle and self.cycle.socket) or conveyor.nearest(self.arm.tip)
        self.served = served
        layout = served, served and served.filled, conveyor.sockets[-1:]
        if served and layout != self._last_layout:
            self.arm.set_neighbours(conveyor.around(served), conveyor.seat(served), served.filled)
        self._last_layout = layout

    def _release_bottle(self) -> None:
        """Release the bottle, and record where it stays: in a pocket or a socket, or nowhere."""
        is_put_back = self.tray is not None and self.tray.put_back()
        self.arm.holds_bottle = False
        if is_put_back:
            return
        socket = self._workcell.socket
        offset = self.arm.tip - self._conveyor.seat(self.served).position
        over_socket = math.hypot(*offset[:2]) <= socket.clearance + socket.chamfer
        if self.served and over_socket and self.served.filled:
            self.safety.doubled += 1
        elif self.served and over_socket and offset[2] < socket.depth:
            self.served.filled = True
            self._between_jaws = self.served
            self.counts.placed += 1
        else:
            self.safety.dropped += 1
