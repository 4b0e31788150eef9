"""LLVM's first-class types, and how their constants are spelled."""

from __future__ import annotations

import math
import struct
from dataclasses import dataclass, field
from functools import cache

_FLOAT_BITS = {"half": 16, "float": 32, "double": 64}
_STRUCT_FORMATS = {"half": "e", "float": "f", "double": "d"}


@dataclass(frozen=True, slots=True)
class Type:
    """`lanes` values of one element type. One lane is a plain scalar, never `<1 x T>`."""

    element: str
    lanes: int = 1
    text: str = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        text = self.element if self.lanes == 1 else f"<{self.lanes} x {self.element}>"
        object.__setattr__(self, "text", text)

    def __str__(self) -> str:
        return self.text

    @property
    def is_float(self) -> bool:
        return self.element in _FLOAT_BITS

    @property
    def bits(self) -> int:
        """The width of one element."""
        if self.element == "ptr":
            return 8 * struct.calcsize("P")
        return _FLOAT_BITS.get(self.element) or int(self.element[1:])

    @property
    def itemsize(self) -> int:
        """The bytes of one element."""
        return (self.bits + 7) // 8

    @property
    def scalar(self) -> Type:
        return _interned(self.element, 1)

    @property
    def mask(self) -> Type:
        """The type of a comparison's result."""
        return _interned("i1", self.lanes)

    @property
    def as_integer(self) -> Type:
        """The integer type of the same width and lanes."""
        return _interned(f"i{self.bits}", self.lanes)

    @property
    def suffix(self) -> str:
        """This type's part in the name of an overloaded intrinsic, such as `v8f32`."""
        element = "p0" if self.element == "ptr" else f"f{self.bits}" if self.is_float else self.element
        return element if self.lanes == 1 else f"v{self.lanes}{element}"

    def with_lanes(self, lanes: int) -> Type:
        return _interned(self.element, lanes)

    def literal(self, number: float) -> str:
        """`number` in every lane. Integers wrap to the width; floats round to nearest."""
        element = self._element_literal(number)
        return element if self.lanes == 1 else f"splat ({self.element} {element})"

    def _element_literal(self, number: float) -> str:
        if self.is_float:
            # LLVM spells every float as the bits of the double that equals it.
            return "0x" + struct.pack(">d", _rounded(float(number), self.element)).hex().upper()
        if self.element == "ptr":
            if number != 0:
                raise ValueError("the only pointer constant is 0: IR text must hold no addresses")
            return "null"
        if number != int(number):
            raise TypeError(f"{number!r} is not a constant of type {self}")
        if self.element == "i1":
            return "true" if number else "false"
        half_range = 1 << (self.bits - 1)
        return str((int(number) + half_range) % (2 * half_range) - half_range)


@cache
def _interned(element: str, lanes: int) -> Type:
    return Type(element, lanes)


def _rounded(number: float, element: str) -> float:
    layout = "<" + _STRUCT_FORMATS[element]
    try:
        return float(struct.unpack(layout, struct.pack(layout, number))[0])
    except OverflowError:
        return math.copysign(math.inf, number)


VOID = Type("void")
I1 = Type("i1")
I8 = Type("i8")
I32 = Type("i32")
I64 = Type("i64")
F16 = Type("half")
F32 = Type("float")
F64 = Type("double")
PTR = Type("ptr")
