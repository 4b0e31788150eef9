"""SSA values, and the instructions that compute one value from others without touching memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NoReturn, TypeAlias

from symtrace.backends.native.llvm.types import F32, I8, I32, I64, PTR, Type

if TYPE_CHECKING:
    from symtrace.backends.native.llvm.builder import Builder

Operand: TypeAlias = "Value | float"


class Value:
    """A register or constant of one function. Each operation appends to that function's current block.

    The other operand may be a Python number, or a scalar `Value` beside a vector; both are splatted.
    Integer operators are signed and wrap. Float operators are strict IEEE. `==` is Python's identity:
    compare with `eq` and `ne`.
    """

    __slots__ = ("builder", "text", "type")

    def __init__(self, builder: Builder, type: Type, text: str) -> None:
        self.builder = builder
        self.type = type
        self.text = text

    def __str__(self) -> str:
        return f"{self.type.text} {self.text}"

    __repr__ = __str__

    def __bool__(self) -> NoReturn:
        raise TypeError(f"{self} is known only at run time: use select, Builder.when or Builder.if_else")

    @property
    def is_true(self) -> bool:
        """Whether it is the constant that is true in every lane."""
        return self.text == self.type.mask.literal(True)

    def like(self, other: Operand) -> Value:
        """`other` as a value of this type."""
        return self.builder.coerce(other, self.type)

    def _paired(self, other: Operand) -> tuple[Value, Value]:
        if isinstance(other, Value) and other.type.lanes > self.type.lanes:
            return other.like(self), other
        return self, self.like(other)

    # Arithmetic

    def binary(self, opcode: str, other: Operand) -> Value:
        """Any two-operand instruction, such as `udiv`, `urem` or `frem`."""
        left, right = self._paired(other)
        return self.builder.emit(left.type, f"{opcode} {left}, {right.text}")

    def __add__(self, other: Operand) -> Value:
        return self.binary("fadd" if self.type.is_float else "add", other)

    def __sub__(self, other: Operand) -> Value:
        return self.binary("fsub" if self.type.is_float else "sub", other)

    def __mul__(self, other: Operand) -> Value:
        return self.binary("fmul" if self.type.is_float else "mul", other)

    def __truediv__(self, other: Operand) -> Value:
        return self.binary("fdiv", other)

    def __floordiv__(self, other: Operand) -> Value:
        """`sdiv`, for index arithmetic: it truncates, and traps on a zero divisor."""
        return self.binary("sdiv", other)

    def __mod__(self, other: Operand) -> Value:
        """`srem`, the remainder of `//`."""
        return self.binary("srem", other)

    def __and__(self, other: Operand) -> Value:
        return self.binary("and", other)

    def __or__(self, other: Operand) -> Value:
        return self.binary("or", other)

    def __xor__(self, other: Operand) -> Value:
        return self.binary("xor", other)

    def __lshift__(self, other: Operand) -> Value:
        return self.binary("shl", other)

    def __rshift__(self, other: Operand) -> Value:
        """Shift in copies of the sign bit. Any shift by the width or more is poison."""
        return self.binary("ashr", other)

    def lshr(self, other: Operand) -> Value:
        """Shift in zeros."""
        return self.binary("lshr", other)

    def __radd__(self, other: float) -> Value:
        return self.like(other) + self

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __rmul__(self, other: float) -> Value:
        return self.like(other) * self

    def __rtruediv__(self, other: float) -> Value:
        return self.like(other) / self

    def __neg__(self) -> Value:
        return self.builder.emit(self.type, f"fneg {self}") if self.type.is_float else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        if self.type.is_float:
            return self.intrinsic("fabs")
        return (self < 0).select(-self, self)

    def intrinsic(self, name: str, *others: Operand) -> Value:
        """`llvm.<name>` where operands and result share one type: sqrt, fma, floor, copysign, smin..."""
        operands = [self, *map(self.like, others)]
        return self.builder.call(f"llvm.{name}.{self.type.suffix}", self.type, operands)

    # Comparisons

    def compare(self, predicate: str, other: Operand) -> Value:
        """`fcmp` or `icmp` with any of LLVM's predicates, such as `ult` or `uno`."""
        left, right = self._paired(other)
        opcode = "fcmp" if self.type.is_float else "icmp"
        return self.builder.emit(left.type.mask, f"{opcode} {predicate} {left}, {right.text}")

    def __lt__(self, other: Operand) -> Value:
        return self.compare("olt" if self.type.is_float else "slt", other)

    def __le__(self, other: Operand) -> Value:
        return self.compare("ole" if self.type.is_float else "sle", other)

    def __gt__(self, other: Operand) -> Value:
        return self.compare("ogt" if self.type.is_float else "sgt", other)

    def __ge__(self, other: Operand) -> Value:
        return self.compare("oge" if self.type.is_float else "sge", other)

    def eq(self, other: Operand) -> Value:
        return self.compare("oeq" if self.type.is_float else "eq", other)

    def ne(self, other: Operand) -> Value:
        """True if either side is NaN, as in Python."""
        return self.compare("une" if self.type.is_float else "ne", other)

    def is_nan(self) -> Value:
        return self.compare("uno", self)

    def select(self, if_true: Operand, if_false: Operand) -> Value:
        """Choose by this mask, lane by lane. At least one choice must be a `Value`."""
        types = [choice.type for choice in (if_true, if_false) if isinstance(choice, Value)]
        result = types[0].with_lanes(max(type.lanes for type in (self.type, *types)))
        coerce = self.builder.coerce
        return self.builder.emit(
            result, f"select {self}, {coerce(if_true, result)}, {coerce(if_false, result)}"
        )

    def any(self) -> Value:
        """Whether any lane of this mask is set."""
        return self if self.type.lanes == 1 else self._as_bits(Value.__or__).ne(0)

    def all(self) -> Value:
        return self if self.type.lanes == 1 else self._as_bits(Value.__and__).eq(-1)

    def _as_bits(self, join: Callable[[Value, Value], Value]) -> Value:
        """At most 64 of them: LLVM can abort on comparing a wider integer that is made of a mask."""
        if (lanes := self.type.lanes) <= 64:
            return self.bitcast(Type(f"i{lanes}"))
        return join(self.shuffle(range(lanes // 2)), self.shuffle(range(lanes // 2, lanes)))._as_bits(join)

    # Conversions

    def cast(self, opcode: str, element: Type) -> Value:
        """A conversion instruction (`zext`, `sitofp`...) to `element`, keeping this value's lanes."""
        result = element.with_lanes(self.type.lanes)
        return self if result == self.type else self.builder.emit(result, f"{opcode} {self} to {result}")

    def convert(self, element: Type, *, signed: bool = True) -> Value:
        """The numeric conversion to `element`, keeping the lanes.

        `signed` describes the integer side (the source, if both are); `i1` is always 0 or 1. A float
        out of the integer's range gives an arbitrary value, never poison.
        """
        source = self.type
        signed = signed and source.bits > 1
        widens = element.bits > source.bits
        if source.element == "double" and element.element == "half":
            return self._rounded_to_odd_float().cast("fptrunc", element)
        if source.is_float and element.is_float:
            return self.cast("fpext" if widens else "fptrunc", element)
        if source.is_float:
            return self.cast("fptosi" if signed else "fptoui", element).freeze()
        if element.is_float:
            return self.cast("sitofp" if signed else "uitofp", element)
        return self.cast(("sext" if signed else "zext") if widens else "trunc", element)

    def _rounded_to_odd_float(self) -> Value:
        """A float that rounds to the same half as this double. x86 has no direct conversion."""
        nearest = self.cast("fptrunc", F32)
        widened = nearest.cast("fpext", self.type)
        truncated = nearest.bitcast(nearest.type.as_integer) - (abs(widened) > abs(self)).convert(I32)
        return (truncated | widened.compare("one", self).convert(I32)).bitcast(nearest.type)

    def bitcast(self, type: Type) -> Value:
        """The same bits as `type`, which is taken as given, lanes included."""
        return self if type == self.type else self.builder.emit(type, f"bitcast {self} to {type}")

    def freeze(self) -> Value:
        return self.builder.emit(self.type, f"freeze {self}")

    # Lanes

    def splat(self, lanes: int) -> Value:
        """This scalar in every lane. A value that has these lanes already is returned as it is."""
        if lanes == self.type.lanes:
            return self
        vector = self.type.with_lanes(lanes)
        if self.text[0] not in "%@":
            return Value(self.builder, vector, f"splat ({self})")
        first = self.builder.poison(vector).insert(0, self)
        return self.builder.emit(
            vector, f"shufflevector {first}, {vector} poison, {I32.with_lanes(lanes)} zeroinitializer"
        )

    def extract(self, lane: Value | int) -> Value:
        if self.type.lanes == 1:
            return self
        index = lane if isinstance(lane, Value) else f"i32 {lane}"
        return self.builder.emit(self.type.scalar, f"extractelement {self}, {index}")

    def insert(self, lane: Value | int, element: Operand) -> Value:
        scalar = self.builder.coerce(element, self.type.scalar)
        if self.type.lanes == 1:
            return scalar
        index = lane if isinstance(lane, Value) else f"i32 {lane}"
        return self.builder.emit(self.type, f"insertelement {self}, {scalar}, {index}")

    def shuffle(self, lanes: Sequence[int], other: Value | None = None) -> Value:
        """The given lanes of this value followed by `other`."""
        sources = self, self.builder.poison(self.type) if other is None else other
        if len(lanes) == 1:
            source, lane = divmod(lanes[0], self.type.lanes)
            return sources[source].extract(lane)
        if self.type.lanes == 1:
            return self.builder.pack([sources[lane] for lane in lanes])
        selection = self.builder.vector(I32, lanes)
        return self.builder.emit(
            self.type.with_lanes(len(lanes)), f"shufflevector {self}, {sources[1]}, {selection}"
        )

    # Addresses

    def offset(self, count: Value | int, element: Type = I8) -> Value:
        """This pointer moved by `count` bytes, or elements. A vector of counts gives a vector of pointers."""
        if not isinstance(count, Value):
            if count == 0:
                return self
            count = self.builder.constant(I64, count)
        result = PTR.with_lanes(max(self.type.lanes, count.type.lanes))
        return self.builder.emit(result, f"getelementptr {element}, {self}, {count}")


def with_equal_lanes(values: Sequence[Value]) -> list[Value]:
    lanes = max((value.type.lanes for value in values), default=1)
    return [value.splat(lanes) for value in values]
