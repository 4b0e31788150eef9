"""The user's source, with something beside each line."""

import itertools
import textwrap
from collections.abc import Callable, Collection, Iterable, Sequence

from symtrace.backends.sites import Reason, Runner
from symtrace.display.excerpts import blocks_of
from symtrace.display.inspector.highlighting import highlighted_lines
from symtrace.display.inspector.markup import Content, Html, join, note, prose, tag, unstyled
from symtrace.display.marks import Mark
from symtrace.recorder import Line, file_text

_MAX_LINES = 400
_MAX_COLUMNS = 400

Row = Callable[[Line, Html], Content]
"""Takes a line, and its number and text."""


def source_view(lines: Collection[Line], first: Line, row: Row) -> Html:
    """The functions that these lines are in. That of the `first` leads."""
    parts, room, latest = [], _MAX_LINES, None
    for block in itertools.islice(blocks_of([first, *lines], first), _MAX_LINES):
        filename = block[0].filename
        if room <= 0:
            parts.append(note("The rest of the source is left out."))
            break
        texts = [line.source()[:_MAX_COLUMNS] for line in block[:room]]
        if filename != latest and (filename != first.filename or latest is not None or not any(texts)):
            parts.append(tag("div.file", file_text(filename), "" if any(texts) else " has no source here"))
        code = textwrap.dedent("\n".join(texts))
        # The notes start in one column, after the longest line that has any.
        width = max(len(text) * (line in lines) for line, text in zip(block, code.split("\n"), strict=False))
        rows = (
            row(line, _numbered(line, text, len(plain) - len(plain.lstrip())))
            for line, plain, text in zip(block, code.split("\n"), highlighted_lines(code), strict=False)
        )
        parts.append(tag("div.block", rows, style=f"--st-code:{width + 5}ch"))
        room, latest = room - len(block), filename
    return tag("div.source", parts)


def _numbered(line: Line, text: Html, indent: int) -> Html:
    """What wraps hangs below the line's own indentation."""
    hang = f"--st-hang:{7 + min(indent, 16)}ch" if indent else None
    return tag("code.text", tag("span.lineno", f"{line.number:>3} "), text, style=hang)


def notes(items: Sequence[Html]) -> Content:
    return [unstyled("  # "), tag("span.notes", ([item, " "] for item in items))] if items else None


def runner_class(runner: Runner) -> str:
    return f"by-{runner.name.lower()}"


def chip(mark: Mark) -> Html:
    return tag(
        f"span.chip.{runner_class(mark.runner)}", mark.text, title=" ".join(mark.reason).replace("`", "")
    )


class Remarks:
    """Under a line: why it runs as it does, and what to write instead. A run of lines says that once."""

    def __init__(self) -> None:
        self._latest: Collection[Reason] = ()

    def __call__(self, reasons: Iterable[Reason]) -> Html:
        earlier, self._latest = self._latest, dict.fromkeys(reasons)
        return join(
            tag("div.remark", prose(why), [" ", tag("span.advice", prose(remedy))] * bool(remedy))
            for why, remedy in self._latest
            if (why, remedy) not in earlier
        )
