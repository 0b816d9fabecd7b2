"""The requirements that the driver and the simulator share: the extra `ur`, and a suitable cell."""

import importlib
import math
from types import ModuleType

from mjx_insert.cell.workcell import Workcell
from mjx_insert.errors import CellError, InputError
from mjx_insert.ur import protocol


def import_extra(module: str) -> ModuleType:
    """Import a module of the extra `ur`. Raise `InputError` if the extra is not installed."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(f'{error}. Install the extra: pip install "mjx-insert[ur]"') from None


def check_joints(workcell: Workcell) -> None:
    """Raise `CellError` for an arm that cannot be a Universal Robot."""
    if len(workcell.home) != protocol.JOINTS:
        raise CellError(f"A Universal Robot has 6 joints. The cell's arm has {len(workcell.home)}.")


def ticks_in_step(workcell: Workcell, tick: float) -> int:
    """Return the number of the robot's ticks, of `tick` seconds each, in one control step.

    Raises:
        CellError: If the control step is not a whole number of ticks.
    """
    ticks = max(round(workcell.control_step / tick), 1)
    if not math.isclose(ticks * tick, workcell.control_step):
        raise CellError(
            f"motion.step_ms = {1000 * workcell.control_step:g} is no multiple of the robot's tick "
            f"of {1000 * tick:g} ms. Set it to {1000 * ticks * tick:g}, and train again."
        )
    return ticks
