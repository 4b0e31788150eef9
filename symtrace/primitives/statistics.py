"""Reductions that NumPy builds from others: the nan forms, order statistics, averages and covariances."""

from typing import Any

import numpy as np

from symtrace.primitives.operands import NoRule
from symtrace.primitives.reductions import reduced, reduced_axes, require_elements
from symtrace.primitives.shaped import Operand, shaped, unless_empty
from symtrace.primitives.shapes import Shape, equal, impossible, one_axis, replaced, same_shape
from symtrace.primitives.writes import overwrites_input
from symtrace.symbolic.checking import require

_NAN = (np.nan,)


@shaped(np.nansum, np.nanprod, np.nanmean, np.nanvar, np.nanstd, fills=_NAN)
def nansum(
    a: Operand, axis: Any = None, dtype: Any = None, *, keepdims: Any = False, where: Operand = None, **_: Any
) -> Shape:
    return reduced(a.shape, axis, keepdims)


@shaped(np.nanmax, np.nanmin, np.nanargmax, np.nanargmin, fills=_NAN)
def nanmax(
    a: Operand, axis: Any = None, *, keepdims: Any = False, where: Operand = None, **options: Any
) -> Shape:
    if "initial" not in options:
        require_elements(a.shape, axis)
    return reduced(a.shape, axis, keepdims)


@shaped(np.count_nonzero)
def count_nonzero(a: Operand, axis: Any = None, *, keepdims: Any = False) -> Shape:
    return reduced(a.shape, axis, keepdims)


@shaped(np.median, np.nanmedian, fills=_NAN, writes=overwrites_input(3))
def median(a: Operand, axis: Any = None, *, overwrite_input: Any = False, keepdims: Any = False) -> Shape:
    return reduced(a.shape, axis, keepdims)


@shaped(np.percentile, np.quantile, fills=_NAN, writes=overwrites_input(4))
def quantile(
    a: Operand, q: Operand, axis: Any = None, *, keepdims: Any = False, weights: Operand = None, **_: Any
) -> Shape:
    return (*q.shape, *reduced(a.shape, axis, keepdims))


@shaped(np.nanpercentile, np.nanquantile, fills=_NAN, writes=overwrites_input(4))
def nanquantile(
    a: Operand, q: Operand, axis: Any = None, *, keepdims: Any = False, weights: Operand = None, **_: Any
) -> Shape:
    unless_empty(*a.shape)
    return (*q.shape, *reduced(a.shape, axis, keepdims))


@shaped(np.average)
def average(
    a: Operand, axis: Any = None, weights: Operand = None, returned: Any = False, *, keepdims: Any = False
) -> list[Shape]:
    if weights is not None and weights.ndim == 1 and len(axes := reduced_axes(a.ndim, axis)) == 1:
        if a.ndim > 1 and not equal(weights.shape[0], a.shape[axes[0]]):
            raise impossible(
                "the weights must be as many as the elements along the axis", weights.shape, a.shape
            )
        if a.ndim == 1 and not same_shape(weights.shape, a.shape):
            raise NoRule  # the type of the error depends on whether an axis is given
    return [reduced(a.shape, axis, keepdims)] * (1 + bool(returned))


@shaped(np.trapezoid, extent=2)
def trapezoid(y: Operand, x: Operand = None, dx: Operand = None, axis: Any = -1) -> Shape:
    if (dx is not None and dx.ndim) or (x is not None and x.ndim > 1 and not same_shape(x.shape, y.shape)):
        raise NoRule
    return replaced(y.shape, one_axis(axis, y.ndim))


def _variables(data: Any, rowvar: Any) -> tuple[Any, Any]:
    """How many variables, and how many observations of each."""
    if data.ndim == 1:
        return 1, data.shape[0]
    if data.ndim != 2 or not (rowvar or require(data.shape[0] != 1)):
        raise NoRule  # NumPy's versions differ on whether a single row is transposed
    return (data.shape[0], data.shape[1]) if rowvar else (data.shape[1], data.shape[0])


@shaped(np.cov, extent=2)
def cov(
    m: Operand,
    y: Operand = None,
    rowvar: Any = True,
    bias: Any = False,
    ddof: Any = None,
    fweights: Operand = None,
    aweights: Operand = None,
    *,
    dtype: Any = None,
) -> Shape:
    count, observations = _variables(m, rowvar)
    unless_empty(count)
    if y is not None:
        more, others = _variables(y, rowvar)
        if not equal(observations, others):
            raise impossible("both sets of variables must have as many observations", m.shape, y.shape)
        count += more
    return (count, count) if require(count != 1) else ()


@shaped(np.corrcoef, extent=2)
def corrcoef(x: Operand, y: Operand = None, rowvar: Any = True, *, dtype: Any = None) -> Shape:
    return cov(x, y, rowvar)
