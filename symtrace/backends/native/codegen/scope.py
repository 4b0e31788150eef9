"""Evaluates expressions at one depth of a loop nest, each in the outermost loop that binds its variables."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from symtrace.backends.native.codegen import memory, operators, reductions, shortcuts
from symtrace.backends.native.codegen.alarms import Alarm
from symtrace.backends.native.llvm.builder import I32, I64, Builder, Value
from symtrace.backends.native.schedule import Schedule
from symtrace.loops.ir.expressions import (
    TRANSCENDENTALS,
    Affine,
    Apply,
    Array,
    Const,
    Expr,
    Load,
    Scan,
    Var,
    linear_form,
    walk,
)
from symtrace.loops.ir.ordering import computable


class Lanes(NamedTuple):
    """`width` consecutive values of `var`, from `first`. In a tail, only `active` of them exist."""

    var: Var
    first: Value
    width: int
    active: Value | None = None

    def mask(self) -> Value:
        assert self.active is not None
        builder = self.active.builder
        return builder.vector(I32, range(self.width)) < self.active.convert(I32)


@dataclass
class Scope:
    """What has been computed so far. An expression is a vector if it depends on `lanes.var`.

    `values` starts with the value of each `Argument`, and the address of each `Array`.
    """

    builder: Builder
    schedule: Schedule
    values: dict[Expr, Value]
    bound: frozenset[Var] = frozenset()
    lanes: Lanes | None = None
    rows: dict[Load, Value] = field(default_factory=dict)
    lanes_are_outer: bool = False
    innermost: Var | None = None
    alarm: Alarm | None = None
    bases: dict[Load, memory.Base] = field(default_factory=dict)
    totals: dict[Scan, Value] = field(default_factory=dict)  # where each keeps its running total

    def nested(self, indices: dict[Var, Value] | None = None) -> Scope:
        indices = indices or {}
        values = self.values.copy()
        values.update(indices.items())
        bound, innermost = self.bound.union(indices), next(reversed(indices), self.innermost)
        rows, bases = self.rows.copy(), self.bases.copy()
        return replace(self, values=values, bound=bound, rows=rows, bases=bases, innermost=innermost)

    def vectorised(self, lanes: Lanes) -> Scope:
        indices = self.builder.vector(I64, range(lanes.width)) + lanes.first
        return replace(self.nested({lanes.var: indices}), lanes=lanes)

    def one_lane(self, lane: Value) -> Scope:
        """A scope with no vectors, at that one's value of the vectorised variable."""
        assert self.lanes is not None
        var, values = self.lanes.var, self.values.items()
        scalars = {expr: value for expr, value in values if var not in expr.free}
        scalars[var] = self.lanes.first + lane
        bases = {
            load: base for load, base in self.bases.items() if all(a is not var for _, a in base.included)
        }
        return replace(self, values=scalars, lanes=None, rows={}, bases=bases)

    def width(self, expr: Expr) -> int:
        return self.lanes.width if self.lanes and self.lanes.var in expr.free else 1

    def has_lane_slots(self, access: Load) -> bool:
        """When an outer loop is vectorised, each element of a local is a whole vector."""
        return self.lanes_are_outer and access.array in self.schedule.locals

    def get(self, expr: Expr, width: int = 1) -> Value:
        """The value of `expr`, with at least `width` lanes."""
        if isinstance(expr, Const):
            return self.builder.constant(operators.register_type(expr.dtype).with_lanes(width), expr.value)
        if expr not in self.values:
            self.evaluate([expr])
        value = self.values[expr]
        return value.splat(max(width, value.type.lanes))

    def evaluate(self, roots: Iterable[Expr], changing: Container[Array] = ()) -> None:
        """Compute all that can be computed under `roots`, short of reading the `changing` arrays."""
        if self.schedule.lazy:
            self._choose_lazily(roots := list(roots), changing)
        for step in computable(roots, self.values, self.bound, changing):
            if isinstance(step, list):
                self.values.update(zip(step, reductions.reduce_together(self, step), strict=True))
            else:
                self.values[step] = self._compute(step)
                if self.alarm and isinstance(step, Apply):
                    self.alarm.watch(step, partial(self.get, width=self.width(step)), self.active(step))

    def _choose_lazily(self, roots: list[Expr], changing: Container[Array]) -> None:
        for expr in reversed(walk(roots, self.values)):  # One may lie in the costly side of another.
            is_ready = expr in self.schedule.lazy and expr.free <= self.bound
            if is_ready and expr in walk(roots, self.values) and not any(e in changing for e in walk([expr])):
                assert isinstance(expr, Apply)
                self.values[expr] = shortcuts.choose_lazily(self, expr, self.schedule.lazy[expr])

    def prepare(self, roots: Sequence[Expr]) -> None:
        """Ahead of a loop over `roots`, do the part of their addresses that it does not change."""
        for expr in walk(roots, self.values):
            if isinstance(expr, Load):
                memory.hoist_address(self, expr)

    def active(self, expr: Expr) -> Value | None:
        """The lanes of `expr` that exist, if some do not."""
        is_tail = self.lanes is not None and self.lanes.active is not None and self.width(expr) > 1
        return self.lanes.mask() if self.lanes and is_tail else None

    def _compute(self, expr: Expr) -> Value:
        width = self.width(expr)
        if isinstance(expr, Load):
            return memory.load(self, expr)
        if isinstance(expr, Scan):
            return reductions.scan(self, expr)
        if isinstance(expr, Affine):
            terms, constant = linear_form(expr)
            start = self.builder.constant(I64.with_lanes(width), constant)
            return sum((self.get(atom) * scale for atom, scale in terms.items()), start)
        assert isinstance(expr, Apply), expr
        if width > 1 and (compared := shortcuts.compare_index(self, expr)) is not None:
            return compared
        operands = [self.get(operand, width) for operand in expr.operands]
        if self.schedule.is_long and expr.op in TRANSCENDENTALS:
            return shortcuts.call_outlined(expr, operands)
        return operators.apply_any(expr, operands)

    def vector_loop(
        self,
        var: Var,
        bounds: tuple[Value, Value],
        widths: tuple[int, int],
        body: Callable[..., Sequence[Value] | None],
        carried: Sequence[Value] = (),
        narrow: Callable[[list[Value]], list[Value]] = list,
    ) -> list[Value]:
        """Run `body(scope, *carried)` on wide vectors, then `narrow` what is carried for the masked tail."""
        (start, stop), (wide, tail) = bounds, widths

        def whole(first: Value, *values: Value) -> Sequence[Value] | None:
            return body(self.vectorised(Lanes(var, first, wide)), *values)

        def partial(first: Value, *values: Value) -> Sequence[Value] | None:
            count = (stop - first).intrinsic("smin", tail)
            return body(self.vectorised(Lanes(var, first, tail, count)), *values)

        middle = start + ((stop - start) & -wide)
        carried = narrow(self.builder.for_range(start, middle, wide, whole, carried))
        return self.builder.for_range(middle, stop, tail, partial, carried, hot=False)
