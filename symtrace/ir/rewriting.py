"""What the passes over a program share: copying nodes with changes, and following arrays through regions."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from symtrace.ir.program import Node, Region, Value, carries_of, walk


def with_bodies(node: Node, bodies: Iterable[list[Node]]) -> Node:
    regions = (
        Region(r.parameters, body, r.results, r.sizes) for r, body in zip(node.regions, bodies, strict=True)
    )
    return replace(node, regions=tuple(regions)) if node.regions else node


def rewrite(nodes: Sequence[Node], replacement: Callable[[Node], Sequence[Node] | None]) -> list[Node]:
    """Each node at any depth gives way to its `replacement`, or stays if that is None."""
    made: list[Node] = []
    for node in nodes:
        new = replacement(node)
        made += (
            [with_bodies(node, (rewrite(r.nodes, replacement) for r in node.regions))] if new is None else new
        )
    return made


def made_in(*nodes: Node) -> set[Any]:
    """The Values and symbols that do not exist ahead of them."""
    regions = [region for node in walk(nodes) for region in node.regions]
    made = {item for region in regions for item in (*region.parameters, *region.sizes)}
    return made.union(*(node.defines() for node in walk(nodes)))


class PassedThrough:
    """Finds the arrays that go into a branch, a loop or a fork and come out as themselves."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._same: dict[Value, Value] = {}
        self._forks: dict[Value, tuple[Region, ...]] = {}
        self._visit(nodes)

    def name(self, value: Any) -> Any:
        """The first name of an array."""
        while type(value) is Value and value in self._same:
            value = self._same[value]
        return value

    def _visit(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            for region in node.regions:
                self._visit(region.nodes)
            # A result whose sizes are read at run time keeps a name of its own.
            sized = {value for value, _ in node.sizes.values()}
            if node.op.repeats:
                starts, returned, variables = carries_of(node)
                for start, last, *names in zip(starts, returned, *variables, strict=True):
                    if self.name(last) is names[-1] and sized.isdisjoint(names):  # as `x += 1` carries `x`
                        self._note(names, start)
            elif node.regions and type(node.results) is Value:
                self._forks[node.results] = node.regions
            elif regions := node.regions or self._waited_for(node):
                inner = made_in(*(inside for region in regions for inside in region.nodes))
                for result, *given in zip(node.results, *(r.results for r in regions), strict=True):
                    first, *others = map(self.name, given)
                    if all(other is first for other in others) and first not in inner and result not in sized:
                        self._note([result], first)

    def _waited_for(self, node: Node) -> tuple[Region, ...]:
        return self._forks.get(node.args[0], ()) if node.args and type(node.args[0]) is Value else ()

    def _note(self, names: Sequence[Any], value: Any) -> None:
        if type(value) is Value and not value.scalar:
            self._same.update(dict.fromkeys(names, value))
