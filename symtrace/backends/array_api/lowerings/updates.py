"""The ops that write, as their pure twins: each returns the new contents of its first argument."""

import math
from functools import cache, partial
from typing import Any

import numpy as np

from symtrace.backends.array_api.adapters.standard import NOT_NEGATIVE
from symtrace.backends.array_api.lowerings.counting import sort
from symtrace.backends.array_api.lowerings.indexing import (
    Key,
    basic_part,
    by_mode,
    is_mask,
    key_along_axis,
    parse,
    take_along,
)
from symtrace.backends.array_api.lowerings.shapes import resize
from symtrace.backends.array_api.lowerings.table import INDEX, Call, Lowering, axes_of, lowers
from symtrace.backends.array_api.lowerings.ufuncs import apply
from symtrace.libraries import dtype_of, is_foreign


def spread(c: Call, value: Any, shape: Any, dtype: Any) -> Any:
    """The value as an assignment takes it: cast, and broadcast after dropping leading axes of one."""
    if np.isscalar(value):
        stored = np.empty(1, dtype)
        stored[0] = value  # raises for a number that does not fit
        value = stored[0]
    value, shape = c.array(value, dtype), tuple(shape)
    extra = max(value.ndim - len(shape), 0)
    own = tuple(value.shape[extra:])
    if set(value.shape[:extra]) - {1} or any(
        n not in (1, m) for n, m in zip(own[::-1], shape[::-1], strict=False)
    ):
        raise ValueError(
            f"could not broadcast input array from shape {tuple(value.shape)} into shape {shape}"
        )
    return c.reshape(value, own) if own == shape else c.xp.broadcast_to(c.reshape(value, own), shape)


def _check_fit(dtype: np.dtype[Any], numbers: Any) -> None:
    for number in np.ravel(numbers):
        np.empty(1, dtype)[0] = number


def _fitting(c: Call, value: Any, dtype: np.dtype[Any]) -> Any:
    """Among signed integers, NumPy raises for a scalar that does not fit, though it would cast an array."""
    if not (c.ends_in_scalar and dtype.kind == "i" and is_foreign(value)):
        return value
    own = c.adapter.dtype(value)
    if own.kind == "c" or np.can_cast(own, dtype):
        return value
    return c.adapter.require(value, partial(_check_fit, dtype), (np.iinfo(dtype).min, np.iinfo(dtype).max))


def overwritten(c: Call, old: Any, value: Any, where: Any = True) -> Any:
    """What `old` holds once `value` is copied into it. Unless `value` is new, the result must be copied."""
    new = spread(c, value, old.shape, c.adapter.dtype(old))
    return new if where is True else c.xp.where(c.array(where, bool), new, c.array(old))


def stored(c: Call, out: Any, result: Any, where: Any) -> Any:
    """What `out=` holds after the call."""
    new = overwritten(c, out, result, where)
    return new if tuple(result.shape) == tuple(out.shape) else c.adapter.copy(new)


def _with_basic_part(c: Call, a: Any, key: Key, part: Any) -> Any:
    pairs = zip(a.shape, key.basic, strict=True)
    part = c.reshape(part, [len(range(size)[item]) for size, item in pairs if type(item) is slice])
    part = c.xp.flip(part, axis=key.flipped) if key.flipped else part
    is_whole = tuple(part.shape) == tuple(a.shape)
    return c.adapter.copy(part) if is_whole else c.adapter.assigned(a, key.basic, part)


def _put_rows(c: Call, rows: Any, index: Any, values: Any) -> Any:
    """`rows[index] = values`, where the last of equal indices wins. A scatter would leave that open."""
    xp, wanted = c.xp, c.positions(rows.shape[0])
    order = xp.argsort(index, stable=True)
    ascending = take_along(c, index, order, 0)
    last = c.array(xp.searchsorted(ascending, wanted, side="right"), INDEX) - 1
    last = xp.where(last < 0, c.like(0, last), last)
    is_hit = c.reshape(take_along(c, ascending, last, 0) == wanted, (rows.shape[0], *[1] * (rows.ndim - 1)))
    return xp.where(is_hit, take_along(c, values, take_along(c, order, last, 0), 0), rows)


def _by_rows(c: Call, a: Any, key: Key, values: Any, update: Any) -> Any:
    """`update` takes the rows, a vector of row numbers, and a row of `values` for each."""
    if 0 in key.result:
        return c.adapter.copy(a)
    rows, index = key.as_rows(c, basic_part(c, a, key))
    front, picked = tuple(range(len(key.arrays))), tuple(range(len(key.picked)))
    values = c.xp.moveaxis(values, tuple(axis + key.place for axis in picked), picked) if picked else values
    rows = update(rows, c.flat(c.array(index)), c.reshape(values, (math.prod(key.picked), *key.rest)))
    part = c.reshape(rows, (*(key.shape[axis] for axis in key.arrays), *key.rest))
    return _with_basic_part(c, a, key, c.xp.moveaxis(part, front, tuple(key.arrays)))


@lowers("setitem")
def setitem(c: Call, a: Any, key: Any, value: Any) -> Any:
    a, dtype = c.array(a), c.adapter.dtype(a)
    rank = getattr(value, "ndim", None if isinstance(value, (list, tuple, range)) else 0)
    if is_mask(c, key) and rank is not None and rank <= a.ndim - key.ndim and 0 not in key.shape:
        # Every element picked gets the same, so there is no need to count them.
        mask = c.reshape(c.array(key), (*key.shape, *[1] * (a.ndim - key.ndim)))
        return c.xp.where(mask, spread(c, value, a.shape[key.ndim :], dtype), a)
    parts = parse(c, tuple(a.shape), key)
    is_basic = not any(getattr(index, "ndim", 0) for index in parts.arrays.values())
    if is_basic and rank is None and c.array(value).ndim > len(parts.result):
        raise ValueError("setting an array element with a sequence")
    values = spread(c, _fitting(c, value, dtype) if is_basic else value, parts.result, dtype)
    if not parts.arrays:
        return _with_basic_part(c, a, parts, values)
    return _by_rows(c, a, parts, values, lambda *arguments: _put_rows(c, *arguments))


@lowers("fill")
def fill(c: Call, a: Any, value: Any) -> Any:
    return c.adapter.copy(overwritten(c, a, _fitting(c, value, c.adapter.dtype(a))))


@lowers("copyto")
def copyto(c: Call, dst: Any, src: Any, casting: Any = None, where: Any = True) -> Any:
    return c.adapter.copy(overwritten(c, dst, src, where))


@lowers("put")
def put(c: Call, a: Any, ind: Any, v: Any, mode: Any = "raise") -> Any:
    flat, index, values = c.flat(c.array(a)), c.flat(c.array(ind, INDEX)), c.flat(c.operand(v))
    if index.shape[0] and not flat.shape[0]:
        raise IndexError("cannot replace elements of an empty array")
    if not values.shape[0]:
        return c.adapter.copy(c.array(a))
    index = by_mode(c, index, flat.shape[0], mode)
    return c.reshape(setitem(c, flat, index, resize(c, values, index.shape)), a.shape)


@lowers("set_flat")
def set_flat(c: Call, a: Any, key: Any, value: Any) -> Any:
    key = key if not hasattr(key, "dtype") else c.adapter.read(key)
    places = np.arange(math.prod(a.shape))[key]
    if not places.ndim and isinstance(value, (int, float, complex, list, tuple)):
        one = [0] if isinstance(value, (list, tuple)) else value
        np.empty(1, dtype_of(a)).flat[0] = one  # for a single item, NumPy raises errors of its own
    return put(c, a, places, value)


@lowers("put_along_axis", accepts=lambda axis, **_: axis is not None)
def put_along_axis(c: Call, arr: Any, indices: Any, values: Any, axis: Any) -> Any:
    return setitem(c, arr, key_along_axis(tuple(arr.shape), indices, *axes_of(axis, arr.ndim)), values)


@lowers("putmask")
def putmask(c: Call, a: Any, mask: Any, values: Any) -> Any:
    if 0 in c.array(values).shape:
        return c.adapter.copy(c.array(a))
    return overwritten(c, a, resize(c, c.operand(values), a.shape), c.reshape(c.array(mask), a.shape))


@lowers("fill_diagonal", accepts=lambda wrap, **_: not wrap)
def fill_diagonal(c: Call, a: Any, val: Any, wrap: Any = False) -> Any:
    steps = np.arange(min(a.shape))
    return put(c, a, np.ravel_multi_index((steps,) * a.ndim, tuple(a.shape)) if len(steps) else steps, val)


lowers("ndarray.sort", real=True)(sort)


def _in_rounds(c: Call, ufunc: np.ufunc, rows: Any, index: Any, values: Any) -> Any:
    """Each round applies the earliest update that is left for each row."""
    numbers, left = c.adapter.read(index), np.arange(index.shape[0])
    while left.size:
        targets, first = np.unique(numbers[left], return_index=True)
        operands = take_along(c, rows, targets, 0), take_along(c, values, left[first], 0)
        rows = _put_rows(c, rows, c.array(targets), c.operand(apply(c, ufunc, *operands[: ufunc.nin])))
        left = np.delete(left, first)
    return rows


@cache
def lowering_of_at(ufunc: np.ufunc) -> Lowering:
    def at(c: Call, a: Any, indices: Any, b: Any = 0) -> Any:
        def update(rows: Any, index: Any, values: Any) -> Any:
            is_plain = ufunc.nin == 2 and c.dtype.kind != "b" and dtype == c.dtype
            scattered = c.adapter.scattered(ufunc, rows, index, values) if is_plain else None
            return _in_rounds(c, ufunc, rows, index, values) if scattered is None else scattered

        a, key, dtype = c.array(a), parse(c, tuple(a.shape), indices), c.promoted(a, b)
        values = spread(c, b, key.result, dtype)
        if key.arrays:
            return _by_rows(c, a, key, values, update)
        operands = basic_part(c, a, key), values
        return _with_basic_part(c, a, key, c.operand(apply(c, ufunc, *operands[: ufunc.nin])))

    return Lowering(at)


def _no_negative(numbers: Any) -> None:
    if (numbers < 0).any():
        raise ValueError("'list' argument must have no negative elements")


@lowers("bincount")
def bincount(c: Call, x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    x = c.adapter.require(c.array(x, INDEX), _no_negative, NOT_NEGATIVE)
    length = max(int(c.adapter.read(c.xp.max(x))) + 1 if x.shape[0] else 0, int(minlength))
    weights = c.operand(1 if weights is None else weights)
    return lowering_of_at(np.add).function(c, c.full([length], 0, c.dtype), x, weights)
