"""Functions that work along an axis and keep it."""

import functools
import math
from typing import Any

import numpy as np

from symtrace.core.arrays import Array
from symtrace.core.builder import BOOL, Builder
from symtrace.core.decompositions import decomposes
from symtrace.core.derivatives import Adjoint, derivative
from symtrace.core.operands import NoRule, spec_of
from symtrace.core.shaped import Operand, Positions, Sizes, shaped
from symtrace.core.shapes import (
    Shape,
    flat_unless,
    impossible,
    integer,
    larger,
    one_axis,
    product,
    replaced,
    same_shape,
    several_axes,
    smaller,
)
from symtrace.core.table import OPS
from symtrace.numpy_ops.reductions import counted, only, products_before
from symtrace.symbolic.checking import require
from symtrace.symbolic.scalars import as_index, is_number


@shaped(np.cumsum, np.cumprod, np.nancumsum, np.nancumprod)
def cumsum(a: Operand, axis: Any = None, dtype: Any = None) -> Shape:
    return flat_unless(axis, a.shape)[0]


@shaped(np.cumulative_sum, np.cumulative_prod)
def cumulative_sum(
    x: Operand, /, *, axis: Any = None, dtype: Any = None, include_initial: Any = False
) -> Shape:
    shape, axis = flat_unless(axis, x.shape)
    return replaced(shape, axis, shape[axis] + bool(include_initial))


@decomposes(np.cumulative_sum, ufunc=np.add)
@decomposes(np.cumulative_prod, ufunc=np.multiply)
@decomposes(np.nancumsum, exact=True, ufunc=np.add, skips_nan=True)
@decomposes(np.nancumprod, exact=True, ufunc=np.multiply, skips_nan=True)
def _scan(
    b: Builder,
    a: Array,
    axis: Any = None,
    dtype: Any = None,
    *,
    include_initial: Any = False,
    ufunc: np.ufunc,
    skips_nan: bool = False,
) -> Array:
    a, axis = a.with_axis(axis)
    dtype = np.promote_types(a.dtype, b.dtype) if dtype is None else dtype  # `out=` may be narrower.
    a = only(b, a, counted(a, None, skips_nan), ufunc.identity).astype(dtype)
    totals = b.scan(ufunc, a, axis)
    if include_initial:
        return b.concatenate([b.full(replaced(a.shape, axis, 1), ufunc.identity, a.dtype), totals], axis)
    return totals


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


def differences(b: Builder, a: Array, axis: int) -> Array:
    return b.map(np.not_equal if a.dtype == BOOL else np.subtract, *a.neighbours(axis))


@decomposes(np.diff, exact=True)
def _diff(
    b: Builder,
    a: Array,
    n: Any = 1,
    axis: Any = -1,
    prepend: Array | None = None,
    append: Array | None = None,
) -> Array:
    n, axis = as_index(n), one_axis(axis, a.ndim)
    if type(n) is not int or n != 1 or prepend is not None or append is not None:
        b.unless_exact()
    if not n:
        return a
    edge, parts = replaced(a.shape, axis, 1), (part for part in (prepend, a, append) if part is not None)
    a = b.concatenate([part if part.ndim else part.broadcast_to(edge) for part in parts], axis)
    if type(n) is int:
        return functools.reduce(lambda x, _: differences(b, x, axis), range(n), a)
    length = a.shape[axis]

    def once(_: Any, x: Array) -> Array:  # A carry keeps its shape.
        return b.concatenate([differences(b, x, axis), x.slice(axis, 0, smaller(length, 1))], axis)

    return b.loop(n, once, a).slice(axis, 0, larger(length - n, 0))


@shaped(np.ediff1d, extent=2)
def ediff1d(ary: Operand, to_end: Operand = None, to_begin: Operand = None) -> Shape:
    return (larger(product(ary.shape) - 1, 0) + sum(product(x.shape) for x in (to_end, to_begin) if x),)


@decomposes(np.ediff1d, exact=True)
def _ediff1d(b: Builder, ary: Array, to_end: Array | None = None, to_begin: Array | None = None) -> Array:
    parts = (to_begin, differences(b, ary.flat(), 0), to_end)
    return b.concatenate([part.flat().astype(b.dtype) for part in parts if part is not None], 0)


@shaped(np.gradient, extent=3)
def gradient(f: Operand, *varargs: Operand, axis: Any = None, edge_order: Any = 1) -> list[Shape]:
    axes = range(f.ndim) if axis is None else several_axes(axis, f.ndim)
    if edge_order not in (1, 2):
        raise NoRule
    if not all(require(f.shape[place] > edge_order) for place in axes):
        raise impossible("a gradient needs more than edge_order elements along each axis", f.shape)
    return [f.shape] * len(axes)


@decomposes(np.gradient)
def _gradient(b: Builder, f: Array, *spacings: Any, axis: Any = None, edge_order: Any = 1) -> list[Array]:
    axes = range(f.ndim) if axis is None else several_axes(axis, f.ndim)
    given = spacings if len(spacings) > 1 else (spacings or (1.0,)) * len(axes)
    f, order = f.astype(b.dtype), 1 if edge_order == 1 else 2
    pairs = zip(axes, given, strict=True)
    return [_slopes(b, f.moveaxis(along, -1), spacing, order).moveaxis(-1, along) for along, spacing in pairs]


def _slopes(b: Builder, f: Array, spacing: Any, edge_order: int) -> Array:
    """Along the last axis. NumPy has one formula for even steps, and another for uneven ones."""
    size, real = f.shape[-1], np.finfo(f.dtype).dtype
    here = b.check(b.iota(size), size > edge_order, ValueError, "an axis is too short for a gradient")
    dx = b.array(spacing, b.result_type(real.type(0), spacing) if is_number(spacing) else None)
    dx = dx if dx.dtype.kind in "fc" else dx.astype(b.widest(real))
    first = b.map(np.maximum, b.map(np.minimum, here - 1, size - 3), 0)
    is_inside = (here > 0) & (here < size - 1)

    def at(x: Array, places: Array) -> Array:
        return x.take(b.map(np.maximum, b.map(np.minimum, places, x.shape[-1] - 1), 0), -1)

    def parabolas(left: Array, right: Array, unit: Any) -> Array:
        """The slope of the one through each point and its neighbours, which are so many units apart."""
        both = left + right
        starts, ends = (-(2 * left + right), both, -left), (right, -both, 2 * right + left)
        insides, runs = (-right, right - left, left), (left * both, left * right, right * both)
        rises = (b.where(is_inside, insides[k], b.where(here == 0, starts[k], ends[k])) for k in range(3))
        x, y, z = (rise / runs[k] / unit * at(f, first + k) for k, rise in enumerate(rises))
        return b.map(np.add, x + y, z)

    if dx.ndim:
        steps = differences(b, b.check_shape(dx, (size,), "the distances must match the axis"), 0)
        dx = at(steps, here)
    even: Array = (at(f, here + 1) - at(f, here - 1)) / b.where(is_inside, 2 * dx, dx)
    if edge_order == 2:
        even = b.where(is_inside, even, parabolas(one := b.array(1, dx.dtype), one, dx))
    if not dx.ndim:
        return even
    uneven = parabolas(at(steps, first), at(steps, first + 1), 1)
    # Where both formulas hold, only the second has the right derivative in the coordinates.
    holds = (dx != at(steps, here - 1)).any() | b.map(np.isfinite, even + uneven + 2 * dx * dx)
    return b.where(holds & is_inside if edge_order == 1 else holds, uneven, even)


@shaped(np.unwrap)
def unwrap(p: Operand, discont: Any = None, axis: Any = -1, *, period: Any = None) -> Shape:
    return tuple(p.shape)


@decomposes(np.unwrap)
def _unwrap(b: Builder, p: Array, discont: Any = None, axis: Any = -1, *, period: Any = math.tau) -> Array:
    if b.dtype.kind != "f":
        raise NoRule
    half = period / 2

    def unwrapped(p: Array, axis: int) -> Array:
        steps = differences(b, p, axis)  # Those of integers wrap, and so do their sizes.
        sizes, steps, p = (x.astype(b.dtype) for x in (abs(steps), steps, p))
        wrapped = (steps + half) % period - half
        wrapped = b.where((wrapped == -half) & (steps > 0), half, wrapped)
        jumps = b.where(sizes < (half if discont is None else discont), 0, wrapped - steps)
        first = p.slice(axis, 0, smaller(p.shape[axis], 1))
        return b.concatenate([first, p.neighbours(axis)[0] + b.scan(np.add, jumps, axis)], axis)

    return b.along(p, axis, unwrapped)


@shaped(np.sort, np.argsort)
def sort(a: Operand, axis: Any = -1, *_args: Any, **_options: Any) -> Shape:
    return flat_unless(axis, a.shape)[0]


@shaped(np.partition, np.argpartition)
def partition(a: Operand, kth: Positions, axis: Any = -1, *_args: Any, **_options: Any) -> Shape:
    return flat_unless(axis, a.shape)[0]


@decomposes("ndarray.sort")
def _sort_in_place(b: Builder, a: Array, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Array:
    return b.write(OPS["copyto"], a, b.sort(a, one_axis(axis, a.ndim)))


@derivative(np.cumsum)
def _of_cumsum(b: Adjoint, g: Array, y: Array, a: Any, axis: Any = None, dtype: Any = None) -> None:
    axis = g.with_axis(axis)[1]
    b.add(a, b.scan(np.add, g.flip(axis), axis).flip(axis).reshape(*spec_of(a).shape))


@derivative(np.cumprod)
def _of_cumprod(b: Adjoint, g: Array, y: Array, a: Any, axis: Any = None, dtype: Any = None) -> None:
    """By `later[k] = g[k] + x[k + 1] * later[k + 1]`, which holds with zeros too."""
    x, axis = b.array(a, y.dtype).with_axis(axis)
    factors, later = x.moveaxis(axis, 0), b.copy(g.moveaxis(axis, 0), g.dtype)
    last = factors.shape[0] - 1
    with b.repeating(larger(last, 0)) as done:
        b.add_in_place(
            later.at(0, last - done - 1), b.times(later.at(0, last - done), factors.at(0, last - done))
        )
    b.add(a, b.times(later.moveaxis(0, axis), products_before(b, x, axis)).reshape(*spec_of(a).shape))


@derivative(np.sort, np.partition, "ndarray.partition")
def _of_permutation(b: Adjoint, g: Array, y: Array, a: Any, *args: Any, axis: Any = -1, **_: Any) -> None:
    """The two sorts tell where each element went."""
    given = args if b.op.name == "sort" else args[1:]
    x, axis = b.array(a).with_axis(given[0] if given else axis)
    in_order = g if b.op.name == "sort" else g.take_along(b.argsort(y, axis), axis)
    back = b.empty(x.shape, g.dtype)
    b.write(OPS["setitem"], back, x.key_along(b.argsort(x, axis), axis), in_order)
    b.add(a, back.reshape(*spec_of(a).shape))
