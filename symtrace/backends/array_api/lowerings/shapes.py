"""The same elements in another arrangement."""

import math
from typing import Any

import numpy as np

from symtrace.backends.array_api.lowerings.indexing import take_along
from symtrace.backends.array_api.lowerings.table import Call, axes_of, integers, lowers
from symtrace.ir.trees import map_leaves
from symtrace.libraries import is_foreign


def _ghost(shape: Any) -> Any:
    """A NumPy array of this shape that takes no memory, for asking NumPy about shapes."""
    return np.broadcast_to(np.empty((), bool), tuple(shape))


@lowers("transpose swapaxes matrix_transpose linalg.matrix_transpose moveaxis rollaxis")
def permuted(c: Call, a: Any, *args: Any, **kwargs: Any) -> Any:
    a = c.array(a)
    numbered = _ghost(range(a.ndim))  # each axis has its own number as its size
    args, kwargs = map_leaves(lambda axes: c.adapter.read(axes) if is_foreign(axes) else axes, (args, kwargs))
    return c.xp.permute_dims(a, c.op.reference(numbered, *args, **kwargs).shape) if a.ndim else a


@lowers("expand_dims squeeze")
def with_unit_axes(c: Call, a: Any, axis: Any = None) -> Any:
    a = c.array(a)
    return c.reshape(a, c.op.reference(_ghost(a.shape), axis).shape)


def _reversed(c: Call, a: Any) -> Any:
    return c.xp.permute_dims(a, tuple(range(a.ndim))[::-1]) if a.ndim > 1 else a


def _by_index(order: Any, **_: Any) -> bool:
    return order in ("C", "F", None)


@lowers("reshape", accepts=lambda order, copy, **_: _by_index(order) and copy is not False)
def reshape(c: Call, a: Any, shape: Any, order: Any = "C", *, copy: Any = None) -> Any:
    a, shape = c.array(a), integers(shape)
    given = math.prod(size for size in shape if size >= 0)
    shape = tuple(size if size >= 0 else math.prod(a.shape) // given for size in shape)
    made = _reversed(c, c.reshape(_reversed(c, a), shape[::-1])) if order == "F" else c.reshape(a, shape)
    return c.adapter.copy(made) if copy else made


@lowers("ravel flatten", accepts=_by_index)
def ravel(c: Call, a: Any, order: Any = "C") -> Any:
    return reshape(c, a, -1, order, copy=c.op.name == "flatten")


@lowers("flip")
def flip(c: Call, m: Any, axis: Any = None) -> Any:
    m = c.array(m)
    return c.xp.flip(m, axis=axes) if (axes := axes_of(axis, m.ndim)) else m


@lowers("broadcast_to")
def broadcast_to(c: Call, array: Any, shape: Any, subok: Any = False) -> Any:
    return c.xp.broadcast_to(c.array(array), integers(shape))


@lowers("concatenate")
def concatenate(c: Call, arrays: Any, /, axis: Any = 0, *, dtype: Any = None, casting: Any = None) -> Any:
    rows = arrays if isinstance(arrays, (list, tuple)) else [arrays[k, ...] for k in range(arrays.shape[0])]
    parts = list(map(c.operand, rows))
    return c.xp.concat([c.flat(part) for part in parts] if axis is None else parts, axis=int(axis or 0))


@lowers("repeat")
def repeat(c: Call, a: Any, repeats: Any, axis: Any = None) -> Any:
    a, axis = c.with_axis(a, axis)
    counts = repeats if isinstance(repeats, (int, list, tuple)) else c.adapter.read(repeats)
    return take_along(c, a, np.repeat(np.arange(a.shape[axis]), counts), axis)
