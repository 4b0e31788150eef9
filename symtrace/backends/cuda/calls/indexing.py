"""Reads by index."""

import math
from typing import Any

import cupy
import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from symtrace.backends.cuda.calls.keys import basic_key, is_basic, positions, selection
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


@lowers("get_flat", raw=True)
def get_flat(a: Any, key: Any) -> Any:
    return getitem(upload(a).ravel(), key).copy()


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
