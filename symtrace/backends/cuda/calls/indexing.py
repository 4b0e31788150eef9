"""Reads by index."""

import math
from typing import Any

import cupy
import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from symtrace.backends.cuda.calls.keys import (
    basic_key,
    is_basic,
    key_along_axis,
    positions,
    selection,
    unravelled,
)
from symtrace.backends.cuda.calls.stores import assign
from symtrace.backends.cuda.calls.table import lowers
from symtrace.backends.cuda.transfers import download, upload


@lowers("getitem", raw=True)
def getitem(a: Any, key: Any) -> Any:
    a, key = upload(a), key if isinstance(key, tuple) else (key,)
    if all(map(is_basic, key)):
        return a[basic_key(key)]
    chosen = selection(a, key)
    picked, rest = chosen.indices[0].shape, chosen.view.shape[len(chosen.indices) :]
    if not math.prod(picked + rest):
        return chosen.moved(cupy.empty(picked + rest, a.dtype))
    return chosen.moved(chosen.view[tuple(index.ravel() for index in chosen.indices)].reshape(picked + rest))


@lowers("take", raw=True)
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Any:
    a = upload(a)
    a, axis = (a.ravel(), 0) if axis is None or not a.ndim else (a, normalize_axis_index(int(axis), a.ndim))
    index = positions(indices, a.shape[axis], mode)
    shape = (*a.shape[:axis], *index.shape, *a.shape[axis + 1 :])
    result = a.take(index, axis) if math.prod(shape) else cupy.empty(shape, a.dtype)
    if out is not None and (out.shape != shape or not np.can_cast(out.dtype, a.dtype)):
        raise ValueError("the result does not fit out=")
    if out is not None:
        assign(out, result)
    return result if out is None else out


@lowers("take_along_axis")
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    arr, axis = (arr.ravel(), 0) if axis is None else (arr, axis)
    return getitem(arr, key_along_axis(arr.shape, indices, axis))


@lowers("get_flat", raw=True)
def get_flat(a: Any, key: Any) -> Any:
    return getitem(upload(a).ravel(), key).copy()


@lowers("choose")
def choose(a: Any, choices: Any, mode: Any = "raise") -> Any:
    a, *choices = cupy.broadcast_arrays(a, *choices)
    if mode == "raise" and (a < 0).any():
        raise ValueError("invalid entry in choice array")
    index = positions(a, len(choices), mode)
    return take_along_axis(cupy.stack(choices), index[None], 0)[0]


@lowers("compress")
def compress(condition: Any, a: Any, axis: Any = None) -> Any:
    if condition.ndim != 1:
        raise ValueError("condition must be a 1-d array")
    return take(a, cupy.flatnonzero(condition), axis)


@lowers("extract")
def extract(condition: Any, arr: Any) -> Any:
    return compress(condition.ravel(), arr)


@lowers("delete")
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    """The result's size depends on `obj`, so that is needed on the host."""
    size = arr.size if axis is None else arr.shape[axis]
    return take(arr, np.delete(np.arange(size), download(obj)), axis)


@lowers("insert", raw=True)
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    """NumPy arranges the places of the elements, which are then gathered."""
    arr = upload(arr)
    values = upload(values, arr.dtype)
    old, new = np.arange(arr.size).reshape(arr.shape), arr.size + np.arange(values.size).reshape(values.shape)
    return take(cupy.concatenate([arr.ravel(), values.ravel()]), np.insert(old, *download((obj, new, axis))))


@lowers("repeat")
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    a, axis = (a.ravel(), 0) if axis is None or not a.ndim else (a, axis)
    counts = download(repeats)  # they give the result's size
    if np.ndim(counts) or not a.size:
        return take(a, np.repeat(np.arange(a.shape[axis]), counts), axis)
    return cupy.repeat(a, int(counts), axis)


@lowers("unravel_index")
def unravel_index(indices: Any, shape: Any, order: Any = "C") -> Any:
    shape, step = tuple(np.atleast_1d(shape).tolist()), -1 if order == "F" else 1
    if indices.dtype.kind not in "biu" or ((indices < 0) | (indices >= math.prod(shape))).any():
        raise ValueError("an index is out of bounds")
    return unravelled(indices.astype(np.intp), shape[::step])[::step]
