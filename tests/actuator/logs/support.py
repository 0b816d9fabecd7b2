"""The motion that the tests of the readers log, and ways to write it as CSV text."""

import re
from pathlib import Path

import numpy as np
import pytest

from mjx_insert import actuator
from tests.support import SHARED

SAVED = Path(__file__).parents[2] / "fixtures" / "logs"
TIME = np.arange(200) * 0.01
QPOS = 0.5 * np.sin(np.outer(TIME, np.arange(1, 7)))
QVEL = 0.5 * np.arange(1, 7) * np.cos(np.outer(TIME, np.arange(1, 7)))
needs_logs = pytest.mark.skipif(
    not SHARED.is_dir(), reason="the real logs are not beside the checkout"
)


def table(first=0, **channels):
    """Return a CSV text, in which a channel with several columns has them numbered."""
    header = [
        name + (f"{first + i}" if x.ndim > 1 else "")
        for name, x in channels.items()
        for i in range(x[0].size)
    ]
    rows = np.column_stack(list(channels.values()))
    return (
        "\n".join([",".join(header), *(",".join(f"{x:.9f}" for x in row) for row in rows)]) + "\n"
    )


PLAIN = table(t=TIME, q=QPOS, qd=QVEL, tau=-QPOS)
BY_PLACE = {
    "time": "columns = 1",
    "position": "columns = [2, 3, 4, 5, 6, 7]",
    "velocity": "columns = [8, 9, 10, 11, 12, 13]",
    "effort": "columns = [14, 15, 16, 17, 18, 19]",
}


def read_saved(name):
    """Read a log of the fixtures, with its column map if it has one."""
    columns = SAVED / f"{name}.toml"
    return actuator.read_log(SAVED / f"{name}.csv", columns if columns.exists() else None)


def assert_motion(log, tolerance=1e-8):
    """Assert that a log holds the values of `PLAIN`."""
    np.testing.assert_allclose(log.time, TIME, atol=1e-9)
    for name, values in {"position": QPOS, "velocity": QVEL, "effort": -QPOS}.items():
        np.testing.assert_allclose(log.channels[name], values, atol=tolerance)


def retitled(text, **patterns):
    """Give the numbered columns of `table` other titles, in which {} is the number."""
    header, rows = text.split("\n", 1)
    cells = [re.fullmatch(r"(\D+)(\d*)", cell).groups() for cell in header.split(",")]
    return ",".join(patterns.get(name, name + "{}").format(n) for name, n in cells) + "\n" + rows


def with_row(text, *cells):
    """Insert a row under the titles."""
    return text.replace("\n", "\n" + ",".join(cells) + "\n", 1)


def column_map(*options, **changes):
    """Return the column map of `PLAIN`, with the contents of some TOML tables replaced."""
    tables = {
        "time": 'columns = "t", unit = "s"',
        "position": 'columns = "q#", unit = "rad"',
        "velocity": 'columns = "qd#", unit = "rad/s"',
        "effort": 'columns = "tau#", unit = "Nm"',
    }
    return "\n".join([*options, *(f"{k} = {{ {v} }}" for k, v in (tables | changes).items())])
