"""Reads `grammar.txt`."""

import re
from pathlib import Path

_SECTION = re.compile(r"^\[(\w+) (\S+)\](?:  .*)?\n", re.MULTILINE)


def _sections(group):
    _, *parts = _SECTION.split(Path(__file__).with_suffix(".txt").read_text())
    found = zip(parts[::3], parts[1::3], parts[2::3], strict=True)
    return {name: _phrases(text) for own, name, text in found if own == group}


def _phrases(text):
    phrases = re.split(r"; |\n(?!\|)", text.strip())
    return [phrase.replace("\n|", "\n").replace("$0", "") for phrase in phrases]


SIMPLE, RICH, STATEMENTS = map(_sections, ["simple", "rich", "statements"])
KEEPERS, LOOPS, EXITS, ROUGH = _sections("other").values()
IDIOMS = "iterators", "optionals", "objects"
WEIGHTS = dict.fromkeys(STATEMENTS, 2) | {
    "views": 4,
    "arithmetic": 5,
    "writes": 4,
    "hazards": 5,
    "reductions": 3,
    "products": 1,
    "kernels": 5,
    **dict.fromkeys(["keeping", "gathering"], 0),  # only in stateful programs
    # Only in untidy programs, since the other routes need a whole graph.
    **dict.fromkeys(["untraceable", *IDIOMS], 0),
}
