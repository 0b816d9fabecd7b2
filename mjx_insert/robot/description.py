"""The description of an arm, its gripper and its bottle in SI units, and the built-in arms' data.

This module does not import MuJoCo.
"""

import math
from typing import NamedTuple

import numpy as np

from mjx_insert.storage.sources import Bundle

BUILT_IN_ROBOTS = ("ur3", "ur3e", "ur5", "ur5e", "ur10e")
"""Names of the arms that a cell can use without a robot file."""

CB3_ROBOTS = ("ur3", "ur5")
"""Names of the built-in arms that have a CB3 control box."""

CB3_TICK = 0.008
"""The period of a CB3 control box in seconds, of which a control step must be a multiple."""

PACKAGED_ROBOTS = (*BUILT_IN_ROBOTS, "so101")
"""Names of the arms in models/. The SO-101 is for actuator fits only: a cell needs six joints."""

UR_ARMATURE = {
    "ur3e": (0.6, 0.6, 0.21, 0.071, 0.071, 0.071),
    "ur5e": (1.88, 1.88, 1.88, 0.21, 0.21, 0.21),
    "ur10e": (6.0, 6.0, 1.88, 0.6, 0.6, 0.6),
}
"""Reflected rotor inertia of each joint in kg m², as UR's control box uses in `target_moment`."""
# There is no source for the CB3 arms, so each is given the rotors of its successor.
UR_ARMATURE["ur3"] = UR_ARMATURE["ur3e"]
UR_ARMATURE["ur5"] = UR_ARMATURE["ur5e"]

BUILT_IN_ARMATURE = 0.1
"""Initial guess of a rotor's inertia in an actuator fit, in kg m². Real ones are far larger."""

UR_TOOL_SPEED = 1.35
"""A UR's tool speed limit in m/s: the default safety limit of 1.5, less its tolerance of 0.15."""

DEFAULT_POWER_LIMIT = 300.0
"""Safety limit on power with which a Universal Robots arm is sold, in W."""

DEFAULT_MOMENTUM_LIMIT = 25.0
"""Safety limit on momentum with which a Universal Robots arm is sold, in kg m/s."""

MOUNTS = {
    "floor": np.eye(3),
    "pedestal": np.eye(3),
    "wall": np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]]),
    "ceiling": np.diag([1.0, -1, -1]),
}
"""Rotation from the base frame to the cell frame, for each way of mounting the arm.

The cell frame has the base's origin and x axis, and its z axis points up.
"""


class Robot(NamedTuple):
    """The choice of an arm, and the values that override those of its file.

    Each override has one number for each joint, or one for all. None keeps the file's values.
    """

    model: str | Bundle
    """Name of a built-in arm, or a user's MJCF file."""
    calibration: str | Bundle | None = None
    """The arm's factory calibration file, if the cell gives one."""
    flange: str | None = None
    """Name of the site that holds the tool, or None to look for the usual names."""
    armature: tuple[float, ...] | None = None
    """Rotor inertia at each joint, in kg m²."""
    speed_limit: tuple[float, ...] | None = None
    """Speed limit of each joint, in rad/s."""
    torque_limit: tuple[float, ...] | None = None
    """Torque limit of each joint, in N m."""
    viscous_friction: tuple[float, ...] | None = None
    """Viscous friction of each joint, in N m s/rad."""
    mount: str = "floor"
    """The way in which the arm is mounted, as a key of `MOUNTS`."""

    @property
    def label(self) -> str:
        """Name of the arm in a message, such as "ur5e", or "arm" for a user's own."""
        return self.model if self.model in BUILT_IN_ROBOTS else "arm"


class Gripper(NamedTuple):
    """A rigid gripper on the flange's axis."""

    mass: float
    """Mass of the gripper, in kg."""
    center_of_mass: float
    """Distance from the flange to the gripper's centre of mass, in metres."""
    length: float
    """Distance from the flange to the base of the bottle that it holds, in metres."""


class Bottle(NamedTuple):
    """A solid prism on the flange's axis, whose cross-section is a rounded rectangle.

    The outline is the rectangle `core`, offset outwards by the radius `corner`.
    """

    mass: float
    """Mass of the bottle, in kg."""
    radius: float
    """Radius of the smallest circle around the outline, in metres."""
    height: float
    """Height of the bottle, in metres."""
    core: tuple[float, float] = (0.0, 0.0)
    """Half sides of the inner rectangle whose vertices are the centres of the corners' arcs.

    They are in metres, along the flange's x and y axes. Both are zero for a round bottle.
    """

    @property
    def corner(self) -> float:
        """Radius of the outline's corners, in metres."""
        return max(self.radius - math.hypot(*self.core), 0.0)
