"""Stored controllers keep their meaning, and damaged ones are refused. Never rewrite a fixture."""

import dataclasses
import json

import numpy as np
import pytest

from mjx_insert import RunError, Status, load_controller
from mjx_insert.controller.loading import read_controller, save_controller
from mjx_insert.insertion.evaluation.verdicts import judge, read_run
from mjx_insert.storage import archives, runs
from mjx_insert.storage.versions import CONTROLLER_FORMAT
from tests.controller.support import stored_calls
from tests.support import FIXTURES, cli

FOLDER = FIXTURES / "controller_format_2"
FORMAT_3 = FIXTURES / "controller_format_3"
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
    stored = arrays(FOLDER / f"{kind}.npz") | {"format": CONTROLLER_FORMAT}
    np.testing.assert_equal(arrays(tmp_path / "again.npz"), stored)


@pytest.mark.parametrize("kind", ["tray", "belt_stop"])
def test_format_3_gives_the_same_commands_and_is_written_as_it_was(kind, tmp_path):
    file = FORMAT_3 / f"{kind}.npz"
    controller = read_controller(file)
    statuses = set()
    for state, command, status in stored_calls(kind):
        np.testing.assert_allclose(controller(*state), command, rtol=0, atol=1e-7)
        assert controller.status == status
        statuses.add(controller.status)
    assert statuses >= {Status.OK, Status.TARGET_OUTSIDE}
    save_controller(controller, tmp_path / "again.npz")
    np.testing.assert_equal(arrays(tmp_path / "again.npz"), arrays(file))


def test_a_reader_of_format_2_refuses_a_controller_with_a_tray(tmp_path):
    file = tmp_path / "controller.npz"
    save_controller(load_controller("bottling", generated=False), file)
    older = dataclasses.replace(archives.CONTROLLER_ARCHIVE, version=2)
    with pytest.raises(RunError, match="Upgrade"):
        older.unpack(file.read_bytes(), file)


def test_the_fixtures_hold_every_part():
    files = [FORMAT_3 / "tray.npz", *(FOLDER / f"{kind}.npz" for kind in KINDS)]
    keys = {key for file in files for key in arrays(file)}
    parts = ["MEMORY", "GRAVITY", "TRACKER", "YAW", "SERVO", "CYCLE", "PICK", "ENVELOPE"]
    for part in [*parts, "LATENCY", "BELT_RANGE", "TRAY_RANGE"]:
        assert keys >= set(getattr(archives, f"{part}_KEYS"))


@pytest.mark.parametrize(
    "lost",
    [
        *("pick", "pick_due", "servo", "cycle", "tracker", "return", "envelope_tray"),
        *("envelope_tray_slots", "envelope_belt_jump", archives.BELT_RANGE_KEYS),
    ],
)
def test_a_controller_with_a_tray_that_has_lost_a_part_is_refused(lost, tmp_path):
    kept = {k: v for k, v in arrays(FORMAT_3 / "tray.npz").items() if not k.startswith(lost)}
    np.savez(tmp_path / "controller.npz", **kept)
    with pytest.raises(RunError, match="damaged"):
        read_controller(tmp_path / "controller.npz")


@pytest.mark.parametrize(
    ("key", "shape"),
    [
        ("envelope_tray_slots", (3,)),
        ("envelope_tray_slots", (0, 3)),
        ("envelope_tray_slots", (4, 1)),
        ("envelope_tray_start_yaw", (0,)),
        ("pick_due", (3,)),
    ],
)
def test_a_tray_with_an_array_of_another_shape_is_refused(key, shape, tmp_path):
    damaged = arrays(FORMAT_3 / "tray.npz") | {key: np.ones(shape)}
    np.savez(tmp_path / "controller.npz", **damaged)
    with pytest.raises(RunError, match="damaged"):
        read_controller(tmp_path / "controller.npz")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "lost", ["tracker", "yaw", "cycle", "return", "return_bias_1", "yaw_period", "envelope_yaw"]
)
def test_a_controller_that_has_lost_a_part_is_refused(kind, lost, tmp_path):
    kept = {k: v for k, v in arrays(FOLDER / f"{kind}.npz").items() if not k.startswith(lost)}
    file = tmp_path / "controller.npz"
    np.savez(file, **kept)
    with pytest.raises(RunError, match="damaged"):
        read_controller(file)


def rewrite(folder, **changes):
    with np.load(folder / runs.CONTROLLER) as stored:
        arrays = dict(stored) | changes
    np.savez(folder / runs.CONTROLLER, **arrays)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda run: (run / runs.CONTROLLER).write_bytes(b"PK"), "damaged"),
        (lambda run: (run / runs.CONTROLLER).unlink(), "--resume"),
        (lambda run: (run / "run.json").write_text("[]"), "damaged"),
        (lambda run: (run / "run.json").unlink(), "not a run folder"),
        (lambda run: (run / "run.json").write_text(json.dumps({"format": 99})), "Upgrade"),
        (lambda run: rewrite(run, format=99), "Upgrade"),
        (lambda run: rewrite(run, bias_0=np.full(64, np.nan)), "damaged"),
        (lambda run: rewrite(run, bias_0=np.zeros(3)), "damaged"),
        (lambda run: rewrite(run, bias_0=np.zeros(64, object)), "damaged"),  # needs a pickle
    ],
)
def test_a_broken_run_is_refused(run_copy, damage, message):
    damage(run_copy)
    with pytest.raises(RunError, match=message):
        load_controller(run_copy)


@pytest.mark.slow
def test_a_run_that_failed_says_so_wherever_it_is_used(run_copy, tmp_path):
    score = judge(read_run(run_copy))
    score.model_copy(update={"failures": ["the arm struck itself"]}).write(run_copy)
    with pytest.warns(UserWarning, match="FAILED.*struck itself"):
        load_controller(run_copy)
    result = cli("export", run_copy, "--out", tmp_path / "out")
    assert result.returncode == 1
    assert "struck itself" in result.stdout
