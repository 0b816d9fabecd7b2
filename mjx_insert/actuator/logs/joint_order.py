"""Puts a table's joints in order by the names that it gives them, in its rows or its titles.

ROS lists joints in any order, often the alphabet's, and says in each message which is which.
"""

import collections
import itertools
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mjx_insert.actuator.logs.headers import Header
from mjx_insert.actuator.logs.numerals import is_number
from mjx_insert.actuator.logs.units import FORCES, split_title, unit_named
from mjx_insert.errors import InputError

Words = tuple[str, ...]
Channels = dict[str, np.ndarray]

# The joints of Universal Robots' arms and of the SO-101, from base to tool.
_USUAL_ORDERS = (
    ("shoulder_pan", "shoulder_lift", "elbow", "wrist_1", "wrist_2", "wrist_3"),
    ("base", "shoulder", "elbow", "wrist_1", "wrist_2", "wrist_3"),
    ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll"),
)
_NAME_TITLE = re.compile(r".*names?[\W_]*(\d{1,3})\W*", re.IGNORECASE)
_LAST_NUMBER = re.compile(r"(\d{1,3})\D*$")


class NameColumns(NamedTuple):
    """The columns in which each row of a table names its joints."""

    places: list[int]
    indices: dict[str, list[int]]
    """For each column of each channel that follows them, the index of its name among `places`."""


class JointNames(NamedTuple):
    """What a log calls its joints."""

    names: tuple[str, ...] = ()
    """One for each column of a channel, or none."""
    ordered: bool = True
    """Whether the columns can be taken in their order for a robot that has other names."""


def find_name_columns(header: Header, first_row: Sequence[str]) -> NameColumns:
    """Return the columns such as `field.name0`, or none if the rows do not name their joints."""
    places = {name: x for name, x in header.places.items() if name not in ("time", *FORCES)}
    numbers: dict[str, list[int | None]]
    if any(header.titles):
        matches = enumerate(map(_NAME_TITLE.fullmatch, header.titles))
        by_number = {int(match[1]): place for place, match in matches if match}
        numbers = {name: [_number(header.titles[x]) for x in places[name]] for name in places}
    else:
        block = _untitled_names(first_row, min(places["position"]))
        by_number = dict(enumerate(block))
        numbers = {
            name: [(x - block.stop) % len(block) if block else None for x in places[name]]
            for name in places
        }
    indices = {
        name: [list(by_number).index(number) for number in each]  # type: ignore[arg-type]
        for name, each in numbers.items()
        if len(set(each) & by_number.keys()) == len(each)
    }
    if "position" not in indices:
        if by_number.keys() & set(numbers["position"]):
            raise InputError("its rows name only some of their joints. Name all of them, or none.")
        return NameColumns([], {})
    return NameColumns(list(by_number.values()), indices)


def order_by_rows(
    channels: Channels, columns: NameColumns, cells: Sequence[str], listed: bool
) -> tuple[Channels, JointNames]:
    """Give every row the same joint in each column. A joint that a row lacks becomes NaN.

    Args:
        channels: the values as the table has them.
        columns: where the names are.
        cells: each of those columns, with a cell on each line.
        listed: whether a map lists the columns one by one, and so states their order.
    """
    rows = collections.defaultdict(list)
    for row, named in enumerate(zip(*(column.split("\n") for column in cells), strict=True)):
        rows[tuple(name.strip(" '\"") for name in named)].append(row)
    usual = max(rows, key=lambda named: len(rows[named]))
    names = [usual[index] for index in columns.indices["position"]]
    if not any(names):
        return channels, JointNames()
    if len(set(names) - {""}) < len(names):
        raise InputError(
            f"its rows name the joints {str(names)[:300]}. Give each a name of its own."
        )
    channels = dict(channels)
    for channel in columns.indices.keys() & channels.keys():
        if len(columns.indices[channel]) != len(names):
            continue
        values = np.pad(channels[channel], [(0, 0), (0, 1)], constant_values=np.nan)
        channels[channel] = np.empty_like(channels[channel])
        for named, indices in rows.items():
            found = {named[index]: x for x, index in enumerate(columns.indices[channel])}
            channels[channel][indices] = values[np.ix_(indices, [found.get(x, -1) for x in names])]
    order = _usual_order(names) or _numbered_order(names)
    return _reordered(channels, names, order, ordered=bool(order) or listed or len(names) == 1)


def order_by_titles(channels: Channels, header: Header) -> tuple[Channels, JointNames]:
    """Order the joints by names such as `elbow_joint/effort`, in the titles or a row under them."""
    titled = {
        channel: _names_in_header(header, header.places[channel])
        for channel in channels.keys() - {"time", *FORCES}
    }
    if not (names := titled.get("position")):
        return channels, JointNames()
    channels = dict(channels)
    for channel, own in titled.items():
        if len(own) == len(names) and (order := find_joints(names, own)):
            channels[channel] = channels[channel][:, order]
    return _reordered(channels, names, _usual_order(names), ordered=True)


def find_joints(wanted: Sequence[str], names: Sequence[str]) -> list[int] | None:
    """Return the index in `names` of each wanted joint, or None unless each is there for certain.

    Letter case, punctuation, the word "joint", and a prefix such as `left_` make no difference.
    """
    for first, second in itertools.product((_words, _own_words), repeat=2):
        candidates = second(names)
        found = [_find(words, candidates) for words in first(wanted)]
        indices = [index for index in found if index is not None]
        if indices and len(set(indices)) == len(wanted):
            return indices
    return None


def _find(words: Words, candidates: Sequence[Words]) -> int | None:
    """Return the one candidate that has these words in a row, and the fewest others."""
    spare = {
        index: len(each) - len(words)
        for index, each in enumerate(candidates)
        if any(each[start : start + len(words)] == words for start in range(len(each)))
    }
    least = min(spare.values(), default=0) if _is_name(words) else 0
    best = [index for index, count in spare.items() if count == least]
    return best[0] if len(best) == 1 else None


def _words(names: Sequence[str]) -> list[Words]:
    plain = (unicodedata.normalize("NFKC", name) for name in names)
    parted = (re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold() for name in plain)
    found = (re.findall(r"[^\W\d_]+|\d+", name) for name in parted)
    return [tuple(word for word in words if word != "joint") for words in found]


def _own_words(names: Sequence[str]) -> list[Words]:
    """Return the words of each name, less those with which all the names begin or end."""
    words = _words(names)
    while len({each[:1] for each in words}) == 1 and all(each[1:] for each in words):
        words = [each[1:] for each in words]
    while len({each[-1:] for each in words}) == 1 and all(each[1:] for each in words):
        words = [each[:-1] for each in words]
    return words


def _is_name(words: Words) -> bool:
    """Return whether the words say more than a number or a letter, which only count joints."""
    return any(len(word) > 1 and word.isalpha() for word in words)


def _names_in_header(header: Header, places: Sequence[int]) -> list[str]:
    for row in (header.titles, *header.labels):
        words = _own_words([_without_unit(row[place]) for place in places])
        if len(set(words)) == len(places) > 1 and all(map(_is_name, words)):
            return ["_".join(each) for each in words]
    return []


def _without_unit(title: str) -> str:
    name, text = split_title(title)
    return name if unit_named(text) else title


def _usual_order(names: Sequence[str]) -> list[int] | None:
    """Return the order of a known arm's joints, with any others, such as a gripper's, last."""
    for usual in _USUAL_ORDERS:
        if found := find_joints(usual, names):
            return found + [index for index in range(len(names)) if index not in found]
    return None


def _numbered_order(names: Sequence[str]) -> list[int] | None:
    words = _own_words(names)
    if not all(len(each) == 1 and each[0].isdecimal() for each in words):
        return None
    return sorted(range(len(names)), key=lambda index: int(words[index][0][:9]))


def _reordered(
    channels: Channels, names: Sequence[str], order: list[int] | None, ordered: bool
) -> tuple[Channels, JointNames]:
    order = order or list(range(len(names)))
    moved = {
        channel: values[:, order]
        for channel, values in channels.items()
        if channel not in ("time", *FORCES) and values.shape[1] == len(names)
    }
    return channels | moved, JointNames(tuple(names[index] for index in order), ordered)


def _number(title: str) -> int | None:
    match = _LAST_NUMBER.search(split_title(title)[0])
    return int(match[1]) if match else None


def _untitled_names(row: Sequence[str], position: int) -> range:
    """Return the places of the names in a ROS message: its positions, speeds and efforts follow."""
    is_text = [bool(cell.strip()) and not is_number(cell) for cell in row]
    stop = max((place + 1 for place, text in enumerate(is_text[:position]) if text), default=0)
    texts = len(list(itertools.takewhile(bool, reversed(is_text[:stop]))))
    values = sum(map(is_number, row[stop:]))
    for count in (texts, texts - 1):  # the name of a frame may come first
        if count > 1 and values in (count, 2 * count, 3 * count):
            return range(stop - count, stop)
    return range(0)
