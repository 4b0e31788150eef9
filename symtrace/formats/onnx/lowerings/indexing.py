"""Reading by index. A key comes down to slices, and then at most one Gather."""

from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from symtrace.formats.onnx import tensors as t
from symtrace.formats.onnx.builder import BOOL, END, INT, NoForm, Size, Tensor, check, gated, op
from symtrace.formats.onnx.lowerings.table import Call, lowers
from symtrace.formats.onnx.tensors import array, cast
from symtrace.ir.op import Raises
from symtrace.primitives.shapes import product


def in_range(index: Any, size: Size, checked: bool = True) -> Any:
    """The index, counted from the start."""
    if isinstance(index, Tensor) and index.value is not None and not index.ndim:
        index = int(index)
    if checked:
        fits = (index >= -size) & (index < size)
        check(t.every(fits) if isinstance(fits, Tensor) else fits, "IndexError: an index is out of bounds")
        index = gated(array(index, INT))
    return t.where(index < 0, index + size, index)


def nonzero(mask: Tensor) -> list[Tensor]:
    found = op("NonZero", mask, dtype=INT, rank=2)
    return [t.gather(found, axis, 0) for axis in range(mask.ndim)]


def _bounds(part: slice) -> list[Any]:
    limited = (max(-END, min(n, END)) if type(n) is int else n for n in (part.start, part.stop, part.step))
    start, stop, step = (None if n is None else t.integers(n)[0] for n in limited)
    return [start, stop, 1 if step is None else step]


def picked_by(part: slice, size: Size) -> Tensor:
    """The positions that a slice takes from an axis."""
    start, stop, step = _bounds(part)
    backwards = step < 0
    low, high = t.where(backwards, -1, 0), t.where(backwards, size - 1, size)

    def end(bound: Any, usual: Any) -> Any:
        if bound is None:
            return usual
        return t.where(bound < 0, t.larger(bound + size, low), t.smaller(bound, high))

    return t.positions(
        end(start, t.where(backwards, high, low)), end(stop, t.where(backwards, low, high)), step
    )


def sliced(a: Tensor, axis: int, part: slice) -> Tensor:
    start, stop, step = _bounds(part)
    if isinstance(step, Tensor) or step < 0:  # here ONNX clamps otherwise than Python
        return t.gather(a, picked_by(part, a.size(axis)), axis)
    if start is None and stop is None and step == 1:
        return a
    return t.part_of(a, axis, 0 if start is None else start, END if stop is None else stop, step)


@dataclass
class Key:
    """A key in parts. The axes are those of the array once the `new` ones have been added."""

    new: list[int] = field(default_factory=list)
    slices: dict[int, slice] = field(default_factory=dict)
    indices: dict[int, Tensor] = field(default_factory=dict)  # in range, and from the start
    place: int = 0  # where the axes of the indices go in the result
    may_repeat: bool = False

    @property
    def rank(self) -> int:
        """That of the indices, broadcast together."""
        return max((index.ndim for index in self.indices.values()), default=0)


def _item(item: Any) -> Any:
    if item is None or item is ... or type(item) is slice:
        return item
    is_empty = isinstance(item, (list, tuple, range)) and not t.has_tensors(item) and not np.size(item)
    made = array(item, INT if is_empty else None)
    return made if made.dtype == BOOL else cast(made, INT)


def _is_mask(item: Any) -> bool:
    return isinstance(item, Tensor) and item.dtype == BOOL


def parse(a: Tensor, key: Any, checked: bool = True) -> Key:
    items = [_item(item) for item in (key if type(key) is tuple else (key,))]
    used = sum(item.ndim if _is_mask(item) else item is not None and item is not ... for item in items)
    items += [] if any(item is ... for item in items) else [...]
    found, axis, places, sizes = Key(), 0, [], {}
    for place, item in enumerate(items):
        if _is_mask(item) and not item.ndim:  # a new axis, of which it takes all or nothing
            places.append(place)
            found.new.append(axis)
            (found.indices[axis],), sizes[axis] = nonzero(t.flat(item)), 1
            axis += 1
            continue
        if isinstance(item, Tensor):
            places.append(place)
            for k, own in enumerate(item.shape if checked and _is_mask(item) else (), axis - len(found.new)):
                check(t.equal(own, a.size(k)) | t.equal(own, 0), "IndexError: a mask does not fit the array")
            found.may_repeat |= bool(item.ndim) and not _is_mask(item)
            for index in nonzero(item) if _is_mask(item) else [item]:
                found.indices[axis], sizes[axis] = index, a.size(axis - len(found.new))
                axis += 1
            continue
        found.new += [axis] * (item is None)
        for _ in range(a.ndim - used if item is ... else 1):
            found.slices[axis] = item if type(item) is slice else slice(None)
            axis += 1
    found.place = min(found.indices) if places and places[-1] - places[0] == len(places) - 1 else 0
    arrays = [index for index in found.indices.values() if index.ndim]
    for axis, index in found.indices.items():  # NumPy checks only the indices that it comes to use
        index = reduce(t.expand_like, arrays, index) if index.ndim and len(arrays) > 1 else index
        found.indices[axis] = array(in_range(index, sizes[axis], checked), INT)
    return found


def flat_places(a: Tensor, key: Key) -> Tensor:
    """For each element of `a[key]`, where it lies in the flattened array."""
    shape, rank = list(a.shape), len(key.slices) + key.rank
    for axis in key.new:
        shape.insert(axis, 1)
    total = t.with_rank(array(0), rank)
    for axis, index in key.indices.items():
        spread = t.placed(index, key.place + key.rank - index.ndim, rank)
        total = total + spread * product(shape[axis + 1 :])
    for place, (axis, part) in enumerate(key.slices.items()):
        steps = picked_by(part, shape[axis]) * product(shape[axis + 1 :])
        total = total + t.placed(steps, place + key.rank * (place >= key.place), rank)
    return total


def read(a: Tensor, key: Any, checked: bool = True) -> Tensor:
    parts = parse(a, key, checked)
    arrays = [axis for axis, index in parts.indices.items() if index.ndim]
    if arrays and len(parts.indices) > 1:
        return t.gather(t.flat(a), flat_places(a, parts), 0)
    a = t.unsqueeze(a, parts.new)
    for axis in reversed(range(a.ndim)) if arrays else range(a.ndim):
        own = axis - (0 if arrays else sum(earlier < axis for earlier in parts.indices))
        a = (
            t.gather(a, parts.indices[axis], own)
            if axis in parts.indices
            else sliced(a, own, parts.slices[axis])
        )
    return a


def may_be_outside(c: Call) -> bool:
    """Where the guards leave that open. The nodes that purity adds repeat a view that has been taken."""
    return c.node.raises is Raises.BY_DATA or c.node.guard is not None


@lowers("getitem")
def getitem(c: Call, a: Any, key: Any) -> Any:
    return read(array(a), key, may_be_outside(c))


def by_mode(index: Any, size: Size, mode: str) -> Any:
    index = array(index, INT)
    if mode != "raise":
        index = t.divided(index, size)[1] if mode == "wrap" else t.larger(t.smaller(index, size - 1), 0)
    return in_range(index, size)


@lowers("take")
def take(c: Call, a: Any, indices: Any, axis: Any = None, *, mode: Any = "raise") -> Any:
    a, axis = t.with_axis(a, axis)
    return t.gather(a, by_mode(indices, a.size(axis), mode) if may_be_outside(c) else indices, axis)


def key_along_axis(a: Tensor, indices: Any, axis: int) -> tuple[Any, ...]:
    return tuple(indices if k == axis else t.placed(t.positions(n), k, a.ndim) for k, n in enumerate(a.shape))


@lowers("nonzero")
def places_of_nonzero(c: Call, a: Any) -> Any:
    if not (mask := array(a, BOOL)).ndim:
        raise NoForm("not for a 0-d array")
    return nonzero(mask)
