"""Reductions along axes."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from symtrace.core.arrays import Array
from symtrace.core.builder import BOOL, INDEX, Builder
from symtrace.core.decompositions import decomposes
from symtrace.core.derivatives import Adjoint, derivative
from symtrace.core.operands import NOT_GIVEN, NoRule, pinned, probe, shrunk, spec_of, with_shapes
from symtrace.core.shapes import (
    Shape,
    broadcast,
    broadcast_into,
    impossible,
    integers,
    larger,
    product,
    replaced,
    same_shape,
    several_axes,
)
from symtrace.core.table import define, positional_names
from symtrace.ir.details import NO_DETAILS, Details
from symtrace.ir.op import Prediction, Raises
from symtrace.ir.trees import map_leaves
from symtrace.symbolic.checking import require
from symtrace.symbolic.scalars import number_type

_NO_IDENTITY = (np.max, np.min, np.amax, np.amin, np.argmax, np.argmin)
_IDENTITY = object()  # as `initial`, where None means the first element
_ARRAYS = {"a", "where", "mean"}


def reduced_axes(rank: int, axis: Any) -> tuple[int, ...]:
    return tuple(range(rank)) if axis is None else tuple(sorted(several_axes(axis, rank)))


def reduced(shape: Shape, axis: Any, keepdims: Any = False) -> Shape:
    axes, keep = reduced_axes(len(shape), axis), keepdims is not NOT_GIVEN and bool(keepdims)
    return tuple(
        1 if place in axes else size for place, size in enumerate(shape) if keep or place not in axes
    )


def require_elements(shape: Shape, axis: Any) -> None:
    """What a reduction with no identity needs."""
    if not all(require(shape[place] > 0) for place in reduced_axes(len(shape), axis)):
        raise impossible("a reduction with no identity has no value on an empty axis", shape)


def _reduction(function: Callable[..., Any], names: tuple[str, ...], *args: Any, **kwargs: Any) -> Prediction:
    if len(args) > len(names) or not kwargs.keys().isdisjoint(names[: len(args)]):
        raise NoRule
    given = {**dict(zip(names, args, strict=False)), **kwargs}
    if "a" not in given:
        raise NoRule
    a, axis, keepdims = spec_of(given["a"]), given.get("axis"), bool(given.get("keepdims"))
    if not a.ndim and axis is not None:
        raise NoRule  # some functions let a scalar have an axis 0
    axes = reduced_axes(a.ndim, axis)
    small = {name: shrunk(given[name]) for name in given.keys() & _ARRAYS}
    small["axis"] = map_leaves(partial(pinned, operator.index), axis)
    small["keepdims"] = pinned(bool, given.get("keepdims", False))
    example = probe(function, **given | small)
    if function in _NO_IDENTITY and "initial" not in given:
        require_elements(a.shape, axis)
    if "where" in given:
        broadcast_into(spec_of(given["where"]).shape, a.shape, "where= does not broadcast to the operand")
    if "mean" in given and not same_shape(broadcast(spec_of(given["mean"]).shape, a.shape)[0], a.shape):
        raise NoRule
    result = with_shapes(example, [reduced(a.shape, axis, keepdims)])
    if given.keys() - {"a", "axis", "dtype", "keepdims", "ddof"}:
        return Prediction(result, raises=Raises.BY_DATA)
    return Prediction(result, details=Details(reduced_axes=axes, keepdims=keepdims) if a.ndim else NO_DETAILS)


for _function in (np.sum, np.prod, np.mean, np.var, np.std, np.any, np.all, *_NO_IDENTITY):
    _name = _function.__name__
    define(
        {"amax": "max", "amin": "min"}.get(_name, _name),
        _function,
        partial(_reduction, _function, positional_names(_function)),
        raises=Raises.NEVER,
        variant=_name if _name in ("amax", "amin") else "",
    )


def axes_of(a: Array, axis: Any) -> tuple[int, ...]:
    """Those that a reduction takes. Some functions let a scalar have an axis 0."""
    return reduced_axes(a.ndim, axis) if a.ndim else ()


def counted(a: Array, where: Array | None, skips_nan: bool) -> Array | None:
    """Which elements a reduction takes, unless it takes all."""
    if not (skips_nan and a.dtype.kind in "fc"):
        return None if where is None else where.astype(BOOL)
    return ~a.isnan() if where is None else ~a.isnan() & where


def only(b: Builder, a: Array, mask: Array | None, otherwise: Any) -> Array:
    return a if mask is None else b.where(mask, a, a.dtype.type(otherwise).item())


def check_not_empty(b: Builder, a: Array, axes: Sequence[int]) -> Array:
    count = product([a.shape[axis] for axis in axes])
    return b.check(a, count > 0, ValueError, "a reduction with no identity has no value on an empty axis")


@decomposes(np.sum, exact=True, ufunc=np.add)
@decomposes(np.prod, exact=True, ufunc=np.multiply)
@decomposes(np.any, exact=True, ufunc=np.logical_or)
@decomposes(np.all, exact=True, ufunc=np.logical_and)
@decomposes("max", ufunc=np.maximum)
@decomposes("min", ufunc=np.minimum)
@decomposes(np.nansum, exact=True, ufunc=np.add, skips_nan=True)
@decomposes(np.nanprod, exact=True, ufunc=np.multiply, skips_nan=True)
def reduce(
    b: Builder,
    a: Array,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: Any = False,
    initial: Any = _IDENTITY,
    where: Array | None = None,
    ufunc: np.ufunc,
    skips_nan: bool = False,
) -> Array:
    """The core's reductions have no mask and no initial value."""
    axes, mask = axes_of(a, axis), counted(a, where, skips_nan)
    if ufunc.identity is not None:
        if initial is None:
            raise NoRule  # NumPy then starts from the first element, and needs one.
        if dtype is None and type(ufunc.identity) is int and not np.can_cast(a.dtype, b.dtype):
            raise NoRule  # For a narrower `out=`, NumPy casts what it has so far, when its buffer is full.
        dtype = BOOL if type(ufunc.identity) is bool else b.dtype if dtype is None else dtype
        result = b.reduce(ufunc, only(b, a, mask, ufunc.identity).astype(dtype), axes, keepdims)
        return result if initial is _IDENTITY else b.map(ufunc, b.array(initial, dtype), result)
    b.unless_exact()
    a = a if dtype is None else a.astype(dtype)
    if initial is None or initial is _IDENTITY:
        return b.reduce(ufunc, check_not_empty(b, a, axes), axes, keepdims)
    initial = b.array(initial, a.dtype)
    a = a if mask is None else b.where(mask, a, initial)
    for place in axes:
        a = b.concatenate([initial.broadcast_to(replaced(a.shape, place, 1)), a], place)
    return b.reduce(ufunc, a, axes, keepdims) if axes else b.map(ufunc, initial, a)


def _count(a: Array, axes: Sequence[int], keepdims: Any, mask: Array | None) -> Any:
    if mask is None:
        return product([a.shape[axis] for axis in axes])
    return mask.broadcast_to(a.shape).astype(INDEX).sum(axes, keepdims)


def _quotient(b: Builder, total: Array, count: Any, is_result: bool = True) -> Array:
    """NumPy divides by an int64, and keeps the dtype of the total, which for a result is that of `out=`."""
    if is_result and "out" in b.call.kwargs and b.dtype.kind == total.dtype.kind and b.dtype != total.dtype:
        b.unless_exact()
        total = total.astype(b.dtype)
    wide = b.widest(total.dtype)
    count = count.astype(np.finfo(wide).dtype) if isinstance(count, Array) else count
    return b.map(np.divide, total.astype(wide), count).astype(total.dtype)


def _mean_of(
    b: Builder, a: Array, axes: Sequence[int], keepdims: Any, mask: Array | None, is_result: bool = True
) -> Array:
    count = _count(a, axes, keepdims, mask)
    b.warns_unless(count > 0)
    return _quotient(b, only(b, a, mask, 0).sum(axes, keepdims), count, is_result)


def _inexact(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(float) if dtype.kind in "biu" else dtype.newbyteorder("=")


@decomposes(np.mean, exact=True)
@decomposes(np.nanmean, exact=True, skips_nan=True)
def mean(
    b: Builder,
    a: Array,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: Any = False,
    where: Array | None = None,
    skips_nan: bool = False,
) -> Array:
    if dtype is None:  # Of all these functions, only `np.mean` widens float16.
        dtype = np.promote_types(_inexact(a.dtype), b.dtype if skips_nan else np.float32)
    terms = a.astype(dtype)
    if terms.dtype.kind not in "fc":
        b.unless_exact()  # The cast of a NaN to an integer is undefined.
    return _mean_of(b, terms, axes_of(a, axis), keepdims, counted(a, where, skips_nan))


@decomposes(np.var, exact=True)
@decomposes(np.std, exact=True, takes_root=True)
@decomposes(np.nanvar, exact=True, skips_nan=True)
@decomposes(np.nanstd, exact=True, skips_nan=True, takes_root=True)
def _variance(
    b: Builder,
    a: Array,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: Any = False,
    where: Array | None = None,
    mean: Array | None = None,
    correction: Any = None,
    skips_nan: bool = False,
    takes_root: bool = False,
) -> Array:
    axes, mask, dtype = axes_of(a, axis), counted(a, where, skips_nan), np.dtype(dtype or _inexact(a.dtype))
    if dtype.kind not in "fc" or (a.dtype.kind == "c" and dtype.kind != "c"):
        raise NoRule
    if mean is not None or (skips_nan and dtype != a.dtype):
        b.unless_exact()
    if mean is None:
        mean = _mean_of(b, a.astype(dtype), axes, True, mask, is_result=False)
    is_in_place = skips_nan and a.dtype.kind in "fc"  # `nanvar` works in a copy of the array.
    deviations = (a - mean).astype(_inexact(a.dtype)) if is_in_place else a - mean
    squares = only(b, deviations, mask, 0).squared_magnitude()
    count, ddof = _count(a, axes, keepdims, mask), ddof if correction is None else correction
    if number_type(ddof) is int and mask is None:
        b.warns_unless(count > ddof)
        freedom = larger(count - ddof, 0)
    else:
        freedom = b.array(count, float) - b.array(ddof, float)
        b.warns_unless(freedom > 0)
        freedom = b.where(freedom <= 0, math.nan if is_in_place else 0, freedom)
    variance = _quotient(b, squares.astype(np.finfo(dtype).dtype).sum(axes, keepdims), freedom)
    return b.map(np.sqrt, variance) if takes_root else variance


def _spread_back(b: Adjoint, g: Array, a: Any) -> tuple[Array, tuple[int, ...]]:
    """The cotangent of a core reduction, with axes of one for those reduced; and those."""
    if (axes := b.call.details.reduced_axes) is None or not isinstance(a, Array):
        raise NoRule
    return g if b.call.details.keepdims else g.expand(*axes), axes


@derivative(np.sum)
def _of_sum(b: Adjoint, g: Array, y: Array, a: Any, *_: Any, **__: Any) -> None:
    b.add(a, _spread_back(b, g, a)[0].broadcast_to(a.shape))


@derivative("math.fsum", "builtins.sum")
def _of_pythons_sum(b: Adjoint, g: Array, y: Any, items: Any, start: Any = 0) -> None:
    if len(shape := spec_of(items).shape) != 1:
        raise NoRule
    b.add(items, g.broadcast_to(shape))
    b.add(start, g)


@derivative("max", "min")
def _of_extreme(b: Adjoint, g: Array, y: Array, a: Any, *_: Any, **__: Any) -> None:
    """Ties share equally. The extreme is found again, since a replay may have rounded `y` otherwise."""
    g, axes = _spread_back(b, g, a)
    ufunc, beaten = (np.maximum, np.less) if b.op.name == "max" else (np.minimum, np.greater)
    is_extreme = ~b.map(beaten, a, b.reduce(ufunc, a, axes, True))
    share = g / is_extreme.astype(np.finfo(g.dtype).dtype).sum(axes, True)
    b.add(a, b.where(is_extreme, share, 0), is_masked=True)


@derivative("logaddexp.reduce")
def _of_log_of_sum(b: Adjoint, g: Array, y: Array, a: Any, axis: Any = 0, *, keepdims: Any = False) -> None:
    x = b.array(a, y.dtype)
    if x.ndim and not keepdims:
        axes = range(x.ndim) if axis is None else sorted(one % x.ndim for one in integers(axis))
        g, y = g.expand(*axes), y.expand(*axes)
    b.add(a, b.times(g, b.map(np.exp, x - y)))


def products_before(b: Builder, x: Array, axis: int) -> Array:
    """For each element, the product of those ahead of it. It takes no division, so zeros do no harm."""
    length = x.shape[axis]
    padded = b.concatenate([b.full(replaced(x.shape, axis, 1), 1, x.dtype), x], axis)
    return b.scan(np.multiply, padded.slice(axis, 0, length), axis)


def products_of_others(b: Builder, rows: Array) -> Array:
    last = rows.ndim - 1
    return products_before(b, rows, last) * products_before(b, rows.flip(last), last).flip(last)


@derivative(np.prod)
def _of_prod(b: Adjoint, g: Array, y: Array, a: Any, *_: Any, **__: Any) -> None:
    g, axes = _spread_back(b, g, a)
    moved, order = a.astype(y.dtype).to_end(axes), [*sorted({*range(a.ndim)} - {*axes}), *axes]
    rows = moved.reshape(*reduced(a.shape, axes), product(moved.shape[-len(axes) :] if axes else ()))
    others = products_of_others(b, rows).reshape(*moved.shape).transpose(np.argsort(order).tolist())
    b.add(a, b.times(g, others))
