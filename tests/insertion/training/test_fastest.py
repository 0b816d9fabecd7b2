"""Whole searches for the fastest motion, and their lower bound."""

import contextlib
import json

import numpy as np
import pytest

import mjx_insert
from mjx_insert import RunError, load_controller
from mjx_insert.cell.file.reading import cell_to_toml
from mjx_insert.insertion.training import fastest
from mjx_insert.storage import runs
from tests.support import changed, cli, variant


def test_the_bound_is_the_time_of_a_pure_turn_of_the_base(cell):
    # Only the base can take the tip round the robot, and the bottle's spin is free.
    x = -0.4919
    y = -0.1333
    turn = np.radians(90)
    seat = 1000 * np.array([x * np.cos(turn) - y * np.sin(turn), x * np.sin(turn), 0.2879])
    socket = {"position_mm": seat.tolist(), "spread_mm": [0, 0, 0]}
    still = variant(cell, socket=socket, motion={"steps": 90}, conveyor={"speed_mm_s": [0, 0]})
    assert fastest.cycle_time_bound(still) == pytest.approx((90 + 3) / 180, rel=0.01)


def test_the_bound_with_a_tray_is_two_turns_from_its_farthest_slot_and_the_grippers_times(bottling):
    # The slots are a quarter turn of the base and less from the seat, all at its radius.
    turns = variant(
        bottling,
        robot={"home_deg": [-60, -106, 102, -86, -90, -60]},
        pick={"position_mm": [-300, 400, 140], "slots": [2, 1], "pitch_mm": [600, 0]},
        socket={"position_mm": [-400, 300, 140], "spread_mm": [0, 0, 0]},
        conveyor=None,
    )
    expected = 2 * 90 / 180 + 0.014 + 0.1 + 0.1
    assert fastest.cycle_time_bound(turns) == pytest.approx(expected, rel=0.01)


@pytest.mark.slow
def test_a_search_resumes_compiles_once_and_keeps_the_shortest_pass(cell, tmp_path, monkeypatch):
    monkeypatch.setitem(fastest.SCREEN, "episodes", 20)
    monkeypatch.setitem(fastest.CONFIRM, "episodes", 60)
    blocks = []
    make_block = fastest.task_block

    def once(*arguments):  # a block that traces twice raises by itself
        blocks.append(blocks[0] if blocks else make_block(*arguments))
        return blocks[0]

    def stop(row):
        if row["steps"] < 30:
            raise KeyboardInterrupt

    monkeypatch.setattr(fastest, "task_block", once)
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


@pytest.mark.slow
def test_an_infeasible_cell_exits_1_with_its_constraint_and_no_controller(cell, tmp_path):
    (tmp_path / "cell.toml").write_text(cell_to_toml(changed(cell, tolerances={"error_mm": 0.001})))
    result = cli("fastest", "cell.toml", "--out", "run", "--updates", 20, cwd=tmp_path)
    assert result.returncode == 1, result.stderr
    assert "above 0.001 mm" in result.stdout
    assert not (tmp_path / "run" / runs.CONTROLLER).exists()
    assert json.loads((tmp_path / "run" / "search.json").read_text())["steps"] is None
    assert (tmp_path / "run" / runs.SEARCH_PLOT).read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("at_first", "now", "resumes"),
    [
        ({"tool_speed": 0.02}, {}, True),  # the usual default, and then the search's
        ({}, {"tool_speed": 0.02}, True),  # as in a stored cell, which has every key
        ({"tool_speed": 0.3}, {}, False),
        ({}, {"tool_speed": 0.3}, False),
    ],
)
def test_a_search_resumes_with_the_default_weight_that_it_began_with(
    factory, tmp_path, monkeypatch, at_first, now, resumes
):
    monkeypatch.setattr(fastest, "_advance", lambda *_: None)
    monkeypatch.setattr(fastest, "check_budgets", lambda _: None)
    mjx_insert.fastest(changed(factory, loss=at_first), tmp_path)
    stored = tmp_path / runs.TRIES / "cell" / runs.CELL
    before = stored.read_text()
    refusal = pytest.raises(RunError, match=r"loss\.tool_speed was")
    with contextlib.nullcontext() if resumes else refusal:
        mjx_insert.fastest(changed(factory, loss=now), tmp_path, resume=True)
    assert stored.read_text() == before
