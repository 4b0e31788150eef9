"""Reads and writes by arrays of positions: advanced indexing, `put` and its relatives, and `ufunc.at`.

Each comes down to basic indexing, which every backend has, and one `take` or `scatter`.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from symtrace.core.arrays import Array
from symtrace.core.builder import BOOL, INDEX, SCATTER, Builder
from symtrace.core.decompositions import decomposes
from symtrace.core.operands import NoRule, spec_of
from symtrace.core.proofs import common_shape
from symtrace.core.shapes import Shape, all_equal, larger, one_axis, product, smaller
from symtrace.core.table import OPS, define
from symtrace.core.writes import first_argument
from symtrace.numpy_ops.indexing import SETITEM, is_basic
from symtrace.numpy_ops.repeating import resized
from symtrace.symbolic.checking import known, within
from symtrace.symbolic.scalars import Sym, is_number, number_type, select

for _function in (np.put, np.put_along_axis, np.putmask, np.place, np.fill_diagonal):
    define(_function.__name__, _function, lambda *_args, **_kwargs: None, writes=first_argument)


@dataclass
class _Selection:
    """`a[key]` is `a[basic]`, indexed on some axes. The axes of those indices go to `place`."""

    basic: tuple[Any, ...]
    part: Array
    indices: dict[int, Array]
    unchecked: dict[int, int]  # the axes whose indices are not from a mask, with their numbers in `a`
    place: int

    def leading(self, b: Builder) -> tuple[Array, list[Array]]:
        """The part with the indexed axes first, and the indices in one shape, in range and from the start."""
        shape, indices = common_shape(*(index.shape for index in self.indices.values())), []
        for axis, index in self.indices.items():
            if index.ndim:  # NumPy checks such an index only if it comes to use it.
                index = _spread(b, index, shape, IndexError)
            index = (
                b.in_range(index, self.part.shape[axis], self.unchecked[axis])
                if axis in self.unchecked
                else index
            )
            indices.append(index.broadcast_to(shape))
        return self.part.transpose(self.order), indices

    @property
    def order(self) -> list[int]:
        return [*self.indices, *(axis for axis in range(self.part.ndim) if axis not in self.indices)]


def _item(b: Builder, item: Any) -> Any:
    if is_basic((b.operand(item),)):
        return item
    is_empty = isinstance(item, (list, tuple, range)) and not b.has_operands(item) and not np.size(item)
    index = b.array(item, INDEX if is_empty or are_positions(item) else None)
    if index.dtype.kind not in "biu":
        raise NoRule
    return index if index.dtype == BOOL else index.astype(INDEX)


def are_positions(item: Any) -> bool:
    """Whether it is a list with Python's ints, which need no proof that they fit 64 bits to be indices."""
    if not isinstance(item, list) or not any(number_type(part) is int for part in item):
        return False
    return all(
        number_type(part) is int or (isinstance(part, Array) and part.dtype.kind == "i") for part in item
    )


def _is_mask(item: Any) -> bool:
    return isinstance(item, Array) and item.dtype == BOOL


def _select(b: Builder, a: Array, key: Any) -> _Selection:
    items = [_item(b, item) for item in (key if isinstance(key, tuple) else (key,))]
    used = sum(item.ndim if _is_mask(item) else item is not None and item is not ... for item in items)
    if used > a.ndim:
        raise NoRule
    items += [] if any(item is ... for item in items) else [...]
    basic: list[Any] = []
    indices: dict[int, Array] = {}
    unchecked, places = {}, {}
    for place, item in enumerate(items):
        axis = sum(part is None or type(part) is slice for part in basic)
        own = sum(part is not None for part in basic)
        if not (item is None or item is ... or type(item) is slice):
            places[place] = axis
        if _is_mask(item):
            for size, wanted in zip(item.shape, a.shape[own:], strict=False):
                fits = (size == wanted) | (size == 0)
                item = b.check(item, fits, IndexError, "boolean index did not match indexed array")
            indices |= dict(enumerate(b.nonzero(item.with_rank(1)), axis))
            basic += [slice(None)] * item.ndim or [None]
        elif isinstance(item, Array):
            indices[axis] = item
            unchecked[axis] = own
            basic.append(slice(None))
        else:
            basic += [slice(None)] * (a.ndim - used) if item is ... else [item]
    if not indices:
        basic, indices, places = [None, *basic], {0: b.full((), 0, INDEX)}, {0: 0}
    # Indices that stand side by side put their axes in that place; others put them first.
    place = places[min(places)] if max(places) - min(places) == len(places) - 1 else 0
    return _Selection(tuple(basic), b.index(a, tuple(basic)), indices, unchecked, place)


def _spread(b: Builder, x: Array, shape: Shape, error: type[Exception] = ValueError) -> Array:
    """Broadcast, after dropping leading axes of one."""
    padded = (*[1] * (x.ndim - len(shape)), *shape)
    for size, wanted in zip(x.shape[::-1], padded[::-1], strict=False):
        x = b.check(x, (size == wanted) | (size == 1), error, "shape mismatch: could not broadcast")
    return x.reshape(*x.shape[max(x.ndim - len(shape), 0) :]).broadcast_to(shape)


def _moved(x: Array, count: int, source: int, destination: int) -> Array:
    """With a run of `count` axes in another place."""
    others = [axis for axis in range(x.ndim) if not source <= axis < source + count]
    return x.transpose([*others[:destination], *range(source, source + count), *others[destination:]])


@decomposes("getitem")
def _getitem(b: Builder, a: Array, key: Any) -> Array:
    if is_basic(b.operands(key), scalars=not b.is_pure):  # Where writes remain, so must views.
        raise NoRule
    return picked(b, a, key)


@decomposes("get_flat")
def _get_flat(b: Builder, a: Array, key: Any) -> Array:
    return picked(b, a.flat(), key)


def picked(b: Builder, a: Array, key: Any) -> Array:
    chosen = _select(b, a, key)
    if len(chosen.indices) == 1:
        ((axis, index),) = chosen.indices.items()
        return _moved(
            b.take(chosen.part, index, axis, bool(chosen.unchecked)), index.ndim, axis, chosen.place
        )
    rows, row = b.as_rows(*chosen.leading(b))
    return _moved(rows.take(row), row.ndim, 0, chosen.place)


def _by_mode(b: Builder, index: Array, size: Any, mode: Any) -> Array:
    if mode not in ("raise", "wrap", "clip"):
        raise NoRule
    index = index.astype(INDEX)
    if mode == "clip":
        index = b.map(np.maximum, b.map(np.minimum, index, size - 1), 0)
    return b.in_range(index % larger(size, 1) if mode == "wrap" else index, size, 0)


@decomposes(np.take)
def _take(b: Builder, a: Array, indices: Any, axis: Any = None, *, mode: Any = "raise") -> Array:
    a, axis = a.with_axis(axis)
    return a.take(_by_mode(b, b.array(indices, INDEX), a.shape[axis], mode), axis)


def _stored(b: Builder, value: Any, dtype: np.dtype[Any], is_one_element: bool = False) -> Array:
    """A Python number must fit an integer dtype, and so must a NumPy scalar that goes to one element."""
    is_checked = is_number(value) or (
        is_one_element and isinstance(value, (Array, np.generic)) and not value.ndim
    )
    if dtype.kind == "b" and number_type(value) is int:  # It need not fit in 64 bits.
        return b.array(value != 0, dtype)
    if dtype.kind not in "iu" or not is_checked:
        return b.array(value, dtype)
    return b.write(SETITEM, b.full((1,), 0, dtype), (0,), value).at(0, 0)


def _operand(b: Builder, value: Any, a: Array, ufunc: np.ufunc) -> Array:
    """`ufunc.at` takes a Python number in 64 bits. The dtype of `a` is quicker, where it will do."""
    if number_type(value) is not int or a.dtype.kind not in "iu":
        return b.array(value, None if a.dtype == np.float16 else b.result_type(a, value))
    dtype = np.promote_types(a.dtype, INDEX if isinstance(value, Sym) else spec_of(value).dtype)
    limits = np.iinfo(a.dtype)
    wraps_alike = ufunc in (np.add, np.subtract, np.multiply) or within(value, limits.min, limits.max)
    return b.array(value, dtype).astype(a.dtype if wraps_alike and dtype.kind in "iu" else dtype)


def _scatter(
    b: Builder, a: Array, indices: list[Array], values: Array, ufunc: Any = None, may_repeat: bool = True
) -> Array:
    if not b.is_pure:
        return b.write(SCATTER, a, tuple(indices), values, ufunc, may_repeat)
    rows, row = b.as_rows(a, indices)
    return b.write(SCATTER, rows, (row,), values, ufunc, may_repeat).reshape(*a.shape)


def _update(b: Builder, a: Array, key: Any, value: Any, ufunc: Any = None) -> Array:
    chosen = _select(b, a, key)
    view, indices = chosen.leading(b)
    shape, rest = indices[0].shape, view.shape[len(indices) :]
    values = _operand(b, value, a, ufunc) if ufunc else _stored(b, value, a.dtype, not shape)
    if not shape and values.ndim > len(rest):
        raise NoRule  # Whether that is an error depends on the value's type, and on NumPy's version.
    values = _spread(b, values, (*rest[: chosen.place], *shape, *rest[chosen.place :]))
    values = _moved(values, len(shape), chosen.place, 0).reshape(product(shape), *rest)
    may_repeat = any(chosen.indices[axis].ndim for axis in chosen.unchecked)
    changed = _scatter(b, view, [index.flat() for index in indices], values, ufunc, may_repeat)
    if not b.is_pure:
        return a
    changed = changed.transpose(np.argsort(chosen.order).tolist())
    return changed if chosen.part is a else b.write(SETITEM, a, chosen.basic, changed)


@decomposes("setitem")
def _setitem(b: Builder, a: Array, key: Any, value: Any) -> Array:
    if is_basic(b.operands(key)):
        raise NoRule
    if _is_mask(key) and known(all_equal(key.shape, a.shape[: key.ndim])):
        value = _stored(b, value, a.dtype)
        if value.ndim <= a.ndim - key.ndim:  # Every element picked gets the same, so nothing is counted.
            value = _spread(b, value, a.shape[key.ndim :])
            return b.write(OPS["copyto"], a, value, where=key.placed(0, a.ndim))
        is_allowed = value.ndim == 1 or key.ndim < a.ndim
        value = b.check(value, is_allowed, TypeError, "boolean assignment takes an input of rank 0 or 1")
    return _update(b, a, key, value)


@decomposes("ufunc.at")
def _at(b: Builder, a: Array, indices: Any, /, *operands: Any) -> Array:
    if len(operands) != b.ufunc.nin - 1:
        raise NoRule
    return _update(b, a, indices, operands[0] if operands else False, b.ufunc)


@decomposes(np.put_along_axis)
def _put_along_axis(b: Builder, arr: Array, indices: Array, values: Any, axis: Any) -> Array:
    if axis is None or indices.ndim != arr.ndim or indices.dtype == BOOL:
        raise NoRule
    return _update(b, arr, arr.key_along(indices, one_axis(axis, arr.ndim)), values)


@decomposes(np.put)
def _put(b: Builder, a: Array, ind: Any, v: Any, mode: Any = "raise") -> Array:
    """The values repeat as needed. With none, nothing is written."""
    places, values = b.array(ind, INDEX).flat(), _stored(b, v, a.dtype)
    places = b.check(places, (a.size > 0) | (places.size == 0), IndexError, "cannot put into an empty array")
    places = _by_mode(b, places.slice(0, 0, select(values.size > 0, places.size, 0)), a.size, mode)
    target = a.with_rank(1)
    changed = _scatter(b, target, places.unravelled(target.shape), resized(b, values, places.size))
    return changed.reshape(*a.shape) if b.is_pure else a


@decomposes("set_flat")
def _set_flat(b: Builder, a: Array, key: Any, value: Any) -> Array:
    places, spec = picked(b, b.iota(a.size), key), spec_of(value)
    if not places.ndim and spec.ndim:
        raise NoRule
    if not places.ndim and a.dtype.kind in ("iu" if is_number(value) else "i"):  # It has an error of its own.
        low, high = int(np.iinfo(a.dtype).min), int(np.iinfo(a.dtype).max)
        fits = (
            ((value > low - 1.0) | (value == low)) & (value < high + 1.0)
            if spec.dtype.kind == "f"
            else (value >= low) & (value <= high)
        )
        places = b.check(places, fits, ValueError, "Error setting single item of array.")
    return _put(b, a, places, value)


def _as_mask(b: Builder, mask: Array, a: Array) -> Array:
    problem = "mask and data must be the same size"
    return b.check(mask.astype(BOOL), mask.size == a.size, ValueError, problem).reshape(*a.shape)


@decomposes(np.putmask)
def _putmask(b: Builder, a: Array, mask: Array, values: Any, /) -> Array:
    if isinstance(values, Array) and not np.can_cast(values.dtype, a.dtype):
        raise NoRule
    values = _stored(b, values, a.dtype)
    return b.write(
        OPS["copyto"], a, resized(b, values, a.shape), where=_as_mask(b, mask, a) & (values.size > 0)
    )


@decomposes(np.place)
def _place(b: Builder, arr: Array, mask: Array, vals: Any) -> Array:
    (places,), values = b.nonzero(_as_mask(b, mask, arr).flat()), _stored(b, vals, arr.dtype)
    fits = (values.size > 0) | (places.size == 0)
    return _put(b, arr, b.check(places, fits, ValueError, "Cannot insert from an empty array!"), values)


@decomposes(np.fill_diagonal)
def _fill_diagonal(b: Builder, a: Array, val: Any, wrap: Any = False) -> Array:
    if a.ndim < 2:
        raise NoRule
    if b.is_pure and a.ndim == 2 and not wrap and not (value := _stored(b, val, a.dtype)).ndim:
        return b.where(b.iota(a.shape[0]).expand(1) == b.iota(a.shape[1]), value, a)
    step = sum(product(a.shape[-1:] * power) for power in range(a.ndim))
    places = b.iota(-(-a.size // step) if wrap or a.ndim > 2 else smaller(*a.shape)) * step
    is_cube = a.ndim == 2 or all_equal(a.shape[1:], a.shape[:-1])
    return _put(b, a, b.check(places, is_cube, ValueError, "All dimensions must be of equal length"), val)


@decomposes(np.delete)
def _delete(b: Builder, arr: Array, obj: Any, axis: Any = None) -> Array:
    arr, axis = arr.with_axis(axis)
    if _is_mask(obj := _item(b, obj)):
        obj = b.check_shape(obj, (arr.shape[axis],), "the mask does not fit the axis")
    kept = _update(b, b.full((arr.shape[axis],), True, BOOL), (obj,), False)
    return arr.take(b.nonzero(kept)[0], axis)


@decomposes(np.bincount)
def _bincount(b: Builder, x: Array, /, weights: Array | None = None, minlength: Any = 0) -> Array:
    bounds = b.concatenate([x.astype(INDEX), b.array([minlength], INDEX)], 0)
    bounds = b.check(bounds, bounds >= 0, ValueError, "'list' argument must have no negative elements")
    x, least = bounds.slice(0, 0, x.size), bounds.slice(0, x.size, 1)
    totals = b.full((b.item(b.concatenate([x + 1, least], 0).max()),), 0, b.dtype)
    weights = b.full(x.shape, 1, b.dtype) if weights is None else weights.astype(b.dtype)
    weights = b.check_shape(weights, x.shape, "the weights and list don't have the same length")
    return _scatter(b, totals, [x], weights, np.add)
