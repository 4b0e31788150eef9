"""Reductions that NumPy builds from others: the nan forms, averages and covariances."""

import math
from typing import Any

import numpy as np

from symtrace.core.arrays import Array
from symtrace.core.builder import BOOL, INDEX, Builder
from symtrace.core.decompositions import decomposes
from symtrace.core.operands import NoRule
from symtrace.core.shaped import Operand, shaped, unless_empty
from symtrace.core.shapes import (
    Shape,
    equal,
    impossible,
    larger,
    one_axis,
    product,
    replaced,
    same_shape,
    several_axes,
)
from symtrace.numpy_ops.reductions import (
    axes_of,
    check_not_empty,
    counted,
    mean,
    only,
    reduce,
    reduced,
    reduced_axes,
    require_elements,
)
from symtrace.numpy_ops.scans import differences
from symtrace.numpy_ops.views import diagonal_of
from symtrace.symbolic.checking import require
from symtrace.symbolic.scalars import as_index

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


@decomposes(np.nanmax, exact=True, ufunc=np.maximum, worst=-math.inf)
@decomposes(np.nanmin, exact=True, ufunc=np.minimum, worst=math.inf)
def _nanmax(
    b: Builder,
    a: Array,
    axis: Any = None,
    *,
    keepdims: Any = False,
    initial: Any = None,
    where: Array | None = None,
    ufunc: np.ufunc,
    worst: complex,
) -> Array:
    mask = counted(a, where, skips_nan=True)
    if initial is not None or where is not None or mask is None:
        b.unless_exact()
    if mask is None or a.dtype.kind not in "fc":
        return reduce(b, a, axis, keepdims=keepdims, initial=initial, where=mask, ufunc=ufunc)
    axes, worst = axes_of(a, axis), complex(worst, worst) if a.dtype.kind == "c" else worst
    if initial is not None:  # A NaN there is skipped like any other.
        first = b.array(initial, a.dtype)
        start = only(b, first, is_a_number := ~first.isnan(), worst)
        extreme = reduce(b, a, axis, keepdims=keepdims, initial=start, where=mask, ufunc=ufunc)
        return only(b, extreme, mask.any(axes, keepdims) | is_a_number, math.nan)
    extreme = b.reduce(ufunc, check_not_empty(b, only(b, a, mask, worst), axes), axes, keepdims)
    b.warns_unless(has_a_number := mask.any(axes, keepdims))
    return only(b, extreme, has_a_number, math.nan)


@decomposes(np.nanargmax, ufunc=np.maximum, worst=-math.inf)
@decomposes(np.nanargmin, ufunc=np.minimum, worst=math.inf)
def _nanargmax(
    b: Builder, a: Array, axis: Any = None, *, keepdims: Any = False, ufunc: np.ufunc, worst: float
) -> Array:
    line, along = a.with_axis(axis)
    mask = counted(line, None, skips_nan=True)
    places = b.arg_reduce(ufunc, check_not_empty(b, only(b, line, mask, worst), [along]), along)
    if mask is not None:
        places = b.check(places, mask.any([along]), ValueError, "All-NaN slice encountered")
    return places.reshape(*reduced(a.shape, axes_of(a, axis), keepdims))


@shaped(np.count_nonzero)
def count_nonzero(a: Operand, axis: Any = None, *, keepdims: Any = False) -> Shape:
    return reduced(a.shape, axis, keepdims)


@decomposes(np.count_nonzero, exact=True)
def _count_nonzero(b: Builder, a: Array, axis: Any = None, *, keepdims: Any = False) -> Array:
    return a.astype(BOOL).astype(INDEX).sum(axes_of(a, axis), keepdims)


@shaped(np.average)
def average(
    a: Operand, axis: Any = None, weights: Operand = None, returned: Any = False, *, keepdims: Any = False
) -> list[Shape]:
    axes = reduced_axes(a.ndim, axis)
    given = axes if axis is None else several_axes(axis, a.ndim)
    if weights is not None and weights.ndim == len(given) < a.ndim:
        if not same_shape(weights.shape, tuple(a.shape[k] for k in given)):
            raise impossible(
                "the weights must be as many as the elements along the axis", weights.shape, a.shape
            )
    elif weights is not None and given == axes and not same_shape(weights.shape, a.shape):
        raise NoRule  # the type of the error depends on whether an axis is given
    return [reduced(a.shape, axis, keepdims)] * (1 + bool(returned))


@decomposes(np.average, exact=True)
def _average(
    b: Builder,
    a: Array,
    axis: Any = None,
    weights: Array | None = None,
    returned: Any = False,
    *,
    keepdims: Any = False,
) -> list[Array]:
    axes = axes_of(a, axis)
    if weights is None:
        a = b.check(a, product(reduced(a.shape, axes)) > 0, ZeroDivisionError, "the average has no elements")
        result = mean(b, a, axis, keepdims=keepdims)
        count = product([a.shape[place] for place in axes])
        return [result, b.full(result.shape, count, b.dtype)] if returned else [result]
    given = axes if axis is None else several_axes(axis, a.ndim)
    if weights.ndim == a.ndim and given == axes:
        weights = b.check_shape(weights, a.shape, "the weights differ in shape from the array")
    elif weights.ndim < a.ndim:
        weights = b.check_shape(weights, tuple(a.shape[k] for k in given), "the weights do not fit the axes")
        weights = weights.transpose(np.argsort(given).tolist()).expand(*(set(range(a.ndim)) - set(axes)))
    else:
        raise NoRule  # The order of the weights' axes depends on their sizes.
    a, weights = a.astype(b.dtype), weights.astype(b.dtype)
    scale = weights.sum(axes, keepdims)
    scale = b.check(scale, scale != 0, ZeroDivisionError, "Weights sum to zero, can't be normalized")
    result = (a * weights).sum(axes, keepdims) / scale
    return [result, scale.broadcast_to(result.shape)] if returned else [result]


@shaped(np.trapezoid, extent=2)
def trapezoid(y: Operand, x: Operand = None, dx: Operand = None, axis: Any = -1) -> Shape:
    if (dx is not None and dx.ndim) or (x is not None and x.ndim > 1 and not same_shape(x.shape, y.shape)):
        raise NoRule
    return replaced(y.shape, one_axis(axis, y.ndim))


@decomposes(np.trapezoid)
def _trapezoid(b: Builder, y: Array, x: Array | None = None, dx: Any = 1.0, axis: Any = -1) -> Array:
    axis = one_axis(axis, y.ndim)
    if x is not None:
        if x.ndim not in (1, y.ndim):
            raise NoRule
        dx = differences(b, x, axis) if x.ndim > 1 else differences(b, x, 0).placed(axis, y.ndim)
    areas: Array = b.map(np.add, *y.neighbours(axis)) * dx / 2.0
    return areas.sum([axis])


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


def _covariances(b: Builder, m: Array, y: Array | None, rowvar: Any, ddof: Any) -> Array:
    dtype = np.promote_types(b.dtype, np.float32)
    sets = (x.astype(dtype) for x in (m, y) if x is not None)
    rows = b.concatenate([x.with_rank(2) if rowvar or x.ndim < 2 else x.transpose((1, 0)) for x in sets], 0)
    rows = rows - mean(b, rows, 1, keepdims=True)
    return b.map(
        np.divide, b.matmul(rows, rows.conjugate().transpose((1, 0))), larger(rows.shape[1] - ddof, 0)
    )


def _squeezed(matrix: Array) -> Array:
    return matrix.reshape() if matrix.shape[0] == 1 else matrix


@decomposes(np.cov)
def _cov(
    b: Builder,
    m: Array,
    y: Array | None = None,
    rowvar: Any = True,
    bias: Any = False,
    ddof: Any = None,
    *,
    dtype: Any = None,
) -> Array:
    ddof = int(bias is not None and not bias) if ddof is None else as_index(ddof)  # NumPy asks `bias == 0`.
    return _squeezed(_covariances(b, m, y, rowvar, ddof))


@decomposes(np.corrcoef)
def _corrcoef(b: Builder, x: Array, y: Array | None = None, rowvar: Any = True) -> Array:
    matrix = _covariances(b, x, y, rowvar, 1)
    spread = b.map(np.sqrt, diagonal_of(b, matrix).real)
    ratios = matrix / spread.expand(1) / spread

    def clipped(part: Array) -> Array:
        return b.map(np.minimum, b.map(np.maximum, part, -1), 1)

    is_complex = ratios.dtype.kind == "c"
    return _squeezed(clipped(ratios.real) + clipped(ratios.imag) * 1j if is_complex else clipped(ratios))
