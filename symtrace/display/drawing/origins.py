"""Finds where each guard arose: at a node, or else at the inputs that it reads."""

from bisect import bisect_left
from collections import defaultdict
from typing import Any

from symtrace.ir.paths import Path
from symtrace.ir.program import Node, Program, Value, symbols_in, walk
from symtrace.recorder import Line
from symtrace.symbolic.guards import Guard


class Origins:
    """Guards are given by their indices in the program's."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self.at_node: defaultdict[Node, list[int]] = defaultdict(list)
        self.at_input: defaultdict[Any, list[int]] = defaultdict(list)
        self.elsewhere: list[int] = []  # those from a line that made no node
        self._at_line: defaultdict[Line, list[Node]] = defaultdict(list)
        self._readers: dict[tuple[Line, str], tuple[list[Node], dict[Any, int]]] = {}
        self._places: dict[Node, int] = {}
        self._first_use: dict[Value, int] = {}
        placed = {}
        for place, node in enumerate(walk(program.nodes)):
            self._at_line[node.line].append(node)
            self._places[node] = place
            placed[node.guard] = node
            for value in node.reads():
                self._first_use.setdefault(value, place)
        for index, guard in enumerate(program.guards):
            if (origin := placed.get(guard) or self._likeliest(guard)) is not None:
                self.at_node[origin].append(index)
            else:
                self.elsewhere.append(index)
                for subject in self.subjects(guard):
                    self.at_input[subject].append(index)

    def subjects(self, guard: Guard) -> list[Any]:
        """The input arrays and numbers that it reads. An array stands for its sizes."""
        if guard.expr is not None:
            return list(dict.fromkeys(map(self.owner, symbols_in([guard.expr]))))
        return [value for path in guard.condition.paths() if (value := self._array_on(path)) is not None]

    def owner(self, symbol: Any) -> Any:
        """The input array that `symbol` is a size of, or else the symbol."""
        path = self._program.symbols.get(symbol)
        return (path and self._array_on(path)) or symbol

    def _array_on(self, path: Path) -> Any:
        return next(filter(None, map(self._program.value_at.get, path.lineage())), None)

    def _likeliest(self, guard: Guard) -> Node | None:
        """The first node of the guard's line by which all that the guard is about has been read."""
        if guard.line not in self._at_line:
            return None
        key = guard.line, guard.reason
        if key not in self._readers:
            nodes = self._at_line[guard.line]
            nodes = [node for node in nodes if node.op.name == guard.reason] or nodes
            first_read: dict[Any, int] = {}
            for place, node in reversed(list(enumerate(nodes))):
                sizes = [size for value in node.reads() for size in value.shape]
                first_read |= dict.fromkeys([*node.reads(), *symbols_in(node.operands() + sizes)], place)
            self._readers[key] = nodes, first_read
        nodes, first_read = self._readers[key]
        subjects = self.subjects(guard)
        about = subjects + symbols_in([guard.expr])
        places = [first_read[item] for item in about if item in first_read]
        if not places and guard.reason != nodes[0].op.name:
            return None
        # Equal sizes have been given one name, so a later layer's are known only by their arrays.
        ready = max((self._first_use.get(subject, 0) for subject in subjects), default=0)
        following = bisect_left(nodes, ready, key=self._places.__getitem__)
        return nodes[max([*places, following if following < len(nodes) else 0])]
