"""The delay and the lag of commands, against SciPy's simulation of linear systems."""

import numpy as np
import pytest
from scipy.signal import lsim

from mjx_insert.actuator.model.network import FRAMES
from mjx_insert.actuator.model.servo import (
    CommandTiming,
    FilteredCommand,
    filter_joint_target,
    filter_torque_command,
)

STEP = 0.01
STEPS = 30
SUBSTEPS = 200


@pytest.mark.parametrize("seed", range(3))
def test_the_filters_on_commands_are_scipys(seed):
    random = np.random.default_rng(seed)
    delay = STEP * random.integers(4)
    lag = random.uniform(0.005, 0.06)
    timing = CommandTiming(np.array([delay]), np.array([lag]))
    commands = np.r_[np.zeros(FRAMES), random.normal(size=STEPS)]
    torque = target = FilteredCommand(np.zeros(1), np.zeros(1))
    means = []
    positions = []
    for last in range(FRAMES, len(commands)):
        recent = commands[last + 1 - FRAMES : last + 1, None]
        mean, torque = filter_torque_command(timing, STEP, recent, torque)
        target = filter_joint_target(timing, STEP, recent, target)
        means.append(mean[0])
        positions.append(target.position[0])

    time = np.arange(STEPS * SUBSTEPS + 1) * STEP / SUBSTEPS
    held = np.r_[np.zeros(round(delay / STEP * SUBSTEPS)), commands[FRAMES:].repeat(SUBSTEPS), 0]
    _, lagged, _ = lsim((1, [lag, 1]), held[: len(time)], time, interp=False)
    np.testing.assert_allclose(means, lagged[:-1].reshape(STEPS, -1).mean(1), atol=0.01)
    ramped = np.interp(time - delay, STEP * np.arange(STEPS + 1), commands[FRAMES - 1 :])
    _, followed, _ = lsim((1, [lag**2 / 4, lag, 1]), ramped, time)
    np.testing.assert_allclose(positions, followed[SUBSTEPS::SUBSTEPS], atol=1e-3)
