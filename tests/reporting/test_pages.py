"""The shared templates, and the check of a report's file."""

import pytest

from mjx_insert import InputError
from mjx_insert.reporting.pages import check_report_file, render_page

TEMPLATE = """\
{% extends "base.html" %}
{% from "macros.html" import bullets, image, table %}
{% block body %}
{{ table([[text], [text]]) }}{{ bullets([text]) }}{{ image(picture, text) }}<p>{{ text }}</p>
{% endblock %}
"""


@pytest.fixture
def page(tmp_path):
    template = tmp_path / "template.html"
    template.write_text(TEMPLATE)
    return render_page(template, "<script>", text='"<b>{{ 1 + 1 }}', picture=b"abc")


def test_a_users_text_stays_text_everywhere(page):
    escaped = "&#34;&lt;b&gt;{{ 1 + 1 }}"
    for tag in ("th", "td", "li", "p"):
        assert f"<{tag}>{escaped}</{tag}>" in page
    assert f'<img alt="{escaped}" src="data:image/png;base64,YWJj">' in page
    assert "<script>" not in page


def test_a_report_replaces_an_earlier_one_and_no_other_page(page, tmp_path):
    file = tmp_path / "page.html"
    file.write_text(page)
    assert check_report_file(file) == file
    file.write_text("<title>mine</title>")
    with pytest.raises(InputError, match="is not a report"):
        check_report_file(file)
