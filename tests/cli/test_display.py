"""Scores and tables on the terminal."""

from mjx_insert.cli import display
from mjx_insert.presets import PRESET_FOLDER
from mjx_insert.storage.formats import Evaluation


def test_a_cycles_metrics_come_before_the_verdict_and_the_advice(capsys):
    failure = {"failures": ["it missed"], "advice": ["Add [steps]."]}
    display.print_score(Evaluation.read(PRESET_FOLDER / "factory").model_copy(update=failure))
    text = capsys.readouterr().out
    parts = [
        "Yaw error",
        "Torque with gravity",
        "Cycle complete",
        "40.0 bottles per minute",
        "FAILED",
        "- Add [steps].",
    ]
    places = [text.index(part) for part in parts]
    assert places == sorted(places)


def test_a_score_that_lacks_some_metrics_is_shown_without_them(capsys):
    lacking = {"joint_speed_share": None, "torque_share": None}
    display.print_score(Evaluation.read(PRESET_FOLDER / "conveyor").model_copy(update=lacking))
    text = capsys.readouterr().out
    assert "PASSED" in text
    assert "of its limit" not in text
    assert "per minute" not in text


def test_a_users_text_in_a_table_is_not_read_as_markup(capsys):
    display.print_table([["[/bold]", "Error"], [":smile:", "[red]"]])
    text = capsys.readouterr().out
    assert all(part in text for part in ("[/bold]", ":smile:", "[red]"))
