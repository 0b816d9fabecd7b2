"""The search for the fastest motion, its lower bound, and warm starts."""

import dataclasses
import json

import numpy as np
import pytest

import mjx_insert
from mjx_insert import InputError, RunError, load_cell, load_controller
from mjx_insert.cell.reading import cell_to_toml
from mjx_insert.cell.strokes import need
from mjx_insert.controller.runtime import Controller
from mjx_insert.insertion.task.scaling import make_config
from mjx_insert.insertion.task.task import make_task
from mjx_insert.insertion.training import fastest, shortening
from mjx_insert.insertion.training.bound import least_time
from mjx_insert.insertion.training.search import Search, Try, next_try, read_search
from mjx_insert.insertion.training.warm_start import rescaled_networks, warm_cell
from mjx_insert.storage import runs
from tests.support import changed, cli, variant


@pytest.mark.parametrize("shortest", range(12, 33))
def test_the_rule_finds_any_threshold_in_a_few_tries(shortest):
    search = Search(step_ms=10, bound_ms=118)
    while wanted := next_try(search, 30, 100, 2):
        failures = ["too fast"] * (wanted[0] < shortest)
        search = Search(10, 118, (*search.tries, Try(*wanted, 300, 0.1, 0.2, failures)))
    assert search.summary()["steps"] == (shortest if shortest <= 30 else None)
    assert len(search.tries) <= 9
    assert search.summary()["stopped_by"] == ["too fast"] * (shortest > 12)


def test_the_bound_is_the_time_of_a_pure_turn_of_the_base(cell):
    # Only the base can take the tip round the robot, and the bottle's spin is free.
    x, y, turn = -0.4919, -0.1333, np.radians(90)
    seat = 1000 * np.array([x * np.cos(turn) - y * np.sin(turn), x * np.sin(turn), 0.2879])
    socket = {"position_mm": seat.tolist(), "spread_mm": [0, 0, 0]}
    still = variant(cell, socket=socket, motion={"steps": 90}, conveyor={"speed_mm_s": [0, 0]})
    assert least_time(still) == pytest.approx((90 + 3) / 180, rel=0.01)


def test_a_search_resumes_compiles_once_and_keeps_the_shortest_pass(cell, tmp_path, monkeypatch):
    monkeypatch.setitem(fastest.SCREEN, "episodes", 20)
    monkeypatch.setitem(fastest.CONFIRM, "episodes", 60)
    blocks, make_block = [], shortening.task_block

    def once(*arguments):  # a block that traces twice raises by itself
        blocks.append(blocks[0] if blocks else make_block(*arguments))
        return blocks[0]

    def stop(row):
        if row["steps"] < 30:
            raise KeyboardInterrupt

    monkeypatch.setattr(shortening, "task_block", once)
    options = {"updates": 150, "engine": "fused"}
    with pytest.raises(KeyboardInterrupt):
        mjx_insert.fastest(cell, tmp_path, on_progress=stop, **options)
    with pytest.raises(RunError, match="has not finished"):
        load_controller(tmp_path)
    with pytest.raises(RunError, match="Use the resume option"):
        mjx_insert.fastest(cell, tmp_path, **options)
    with pytest.raises(RunError, match=r"socket\.depth_mm was 30"):
        mjx_insert.fastest(changed(cell, socket={"depth_mm": 25}), tmp_path, resume=True)
    search = mjx_insert.fastest(cell, tmp_path, resume=True, engine="fused")
    assert len(blocks) == 2
    assert search.bound_ms / 10 < search.best.steps <= 24
    assert search.best.episodes == 60
    assert search.best.steps - 1 < search.bound_ms / 10 or search.stopped_by.failures
    assert load_controller(tmp_path).duration == pytest.approx(search.best.steps / 100)
    assert mjx_insert.evaluate(tmp_path, episodes=20).figures.error_mm.mean() < 0.5
    page = mjx_insert.write_report(tmp_path, episodes=2).file.read_text()
    assert f"Fastest: {search.best.steps} steps" in page
    assert "Where it stops working" in page


def test_an_infeasible_cell_exits_1_with_its_constraint_and_no_controller(cell, tmp_path):
    (tmp_path / "cell.toml").write_text(cell_to_toml(changed(cell, tolerances={"error_mm": 0.001})))
    result = cli("fastest", "cell.toml", "--out", "run", "--updates", 20, cwd=tmp_path)
    assert result.returncode == 1, result.stderr
    assert "above 0.001 mm" in result.stdout
    assert not (tmp_path / "run" / runs.CONTROLLER).exists()
    assert json.loads((tmp_path / "run" / "search.json").read_text())["steps"] is None
    assert (tmp_path / "run" / runs.SEARCH_PLOT).read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("name", ["static", "line"])
def test_another_scaling_asks_for_the_same_torque(name, cell):
    old = load_controller("conveyor")
    config = make_config(variant(load_cell(name)))._replace(duration=old.config.duration)
    config = config._replace(output_gain=old.config.output_gain)
    (layers,) = rescaled_networks(old, config)
    new = Controller(config, layers, old.control_step, old.envelope)
    state = cell.home + 0.02, np.full(6, 0.1), [-0.6, -0.1, 0.17], [0, 0.1, 0], 0.05
    np.testing.assert_allclose(new(*state), old(*state), atol=1e-9)


def test_a_warm_start_suits_a_new_product_at_once_and_resumes_alone(cell, run_copy, tmp_path):
    jar, rows = changed(cell, bottle={"mass_kg": 0.3, "diameter_mm": 50}), []
    options = {"engine": "fused", "updates": 100}
    mjx_insert.train(jar, tmp_path / "jar", start_from=run_copy, on_progress=rows.append, **options)
    assert rows[0]["error_mm"] < runs.read_metrics(run_copy)[0]["error_mm"] / 50
    assert mjx_insert.evaluate(tmp_path / "jar", episodes=20).passed
    with pytest.raises(RunError, match="not started from that run"):
        mjx_insert.train(jar, tmp_path / "jar", start_from="static", resume=True, **options)
    with pytest.raises(InputError, match="hidden_units"):
        warm_cell(variant(cell, training={"hidden_units": [8]}), load_controller("static"))


@pytest.fixture(scope="module")
def trainer(factory):
    return shortening.Trainer(make_task(variant(factory)), None)


def test_a_cycles_steps_are_split_so_that_neither_stroke_passes_its_floor(trainer):
    splits = np.array([trainer.split(total) for total in range(sum(trainer.floors), 131)])
    assert (tuple(splits[0]), tuple(splits[-1])) == (trainer.floors, (70, 60))
    assert {tuple(each) for each in np.diff(splits, axis=0)} == {(0, 1), (1, 0)}
    for returning, steps in enumerate(trainer.floors):
        shares = [need(trainer.task.workcell, 0.01 * (steps - n), returning).share for n in (0, 3)]
        assert shares[0] <= 1 < shares[1]


@pytest.mark.parametrize("shortest", [60, 111, 120, 130])
def test_the_search_finds_the_shortest_cycle_and_leaves_the_release_alone(
    trainer, tmp_path, shortest
):
    search, fewest = Search(10, 600, (), release_steps=10), sum(trainer.floors)
    while wanted := next_try(search, 130, 100, fewest):
        steps, back = trainer.split(wanted[0])
        new = Try(steps, wanted[1], 300, 0.1, 0.2, ["too fast"] * (wanted[0] < shortest), back)
        search = dataclasses.replace(search, tries=(*search.tries, new))
    summary = search.summary()
    assert summary["cycle_ms"] == 10 * max(shortest, fewest) + 100
    assert summary["cycle_ms"] == 10 * summary["steps"] + 100 + summary["return_ms"]
    assert summary["bottles_per_minute"] == pytest.approx(60_000 / (summary["cycle_ms"] + 100))
    assert len({each.name for each in search.tries}) == len(search.tries) <= 10
    search.record().write(tmp_path)
    assert read_search(tmp_path) == search


@pytest.mark.parametrize(
    ("start", "tables", "message"),
    [
        ("line", {}, "This cell has the position interface, and the run to start from does not"),
        ("factory", {"robot": {"interface": "torque"}, "servo": None}, "from has the position"),
        ("factory", {"cycle": None}, r"from has a \[cycle\], and this cell does not"),
        (
            "factory",
            {
                "bottle": {"size_mm": None, "corner_radius_mm": None, "diameter_mm": 40},
                "socket": {"yaw_deg": None},
            },
            "from has a socket that arrives turned",
        ),
    ],
)
def test_a_warm_start_from_another_kind_of_cell_is_refused(factory, start, tables, message):
    with pytest.raises(InputError, match=message):
        warm_cell(variant(factory, **tables), load_controller(start))


def test_both_networks_of_a_cycle_give_the_same_outputs_under_another_cells_scaling(factory):
    old, socket = load_controller("factory"), {"position_mm": [-560, -200, 150]}
    cell = warm_cell(variant(factory, socket=socket, conveyor={"speed_mm_s": [0, 200]}), old)
    new = make_config(variant(cell))
    config = old.config._replace(center=new.center, gain=new.gain)
    assert abs(config.center - old.config.center).max() > 0.02
    layers, return_layers = rescaled_networks(old, config)
    rescaled = Controller(config, layers, old.control_step, old.envelope, return_layers)
    for time in (0.0, 0.01, 0.9, 0.91):
        state = factory.home, np.full(6, 0.1), [-0.6, -0.1, 0.14], [0, 0.1, 0], time, 1.3
        np.testing.assert_allclose(rescaled(*state), old(*state), atol=1e-9)
