"""What the simulator can make go wrong, and how its clock can run."""

from typing import Literal

Fault = Literal["belt", "stale", "link", "late", "scaling", "protective", "pause", "nan", "camera"]
Clock = Literal["waiting", "paced", "real"]

STALL = 0.024  # s for which `late` holds the packets back
SURGE = 0.15  # m/s that `belt` adds
