"""The result of a co-design on the terminal."""

from mjx_insert.cli.codesign import print_design
from mjx_insert.storage.formats import DesignResult
from tests.support import FIXTURES


def test_a_socket_is_shown_with_its_forces_its_lines_for_the_cell_and_its_verdict(capsys):
    stored = DesignResult.read(FIXTURES / "socket_format_1")
    changes = {
        "kept": "plain",
        "plain": "a {cone}",
        "least_wall_mm": 2.5,
        "cell_lines": "[socket]",
        "failures": [],
    }
    print_design(stored.model_copy(update=changes))
    text = capsys.readouterr().out
    parts = [
        "Co-design",
        "the parts are plain: a {cone}.",
        "their least wall is 2.5 mm",
        f"stay under {stored.force_n:.3g} N",
        "[socket]",
        "PASSED",
    ]
    places = [text.index(part) for part in parts]
    assert places == sorted(places)
