"""The fixtures that the tests of the actuators share."""

import mujoco
import numpy as np
import pytest
from actuators import geared, recordings
from actuators.servos import RIGS, STEP

from mjx_insert import actuator
from mjx_insert.actuator.robots import robot_xml
from tests.actuator.support import GEARED_FRAMES, GEARED_MODEL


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


@pytest.fixture(scope="session")
def five_joint_logs():
    channels = recordings.record(RIGS["five"], 3, np.random.default_rng(3))
    return [
        recordings.as_log(f"log {i}", STEP, {name: values[i] for name, values in channels.items()})
        for i in range(3)
    ]


@pytest.fixture(scope="session")
def geared_model():
    """Return a model of the geared UR10e that was fitted on free motion, with no payload."""
    return actuator.load_model(GEARED_MODEL)


@pytest.fixture(scope="session")
def pushed():
    """Return the channels of the geared UR10e while it gets three pushes of a second."""
    time = geared.STEP * np.arange(GEARED_FRAMES)[:, None]
    force = 0.0
    for middle, push in (2, [40, 0, 10]), (4.2, [-10, 50, 0]), (6.4, [0, -20, -45]):
        force += np.cos(np.pi * np.clip((time - middle) / 1.2, -0.5, 0.5)).round(9) ** 2 * push
    return geared.record(GEARED_FRAMES, 40, force=force) | {"force": force}


@pytest.fixture(scope="session")
def loaded():
    """Return the channels of three logs of the geared UR10e with a payload of 6 kg.

    False contacts come in bursts, as the arm breaks away, so their rate takes several logs.
    """
    free = {"force": np.zeros((GEARED_FRAMES, 3))}
    return [geared.record(GEARED_FRAMES, seed, payload=6.0) | free for seed in (41, 42, 43)]
