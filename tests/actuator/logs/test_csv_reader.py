"""The rows of a CSV file: separators, quotes, line breaks and a last line that is cut short."""

import pytest

from mjx_insert import InputError
from tests.actuator.logs.support import (
    PLAIN,
    QPOS,
    QVEL,
    TIME,
    assert_motion,
    retitled,
    table,
    with_row,
)

MILLI = table(t=TIME, q=QPOS, qd=QVEL, tau=-1000 * QPOS)


@pytest.mark.parametrize(
    "saved",
    [
        PLAIN.replace(",", ";").replace(".", ",").upper().encode("utf-8-sig"),
        PLAIN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        "Run 7, left arm\nPeriod (ms),8\nLimit in deg/s: 180\n,,,\n\n"
        + PLAIN.replace("\n", ",\n\n"),
        PLAIN.replace(",", "  ").replace("\n", "\ns rad\n", 1),
        '"' + PLAIN.strip().replace(",", '","').replace(".", ",").replace("\n", '"\n"') + '"',
        "# " + PLAIN.replace(",", ", ") + "2.0,0.1",
    ],
    ids=["european", "utf-16", "title", "spaces", "quoted", "cut short"],
)
def test_how_a_table_is_saved_changes_nothing(read, saved):
    log = read(saved)
    assert_motion(log, tolerance=1e-9)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(
    "text",
    [
        retitled(MILLI, tau='"tau{}\n[mNm]"'),
        retitled(MILLI, t='"t\n(s)"', q='"q{}\n\nrad"', tau='"tau{}\nmN\nm"'),
        with_row(MILLI, "s", *["rad"] * 6, *["rad/s"] * 6, *['"mN\nm"'] * 6),
        '"Run 7\nof the ""left"" arm"\n' + PLAIN,
        'A 5" wheel\nand a 3" one\n' + PLAIN,
        PLAIN.replace("\n", ',"two\n0.5 lines"\n'),
    ],
    ids=range(6),
)
def test_a_quoted_cell_may_have_line_breaks(read, text, separator, line_end):
    assert_motion(read(text.replace(",", separator).replace("\n", line_end)))


def test_a_message_counts_the_lines_of_a_broken_title(read):
    with pytest.raises(InputError, match="line 8 has 'soon' under t"):
        read(retitled(PLAIN, t='"t\n[s]"').replace("0.050000000,", "soon,"))


@pytest.mark.parametrize("form", ["{:.3f}", "{:.3e}", '"{:,.2f}"', "{:.0f}"])
def test_a_last_line_is_kept_only_if_it_is_whole(read, form):
    lines = [f"{i / 100},0.5,{form.format(-1234.5 - i)}" for i in range(31)]
    head = "t,q0,tau0\n" + "\n".join(lines[:-1]) + "\n"
    rows = [len(read(head + lines[-1][:end]).time) for end in range(len(lines[-1]) + 1)]
    assert rows == [30] * len(lines[-1]) + [31]


def test_a_cut_in_a_column_that_is_not_read_costs_no_row(read):
    text = table(t=TIME, q=QPOS, qd=QVEL, tau=-QPOS, other=TIME)
    assert_motion(read(text[:-5]))


def test_an_unclosed_quote_does_not_swallow_the_rows_below(read):
    lines = [f"{line},note" for line in PLAIN.splitlines()]
    lines[50] = lines[50].replace("note", '"unclosed')
    lines[150] = lines[150].replace("note", 'closed"')
    assert_motion(read("\n".join(lines) + "\n"))


@pytest.mark.parametrize(("cell", "count"), [("", 18), ("0.05,0.05,", 20)])
def test_a_row_of_another_length_is_refused(read, cell, count):
    with pytest.raises(InputError, match=f"line 7 has {count} values, and the table has 19"):
        read(PLAIN.replace("0.050000000,", cell))
