"""The handling of Ctrl-C and of the signals that end a process, as requests to stop the arm."""

import contextlib
import signal
import threading
from collections.abc import Iterator

_SIGNAL_NAMES = "SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGTSTP"


@contextlib.contextmanager
def stopping_on_signals(
    interrupt: threading.Event, abort: threading.Event, *, pass_on: bool = True
) -> Iterator[None]:
    """Make the first signal set `interrupt`, and any further signal set `abort`.

    Handlers are installed only in the main thread. With `pass_on`, they replace only the default
    handlers, which would raise in, end or suspend the process, and the first signal is raised again
    once the block has ended.
    """
    received: list[int] = []

    def handle(number: int, _frame: object) -> None:
        received.append(number)
        if interrupt.is_set():
            abort.set()
        else:
            interrupt.set()

    numbers = [getattr(signal, name) for name in _SIGNAL_NAMES if hasattr(signal, name)]
    if threading.current_thread() is not threading.main_thread():
        numbers = []
    defaults = signal.SIG_DFL, signal.default_int_handler
    taken = [number for number in numbers if not pass_on or signal.getsignal(number) in defaults]
    earlier = {number: signal.signal(number, handle) for number in taken}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        if received and pass_on:
            signal.raise_signal(received[0])
