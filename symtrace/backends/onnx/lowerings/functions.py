"""The real functions that ONNX lacks, or onnxruntime has only in single precision. All take float64."""

import math
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

import numpy as np

from symtrace.backends.onnx.builder import FLOAT, binary, op
from symtrace.backends.onnx.tensors import array, cast, isfinite, isinf, isnan, larger, smaller, where

exp, log, sqrt, _sin, _cos, tanh, floor, rint = (
    partial(op, name) for name in ("Exp", "Log", "Sqrt", "Sin", "Cos", "Tanh", "Floor", "Round")
)
_LN2, _HUGE, _ERFC_CENTRE = math.log(2), 1e150, 3.75
_PI_IN_PARTS = (3.1415926534682512, 1.2154201012607932e-10, 4.044532497591901e-21)  # 33, 33 and 53 bits
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)


def power(x: Any, y: Any) -> Any:
    dtype = getattr(x, "dtype", FLOAT)
    return binary("Pow", array(x, dtype), array(y, dtype))


def signbit(x: Any) -> Any:
    """ONNX cannot see the sign of a NaN."""
    return (x < 0) | (1 / x < 0)


def copysign(x: Any, y: Any) -> Any:
    return abs(x) * (1 - 2 * cast(signbit(y), x.dtype))


def _polynomial(x: Any, coefficients: Iterable[float]) -> Any:
    total, *rest = reversed(list(coefficients))
    for coefficient in rest:
        total = x * total + coefficient
    return total


def _less_half_turns(x: Any, count: Any, whole: Any, far: Any) -> Any:
    """onnxruntime's float64 sine and cosine lose their digits near a zero, so the reduction is made here."""
    high, middle, low = _PI_IN_PARTS
    sign = 1 - 2 * (whole - 2 * floor(whole / 2))
    return where(abs(x) > 1e6, far, sign * _sin(x - count * high - count * middle - count * low))


def sin(x: Any) -> Any:
    count = rint(x / math.pi)
    return where(x.equals(0), x, _less_half_turns(x, count, count, _sin(x)))


def cos(x: Any) -> Any:
    count = floor(x / math.pi) + 1
    return where(abs(x) < 1, _cos(x), _less_half_turns(x, count - 0.5, count, _cos(x)))


def expm1(x: Any) -> Any:
    half = tanh(x / 2)
    return where(abs(x) < 1e-17, x, where(abs(x) < 0.5, 2 * half / (1 - half), exp(x) - 1))


def log1p(x: Any) -> Any:
    """The quotient makes up for the rounding of the sum."""
    total = x + 1
    return where(total.equals(1) | (x > np.finfo(float).max), x, log(total) * (x / (total - 1)))


def _logarithm(base: float, x: Any) -> Any:
    """Exact at the powers of the base, since code rounds these results down."""
    rough = log(x) / math.log(base)
    return where(power(base, rint(rough)).equals(x), rint(rough), rough)


def arctan2(y: Any, x: Any) -> Any:
    is_steep = abs(y) > abs(x)
    low, high = where(is_steep, abs(x), abs(y)), where(is_steep, abs(y), abs(x))
    slope = where(low.equals(high), cast(high > 0, FLOAT), low / high)
    guess = cast(op("Atan", cast(slope, np.float32)), FLOAT)
    # The quotient is the tangent of the guess's error. What it leaves is of the order of that error cubed.
    angle = guess + (slope * _cos(guess) - _sin(guess)) / (_cos(guess) + slope * _sin(guess))
    angle = where(is_steep, math.pi / 2 - angle, angle)
    return copysign(where(signbit(x), math.pi - angle, angle), y)


def hypot(x: Any, y: Any) -> Any:
    high = larger(abs(x), abs(y))
    scale = where(high > _HUGE, 2.0**-600, where(high < 1 / _HUGE, 2.0**600, 1.0))
    a, b = x * scale, y * scale
    return where(isinf(x) | isinf(y), math.inf, sqrt(a * a + b * b) / scale)


def cosh(x: Any) -> Any:
    root = exp(abs(x) / 2)  # e**x overflows before the result does
    return where(abs(x) < 700, (exp(x) + exp(-x)) / 2, root / 2 * root)


def sinh(x: Any) -> Any:
    grown = expm1(abs(x))
    return copysign(where(abs(x) < 30, (grown + grown / (grown + 1)) / 2, cosh(x)), x)


def arcsinh(x: Any) -> Any:
    a = abs(x)
    return copysign(where(a > _HUGE, log(a) + _LN2, log1p(a + a * a / (1 + sqrt(1 + a * a)))), x)


def arccosh(x: Any) -> Any:
    near = log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1))
    return where(x > _HUGE, log(x) + _LN2, near)


def cbrt(x: Any) -> Any:
    root = copysign(power(abs(x), 1 / 3), x)
    return where(isfinite(x) & ~x.equals(0), root - (root - x / (root * root)) / 3, x)


def _log_of_sum(scale: float, x: Any, y: Any) -> Any:
    return where(x.equals(y), x + _LN2 / scale, larger(x, y) + log1p(exp(abs(x - y) * -scale)) / scale)


@cache
def _erfc_coefficients() -> list[float]:
    """Of `(1 + 2x) exp(x**2) erfc(x)`, which is smooth in a variable that maps all x >= 0 to [-1, 1]."""
    from scipy.special import erfcx  # slow to import

    def scaled(t: Any) -> Any:
        x = _ERFC_CENTRE * (1 + t) / (1 - t)
        return (1 + 2 * x) * erfcx(x)

    chebyshev: Any = np.polynomial.chebyshev
    points = chebyshev.chebpts1(400)
    return list(chebyshev.cheb2poly(chebyshev.chebfit(points, scaled(points), 23)))


def erfc(x: Any) -> Any:
    a = smaller(abs(x), 30.0)
    scaled = _polynomial((a - _ERFC_CENTRE) / (a + _ERFC_CENTRE), _erfc_coefficients()) / (1 + 2 * a)
    coarse = floor(a * 1024) / 1024  # its square is exact
    tail = scaled * exp((coarse - a) * (coarse + a)) * exp(-coarse * coarse)
    return where(x < 0, 2 - tail, tail)


def erf(x: Any) -> Any:
    series = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(18)]
    return where(abs(x) < 1, x * _polynomial(x * x, series), copysign(1 - erfc(abs(x)), x))


def gammaln(x: Any) -> Any:
    """Stirling's series, ten steps up for a small argument, and reflected for a negative one."""
    a = abs(x)
    is_small, steps = a < 10, math.prod((a + n for n in range(1, 10)), start=a)
    z = where(is_small, a + 10, a)
    series = (z - 0.5) * (log(z) - 1) + (math.log(2 * math.pi) - 1) / 2
    result = series + _polynomial(1 / (z * z), _STIRLING) / z - where(is_small, log(steps), 0)
    reflected = math.log(math.pi) - log(a) - log(abs(sin(math.pi * (a - rint(a))))) - result
    result = where(x < 0, reflected, where(x.equals(1) | x.equals(2), 0, result))
    return where(isinf(x) | isnan(x), x, result)


def _cosine_of(sine: Any) -> Any:
    return sqrt((1 - sine) * (1 + sine))


IN_DOUBLE: dict[str, Callable[..., Any]] = {
    **{f.__name__: f for f in (expm1, log1p, arctan2, hypot, cosh, sinh, arcsinh, arccosh, cbrt)},
    **{f"scipy.special.{f.__name__}": f for f in (erf, erfc, gammaln)},
    "scipy.special.expit": lambda x: where(x < 0, exp(x), 1) / (1 + exp(-abs(x))),
    "scipy.special.ndtr": lambda x: erfc(x * -math.sqrt(0.5)) / 2,
    "sin": sin,
    "cos": cos,
    "tan": lambda x: sin(x) / cos(x),
    "arctan": lambda x: arctan2(x, array(1.0)),
    "arcsin": lambda x: arctan2(x, _cosine_of(x)),
    "arccos": lambda x: arctan2(_cosine_of(x), x),
    "arctanh": lambda x: copysign(log1p(2 * abs(x) / (1 - abs(x))) / 2, x),
    "exp2": partial(power, 2.0),
    "log2": partial(_logarithm, 2.0),
    "log10": partial(_logarithm, 10.0),
    "logaddexp": partial(_log_of_sum, 1.0),
    "logaddexp2": partial(_log_of_sum, _LN2),
}
