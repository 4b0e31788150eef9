"""NumPy functions that are recorded as the core ops they are made of, so that they fuse.

Each makes the calls that NumPy makes, or equivalent views, which keeps values and layouts the same.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from symtrace import recorder
from symtrace.capture.proxies.expansions import EXPANSIONS, NotExpanded, expands
from symtrace.capture.proxies.iterators import pinned_count
from symtrace.capture.proxies.proxies import call, without_proxies
from symtrace.core.builder import REDUCTIONS
from symtrace.core.operands import is_array, probe
from symtrace.core.shapes import one_axis, same_shape
from symtrace.core.table import OPS, apply
from symtrace.numpy_ops.views import STAYS_INSIDE
from symtrace.symbolic.checking import require
from symtrace.symbolic.scalars import is_number, number_type

_MAX_DIFFERENCES = 4  # more would make a long graph


def _array(value: Any) -> Any:
    return call(np.asarray, value)


def _flat(value: Any) -> Any:
    array = _array(value)
    return array if array.ndim == 1 else array.ravel()


def _each(at_least: Callable[..., Any], arrays: Any) -> list[Any]:
    arrays = without_proxies(arrays)
    if not isinstance(arrays, (list, tuple)) or not arrays:
        raise NotExpanded
    return [call(at_least, array) for array in arrays]


@expands(np.vstack)
def vstack(tup: Any, **options: Any) -> Any:
    return call(np.concatenate, _each(np.atleast_2d, tup), 0, **options)


@expands(np.hstack)
def hstack(tup: Any, **options: Any) -> Any:
    arrays = _each(np.atleast_1d, tup)
    return call(np.concatenate, arrays, 0 if arrays[0].ndim == 1 else 1, **options)


@expands(np.dstack)
def dstack(tup: Any) -> Any:
    return call(np.concatenate, _each(np.atleast_3d, tup), 2)


@expands(np.column_stack)
def column_stack(tup: Any) -> Any:
    return call(np.concatenate, [a[:, None] if a.ndim == 1 else a for a in _each(np.atleast_1d, tup)], 1)


@expands(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Any:
    if axis is None:
        return call(np.concatenate, (_flat(arr), _flat(values)))
    return call(np.concatenate, (_array(arr), _array(values)), axis)


@expands(np.outer)
def outer(a: Any, b: Any, out: Any = None) -> Any:
    return call(np.multiply, _flat(a)[:, None], _flat(b)[None, :], out=out)


@expands(np.linalg.outer)
def outer_of_vectors(x1: Any, x2: Any, /) -> Any:
    probe(np.linalg.outer, x1 := _array(x1), x2 := _array(x2))
    return outer(x1, x2)


@expands(np.identity)
def identity(n: Any, dtype: Any = None) -> Any:
    return call(np.eye, n, dtype=dtype)


@expands(np.diag_indices)
def diag_indices(n: Any, ndim: Any = 2) -> Any:
    return (call(np.arange, n),) * operator.index(ndim)


@expands(np.diag_indices_from)
def diag_indices_from(arr: Any) -> Any:
    if not is_array(arr) or arr.ndim < 2 or not same_shape(arr.shape[1:], arr.shape[:-1]):
        raise NotExpanded
    return diag_indices(arr.shape[0], arr.ndim)


def _triangle_of(indices: Callable[..., Any]) -> Callable[..., Any]:
    def expansion(arr: Any, k: Any = 0) -> Any:
        if not is_array(arr) or arr.ndim != 2:
            raise NotExpanded
        return call(indices, arr.shape[0], k, arr.shape[1])

    return expansion


EXPANSIONS[np.triu_indices_from] = _triangle_of(np.triu_indices)
EXPANSIONS[np.tril_indices_from] = _triangle_of(np.tril_indices)


@expands(np.where)
def where(condition: Any, /) -> Any:
    return call(np.nonzero, _array(condition))


@expands(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    if not is_array(a) or not a.ndim:
        raise NotExpanded
    count = call(np.sum, a.astype(bool, copy=False), axis=axis, dtype=np.intp, keepdims=keepdims)
    is_python_int = axis is None and not keepdims and type(probe(np.count_nonzero, a)) is int  # before 2.3
    return count.item() if is_python_int else count


@expands(np.ptp)
def ptp(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    a = _array(a)
    return call(np.subtract, *(call(end, a, axis=axis, keepdims=keepdims) for end in (np.max, np.min)))


@expands(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    """The length of each vector along an axis. With no axis, NumPy takes a dot product instead."""
    if not is_array(x) or x.dtype.kind != "f" or number_type(axis) is not int or x.ndim == 0:
        raise NotExpanded
    if ord is not None and (type(ord) is not int or ord != 2):
        raise NotExpanded
    return call(np.sqrt, call(np.sum, x * x, axis, keepdims=keepdims))


def _as_reduction(function: Callable[..., Any], takes_dtype: bool) -> Callable[..., Any]:
    def expansion(array: Any, /, axis: Any = 0, dtype: Any = None, *, keepdims: Any = False) -> Any:
        if not is_array(array) or not array.ndim or (dtype is not None and not takes_dtype):
            raise NotExpanded
        return call(function, array, axis, *[dtype] * takes_dtype, keepdims=keepdims)

    return expansion


for _ufunc, _name in REDUCTIONS.items():
    EXPANSIONS[_ufunc.reduce] = _as_reduction(getattr(np, _name), _ufunc in (np.add, np.multiply))


@expands(np.diff)
def diff(a: Any, n: Any = 1, axis: Any = -1) -> Any:
    if not is_array(a) and is_number(n) and n == 0:
        return a  # even a list
    if not is_array(a) or not a.ndim or type(n) is not int or not 0 <= n <= _MAX_DIFFERENCES:
        raise NotExpanded
    for _ in range(n):
        before = (slice(None),) * one_axis(axis, a.ndim)
        a = call(np.not_equal if a.dtype == bool else np.subtract, a[*before, 1:], a[*before, :-1])
    return a


def _flipping(function: Callable[..., Any], axis: int) -> Callable[[Any], Any]:
    def expansion(m: Any) -> Any:
        probe(function, m := _array(m))
        return call(np.flip, m, axis)

    return expansion


EXPANSIONS |= {np.flipud: _flipping(np.flipud, 0), np.fliplr: _flipping(np.fliplr, 1)}


@expands(np.rot90)
def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    if number_type(k) is not int:
        raise NotExpanded
    m, axes = _array(m), tuple(map(operator.index, axes))
    probe(np.rot90, m, 1, axes)
    turns = pinned_count(k % 4, "rot90")
    if turns % 2 == 0:
        return call(np.flip, m, axes) if turns else m[:]
    return call(np.swapaxes, call(np.flip, m, axes[1] if turns == 1 else axes[0]), *axes)


@expands(np.meshgrid)
def meshgrid(*xi: Any, indexing: Any = "xy") -> tuple[Any, ...]:
    if len(xi) < 2 or indexing not in ("xy", "ij"):
        raise NotExpanded
    lines, places = [_flat(x) for x in xi], list(range(len(xi)))
    if indexing == "xy":
        places[:2] = 1, 0
    shape = tuple(lines[place].shape[0] for place in places)
    return tuple(
        call(np.broadcast_to, line[:, *[None] * (len(xi) - 1 - place)], shape).copy()
        for line, place in zip(lines, places, strict=True)
    )


@expands(as_strided)
def strided(x: Any, shape: Any = None, strides: Any = None, *args: Any, **kwargs: Any) -> Any:
    """A graph knows nothing of the memory around an array, so the view must stay within it."""
    x, (shape, strides) = _array(x), without_proxies((shape, strides))
    if not require(apply(STAYS_INSIDE, x, shape, strides), "as_strided"):
        recorder.refuse(
            "as_strided reaches outside the array that it is given",
            "Give it the whole array that the view lies in.",
        )
    return apply(OPS["lib.stride_tricks.as_strided"], x, shape, strides, *args, **kwargs)
