"""Reductions and scans."""

import math
from typing import Any

import numpy as np

from symtrace.backends.array_api.adapters.standard import Unable
from symtrace.backends.array_api.lowerings.table import Call, axes_of, lowers

_OF_BOOLEANS = {"sum": "any", "max": "any", "prod": "all", "min": "all"}


def reduce(c: Call, name: str, a: Any, axis: Any, keepdims: Any = False) -> Any:
    """In the array's own dtype."""
    axes, dtype = axes_of(axis, a.ndim) if a.ndim else (), c.adapter.dtype(a)
    if not axes:
        return c.adapter.copy(a)
    if 0 in a.shape and name in ("max", "min") and all(a.shape[place] for place in axes):
        name = "sum"  # the result is empty, and Dask would get its shape wrong
    if dtype == np.uint64 and name in ("sum", "prod"):  # the same bits, and torch has these only signed
        a = c.array(a, np.int64)
    name = _OF_BOOLEANS.get(name, name) if dtype.kind == "b" else name
    return c.array(getattr(c.xp, name)(a, axis=axes, keepdims=bool(keepdims)), dtype)


@lowers("sum prod any all")
def total(c: Call, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    if c.op.name in ("any", "all"):
        return reduce(c, c.op.name, c.array(a, bool), axis, keepdims)
    if dtype is None and not np.can_cast(c.adapter.dtype(c.array(a)), c.dtype, "same_kind"):
        raise Unable("not into an `out` of a narrower kind")  # NumPy rounds the sum so far, now and then.
    return reduce(c, c.op.name, c.operand(a), axis, keepdims)


@lowers("max min", real=True)
def extreme(c: Call, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return reduce(c, c.op.name, c.array(a), axis, keepdims)


@lowers("mean")
def mean(c: Call, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    """Claimed whole, so that a lazy array of unknown length need not be counted first."""
    a = c.array(a, np.promote_types(c.dtype, np.float32))
    count = math.prod(a.shape[place] for place in axes_of(axis, a.ndim)) if a.ndim else 1
    counts = reduce(c, "sum", c.xp.ones_like(a), axis, keepdims) if math.isnan(count) else c.like(count, a)
    return reduce(c, "sum", a, axis, keepdims) / counts


@lowers("argmax argmin", real=True)
def extreme_place(c: Call, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    a = c.array(a, np.uint8) if c.adapter.dtype(a).kind == "b" else c.array(a)
    axis = axis if a.ndim else None  # NumPy lets a scalar have an axis 0
    axes = axes_of(axis, a.ndim)
    places = c.adapter.extreme_place(c.op.name, *((c.flat(a), 0) if axis is None else (a, *axes)))
    return c.reshape(places, [1 if k in axes else n for k, n in enumerate(a.shape)]) if keepdims else places


@lowers("cumsum", "cumulative_sum")
@lowers("cumprod", "cumulative_prod")
def scan(c: Call, a: Any, axis: Any = None, dtype: Any = None) -> Any:
    a = c.array(c.operand(a), np.int64) if c.dtype in (bool, np.uint64) else c.operand(a)
    a, axis = c.with_axis(a, axis)
    running = c.xp.cumulative_sum if c.op.name == "cumsum" else c.xp.cumulative_prod
    return a if 0 in a.shape else running(a, axis=axis)
