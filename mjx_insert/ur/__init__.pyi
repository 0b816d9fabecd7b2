from .commissioning.procedure import commission as commission
from .driver.run import Outcome as Outcome
from .driver.run import run as run
from .installation import Installation as Installation
from .simulator.server import Simulator as Simulator
from .tracking.interface import Reading as Reading
from .tracking.interface import Seat as Seat
from .tracking.interface import Tracker as Tracker
