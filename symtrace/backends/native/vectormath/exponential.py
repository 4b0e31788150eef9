"""Exponential, hyperbolic and error functions. All write an exponent as n ln 2 + r, with |r| <= ln 2 / 2."""

from symtrace.backends.native.llvm.builder import Value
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
from symtrace.backends.native.vectormath.coefficients import ERF, ERFC, EXPM1

_LN2 = float(LN2)

# Below this, expm1(x) and sinh(x) round to x, in both widths.
_NEGLIGIBLE = 2.0**-60

# By float width, where erf has rounded to 1 and erfc to 0. The polynomials are fitted up to here.
_ERF_LIMIT = {32: 4, 64: 6}
_ERFC_LIMIT = {32: 11, 64: 28}


def exp(x: Value) -> Value:
    bias = format_of(x).bias
    x = clamp(x, 2 * bias * _LN2)
    n, biased = _nearest_multiple(x, 2 * bias)
    return _scale(_exp_near_zero(_remainder(x, n)), biased)


def exp2(x: Value) -> Value:
    format = format_of(x)
    x = clamp(x, 2 * format.bias)
    rounder = format.rounder + 2 * format.bias
    biased = x + rounder
    return _scale(_exp_near_zero((x - (biased - rounder)) * _LN2), biased)


def exp_of_sum(high: Value, low: Value) -> Value:
    """exp(high + low) for a tiny `low`, closely enough that a result which is a float comes out exact."""
    bias = format_of(high).bias
    limit = 2 * bias * _LN2
    low = (abs(high) < limit).select(low, 0)
    high = clamp(high, limit)
    n, biased = _nearest_multiple(high, 2 * bias)
    ln2_high, ln2_low = ln2_parts(high)
    r_high, r_low = mul_add(n, -ln2_high, high), mul_add(n, -ln2_low, low)
    r = r_high + r_low
    head, error = exact_sum(r.like(1), r_high)
    return _scale(head + mul_add(r * r, polynomial(r, EXPM1), error + r_low), biased)


def expm1(x: Value) -> Value:
    """2^n expm1(r) + (2^n - 1), computed at half size because 2^n may overflow when the result does not."""
    bias = format_of(x).bias
    clamped = at_most(at_least(x, -50), (bias + 1.2) * _LN2)
    n, biased = _nearest_multiple(clamped, bias - 1)
    half_scale = power_of_two(to_bits(biased), x)
    half = mul_add(half_scale, _expm1_near_zero(_remainder(clamped, n)), half_scale - 0.5)
    return (abs(x) < _NEGLIGIBLE).select(x, half + half)


def damped_expm1(x: Value) -> Value:
    """expm1 for |x| <= 50, for callers whose result depends ever less on it as |x| grows."""
    n, biased = _nearest_multiple(x, format_of(x).bias)
    scale = power_of_two(to_bits(biased), x)
    return mul_add(scale, _expm1_near_zero(mul_add(n, -_LN2, x)), scale - 1)


def tanh(x: Value) -> Value:
    """t / (t + 2), where t = expm1(2 |x|)."""
    size = at_most(abs(x), 20)
    t = damped_expm1(size + size)
    return copysign(t / (t + 2), x)


def sinh(x: Value) -> Value:
    """sinh(n ln 2) cosh(r) + cosh(n ln 2) sinh(r)"""
    half_sinh_n, half_cosh_n, sinh_r, cosh_r_minus_1 = _hyperbolic_parts(x)
    half = mul_add(half_sinh_n, cosh_r_minus_1, mul_add(half_cosh_n, sinh_r, half_sinh_n))
    return (abs(x) < _NEGLIGIBLE).select(x, copysign(half + half, x))


def cosh(x: Value) -> Value:
    """cosh(n ln 2) cosh(r) + sinh(n ln 2) sinh(r)"""
    half_sinh_n, half_cosh_n, sinh_r, cosh_r_minus_1 = _hyperbolic_parts(x)
    half = mul_add(half_cosh_n, cosh_r_minus_1, half_sinh_n * sinh_r) + half_cosh_n
    return half + half


def expit(x: Value) -> Value:
    """1 / (1 + e^-x), or e^x / (1 + e^x) for negative x, so that nothing overflows."""
    small = exp(-abs(x))
    return (x < 0).select(small, 1) / (small + 1)


def erf(x: Value) -> Value:
    """-expm1(log(erfc(|x|))). That logarithm is smooth enough for one polynomial to serve every x."""
    size = at_most(abs(x), _ERF_LIMIT[x.type.bits])
    return copysign(damped_expm1(-mul_add(size, polynomial(size, ERF), size)), x)


def erfc(x: Value) -> Value:
    """exp(-a^2) / (1 + 2 a) times a factor near 1, where a = |x|; and erfc(-a) = 2 - erfc(a)."""
    size = at_most(abs(x), _ERFC_LIMIT[x.type.bits])
    gaussian = exp_of_sum(*exact_product(-size, size))
    u = size / (size + 3)
    tail = mul_add(gaussian, u * polynomial(u - 0.5, ERFC), gaussian) / mul_add(size, 2, 1)
    return (x < 0).select(2 - tail, tail)


def ln2_parts(like: Value) -> list[float]:
    """ln 2 in two parts, the first so short that its product with any exponent is exact."""
    format = format_of(like)
    return split_constant(LN2, format.precision - format.bias.bit_length() - 1, format.precision)


def _nearest_multiple(x: Value, offset: int) -> tuple[Value, Value]:
    """n, and a float whose low bits hold n + offset."""
    rounder = format_of(x).rounder + offset
    biased = mul_add(x, 1 / _LN2, rounder)
    return biased - rounder, biased


def _remainder(x: Value, n: Value) -> Value:
    high, low = ln2_parts(x)
    return mul_add(n, -low, mul_add(n, -high, x))


def _exp_near_zero(r: Value) -> Value:
    return evaluate(r, (1, 1, *EXPM1[r.type.bits]))


def _expm1_near_zero(r: Value) -> Value:
    return mul_add(r * r, polynomial(r, EXPM1), r)


def _scale(x: Value, biased: Value) -> Value:
    """x 2^n, where the low bits of `biased` hold n + 2 bias.

    Two factors reach the subnormals and infinity. At the lowest n both are zero, which spares masked
    inputs such as -inf the slow underflow of some CPUs.
    """
    total = to_bits(biased)
    half = total.lshr(1)
    return x * power_of_two(half, x) * power_of_two(total - half, x)


def _hyperbolic_parts(x: Value) -> tuple[Value, Value, Value, Value]:
    """sinh(n ln 2) / 2, cosh(n ln 2) / 2, sinh(r) and cosh(r) - 1, for |x|. Halves cannot overflow."""
    format = format_of(x)
    size = at_most(abs(x), (format.bias + 2.2) * _LN2)
    n, biased = _nearest_multiple(size, format.bias - 2)
    rising = power_of_two(to_bits(biased), x)
    # Past n = 64 the falling term is negligible, and its exponent would soon wrap around.
    falling = power_of_two(to_bits((format.rounder + format.bias - 2) - at_most(n, 64)), x)
    r = _remainder(size, n)
    square = r * r
    series = EXPM1[x.type.bits]
    sinh_r = mul_add(r * square, evaluate(square, series[1::2]), r)
    return rising - falling, rising + falling, sinh_r, square * evaluate(square, series[::2])
