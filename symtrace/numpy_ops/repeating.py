"""Functions that copy elements into a larger or shifted array."""

from functools import partial
from typing import Any

import numpy as np

from symtrace.core import shapes
from symtrace.core.arrays import Array
from symtrace.core.builder import Builder
from symtrace.core.decompositions import decomposes
from symtrace.core.operands import ArrayProxy, NoRule, RunTimeSize, spec_of
from symtrace.core.shaped import Operand, Positions, Sizes, shaped
from symtrace.core.shapes import (
    Shape,
    aligned_products,
    equal,
    flat_unless,
    impossible,
    integers,
    larger,
    product,
    replaced,
)
from symtrace.ir.trees import leaves, map_leaves
from symtrace.symbolic.checking import known, require
from symtrace.symbolic.scalars import number_type


@shaped(np.tile)
def tile(A: Operand, reps: Sizes) -> Shape:
    counts = integers(reps)
    if not all(require(count >= 0) for count in counts):
        raise NoRule
    return aligned_products(A.shape, counts)


@decomposes(np.tile)
def _tile(b: Builder, A: Array, reps: Any) -> Array:
    a = A.with_rank(len(counts := integers(reps)))
    pairs = list(zip((1,) * (a.ndim - len(counts)) + counts, a.shape, strict=True))
    spread = a.expand(*range(0, 2 * a.ndim, 2)).broadcast_to(sum(pairs, ()))
    return spread.reshape(*map(product, pairs))


@shaped(np.repeat)
def repeat(a: Operand, repeats: Positions, axis: Any = None) -> Shape:
    shape, axis = flat_unless(axis, a.shape)
    if isinstance(repeats, ArrayProxy) and repeats.ndim:
        return replaced(shape, axis, RunTimeSize())
    counts = integers(repeats)
    if not all(require(count >= 0) for count in counts):
        raise NoRule
    if len(counts) == 1:
        return replaced(shape, axis, shape[axis] * counts[0])
    if not equal(len(counts), shape[axis]):
        raise impossible("repeat needs one count, or one for each element", (len(counts),), shape)
    return replaced(shape, axis, sum(counts))


@decomposes(np.repeat)
def _repeat(b: Builder, a: Array, repeats: Any, axis: Any = None) -> Array:
    a, axis = a.with_axis(axis)
    if number_type(repeats) is int and known(repeats >= 0):
        copies = a.expand(axis + 1).broadcast_to(replaced(a.shape, axis, a.shape[axis], repeats))
        return copies.reshape(*replaced(a.shape, axis, a.shape[axis] * repeats))
    size, counts = a.shape[axis], b.array(repeats, np.intp)
    fits = (counts.size == size) | (counts.size == 1)
    counts = b.check(counts, fits, ValueError, "repeat needs one count, or one for each element")
    counts = b.check(counts, counts >= 0, ValueError, "repeats may not contain negative values")
    total = (counts := counts.broadcast_to((size,))).sum()
    return a.take(b.search(b.scan(np.add, counts, 0), b.iota(b.item(total)), "right"), axis)


@shaped(np.resize)
def resize(a: Operand, new_shape: Sizes) -> Shape:
    return shapes.new_shape(new_shape)


@decomposes(np.resize)
def resized(b: Builder, a: Array, new_shape: Any) -> Array:
    shape = integers(new_shape)
    elements = b.concatenate([a.flat(), b.full((1,), 0, a.dtype)], 0)  # An empty array gives zeros.
    return elements.take(b.iota(product(shape)) % larger(a.size, 1)).reshape(*shape)


@shaped(np.roll)
def roll(a: Operand, shift: Any, axis: Any = None) -> Shape:
    return tuple(a.shape)


def rolled(a: Array, axis: int, shift: Any) -> Array:
    rest = a.shape[axis] - (wrapped := shift % larger(a.shape[axis], 1))
    return a.builder.concatenate([a.slice(axis, rest, wrapped), a.slice(axis, 0, rest)], axis)


@decomposes(np.roll)
def _roll(b: Builder, a: Array, shift: Any, axis: Any = None) -> Array:
    result, axes = (a.flat(), (0,)) if axis is None else (a, integers(axis))
    if isinstance(shift, Array) and shift.ndim:  # Its length may be symbolic.
        # Whole turns go first, so that no sum overflows.
        shift = shift.astype(np.uint64 if shift.dtype == np.uint64 else np.intp) % larger(a.size, 1)
        shift = shift.sum() if len(axes) == 1 else shift.broadcast_to((len(axes),))
    shifts = integers(shift)
    for turn in range(max(len(shifts), len(axes)) if shifts and axes else 0):
        result = b.along(result, axes[turn % len(axes)], partial(rolled, shift=shifts[turn % len(shifts)]))
    return result.reshape(*a.shape)


def _widths(pad_width: Any, rank: int) -> list[tuple[Any, Any]]:
    """Those before and after each axis."""
    if isinstance(pad_width, dict) or len(given := spec_of(pad_width).shape) > 2:
        raise NoRule
    rows = [integers(row) for row in pad_width] if len(given) == 2 else [integers(pad_width)]
    if len(rows) not in (1, rank) or len(rows[0]) not in (1, 2):
        raise NoRule
    return [(row[0], row[-1]) for row in rows] * (rank // len(rows))


@shaped(np.pad)
def pad(array: Operand, pad_width: Positions, mode: Any = "constant", **options: Any) -> Shape:
    widths = _widths(pad_width, array.ndim)
    if not all(require(width >= 0) for pair in widths for width in pair):
        raise impossible("index can't contain negative values")
    return tuple(size + before + after for size, (before, after) in zip(array.shape, widths, strict=True))


@decomposes(np.pad)
def _pad(
    b: Builder, array: Array, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0
) -> Array:
    if array.dtype.kind == "u":  # NumPy makes an array of the values first, so that -1 wraps.
        period = 256**array.dtype.itemsize
        constant_values = map_leaves(lambda v: v % period if number_type(v) is int else v, constant_values)
    elif array.dtype.kind == "i" and any(isinstance(v, Array) for v in leaves(constant_values)):
        constant_values = _fitting(b, b.array(constant_values), array.dtype)
    values = b.array(constant_values, array.dtype).broadcast_to((array.ndim, 2))
    for axis, (before, after) in enumerate(_widths(pad_width, array.ndim)):
        size = array.shape[axis]
        if mode == "constant":
            first, last = (
                values.at(0, axis).at(0, side).broadcast_to(replaced(array.shape, axis, width))
                for side, width in enumerate((before, after))
            )
            array = b.concatenate([first, array, last], axis)
        else:
            places = _source(b, b.iota(before + size + after) - before, size, mode)
            fits = (size > 0) | (before + after == 0)
            array = array.take(b.check(places, fits, ValueError, "an empty axis cannot be extended"), axis)
    return array


def _fitting(b: Builder, values: Array, dtype: np.dtype[Any]) -> Array:
    """NumPy stores each as a scalar, which raises unless signed integers can hold it."""
    if np.can_cast(values.dtype, dtype) or values.dtype.kind == "c":
        return values
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    if values.dtype.kind == "f":
        values = b.check(values, ~values.isnan(), ValueError, "cannot convert float NaN to integer")
        whole = b.map(np.trunc, values.astype(np.promote_types(values.dtype, np.float32)))
        fits = (whole >= float(low)) & (whole < -float(low))
    else:
        fits = (values >= max(low, np.iinfo(values.dtype).min)) & (values <= high)
    return b.check(values, fits, OverflowError, f"a value is out of bounds for {dtype}")


def _source(b: Builder, place: Array, size: Any, mode: Any) -> Array:
    """Which element pads at this place."""
    if mode == "edge":
        return b.map(np.maximum, b.map(np.minimum, place, size - 1), 0)
    periods = {"wrap": size, "symmetric": 2 * size, "reflect": 2 * size - 2}
    if mode not in periods:
        raise NoRule
    place = place % larger(periods[mode], 1)
    return b.where(place < size, place, periods[mode] - (mode == "symmetric") - place)
