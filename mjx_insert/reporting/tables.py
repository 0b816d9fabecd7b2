"""Tables of text, which a page and the terminal show alike, and the formats of their numbers."""

Rows = list[list[str]]
"""A table of text, whose first row is its header."""


def format_percent(fraction: float) -> str:
    """Return a fraction as a percentage, with one decimal, or three near 0% and 100%.

    The extra decimals keep one episode in thousands from being rounded away.
    """
    distance_to_end = min(fraction, 1 - fraction)
    return f"{fraction:.3%}" if 0 < distance_to_end < 0.0005 else f"{fraction:.1%}"


def format_quantity(value: float, unit: str = "") -> str:
    """Return a value with its unit, to three significant figures, or whole from 100 up.

    The text never has an exponent, nor more than four decimals.
    """
    if abs(value) >= 100:
        number = f"{value:,.0f}"
    else:
        rounded = float(f"{value:.3g}")
        number = f"{rounded:z.4f}".rstrip("0").rstrip(".")
    if not unit or unit.startswith("°"):
        return number + unit
    return f"{number} {unit}"
