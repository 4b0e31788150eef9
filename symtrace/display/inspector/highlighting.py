"""Python source with its keywords, strings, numbers and comments marked."""

import keyword
import re
from collections.abc import Iterator

from symtrace.display.inspector.markup import Html, join, tag

_TOKEN = re.compile(
    r"(?P<comment>#.*)"
    r"|(?P<string>\"\"\"[\s\S]*?(?:\"\"\"|\Z)|'''[\s\S]*?(?:'''|\Z)"
    r"|\"(?:\\.|[^\"\\\n])*\"?|'(?:\\.|[^'\\\n])*'?)"
    r"|(?P<number>\b\d(?:[eE][-+]\d|[\w.])*)"
    rf"|(?P<keyword>\b(?:{'|'.join(keyword.kwlist)})\b)"
)


def _tokens(source: str) -> Iterator[tuple[str | None, str]]:
    done = 0
    for found in _TOKEN.finditer(source):
        yield None, source[done : found.start()]
        yield found.lastgroup, found[0]
        done = found.end()
    yield None, source[done:]


def highlighted_lines(source: str) -> list[Html]:
    lines: list[list[str]] = [[]]
    for kind, text in _tokens(source):
        for place, piece in enumerate(text.split("\n")):
            if place:
                lines.append([])
            lines[-1].append(tag(f"span.{kind}", piece) if kind and piece else piece)
    return [join(line) for line in lines]


def highlighted(source: str) -> Html:
    return Html("\n".join(highlighted_lines(source)))
