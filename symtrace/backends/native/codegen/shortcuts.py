"""Quicker or shorter code for some elementwise ops, with the same results."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from symtrace.backends.native.codegen import operators
from symtrace.backends.native.llvm.builder import Type, Value
from symtrace.loops.ir.expressions import COMPARISONS, INDEX, Apply, Expr, linear_form

if TYPE_CHECKING:
    from symtrace.backends.native.codegen.scope import Scope


def compare_index(scope: Scope, expr: Apply) -> Value | None:
    """A comparison of the vectorised index with a scalar needs no 64-bit lanes."""
    if (lanes := scope.lanes) is None or expr.op not in COMPARISONS or expr.operands[0].dtype != INDEX:
        return None
    moving = [
        {a: n for a, n in linear_form(side)[0].items() if lanes.var in a.free} for side in expr.operands
    ]
    if moving not in ([{lanes.var: 1}, {}], [{}, {lanes.var: 1}]):
        return None
    first = scope.one_lane(lanes.first.like(0))
    index, bound = map(first.get, expr.operands[:: 1 if moving[0] else -1])
    small = Type("i16" if lanes.width > 32 else "i32")
    place = bound.intrinsic("ssub.sat", index).intrinsic("smax", -1).intrinsic("smin", lanes.width)
    sides = scope.builder.vector(small, range(lanes.width)), place.convert(small).splat(lanes.width)
    return operators.apply(expr.op, INDEX, sides[:: 1 if moving[0] else -1])


def choose_lazily(scope: Scope, choice: Apply, shared: Sequence[Expr]) -> Value:
    """A `where` that computes its costly side only if some lane takes it, apart from what is `shared`."""
    width, (condition, costly, other) = scope.width(choice), choice.operands
    scope.evaluate([condition, other, *shared])
    taken, otherwise = scope.get(condition, width), scope.get(other, width)
    return scope.builder.if_else(
        taken.any(), lambda: [taken.select(scope.nested().get(costly, width), otherwise)], lambda: [otherwise]
    )[0]


def call_outlined(expr: Apply, operands: Sequence[Value]) -> Value:
    """One copy of the op's code serves the whole module."""
    builder, type = operands[0].builder, operands[0].type
    if (name := f"outlined.{expr.op}.{type.suffix}") not in builder.module.functions:
        function = builder.module.function(name, type, [type] * len(operands), internal=True)
        function.ret(operators.apply_any(expr, function.arguments))
    return builder.call(name, type, operands)
