"""A cell's quote, and the command `show` that prints it."""

import json

import numpy as np
import pytest

from mjx_insert import CellError, quote_cell
from mjx_insert.cell.checks.time_optimal import utilization
from mjx_insert.cell.file.reading import cell_to_toml
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.cli.quote import show
from mjx_insert.insertion.quote.text import quote_lines, quote_tables
from tests.support import changed, cli

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def quote(bottling):
    return quote_cell(bottling)


def test_the_whole_job_is_quoted_with_both_rates_and_what_lies_between(quote):
    assert (quote.problem, quote.cycle_s) == (None, 1.7)
    *_, rates = quote_tables(quote)
    own, *losses, over_a_shift = (float(entry) for _, entry in rates[1:])
    assert (own, len(losses)) == (35.3, 4)
    assert own + sum(losses) == pytest.approx(over_a_shift, abs=0.2)
    *_, assumptions, largest_loss = quote_lines(quote)
    assert "conveyor.run_s = [6.4, 19.2]" in assumptions
    assert "pick.change_s" in largest_loss


def test_a_motion_in_its_least_time_needs_all_of_the_arms_limits(quote, bottling):
    workcell = make_workcell(bottling)
    assert [margin.allotted_ms for margin in quote.time_margins] == [850, 650]
    for returning, margin in enumerate(quote.time_margins):
        needed = utilization(workcell, margin.least_ms / 1000, bool(returning)).fraction
        assert needed == pytest.approx(1, abs=0.05)
        assert margin.margin_ms == pytest.approx(margin.allotted_ms - margin.least_ms, abs=1)


def test_a_socket_is_out_of_reach_once_it_has_used_up_its_margin(cell):
    def moved(distance):
        position = np.array(cell.socket.position_mm)
        position[:2] *= 1 + distance / np.linalg.norm(position[:2])
        socket = {"position_mm": position.tolist(), "spread_mm": [0, 0, 0]}
        return quote_cell(changed(cell, conveyor=None, socket=socket, motion={"steps": 150}))

    margin = moved(0).reach_margin_mm["socket"]
    assert "out of reach" not in (moved(margin - 5).problem or "")
    beyond = moved(margin + 10)
    assert "out of reach" in beyond.problem
    assert beyond.reach_margin_mm == {"socket": pytest.approx(-10, abs=4)}
    assert (beyond.time_margins, beyond.cycle_s, beyond.rate) == ((), None, None)


def test_a_refused_cell_has_its_margins_and_no_rate(bottling, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MUJOCO_GL", "no-such-backend")
    monkeypatch.setattr("mjx_insert.cli.environment.prepare", lambda renders: None)
    file = tmp_path / "cell.toml"
    file.write_text(cell_to_toml(changed(bottling, motion={"steps": 40})))
    with pytest.raises(CellError, match="too short"):
        show(str(file), tmp_path / "cell.png", json=True)
    document = json.loads(capsys.readouterr().out)
    assert (document["feasible"], document["bottles_per_minute"]) == (False, None)
    insertion, way_back = document["time_margins"]
    assert insertion["margin_ms"] < 0 < way_back["margin_ms"]
    assert (tmp_path / "cell.png").is_file()


def test_show_prints_one_json_document_without_a_renderer(quote, tmp_path):
    result = cli("show", "bottling", "--json", cwd=tmp_path, MUJOCO_GL="no-such-backend")
    assert result.returncode == 0
    assert json.loads(result.stdout) == quote.summary()
    assert "no rendered view" in result.stderr
    assert (tmp_path / "bottling.png").is_file()
