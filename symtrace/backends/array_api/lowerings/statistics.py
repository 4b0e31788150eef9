"""Quantiles, covariances, interpolation and sets, out of sorting and products."""

import math
from typing import Any

import numpy as np

from symtrace.backends.array_api.lowerings.counting import isin, searchsorted, sort, unique
from symtrace.backends.array_api.lowerings.indexing import getitem, take_along
from symtrace.backends.array_api.lowerings.reductions import reduce
from symtrace.backends.array_api.lowerings.shapes import diagonal
from symtrace.backends.array_api.lowerings.table import INDEX, Call, axes_of, lowers
from symtrace.libraries import is_foreign


@lowers("median", real=True)
def median(c: Call, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    ordered, shape = _sorted_first(c, a, axis, keepdims)
    count = ordered.shape[0]
    middle = getitem(c, ordered, slice((count - 1) // 2, count // 2 + 1))
    return c.reshape(_unless_nan(c, ordered, reduce(c, "sum", middle, 0) / c.operand(middle.shape[0])), shape)


@lowers("quantile percentile", real=True, accepts=lambda method, **_: method == "linear")
def quantile(
    c: Call, a: Any, q: Any, axis: Any = None, *, method: Any = "linear", keepdims: Any = False
) -> Any:
    q = c.adapter.read(q) if is_foreign(q) else np.asarray(q)
    ordered, shape = _sorted_first(c, a, axis, keepdims)
    places = np.asarray(c.op.reference(np.array([0.0, ordered.shape[0] - 1]), q))  # NumPy checks q, too
    low, high = (getitem(c, ordered, np.asarray(end(places), INDEX)) for end in (np.floor, np.ceil))
    fraction = c.reshape(c.operand(places % 1), (*q.shape, *[1] * (ordered.ndim - 1)))
    return c.reshape(_unless_nan(c, ordered, low + (high - low) * fraction), (*q.shape, *shape))


def _sorted_first(c: Call, a: Any, axis: Any, keepdims: Any) -> tuple[Any, list[int]]:
    """The reduced axes as one, first and sorted; and the shape of the reduction."""
    a = c.operand(a)
    axes = axes_of(axis, a.ndim)
    kept, count = [n for k, n in enumerate(a.shape) if k not in axes], math.prod(a.shape[k] for k in axes)
    moved = c.xp.moveaxis(a, axes, tuple(range(len(axes)))) if axes else a
    shape = [1 if k in axes else n for k, n in enumerate(a.shape)] if keepdims else kept
    return sort(c, c.reshape(moved, (count, *kept)), 0), shape


def _unless_nan(c: Call, ordered: Any, result: Any) -> Any:
    if c.dtype.kind != "f":
        return result
    return c.xp.where(reduce(c, "all", ordered == ordered, 0), result, c.operand(math.nan))


@lowers("cov", real=True)
def cov(c: Call, m: Any, y: Any = None, rowvar: Any = True, bias: Any = False, ddof: Any = None) -> Any:
    def variables(x: Any) -> Any:
        x = c.operand(x)
        return (
            c.reshape(x, (1, math.prod(x.shape))) if x.ndim < 2 else x if rowvar else c.xp.matrix_transpose(x)
        )

    rows = c.xp.concat([variables(x) for x in (m, y) if x is not None])
    if not rows.shape[0]:
        return np.empty((0, 0))
    rows = rows - reduce(c, "sum", rows, 1, True) / c.operand(rows.shape[1])
    freedom = max(rows.shape[1] - (int(not bias) if ddof is None else ddof), 0)
    matrix = c.xp.matmul(rows, c.xp.matrix_transpose(rows)) / c.operand(freedom)
    return c.reshape(matrix, ()) if matrix.shape[0] == 1 else matrix


@lowers("corrcoef", real=True)
def corrcoef(c: Call, x: Any, y: Any = None, rowvar: Any = True) -> Any:
    matrix = c.operand(cov(c, x, y, rowvar))
    if not matrix.ndim:
        return matrix / matrix
    spread = c.xp.sqrt(diagonal(c, matrix))
    return c.xp.clip(matrix / spread[:, None] / spread[None, :], -1.0, 1.0)


@lowers("interp", real=True)
def interp(c: Call, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    x, knots, values, where = c.operand(x), c.operand(xp), c.operand(fp), c.xp.where
    if not (count := knots.shape[0]):
        return np.interp(np.zeros(tuple(x.shape)), [], [])
    above = c.array(searchsorted(c, knots, x, "right"), INDEX)
    ends = [c.xp.clip(place, 0, count - 1) for place in (above - 1, above)]
    x0, x1, y0, y1 = (take_along(c, array, end, 0) for array in (knots, values) for end in ends)
    result = where(x == x0, y0, (y1 - y0) / where(x1 == x0, c.operand(1), x1 - x0) * (x - x0) + y0)
    result = where(x < knots[0], values[0] if left is None else c.operand(left), result)
    return where(x > knots[count - 1], values[count - 1] if right is None else c.operand(right), result)


@lowers("digitize", real=True)
def digitize(c: Call, x: Any, bins: Any, right: Any = False) -> Any:
    edges, side = c.adapter.read(bins) if is_foreign(bins) else np.asarray(bins), "left" if right else "right"
    np.digitize(0, edges)  # raises unless they are monotonic
    if edges.size and edges[0] > edges[-1]:
        return edges.size - c.array(searchsorted(c, edges[::-1], x, side), INDEX)
    return searchsorted(c, edges, x, side)


@lowers("union1d", real=True)
def union1d(c: Call, ar1: Any, ar2: Any) -> Any:
    return unique(c, c.xp.concat([c.flat(c.operand(part)) for part in (ar1, ar2)]))


@lowers("intersect1d setdiff1d", real=True)
def filtered(c: Call, ar1: Any, ar2: Any) -> Any:
    values = unique(c, ar1)
    return getitem(c, values, isin(c, values, ar2, invert=c.op.name == "setdiff1d"))
