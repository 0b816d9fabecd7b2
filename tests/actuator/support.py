"""The stored models, and the helpers that the tests of the actuators share."""

from actuators import geared, recordings

from mjx_insert.actuator.preparation import prepare_logs
from tests.support import FIXTURES

FORMAT_1 = FIXTURES / "actuator_format_1"
FORMAT_2 = FIXTURES / "actuator_format_2"
GEARED_MODEL = FORMAT_2 / "ur10e.npz"
GEARED_FRAMES = 1000


def geared_log(channels):
    """Return channels of the geared UR10e as a log."""
    return recordings.as_log("log", geared.STEP, channels, effort_unit="A")


def prepare_geared(model, channels, options=None):
    """Return the labelled segments of one log of the geared UR10e."""
    return prepare_logs(model, [geared_log(channels)], options)
