"""Sorting and searching. CuPy's sort is stable, so it serves for every `kind`."""

from functools import partial
from typing import Any

import cupy
import numpy as np

from symtrace.backends.cuda.calls.elementwise import common_dtype
from symtrace.backends.cuda.calls.indexing import take
from symtrace.backends.cuda.calls.stores import assign
from symtrace.backends.cuda.calls.table import lowers
from symtrace.backends.cuda.transfers import download, upload


def _sortable(a: Any) -> Any:
    """CuPy sorts floats by their bits, which puts first a NaN with its sign set, such as 0 / 0 gives."""
    if a.dtype.kind == "b":  # Any byte but zero is true.
        return a.view(np.uint8) != 0
    return cupy.where(cupy.isnan(a), a.dtype.type(np.nan), a) if a.dtype.kind == "f" else a


@lowers("sort")
def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    return cupy.sort(_sortable(a), axis)


@lowers("argsort")
def argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    return cupy.argsort(_sortable(a if a.ndim else a[None]), axis)


@lowers("lexsort", raw=True, fallback=True)
def lexsort(keys: Any) -> Any:
    """For a matrix of keys, whose number only a replay knows."""
    return cupy.lexsort(cupy.ascontiguousarray(_sortable(upload(keys))))


def _partition(order: Any, a: Any, kth: Any, axis: Any = -1, kind: Any = None) -> Any:
    """A sorted array is partitioned about every element."""
    size, places = a.size if axis is None else a.shape[axis], np.asarray(download(kth))
    if a.size and ((places < -size) | (places >= size)).any():
        raise ValueError("kth is out of bounds")
    return order(a, axis)


lowers("partition")(partial(_partition, sort))
lowers("argpartition")(partial(_partition, argsort))


@lowers("ndarray.partition")
def partition_in_place(a: Any, kth: Any, axis: Any = -1, kind: Any = None) -> None:
    assign(a, _partition(sort, a, kth, int(axis)))


@lowers("searchsorted")
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    if sorter is not None and (sorter.shape != a.shape or (sorter < 0).any()):
        raise ValueError("the sorter does not fit the array")
    dtype = common_dtype(a, v)
    a = a if sorter is None else take(a, sorter)
    a, v = cupy.ascontiguousarray(a, dtype), upload(v, dtype)
    if dtype.kind == "c" and (cupy.isnan(a).any() or cupy.isnan(v).any()):
        raise NotImplementedError("an order among complex NaNs")
    return cupy.searchsorted(a, v, side)


@lowers("interp")
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    x, xp = (array.astype(float, "C", copy=False) for array in (x, xp))
    return cupy.interp(
        x, xp, fp.astype(np.promote_types(fp.dtype, float), "C", copy=False), left, right, period
    )


@lowers("intersect1d")
def intersect1d(ar1: Any, ar2: Any, assume_unique: Any = False, return_indices: Any = False) -> Any:
    """Told that they are unique, CuPy takes the arrays to be sorted too."""
    dtype = common_dtype(ar1, ar2)
    return cupy.intersect1d(*(_sortable(upload(ar, dtype)) for ar in (ar1, ar2)), False, return_indices)


@lowers("setxor1d")
def setxor1d(ar1: Any, ar2: Any, assume_unique: Any = False) -> Any:
    return cupy.setxor1d(_sortable(ar1), _sortable(ar2), assume_unique)


@lowers("unique_values")
def unique_values(x: Any, /) -> Any:
    return unique(x, equal_nan=False)


@lowers("unique")
def unique(
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: Any = None,
    *,
    equal_nan: Any = True,
    sorted: Any = True,
) -> Any:
    """Along an axis, CuPy waits for the device at each comparison."""
    ar = _sortable(ar)
    if axis is None or ar.ndim == 1:
        return cupy.unique(ar, return_index, return_inverse, return_counts, equal_nan=equal_nan)
    rows = cupy.moveaxis(ar, axis, 0).reshape(ar.shape[axis], -1)
    order = cupy.lexsort(rows.T[::-1].copy())
    starts = cupy.ones(len(rows), bool)
    starts[1:] = (rows[order[1:]] != rows[order[:-1]]).any(1)
    ranks = cupy.empty_like(order)
    ranks[order] = cupy.cumsum(starts) - 1
    first = order[starts]
    found = [ar.take(first, axis), *[first] * bool(return_index), *[ranks] * bool(return_inverse)]
    return [*found, cupy.bincount(ranks)] if return_counts else found
