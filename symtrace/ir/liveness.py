"""Removes what nothing needs, inside regions too: nodes, the results of branches, and the carries of loops."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from symtrace.ir.program import OBJECT, Node, Region, Value, carries_of, symbols_in
from symtrace.ir.trees import leaves
from symtrace.symbolic.expressions import is_expr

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
    kept = []
    for node in reversed(nodes):
        if node.op.repeats:
            found = _loop(node, live, stays)
        elif node.regions and type(node.results) is list:
            found = _branch(node, live, stays)
        else:
            found = _call(node, live, stays)
        if found is not None:
            kept.append(found)
    return kept[::-1]


def _call(node: Node, live: set[Any], stays: Stays) -> Node | None:
    changed = [*node.writes, *(v for v in node.reads()[:1] if node.op.undo and v.dtype == OBJECT)]
    is_needed = not live.isdisjoint(node.defines()) or not live.isdisjoint(uses(changed))
    # Shapes may rest on a guard for as long as its symbols are in use.
    is_relied_on = node.guard is not None and node.guard.expr is not None and own_uses(node) <= live
    if not (is_needed or is_relied_on or stays(node)):
        return None
    live.difference_update(node.defines())
    live |= own_uses(node) | uses(node.operands())
    return node


def _places(variables: Sequence[Any], sizes: dict[Any, tuple[Value, int]], live: set[Any]) -> set[int]:
    measured = {value for symbol, (value, _) in sizes.items() if symbol in live}
    return {place for place, variable in enumerate(variables) if variable in live or variable in measured}


def _sizes_for(variables: Sequence[Any], sizes: dict[Any, tuple[Value, int]]) -> dict[Any, tuple[Value, int]]:
    return {symbol: source for symbol, source in sizes.items() if source[0] in variables}


def _with_results(node: Node, places: Sequence[int], live: set[Any], **changes: Any) -> Node:
    results = [node.results[place] for place in places]
    made = replace(node, results=results, sizes=_sizes_for(results, node.sizes), **changes)
    made.writes = made.written_by_regions()
    live.difference_update(node.defines())
    live |= own_uses(made)
    return made


def _inside(region: Region, results: list[Any], after: set[Any], stays: Stays) -> tuple[list[Node], set[Any]]:
    live = after | uses(results) | set(sizes_of(results))
    return pruned(region.nodes, live, stays), live


def _branch(node: Node, live: set[Any], stays: Stays) -> Node | None:
    places, regions, before = sorted(_places(node.results, node.sizes, live)), [], set()
    for region in node.regions:
        results = [region.results[place] for place in places]
        nodes, needed = _inside(region, results, live.difference(node.defines()), stays)
        regions.append(Region([], nodes, results))
        before |= needed
    if not places and not any(region.nodes for region in regions):
        return None
    live |= before
    return _with_results(node, places, live, regions=tuple(regions))


def _loop(node: Node, live: set[Any], stays: Stays) -> Node | None:
    """What an iteration needs is needed after the one before it too."""
    (starts, returned, _), body = carries_of(node), node.regions[-1]
    places, around = _places(node.results, node.sizes, live), live.difference(node.defines())
    if not places and not any(pruned(region.nodes, set(around), stays) for region in node.regions):
        return None
    while True:
        size, bodies = len(places) + len(around), []
        for region in node.regions:
            given = [returned[place] for place in sorted(places)] if region is body else region.results
            nodes, needed = _inside(region, given, around, stays)
            bodies.append((region, nodes, given))
            places |= _places(region.parameters[len(region.parameters) - len(starts) :], region.sizes, needed)
            around |= needed.difference(region.parameters, region.sizes)
        if len(places) + len(around) == size:
            break
    regions = []
    for region, nodes, given in bodies:
        first = len(region.parameters) - len(starts)
        parameters = region.parameters[:first] + [region.parameters[first + k] for k in sorted(places)]
        regions.append(Region(parameters, nodes, given, _sizes_for(parameters, region.sizes)))
    args = *node.args[: len(node.args) - len(starts)], *(starts[place] for place in sorted(places))
    live |= around
    return _with_results(node, sorted(places), live, args=args, regions=tuple(regions))


def variables_among(live: Iterable[Any]) -> set[Any]:
    return {item for item in live if type(item) is Value or is_expr(item)}
