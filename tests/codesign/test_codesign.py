"""Co-design from a task to its folder, against C MuJoCo and finite differences."""

import dataclasses
import json
import shutil

import jax
import mujoco
import numpy as np
import pytest
import trimesh
from jax.flatten_util import ravel_pytree
from PIL import Image

from mjx_insert import InputError, RunError, codesign
from mjx_insert.codesign.checks import check_task
from mjx_insert.codesign.objective import first_guess, objective
from mjx_insert.codesign.report.pictures import draw_design
from mjx_insert.codesign.scene import design_spec
from mjx_insert.codesign.variations import varied_model, varied_spec
from mjx_insert.geometry.distances import make_solid, surface_gap
from tests.support import ROOT, cli

EXAMPLE = ROOT / "examples" / "paddle.py"
FIXTURE = ROOT / "tests" / "fixtures" / "codesign_format_1"


@pytest.fixture(scope="module")
def paddle():
    return codesign.load_task(EXAMPLE)


def test_a_users_task_survives_being_stopped_and_gives_a_part_that_works(tmp_path, paddle):
    def stop(row):
        raise KeyboardInterrupt

    jax.config.update("jax_compilation_cache_dir", str(tmp_path / "cache"))
    try:
        with pytest.raises(KeyboardInterrupt):
            codesign.optimize(paddle, out := tmp_path / "out", on_progress=stop)
        rows = []
        result = codesign.optimize(paddle, out, resume=True, on_progress=rows.append)
    finally:
        jax.config.update("jax_compilation_cache_dir", None)
    assert rows[0]["update"] == 20
    assert result == codesign.read_result(out)
    assert (result["kept"], result["plain_error"]) == (
        "codesign",
        result["control_only_replay_error"],
    )
    assert max(result["error"], result["replay_error"]) < 3 < 40 < result["control_only_error"]
    assert result["error"] == pytest.approx(result["replay_error"], abs=1)
    assert result["control_only_error"] == pytest.approx(result["control_only_replay_error"], abs=3)

    part = trimesh.load_mesh(out / "parts" / "paddle.stl")
    assert part.is_volume
    assert part.extents[0] == pytest.approx(1000 * result["design"]["length"], rel=1e-4)
    scene = mujoco.MjModel.from_xml_path(str(out / "scene.xml"))
    assert scene.body("arm").mass[0] == pytest.approx(part.volume * 1e-6, rel=1e-3)
    with pytest.raises(RunError, match="seed was 0"):
        codesign.optimize(paddle, out, seed=1, resume=True)


def test_a_folder_of_format_1_opens_and_is_drawn(tmp_path):
    out = shutil.copytree(FIXTURE, tmp_path / "out")
    assert codesign.read_result(out)["task"] == "paddle"
    (out / "control_only" / "metrics.jsonl").unlink()  # only its curve is lost
    if warnings := draw_design(out):
        pytest.skip(warnings[0])
    assert np.asarray(Image.open(out / "before_after.png")).std() > 10
    assert Image.open(out / "animation.webp").n_frames > 10


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"parameters": {"length": (-0.02, 0.15, 0.06), "width": (0.008, 0.04, 0.016)}},
            "inverts the cage 'box'",
        ),
        (
            {"parameters": {"length": (0.02, 0.15, 0.05), "width": (0.008, 0.04, 0.016)}},
            "sticks out of its cage",
        ),
        ({"error": lambda motion: motion.joints["slider"]}, "error must return one number"),
        ({"loss": lambda motion: motion.sites["tip"]}, "KeyError"),
        ({"scene": "<mujoco><nothing/></mujoco>"}, "not valid MJCF"),
        ({"updates": 0}, "updates is 0"),
        ({"plain": {"long": {"length": 0.2}}}, "values from 0.04 to 0.15"),
        ({"plain": {"long": {"height": 0.1}}}, "sets 'height'. Use only: length, width"),
        ({"collide": lambda _, poses, __: poses["nope"]}, "KeyError"),
        (
            {
                "collide": lambda *_: codesign.Touches(
                    np.ones(1), *np.ones((2, 1, 3)), [("arm", "x")]
                )
            },
            "Give two of: world, arm",
        ),
        ({"stiffness": 1e5}, "stiffness is 100000"),
        (
            {"draw": lambda _: codesign.VariedTrial(np.zeros(2), np.zeros((10, 2)), {"arm": None})},
            "varies the body 'arm'",
        ),
    ],
)
def test_a_bad_task_is_refused_before_there_is_a_folder(tmp_path, paddle, change, message):
    if "parameters" in change:
        change = {
            "parameters": {k: codesign.Parameter(*x) for k, x in change["parameters"].items()}
        }
    with pytest.raises(InputError, match=message):
        codesign.optimize(dataclasses.replace(paddle, **change), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_gradients_through_contact_match_finite_differences(paddle, quick_compiles):
    with jax.enable_x64():
        rig = codesign.make_rig(paddle)
        guess = first_guess(rig, 0)
        point, rebuild = ravel_pytree(guess._replace(control=0.3 + 0 * guess.control))
        point = np.asarray(point) + np.r_[0.6, np.zeros(len(point) - 1)]
        measure = jax.jit(
            jax.value_and_grad(lambda x: objective(rig, rebuild(x), jax.random.key(0))[1]["error"])
        )
        error, gradient = measure(point)
        steps = 1e-7 * np.eye(len(point))
        derivatives = [
            (measure(point + step)[0] - measure(point - step)[0]) / 2e-7 for step in steps
        ]
    assert error < 60  # it has been pushed
    assert abs(np.array(derivatives[:3])).min() > 0.01
    np.testing.assert_allclose(gradient, derivatives, rtol=2e-3, atol=1e-3)


def test_a_designed_finger_has_mujocos_inertias_and_round_bores():
    rig = codesign.make_rig(task := codesign.load_task("flip"))
    random = np.random.default_rng(0)
    design = {name: random.uniform(low, high) for name, (low, high, _) in task.parameters.items()}
    shape = jax.device_get(jax.jit(lambda design: codesign.embody(rig, design))(design))
    model = design_spec(rig, shape).compile()
    np.testing.assert_allclose(shape.model.body_mass, model.body_mass, rtol=1e-3, atol=1e-9)
    np.testing.assert_allclose(shape.model.body_ipos, model.body_ipos, atol=1e-5)
    np.testing.assert_allclose(
        np.sort(shape.model.body_inertia), np.sort(model.body_inertia), rtol=2e-3, atol=1e-11
    )
    for part, vertices in zip(task.parts, shape.vertices, strict=True):
        if part.name.startswith("joint") and part.name.endswith("tongue"):
            radii = np.hypot(*vertices[:, ::2].T)
            np.testing.assert_allclose(np.sort(radii)[:32], 0.002, atol=2e-5)


@pytest.mark.parametrize("name", ["flip", "rotate", "assemble"])
def test_no_design_of_a_built_in_task_inverts_a_cage(name):
    assert check_task(codesign.load_task(name)) is None


def test_a_part_that_is_its_own_cage_may_be_grooved_but_not_through_its_back():
    check_task(task := codesign.load_task("gripper", cell="factory"))

    def folded(design):  # the middle of one floor sinks by up to 21 mm, and its back is 4 mm thick
        vertices, triangles = (cages := task.cages(design))["left"]
        sunk = vertices.at[::14, 1].add(0.2 * (0.025 - design["floor_gap"]))
        return cages | {"left": codesign.Cage(sunk, triangles)}

    with pytest.raises(InputError, match="inverts the cage"):
        check_task(dataclasses.replace(task, cages=folded))


def test_a_varied_box_has_the_same_inertia_and_place_in_both_simulations():
    rig = codesign.make_rig(task := codesign.load_task("flip"))
    shape = jax.jit(lambda: codesign.embody(rig, dict.fromkeys(task.parameters, 1.0)))()
    spec, boxes = design_spec(rig, jax.device_get(shape)), []
    for key in jax.random.split(jax.random.key(0), 4):
        trial = jax.device_get(codesign.draw_trial(rig, key))
        ours, model = (
            varied_model(rig.scene, shape.model, trial),
            varied_spec(spec, trial).compile(),
        )
        box, (qpos, loads) = model.body("box"), trial  # as programs of release 0.1 unpack it
        assert len(qpos) == loads.shape[1] == model.nv
        for field in ("mass", "inertia", "ipos", "pos"):
            expected = getattr(box, field)
            np.testing.assert_allclose(getattr(ours, f"body_{field}")[box.id], expected, 1e-5, 1e-8)
        np.testing.assert_allclose(ours.site_pos[-1], model.site_pos[-1], rtol=1e-5)
        boxes.append([*box.mass, box.pos[0], model.geom_size[-1, 0], model.geom_friction[-1, 0]])
    assert (np.ptp(boxes, axis=0) > 0.01 * np.mean(boxes, axis=0)).all()


def test_the_edge_of_a_box_presses_along_the_normal_of_the_surface_that_it_meets():
    box, normal = make_solid("box", np.full(3, 0.01)), np.array([0.8, 0, 0.6])
    along = np.outer([-0.001, 0, 0.001], [0.6, 0, -0.8])
    points = np.array([0.01, 0, 0.01]) + 2e-4 * normal + along
    gap, way_out = surface_gap(box, points, np.tile(-normal, (3, 1)))
    np.testing.assert_allclose(gap, 2e-4, atol=1e-9)
    np.testing.assert_allclose(way_out, [normal] * 3, atol=1e-6)


def test_the_plain_shape_is_kept_if_nothing_beats_it(tmp_path, paddle):
    plain = {"short": {"length": 0.05}, "long": {"length": 0.15}}
    # The loss asks for the opposite of the error, so co-design can only make the paddle worse.
    task = dataclasses.replace(
        paddle,
        plain=plain,
        loss=lambda motion: (
            10 * (motion.joints["hinge"][-1] - 0.9) ** 2 - 0.02 * paddle.error(motion)
        ),
        goal=1e-6,
        updates=60,
    )
    result = codesign.optimize(task, tmp_path)
    assert (result["kept"], result["plain"]) == ("plain", "long")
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
