"""Chooses what a region saves for its reverse, and what that computes again: a minimum cut."""

import math
from collections.abc import Collection, Sequence
from typing import Any

from symtrace.core.derivatives import is_inexact
from symtrace.ir.liveness import own_uses, sizes_of, variables_among
from symtrace.ir.op import writer_of
from symtrace.ir.program import Node, Value, symbols_in, walk
from symtrace.ir.trees import leaves
from symtrace.symbolic.expressions import is_expr
from symtrace.threads.uninterruptible import imported

LONG = 256
"""What a symbolic size is taken to be."""
_BIAS = 16
_SLOW = (
    "matmul",
    "dot",
    "einsum",
    "tensordot",
    "sort",
    "argsort",
    "recalled",
    "linalg.",
    "fft.",
    "scipy.fft.",
)


def weight(name: Any) -> int:
    """A guess at its number of elements."""
    return math.prod(n if type(n) is int else LONG for n in name.shape) if type(name) is Value else 1


def can_recompute(node: Node) -> bool:
    """Not what is slow. Nor what decides by floats, which could round otherwise the second time."""
    for inner in walk([node]):
        made, name = inner.defines(), (writer_of(inner.op) or inner.op).name
        decides = any(map(is_inexact, inner.reads())) and not all(map(is_inexact, made))
        if inner.op.repeats or inner.sizes or inner.guard or decides or name.startswith(_SLOW):
            return False
    return True


def costly_among(nodes: Sequence[Node], costly: set[Any]) -> None:
    """Adds what these nodes make that does not follow from the loops' indices and constants alone."""
    for node in nodes:
        if not can_recompute(node) or not costly.isdisjoint(_variables(node)):
            costly.update(node.defines())


def _variables(node: Node) -> list[Any]:
    operands = [*node.operands(), *variables_among(own_uses(node))]
    return list(dict.fromkeys([*(item for item in operands if type(item) is Value), *symbols_in(operands)]))


class Residuals:
    """Of a region's `own` names, those that are `saved`; and the nodes that are `recomputed` from those."""

    def __init__(
        self, nodes: Sequence[Node], own: Collection[Any], costly: set[Any], needed: set[Any]
    ) -> None:
        self.saved: set[Any] = set()
        self.recomputed: set[Node] = set()
        self._own, self._costly = own, costly
        self._makers = {name: node for node in nodes if can_recompute(node) for name in node.defines()}
        cut = self._cut(nodes, needed)
        pending, seen = list(needed), set()
        for name in pending:
            if name in own and name not in seen:
                seen.add(name)
                if name in cut or name not in self._makers:
                    self.saved.add(name)
                    pending += sizes_of([name])
                else:
                    self.recomputed.add(self._makers[name])
                    pending += _variables(self._makers[name])
        self.saved.difference_update(*(node.defines() for node in self.recomputed))

    def _cut(self, nodes: Sequence[Node], needed: set[Any]) -> set[Any]:
        if not any(name in self._makers and name in self._costly for name in needed):
            return set()
        networkx = imported("networkx")
        graph, large = networkx.DiGraph(), _written_in_part(nodes)
        names = dict.fromkeys(name for node in nodes for name in (*_variables(node), *node.defines()))
        # What comes from outside is saved there, and less often.
        places = {
            n: k for k, n in enumerate(names) if n in self._costly and (n in self._own or weight(n) > 1)
        }
        for name, place in places.items():
            scale = (_BIAS if name in self._own else 2) * (_BIAS if name in large else 1)
            graph.add_edge(2 * place, 2 * place + 1, capacity=scale * weight(name))
            sources = _variables(self._makers[name]) if name in self._makers else None
            for start in (
                ["source"] if sources is None else (2 * places[s] + 1 for s in sources if s in places)
            ):
                graph.add_edge(start, 2 * place)
            if name in needed:
                graph.add_edge(2 * place + 1, "sink")
        graph.add_nodes_from(["source", "sink"])
        _, (_, late) = networkx.minimum_cut(graph, "source", "sink", flow_func=networkx.flow.edmonds_karp)
        return {name for name, place in places.items() if 2 * place not in late and 2 * place + 1 in late}


def _written_in_part(nodes: Sequence[Node]) -> set[Value]:
    """The arrays that are stored into at places that vary. They may be far larger than what is read."""
    stores = (node for node in walk(nodes) if writer_of(node.op) and type(node.args[0]) is Value)
    varying = (n for n in stores if any(type(k) is Value or is_expr(k) for k in leaves(n.args[1:2])))
    return {value for node in varying for value in (node.args[0], *node.defines())}
