"""Medians and quantiles."""

import math
from typing import Any

import numpy as np

from symtrace.core.arrays import Array
from symtrace.core.builder import INDEX, Builder
from symtrace.core.decompositions import decomposes
from symtrace.core.operands import NoRule, spec_of
from symtrace.core.shaped import Operand, shaped, unless_empty
from symtrace.core.shapes import Shape, larger, product
from symtrace.core.writes import overwrites_input
from symtrace.numpy_ops.reductions import axes_of, reduced
from symtrace.symbolic.scalars import Sym

_NAN = (np.nan,)
_LONG_ROW = 600  # from which `nanmedian` takes the rows one by one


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


def _around(b: Builder, a: Array, axis: Any, fractions: Array, skips_nan: bool) -> tuple[Array, Array, Array]:
    """The elements on either side of each quantile, along a last axis, and how far it lies between them."""
    axes, missing = axes_of(a, axis), math.nan if a.dtype.kind in "fc" else 0
    kept, count = reduced(a.shape, axes), product([a.shape[place] for place in axes])
    if axis is not None and len(axes) > 1 and not skips_nan:  # NumPy merges them by a reshape with -1.
        a = b.check(a, product(kept) > 0, ValueError, "cannot reshape array of size 0")
    rows = b.sort(a.to_end(axes).reshape(*kept, count), len(kept))
    rows = b.concatenate([rows, b.full((*kept, 1), missing, a.dtype)], -1)  # for an empty row to take
    last = larger(count - 1, 0)
    if skips_nan := skips_nan and a.dtype.kind in "fc":
        last = b.map(np.maximum, (~rows.isnan()).astype(INDEX).sum([-1], True) - 1, 0)
    places = fractions * last
    below = b.map(np.floor, places).astype(INDEX)
    above = b.map(np.minimum, below + 1, last)
    if skips_nan:
        low, high = (rows.take_along(end, len(kept)) for end in (below, above))
    else:
        has_nan = (top := rows.slice(-1, last, 1)).isnan()
        low, high = (b.where(has_nan, top, rows.take(end, -1)) for end in (below, above))
    beyond = (places - below).astype(np.promote_types(b.dtype, np.float32))
    return low, high, b.where(count > 0, beyond, math.nan)


@decomposes(np.median)
@decomposes(np.nanmedian, skips_nan=True)
def _median(
    b: Builder,
    a: Array,
    axis: Any = None,
    *,
    overwrite_input: Any = False,
    keepdims: Any = False,
    skips_nan: bool = False,
) -> Array:
    a, axes = a.astype(np.promote_types(b.dtype, np.float32)), axes_of(a, axis)
    low, high, beyond = _around(b, a, axis, b.full((1,), 0.5, float), skips_nan)
    middle = b.where(is_odd := beyond == 0, low / 1, (low + high) / 2)  # as a mean does to a complex infinity
    if (
        skips_nan and len(axes) < a.ndim
    ):  # For short rows NumPy adds two in the result's dtype, even the same.
        halved = (low + b.where(is_odd, low, high)).astype(b.dtype) / 2
        middle = b.where(product([a.shape[place] for place in axes]) < _LONG_ROW, halved, middle)
    return b.where(low.isnan(), low, middle).reshape(*reduced(a.shape, axes, keepdims))


@decomposes(np.quantile)
@decomposes(np.percentile, whole=100)
@decomposes(np.nanquantile, skips_nan=True)
@decomposes(np.nanpercentile, whole=100, skips_nan=True)
def _quantile(
    b: Builder,
    a: Array,
    q: Any,
    axis: Any = None,
    *,
    overwrite_input: Any = False,
    method: Any = "linear",
    keepdims: Any = False,
    whole: int = 1,
    skips_nan: bool = False,
) -> Array:
    if method != "linear":
        raise NoRule
    given: Any = q if isinstance(q, Sym) else b.array(q) if b.has_operands(q) else np.asarray(q)
    q = b.check(b.array(q, float), (given >= 0) & (given <= whole), ValueError, "a quantile is out of range")
    if not skips_nan:
        count = product([a.shape[place] for place in axes_of(a, axis)])
        q = b.check(q, count > 0, IndexError, "a quantile of no elements")
    low, high, beyond = _around(b, a, axis, q.flat() / whole, skips_nan)
    if whole == 1 and spec_of(given).dtype.kind != "f":  # NumPy takes the element, even beside an infinity.
        between = low
    else:
        gap = high - low  # NumPy takes it in the array's own dtype, where it may wrap.
        between = b.where(beyond < 0.5, low + gap * beyond, high - gap * (1 - beyond))
    return between.moveaxis(-1, 0).reshape(*q.shape, *reduced(a.shape, axes_of(a, axis), keepdims))
