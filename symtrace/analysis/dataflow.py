"""The program as a networkx graph, in which any topological order is a valid run."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import networkx as nx

from symtrace.ir.op import Raises
from symtrace.ir.paths import Path
from symtrace.ir.program import Buffer, Node, Program, Value, buffers_of, symbols_in
from symtrace.ir.trees import leaves
from symtrace.symbolic.guards import Guard


def dataflow(program: Program) -> nx.MultiDiGraph:
    """Nodes are numbered. Each has `op`; edges have `kind`, "data" (with `value`) or "order"."""
    builder = _Builder()
    for name, path in (*program.inputs.items(), *program.symbols.items()):
        if isinstance(name, Value) or not builder.add_size(name, path, program):
            builder.add([], [name], op="input", name=path.label, **_described(name))
    for guard in program.entry_guards():
        builder.add_guard(guard, _subjects(guard, program))
    return builder.finish(program.nodes, leaves(program.result))


def _subjects(guard: Guard, program: Program) -> list[Any]:
    if guard.expr is not None:
        return [guard.expr]
    return [program.value_at[path] for path in guard.condition.paths() if path in program.value_at]


def _described(value: Any) -> dict[str, Any]:
    return {"shape": value.shape, "dtype": value.dtype} if isinstance(value, Value) else {}


class _Builder:
    def __init__(self) -> None:
        self.graph = nx.MultiDiGraph()
        self.source: dict[Any, int] = {}  # a Value or symbol, to the node that last gave it
        self.writer: dict[Buffer, int] = {}
        self.readers: defaultdict[Buffer, list[int]] = defaultdict(list)
        self.last_ordered: int | None = None
        self.barrier: int | None = None  # later nodes may rely on it having passed

    def add(self, uses: Sequence[Any], gives: Sequence[Any], **attributes: Any) -> int:
        number = len(self.graph)
        self.graph.add_node(number, **attributes)
        for used in dict.fromkeys([item for item in uses if isinstance(item, Value)] + symbols_in(uses)):
            if used in self.source:
                self.graph.add_edge(
                    self.source[used], number, kind="data", value=used.name, **_described(used)
                )
        self.source.update(dict.fromkeys(gives, number))
        return number

    def add_size(self, symbol: Any, path: Path, program: Program) -> bool:
        """An input's sizes come from its own node."""
        owner = path.base and path.base.key == "shape" and path.base.base
        if owner in program.value_at:
            self.source[symbol] = self.source[program.value_at[owner]]
        return symbol in self.source

    def add_guard(self, guard: Guard, uses: Sequence[Any]) -> None:
        number = self.add(uses, [], op="guard", guard=guard, filename=guard.filename, lineno=guard.lineno)
        self.order(self.barrier, number)
        self.barrier = number

    def order(self, earlier: int | None, later: int) -> None:
        if earlier is not None and earlier != later and not self.graph.has_edge(earlier, later):
            self.graph.add_edge(earlier, later, kind="order")

    def add_node(self, node: Node) -> None:
        attributes = {"op": node.op.name, "filename": node.line.filename, "lineno": node.line.lineno}
        attributes |= {
            "args": node.args,
            "kwargs": node.kwargs,
            "results": node.results,
            **_described(node.results),
        }
        if node.guard is not None:
            attributes["guard"] = node.guard
        if node.regions:
            attributes["regions"] = [_region_graph(region) for region in node.regions]
        sizes = [size for made in node.defines() if isinstance(made, Value) for size in made.shape]
        number = self.add(node.operands() + sizes, [*node.defines(), *node.writes], **attributes)
        self.order(self.barrier, number)
        for buffer in buffers_of(*node.reads()):
            self.order(self.writer.get(buffer), number)
            self.readers[buffer].append(number)
        for buffer in buffers_of(*node.writes):
            for reader in self.readers.pop(buffer, ()):
                self.order(reader, number)
            self.writer[buffer] = number
        if node.is_ordered() or node.errstate:
            self.order(self.last_ordered, number)
            self.last_ordered = number
        if node.may_reject() or (node.op.name == "scalar" and node.raises is not Raises.NEVER):
            self.barrier = number

    def finish(self, nodes: Sequence[Node], results: Sequence[Any]) -> nx.MultiDiGraph:
        for node in nodes:
            self.add_node(node)
        output = self.add(results, [], op="output")
        for earlier in (self.barrier, self.last_ordered, *self.writer.values()):
            self.order(earlier, output)
        return nx.freeze(self.graph)


def _region_graph(region: Any) -> nx.MultiDiGraph:
    builder = _Builder()
    for given in (*region.parameters, *region.sizes, *region.captured):
        if not isinstance(given, Path):
            builder.add([], [given], op="input", name=given.name, **_described(given))
    return builder.finish(region.nodes, region.results)
