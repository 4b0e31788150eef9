"""power, cbrt and hypot."""

import math
from fractions import Fraction

from symtrace.backends.native.llvm.builder import F64, Value
from symtrace.backends.native.vectormath.arithmetic import (
    LN2,
    at_least,
    at_most,
    clamp,
    copysign,
    evaluate,
    exact_product,
    exact_sum,
    format_of,
    mul_add,
    polynomial,
    power_of_two,
    split_constant,
    to_bits,
)
from symtrace.backends.native.vectormath.coefficients import CBRT, POWER_LOG
from symtrace.backends.native.vectormath.exponential import exp_of_sum, ln2_parts
from symtrace.backends.native.vectormath.logarithmic import decompose

# An even exponent so large that every base but 1 and -1 overflows or underflows.
_SATURATING_EXPONENT = 2.0**70


def power(x: Value, y: Value) -> Value:
    """exp(y log |x|), with the product in extra precision because exp magnifies its error."""
    y = clamp(y, _SATURATING_EXPONENT)
    times_log = _times_log_in_float64 if x.type.bits == 32 else _times_log_in_pairs
    result = exp_of_sum(*times_log(y, *decompose(abs(x))))
    ordinary = (x > 0) & (x < math.inf) & y.eq(y)
    return x.builder.if_else(ordinary.all(), lambda: [result], lambda: [_special_power(x, y, result)])[0]


def _special_power(x: Value, y: Value, result: Value) -> Value:
    """Correct `result` for the bases that are not positive and finite, as C's pow defines them."""
    size = abs(x)
    limit = (size.eq(0) ^ (y > 0)).select(x.like(math.inf), 0)
    result = ((size.eq(0) | size.eq(math.inf)) & y.eq(y)).select(limit, result)
    whole = _is_whole(y)
    result = (whole & ~_is_whole(y * 0.5)).select(copysign(result, x), result)
    result = ((x < 0) & (x > -math.inf) & ~whole).select(math.nan, result)
    return (y.eq(0) | x.eq(1)).select(1, result)


def _is_whole(x: Value) -> Value:
    return x.intrinsic("trunc").eq(x)


def _times_log_in_float64(y: Value, e: Value, m: Value) -> tuple[Value, Value]:
    """y log(2^e m) as the sum of two float32."""
    m = m.convert(F64)
    s = (m - 1) / (m + 1)
    log_m = s * evaluate(s * s, (2, 2 / 3, *POWER_LOG[32]))
    product = y.convert(F64) * mul_add(e.convert(F64), float(LN2), log_m)
    high = product.convert(y.type)
    return high, (product - high.convert(F64)).convert(y.type)


def _times_log_in_pairs(y: Value, e: Value, m: Value) -> tuple[Value, Value]:
    """y log(2^e m) as the sum of two float64, to about 63 bits.

    log(m) = 2 s + 2/3 s^3 + s^5 P(s^2), where s = (m - 1) / (m + 1). The first two terms need pairs.
    """
    numerator = m - 1
    denominator, denominator_low = exact_sum(m.like(1), m)
    reciprocal = 1 / denominator
    s = numerator * reciprocal
    back, back_low = exact_product(s, denominator)
    s_low = (numerator - back - mul_add(s, denominator_low, back_low)) * reciprocal

    square, square_low = exact_product(s, s)
    cube, cube_low = exact_product(square, s)
    two_thirds, two_thirds_low = split_constant(Fraction(2, 3), 53, 53)
    cubic, low = exact_product(cube, m.like(two_thirds))
    low = mul_add(mul_add(square_low, s, cube_low), two_thirds, low)
    low = mul_add(s_low, evaluate(square, (2, 2, 2)), low)  # The derivative is 2 / (1 - s^2).
    low = mul_add(cube, mul_add(square, polynomial(square, POWER_LOG), two_thirds_low), low)

    ln2_high, ln2_low = ln2_parts(m)
    high, first_error = exact_sum(e * ln2_high, s + s)
    high, second_error = exact_sum(high, cubic)
    high, low = exact_sum(high, mul_add(e, ln2_low, first_error + second_error) + low)
    product, product_low = exact_product(y, high)
    return product, mul_add(y, low, product_low)


def cbrt(x: Value) -> Value:
    """2^k cbrt(2^j m), where e = 3 k + j and j is -1, 0 or 1, by Newton's method."""
    format = format_of(x)
    e, m = decompose(abs(x))
    rounder = format.rounder + format.bias
    biased_k = mul_add(e, 1 / 3, rounder)
    j = mul_add(biased_k - rounder, -3, e)
    target = m * _power_of_unit_exponent(2, j)
    root = polynomial(m, CBRT) * _power_of_unit_exponent(2 ** (1 / 3), j)
    for _ in range(x.type.bits // 32):  # Each step doubles the 15 correct bits.
        square = root * root
        root = root - mul_add(square, root, -target) / (square * 3)
    return (abs(e) < math.inf).select(copysign(root * power_of_two(to_bits(biased_k), x), x), x)


def _power_of_unit_exponent(base: float, j: Value) -> Value:
    """base^j for j in -1, 0, 1: the parabola through those three points."""
    return evaluate(j, (1, (base - 1 / base) / 2, (base + 1 / base) / 2 - 1))


def hypot(x: Value, y: Value) -> Value:
    """sqrt(x^2 + y^2), scaled by a power of two near the larger so that the squares stay in range."""
    format = format_of(x)
    x, y = abs(x), abs(y)
    larger = at_most(at_least(at_least(x, y), format.smallest_normal), 2.0 ** (format.bias - 1))
    exponent = to_bits(larger).lshr(format.fraction_bits)
    shrink = power_of_two(2 * format.bias - exponent, x)
    a, b = x * shrink, y * shrink
    result = mul_add(a, a, b * b).intrinsic("sqrt") * power_of_two(exponent, x)
    return (x.eq(math.inf) | y.eq(math.inf)).select(math.inf, result)  # Even if the other is NaN
