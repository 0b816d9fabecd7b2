"""Finds the columns that a layout names among the titles of a header."""

import functools
import re
import unicodedata
from collections.abc import Sequence

from mjx_insert.actuator.logs.units import split_title
from mjx_insert.errors import InputError

COMMENT_MARKS = "#% "

_NUMBER = r"(?:[_ #\[(]?(\d{1,3})[\])]?|#)"


def find_columns(header: Sequence[str], name: str | int) -> list[int]:
    """The indices of the columns with this name, or at this place, which is counted from 1.

    A `#` stands for the joints' numbers, unless a title has that very name. A title may add a
    unit to the name.
    """
    if isinstance(name, int):
        return [name - 1] if name <= len(header) else []
    pattern = _pattern(name)
    # Of several titles for one joint, such as `q0` and `q0 (filtered)`, the closest is meant.
    ranked: dict[int, list[tuple[int, int]]] = {}
    for index, title in enumerate(header):
        for rank, form in enumerate(_forms(title)):
            if match := pattern.fullmatch(form):
                numbers = [-1, *(int(each) for each in match.groups() if each)]
                ranked.setdefault(numbers[-1], []).append((rank, index))
                break
    numbers = [-1] if -1 in ranked else sorted(ranked)
    found = [i for n in numbers for rank, i in ranked[n] if rank == min(ranked[n])[0]]
    if found and not len(found) == len(numbers) == numbers[-1] - numbers[0] + 1:
        titles = ", ".join(header[index] for index in found)
        raise InputError(f"the columns {titles} repeat or skip one. Give each joint one.")
    return found


def near_misses(header: Sequence[str], name: str | int) -> list[str]:
    """The titles that add something to a name, such as a unit that is not known."""
    start = re.compile(_pattern(str(name)).pattern + r"[\W_]")
    return [title for title in header if start.match(_key(title))]


def adds_unit(title: str, names: Sequence[str | int]) -> bool:
    """Whether a column was found only once the unit was taken off its title."""
    patterns = [_pattern(name) for name in names if isinstance(name, str)]
    *whole, bare = ([each.fullmatch(form) for each in patterns] for form in _forms(title))
    return any(bare) and not any(map(any, whole))


@functools.lru_cache(4096)
def _forms(title: str) -> tuple[str, str, str]:
    """A title as it is, without a comment mark, and without its unit too."""
    plain = title.lstrip(COMMENT_MARKS)
    return _key(title), _key(plain), _key(split_title(plain)[0])


def _key(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _pattern(name: str) -> re.Pattern[str]:
    return re.compile(_NUMBER.join(map(re.escape, _key(name).split("#"))))
