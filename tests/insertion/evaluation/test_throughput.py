"""A line's bottles per minute."""

import pytest

from mjx_insert.cell.file.reading import read_cell
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.insertion.evaluation.throughput import (
    Supply,
    bottles_per_minute,
    cell_rate,
    supply_of,
)
from mjx_insert.insertion.training.search import HorizonSearch, Try, read_search
from mjx_insert.presets import PRESET_FOLDER
from tests.support import variant


def test_the_rate_counts_the_grippers_closing(factory):
    assert cell_rate(make_workcell(factory)) == pytest.approx(40.0)
    slower = variant(factory, cycle={"release_ms": 150, "return_ms": 700})
    assert cell_rate(slower) == pytest.approx(60 / 1.7)


def test_the_rate_counts_the_wait_for_a_socket(factory):
    # At 300 mm/s, a socket comes every 2 s.
    assert cell_rate(variant(factory, conveyor={"pitch_mm": 600})) == pytest.approx(30)
    # One comes every second and stays for 0.1 s, so a cycle of 1.5 s gets every other one.
    assert bottles_per_minute(1.4, 0.1, Supply(1.0, 0.1)) == pytest.approx(30)
    # If it stays for 0.6 s, the arm serves two of every three.
    assert bottles_per_minute(1.4, 0.1, Supply(1.0, 0.6)) == pytest.approx(40)


def test_a_cycle_with_a_tray_has_its_grip_in_it_once(tmp_path):
    workcell = make_workcell(read_cell(PRESET_FOLDER / "bottling.toml"))
    assert cell_rate(workcell) == pytest.approx(60 / 1.7)
    tried = Try(85, 1000, 4000, 0.1, 0.3, [], return_steps=65)
    HorizonSearch(10.0, 0.0, (tried,), 10, supply_of(workcell), 10).record().write(tmp_path)
    summary = read_search(tmp_path).summary()
    assert summary["cycle_ms"] == 1700
    assert summary["bottles_per_minute"] == pytest.approx(60 / 1.7)
