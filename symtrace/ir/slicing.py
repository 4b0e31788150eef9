"""The part of a list of nodes that some values depend on."""

from collections.abc import Collection, Sequence
from typing import Any

from symtrace.ir.paths import Path
from symtrace.ir.program import Node, Value, buffers_of, is_object, symbols_in


def backward_slice(
    nodes: Sequence[Node], wanted: Collection[Any], groups: Sequence[list[Value]] = ()
) -> tuple[list[Node], set[Any]]:
    """The nodes that matter to the `wanted` operands and nodes; and their Values, buffers, symbols and Paths.

    `groups` are inputs that overlap though their buffers differ, so that a write to one is a write to all.
    """
    kept: list[Node] = []
    needed: set[Any] = {item for item in wanted if type(item) is Node}
    group_of = {value.buffers[0]: group for group in groups for value in group}

    def need(items: Collection[Any]) -> None:
        values = [item for item in items if type(item) is Value]
        values += [other for v in values for buffer in v.buffers for other in group_of.get(buffer, ())]
        needed.update(values, (item for item in items if type(item) is Path), symbols_in(items))
        needed.update(buffer for value in values for buffer in value.buffers)
        needed.update(symbols_in(size for value in values for size in value.shape))

    need(wanted)
    for node in reversed(nodes):
        changed = [node, *node.defines(), *buffers_of(*node.writes)]
        if node.op.effect or node.regions:  # a draw changes its generator
            changed += filter(is_object, node.operands())
        if not needed.isdisjoint(changed):
            kept.append(node)
            need([*node.operands(), *node.defines()])
    return kept[::-1], needed
