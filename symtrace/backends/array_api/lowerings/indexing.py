"""Reading by index. Every key comes down to ascending slices, and at most one `take` of whole rows."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from symtrace.backends.array_api.lowerings.table import INDEX, Call, along, lowers
from symtrace.ir.trees import leaves
from symtrace.libraries import is_foreign


def _check_range(size: int, axis: int, index: Any) -> None:
    outside = index[(index < -size) | (index >= size)]
    if outside.size:
        raise IndexError(f"index {outside[0]} is out of bounds for axis {axis} with size {size}")


def in_range(c: Call, index: Any, size: int, axis: int) -> Any:
    """The index, checked and counted from the start. NumPy's own stays on the host."""
    if type(index) is int and index.bit_length() >= 64:
        np.empty(0)[index]  # raises, with a type that depends on how large it is
    if not is_foreign(index):
        index = np.asarray(index).astype(INDEX)
        _check_range(size, axis, index)
        return np.where(index < 0, index + size, index)
    index = c.adapter.require(c.array(index, INDEX), partial(_check_range, size, axis), (-size - 1, size))
    if not size and 0 not in index.shape:
        raise IndexError(f"an index is out of bounds for axis {axis} with size 0")
    return c.xp.where(index < 0, index + size, index)


def take_along(c: Call, a: Any, index: Any, axis: int) -> Any:
    """`np.take`, for an index from `in_range`."""
    shape = (*a.shape[:axis], *index.shape, *a.shape[axis + 1 :])
    if 0 in shape:
        return c.full(shape, 0, c.adapter.dtype(a))
    if c.adapter.is_lazy and not is_foreign(index):  # Dask then reads only the chunks that it needs
        return c.reshape(a[along(axis, index.ravel())], shape)
    return c.reshape(c.xp.take(a, c.flat(c.array(index)), axis=axis), shape)


def nonzero(c: Call, mask: Any, sized: bool = True) -> tuple[Any, ...]:
    if not is_foreign(mask) or 0 in mask.shape:
        return tuple(np.nonzero(np.zeros(tuple(mask.shape)) if is_foreign(mask) else mask))
    c.adapter.check_has_values(mask)
    return tuple(map(c.adapter.sized, c.xp.nonzero(mask)) if sized else c.xp.nonzero(mask))


@dataclass
class Key:
    """A key in parts. `basic` keeps every axis but those with an integer; index arrays apply after it."""

    basic: tuple[Any, ...]
    flipped: tuple[int, ...]  # the axes, after `basic`, that a descending slice was on
    shape: tuple[int, ...]  # after `basic`, with the new axes added
    arrays: dict[int, Any]  # by their axis in `shape`
    place: int  # where the axes of the index arrays go in the result

    @property
    def picked(self) -> tuple[int, ...]:
        return np.broadcast_shapes(*(tuple(index.shape) for index in self.arrays.values()))

    @property
    def rest(self) -> tuple[int, ...]:
        return tuple(size for axis, size in enumerate(self.shape) if axis not in self.arrays)

    @property
    def result(self) -> tuple[int, ...]:
        return (*self.rest[: self.place], *self.picked, *self.rest[self.place :])

    def as_rows(self, c: Call, part: Any) -> tuple[Any, Any]:
        """`part` with one row for each position on the indexed axes, and the row of each element picked."""
        count, row = 1, c.array(0) if any(map(is_foreign, self.arrays.values())) else np.int64(0)
        for axis, index in self.arrays.items():
            count *= self.shape[axis]
            row = row * self.shape[axis] + (c.array(index) if is_foreign(row) else index)
        moved = c.xp.moveaxis(part, tuple(self.arrays), tuple(range(len(self.arrays))))
        return c.reshape(moved, (count, *self.rest)), row


def _item(c: Call, item: Any) -> Any:
    if item is None or item is Ellipsis or type(item) in (slice, int) or is_foreign(item):
        return item
    if isinstance(item, np.integer):
        return int(item)
    if isinstance(item, (list, tuple)) and any(map(is_foreign, leaves(item))):
        return c.array(item)
    array = np.asarray(item)
    return array if array.size or isinstance(item, np.ndarray) else array.astype(INDEX)


def is_mask(c: Call, item: Any) -> bool:
    return hasattr(item, "dtype") and c.adapter.dtype(item).kind == "b"


def parse(c: Call, shape: tuple[int, ...], key: Any) -> Key:
    items = [_item(c, item) for item in (key if type(key) is tuple else (key,))]
    used = sum(item.ndim if is_mask(c, item) else item is not None and item is not ... for item in items)
    items += [] if any(item is ... for item in items) else [...]
    is_advanced = any(hasattr(item, "dtype") for item in items)
    basic: list[Any] = []
    arrays: dict[int, tuple[Any, int | None]] = {}  # each with the axis to check it against, if any
    flipped, sizes, places = [], [], []
    for place, item in enumerate(items):
        if item is None:
            sizes.append(1)
        elif item is ... or type(item) is slice:
            for part in [slice(None)] * (len(shape) - used) if item is ... else [item]:
                bounds = (
                    c.adapter.read(n) if is_foreign(n) else n for n in (part.start, part.stop, part.step)
                )
                steps = range(shape[len(basic)])[slice(*bounds)]
                if steps.step < 0 and len(steps) > 1:
                    flipped.append(sum(type(earlier) is slice for earlier in basic))
                    steps = steps[::-1]
                basic.append(slice(steps[0], steps[-1] + 1, abs(steps.step)) if steps else slice(0, 0))
                sizes.append(len(steps))
        elif not is_advanced:
            basic.append(int(in_range(c, item, shape[len(basic)], len(basic))))
        elif is_mask(c, item) and not item.ndim:
            places.append(place)
            arrays[len(sizes)] = np.zeros(int(c.adapter.read(item)), INDEX), None
            sizes.append(1)
        else:
            places.append(place)
            pairs = zip(item.shape if is_mask(c, item) else (), shape[len(basic) :], strict=False)
            if any(own not in (0, size) for own, size in pairs):
                raise IndexError(
                    f"boolean index of shape {tuple(item.shape)} did not match the indexed array"
                )
            for index in nonzero(c, item) if is_mask(c, item) else [item]:
                arrays[len(sizes)] = index, None if is_mask(c, item) else len(basic)
                sizes.append(shape[len(basic)])
                basic.append(slice(None))
    together = bool(places) and places[-1] - places[0] == len(places) - 1
    found = Key(tuple(basic), tuple(flipped), tuple(sizes), {}, min(arrays) if together else 0)
    try:
        picked = np.broadcast_shapes(*(getattr(index, "shape", ()) for index, _ in arrays.values()))
    except ValueError:
        raise IndexError("shape mismatch: indexing arrays could not be broadcast together") from None
    for axis, (index, own_axis) in arrays.items():
        is_unused = 0 in picked and hasattr(index, "ndim") and index.ndim > 0  # so NumPy does not check it
        found.arrays[axis] = (
            index
            if own_axis is None or is_unused or c.is_in_range
            else in_range(c, index, sizes[axis], own_axis)
        )
    return found


def basic_part(c: Call, a: Any, key: Key) -> Any:
    part = a[key.basic] if key.basic else a
    return c.reshape(c.xp.flip(part, axis=key.flipped) if key.flipped else part, key.shape)


@lowers("getitem")
def getitem(c: Call, a: Any, key: Any) -> Any:
    a = c.array(a)
    if c.adapter.is_lazy and is_foreign(key) and is_mask(c, key) and key.ndim and 0 not in a.shape:
        return c.reshape(a, (math.prod(key.shape), *a.shape[key.ndim :]))[c.flat(key)]  # of unknown length
    parts = parse(c, tuple(a.shape), key)
    part = basic_part(c, a, parts)
    if not parts.arrays:  # NumPy copies a single element out
        return part if part.ndim or any(item is ... for item in leaves(key)) else c.adapter.copy(part)
    if len(parts.arrays) == 1:
        ((axis, index),) = parts.arrays.items()
        return take_along(c, part, index, axis)
    picked = tuple(range(len(parts.picked)))
    taken = take_along(c, *parts.as_rows(c, part), 0)
    return (
        c.xp.moveaxis(taken, picked, tuple(axis + parts.place for axis in picked)) if parts.place else taken
    )


@lowers("get_flat")
def get_flat(c: Call, a: Any, key: Any) -> Any:
    return c.adapter.copy(getitem(c, c.flat(c.array(a)), key))


def by_mode(c: Call, index: Any, size: int, mode: str) -> Any:
    if mode == "raise" or not size:
        return index if not is_mask(c, index) else c.array(index, INDEX)
    index = c.array(index, INDEX)
    return index % size if mode == "wrap" else c.xp.clip(index, 0, size - 1)


@lowers("take")
def take(c: Call, a: Any, indices: Any, axis: Any = None, *, mode: Any = "raise") -> Any:
    a, axis = c.with_axis(a, axis)
    if c.is_in_range:
        return take_along(c, a, indices, axis)
    index = by_mode(c, _item(c, indices), a.shape[axis], mode)
    if 0 in a.shape[:axis]:  # NumPy never looks at the indices
        return c.full((*a.shape[:axis], *c.array(index).shape, *a.shape[axis + 1 :]), 0, c.adapter.dtype(a))
    return take_along(c, a, in_range(c, index, a.shape[axis], axis), axis)


def key_along_axis(shape: tuple[int, ...], indices: Any, axis: int) -> tuple[Any, ...]:
    grid = np.indices(shape, sparse=True)
    return tuple(indices if place == axis else grid[place] for place in range(len(shape)))
