"""A log whose torques cannot be those of the given arm is refused before training."""

import dataclasses

import mujoco
import numpy as np
import pytest

from mjx_insert import InputError, actuator
from mjx_insert.actuator.logs.log import Log
from mjx_insert.actuator.preparation import prepare_logs
from mjx_insert.actuator.robots import robot_xml
from mjx_insert.actuator.training import folder as fit_folder
from tests.actuator.logs.support import SAVED, needs_logs
from tests.support import FIXTURES, SHARED

pytestmark = pytest.mark.slow


class AcceptedError(Exception):
    """The logs were accepted, and training would now begin."""


@pytest.fixture
def fit(tmp_path, monkeypatch):
    """Return a function that gives the model with which a fit would begin."""

    def stop(initial, *_):
        raise AcceptedError(initial.model)

    def fit(logs, robot, **options):
        with pytest.raises(AcceptedError) as stopped:
            actuator.fit(logs, robot, tmp_path / "out", **options)
        return stopped.value.args[0]

    monkeypatch.setattr(fit_folder, "train_model", stop)
    monkeypatch.setattr(fit_folder, "make_replay", lambda *_: None)
    return fit


def driven(robot):
    """Return a log of an arm with friction and rotors, from C MuJoCo's inverse dynamics."""
    model = mujoco.MjModel.from_xml_string(robot_xml(robot, []))
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONSTRAINT
    data = mujoco.MjData(model)
    time = np.arange(800) * 0.01
    rates = np.linspace(1, 2, 6)
    wave = 0.5 * np.sin(np.outer(time, rates))
    qpos = wave + np.radians([0, -50, 60, -90, -90, 0])
    qvel = 0.5 * rates * np.cos(np.outer(time, rates))
    torques = []
    for data.qpos, data.qvel, data.qacc in zip(qpos, qvel, -(rates**2) * wave, strict=True):
        mujoco.mj_inverse(model, data)
        torques.append(data.qfrc_inverse + 2 * np.sign(data.qvel) + 3 * data.qvel)
    return Log(
        f"{robot}.csv", time, {"position": qpos, "velocity": qvel, "effort": np.array(torques)}
    )


def rescaled(log, factor, **changes):
    channels = log.channels | {"effort": factor * log.channels["effort"]}
    return dataclasses.replace(log, channels=channels, **changes)


@pytest.mark.parametrize(
    ("recorded", "given", "factor", "unit", "arm"),
    [
        ("ur3", "ur10e", 1, "Nm", "lighter"),
        ("ur3e", "ur5e", -1, "Nm", "lighter"),
        ("ur10e", "ur3", 1, "Nm", "heavier"),
        ("ur5e", "ur5e", 1000, "Nm", "heavier"),
        ("ur3e", "ur10e", 1 / 11, "A", "lighter"),
    ],
)
def test_a_fit_refuses_the_log_of_another_arm(tmp_path, recorded, given, factor, unit, arm):
    log = rescaled(driven(recorded), factor, effort_unit=unit)
    with pytest.raises(InputError, match=rf"{recorded}\.csv: on joint 1, .* a {arm} arm"):
        actuator.fit(log, given, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_model_takes_its_own_arms_log_and_refuses_that_of_another(fit, tmp_path):
    model = fit(rescaled(driven("ur5e"), 0.7), "ur5e")
    assert prepare_logs(model, [driven("ur5")]).parts
    with pytest.raises(InputError, match=r"ur3\.csv: .* a lighter arm"):
        actuator.evaluate(model, driven("ur3"))
    with pytest.raises(InputError, match=r"ur3\.csv: .* a lighter arm"):
        actuator.adapt(model, driven("ur3"), tmp_path / "new")


def test_a_short_log_gets_no_tool_that_its_torques_could_not_carry(fit):
    model = fit(SAVED / "misread" / "clean.csv", "ur5e", step_ms=1)
    assert model.robot == robot_xml("ur5e", [])


@pytest.mark.parametrize("robot", ["ur5e", FIXTURES / "release_8a7ea2c/begun/defaults.toml"])
def test_a_fit_of_joint_targets_has_the_makers_rotors(fit, robot):
    log = driven("ur5e")
    position, velocity, _ = log.channels.values()
    channels = {"position": position, "velocity": velocity, "goal": position + 0.03 * velocity}
    model = fit(dataclasses.replace(log, channels=channels), robot)
    np.testing.assert_allclose(model.motor.drive.armature, [1.88] * 3 + [0.21] * 3)


@needs_logs
@pytest.mark.parametrize("name", ["id1", "id2", "2019-11-27-11-55-35"])
def test_a_real_ur3_is_no_ur10e(tmp_path, name):
    with pytest.raises(InputError, match="a lighter arm"):
        actuator.fit(SHARED / "logs" / "ur3_aspectum" / f"{name}.csv", "ur10e", tmp_path / "out")
