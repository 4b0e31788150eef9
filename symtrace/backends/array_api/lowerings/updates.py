"""The ops that write, as their pure forms: each returns the new contents of its first argument."""

from functools import partial
from typing import Any

import numpy as np

from symtrace.backends.array_api.adapters.standard import Unable
from symtrace.backends.array_api.lowerings.indexing import ascending, take_along
from symtrace.backends.array_api.lowerings.table import INDEX, Call, lowers
from symtrace.backends.array_api.lowerings.ufuncs import apply, has_ufunc
from symtrace.libraries import is_foreign
from symtrace.numpy_ops.indexing import is_basic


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


def _put_rows(c: Call, rows: Any, index: Any, values: Any) -> Any:
    """`rows[index] = values`, where the last of equal indices wins. A scatter would leave that open."""
    xp, wanted = c.xp, c.positions(rows.shape[0])
    order = xp.argsort(index, stable=True)
    ordered = c.adapter.copy(take_along(c, index, order, 0))  # torch searches contiguous arrays
    last = c.array(xp.searchsorted(ordered, wanted, side="right"), INDEX) - 1
    last = xp.where(last < 0, c.like(0, last), last)
    is_hit = c.reshape(take_along(c, ordered, last, 0) == wanted, (rows.shape[0], *[1] * (rows.ndim - 1)))
    return xp.where(is_hit, take_along(c, values, take_along(c, order, last, 0), 0), rows)


@lowers("setitem", accepts=lambda key, **_: is_basic(key))
def setitem(c: Call, a: Any, key: Any, value: Any) -> Any:
    a, dtype = c.array(a), c.adapter.dtype(a)
    basic, flipped, shape = ascending(c, tuple(a.shape), key)
    if isinstance(value, (list, tuple, range)) and c.array(value).ndim > len(shape):
        raise ValueError("setting an array element with a sequence")
    sizes = [len(range(size)[item]) for size, item in zip(a.shape, basic, strict=True) if type(item) is slice]
    part = c.reshape(spread(c, _fitting(c, value, dtype), shape, dtype), sizes)
    part = c.xp.flip(part, axis=flipped) if flipped else part
    return c.adapter.copy(part) if tuple(sizes) == tuple(a.shape) else c.adapter.assigned(a, basic, part)


@lowers("fill")
def fill(c: Call, a: Any, value: Any) -> Any:
    return c.adapter.copy(overwritten(c, a, _fitting(c, value, c.adapter.dtype(a))))


@lowers("copyto")
def copyto(c: Call, dst: Any, src: Any, casting: Any = None, where: Any = True) -> Any:
    return c.adapter.copy(overwritten(c, dst, src, where))


def _in_rounds(c: Call, ufunc: np.ufunc, rows: Any, index: Any, values: Any) -> Any:
    """Each round applies the earliest update that is left for each row."""
    numbers, left = c.adapter.read(index), np.arange(index.shape[0])
    while left.size:
        targets, first = np.unique(numbers[left], return_index=True)
        operands = take_along(c, rows, targets, 0), take_along(c, values, left[first], 0)
        rows = _put_rows(c, rows, c.array(targets), c.operand(apply(c, ufunc, *operands[: ufunc.nin])))
        left = np.delete(left, first)
    return rows


@lowers("scatter")
def scatter(c: Call, a: Any, indices: Any, values: Any, ufunc: Any, may_repeat: bool) -> Any:
    rows, index, values = map(c.array, (a, *indices, values))
    if 0 in values.shape:
        return c.adapter.copy(rows)
    if ufunc is None:
        return _put_rows(c, rows, index, values)
    if not has_ufunc(c.adapter, ufunc):
        raise Unable()
    is_plain = ufunc.nin == 2 and c.dtype.kind != "b" and c.adapter.dtype(values) == c.dtype
    scattered = c.adapter.scattered(ufunc, rows, index, values) if is_plain else None
    return _in_rounds(c, ufunc, rows, index, values) if scattered is None else scattered
