"""sin, cos and tan. All write |x| as n pi / 2 + r, with |r| <= pi / 4."""

from collections.abc import Callable, Sequence

from symtrace.backends.native.llvm.builder import F64, I64, Type, Value
from symtrace.backends.native.vectormath.arithmetic import (
    PI,
    exact_product,
    exact_sum,
    flip_sign,
    format_of,
    has_fma,
    mul_add,
    odd_polynomial,
    polynomial,
    split_constant,
    to_bits,
)
from symtrace.backends.native.vectormath.coefficients import COS, SIN, TWO_OVER_PI

_HUGE_SINE = "huge_sine"


def sin(x: Value) -> Value:
    size, n, sin_r, cos_r = _parts(x)
    return flip_sign(_unless_huge(size, _sine(n, sin_r, cos_r), lambda: _huge_sine(size, 0)), to_bits(x))


def cos(x: Value) -> Value:
    size, n, sin_r, cos_r = _parts(x)
    return _unless_huge(size, _sine(n + 1, sin_r, cos_r), lambda: _huge_sine(size, 1))


def tan(x: Value) -> Value:
    size, n, sin_r, cos_r = _parts(x)
    odd = _is_odd(n)
    result = odd.select(-cos_r, sin_r) / odd.select(sin_r, cos_r)
    result = _unless_huge(size, result, lambda: _huge_sine(size, 0) / _huge_sine(size, 1))
    return flip_sign(result, to_bits(x))


def _parts(x: Value) -> Sequence[Value]:
    """|x|, n, sin(r) and cos(r). They are shared, so the sine and cosine of one angle cost about one."""

    def compute() -> list[Value]:
        size = abs(x)
        n, r = _reduce(size)
        return [size, n, *_sin_and_cos_near_zero(r)]

    return x.builder.shared((_parts, x), compute)


def _sine(n: Value, sin_r: Value, cos_r: Value) -> Value:
    """sin(n pi / 2 + r). Only the last two bits of the integer n matter."""
    return flip_sign(_is_odd(n).select(cos_r, sin_r), n << (n.type.bits - 2))


def _sin_and_cos_near_zero(r: Value) -> tuple[Value, Value]:
    square = r * r
    return odd_polynomial(r, square, SIN), mul_add(square, polynomial(square, COS), 1)


def _is_odd(n: Value) -> Value:
    return (n << (n.type.bits - 1)) < 0


def _reduce(size: Value) -> tuple[Value, Value]:
    """n and r, by taking away n times each part of pi / 2 in turn (Cody and Waite).

    Near a multiple of pi / 2 nearly all bits cancel, so the products must be exact: either fused, or
    in float64 with parts short enough for an n of 20 bits.
    """
    format = format_of(size)
    biased = mul_add(size, float(2 / PI), format.rounder)
    n, r = biased - format.rounder, size
    if has_fma(size):
        for part in split_constant(PI / 2, *[format.precision] * 3):
            r = mul_add(n, -part, r)
    else:
        first, second, third, fourth = split_constant(PI / 2, 33, 33, 33, 53)
        n = n.convert(F64)
        r, second_error = exact_sum(r.convert(F64) - n * first, n * -second)
        r, third_error = exact_sum(r, n * -third)
        r = (r + (second_error + third_error - n * fourth)).convert(size.type)
    return to_bits(biased), r


def _unless_huge(size: Value, result: Value, slow_result: Callable[[], Value]) -> Value:
    huge = size > _reduction_limit(size)
    return size.builder.if_else(
        huge.any(),
        lambda: [huge.select(slow_result().convert(size.type), result)],
        lambda: [result],
        likely=False,
    )[0]


def _huge_sine(size: Value, quarter_turns: int) -> Value:
    """sin(size + quarter_turns pi / 2) in float64, from a scalar function that the module holds once."""
    module = size.builder.module
    if _HUGE_SINE not in module.functions:
        b = module.function(_HUGE_SINE, F64, [F64, I64], internal=True)
        n, r = _reduce_huge(b.arguments[0])
        b.ret(_sine(n + b.arguments[1], *_sin_and_cos_near_zero(r)))
    return size.builder.call_per_lane(
        _HUGE_SINE, size.convert(F64), size.builder.constant(I64, quarter_turns)
    )


def _reduction_limit(x: Value) -> float:
    """Up to here, `_reduce` has enough of pi / 2, and keeps r in the polynomials' range."""
    if x.type.bits == 32:
        return 2.0**17
    return 2.0**40 if has_fma(x) else 2.0**20


def _reduce_huge(size: Value) -> tuple[Value, Value]:
    """n and r for one float64 of at least 2^17, from size * 2 / pi modulo 4 (Payne and Hanek).

    libm would not do: glibc is off by thousands of ULP close to some multiples of pi / 2.
    """
    b, wide = size.builder, Type("i192")
    bits = to_bits(size)
    # size = significand * 256^(exponent >> 3). Smaller sizes are ignored, but must stay in the table.
    exponent = (bits.lshr(52) - 1075).intrinsic("smax", 17 - 52)
    significand = ((bits & (2**52 - 1)) | 2**52) << (exponent & 7)
    # Higher bits of 2 / pi add only multiples of 4. This window puts the binary point after 2 bits.
    window = b.load(wide, b.symbol(b.module.table(I64, TWO_OVER_PI)).offset(122 - (exponent >> 3)))
    product = window * significand.convert(wide, signed=False)
    n = (product.lshr(189).convert(I64) + 1) >> 1

    def piece(index: int) -> Value:
        """The fraction, 48 bits at a time. Reading the first piece as signed matches the rounding of n."""
        top = product.lshr(126 - 48 * index).convert(I64)
        return (top >> 16 if index == 0 else top.lshr(16)).convert(F64) * 2.0 ** (-48 * (index + 1))

    fraction, fraction_low = exact_sum(piece(0), piece(1))
    half_pi, half_pi_low = split_constant(PI / 2, 53, 53)
    r, r_low = exact_product(fraction, size.like(half_pi))
    r_low = mul_add(fraction_low + piece(2), half_pi, mul_add(fraction, half_pi_low, r_low))
    return n, r + r_low + (size - size)  # NaN for an infinity
