"""Shortcuts for `inv`, `solve`, `det` and `cholesky` of a tiny matrix, which NumPy is slow to start.

They leave to NumPy a matrix that is near to singular, so that it alone decides which ones raise.
"""

import math
from collections.abc import Callable
from functools import reduce

from symtrace.backends.native.codegen.entry import DATA
from symtrace.backends.native.llvm.builder import F64, I64, PTR, VOID, Builder, Module, Value
from symtrace.backends.native.loops.state import State
from symtrace.ir import program
from symtrace.ir.program import Node
from symtrace.loops.ir.expressions import DOUBLE

_MAX_ORDER, _WIDTH = 12, 24  # of the working copy, which has the right-hand sides beside the matrix
_SMALLEST_PIVOT = 1e-7  # against the largest element
_LIMIT = 1e100  # With elements and results within this, and its reciprocal, no warning is due.


def _at(work: Value, row: Value, column: Value) -> Value:
    return work.offset(row * _WIDTH + column, F64)


def shortcut(state: State, node: Node) -> Value | None:
    name, b = node.op.name.removeprefix("linalg."), state.builder
    if name not in ("inv", "solve", "det", "cholesky") or node.kwargs or node in state.exact:
        return None
    if not all(type(v) is program.Value and v.dtype == DOUBLE and 1 <= v.ndim <= 2 for v in node.args):
        return None
    matrix, *sides = map(state.array, node.args)
    if len(matrix.shape) != 2:
        return None
    n, zero = matrix.shape[0], b.constant(I64, 0)
    width = n if name == "inv" else zero if not sides else [*sides[0].shape, zero + 1][1]
    fits = (n - 1).compare("ult", _MAX_ORDER) & (width <= _WIDTH - _MAX_ORDER)
    fits = reduce(
        Value.__and__, [size.eq(n) for size in (matrix.shape[1], *(s.shape[0] for s in sides))], fits
    )
    work = b.alloca(F64, _MAX_ORDER * _WIDTH)

    def result() -> Value:
        made = state.objects.array(DOUBLE, (sides or [matrix])[0].shape)
        first, count = (zero, n) if name == "cholesky" else (n, width)
        b.call(
            _defined(b.module, _store),
            VOID,
            [work.offset(first, F64), n, count, b.load(PTR, made.offset(DATA))],
        )
        return made

    def attempt() -> Value:
        load = _defined(b.module, _load)
        largest = b.call(load, F64, [work, n, n, matrix.data, *matrix.strides])
        is_tame = (largest < _LIMIT) & (largest > 1 / _LIMIT)
        for side in sides:
            strides = [*side.strides, zero][:2]
            is_tame &= b.call(load, F64, [work.offset(n, F64), n, width, side.data, *strides]) < _LIMIT
        if name == "inv":
            with b.loop(0, n) as row, b.loop(0, n) as column:
                b.store(row.eq(column).convert(F64), _at(work, row, n + column))
        routine = _defined(b.module, _cholesky if name == "cholesky" else _eliminate)
        pivots = b.call(routine, F64, [work, n, n + width, largest * _SMALLEST_PIVOT])
        if name == "det":
            is_tame &= (abs(pivots) < 1e300) & (abs(pivots) > 1e-300)
            return state.if_so(is_tame, lambda: state.objects.checked(state.objects.number(DOUBLE, pivots)))
        return state.if_so(is_tame & ~pivots.is_nan(), result)

    return state.if_so(fits, attempt)


def _defined(module: Module, define: Callable[[Module, str], None]) -> str:
    if (name := f"tiny{define.__name__}") not in module.functions:
        define(module, name)
    return name


def _load(module: Module, name: str) -> None:
    """Copies a matrix in, and returns its largest magnitude, which is infinite if it has a NaN."""
    b = module.function(name, F64, [PTR, I64, I64, PTR, I64, I64], internal=True)
    work, rows, columns, data, down, across = b.arguments

    def copy_row(row: Value, largest: Value) -> list[Value]:
        def copy(column: Value, largest: Value) -> list[Value]:
            b.store(item := b.load(F64, data.offset(row * down + column * across)), _at(work, row, column))
            return [item.is_nan().select(math.inf, (abs(item) > largest).select(abs(item), largest))]

        return b.for_range(0, columns, 1, copy, [largest], hot=False)

    b.ret(b.for_range(0, rows, 1, copy_row, [b.constant(F64, 0.0)], hot=False)[0])


def _store(module: Module, name: str) -> None:
    b = module.function(name, VOID, [PTR, I64, I64, PTR], internal=True)
    work, rows, columns, out = b.arguments
    with b.loop(0, rows) as row, b.loop(0, columns) as column:
        b.store(b.load(F64, _at(work, row, column)), out.offset(row * columns + column, F64))


def _subtract_row(b: Builder, work: Value, row: Value, other: Value, columns: tuple[Value, Value]) -> None:
    """As many times as clears the element of `row` under or over the diagonal of `other`, which is 1."""
    factor = b.load(F64, _at(work, row, other))
    with b.loop(*columns) as column:
        place = _at(work, row, column)
        b.store(b.load(F64, place) - factor * b.load(F64, _at(work, other, column)), place)


def _eliminate(module: Module, name: str) -> None:
    """Gaussian elimination with partial pivoting. Returns the determinant, or NaN if a pivot is too small."""
    b = module.function(name, F64, [PTR, I64, I64, F64], internal=True)
    work, n, end, least = b.arguments

    def step(k: Value, determinant: Value) -> list[Value]:
        def better(row: Value, best: Value, pivot: Value) -> list[Value]:
            wins = abs(item := b.load(F64, _at(work, row, k))) > abs(pivot)
            return [wins.select(row, best), wins.select(item, pivot)]

        best, pivot = b.for_range(k + 1, n, 1, better, [k, b.load(F64, _at(work, k, k))], hot=False)
        with b.when(~(abs(pivot) > least)):
            b.ret(math.nan)
        with b.loop(k, end) as column:
            chosen = b.load(F64, _at(work, best, column))
            b.store(b.load(F64, _at(work, k, column)), _at(work, best, column))
            b.store(chosen / pivot, _at(work, k, column))
        with b.loop(k + 1, n) as row:
            _subtract_row(b, work, row, k, (k + 1, end))
        return [determinant * best.eq(k).select(pivot, -pivot)]

    (determinant,) = b.for_range(0, n, 1, step, [b.constant(F64, 1.0)], hot=False)
    with b.loop(1, n) as count:
        k = n - count
        with b.loop(0, k) as row:
            _subtract_row(b, work, row, k, (n, end))
    b.ret(determinant)


def _cholesky(module: Module, name: str) -> None:
    """Returns 1, or NaN if a pivot is too small."""
    b = module.function(name, F64, [PTR, I64, I64, F64], internal=True)
    work, n, _, least = b.arguments
    with b.loop(0, n) as row, b.loop(0, row + 1) as column:

        def less(k: Value, rest: Value) -> list[Value]:
            return [rest - b.load(F64, _at(work, row, k)) * b.load(F64, _at(work, column, k))]

        (rest,) = b.for_range(0, column, 1, less, [b.load(F64, _at(work, row, column))], hot=False)
        with b.when(row.eq(column) & ~(rest > least)):
            b.ret(math.nan)
        item = row.eq(column).select(rest.intrinsic("sqrt"), rest / b.load(F64, _at(work, column, column)))
        b.store(b.constant(F64, 0.0), _at(work, column, row))
        b.store(item, _at(work, row, column))
    b.ret(1.0)
