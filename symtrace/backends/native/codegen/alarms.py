"""Code that notices where NumPy would report a floating-point error. It may also raise a false alarm.

The processor's flags would not do: spare lanes set them, and inline transcendentals set others than NumPy's.
"""

import math
from collections.abc import Callable, Iterable
from functools import reduce

import numpy as np

from symtrace.backends.native.llvm.builder import I64, Type, Value
from symtrace.loops.ir.expressions import Apply, Expr, ignored_errors, only_marks, walk

_NEVER_REPORT = frozenset[str]().union(
    ("where", "masked", "negative", "positive", "conjugate", "absolute", "fabs", "sign", "copysign"),
    ("maximum", "minimum", "fmax", "fmin", "floor", "ceil", "trunc", "rint"),
    ("tanh", "arctan", "arctan2", "arcsinh", "cbrt", "erf", "erfc", "expit"),
)
_STAY_NON_FINITE = {"add": 2, "subtract": 2, "multiply": 2, "divide": 1, "square": 1, "sqrt": 1, "log": 1}
"""How many of an op's first operands pass an infinity or a NaN on to its result, as one or the other."""

_SCALAR_ARITHMETIC: dict[str, Callable[..., Value]] = {
    "add": Value.__add__,
    "subtract": Value.__sub__,
    "multiply": Value.__mul__,
    "negative": Value.__neg__,
    "absolute": abs,
}
_MOST_TERMS = 2.0**40

_ABOVE, _BELOW = 1, 2
SOUNDED = _ABOVE | _BELOW
"""The flag after an error. An infinite term of a sum sets half of it, since it takes one of each sign."""

_Get = Callable[[Expr], Value]
_Signs = Iterable[tuple[str, Value]]
"""Errors by the names of `np.errstate`, each with the lanes in which it may have occurred."""


class Alarm:
    """Sets `flag` to `SOUNDED` if one of the `errors` occurs in computing `roots`.

    A clean iteration only tests that a few results are finite. The op at fault is sought off the hot path.
    """

    def __init__(self, errors: frozenset[str], roots: Iterable[Expr], flag: Value) -> None:
        self._errors, self._flag = errors, flag
        self._suspects: dict[Expr, list[Apply]] = {}  # the ops that each tested result speaks for
        for expr in walk(roots):
            if isinstance(expr, Apply) and _may_leave_the_finite(expr):
                self._suspects[expr] = [expr]
                for operand in expr.operands[: _STAY_NON_FINITE.get(expr.op, 0)]:
                    if operand.free == expr.free:
                        self._suspects[expr] += self._suspects.pop(operand, ())

    def watch(self, expr: Expr, get: _Get, active: Value | None = None) -> None:
        """Call it once `expr` is computed. `get` gives values, and `active` the lanes that count."""
        if expr in self._suspects:
            with self._flag.builder.when(_in_any_lane(~_is_finite(get(expr)), active), likely=False):
                signs = (sign for op in self._suspects[expr] for sign in _counted(op, _of_floats(op, get)))
                self._sound(signs, active)
        elif isinstance(expr, Apply) and expr.dtype.kind in "iu":
            self._sound(_counted(expr, _of_integers(expr, get)), active)

    def watch_term(self, expr: Expr, term: Value, active: Value | None) -> None:
        """`term` is the value of `expr`, which is being summed."""
        # Smaller terms than these overflow a sum in no order.
        is_huge = abs(term) >= float(np.finfo(expr.dtype).max) / _MOST_TERMS
        with self._flag.builder.when(_in_any_lane(is_huge, active), likely=False):
            # In a product of matrices, BLAS may multiply an infinity by the zeros that it pads with.
            is_product = isinstance(expr, Apply) and expr.op == "multiply"
            lanes = is_huge if is_product else is_huge & _is_finite(term)
            self._sound([("over", lanes), ("invalid", lanes)], active)
            self._sound([("invalid", term.eq(math.inf))], active, _ABOVE)
            self._sound([("invalid", term.eq(-math.inf))], active, _BELOW)

    def _sound(self, signs: _Signs, active: Value | None, bits: int = SOUNDED) -> None:
        builder = self._flag.builder
        if lanes := [where for error, where in signs if error in self._errors]:
            with (
                builder.when(_in_any_lane(reduce(Value.__or__, lanes), active), likely=False),
                builder.when((builder.atomic_load(I64, self._flag) & bits).ne(bits)),  # Updates are slow.
            ):
                builder.atomic_update("or", self._flag, builder.constant(I64, bits))


def _counted(expr: Apply, signs: _Signs) -> _Signs:
    return (sign for sign in signs if sign[0] not in ignored_errors(expr))


def _in_any_lane(condition: Value, active: Value | None) -> Value:
    return (condition if active is None else condition & active).any()


def _is_finite(x: Value) -> Value:
    return abs(x) < math.inf


def _name(expr: Apply) -> str:
    """The ufunc, whoever's code computes it."""
    return expr.op.rpartition(".")[2]


def _may_leave_the_finite(expr: Apply) -> bool:
    if expr.op == "cast":
        source = expr.operands[0].dtype
        return source.kind == expr.dtype.kind == "f" and source.itemsize > expr.dtype.itemsize
    return expr.dtype.kind == "f" and _name(expr) not in _NEVER_REPORT and not only_marks(expr)


def _of_floats(expr: Apply, get: _Get) -> _Signs:
    result, operands = get(expr), list(map(get, expr.operands))

    def any_operand(test: Callable[[Value], Value]) -> Value:
        return reduce(Value.__or__, map(test, operands))

    yield "invalid", result.is_nan() & ~any_operand(Value.is_nan)
    is_infinite = abs(result).eq(math.inf)
    # With AVX-512, NumPy reports a division by zero in `0 ** -inf`.
    is_new = is_infinite if _name(expr) == "power" else is_infinite & ~any_operand(lambda x: ~_is_finite(x))
    at_a_pole = any_operand(lambda x: abs(x).eq(int(_name(expr) in ("log1p", "arctanh"))))
    yield "divide", is_new & at_a_pole
    yield "over", is_new & ~at_a_pole


def _of_integers(expr: Apply, get: _Get) -> _Signs:
    limits, signed = np.iinfo(expr.dtype), expr.dtype.kind == "i"
    if expr.op == "cast" and expr.operands[0].dtype.kind == "f":
        x = get(expr.operands[0])
        yield "invalid", ~((x >= float(limits.min)) & (x < float(limits.max + 1)))
    elif expr.op in ("floor_divide", "remainder"):
        x, y = map(get, expr.operands)
        yield "divide", y.eq(0)
        if signed:
            yield "over", x.eq(limits.min) & y.eq(-1)
    elif expr.op in _SCALAR_ARITHMETIC and not expr.free:  # Only scalars warn when they wrap.
        result, *operands = (get(e).convert(Type("i128"), signed=signed) for e in (expr, *expr.operands))
        yield "over", result.ne(_SCALAR_ARITHMETIC[expr.op](*operands))
