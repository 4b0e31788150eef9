"""Which arrays are which: views of one root, roots that may overlap, and the latest contents of each."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NoReturn

from symtrace.errors import TraceError
from symtrace.ir.program import Node, Program, Value
from symtrace.ir.rewriting import PassedThrough
from symtrace.recorder import Line
from symtrace.symbolic.expressions import Expr, symbol


@dataclass
class Contents:
    """What holds at one point of the program. A region works on a copy."""

    latest: dict[Value, Value] = field(default_factory=dict)  # a root or view, to the array with its contents
    made_from: dict[Value, Value] = field(default_factory=dict)  # a view, to its parent's contents back then
    unknown: dict[Value, Line] = field(default_factory=dict)  # a root, to a write that may have reached it

    def copy(self) -> "Contents":
        return Contents(dict(self.latest), dict(self.made_from), dict(self.unknown))


class Aliases:
    """A root is an array that is no known view of another. Two roots may still overlap.

    Where two are either one array or apart, as swapped buffers are, a flag tells which at run time.
    """

    def __init__(self, program: Program) -> None:
        self.views: dict[Value, Node] = {}
        self.overlaps: defaultdict[Value, set[Value]] = defaultdict(set)
        self._flags: dict[frozenset[Value], Expr] = {}
        self.name = PassedThrough(program.nodes).name

    def root(self, value: Value) -> Value:
        while (value := self.name(value)) in self.views:
            value = self.views[value].args[0]
        return value

    def may_overlap(self, first: Value, second: Value) -> bool:
        first, second = self.root(first), self.root(second)
        return first is second or second in self.overlaps[first]

    def sameness(self, first: Value, second: Value) -> Any:
        """1 if they are one array and 0 if they are apart, or the flag that says so. Otherwise None."""
        if (first := self.name(first)) is (second := self.name(second)):
            return 1
        return self._flags.get(frozenset((first, second))) if self.may_overlap(first, second) else 0

    def relate(self, first: Value, second: Value, by_flag: bool) -> None:
        """Two roots may overlap: only by being one array, or in any way."""
        self.link(first, [second])
        if by_flag:
            self._flags[frozenset((first, second))] = flag_of(first, second)
        else:
            self._flags.pop(frozenset((first, second)), None)

    def link(self, root: Value, others: Iterable[Value]) -> None:
        for other in set(others) - {root}:
            self.overlaps[root].add(other)
            self.overlaps[other].add(root)

    def may_lie_in(self, root: Value, sources: Iterable[Value]) -> None:
        for source in map(self.root, sources):
            self.link(root, [source, *self.overlaps[source]])


def flag_of(first: Value, second: Value) -> Expr:
    return symbol(f"{first.name} is {second.name}", int)


def is_array(item: object) -> bool:
    return type(item) is Value and not item.scalar


def refuse(what: str, line: Line, remedy: str) -> NoReturn:
    raise TraceError(f"a write cannot be made a pure update: {what}.\n  at {line.quoted()}\n{remedy}")


def refuse_overlap(write: Line, other: str) -> NoReturn:
    refuse(
        f"whether it also changes {other} depends on memory layout or on the path taken",
        write,
        "Write to a .copy(), or index the original array itself.",
    )
