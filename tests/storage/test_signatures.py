"""Work that resumes is refused if a function or a file that it began with has changed."""

import dataclasses
import json
import platform
import shutil

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import optax
import pytest

import mjx_insert
from mjx_insert import LossTerm, RunError, actuator, codesign
from mjx_insert.actuator.training import folder as fit_folder
from mjx_insert.codesign import optimization
from mjx_insert.insertion.training import train as training
from mjx_insert.optim import fitting
from tests.support import FIXTURES, ROOT, python

pytestmark = pytest.mark.slow

RELEASE = FIXTURES / "release_8a7ea2c"
TASK = (
    (RELEASE / "paddle.py")
    .read_text()
    .replace("miss(motion) + 10 * (", "miss(motion) + G * (")
    .replace('SCENE = """', 'G = 10\nSCENE = f"""')
    .replace("<actuator>", '<include file="{Path(__file__).with_name("robot.xml")}"/><actuator>')
)
INCLUDED = '<mujoco><default><joint armature="0.001"/></default></mujoco>'


class BegunError(Exception):
    """Raised in place of the long work, to show that the folder was accepted."""


@pytest.fixture(autouse=True)
def no_long_work(monkeypatch):
    def stop(*_):
        raise BegunError

    monkeypatch.setattr(optimization, "_design", stop)
    monkeypatch.setattr(fit_folder, "train_model", stop)
    monkeypatch.setattr(fitting, "fit", stop)
    monkeypatch.setattr(training, "make_job", stop)


@pytest.fixture(params=["here", "on another machine"])
def move(request, monkeypatch):
    """Return a function that moves the work to the parametrised machine, before it resumes.

    On another machine, only a signature's values can show a change.
    """
    name = platform.node() + request.param.removeprefix("here")
    return lambda: monkeypatch.setattr(platform, "node", lambda: name)


def accepted(work, *arguments, **options):
    with pytest.raises(BegunError):
        work(*arguments, resume=True, **options)


def edit(file, old, new):
    text = file.read_text()
    assert old in text
    file.write_text(text.replace(old, new))


@pytest.fixture
def task_file(tmp_path, monkeypatch):
    monkeypatch.setattr(optimization, "check_task", lambda _: None)  # which takes seconds
    shutil.copy(RELEASE / "paddle.obj", tmp_path)
    (tmp_path / "robot.xml").write_text(INCLUDED)
    (tmp_path / "paddle.py").write_text(TASK)
    return tmp_path / "paddle.py"


@pytest.mark.parametrize(
    ("file", "old", "new", "changed"),
    [
        ("paddle.py", "miss(motion) + G * (", "miss(motion) - G / (", "loss"),
        ("paddle.py", "G = 10", "G = 20", "loss"),
        ("paddle.py", "[-1] - 0.07", "[-1] + 0.07", "error"),
        ("paddle.py", '0.016, design["width"]', '0.016, 0.016 + design["width"]', "cages"),
        ("robot.xml", "0.001", "0.002", "scene"),
    ],
)
def test_a_design_refuses_a_changed_task(task_file, tmp_path, move, file, old, new, changed):
    accepted(codesign.optimize, task_file, tmp_path / "out")
    move()
    edit(tmp_path / file, old, new)
    with pytest.raises(RunError, match=f"the task's {changed} has changed"):
        codesign.optimize(task_file, tmp_path / "out", resume=True)


def test_a_design_refuses_a_changed_setting(task_file, tmp_path):
    accepted(codesign.optimize, task_file, tmp_path / "out")
    edit(task_file, "substeps=8", "substeps=9")
    with pytest.raises(RunError, match="the task has changed"):
        codesign.optimize(task_file, tmp_path / "out", resume=True)


def test_a_design_resumes_after_a_comment_and_refuses_a_mesh_of_the_same_size(
    task_file, tmp_path, move
):
    accepted(codesign.optimize, task_file, tmp_path / "out")
    move()
    edit(task_file, "def miss", "# A comment.\ndef miss")
    task = codesign.load_task(task_file)
    accepted(codesign.optimize, task, tmp_path / "out")
    mesh = task.parts[0].mesh.copy()
    mesh.vertices[0] = 0.7 * mesh.vertices[0] + 0.3 * mesh.centroid
    parts = (dataclasses.replace(task.parts[0], mesh=mesh),)
    with pytest.raises(RunError, match="the mesh of the part paddle has changed"):
        codesign.optimize(dataclasses.replace(task, parts=parts), tmp_path / "out", resume=True)


def test_a_design_for_a_cell_refuses_a_changed_robot_file(tmp_path, move):
    shutil.copytree(ROOT / "experiments" / "cells" / "seven", tmp_path / "seven")
    cell = shutil.copy(ROOT / "experiments" / "cells" / "seven_joints.toml", tmp_path)
    accepted(codesign.optimize, "gripper", tmp_path / "out", cell=cell)
    move()
    edit(tmp_path / "seven" / "arm.xml", 'armature="0.1', 'armature="0.2')
    with pytest.raises(RunError, match="a file that the cell names has changed"):
        codesign.optimize("gripper", tmp_path / "out", cell=cell, resume=True)


def test_minimize_refuses_a_change_that_does_not_show_at_its_start(tmp_path, move):
    accepted(mjx_insert.minimize, lambda x, _: 1e-3 + x * 3, 0.0, tmp_path)
    move()
    with pytest.raises(RunError, match="the objective has changed"):
        mjx_insert.minimize(lambda x, _: 1e-3 - x / 3, 0.0, tmp_path, resume=True)
    accepted(mjx_insert.minimize, lambda y, _: (1e-3 + y * 3, {"logged": y}), 0.0, tmp_path)


def test_deleting_a_signature_permits_that_change(tmp_path):
    accepted(mjx_insert.minimize, lambda x, _: x**2, 1.0, tmp_path)
    manifest = json.loads((tmp_path / "minimize.json").read_text())
    del manifest["signatures"]["the objective"]
    (tmp_path / "minimize.json").write_text(json.dumps(manifest))
    accepted(mjx_insert.minimize, lambda x, _: x**4, 1.0, tmp_path)
    with pytest.raises(RunError, match="the objective has changed"):
        mjx_insert.minimize(lambda x, _: x**2, 1.0, tmp_path, resume=True)


def bowl(x, _, far=1.0, inner=lambda x: x):
    return (x * inner(x)).sum() + far * jnp.maximum(x - 100, 0).sum()


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"objective": lambda *both: bowl(*both, far=2.0)}, "objective"),
        ({"objective": lambda *both: bowl(*both, inner=jax.lax.stop_gradient)}, "objective"),
        ({"params": np.array([2.0, 1.0])}, "start"),
        ({"optimizer": optax.sgd(optax.piecewise_constant_schedule(0.1, {500: 0.2}))}, "optimizer"),
    ],
)
def test_minimize_refuses_a_change_that_shows_only_later(tmp_path, change, name):
    optimizer = optax.sgd(optax.piecewise_constant_schedule(0.1, {500: 0.1}))
    arguments = {"objective": bowl, "params": np.array([1.0, 2.0]), "optimizer": optimizer}
    accepted(mjx_insert.minimize, out=tmp_path, **arguments)
    with pytest.raises(RunError, match=f"the {name} has changed"):
        mjx_insert.minimize(out=tmp_path, resume=True, **arguments | change)


ROTOR = """<mujoco><worldbody><body><joint name="j"/><geom size="0.1" mass="1"/></body></worldbody>
<actuator><motor joint="j"/></actuator></mujoco>"""


def spin_a_rotor(folder):
    model = mjx_insert.put_model(mujoco.MjModel.from_xml_path(f"{folder}/robot.xml"))

    def objective(torque, _):
        start = jnp.zeros(1)
        return mjx_insert.rollout(model, lambda *_: torque, start, start, 5).qpos[-1, 0] ** 2

    mjx_insert.minimize(objective, jnp.zeros(1), f"{folder}/out", updates=1, batch=1, resume=True)


def test_minimize_knows_a_rollout_of_another_process_and_refuses_a_changed_robot(tmp_path):
    (tmp_path / "robot.xml").write_text(ROTOR)
    python(f"from {__name__} import spin_a_rotor; spin_a_rotor({str(tmp_path)!r})")
    with pytest.raises(BegunError):
        spin_a_rotor(tmp_path)
    edit(tmp_path / "robot.xml", 'mass="1"', 'mass="1.0001"')
    with pytest.raises(RunError, match="the objective has changed"):
        spin_a_rotor(tmp_path)


def test_a_training_refuses_a_changed_loss_term_of_the_same_name_and_weight(tmp_path, move):
    def terms(sign):
        return {"spin": LossTerm(1.0, lambda attempt: 2 + sign * attempt.trajectory.qpos[-1, 5])}

    accepted(mjx_insert.train, "static", tmp_path, extra_terms=terms(1))
    move()
    with pytest.raises(RunError, match="the loss term spin has changed"):
        mjx_insert.train("static", tmp_path, extra_terms=terms(-1), resume=True)
    accepted(mjx_insert.train, "static", tmp_path, extra_terms=terms(1))


def test_a_fit_refuses_a_changed_robot_file(tmp_path):
    log = FIXTURES / "release_0.1" / "swing.csv"
    robot = tmp_path / "rotor.xml"
    shutil.copy(log.with_name("rotor.xml"), robot)
    accepted(actuator.fit, log, robot, tmp_path / "out")
    edit(robot, "<worldbody>", '<option gravity="0 0 -9"/><worldbody>')
    with pytest.raises(RunError, match="a log or the robot has changed"):
        actuator.fit(log, robot, tmp_path / "out", resume=True)


def test_adapting_refuses_a_model_with_other_weights(tmp_path, move):
    log = FIXTURES / "release_0.1" / "swing.csv"
    model = actuator.load_model(RELEASE / "half_fitted" / "best.npz")
    accepted(actuator.adapt, model, log, tmp_path)
    move()
    weights = jax.tree.map(lambda each: 1.1 * each, model.motor.weights)
    other = dataclasses.replace(model, motor=model.motor._replace(weights=weights))
    with pytest.raises(RunError, match="the model to adapt has changed"):
        actuator.adapt(other, log, tmp_path, resume=True)
    accepted(actuator.adapt, model, log, tmp_path)


def test_a_design_of_an_earlier_release_is_guarded_from_its_first_resume(tmp_path):
    out = shutil.copytree(RELEASE / "half_designed", tmp_path / "out")
    task = shutil.copy(RELEASE / "paddle.py", tmp_path / "paddle.py")
    shutil.copy(RELEASE / "paddle.obj", tmp_path)
    accepted(codesign.optimize, task, out)
    edit(task, "miss(motion) + 10 * (", "miss(motion) - 10 / (")
    with pytest.raises(RunError, match="the task's loss has changed"):
        codesign.optimize(task, out, resume=True)
