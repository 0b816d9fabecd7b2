"""The order of a log's joints, from the names that it gives them in its rows or its header.

ROS lists joints in any order, often alphabetical, and names them in each message.
"""

import collections
import itertools
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mjx_insert.actuator.logs.header import Header
from mjx_insert.actuator.logs.log import Channels, JointNames, is_per_joint
from mjx_insert.actuator.logs.numerals import TextColumn, is_number
from mjx_insert.actuator.logs.units import parse_unit, split_title
from mjx_insert.errors import InputError

_Words = tuple[str, ...]

# The joints of Universal Robots' arms and of the SO-101, from base to tool.
_KNOWN_ARMS = (
    ("shoulder_pan", "shoulder_lift", "elbow", "wrist_1", "wrist_2", "wrist_3"),
    ("base", "shoulder", "elbow", "wrist_1", "wrist_2", "wrist_3"),
    ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll"),
)
_NAME_TITLE = re.compile(r".*names?[\W_]*(\d{1,3})\W*", re.IGNORECASE)
_LAST_NUMBER = re.compile(r"(\d{1,3})\D*$")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")
_WORD_OR_NUMBER = re.compile(r"[^\W\d_]+|\d+")
_MAX_DIGITS = 9  # of a joint's number


class NameColumns(NamedTuple):
    """The columns in which each row of a CSV file names its joints, such as `field.name0`."""

    columns: list[int]
    """Indices of the columns of names. Empty if the rows do not name their joints."""
    name_indices: dict[str, list[int]]
    """Index into `columns` of the name that belongs to each column of a channel, by channel."""


def find_joints(wanted: Sequence[str], names: Sequence[str]) -> list[int] | None:
    """Return the index in `names` of each wanted joint, or None unless each is there for certain.

    Letter case, punctuation, the word "joint", and a prefix such as `left_` make no difference.
    """
    for split_wanted, split_names in itertools.product((_words, _distinctive_words), repeat=2):
        candidates = split_names(names)
        matches = [_best_match(words, candidates) for words in split_wanted(wanted)]
        indices = [index for index in matches if index is not None]
        if indices and len(set(indices)) == len(wanted):
            return indices
    return None


def _best_match(words: _Words, candidates: Sequence[_Words]) -> int | None:
    """Return the index of the candidate that contains `words` consecutively, with fewest extras.

    Return None if there is no such candidate, or a tie. Words that are only numbers or single
    letters must match exactly.
    """
    extra_words = {
        index: len(candidate) - len(words)
        for index, candidate in enumerate(candidates)
        if any(candidate[start : start + len(words)] == words for start in range(len(candidate)))
    }
    fewest = min(extra_words.values(), default=0) if _is_descriptive(words) else 0
    best = [index for index, count in extra_words.items() if count == fewest]
    return best[0] if len(best) == 1 else None


def _words(names: Sequence[str]) -> list[_Words]:
    """Return the words and numbers of each name, in lower case and without the word "joint"."""
    result = []
    for name in names:
        spaced = _CAMEL_CASE_BOUNDARY.sub(" ", unicodedata.normalize("NFKC", name))
        words = _WORD_OR_NUMBER.findall(spaced.casefold())
        result.append(tuple(word for word in words if word != "joint"))
    return result


def _distinctive_words(names: Sequence[str]) -> list[_Words]:
    """Return the words of each name, less those with which all the names begin or end."""
    split = _words(names)
    while all(len(words) > 1 for words in split) and len({words[0] for words in split}) == 1:
        split = [words[1:] for words in split]
    while all(len(words) > 1 for words in split) and len({words[-1] for words in split}) == 1:
        split = [words[:-1] for words in split]
    return split


def _is_descriptive(words: _Words) -> bool:
    """Return whether the words include a real word, and not just a joint's number or letter."""
    return any(len(word) > 1 and word.isalpha() for word in words)


def find_name_columns(header: Header, first_row: Sequence[str]) -> NameColumns:
    """Find the columns in which the rows name their joints, if there are any.

    Args:
        header: The file's header.
        first_row: The cells of the first row of data, which show the names if no title does.

    Raises:
        InputError: If only some of the positions have a column of names.
    """
    name_column_of_joint: dict[int | None, int]
    if any(header.titles):
        name_column_of_joint = {
            int(match[1]): column
            for column, title in enumerate(header.titles)
            if (match := _NAME_TITLE.fullmatch(title))
        }
        joint_of_column = [_joint_number(title) for title in header.titles]
    else:
        block = _find_untitled_names(first_row, min(header.columns["position"]))
        if not block:
            return NameColumns([], {})
        name_column_of_joint = dict(enumerate(block))
        joint_of_column = [
            (column - block.stop) % len(block) for column in range(len(header.titles))
        ]

    named_joints = list(name_column_of_joint)
    name_indices = {}
    for channel, columns in header.columns.items():
        joints = [joint_of_column[column] for column in columns]
        if is_per_joint(channel) and len(set(joints).intersection(named_joints)) == len(joints):
            name_indices[channel] = [named_joints.index(joint) for joint in joints]
    if "position" in name_indices:
        return NameColumns(list(name_column_of_joint.values()), name_indices)
    if any(joint_of_column[column] in named_joints for column in header.columns["position"]):
        raise InputError("its rows name only some of their joints. Name all of them, or none.")
    return NameColumns([], {})


def _joint_number(title: str) -> int | None:
    """Return the last number in a title's name, or None if it has none."""
    match = _LAST_NUMBER.search(split_title(title).name)
    return int(match[1]) if match else None


def _find_untitled_names(row: Sequence[str], first_position: int) -> range:
    """Return the columns of the names that precede a ROS message's positions and other values."""
    is_text = [bool(cell.strip()) and not is_number(cell) for cell in row[:first_position]]
    stop = max((column + 1 for column, text in enumerate(is_text) if text), default=0)
    text_count = len(list(itertools.takewhile(bool, reversed(is_text[:stop]))))
    value_count = sum(map(is_number, row[stop:]))
    for joints in (text_count, text_count - 1):  # The name of a frame may come first.
        if joints > 1 and value_count in (joints, 2 * joints, 3 * joints):
            return range(stop - joints, stop)
    return range(0)


def order_by_rows(
    channels: Channels,
    name_columns: NameColumns,
    names: Sequence[TextColumn],
    order_is_stated: bool,
) -> tuple[Channels, JointNames]:
    """Reorder each row so that a column always holds the same joint. Missing joints become NaN.

    Args:
        channels: The values as the file has them.
        name_columns: The columns of names, and which values each belongs to.
        names: The text of each of those columns.
        order_is_stated: Whether a map lists the columns one by one, and so states their order.

    Returns:
        The reordered channels, and the names of their joints.

    Raises:
        InputError: If most rows leave a joint unnamed or name one twice.
    """
    rows_by_names = collections.defaultdict(list)
    for row, cells in enumerate(zip(*(column.cells() for column in names), strict=True)):
        rows_by_names[tuple(cell.strip(" '\"") for cell in cells)].append(row)
    commonest = max(rows_by_names, key=lambda row_names: len(rows_by_names[row_names]))
    joints = [commonest[index] for index in name_columns.name_indices["position"]]
    if not any(joints):
        return channels, JointNames()
    if len(set(joints) - {""}) < len(joints):
        raise InputError(
            f"its rows name the joints {str(joints)[:300]}. Give each a name of its own."
        )

    channels = dict(channels)
    for channel, name_indices in name_columns.name_indices.items():
        if channel not in channels or len(name_indices) != len(joints):
            continue
        padded = np.pad(channels[channel], [(0, 0), (0, 1)], constant_values=np.nan)
        nan_column = len(joints)
        channels[channel] = np.empty_like(channels[channel])
        for row_names, rows in rows_by_names.items():
            column_of = {row_names[index]: column for column, index in enumerate(name_indices)}
            columns = [column_of.get(joint, nan_column) for joint in joints]
            channels[channel][rows] = padded[np.ix_(rows, columns)]
    order = _known_arm_order(joints) or _numeric_order(joints)
    ordered = order is not None or order_is_stated or len(joints) == 1
    return _reorder(channels, JointNames(tuple(joints), ordered), order)


def order_by_header(channels: Channels, header: Header) -> tuple[Channels, JointNames]:
    """Order the joints by names such as `elbow_joint/effort`, in the titles or a row under them.

    Returns:
        The reordered channels, and the names of their joints, if the header has any.
    """
    names_by_channel = {
        channel: _names_in_header(header, channel) for channel in channels if is_per_joint(channel)
    }
    joints = names_by_channel.get("position")
    if not joints:
        return channels, JointNames()
    channels = dict(channels)
    for channel, names in names_by_channel.items():
        if len(names) == len(joints) and (order := find_joints(joints, names)):
            channels[channel] = channels[channel][:, order]
    return _reorder(channels, JointNames(tuple(joints)), _known_arm_order(joints))


def _names_in_header(header: Header, channel: str) -> list[str]:
    """Return the joint names in the first header row that tells a channel's columns apart."""
    columns = header.columns[channel]
    for row in (header.titles, *header.label_rows):
        split = _distinctive_words([_without_unit(row[column]) for column in columns])
        if len(set(split)) == len(columns) > 1 and all(map(_is_descriptive, split)):
            return ["_".join(words) for words in split]
    return []


def _without_unit(title: str) -> str:
    name, unit = split_title(title)
    return name if parse_unit(unit) else title


def _known_arm_order(names: Sequence[str]) -> list[int] | None:
    """Return the order of a known arm's joints, with any others, such as a gripper's, last."""
    for arm in _KNOWN_ARMS:
        if found := find_joints(arm, names):
            return found + [index for index in range(len(names)) if index not in found]
    return None


def _numeric_order(names: Sequence[str]) -> list[int] | None:
    """Return the order of names that differ only by a number, or None for any other names."""
    split = _distinctive_words(names)
    if not all(len(words) == 1 and words[0].isdecimal() for words in split):
        return None
    numbers = [int(digits[:_MAX_DIGITS]) for (digits,) in split]
    return sorted(range(len(names)), key=lambda index: numbers[index])


def _reorder(
    channels: Channels, joints: JointNames, order: list[int] | None
) -> tuple[Channels, JointNames]:
    """Return the channels and the names with their joints in an order, or unchanged for None."""
    order = order or list(range(len(joints.names)))
    reordered = {
        channel: values[:, order]
        for channel, values in channels.items()
        if is_per_joint(channel) and values.shape[1] == len(order)
    }
    names = tuple(joints.names[index] for index in order)
    return channels | reordered, joints._replace(names=names)
