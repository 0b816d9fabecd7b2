"""The colours and helpers that all plots share.

Plots use `Figure` and not pyplot, so they need no display and set no backend.
"""

import io
import math

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

BLUE = "#1f6fb2"
GREY = "#b4bcc6"
RED = "#c8372d"

_FEW_POINTS = 20


def to_png(figure: Figure) -> bytes:
    """Apply the shared style of spines and ticks to a figure, and return it as a PNG."""
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8)
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=130)
    return content.getvalue()


def literal(text: str) -> str:
    """Return a user's text as a label that Matplotlib shows as it is written.

    Matplotlib reads what is between dollar signs as mathematics, and leaves a label that begins
    with an underscore out of the legend.
    """
    escaped = text.replace("$", r"\$")
    return f" {escaped}" if text.startswith("_") else escaped


def line_marker(points: int) -> str:
    """Return Matplotlib's marker for a line with this many points: a dot if few, else none."""
    return "." if points < _FEW_POINTS else ""


def grid_shape(panels: int, max_columns: int) -> tuple[int, int]:
    """Return the numbers of rows and of columns of a grid that holds this many panels."""
    columns = min(panels, max_columns)
    return math.ceil(panels / columns), columns


def set_log_yscale(axes: Axes) -> None:
    """Make the y axis of a finished plot logarithmic, with plain numbers at its ticks."""
    axes.set_yscale("log")
    low, high = axes.get_ylim()
    if high < 100 * low:
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.yaxis.set_minor_formatter(NullFormatter())
