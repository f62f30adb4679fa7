"""Reads the manual: its pages, their blocks of code, their headings and their links."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/*/README.md"))]

FENCE = re.compile(r"(?:^<!-- ([^\n]*) -->\n)?^( *)```([^\n]*)\n(.*?)^\2```$", re.MULTILINE | re.DOTALL)
WHOLE_PAGE = re.compile(r"^<!-- No block on this page is run: (.+) -->$", re.MULTILINE)


@dataclass
class Block:
    place: str
    language: str
    code: str
    mark: str | None


def blocks(page):
    text = page.read_text()
    excuse = WHOLE_PAGE.search(text)
    for found in FENCE.finditer(text):
        line = text.count("\n", 0, found.start(3)) + 1
        yield Block(f"{page.name}:{line}", found[3], found[4], f"Not run: {excuse[1]}" if excuse else found[1])


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    return re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))


def mentions(text, word):
    return re.search(rf"(?<![\w-]){re.escape(word)}(?![\w-])", text) is not None
