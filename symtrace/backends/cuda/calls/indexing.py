"""Basic indexing, `take` and `scatter`. CuPy would wrap an index that is out of range."""

import math
import operator
from typing import Any

import cupy
import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from symtrace.backends.cuda.calls.stores import assign, stored_form
from symtrace.backends.cuda.calls.table import lowers
from symtrace.backends.cuda.transfers import apart_from, download, is_on_device, upload
from symtrace.core.builder import wrap_indices
from symtrace.ir.trees import leaves

_FAR = 2**62


def basic_key(key: Any) -> Any:
    """With Python ints, and with slices that fit CuPy's 64 bits."""
    if isinstance(key, tuple):
        return tuple(map(basic_key, key))
    if type(key) is slice:
        bounds = key.start, key.stop, key.step
        return slice(*[n if n is None else max(-_FAR, min(operator.index(n), _FAR)) for n in bounds])
    if key is None or key is ... or type(key) is int or isinstance(key, np.integer):
        return int(key) if isinstance(key, np.integer) else key
    raise NotImplementedError("this key")


@lowers("getitem", raw=True)
def getitem(a: Any, key: Any) -> Any:
    return upload(a)[basic_key(key)]


@lowers("setitem", raw=True)
def setitem(a: Any, key: Any, value: Any) -> None:
    key, value = key if isinstance(key, tuple) else (key,), stored_form(value, a.dtype)
    if value.ndim and len(key) == a.ndim and all(map(np.isscalar, key)):
        raise ValueError("setting an array element with a sequence")
    assign(a[basic_key(key)], value)


@lowers("in_range", raw=True)
def in_range(index: Any, size: int, axis: int) -> Any:
    index = index.astype(np.intp, copy=False)
    if index.size and index.view(np.uintp).max().item() >= size:  # One pass finds the negative ones too.
        if index.min().item() < -size or index.max().item() >= size:
            wrap_indices(download(index), size, axis)
        return index % size
    return index


@lowers("take", raw=True)
def take(a: Any, indices: Any, axis: Any = None) -> Any:
    """A list of plain numbers stays on the host, where checking it waits for nothing."""
    a, index = upload(a), (upload if any(map(is_on_device, leaves(indices))) else np.asarray)(indices)
    a, axis = (a.ravel(), 0) if axis is None or not a.ndim else (a, normalize_axis_index(int(axis), a.ndim))
    shape, index = (*a.shape[:axis], *index.shape, *a.shape[axis + 1 :]), in_range(index, a.shape[axis], axis)
    return a.take(upload(index), axis) if math.prod(shape) else cupy.empty(shape, a.dtype)


@lowers("ravel_multi_index")
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: Any = "C") -> Any:
    if not np.all(dims):
        raise ValueError("CuPy would wrap around an empty axis")
    return cupy.ravel_multi_index(multi_index, dims, mode, order)


@lowers("insert", raw=True)
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    """NumPy arranges the places of the elements, which are then gathered."""
    arr = upload(arr)
    values = upload(values, arr.dtype)
    old, new = np.arange(arr.size).reshape(arr.shape), arr.size + np.arange(values.size).reshape(values.shape)
    return take(cupy.concatenate([arr.ravel(), values.ravel()]), np.insert(old, *download((obj, new, axis))))


@lowers("scatter", raw=True)
def scatter(a: Any, indices: Any, values: Any, ufunc: Any, may_repeat: bool) -> None:
    indices, values = tuple(map(upload, indices)), apart_from(a, upload(values))
    if values.size and ufunc is not None:
        _update_at(ufunc, a, indices, values)
    elif values.size:  # Of several writes to one element CuPy lets any win, so all become the last.
        a[indices] = values[_last_with_the_same_target(indices, a.shape)] if may_repeat else values


def _last_with_the_same_target(indices: tuple[Any, ...], sizes: tuple[int, ...]) -> Any:
    target = indices[0]
    for index, size in zip(indices[1:], sizes[1:], strict=False):
        target = target * size + index
    order = cupy.argsort(target)  # which is stable
    return order[cupy.searchsorted(target[order], target, "right") - 1]


def _update_at(ufunc: np.ufunc, a: Any, indices: tuple[Any, ...], values: Any) -> None:
    counts_up = ufunc is np.add and a.dtype == bool and values.dtype.kind == "i" and (values >= 0).all()
    if not (counts_up or np.can_cast(values.dtype, a.dtype, "same_kind")):
        raise TypeError(f"it would round to {a.dtype} after each step")
    values = values.astype(a.dtype, "C")
    ufunc, values = (np.add, -values) if ufunc is np.subtract else (ufunc, values)
    if ufunc is np.add and a.dtype.kind == "c":
        cupy.add.at(a.real, indices, values.real)
        cupy.add.at(a.imag, indices, values.imag)
    elif ufunc is np.add and a.dtype.kind in "biu":  # CUDA has atomics for few integer types
        cupy.add.at(sums := a.astype(np.uint64), indices, values.astype(np.uint64))
        assign(a, sums)
    elif ufunc in (np.maximum, np.minimum) and a.dtype.kind == "f":
        _extremes_at(ufunc, a, indices, values)
    else:
        getattr(cupy, ufunc.__name__).at(a, indices, values)


def _extremes_at(ufunc: np.ufunc, a: Any, indices: tuple[Any, ...], values: Any) -> None:
    """CuPy's atomics round to float32 and drop NaN, so integers in the same order stand for the floats."""
    sign, nan = np.uint64(1 << 63), np.uint64(2**64 - 1 if ufunc is np.maximum else 0)

    def ranked(x: Any) -> Any:
        bits = x.astype(np.float64).view(np.uint64)
        return cupy.where(cupy.isnan(x), nan, cupy.where(bits < sign, bits | sign, ~bits))

    getattr(cupy, ufunc.__name__).at(ranks := ranked(a), indices, ranked(values))
    assign(a, cupy.where(ranks < sign, ~ranks, ranks ^ sign).view(np.float64))
