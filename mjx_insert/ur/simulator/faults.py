"""What the simulator can make go wrong, and how its clock can run."""

from typing import Literal

RobotFault = Literal["stale", "link", "late", "scaling", "protective", "pause", "nan"]
BeltFault = Literal["belt", "belt_stop", "belt_reverse", "belt_brake", "jam"]
SensorFault = Literal["camera", "drift", "phantom", "double", "outlier", "metres"]
Fault = Literal[RobotFault, BeltFault, SensorFault]
Clock = Literal["waiting", "paced", "real"]

STALL = 0.024  # s for which `late` holds the packets back
SCALING = 0.5  # of the robot's speed, that `scaling` leaves
SURGE = 0.15  # m/s that `belt` adds
BRAKE = 1.0  # m/s^2 with which `belt_brake` stops the belt
DRIFT = 0.02  # of its counts, that the encoder loses in `drift`
DOUBLE = 0.005  # m between the two matches of a socket in `double`
OUTLIER = 0.02  # m by which one picture is off in `outlier`
