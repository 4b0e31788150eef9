"""The table of scalar operations. Each means exactly what its Python function means."""

import math
import operator
import struct
import sys

from symtrace.symbolic.definitions import OPERATIONS as OPERATIONS
from symtrace.symbolic.definitions import define, infix
from symtrace.symbolic.expressions import FALSE, TRUE, Expr, opposite, power_bits, product_bits
from symtrace.symbolic.printing import Precedence


def same_bits(a: float | complex, b: float | complex) -> bool:
    """Equality that tells the two zeros apart and lets NaN equal itself."""
    return struct.pack("dd", a.real, a.imag) == struct.pack("dd", b.real, b.imag)


# Integers. `+ - *` are polynomials; IntAdd and IntMul stand for those too large to expand.
FloorDiv = infix("FloorDiv", operator.floordiv, "//", int, Precedence.PRODUCT)
Mod = infix("Mod", operator.mod, "%", int, Precedence.PRODUCT)
Min = define("Min", min, "min({}, {})", int)
Max = define("Max", max, "max({}, {})", int)
Select = define("Select", lambda a, c, b: a if c else b, "{} if {} else {}", int, Precedence.CONDITIONAL)
IntAdd = infix("IntAdd", operator.add, "+", int, Precedence.SUM)
IntMul = infix("IntMul", operator.mul, "*", int, Precedence.PRODUCT)
IntPow = infix("IntPow", operator.pow, "**", int, Precedence.POWER)
IntAbs = define("IntAbs", abs, "abs({})", int)
BitAnd = infix("BitAnd", operator.and_, "&", int, Precedence.BITWISE)
BitOr = infix("BitOr", operator.or_, "|", int, Precedence.BITWISE)
BitXor = infix("BitXor", operator.xor, "^", int, Precedence.BITWISE)
LeftShift = infix("LeftShift", operator.lshift, "<<", int, Precedence.BITWISE)
RightShift = infix("RightShift", operator.rshift, ">>", int, Precedence.BITWISE)
IntRound = define("IntRound", round, "round({}, {})", int)
BitLength = define("BitLength", int.bit_length, "{}.bit_length()", int)
BitCount = define("BitCount", int.bit_count, "{}.bit_count()", int)

# Floats and complex numbers. Nothing is ever rearranged, and an operand may still be an int.
FloatAdd = infix("FloatAdd", operator.add, "+", None, Precedence.SUM)
FloatSub = infix("FloatSub", operator.sub, "-", None, Precedence.SUM)
FloatMul = infix("FloatMul", operator.mul, "*", None, Precedence.PRODUCT)
TrueDiv = infix("TrueDiv", operator.truediv, "/", None, Precedence.PRODUCT)
FloatFloorDiv = infix("FloatFloorDiv", operator.floordiv, "//", float, Precedence.PRODUCT)
FloatMod = infix("FloatMod", operator.mod, "%", float, Precedence.PRODUCT)
FloatPow = infix("FloatPow", operator.pow, "**", float, Precedence.POWER)
ComplexPow = infix("ComplexPow", operator.pow, "**", complex, Precedence.POWER)
FloatNeg = define("FloatNeg", operator.neg, "-{}", None, Precedence.UNARY)
FloatAbs = define("FloatAbs", abs, "abs({})", float)
FloatMin = define("FloatMin", min, "min({}, {})", float)
FloatMax = define("FloatMax", max, "max({}, {})", float)
FloatRound = define("FloatRound", round, "round({}, {})", float)
Real = define("Real", operator.attrgetter("real"), "{}.real", float)
Imag = define("Imag", operator.attrgetter("imag"), "{}.imag", float)
Conjugate = define("Conjugate", complex.conjugate, "{}.conjugate()", complex)

# Conversions.
ToInt = define("ToInt", int, "int({})", int)
ToFloat = define("ToFloat", float, "float({})", float)
ToComplex = define("ToComplex", complex, "complex({})", complex)
Complex = define("Complex", complex, "complex({}, {})", complex)
Round = define("Round", round, "round({})", int)

# Conditions.
Not = define("Not", operator.not_, "not {}", bool, Precedence.NOT)
And = infix("And", operator.and_, "and", bool, Precedence.AND)
Or = infix("Or", operator.or_, "or", bool, Precedence.OR)
Xor = infix("Xor", operator.xor, "^", bool, Precedence.BITWISE)
SameBits = define("SameBits", same_bits, "same_bits({}, {})", bool)
FitsInt64 = define(
    "FitsInt64", lambda a: -(2**63) <= a < 2**63, "-2**63 <= {} < 2**63", bool, Precedence.COMPARISON
)
IsInteger = define("IsInteger", float.is_integer, "{}.is_integer()", bool)
PowerIsComplex = define(
    "PowerIsComplex", lambda a, b: isinstance(a**b, complex), "isinstance(pow({}, {}), complex)", bool
)
FLOAT_COMPARISONS = {
    sign: infix(f"Float{name.title()}", getattr(operator, name), sign, bool, Precedence.COMPARISON)
    for sign, name in {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}.items()
}

_MATH_SIGNATURES = (
    (int, 1, "floor ceil trunc factorial isqrt"),
    (int, 2, "gcd lcm comb perm"),
    (bool, 1, "isnan isinf isfinite"),
    (float, 1, "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh"),
    (float, 1, "asinh acosh atanh erf erfc gamma lgamma degrees radians fabs ulp"),
    (float, 2, "pow log copysign atan2 hypot fmod remainder ldexp nextafter"),
    (float, 3, "hypot"),
)
# Keyed by the function's name and its number of arguments.
MATH = {
    (name, count): define(
        f"math_{name}_{count}", getattr(math, name), f"math.{name}({', '.join(['{}'] * count)})", returns
    )
    for returns, count, names in _MATH_SIGNATURES
    for name in names.split()
}


def _falling_bits(n: int, k: int) -> int:
    """Of n * (n - 1) * ... with k factors. The larger half of them are at least n // 2."""
    return power_bits(n // 2, k // 2) if 0 <= k <= min(n, sys.maxsize) else 0


def _choice_bits(n: int, k: int) -> int:
    """comb(n, k) >= (n / k) ** k, for the smaller of k and n - k."""
    k = min(k, n - k)
    return power_bits(n // k, k) if 0 < k <= sys.maxsize else 0


# A count beyond sys.maxsize gets no estimate, since Python raises at once.
IntMul.bits, IntPow.bits = product_bits, power_bits
LeftShift.bits = lambda a, count: a.bit_length() + count if a and count <= sys.maxsize else 0
IntRound.bits = lambda _, digits: power_bits(10, -digits)  # Python works out that power
MATH["factorial", 1].bits = lambda n: _falling_bits(n, n)
MATH["perm", 2].bits, MATH["comb", 2].bits = _falling_bits, _choice_bits

# What the names in the templates refer to, beside Python's builtins.
TEMPLATE_NAMES = {"math": math, "same_bits": same_bits}


def negate(condition: Expr) -> Expr:
    if condition is TRUE or condition is FALSE:
        return FALSE if condition is TRUE else TRUE
    if condition.is_Relational:
        return opposite(condition)
    if isinstance(condition, Not):
        return condition.args[0]
    # Unlike the ordered comparisons, these two are opposites even for NaN.
    for one, other in (("==", "!="), ("!=", "==")):
        if isinstance(condition, FLOAT_COMPARISONS[one]):
            return FLOAT_COMPARISONS[other].node(*condition.args)
    return Not.node(condition)
