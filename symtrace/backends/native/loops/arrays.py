"""An array inside a whole loop: a few registers, which Python can turn into an ndarray."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import islice, takewhile
from typing import NamedTuple

from symtrace.backends.native.codegen import operators
from symtrace.backends.native.codegen.entry import DATA, SCALAR_VALUE, SHAPE, STRIDES
from symtrace.backends.native.llvm.builder import I8, I64, PTR, Builder, Value
from symtrace.loops.ir.expressions import DType
from symtrace.loops.ir.layouts import Layout
from symtrace.loops.ir.storage import View

VIEW = 1 << 32


class Strided(NamedTuple):
    """The low half of `owner` is the frame's slot for the input or buffer that holds it.

    The high half is 0 for that array itself. For a view, it tells the object from others that are like it.
    """

    owner: Value
    data: Value
    shape: tuple[Value, ...]
    strides: tuple[Value, ...]
    layout: Layout

    @classmethod
    def packed(cls, owner: Value, data: Value, shape: Sequence[Value], itemsize: int) -> Strided:
        layout = tuple(reversed(range(len(shape))))
        return cls(owner, data, tuple(shape), tuple(shape), layout).with_known_strides(itemsize)

    @classmethod
    def unpacked(cls, ndarray: Value, slot: Value | int, rank: int, layout: Layout) -> Strided:
        builder = ndarray.builder
        data, *lists = (builder.load(PTR, ndarray.offset(field)) for field in (DATA, SHAPE, STRIDES))
        shape, strides = (
            tuple(builder.load(I64, at.offset(axis, I64)) for axis in range(rank)) for at in lists
        )
        return cls(builder.coerce(slot, I64), data, shape, strides, layout)

    @classmethod
    def opaque(cls, slot: Value, held: Value | None = None) -> Strided:
        """Any other object. Given that, the data are the value of a NumPy scalar."""
        return cls(
            slot, slot.builder.constant(PTR, 0) if held is None else held.offset(SCALAR_VALUE), (), (), ()
        )

    def with_known_strides(self, itemsize: int) -> Strided:
        """The strides of packed axes follow from the shape, and the fastest is a constant."""
        strides, stride = list(self.strides), self.owner.like(itemsize)
        for axis in self.layout:
            strides[axis], stride = stride, stride * self.shape[axis]
        return self._replace(strides=tuple(strides))

    def slot(self) -> Value:
        return self.owner & (VIEW - 1)

    def registers(self) -> list[Value]:
        return [self.owner, self.data, *self.shape, *self.strides]

    def from_registers(self, registers: Iterator[Value], layout: Layout) -> Strided:
        """An array of the same rank."""
        owner, data, rank = next(registers), next(registers), len(self.shape)
        return Strided(owner, data, tuple(islice(registers, rank)), tuple(islice(registers, rank)), layout)

    def address(self, index: Sequence[Value]) -> Value:
        pointer = self.data
        for position, stride in zip(index, self.strides, strict=True):
            pointer = pointer.offset(position * stride)
        return pointer

    def span(self, itemsize: int) -> tuple[Value, Value]:
        """The addresses between which its elements lie."""
        low = high = self.data.cast("ptrtoint", I64)
        for size, stride in zip(self.shape, self.strides, strict=True):
            reach = (size - 1) * stride
            low, high = low + reach.intrinsic("smin", 0), high + reach.intrinsic("smax", 0)
        return low, high + itemsize

    def is_aligned(self, itemsize: int) -> Value:
        offsets = reduce(Value.__or__, self.strides, self.data.cast("ptrtoint", I64))
        return (offsets & (min(itemsize, 8) - 1)).eq(0)

    def suits_blas(self, itemsize: int) -> Value:
        """Whether this matrix is aligned, and has packed rows or columns that follow one another."""

        def packs(axis: int) -> Value:
            follows = self.strides[1 - axis] >= self.shape[axis] * itemsize
            return self.strides[axis].eq(itemsize) & (follows | self.shape[1 - axis].eq(1))

        return self.is_aligned(itemsize) & (packs(0) | packs(1))

    def viewed(self, view: View, origin: Sequence[Value], shape: Sequence[Value]) -> Strided:
        strides = tuple(
            self.strides[move[0]] * move[1] if move else self.owner.like(0) for move in view.moves
        )
        layout: list[int] = []
        for axis in takewhile(lambda axis: (axis, 1) in view.moves, self.layout):
            layout.append(view.moves.index((axis, 1)))
            if view.shape[layout[-1]] is not view.array.shape[axis]:
                break
        return Strided(self.slot(), self.address(origin), tuple(shape), strides, tuple(layout))


def common_layout(one: Layout, other: Layout) -> Layout:
    return tuple(a for a, _ in takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False)))


def load(builder: Builder, dtype: DType, pointer: Value) -> Value:
    value = builder.load(operators.memory_type(dtype), pointer)
    return value.ne(0) if dtype.kind == "b" else value


def store(value: Value, pointer: Value) -> None:
    value.builder.store(value.convert(I8) if value.type.element == "i1" else value, pointer)
