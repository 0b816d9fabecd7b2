"""Which socket the arm serves next, and which it has let go by."""

import logging
from collections.abc import Hashable, Mapping

import numpy as np

from mjx_insert.errors import StopError
from mjx_insert.ur.stream import State
from mjx_insert.ur.tracker import Reading, Seat, Tracker
from mjx_insert.ur.zone import Zone

_logger = logging.getLogger(__name__)


class Picker:
    """Each socket is served once, or skipped once."""

    def __init__(self, tracker: Tracker, zone: Zone) -> None:
        self._tracker, self._zone = tracker, zone
        self._seats: Mapping[Hashable, Seat] = {}
        self._done: set[Hashable] = set()
        self._following: Hashable | None = None
        self.skipped = 0

    def update(self, state: State, age: float) -> None:
        """Asks the tracker, and counts the sockets that have gone too far."""
        self._seats = self._tracker.update(Reading(state.time, state.encoder, self._following, age))
        self._done &= self._seats.keys()
        for name, seat in self._seats.items():
            if name not in self._done and self._zone.beyond(np.asarray(seat.position)) > 0:
                self._done.add(name)
                self.skipped += 1
                _logger.info("Skipped a socket that has passed the pick-up zone.")

    def pick(self) -> bool:
        """Follows the socket in the zone that is farthest downstream, if there is one."""
        waiting = {
            name: np.asarray(seat.position)
            for name, seat in self._seats.items()
            if name not in self._done
        }
        places = {
            name: self._zone.along(at) for name, at in waiting.items() if self._zone.admits(at)
        }
        if places:
            self._following = max(places, key=places.__getitem__)
            self._done.add(self._following)
        return bool(places)

    def release(self) -> None:
        """Ends the following."""
        self._following = None

    @property
    def seat(self) -> Seat:
        """Of the socket that is followed."""
        if self._following not in self._seats:
            raise StopError("camera", "the tracker lost the socket that the arm was serving")
        return self._seats[self._following]
