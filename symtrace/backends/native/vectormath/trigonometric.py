"""sin, cos and tan. All write |x| as n pi / 2 + r, with |r| <= pi / 4."""

from __future__ import annotations

from collections.abc import Callable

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

Assemble = Callable[[Value, Value, Value, Value], Value]
"""Gives the result from x, an integer that ends in the bits of n, sin(r) and cos(r)."""


def sin(x: Value) -> Value:
    return _periodic(_sin, x)


def cos(x: Value) -> Value:
    return _periodic(_cos, x)


def tan(x: Value) -> Value:
    return _periodic(_tan, x)


def _sin(x: Value, n: Value, sin_r: Value, cos_r: Value) -> Value:
    return flip_sign(_is_odd(n).select(cos_r, sin_r), _second_bit(n) ^ to_bits(x))


def _cos(x: Value, n: Value, sin_r: Value, cos_r: Value) -> Value:
    return flip_sign(_is_odd(n).select(sin_r, cos_r), _second_bit(n + 1))


def _tan(x: Value, n: Value, sin_r: Value, cos_r: Value) -> Value:
    odd = _is_odd(n)
    return flip_sign(odd.select(-cos_r, sin_r) / odd.select(sin_r, cos_r), to_bits(x))


def _is_odd(n: Value) -> Value:
    return (n << (n.type.bits - 1)) < 0


def _second_bit(n: Value) -> Value:
    """Moved to the place of the sign."""
    return n << (n.type.bits - 2)


def _periodic(assemble: Assemble, x: Value) -> Value:
    """Huge arguments go one by one to a scalar function, which the module holds once."""
    b = x.builder
    result = _from_reduced(assemble, x, *_reduce(abs(x)))
    huge = abs(x) > _reduction_limit(x)

    name = f"huge{assemble.__name__}"
    if name not in b.module.functions:
        scalar = b.module.function(name, F64, [F64], internal=True)
        (argument,) = scalar.arguments
        scalar.ret(_from_reduced(assemble, argument, *_reduce_huge(abs(argument))))

    def patched() -> list[Value]:
        return [huge.select(b.call_per_lane(name, x.convert(F64)).convert(x.type), result)]

    return b.if_else(huge.any(), patched, lambda: [result], likely=False)[0]


def _from_reduced(assemble: Assemble, x: Value, n: Value, r: Value) -> Value:
    square = r * r
    return assemble(x, n, odd_polynomial(r, square, SIN), mul_add(square, polynomial(square, COS), 1))


def _reduce(size: Value) -> tuple[Value, Value]:
    """n and r, by taking away n times each part of pi / 2 in turn (Cody and Waite)."""
    format = format_of(size)
    biased = mul_add(size, float(2 / PI), format.rounder)
    n, r = biased - format.rounder, size
    # Near a multiple of pi / 2 nearly all bits cancel, so the products must be exact: either fused,
    # or in float64 with parts short enough for an n of 20 bits.
    if has_fma(size):
        widths = [format.precision] * 3
    else:
        widths = [33, 53] if size.type.bits == 32 else [33, 33, 33, 53]
        n, r = n.convert(F64), r.convert(F64)
    for part in split_constant(PI / 2, *widths):
        r = mul_add(n, -part, r)
    return to_bits(biased), r.convert(size.type)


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
