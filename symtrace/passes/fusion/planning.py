"""Plans a block: lower its nodes, inline, merge, and list the steps that a backend then writes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from symtrace.ir.program import Node, Program, Value
from symtrace.passes.fusion.block import Block, Supports
from symtrace.passes.fusion.inlining import inline
from symtrace.passes.fusion.lowering import as_call, lower
from symtrace.passes.fusion.memory import VisibleLayouts, store_origins
from symtrace.passes.fusion.merging import Nest, merge, private_arrays
from symtrace.passes.fusion.sharing import Launch, share
from symtrace.passes.fusion.speculation import Speculation, is_known_early
from symtrace.passes.fusion.statements import Assign, Call, CheckIndices, Statement
from symtrace.passes.loops.expressions import Array, Load, Reduce, find, walk
from symtrace.passes.loops.kernel import EXPENSIVE, Kernel, cost
from symtrace.passes.redundancy import without_dead_nodes, without_repeats


@dataclass(eq=False)
class Allocate:
    """Make `array`, with no contents. Its best layout is that of `like`, if there is one."""

    array: Array
    like: Array | None = None


@dataclass(eq=False)
class ToScalar:
    """Replace the 0-d array that holds `value` by the NumPy scalar that it is."""

    value: Value


Step: TypeAlias = Node | Allocate | Launch | CheckIndices | ToScalar


class Planner:
    """Plans the blocks of one program. `speculation` gathers what all their plans assume."""

    def __init__(self, program: Program, supports: Supports) -> None:
        self._program = program
        self._supports = supports
        self._layouts = VisibleLayouts(program)
        self._origins = store_origins(program)
        self._written = program.written_buffers()
        self._kept = {buffer for value in program.escaping_values() for buffer in value.buffers}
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
        return _Steps(block, views, self._layouts.visible).of(merged, needed, results)


def _without_lone_nodes(
    merged: list[Nest | Call | CheckIndices], fused: set[Node], block: Block
) -> list[Nest | Call | CheckIndices]:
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
    exprs = walk([statement.value])
    return statement.loops and any(
        isinstance(expr, Reduce)
        or cost(expr) >= EXPENSIVE
        or (isinstance(expr, Load) and 0 < len(expr.free) < len(statement.vars))
        for expr in exprs
    )


class _Steps:
    """Makes each array and view just before its first use."""

    def __init__(self, block: Block, views: dict[Value, Node], visible: set[Value]) -> None:
        self._block = block
        self._visible = visible
        self._pending_views = views
        self._made: set[Array] = set()
        self._boxed: set[Value] = set()
        self._steps: list[Step] = []

    def of(
        self, merged: list[Nest | Call | CheckIndices], needed: set[Array], results: list[Value]
    ) -> list[Step]:
        nests = [item for item in merged if isinstance(item, Nest)]
        private = private_arrays(nests, needed)
        kernels = {nest: kernel for nest in nests if (kernel := nest.kernel(private)).stages}
        launches = dict(zip(kernels, share(list(kernels.values())), strict=True))
        for item in merged:
            if isinstance(item, Call):
                for value in item.node.reads():
                    self._realise(value)
                self._steps.append(item.node)
                views = self._block.views
                self._made.update(views[v].array for v in item.node.defines() if v in views)
            elif isinstance(item, CheckIndices):
                self._steps.append(item)
            elif item in launches:
                for array in launches[item].arrays:
                    if self._is_missing(array):
                        self._allocate(array, self._model(array, item, kernels[item]))
                self._steps.append(launches[item])
        for value in results:
            self._realise(value)
        return self._steps

    def _is_missing(self, array: Array) -> bool:
        return array.label.fresh and array not in self._made

    def _allocate(self, array: Array, like: Array | None = None) -> None:
        self._made.add(array)
        self._steps.append(Allocate(array, like))
        if array.label.value is not None and array.label.value.scalar:
            self._boxed.add(array.label.value)

    def _model(self, array: Array, nest: Nest, kernel: Kernel) -> Array | None:
        """An array that is read in step with `array`, if NumPy too would follow its operands' layout."""
        if array.label.value in self._visible:
            return None
        for statement in nest.statements:
            follows = statement.node.op.name not in ("copy", "array") and len(statement.vars) > 1
            if statement.defines and statement.target.array is array and follows:
                for load in find(Load, kernel.roots):
                    alike = load.array.shape == array.shape and load.index == statement.target.index
                    if alike and not self._is_missing(load.array):
                        return load.array
        return None

    def _realise(self, value: Value) -> None:
        """Put `value` in its local, as the object that NumPy would have made."""
        chain: list[Node] = []
        while value in self._pending_views:
            chain.append(self._pending_views.pop(value))
            value = chain[-1].args[0]
        view = self._block.views.get(value)
        if view is not None and self._is_missing(view.array):
            self._allocate(view.array)
        if value in self._boxed:
            self._boxed.remove(value)
            self._steps.append(ToScalar(value))
        self._steps += reversed(chain)
