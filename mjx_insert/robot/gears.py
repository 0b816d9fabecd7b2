"""Joint flexibility: gears that twist, as a spring between each rotor and its link."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import mujoco
import numpy as np
from jaxtyping import Float, Int

from mjx_insert.geometry.kinematics import Joints

if TYPE_CHECKING:
    import jax

DAMPING_TIME = 0.002
"""Ratio of a gear's damping to its stiffness, in seconds."""


@dataclass(frozen=True, eq=False)
class Gears:
    """The stiffness of an arm's gears, and the maps between joints and a model's coordinates.

    In a model, a flexible gear is a second hinge on its joint's axis, after the motor's hinge. The
    model's first `dofs` coordinates are the motors' angles and these twists.
    """

    stiffness: Float[np.ndarray, " joints"]
    """Torsional stiffness of each gear, in N m/rad. Zero stands for a rigid gear."""

    @cached_property
    def flexible(self) -> Int[np.ndarray, " gears"]:
        """Indices of the joints whose gears twist."""
        return np.flatnonzero(self.stiffness)

    @cached_property
    def dofs(self) -> int:
        """Number of hinges in the arm's model: one for each motor and each flexible gear."""
        return len(self.stiffness) + len(self.flexible)

    @cached_property
    def motors(self) -> Float[np.ndarray, "joints dofs"]:
        """Selection matrix with a row for each joint, which is 1 at its motor's hinge."""
        earlier_twists = np.r_[0, np.cumsum(self.stiffness[:-1] > 0)]
        return np.eye(self.dofs)[np.arange(len(self.stiffness)) + earlier_twists]

    @cached_property
    def twists(self) -> Float[np.ndarray, "joints dofs"]:
        """Selection matrix with a row for each joint, which is 1 at its gear's hinge, if any."""
        return np.roll(self.motors, 1, axis=1) * (self.stiffness > 0)[:, None]

    def at_links[A: (np.ndarray, jax.Array)](
        self, values: Float[A, "*batch dofs"]
    ) -> Float[A, "*batch joints"]:
        """Return each link's angle or speed: the sum of its motor's and its gear's `values`."""
        if not len(self.flexible):
            return values
        return values @ (self.motors + self.twists).T

    def at_motors(self, values: Joints) -> Joints:
        """Return per-joint `values` as a vector over the model's hinges, with zeros at gears."""
        if not len(self.flexible):
            return values
        return values @ self.motors


def add_gears(spec: mujoco.MjSpec, gears: Gears) -> list[mujoco.MjsJoint]:
    """Add a sprung hinge to the spec for each flexible gear, and return the new hinges.

    Friction, limits and rotor inertia stay with the motors' hinges.
    """
    joints = list(spec.joints)
    twists = []
    for index in gears.flexible:
        joint = joints[index]
        twist = joint.parent.add_joint(name=f"{joint.name}_gear", pos=joint.pos, axis=joint.axis)
        twist.stiffness[0] = gears.stiffness[index]
        twist.damping[0] = DAMPING_TIME * gears.stiffness[index]
        twists.append(twist)
    return twists
