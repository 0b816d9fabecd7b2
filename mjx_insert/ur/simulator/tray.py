"""The simulated tray: the bottles in its slots, and what the gripper's jaws find there."""

import enum
import itertools
import math

import numpy as np

from mjx_insert.cell.episodes import pick_yaw
from mjx_insert.cell.lane import jaw_size, tool_discs
from mjx_insert.cell.scene.tray import slot_index
from mjx_insert.cell.tray import tray_bounds
from mjx_insert.cell.workcell import Workcell
from mjx_insert.geometry.distances import box_distance
from mjx_insert.geometry.kinematics import unwrap_angle
from mjx_insert.insertion.evaluation.metrics import GRIP_ERROR_MM, GRIP_YAW_DEG
from mjx_insert.insertion.quote.line import empty_slots
from mjx_insert.ur.simulator.arm import SimulatedArm
from mjx_insert.ur.tool import Point

_APPROACH = 0.03  # m above a slot's entrance, from which it becomes the tool's own
_PARKED_SPEED = 0.01  # m/s, up to which a tool above the tray is no danger to a person under it


class Grip(enum.IntEnum):
    """What the closing jaws find, from the best to the worst."""

    NOTHING = 0
    """No bottle is between the jaws."""
    GOOD = 1
    """A bottle is between the jaws, within the limits by which `evaluate` scores a grip."""
    CROOKED = 2
    """A bottle is between the jaws, but off their centre, their height or their yaw."""


class SimulatedTray:
    """A tray or a nest. Each bottle stands in its slot until it is gripped.

    The tool's own slot is the one that it has entered on its axis. The jaws pass around that slot's
    bottle and its pocket is hollow. All else is solid, so a tool that enters off centre collides.
    """

    def __init__(self, workcell: Workcell, arm: SimulatedArm, seed: int) -> None:
        assert workcell.tray
        assert workcell.cycle
        self._workcell = workcell
        self._arm = arm
        self._tray = workcell.tray
        self._cycle = workcell.cycle
        self._empties = empty_slots(workcell, seed)
        self.slots = workcell.tray.slots
        """The nominal base of the bottle in each slot, in metres in the cell frame."""
        self.filled = np.zeros(len(self.slots), bool)
        """Whether a bottle stands in each slot. Change it with `fill`."""
        self.slot: int | None = None
        """The tool's own slot, or None."""
        self.is_lifted = False
        """Whether the last bottle taken has left its pocket, and nothing has been put in since."""
        self._is_taken = False
        self._level = float(self.slots[0, 2])
        self._reach = jaw_size(workcell).radius + workcell.bottle.radius
        self._plate = tray_bounds(workcell)[:, :2]
        self._discs = tool_discs(workcell)
        self.renew()

    def fill(self, filled: np.ndarray) -> None:
        """Put a bottle into each slot that is true in `filled`, and empty the others."""
        self.filled = np.array(filled, bool)
        self.is_lifted = False
        self._is_taken = False
        self._arm.set_tray(self.filled, self.slot)

    def renew(self) -> None:
        """Replace the tray with a new one, in which some slots may be empty."""
        self.fill(~np.array(list(itertools.islice(self._empties, len(self.slots)))))

    def nearest(self, point: Point) -> Point:
        """Return the slot that is nearest to a point, in metres."""
        return self.slots[slot_index(self._workcell, point)]

    def follow_tool(self) -> None:
        """Update the tool's own slot. Call it before each tick."""
        arm = self._arm
        height = arm.tip[2] - self._level
        self.is_lifted |= bool(self._is_taken and height >= self._tray.depth)
        entrance = self._tray.depth if arm.holds_bottle else self._cycle.retreat
        play = max(self._cycle.jaw_clearance, self._tray.clearance * arm.holds_bottle)
        # A tool that strays within its slot keeps it, and `SafetyMetrics` records by how much.
        reach = self._reach if height < entrance else play
        if self.slot is not None and self._stray(self.slot) <= reach:
            return
        slot = None
        if height < entrance + _APPROACH and self._distance_to_plate() < 0:
            nearest = slot_index(self._workcell, arm.tip)
            slot = nearest if self._stray(nearest) <= play else None
        if slot != self.slot:
            self.slot = slot
            arm.set_tray(self.filled, slot)

    @property
    def jaw_offset(self) -> Point | None:
        """The vector from the base of the bottle between the jaws to the tip in m, or None."""
        if self.slot is None or not self.filled[self.slot]:
            return None
        offset = self._arm.tip - self.slots[self.slot]
        return offset if offset[2] < self._cycle.retreat else None

    def grip(self) -> Grip:
        """Return what the jaws would find if they closed now."""
        offset = self.jaw_offset
        if offset is None:
            return Grip.NOTHING
        workcell = self._workcell
        yaw = pick_yaw(workcell)
        turn = unwrap_angle(np.float64(self._arm.yaw - yaw), 0.0, workcell.socket.yaw_period)
        is_centred = 1000 * np.linalg.norm(offset) <= GRIP_ERROR_MM
        is_aligned = abs(math.degrees(turn)) <= GRIP_YAW_DEG
        return Grip.GOOD if is_centred and is_aligned else Grip.CROOKED

    def take(self) -> None:
        """Move the bottle between the jaws from its slot into the gripper.

        The jaws centre a bottle, but they hold it as much too low as the tool stood too high.
        """
        offset = self.jaw_offset
        assert offset is not None
        self._arm.take_bottle(protrusion=float(offset[2]))
        self.fill(self.filled & (np.arange(len(self.slots)) != self.slot))
        self._is_taken = True

    def put_back(self) -> bool:
        """Leave the held bottle in the empty pocket around it. Return False if there is none."""
        slot = self.slot
        if slot is None or self.filled[slot] or self._stray(slot) > self._tray.clearance:
            return False
        if self._arm.tip[2] - self._level >= self._tray.depth:
            return False
        self.fill(self.filled | (np.arange(len(self.slots)) == slot))
        return True

    def is_tool_in_the_way(self) -> bool:
        """Return whether the tool would hinder or endanger a person who changes the tray.

        Over the plate, it must be at rest and leave the room to lift the bottles by a pocket's
        depth. So a home above the tray will do.
        """
        arm = self._arm
        distance = self._distance_to_plate()
        top = self._level + self._workcell.bottle.height + self._tray.depth
        moves = arm.tool_speed > _PARKED_SPEED
        return any(
            distance < disc.radius and (moves or arm.tip[2] + disc.rise < top)
            for name, disc in self._discs.items()
            if arm.holds_bottle or name != "bottle"
        )

    def _distance_to_plate(self) -> float:
        """Return the tip's level distance from the plate in metres, which is negative over it."""
        return float(box_distance(self._arm.tip[:2], *self._plate))

    def _stray(self, slot: int) -> float:
        """Return the tip's level distance from a slot's axis, in metres."""
        x, y, _ = (self._arm.tip - self.slots[slot]).tolist()
        return math.hypot(x, y)
