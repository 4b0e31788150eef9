"""Reductions, scans and the matrix product."""

import math
from typing import Any

import numpy as np

from symtrace.backends.onnx import tensors as t
from symtrace.backends.onnx.builder import BOOL, FLOAT, INT, NoForm, Tensor, check, loop, op
from symtrace.backends.onnx.lowerings.table import Call, lowers
from symtrace.backends.onnx.lowerings.ufuncs import apply, promoted
from symtrace.backends.onnx.tensors import array, axes_of, cast

_UFUNCS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
_OF_BOOLEANS = {"max": "any", "sum": "any", "min": "all", "prod": "all"}


def _kernel(op_type: str, a: Tensor, axes: list[int]) -> Tensor:
    return op(op_type, a, t.vector(axes), keepdims=1)


def _count_true(a: Tensor, axes: list[int]) -> Tensor:
    return _kernel("ReduceSum", cast(a, INT), axes)


def _running(ufunc: Any, a: Tensor, axis: int) -> Tensor:
    """A running sum or product. Only that of integers is the same in any order."""
    if ufunc is np.add:
        return cast(op("CumSum", t.wide(a), array(axis, INT)), a.dtype)
    method = _in_turn if a.dtype.kind == "f" else _by_doubling
    return t.moveaxis(method(ufunc, t.moveaxis(a, axis, 0)), 0, axis)


def _by_doubling(ufunc: Any, a: Tensor) -> Tensor:
    """After each iteration, an element covers twice as many of those before it."""

    def iteration(_: Tensor, rows: Tensor, reach: Tensor) -> list[Any]:
        later = cast(apply(ufunc, t.part_of(rows, 0, 0, -reach), t.part_of(rows, 0, reach)), a.dtype)
        return [reach * 2 < a.size(0), t.concat([t.part_of(rows, 0, 0, reach), later], 0), reach * 2]

    return loop(None, None, [a, array(1)], iteration)[0]


def _in_turn(ufunc: Any, a: Tensor) -> Tensor:
    def iteration(place: Tensor, last: Tensor) -> list[Any]:
        row = t.gather(a, place, 0)
        row = t.where(place > 0, cast(apply(ufunc, last, row), a.dtype), row)
        return [None, row, row]

    made = loop(array(a.size(0)), None, [t.full(a.shape[1:], 0, a.dtype)], iteration)[1]
    return t.reshape_like(made, a)  # with no iteration, the runtime cannot tell the shape


def _of_integers(name: str, a: Tensor, axes: list[int]) -> Tensor:
    """The kernels add and multiply integers as floats, so this takes the last of a running total."""
    for axis in axes:
        first = t.full([1 if k == axis else n for k, n in enumerate(a.shape)], name == "prod", INT)
        a = t.part_of(_running(_UFUNCS[name], t.concat([first, cast(a, INT)], axis), axis), axis, -1)
    return a


def reduce(name: str, a: Tensor, axis: Any, keepdims: Any = False) -> Tensor:
    """In the array's own dtype. Floats add up in float64, since the kernel does not add in pairs."""
    axes, dtype = axes_of(axis, a.ndim), a.dtype
    if not axes:
        return a
    if dtype == BOOL:
        is_any = _OF_BOOLEANS.get(name, name) == "any"
        made = _count_true(a, axes) > 0 if is_any else _count_true(~a, axes).equals(0)
    elif name in ("max", "min"):
        made = t.unordered(_kernel(f"Reduce{name.title()}", t.ordered(a), axes), dtype)
        if dtype.kind == "f":  # the kernel skips NaN
            made = t.where(_count_true(t.isnan(a), axes) > 0, math.nan, made)
    elif dtype.kind == "f":
        made = (
            _kernel("ReduceSum", cast(a, FLOAT), axes)
            if name == "sum"
            else _kernel("ReduceProd", t.wide(a), axes)
        )
    else:
        made = _of_integers(name, a, axes)
    return cast(made if keepdims else t.squeeze(made, axes), dtype)


def _accumulator(c: Call, a: Tensor, dtype: Any) -> Any:
    is_stored = "out" in c.node.kwargs and dtype is None
    if is_stored and not np.can_cast(a.dtype, c.dtype, "same_kind"):
        raise NoForm("NumPy rounds a sum into an `out` of a narrower kind as it goes")
    return np.promote_types(a.dtype, c.dtype) if is_stored else c.dtype if dtype is None else dtype


@lowers("sum prod")
def total(c: Call, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    return reduce(c.op.name, array(a, _accumulator(c, array(a), dtype)), axis, keepdims)


@lowers("max min any all")
def extreme(c: Call, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return reduce(c.op.name, array(a, BOOL if c.op.name in ("any", "all") else None), axis, keepdims)


@lowers("argmax argmin")
def extreme_place(c: Call, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    rank = array(a).ndim
    a, along = t.with_axis(a, axis)
    check(a.size(along) > 0, "ValueError: a reduction that has no identity, over no elements")

    def first(op_type: str, x: Tensor) -> Tensor:
        return op(op_type, x, dtype=INT, axis=along, keepdims=1)

    places = first("ArgMax" if c.op.name == "argmax" else "ArgMin", t.ordered(a))
    if a.dtype.kind == "f":
        is_nan = t.isnan(a)
        places = t.where(_count_true(is_nan, [along]) > 0, first("ArgMax", t.computable(is_nan)), places)
    return t.with_rank(places, rank) if keepdims and rank else t.squeeze(places, [along])


@lowers("cumsum cumprod")
def scan(c: Call, a: Any, axis: Any = None, dtype: Any = None) -> Any:
    a = array(a, _accumulator(c, array(a), dtype))
    return _running(np.add if c.op.name == "cumsum" else np.multiply, *t.with_axis(a, axis))


def accumulate(ufunc: Any, c: Call, a: Any, axis: Any = 0, dtype: Any = None) -> Any:
    a = c.operand(a)
    (axis,) = axes_of(axis, a.ndim)
    return t.moveaxis(_in_turn(ufunc, t.moveaxis(a, axis, 0)), 0, axis)


def _set_apart(x: Tensor) -> Tensor:
    """onnxruntime would merge a constant factor beside a MatMul into it, as a float32."""
    return t.reshape_like(x, x) if x.dtype == FLOAT and x.value is None else x


@lowers("matmul")
def matmul(c: Call, x1: Any, x2: Any, /, *, dtype: Any = None) -> Any:
    dtype = promoted(x1, x2) if dtype is None else dtype
    a, b = array(x1, dtype), array(x2, dtype)
    left, right = t.with_rank(t.wide(a), 2), t.wide(b) if b.ndim > 1 else t.unsqueeze(t.wide(b), [1])
    rank = max(left.ndim, right.ndim)
    made = _set_apart(op("MatMul", _set_apart(left), _set_apart(right), rank=rank))
    return cast(t.squeeze(made, [rank - 2] * (a.ndim == 1) + [rank - 1] * (b.ndim == 1)), a.dtype)
