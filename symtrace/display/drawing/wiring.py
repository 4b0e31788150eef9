"""Works out the links between boxes, from the nodes in the order that they run."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

from symtrace.display.drawing.diagram import Box, Link
from symtrace.ir.program import Buffer, Node, Value, buffers_of, symbols_in


def variables_in(items: Sequence[Any]) -> list[Any]:
    """The Values among `items`, and the symbols in their expressions."""
    return list(dict.fromkeys([item for item in items if type(item) is Value] + symbols_in(items)))


class Wiring:
    """`wanted` holds what was used and that no box gave, with the boxes that used it."""

    def __init__(self, type_text: Callable[[Value], str]) -> None:
        self._type_text = type_text
        self.wanted: defaultdict[Any, dict[Box, None]] = defaultdict(dict)
        self._source: dict[Any, Box] = {}
        self._first_source: dict[Any, Box] = {}
        self._carried: defaultdict[tuple[Box, Box], dict[Any, None]] = defaultdict(dict)
        self._checks: dict[tuple[Box, Box], None] = {}
        self._orders: dict[tuple[Box, Box], None] = {}
        self._writer: dict[Buffer, Box] = {}
        self._readers: defaultdict[Buffer, dict[Box, None]] = defaultdict(dict)
        self._last_effect: Box | None = None

    def give(self, items: Iterable[Any], box: Box) -> None:
        self._source.update(dict.fromkeys(items, box))

    def use(self, items: Iterable[Any], box: Box) -> None:
        for item in items:
            if item in self._source:
                self._carried[self._source[item], box][item] = None
            else:
                self.wanted[item][box] = None

    def supply(self, items: Iterable[Any], box: Box) -> None:
        """`box` is where these come from, before any write."""
        for item in items:
            self._first_source[item] = box
            for reader in self.wanted.get(item, ()):
                self._carried[box, reader][item] = None

    def check(self, supplied: Iterable[Any], guard: Box) -> None:
        for item in supplied:
            self.join("check", self._first_source[item], guard)

    def join(self, kind: Literal["data", "check"], tail: Box, head: Box) -> None:
        if kind == "data":
            self._carried.setdefault((tail, head), {})
        else:
            self._checks[tail, head] = None

    def add_node(
        self, node: Node, box: Box, uses: Iterable[Any], reads: Sequence[Value] | None = None
    ) -> None:
        self.use(uses, box)
        self.give([*node.defines(), *node.writes], box)
        for buffer in buffers_of(*(node.reads() if reads is None else reads)):
            self._order(self._writer.get(buffer), box)
            self._readers[buffer][box] = None
        for buffer in buffers_of(*node.writes):
            for reader in self._readers.pop(buffer, ()):
                self._order(reader, box)
            self._writer[buffer] = box
        if node.op.effect or node.guard is not None:
            self._order(self._last_effect, box)
            self._last_effect = box

    def _order(self, earlier: Box | None, later: Box) -> None:
        if earlier is not None and earlier is not later:
            self._orders[earlier, later] = None

    def links(self) -> list[Link]:
        """A value's type is written on one of its links. An order that other links imply is left out."""
        links = []
        labelled: set[Any] = set()
        after: defaultdict[Box, set[Box]] = defaultdict(set)
        for (tail, head), items in self._carried.items():
            if tail is not head:
                news = [(tail, item) for item in items if (tail, item) not in labelled]
                labelled.update(news)
                links.append(Link("data", tail, head, self._label(list(items)) if news else ""))
                after[tail].add(head)
        for tail, head in reversed(self._orders):
            if not _reaches(after, tail, head):
                links.append(Link("order", tail, head))
                after[tail].add(head)
        return links + [Link("check", tail, head) for tail, head in self._checks]

    def _label(self, items: Sequence[Any]) -> str:
        values = [item for item in items if type(item) is Value]
        if len({(value.dtype, value.shape) for value in values}) > 1:
            return f"{len(values):,} arrays"
        return self._type_text(values[0]) if values else ""


def _reaches(after: defaultdict[Box, set[Box]], start: Box, goal: Box) -> bool:
    seen, pending = {start}, [start]
    while pending and goal not in seen:
        new = after[pending.pop()] - seen
        seen |= new
        pending += new
    return goal in seen
