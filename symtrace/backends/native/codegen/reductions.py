"""Loops that reduce, and scans.

Inside a vectorised loop each lane reduces on its own. Otherwise the reduction's own loop may be the
vectorised one, and its lanes are folded at the end. Float sums add short blocks plainly, and add the
blocks' sums in higher precision, so their error does not grow with the length.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING

from symtrace.backends.native.codegen import operators
from symtrace.backends.native.llvm.builder import F64, I8, I32, I64, Builder, Value
from symtrace.backends.native.vectormath.arithmetic import mul_add
from symtrace.loops.ir.expressions import POSITION_OF, Reduce, Scan, Var, identity, is_product
from symtrace.loops.ir.transforms import is_short

if TYPE_CHECKING:
    from symtrace.backends.native.codegen.scope import Scope

_ITERATIONS_PER_SUM = 32
_CHAINS = 4

State = list[Value]


class _Fold:
    """A reduction whose state is one running value. A `total` gathers the states of whole blocks."""

    state_size = total_size = 1
    iterations_per_block: int | None = None

    def __init__(self, builder: Builder, reduction: Reduce) -> None:
        self.builder = builder
        self.reduction = reduction
        self.dtype = reduction.body.dtype
        self.identity = identity(POSITION_OF.get(reduction.op, reduction.op), self.dtype).value

    def start(self, width: int) -> State:
        return [self.builder.constant(operators.register_type(self.dtype).with_lanes(width), self.identity)]

    def step(self, state: State, element: Value, position: Value) -> State:
        return self.combine(state, [element])

    def combine(self, left: State, right: State) -> State:
        return [operators.apply(self.reduction.op, self.dtype, [left[0], right[0]])]

    def start_total(self, width: int) -> State:
        return self.start(width)

    def add_block(self, total: State, state: State, start: Value) -> State:
        return self.combine(total, state)

    def result(self, total: State) -> Value:
        return total[-1]

    def narrow(self, state: State, width: int) -> State:
        while (lanes := state[0].type.lanes) > width:
            low, high = range(lanes // 2), range(lanes // 2, lanes)
            state = self.combine([v.shuffle(low) for v in state], [v.shuffle(high) for v in state])
        return state


class _Logical(_Fold):
    """Kept in bytes, since LLVM carries a long vector of bits round a loop one bit at a time."""

    def start(self, width: int) -> State:
        return [self.builder.constant(I8.with_lanes(width), -self.identity)]

    def step(self, state: State, element: Value, position: Value) -> State:
        return self.combine(state, [element.cast("sext", I8)])

    def combine(self, left: State, right: State) -> State:
        return [left[0] & right[0] if self.identity else left[0] | right[0]]

    def result(self, total: State) -> Value:
        return total[0].ne(0)


class _SingleSum(_Fold):
    iterations_per_block = _ITERATIONS_PER_SUM

    def start_total(self, width: int) -> State:
        return [self.builder.constant(F64.with_lanes(width), 0)]

    def add_block(self, total: State, state: State, start: Value) -> State:
        return [total[0] + state[0].convert(F64)]

    def result(self, total: State) -> Value:
        return total[0].convert(operators.register_type(self.dtype))


class _DoubleSum(_Fold):
    """The total is a sum, and the exact rounding errors of its additions (Knuth's two-sum)."""

    total_size = 2
    iterations_per_block = _ITERATIONS_PER_SUM

    def start_total(self, width: int) -> State:
        return self.start(width) * 2

    def add_block(self, total: State, state: State, start: Value) -> State:
        (before, error), (block,) = total, state
        after = before + block
        added = after - before
        return [after, error + ((before - (after - added)) + (block - added))]

    def result(self, total: State) -> Value:
        plain, error = total
        return (abs(error) < math.inf).select(plain + error, plain)


class _Products(_Fold):
    """One plain sum, as BLAS makes it."""

    def add_product(self, state: State, left: Value, right: Value) -> State:
        return [mul_add(left, right, state[0])]


class _Position(_Fold):
    """The best value and where it is. NaN beats every number, and the first of equals wins."""

    state_size = total_size = 2
    iterations_per_block = 1 << 20  # Positions within a block fit in 32 bits.

    def start(self, width: int) -> State:
        position = I64 if self.dtype.itemsize == 8 else I32
        return [*super().start(width), self.builder.constant(position.with_lanes(width), 0)]

    def start_total(self, width: int) -> State:
        return [*super().start(width), self.builder.constant(I64.with_lanes(width), 0)]

    def add_block(self, total: State, state: State, start: Value) -> State:
        return self.step(total, state[0], state[1].convert(I64) + start)

    def _beats(self, new: Value, best: Value) -> Value:
        comparison = "less_equal" if self.reduction.op == "argmax" else "greater_equal"
        beats = ~operators.apply(comparison, self.dtype, [new, best])
        return beats & ~best.is_nan() if self.dtype.kind == "f" else beats

    def step(self, state: State, element: Value, position: Value) -> State:
        beats, position = self._beats(element, state[0]), position.convert(state[1].type)
        return [beats.select(element, state[0]), beats.select(position, state[1])]

    def combine(self, left: State, right: State) -> State:
        beats = self._beats(right[0], left[0]) | (~self._beats(left[0], right[0]) & (right[1] < left[1]))
        return [beats.select(new, old) for new, old in zip(right, left, strict=True)]


def _fold_for(builder: Builder, reduction: Reduce) -> _Fold:
    if reduction.op in POSITION_OF:
        return _Position(builder, reduction)
    if reduction.dtype.kind == "b":
        return _Logical(builder, reduction)
    if reduction.op == "add" and reduction.dtype.kind == "f" and is_product(reduction.body):
        return _Products(builder, reduction)
    if reduction.op == "add" and reduction.dtype.kind == "f":
        return (_SingleSum if reduction.dtype.itemsize == 4 else _DoubleSum)(builder, reduction)
    return _Fold(builder, reduction)


def reduce_together(scope: Scope, group: Sequence[Reduce]) -> list[Value]:
    """The results of reductions over the same variables, from one loop nest."""
    return _Nest(scope, group).run(scope)


class _Nest:
    """Loops carry the states or totals of all folds as one flat list."""

    def __init__(self, scope: Scope, group: Sequence[Reduce]) -> None:
        schedule = scope.schedule
        self.builder = scope.builder
        self.folds = [_fold_for(scope.builder, reduction) for reduction in group]
        self.bodies = [reduction.body for reduction in group]
        self.result_widths = [scope.width(reduction) for reduction in group]
        vars = schedule.ordered(group[0].vars, self.bodies)
        self.vector_var = None if scope.lanes else schedule.vector_var(vars, self.bodies)
        self.vars = sorted(vars, key=lambda var: (var is self.vector_var, not is_short(var.extent)))
        self.widths = schedule.widths(self.vector_var, self.bodies) if self.vector_var else (1, 1)

    def run(self, scope: Scope) -> list[Value]:
        totals = [v for fold, width in self._with_widths() for v in fold.start_total(width)]
        totals = self._loops(scope, self.vars, totals)
        return [fold.result(total) for fold, total in self._totals(totals)]

    def _with_widths(self) -> list[tuple[_Fold, int]]:
        return list(zip(self.folds, self.result_widths, strict=True))

    def _states(self, flat: Sequence[Value]) -> list[tuple[_Fold, State]]:
        values = iter(flat)
        return [(fold, list(islice(values, fold.state_size))) for fold in self.folds]

    def _totals(self, flat: Sequence[Value]) -> list[tuple[_Fold, State]]:
        values = iter(flat)
        return [(fold, list(islice(values, fold.total_size))) for fold in self.folds]

    def _loops(self, scope: Scope, vars: Sequence[Var], totals: Sequence[Value]) -> list[Value]:
        var, extent = vars[0], scope.get(vars[0].extent)
        scope.evaluate(self.bodies)
        (scope := scope.nested()).prepare(self.bodies)

        def row(index: Value, *totals: Value) -> list[Value]:
            return self._loops(scope.nested({var: index}), vars[1:], totals)

        def block(start: Value, stop: Value, totals: Sequence[Value]) -> list[Value]:
            pairs = zip(self._totals(totals), self._states(self._block(scope, start, stop)), strict=True)
            return [v for (fold, total), (_, state) in pairs for v in fold.add_block(total, state, start)]

        length = (
            min((f.iterations_per_block for f in self.folds if f.iterations_per_block), default=0)
            * self.widths[0]
        )

        def short_block(start: Value, *totals: Value) -> list[Value]:
            return block(start, (start + length).intrinsic("smin", extent), totals)

        if len(vars) > 1:
            return self.builder.for_range(0, extent, 1, row, totals)
        if self.vector_var is None and not length:  # Then a total is no more than a state.

            def step(index: Value, *totals: Value) -> list[Value]:
                return self._step(scope.nested({var: index}), index, totals)

            def steps(first: Value, *sums: Value) -> list[Value]:
                return [step(first + chain, total)[0] for chain, total in enumerate(sums)]

            start = extent.like(0)
            if scope.lanes and scope.lanes.active is not None and [*map(type, self.folds)] == [_Products]:
                # One register of sums would wait for each addition in turn.
                start, zeros = extent & -_CHAINS, self.folds[0].start(self.result_widths[0]) * (_CHAINS - 1)
                first, *others = self.builder.for_range(0, start, _CHAINS, steps, [*totals, *zeros])
                totals = [sum(others, first)]
            return self.builder.for_range(start, extent, 1, step, totals)
        if length:
            return self.builder.for_range(0, extent, length, short_block, totals)
        return block(extent.like(0), extent, totals)

    def _block(self, scope: Scope, start: Value, stop: Value) -> list[Value]:
        var = self.vars[-1]

        def scalar_step(index: Value, *flat: Value) -> list[Value]:
            return self._step(scope.nested({var: index}), index - start, flat)

        if self.vector_var is None:
            states = [v for fold, width in self._with_widths() for v in fold.start(width)]
            return self.builder.for_range(start, stop, 1, scalar_step, states)

        def vector_step(inner: Scope, *flat: Value) -> list[Value]:
            assert inner.lanes is not None
            first = (inner.lanes.first - start).convert(I32)
            return self._step(inner, self.builder.vector(I32, range(inner.lanes.width)) + first, flat)

        def narrow(flat: Sequence[Value], width: int = self.widths[1]) -> list[Value]:
            return [v for fold, state in self._states(flat) for v in fold.narrow(state, width)]

        states = [v for fold in self.folds for v in fold.start(self.widths[0])]
        return narrow(scope.vector_loop(var, (start, stop), self.widths, vector_step, states, narrow), 1)

    def _step(self, scope: Scope, position: Value, flat: Sequence[Value]) -> list[Value]:
        """`position` counts from the start of the block."""
        scope.evaluate(self.bodies)
        updated: list[Value] = []
        for fold, state in self._states(flat):
            body = fold.reduction.body
            if scope.alarm and isinstance(fold, _SingleSum | _DoubleSum):
                scope.alarm.watch_term(body, scope.get(body), scope.active(body))
            parts = body.operands if isinstance(fold, _Products) else (body,)
            elements = [scope.get(part, state[0].type.lanes) for part in parts]
            if self.vector_var and scope.lanes and scope.lanes.active is not None:
                elements = [scope.lanes.mask().select(element, fold.identity) for element in elements]
            if isinstance(fold, _Products):
                updated += fold.add_product(state, *elements)
            else:
                updated += fold.step(state, elements[0], position)
        return updated


def scan(scope: Scope, expr: Scan) -> Value:
    """Where its own loop is the vectorised one, only the folding goes lane by lane."""
    builder, lanes, terms = scope.builder, scope.lanes, scope.get(expr.body, scope.width(expr))
    if lanes is not None and lanes.var is expr.var:
        position, steps = lanes.first, [terms.extract(lane) for lane in range(lanes.width)]
    else:
        position, steps = scope.get(expr.var), [terms]
    if expr not in scope.totals:  # The widest loop comes first.
        scope.totals[expr] = builder.alloca(steps[0].type)
    start = -0.0 if expr.op == "add" and expr.dtype.kind == "f" else identity(expr.op, expr.dtype).value
    totals = [position.eq(0).select(start, builder.load(steps[0].type, scope.totals[expr]))]
    for term in steps:
        totals.append(operators.apply(expr.op, expr.dtype, [totals[-1], term]))
    builder.store(totals[-1], scope.totals[expr])
    return builder.pack(totals[1:]) if len(steps) > 1 else totals[1]
