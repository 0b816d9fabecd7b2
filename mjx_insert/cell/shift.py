"""The times of a shift outside its cycles: passing over an empty slot, and changing the tray.

The robot driver moves by these rules, and a quote counts with them. Outside a cycle the tool moves
in legs, each straight and from rest to rest: it rises, crosses and descends.
"""

import math

import numpy as np

from mjx_insert.cell.lane import tip_at_home
from mjx_insert.cell.workcell import Workcell

LEG_SPEED = 0.8
"""The tool's highest speed on a leg, in m/s, unless the cell's own limit is lower."""
LEG_ACCELERATION = 4.0
"""The tool's highest acceleration on a leg, in m/s²."""
HEADROOM = 0.015
"""The height in metres at which a leg crosses above the least height that is clear."""
SETTLING_TIME = 0.2
"""The seconds for which the arm settles after its last leg."""
CONFIRMATION_TIME = 0.1
"""The seconds after the gripper has closed, at which a slot with no confirmed grip is empty."""
TRAY_SETTLING_TIME = 0.5
"""The seconds for which a new tray must be reported in place before the arm moves."""


def leg_speed(workcell: Workcell) -> float:
    """Return the tool's highest speed on a leg in this cell, in m/s."""
    return min(LEG_SPEED, 0.9 * (workcell.tool_speed_limit or math.inf))


def leg_time(distance: float, speed: float, acceleration: float = LEG_ACCELERATION) -> float:
    """Return the seconds of a cycloidal motion with this peak speed and peak acceleration."""
    return max(2 * distance / speed, math.sqrt(math.tau * distance / acceleration))


def empty_slot_time(workcell: Workcell, slot: int) -> float:
    """Return the seconds from the failed grip in a slot until the grip in the next has closed.

    After the last slot the tray is changed instead: see `tray_change_time`.
    """
    assert workcell.tray
    assert workcell.cycle
    slots = workcell.tray.slots
    speed = leg_speed(workcell)
    rise = leg_time(workcell.cycle.retreat + HEADROOM, speed)
    crossing = leg_time(float(np.linalg.norm(slots[slot + 1] - slots[slot])), speed)
    letting_go = CONFIRMATION_TIME + workcell.gripper_time
    return letting_go + 2 * rise + crossing + SETTLING_TIME + closing_time(workcell)


def tray_change_time(workcell: Workcell) -> float:
    """Return the seconds from a tray's last cycle until the new tray's first bottle is gripped.

    The time that a person takes is left out. The last cycle ends in the slot before the last.
    """
    assert workcell.tray
    before_last = max(len(workcell.tray.slots) - 2, 0)
    moves = _home_time(workcell, before_last) + _home_time(workcell, 0)
    return moves + TRAY_SETTLING_TIME + closing_time(workcell)


def closing_time(workcell: Workcell) -> float:
    """Return the seconds that the gripper takes to close."""
    if workcell.tray:
        return workcell.tray.grip_steps * workcell.control_step
    return workcell.gripper_time


def _home_time(workcell: Workcell, slot: int) -> float:
    """Return the seconds of the move between a slot and a home that is above the bottles."""
    assert workcell.tray
    speed = leg_speed(workcell)
    rise = workcell.bottle.height + HEADROOM
    above = workcell.tray.slots[slot] + np.array([0, 0, rise])
    crossing = float(np.linalg.norm(tip_at_home(workcell) - above))
    return leg_time(rise, speed) + leg_time(crossing, speed) + SETTLING_TIME
