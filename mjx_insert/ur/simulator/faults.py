"""The faults that the simulator can inject, their sizes, and its kinds of clock."""

from typing import Literal

RobotFault = Literal["stale", "link", "late", "scaling", "protective", "pause", "nan"]
"""A fault of the robot or of the link to it."""
BeltFault = Literal["belt", "belt_stop", "belt_reverse", "belt_brake", "jam"]
"""A fault of the belt's drive."""
SensorFault = Literal["camera", "drift", "phantom", "double", "outlier", "metres"]
"""A fault of the camera or of the encoder."""
TrayFault = Literal["tray_out", "bottle_lost", "grip_stuck"]
"""A fault of the tray or of the grip, in a cell that has a tray."""
Fault = Literal[RobotFault, BeltFault, SensorFault, TrayFault]
"""Any fault that the simulator can inject."""
Clock = Literal["waiting", "paced", "real"]
"""The way in which the simulator's time follows its client and real time."""

STALL = 0.024  # s for which `late` holds the packets back
SCALING = 0.5  # the fraction of the robot's speed that `scaling` leaves
OVERSPEED = 0.15  # m/s that `belt` adds
BRAKE = 1.0  # m/s^2 with which `belt_brake` stops the belt
DRIFT = 0.02  # the fraction of its counts that the encoder loses in `drift`
DOUBLE = 0.005  # m between the two matches of a socket in `double`
OUTLIER = 0.02  # m by which one image is off in `outlier`
