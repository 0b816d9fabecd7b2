"""The formats of numbers."""

import pytest

from mjx_insert.reporting.tables import format_percent, format_quantity


@pytest.mark.parametrize(
    ("fraction", "text"), [(0, "0.0%"), (1e-5, "0.001%"), (0.9999, "99.990%"), (1, "100.0%")]
)
def test_a_rate_is_never_rounded_to_all_or_none(fraction, text):
    assert format_percent(fraction) == text


@pytest.mark.parametrize(
    ("value", "unit", "text"),
    [(12345.6, "N", "12,346 N"), (0.12345, "°", "0.123°"), (10, "", "10"), (-1e-9, "mm", "0 mm")],
)
def test_a_quantity_has_three_figures_and_no_exponent(value, unit, text):
    assert format_quantity(value, unit) == text
