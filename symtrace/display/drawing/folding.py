"""Folds a long block of nodes into few parts: by the user's calls, or failing that by source line."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TypeAlias

from symtrace.ir.program import Node, UserCall, walk
from symtrace.recorder import Line

_MIN_ROOM = 8


@dataclass(eq=False)
class Called:
    """The nodes that one call made."""

    call: UserCall
    nodes: list[Node]

    def function(self) -> Hashable:
        """Equal for the calls of one function that ran the same lines of it."""
        return self.call.name, frozenset(node.line for node in self.nodes if node.call is self.call)


@dataclass(eq=False)
class Fold:
    """Nodes that are drawn as one box: like calls if `is_call`, or else all that `lines` did."""

    nodes: list[Node]
    lines: list[Line]
    calls: list[Called]
    is_call: bool


Part: TypeAlias = Node | Fold


def count(nodes: Sequence[Node]) -> int:
    return sum(1 for _ in walk(nodes))


def fold(nodes: Sequence[Node], room: int) -> list[Part]:
    """About `room` parts at most. Regions are left to the caller."""
    if count(nodes) <= room:
        return list(nodes)
    calls = list(_by_call(nodes))
    parts = list(_by_run(calls))
    return parts if sum(map(_least_size, parts)) <= room * 3 // 2 else _by_line(calls, room)


def room_for_each_region(parts: Sequence[Part], room: int) -> int:
    regions = sum(len(part.regions) for part in parts if isinstance(part, Node))
    return max(room // max(regions, 1), _MIN_ROOM)


def _least_size(part: Part) -> int:
    return min(count([part]), 1 + _MIN_ROOM * len(part.regions)) if isinstance(part, Node) else 1


def _by_call(nodes: Sequence[Node]) -> Iterator[Node | Called]:
    """Split at the calls made by the innermost function that holds all of `nodes`."""
    lineages = {call: call.lineage() for call in {node.call for node in nodes} if call is not None}
    depth = 0
    for level in zip(*lineages.values(), strict=False):
        if len(set(level)) > 1:
            break
        depth += 1

    def callee(node: Node) -> UserCall | None:
        lineage = lineages[node.call] if node.call else []
        return lineage[depth] if depth < len(lineage) else None

    for call, group in groupby(nodes, callee):
        made = list(group)
        yield from made if call is None or len(made) == 1 else [Called(call, made)]


def _by_run(items: Sequence[Node | Called]) -> Iterator[Part]:
    def likeness(item: Node | Called) -> Hashable:
        return item if isinstance(item, Node) else (item.call.name, item.call.line)

    for _, group in groupby(items, likeness):
        run = list(group)
        if isinstance(run[0], Called) and len(run) == 2:  # as in `f(a) @ f(b)`, which reads better apart
            yield from (_merged([item]) for item in run)
        else:
            yield _merged(run)


def _by_line(items: Sequence[Node | Called], room: int) -> list[Part]:
    at_line: dict[Line, list[Node | Called]] = {}
    for item in items:
        at_line.setdefault(_line(item), []).append(item)
    groups = list(at_line.values())
    step = 1 if len(groups) <= room else -(-len(groups) // max(room // 3, 1))
    starts = range(0, len(groups), step)
    return [_merged([item for group in groups[start : start + step] for item in group]) for start in starts]


def _line(item: Node | Called) -> Line:
    return item.line if isinstance(item, Node) else item.call.line


def _merged(items: Sequence[Node | Called]) -> Part:
    if len(items) == 1 and isinstance(items[0], Node):
        return items[0]
    nodes = [node for item in items for node in ([item] if isinstance(item, Node) else item.nodes)]
    calls = [item for item in items if isinstance(item, Called)]
    is_call = len(calls) == len(items) and len({called.call.name for called in calls}) == 1
    return Fold(nodes, list(dict.fromkeys(map(_line, items))), calls, is_call)
