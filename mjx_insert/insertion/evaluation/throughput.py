"""A cell's peak throughput: on a belt at its best, with a bottle always ready.

`insertion.quote.rate` predicts the rate over a shift, which is lower.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:  # the command line imports this module before it may import MuJoCo
    from mjx_insert.cell.workcell import Workcell

_BOTTLES = 1000  # the number of cycles over which the throughput is averaged


class Supply(NamedTuple):
    """How a belt brings its sockets, at its top speed and its lowest pitch.

    The defaults are for a socket that is always there.
    """

    interval: float = 0.0
    """The time from one socket to the next, in seconds."""
    stay: float = 0.0
    """The time that each socket spends in the pick-up zone, in seconds."""


def supply_of(workcell: "Workcell") -> Supply:
    """Return the supply of a cell's sockets."""
    speed = max(workcell.belt.speeds)
    if not (speed and workcell.belt.pitch):
        return Supply()
    direction = abs(workcell.belt.axes[:, 0])
    moving = direction > 1e-9
    length = 2 * float((workcell.socket.spread[moving] / direction[moving]).min())
    return Supply(min(workcell.belt.pitch) / speed, length / speed)


def bottles_per_minute(cycle_time: float, closing_time: float, supply: Supply) -> float:
    """Return the throughput if each cycle starts as soon as a socket is in the pick-up zone.

    Both times are in seconds. `closing_time` is that in which the gripper closes between two
    cycles. It is zero with a tray, where the grip is a part of the cycle.
    """
    period = cycle_time + closing_time
    if not supply.interval:
        return round(60 / period, 6)
    start = 0.0
    socket = 0
    for _ in range(_BOTTLES):
        ready = start + period
        socket = max(socket + 1, math.ceil((ready - supply.stay) / supply.interval - 1e-9))
        start = max(ready, socket * supply.interval)
    return round(60 * _BOTTLES / start, 6)


def time_between_cycles(workcell: "Workcell") -> float:
    """Return the seconds between two cycles in which the gripper closes on a bottle at home."""
    return 0.0 if workcell.tray else workcell.gripper_time


def cell_rate(workcell: "Workcell") -> float:
    """Return the bottles per minute of a cell with a cycle."""
    return bottles_per_minute(
        workcell.cycle_time, time_between_cycles(workcell), supply_of(workcell)
    )
