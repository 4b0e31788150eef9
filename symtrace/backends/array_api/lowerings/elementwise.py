"""The functions that work element by element and are no ufuncs."""

import math
from typing import Any

import numpy as np

from symtrace.backends.array_api.adapters.standard import POSITIVE
from symtrace.backends.array_api.lowerings.table import Call, lowers
from symtrace.backends.array_api.lowerings.ufuncs import apply


@lowers("where")
def where(c: Call, condition: Any, x: Any, y: Any, /) -> Any:
    # Here NumPy wraps a Python int that does not fit, as a cast does.
    x, y = (np.array(v) if type(v) is int else v for v in (x, y))
    return c.xp.where(c.array(condition, bool), c.operand(x), c.operand(y))


@lowers("clip", real=True)
def clip(c: Call, a: Any, low: Any, high: Any, /, *, casting: Any = None) -> Any:
    dtype = c.adapter.dtype(a)
    if dtype.kind in "iu":  # a Python int beyond the dtype limits nothing
        low = None if type(low) is int and low <= np.iinfo(dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(dtype).max else high
    a = c.array(a, c.promoted(a, *(bound for bound in (low, high) if bound is not None)))
    for bound, ufunc in ((low, np.maximum), (high, np.minimum)):
        a = a if bound is None else apply(c, ufunc, a, bound)
    return c.adapter.copy(a) if low is None and high is None else a


@lowers("round around")
def round_(c: Call, a: Any, decimals: Any = 0) -> Any:
    kind, scale = c.adapter.dtype(a).kind, 10.0 ** abs(int(decimals))
    if kind in "iu" and decimals >= 0:
        return c.adapter.copy(c.array(a))
    if not decimals:
        return apply(c, np.rint, a)
    there, back = (np.multiply, np.divide) if decimals > 0 else (np.divide, np.multiply)
    return apply(c, back, apply(c, np.rint, apply(c, there, a, scale)), scale)


@lowers("fix")
def fix(c: Call, x: Any) -> Any:
    return apply(c, np.trunc, x)


@lowers("real")
def real(c: Call, val: Any) -> Any:
    return c.xp.real(c.array(val)) if c.adapter.dtype(val).kind == "c" else c.array(val)


@lowers("imag")
def imag(c: Call, val: Any) -> Any:
    return (c.xp.imag if c.adapter.dtype(val).kind == "c" else c.xp.zeros_like)(c.array(val))


@lowers("angle")
def angle(c: Call, z: Any, deg: Any = False) -> Any:
    radians = c.xp.atan2(c.operand(imag(c, z)), c.operand(real(c, z)))
    return radians * (180 / math.pi) if deg else radians


@lowers("isreal iscomplex")
def isreal(c: Call, x: Any) -> Any:
    return apply(c, np.equal if c.op.name == "isreal" else np.not_equal, imag(c, x), 0)


@lowers("isposinf isneginf", real=True)
def is_signed_infinity(c: Call, x: Any) -> Any:
    return apply(c, np.equal, x, math.inf if c.op.name == "isposinf" else -math.inf)


@lowers("sinc")
def sinc(c: Call, x: Any) -> Any:
    x = c.operand(x)
    y = math.pi * c.xp.where(x == 0, c.like(1, x), x)
    return c.xp.where(x == 0, c.like(1, x), c.xp.sin(y) / y)


@lowers("i0", special=True, real=True)
def i0(c: Call, x: Any) -> Any:
    return c.adapter.special("i0")(c.operand(x))


@lowers("nan_to_num", real=True)
def nan_to_num(
    c: Call, x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    x = c.operand(x)
    if c.dtype.kind != "f":
        return c.adapter.copy(x)
    limits, result = np.finfo(c.dtype), c.xp.where(c.xp.isnan(x), c.operand(nan), x)
    result = c.xp.where(x == math.inf, c.operand(limits.max if posinf is None else posinf), result)
    return c.xp.where(x == -math.inf, c.operand(limits.min if neginf is None else neginf), result)


@lowers("isclose allclose")
def isclose(c: Call, a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    dtype = np.result_type(c.promoted(a, b), 1.0)
    a, b = c.array(a, dtype), c.array(b, dtype)
    allowed = apply(c, np.add, atol, apply(c, np.multiply, rtol, c.xp.abs(b)))
    close = (apply(c, np.less_equal, c.xp.abs(a - b), allowed) & c.xp.isfinite(b)) | (a == b)
    close = close | (c.xp.isnan(a) & c.xp.isnan(b)) if equal_nan else close
    return close if c.op.name == "isclose" else _as_bool(c, c.xp.all(close))


@lowers("array_equal")
def array_equal(c: Call, a1: Any, a2: Any, equal_nan: Any = False) -> bool:
    a, b = c.array(a1), c.array(a2)
    if tuple(a.shape) != tuple(b.shape):
        return False
    same = apply(c, np.equal, a, b)
    return _as_bool(c, c.xp.all(same | ((a != a) & (b != b)) if equal_nan else same))


def _as_bool(c: Call, array: Any) -> bool:
    return bool(c.adapter.read(array))


@lowers("polyval")
def polyval(c: Call, p: Any, x: Any) -> Any:
    p, x = c.operand(p), c.operand(x)
    total = c.xp.zeros_like(x)
    for place in range(p.shape[0]):
        total = apply(c, np.add, apply(c, np.multiply, total, x), p[place])
    return total


@lowers("select")
def select(c: Call, condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    result = c.operand(default)
    for place in reversed(range(len(condlist))):
        result = where(c, condlist[place], choicelist[place], result)
    return result


@lowers("mvlgamma", real=True)
def mvlgamma(c: Call, x: Any, p: Any) -> Any:
    from scipy.special import gammaln  # slow to import

    def check(above: Any) -> None:
        if not above.all():
            raise ValueError(f"mvlgamma with p={p} needs every element above (p - 1) / 2 = {(p - 1) / 2}")

    x = c.array(x)
    x = x * c.array(c.adapter.require(c.array(x > (p - 1) / 2, np.int8), check, POSITIVE), c.dtype)
    terms = apply(c, gammaln, x[..., None] - c.array(np.arange(p) / 2, c.dtype))
    return c.xp.sum(terms, axis=-1) + p * (p - 1) / 4 * math.log(math.pi)


@lowers("item")
def item(c: Call, a: Any) -> Any:
    return c.adapter.read(a).item()


@lowers("tolist")
def tolist(c: Call, a: Any) -> Any:
    return c.adapter.read(a).tolist()
