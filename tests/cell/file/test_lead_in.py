"""A socket's lead-in: its file, its shape in both simulations, and the forces on it."""

import shutil

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import mjx_insert
from mjx_insert import CellError, RunError
from mjx_insert.cell.file.lead_in import lead_in_points, with_lead_in
from mjx_insert.cell.file.reading import read_cell
from mjx_insert.cell.scene.models import scoring_model
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.codesign.cell_tasks import score_forces
from mjx_insert.geometry.kinematics import Tip
from mjx_insert.insertion.plant.contacts import find_contacts
from mjx_insert.insertion.task.attempt import Attempt
from mjx_insert.insertion.task.losses import landing_speed
from mjx_insert.insertion.training.run_folder import lock_run
from mjx_insert.presets import PRESET_FOLDER
from mjx_insert.robot.inverse_kinematics import solve_upright_ik
from mjx_insert.robot.poses import posed_data
from mjx_insert.storage import runs
from tests.support import ROOT, changed, store_cell, variant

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
        with lock_run(
            folder, make_workcell(read_cell(cell_file(tmp_path, text))), {}, resume=True
        ) as stored:
            return stored.cell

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
        ("format = 1", 'format = "1"', r"reads format 1\. Write format = 1\.$"),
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


@pytest.mark.slow
def test_training_and_the_stored_scene_have_the_wall_that_the_file_gives(tmp_path, flared):
    store_cell(flared, tmp_path)
    model = mujoco.MjModel.from_xml_path(str(tmp_path / runs.SCENE))
    seat = np.array(flared.socket.position_mm) / 1000
    workcell = variant(flared)
    [qpos] = solve_upright_ik(workcell.arm, flared.home, seat[None])
    # The rim is 0.05 mm into the middle of each face in turn, and into the bore below them.
    edges = np.r_[[[0, -1]], np.diff(POINTS, axis=0)] * [1, -1]
    normals = edges[:, ::-1] * [-1, 1] / np.hypot(*edges.T)[:, None]
    middles = np.r_[[[0, 20]], (POINTS[1:] + POINTS[:-1]) / 2] * [1, -1] + [0.25, 30]
    offsets = np.insert(middles - 0.05 * normals, 1, 0, axis=1) / 1000

    def in_training(offset):
        tip = Tip(offset, jnp.array([0.0, 0, -1]), jnp.zeros(3), jnp.zeros(3))
        return find_contacts(workcell, jnp.eye(4)[None], tip, *jnp.zeros((2, 3)))

    def depth_in_c(offset):
        data = posed_data(model, np.r_[qpos, seat - offset])
        mujoco.mj_collision(model, data)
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
    cell = with_lead_in(tight, np.array(points, float))
    blank = dict.fromkeys(Attempt.__annotations__)
    tip = Tip(np.array([[0, 0, height_mm / 1000]]), None, np.array([[0, 0, -0.2]]), None)
    known = {"tip": tip, "seat": np.zeros((1, 3)), "workcell": variant(cell)}
    cost = jax.jit(lambda: landing_speed(Attempt(**blank | known)))()
    assert cost == pytest.approx((200 - allowed_mm_s) * 200 * 0.01, rel=1e-4)


def test_a_lead_in_that_widens_sets_the_mouth_if_the_wall_has_room(tmp_path):
    text = FIXTURE.read_text().replace("1.2, 2.0", "1.2, 9.0") + "widens = true\n"
    cell = read_cell(cell_file(tmp_path, text))
    assert cell.socket.chamfer_mm == lead_in_points(cell.socket)[-1, 0] == 9
    with pytest.raises(CellError, match=r"19 mm wide at the mouth, and this socket takes .* 14 mm"):
        read_cell(cell_file(tmp_path, text.replace("9.0", "19.0")))


def test_an_oval_bottle_meets_its_lead_in_in_scoring():
    cell = changed(mjx_insert.load_cell("factory"), socket={"lead_in": str(FIXTURE)})
    stave = scoring_model(variant(cell)).mesh("stave")
    assert stave.vertnum[0] == 2 * (len(POINTS) + 3)


@pytest.mark.slow
def test_training_predicts_the_peak_force_of_the_shipped_controller(tmp_path):
    figures = score_forces(
        shutil.copytree(PRESET_FOLDER / "tight", tmp_path / "run"), 40
    ).model_dump()
    assert figures["predicted_error"] == pytest.approx(figures["error"], rel=0.25)
