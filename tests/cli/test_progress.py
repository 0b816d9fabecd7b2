"""The progress lines that a training prints when stderr is not a terminal."""

from mjx_insert.cli import progress


def row(update, updates, seconds):
    return {"update": update, "updates": updates, "seconds": seconds, "skipped": 0}


def test_the_time_left_follows_from_a_pace_without_the_compile(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_LOG_INTERVAL_S", 0)
    with progress.training_progress() as show:
        show(row(10, 200, seconds=60))
        show(row(20, 200, seconds=65))
    assert "update 20/200, 0:01:30 left" in capsys.readouterr().err


def test_the_pace_is_kept_in_an_extra_round_and_dropped_for_a_new_try(capsys):
    rows = [
        row(10, 100, seconds=60),
        row(100, 100, seconds=69),
        row(110, 200, seconds=70),
        row(200, 200, seconds=79),
        row(10, 200, seconds=5),
    ]
    with progress.training_progress() as show:
        for each in rows:
            show(each | {"error_mm": 0.25})
    _, _, extra_round, _, new_try = capsys.readouterr().err.splitlines()
    assert extra_round == "extra round, update 110/200, error 0.250 mm, 0:00:09 left"
    assert new_try == "update 10/200, error 0.250 mm"
