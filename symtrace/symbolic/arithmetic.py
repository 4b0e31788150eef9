"""Python's operators on expressions: which operation each is, its type, and whether it can raise."""

from collections.abc import Callable, Container
from typing import Any, Protocol

from symtrace.symbolic import operations as op
from symtrace.symbolic import polynomials
from symtrace.symbolic.expressions import (
    MAX_DEPTH,
    ONE,
    ZERO,
    Expr,
    Operation,
    constant,
    depth_of,
    is_constant,
    operations_in,
    relation,
    type_of,
    value_of,
)
from symtrace.symbolic.intervals import Interval

_FITS_A_FLOAT = 2**1000
_MAX_EXPANDED_POWER = 8
_MAX_EXPANDED_SHIFT = 64
_MAX_SIGN_DEPTH = 6
_NEVER_NEGATIVE = {op.FloatAbs, *(op.MATH[name, 1] for name in ("fabs", "sqrt", "exp", "cosh"))}
_NEVER_RAISE = "isnan isinf isfinite cbrt atan tanh asinh erf erfc degrees radians fabs ulp copysign atan2"

DIVISIONS = op.FloorDiv, op.Mod, op.TrueDiv, op.FloatFloorDiv, op.FloatMod
_ON_INTS = op.Min, op.Max, op.Select, op.IntAdd, op.IntMul, op.IntAbs, op.BitAnd, op.BitOr, op.BitXor
_TOTAL = *_ON_INTS, op.Not, op.And, op.Or, op.Xor, *op.FLOAT_COMPARISONS.values()
_TOTAL_ON_FLOATS = op.FloatAdd, op.FloatSub, op.FloatMul, op.FloatNeg, op.FloatMin, op.FloatMax, op.ToFloat


class Context(Protocol):
    """The part of a ShapeEnv that arithmetic needs."""

    def interval(self, expr: Expr) -> Interval: ...
    def knows(self, condition: Expr) -> bool: ...
    def decide(self, condition: Expr, reason: str | None = None, assume: bool = False) -> bool: ...
    def varies_in_region(self, expr: Expr) -> bool: ...
    def may_raise(self, expr: Expr) -> None: ...


def is_integral(expr: Expr) -> bool:
    return type_of(expr) in (int, bool)


def as_int(expr: Expr) -> Expr:
    return op.ToInt(expr) if type_of(expr) is bool else expr


def truth(expr: Expr) -> Expr:
    if type_of(expr) is bool:
        return expr
    return relation(expr, "!=", ZERO) if type_of(expr) is int else op.FLOAT_COMPARISONS["!="](expr, ZERO)


def compare(sign: str, a: Expr, b: Expr) -> Expr:
    if is_integral(a) and is_integral(b):
        return relation(as_int(a), sign, as_int(b))
    return op.FLOAT_COMPARISONS[sign].node(a, b)


def _apply(env: Context, operation: type[Operation], *operands: Expr, safe: bool) -> Expr:
    node = operation.node(*operands)
    if not safe:
        env.may_raise(node)
    return node


def _convert_safely(env: Context, *operands: Expr) -> bool:
    """Whether no operand is an int that could overflow on its way to a float."""
    ints = (operand for operand in operands if type_of(operand) is int)
    return all(env.interval(operand).within(-_FITS_A_FLOAT, _FITS_A_FLOAT) for operand in ints)


def _is_nonzero(env: Context, expr: Expr) -> bool:
    return bool(value_of(expr)) if is_constant(expr) else env.knows(truth(expr))


def is_total(env: Context, expr: Expr, checked: Container[Expr] = ()) -> bool:
    """Whether it can be worked out here, away from any branch that protected it. The `checked` parts can."""

    def is_safe(part: Expr) -> bool:
        if isinstance(part, DIVISIONS):
            fits = type_of(part) is int or _convert_safely(env, *part.args)
            return fits and _is_nonzero(env, part.args[1])
        if isinstance(part, _TOTAL_ON_FLOATS):
            return _convert_safely(env, *part.args)
        return isinstance(part, _TOTAL) or (isinstance(part, op.ToInt) and is_integral(part.args[0]))

    return depth_of(expr) <= MAX_DEPTH and all(p in checked or is_safe(p) for p in operations_in(expr))


def counts_in(expr: Expr) -> list[Expr]:
    """The exponents, shifts and the like. While they are small, it is quick to work out."""
    return [p.args[-1] for p in operations_in(expr) if type(p).bits and not isinstance(p, op.IntMul)]


def _ring(exact: Callable[[Expr, Expr], Expr], inexact: type[Operation]) -> Callable[..., Expr]:
    def apply(env: Context, a: Expr, b: Expr) -> Expr:
        if is_integral(a) and is_integral(b):
            return exact(as_int(a), as_int(b))
        return _apply(env, inexact, a, b, safe=_convert_safely(env, a, b))

    return apply


def _division(exact: type[Operation] | None, inexact: type[Operation]) -> Callable[..., Expr]:
    def apply(env: Context, a: Expr, b: Expr) -> Expr:
        if exact is not None and is_integral(a) and is_integral(b):
            return _apply(env, exact, as_int(a), as_int(b), safe=_is_nonzero(env, as_int(b)))
        return _apply(env, inexact, a, b, safe=_is_nonzero(env, b) and _convert_safely(env, a, b))

    return apply


def _bitwise(on_bools: type[Operation], on_ints: type[Operation]) -> Callable[..., Expr]:
    def apply(env: Context, a: Expr, b: Expr) -> Expr:
        if type_of(a) is bool and type_of(b) is bool:
            return on_bools.node(a, b)
        return on_ints.node(as_int(a), as_int(b))

    return apply


def _shift(operation: type[Operation], by_power: Callable[[Expr, Expr], Expr]) -> Callable[..., Expr]:
    def apply(env: Context, a: Expr, b: Expr) -> Expr:
        a, b = as_int(a), as_int(b)
        if b.is_Integer and 0 <= b.p <= _MAX_EXPANDED_SHIFT:
            return by_power(a, constant(2**b.p))
        return _apply(env, operation, a, b, safe=False)

    return apply


def power(env: Context, base: Expr, exponent: Expr) -> Expr:
    """The type of a power depends on its operands' values, so this may add a guard."""
    if complex in (type_of(base), type_of(exponent)):
        return _apply(env, op.ComplexPow, base, exponent, safe=False)
    if is_integral(base) and is_integral(exponent):
        base, exponent = as_int(base), as_int(exponent)
        if exponent.is_Integer and 0 <= exponent.p <= _MAX_EXPANDED_POWER:
            return polynomials.product([base] * exponent.p)
        if env.decide(relation(exponent, ">=", ZERO), "type of a power"):
            return op.IntPow.node(base, exponent)
    whole = is_integral(exponent) or (is_constant(exponent) and value_of(exponent).is_integer())
    if not whole and not _is_never_negative(env, base) and _is_complex(env, base, exponent):
        return op.ComplexPow.node(base, exponent)
    return _apply(env, op.FloatPow, base, exponent, safe=False)


def _is_complex(env: Context, base: Expr, exponent: Expr) -> bool:
    """Where no hint can say, a body takes a power to be real, and checks that at each iteration."""
    negative = constant(value_of(base) < 0) if is_constant(base) else compare("<", base, ZERO)
    if not env.varies_in_region(negative):
        if not env.decide(negative, "type of a power"):
            return False
    elif is_constant(exponent) and env.decide(op.negate(negative), "type of a power", assume=True):
        return False
    is_complex = _apply(env, op.PowerIsComplex, base, exponent, safe=False)
    if env.varies_in_region(is_complex):
        return not env.decide(op.negate(is_complex), "type of a power", assume=True)
    return env.decide(is_complex, "type of a power")


def _is_never_negative(env: Context, expr: Expr, depth: int = _MAX_SIGN_DEPTH) -> bool:
    """Whether `expr < 0` is false, as it is for NaN and -0.0."""
    if is_constant(expr):
        return not value_of(expr) < 0
    if is_integral(expr):
        return env.knows(relation(as_int(expr), ">=", ZERO))
    if type(expr) in _NEVER_NEGATIVE or (isinstance(expr, op.FloatMul) and expr.args[0] == expr.args[1]):
        return True
    if isinstance(expr, op.FloatPow) and is_constant(expr.args[1]) and value_of(expr.args[1]) % 2 == 0:
        return True
    keeps_signs = isinstance(expr, (op.FloatAdd, op.FloatMul, op.TrueDiv, op.FloatPow, op.ToFloat))
    operands = expr.args[:1] if isinstance(expr, op.FloatPow) else expr.args
    return keeps_signs and depth > 0 and all(_is_never_negative(env, part, depth - 1) for part in operands)


BINARY: dict[str, Callable[[Context, Expr, Expr], Expr]] = {
    "add": _ring(polynomials.add, op.FloatAdd),
    "sub": _ring(polynomials.subtract, op.FloatSub),
    "mul": _ring(polynomials.multiply, op.FloatMul),
    "truediv": _division(None, op.TrueDiv),
    "floordiv": _division(op.FloorDiv, op.FloatFloorDiv),
    "mod": _division(op.Mod, op.FloatMod),
    "pow": power,
    "and": _bitwise(op.And, op.BitAnd),
    "or": _bitwise(op.Or, op.BitOr),
    "xor": _bitwise(op.Xor, op.BitXor),
    "lshift": _shift(op.LeftShift, polynomials.multiply),
    "rshift": _shift(op.RightShift, op.FloorDiv.node),
}


def negative(env: Context, a: Expr) -> Expr:
    return polynomials.subtract(ZERO, as_int(a)) if is_integral(a) else op.FloatNeg.node(a)


def invert(env: Context, a: Expr) -> Expr:
    return polynomials.subtract(negative(env, a), ONE)


def absolute(env: Context, a: Expr) -> Expr:
    if is_integral(a):
        return op.IntAbs.node(as_int(a))
    return _apply(env, op.FloatAbs, a, safe=type_of(a) is float)


def to_int(env: Context, a: Expr) -> Expr:
    return as_int(a) if is_integral(a) else _apply(env, op.ToInt, a, safe=False)


def to_float(env: Context, a: Expr) -> Expr:
    return a if type_of(a) is float else _apply(env, op.ToFloat, a, safe=_convert_safely(env, a))


def to_complex(env: Context, *parts: Expr) -> Expr:
    if len(parts) == 1 and type_of(parts[0]) is complex:
        return parts[0]
    return _apply(
        env, op.ToComplex if len(parts) == 1 else op.Complex, *parts, safe=_convert_safely(env, *parts)
    )


def rounded(env: Context, a: Expr, digits: Expr | None = None) -> Expr:
    if digits is None:
        return as_int(a) if is_integral(a) else _apply(env, op.Round, a, safe=False)
    if is_integral(a):
        return op.IntRound.node(as_int(a), as_int(digits))
    return _apply(env, op.FloatRound, a, digits, safe=env.interval(as_int(digits)).at_least(0))


def extremum(env: Context, pick: Callable[..., Any], a: Expr, b: Expr) -> Expr:
    """`min(a, b)` or `max(a, b)`. With operands of two types, the result's type needs a guard."""
    if type_of(a) is type_of(b):
        on_bools, on_ints, on_floats = (
            (op.And, op.Min, op.FloatMin) if pick is min else (op.Or, op.Max, op.FloatMax)
        )
        return {bool: on_bools, int: on_ints, float: on_floats}[type_of(a)].node(a, b)
    return b if env.decide(compare("<" if pick is min else ">", b, a), f"type of {pick.__name__}") else a


def select(env: Context, if_true: Expr, condition: Expr, if_false: Expr) -> Expr:
    if not (type_of(if_true) is type_of(if_false) is int):
        return if_true if env.decide(truth(condition), "type of a choice") else if_false
    return op.Select.node(if_true, truth(condition), if_false)


def math_call(env: Context, name: str, *operands: Expr) -> Expr:
    if name in ("floor", "ceil", "trunc") and is_integral(operands[0]):
        return as_int(operands[0])
    safe = name in ("gcd", "lcm") or (name in _NEVER_RAISE.split() and _convert_safely(env, *operands))
    if name == "sqrt" and type_of(operands[0]) is int:
        safe = env.interval(operands[0]).within(0, _FITS_A_FLOAT)
    return _apply(env, op.MATH[name, len(operands)], *operands, safe=safe)
