"""The report's page and its templates."""

import re

import pytest

import mjx_insert
from mjx_insert.insertion.report import page
from mjx_insert.insertion.report.findings import Margin
from mjx_insert.reporting.pages import load_template
from tests.insertion.report.support import embedded_pictures


@pytest.fixture(scope="module")
def macros():
    return load_template(page.TEMPLATES / "findings.html").module


@pytest.mark.slow
def test_a_cycles_report_gives_the_verdict_first_and_the_training_last(tmp_path, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "no-such-backend")
    monkeypatch.setattr(page, "quantities_of", lambda _: ["joint_friction"])
    text = mjx_insert.write_report("factory", tmp_path / "r.html", episodes=1).file.read_text()
    parts = [
        "PASSED",
        "1 of 1",
        "95% interval: 20.7% to 100.0%",
        "40.0",
        "is simulated",
        "<h2>The cycle",
        "<h2>The error",
        "Servo lag (ms)",
        "<h2>The margin",
        "Jaw clearance",
        "<h2>What was assumed",
        "20,000",
        "<h2>Where it stops working",
        "<h2>Training",
    ]
    places = [text.index(part) for part in parts]
    assert places == sorted(places)
    assert "idealised" not in text
    assert not re.search(r'(src|href)="(?!data:)', text)
    pictures = embedded_pictures(text)
    assert len(pictures) == 4
    for picture in pictures:
        picture.verify()


@pytest.mark.slow
def test_a_report_with_a_tray_has_the_grip_the_stops_and_the_quote_and_no_home(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("MUJOCO_GL", "no-such-backend")
    monkeypatch.setattr(page, "quantities_of", lambda _: [])
    text = mjx_insert.write_report("bottling", tmp_path / "r.html", episodes=2).file.read_text()
    findings, _ = text.split("<h2>The cell file")
    prose = re.sub(r'src="[^"]+"', "", findings)
    for part in ("35.3", "Next slot", "Grip, yaw", "On the next bottle", "Belt stopped", "Pocket"):
        assert part in prose
    rate = mjx_insert.quote_cell("bottling").rate.bottles_per_minute
    assert f"<b>{rate:.1f}</b>over a shift" in prose
    assert "Changing the tray" in prose
    assert "home" not in prose.lower()
    assert len(embedded_pictures(text)) == 4


@pytest.mark.parametrize(
    ("value", "limit", "shown"),
    [
        (1, 4, '<i class="within" style="width: 25.0%"></i></span>25%'),
        (4 + 1e-9, 4, '<i class="near" style="width: 100.0%"></i></span>100%'),
        (5, 4, '<i class="over" style="width: 100.0%"></i></span><b>exceeded</b>'),
        (0, 0, '<i class="within" style="width: 0.0%"></i></span>0%'),
        (1, 0, '<i class="over" style="width: 100.0%"></i></span><b>exceeded</b>'),
        (1, None, "none set"),
    ],
)
def test_a_margin_is_marked_by_its_fraction_of_the_limit(macros, value, limit, shown):
    assert shown in macros.margin_table([Margin("Force", "worst", value, limit, "N")])


def test_a_users_text_in_a_failure_or_its_advice_is_escaped(macros):
    box = macros.verdict_box({"passed": False, "failures": ["a <b>"], "advice": ["Move <b>."]})
    assert "<li>A &lt;b&gt;.</li>" in box
    assert "<li>Move &lt;b&gt;.</li>" in box
