"""Sorting and searching."""

from typing import Any

import numpy as np

from symtrace.backends.array_api.lowerings import indexing
from symtrace.backends.array_api.lowerings.table import INDEX, Call, lowers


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
    a, v = _ordered(c, a if sorter is None else indexing.take(c, a, sorter), dtype), _ordered(c, v, dtype)
    if 0 in (*a.shape, *v.shape):
        return c.full(v.shape, 0, INDEX)
    xp, keys = c.xp, c.adapter.copy(c.flat(v))
    if dtype.kind != "f":
        return c.reshape(xp.searchsorted(a, keys, side=side), v.shape)
    # torch does not know that NaN comes last.
    numbers = c.array(xp.sum(c.array(a == a, INDEX)), INDEX)
    places = c.array(xp.searchsorted(xp.where(a == a, a, c.like(np.inf, a)), keys, side=side), INDEX)
    of_nan = numbers if side == "left" else c.like(a.shape[0], numbers)
    return c.reshape(xp.where(keys == keys, xp.where(places < numbers, places, numbers), of_nan), v.shape)
