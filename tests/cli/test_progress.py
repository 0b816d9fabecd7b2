"""The progress that a training shows on stderr."""

from mjx_insert.cli import display


def test_progress_tells_the_time_left_at_a_pace_without_the_compile(capsys, monkeypatch):
    monkeypatch.setattr(display, "_LOG_SECONDS", 0)
    with display.training_progress() as show:
        for update, seconds in [(10, 60), (20, 65)]:
            show({"update": update, "updates": 200, "seconds": seconds, "skipped": 0})
    assert "update 20/200, 0:01:30 left" in capsys.readouterr().err
