"""Reads and writes by index. CuPy wraps an index that is out of range, and lets any of several writes win."""

import math
import operator
from dataclasses import dataclass
from functools import partial
from typing import Any

import cupy
import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from symtrace.backends.cuda.calls.elementwise import apply, common_dtype, operand
from symtrace.backends.cuda.calls.stores import assign, fitted, stored_form
from symtrace.backends.cuda.calls.table import lowers
from symtrace.backends.cuda.transfers import download, is_on_device, upload
from symtrace.ir.trees import leaves

_ALL = slice(None)
_FAR = 2**62


def _index_array(item: Any) -> Any:
    """A list of plain numbers stays on the host, where checking it waits for nothing."""
    if any(map(is_on_device, leaves(item))):
        array = upload(item)
    else:
        array = np.asarray(item)
        array = array if array.size else array.astype(np.intp)
    if array.dtype.kind not in "biu":
        raise IndexError("arrays used as indices must be of integer or boolean type")
    return array


def positions(index: Any, size: int, mode: str = "raise") -> Any:
    """`index` on the device, with each element in `range(size)`."""
    index = _index_array(index).astype(np.intp, copy=False)
    if index.size and (mode == "raise" or not size) and ((index < -size) | (index >= size)).any():
        raise IndexError(f"an index is out of bounds for an axis with size {size}")
    return upload(index.clip(0, size - 1) if mode == "clip" else index % max(size, 1))


@dataclass
class _Selection:
    """`a[key]` is `view[indices]`, with the axes of the indices moved to `place`."""

    view: Any
    indices: tuple[Any, ...]  # broadcast together, and in range
    place: int
    may_repeat: bool

    def moved(self, array: Any, back: bool = False) -> Any:
        front = range(self.indices[0].ndim)
        ends = list(front), [axis + self.place for axis in front]
        return cupy.moveaxis(array, *(ends[::-1] if back else ends)) if self.place else array

    def spread(self, value: Any) -> Any:
        """`value` in the shape of `view[indices]`."""
        picked, rest = self.indices[0].shape, self.view.shape[len(self.indices) :]
        shape = (*rest[: self.place], *picked, *rest[self.place :])
        return self.moved(fitted(upload(value), shape), back=True)


def _is_basic(item: Any) -> bool:
    is_integer = isinstance(item, (int, np.integer)) and not isinstance(item, bool)
    return is_integer or item is None or item is Ellipsis or isinstance(item, slice)


def basic_key(key: Any) -> Any:
    """With Python ints, and with slices that fit CuPy's 64 bits."""
    if type(key) is tuple:
        return tuple(map(basic_key, key))
    if type(key) is slice:
        bounds = key.start, key.stop, key.step
        return slice(*[n if n is None else max(-_FAR, min(operator.index(n), _FAR)) for n in bounds])
    return operator.index(key) if isinstance(key, np.integer) else key


def _select(a: Any, key: tuple[Any, ...]) -> _Selection:
    items = [item if _is_basic(item) and not np.isscalar(item) else _index_array(item) for item in key]
    counts = [_axes_taken(item) for item in items]
    if sum(counts) > a.ndim or sum(item is Ellipsis for item in items) > 1:
        raise IndexError("too many indices")
    basic: list[Any] = []
    picks: list[tuple[int, int, Any]] = []  # the place in the key, the axis of the view, the index
    axis, may_repeat = 0, False
    for place, (item, count) in enumerate(zip(items, counts, strict=True)):
        count = a.ndim - sum(counts) if item is Ellipsis else count
        if item is None or item is Ellipsis or isinstance(item, slice):
            basic += [_ALL] * count if item is Ellipsis else [item]
        elif item.dtype == bool:
            if any(n and n != wanted for n, wanted in zip(item.shape, a.shape[axis:], strict=False)):
                raise IndexError("boolean index did not match indexed array")
            for index in item.reshape(item.shape or 1).nonzero():
                picks.append((place, len(basic), upload(index)))
                basic.append(_ALL if count else None)
        else:
            picks.append((place, len(basic), item))
            basic.append(_ALL)
            may_repeat |= item.size > 1
        axis += count
    view = a[basic_key(tuple(basic))]
    shape = np.broadcast_shapes(*(index.shape for *_, index in picks))
    indices = []
    for place, axis, index in picks:
        if items[place].dtype != bool:  # NumPy checks no index array if nothing is selected
            unused = index.ndim and not math.prod(shape)
            index = cupy.zeros(shape, np.intp) if unused else positions(index, view.shape[axis])
        indices.append(cupy.broadcast_to(index, shape))
    axes = [axis for _, axis, _ in picks]
    together = len({place for place, *_ in picks}) == picks[-1][0] - picks[0][0] + 1
    view = view.transpose([*axes, *(axis for axis in range(view.ndim) if axis not in axes)])
    return _Selection(view, tuple(indices), axes[0] if together else 0, may_repeat)


def _axes_taken(item: Any) -> int:
    if item is None or item is Ellipsis:
        return 0
    return 1 if isinstance(item, slice) or item.dtype != bool else int(item.ndim)


@lowers("getitem", raw=True)
def getitem(a: Any, key: Any) -> Any:
    a, key = upload(a), key if isinstance(key, tuple) else (key,)
    if all(map(_is_basic, key)):
        return a[basic_key(key)]
    chosen = _select(a, key)
    picked, rest = chosen.indices[0].shape, chosen.view.shape[len(chosen.indices) :]
    if not math.prod(picked + rest):
        return chosen.moved(cupy.empty(picked + rest, a.dtype))
    return chosen.moved(chosen.view[tuple(index.ravel() for index in chosen.indices)].reshape(picked + rest))


@lowers("setitem", raw=True)
def setitem(a: Any, key: Any, value: Any) -> None:
    key, value = key if isinstance(key, tuple) else (key,), stored_form(value, a.dtype)
    if all(map(_is_basic, key)):
        if value.ndim and len(key) == a.ndim and all(map(np.isscalar, key)):
            raise ValueError("setting an array element with a sequence")
        return assign(a[basic_key(key)], value)
    mask = key[0]
    is_mask = len(key) == 1 and is_on_device(mask) and mask.dtype == bool
    if is_mask and not value.ndim and mask.shape == a.shape[: mask.ndim]:  # nothing needs to be counted
        return assign(a, value, mask.reshape(mask.shape + (1,) * (a.ndim - mask.ndim)))
    if is_mask and value.ndim > 1 and mask.ndim == a.ndim:
        raise TypeError("boolean assignment takes an input of rank 0 or 1")
    chosen = _select(a, key)
    values = chosen.spread(value)
    if not values.size:
        return
    indices = tuple(index.ravel() for index in chosen.indices)
    values = values.reshape(indices[0].shape + chosen.view.shape[len(indices) :])
    if chosen.may_repeat and value.ndim:
        values = values[_last_with_the_same_target(indices, chosen.view.shape)]
    chosen.view[indices] = values.copy() if cupy.may_share_memory(a, values) else values


def _last_with_the_same_target(indices: tuple[Any, ...], sizes: tuple[int, ...]) -> Any:
    target = indices[0]
    for index, size in zip(indices[1:], sizes[1:], strict=False):
        target = target * size + index
    order = cupy.argsort(target)  # which is stable
    return order[cupy.searchsorted(target[order], target, "right") - 1]


def _at(ufunc: np.ufunc, a: Any, key: Any, b: Any) -> None:
    key, b = key if isinstance(key, tuple) else (key,), operand(b)
    if all(map(_is_basic, key)):
        view = a[basic_key(key)]
        return assign(view, apply(ufunc, view, b))
    counts_up = ufunc is np.add and a.dtype == bool and type(b) is int and b >= 0
    if not (counts_up or np.can_cast(common_dtype(a, b), a.dtype, "same_kind")):
        raise TypeError(f"it would round to {a.dtype} after each step")
    chosen = _select(a, key)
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
    else:
        getattr(cupy, ufunc.__name__).at(chosen.view, indices, values)


for _ufunc in (np.add, np.maximum, np.minimum, np.bitwise_and, np.bitwise_or, np.bitwise_xor):
    lowers(f"{_ufunc.__name__}.at", raw=True)(partial(_at, _ufunc))


@lowers("subtract.at", raw=True)
def subtract_at(a: Any, key: Any, b: Any) -> None:
    _at(np.add, a, key, apply(np.negative, upload(b, common_dtype(a, operand(b)))))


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


def _along(shape: tuple[int, ...], indices: Any, axis: int) -> tuple[Any, ...]:
    if indices.ndim != len(shape) or indices.dtype.kind not in "iu":
        raise IndexError("the indices must be integers, of the array's rank")
    grid = list(np.ix_(*map(range, shape)))
    grid[normalize_axis_index(axis, len(shape))] = indices
    return tuple(grid)


@lowers("take_along_axis")
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    arr, axis = (arr.ravel(), 0) if axis is None else (arr, axis)
    return getitem(arr, _along(arr.shape, indices, axis))


@lowers("put_along_axis", raw=True)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    if axis is None:
        return put(arr, indices, fitted(upload(values, arr.dtype), indices.shape))
    setitem(arr, _along(arr.shape, indices, int(axis)), values)


def _unravelled(index: Any, shape: tuple[int, ...]) -> tuple[Any, ...]:
    return tuple(index // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape))


def _cycled(values: Any, count: Any) -> Any:
    return values.ravel()[cupy.arange(count) % values.size]


@lowers("put", raw=True)
def put(a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    index, values = positions(ind, a.size, mode).ravel(), upload(v, a.dtype)
    if index.size and values.size:
        a = a if a.ndim else a[None]
        setitem(a, _unravelled(index, a.shape), _cycled(values, index.size))


def _flat_positions(a: Any, key: Any) -> Any:
    return getitem(cupy.arange(a.size), key)


@lowers("get_flat", raw=True)
def get_flat(a: Any, key: Any) -> Any:
    return getitem(upload(a).ravel(), key).copy()


@lowers("set_flat", raw=True)
def set_flat(a: Any, key: Any, value: Any) -> None:
    put(a, _flat_positions(a, key), value)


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
    return _unravelled(indices.astype(np.intp), shape[::step])[::step]
