"""Gears that twist: a spring between each rotor and its link."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import mujoco
import numpy as np
from jaxtyping import Float, Int

DAMPING_TIME = 0.002  # s: a gear's damping is this times its stiffness


@dataclass(frozen=True, eq=False)
class Gears:
    """In a model, a gear that twists is a second hinge on its joint's axis, after the motor's.

    The model's first `dofs` coordinates are the motors' angles and these twists.
    """

    stiffness: Float[np.ndarray, " joints"]
    """In N m/rad. Zero is rigid."""

    @cached_property
    def flexible(self) -> Int[np.ndarray, " gears"]:
        """The joints whose gears twist."""
        return np.flatnonzero(self.stiffness)

    @cached_property
    def dofs(self) -> int:
        """How many hinges the arm has."""
        return len(self.stiffness) + len(self.flexible)

    @cached_property
    def motors(self) -> Float[np.ndarray, "joints dofs"]:
        """A row for each joint, with a one at its motor's hinge."""
        before = np.r_[0, np.cumsum(self.stiffness[:-1] > 0)]
        return np.eye(self.dofs)[np.arange(len(self.stiffness)) + before]

    @cached_property
    def twists(self) -> Float[np.ndarray, "joints dofs"]:
        """The same for its gear's hinge. The row of a rigid joint is zero."""
        return np.roll(self.motors, 1, axis=1) * (self.stiffness > 0)[:, None]

    def at_links(self, values: Float[Any, "*batch dofs"]) -> Float[Any, "*batch joints"]:
        """The links' angles or speeds, from those of the hinges."""
        return values @ (self.motors + self.twists).T if len(self.flexible) else values

    def at_motors(self, values: Float[Any, "*batch joints"]) -> Float[Any, "*batch dofs"]:
        """Values for the motors' hinges, with zeros for the twists."""
        return values @ self.motors if len(self.flexible) else values


def add_gears(spec: mujoco.MjSpec, gears: Gears) -> list[mujoco.MjsJoint]:
    """Adds the hinges, and returns them. Friction, limits and the rotors stay with the motors."""
    joints, twists = list(spec.joints), []
    for index in gears.flexible:
        joint, stiffness = joints[index], gears.stiffness[index]
        twist = joint.parent.add_joint(name=f"{joint.name}_gear", pos=joint.pos, axis=joint.axis)
        twist.stiffness[0], twist.damping[0] = stiffness, DAMPING_TIME * stiffness
        twists.append(twist)
    return twists
