"""Reductions and scans."""

import math
from typing import Any

import numpy as np

from symtrace.backends.array_api.adapters.standard import POSITIVE
from symtrace.backends.array_api.lowerings.indexing import getitem
from symtrace.backends.array_api.lowerings.table import Call, along, axes_of, lowers
from symtrace.backends.array_api.lowerings.ufuncs import apply

_OF_BOOLEANS = {"sum": "any", "max": "any", "prod": "all", "min": "all"}
_UFUNCS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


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


def _only(c: Call, a: Any, where: Any, otherwise: Any) -> Any:
    return a if where is True else c.xp.where(c.array(where, bool), a, c.like(otherwise, a))


def _counted(c: Call, a: Any, where: Any) -> Any:
    """Which elements a `nan` function, or any other, takes."""
    if not c.op.name.startswith("nan") or c.adapter.dtype(a).kind not in "fc":
        return where
    return a == a if where is True else (a == a) & c.array(where, bool)


@lowers("sum prod nansum nanprod")
def total(
    c: Call,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    name, a = c.op.name.removeprefix("nan"), c.array(a)
    result = reduce(c, name, c.operand(_only(c, a, _counted(c, a, where), name == "prod")), axis, keepdims)
    return result if initial is None else apply(c, _UFUNCS[name], c.operand(initial), result)


@lowers("max min", real=True)
def extreme(
    c: Call,
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    name, a = c.op.name, c.array(a)
    if initial is None:
        return reduce(c, name, a, axis, keepdims)
    if 0 in a.shape:
        return c.xp.broadcast_to(c.like(initial, a), reduce(c, "sum", a, axis, keepdims).shape)
    return apply(
        c, _UFUNCS[name], c.like(initial, a), reduce(c, name, _only(c, a, where, initial), axis, keepdims)
    )


@lowers("nanmax nanmin", real=True)
def nan_extreme(c: Call, a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    name, a = c.op.name.removeprefix("nan"), c.array(a)
    if (counted := _counted(c, a, True)) is True:
        return reduce(c, name, a, axis, keepdims)
    result = reduce(c, name, _only(c, a, counted, -math.inf if name == "max" else math.inf), axis, keepdims)
    return _only(c, result, reduce(c, "any", counted, axis, keepdims), math.nan)


@lowers("any all")
def truth(
    c: Call, a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
) -> Any:
    return reduce(c, c.op.name, _only(c, c.array(a, bool), where, c.op.name == "all"), axis, keepdims)


@lowers("count_nonzero")
def count_nonzero(c: Call, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return reduce(c, "sum", c.array(c.array(a, bool), np.intp), axis, keepdims)


@lowers("argmax argmin", real=True)
def extreme_place(c: Call, a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
    a = c.array(a, np.uint8) if c.adapter.dtype(a).kind == "b" else c.array(a)
    axis = axis if a.ndim else None  # NumPy lets a scalar have an axis 0
    axes = axes_of(axis, a.ndim)
    places = c.adapter.extreme_place(
        c.op.name.removeprefix("nan"), *((c.flat(a), 0) if axis is None else (a, *axes))
    )
    return c.reshape(places, [1 if k in axes else n for k, n in enumerate(a.shape)]) if keepdims else places


def _not_all_nan(has_number: Any) -> None:
    if not has_number.all():
        raise ValueError("All-NaN slice encountered")


@lowers("nanargmax nanargmin", real=True)
def nan_extreme_place(c: Call, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    a = c.array(a)
    if (counted := _counted(c, a, True)) is True:
        return extreme_place(c, a, axis, keepdims=keepdims)
    has_number = c.array(reduce(c, "any", counted, axis, keepdims), np.int64)
    ones = c.adapter.require(has_number, _not_all_nan, POSITIVE)
    a = _only(c, a, counted, -math.inf if c.op.name == "nanargmax" else math.inf)
    return c.operand(extreme_place(c, a, axis, keepdims=keepdims)) * ones  # a lazy check needs a user


def _count(c: Call, a: Any, axis: Any, keepdims: Any, where: Any, dtype: Any) -> Any:
    count = math.prod(a.shape[place] for place in axes_of(axis, a.ndim))
    if where is True and not math.isnan(count):
        return c.array(count, dtype)
    ones = c.xp.ones_like(a, dtype=c.adapter.native(np.dtype(np.int64)))
    return c.array(reduce(c, "sum", _only(c, ones, where, 0), axis, keepdims), dtype)


def _working(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Half precision cannot hold a count, and integers no quotient."""
    return np.promote_types(dtype, np.float32 if dtype.kind in "fc" else np.float64)


def _mean(c: Call, a: Any, axis: Any, keepdims: Any, where: Any) -> Any:
    count = _count(c, a, axis, keepdims, where, c.adapter.dtype(a))
    return reduce(c, "sum", _only(c, a, where, 0), axis, keepdims) / count


@lowers("mean nanmean")
def mean(
    c: Call,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    a = c.array(a if dtype is None else c.operand(a), _working(c.dtype))
    return _mean(c, a, axis, keepdims, _counted(c, a, where))


def squared_magnitude(c: Call, a: Any) -> Any:
    return c.xp.real(a) ** 2 + c.xp.imag(a) ** 2 if c.adapter.dtype(a).kind == "c" else a * a


@lowers("var std nanvar nanstd", accepts=lambda dtype, **_: dtype is None or np.dtype(dtype).kind == "f")
def variance(
    c: Call,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
    correction: Any = None,
) -> Any:
    working = _working(c.dtype)
    a = c.array(a, np.promote_types(working, np.complex64) if c.adapter.dtype(a).kind == "c" else working)
    where, ddof = _counted(c, a, where), ddof if correction is None else correction
    squares = squared_magnitude(c, _only(c, a - _mean(c, a, axis, True, where), where, 0))
    freedom = _count(c, a, axis, keepdims, where, working) - c.array(ddof, working)
    least = math.nan if c.op.name.startswith("nan") and where is not True else 0
    result = reduce(c, "sum", squares, axis, keepdims) / _only(c, freedom, freedom > 0, least)
    return c.xp.sqrt(result) if c.op.name.endswith("std") else result


def _no_zero(is_nonzero: Any) -> None:
    if not is_nonzero.all():
        raise ZeroDivisionError("Weights sum to zero, can't be normalized")


@lowers("average")
def average(
    c: Call, a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False
) -> Any:
    a = c.array(a, _working(c.dtype))
    weights = c.xp.ones_like(a) if (plain := weights is None) else c.array(weights, _working(c.dtype))
    if tuple(weights.shape) != tuple(a.shape):
        axes = axes_of(axis, a.ndim)
        weights = c.xp.permute_dims(weights, tuple(np.argsort(axes).tolist()))
        weights = c.reshape(weights, [n if k in axes else 1 for k, n in enumerate(a.shape)])
    scale = reduce(c, "sum", c.xp.broadcast_to(weights, a.shape), axis, keepdims)
    if not plain:
        ones = c.adapter.require(c.array(scale != 0, np.int8), _no_zero, POSITIVE)
        scale = scale * c.array(ones, _working(c.dtype))
    result = reduce(c, "sum", a * weights, axis, keepdims) / scale
    return (result, scale) if returned else result


@lowers("cumsum nancumsum cumulative_sum", "cumulative_sum")
@lowers("cumprod nancumprod cumulative_prod", "cumulative_prod")
def scan(c: Call, a: Any, axis: Any = None, dtype: Any = None, *, include_initial: Any = False) -> Any:
    a, is_product = c.array(a), c.op.name.endswith("prod")
    a = c.operand(_only(c, a, _counted(c, a, True), is_product))
    a = c.array(a, np.int64) if c.dtype in (bool, np.uint64) else a
    a = c.flat(a) if axis is None or not a.ndim else a
    (axis,) = axes_of(axis, a.ndim)
    if 0 not in a.shape:
        a = c.operand((c.xp.cumulative_prod if is_product else c.xp.cumulative_sum)(a, axis=axis))
    if not include_initial:
        return a
    first = c.full((*a.shape[:axis], 1, *a.shape[axis + 1 :]), is_product, c.dtype)
    return c.xp.concat([first, c.operand(a)], axis=axis)


@lowers("diff")
def diff(c: Call, a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Any:
    a = c.operand(a)
    if not n:
        return a
    (axis,) = axes_of(axis, a.ndim)
    edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
    parts = [c.operand(part) for part in (prepend, a, append) if part is not None]
    a = c.xp.concat([part if part.ndim else c.xp.broadcast_to(part, edge) for part in parts], axis=axis)
    for _ in range(n):
        a = apply(c, np.not_equal if c.dtype.kind == "b" else np.subtract, *_neighbours(c, a, axis))
    return a


def _neighbours(c: Call, a: Any, axis: int) -> list[Any]:
    return [getitem(c, a, along(axis % a.ndim, part)) for part in (slice(1, None), slice(-1))]


@lowers("trapezoid")
def trapezoid(c: Call, y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    y = c.array(y)
    if x is not None:
        x = c.array(x)
        difference = np.not_equal if c.adapter.dtype(x).kind == "b" else np.subtract
        dx = apply(c, difference, *_neighbours(c, x, axis if x.ndim > 1 else 0))
        dx = (
            dx
            if x.ndim > 1
            else c.reshape(dx, [dx.shape[0] if k == axis % y.ndim else 1 for k in range(y.ndim)])
        )
    areas = apply(c, np.multiply, dx, apply(c, np.add, *_neighbours(c, y, axis)))
    return reduce(c, "sum", apply(c, np.divide, areas, 2.0), axis)
