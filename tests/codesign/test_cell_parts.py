"""The pads and the lead-in that are designed for a cell: their shapes, contacts and folders."""

import json

import jax
import mujoco
import numpy as np
import pytest
import trimesh
from PIL import Image

import mjx_insert
from mjx_insert import CellError, InputError, codesign
from mjx_insert.cell.lead_in import lead_in_points, with_lead_in
from mjx_insert.codesign import for_a_cell
from mjx_insert.codesign.contacts import make_finder
from mjx_insert.codesign.report.pictures import draw_design
from mjx_insert.codesign.scene import design_spec
from mjx_insert.codesign.simulation import _poses
from mjx_insert.codesign.variations import as_varied
from tests.support import ROOT, changed, cli, variant

FIXTURES = ROOT / "tests" / "fixtures"
BOTTLES = {
    "round": ("tight", {}),
    "oval": ("factory", {}),
    "square": ("factory", {"size_mm": [40, 40], "corner_radius_mm": 0}),
    "turned": ("factory", {"size_mm": [24, 70], "corner_radius_mm": 6, "mass_kg": 0.5}),
}


def cell_with(bottle):
    preset, keys = BOTTLES[bottle]
    return changed(mjx_insert.load_cell(preset), bottle=keys)


def designs(task, count):
    """The plain ones, and others with each parameter on a bound or between them."""
    random, start = np.random.default_rng(0), {key: x.start for key, x in task.parameters.items()}
    yield from (start | design for design in task.plain.values())
    for _ in range(count):
        yield {
            key: low + (high - low) * random.uniform(-0.5, 1.5, np.shape(start)).clip(0, 1)
            for key, (low, high, start) in task.parameters.items()
        }


def meshes(task, design):
    cages = task.cages(jax.tree.map(jax.numpy.asarray, design))
    return [trimesh.Trimesh(*cages[part.cage], process=False) for part in task.parts]


@pytest.mark.parametrize("bottle", BOTTLES)
def test_every_pad_is_a_solid_with_its_least_wall(bottle):
    task = codesign.load_task("gripper", cell=cell_with(bottle))
    for design in designs(task, 20):
        left, right = meshes(task, design)
        assert left.is_volume
        assert right.volume == pytest.approx(left.volume)
        behind = left.bounds[1, 1] - left.vertices[:, 1]
        assert behind[behind > 1e-7].min() == pytest.approx(0.004, rel=1e-4)


@pytest.mark.parametrize(
    ("bottle", "sizes"),
    [
        *((bottle, {}) for bottle in BOTTLES),
        ("round", {"wall_mm": 2}),
        ("round", {"chamfer_mm": 0, "wall_mm": 3, "depth_mm": 8}),
    ],
)
def test_every_lead_in_suits_its_cell_and_is_a_solid(bottle, sizes):
    workcell = variant(cell := changed(cell_with(bottle), socket=sizes))
    task = codesign.load_task("socket", cell=cell)
    for design in designs(task, 10):
        points = for_a_cell.lead_in_mm(workcell, design)
        np.testing.assert_allclose(lead_in_points(with_lead_in(cell, points).socket), points)
        assert points[0, 1] <= cell.socket.depth_mm / 2 + 1e-4
        assert meshes(task, design)[0].is_volume


def test_a_chamfered_socket_has_the_volume_of_its_cones():
    task = codesign.load_task("socket")
    (mesh,), bore, outer = meshes(task, task.plain["Chamfer, 15 mm deep"]), 20.25, 34.25
    cone = 15 * (bore**2 + bore * (bore + 9) + (bore + 9) ** 2) / 3
    assert 1e9 * mesh.volume == pytest.approx(np.pi * (41 * outer**2 - 16 * bore**2 - cone), 1e-3)


@pytest.mark.parametrize(
    ("name", "bottle"), [("gripper", "oval"), ("gripper", "round"), ("socket", "turned")]
)
def test_contacts_in_closed_form_are_as_deep_as_those_of_c_mujoco(name, bottle):
    rig = codesign.make_rig(codesign.load_task(name, cell=cell_with(bottle)))
    design = {"flank_deg": 45.0, "floor_slope": 0.05, "floor_gap": 0.0}
    design = design if name == "gripper" else {"depth": 1.0, "flare": np.full(5, 0.5)}
    shape = jax.jit(lambda: codesign.embody(rig, design))()
    model, nominal = (
        design_spec(rig, jax.device_get(shape)).compile(),
        as_varied(codesign.Trial(0, 0)),
    )
    find = make_finder(rig, shape, nominal)
    depth = jax.jit(lambda qpos: find(_poses(shape.model, qpos), 0 * qpos)[0].depth.max())
    closing = np.r_[np.zeros(6), 1, 1] if name == "gripper" else -np.eye(5)[2]
    found = []
    for key in jax.random.split(jax.random.key(0), 12):
        data = mujoco.MjData(model)
        data.qpos = codesign.draw_trial(rig, key).qpos
        for _ in range(400):
            if depth(data.qpos) > 1e-4:
                mujoco.mj_forward(model, data)
                found.append([depth(data.qpos), -data.contact.dist.min(initial=0)])
                break
            data.qpos += 1e-4 * closing
    assert len(found) > 6
    np.testing.assert_allclose(*np.transpose(found), atol=6e-5)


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


def test_a_lead_in_beats_the_best_chamfer_and_leaves_ordinary_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(for_a_cell, "EPISODES", 40)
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

    monkeypatch.setenv("MUJOCO_GL", "no-such-backend")
    assert "no animation" in draw_design(tmp_path)[0]
    assert all(Image.open(tmp_path / f"{x}.png").width for x in ("before_after", "convergence"))


def test_a_light_bottle_gets_the_task_of_a_heavy_one():
    light, heavy = (changed(cell_with("round"), bottle={"mass_kg": x}) for x in (0.002, 0.5))
    assert len({codesign.load_task("gripper", cell=cell).scene for cell in (light, heavy)}) == 1


def test_a_cell_that_cannot_be_used_is_refused_before_there_is_a_folder(tmp_path):
    narrow = changed(mjx_insert.load_cell("tight"), socket={"chamfer_mm": 5, "depth_mm": 8})
    with pytest.raises(CellError, match="already takes half"):
        codesign.optimize("socket", tmp_path / "out", cell=narrow)
    with pytest.raises(InputError, match="Only the tasks gripper and socket"):
        codesign.optimize("flip", tmp_path / "out", cell="tight")
    assert not any(tmp_path.iterdir())
