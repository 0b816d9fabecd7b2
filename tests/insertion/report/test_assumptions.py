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


def test_a_tray_its_jaws_and_the_stops_are_listed(bottling):
    rows = dict(assumptions.line_table(variant(bottling, tool={"jaw_thickness_mm": 2})))
    assert rows["Tray"].startswith("3 by 4 slots, 70 by 70 mm apart, from x -450, y -210, z 140 mm")
    assert rows["Pocket"] == "20 mm deep, 2 mm clearance, at a yaw of 90°"
    assert "67 mm in diameter" in rows["Open jaws"]  # 55 mm, and twice 4 mm and 2 mm
    assert "20% of the episodes" in rows["Stops"]
    assert "400 to 800 ms" in rows["Stops"]
    nest = variant(bottling, pick={"slots": [1, 1]}, conveyor=None)
    labels = dict(assumptions.line_table(nest)).keys()
    assert labels & {"Nest", "Tray", "Stops"} == {"Nest"}
