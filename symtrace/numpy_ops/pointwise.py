"""The functions that work element by element, and that NumPy makes of ufuncs."""

import math
from typing import Any

import numpy as np

from symtrace.core.arrays import Array
from symtrace.core.builder import BOOL, Builder
from symtrace.core.decompositions import decomposes
from symtrace.core.elementwise import elementwise
from symtrace.core.operands import NoRule, spec_of
from symtrace.core.shaped import Operand, shaped, unless_empty
from symtrace.core.shapes import Shape, all_equal, broadcast, larger, smaller
from symtrace.core.table import core, takes_out
from symtrace.core.writes import unless_read_only
from symtrace.ir.op import Aliasing, Prediction
from symtrace.ir.spec import Spec
from symtrace.symbolic.scalars import is_number, number_type, plain


@core(np.clip)
@takes_out
def clip(*args: Any, **kwargs: Any) -> Prediction:
    if len(args) != 3:
        raise NoRule
    spec_of(args[0])
    return elementwise(np.clip, args, kwargs)


@decomposes(np.clip, exact=True)
def _clip(
    b: Builder, a: Array, low: Any, high: Any, *, where: Array | None = None, casting: Any = None
) -> Array:
    has_no_top = False
    if a.dtype.kind in "iu":  # A Python int at or beyond the dtype's end limits nothing, not even `low`.
        limits = np.iinfo(a.dtype)
        if number_type(high) is int and low is not None and not np.can_cast(b.result_type(a, low), a.dtype):
            has_no_top = high >= limits.max
        low = larger(low, limits.min) if number_type(low) is int else low
        high = smaller(high, limits.max) if number_type(high) is int and a.dtype != np.uint64 else high
    bounds = {ufunc: bound for ufunc, bound in ((np.maximum, low), (np.minimum, high)) if bound is not None}
    a = a.astype(b.result_type(a, *bounds.values()))
    for ufunc, bound in bounds.items():  # In this order, a tie between zeros keeps `a`.
        limited = b.map(ufunc, bound if is_number(bound) else b.array(bound, a.dtype), a)
        a = limited if ufunc is np.maximum or has_no_top is False else b.where(has_no_top, a, limited)
    if where is not None and "out" in b.call.kwargs:
        b.unless_exact()  # A kernel would store the other elements too.
        return b.where(where, a.astype(b.dtype), b.held(b.call.kwargs["out"]))
    return a


@core(np.round, np.around)
def round_(a: Any, decimals: Any = 0) -> Prediction:
    prediction = elementwise(np.round, (a,), {"decimals": plain(decimals)})
    if spec_of(a).dtype.kind in "biu":  # some versions of NumPy hand back the array itself
        return Prediction(prediction.results, Aliasing.UNKNOWN, details=prediction.details)
    return prediction


@decomposes(np.round, np.around, exact=True)
def _round(b: Builder, a: Array, decimals: Any = 0) -> Array:
    decimals = int(decimals)
    if a.dtype.kind in "iu" and decimals >= 0:
        return a
    if not decimals:
        return b.map(np.rint, a)
    b.unless_exact()
    there, back = (np.multiply, np.divide) if decimals > 0 else (np.divide, np.multiply)
    scale = 10.0 ** min(abs(decimals), 308)
    return b.map(back, b.map(np.rint, b.map(there, a, scale)), scale).astype(b.dtype)


@shaped(np.angle, np.sinc, np.i0, np.fix, np.isreal, np.iscomplex, np.isposinf, np.isneginf)
def each_element(x: Operand, /, deg: Any = False) -> Shape:
    return tuple(x.shape)


@decomposes(np.angle, exact=True)
def _angle(b: Builder, z: Array, deg: Any = False) -> Array:
    radians = b.map(np.arctan2, z.imag.astype(b.dtype), z.real.astype(b.dtype))
    return radians * (180 / math.pi) if deg else radians


@decomposes(np.sinc)
def _sinc(b: Builder, x: Array) -> Array:
    x = x.astype(b.dtype)
    angle = math.pi * b.where(is_zero := x == 0, 1, x)
    return b.where(is_zero, 1, b.map(np.sin, angle) / angle)


@decomposes(np.fix)
def _fix(b: Builder, x: Array) -> Array:
    return b.map(np.trunc, x)


@decomposes(np.isreal, test=np.equal)
@decomposes(np.iscomplex, test=np.not_equal)
def _isreal(b: Builder, x: Array, *, test: np.ufunc) -> Array:
    return b.map(test, x.imag, 0)


@decomposes(np.isposinf, exact=True, infinity=math.inf)
@decomposes(np.isneginf, exact=True, infinity=-math.inf)
def _is_infinity(b: Builder, x: Array, *, infinity: float) -> Array:
    return x == infinity


def _unless_copied(x: Any, copy: Any = True, *_args: Any, **_options: Any) -> list[Any]:
    return [] if copy else unless_read_only(x)


@shaped(np.nan_to_num, writes=_unless_copied)
def nan_to_num(
    x: Operand, copy: Any = True, nan: Operand = None, posinf: Operand = None, neginf: Operand = None
) -> Prediction:
    return Prediction(x.shape, Aliasing.FRESH if copy else Aliasing.UNKNOWN)


@decomposes(np.nan_to_num)
def _nan_to_num(
    b: Builder, x: Array, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Array:
    if x.dtype.kind == "c":
        raise NoRule
    if x.dtype.kind != "f":
        return x
    limits, result = np.finfo(x.dtype), b.where(x.isnan(), b.array(nan, x.dtype), x)
    for infinity, given, usual in ((math.inf, posinf, limits.max), (-math.inf, neginf, limits.min)):
        result = b.where(x == infinity, b.array(usual if given is None else given, x.dtype), result)
    return result


@shaped(np.isclose, np.allclose)
def isclose(
    a: Operand, b: Operand, rtol: Operand = None, atol: Operand = None, equal_nan: Any = False
) -> Shape:
    return broadcast(*(x.shape for x in (a, b, rtol, atol) if x is not None))[0]


@decomposes(np.isclose)
@decomposes(np.allclose, of_all=True)
def _isclose(
    b: Builder,
    x: Any,
    y: Any,
    /,
    rtol: Any = 1e-5,
    atol: Any = 1e-8,
    equal_nan: Any = False,
    *,
    of_all: bool = False,
) -> Array:
    dtype = b.result_type(x, y, 1.0)  # The tolerance is in the dtype of `y` alone.
    x, y = b.array(x, dtype), b.array(y, dtype if is_number(y) else b.result_type(y, 1.0))
    close: Array = ((abs(x - y) <= abs(y) * rtol + atol) & b.map(np.isfinite, y)) | (x == y)
    close = close | (x.isnan() & y.isnan()) if equal_nan else close
    return close.all() if of_all else close


@shaped(np.array_equal, np.array_equiv)
def array_equal(a1: Operand, a2: Operand, equal_nan: Any = False) -> list[Shape]:
    return []


@decomposes(np.array_equal)
def _array_equal(b: Builder, a1: Array, a2: Array, equal_nan: Any = False) -> Array:
    def compare() -> Array:
        return ((a1 == a2) | (a1.isnan() & a2.isnan()) if equal_nan else a1 == a2).all()

    return b.cond(all_equal(a1.shape, a2.shape), compare, lambda: b.array(False), like=Spec.of((), BOOL))


@shaped(np.polyval)
def polyval(p: Operand, x: Operand) -> Shape:
    if p.ndim != 1:
        raise NoRule
    unless_empty(*p.shape)
    return tuple(x.shape)


@decomposes(np.polyval)
def _polyval(b: Builder, p: Array, x: Array) -> Array:
    if p.ndim != 1:
        raise NoRule
    p, x = p.astype(b.dtype), x.astype(b.dtype)
    return b.loop(p.shape[0], lambda k, total: total * x + p.at(0, k), b.full(x.shape, 0, b.dtype))
