"""Every relative link in the Markdown files leads to a file, and every anchor to a heading."""

import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
# The target of [text](target), of "[label]: target", or of an HTML src or href.
LINK = re.compile(r'(?:\]\(|^\[[^\]]+\]: +|\b(?:src|href)=")([^\s)"]+)', re.MULTILINE)


def without_code_blocks(page: Path) -> str:
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text(encoding="utf-8"))


def anchors(page: Path) -> set[str]:
    """The anchors that GitHub gives a page's headings. It numbers a repeated heading from 1."""
    headings = re.findall(r"(?m)^#+ +(.+)", without_code_blocks(page))
    slugs = Counter(re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings)
    return {*slugs, *(f"{slug}-{n}" for slug, count in slugs.items() for n in range(1, count))}


def broken_links(page: Path) -> list[str]:
    broken = []
    for link in LINK.findall(re.sub(r"`[^`]*`", "", without_code_blocks(page))):
        url = urlsplit(link)
        if url.scheme or url.netloc:
            continue
        target = page.parent / unquote(url.path) if url.path else page
        needs_heading = url.fragment and target.suffix == ".md"
        if not target.exists() or (needs_heading and url.fragment not in anchors(target)):
            broken.append(link)
    return broken


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    assert broken_links(page) == []


def test_missing_files_and_headings_are_found(tmp_path):
    (tmp_path / "other.md").write_text("# DiMNet's `leak`\n## Twice\n## Twice\n```\n# code\n```\n")
    page = tmp_path / "page.md"
    page.write_text(
        "# Top\n[a](#top) [b](other.md#dimnets-leak) [c](other.md#twice-1) `[d](code.md)`\n"
        "[e](https://example.org/page.md) [f](gone.md) [g](#gone) [`h`](other.md#code)\n"
        '<img src="gone.png">\n[i]: lost.md\n'
    )
    assert broken_links(page) == ["gone.md", "#gone", "other.md#code", "gone.png", "lost.md"]
