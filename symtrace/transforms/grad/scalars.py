"""Passes cotangents back through Python's own arithmetic, by the slopes of the like ufuncs."""

import sys
from collections.abc import Collection
from typing import Any

import numpy as np

from symtrace.core.derivatives import Adjoint
from symtrace.numpy_ops.slopes import pass_on
from symtrace.symbolic import operations as op
from symtrace.symbolic.expressions import Expr, depth_of, is_expr, symbols_of, type_of

_SAME_NAME = (
    """sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh degrees radians fabs"""
)
_UFUNCS: dict[type, str] = {
    op.FloatAdd: "add",
    op.FloatSub: "subtract",
    op.FloatMul: "multiply",
    op.TrueDiv: "divide",
    op.FloatMod: "remainder",
    op.FloatNeg: "negative",
    op.FloatAbs: "absolute",
    op.FloatMin: "fmin",
    op.FloatMax: "fmax",
    op.Conjugate: "conjugate",
    **dict.fromkeys((op.FloatPow, op.ComplexPow, op.MATH["pow", 2]), "power"),
    **dict.fromkeys((op.Real, op.ToFloat, op.ToComplex), "positive"),
    **{op.MATH[name, 1]: name for name in _SAME_NAME.split()},
    **{op.MATH[f"a{name}", 1]: f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{op.MATH[name, 1]: f"scipy.special.{name}" for name in ("erf", "erfc", "gamma")},
    **{op.MATH[name, 2]: name for name in ("copysign", "hypot", "fmod", "ldexp", "nextafter")},
    op.MATH["lgamma", 1]: "scipy.special.gammaln",
    op.MATH["atan2", 2]: "arctan2",
    op.MATH["remainder", 2]: "fmod",  # whose slopes take the quotient from the result
}
_FLAT = op.FloatFloorDiv, op.FloatRound, op.MATH["ulp", 1]


def pass_to_symbols(b: Adjoint, symbols: Collection[Any] | None = None) -> None:
    """Moves on the cotangents of the formulas that have one of these symbols, or of all."""

    def is_due(key: Any) -> bool:
        return (
            is_expr(key) and bool(key.args) and (symbols is None or not symbols_of(key).isdisjoint(symbols))
        )

    while due := list(filter(is_due, b.cotangents)):
        b.incoming = b.cotangents.pop(expr := max(due, key=depth_of))
        if not isinstance(expr, _FLAT):
            _step(b, expr)


def _step(b: Adjoint, expr: Expr) -> None:
    g, operands, kind = b.incoming.array, list(map(b.held, expr.args)), type(expr)
    y = b.scalar(b.held(expr), type_of(expr))
    if kind is op.Imag:
        b.add(operands[0], g * 1j)
    elif kind is op.Complex:
        b.add(operands[0], g)
        b.add(operands[1], g * -1j)
    elif kind is op.MATH["hypot", 3]:
        for x in operands:
            b.add(x, b.times(g, x / b.map(np.maximum, y, sys.float_info.min)))
    elif kind is op.MATH["log", 2]:
        x, base = (b.scalar(operand, float) for operand in operands)
        b.add(operands[0], b.times(g, 1 / (x * (scale := b.map(np.log, base)))))
        b.add(operands[1], b.times(g, -y / (base * scale)))
    else:
        pass_on(b, _UFUNCS[kind], g, y, operands)
