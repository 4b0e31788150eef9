"""NumPy functions that call back into Python. The callback is traced, in the calls that NumPy would make."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from symtrace import recorder
from symtrace.capture.proxies.expansions import NotExpanded, expands
from symtrace.capture.proxies.iterators import over_indices
from symtrace.capture.proxies.proxies import call, without_proxies
from symtrace.core.operands import is_array
from symtrace.core.shapes import impossible, integers, one_axis
from symtrace.core.table import apply
from symtrace.numpy_ops.general import library_op
from symtrace.symbolic.checking import require


@expands(np.fromfunction)
def fromfunction(function: Callable[..., Any], shape: Any, *, dtype: Any = float, **kwargs: Any) -> Any:
    if "like" in kwargs:
        raise NotExpanded
    return call(function, *call(np.indices, shape, dtype=dtype), **kwargs)


@expands(np.fromiter)
def fromiter(iter: Any, dtype: Any, count: Any = -1) -> Any:
    items = call(list, iter if count < 0 else call(itertools.islice, iter, count))
    items = without_proxies(items)
    if isinstance(iter, Iterator) and any(map(is_array, items)):
        recorder.refuse("np.fromiter is given arrays, which making the next may change", "Use np.stack.")
    return apply(library_op(np.fromiter), items, dtype, count)


@expands(np.mask_indices)
def mask_indices(n: Any, mask_func: Callable[..., Any], k: Any = 0) -> Any:
    return call(np.nonzero, call(mask_func, call(np.ones, (n, n), int), k) != 0)


@expands(np.apply_along_axis)
def apply_along_axis(func1d: Callable[..., Any], axis: Any, arr: Any, /, *args: Any, **kwargs: Any) -> Any:
    """One call for each line. The first result sets the shape and dtype."""
    arr = call(np.asarray, arr)
    axis = one_axis(axis, arr.ndim)
    lines = call(np.moveaxis, arr, axis, -1)
    counts = lines.shape[:-1]
    if not all(require(count > 0, "apply_along_axis") for count in counts):
        raise impossible("cannot apply_along_axis when any iteration dimensions are 0", arr.shape)

    def result_at(place: tuple[Any, ...]) -> Any:
        return call(np.asarray, call(func1d, lines[*place, ...], *args, **kwargs))

    def store(_: Any, place: tuple[Any, ...]) -> None:
        results[place] = result_at(place)

    first = result_at(origin := (0,) * len(counts))
    results = call(np.zeros, counts + first.shape, first.dtype)
    results[origin] = first
    # A loop is watched for changes to all that its function is bound to.
    rest = over_indices(counts, lambda place: place).rest()
    recorder.active().for_each(rest, functools.partial(store, (func1d, args, kwargs)))
    outer, inner = range(len(counts)), range(len(counts), results.ndim)
    return results.transpose([*outer[:axis], *inner, *outer[axis:]])


@expands(np.apply_over_axes)
def apply_over_axes(func: Callable[..., Any], a: Any, axes: Any) -> Any:
    if not is_array(a):
        raise NotExpanded
    for axis in integers(without_proxies(axes)):
        axis = axis + a.ndim if axis < 0 else axis
        result = call(func, a, axis)
        result = result if result.ndim == a.ndim else call(np.expand_dims, result, axis)
        if result.ndim != a.ndim:
            raise ValueError("function is not returning an array of the correct shape")
        a = result
    return a


@expands(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kwargs: Any) -> Any:
    conditions, functions = without_proxies((condlist, funclist))
    if not (is_array(x) and x.ndim and isinstance(conditions, (list, tuple)) and conditions):
        raise NotExpanded
    if not all(is_array(condition) for condition in conditions):
        raise NotExpanded
    masks = call(np.asarray, conditions, dtype=bool)
    if len(functions) not in (len(conditions), len(conditions) + 1):
        raise ValueError(f"with {len(conditions)} condition(s), as many functions or one more are expected")
    masks = [*masks, ~masks.any(axis=0)]
    result = call(np.zeros_like, x)
    for mask, function in zip(masks, functions, strict=False):
        if not callable(function):
            result[mask] = function
        elif (values := x[mask]).size > 0:
            result[mask] = call(function, values, *args, **kwargs)
    return result
