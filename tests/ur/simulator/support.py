"""A simulator with no client, whose arm and outputs a test sets tick by tick."""

import numpy as np

from mjx_insert.cell.episodes import slot_poses
from mjx_insert.ur.installation import Installation
from mjx_insert.ur.simulator.server import Simulator
from mjx_insert.ur.tool import translate_tool
from tests.ur.support import free_host

GRIPPER = Installation.gripper_output


class HandDriven(Simulator):
    """A simulator whose ports are closed, and whose clock is the test's."""

    def __init__(self, cell, **options):
        super().__init__(cell, free_host(), **options)
        self._server.close()

    @property
    def failures(self):
        return self.world.safety.failures(self.workcell)

    def wait(self, seconds):
        for _ in range(round(seconds / self.tick)):
            self._advance()

    def switch(self, output, high):
        self.rtde.digital_outputs = self.rtde.digital_outputs & ~(1 << output) | high << output

    def reads(self, digital_input):
        (bits,) = self._outputs()["actual_digital_input_bits"]
        return bool(bits >> digital_input & 1)

    def pose(self, slot, offset_mm=(0, 0, 0), turn_deg=0.0):
        """Return the joint angles that put the tip at an offset from a slot."""
        start = slot_poses(self.workcell)[slot]
        qpos = start
        for fraction in np.linspace(0, 1, 8):
            qpos = translate_tool(self.workcell, start, fraction * np.divide(offset_mm, 1000), qpos)
        return qpos + np.radians([0, 0, 0, 0, 0, turn_deg])

    def start_at(self, *pose):
        """Put the empty tool at rest in a `pose`, and leave the tray as it is."""
        filled = self.world.tray.filled
        self.jog(self.pose(*pose))
        self.world.tray.fill(filled)
        self.wait(0.01)

    def move_to(self, *pose, seconds=0.3):
        """Move smoothly to a `pose`, and let the arm settle."""
        start = self.program.targets
        end = self.pose(*pose)
        for phase in np.linspace(0, np.pi, round(seconds / self.tick)):
            self.program.targets = start + (end - start) * (1 - np.cos(phase)) / 2
            self._advance()
        self.wait(0.2)

    def grip(self, closed=True):
        """Close or open the gripper, and wait for its stroke."""
        self.switch(GRIPPER, closed)
        self.wait(0.11)
