"""Co-design from a task to its folder, against C MuJoCo."""

import dataclasses
import json

import jax
import mujoco
import pytest
import trimesh

from mjx_insert import RunError, codesign
from tests.support import cli

pytestmark = pytest.mark.slow


def test_a_users_task_survives_being_stopped_and_gives_a_part_that_works(tmp_path, paddle):
    def stop(row):
        raise KeyboardInterrupt

    out = tmp_path / "out"
    rows = []
    jax.config.update("jax_compilation_cache_dir", str(tmp_path / "cache"))
    try:
        with pytest.raises(KeyboardInterrupt):
            codesign.optimize(paddle, out, on_progress=stop)
        result = codesign.optimize(paddle, out, resume=True, on_progress=rows.append)
    finally:
        jax.config.update("jax_compilation_cache_dir", None)
    assert rows[0]["update"] == 20
    assert result == codesign.read_result(out)
    assert result["kept"] == "codesign"
    assert result["plain_error"] == result["control_only_replay_error"]
    assert max(result["error"], result["replay_error"]) < 3
    assert result["control_only_error"] > 40
    assert result["error"] == pytest.approx(result["replay_error"], abs=1)
    assert result["control_only_error"] == pytest.approx(result["control_only_replay_error"], abs=3)

    part = trimesh.load_mesh(out / "parts" / "paddle.stl")
    assert part.is_volume
    assert part.extents[0] == pytest.approx(1000 * result["design"]["length"], rel=1e-4)
    scene = mujoco.MjModel.from_xml_path(str(out / "scene.xml"))
    assert scene.body("arm").mass[0] == pytest.approx(part.volume * 1e-6, rel=1e-3)
    with pytest.raises(RunError, match="seed was 0"):
        codesign.optimize(paddle, out, seed=1, resume=True)


def test_the_plain_shape_is_kept_if_nothing_beats_it(tmp_path, paddle):
    def contrary_loss(motion):
        # This asks for the opposite of the error, so co-design can only make the paddle worse.
        return 10 * (motion.joints["hinge"][-1] - 0.9) ** 2 - 0.02 * paddle.error(motion)

    plain = {"short": {"length": 0.05}, "long": {"length": 0.15}}
    task = dataclasses.replace(paddle, plain=plain, loss=contrary_loss, goal=1e-6, updates=60)
    result = codesign.optimize(task, tmp_path)
    assert result["kept"] == "plain"
    assert result["plain"] == "long"
    assert result["replay_error"] == result["plain_error"] < result["designed_replay_error"]
    assert trimesh.load_mesh(tmp_path / "parts" / "paddle.stl").extents[0] == pytest.approx(150)
    assert (tmp_path / "codesign" / "try_3" / "metrics.jsonl").exists()


def test_the_command_halves_the_error_of_reach(tmp_path):
    run = cli("codesign", "reach", "--out", tmp_path, "--json")
    assert run.returncode == 0, run.stderr
    result = json.loads(run.stdout)
    assert result["replay_error"] == pytest.approx(result["error"], rel=0.05)
    # The starting finger cannot get within 34 mm on average.
    assert 2 * result["error"] < 34 < result["control_only_error"]
    assert all(trimesh.load_mesh(file).is_volume for file in (tmp_path / "parts").iterdir())
