"""Scores the cycles that a client runs, from the simulator's true state, as `evaluate` does."""

from dataclasses import dataclass, field

import numpy as np

from mjx_insert.evaluation.figures import Figures, figures_of
from mjx_insert.evaluation.traces import Recording, build_trace
from mjx_insert.ur.simulated.arm import SimulatedArm, Tick


@dataclass
class Cycle:
    """One that has begun. It lasts the cell's cycle time, even if the client stops."""

    yaw: float | None
    ticks: list[Tick] = field(default_factory=list)
    opened: int | None = None
    """The tick in which the gripper was told to open."""


def cycle_figures(arm: SimulatedArm, cycle: Cycle) -> Figures:
    """The bottle is due when the gripper is told to open. If it never is, it is not seated."""
    workcell, columns = arm.workcell, map(np.array, zip(*cycle.ticks, strict=True))
    states, sensors, holding, command, belt = columns
    substeps, ticks = len(states[0]), len(states) - 1  # the last tick gives only the last row
    in_step, rows = ticks // workcell.cycle_steps, slice(ticks * substeps + 1)
    seated = workcell.steps * in_step if cycle.opened is None else cycle.opened
    released = min(seated + (workcell.held_steps - workcell.steps) * in_step, ticks)
    states, sensors = (each.reshape(-1, each.shape[-1])[rows] for each in (states, sensors))
    recording = Recording(states, sensors, holding[:-1], command[:-1], command[:-1])
    events = substeps * seated, substeps * released
    trace = build_trace(workcell, arm.model, recording, *events, cycle.yaw, belt[seated])
    figures = figures_of(workcell, trace)
    if cycle.opened is None:
        return figures._replace(inserted=False, seated=False, complete=False)
    return figures
