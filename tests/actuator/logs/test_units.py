"""Spellings of units, above all those that a general library of units would misread."""

import numpy as np
import pytest

from mjx_insert.actuator.logs.units import CHANNEL_UNITS, UNSUPPORTED, conversion_from, parse_unit

SPELLINGS = {
    "s": ["S", "sec", "seconds"],
    "ms": ["MS", "Ms", "msec", "millis", "milliseconds"],
    "us": ["\N{MICRO SIGN}s", "\N{GREEK SMALL LETTER MU}sec", "micros"],
    "ns": ["NS", "nanos"],
    "min": ["minutes"],
    "deg": ["°", "º", "Degrees"],
    "rev": ["revs", "turns"],
    "rad/s": ["rads", "rad_s", "rad s^-1", "radians per second", "radians_s"],
    "mrad/s": ["mrads", "mrad/sec"],
    "deg/s": ["degs", "°/s", "dps", "deg·s⁻¹"],
    "rev/s": ["turns_s", "revs/s"],
    "rpm": ["RPM", "rev/min", "1/min"],
    "Nm": ["nm", "NM", "N·m", "N*m", "newton-metres"],
    "mNm": ["MNM", "mN m"],
    "Nmm": ["N-mm"],
    "A": ["a", "amps"],
    "mA": ["MA", "ma", "milliamps"],
    "mV": ["MV", "millivolts"],
    "kN": ["kn"],
    "C": ["c", "°C", "℃", "deg C"],
    "K": ["k", "kelvin"],
    "F": ["°F", "degF"],
    UNSUPPORTED: ["m", "mm", "mm/s", "Hz", "ticks", "%", "lb-ft"],
    None: ["", "t", "d", "N/m", "N m s", "rpm s", "deg/s^2", "deg/ms", "kV", "2*deg", "1/0"],
}


@pytest.mark.parametrize("symbol", SPELLINGS)
def test_each_spelling_gives_its_symbol(symbol):
    spellings = SPELLINGS[symbol]
    assert {text: parse_unit(text) for text in spellings} == dict.fromkeys(spellings, symbol)


def test_each_symbol_spells_itself():
    for symbols in CHANNEL_UNITS.values():
        assert tuple(map(parse_unit, symbols)) == symbols


@pytest.mark.parametrize(
    ("symbol", "value", "base", "expected"),
    [
        ("min", 2, "s", 120),
        ("us", 500, "s", 5e-4),
        ("deg", 180, "rad", np.pi),
        ("rev", 1, "rad", 2 * np.pi),
        ("deg/s", 90, "rad/s", np.pi / 2),
        ("rpm", 60, "rad/s", 2 * np.pi),
        ("Ncm", 250, "Nm", 2.5),
        ("kNm", 2, "Nm", 2000),
        ("mA", 1500, "A", 1.5),
        ("K", 300, "C", 26.85),
        ("F", 212, "C", 100),
        ("raw", 7, "raw", 7),
    ],
)
def test_a_conversion_reaches_the_base_unit(symbol, value, base, expected):
    conversion = conversion_from(symbol)
    assert conversion.base == base
    assert conversion.apply(value) == pytest.approx(expected, rel=1e-12)
