from .commissioning import commission as commission
from .driver import Outcome as Outcome
from .driver import run as run
from .installation import Installation as Installation
from .simulated.simulator import Simulator as Simulator
from .tracker import Reading as Reading
from .tracker import Seat as Seat
from .tracker import Tracker as Tracker
