"""The floating-point steps that the functions are made of."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

from symtrace.backends.native.llvm.builder import Operand, Value

LN2 = Fraction("0.693147180559945309417232121458176568075500134360255254120680")
LN10 = Fraction("2.302585092994045684017991454684364207601101488628772976033328")
PI = Fraction("3.141592653589793238462643383279502884197169399375105820974945")


@dataclass(frozen=True)
class Format:
    """An IEEE binary format."""

    fraction_bits: int
    bias: int

    @property
    def precision(self) -> int:
        return self.fraction_bits + 1

    @property
    def smallest_normal(self) -> float:
        return math.ldexp(1, 1 - self.bias)

    @property
    def rounder(self) -> float:
        """Adding this rounds a small number to an integer, and leaves that in the sum's low bits."""
        return math.ldexp(1.5, self.fraction_bits)


_FORMATS = {"float": Format(23, 127), "double": Format(52, 1023)}


def format_of(x: Value) -> Format:
    if x.type.element not in _FORMATS:
        raise TypeError(f"vector math takes float or double, not {x.type}")
    return _FORMATS[x.type.element]


def split_constant(constant: Fraction, *widths: int) -> list[float]:
    """Floats that add up to `constant`, each rounded to that many significant bits."""
    parts = []
    for width in widths:
        fraction, exponent = math.frexp(constant)
        parts.append(math.ldexp(round(math.ldexp(fraction, width)), exponent - width))
        constant -= Fraction(parts[-1])
    return parts


def to_bits(x: Value) -> Value:
    return x.bitcast(x.type.as_integer)


def power_of_two(biased_exponent: Value, like: Value) -> Value:
    """The float whose exponent field is the low bits of this integer."""
    return (biased_exponent << format_of(like).fraction_bits).bitcast(like.type)


def copysign(magnitude: Value, sign: Value) -> Value:
    return magnitude.intrinsic("copysign", sign)


def flip_sign(x: Value, bits: Value) -> Value:
    """`-x` where the top bit of `bits` is set, otherwise `x`."""
    return (to_bits(x) ^ (bits & (1 << (x.type.bits - 1)))).bitcast(x.type)


def at_most(x: Value, limit: Operand) -> Value:
    """The minimum, in one instruction. A NaN in `x` stays."""
    return (x > limit).select(limit, x)


def at_least(x: Value, limit: Operand) -> Value:
    return (x < limit).select(limit, x)


def clamp(x: Value, limit: float) -> Value:
    return at_most(at_least(x, -limit), limit)


def has_fma(x: Value) -> bool:
    return x.builder.module.target.has_fma


def mul_add(a: Value, b: Operand, c: Operand) -> Value:
    """a * b + c, rounded once if the CPU can and twice otherwise."""
    return a.intrinsic("fma", b, c) if has_fma(a) else a * b + c


def exact_sum(larger: Value, smaller: Value) -> tuple[Value, Value]:
    """The rounded sum and its error. `larger` is 0 or has at least the exponent of `smaller`."""
    total = larger + smaller
    return total, smaller - (total - larger)


def exact_product(a: Value, b: Value) -> tuple[Value, Value]:
    """The rounded product and its error, far from overflow and underflow."""
    product = a * b
    if has_fma(a):
        return product, a.intrinsic("fma", b, -product)
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def _halves(x: Value) -> tuple[Value, Value]:
    """Veltkamp's split into parts short enough to multiply exactly."""
    scaled = x * (2 ** ((format_of(x).precision + 1) // 2) + 1)
    high = scaled - (scaled - x)
    return high, x - high


def polynomial(x: Value, table: Mapping[int, Sequence[float]]) -> Value:
    """The polynomial that `table` holds for the width of `x`."""
    return evaluate(x, table[x.type.bits])


def evaluate(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule, lowest power first. Long polynomials take two terms a step, to halve the latency.

    The two lowest terms, whose rounding matters most, are always added one at a time.
    """
    *remaining, leading = coefficients
    total = x.like(leading)
    if len(remaining) > 6:
        if len(remaining) % 2:
            total = mul_add(total, x, remaining.pop())
        square = x * x
        while len(remaining) > 2:
            total = mul_add(total, square, mul_add(x, remaining.pop(), remaining.pop()))
    while remaining:
        total = mul_add(total, x, remaining.pop())
    return total


def odd_polynomial(r: Value, square: Value, table: Mapping[int, Sequence[float]]) -> Value:
    """r + r^3 P(r^2)"""
    return mul_add(r * square, polynomial(square, table), r)
