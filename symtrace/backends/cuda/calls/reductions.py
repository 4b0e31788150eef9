"""Reductions and scans, with the arguments that CuPy's lack."""

import math
from functools import partial
from typing import Any

import cupy
import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from symtrace.backends.cuda.calls.elementwise import apply
from symtrace.backends.cuda.calls.stores import assign
from symtrace.backends.cuda.calls.table import lowers
from symtrace.backends.cuda.transfers import upload

_NAMES: dict[np.ufunc, str] = {
    np.add: "sum",
    np.multiply: "prod",
    np.maximum: "max",
    np.minimum: "min",
    np.logical_or: "any",
    np.logical_and: "all",
}
_ASSOCIATIVE = """
    maximum minimum fmax fmin logaddexp logaddexp2 hypot gcd lcm
    logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor
"""


def _axes(a: Any, axis: Any) -> tuple[int, ...]:
    return tuple(range(a.ndim)) if axis is None or not a.ndim else normalize_axis_tuple(axis, a.ndim)


def _reduced_shape(a: Any, axis: Any, keepdims: Any) -> tuple[int, ...]:
    axes = _axes(a, axis)
    return tuple(1 if k in axes else n for k, n in enumerate(a.shape) if keepdims or k not in axes)


def _reduce(
    ufunc: np.ufunc,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    dtype = ufunc.reduce(np.zeros(1, a.dtype), dtype=dtype).dtype
    start = ufunc.identity if initial is None else initial
    is_empty = not math.prod(a.shape[place] for place in _axes(a, axis))
    if start is None and (where is not True or is_empty):
        raise ValueError("a reduction with no identity needs initial=")
    if where is not True:
        neutral = start if ufunc.identity is None else ufunc.identity
        masked = cupy.full(a.shape, dtype.type(neutral), dtype)
        assign(masked, a, where)
        a = masked
    if not a.size:
        return cupy.full(_reduced_shape(a, axis, keepdims), dtype.type(start or 0), dtype)
    # CuPy reduces into only some dtypes, but it widens small integers by itself.
    a = a if a.dtype.kind in "biu" and dtype in (np.int64, np.uint64) else a.astype(dtype, copy=False)
    axes = _axes(a, axis)
    result = getattr(a, _NAMES[ufunc])(axis=axes, keepdims=bool(keepdims)) if axes else a
    result = result.astype(dtype, copy=False)
    return result if initial is None else apply(ufunc, result, dtype.type(initial))


def _reduce_method(ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, **options: Any) -> Any:
    return _reduce(ufunc, upload(array), axis, dtype, **options)


for _ufunc, _name in _NAMES.items():
    lowers(_name)(partial(_reduce, _ufunc))
    lowers(f"{_ufunc.__name__}.reduce")(partial(_reduce_method, _ufunc))


def _count(a: Any, axis: Any, keepdims: Any, where: Any) -> Any:
    if where is True:
        return math.prod(a.shape[place] for place in _axes(a, axis))
    return _reduce(np.add, cupy.broadcast_to(upload(where), a.shape), axis, keepdims=keepdims)


def _inexact(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(float) if dtype.kind in "biu" else np.promote_types(dtype, np.float32)


@lowers("mean")
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False, where: Any = True) -> Any:
    total = _reduce(np.add, a, axis, dtype or _inexact(a.dtype), keepdims=keepdims, where=where)
    return apply(np.divide, total, _count(a, axis, keepdims, where))


_mean = mean


@lowers("var")
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: Any = False,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Any:
    centre = _mean(a, axis, dtype, keepdims=True, where=where) if mean is None else mean
    distance = apply(np.subtract, a, centre)
    squares = distance.real**2 + distance.imag**2 if distance.dtype.kind == "c" else distance * distance
    freedom = _count(a, axis, keepdims, where) - (ddof if correction is None else correction)
    total = _reduce(np.add, squares, axis, dtype, keepdims=keepdims, where=where)
    return apply(np.divide, total, max(freedom, 0) if where is True else apply(np.maximum, freedom, 0))


@lowers("std")
def std(a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Any:
    return apply(np.sqrt, var(a, axis, dtype, **options))


@lowers("ptp")
def ptp(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    high, low = (_reduce(ufunc, a, axis, keepdims=keepdims) for ufunc in (np.maximum, np.minimum))
    return apply(np.subtract, high, low)


@lowers("count_nonzero")
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _reduce(np.add, a.astype(bool, copy=False), axis, keepdims=keepdims)


def _position_without_nan(name: str, worst: float, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    if a.dtype.kind in "fc":
        missing = cupy.isnan(a)
        if missing.all(axis).any():
            raise ValueError("All-NaN slice encountered")
        a = cupy.where(missing, a.dtype.type(worst), a)
    return getattr(a, name)(axis=axis, keepdims=keepdims)


lowers("nanargmax")(partial(_position_without_nan, "argmax", -math.inf))
lowers("nanargmin")(partial(_position_without_nan, "argmin", math.inf))


def _accumulate(ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None) -> Any:
    """Each round combines elements twice as far apart as the last did."""
    array = upload(array)
    result = array.astype(ufunc.accumulate(np.zeros(1, array.dtype), dtype=dtype).dtype)
    line, step = cupy.moveaxis(result, axis, 0), 1
    while step < len(line):
        apply(ufunc, line[:-step], line[step:], out=line[step:])
        step *= 2
    return result


for _name in _ASSOCIATIVE.split():
    lowers(f"{_name}.accumulate")(partial(_accumulate, getattr(np, _name)))


@lowers("add.accumulate")
def add_accumulate(array: Any, axis: Any = 0, dtype: Any = None) -> Any:
    return cupy.cumsum(upload(array), axis, dtype)


@lowers("multiply.accumulate")
def multiply_accumulate(array: Any, axis: Any = 0, dtype: Any = None) -> Any:
    return cupy.cumprod(upload(array), axis, dtype)


@lowers("bincount")
def bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Any:
    return cupy.bincount(x.astype(np.intp, casting="safe", copy=False), weights, minlength or None)


@lowers("cov")
def cov(
    m: Any, y: Any = None, rowvar: Any = True, bias: Any = False, ddof: Any = None, *, dtype: Any = None
) -> Any:
    """Takes no weights: CuPy leaves them out of the mean."""
    return cupy.cov(m, y, rowvar, bias, ddof, dtype=dtype)
