"""The page of figures, on which each benchmark owns the text between its two markers."""

import fcntl
import os
import re
from pathlib import Path

PAGE = Path(__file__).resolve().parents[1] / "docs" / "figures.md"
_BLOCK = re.compile(r"^<!-- (?P<name>\w+\.\w+) -->\n(?P<body>.*?)^<!-- /\1 -->$", re.M | re.S)


def blocks(page):
    """What stands between the markers of each benchmark, in the page's order."""
    return {found["name"]: found["body"] for found in _BLOCK.finditer(page.read_text("utf-8"))}


def rewrite(page, name, body):
    """Replace one block, all or nothing. Runs take turns by a lock on the page's folder."""
    folder = os.open(page.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        text = page.read_text("utf-8")
        start, end = {each["name"]: each.span("body") for each in _BLOCK.finditer(text)}[name]
        draft = page.with_name(f".{page.name}.partial")
        draft.write_text(text[:start] + body + text[end:], "utf-8")
        draft.replace(page)
    finally:
        os.close(folder)
