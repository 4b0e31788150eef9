"""Vectors of rows that have a few elements each, such as pixels and points."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from symtrace.backends.native.codegen import operators
from symtrace.backends.native.llvm.builder import Value
from symtrace.loops.ir.expressions import ZERO, Apply, Const, Expr, Load, affine, linear_form, walk
from symtrace.loops.ir.kernel import EXPENSIVE, cost

if TYPE_CHECKING:
    from symtrace.backends.native.codegen.scope import Lanes, Scope

_LONGEST_ROW = 8
_LONGEST_FORMULA = 100


class Column(NamedTuple):
    """A position in rows of `length` elements that follow one another, as x does in xyzxyz."""

    row: Load
    position: int
    length: int


def column_of(scope: Scope, access: Load, lanes: Lanes) -> Column | None:
    schedule, array = scope.schedule, access.array
    moving = [axis for axis, index in enumerate(access.index) if lanes.var in index.free]
    if lanes.active is not None or len(moving) != 1 or moving[0] not in (layout := schedule.layout(array)):
        return None
    terms, _ = linear_form(access.index[moving[0]])
    if terms.get(lanes.var) != 1 or any(atom is not lanes.var and lanes.var in atom.free for atom in terms):
        return None
    faster = layout[: layout.index(moving[0])]
    stride, itemsize = schedule.stride(array, moving[0]), array.dtype.itemsize
    if not isinstance(stride, Const) or not itemsize < stride.value <= _LONGEST_ROW * itemsize:
        return None
    if not all(isinstance(access.index[axis], Const) for axis in faster):
        return None
    offset = affine((schedule.stride(array, axis), access.index[axis].label) for axis in faster)
    row = Load(array, [ZERO if axis in faster else index for axis, index in enumerate(access.index)])
    is_inside = 0 <= offset.label < stride.value  # or else a check keeps this code from running
    return Column(row, offset.label // itemsize, stride.value // itemsize) if is_inside else None


def interleaved(given: Sequence[Value]) -> Value:
    columns, width, length = list(given), given[0].type.lanes, len(given)
    while len(columns) > 2:
        columns += columns[-1:] * (len(columns) % 2)
        both = range(2 * columns[0].type.lanes)
        columns = [left.shuffle(both, right) for left, right in zip(columns[::2], columns[1::2], strict=True)]
    order = [column * width + lane for lane in range(width) for column in range(length)]
    return columns[0].shuffle(order, columns[1])


def whole_rows(scope: Scope, results: Sequence[Expr]) -> Value | None:
    """The `results`, interleaved, if they are one cheap formula and each reads only its own column.

    The formula then runs on the rows as they lie in memory, and no lane has to move.
    """
    lanes = scope.lanes
    if not lanes or scope.alarm or results[0].dtype.kind == "b" or len(walk(results[:1])) > _LONGEST_FORMULA:
        return None

    @cache
    def together(*exprs: Expr) -> Value | None:
        first = exprs[0]
        if all(scope.width(expr) == 1 for expr in exprs):
            return interleaved([scope.get(expr, lanes.width) for expr in exprs])
        if len(set(map(_operation, exprs))) > 1 or cost(first) >= EXPENSIVE:
            return None
        if isinstance(first, Apply):
            operands = [together(*alike) for alike in zip(*(expr.operands for expr in exprs), strict=True)]
            found = [operand for operand in operands if operand is not None]
            return operators.apply_any(first, found) if len(found) == len(operands) else None
        columns = [column_of(scope, expr, lanes) for expr in exprs if isinstance(expr, Load)]
        if not columns or columns[0] is None or first.dtype.kind == "b":
            return None
        row = columns[0].row
        return scope.rows.get(row) if columns == [(row, k, len(exprs)) for k in range(len(exprs))] else None

    return together(*results)


def _operation(expr: Expr) -> tuple[object, ...]:
    """All that decides its instructions."""
    if not isinstance(expr, Apply):
        return type(expr), expr.dtype
    return expr.op, expr.dtype, *(x if isinstance(x, Const) else x.dtype for x in expr.operands)
