"""Python's arithmetic on sizes and scalars, in int64 and float64.

No node made here can trap. Each number comes with the condition under which it is Python's answer, so
that the side of an `and`, `or` or `if` that Python would skip cannot fail the run.
"""

import operator
from collections.abc import Callable, Container
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from symtrace.backends.onnx import tensors as t
from symtrace.backends.onnx.builder import BOOL, FLOAT, INT, NoForm, Tensor, constant
from symtrace.backends.onnx.lowerings import functions
from symtrace.backends.onnx.lowerings.ufuncs import apply
from symtrace.backends.onnx.tensors import cast, where
from symtrace.symbolic import operations as ops
from symtrace.symbolic.expressions import Expr, is_constant, type_of, value_of
from symtrace.symbolic.printing import python_text

DTYPES = {bool: BOOL, int: INT, float: FLOAT}
_SIGNS = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}
_RENAMED = {"pow": "power", "lgamma": "gammaln", "atan2": "arctan2"}
_RENAMED |= {f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}


class Number(NamedTuple):
    tensor: Tensor
    is_defined: Any = True  # or a tensor, where Python could raise or int64 overflow


def _both(a: Any, b: Any) -> Any:
    return b if a is True else a if b is True else a & b


def _in_int64(exact: Tensor, estimate: Tensor) -> Number:
    """A result that has wrapped around is far from the same one computed in floats."""
    return Number(exact, abs(cast(exact, FLOAT) - estimate) < 2.0**62)


def _integers(function: Callable[..., Any], *x: Tensor) -> Number:
    return _in_int64(function(*(cast(n, INT) for n in x)), function(*(cast(n, FLOAT) for n in x)))


def _floats(ufunc: Any, *x: Tensor) -> Tensor:
    result: Tensor = apply(ufunc, *(cast(n, FLOAT) for n in x))
    return result


def _divides(ufunc: Any, x: Tensor, y: Tensor) -> Number:
    return Number(apply(ufunc, x, y), cast(y, BOOL))


def _math(ufunc: Any, *x: Tensor) -> Number:
    """Python raises where a NaN comes from numbers, or an infinity from finite ones."""
    result = _floats(ufunc, *x)
    had_nan, had_inf = (reduce(operator.or_, map(test, x)) for test in (t.isnan, t.isinf))
    return Number(result, had_nan | (~t.isnan(result) & (had_inf | ~t.isinf(result))))


def _whole(ufunc: Any, x: Tensor) -> Number:
    if x.dtype != FLOAT:
        return Number(x)
    return Number(apply(ufunc, x), (x >= -(2.0**63)) & (x < 2.0**63))


def _power(x: Tensor, y: Tensor) -> Number:
    exact = apply(np.power, cast(x, INT), where(y < 0, 0, y))
    return Number(exact, (y >= 0) & _in_int64(exact, _floats(np.power, x, y)).is_defined)


def _left_shift(x: Tensor, y: Tensor) -> Number:
    moved = apply(np.left_shift, x, y)
    return Number(moved, (y >= 0) & apply(np.right_shift, moved, y).equals(x))


def _magnitude_bits(x: Tensor) -> Tensor:
    shifted: Tensor = apply(np.right_shift, cast(abs(x), np.uint64), np.arange(64, dtype=np.uint64))
    return shifted


def _isqrt(x: Tensor) -> Number:
    root = cast(_floats(np.sqrt, t.larger(x, 0)), INT)
    return Number(root - cast(root * root > x, INT), x >= 0)


def _same_bits(x: Any, y: Any) -> Any:
    return (x.equals(y) & t.equal(functions.signbit(x), functions.signbit(y))) | (t.isnan(x) & t.isnan(y))


def _first_unless(is_better: Any, x: Tensor, y: Tensor) -> Any:
    dtype = np.promote_types(x.dtype, y.dtype)
    return where(apply(is_better, y, x), cast(y, dtype), cast(x, dtype))


def _logarithm(x: Tensor, base: Tensor) -> Number:
    top, bottom = _math(np.log, x), _math(np.log, base)
    return Number(top.tensor / bottom.tensor, top.is_defined & bottom.is_defined & cast(bottom.tensor, BOOL))


def _named(name: str, *x: Tensor) -> Number:
    from scipy import special  # slow to import

    name = _RENAMED.get(name, name)
    return _math(getattr(np, name, None) or getattr(special, name), *x)


_PLAIN_MATH = """sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh
asinh acosh atanh erf erfc lgamma"""
_RULES: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys((ops.FloorDiv, ops.FloatFloorDiv), partial(_divides, np.floor_divide)),
    **dict.fromkeys((ops.Mod, ops.FloatMod), partial(_divides, np.remainder)),
    **dict.fromkeys((ops.Min, ops.FloatMin), partial(_first_unless, np.less)),
    **dict.fromkeys((ops.Max, ops.FloatMax), partial(_first_unless, np.greater)),
    **dict.fromkeys((ops.ToFloat, ops.Real), lambda x: x),
    **{kind: partial(apply, _SIGNS[sign]) for sign, kind in ops.FLOAT_COMPARISONS.items()},
    **{ops.MATH[name, 1]: partial(_named, name) for name in _PLAIN_MATH.split()},
    **{ops.MATH[name, 2]: partial(_named, name) for name in ("pow", "atan2", "fmod")},
    **{ops.MATH[name, 1]: partial(_whole, getattr(np, name)) for name in ("floor", "ceil", "trunc")},
    **{
        ops.MATH[name, 1]: partial(_floats, getattr(np, name))
        for name in ("isnan", "isinf", "isfinite", "degrees", "radians", "fabs")
    },
    **{ops.MATH[name, 2]: partial(_floats, getattr(np, name)) for name in ("copysign", "hypot")},
    ops.MATH["hypot", 3]: lambda x, y, z: _floats(np.hypot, _floats(np.hypot, x, y), z),
    ops.MATH["log", 2]: _logarithm,
    ops.MATH["gcd", 2]: partial(apply, np.gcd),
    ops.MATH["lcm", 2]: lambda x, y: _integers(
        operator.mul, abs(t.divided(x, apply(np.gcd, x, y))[0]), abs(y)
    ),
    ops.MATH["isqrt", 1]: _isqrt,
    ops.IntAdd: partial(_integers, operator.add),
    ops.IntMul: partial(_integers, operator.mul),
    ops.IntAbs: partial(_integers, abs),
    ops.IntPow: _power,
    ops.BitAnd: partial(apply, np.bitwise_and),
    ops.BitOr: partial(apply, np.bitwise_or),
    ops.BitXor: partial(apply, np.bitwise_xor),
    ops.LeftShift: _left_shift,
    ops.RightShift: lambda x, y: Number(apply(np.right_shift, x, y), y >= 0),
    ops.BitLength: lambda x: t.count_true(_magnitude_bits(x) > 0),
    ops.BitCount: lambda x: t.count_true(t.divided(_magnitude_bits(x), 2)[1] > 0),
    ops.FloatAdd: partial(_floats, np.add),
    ops.FloatSub: partial(_floats, np.subtract),
    ops.FloatMul: partial(_floats, np.multiply),
    ops.TrueDiv: partial(_divides, np.divide),
    ops.FloatPow: partial(_math, np.power),
    ops.FloatNeg: partial(_floats, np.negative),
    ops.FloatAbs: partial(_floats, np.absolute),
    ops.ToInt: partial(_whole, np.trunc),
    ops.Round: partial(_whole, np.rint),
    ops.Not: partial(apply, np.logical_not),
    ops.Xor: partial(apply, np.logical_xor),
    ops.SameBits: lambda x, y: _same_bits(cast(x, FLOAT), cast(y, FLOAT)),
    ops.FitsInt64: lambda _: constant(True),
    ops.IsInteger: lambda x: t.isfinite(x) & _floats(np.floor, x).equals(x),
    ops.PowerIsComplex: lambda x, y: (
        (x < 0) & t.isfinite(x) & t.isfinite(y) & (_floats(np.floor, y) < cast(y, FLOAT))
    ),
}


def _is_modest(expr: Expr, counts: Container[Expr]) -> bool:
    """Whether it is linear in sizes and loop indices, with small factors, and so cannot overflow."""
    if expr.is_Integer:
        return bool(abs(expr.p) < 2**16)
    if expr.is_Symbol:
        return bool(expr.is_nonnegative) or expr in counts
    is_linear = expr.is_Add or (expr.is_Mul and len(expr.args) == 2 and expr.args[0].is_Integer)
    return is_linear and all(_is_modest(part, counts) for part in expr.args)


def _lazy(expr: Expr, operands: list[Number]) -> Number:
    if isinstance(expr, ops.Select):
        then, (condition, is_defined), otherwise = operands
    else:
        (condition, is_defined), then = operands
        otherwise = Number(constant(isinstance(expr, ops.Or)))
        then, otherwise = (otherwise, then) if isinstance(expr, ops.Or) else (then, otherwise)
    condition, dtype = cast(condition, BOOL), DTYPES[type_of(expr)]
    if then.is_defined is not True or otherwise.is_defined is not True:
        is_defined = _both(is_defined, where(condition, then.is_defined, otherwise.is_defined))
    return Number(where(condition, cast(then.tensor, dtype), cast(otherwise.tensor, dtype)), is_defined)


def computed(expr: Expr, operands: list[Number], counts: Container[Expr]) -> Number:
    """One step of an expression. `counts` are the symbols, other than sizes, that count iterations."""
    if type_of(expr) is complex:
        raise NoForm(f"{python_text(expr)} is a complex number")
    if is_constant(expr):
        return Number(t.array(value_of(expr), DTYPES[type_of(expr)]))
    if isinstance(expr, (ops.Select, ops.And, ops.Or)):
        return _lazy(expr, operands)
    x = [operand.tensor for operand in operands]
    if expr.is_Relational:
        made = apply(_SIGNS[expr.rel_op], *x)
    elif expr.is_Add or expr.is_Mul or expr.is_Pow:
        x = x[:1] * expr.args[1].p if expr.is_Pow else x
        combine = partial(reduce, operator.add if expr.is_Add else operator.mul)
        made = combine(x) if _is_modest(expr, counts) else _integers(lambda *parts: combine(parts), *x)
    elif type(expr) in _RULES:
        made = _RULES[type(expr)](*x)
    else:
        raise NoForm(f"it has nothing for {python_text(expr)}")
    tensor, is_defined = made if isinstance(made, Number) else Number(made)
    if isinstance(expr, (ops.FloorDiv, ops.Mod, ops.TrueDiv)) and is_constant(expr.args[1]):
        is_defined = True if value_of(expr.args[1]) else is_defined
    is_defined = reduce(_both, (operand.is_defined for operand in operands), is_defined)
    return Number(cast(tensor, DTYPES[type_of(expr)]), is_defined)
