"""Pads and a lead-in from their design to the cell that they are for."""

import json

import mujoco
import numpy as np
import pytest
import trimesh
from PIL import Image

import mjx_insert
from mjx_insert import CellError, InputError, codesign
from mjx_insert.codesign import cell_tasks
from mjx_insert.codesign.report.pictures import draw_design
from tests.support import FIXTURES, changed, cli


@pytest.mark.slow
def test_pads_for_an_oval_bottle_beat_the_best_groove_and_feed_the_cell(tmp_path):
    run = cli(
        "codesign", "gripper", "--cell", "factory", "--updates", 40, "--out", tmp_path, "--json"
    )
    assert run.returncode == 0, run.stderr
    result = json.loads(run.stdout)
    assert result["plain"].startswith("V-groove")
    assert result["replay_error"] < 2 / 3 * result["plain_error"]
    assert result["replay_error"] < result["grasp_offset_mm"]
    cell = mjx_insert.load_cell(tmp_path / "cell.toml")
    assert f"grasp_offset_mm = {cell.imperfections.grasp_offset_mm}\n" in result["cell_lines"]
    pad = trimesh.load_mesh(tmp_path / "parts" / "left_pad.stl")
    assert pad.is_volume
    assert pad.extents[2] == pytest.approx(40)
    assert np.asarray(Image.open(tmp_path / "before_after.png")).std() > 10
    assert Image.open(tmp_path / "animation.webp").n_frames > 10


@pytest.mark.slow
def test_a_lead_in_beats_the_best_chamfer_and_leaves_ordinary_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(cell_tasks, "EPISODES", 40)
    tight = changed(mjx_insert.load_cell("tight"), training={"updates": 400, "extra_rounds": 0})
    result = codesign.optimize("socket", tmp_path, cell=tight, updates=60)
    assert result["replay_error"] < 0.75 * result["plain_error"]
    assert result["error"] == pytest.approx(result["replay_error"], rel=0.25)
    assert result["plain_predicted_error"] == pytest.approx(result["plain_error"], rel=0.25)
    released = json.loads((FIXTURES / "socket_format_1" / "result.json").read_text())
    assert result.keys() >= released.keys()

    assert result["seated"] > 0.9
    forces = mjx_insert.evaluate(tmp_path / "codesign", episodes=40).figures.peak_force_n
    assert result["force_n"] == np.sort(forces)[37]
    named = changed(tight, socket={"lead_in": str(tmp_path / "lead_in.toml")})
    assert named.socket.chamfer_mm == 14 - result["least_wall_mm"] == 9
    assert mjx_insert.load_cell(tmp_path / "cell.toml").socket.chamfer_mm == 9
    assert mujoco.MjModel.from_xml_path(str(tmp_path / "scene.xml")).nu == 6
    part = trimesh.load_mesh(tmp_path / "parts" / "socket.stl")
    assert part.is_volume
    np.testing.assert_allclose(part.bounds[:, 2], [0, 41], atol=1e-3)

    # The plots need no OpenGL.
    monkeypatch.setenv("MUJOCO_GL", "no-such-backend")
    (warning,) = draw_design(tmp_path)
    assert "no animation" in warning
    assert Image.open(tmp_path / "before_after.png").width
    assert Image.open(tmp_path / "convergence.png").width


@pytest.mark.slow
def test_a_socket_with_no_room_for_a_lead_in_is_refused_before_there_is_a_folder(tmp_path):
    narrow = changed(mjx_insert.load_cell("tight"), socket={"chamfer_mm": 5, "depth_mm": 8})
    with pytest.raises(CellError, match="chamfer_mm = 5 already takes half"):
        codesign.optimize("socket", tmp_path / "out", cell=narrow)
    assert not any(tmp_path.iterdir())


def test_a_cell_for_a_finger_task_is_refused_before_there_is_a_folder(tmp_path):
    with pytest.raises(InputError, match="Only the tasks gripper and socket"):
        codesign.optimize("flip", tmp_path / "out", cell="tight")
    assert not any(tmp_path.iterdir())
