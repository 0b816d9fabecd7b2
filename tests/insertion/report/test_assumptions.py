"""The tables of what a cell assumes."""

from mjx_insert.cell.file.settings import ImperfectionsTable
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.insertion.report import assumptions
from tests.support import variant


def test_an_ideal_arm_is_flagged(workcell, factory):
    assert len(assumptions.idealisations(workcell)) == 4
    assert not assumptions.idealisations(make_workcell(factory))


def test_every_imperfection_is_listed(factory):
    workcell = make_workcell(factory)
    keys = ImperfectionsTable.model_fields.keys() - {"delay_steps", "delay_ms"}
    assert len(assumptions.imperfection_table(workcell)) == 1 + len(keys)
    assert ["Delay of a command", "2 to 14 ms"] in assumptions.arm_table(workcell)


def test_an_obstacle_is_listed_by_the_users_name_for_it(factory):
    guard = {"name": "<b>", "shape": "sphere", "position_mm": [0, 900, 0], "diameter_mm": 9}
    assert ["Obstacles", "<b>"] in assumptions.line_table(variant(factory, obstacles=[guard]))
