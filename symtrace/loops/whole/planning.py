"""Decides whether a loop compiles whole, and lists its steps. It fuses each body as any block is fused."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from symtrace.core import effects
from symtrace.ir.op import Op
from symtrace.ir.paths import Path
from symtrace.ir.program import Node, Region, Value, symbols_in, walk
from symtrace.loops.fusion.checking import errors_to_watch, partly_read
from symtrace.loops.fusion.inlining import through_scratch
from symtrace.loops.fusion.lowering import as_call, is_quiet, try_rule
from symtrace.loops.fusion.memory import Origins, origins_within
from symtrace.loops.fusion.merging import Merged, Nest, kernels_of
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
    CallOut,
    CheckIndices,
    CheckOverlap,
    Control,
    For,
    If,
    Launch,
    MachineStep,
    MakeView,
    Multiply,
    Once,
    Product,
    Segment,
    Statement,
    While,
    WholeLoop,
    segments_in,
)
from symtrace.loops.ir.storage import is_in_a_register
from symtrace.loops.whole.block import LoopBlock
from symtrace.loops.whole.lanes import plan_lanes
from symtrace.loops.whole.orders import must_be_in_c_order, sources_of
from symtrace.loops.whole.rules import LOOP_RULES
from symtrace.numpy_ops.headers import SETTERS
from symtrace.symbolic.expressions import FALSE, Expr, as_expr, is_expr
from symtrace.transforms.undo_log import SAVE

BLOCK = Op("block", lambda: None)
"""Runs its region once, so that straight code can be planned as a loop is."""

_CONTROLS = {effects.FORI_LOOP: For, effects.WHILE_LOOP: While, effects.COND: If, BLOCK: Once}
_NEVER_CALLED = (effects.FORK, effects.WAIT, SAVE, *SETTERS)
_MAX_NODES = 2000
"""LLVM's time grows faster than a function's length."""


def plan_whole(
    loop: Node, masks: dict[Value, Value], planner: Planner, computes: Callable[[Expr], bool]
) -> WholeLoop:
    """`computes` says which Python scalars the backend can. Raises Unfusable, with any plain reason."""
    if sum(1 for _ in walk([loop])) > _MAX_NODES:
        raise Unfusable(f"it has more than {_MAX_NODES:,} operations")
    watched = _errors_to_watch(loop) if planner.checks_errors else None
    nest = _LoopPlanner(planner, origins_within(loop), watched)
    control = nest.control(loop)
    steps = [step for segment in segments_in(control) for step in segment.steps]
    calls = {step.node: step for step in steps if isinstance(step, CallOut)}
    c_ordered, packed = must_be_in_c_order(loop, calls)
    numbers = dict.fromkeys(_numbers_among(loop.args))
    if sum(not node.op.effect and not node.op.on_text for node in calls) > nest.lowered:
        raise Unfusable("most of its operations have no kernel")
    given = inputs_of(loop)
    values, paths = [one for one in given if type(one) is Value], [one for one in given if type(one) is Path]
    crossing = [*values, *(one for call in calls.values() for one in (*call.operands, *call.node.defines()))]
    numbers |= dict.fromkeys(as_expr(size) for value in crossing for size in getattr(value, "shape", ()))
    numbers |= dict.fromkeys(filter(is_expr, crossing))
    for segment in segments_in(control):
        numbers |= segment.numbers | segment.conditions
    for step in (control, *steps):
        if isinstance(step, For) and step.lanes:
            numbers |= step.lanes.hoisted.checks
    if not all(map(computes, numbers)):
        raise Unfusable("machine code lacks an operation on Python's numbers that it uses")
    used = dict.fromkeys(symbols_in([*numbers, *given]))
    symbols = sorted((symbol for symbol in used if symbol not in nest.bound), key=str)
    seen = [*(value for node in calls for value in node.reads()), *(() if loop.op.repeats else loop.results)]
    boxed = sources_of(loop, seen, [step for step in steps if isinstance(step, MakeView)])
    return WholeLoop(
        control,
        values,
        paths,
        symbols,
        nest.constants,
        list(nest.assumed.stored),
        c_ordered,
        watched,
        masks,
        boxed,
        packed,
    )


def inputs_of(node: Node) -> list[Any]:
    """The Values that it reads, then the paths, then the symbols."""
    operands, values = node.operands(), list(dict.fromkeys(node.reads()))
    paths = dict.fromkeys(operand for operand in operands if type(operand) is Path)
    sizes = [size for value in (*values, *node.defines()) for size in getattr(value, "shape", ())]
    symbols = set(symbols_in([*operands, *sizes])).difference(*(inner.defines() for inner in walk([node])))
    return [*values, *paths, *sorted(symbols, key=str)]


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


class _LoopPlanner:
    def __init__(self, planner: Planner, origins: Origins, watched: frozenset[str] | None) -> None:
        self.planner = planner
        self.watched = watched
        self.origins = origins
        self.assumed = Speculation()
        self.constants: dict[Value, np.ndarray[Any, Any]] = {}
        self.bound: set[Any] = set()
        self.lowered = 0  # how many nodes need no Python

    def control(self, node: Node) -> Control:
        only_if(node.op in _CONTROLS and is_quiet(node))
        self.bound.update(node.defines())
        control = _CONTROLS[node.op](node, [self._body(region) for region in node.regions])
        if isinstance(control, For) and self.watched is None:
            control.lanes = plan_lanes(control, self.planner.context.shared)
        return control

    def _body(self, region: Region) -> Body:
        self.bound.update(region.parameters, region.sizes)
        results = [value for value in region.results if type(value) is Value]
        checks = self.watched is not None
        nodes = region.nodes if checks else self.planner.simplified(region.nodes, set(results))
        body, block = Body(region, nodes, [Segment(0)]), LoopBlock(self.planner, self.origins, self.constants)
        if raises := bool(nodes) and nodes[-1].op is effects.RAISE:  # Python takes over, to run all of it.
            body.segments[0].conditions[FALSE] = None
        self.planner.settle(block, nodes, set(results), LOOP_RULES)
        controls: dict[Node, Control | CallOut] = {}
        statements: list[Statement] = []
        for position, node in enumerate(() if raises else nodes):
            if node.op in _CONTROLS and is_quiet(node):
                controls[node] = self.control(node)
            elif node.op is effects.GUARD:
                body.segments[-1].conditions[as_expr(node.args[0])] = None
            elif node.op is effects.SCALAR:
                body.segments[-1].numbers[node.args[0]] = None
            elif node.op is effects.NO_ERROR:
                continue
            elif (lowered := self._lower(block, body, position)) is not None:
                statements += lowered
            else:
                only_if(not any(inner.op in _NEVER_CALLED for inner in walk([node])))
                self.bound.update(node.defines())
                controls[node] = CallOut(node, inputs_of(node))
            if node in controls:
                statements.append(as_call(block, node))
                body.segments.append(Segment(position + 1))
        needed = in_memory(statements, block)
        needed.update(block.views[value].array for value in results if value in block.views)
        needed.update(view.array for value, view in block.views.items() if is_in_a_register(value))
        if checks:
            needed.update(block.views[value].array for value in partly_read(nodes) if value in block.views)
            needed.update(_read_in_later_segments(statements))
        merged = self.planner.fuse(statements, needed, set())
        _Sequencer(block, body, controls, self.watched or frozenset()).run(merged, needed)
        return body

    def _lower(self, block: LoopBlock, body: Body, position: int) -> list[Statement] | None:
        """None if it has no kernel."""
        node = body.nodes[position]
        if not try_rule(block, node, LOOP_RULES):
            return None
        self.lowered += 1
        if not block.statements and any(v.read_only or v in block.locked for v in node.reads()):
            block.locked.update(node.defines())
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
        self, block: LoopBlock, body: Body, controls: dict[Node, Control | CallOut], watched: frozenset[str]
    ) -> None:
        self._views, self._body, self._controls, self._watched = block.views, body, controls, watched
        self._segments, self._locked = iter(body.segments), block.locked
        self._segment = next(self._segments)
        self._made: set[Array | Value] = set()

    def run(self, merged: Sequence[Merged], needed: set[Array]) -> None:
        launches = share(
            {n: kernel for n, kernel in kernels_of(merged, needed).items() if n.statements[0].loops}
        )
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
            self._hand_over([*(() if type(step) is CallOut else item.node.args), *item.node.reads()])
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
                if not is_in_a_register(expr.label.value):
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
                is_locked = value.read_only or value in self._locked
                only_if(is_locked == base.read_only and value.scalar == base.scalar)
                self._segment.steps.append(MakeView(value, view))
