"""Means, variances, norms and softmax, out of the plain reductions."""

import math
from typing import Any

import numpy as np

from symtrace.formats.onnx import tensors as t
from symtrace.formats.onnx.builder import BOOL, FLOAT, NoForm, Tensor, check, op
from symtrace.formats.onnx.lowerings.reductions import check_not_empty, only, reduce, which_count
from symtrace.formats.onnx.lowerings.table import Call, lowers
from symtrace.formats.onnx.lowerings.ufuncs import apply
from symtrace.formats.onnx.tensors import array, axes_of, cast
from symtrace.primitives.shapes import product


def _count(a: Tensor, axis: Any, keepdims: Any, where: Any) -> Tensor:
    if where is True:
        return array(product([a.size(k) for k in axes_of(axis, a.ndim)]), FLOAT)
    return reduce("sum", t.expand_like(cast(array(where, BOOL), FLOAT), a), axis, keepdims)


def _mean(a: Tensor, axis: Any, keepdims: Any, where: Any) -> Tensor:
    return reduce("sum", only(cast(a, FLOAT), where, 0), axis, keepdims) / _count(a, axis, keepdims, where)


@lowers("mean nanmean")
def mean(
    c: Call,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    a = array(a, dtype)
    return _mean(a, axis, keepdims, which_count(c, a, where))


@lowers("var std nanvar nanstd")
def variance(
    c: Call,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
    correction: Any = None,
) -> Any:
    if c.dtype.kind != "f":
        raise NoForm("not in an integer dtype")
    where, a = which_count(c, array(a), where), array(a, FLOAT)
    centred = only(a - _mean(a, axis, True, where), where, 0)
    freedom = _count(a, axis, keepdims, where) - array(ddof if correction is None else correction, FLOAT)
    least = math.nan if c.op.name.startswith("nan") and where is not True else 0
    result = reduce("sum", centred * centred, axis, keepdims) / only(freedom, freedom > 0, least)
    return op("Sqrt", result) if c.op.name.endswith("std") else result


@lowers("average")
def average(
    c: Call, a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False
) -> Any:
    a, given = array(a, FLOAT), array(1 if weights is None else weights, FLOAT)
    if given.ndim not in (0, a.ndim):
        axes = axes_of(axis, a.ndim)
        given = t.transpose(given, np.argsort(axes).tolist())
        given = t.unsqueeze(given, [k for k in range(a.ndim) if k not in axes])
    elif given.ndim > 1 and axis is not None and axes_of(axis, a.ndim) != sorted(axes_of(axis, a.ndim)):
        raise NoForm("the order of the weights' axes depends on their sizes")
    scale = reduce("sum", t.expand_like(given, a), axis, keepdims)
    if weights is None:
        count = product([n for k, n in enumerate(a.shape) if k not in axes_of(axis, a.ndim)])
        check(count > 0, "ZeroDivisionError: an average with an empty result")
    else:
        check(t.every(~scale.equals(0)), "ZeroDivisionError: weights sum to zero")
    result = reduce("sum", a * given, axis, keepdims) / scale
    return (result, scale) if returned else result


@lowers("linalg.norm linalg.vector_norm linalg.matrix_norm")
def norm(c: Call, x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x = abs(array(x, FLOAT))
    axes = axes_of((-2, -1) if c.op.name == "linalg.matrix_norm" else axis, x.ndim)
    if ord is None or ord == "fro":
        return op("Sqrt", reduce("sum", x * x, axes, keepdims))
    if isinstance(ord, Tensor) or (len(axes) == 2 and c.op.name != "linalg.vector_norm"):
        raise NoForm("not with this ord")
    if abs(ord) == math.inf:
        largest = reduce("max" if ord > 0 else "min", x, axes, keepdims)
        return apply(np.maximum, largest, 0)
    powers = apply(np.power, x, ord) if ord else cast(cast(x, BOOL), FLOAT)
    return apply(np.power, reduce("sum", powers, axes, keepdims), 1 / (ord or 1))


@lowers("scipy.special.softmax")
def softmax(c: Call, x: Any, axis: Any = None) -> Any:
    check_not_empty(x := c.operand(x), axis)
    weights = apply(np.exp, apply(np.subtract, x, reduce("max", x, axis, True)))
    return apply(np.divide, weights, reduce("sum", weights, axis, True))


def _peak(x: Tensor, axis: Any) -> Tensor:
    """What to subtract before `exp`, so that it cannot overflow."""
    check_not_empty(x, axis)
    highest = reduce("max", x, axis, True)
    return t.where(t.isfinite(t.computable(highest)), highest, 0)  # type: ignore[no-any-return]


def _log_of_total(x: Tensor, axis: Any) -> Any:
    return apply(np.log, reduce("sum", apply(np.exp, x), axis, True))


@lowers("scipy.special.log_softmax")
def log_softmax(c: Call, x: Any, axis: Any = None) -> Any:
    shifted = apply(np.subtract, x := c.operand(x), _peak(x, axis))
    return apply(np.subtract, shifted, _log_of_total(shifted, axis))


@lowers("scipy.special.logsumexp")
def logsumexp(c: Call, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    peak = _peak(a := c.operand(a), axis)
    total = apply(np.add, _log_of_total(apply(np.subtract, a, peak), axis), peak)
    return total if keepdims else t.squeeze(total, axes_of(axis, a.ndim))
