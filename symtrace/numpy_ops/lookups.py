"""Functions that pick, place or search for elements, with a result whose shape follows from the operands'."""

from typing import Any

import numpy as np

from symtrace.core.arrays import Array
from symtrace.core.builder import INDEX, Builder
from symtrace.core.decompositions import decomposes
from symtrace.core.operands import NoRule, spec_of
from symtrace.core.proofs import common_shape
from symtrace.core.shaped import Operand, Positions, shaped
from symtrace.core.shapes import (
    Shape,
    broadcast,
    equal,
    flat_unless,
    impossible,
    integers,
    one_axis,
    product,
    replaced,
    same_shape,
)
from symtrace.numpy_ops.scatter_gather import picked


@shaped(np.take)
def take(a: Operand, indices: Positions, axis: Any = None, *, mode: Any = "raise") -> Shape:
    shape, axis = flat_unless(axis, a.shape)
    return replaced(shape, axis, *spec_of(indices).shape)


@shaped(np.take_along_axis)
def take_along_axis(arr: Operand, indices: Positions, axis: Any = -1) -> Shape:
    shape, axis = flat_unless(axis, arr.shape)
    picked = spec_of(indices).shape
    if len(picked) != len(shape):
        raise impossible("`indices` and `arr` must have the same number of dimensions", picked, shape)
    try:
        return broadcast(replaced(shape, axis, 1), picked)[0]
    except ValueError:
        raise impossible(
            "the indices do not broadcast with the array", picked, shape, error=IndexError
        ) from None


@decomposes(np.take_along_axis)
def _take_along_axis(b: Builder, arr: Array, indices: Array, axis: Any = -1) -> Array:
    arr, axis = arr.with_axis(axis)
    return picked(b, arr, arr.key_along(indices, axis))


@shaped(np.choose)
def choose(a: Positions, choices: Any, *, mode: Any = "raise") -> Shape:
    if not isinstance(choices, (list, tuple)):
        return broadcast(spec_of(a).shape, spec_of(choices).shape[1:])[0]
    return broadcast(*(spec_of(x).shape for x in (a, *choices)))[0]


@decomposes(np.choose)
def _choose(b: Builder, a: Array, choices: Any, *, mode: Any = "raise") -> Array:
    if mode not in ("raise", "wrap", "clip"):
        raise NoRule
    options, index = [b.array(choice).astype(b.dtype) for choice in choices], a.astype(INDEX)
    if mode == "wrap":
        index = index % len(options)
    elif mode != "clip":
        index = b.check(
            index, (index >= 0) & (index < len(options)), ValueError, "invalid entry in choice array"
        )
    result = options[0].broadcast_to(common_shape(index.shape, options[0].shape))
    for place, choice in enumerate(options[1:], 1):
        result = b.where(index >= place, choice, result)
    return result


@shaped(np.select)
def select(condlist: Any, choicelist: Any, default: Operand = None) -> Shape:
    if not all(isinstance(items, (list, tuple)) for items in (condlist, choicelist)):
        raise NoRule
    shapes = [spec_of(x).shape for x in (*condlist, *choicelist)]
    return broadcast(*shapes, default.shape if default else ())[0]


@decomposes(np.select)
def _select(b: Builder, condlist: Any, choicelist: Any, default: Array | None = None) -> Array:
    result = b.array(0, b.dtype) if default is None else default.astype(b.dtype)
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        result = b.where(condition, b.array(choice).astype(b.dtype), result)
    return result


@shaped(np.searchsorted)
def searchsorted(a: Operand, v: Operand, side: Any = "left", sorter: Positions = None) -> Shape:
    return tuple(v.shape)


@shaped(np.digitize)
def digitize(x: Operand, bins: Operand, right: Any = False) -> Shape:
    return tuple(x.shape)


def comes_before(a: Array, b: Array) -> Array:
    """In the order of a sort, where NaN is last."""
    return (a < b) | (b.isnan() & ~a.isnan())


@decomposes(np.digitize)
def _digitize(b: Builder, x: Array, bins: Array, right: Any = False) -> Array:
    later, earlier = bins.neighbours(0)
    rises, falls = ~comes_before(later, earlier).any(), ~comes_before(earlier, later).any()
    bins = b.check(bins, rises | falls, ValueError, "bins must be monotonically increasing or decreasing")
    places = b.search(b.where(rises, bins, bins.flip(0)), x, "left" if right else "right")
    return b.where(rises, places, bins.shape[0] - places)


@shaped(np.interp)
def interp(
    x: Operand, xp: Operand, fp: Operand, left: Any = None, right: Any = None, period: Any = None
) -> Shape:
    if xp.ndim == fp.ndim == 1 and not equal(xp.shape[0], fp.shape[0]):
        raise impossible("fp and xp are not of the same length", fp.shape, xp.shape)
    return tuple(x.shape)


@decomposes(np.interp)
def _interp(b: Builder, x: Array, xp: Array, fp: Array, left: Any = None, right: Any = None) -> Array:
    if b.dtype.kind != "f":
        raise NoRule
    x, knots, values, last = x.astype(float), xp.astype(float), fp.astype(float), xp.shape[0] - 1
    x = b.check(x, last >= 0, ValueError, "array of sample points is empty")
    above = b.search(knots, x, "right")
    ends = b.map(np.maximum, above - 1, 0), b.map(np.minimum, above, last)
    x0, x1, y0, y1 = (line.take(end) for line in (knots, values) for end in ends)
    slope = (y1 - y0) / b.where(x1 == x0, 1, x1 - x0)  # no NaN, which would spoil a gradient
    inside = slope * (x - x0) + y0
    inside = b.where(inside.isnan(), slope * (x - x1) + y1, inside)  # as NumPy does beside an infinity
    # At a knot the line is kept wherever it is right, for its slope.
    inside = b.where(((x == x0) & (inside != y0)) | (inside.isnan() & (y0 == y1)), y0, inside)
    inside = b.where(above == 0, y0 if left is None else b.array(left, float), inside)
    inside = b.where((above > last) & (x > x0), y0 if right is None else b.array(right, float), inside)
    return b.where(x.isnan() & (last > 0), x, inside)


@shaped(np.isin)
def isin(element: Operand, test_elements: Operand, *_args: Any, **_options: Any) -> Shape:
    return tuple(element.shape)


@decomposes(np.isin)
def is_in(
    b: Builder, element: Array, test_elements: Array, assume_unique: Any = False, invert: Any = False
) -> Array:
    if {element.dtype.kind, test_elements.dtype.kind, b.result_type(element, test_elements).kind} == {*"iuf"}:
        raise NoRule  # A search would compare them as floats.
    known = b.sort(test_elements.flat(), 0)
    found = (b.search(known, element, "left") < b.search(known, element, "right")) & ~element.isnan()
    return ~found if invert else found


@shaped(np.lexsort)
def lexsort(keys: Any, axis: Any = -1) -> Shape:
    shapes = [spec_of(key).shape for key in keys] if isinstance(keys, (list, tuple)) else [keys.shape[1:]]
    if not all(same_shape(shapes[0], shape) for shape in shapes):
        raise impossible("all keys need to be the same shape", *shapes)
    one_axis(axis, len(shapes[0]))
    return tuple(shapes[0])


@decomposes(np.lexsort)
def _lexsort(b: Builder, keys: Any, axis: Any = -1) -> Array:
    first, *rest = map(b.array, keys)
    order = b.argsort(first, axis := one_axis(axis, first.ndim))
    for key in rest:
        order = order.take_along(b.argsort(key.take_along(order, axis), axis), axis)
    return order


@shaped(np.unravel_index)
def unravel_index(indices: Positions, shape: Any, order: Any = "C") -> list[Shape]:
    if not isinstance(shape, (list, tuple)):
        raise NoRule
    return [spec_of(indices).shape] * len(shape)


@decomposes(np.unravel_index)
def _unravel_index(b: Builder, indices: Array, shape: Any, order: Any = "C") -> list[Array]:
    if (step := {"C": 1, "F": -1}.get(order)) is None:
        raise NoRule
    places, sizes = indices.astype(INDEX), integers(shape)
    fits = (places >= 0) & (places < product(sizes))
    return b.check(places, fits, ValueError, "an index is out of bounds").unravelled(sizes[::step])[::step]
