"""The calls that work element by element."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from symtrace.formats.onnx import tensors as t
from symtrace.formats.onnx.builder import BOOL, END, FLOAT, NoForm, Tensor, branch, check, loop, op
from symtrace.formats.onnx.lowerings import functions
from symtrace.formats.onnx.lowerings.table import Call, lowers
from symtrace.formats.onnx.lowerings.ufuncs import apply, kind_of, promoted
from symtrace.formats.onnx.tensors import array, cast


def call(
    ufunc: Any, c: Call, *x: Any, dtype: Any = None, casting: Any = None, order: Any = None, subok: Any = None
) -> Any:
    if any(item is None or isinstance(item, str) for item in x):
        raise NoForm("not with these arguments")
    return apply(ufunc, *x, dtype=dtype)


def outer(ufunc: Any, c: Call, a: Any, b: Any, /, *, dtype: Any = None) -> Any:
    a, b = array(a), array(b)
    return apply(ufunc, t.placed(a, 0, a.ndim + b.ndim), b, dtype=dtype)


@lowers("where")
def where(c: Call, condition: Any, x: Any, y: Any, /) -> Any:
    # Here NumPy wraps a Python int that does not fit, as a cast does.
    return t.where(array(condition, BOOL), *(cast(array(side), c.dtype) for side in (x, y)))


@lowers("clip")
def clip(c: Call, a: Any, low: Any, high: Any, /, *, casting: Any = None) -> Any:
    a = array(a)
    dtype = promoted(a, *(bound for bound in (low, high) if bound is not None))
    for bound, ufunc, within, end in (
        (low, np.maximum, t.larger, "min"),
        (high, np.minimum, t.smaller, "max"),
    ):
        if bound is not None and kind_of(bound) is int and dtype.kind in "iu":
            limit = getattr(np.iinfo(dtype), end)  # a Python int beyond the dtype limits nothing
            bound = within(bound, min(limit, END) if isinstance(bound, Tensor) else limit)
            bound = replace(bound, weak=True) if isinstance(bound, Tensor) else bound
        a = a if bound is None else apply(ufunc, cast(a, dtype), array(bound, dtype))
    return a


@lowers("round around")
def round_(c: Call, a: Any, decimals: Any = 0) -> Any:
    a, decimals = array(a), int(decimals)
    if a.dtype.kind in "iu" and decimals >= 0:
        return a
    if not decimals:
        return apply(np.rint, a)
    there, back = (np.multiply, np.divide) if decimals > 0 else (np.divide, np.multiply)
    return apply(back, apply(np.rint, apply(there, a, 10.0 ** abs(decimals))), 10.0 ** abs(decimals))


@lowers("fix")
def fix(c: Call, x: Any) -> Any:
    return apply(np.trunc, x)


@lowers("real")
def real(c: Call, val: Any) -> Any:
    return array(val)


@lowers("imag iscomplex isreal")
def imag(c: Call, val: Any) -> Any:
    return t.full_like(array(val), c.op.name == "isreal", BOOL if c.dtype is None else c.dtype)


@lowers("angle")
def angle(c: Call, z: Any, deg: Any = False) -> Any:
    return apply(np.multiply, apply(np.arctan2, 0, c.operand(z)), 180 / math.pi if deg else 1)


@lowers("isposinf isneginf")
def is_signed_infinity(c: Call, x: Any) -> Any:
    return apply(np.equal, x, math.inf if c.op.name == "isposinf" else -math.inf)


@lowers("sinc")
def sinc(c: Call, x: Any) -> Any:
    y = apply(np.multiply, c.operand(x), math.pi)
    return t.where(apply(np.equal, y, 0), 1, apply(np.divide, apply(np.sin, y), y))


@lowers("nan_to_num")
def nan_to_num(
    c: Call, x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    x = c.operand(x)
    if c.dtype.kind != "f":
        return x
    limits, result = np.finfo(c.dtype), t.where(t.isnan(x), c.operand(nan), x)
    for infinity, given, usual in ((math.inf, posinf, limits.max), (-math.inf, neginf, limits.min)):
        result = t.where(apply(np.equal, x, infinity), c.operand(usual if given is None else given), result)
    return result


@lowers("isclose allclose")
def isclose(c: Call, a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    dtype = np.result_type(promoted(a, b), 1.0)
    a, b = array(a, dtype), array(b, dtype)
    allowed = apply(np.add, atol, apply(np.multiply, rtol, apply(np.absolute, b)))
    near = apply(np.less_equal, apply(np.absolute, apply(np.subtract, a, b)), allowed)
    close = (near & t.isfinite(b)) | apply(np.equal, a, b)
    close = close | (t.isnan(a) & t.isnan(b)) if equal_nan else close
    return close if c.op.name == "isclose" else t.every(close)


def same_array(a: Tensor, b: Tensor, equal_nan: bool = True) -> Tensor:
    def compare() -> list[Tensor]:
        same = apply(np.equal, a, b)
        return [t.every(same | (t.isnan(a) & t.isnan(b)) if equal_nan else same)]

    if a.ndim != b.ndim:
        return array(False)
    return branch(t.every(t.vector(a.shape).equals(t.vector(b.shape))), compare, lambda: [array(False)])[0]


@lowers("array_equal")
def array_equal(c: Call, a1: Any, a2: Any, equal_nan: Any = False) -> Any:
    return same_array(array(a1), array(a2), bool(equal_nan))


@lowers("polyval")
def polyval(c: Call, p: Any, x: Any) -> Any:
    p, x = c.operand(p), c.operand(x)

    def turn(place: Tensor, total: Tensor) -> list[Any]:
        return [None, apply(np.add, apply(np.multiply, total, x), t.gather(p, place, 0))]

    return loop(array(p.size(0)), None, [t.full_like(x, 0, c.dtype)], turn)


@lowers("select")
def select(c: Call, condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    result = c.operand(default)
    for condition, choice in reversed(list(zip(t.rows(condlist), t.rows(choicelist), strict=True))):
        result = where(c, condition, choice, result)
    return result


@lowers("mvlgamma")
def mvlgamma(c: Call, x: Any, p: Any) -> Any:
    x, p = array(x, FLOAT), int(p)
    check(t.every(x > (p - 1) / 2), f"ValueError: mvlgamma with p={p} needs every element above (p - 1) / 2")
    terms = functions.gammaln(t.unsqueeze(x, [x.ndim]) - np.arange(p) / 2)
    total = op("ReduceSum", terms, t.vector([x.ndim]), rank=x.ndim, keepdims=0)
    return total + p * (p - 1) / 4 * math.log(math.pi)


@lowers("item")
def item(c: Call, a: Any) -> Any:
    if a.dtype == np.uint64:
        t.check_fits(t.reshape(a, []), np.dtype(np.int64))
    return t.reshape(a, []) if a.ndim else a
