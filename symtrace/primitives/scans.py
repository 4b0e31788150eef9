"""Functions that work along an axis and keep it."""

from typing import Any

import numpy as np

from symtrace.primitives.operands import NoRule
from symtrace.primitives.shaped import Operand, Positions, Sizes, shaped
from symtrace.primitives.shapes import (
    Shape,
    flat_unless,
    impossible,
    integer,
    larger,
    one_axis,
    replaced,
    same_shape,
    several_axes,
)
from symtrace.symbolic.checking import require


@shaped(np.cumsum, np.cumprod, np.nancumsum, np.nancumprod)
def cumsum(a: Operand, axis: Any = None, dtype: Any = None) -> Shape:
    return flat_unless(axis, a.shape)[0]


@shaped(np.cumulative_sum, np.cumulative_prod)
def cumulative_sum(
    x: Operand, /, *, axis: Any = None, dtype: Any = None, include_initial: Any = False
) -> Shape:
    shape, axis = flat_unless(axis, x.shape)
    return replaced(shape, axis, shape[axis] + bool(include_initial))


@shaped(np.diff)
def diff(a: Operand, n: Sizes = 1, axis: Any = -1, prepend: Operand = None, append: Operand = None) -> Shape:
    if not require(integer(n) > 0):
        raise NoRule  # with n = 0, the result is the argument
    axis = one_axis(axis, a.ndim)
    length = a.shape[axis]
    for end in (prepend, append):
        if end is not None:
            if end.ndim and (
                end.ndim != a.ndim or not same_shape(*(replaced(x.shape, axis) for x in (a, end)))
            ):
                raise impossible("what diff adds at the ends must match the other sizes", a.shape, end.shape)
            length += end.shape[axis] if end.ndim else 1
    return replaced(a.shape, axis, larger(length - integer(n), 0))


@shaped(np.gradient, extent=3)
def gradient(f: Operand, *varargs: Operand, axis: Any = None, edge_order: Any = 1) -> list[Shape]:
    axes = range(f.ndim) if axis is None else several_axes(axis, f.ndim)
    if edge_order not in (1, 2):
        raise NoRule
    if not all(require(f.shape[place] > edge_order) for place in axes):
        raise impossible("a gradient needs more than edge_order elements along each axis", f.shape)
    return [f.shape] * len(axes)


@shaped(np.unwrap)
def unwrap(p: Operand, discont: Any = None, axis: Any = -1, *, period: Any = None) -> Shape:
    return tuple(p.shape)


@shaped(np.sort, np.argsort)
def sort(a: Operand, axis: Any = -1, *_args: Any, **_options: Any) -> Shape:
    return flat_unless(axis, a.shape)[0]


@shaped(np.partition, np.argpartition)
def partition(a: Operand, kth: Positions, axis: Any = -1, *_args: Any, **_options: Any) -> Shape:
    return flat_unless(axis, a.shape)[0]
