"""The requests to stop a run, and the reset with which a person lets it go on."""

import contextlib
import math
import threading
from collections.abc import Callable, Iterator

from mjx_insert.errors import StopError
from mjx_insert.ur.driver import checks
from mjx_insert.ur.driver.loop import LINK_FAILURES
from mjx_insert.ur.stream import CONNECT_TIME, RobotState, StateStream

DEBOUNCE_TIME = 0.02  # s for which an input must keep a level before that level counts
FINAL_CAUSES = "interrupt", "record", *LINK_FAILURES
"""The causes of a stop that no reset can clear."""


class StopRequests:
    """The requests to stop that have nothing to do with the motion, such as Ctrl-C."""

    def __init__(self, interrupt: threading.Event, abort: threading.Event) -> None:
        self._interrupt = interrupt
        self._abort = abort
        self._pending: dict[str, StopError] = {}
        self._finishing = False

    @property
    def is_pending(self) -> bool:
        """Whether the run is to end once the motion that is under way has finished."""
        return bool(self._pending) or self._interrupt.is_set()

    @property
    def is_final(self) -> bool:
        """Whether a request is pending that no reset can clear."""
        is_told = self._interrupt.is_set() or self._abort.is_set()
        return is_told or any(cause in FINAL_CAUSES for cause in self._pending)

    def finish_and_stop(self, stop: StopError) -> None:
        """Have the run end with this error once no cycle is under way. The first error wins."""
        self._pending.setdefault(stop.cause, stop)

    def lets_finish(self, stop: StopError) -> bool:
        """Return whether a stop is one that `check` raised, and that lets a motion finish."""
        is_requested = stop.cause == "interrupt" or stop in self._pending.values()
        return is_requested and not self._abort.is_set()

    def check(self) -> None:
        """Raise `StopError` if a stop is requested. While `finishing`, only an abort counts."""
        checks.check_interrupt(self._abort)
        if not self._finishing:
            checks.check_interrupt(self._interrupt)
            for stop in self._pending.values():
                raise stop

    @contextlib.contextmanager
    def finishing(self) -> Iterator[None]:
        """Defer every request but an abort for the length of the block."""
        was_finishing = self._finishing
        self._finishing = True
        try:
            yield
        finally:
            self._finishing = was_finishing

    def clear(self) -> None:
        """Forget the errors of `finish_and_stop`, after a reset."""
        self._pending.clear()


class DigitalInput:
    """One of the robot's digital inputs, with how long it has kept its level."""

    def __init__(self, pin: int) -> None:
        self.pin = pin
        """The number of the input."""
        self.is_high = False
        """Whether the input was high in the last state."""
        self.has_been_low = False
        """Whether the input has been low since this was last set to False, bounces aside."""
        self._since = math.inf
        self._time = 0.0

    def update(self, state: RobotState) -> None:
        """Read the input from the next state."""
        is_high = bool(state.inputs >> self.pin & 1)
        self._since = min(self._since, state.time) if is_high == self.is_high else state.time
        self._time = state.time
        self.is_high = is_high
        self.has_been_low |= self.stays_low

    @property
    def stays_low(self) -> bool:
        """Whether the input has now been low for longer than a bounce."""
        return not self.is_high and self._time - self._since >= DEBOUNCE_TIME

    def stays_high(self, seconds: float = DEBOUNCE_TIME) -> bool:
        """Return whether the input has now been high for this many seconds."""
        return self.is_high and self._time - self._since >= seconds


class ResetButton:
    """A button that must be pressed and released, so that no broken wire or short resets a stop.

    A press counts only once the robot is out of its safety stop. The driver never unlocks one.
    """

    def __init__(self, pin: int) -> None:
        self._input = DigitalInput(pin)
        self._is_pressed = False

    def is_released(self, state: RobotState) -> bool:
        """Read the next state, and return whether it completes a reset."""
        button = self._input
        button.update(state)
        if checks.safety_problem(state):
            button.has_been_low = False
            self._is_pressed = False
        self._is_pressed |= button.has_been_low and button.stays_high()
        return self._is_pressed and button.stays_low


def wait_for_reset(
    host: str, pin: int, requests: StopRequests, on_state: Callable[[RobotState], object]
) -> bool:
    """Wait for a reset on an input, and send the robot nothing. Return False if the run must end.

    Raises:
        StopError: If the link to the robot fails.
        RobotError: If the robot cannot be reached.
    """
    button = ResetButton(pin)
    with contextlib.closing(StateStream(host, None)) as stream:
        while not requests.is_final:
            state = stream.read(CONNECT_TIME)
            on_state(state)
            if button.is_released(state):
                return True
    return False
