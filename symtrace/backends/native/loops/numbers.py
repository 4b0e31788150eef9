"""Python's arithmetic on ints, floats and bools, bit for bit, in 64-bit registers.

Where Python would raise, or an int needs more bits, the code leaves and Python does the operation.
"""

import math
from collections import ChainMap
from collections.abc import Callable, Mapping
from functools import reduce
from typing import NamedTuple, TypeAlias

from symtrace.backends.native.llvm.builder import F64, I1, I64, Builder, Type, Value
from symtrace.backends.native.llvm.values import with_equal_lanes
from symtrace.symbolic.expressions import Expr, is_constant, postorder, type_of, value_of

LOWEST, HIGHEST = -(2**63), 2**63 - 1
REGISTERS: dict[type, Type] = {bool: I1, int: I64, float: F64}

_EXACT_IN_DOUBLE = 2**53
_PREDICATES = {"==": "eq", "!=": "ne", "<": "slt", "<=": "sle", ">": "sgt", ">=": "sge"}
_FLOAT_PREDICATES = {"==": "oeq", "!=": "une", "<": "olt", "<=": "ole", ">": "ogt", ">=": "oge"}


class Number(NamedTuple):
    """An int lies between `low` and `high`, which spares most checks. Its `truth` may be at hand."""

    value: Value
    low: int = LOWEST
    high: int = HIGHEST
    truth: Value | None = None


Operation: TypeAlias = Callable[..., Number | Value]
Operations: TypeAlias = Mapping[type, Operation]
"""By the class of a sympy node. Each takes the `Numbers`, then the operands."""


class Numbers:
    """Evaluates sympy expressions. `leave_if` emits the exit that suits the code being written."""

    def __init__(self, builder: Builder, leave_if: Callable[[Value], None], operations: Operations) -> None:
        self._operations = operations
        self.builder = builder
        self.leave_if = leave_if
        self.known: ChainMap[Expr, Number] = ChainMap()

    def get(self, expr: Expr) -> Number:
        for part in postorder(expr, self.known):
            self.known[part] = self._compute(part, [self.known[operand] for operand in part.args])
        return self.known[expr]

    def require(self, condition: Expr) -> None:
        holds = self.truth(self.get(condition))
        if not holds.is_true:
            self.leave_if(~holds)
        self.known[condition] = self.constant(True) if type_of(condition) is bool else self.known[condition]

    def constant(self, number: float) -> Number:
        value = self.builder.constant(REGISTERS[type(number)], number)
        return Number(value) if isinstance(number, float) else Number(value, int(number), int(number))

    def _compute(self, expr: Expr, operands: list[Number]) -> Number:
        if is_constant(expr):
            return self.constant(value_of(expr))
        values = with_equal_lanes([operand.value for operand in operands])
        operands = [x._replace(value=value) for value, x in zip(values, operands, strict=True)]
        if expr.is_Add or expr.is_Mul:
            return reduce(self.add if expr.is_Add else self.multiply, operands)
        if expr.is_Pow:
            return reduce(self.multiply, operands[:1] * int(expr.exp))
        if expr.is_Relational:
            return self.compare(expr.rel_op, *operands)
        result = self._operations[type(expr)](self, *operands)
        result = result if isinstance(result, Number) else Number(result)
        if type_of(expr) is float:
            return Number(self.real(result))
        return self.whole(result) if type_of(expr) is int else Number(self.truth(result))

    def truth(self, x: Number) -> Value:
        if x.truth is not None:
            return x.truth
        return x.value if x.value.type.scalar == I1 else x.value.ne(0)

    def whole(self, x: Number) -> Number:
        return Number(x.value.convert(I64), 0, 1, x.value) if x.value.type.scalar == I1 else x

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
        builder, type = self.builder, x.value.type
        name, both = f"llvm.s{opcode}.with.overflow.{type.suffix}", Type(f"{{{type}, {type.mask}}}")
        pair = builder.call(name, both, [x.value, y.value])
        self.leave_if(builder.emit(type.mask, f"extractvalue {pair}, 1"))
        result = builder.emit(type, f"extractvalue {pair}, 0")
        return Number(result, max(min(bounds), LOWEST), min(max(bounds), HIGHEST))

    def add(self, x: Number, y: Number) -> Number:
        x, y = self.whole(x), self.whole(y)
        return self._checked("add", x, y, [x.low + y.low, x.high + y.high])

    def multiply(self, x: Number, y: Number) -> Number:
        x, y = self.whole(x), self.whole(y)
        factor, other = (x, y) if x.low == x.high else (y, x)
        if factor.low == factor.high and abs(factor.low) > 1 and other.value.type.lanes > 1:
            # No vector instruction tells of overflow in a product.
            x, y = factor, self.within(other, -(most := HIGHEST // abs(factor.low)), most)
        return self._checked("mul", x, y, [a * b for a in (x.low, x.high) for b in (y.low, y.high)])

    def compare(self, sign: str, x: Number, y: Number) -> Number:
        if x.value.type.is_float or y.value.type.is_float:
            return Number(self.exactly_real(x).compare(_FLOAT_PREDICATES[sign], self.exactly_real(y)))
        x, y = self.whole(x), self.whole(y)
        if sign == "!=" and y.low == y.high == 0:
            return Number(self.truth(x))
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
