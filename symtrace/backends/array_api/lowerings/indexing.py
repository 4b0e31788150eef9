"""Basic indexing, `take`, `delete` and `nonzero`."""

import math
from functools import partial
from typing import Any

import numpy as np

from symtrace.backends.array_api.lowerings.table import INDEX, Call, lowers
from symtrace.core.builder import wrap_indices
from symtrace.ir.program import Value
from symtrace.ir.trees import leaves
from symtrace.libraries import is_foreign
from symtrace.numpy_ops.indexing import is_basic


@lowers("in_range")
def in_range(c: Call, index: Any, size: int, axis: int) -> Any:
    """The index, checked and counted from the start. NumPy's own stays on the host."""
    if type(index) is int and index.bit_length() >= 64:
        np.empty(0)[index]  # raises, with a type that depends on how large it is
    check = partial(wrap_indices, size=size, axis=axis)
    if not is_foreign(index):
        return check(np.asarray(index).astype(INDEX))
    index = c.adapter.require(c.array(index, INDEX), check, (-size - 1, size))
    if not size and 0 not in index.shape:
        raise IndexError(f"an index is out of bounds for axis {axis} with size 0")
    return c.xp.where(index < 0, index + size, index)


def take_along(c: Call, a: Any, index: Any, axis: int) -> Any:
    """`np.take`, for an index from `in_range`."""
    shape = (*a.shape[:axis], *index.shape, *a.shape[axis + 1 :])
    if 0 in shape:
        return c.full(shape, 0, c.adapter.dtype(a))
    if c.adapter.is_lazy and not is_foreign(index):  # Dask then reads only the chunks that it needs
        return c.reshape(a[(*[slice(None)] * axis, index.ravel(), ...)], shape)
    return c.reshape(c.xp.take(a, c.flat(c.array(index)), axis=axis), shape)


@lowers("nonzero", accepts=lambda a, **_: getattr(a, "ndim", 1))
def nonzero(c: Call, a: Any) -> tuple[Any, ...]:
    mask = c.array(a, bool)
    if 0 in mask.shape:
        return np.nonzero(np.zeros(tuple(mask.shape)))
    c.adapter.check_has_values(mask)
    return tuple(c.xp.nonzero(mask))


def ascending(
    c: Call, shape: tuple[int, ...], key: Any
) -> tuple[tuple[Any, ...], tuple[int, ...], list[int]]:
    """A key in range with no new axes, the axes of its result that are to be flipped, and the final shape."""
    parts = [*key] if isinstance(key, tuple) else [key]
    parts += [] if any(part is ... for part in parts) else [...]
    skipped = len(shape) - sum(part is not None and part is not ... for part in parts)
    basic: list[Any] = []
    flipped, sizes = [], []
    for part in (own for given in parts for own in ([slice(None)] * skipped if given is ... else [given])):
        if part is None:
            sizes.append(1)
        elif type(part) is slice:
            bounds = (c.adapter.read(n) if is_foreign(n) else n for n in (part.start, part.stop, part.step))
            steps = range(shape[len(basic)])[slice(*bounds)]
            if steps.step < 0 and len(steps) > 1:
                flipped.append(sum(type(earlier) is slice for earlier in basic))
                steps = steps[::-1]
            basic.append(slice(steps[0], steps[-1] + 1, abs(steps.step)) if steps else slice(0, 0))
            sizes.append(len(steps))
        else:
            basic.append(int(in_range(c, int(part), shape[len(basic)], len(basic))))
    return tuple(basic), tuple(flipped), sizes


def _is_mask(key: Any) -> bool:
    return type(key) is Value and key.dtype == bool and key.ndim > 0


@lowers("getitem", accepts=lambda key, **_: is_basic(key) or _is_mask(key))
def getitem(c: Call, a: Any, key: Any) -> Any:
    a = c.array(a)
    if getattr(key, "ndim", 0):  # Claimed, since a lazy array need not know the result's length.
        rows, mask = (
            c.reshape(a, (math.prod(a.shape[: key.ndim]), *a.shape[key.ndim :])),
            c.flat(c.array(key)),
        )
        is_lazy = c.adapter.is_lazy and 0 not in (*a.shape, *mask.shape)
        return rows[mask] if is_lazy else take_along(c, rows, c.adapter.sized(nonzero(c, mask)[0]), 0)
    basic, flipped, shape = ascending(c, tuple(a.shape), key)
    part = a[basic] if basic else a
    part = c.reshape(c.xp.flip(part, axis=flipped) if flipped else part, shape)
    return part if part.ndim or any(item is ... for item in leaves(key)) else c.adapter.copy(part)


@lowers("take")
def take(c: Call, a: Any, indices: Any, axis: Any = None) -> Any:
    a, axis = c.with_axis(a, axis)
    index = c.array(indices) if any(map(is_foreign, leaves(indices))) else np.asarray(indices)
    is_unused = c.is_users_call and 0 in a.shape[:axis]  # so NumPy never looks at it
    return take_along(
        c, a, index if c.is_in_range or is_unused else in_range(c, index, a.shape[axis], axis), axis
    )


@lowers("delete")
def delete(c: Call, arr: Any, obj: Any, axis: Any = None) -> Any:
    a, axis = c.with_axis(arr, axis)
    kept = np.delete(np.arange(a.shape[axis]), c.adapter.read(obj) if is_foreign(obj) else obj)
    return take_along(c, a, kept, axis)
