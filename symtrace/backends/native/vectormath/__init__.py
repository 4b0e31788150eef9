"""Transcendental functions as inline vector IR.

`FUNCTIONS[name](*operands)` appends the NumPy or SciPy ufunc of that name to the operands' function,
and returns the result. The operands share one type: `float` or `double`, with any number of lanes.
Some functions branch, so the builder may be in a new block afterwards.

Results are within 4 ULP of the true value over the whole range, with or without FMA. NaN, infinities
and signs of zero are as in NumPy. A lane's result depends neither on the others nor on their number.

`logaddexp` is absent: where its result is near zero, it cancels too many bits to keep the bound.
"""

from collections.abc import Callable

from symtrace.backends.native.llvm.builder import Value
from symtrace.backends.native.vectormath.exponential import (
    cosh,
    erf,
    erfc,
    exp,
    exp2,
    expit,
    expm1,
    sinh,
    tanh,
)
from symtrace.backends.native.vectormath.inverse_trigonometric import arccos, arcsin, arctan, arctan2
from symtrace.backends.native.vectormath.logarithmic import arccosh, arcsinh, arctanh, log, log1p, log2, log10
from symtrace.backends.native.vectormath.powers import cbrt, hypot, power
from symtrace.backends.native.vectormath.trigonometric import cos, sin, tan

FUNCTIONS: dict[str, Callable[..., Value]] = {
    function.__name__: function
    for family in (
        (exp, exp2, expm1, expit, sinh, cosh, tanh),
        (log, log2, log10, log1p, arcsinh, arccosh, arctanh),
        (sin, cos, tan, arcsin, arccos, arctan, arctan2),
        (power, cbrt, hypot, erf, erfc),
    )
    for function in family
}
