"""Sorting, searching, and the functions whose sizes depend on the data."""

from typing import Any

import numpy as np

from symtrace.backends.array_api.lowerings import indexing
from symtrace.backends.array_api.lowerings.table import INDEX, Call, along, lowers
from symtrace.backends.array_api.lowerings.ufuncs import apply
from symtrace.libraries import is_foreign


def _ordered(c: Call, a: Any, dtype: Any = None) -> Any:
    """The standard does not order booleans."""
    dtype = c.adapter.dtype(a) if dtype is None else dtype
    return c.array(a, np.uint8 if dtype.kind == "b" else dtype)


@lowers("sort argsort", real=True)
def sort(c: Call, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a = _ordered(c, a)
    a = c.flat(a) if axis is None or not a.ndim else a
    if 0 in a.shape:
        return c.adapter.copy(a)
    return (c.xp.argsort if c.op.name == "argsort" else c.xp.sort)(a, axis=int(axis or 0), stable=True)


@lowers("searchsorted", real=True)
def searchsorted(c: Call, a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    dtype = np.promote_types(c.adapter.dtype(a), c.adapter.dtype(v))
    a, v = _ordered(c, a if sorter is None else indexing.getitem(c, a, sorter), dtype), _ordered(c, v, dtype)
    if 0 in (*a.shape, *v.shape):
        return c.full(v.shape, 0, INDEX)
    return c.reshape(c.xp.searchsorted(a, c.adapter.copy(c.flat(v)), side=side), v.shape)


@lowers("isin", real=True)
def isin(c: Call, element: Any, test_elements: Any, assume_unique: Any = False, invert: Any = False) -> Any:
    element, known = c.array(element), c.flat(_ordered(c, test_elements))
    if not known.shape[0]:
        return c.full(element.shape, invert, bool)
    known = c.xp.sort(known)
    places = c.array(searchsorted(c, known, element), INDEX) % known.shape[0]
    return apply(c, np.not_equal if invert else np.equal, indexing.take_along(c, known, places, 0), element)


@lowers("nonzero flatnonzero argwhere", accepts=lambda a, **_: getattr(a, "ndim", 1))
def nonzero(c: Call, a: Any) -> Any:
    mask = c.array(a, bool)
    if c.op.name == "argwhere":
        return c.xp.stack([c.operand(part) for part in indexing.nonzero(c, mask)], axis=1)
    places = indexing.nonzero(c, mask if c.op.name == "nonzero" else c.flat(mask), sized=False)
    return places if c.op.name == "nonzero" else places[0]


@lowers("compress extract")
def compress(c: Call, condition: Any, a: Any, axis: Any = None) -> Any:
    a, axis = c.with_axis(a, axis)
    (places,) = indexing.nonzero(c, c.flat(c.array(condition, bool)))
    return indexing.getitem(c, a, along(axis, places))


@lowers("delete")
def delete(c: Call, arr: Any, obj: Any, axis: Any = None) -> Any:
    a, axis = c.with_axis(arr, axis)
    kept = np.delete(np.arange(a.shape[axis]), c.adapter.read(obj) if is_foreign(obj) else obj)
    return indexing.take_along(c, a, kept, axis)


@lowers("unique", real=True, accepts=lambda axis, **_: axis is None)
def unique(
    c: Call,
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: Any = None,
    *,
    equal_nan: Any = True,
) -> Any:
    """By sorting, which keeps the order, the gradient and the treatment of NaN the same in every library."""
    xp, flat, take = c.xp, c.flat(_ordered(c, ar)), indexing.take_along
    size = flat.shape[0]
    order = c.array(xp.argsort(flat, stable=True), INDEX) if size else c.positions(0)
    ascending = take(c, flat, order, 0)
    before = take(c, ascending, np.arange(-1, size - 1) % max(size, 1), 0)
    is_first = (ascending != before) & (before == before) if equal_nan else ascending != before
    is_first = is_first | (c.positions(size) == 0)
    starts = c.array(indexing.nonzero(c, is_first)[0], INDEX)
    results = [take(c, ascending, starts, 0), *([take(c, order, starts, 0)] if return_index else [])]
    if return_inverse:
        ranks = xp.cumulative_sum(c.array(is_first, INDEX)) - 1 if size else order
        results.append(c.reshape(take(c, ranks, xp.argsort(order) if size else order, 0), c.array(ar).shape))
    if return_counts:
        results.append(indexing.getitem(c, xp.concat([starts, c.array([size])]), slice(1, None)) - starts)
    return tuple(results) if len(results) > 1 else results[0]


@lowers("unique_counts unique_inverse unique_all", real=True)
def unique_parts(c: Call, x: Any) -> Any:
    wanted = c.op.name.removeprefix("unique_")
    return unique(c, x, wanted == "all", wanted != "counts", wanted != "inverse", equal_nan=False)
