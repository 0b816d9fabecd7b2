import base64
import dataclasses
import io
import json
import re
from ctypes.util import find_library

import mujoco
import numpy as np
import pytest
from PIL import Image

import mjx_insert
from mjx_insert.cell.reading import cell_to_toml
from mjx_insert.cell.scene import scene_spec
from mjx_insert.cell.tables import ImperfectionsTable
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.cli import display
from mjx_insert.insertion.report import assumptions, drawing, findings, page, tables
from mjx_insert.insertion.report.animation import animate
from mjx_insert.insertion.report.limit_plots import plot_search
from mjx_insert.insertion.report.margins import Margin, margins
from mjx_insert.insertion.report.replays import phases, replay, worst_cases
from mjx_insert.insertion.training.search import HorizonSearch, Try
from mjx_insert.presets import PRESET_FOLDER
from mjx_insert.reporting import markup
from tests.support import changed, variant

needs_opengl = pytest.mark.skipif(not find_library("EGL"), reason="no headless OpenGL")
MOUNTED = {
    "pedestal": {},
    "ceiling": {
        "robot": {"home_deg": [0, -70, 70, -90, 90, 0]},
        "socket": {"position_mm": [-590, 180, 900]},
    },
    "wall": {
        "robot": {"home_deg": [0, -70, 90, -20, 0, 0]},
        "socket": {"position_mm": [-550, -520, 400], "spread_mm": [30, 0, 40]},
        "conveyor": {"direction": [1, 0, 0]},
    },
}


@pytest.fixture(scope="module")
def score():
    return mjx_insert.evaluate("factory", episodes=3)


@pytest.fixture(scope="module")
def factory(score):
    return make_workcell(score.cell)


@pytest.fixture(scope="module")
def traces(factory, score):
    return replay(factory, score, mjx_insert.load_controller("factory"))


def mounted(cell, mount):
    return changed(changed(cell, **MOUNTED[mount]), robot={"mount": mount})


def orange(picture):
    """Where the bottle is."""
    red, green, blue = np.array(picture.convert("RGB"), int).transpose(2, 0, 1)
    return (red > 1.25 * green) & (green > 2 * blue) & (red > 90)


def test_a_cycles_report_gives_the_verdict_first_and_the_training_last(tmp_path, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "no-such-backend")
    monkeypatch.setattr(page, "quantities_of", lambda _: ["joint_friction"])
    text = mjx_insert.write_report("factory", tmp_path / "r.html", episodes=1).file.read_text()
    parts = ["PASSED", "1 of 1", "95% interval: 20.7% to 100.0%", "40.0", "is simulated"]
    parts += ["<h2>The cycle", "<h2>The error", "Servo lag (ms)", "<h2>The margin", "Jaw clearance"]
    parts += ["<h2>What was assumed", "20,000", "<h2>Where it stops working", "<h2>Training"]
    places = [text.index(part) for part in parts]
    assert places == sorted(places)
    assert "idealised" not in text
    assert not re.search(r'(src|href)="(?!data:)', text)
    for picture in re.findall(r'base64,([^"]+)', text):
        Image.open(io.BytesIO(base64.b64decode(picture))).verify()


def test_the_phases_fill_the_cycle_and_the_rise_ends_clear_of_the_bottle(factory, traces):
    trace, parts = traces[0], phases(factory, traces[0])
    assert [part.name for part in parts] == ["insert", "ride", "rise", "return"]
    assert [parts[0].end, parts[1].end, parts[3].end] == pytest.approx([0.7, 0.8, 1.4])
    assert np.interp(parts[2].end, trace.time, (trace.tip - trace.seat)[:, 2]) == pytest.approx(
        0.06, abs=0.001
    )
    assert phases(factory, trace._replace(tip=trace.seat))[-1].name == "rise"


def test_the_margins_agree_with_the_score(factory, score, traces):
    rows = {each.name.split(" (")[0]: each for each in margins(factory, score.figures, traces)}
    assert all(each.value <= each.limit for each in rows.values())
    for name, key in (
        ("Joint speed", "joint_speed_share"),
        ("Torque with gravity", "torque_share"),
    ):
        assert rows[name].value / rows[name].limit == pytest.approx(score.summary()[key]["worst"])
    sideways, height = rows["Seating, sideways"].value, rows["Seating, in height"].value
    assert max(sideways, height) <= score.figures.ride_error_mm.max() <= np.hypot(sideways, height)
    assert rows["Tool speed"].limit == 1500


@pytest.mark.parametrize(
    ("value", "limit", "shown"),
    [(1, 4, "within"), (4 + 1e-9, 4, "near"), (5, 4, "over"), (0, 0, "within"), (1, None, "none")],
)
def test_a_margin_is_marked_by_its_share(value, limit, shown):
    assert shown in findings.margin_table([Margin("Force", "worst", value, limit, "N")])


def test_an_incomplete_episode_is_the_worst_whatever_its_error(factory, score):
    good = np.arange(3) != (best := score.figures.error_mm.argmin())
    bad = dataclasses.replace(score, figures=score.figures._replace(complete=good, returned=good))
    assert worst_cases(bad)[:2] == [best, score.figures.error_mm.argmax()]
    table = findings.worst_table(factory, bad)
    assert f"<td>{best}</td><td>not home</td>" in table
    assert f"<td>{np.degrees(score.episodes.target_yaw[best]):.0f}</td>" in table


def test_an_ideal_arm_is_flagged_and_every_imperfection_is_listed(workcell, factory):
    assert len(assumptions.idealisations(workcell)) == 4
    assert not assumptions.idealisations(factory)
    keys = ImperfectionsTable.model_fields.keys() - {"delay_steps", "delay_ms"}
    assert len(assumptions.imperfection_table(factory)) == 1 + len(keys)
    assert ["Delay of a command", "2 to 14 ms"] in assumptions.arm_table(factory)


def test_a_users_text_is_escaped(factory):
    guard = {"name": "<b>", "shape": "sphere", "position_mm": [0, 900, 0], "diameter_mm": 9}
    cell = type(factory.cell)(
        **factory.cell.model_dump(exclude_unset=True) | {"obstacles": [guard]}
    )
    assert "&lt;b&gt;" in markup.table(assumptions.line_table(make_workcell(cell)))
    box = findings.verdict_box({"passed": False, "failures": ["a <b>"], "advice": ["Move <b>."]})
    assert box.count("&lt;b&gt;") == 2


@needs_opengl
def test_the_released_bottle_stays_in_the_socket(factory, score, traces, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "")
    monkeypatch.setattr(
        "mjx_insert.insertion.report.animation.CYCLE_FRAMES", 3
    )  # the start, the seating and the end
    yaw = score.episodes.target_yaw[worst_cases(score)[0]]
    animation, bottles = Image.open(io.BytesIO(animate(factory, traces[0], yaw)[0])), []
    for frame in (1, 2):
        animation.seek(frame)
        bottles.append(orange(animation)[:, -360:])
    assert bottles[0].mean() > 0.05
    assert (bottles[0] ^ bottles[1]).mean() < 0.02


@pytest.mark.parametrize("mount", MOUNTED)
def test_a_mounted_robot_has_no_leg_and_its_mount_is_drawn_to_size(factory, mount):
    workcell = make_workcell(mounted(factory.cell, mount))
    world = scene_spec(workcell).worldbody
    legs = [geom for geom in world.geoms if geom.type == mujoco.mjtGeom.mjGEOM_CYLINDER]
    assert len(legs) == 4
    assert np.ptp(dict(drawing._solids(workcell))["mount"], axis=0).max() < 1.5


@needs_opengl
@pytest.mark.parametrize("mount", ["wall", "ceiling"])
def test_a_mount_does_not_hide_the_cell(factory, mount, tmp_path, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "")
    (file := tmp_path / "cell.toml").write_text(cell_to_toml(mounted(factory.cell, mount)))
    picture = Image.open(mjx_insert.draw_cell(file, tmp_path / "cell.png").file)
    assert orange(picture)[:720, :780].sum() > 500


def test_show_draws_the_whole_travel_and_the_turned_bore(factory):
    turned = variant(factory.cell, socket={"yaw_deg": [90, 90]})
    solids = dict(drawing._solids(turned))
    assert np.ptp(solids["range of yaw"], axis=0)[:2] == pytest.approx([0.041, 0.065], abs=2e-4)
    assert solids["socket's travel"][:, 1].max() > -0.12 + 0.3 * 1.4


def test_the_terminal_shows_a_cycles_figures_and_the_advice(score, capsys):
    display.print_score(score.summary() | {"failures": ["it missed"], "advice": ["Add [steps]."]})
    text = capsys.readouterr().out
    parts = ["Yaw error", "Torque with gravity", "Cycle complete", "40.0 bottles per minute"]
    places = [text.index(part) for part in [*parts, "FAILED", "- Add [steps]."]]
    assert places == sorted(places)


def test_the_terminal_shows_a_score_that_lacks_some_metrics(capsys):
    stored = json.loads((PRESET_FOLDER / "conveyor" / "evaluation.json").read_text())
    display.print_score({key: each for key, each in stored.items() if "share" not in key})
    text = capsys.readouterr().out
    assert "PASSED" in text
    assert "per minute" not in text


def test_a_rate_is_never_rounded_to_all_or_none():
    assert [tables.percent(x) for x in (0, 1e-5, 0.9999, 1)] == [
        "0.0%",
        "0.001%",
        "99.990%",
        "100.0%",
    ]


def test_progress_keeps_its_pace_in_an_extra_round_and_drops_it_for_a_new_try(capsys):
    rows = [(10, 100, 60), (100, 100, 69), (110, 200, 70), (200, 200, 79), (10, 200, 5)]
    with display.training_progress() as show:
        for update, updates, seconds in rows:
            row = {"update": update, "updates": updates, "seconds": seconds}
            show(row | {"skipped": 0, "error_mm": 0.25})
    lines = capsys.readouterr().err.splitlines()
    assert lines[2] == "extra round, update 110/200, error 0.250 mm, 0:00:09 left"
    assert lines[4] == "update 10/200, error 0.250 mm"


def test_a_search_over_cycles_is_told_in_whole_cycles():
    tries = Try(60, 1, 1, 0.2, 0.4, [], 50), Try(60, 1, 1, 0.2, 0.4, ["it was late"], 45)
    search = HorizonSearch(10, 800, tries, release_steps=10)
    fastest, pace, _, stopped = tables.search_lines(search)
    assert "60 steps to insert and 50 to return" in fastest
    assert pace.startswith("A cycle takes 1.2 s.")
    assert pace.endswith("46.2 bottles per minute.")
    assert stopped.endswith("45 to return (1150 ms): it was late.")
    Image.open(io.BytesIO(plot_search(search))).verify()
