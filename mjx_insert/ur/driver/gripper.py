"""The gripper's output, and the robot's payload that goes with it."""

import math

from mjx_insert.cell.shift import closing_time
from mjx_insert.cell.workcell import Workcell
from mjx_insert.ur.driver.loop import ControlLoop


class GripperControl:
    """The control of the gripper's output, and of the payload that goes with it."""

    def __init__(self, workcell: Workcell, loop: ControlLoop, is_closed: bool) -> None:
        self._loop = loop
        self._opening_time = workcell.gripper_time
        self._closing_time = closing_time(workcell)
        self._open_at = math.inf
        self.is_closed = is_closed
        """Whether the gripper was last told to close."""

    @property
    def is_opening(self) -> bool:
        """Whether the gripper has been told to open, and may not yet have let go."""
        return self._open_at < math.inf

    def close(self) -> None:
        """Begin to close the gripper on a bottle."""
        self._loop.commands.set_gripper(closed=True)
        self._loop.commands.set_payload(holding=True)
        self.is_closed = True

    def open(self) -> None:
        """Begin to open the gripper. Call `update` in each tick from now on."""
        self._loop.commands.set_gripper(closed=False)
        self._open_at = self._loop.state.time + self._opening_time - self._loop.tick / 2
        self.is_closed = False

    def update(self) -> None:
        """Remove the bottle's mass from the robot's payload once the gripper has opened."""
        if self._loop.state.time >= self._open_at:
            self._loop.commands.set_payload(holding=False)
            self._open_at = math.inf

    def grip(self) -> None:
        """Close the gripper, and hold the arm meanwhile."""
        self.close()
        self._loop.hold(self._closing_time)

    def let_go(self) -> None:
        """Open the gripper, and hold the arm meanwhile."""
        self.open()
        while self.is_opening:
            self._loop.hold()
            self.update()
