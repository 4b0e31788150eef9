"""Python's arithmetic on ints, floats and bools, bit for bit, in 64-bit registers.

Where Python would raise, or an int needs more bits, the code leaves and Python does the operation.
"""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

from symtrace.backends.native.codegen import operators
from symtrace.backends.native.llvm.builder import F64, I1, I64, Builder, Type, Value
from symtrace.passes.loops.expressions import DOUBLE, INDEX
from symtrace.symbolic import operations as ops
from symtrace.symbolic.expressions import Expr, is_constant, postorder, type_of, value_of

LOWEST, HIGHEST = -(2**63), 2**63 - 1
REGISTERS: dict[type, Type] = {bool: I1, int: I64, float: F64}

_EXACT_IN_DOUBLE = 2**53
_PREDICATES = {"==": "eq", "!=": "ne", "<": "slt", "<=": "sle", ">": "sgt", ">=": "sge"}
_FLOAT_PREDICATES = {"==": "oeq", "!=": "une", "<": "olt", "<=": "ole", ">": "ogt", ">=": "oge"}


class Number(NamedTuple):
    """An int lies between `low` and `high`, which spares most checks."""

    value: Value
    low: int = LOWEST
    high: int = HIGHEST


class Numbers:
    """Evaluates sympy expressions. `leave_if` emits the exit that suits the code being written."""

    def __init__(self, builder: Builder, leave_if: Callable[[Value], None]) -> None:
        self.builder = builder
        self.leave_if = leave_if
        self.known: ChainMap[Expr, Number] = ChainMap()

    def get(self, expr: Expr) -> Number:
        for part in postorder(expr, self.known):
            self.known[part] = self._compute(part, [self.known[operand] for operand in part.args])
        return self.known[expr]

    def require(self, condition: Expr) -> None:
        holds = self.truth(self.get(condition))
        if holds.text != "true":
            self.leave_if(~holds)
        self.known[condition] = self.constant(True) if type_of(condition) is bool else self.known[condition]

    def constant(self, number: float) -> Number:
        value = self.builder.constant(REGISTERS[type(number)], number)
        return Number(value) if isinstance(number, float) else Number(value, int(number), int(number))

    def _compute(self, expr: Expr, operands: list[Number]) -> Number:
        if is_constant(expr):
            return self.constant(value_of(expr))
        if expr.is_Add or expr.is_Mul:
            return reduce(self.add if expr.is_Add else self.multiply, operands)
        if expr.is_Pow:
            return reduce(self.multiply, operands[:1] * int(expr.exp))
        if expr.is_Relational:
            return self.compare(expr.rel_op, *operands)
        result = _OPERATIONS[type(expr)](self, *operands)
        result = result if isinstance(result, Number) else Number(result)
        if type_of(expr) is float:
            return Number(self.real(result))
        return self.whole(result) if type_of(expr) is int else Number(self.truth(result))

    def truth(self, x: Number) -> Value:
        return x.value if x.value.type == I1 else x.value.ne(0)

    def whole(self, x: Number) -> Number:
        return Number(x.value.convert(I64), 0, 1) if x.value.type == I1 else x

    def real(self, x: Number) -> Value:
        return x.value.convert(F64)

    def within(self, x: Number, low: int, high: int) -> Number:
        x = self.whole(x)
        if x.low < low:
            self.leave_if(x.value < low)
        if x.high > high:
            self.leave_if(x.value > high)
        return Number(x.value, max(x.low, low), min(x.high, high))

    def exactly_real(self, x: Number) -> Value:
        return self.real(x if x.value.type.is_float else self.within(x, -_EXACT_IN_DOUBLE, _EXACT_IN_DOUBLE))

    def finite(self, x: Value) -> Value:
        self.leave_if(~(abs(x) < math.inf))
        return x

    def nonzero(self, x: Value) -> Value:
        self.leave_if(x.eq(0))
        return x

    def _checked(self, opcode: str, x: Number, y: Number, bounds: list[int]) -> Number:
        if min(bounds) >= LOWEST and max(bounds) <= HIGHEST:
            return Number(x.value.binary(opcode, y.value), min(bounds), max(bounds))
        builder = self.builder
        pair = builder.call(f"llvm.s{opcode}.with.overflow.i64", Type("{i64, i1}"), [x.value, y.value])
        self.leave_if(builder.emit(I1, f"extractvalue {pair}, 1"))
        result = builder.emit(I64, f"extractvalue {pair}, 0")
        return Number(result, max(min(bounds), LOWEST), min(max(bounds), HIGHEST))

    def add(self, x: Number, y: Number) -> Number:
        x, y = self.whole(x), self.whole(y)
        return self._checked("add", x, y, [x.low + y.low, x.high + y.high])

    def multiply(self, x: Number, y: Number) -> Number:
        x, y = self.whole(x), self.whole(y)
        return self._checked("mul", x, y, [a * b for a in (x.low, x.high) for b in (y.low, y.high)])

    def compare(self, sign: str, x: Number, y: Number) -> Number:
        if x.value.type.is_float or y.value.type.is_float:
            return Number(self.exactly_real(x).compare(_FLOAT_PREDICATES[sign], self.exactly_real(y)))
        x, y = self.whole(x), self.whole(y)
        always = {"<": x.high < y.low, "<=": x.high <= y.low, ">": x.low > y.high, ">=": x.low >= y.high}
        if always.get(sign) or (sign == "==" and x.value is y.value):
            return self.constant(True)
        return Number(x.value.compare(_PREDICATES[sign], y.value))


def span_of_range(start: Number, stop: Number, step: Number) -> tuple[Value, int, int]:
    """The unsigned length of a range, and bounds on its items."""
    forwards = step.value > 0
    low, high = forwards.select(start.value, stop.value), forwards.select(stop.value, start.value)
    length = (low < high).select((high - low - 1).binary("udiv", abs(step.value)) + 1, 0)
    if step.low >= 0:
        return length, start.low, max(stop.high - 1, start.low)
    return (
        (length, min(stop.low + 1, start.high), start.high) if step.high <= 0 else (length, LOWEST, HIGHEST)
    )


def computes(expr: Expr) -> bool:
    """Whether `Numbers` can evaluate `expr`."""
    seen: set[Expr] = set()
    for part in postorder(expr, seen):
        if not _is_supported(part):
            return False
        seen.add(part)
    return True


def _is_supported(part: Expr) -> bool:
    if type_of(part) not in REGISTERS:
        return False
    if is_constant(part):
        return type_of(part) is not int or LOWEST <= value_of(part) <= HIGHEST
    if part.is_Pow:
        return bool(part.exp.is_Integer and 0 < part.exp < 64)
    if isinstance(part, ops.FloatMin | ops.FloatMax | ops.SameBits):
        return all(type_of(operand) is float for operand in part.args)
    return part.is_Symbol or part.is_Add or part.is_Mul or part.is_Relational or type(part) in _OPERATIONS


_Operation = Callable[..., Number | Value]


def _on_ints(operation: _Operation) -> _Operation:
    return lambda numbers, *operands: operation(numbers, *map(numbers.whole, operands))


def _on_floats(operation: Callable[..., Value]) -> _Operation:
    return lambda numbers, *operands: operation(numbers, *map(numbers.real, operands))


def _divided(numbers: Numbers, x: Number, y: Number, op: str) -> Number:
    if y.low <= 0 <= y.high:
        numbers.nonzero(y.value)
    if y.low < 0:
        x = numbers.within(x, LOWEST + 1, HIGHEST)
    if x.low >= 0 and y.low >= 0:
        result = x.value.binary("urem" if op == "remainder" else "udiv", y.value)
    else:
        result = operators.apply(op, INDEX, [x.value, y.value])
    if y.low < 0:
        return Number(result)
    return Number(result, 0, y.high) if op == "remainder" else Number(result, min(x.low, 0), max(x.high, 0))


def _select(numbers: Numbers, x: Number, condition: Number, y: Number) -> Number:
    x, y, holds = numbers.whole(x), numbers.whole(y), numbers.truth(condition)
    if holds.text == "true":
        return x
    return Number(holds.select(x.value, y.value), min(x.low, y.low), max(x.high, y.high))


def _extreme(choose: Callable[[int, int], int]) -> _Operation:
    return _on_ints(
        lambda _, x, y: Number(
            x.value.intrinsic(f"s{choose.__name__}", y.value), choose(x.low, y.low), choose(x.high, y.high)
        )
    )


def _power(numbers: Numbers, x: Number, y: Number) -> Number:
    exponent = numbers.within(y, 0, 64).value

    def turn(_: Value, product: Value) -> list[Value]:
        return [numbers.multiply(Number(product), x).value]

    return Number(numbers.builder.for_range(0, exponent, 1, turn, [exponent.like(1)])[0])


def _shift_left(numbers: Numbers, x: Number, y: Number) -> Number:
    count = numbers.within(y, 0, 62).value
    return numbers.multiply(x, Number(count.like(1) << count, 1, 2**62))


def _shift_right(numbers: Numbers, x: Number, y: Number) -> Number:
    count = numbers.within(y, 0, HIGHEST).value.intrinsic("smin", 63)
    return Number(x.value >> count, min(x.low, 0), max(x.high, 0))


def _to_int(rounding: str) -> _Operation:
    def convert(numbers: Numbers, x: Number) -> Number | Value:
        if not x.value.type.is_float:
            return x
        numbers.leave_if(~(abs(x.value) < 2.0**63))
        return x.value.intrinsic(rounding).convert(I64)

    return convert


def _true_divide(numbers: Numbers, x: Number, y: Number) -> Value:
    """Python divides two ints exactly, and rounds once."""
    real = numbers.real if x.value.type.is_float or y.value.type.is_float else numbers.exactly_real
    return real(x) / numbers.nonzero(real(y))


def _libm(name: str) -> _Operation:
    """Python calls the same function. It has cases of its own only for what is not finite."""

    def call(numbers: Numbers, *operands: Value) -> Value:
        if len(operands) > 1:
            return numbers.finite(numbers.builder.call(name, F64, list(map(numbers.finite, operands))))
        (x,) = operands
        result = x.intrinsic("sqrt") if name == "sqrt" else numbers.builder.call(name, F64, operands)
        return numbers.finite(result)

    return _on_floats(call)


def _is_complex(numbers: Numbers, x: Number, y: Number) -> Number:
    _libm("pow")(numbers, x, y)
    return numbers.constant(False)


def _float_comparison(sign: str) -> _Operation:
    return lambda numbers, x, y: numbers.compare(sign, x, y)


def _ufunc(name: str) -> _Operation:
    return _on_floats(lambda _, *operands: operators.apply(name, DOUBLE, operands))


def _float_division(name: str) -> _Operation:
    return _on_floats(lambda numbers, x, y: operators.apply(name, DOUBLE, [x, numbers.nonzero(y)]))


_FROM_LIBM = {
    1: "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh erf erfc",
    2: "pow atan2 fmod",
}

_OPERATIONS: dict[type, _Operation] = {
    ops.FloorDiv: _on_ints(lambda numbers, x, y: _divided(numbers, x, y, "floor_divide")),
    ops.Mod: _on_ints(lambda numbers, x, y: _divided(numbers, x, y, "remainder")),
    ops.Min: _extreme(min),
    ops.Max: _extreme(max),
    ops.Select: _select,
    ops.IntAdd: Numbers.add,
    ops.IntMul: Numbers.multiply,
    ops.IntPow: _on_ints(_power),
    ops.IntAbs: lambda numbers, x: Number(abs(numbers.within(x, LOWEST + 1, HIGHEST).value), 0),
    ops.BitAnd: _on_ints(lambda _, x, y: x.value & y.value),
    ops.BitOr: _on_ints(lambda _, x, y: x.value | y.value),
    ops.BitXor: _on_ints(lambda _, x, y: x.value ^ y.value),
    ops.LeftShift: _on_ints(_shift_left),
    ops.RightShift: _on_ints(_shift_right),
    ops.FloatAdd: _ufunc("add"),
    ops.FloatSub: _ufunc("subtract"),
    ops.FloatMul: _ufunc("multiply"),
    ops.FloatNeg: _ufunc("negative"),
    ops.FloatAbs: _ufunc("absolute"),
    ops.TrueDiv: _true_divide,
    ops.FloatFloorDiv: _float_division("floor_divide"),
    ops.FloatMod: _float_division("remainder"),
    ops.FloatPow: _libm("pow"),
    ops.PowerIsComplex: _is_complex,
    ops.FloatMin: _on_floats(lambda _, x, y: (y < x).select(y, x)),
    ops.FloatMax: _on_floats(lambda _, x, y: (y > x).select(y, x)),
    ops.ToFloat: Numbers.real,
    ops.ToInt: _to_int("trunc"),
    ops.Round: _to_int("rint"),
    ops.Not: lambda numbers, x: ~numbers.truth(x),
    ops.And: lambda numbers, x, y: numbers.truth(x) & numbers.truth(y),
    ops.Or: lambda numbers, x, y: numbers.truth(x) | numbers.truth(y),
    ops.Xor: lambda numbers, x, y: numbers.truth(x) ^ numbers.truth(y),
    ops.SameBits: _on_floats(lambda _, x, y: x.bitcast(I64).eq(y.bitcast(I64))),
    ops.FitsInt64: lambda numbers, _: numbers.constant(True),
    **{operation: _float_comparison(sign) for sign, operation in ops.FLOAT_COMPARISONS.items()},
    **{ops.MATH[name, 1]: _to_int(name) for name in ("floor", "ceil", "trunc")},
    **{ops.MATH[name, 1]: _ufunc(name) for name in ("isnan", "isinf", "isfinite", "fabs")},
    **{ops.MATH[name, count]: _libm(name) for count, names in _FROM_LIBM.items() for name in names.split()},
    ops.MATH["copysign", 2]: _ufunc("copysign"),
}
