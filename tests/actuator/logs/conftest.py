"""The fixtures that the tests of the readers share."""

import mujoco
import pytest

from mjx_insert import actuator
from mjx_insert.actuator.robots import robot_xml


@pytest.fixture
def read(tmp_path):
    """Return a function that saves a log and its column map, and reads them."""

    def read(text, columns=None):
        (tmp_path / "log.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        (tmp_path / "map.toml").write_text(columns or "")
        return actuator.read_log(tmp_path / "log.csv", columns and tmp_path / "map.toml")

    return read


@pytest.fixture(scope="module")
def ur3():
    return mujoco.MjModel.from_xml_string(robot_xml("ur3", []))
