"""Removes what nothing needs, inside regions too: nodes, results of branches and carries of loops."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from symtrace.ir.program import OBJECT, Node, Region, Value, symbols_in, walk
from symtrace.ir.trees import leaves
from symtrace.symbolic.expressions import is_expr

Sizes = dict[Any, tuple[Value, int]]
Stays = Callable[[Node], bool]
"""Whether a node with no regions must run, even if nothing needs what it makes or changes."""


def uses(items: Iterable[Any]) -> set[Any]:
    """The Values among these with their buffers, and the symbols of the rest."""
    items = list(items)
    values = [item for item in items if type(item) is Value]
    return {*values, *(buffer for value in values for buffer in value.buffers), *symbols_in(items)}


def sizes_of(items: Iterable[Any]) -> list[Any]:
    return symbols_in(size for item in items if type(item) is Value for size in item.shape)


def own_uses(node: Node) -> set[Any]:
    """What it needs apart from its regions. Kernels take the sizes of operands and results for granted."""
    operands = leaves((node.args, node.kwargs))
    details = leaves((node.details.index, node.details.stored_shape))
    sizes = set(sizes_of(node.defines())).difference(node.sizes)
    return uses([*operands, *details]) | sizes | set(sizes_of(operands))


def pruned(nodes: Sequence[Node], live: set[Any], stays: Stays) -> list[Node]:
    """`live` is what is needed after the nodes, and becomes what is needed before them."""
    liveness = _Liveness(stays)
    liveness.mark(nodes, live)
    return liveness.kept(nodes)


def _places(variables: Sequence[Any], sizes: Sizes, live: set[Any]) -> set[int]:
    measured = {value for symbol, (value, _) in sizes.items() if symbol in live}
    return {place for place, variable in enumerate(variables) if variable in live or variable in measured}


def _sizes_for(variables: Sequence[Any], sizes: Sizes) -> Sizes:
    return {symbol: source for symbol, source in sizes.items() if source[0] in variables}


class _Liveness:
    """What is found to be needed stays so, and a loop goes on from there when it is visited again."""

    def __init__(self, stays: Stays) -> None:
        self._stays = stays
        self._needed: set[Node] = set()
        self._places: dict[Node, set[int]] = defaultdict(set)  # of the results that are needed
        self._taken: dict[Node, set[Any]] = defaultdict(set)  # what a loop's iterations need from outside
        self._uses = functools.cache(lambda node: own_uses(node) | uses(node.operands()))

    def mark(self, nodes: Sequence[Node], live: set[Any]) -> bool:
        """Says whether any is needed."""
        for node in reversed(nodes):
            (self._control if node.regions and type(node.results) is list else self._call)(node, live)
        return not self._needed.isdisjoint(nodes)

    def _call(self, node: Node, live: set[Any]) -> None:
        made = node.defines()
        if node not in self._needed and live.isdisjoint(made) and not self._stays(node):
            changed = [*node.writes, *(v for v in node.reads()[:1] if node.op.undo and v.dtype == OBJECT)]
            # Shapes may rest on a guard for as long as its symbols are in use.
            is_relied_on = node.guard is not None and node.guard.expr is not None and self._uses(node) <= live
            if not is_relied_on and live.isdisjoint(uses(changed)):
                return
        self._needed.add(node)
        live.difference_update(made)
        live |= self._uses(node)

    def _control(self, node: Node, live: set[Any]) -> None:
        places, taken, count = self._places[node], self._taken[node], len(node.results)
        places |= _places(node.results, node.sizes, live)
        around, size = live.difference(node.defines()), -1
        while size != len(places) + len(taken):
            size = len(places) + len(taken)
            for region in reversed(node.regions):
                is_test = node.op.repeats and region is not node.regions[-1]
                if is_test and node not in self._needed and not any(map(self._stays, walk(region.nodes))):
                    continue
                results = region.results if is_test else [region.results[place] for place in places]
                inside = (
                    around | uses(results) | set(sizes_of(results)) | (taken if node.op.repeats else set())
                )
                if self.mark(region.nodes, inside) or places:
                    self._needed.add(node)
                if node.op.repeats:
                    places |= _places(
                        region.parameters[len(region.parameters) - count :], region.sizes, inside
                    )
                taken |= inside.difference(around, region.parameters, region.sizes)
            if not node.op.repeats:
                break
        if node in self._needed:
            live.difference_update(node.defines())
            live |= taken | own_uses(self._header(node))

    def _header(self, node: Node) -> Node:
        """With only the results that are needed, and their starts."""
        places, first = sorted(self._places[node]), len(node.args) - len(node.results)
        results = [node.results[place] for place in places]
        args = (*node.args[:first], *(node.args[first + k] for k in places)) if node.op.repeats else node.args
        return replace(node, args=args, results=results, sizes=_sizes_for(results, node.sizes))

    def kept(self, nodes: Sequence[Node]) -> list[Node]:
        needed = (node for node in nodes if node in self._needed)
        return [self._rebuilt(node) if node in self._places else node for node in needed]

    def _rebuilt(self, node: Node) -> Node:
        places, regions = sorted(self._places[node]), []
        for region in node.regions:
            first = len(region.parameters) - len(node.results)
            parameters = region.parameters and region.parameters[:first] + [
                region.parameters[first + k] for k in places
            ]
            is_test = node.op.repeats and region is not node.regions[-1]
            results = region.results if is_test else [region.results[place] for place in places]
            regions.append(
                Region(parameters, self.kept(region.nodes), results, _sizes_for(parameters, region.sizes))
            )
        made = replace(self._header(node), regions=tuple(regions))
        made.writes = made.written_by_regions()
        return made


def variables_among(live: Iterable[Any]) -> set[Any]:
    return {item for item in live if type(item) is Value or is_expr(item)}
