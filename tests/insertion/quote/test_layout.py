"""The search for a layout."""

import json
import math
import re

import numpy as np
import pytest

from mjx_insert import InputError, quote_cell, search_layout
from mjx_insert.cell.file.reading import read_cell
from mjx_insert.cell.lane import tip_at_home
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.insertion.quote.layout import UTILIZATION
from mjx_insert.insertion.quote.line import running_times
from mjx_insert.presets import PRESET_FOLDER
from mjx_insert.robot.description import UR_ARMATURE
from tests.support import cli

BOTTLING = (PRESET_FOLDER / "bottling.toml").read_text()
# The tray is far up the belt, and the seats are beyond a UR5's reach.
FAR_APART = (
    BOTTLING.replace("[-450, -210, 140]", "[-720, -500, 140]")
    .replace("[-590, -180, 140]", "[-880, -100, 140]")
    .replace("[-4, -106, 102, -86, -90, -4]", "[19, -62, 50, -78, -90, 19]")
    .replace('model = "ur5e"', 'model = "ur5e"\nspeed_limit_deg_s = 170  # derated')
    + """
[[obstacles]]  # the fence
shape = "box"
position_mm = [-1200, 0, 300]
size_mm = [20, 2000, 600]
"""
)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    file = tmp_path_factory.mktemp("layout") / "far.toml"
    file.write_text(FAR_APART)
    return file


@pytest.fixture(scope="module")
def search(source):
    out = source.with_name("best.toml")
    return search_layout(source, 20, base_mm=300, tray_mm=150, zone_mm=40, arms=["ur5"], out=out)


@pytest.mark.slow
def test_a_cell_out_of_reach_is_laid_out_to_pass_at_the_rate_that_is_promised(source, search):
    assert "out of" in search_layout(source, 20, arms=["ur5"]).refused["ur5"]
    quote = quote_cell(search.file)
    assert (search.reached, quote.problem) == (True, None)
    assert quote.rate == search.best.rate
    for margin in quote.time_margins:
        assert 0.95 * UTILIZATION - 0.03 < margin.utilization <= UTILIZATION


@pytest.mark.slow
def test_the_parts_move_over_the_floor_as_reported_and_within_their_bounds(source, search):
    old = make_workcell(read_cell(source))
    new = make_workcell(read_cell(search.file))
    best = search.best

    def over_the_floor(before, after):
        return 1000 * (after - before) + best.base_mm

    (old_fence,) = old.obstacles
    (new_fence,) = new.obstacles
    assert over_the_floor(old_fence.pose[:3, 3], new_fence.pose[:3, 3]) == pytest.approx([0, 0, 0])
    assert over_the_floor(old.tray.origin, new.tray.origin) == pytest.approx(best.tray_mm)
    home = over_the_floor(tip_at_home(old), tip_at_home(new))
    assert home == pytest.approx(best.tray_mm, abs=0.5)
    across, along, up = over_the_floor(old.socket.position, new.socket.position)
    growth = 1000 * (new.socket.spread - old.socket.spread)[1]
    assert (across, up) == pytest.approx((0, 0))
    assert abs(along) + abs(growth) <= 40 + 1e-6
    assert 0 < math.hypot(*best.base_mm) <= 300
    # The tray goes as far as it may towards the zone.
    assert 140 < math.hypot(*best.tray_mm) <= 150
    assert best.tray_mm[1] > 120
    assert running_times(new) == pytest.approx(running_times(old))


@pytest.mark.slow
def test_another_arm_has_its_own_rotors_limits_and_tick_and_the_comments_stay(search):
    robot = read_cell(search.file).robot
    assert (robot.model, robot.speed_limit_deg_s) == ("ur5", None)
    assert search.best.step_ms == 8
    text = search.file.read_text()
    assert all(line.partition("#")[2] in text for line in FAR_APART.splitlines())


@pytest.mark.slow
def test_a_rate_that_the_belt_cannot_supply_is_named_and_exits_1(tmp_path):
    text = re.sub(r"home_deg = .*", "home_mm = [-400, -100, 300]", BOTTLING)
    (tmp_path / "heavy.toml").write_text(text.replace("mass_kg = 1.1", "mass_kg = 6"))
    arguments = ["--rate", 40, "--arms", "ur5e", "ur10e", "--out", "best.toml", "--json"]
    result = cli("layout", "heavy.toml", *arguments, cwd=tmp_path)
    document = json.loads(result.stdout)
    assert (result.returncode, document["reached"]) == (1, False)
    assert "The belt brings only 36.4 sockets" in document["limits"][0]
    assert "payload" in document["refused"]["ur5e"]
    written = read_cell(tmp_path / "best.toml")
    assert (written.robot.model, written.robot.armature_kg_m2) == ("ur10e", UR_ARMATURE["ur10e"])
    assert written.robot.home_mm == (-400, -100, 300)
    assert not np.any([document["best"][key] for key in ("base_mm", "tray_mm", "zone_mm")])


@pytest.mark.parametrize(
    ("cell", "arguments", "words"),
    [
        ("bottling", {"rate": 0}, "bottles a minute"),
        ("bottling", {"rate": math.nan}, "bottles a minute"),
        ("bottling", {"base_mm": 0.2}, "in millimetres"),
        ("bottling", {"zone_mm": -5}, "in millimetres"),
        ("bottling", {"arms": ["ur20"]}, "ur10e"),
        ("bottling", {"out": PRESET_FOLDER / "bottling.toml"}, "exists already"),
        ("factory", {"tray_mm": 50}, "no tray"),
        ("conveyor", {}, r"no table \[cycle\]"),
    ],
)
def test_bad_input_is_refused(cell, arguments, words):
    with pytest.raises(InputError, match=words):
        search_layout(cell, **{"rate": 30} | arguments)
