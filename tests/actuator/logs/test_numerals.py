"""Decimal marks, separators of thousands, and timestamps with more digits than a float holds."""

import numpy as np
import pytest

from mjx_insert import InputError
from tests.actuator.logs.support import (
    QPOS,
    TIME,
)


@pytest.mark.parametrize(
    ("thousands", "decimal"), [",.", ".,", " ,", " .", "'.", "\u2019.", "\u202f,", "\u00a0,"]
)
@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("places", [0, 3])
def test_separators_of_thousands_are_told_from_decimal_marks(
    read, thousands, decimal, separator, places
):
    random = np.random.default_rng(places)
    marks = {ord(","): thousands, ord("."): decimal}
    efforts = (random.uniform(-1, 1, (200, 3)) * [900, 9e4, 9e6]).round(places)
    efforts[:, 0] += 2000  # where every number has one separator
    rows = [
        [f"{t:.2f}", *(f"{x:.3f}" for x in 2 + q[:3]), *(f"{x:,.{places}f}" for x in tau)]
        for t, q, tau in zip(TIME, QPOS, efforts, strict=True)
    ]
    form = '"{}"' if separator == "," else "{}"
    lines = [separator.join(form.format(x.translate(marks)) for x in row) + "\n" for row in rows]
    log = read("t q0 q1 q2 tau0 tau1 tau2\n".replace(" ", separator) + "".join(lines))
    np.testing.assert_allclose(log.channels["effort"], efforts, atol=1e-9)
    np.testing.assert_allclose(log.channels["position"], 2 + QPOS[:, :3], atol=5.1e-4)


@pytest.mark.parametrize("mark", ",.")
def test_a_mark_that_nothing_explains_needs_the_map(read, mark):
    text = "t [ms];q0 [mrad]\n" + "".join(f"{8 * i};1{mark}{i:03}\n" for i in range(50))
    with pytest.raises(InputError, match=r"line 2 has '1.000' under q0.*ambiguous.*decimal ="):
        read(text)
    for decimal in ",.":
        columns = f'decimal = "{decimal}"\ntime.columns = "t"\nposition.columns = "q#"'
        expected = (1 + np.arange(50) / 1000) / (1000 if decimal == mark else 1)
        np.testing.assert_allclose(read(text, columns).channels["position"][:, 0], expected)


def test_unix_time_in_nanoseconds_keeps_its_digits(read):
    stamps = np.cumsum(np.random.default_rng(0).integers(1_999_000, 2_001_000, 50))
    log = read("t [ns],q0\n" + "".join(f"{1_700_000_000_123_456_789 + x},0\n" for x in stamps))
    np.testing.assert_allclose(log.time, 1e-9 * (stamps - stamps[0]), atol=1e-13, rtol=0)
