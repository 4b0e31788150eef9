"""A subscript as a view and index arrays that are in range. CuPy would wrap an index that is not."""

import math
import operator
from dataclasses import dataclass
from typing import Any

import cupy
import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from symtrace.backends.cuda.calls.stores import fitted
from symtrace.backends.cuda.transfers import is_on_device, upload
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
class Selection:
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


def is_basic(item: Any) -> bool:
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


def selection(a: Any, key: tuple[Any, ...]) -> Selection:
    items = [item if is_basic(item) and not np.isscalar(item) else _index_array(item) for item in key]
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
    return Selection(view, tuple(indices), axes[0] if together else 0, may_repeat)


def _axes_taken(item: Any) -> int:
    if item is None or item is Ellipsis:
        return 0
    return 1 if isinstance(item, slice) or item.dtype != bool else int(item.ndim)


def key_along_axis(shape: tuple[int, ...], indices: Any, axis: int) -> tuple[Any, ...]:
    if indices.ndim != len(shape) or indices.dtype.kind not in "iu":
        raise IndexError("the indices must be integers, of the array's rank")
    grid = list(np.ix_(*map(range, shape)))
    grid[normalize_axis_index(axis, len(shape))] = indices
    return tuple(grid)


def unravelled(index: Any, shape: tuple[int, ...]) -> tuple[Any, ...]:
    return tuple(index // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape))
