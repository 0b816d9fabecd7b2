"""The commands that quote a cell before any training, and look for a better layout."""

from typing import Annotated

from tyro.conf import arg

import mjx_insert
from mjx_insert.cli import display, environment
from mjx_insert.cli.options import CellName, File, Json
from mjx_insert.errors import CellError

_Millimetres = Annotated[float, arg(metavar="MM")]


def show(cell: CellName, /, out: File = None, json: Json = False) -> bool:
    """Quote a cell's margins and its bottles a minute before any training, and draw it.

    Args:
        out: The image to write: NAME.png in the working folder, unless set.
    """
    environment.prepare(renders=True)
    from mjx_insert.cell.loading import find_cell
    from mjx_insert.insertion.quote import quotation, text
    from mjx_insert.insertion.report.drawing import draw_workcell, picture_file

    workcell = quotation.open_workcell(cell)
    cell_file = find_cell(cell)
    file = picture_file(cell_file, out)
    quote = quotation.quote_workcell(workcell)
    # The quote comes before the picture, so that a failure to draw does not lose it.
    if json:
        display.print_json(quote.summary())
    else:
        for rows in text.quote_tables(quote):
            display.print_table(rows)
            display.print_line()
        for line in text.quote_lines(quote):
            display.print_line(line)
    drawing = draw_workcell(workcell, cell_file.name, quote.problem, file)
    if drawing.warning:
        display.note(drawing.warning)
    (display.note if json else display.print_line)(f"Wrote {drawing.file}")
    if quote.problem:
        raise CellError(f"{cell}: {quote.problem}")
    return True


def layout(
    cell: CellName,
    /,
    rate: Annotated[float, arg(metavar="PER_MINUTE")],
    base_mm: _Millimetres = 0.0,
    tray_mm: _Millimetres = 0.0,
    zone_mm: _Millimetres = 0.0,
    arms: Annotated[tuple[str, ...] | None, arg(metavar="ARM [ARM ...]")] = None,
    out: File = None,
    json: Json = False,
) -> bool:
    """Search for the arm, the layout and the times with which a cell reaches a rate.

    Args:
        rate: The bottles a minute to reach over a shift, with its stops and tray changes.
        base_mm: How far the robot's base may move, level.
        tray_mm: How far the tray may move, level.
        zone_mm: How far each end of the pick-up zone may move along the belt.
        arms: The built-in arms to compare: ur3, ur3e, ur5, ur5e and ur10e, unless set.
        out: A new cell file for the best layout, with your comments.
    """
    environment.prepare()
    from mjx_insert.insertion.quote import text

    search = mjx_insert.search_layout(
        cell, rate, base_mm=base_mm, tray_mm=tray_mm, zone_mm=zone_mm, arms=arms, out=out
    )
    if json:
        display.print_json(search.summary())
        return search.reached
    display.print_table(text.layout_table(search))
    display.print_line()
    for line in text.layout_lines(search):
        display.print_line(line)
    if search.file:
        display.print_line(f"Wrote {search.file}")
    return search.reached
