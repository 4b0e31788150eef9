"""Sorting and searching."""

import math
from typing import Any

import numpy as np

from symtrace.backends.onnx import tensors as t
from symtrace.backends.onnx.builder import INT, Tensor, add_node, check, current, gated, loop, op
from symtrace.backends.onnx.lowerings.indexing import take
from symtrace.backends.onnx.lowerings.table import Call, lowers
from symtrace.backends.onnx.lowerings.ufuncs import apply
from symtrace.backends.onnx.tensors import array, cast


def _along(a: Tensor, places: Tensor, axis: int) -> Tensor:
    return op("GatherElements", a, places, axis=axis)


def _stable_order(keys: Tensor, axis: int) -> Tensor:
    values, places = current().fresh(keys.dtype, keys.ndim), current().fresh(INT, keys.ndim)
    add_node("TopK", [keys, t.vector([keys.size(axis)])], [values, places], axis=axis, largest=0)
    return places


def order_of(a: Tensor, axis: int) -> Tensor:
    """A stable argsort. TopK cannot compare NaN, so a second pass moves those to the end."""
    if a.dtype.kind != "f":
        return _stable_order(t.ordered(a), axis)
    order = _stable_order(t.where(t.isnan(a), math.inf, t.wide(a)), axis)
    return _along(order, _stable_order(cast(_along(t.isnan(a), order, axis), INT), axis), axis)


@lowers("sort argsort")
def sort(c: Call, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a, axis = t.with_axis(a, axis)
    order = order_of(a, axis)
    return order if c.op.name == "argsort" else _along(a, order, axis)


@lowers("partition argpartition ndarray.partition")
def partition(c: Call, a: Any, kth: Any, axis: Any = -1, kind: Any = None) -> Any:
    """A sorted row is partitioned at every place."""
    a, axis = t.with_axis(a, axis)
    order = order_of(a, axis)
    kth, size = array(kth, INT), a.size(axis)
    check(
        t.every((kth >= -size) & (kth < size)) | array(t.flat(a).size(0)).equals(0),
        "ValueError: kth out of bounds",
    )
    return gated(order if c.op.name == "argpartition" else _along(a, order, axis))


def _comes_before(a: Tensor, b: Tensor) -> Any:
    return apply(np.less, a, b) | (t.isnan(b) & ~t.isnan(a))


@lowers("searchsorted")
def searchsorted(c: Call, a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    """By halving, for all of `v` at once."""
    a, v = array(a) if sorter is None else take(c, a, sorter), array(v)
    a = t.concat([a, t.full([1], 0, a.dtype)], 0)  # a search that is over may look one past the end

    def iteration(_: Tensor, low: Tensor, high: Tensor) -> list[Any]:
        middle = (low + high) / 2
        seen = t.gather(a, middle, 0)
        is_later = (_comes_before(seen, v) if side == "left" else ~_comes_before(v, seen)) & (low < high)
        low, high = t.where(is_later, middle + 1, low), t.where(is_later, high, middle)
        return [~t.every(low.equals(high)), low, high]

    return loop(None, None, [t.full_like(v, 0, INT), t.full_like(v, a.size(0) - 1, INT)], iteration)[0]
