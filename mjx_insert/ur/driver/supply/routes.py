"""The paths of the tool outside a cycle: between home and each slot, and from slot to slot.

All of them are planned and checked before the arm moves, with every slot taken to be full.
"""

import math

import numpy as np

from mjx_insert.cell.episodes import slot_poses
from mjx_insert.cell.shift import HEADROOM
from mjx_insert.cell.workcell import Workcell
from mjx_insert.errors import CellError
from mjx_insert.ur import clearance
from mjx_insert.ur.homing import POSES, NoWayHomeError, legs_home, rise
from mjx_insert.ur.motions import Motion

Route = list[Motion]
"""The evenly spaced poses of each leg of a path. The arm rests between two legs."""


class TrayRoutes:
    """The routes of a cell with a tray. Each rises clear, crosses and descends.

    Raises:
        CellError: If home is not clear of a full tray, or a slot has no route from home.
    """

    def __init__(self, workcell: Workcell) -> None:
        self._workcell = workcell
        level = clearance.tray_level(workcell)
        if (gap := clearance.tray_clearance(workcell, workcell.home, level)) <= 0:
            raise CellError(
                "The arm waits at home while the tray is changed, and a bottle that it holds there "
                f"is among those of a full tray. Raise home by {math.ceil(1 - 1000 * gap)} mm or "
                "more, or move it beside the tray."
            )
        self._ways_home = [self._plan_way_home(slot) for slot in range(len(slot_poses(workcell)))]
        self._ways_on = [self._plan_way_on(slot) for slot in range(len(self._ways_home) - 1)]

    def between(self, start: int | None, end: int | None) -> Route:
        """Return the route from one slot to another, where None is home.

        Only the empty tool may go from a slot to the next.
        """
        if start == end:
            return []
        if start is not None and end == start + 1:
            return self._ways_on[start]
        return self._through_home(start, end)

    def _through_home(self, start: int | None, end: int | None) -> Route:
        there = [] if start is None else self._ways_home[start]
        back = [] if end is None else self._ways_home[end]
        return there + [leg[::-1] for leg in reversed(back)]

    def _plan_way_home(self, slot: int) -> Route:
        """Return the route from a slot to home, for a tool that may hold a bottle."""
        workcell = self._workcell
        height = clearance.tray_level(workcell) + HEADROOM
        try:
            up = rise(workcell, slot_poses(workcell)[slot], height)
            legs = [up, *legs_home(workcell, up[-1], may_be_in_socket=True)]
            problem = clearance.find_collision(workcell, up)
        except NoWayHomeError as error:
            problem = error.problem
        if problem:
            raise CellError(
                f"The arm has no way between home and slot {slot} of the tray: {problem}. Move "
                "home to just above the tray, or give the tray more room."
            )
        return legs

    def _plan_way_on(self, slot: int) -> Route:
        """Return the lowest route of the empty tool from a slot to the next."""
        workcell = self._workcell
        assert workcell.tray
        assert workcell.cycle
        up = self._ways_home[slot][0]
        down = self._ways_home[slot + 1][0]
        floor = workcell.tray.origin[2]
        level = floor + workcell.cycle.retreat
        spacing = (clearance.tray_level(workcell) + HEADROOM - floor) / (len(up) - 1)
        lowest = math.ceil((workcell.cycle.retreat + HEADROOM) / spacing) + 1
        for poses in lowest, len(up):
            across = np.linspace(up[:poses][-1], down[:poses][-1], POSES)
            gaps = np.minimum(
                clearance.tray_clearance(workcell, across, level),
                clearance.lane_clearance(workcell, across, clearance.socket_level(workcell)),
            )
            if gaps.min() >= clearance.MARGIN and not clearance.find_collision(workcell, across):
                return [up[:poses], across, down[:poses][::-1]]
        return self._through_home(slot, slot + 1)
