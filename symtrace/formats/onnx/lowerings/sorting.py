"""Sorting and searching, and what is made of them."""

import math
from typing import Any

import numpy as np

from symtrace.formats.onnx import tensors as t
from symtrace.formats.onnx.builder import (
    FLOAT,
    INT,
    NoForm,
    Tensor,
    add_node,
    check,
    current,
    gated,
    loop,
    op,
)
from symtrace.formats.onnx.lowerings.indexing import nonzero, read
from symtrace.formats.onnx.lowerings.table import Call, lowers
from symtrace.formats.onnx.lowerings.ufuncs import apply
from symtrace.formats.onnx.tensors import array, axes_of, cast
from symtrace.primitives.shapes import product


def _along(a: Tensor, places: Tensor, axis: int) -> Tensor:
    return op("GatherElements", a, places, axis=axis)


def _stable_order(keys: Tensor, axis: int) -> Tensor:
    values, places = current().fresh(keys.dtype, keys.ndim), current().fresh(INT, keys.ndim)
    add_node("TopK", [keys, t.vector([keys.size(axis)])], [values, places], axis=axis, largest=0)
    return places


def order_of(a: Tensor, axis: int) -> Tensor:
    """A stable argsort. TopK cannot compare NaN, so a second pass moves those to the end."""
    if a.dtype.kind != "f":
        return _stable_order(t.ordered(a), axis)
    order = _stable_order(t.where(t.isnan(a), math.inf, t.wide(a)), axis)
    return _along(order, _stable_order(cast(_along(t.isnan(a), order, axis), INT), axis), axis)


def _sorted(a: Tensor, axis: int) -> Tensor:
    return _along(a, order_of(a, axis), axis)


@lowers("sort argsort ndarray.sort")
def sort(c: Call, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a = t.flat(array(a)) if axis is None or not array(a).ndim else array(a)
    return (order_of if c.op.name == "argsort" else _sorted)(a, *axes_of(axis, a.ndim))


@lowers("lexsort")
def lexsort(c: Call, keys: Any, axis: Any = -1) -> Any:
    first, *rest = map(array, t.rows(keys))
    (axis,) = axes_of(axis, first.ndim)
    order = order_of(first, axis)
    for key in rest:
        order = _along(order, order_of(_along(key, order, axis), axis), axis)
    return order


def _comes_before(a: Tensor, b: Tensor) -> Any:
    return apply(np.less, a, b) | (t.isnan(b) & ~t.isnan(a))


def search(a: Tensor, v: Tensor, side: str) -> Tensor:
    """By halving, for all of `v` at once."""
    a = t.concat([a, t.full([1], 0, a.dtype)], 0)  # a search that is over may look one past the end

    def turn(_: Tensor, low: Tensor, high: Tensor) -> list[Any]:
        middle = (low + high) / 2
        seen = t.gather(a, middle, 0)
        is_later = (_comes_before(seen, v) if side == "left" else ~_comes_before(v, seen)) & (low < high)
        low, high = t.where(is_later, middle + 1, low), t.where(is_later, high, middle)
        return [~t.every(low.equals(high)), low, high]

    return loop(None, None, [t.full_like(v, 0, INT), t.full_like(v, a.size(0) - 1, INT)], turn)[0]


@lowers("searchsorted")
def searchsorted(c: Call, a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    return search(array(a) if sorter is None else read(array(a), sorter), array(v), side)


@lowers("digitize")
def digitize(c: Call, x: Any, bins: Any, right: Any = False) -> Any:
    x, bins, side = array(x), array(bins), "left" if right else "right"
    later, earlier = t.part_of(bins, 0, 1), t.part_of(bins, 0, 0, -1)
    rises, falls = t.every(~_comes_before(later, earlier)), t.every(~_comes_before(earlier, later))
    check(rises | falls, "ValueError: bins must be monotonic")
    places = search(t.where(rises, bins, t.flip(bins, 0)), x, side)
    return t.where(rises, places, bins.size(0) - places)


@lowers("interp")
def interp(c: Call, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    x, knots, values = (array(part, FLOAT) for part in (x, xp, fp))
    check(knots.size(0) > 0, "ValueError: there are no sample points")
    above, last = search(knots, x, "right"), knots.size(0) - 1
    ends = [t.larger(t.smaller(place, last), 0) for place in (above - 1, above)]
    x0, x1, y0, y1 = (t.gather(line, end, 0) for line in (knots, values) for end in ends)
    slope = (y1 - y0) / (x1 - x0)
    inside = slope * (x - x0) + y0
    inside = t.where(t.isnan(inside), slope * (x - x1) + y1, inside)  # as NumPy does beside an infinity
    inside = t.where(x.equals(x0) | (t.isnan(inside) & y0.equals(y1)), y0, inside)
    inside = t.where(above.equals(0), y0 if left is None else array(left, FLOAT), inside)
    inside = t.where((above > last) & (x > x0), y0 if right is None else array(right, FLOAT), inside)
    return t.where(t.isnan(x) & (last > 0), x, inside)


def _is_in(element: Tensor, known: Tensor) -> Any:
    known = _sorted(t.flat(known), 0)
    return (search(known, element, "left") < search(known, element, "right")) & ~t.isnan(element)


@lowers("isin")
def isin(c: Call, element: Any, test_elements: Any, assume_unique: Any = False, invert: Any = False) -> Any:
    return _is_in(array(element), array(test_elements)) ^ bool(invert)


@lowers("unique")
def unique(
    c: Call,
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    *,
    equal_nan: Any = True,
) -> Any:
    flat = t.flat(array(ar))
    order, size = order_of(flat, 0), flat.size(0)
    ascending, places = t.gather(flat, order, 0), t.positions(size)
    before = t.gather(ascending, places - 1, 0)
    is_new = _comes_before(before, ascending) if equal_nan else apply(np.not_equal, before, ascending)
    (starts,) = nonzero(is_first := is_new | places.equals(0))
    results = [t.gather(ascending, starts, 0), *([t.gather(order, starts, 0)] if return_index else [])]
    if return_inverse:
        ranks = op("CumSum", cast(is_first, INT), array(0)) - 1
        results.append(t.reshape_like(op("ScatterElements", ranks, order, ranks), array(ar)))
    if return_counts:
        results.append(t.part_of(t.concat([starts, t.vector([size])], 0), 0, 1) - starts)
    return results


@lowers("unique_counts unique_inverse unique_all")
def unique_parts(c: Call, x: Any) -> Any:
    wanted = c.op.name.removeprefix("unique_")
    return unique(c, x, wanted == "all", wanted != "counts", wanted != "inverse", equal_nan=False)


@lowers("union1d intersect1d setdiff1d")
def set_operation(c: Call, ar1: Any, ar2: Any) -> Any:
    if c.op.name == "union1d":
        return unique(c, t.concat([t.flat(c.operand(part)) for part in (ar1, ar2)], 0))
    (values,) = unique(c, ar1)
    return read(values, _is_in(values, array(ar2)) ^ (c.op.name == "setdiff1d"))


def _sorted_first(a: Tensor, axis: Any) -> tuple[Tensor, Any]:
    """A sorted column for each reduction, and its length. A NaN after each serves if it is empty."""
    axes = axes_of(axis, a.ndim)
    count, rest = (
        product([n for k, n in enumerate(a.shape) if (k in axes) == side]) for side in (True, False)
    )
    columns = t.transpose(t.reshape(t.to_end(cast(a, FLOAT), axes), [rest, count]), (1, 0))
    return t.concat([_sorted(columns, 0), t.full([1, rest], math.nan, FLOAT)], 0), count


def _unless_nan(ordered: Tensor, count: Any, result: Tensor) -> Any:
    return t.where(t.isnan(t.gather(ordered, count - 1, 0)), math.nan, result)


@lowers("median")
def median(c: Call, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    ordered, count = _sorted_first(array(a), axis)
    low, high = (t.gather(ordered, t.divided(n, 2)[0], 0) for n in (count - 1, count))
    return t.reshape(_unless_nan(ordered, count, t.where(low.equals(high), low, (low + high) / 2)), c.shape())


@lowers("quantile percentile")
def quantile(
    c: Call, a: Any, q: Any, axis: Any = None, *, method: Any = "linear", keepdims: Any = False
) -> Any:
    if method != "linear" or c.dtype.kind != "f":
        raise NoForm("only by linear interpolation between floats")
    ordered, count = _sorted_first(array(a), axis)
    q = t.flat(array(q, FLOAT)) / (100 if c.op.name == "percentile" else 1)
    check(t.every((q >= 0) & (q <= 1)) & (count > 0), "ValueError: a quantile is out of range, or of nothing")
    place = gated(q) * array(count - 1, FLOAT)
    below = cast(place, INT)
    low, high = (t.gather(ordered, end, 0) for end in (below, t.smaller(below + 1, count - 1)))
    part = t.unsqueeze(place - cast(below, FLOAT), [1])
    between = t.where(part < 0.5, low + (high - low) * part, high - (high - low) * (1 - part))
    return t.reshape(_unless_nan(ordered, count, between), c.shape())
