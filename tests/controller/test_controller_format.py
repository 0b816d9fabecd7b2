"""Files of `controller.npz` format 2 keep their meaning. Never write the fixtures again."""

import numpy as np
import pytest

from mjx_insert import RunError
from mjx_insert.controller.loading import read_controller, save_controller
from mjx_insert.storage import archives
from tests.support import FIXTURES

FOLDER = FIXTURES / "controller_format_2"
KINDS = ["position", "torque"]


def arrays(file):
    with np.load(file) as stored:
        return dict(stored)


@pytest.mark.parametrize("kind", KINDS)
def test_a_stored_controller_gives_the_same_commands_and_is_written_as_it_was(kind, tmp_path):
    controller = read_controller(FOLDER / f"{kind}.npz")
    assert controller.interface == kind
    for row in arrays(FOLDER / "calls.npz")[kind]:
        *state, (time, yaw), command, (status,) = np.split(row, [6, 12, 15, 18, 20, 26])
        np.testing.assert_allclose(controller(*state, time, yaw), command, rtol=0, atol=1e-7)
        assert controller.status == status
    save_controller(controller, tmp_path / "again.npz")
    np.testing.assert_equal(arrays(tmp_path / "again.npz"), arrays(FOLDER / f"{kind}.npz"))


def test_the_fixtures_hold_every_part():
    keys = {key for kind in KINDS for key in arrays(FOLDER / f"{kind}.npz")}
    for part in ("MEMORY", "GRAVITY", "TRACKER", "YAW", "SERVO", "CYCLE", "ENVELOPE"):
        assert keys >= set(getattr(archives, f"{part}_KEYS"))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "lost", ["tracker", "yaw", "cycle", "return", "return_bias_1", "yaw_period", "envelope_yaw"]
)
def test_a_controller_that_has_lost_a_part_is_refused(kind, lost, tmp_path):
    kept = {k: v for k, v in arrays(FOLDER / f"{kind}.npz").items() if not k.startswith(lost)}
    np.savez(file := tmp_path / "controller.npz", **kept)
    with pytest.raises(RunError, match="damaged"):
        read_controller(file)
