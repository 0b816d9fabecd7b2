"""An arm and what it carries, in SI units."""

from typing import NamedTuple

from mjx_insert.storage.sources import Bundle

BUILT_IN_ROBOTS = ("ur3", "ur3e", "ur5", "ur5e", "ur10e")
BUILT_IN_ARMATURE = 0.1  # kg m^2


class Robot(NamedTuple):
    """Which arm it is, and the figures that replace those of its file."""

    model: str | Bundle
    """The name of a built-in arm, or a user's MJCF."""
    calibration: str | Bundle | None = None
    flange: str | None = None
    """The site that holds the tool."""
    armature: float | None = None
    speed_limit: tuple[float, ...] | None = None
    """One for each joint, or one for all. So is the next."""
    torque_limit: tuple[float, ...] | None = None

    @property
    def label(self) -> str:
        """What to call the arm in a message."""
        return self.model if self.model in BUILT_IN_ROBOTS else "arm"


class Gripper(NamedTuple):
    """Lengths are along the flange's axis, from the flange."""

    mass: float
    center_of_mass: float
    length: float
    """To the bottle's base."""


class Bottle(NamedTuple):
    """A solid cylinder on the flange's axis."""

    mass: float
    radius: float
    height: float
