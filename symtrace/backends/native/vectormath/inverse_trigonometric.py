"""arcsin, arccos, arctan and arctan2."""

import math

from symtrace.backends.native.llvm.builder import Value
from symtrace.backends.native.vectormath.arithmetic import copysign, mul_add, odd_polynomial, to_bits
from symtrace.backends.native.vectormath.coefficients import ARCSIN, ARCTAN


def arcsin(x: Value) -> Value:
    folded, angle = _folded_arcsin(x)
    return copysign(folded.select(mul_add(angle, -2, math.pi / 2), angle), x)


def arccos(x: Value) -> Value:
    folded, angle = _folded_arcsin(x)
    signed = copysign(angle, x)
    return folded.select(mul_add(signed, 2, (x < 0).select(x.like(math.pi), 0)), math.pi / 2 - signed)


def arctan(x: Value) -> Value:
    size = abs(x)
    steep = size > 1
    return copysign(_first_quadrant_angle(steep.select(1 / size, size), steep), x)


def arctan2(y: Value, x: Value) -> Value:
    rise, run = abs(y), abs(x)
    steep = rise > run
    slope = steep.select(run, rise) / steep.select(rise, run)
    # 0 / 0 counts as 0, and inf / inf as 1.
    slope = rise.eq(run).select(run.eq(0).select(x.like(0), 1), slope)
    angle = _first_quadrant_angle(slope, steep)
    return copysign((to_bits(x) < 0).select(math.pi - angle, angle), y)


def _first_quadrant_angle(slope: Value, steep: Value) -> Value:
    """arctan(slope) for a slope in [0, 1], or arctan(1 / slope) where `steep`."""
    angle = odd_polynomial(slope, slope * slope, ARCTAN)
    return steep.select(math.pi / 2 - angle, angle)


def _folded_arcsin(x: Value) -> tuple[Value, Value]:
    """Where |x| > 1/2; and arccos(|x|) / 2 = arcsin(sqrt((1 - |x|) / 2)) there, arcsin(|x|) elsewhere."""
    size = abs(x)
    folded = size > 0.5
    square = folded.select(mul_add(size, -0.5, 0.5), size * size)
    return folded, odd_polynomial(folded.select(square.intrinsic("sqrt"), size), square, ARCSIN)
