"""Remembers, for the next run on a robot, how far its belt has carried filled sockets back."""

import contextlib
import hashlib
import logging
from pathlib import Path

from mjx_insert.errors import RunError
from mjx_insert.storage.files import cache_folder, write_file

_logger = logging.getLogger(__name__)


def read_reversal(robot: str) -> float:
    """Return how far upstream of the pick-up zone the last run left a filled socket, in metres."""
    with contextlib.suppress(OSError, ValueError):
        return max(0.0, float(_file(robot).read_text()))
    return 0.0


def write_reversal(robot: str, distance: float) -> None:
    """Keep that distance for the next run, or forget it if it is not positive."""
    file = _file(robot)
    if distance <= 0:
        with contextlib.suppress(OSError):
            file.unlink()
        return
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        write_file(file, f"{distance:.4f}\n")
        remedy = "The next run from this computer skips them"
    except (OSError, RunError):
        remedy = "Take them off before the next run"
    _logger.warning(
        "The belt ran backwards, and filled sockets may stand up to %.0f mm upstream of the "
        "pick-up zone. %s.",
        1000 * distance,
        remedy,
    )


def _file(robot: str) -> Path:
    return cache_folder() / "reversals-1" / hashlib.sha256(robot.encode()).hexdigest()
