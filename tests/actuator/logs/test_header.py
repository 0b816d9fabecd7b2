"""Finding a CSV file's columns by their names or their column numbers."""

import json

import numpy as np
import pytest

from tests.actuator.logs.support import BY_PLACE, PLAIN, QPOS, assert_motion, column_map, retitled


@pytest.mark.parametrize(
    ("title", "name"),
    [
        ("#{} angle", "## angle"),
        ("Axis #{}", "Axis ##"),
        ("Axis #{}", "Axis #"),
        ("arm2.joint[{}].pos", "arm2.joint[#].pos"),
        ("Position {} (actual)", "position # (actual)"),
        ("pos(J{})", "pos(J#)"),
        ("a{}", "a#"),
        ("Winkel*{}+ü", "Winkel*#+\\u00fc"),
    ],
)
@pytest.mark.parametrize("clock", ["%time", "# time", "Sample #", "#"])
def test_any_name_can_be_mapped(read, title, name, clock):
    text = retitled(PLAIN, t=clock, q=title)
    time = f'columns = "{clock}", unit = "s"'
    for columns in (f'"{name}"', json.dumps([title.format(i) for i in range(6)])):
        position = f'columns = {columns}, unit = "rad"'
        assert_motion(read(text, column_map(time=time, position=position)))


def test_a_column_with_an_unknown_ending_is_not_left_out_in_silence(read, caplog):
    assert "effort" not in read(retitled(PLAIN, tau="tau{}_ext")).channels
    assert "tau0_ext is not read as the effort" in caplog.text


def test_a_first_row_that_lacks_a_value_is_no_header(read):
    columns = 'time = { columns = 1, unit = "s" }\nposition = { columns = [2, 3], unit = "rad" }'
    log = read(PLAIN.split("\n", 1)[1].replace("0.000000000", "n/a", 1), columns)
    np.testing.assert_allclose(log.channels["position"], QPOS[1:, :2], atol=1e-9)


@pytest.mark.parametrize(
    "top",
    ["", "Run 7\n", PLAIN.split("\n")[0] + "\n", ",".join(map(str, range(19))) + "\n"],
    ids=range(4),
)
@pytest.mark.parametrize(("separator", "decimal"), [",.", ";,", " .", " ,", "\t,"])
def test_columns_by_place_need_no_header(read, top, separator, decimal):
    units = zip(BY_PLACE.items(), ["s", "rad", "rad/s", "Nm"], strict=True)
    columns = column_map(**{name: f'{at}, unit = "{unit}"' for (name, at), unit in units})
    text = (top + PLAIN.split("\n", 1)[1]).translate({ord(","): separator, ord("."): decimal})
    assert_motion(read(text, columns))
