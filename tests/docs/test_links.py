"""Every relative link in the manual leads to a file, and to a heading if it names one."""

import re
from collections import Counter
from urllib.parse import unquote, urlsplit

import pytest

from tests.support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
_LINKS = [r"\]\(([^)\s]+)", r"^\[[^\]]+\]: +(\S+)", r'\b(?:href|src)="([^"]+)"']


def prose(page):
    """Return a page's text without its code blocks, in which a comment looks like a heading."""
    return re.sub(r"^ *```.*?^ *```", "", page.read_text("utf-8"), flags=re.S | re.M)


def anchors(page):
    """Return the anchors that GitHub gives to a page's headings."""
    seen = Counter()
    found = set()
    for heading in re.findall(r"^#{1,6} +(.*?) *$", prose(page), re.M):
        text = re.sub(r"\]\([^)]*\)", "", heading).lower()
        slug = re.sub(r"[^\w -]", "", text).replace(" ", "-")
        found.add(f"{slug}-{seen[slug]}" if seen[slug] else slug)
        seen[slug] += 1
    return found


def resolves(page, link):
    parts = urlsplit(link)
    if parts.scheme:
        return True
    target = page.parent / unquote(parts.path) if parts.path else page
    if parts.fragment and target.suffix == ".md":
        return target.is_file() and unquote(parts.fragment) in anchors(target)
    return target.exists()


def broken_links(page):
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    links = [link for pattern in _LINKS for link in re.findall(pattern, text, re.M)]
    return [link for link in links if not resolves(page, link)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_relative_link_resolves(page):
    assert broken_links(page) == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# `[cycle]` and more\n## Twice\n## Twice\n```sh\n# comment\nf[0](code)\n```\n"
        "[a](#cycle-and-more) [`b`](page.md#twice-1) [c](https://example.org/x.md) `f[0](x)`\n"
        '[d](#comment) ![e](gone.png) [f](page.md#twice-2) <img src="lost.png">\n'
    )
    assert broken_links(page) == ["#comment", "gone.png", "page.md#twice-2", "lost.png"]
