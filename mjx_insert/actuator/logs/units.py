"""The units of each channel, and the ways in which a file spells and places them."""

import itertools
import math
import re
import unicodedata
from typing import NamedTuple


class Unit(NamedTuple):
    """A value in this unit is `value * size + offset` in the unit `base`."""

    base: str
    size: float = 1.0
    offset: float = 0.0


def _multiples(base: str, **sizes: float) -> dict[str, Unit]:
    return {base: Unit(base)} | {name: Unit(base, size) for name, size in sizes.items()}


_ANGLES = _multiples("rad", deg=math.pi / 180, rev=2 * math.pi, mrad=1e-3)
_SPEEDS = {f"{name}/s": Unit("rad/s", unit.size) for name, unit in _ANGLES.items()}
_TORQUES = _multiples("Nm", mNm=1e-3, Nmm=1e-3, Ncm=1e-2, kNm=1e3)
_CURRENTS = _multiples("A", mA=1e-3)
_FORCES = _multiples("N", mN=1e-3, kN=1e3)
_RAW = _multiples("raw")
UNITS = {
    "time": _multiples("s", ms=1e-3, us=1e-6, ns=1e-9, min=60.0),
    "position": _ANGLES,
    "velocity": _SPEEDS | {"rpm": Unit("rad/s", math.pi / 30)},
    "effort": _TORQUES | _CURRENTS | _RAW,
    "command": _TORQUES,
    "goal": _ANGLES,
    "stiffness": _RAW,
    "voltage": _multiples("V", mV=1e-3),
    "temperature": {"C": Unit("C"), "K": Unit("C", 1, -273.15), "F": Unit("C", 5 / 9, -160 / 9)},
    "force": _FORCES,
    "healthy": _RAW,
    "current": _CURRENTS,
    "force_estimate": _FORCES,
}
FORCES = ("force", "force_estimate")
"""The channels with three columns, where the others have one for each joint."""
FOREIGN = "foreign"
"""Stands for the units that are recognised, so that they are not overlooked, but not converted."""

_WORDS = {
    "s": "sec secs second seconds",
    "ms": "msec msecs millis millisecond milliseconds",
    "us": "μs usec μsec micros microsecond microseconds",
    "ns": "nsec nanos nanosecond nanoseconds",
    "min": "minute minutes",
    "rad": "radian radians",
    "deg": "° degree degrees",
    "rev": "revs revolution revolutions turns",
    "deg/s": "dps",
    "rpm": "rev/min r/min 1/min",
    "Nm": "newtonmetre newtonmetres newtonmeter newtonmeters",
    "A": "amp amps ampere amperes",
    "mA": "milliamps milliampere milliamperes",
    "V": "volt volts",
    "C": "°c degc celsius",
    "K": "°k degk kelvin",
    "F": "°f degf fahrenheit",
    "N": "newton newtons",
    FOREIGN: "m mm cm m/s mm/s grad gon arcmin arcsec urad counts ticks steps pulses lsb % pct "
    "percent h hz lb lbf lbft lbfft ftlb ftlbf lbin lbfin inlb ozin kg kgf kgcm kgfcm kgfm unm",
}
_SPELLINGS = {name.casefold(): name for units in UNITS.values() for name in units}
_SPELLINGS |= {word: name for name, words in _WORDS.items() for word in words.split()}
_SPELLINGS |= {
    angle + per: f"{name}/s"
    for angle, name in _SPELLINGS.items()
    for per in ("/s", "/sec", "/second", "pers", "persec", "persecond", "ps", "s", "sec", "s1")
    if name in _ANGLES and angle + per not in _SPELLINGS
}
# Brackets around a number alone hold a joint's index. A degree sign in another encoding than UTF-8
# arrives as the replacement character.
_MARKED = re.compile(
    r"\s*(?:[\[({<](?!\s*\d+\s*[\])}>])([^\])}>]*)[\])}>]"
    r"|(?:\s/|/\s|(?<=\d)/|\sin\s|,)([^\[({<]+)$"
    r"|(?<=\d)[ _/]?(\ufffd\S*)$)"
)
_INDEX = re.compile(r"[ _.]?[\[(]?\d+[\])]?$")


def unit_named(text: str) -> str | None:
    """The name in `UNITS` of a unit however it is spelled, or `FOREIGN`, or None for no unit."""
    plain = unicodedata.normalize("NFKC", re.sub("[º˚]", "°", text)).casefold()
    return _SPELLINGS.get(re.sub(r"[\s_.*^·⋅∙•\u00d7\u2212()\[\]{}<>-]", "", plain))


def split_marked(title: str) -> tuple[str, str]:
    """A title's name, and the text that stands as its unit, as in `q0 [deg]` or `q0 / deg`."""
    marks = [(each, "".join(each.groups("")).strip()) for each in _MARKED.finditer(title)]
    if not marks:
        return title, ""
    mark, text = next((each for each in reversed(marks) if unit_named(each[1])), marks[-1])
    *_, last = re.split(r",\s|\bin\s", text)  # as in (actual, deg)
    text = last if unit_named(last) else text
    return (title[: mark.start()] + title[mark.end() :]).strip(" _/"), text


def split_suffix(title: str) -> tuple[str, str]:
    """A title's name, and a unit that ends it or precedes its index: `q0_deg`, `tau_mNm_0`."""
    index = _INDEX.search(title)
    ends = [len(title), index.start()] if index else [len(title)]
    starts = re.finditer(r"^|(?<=[\s_./:-])|(?<=\d)(?=\D)|(?<=[a-z])(?=[A-Z°])", title[:200])
    for start, end in itertools.product([each.start() for each in starts], ends):
        if unit_named(text := title[start:end]) and not re.search(r"[\])}>]", text):
            return title[:start].rstrip(" _./:-") + title[end:], text.strip(" _./:-")
    return title, ""


def split_title(title: str) -> tuple[str, str]:
    """A title's name and its unit, which is empty if it has none."""
    marked, suffixed = split_marked(title), split_suffix(title)
    # Of `tau0 / N/m` the unit is all that is marked, but of `arm1/angle_deg` only its end.
    in_name = suffixed[1] and not unit_named(marked[1]) and "/" not in marked[1]
    return suffixed if in_name else marked
