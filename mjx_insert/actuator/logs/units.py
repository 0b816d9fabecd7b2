"""The units of each channel, their spellings, and their place in a column's title."""

import functools
import itertools
import math
import re
import unicodedata
from typing import NamedTuple

import numpy as np
import pint

_ANGLES = ("rad", "deg", "rev", "mrad")
_TORQUES = ("Nm", "mNm", "Nmm", "Ncm", "kNm")
_CURRENTS = ("A", "mA")
_FORCES = ("N", "mN", "kN")
CHANNEL_UNITS = {
    "time": ("s", "ms", "us", "ns", "min"),
    "position": _ANGLES,
    "velocity": ("rad/s", "deg/s", "rev/s", "mrad/s", "rpm"),
    "effort": (*_TORQUES, *_CURRENTS, "raw"),
    "command": _TORQUES,
    "goal": _ANGLES,
    "stiffness": ("raw",),
    "voltage": ("V", "mV"),
    "temperature": ("C", "K", "F"),
    "force": _FORCES,
    "healthy": ("raw",),
    "current": _CURRENTS,
    "force_estimate": _FORCES,
}
"""Symbols of the units that each channel may have in a file."""
UNSUPPORTED = "unsupported"
"""Symbol for any unit that is recognised, so that it is not overlooked, but is not converted."""

_BASE_UNITS = ("s", "rad", "rad/s", "Nm", "A", "V", "C", "N", "raw")

# Pint's own definitions misread logs: "nm" is a nanometre, "C" a coulomb, "t" a tonne, and an angle
# has no dimension. These are in lower case, since a header's letter case means nothing.
_DEFINITIONS = f"""
nano- = 1e-9 = n-
micro- = 1e-6 = u- = μ-
milli- = 1e-3 = m-
kilo- = 1e3 = k-
second = [time] = s = sec
minute = 60 * second = min
radian = [angle] = rad
degree = {math.pi / 180} * radian = deg
revolution = {2 * math.pi} * radian = rev = turns
rpm = {math.pi / 30} * radian / second
newton = [force] = n
newtonmetre = [torque] = nm = newtonmeter
nmm = 1e-3 * newtonmetre
ncm = 1e-2 * newtonmetre
ampere = [current] = a = amp
volt = [voltage] = v
celsius = [temperature] = c = degc
kelvin = celsius; offset: -273.15 = k = degk
fahrenheit = 5 / 9 * celsius; offset: -160 / 9 = f = degf
raw = [raw]
"""
_UNSUPPORTED_UNITS = re.compile(
    "m|mm|cm|m/s|mm/s|grad|gon|arcmin|arcsec|urad|counts|ticks|steps|pulses|lsb|%|pct|percent|h|hz|"
    "lb|lbf|lbft|lbfft|ftlb|ftlbf|lbin|lbfin|inlb|ozin|kg|kgf|kgcm|kgfcm|kgfm|unm"
)
_SPEED_IDIOMS = {"dps": "deg/s", "rev/min": "rpm", "r/min": "rpm", "1/min": "rpm"}
_DEGREE_SIGN = re.compile("[°º˚]")
_PUNCTUATION = re.compile(r"[\s_.*^·⋅∙•\u00d7\u2212()\[\]{}<>-]")
# What is left of "/s", "per second", "_s" or "s^-1" without its punctuation.
_PER_SECOND = ("/s", "/sec", "/second", "pers", "persec", "persecond", "ps", "s", "sec", "s1")
# Pint takes any final s for a plural, but that of "deg_s" or "N m s" is a second.
_SYMBOL_AND_SECOND = re.compile(r"(?:rad|deg[cfk]?|.m|min|raw|s)s$")

_DELIMITED_UNIT = re.compile(
    r"""\s*(?:
        [\[({<] (?!\s*\d+\s*[\])}>]) ([^\])}>]*) [\])}>]     # q0 [deg], but not the index of q[0]
        | (?:\s/ | /\s | (?<=\d)/ | \sin\s | ,) ([^\[({<]+)$  # q0 / deg, q0 in deg, or q0, deg
        | (?<=\d) [ _/]? (\ufffd\S*)$                         # a degree sign that was not UTF-8
    )""",
    re.VERBOSE,
)
_WORD_START = re.compile(r"^|(?<=[\s_./:-])|(?<=\d)(?=\D)|(?<=[a-z])(?=[A-Z°])")
_FINAL_INDEX = re.compile(r"[ _.]?[\[(]?\d+[\])]?$")
_MAX_TITLE_LENGTH = 200  # characters in which a suffix is looked for


class Conversion(NamedTuple):
    """The linear map from a column's values to the unit in which a `Log` holds them."""

    base: str
    """Symbol of the resulting unit: an SI unit, "C" or "raw"."""
    factor: float
    """Size of the column's unit, in the base unit."""
    offset: float
    """Zero of the column's unit, in the base unit."""

    def scaled(self, scale: float) -> "Conversion":
        """Return the conversion of values that are first multiplied by `scale`."""
        return self._replace(factor=self.factor * scale)

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Return the values in the base unit."""
        return values * self.factor + self.offset if self.offset else values * self.factor


class Title(NamedTuple):
    """A column's title, split into name and unit."""

    name: str
    """The title without its unit."""
    unit: str
    """The unit as the title spells it. Empty if there is none."""


@functools.cache
def conversion_from(symbol: str) -> Conversion:
    """Return the conversion from one of `CHANNEL_UNITS` to its base unit."""
    registry = _registry()
    zero = registry.Quantity(0.0, symbol.lower())
    # A difference of two values has the unit's size without its offset.
    step: pint.Quantity = registry.Quantity(1.0, symbol.lower()) - zero
    base = next(base for base in _BASE_UNITS if zero.is_compatible_with(base.lower()))
    return Conversion(base, step.m_as(base.lower()), zero.m_as(base.lower()))


@functools.lru_cache(4096)
def parse_unit(text: str) -> str | None:
    """Return a unit's symbol in `CHANNEL_UNITS`, however it is spelled.

    Letter case and punctuation make no difference: "N·m", "NM" and "newton-metres" all give "Nm".

    Returns:
        The symbol, `UNSUPPORTED` for a unit such as "mm" or "ticks", or None for any other text.
    """
    # NFKC would change two of the degree signs, so they are replaced first. It also expands "℃"
    # into a degree sign and a letter.
    word = unicodedata.normalize("NFKC", _DEGREE_SIGN.sub("°", text)).casefold()
    word = _PUNCTUATION.sub("", word).replace("°", "deg")
    if _UNSUPPORTED_UNITS.fullmatch(word):
        return UNSUPPORTED
    if symbol := _SPEED_IDIOMS.get(word) or _parse_word(word):
        return symbol
    for ending in _PER_SECOND:
        if word.endswith(ending) and (angle := _parse_word(word.removesuffix(ending))) in _ANGLES:
            return f"{angle}/s"
    return None


def _parse_word(word: str) -> str | None:
    """Return the symbol for one word, with any prefix or plural, if a channel has that unit."""
    if _SYMBOL_AND_SECOND.search(word):
        return None
    # This only looks the word up. Pint's other parsers would evaluate a user's text as a formula.
    return _symbols_by_parse().get(_registry().parse_unit_name(word))


@functools.cache
def _symbols_by_parse() -> dict[tuple[tuple[str, str, str], ...], str]:
    """Return the symbols of `CHANNEL_UNITS`, keyed by the prefix and unit that pint finds."""
    symbols = itertools.chain.from_iterable(CHANNEL_UNITS.values())
    parses = {symbol: _registry().parse_unit_name(symbol.lower()) for symbol in symbols}
    return {parse: symbol for symbol, parse in parses.items() if parse}


@functools.cache
def _registry() -> pint.UnitRegistry:
    return pint.UnitRegistry(_DEFINITIONS.splitlines())


def split_title(title: str) -> Title:
    """Split a column's title into its name and its unit, which may be bracketed or a suffix."""
    delimited = split_delimited_unit(title)
    suffixed = split_unit_suffix(title)
    # The unit of `tau0 / N/m` is all that follows the slash, but that of `arm1/angle_deg` is not.
    if suffixed.unit and not parse_unit(delimited.unit) and "/" not in delimited.unit:
        return suffixed
    return delimited


def split_delimited_unit(title: str) -> Title:
    """Split off what brackets or a slash mark as a unit, as in `q0 [deg]` or `q0 / deg`."""
    matches = list(_DELIMITED_UNIT.finditer(title))
    if not matches:
        return Title(title, "")
    known = [match for match in matches if parse_unit(_captured_text(match))]
    match = (known or matches)[-1]
    text = _captured_text(match)
    last_part = re.split(r",\s|\bin\s", text)[-1]  # as in (actual, deg)
    name = title[: match.start()] + title[match.end() :]
    return Title(name.strip(" _/"), last_part if parse_unit(last_part) else text)


def split_unit_suffix(title: str) -> Title:
    """Split off a known unit that ends a title or precedes its index: `q0_deg` or `tau_mNm_0`."""
    ends = [len(title)]
    if index := _FINAL_INDEX.search(title):
        ends.append(index.start())
    starts = [match.start() for match in _WORD_START.finditer(title[:_MAX_TITLE_LENGTH])]
    for start, end in itertools.product(starts, ends):
        text = title[start:end]
        if parse_unit(text) and not re.search(r"[\])}>]", text):
            return Title(title[:start].rstrip(" _./:-") + title[end:], text.strip(" _./:-"))
    return Title(title, "")


def _captured_text(match: re.Match[str]) -> str:
    return "".join(match.groups("")).strip()
