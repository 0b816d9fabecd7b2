"""The pieces of a self-contained HTML report."""

import base64
import os
from html import escape
from pathlib import Path
from string import Template

from mjx_insert.errors import InputError


def page(name: str, body: str) -> str:
    """A whole document, around markup."""
    return fill("frame.html", name=escape(name), body=body)


def fill(template: str, **markup: str) -> str:
    """One of the templates beside this file."""
    return Template((Path(__file__).parent / template).read_text("utf-8")).substitute(markup)


def destination(out: str | os.PathLike[str], flag: str) -> Path:
    """Raises `InputError`, which names the `flag`, unless a report may be written there."""
    file = Path(out).expanduser()
    # The suffix also keeps a slip of the hand from overwriting a cell or a controller.
    if file.suffix.lower() not in (".html", ".htm") or file.is_dir():
        raise InputError(
            f"The report cannot be {file}. Give {flag} a file name that ends in .html."
        )
    if not file.parent.is_dir() or not os.access(file.parent, os.W_OK):
        raise InputError(f"{file.parent} is not a folder that can be written. Give another {flag}.")
    if file.exists() and b"mjx-insert report</title>" not in file.read_bytes():
        raise InputError(f"{file} exists and is not a report. Give {flag} another name.")
    return file


def table(rows: list[list[str]]) -> str:
    """The first row is the header."""

    def line(tag: str, row: list[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(text)}</{tag}>" for text in row) + "</tr>"

    return f"<table>{line('th', rows[0])}{''.join(line('td', row) for row in rows[1:])}</table>"


def image(content: bytes, description: str, kind: str = "png") -> str:
    """A picture that is part of the page."""
    encoded = base64.b64encode(content).decode()
    return f'<img alt="{description}" src="data:image/{kind};base64,{encoded}">'
