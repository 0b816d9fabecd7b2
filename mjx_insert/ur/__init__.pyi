from .commissioning.procedure import commission as commission
from .driver.running import Outcome as Outcome
from .driver.running import run as run
from .installation import Installation as Installation
from .simulator.simulator import Simulator as Simulator
from .tracking.feed import Reading as Reading
from .tracking.tracker import Seat as Seat
from .tracking.tracker import Tracker as Tracker
