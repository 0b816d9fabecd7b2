"""What releases 0.1 (942091b) and 8a7ea2c stored opens whole, and their half-done work resumes.

Those releases wrote the files in `fixtures/`, apart from `fixtures/formats`, which has one file of
each later version. Never write any of them again. `scored_episodes.npz` holds the starts and the
disturbances that those releases drew for the stored scores.
"""

import dataclasses
import json
import re
import shutil
import tomllib
from pathlib import Path

import jax
import numpy as np
import pytest

import mjx_insert
from mjx_insert import RunError, actuator, codesign
from mjx_insert.cell.episodes import Episode
from mjx_insert.cell.file.reading import cell_to_toml, parse_cell, read_cell
from mjx_insert.cell.file.settings import ImperfectionsTable, LossTable
from mjx_insert.cell.file.tables import CellTable, SocketTable
from mjx_insert.cell.snapshot import read_run_cell
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.cli import display
from mjx_insert.cli.codesign import design_table
from mjx_insert.codesign import optimization
from mjx_insert.codesign.report.pictures import draw_design
from mjx_insert.controller.loading import read_controller, save_controller
from mjx_insert.insertion.evaluation import scoring, verdicts
from mjx_insert.insertion.evaluation.sweeps import kept_sweeps
from mjx_insert.insertion.plant.disturbances import nominal_disturbances
from mjx_insert.insertion.report import page
from mjx_insert.insertion.training.run_folder import lock_run
from mjx_insert.insertion.training.search import read_search
from mjx_insert.presets import PRESET_FOLDER, preset_names
from mjx_insert.storage import formats, migrations, runs
from tests.storage.support import contents
from tests.support import FIXTURES, changed, cli, factory_calls

FIRST_RELEASE = FIXTURES / "release_0.1"
RELEASE = FIXTURES / "release_8a7ea2c"
PRESETS = ["static", "conveyor", "line", "tight"]
ONLY_THE_SEED = r"settings: seed was 0 and is now 1\. Resume"
MODELS = {
    kind.file.name.partition("/")[0]: kind
    for kind in vars(formats).values()
    if isinstance(kind, type) and issubclass(kind, formats.Document) and "file" in vars(kind)
}


def read_json(file):
    return json.loads(file.read_text())


def copy_of(name, tmp_path):
    return shutil.copytree(RELEASE / name, tmp_path / "out")


def values_by_key(value, key=""):
    """Return each number and text of a JSON document by its dotted key, without its versions."""
    if not isinstance(value, dict | list):
        return {} if key.endswith(".format") else {key: value}
    found = {}
    for name, inner in value.items() if isinstance(value, dict) else enumerate(value):
        found |= values_by_key(inner, f"{key}.{name}")
    return found


def model_of(file):
    return MODELS.get(file.name) or MODELS.get(file.parent.name)


def json_files(folder):
    return [file for file in sorted(folder.rglob("*.json")) if model_of(file)]


def test_each_version_of_each_format_has_a_fixture():
    found = {(model_of(file), read_json(file)["format"]) for file in json_files(FIXTURES)}
    versions = {(kind, 1 + index) for kind in MODELS.values() for index in range(kind.file.version)}
    assert found == versions


def opens_alone(file):
    """Return False for a `codesign.json` that only a request to resume can upgrade."""
    return file.name != "codesign.json" or read_json(file)["format"] > 2


@pytest.mark.parametrize(
    "file",
    list(filter(opens_alone, json_files(FIXTURES))),
    ids=lambda x: str(x.relative_to(FIXTURES)),
)
def test_a_json_file_opens_with_every_value(file, tmp_path):
    kind = model_of(file)
    stored = read_json(file)
    shutil.copy(file, tmp_path)
    shutil.copy(PRESET_FOLDER / "conveyor" / runs.CELL, tmp_path)
    document = kind.read(tmp_path, file.name)
    now = values_by_key(json.loads(document.text()))
    moved = {key: x for key, x in values_by_key(stored).items() if key not in now or now[key] != x}
    assert all(re.search(r"^\.(fingerprint|probes|(control_only_)?error$)", x) for x in moved)
    if (kind, stored["format"]) == (formats.FitManifest, 1):
        del moved[".fingerprint"]  # today's code cannot make it again
    assert set(moved.values()) <= set(now.values())
    if stored["format"] == kind.file.version:
        assert json.loads(document.text()) == stored


@pytest.mark.parametrize("name", preset_names())
def test_a_preset_is_stored_in_the_current_formats_with_its_verdict(name):
    folder = PRESET_FOLDER / name
    for file in json_files(folder):
        assert read_json(file)["format"] == model_of(file).file.version
    run = verdicts.read_run(name)
    # An imperfection that is newer than the migration is off in a cell that lacks its key.
    known = migrations.migrate_cell({"robot": {}})["imperfections"]
    newer = tuple(f"{key} = " for key in ImperfectionsTable.model_fields if key not in known)
    lines = [line for line in cell_to_toml(run.cell).splitlines() if not line.startswith(newer)]
    assert (folder / runs.CELL).read_text().splitlines() == lines
    assert verdicts.stored_verdict(run).passed


def test_the_migration_knows_every_key_of_a_cell(factory):
    ball = {"shape": "sphere", "position_mm": [500, 500, 500], "diameter_mm": 10}
    cell = changed(factory, obstacles=[ball])
    tables = migrations.migrate_cell(cell.model_dump(mode="json", exclude_defaults=True))
    assert tables.keys() == cell.model_dump().keys()
    assert tables["obstacles"][0].keys() == cell.obstacles[0].model_dump().keys()
    for name, table in cell:
        if isinstance(table, CellTable):
            # An imperfection needs no entry for as long as its default turns it off.
            off = {
                key for key, size in ImperfectionsTable() if not size and name == "imperfections"
            }
            assert tables[name].keys() | off == table.model_dump().keys(), name


@pytest.fixture
def change_defaults(monkeypatch):
    """Return a function that changes the defaults of three keys, as a later release may."""
    defaults = [
        (SocketTable, "wall_mm", 12.0),
        (ImperfectionsTable, "armature", 0.1),
        (LossTable, "neighbour", 3.0),
    ]

    def rebuild():
        for kind in (SocketTable, ImperfectionsTable, LossTable, mjx_insert.Cell):
            kind.model_rebuild(force=True)

    def change():
        for kind, key, value in defaults:
            monkeypatch.setattr(kind.model_fields[key], "default", value)
        rebuild()

    yield change
    monkeypatch.undo()
    rebuild()


@pytest.mark.parametrize("source", [FIRST_RELEASE / "presets" / "line", PRESET_FOLDER / "line"])
def test_a_changed_default_reaches_a_users_cell_and_not_a_stored_run(
    source, tmp_path, change_defaults
):
    run = shutil.copytree(source, tmp_path / "run")
    before = verdicts.read_run(run)
    tables = tomllib.loads((PRESET_FOLDER / "line.toml").read_text()) | {"loss": {}}
    tables["socket"].pop("wall_mm", None)
    change_defaults()
    users = parse_cell(tables)
    assert (users.socket.wall_mm, users.imperfections.armature) == (12, 0.1)
    assert users.loss.neighbour == 3
    after = verdicts.read_run(run)
    assert after.cell == before.cell == read_cell(run / runs.CELL)
    assert after.digests == before.digests
    with lock_run(run, make_workcell(users), {}, resume=True) as resumed:
        assert resumed.cell == before.cell


def test_a_key_that_was_set_and_is_now_left_out_is_a_change(tmp_path):
    run = shutil.copytree(PRESET_FOLDER / "line", tmp_path / "run")
    tables = tomllib.loads((PRESET_FOLDER / "line.toml").read_text())
    del tables["imperfections"]["torque_gain"]
    lock = lock_run(run, make_workcell(parse_cell(tables)), {}, resume=True)
    with pytest.raises(RunError, match=r"imperfections\.torque_gain was 0\.1"), lock:
        pass


@pytest.mark.slow
@pytest.mark.parametrize("name", [*PRESETS, "run_format_1", "memory_format_1"])
@pytest.mark.filterwarnings("ignore:.*(FAILED its cell|is unproven)")
def test_a_controller_of_format_1_gives_the_same_torques(name):
    run = FIRST_RELEASE / "presets" / name if name in PRESETS else FIXTURES / name
    controller = mjx_insert.load_controller(run)
    with np.load(FIRST_RELEASE / "torques.npz") as episodes:
        rows = [np.split(row, [6, 12, 15, 18, 19, 25]) for row in episodes[name]]
    with jax.enable_x64():  # in float32, a memory that is fed another's states drifts
        network = mjx_insert.load_flax_controller(run)
        step = jax.jit(lambda *inputs: network.step(*inputs))
        memory = network.initial_memory()
        for *state, (time,), torque, (status,) in rows:
            np.testing.assert_allclose(controller(*state, time), torque, rtol=0, atol=1e-7)
            assert controller.status == status
            in_flax, memory = step(memory, *state, time)
            np.testing.assert_allclose(in_flax, torque, rtol=0, atol=1e-6)


@pytest.mark.parametrize("generated", [False, True])
def test_a_controller_of_format_2_gives_the_same_commands(generated):
    with pytest.warns(UserWarning, match="unproven"):
        controller = mjx_insert.load_controller(RELEASE / "factory", generated=generated)
    for state, yaw, command, status in factory_calls():
        np.testing.assert_allclose(controller(*state, yaw), command, rtol=0, atol=1e-7)
        assert controller.status == status


def replay_scored_episodes(monkeypatch, name):
    """Make scoring use the episodes of a fixture's stored score. Today its seed gives others."""
    with np.load(RELEASE / "scored_episodes.npz") as stored:
        keys = [key for key in stored if key.startswith(f"{name}.")]
        arrays = {key.removeprefix(f"{name}."): stored[key] for key in keys}
    episodes = Episode(arrays.pop("qpos"), arrays.pop("target_pos"), arrays.pop("target_vel"))

    def disturbances(workcell, _seed, index):
        # Any offset of the camera is part of the recorded noise.
        recorded = {field: values[index] for field, values in arrays.items()}
        return nominal_disturbances(workcell)._replace(**recorded)

    monkeypatch.setattr(scoring, "sample_episodes", lambda *_: episodes)
    monkeypatch.setattr(scoring, "sample_disturbances", disturbances)


@pytest.mark.slow
@pytest.mark.parametrize("name", PRESETS)
def test_a_released_preset_scores_the_same_under_the_same_keys(name, tmp_path, monkeypatch):
    before = read_json(FIRST_RELEASE / "scores.json")[name]
    run = shutil.copytree(FIRST_RELEASE / "presets" / name, tmp_path / name)
    printed = json.loads(cli("evaluate", run, "--episodes", 20, "--seed", 11, "--json").stdout)
    assert values_by_key(printed).keys() >= values_by_key(before).keys()
    assert (before.pop("format"), printed["format"]) == (1, 2)
    replay_scored_episodes(monkeypatch, name)
    now = mjx_insert.evaluate(run, episodes=20, seed=11).summary()
    for key, value in before.items():
        if isinstance(value, dict) and "mean" in value:
            # Contact amplifies rounding.
            assert now[key]["mean"] == pytest.approx(
                value["mean"], 0.05 if name == "tight" else 1e-6
            )
        else:
            assert now[key] == value


@pytest.mark.slow
def test_a_run_of_format_1_scores_the_same_and_resumes(tmp_path, monkeypatch):
    folder = shutil.copytree(FIXTURES / "run_format_1", tmp_path / "run")
    stored = read_json(folder / "evaluation.json")
    with monkeypatch.context() as patch:
        replay_scored_episodes(patch, "run_format_1")
        now = verdicts.read_run(folder).score(stored["episodes"], stored["seed"]).summary()
    assert now["error_mm"] == pytest.approx(stored["error_mm"], rel=1e-3)
    assert not mjx_insert.evaluate(folder, episodes=stored["episodes"]).passed
    with np.load(folder / runs.CONTROLLER) as arrays:
        stored_kernel = arrays["kernel_0"]
    (folder / runs.CONTROLLER).unlink()
    controller = mjx_insert.train(folder / runs.CELL, folder, resume=True, engine="fused")
    kernel, _ = controller.layers[0]
    np.testing.assert_array_equal(kernel, stored_kernel)


@pytest.mark.slow
def test_a_memory_a_sweep_and_a_search_of_format_1_still_read(tmp_path, monkeypatch):
    folder = shutil.copytree(FIXTURES / "memory_format_1", tmp_path / "run")
    (stored,) = kept_sweeps(folder)["delay_steps"].points
    replay_scored_episodes(monkeypatch, "memory_format_1")
    swept = mjx_insert.sweep(folder, "delay_steps", [stored.value], episodes=stored.episodes)
    (now,) = swept["points"]
    assert now["error_mm"] == pytest.approx(stored.error_mm.model_dump(), rel=1e-3)
    assert read_search(folder).tries[0].steps == 30


def test_a_run_opens_with_every_array_setting_and_figure(tmp_path, capsys):
    run = RELEASE / "factory"
    save_controller(read_controller(run / runs.CONTROLLER), tmp_path / "again.npz")
    with np.load(run / runs.CONTROLLER) as before, np.load(tmp_path / "again.npz") as now:
        np.testing.assert_equal({name: now[name] for name in before}, dict(before) | {"format": 3})
    cell = read_run_cell(run).model_dump(mode="json")
    for name, table in formats.RunManifest.read(run).cell.items():
        if isinstance(table, dict):
            assert cell[name].items() >= table.items(), name
    assert len(runs.read_metrics(run)) == 100
    display.print_score(formats.Evaluation.read(run))
    assert "PASSED" in capsys.readouterr().out


@pytest.mark.slow
def test_a_sweep_of_an_earlier_release_is_measured_again_for_the_report(tmp_path, monkeypatch):
    run = shutil.copytree(FIXTURES / "memory_format_1", tmp_path / "run")
    stored = read_json(run / "sweeps" / "delay_steps.json")

    def stop(_, name, values, **__):
        raise InterruptedError(name, values)

    monkeypatch.setattr(page, "measure_sweep", stop)
    with pytest.raises(InterruptedError) as asked:
        mjx_insert.write_report(run, episodes=2)
    assert asked.value.args == ("delay_steps", [point["value"] for point in stored["points"]])


@pytest.mark.slow
def test_a_numpy_integer_is_still_a_seed():
    assert mjx_insert.evaluate("static", episodes=1, seed=np.int64(3)).summary()["seed"] == 3


@pytest.mark.slow
def test_a_half_trained_run_goes_on_from_its_checkpoint(tmp_path):
    run = shutil.copytree(FIRST_RELEASE / "half_trained", tmp_path / "run")
    (first,) = runs.read_metrics(run)
    # The user's file left the rotors to a default that has changed since.
    source = tmp_path / "mine.toml"
    source.write_text((run / "cell.toml").read_text().replace("armature_kg_m2 =", "#"))
    rows = []
    mjx_insert.train(source, run, resume=True, engine="fused", on_progress=rows.append)
    assert [row["update"] for row in rows] == [20, 30]
    assert runs.read_metrics(run) == [first, *rows]
    assert values_by_key(rows[0]).keys() >= values_by_key(first).keys()
    assert rows[1]["loss"] < rows[0]["loss"] < first["loss"]
    assert read_run_cell(run).robot.armature_kg_m2 == 0.1


@pytest.mark.slow
def test_a_cycle_that_was_stopped_in_an_extra_round_resumes_there(tmp_path):
    run = copy_of("second_round", tmp_path)
    rows = []
    mjx_insert.train(run / runs.CELL, run, resume=True, engine="fused", on_progress=rows.append)
    assert [(row["update"], row["skipped"]) for row in rows] == [(40, 0)]
    assert runs.read_metrics(run)[:3] == runs.read_metrics(RELEASE / "second_round")
    assert read_controller(run / runs.CONTROLLER).cycle_time == pytest.approx(1.4)


@pytest.mark.slow
def test_a_half_done_design_goes_on_from_its_checkpoint(tmp_path, quick_compiles):
    out = copy_of("half_designed", tmp_path)
    rows = []
    result = codesign.optimize(RELEASE / "paddle.py", out, resume=True, on_progress=rows.append)
    assert [(row["method"], row["update"]) for row in rows] == [("codesign", 20)]
    expected = read_json(RELEASE / "expected.json")["design"]
    assert result.keys() == expected.keys()
    for key, value in expected.items():
        assert result[key] == (value if isinstance(value, str) else pytest.approx(value, rel=0.02))


@pytest.mark.slow
def test_a_half_done_fit_goes_on_from_its_checkpoint(tmp_path, quick_compiles):
    out = copy_of("half_fitted", tmp_path)
    log = FIRST_RELEASE / "swing.csv"
    rows = []
    actuator.fit(log, log.with_name("rotor.xml"), out, resume=True, on_progress=rows.append)
    assert [(row["method"], row["update"]) for row in rows] == [("network", 20)]
    figures = actuator.evaluate(out, log)
    expected = read_json(RELEASE / "expected.json")["fit"]
    for key in ("pose_error_deg", "baselines_pose_error_deg"):
        assert figures[key] == pytest.approx(expected[key], rel=0.02)


@pytest.mark.slow
def test_a_half_done_adaptation_of_a_model_of_format_1_keeps_its_network(tmp_path, quick_compiles):
    out = copy_of("half_adapted", tmp_path)
    model = FIRST_RELEASE / "half_fitted" / "best.npz"
    rows = []
    actuator.adapt(model, FIRST_RELEASE / "swing.csv", out, resume=True, on_progress=rows.append)
    assert [row["update"] for row in rows if row["method"] == "network"] == [20, 30]
    for name in ("linear", "friction", "friction_500"):
        assert contents(out / "format_1" / name) == contents(RELEASE / "half_adapted" / name)


def test_an_upgrade_leaves_the_stages_of_a_fit_of_format_2_in_place(tmp_path):
    out = copy_of("half_fitted", tmp_path)
    migrations.upgrade_fit(out)
    assert contents(out) == contents(RELEASE / "half_fitted")


def test_an_upgrade_of_a_fit_that_is_stopped_at_any_move_can_be_repeated(tmp_path, monkeypatch):
    whole = shutil.copytree(FIRST_RELEASE / "half_fitted", tmp_path / "whole")
    migrations.upgrade_fit(whole)
    out = shutil.copytree(FIRST_RELEASE / "half_fitted", tmp_path / "out")
    rename = Path.rename

    def move_and_stop(file, target):
        rename(file, target)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", move_and_stop)
        for _ in (whole / "format_1").iterdir():
            with pytest.raises(KeyboardInterrupt):
                migrations.upgrade_fit(out)
    migrations.upgrade_fit(out)
    assert contents(out) == contents(whole)


@pytest.mark.slow
def test_a_half_done_fit_of_format_1_goes_on_from_its_best_model(tmp_path, quick_compiles):
    out = shutil.copytree(FIRST_RELEASE / "half_fitted", tmp_path / "out")
    before = contents(out)
    stored = formats.ValidationRecord.read(out).rows
    log = FIRST_RELEASE / "swing.csv"
    with pytest.raises(RunError, match=ONLY_THE_SEED):
        actuator.fit(log, log.with_name("rotor.xml"), out, seed=1, resume=True)
    for _ in range(2):
        actuator.fit(log, log.with_name("rotor.xml"), out, resume=True)
    rows = formats.ValidationRecord.read(out).rows
    assert rows[0].pose == pytest.approx(min(row.pose for row in stored), rel=1e-3)
    assert rows[-1].update == 20
    assert contents(out / "format_1") == {x: y for x, y in before.items() if x.name != "fit.json"}


@pytest.mark.slow
def test_a_model_of_format_1_scores_the_same(quick_compiles):
    before = read_json(FIRST_RELEASE / "actuator.json")["evaluate"]
    model = actuator.load_model(FIRST_RELEASE / "half_fitted" / "best.npz")
    now = values_by_key(actuator.evaluate(model, FIRST_RELEASE / "swing.csv"))
    for key, value in values_by_key(before).items():
        assert now[key] == (value if isinstance(value, str) else pytest.approx(value, rel=0.02))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "robot"),
    [
        ("fit_ur5e", "ur5e"),
        ("fit_cell", RELEASE / "begun" / "tight.toml"),
        ("fit_defaults", RELEASE / "begun" / "defaults.toml"),
    ],
)
def test_a_fit_of_a_built_in_arm_is_still_recognised(tmp_path, name, robot):
    out = copy_of(f"begun/{name}", tmp_path)
    log = tmp_path / "commands.csv"
    log.write_text((FIXTURES / "logs" / "misread" / "clean.csv").read_text().replace("tau", "cmd"))
    with pytest.raises(RunError, match=ONLY_THE_SEED):
        actuator.fit(log, robot, out, step_ms=2, seed=1, resume=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("flip", None),
        ("assemble", None),
        ("gripper", "begun/tight.toml"),
        ("socket", "begun/tight.toml"),
        ("gripper_factory", "factory/cell.toml"),
        ("gripper_defaults", "begun/defaults.toml"),
        ("gripper_unlimited", "../run_without_limit/cell.toml"),
    ],
)
def test_a_built_in_design_is_still_recognised(tmp_path, name, cell):
    out = copy_of(f"begun/{name}", tmp_path)
    with pytest.raises(RunError, match=ONLY_THE_SEED):
        codesign.optimize(
            name.partition("_")[0], out, cell=cell and RELEASE / cell, seed=1, resume=True
        )


@pytest.mark.slow
def test_a_design_is_still_recognised_once_its_small_angles_are_confirmed(tmp_path):
    out = copy_of("begun/gripper_small_angles", tmp_path)
    tables = tomllib.loads((RELEASE / "begun" / "small_angles.toml").read_text())
    tables["socket"]["yaw_deg"] = [177, 182.5]
    tables["obstacles"][0]["rotation_deg"] = [180, 0, 2.5]
    with pytest.raises(RunError, match=ONLY_THE_SEED):
        codesign.optimize("gripper", out, cell=parse_cell(tables), seed=1, resume=True)
    assert formats.DesignManifest.read(out).cell["socket"]["yaw_deg"] == [-3, 2.5]


@pytest.mark.slow
@pytest.mark.parametrize("task", read_json(FIRST_RELEASE / "fingerprints.json"))
def test_a_built_in_design_of_format_1_is_still_recognised(tmp_path, task):
    begin_in_format_1(tmp_path, task, seed=0)
    with pytest.raises(RunError, match=ONLY_THE_SEED):
        codesign.optimize(task, tmp_path, seed=1, resume=True)


def begin_in_format_1(folder, task, seed):
    fingerprint = read_json(FIRST_RELEASE / "fingerprints.json")[task]
    plan = {"format": 1, "task": task, "seed": seed, "updates": 7, "fingerprint": fingerprint}
    (folder / "codesign.json").write_text(json.dumps(plan))


@pytest.mark.parametrize(
    ("source", "task", "cell"),
    [
        (FIXTURES / "socket_format_1", "socket", "factory"),
        (RELEASE / "begun" / "gripper", "gripper", "line"),
        (RELEASE / "begun" / "flip", "reach", None),
        (FIXTURES / "codesign_format_1", RELEASE / "paddle.py", None),
    ],
)
@pytest.mark.slow
def test_a_design_that_began_with_another_task_is_left_as_it_is(tmp_path, source, task, cell):
    out = shutil.copytree(source, tmp_path / "out")
    if task == RELEASE / "paddle.py":
        task = dataclasses.replace(codesign.load_task(task), substeps=9)
    with pytest.raises(RunError, match="the task has changed"):
        codesign.optimize(task, out, cell=cell, resume=True)
    assert contents(out) == contents(source)


@pytest.mark.slow
def test_a_finished_socket_of_format_1_gives_its_result_again(tmp_path):
    out = shutil.copytree(FIXTURES / "socket_format_1", tmp_path / "out")
    stored = read_json(out / "result.json")
    result = codesign.optimize("socket", out, resume=True)
    assert result == codesign.read_result(out)
    assert result["force_n"] == result["replay_error"] == stored["error"]
    assert "mjx-insert report" in draw_design(out)[0]
    assert design_table(formats.DesignResult.model_validate(result))[1:] == [
        ["The starting design", "242", "0"],
        ["Co-design", "1.31e+03", "1.33e+03"],
    ]
    with pytest.raises(RunError, match=r"cell\.socket\.clearance_mm was"):
        codesign.optimize("socket", out, cell="factory", resume=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["flip", "socket"])
def test_unfinished_work_of_format_1_on_a_redefined_task_is_kept_aside(tmp_path, monkeypatch, name):
    begin_in_format_1(tmp_path, name, seed=3)
    shutil.copytree(FIXTURES / "codesign_format_1" / "control_only", tmp_path / "control_only")

    def stop(task, _cell, _out, seed, _on_progress):
        raise KeyboardInterrupt(task.updates, seed)

    task = codesign.load_task(name) if name == "flip" else name
    monkeypatch.setattr(optimization, "_design", stop)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt, match=r"\(7, 3\)"):
            codesign.optimize(task, tmp_path, resume=True)
        assert (tmp_path / "format_1" / "control_only" / "checkpoints" / "200").is_dir()
        assert not (tmp_path / "control_only").exists()
