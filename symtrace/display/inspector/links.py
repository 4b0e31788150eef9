"""The attributes by which the script finds what belongs together: guards by index, lines by key."""

from collections.abc import Iterable, Sequence

from symtrace.display.drawing.diagram import line_keys
from symtrace.display.inspector.markup import Html, tag
from symtrace.display.wording import place_text, source_text
from symtrace.recorder import Line
from symtrace.symbolic.guards import Guard

_MAX_LINKED = 200


class Links:
    def __init__(self, guards: Sequence[Guard] = (), home: str | None = None) -> None:
        self._index = {guard: str(place) for place, guard in enumerate(guards)}
        self.home = home

    def to(self, guards: Sequence[Guard], lines: Iterable[Line] = ()) -> dict[str, str]:
        guards = guards[:_MAX_LINKED]
        keys = line_keys([*lines, *(guard.culprit or guard.line for guard in guards)])
        return {"data_guards": " ".join(self._index[guard] for guard in guards), "data_lines": keys}

    def place(self, line: Line) -> Html:
        return tag("span.place", place_text(line, self.home), title=source_text(line))
