"""Self-contained HTML pages, filled from Jinja templates that escape all text."""

import base64
import os
from pathlib import Path

import jinja2

from mjx_insert.reporting.tables import format_quantity
from mjx_insert.storage.files import check_destination

_SHARED_TEMPLATES = Path(__file__).parent / "templates"
_SIGNATURE = "mjx-insert report</title>"  # base.html puts it in every page


def load_template(file: Path) -> jinja2.Template:
    """Return the template in a file, which may extend `base.html` and import `macros.html`.

    Its filters include `base64`, and `quantity` for `format_quantity`.
    """
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([file.parent, _SHARED_TEMPLATES]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["base64"] = _base64
    environment.filters["quantity"] = format_quantity
    return environment.get_template(file.name)


def render_page(template: Path, title: str, **values: object) -> str:
    """Return a whole HTML document.

    Args:
        template: the file of a template that extends `base.html`.
        title: the page's heading.
        **values: the template's variables. All text in them is escaped.
    """
    return load_template(template).render(title=title, **values)


def check_report_file(out: str | os.PathLike[str]) -> Path:
    """Return the path of a report to write, if it is new or holds an earlier report.

    Raises:
        InputError: if the file cannot be written, or would replace a file of another kind.
    """
    return check_destination(out, "the report", "a report", (".html", ".htm"), _SIGNATURE)


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
