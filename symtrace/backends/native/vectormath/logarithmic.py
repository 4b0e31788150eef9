"""Logarithms and the inverse hyperbolic functions. All write x as 2^e m, with m within sqrt(2) of 1."""

import math

from symtrace.backends.native.llvm.builder import Value
from symtrace.backends.native.vectormath.arithmetic import (
    LN2,
    LN10,
    copysign,
    format_of,
    mul_add,
    polynomial,
    to_bits,
)
from symtrace.backends.native.vectormath.coefficients import LOG

# Above this, x + 1 is as good as x, in both widths. Its square still fits a float32.
_LARGE = 2.0**60


def log(x: Value) -> Value:
    e, m = decompose(x)
    return mul_add(e, float(LN2), _log_near_one(m))


def log2(x: Value) -> Value:
    e, m = decompose(x)
    return mul_add(_log_near_one(m), float(1 / LN2), e)


def log10(x: Value) -> Value:
    """Exact at powers of ten, since people count digits with it."""
    e, m = decompose(x)
    # The first part multiplies exactly. Both are positive, so that an infinite e gives no NaN.
    high = math.floor(LN2 / LN10 * 2**16) / 2**16
    low = float((LN2 / LN10 * 2**16) % 1) / 2**16
    return mul_add(e, high, mul_add(_log_near_one(m), float(1 / LN10), e * low))


def log1p(x: Value) -> Value:
    return copysign(_log1p(x), x)


def arcsinh(x: Value) -> Value:
    """log1p(a + a^2 / (1 + sqrt(a^2 + 1))), where a = |x|."""
    size = abs(x)
    excess = size + size * size / (mul_add(size, size, 1).intrinsic("sqrt") + 1)
    return copysign(_log1p_or_log_of_twice(excess, size), x)


def arccosh(x: Value) -> Value:
    """log1p(t + sqrt(t^2 + 2 t)), where t = x - 1."""
    t = x - 1
    excess = t + mul_add(t, t, t + t).intrinsic("sqrt")
    return (x < 1).select(math.nan, _log1p_or_log_of_twice(excess, x))


def arctanh(x: Value) -> Value:
    """log1p(2 a / (1 - a)) / 2, where a = |x|."""
    size = abs(x)
    return copysign(_log1p((size + size) / (1 - size)) * 0.5, x)


def decompose(x: Value) -> tuple[Value, Value]:
    """e and m, both floats. If log(x) is infinite or NaN then e is that value, and m is still finite."""
    format = format_of(x)
    offset = -(format.rounder + format.bias)

    def normalize() -> list[Value]:
        tiny = x < format.smallest_normal
        shifted = tiny.select(x.like(offset - format.precision), offset)
        special = x.eq(0).select(x.like(-math.inf), (x < 0).select(math.nan, x))
        finite = (x > 0) & (x < math.inf)
        return [tiny.select(x * 2.0**format.precision, x), finite.select(shifted, special)]

    ordinary = (x >= format.smallest_normal) & (x < math.inf)
    normal, addend = x.builder.if_else(ordinary.all(), lambda: [x, x.like(offset)], normalize, likely=True)

    # Adding the distance from sqrt(1/2) to 1 carries into the exponent exactly when m would reach sqrt(2).
    one = 1 << format.fraction_bits
    distance = round((2 - math.sqrt(2)) * one)
    bits = to_bits(normal) + distance
    m = ((bits & (one - 1)) + (format.bias * one - distance)).bitcast(x.type)
    biased = bits.lshr(format.fraction_bits) | to_bits(x.like(format.rounder))
    return biased.bitcast(x.type) + addend, m


def _log_near_one(m: Value) -> Value:
    """2 arctanh(s), where s = f / (2 + f) and f = m - 1. As 2 s = f - s f, the leading term is exact."""
    f = m - 1
    s = f / (m + 1)
    square = s * s
    return mul_add(s, mul_add(square, polynomial(square, LOG), -f), f)


def _log1p(x: Value) -> Value:
    """log(u) + d / u, where u is 1 + x rounded and d is what the rounding lost. Drops the sign of zero."""
    u = x + 1
    correction = (x - (u - 1)) / u
    e, m = decompose(u)
    # The correction is NaN where the logarithm is infinite. Any finite number will do there.
    return mul_add(e, float(LN2), _log_near_one(m) + (correction > -1).select(correction, -1))


def _log1p_or_log_of_twice(excess: Value, x: Value) -> Value:
    """log1p(excess), or log(2 x) for a large x, where computing `excess` may have overflowed."""
    large = x > _LARGE
    return _log1p(large.select(x, excess)) + large.select(x.like(float(LN2)), 0)
