"""Plans a block: lower its nodes, inline, merge, and list the steps that a backend then writes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

from symtrace.ir.op import Aliasing
from symtrace.ir.program import Buffer, Node, Program, Value
from symtrace.passes.fusion.block import Block, Supports
from symtrace.passes.fusion.inlining import inline
from symtrace.passes.fusion.lowering import as_call, lower
from symtrace.passes.fusion.memory import VisibleLayouts, store_origins
from symtrace.passes.fusion.merging import Merged, Nest, merge
from symtrace.passes.fusion.speculation import Speculation, is_known_early
from symtrace.passes.fusion.statements import Assign, Call, CheckIndices, Statement
from symtrace.passes.fusion.steps import Sequencer, Step
from symtrace.passes.loops.expressions import Load, Reduce, walk
from symtrace.passes.loops.kernel import EXPENSIVE, cost
from symtrace.passes.redundancy import SAME, without_dead_nodes, without_repeats


class Planner:
    """Plans the blocks of one program. `speculation` gathers what all their plans assume."""

    def __init__(self, program: Program, supports: Supports) -> None:
        self._program = program
        self._supports = supports
        self._layouts = VisibleLayouts(program)
        self._origins = store_origins(program)
        self._written = program.written_buffers()
        observed = *program.escaping_values(), *self._layouts.visible
        self._kept = {buffer for value in observed for buffer in value.buffers}
        self._top_level = set(program.nodes)
        self.speculation = Speculation(c_ordered=self._layouts.must_be_c)

    def plan(self, nodes: Sequence[Node], needed_later: Collection[Value]) -> list[Step]:
        certain = not nodes or nodes[0] in self._top_level
        block = Block(self._program, self._origins, self._supports, certain=certain)
        # What leaves a region may be written or kept under another name.
        kept = self._kept.union(*(value.buffers for value in needed_later))
        nodes = without_dead_nodes(without_repeats(nodes, self._written, kept), needed_later)
        statements: list[Statement] = []
        assumed: dict[Node, Speculation] = {}
        views: dict[Value, Node] = {}
        for node in nodes:
            if certain and node.op.name == "scalar" and is_known_early(node.args[0], self._program):
                self.speculation.scalars[node.args[0]] = None
            elif node not in self._layouts.left_to_numpy and lower(block, node):
                statements += block.statements
                assumed[node] = block.speculation
                if not block.statements and block.views[node.results].array.label.value is not node.results:
                    views[node.results] = node
            else:
                statements.append(as_call(block, node))

        results = [value for value in block.views if value in needed_later]
        needed = {block.views[value].array for value in results}
        needed.update(array for call in statements if isinstance(call, Call) for array in call.arrays)
        needed.update(check.extremes for check in statements if isinstance(check, CheckIndices))
        fused: set[Node] = set()
        merged = _without_lone_nodes(merge(inline(statements, needed, fused)), fused, block)
        for call in merged:
            if isinstance(call, Call):
                assumed.pop(call.node, None)
                needed.update(
                    call.arrays, (block.views[v].array for v in call.node.defines() if v in block.views)
                )
        for speculation in assumed.values():
            self.speculation.update(speculation)
        sequencer = Sequencer(block.views, views, self._layouts.visible)
        return sequencer.steps(merged, needed, results, self._disposable(nodes, kept))

    def _disposable(self, nodes: Sequence[Node], kept: set[Buffer]) -> set[Value]:
        """The arrays that this block makes and that nothing holds on to, so a kernel may overwrite them."""
        holders = [node for node in nodes if node.regions or node.op is SAME]
        held = kept.union(*(value.buffers for node in holders for value in node.reads()))
        made = (
            node.results
            for node in nodes
            if node.aliasing is Aliasing.FRESH and not node.writes and node.op.name != "constant"
        )
        return {
            value
            for value in made
            if type(value) is Value
            and value.ndim
            and self._origins.get(value, value) is None
            and held.isdisjoint(value.buffers)
        }


def _without_lone_nodes(merged: list[Merged], fused: set[Node], block: Block) -> list[Merged]:
    """Give a node back to NumPy if it fused with no other, and a kernel would run it no faster."""
    parts: dict[Node, list[Nest | CheckIndices]] = defaultdict(list)
    for item in merged:
        if isinstance(item, CheckIndices):
            parts[item.node].append(item)
        elif isinstance(item, Nest):
            nodes = {statement.node for statement in item.statements}
            parts[item.statements[0].node].append(item)
            fused.update(nodes if len(nodes) > 1 else ())
    replaced: dict[object, Call | None] = {}
    for node, items in parts.items():
        nests = [item for item in items if isinstance(item, Nest)]
        gathers = len(nests) < len(items)
        if node in fused or (not gathers and any(_pays(s) for nest in nests for s in nest.statements)):
            continue
        call, touched = as_call(block, node), {array for nest in nests for array in nest.arrays}
        if all(array in touched or not array.label.fresh for array in call.arrays):
            replaced |= {**dict.fromkeys(items), items[0]: call}
    return [new for item in merged if (new := replaced.get(item, item)) is not None]


def _pays(statement: Assign) -> bool:
    """NumPy is as quick at one simple op on whole arrays, but not at reducing or broadcasting."""
    if statement.node.op.name in ("any", "all") and not statement.vars:
        return False  # NumPy stops at the first element that settles it.
    exprs = walk([statement.value])
    return statement.loops and any(
        isinstance(expr, Reduce)
        or cost(expr) >= EXPENSIVE
        or (isinstance(expr, Load) and 0 < len(expr.free) < len(statement.vars))
        for expr in exprs
    )
