"""The pieces of a self-contained HTML report."""

import base64
import os
from collections.abc import Iterable
from html import escape
from pathlib import Path
from string import Template

from mjx_insert.storage.files import check_destination


class Markup(str):
    """Text that is HTML already, and that `table` does not escape."""


def page(name: str, body: str) -> str:
    """A whole document, around markup."""
    return fill("frame.html", name=escape(name), body=body)


def fill(template: str, **markup: str) -> str:
    """One of the templates beside this file."""
    return Template((Path(__file__).parent / template).read_text("utf-8")).substitute(markup)


def destination(out: str | os.PathLike[str], flag: str) -> Path:
    """Raises `InputError`, which names the `flag`, unless a report may be written there."""
    return check_destination(out, flag, "a report", (".html", ".htm"), "mjx-insert report</title>")


def table(rows: list[list[str]], style: str = "") -> str:
    """The first row is the header. `style` is a class of `frame.html`."""

    def line(tag: str, row: list[str]) -> str:
        cells = (text if isinstance(text, Markup) else escape(text) for text in row)
        return "<tr>" + "".join(f"<{tag}>{cell}</{tag}>" for cell in cells) + "</tr>"

    lines = line("th", rows[0]) + "".join(line("td", row) for row in rows[1:])
    return f'<div class="scroll"><table class="{style}">{lines}</table></div>'


def bullets(items: Iterable[str]) -> str:
    """A list of sentences."""
    return "<ul>" + "".join(f"<li>{escape(item)}</li>" for item in items) + "</ul>"


def image(content: bytes, description: str, kind: str = "png") -> str:
    """A picture that is part of the page."""
    encoded = base64.b64encode(content).decode()
    return f'<img alt="{escape(description)}" src="data:image/{kind};base64,{encoded}">'
