"""Judges what a client does, from the simulator's true state: each cycle, and the whole run."""

import math
from dataclasses import dataclass, field

import numpy as np

from mjx_insert.cell.workcell import Workcell
from mjx_insert.insertion.evaluation.figures import Figures, figures_of
from mjx_insert.insertion.evaluation.traces import Recording, build_trace
from mjx_insert.ur.simulator.arm import SimulatedArm, Tick
from mjx_insert.ur.simulator.line import Socket
from mjx_insert.ur.tool import Point


@dataclass
class Cycle:
    """One that has begun. It lasts the cell's cycle time or longer, even if the client stops."""

    number: int
    ticks: list[Tick] = field(default_factory=list)
    opened: int | None = None
    """The tick in which the gripper was told to open."""
    socket: Socket | None = None
    """The socket that was nearest to the bottle then."""


@dataclass
class Tally:
    """The worst that has happened since the simulator began, within a cycle or not."""

    peak_force_n: float = 0.0
    """The largest force between the arm or its bottle and anything else."""
    peak_tool_speed_mm_s: float = 0.0
    """The highest speed of the tip or the flange."""
    jaw_stray_mm: float = 0.0
    """The farthest that the open jaws were from the axis of a bottle that they were around."""
    dropped: int = 0
    """The bottles that were let go outside a socket."""
    doubled: int = 0
    """The bottles that were let go over a filled socket."""

    def add_tick(self, arm: SimulatedArm) -> None:
        """Take in the arm's force and speed."""
        self.peak_force_n = max(self.peak_force_n, arm.force)
        self.peak_tool_speed_mm_s = max(self.peak_tool_speed_mm_s, 1000 * arm.tool_speed)

    def add_open_jaws(self, workcell: Workcell, offset: Point) -> None:
        """Take in the empty tool's offset, in metres, from the seat of the bottle that it left."""
        assert workcell.cycle
        if offset[2] < workcell.cycle.retreat:
            self.jaw_stray_mm = max(self.jaw_stray_mm, 1000 * math.hypot(*offset[:2]))

    def failures(self, workcell: Workcell) -> list[str]:
        """Return in words what went wrong."""
        room = 1000 * workcell.cycle.jaw_clearance if workcell.cycle else math.inf
        touched = self.peak_force_n > 0 and not workcell.cell.tolerances.touch
        found = {
            f"the arm touched something, with {self.peak_force_n:.0f} N": touched,
            f"the open jaws met their bottle, {self.jaw_stray_mm:.1f} mm off": self.jaw_stray_mm
            > room,
            f"{self.dropped} bottles were dropped outside a socket": self.dropped,
            f"{self.doubled} bottles went to a filled socket": self.doubled,
        }
        return [words for words, happened in found.items() if happened]


def cycle_figures(arm: SimulatedArm, cycle: Cycle, ticks_in_step: int) -> Figures:
    """Return a cycle's figures. The bottle is due when the gripper is told to open, if ever."""
    workcell = arm.workcell
    states, sensors, holding, command, belt = map(np.array, zip(*cycle.ticks, strict=True))
    substeps = len(states[0])
    ticks = len(states) - 1  # the last tick gives only the last row
    rows = slice(ticks * substeps + 1)
    seated = workcell.steps * ticks_in_step if cycle.opened is None else min(cycle.opened, ticks)
    released = min(seated + (workcell.held_steps - workcell.steps) * ticks_in_step, ticks)
    states, sensors = (each.reshape(-1, each.shape[-1])[rows] for each in (states, sensors))
    recording = Recording(states, sensors, holding[:-1], command[:-1], command[:-1])
    events = substeps * seated, substeps * released
    yaw = cycle.socket.yaw if cycle.socket and workcell.socket.yaw else None
    trace = build_trace(workcell, arm.model, recording, *events, yaw, belt[seated])
    figures = figures_of(workcell, trace)
    if cycle.opened is None:
        return figures._replace(inserted=False, seated=False, complete=False)
    return figures
