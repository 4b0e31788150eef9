"""Decides whether a loop compiles whole, and lists its steps. It fuses each body as any block is fused."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from symtrace.core import effects
from symtrace.core.effects import PRINT, TEXT
from symtrace.ir.paths import Path
from symtrace.ir.program import OBJECT, Node, Region, Value, symbols_in, walk
from symtrace.ir.trees import map_leaves
from symtrace.loops.fusion.block import is_fusable
from symtrace.loops.fusion.checking import errors_to_watch, partly_read
from symtrace.loops.fusion.inlining import inline, through_scratch
from symtrace.loops.fusion.lowering import as_call, is_quiet, rule_for
from symtrace.loops.fusion.memory import Origins, origins_within
from symtrace.loops.fusion.merging import Merged, Nest, merge, private_arrays
from symtrace.loops.fusion.planning import Planner, in_memory
from symtrace.loops.fusion.sharing import share
from symtrace.loops.fusion.speculation import Speculation, Unfusable, only_if
from symtrace.loops.ir import expressions as elements
from symtrace.loops.ir.expressions import Apply, Argument, Array, find
from symtrace.loops.ir.statements import (
    Allocate,
    Assign,
    Barrier,
    Bind,
    Body,
    Call,
    CheckIndices,
    CheckOverlap,
    Control,
    For,
    If,
    Launch,
    MachineStep,
    MakeView,
    Multiply,
    Print,
    Product,
    Segment,
    Statement,
    While,
    WholeLoop,
    segments_in,
)
from symtrace.loops.whole.block import LoopBlock
from symtrace.loops.whole.orders import must_be_in_c_order
from symtrace.loops.whole.rules import LOOP_RULES
from symtrace.symbolic.expressions import FALSE, Expr, as_expr, is_expr, type_of

_CONTROLS = {effects.FORI_LOOP: For, effects.WHILE_LOOP: While, effects.COND: If}
_MAX_NODES = 2000
"""LLVM's time grows faster than a function's length."""


def plan_whole(
    loop: Node, masks: dict[Value, Value], planner: Planner, computes: Callable[[Expr], bool]
) -> WholeLoop | None:
    """`computes` says which Python scalars the backend can."""
    if sum(1 for _ in walk([loop])) > _MAX_NODES:
        return None
    try:
        watched = _errors_to_watch(loop) if planner.checks_errors else None
        nest = _LoopPlanner(planner, origins_within(loop), watched)
        control = nest.control(loop)
        c_ordered = must_be_in_c_order(loop)
        numbers = dict.fromkeys(_numbers_among(loop.args))
    except Unfusable:
        return None
    values = list(dict.fromkeys(loop.reads()))
    numbers |= dict.fromkeys(as_expr(size) for value in values for size in value.shape)
    for segment in segments_in(control):
        numbers |= segment.numbers | segment.conditions
    if not all(map(computes, numbers)) or not all(is_fusable(value.dtype) for value in values):
        return None
    used = dict.fromkeys(symbols_in([*numbers, *loop.operands()]))
    symbols = sorted((symbol for symbol in used if symbol not in nest.bound), key=str)
    return WholeLoop(
        control, values, symbols, nest.constants, list(nest.assumed.stored), c_ordered, watched, masks
    )


def _errors_to_watch(loop: Node) -> frozenset[str]:
    wanted = {
        errors_to_watch(node) for node in walk([loop]) if node.writes or node.defines() if not node.regions
    }
    only_if(None not in wanted)
    return frozenset[str]().union(*filter(None, wanted))


def _numbers_among(operands: Iterable[Any]) -> list[Expr]:
    numbers = [operand for operand in operands if type(operand) is not Value]
    only_if(all(is_expr(number) or type(number) in (bool, int, float) for number in numbers))
    return list(map(as_expr, numbers))


def _printing(nodes: Sequence[Node]) -> Print:
    """For the last of them. Machine code skips the nodes that make its text."""
    own = [nodes[-1]]
    for node in reversed(nodes):
        if node.op in TEXT.values() and any(node.results in later.reads() for later in own):
            own.insert(0, node)
    operands = [operand for node in own for operand in node.operands()]
    values = [v for v in operands if type(v) is Value and all(v is not node.results for node in own)]
    only_if(all(v.scalar and is_fusable(v.dtype) for v in values) and Path not in map(type, operands))
    return Print(own, [*dict.fromkeys(values), *sorted(set(symbols_in(operands)), key=str)])


def _formats_any_number(node: Node) -> bool:
    """`%d` fails on a NaN, and `%c` on most integers. Only such an error needs a text made in its place."""

    def awkward(leaf: Any) -> Any:
        if type(leaf) is Value:
            return "" if leaf.dtype == OBJECT else np.array(np.nan if leaf.dtype.kind == "f" else -1)[()]
        return {float: np.nan, int: -1}.get(type_of(leaf), type_of(leaf)()) if is_expr(leaf) else leaf

    args, kwargs = map_leaves(awkward, (node.args, node.kwargs))
    try:
        node.op.reference(*args, **kwargs)
    except Exception:
        return False
    return True


class _LoopPlanner:
    def __init__(self, planner: Planner, origins: Origins, watched: frozenset[str] | None) -> None:
        self.planner = planner
        self.watched = watched
        self.origins = origins
        self.assumed = Speculation()
        self.constants: dict[Value, np.ndarray[Any, Any]] = {}
        self.bound: set[Any] = set()

    def control(self, node: Node) -> Control:
        only_if(node.op in _CONTROLS and is_quiet(node))
        only_if(not any(type(operand) is Path for operand in node.operands()))
        only_if(all(value.dtype != OBJECT for value in node.reads()))
        self.bound.update(node.defines())
        return _CONTROLS[node.op](node, [self._body(region) for region in node.regions])

    def _body(self, region: Region) -> Body:
        self.bound.update(region.parameters, region.sizes)
        results = [value for value in region.results if type(value) is Value]
        only_if(all(value.dtype != OBJECT for value in results))
        checks = self.watched is not None
        nodes = region.nodes if checks else self.planner.simplified(region.nodes, set(results))
        body, block = Body(region, nodes, [Segment(0)]), LoopBlock(self.planner, self.origins, self.constants)
        if raises := bool(nodes) and nodes[-1].op is effects.RAISE:  # Python takes over, to run all of it.
            body.segments[0].conditions[FALSE] = None
        controls: dict[Node, Control | Print] = {}
        statements: list[Statement] = []
        for position, node in enumerate(() if raises else nodes):
            if node.regions or node.op is PRINT:
                controls[node] = self.control(node) if node.regions else _printing(nodes[: position + 1])
                statements.append(as_call(block, node))
                body.segments.append(Segment(position + 1))
            elif node.op is effects.GUARD:
                body.segments[-1].conditions[as_expr(node.args[0])] = None
            elif node.op is effects.SCALAR:
                body.segments[-1].numbers[node.args[0]] = None
            elif node.op in TEXT.values():
                only_if(_formats_any_number(node))
            elif node.op is not effects.NO_ERROR:
                statements += self._lower(block, body, position)
        needed = {block.view(value).array for value in results} | in_memory(statements, block)
        needed.update(view.array for value, view in block.views.items() if value.scalar)
        if checks:
            needed.update(block.views[value].array for value in partly_read(nodes) if value in block.views)
            needed.update(_read_in_later_segments(statements))
        _Sequencer(block, body, controls, self.watched or frozenset()).run(
            merge(inline(statements, needed, set())), needed
        )
        return body

    def _lower(self, block: LoopBlock, body: Body, position: int) -> list[Statement]:
        node = body.nodes[position]
        rule = rule_for(node, LOOP_RULES)
        if rule is None:
            raise Unfusable
        block.begin(node)
        rule(block, *node.args, **node.kwargs)
        self.assumed.update(block.speculation)
        for bind in block.binds:
            self.bound.add(bind.symbol)
            body.segments.append(Segment(position + (bind.symbol is node.results)))
        body.segments[-1].conditions |= block.speculation.conditions
        for statement in block.statements:
            if not isinstance(statement, Assign):
                body.segments.append(Segment(position + isinstance(statement, Product)))
        if self.watched is None or not node.writes:
            return [*block.binds, *block.statements]
        *first, write = block.statements
        assert isinstance(write, Assign)
        *computing, store = through_scratch(write) if find(Apply, [write.value]) else [write]
        body.segments += [Segment(position), Segment(position + 1)]
        before, after = (Barrier(node, (), frozenset()) for _ in range(2))
        return [*block.binds, *first, *computing, before, store, after]


def _read_in_later_segments(statements: Sequence[Statement]) -> set[Array]:
    found: set[Array] = set()
    recent: set[Array] = set()  # made in this segment
    for statement in statements:
        if isinstance(statement, Assign):
            found.update(array for array in find(Array, [statement.value]) if array not in recent)
            recent.add(statement.target.array)
        else:
            recent.clear()
    return found


class _Sequencer:
    """Fills a body's segments. Each array and view is made just before its first use."""

    def __init__(
        self, block: LoopBlock, body: Body, controls: dict[Node, Control | Print], watched: frozenset[str]
    ) -> None:
        self._views, self._body, self._controls, self._watched = block.views, body, controls, watched
        self._segments = iter(body.segments)
        self._segment = next(self._segments)
        self._made: set[Array | Value] = set()

    def run(self, merged: Sequence[Merged], needed: set[Array]) -> None:
        nests = [item for item in merged if isinstance(item, Nest)]
        private = private_arrays(nests, needed)
        kernels = {n: kernel for n in nests if n.statements[0].loops and (kernel := n.kernel(private)).stages}
        launches = share(kernels)
        for item in merged:
            if not isinstance(item, Nest):
                self._end_segment(item)
            elif item in launches:
                self._add_launch(launches[item], launches[item])
            elif not (statement := item.statements[0]).loops:
                self._add(statement, [statement.target, statement.value])
        self._hand_over(self._body.region.results)

    def _end_segment(self, item: Call | CheckIndices) -> None:
        if isinstance(item, CheckIndices):
            self._add(item, [item.size])
        elif isinstance(item, Bind):
            self._add(item, [item.element])
        elif isinstance(item, CheckOverlap):
            views = item.target, item.source
            self._add(item, [expr for view in views for expr in (view.array, *view.shape, *view.origin)])
        elif isinstance(item, Product):
            self._hand_over(item.node.args)
            nest = Nest(item.definition)
            launch = share({nest: nest.kernel(set())})[nest]
            self._add_launch(Multiply(item.node, launch), launch)
        elif not isinstance(item, Barrier):
            step = self._controls[item.node]
            self._hand_over(step.operands if type(step) is Print else [*item.node.args, *item.node.reads()])
            self._add(step, [])
        self._segment = next(self._segments)

    def _add_launch(self, step: MachineStep, launch: Launch) -> None:
        launch.kernel = replace(launch.kernel, watched=self._watched)
        self._add(step, [*launch.arrays, *launch.arguments])

    def _add(self, step: MachineStep, uses: Sequence[elements.Expr]) -> None:
        self._prepare(uses)
        self._segment.steps.append(step)

    def _prepare(self, uses: Sequence[elements.Expr]) -> None:
        for expr in elements.walk(uses):
            if isinstance(expr, Argument):
                self._segment.numbers[expr.label] = None
            elif isinstance(expr, Array) and expr.label.fresh and expr not in self._made:
                self._made.add(expr)
                if expr.label.value is None or not expr.label.value.scalar:
                    self._segment.steps.append(Allocate(expr))

    def _hand_over(self, operands: Sequence[Any]) -> None:
        """Make the operands stand on their own, for another body or for NumPy."""
        self._segment.numbers |= dict.fromkeys(_numbers_among(operands))
        for value in operands:
            if type(value) is not Value or value not in self._views or value in self._made:
                continue
            self._made.add(value)
            view = self._views[value]
            base = view.array.label.value
            self._prepare([view.array, *view.shape, *view.origin])
            if base is not value:
                only_if(value.read_only == base.read_only and value.scalar == base.scalar)
                self._segment.steps.append(MakeView(value, view))
