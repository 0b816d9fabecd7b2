"""The commands `evaluate` and `report`, each in a process of its own."""

import json
import re

import numpy as np
import pytest

from mjx_insert.storage import runs
from tests.insertion.report.support import embedded_pictures
from tests.support import cli

pytestmark = pytest.mark.slow


def test_json_is_the_only_output():
    result = cli("evaluate", "static", "--episodes", 20, "--json")
    document = json.loads(result.stdout)
    assert (result.returncode, result.stderr) == (0, "")
    assert (document["passed"], document["seated"]["count"]) == (True, 20)


def test_a_missed_tolerance_exits_1(run_copy):
    file = run_copy / runs.CELL
    file.write_text(file.read_text().replace("error_mm = 0.5", "error_mm = 0.001"))
    result = cli("evaluate", run_copy, "--episodes", 20)
    assert result.returncode == 1
    assert "FAILED" in result.stdout


def test_a_report_spares_other_pages_and_names_damaged_metrics(run_copy):
    notes = run_copy / "notes.html"
    notes.write_text("mine")
    assert "is not a report" in cli("report", run_copy, "--out", notes).stderr
    assert notes.read_text() == "mine"
    with (run_copy / runs.METRICS).open("a") as metrics:
        metrics.write('{"update": 1001}\n')
    assert "metrics.jsonl is damaged" in cli("report", run_copy).stderr


def test_a_presets_report_is_self_contained_and_moves(tmp_path):
    cache = tmp_path / "cache"
    result = cli(
        "report", "conveyor", "--episodes", 20, cwd=tmp_path, MUJOCO_GL="", XDG_CACHE_HOME=cache
    )
    assert (result.returncode, result.stderr) == (0, "Sweep 1 of 1: speed_mm_s\n")
    assert result.stdout.startswith("PASSED")
    assert [folder.name for folder in cache.iterdir()] == ["mjx-insert"]
    page = (tmp_path / "conveyor-report.html").read_text()
    assert not re.search(r'(src|href)="(?!data:)', page)
    animation, *plots = embedded_pictures(page)
    assert len(plots) == 4
    first = np.array(animation.convert("L"), float)
    animation.seek(animation.n_frames - 1)
    last = np.array(animation.convert("L"), float)
    assert (abs(last - first) > 30).mean() > 0.02


def test_without_opengl_the_report_has_its_plots_and_names_stay_text(run_copy):
    run = run_copy.rename(run_copy.with_name("<script>&$name"))
    metrics = run / runs.METRICS
    metrics.write_text(metrics.read_text().replace('"belt"', '"$\\\\nonsense$"'))
    result = cli("report", run, "--episodes", 1, MUJOCO_GL="no-such-backend")
    page = (run / runs.REPORT).read_text()
    assert result.returncode == 0
    assert "apt install" in result.stderr
    assert "apt install" in page
    assert len(embedded_pictures(page)) == 4
    assert "<h1>&lt;script&gt;&amp;$name</h1>" in page
