"""erf and erfc."""

from __future__ import annotations

from symtrace.backends.native.llvm.builder import Value
from symtrace.backends.native.vectormath.arithmetic import (
    at_most,
    copysign,
    exact_product,
    mul_add,
    polynomial,
)
from symtrace.backends.native.vectormath.coefficients import ERF, ERFC
from symtrace.backends.native.vectormath.exponential import damped_expm1, exp_of_sum

# By float width, where erf has rounded to 1 and erfc to 0. The polynomials are fitted up to here.
_ERF_LIMIT = {32: 4, 64: 6}
_ERFC_LIMIT = {32: 11, 64: 28}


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
