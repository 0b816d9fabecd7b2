"""Whole trainings, also when they are interrupted or change their engine."""

import dataclasses
import json
import re
import signal
import subprocess
import time

import mujoco
import numpy as np
import pytest

from mjx_insert import LossTerm, RunError, load_cell, score_controller, train
from mjx_insert.cell.file.reading import with_training
from mjx_insert.storage import runs
from tests.support import COMMAND, FIXTURES, cli

pytestmark = pytest.mark.slow

TRAIN = ["train", "conveyor", "--seed", "7", "--updates", "300"]
LONGER = ["train", "conveyor", "--engine", "fused", "--updates", "900"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "a run"
    return folder, cli(*TRAIN, "--engine", "mjx", "--out", folder)


def stop_at(update, how, command, folder):
    # A child keeps an ignored SIGINT, as a shell's background jobs have it, but resets a handler.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    arguments = [*COMMAND, *command, "--out", folder, "--resume"]
    process = subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True)
    signal.signal(signal.SIGINT, previous)
    while process.poll() is None and not (
        (folder / runs.CONTROLLER).exists()
        or any(row["update"] >= update for row in runs.read_metrics(folder))
    ):
        time.sleep(0.05)
    process.send_signal(how)
    _, stderr = process.communicate()
    return subprocess.CompletedProcess(arguments, process.returncode, stderr=stderr)


def finish(command, folder):
    """Train to the end, skip the scoring, and return stderr."""
    return stop_at(np.inf, signal.SIGKILL, command, folder).stderr


def test_a_short_training_inserts_the_bottle_in_c_mujoco(trained):
    folder, result = trained
    score = json.loads((folder / "evaluation.json").read_text())
    assert score["error_mm"]["mean"] < 0.1
    assert score["seated"]["count"] == 1000
    assert (score["passed"], score["failures"], result.returncode) == (True, [], 0)
    assert f"{score['error_mm']['mean']:.4f}" in result.stdout
    assert "update 300/300" in result.stderr


def test_the_run_folder_is_whole(trained, cell, cache):
    folder, _ = trained
    stored = load_cell(folder / runs.CELL)
    assert stored.model_dump() == with_training(cell, seed=7, updates=300).model_dump()
    assert mujoco.MjModel.from_xml_path(str(folder / runs.SCENE)).nu == 6
    assert (folder / runs.CHECKPOINTS / "300").is_dir()
    assert runs.read_metrics(folder)[-1]["terms"].keys() == cell.loss_weights.keys()
    assert any((cache / "mjx-insert" / "jax").iterdir())


def test_ctrl_c_and_kill_9_lose_nothing(tmp_path):
    reference = tmp_path / "unbroken"
    folder = tmp_path / "broken"
    finish(LONGER, reference)
    interrupted = stop_at(40, signal.SIGINT, LONGER, folder)
    assert interrupted.returncode == 130
    assert "--resume" in interrupted.stderr
    assert "Traceback" not in interrupted.stderr
    assert "has not finished" in cli("evaluate", folder).stderr
    assert stop_at(500, signal.SIGKILL, LONGER, folder).returncode == -signal.SIGKILL
    assert "Resuming at update" in finish(["train", "conveyor"], folder)

    with (
        np.load(folder / runs.CONTROLLER) as ours,
        np.load(reference / runs.CONTROLLER) as unbroken,
    ):
        np.testing.assert_equal(dict(ours), dict(unbroken))
    ours, unbroken = ([row["loss"] for row in runs.read_metrics(f)] for f in (folder, reference))
    assert ours == unbroken


def test_a_run_begun_fused_ends_on_mjx(trained, tmp_path):
    message = stop_at(20, signal.SIGKILL, TRAIN, tmp_path).stderr
    assert "Engine: fused" in message
    message = cli(*TRAIN, "--out", tmp_path, "--resume", CC="no-such-cc").stderr
    assert re.search(r"Engine: mjx.*No C compiler", message)
    assert "Resuming at update" in message
    unbroken_folder, _ = trained
    ours = runs.read_metrics(tmp_path)
    unbroken = runs.read_metrics(unbroken_folder)
    assert ours[1]["loss"] == pytest.approx(unbroken[1]["loss"], rel=0.01)
    assert json.loads((tmp_path / "evaluation.json").read_text())["error_mm"]["mean"] < 0.1


def test_a_term_from_python_shapes_the_motion(cell, tmp_path, capsys):
    def spin(attempt):
        return (attempt.trajectory.qpos[-1, 5] - attempt.episode.qpos[5] - 0.3) ** 2

    rows = []
    terms = {"spin": LossTerm(1000.0, spin)}
    train(cell, tmp_path, updates=60, engine="fused", extra_terms=terms, on_progress=rows.append)
    assert rows[-1]["terms"]["spin"] < rows[0]["terms"]["spin"] / 20
    assert capsys.readouterr().out == ""
    with pytest.raises(RunError, match=r"extra loss terms.*spin"):
        train(cell, tmp_path, resume=True)


def test_a_cycle_from_behind_a_wall_is_over_it_after_one_round(tmp_path):
    # With the wall's own gradient alone, the bottle would stay behind it, 180 mm short.
    cell = load_cell(FIXTURES / "cells" / "behind_a_wall.toml")
    controller = train(cell, tmp_path / "run", updates=cell.training.updates, engine="fused")
    figures = score_controller(cell, controller, episodes=20).figures
    assert figures.error_mm.mean() < cell.tolerances.error_mm
    assert not figures.touched.any()


def test_a_short_training_completes_the_cycles_that_the_planned_paths_do_not(bottling, tmp_path):
    controller = train(bottling, tmp_path / "run", updates=400, engine="fused")
    learned = score_controller(bottling, controller, episodes=30)
    assert learned.passed
    assert learned.figures.error_mm.mean() < 0.3

    silent = ((np.zeros((1, 6)), np.zeros(6)),)
    planned = dataclasses.replace(controller, layers=silent, return_layers=silent)
    assert score_controller(bottling, planned, episodes=10).figures.complete.mean() < 0.5
