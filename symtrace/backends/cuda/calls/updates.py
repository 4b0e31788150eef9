"""Writes by index. Of several writes to one element CuPy lets any win, and NumPy the last."""

from functools import partial
from typing import Any

import cupy
import numpy as np

from symtrace.backends.cuda.calls.elementwise import apply, common_dtype, operand
from symtrace.backends.cuda.calls.indexing import getitem
from symtrace.backends.cuda.calls.keys import (
    basic_key,
    is_basic,
    key_along_axis,
    positions,
    selection,
    unravelled,
)
from symtrace.backends.cuda.calls.stores import assign, fitted, stored_form
from symtrace.backends.cuda.calls.table import lowers
from symtrace.backends.cuda.transfers import apart_from, is_on_device, upload


@lowers("setitem", raw=True)
def setitem(a: Any, key: Any, value: Any) -> None:
    key, value = key if isinstance(key, tuple) else (key,), stored_form(value, a.dtype)
    if all(map(is_basic, key)):
        if value.ndim and len(key) == a.ndim and all(map(np.isscalar, key)):
            raise ValueError("setting an array element with a sequence")
        return assign(a[basic_key(key)], value)
    mask = key[0]
    is_mask = len(key) == 1 and is_on_device(mask) and mask.dtype == bool
    if is_mask and not value.ndim and mask.shape == a.shape[: mask.ndim]:  # nothing needs to be counted
        return assign(a, value, mask.reshape(mask.shape + (1,) * (a.ndim - mask.ndim)))
    if is_mask and value.ndim > 1 and mask.ndim == a.ndim:
        raise TypeError("boolean assignment takes an input of rank 0 or 1")
    chosen = selection(a, key)
    values = chosen.spread(value)
    if not values.size:
        return
    indices = tuple(index.ravel() for index in chosen.indices)
    values = values.reshape(indices[0].shape + chosen.view.shape[len(indices) :])
    if chosen.may_repeat and value.ndim:
        values = values[_last_with_the_same_target(indices, chosen.view.shape)]
    chosen.view[indices] = apart_from(a, values)


def _last_with_the_same_target(indices: tuple[Any, ...], sizes: tuple[int, ...]) -> Any:
    target = indices[0]
    for index, size in zip(indices[1:], sizes[1:], strict=False):
        target = target * size + index
    order = cupy.argsort(target)  # which is stable
    return order[cupy.searchsorted(target[order], target, "right") - 1]


def _at(ufunc: np.ufunc, a: Any, key: Any, b: Any) -> None:
    key, b = key if isinstance(key, tuple) else (key,), operand(b)
    if all(map(is_basic, key)):
        view = a[basic_key(key)]
        return assign(view, apply(ufunc, view, b))
    counts_up = ufunc is np.add and a.dtype == bool and type(b) is int and b >= 0
    if not (counts_up or np.can_cast(common_dtype(a, b), a.dtype, "same_kind")):
        raise TypeError(f"it would round to {a.dtype} after each step")
    chosen = selection(a, key)
    values = chosen.spread(upload(b, a.dtype))
    if not values.size:
        return
    indices = tuple(index.ravel() for index in chosen.indices)
    values = values.reshape(indices[0].shape + chosen.view.shape[len(indices) :]).copy()
    if ufunc is np.add and a.dtype.kind == "c":
        cupy.add.at(chosen.view.real, indices, values.real)
        cupy.add.at(chosen.view.imag, indices, values.imag)
    elif ufunc is np.add and a.dtype.kind in "biu":  # CUDA has atomics for few integer types
        sums = chosen.view.astype(np.uint64)
        cupy.add.at(sums, indices, values.astype(np.uint64))
        assign(chosen.view, sums)
    elif ufunc in (np.maximum, np.minimum) and a.dtype.kind == "f":
        _extremes_at(ufunc, chosen.view, indices, values)
    else:
        getattr(cupy, ufunc.__name__).at(chosen.view, indices, values)


def _extremes_at(ufunc: np.ufunc, a: Any, indices: tuple[Any, ...], values: Any) -> None:
    """CuPy's atomics round to float32 and drop NaN, so integers in the same order stand for the floats."""
    sign, nan = np.uint64(1 << 63), np.uint64(2**64 - 1 if ufunc is np.maximum else 0)

    def ranked(x: Any) -> Any:
        bits = x.astype(np.float64).view(np.uint64)
        return cupy.where(cupy.isnan(x), nan, cupy.where(bits < sign, bits | sign, ~bits))

    getattr(cupy, ufunc.__name__).at(ranks := ranked(a), indices, ranked(values))
    assign(a, cupy.where(ranks < sign, ~ranks, ranks ^ sign).view(np.float64))


for _ufunc in (np.add, np.maximum, np.minimum, np.bitwise_and, np.bitwise_or, np.bitwise_xor):
    lowers(f"{_ufunc.__name__}.at", raw=True)(partial(_at, _ufunc))


@lowers("subtract.at", raw=True)
def subtract_at(a: Any, key: Any, b: Any) -> None:
    _at(np.add, a, key, apply(np.negative, upload(b, common_dtype(a, operand(b)))))


@lowers("put_along_axis", raw=True)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    if axis is None:
        return put(arr, indices, fitted(upload(values, arr.dtype), indices.shape))
    setitem(arr, key_along_axis(arr.shape, indices, int(axis)), values)


def _cycled(values: Any, count: Any) -> Any:
    return values.ravel()[cupy.arange(count) % values.size]


@lowers("put", raw=True)
def put(a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    index, values = positions(ind, a.size, mode).ravel(), upload(v, a.dtype)
    if index.size and values.size:
        a = a if a.ndim else a[None]
        setitem(a, unravelled(index, a.shape), _cycled(values, index.size))


@lowers("set_flat", raw=True)
def set_flat(a: Any, key: Any, value: Any) -> None:
    put(a, getitem(cupy.arange(a.size), key), value)


@lowers("putmask", raw=True)
def putmask(a: Any, mask: Any, values: Any) -> None:
    mask = upload(mask, bool).reshape(a.shape)
    if is_on_device(values) and not np.can_cast(values.dtype, a.dtype):
        raise TypeError("the values do not fit the array's dtype")
    if (values := upload(values, a.dtype)).size:
        assign(a, _cycled(values, a.size).reshape(a.shape), mask)


@lowers("place", raw=True)
def place(arr: Any, mask: Any, vals: Any) -> None:
    index = cupy.flatnonzero(upload(mask, bool).reshape(arr.shape))
    if index.size and not upload(vals).size:
        raise ValueError("Cannot insert from an empty array!")
    put(arr, index, vals)


@lowers("fill_diagonal", raw=True)
def fill_diagonal(a: Any, val: Any, wrap: Any = False) -> None:
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ValueError("the array has no diagonal")
    step = sum(a.shape[-1] ** power for power in range(a.ndim))
    end = a.size if wrap or a.ndim > 2 else min(a.size, a.shape[1] ** 2)
    put(a, np.arange(0, end, step), val)
