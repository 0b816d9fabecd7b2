"""The exceptions and the warning that this package raises on purpose."""


class MjxInsertError(Exception):
    """Base class of the package's exceptions, whose messages name the cause and the fix."""


class InputError(MjxInsertError, ValueError):
    """An argument or a file cannot be used."""


class CellError(InputError):
    """A cell file is unreadable, or describes a job that the arm cannot do."""


class RunError(InputError):
    """A run folder is missing, damaged, in use or in the way."""


class EngineError(InputError):
    """The fused engine cannot run this model or function, or cannot be built on this machine."""


class ModelError(InputError, NotImplementedError):
    """A MuJoCo model has a feature that would not be simulated as it is in C MuJoCo."""


class RobotError(InputError):
    """A robot or its camera cannot be reached, or is not set up as the cell requires."""


class StopError(MjxInsertError, RuntimeError):
    """The arm had to stop.

    Args:
        cause: the kind of stop, as one of the causes that docs/running.md lists.
        reason: a sentence that says what happened, without its full stop.
    """

    def __init__(self, cause: str, reason: str) -> None:
        super().__init__(cause, reason)
        self.cause = cause
        """The kind of stop, as one word, such as "interrupt"."""
        self._reason = reason

    def __str__(self) -> str:
        return f"{self._reason}."


class GradientError(MjxInsertError, NotImplementedError):
    """A gradient was requested through a part of the physics that is not differentiable."""


class TrainingError(MjxInsertError, RuntimeError):
    """Training cannot go on, as after many non-finite updates or the loss of another process."""


class DifferenceWarning(UserWarning):
    """A model that is run with `engine="mjx"` is simulated differently from C MuJoCo."""
