"""Rewrites complex and float16 arithmetic in the dtypes that registers hold, so that no emitter knows them.

A complex array becomes a real one with one more axis. A float16 is only loaded, stored and cast.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias, cast

import numpy as np

from symtrace.loops.ir.expressions import (
    BOOL,
    COMPARISONS,
    ONE,
    ZERO,
    Apply,
    Array,
    Const,
    DType,
    Expr,
    Load,
    Reduce,
    Scan,
    converted,
    only_marks,
    walk,
)
from symtrace.loops.ir.kernel import Kernel, Stage, Store
from symtrace.loops.ir.layouts import Layout

HALF, SINGLE = np.dtype(np.float16), np.dtype(np.float32)

Parts: TypeAlias = tuple[Expr, ...]
"""A real and an imaginary part, or a real number alone."""


def is_split(dtype: DType) -> bool:
    return dtype.char in "eFD"


def split_kernel(kernel: Kernel) -> Kernel:
    if not any(is_split(expr.dtype) for expr in walk(kernel.roots)):
        return kernel
    stages = tuple(Stage(stage.vars, tuple(split_stores(stage.stores))) for stage in kernel.stages)
    arrays, locals = (tuple(map(_real_array, group)) for group in (kernel.arrays, kernel.locals))
    return replace(kernel, stages=stages, arrays=arrays, locals=locals)


def split_layouts(kernel: Kernel, layouts: Sequence[Layout]) -> list[Layout]:
    """Those of the arrays of `split_kernel(kernel)`. The parts of a number lie side by side."""
    pairs = zip(kernel.arrays, layouts, strict=True)
    return [(len(array.shape), *layout) if array.dtype.kind == "c" else layout for array, layout in pairs]


def split_stores(stores: Sequence[Store]) -> list[Store]:
    parts = split([root for store in stores for root in store])
    pairs = (pair for target, value in stores for pair in zip(parts[target], parts[value], strict=True))
    return [Store(cast(Load, target), value) for target, value in pairs]


def split(roots: Sequence[Expr]) -> dict[Expr, Parts]:
    done: dict[Expr, Parts] = {}
    for expr in walk(roots):
        done[expr] = _parts(expr, [done[operand] for operand in expr.operands])
    return done


def _real_array(array: Array) -> Array:
    is_complex = array.dtype.kind == "c"
    return Array(array.label, np.finfo(array.dtype).dtype, (*array.shape, Const(2))) if is_complex else array


def _parts(expr: Expr, operands: list[Parts]) -> Parts:
    whole = tuple(parts[0] for parts in operands)
    if isinstance(expr, Array):
        return (_real_array(expr),)
    if isinstance(expr, Const) and expr.dtype == HALF:
        return (Apply("cast", HALF, Const(expr.value, SINGLE)),)
    if isinstance(expr, Apply) and any(is_split(e.dtype) for e in (expr, *expr.operands)):
        return _applied(expr, operands)
    if expr.dtype.kind != "c":
        return (expr if whole == expr.operands else expr.rebuilt(whole),)
    if isinstance(expr, Load):
        return tuple(Load(cast(Array, whole[0]), [*whole[1:], part]) for part in (ZERO, ONE))
    if isinstance(expr, Scan):
        return tuple(Scan(expr.op, expr.var, part) for part in operands[0])
    assert isinstance(expr, Reduce), expr
    return tuple(Reduce(expr.op, expr.vars, part) for part in operands[0])


def _applied(expr: Apply, operands: list[Parts]) -> Parts:
    first, whole = operands[0], [parts[0] for parts in operands]
    if only_marks(expr):
        return tuple(Apply(expr.op, part.dtype, part, *whole[1:]) for part in first)
    if expr.op in ("where", "masked"):
        return tuple(Apply(expr.op, a.dtype, whole[0], a, b) for a, b in zip(*operands[1:], strict=True))
    if expr.op == "cast" and expr.dtype.kind == "c":
        real = np.finfo(expr.dtype).dtype
        return (*(Apply("cast", real, x) if x.dtype != real else x for x in first), Const(0, real))[:2]
    if expr.op == "cast":
        return (Apply("cast", expr.dtype, whole[0]),)
    if expr.op == "complex":
        return tuple(whole)
    if expr.operands[0].dtype == HALF:  # NumPy too computes in float32, and rounds each result.
        wide = (Apply("cast", SINGLE, operand) for operand in whole)
        return (converted(Apply(expr.op, BOOL if expr.dtype == BOOL else SINGLE, *wide), expr.dtype),)
    return COMPLEX_OPS[expr.op](*(part for parts in operands for part in parts))


def _real(op: str, dtype: DType | None = None) -> Callable[..., Expr]:
    def apply(*operands: Expr | float) -> Expr:
        own = next(operand.dtype for operand in reversed(operands) if isinstance(operand, Expr))
        exprs = (operand if isinstance(operand, Expr) else Const(operand, own) for operand in operands)
        return Apply(op, own if dtype is None else dtype, *exprs)

    return apply


_add, _minus, _times, _over, _fma = map(_real, ("add", "subtract", "multiply", "divide", "fma"))
_negative, _abs, _where = map(_real, ("negative", "absolute", "where"))
_equal, _at_least, _both, _either, _is_finite, _is_inf, _is_nan = (
    _real(op, BOOL)
    for op in ("equal", "greater_equal", "logical_and", "logical_or", "isfinite", "isinf", "isnan")
)


def _multiply(a: Expr, b: Expr, c: Expr, d: Expr) -> Parts:
    """Rounded as NumPy's vector loop does."""
    return _fma(a, c, _negative(_times(b, d))), _fma(a, d, _times(b, c))


def _divide(a: Expr, b: Expr, c: Expr, d: Expr) -> Parts:
    """By Smith's method, which divides through by the larger part of the divisor."""
    is_flat, is_zero = _at_least(_abs(c), _abs(d)), _both(_equal(c, 0), _equal(d, 0))
    larger, smaller = _where(is_flat, c, d), _where(is_flat, d, c)
    ratio = _over(smaller, larger)
    scale = _over(1, _add(larger, _times(smaller, ratio)))
    real = _where(is_flat, _add(a, _times(b, ratio)), _add(_times(a, ratio), b))
    imaginary = _where(is_flat, _minus(b, _times(a, ratio)), _minus(_times(b, ratio), a))
    pairs = (a, real), (b, imaginary)
    return tuple(_where(is_zero, _times(own, math.inf), _times(part, scale)) for own, part in pairs)


def _absolute(a: Expr, b: Expr) -> Parts:
    larger, smaller = (_real(op)(_abs(a), _abs(b)) for op in ("maximum", "minimum"))
    ratio = _where(_equal(larger, 0), larger, _over(smaller, larger))
    length = _times(_real("sqrt")(_fma(ratio, ratio, 1)), larger)
    return (_where(_either(_is_inf(a), _is_inf(b)), math.inf, length),)


def _exp(x: Expr, y: Expr) -> Parts:
    """The special cases are C99's. Where `exp(x)` alone would overflow, it is applied in two halves."""
    is_large = _at_least(x, math.floor(math.log(np.finfo(x.dtype).max)))
    growth = _real("exp")(_where(is_large, _times(x, 0.5), x))
    again = _where(is_large, growth, 1)
    real, imaginary = (_times(_times(growth, _real(op)(y)), again) for op in ("cos", "sin"))
    has_no_angle = _both(_is_inf(x), _real("logical_not")(_is_finite(y)))
    imaginary = _where(_both(has_no_angle, _equal(growth, 0)), growth, imaginary)
    return _where(has_no_angle, growth, real), _where(_equal(y, 0), y, imaginary)


COMPLEX_OPS: dict[str, Callable[..., Parts]] = {
    "add": lambda a, b, c, d: (_add(a, c), _add(b, d)),
    "subtract": lambda a, b, c, d: (_minus(a, c), _minus(b, d)),
    "multiply": _multiply,
    "square": lambda a, b: _multiply(a, b, a, b),
    "divide": _divide,
    "negative": lambda a, b: (_negative(a), _negative(b)),
    "positive": lambda a, b: (a, b),
    "conjugate": lambda a, b: (a, _negative(b)),
    "real": lambda a, b: (a,),
    "imag": lambda a, b: (b,),
    "absolute": _absolute,
    "exp": _exp,
    "equal": lambda a, b, c, d: (_both(_equal(a, c), _equal(b, d)),),
    "not_equal": lambda a, b, c, d: (_real("logical_not")(_both(_equal(a, c), _equal(b, d))),),
    "isnan": lambda a, b: (_either(_is_nan(a), _is_nan(b)),),
    "isinf": lambda a, b: (_either(_is_inf(a), _is_inf(b)),),
    "isfinite": lambda a, b: (_both(_is_finite(a), _is_finite(b)),),
}
"""Each takes the parts of its operands."""

HALF_OPS = frozenset[str]().union(
    ("add", "subtract", "multiply", "divide", "negative", "absolute", "square", "sqrt", "maximum", "minimum"),
    COMPARISONS,
    ("isnan", "isinf", "isfinite"),
)
