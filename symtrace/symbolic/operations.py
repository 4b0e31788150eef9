"""The table of scalar operations. Each means exactly what its Python function means."""

import math
import operator
import struct
from collections.abc import Callable
from typing import Any

from symtrace.symbolic.expressions import FALSE, TRUE, Expr, Operation, Predicate, opposite
from symtrace.symbolic.printing import Precedence, python_text

OPERATIONS: dict[str, type[Operation]] = {}


def _define(
    name: str,
    function: Callable[..., Any],
    template: str,
    returns: type | None,
    precedence: Precedence = Precedence.ATOM,
    latex: str | None = None,
) -> type[Operation]:
    members = {
        "function": staticmethod(function),
        "_imp_": staticmethod(function),  # lets sympy.lambdify call it
        "template": template,
        "precedence": precedence,
        "latex": latex,
        "returns": returns,
        "is_integer": True if returns is int else None,
        "_sympystr": _as_text,
        "_latex": _as_latex,
        "__reduce_ex__": lambda self, _protocol: (_rebuild, (name, *self.args)),
    }
    if returns is not int:
        del members["is_integer"]
    base = Predicate if returns is bool else Operation
    metaclass: Any = type(base)
    OPERATIONS[name] = metaclass(name, (base,), members)
    return OPERATIONS[name]


def _rebuild(name: str, *operands: Expr) -> Expr:
    return OPERATIONS[name].node(*operands)


def _as_text(self: Operation, _printer: Any) -> str:
    # sympy takes every function for an atom, so an operator brings its own brackets.
    return python_text(self) if self.precedence == Precedence.ATOM else f"({python_text(self)})"


def _as_latex(self: Operation, printer: Any, exp: str | None = None) -> str:
    operands = [printer._print(operand) for operand in self.args]
    if self.latex is None:
        name = self.template.partition("(")[0].removeprefix("math.") if "(" in self.template else type(self)
        text = rf"\operatorname{{{name}}}\left({', '.join(operands)}\right)"
    else:
        text = self.latex % tuple(operands)
    return text if exp is None else rf"\left({text}\right)^{{{exp}}}"


def _infix(
    name: str, function: Callable[..., Any], sign: str, returns: type | None, precedence: Precedence, tex: str
) -> type[Operation]:
    latex = tex if "%s" in tex else rf"\left(%s {tex} %s\right)"
    return _define(name, function, f"{{}} {sign} {{}}", returns, precedence, latex)


def same_bits(a: float | complex, b: float | complex) -> bool:
    """Equality that tells the two zeros apart and lets NaN equal itself."""
    return struct.pack("dd", a.real, a.imag) == struct.pack("dd", b.real, b.imag)


_FLOOR = r"\left\lfloor\frac{%s}{%s}\right\rfloor"
_MOD = r"\left(\left(%s\right) \bmod \left(%s\right)\right)"
_POWER = r"\left(%s\right)^{%s}"
_ABS = r"\left|%s\right|"

# Integers. `+ - *` are polynomials; IntMul stands for a product too large to expand.
FloorDiv = _infix("FloorDiv", operator.floordiv, "//", int, Precedence.PRODUCT, _FLOOR)
Mod = _infix("Mod", operator.mod, "%", int, Precedence.PRODUCT, _MOD)
Min = _define("Min", min, "min({}, {})", int)
Max = _define("Max", max, "max({}, {})", int)
Select = _define("Select", lambda a, c, b: a if c else b, "{} if {} else {}", int, Precedence.CONDITIONAL)
IntMul = _define("IntMul", operator.mul, "{} * {}", int, Precedence.PRODUCT, r"\left(%s\right)\left(%s\right)")
IntPow = _infix("IntPow", operator.pow, "**", int, Precedence.POWER, _POWER)
IntAbs = _define("IntAbs", abs, "abs({})", int, latex=_ABS)
BitAnd = _infix("BitAnd", operator.and_, "&", int, Precedence.BITWISE, r"\mathbin{\&}")
BitOr = _infix("BitOr", operator.or_, "|", int, Precedence.BITWISE, r"\mathbin{|}")
BitXor = _infix("BitXor", operator.xor, "^", int, Precedence.BITWISE, r"\oplus")
LeftShift = _infix("LeftShift", operator.lshift, "<<", int, Precedence.BITWISE, r"\ll")
RightShift = _infix("RightShift", operator.rshift, ">>", int, Precedence.BITWISE, r"\gg")
IntRound = _define("IntRound", round, "round({}, {})", int)
BitLength = _define("BitLength", int.bit_length, "{}.bit_length()", int)
BitCount = _define("BitCount", int.bit_count, "{}.bit_count()", int)

# Floats and complex numbers. Nothing is ever rearranged, and an operand may still be an int.
FloatAdd = _infix("FloatAdd", operator.add, "+", None, Precedence.SUM, "+")
FloatSub = _infix("FloatSub", operator.sub, "-", None, Precedence.SUM, r"\left(%s - \left(%s\right)\right)")
FloatMul = _infix("FloatMul", operator.mul, "*", None, Precedence.PRODUCT, r"\left(%s\right)\left(%s\right)")
TrueDiv = _infix("TrueDiv", operator.truediv, "/", None, Precedence.PRODUCT, r"\frac{%s}{%s}")
FloatFloorDiv = _infix("FloatFloorDiv", operator.floordiv, "//", float, Precedence.PRODUCT, _FLOOR)
FloatMod = _infix("FloatMod", operator.mod, "%", float, Precedence.PRODUCT, _MOD)
FloatPow = _infix("FloatPow", operator.pow, "**", float, Precedence.POWER, _POWER)
ComplexPow = _infix("ComplexPow", operator.pow, "**", complex, Precedence.POWER, _POWER)
FloatNeg = _define("FloatNeg", operator.neg, "-{}", None, Precedence.UNARY, r"\left(-%s\right)")
FloatAbs = _define("FloatAbs", abs, "abs({})", float, latex=_ABS)
FloatMin = _define("FloatMin", min, "min({}, {})", float)
FloatMax = _define("FloatMax", max, "max({}, {})", float)
FloatRound = _define("FloatRound", round, "round({}, {})", float)
Real = _define("Real", operator.attrgetter("real"), "{}.real", float)
Imag = _define("Imag", operator.attrgetter("imag"), "{}.imag", float)
Conjugate = _define("Conjugate", complex.conjugate, "{}.conjugate()", complex, latex=r"\overline{%s}")

# Conversions.
ToInt = _define("ToInt", int, "int({})", int)
ToFloat = _define("ToFloat", float, "float({})", float)
ToComplex = _define("ToComplex", complex, "complex({})", complex)
Complex = _define("Complex", complex, "complex({}, {})", complex)
Round = _define("Round", round, "round({})", int)

# Conditions.
Not = _define("Not", operator.not_, "not {}", bool, Precedence.NOT, r"\neg\left(%s\right)")
And = _infix("And", operator.and_, "and", bool, Precedence.AND, r"\wedge")
Or = _infix("Or", operator.or_, "or", bool, Precedence.OR, r"\vee")
Xor = _infix("Xor", operator.xor, "^", bool, Precedence.BITWISE, r"\veebar")
SameBits = _define("SameBits", same_bits, "same_bits({}, {})", bool, latex=r"%s \equiv %s")
FitsInt64 = _define(
    "FitsInt64", lambda a: -(2**63) <= a < 2**63, "-2**63 <= {} < 2**63", bool, Precedence.COMPARISON, r"|%s| < 2^{63}"
)
IsInteger = _define("IsInteger", float.is_integer, "{}.is_integer()", bool)
PowerIsComplex = _define(
    "PowerIsComplex", lambda a, b: isinstance(a**b, complex), "isinstance(pow({}, {}), complex)", bool
)
FLOAT_COMPARISONS = {
    sign: _infix(f"Float{function.__name__.title()}", function, sign, bool, Precedence.COMPARISON, f"%s {tex} %s")
    for function, sign, tex in (
        (operator.eq, "==", "="),
        (operator.ne, "!=", r"\neq"),
        (operator.lt, "<", "<"),
        (operator.le, "<=", r"\leq"),
        (operator.gt, ">", ">"),
        (operator.ge, ">=", r"\geq"),
    )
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
    (name, count): _define(
        f"math_{name}_{count}", getattr(math, name), f"math.{name}({', '.join(['{}'] * count)})", returns
    )
    for returns, count, names in _MATH_SIGNATURES
    for name in names.split()
}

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
