"""A socket's lead-in: its file, its shape in both simulations, its gradient and its design."""

import io
import json
import shutil

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
import trimesh
from conftest import ROOT, changed, store_cell, variant
from PIL import Image

import mjx_insert
from mjx_insert.cell.lead_in import lead_in_points, with_lead_in
from mjx_insert.cell.reading import read_cell
from mjx_insert.cell.socket import wall_profile
from mjx_insert.codesign import socket, socket_shape
from mjx_insert.codesign.meshes import to_stl
from mjx_insert.codesign.socket_scores import kept_score
from mjx_insert.errors import CellError, RunError
from mjx_insert.geometry.kinematics import Tip
from mjx_insert.insertion.attempt import Attempt
from mjx_insert.insertion.contacts import find_contacts
from mjx_insert.insertion.folder import claim_run
from mjx_insert.insertion.losses import landing_speed
from mjx_insert.insertion.network import to_params
from mjx_insert.insertion.task import make_task
from mjx_insert.presets import PRESET_FOLDER
from mjx_insert.report.socket_design import draw_socket_design
from mjx_insert.robot.poses import posed
from mjx_insert.robot.reach import upright_poses
from mjx_insert.storage import runs

FIXTURE = ROOT / "tests" / "fixtures" / "lead_in_format_1" / "lead_in.toml"
POINTS = np.array([[0, 12], [0.4, 6], [0.8, 2.5], [1.2, 1], [2, 0]])


@pytest.fixture(scope="module")
def tight():
    return read_cell(PRESET_FOLDER / "tight.toml")


@pytest.fixture(scope="module")
def flared(tight):
    return changed(tight, socket={"lead_in": str(FIXTURE)})


def cell_file(folder, lead_in):
    (folder / "shape.toml").write_text(lead_in)
    text = (PRESET_FOLDER / "tight.toml").read_text()
    (folder / "cell.toml").write_text(text.replace("wall_mm", 'lead_in = "shape.toml"\nwall_mm'))
    return folder / "cell.toml"


def test_a_run_keeps_its_lead_in_and_resumes_only_with_that_shape(tmp_path):
    def start(folder, text):
        with claim_run(folder, read_cell(cell_file(tmp_path, text)), {}, resume=True) as cell:
            return cell

    start(tmp_path / "run", FIXTURE.read_text())
    run = (tmp_path / "run").rename(tmp_path / "moved")
    (tmp_path / "shape.toml").unlink()
    np.testing.assert_array_equal(lead_in_points(read_cell(run / runs.CELL).socket), POINTS)
    start(run, FIXTURE.read_text().replace("12.0", "12") + "# the same shape\n")
    with pytest.raises(RunError, match=r"socket\.lead_in, shape\.toml, has changed"):
        start(run, FIXTURE.read_text().replace("12.0", "13.0"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format = 1", "format = 2", "Upgrade mjx-insert"),
        ("format = 1", "format = [", "not valid TOML"),
        ("depth_mm =", "deep_mm =", "it has deep_mm, outward_mm, and a lead-in has two lists"),
        ("12.0", '"12"', "list of numbers"),
        ("12.0", "nan", "list of numbers"),
        ("2.5", "2,5", "has 5 numbers and depth_mm has 6"),
        ("[0.0, 0.4", "[0.1, 0.4", "rise from 0"),
        ("2.5", "6.0", "no number twice"),
        ("1.2, 2.0", "1.2, 3.0", r"3 mm wide at the mouth, and socket\.chamfer_mm = 2"),
        ("0.4, 0.8, 1.2, 2.0", "0.0004, 0.0008, 0.0012, 0.002", "not metres"),
        ("12.0", "31.0", r"does not fit in socket\.depth_mm = 30"),
        ("6.0, 2.5", "6.0, 5.0", r"hollow at outward_mm = 0\.8"),
    ],
)
def test_a_bad_lead_in_is_refused_by_its_cause(tmp_path, old, new, message):
    with pytest.raises(
        CellError, match=rf'cell\.toml: socket\.lead_in = "shape.toml": .*{message}'
    ):
        read_cell(cell_file(tmp_path, FIXTURE.read_text().replace(old, new)))


def test_a_missing_lead_in_is_named(tight):
    with pytest.raises(CellError, match=r"there is no file absent\.toml"):
        changed(tight, socket={"lead_in": "absent.toml"})


def test_training_and_the_stored_scene_have_the_wall_that_the_file_gives(tmp_path, flared):
    store_cell(flared, tmp_path)
    model = mujoco.MjModel.from_xml_path(str(tmp_path / runs.SCENE))
    seat = np.array(flared.socket.position_mm) / 1000
    [qpos] = upright_poses((workcell := variant(flared)).arm, flared.home, seat[None])
    # The rim is 0.05 mm into the middle of each face in turn, and into the bore below them.
    edges = np.r_[[[0, -1]], np.diff(POINTS, axis=0)] * [1, -1]
    normals = edges[:, ::-1] * [-1, 1] / np.hypot(*edges.T)[:, None]
    middles = np.r_[[[0, 20]], (POINTS[1:] + POINTS[:-1]) / 2] * [1, -1] + [0.25, 30]
    offsets = np.insert(middles - 0.05 * normals, 1, 0, axis=1) / 1000

    def in_training(offset):
        tip = Tip(offset, jnp.array([0.0, 0, -1]), jnp.zeros(3), jnp.zeros(3))
        return find_contacts(
            workcell, jnp.eye(4)[None], tip, *jnp.zeros((2, 3)), wall_profile(workcell.socket)
        )

    def depth_in_c(offset):
        mujoco.mj_collision(model, data := posed(model, np.r_[qpos, seat - offset]))
        return -data.contact.dist.min()

    contacts = jax.jit(jax.vmap(in_training))(offsets)
    np.testing.assert_allclose([1000 * depth_in_c(offset) for offset in offsets], 0.05, atol=0.003)
    np.testing.assert_allclose(1000 * contacts.depth.max(1), 0.05, atol=0.003)
    np.testing.assert_allclose(contacts.normal[:, 0, ::2], normals, atol=0.03)


@pytest.mark.parametrize(
    ("points", "height_mm", "allowed_mm_s"),
    [
        ([[0, 2], [2, 0]], 28.5, 15),
        ([[0, 2], [2, 0]], 30.1, 75),
        ([[0, 2], [2, 0]], 10, 150),
        ([[0, 18], [2, 0]], 15, 45),
        ([[0, 4], [2, 0]], 27, 150 / 5.5),  # half the slope, so half way to the bore's blow
        ([[0, 10], [1, 1], [2, 0]], 29, 45),  # the camera's error does not reach the upper face
    ],
)
def test_a_steeper_face_may_be_met_faster(tight, points, height_mm, allowed_mm_s):
    cell, blank = (
        with_lead_in(tight, np.array(points, float)),
        dict.fromkeys(Attempt.__annotations__),
    )
    tip = Tip(np.array([[0, 0, height_mm / 1000]]), None, np.array([[0, 0, -0.2]]), None)
    known = {"cell": cell, "tip": tip, "seat": np.zeros((1, 3)), "workcell": variant(cell)}
    known["wall"] = wall_profile(known["workcell"].socket)
    cost = jax.jit(lambda: landing_speed(Attempt(**blank | known)))()
    assert cost == pytest.approx((200 - allowed_mm_s) * 200 * 0.01, rel=1e-4)


@pytest.mark.parametrize(
    "sizes", [{}, {"chamfer_mm": 0.05}, {"chamfer_mm": 7.3, "depth_mm": 7.3, "wall_mm": 7.3}]
)
def test_every_design_is_a_valid_lead_in_within_the_envelope(tight, sizes):
    cell, size = changed(tight, socket=sizes), socket_shape.FACES + 1
    extremes = (
        100 * np.r_[np.eye(size), -np.eye(size), np.random.default_rng(0).normal(size=(20, size))]
    )
    for design in np.r_[extremes, extremes / 30]:
        points = lead_in_points(socket_shape.shaped_cell(cell, design).socket)
        assert points[-1, 0] == cell.socket.chamfer_mm
        assert points[0, 1] <= socket_shape.deepest_lead_in(cell) + 1e-5


@pytest.mark.parametrize("wall_mm", [14, 2])
def test_the_part_is_watertight_and_has_the_volume_of_its_cones(flared, wall_mm):
    stl = to_stl(socket_shape.socket_mesh(variant(flared, socket={"wall_mm": wall_mm}).socket))
    mesh, outer = trimesh.load_mesh(io.BytesIO(stl), "stl"), 20.25 + wall_mm
    low, high = 20.25 + POINTS[:-1, 0], 20.25 + POINTS[1:, 0]
    cones = -np.diff(POINTS[:, 1]) @ (low**2 + low * high + high**2) / 3
    assert mesh.is_volume
    assert mesh.volume == pytest.approx(np.pi * (41 * outer**2 - 19 * 20.25**2 - cones), rel=2e-4)
    np.testing.assert_allclose(mesh.bounds, [[-outer, -outer, 0], [outer, outer, 41]], atol=1e-4)


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"tolerances": {"touch": False}}, "touch = true"),
        ({"training": {"contact": False}}, "contact = true"),
        ({"socket": {"chamfer_mm": 0}}, "no room"),
        ({"socket": {"chamfer_mm": 5, "depth_mm": 8}}, "already takes half"),
    ],
)
def test_a_cell_with_nothing_to_design_is_refused(tmp_path, tight, tables, message):
    with pytest.raises(CellError, match=message):
        socket.design_socket(changed(tight, **tables), tmp_path)
    assert not any(tmp_path.iterdir())


def loss_and_gradient(cell, engine):
    """Of a design, for each of some keys, under the shipped controller."""
    config, layers, _ = mjx_insert.load_flax_controller("tight").policy
    task = make_task(variant(socket_shape.shaped_cell(cell, socket_shape.first_design())), engine)
    objective, weights = socket.joint_objective(task, config), to_params(layers)

    def loss(design, key):
        return objective({"network": weights, "lead_in": design}, key, 1.0)[0]

    return jax.jit(jax.vmap(jax.value_and_grad(loss), (None, 0)))


def test_the_gradient_of_a_whole_episode_matches_finite_differences(tight):
    tight = changed(tight, loss={"landing_speed": 0})  # it hides from the shape on purpose
    # In float32, rounding swamps the differences.
    with jax.enable_x64():
        design, measure = socket_shape.first_design(), loss_and_gradient(tight, "mjx")
        keys, steps = jax.random.split(jax.random.key(0), 4), 1e-6 * np.eye(len(design))
        gradient = np.asarray(measure(design, keys)[1])
        changes = [measure(design + x, keys)[0] - measure(design - x, keys)[0] for x in steps]
    differences = np.transpose(changes) / 2e-6
    assert abs(differences).max() > 0.01
    np.testing.assert_allclose(gradient, differences, rtol=0.01, atol=1e-5)


def test_the_fused_engine_gives_a_design_the_gradient_that_mjx_does(tight):
    design, keys = socket_shape.first_design(), jax.random.split(jax.random.key(0), 256)
    expected_losses, expected = loss_and_gradient(tight, "mjx")(design, keys)
    fused = loss_and_gradient(tight, "fused")
    np.testing.assert_allclose(fused(design, keys)[0], expected_losses, rtol=2e-3)

    # Rounding puts some episodes on the other side of a kink of the loss. Nudges that move the
    # wall by under a micrometre bring nearly all of them back.
    nudges = 1e-4 * np.random.default_rng(0).normal(size=(16, len(design)))
    gradients = np.array([fused(design + nudge, keys)[1] for nudge in nudges])
    misses = np.linalg.norm(gradients - expected, axis=-1).min(0)
    sizes = np.linalg.norm(expected, axis=-1)
    assert np.mean(misses <= 0.05 * sizes) > 0.9
    assert misses.sum() < 0.03 * sizes.sum()


def test_training_predicts_the_peak_force_of_the_shipped_controller(tmp_path):
    figures = kept_score(shutil.copytree(PRESET_FOLDER / "tight", tmp_path / "run"), 40)
    assert 0.4 < figures["predicted_error"] / figures["error"] < 1


def test_a_design_survives_being_stopped_and_leaves_ordinary_runs(tmp_path, tight, monkeypatch):
    monkeypatch.setattr(socket, "EPISODES", 40)
    rows = []

    def stop_once(row):
        rows.append((row["method"], row["update"]))
        if rows[-1] == ("codesign", 10):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        socket.design_socket(tight, tmp_path, updates=400, on_progress=stop_once)
    result = socket.design_socket(tight, tmp_path, updates=400, on_progress=stop_once)
    assert rows == [(name, n) for name in ("control_only", "codesign") for n in range(10, 401, 10)]
    assert json.loads(json.dumps(result)) == result
    assert result["seated"] > 0.9
    # This ratio varies with the training run: from 0.39 to 0.47 in docs/codesign.md.
    assert 1 / 3 < result["predicted_error"] / result["error"] < 1

    forces = mjx_insert.evaluate(tmp_path / "codesign", episodes=40).figures.peak_force_n
    assert result["error"] == np.sort(forces)[37]
    named = changed(tight, socket={"lead_in": str(tmp_path / "lead_in.toml")})
    first = socket_shape.designed_points(tight, socket_shape.first_design())
    assert abs(lead_in_points(named.socket) - first).max() > 0.2
    assert mujoco.MjModel.from_xml_path(str(tmp_path / runs.SCENE)).nu == 6
    assert trimesh.load_mesh(tmp_path / socket.PART).is_volume

    # As if stopped between storing the shape and the controller.
    (tmp_path / "codesign" / runs.CONTROLLER).unlink()
    assert socket.design_socket(tight, tmp_path, updates=400) == result
    with pytest.raises(RunError, match=r"training\.seed was 0"):
        socket.design_socket(tight, tmp_path, seed=1, updates=400)

    monkeypatch.setenv("MUJOCO_GL", "no-such-backend")
    assert "no animation" in draw_socket_design(tmp_path)[0]
    assert all(
        Image.open(tmp_path / f"{name}.png").width for name in ("before_after", "convergence")
    )
