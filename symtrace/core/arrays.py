"""The arrays that decompositions compute with. Each method comes down to the core ops of `builder.py`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from symtrace.core.operands import ArrayProxy
from symtrace.core.proofs import known_equal, stretched_axes
from symtrace.core.shapes import Shape, larger, one_axis, product, replaced
from symtrace.core.table import OPS
from symtrace.ir.details import NO_DETAILS, At, Details, Slice, whole_axes
from symtrace.ir.op import Aliasing
from symtrace.symbolic.scalars import plain

if TYPE_CHECKING:
    from symtrace.core.builder import Builder


def _operator(ufunc: np.ufunc) -> Callable[..., Array]:
    return lambda self, *others: self.builder.map(ufunc, self, *others)


def _reflected(ufunc: np.ufunc) -> Callable[..., Array]:
    return lambda self, other: self.builder.map(ufunc, other, self)


class Array(ArrayProxy):
    """Operators promote and broadcast as NumPy's do. Sizes are ints and SymInts."""

    __slots__ = ()
    __array_ufunc__ = None  # so that NumPy's own scalars and arrays defer to the operators here

    @property
    def builder(self) -> Builder:
        return self._recorder  # type: ignore[return-value]

    @property
    def size(self) -> Any:
        return product(self.shape)

    __add__, __sub__, __mul__, __truediv__ = map(_operator, (np.add, np.subtract, np.multiply, np.divide))
    __radd__, __rsub__, __rmul__, __rtruediv__ = map(
        _reflected, (np.add, np.subtract, np.multiply, np.divide)
    )
    __floordiv__, __mod__, __pow__ = map(_operator, (np.floor_divide, np.remainder, np.power))
    __and__, __or__, __invert__ = map(_operator, (np.logical_and, np.logical_or, np.logical_not))
    __lt__, __le__, __gt__, __ge__ = map(_operator, (np.less, np.less_equal, np.greater, np.greater_equal))
    __eq__, __ne__ = map(_operator, (np.equal, np.not_equal))  # type: ignore[assignment]
    __neg__, __abs__ = map(_operator, (np.negative, np.absolute))

    def __matmul__(self, other: Array) -> Array:
        return self.builder.matmul(self, other)

    def __bool__(self) -> bool:
        return self.builder.truth(self)

    def __iter__(self) -> Iterator[Array]:
        return (self.at(0, place) for place in range(plain(self.shape[0])))

    def symbolic_index(self) -> Any:
        if self.ndim or self.dtype.kind not in "iu":
            raise TypeError("only an integer with no axes is an index")
        return self.builder.item(self)

    def __index__(self) -> int:
        return int(plain(self.symbolic_index()))

    def known_as(self, shape: Shape) -> Array:
        """The same array, whose sizes are equal to these though the prover may not see it."""
        return Array(self._value, tuple(shape), self._recorder)

    def astype(self, dtype: Any) -> Array:
        return self if self.dtype == dtype else self.builder.copy(self, dtype)

    def in_native_order(self) -> Array:
        return self.astype(self.dtype.newbyteorder("="))

    def isnan(self) -> Array:
        return self.builder.map(np.isnan, self)

    @property
    def real(self) -> Array:
        return self.builder.part(np.real, self) if self.dtype.kind == "c" else self

    @property
    def imag(self) -> Array:
        if self.dtype.kind == "c":
            return self.builder.part(np.imag, self)
        return self.builder.full(self.shape, 0, self.dtype)

    def conjugate(self) -> Array:
        return self.builder.map(np.conjugate, self) if self.dtype.kind == "c" else self

    def adjoint(self) -> Array:
        """The conjugate transpose of each matrix."""
        return self.conjugate().moveaxis(-1, -2)

    def squared_magnitude(self) -> Array:
        if self.dtype.kind == "c":
            return self.real.squared_magnitude() + self.imag.squared_magnitude()
        return self.builder.map(np.square, self)

    # Reductions keep the dtype.

    def sum(self, axes: Sequence[int] | None = None, keepdims: Any = False) -> Array:
        return self.builder.reduce(np.add, self, axes, keepdims)

    def max(self, axes: Sequence[int] | None = None, keepdims: Any = False) -> Array:
        return self.builder.reduce(np.maximum, self, axes, keepdims)

    def any(self, axes: Sequence[int] | None = None, keepdims: Any = False) -> Array:
        return self.builder.reduce(np.logical_or, self, axes, keepdims)

    def all(self, axes: Sequence[int] | None = None, keepdims: Any = False) -> Array:
        return self.builder.reduce(np.logical_and, self, axes, keepdims)

    # The same elements in another arrangement.

    def _view(self, name: str, argument: Any, shape: Shape, **fields: Any) -> Array:
        return self.builder.view(OPS[name], self, (argument,), shape, **fields)

    def _has_shape(self, shape: Shape) -> bool:
        return len(shape) == self.ndim and all(map(known_equal, self.shape, shape))

    def reshape(self, *shape: Any) -> Array:
        if self._has_shape(shape):
            return self
        return self._view("reshape", shape, shape, aliasing=Aliasing.MAYBE)

    def flat(self) -> Array:
        return self if self.ndim == 1 else self.reshape(self.size)

    def with_axis(self, axis: Any) -> tuple[Array, int]:
        """The array and axis that a function works on, if it flattens its operand when given no axis."""
        array = self.flat() if axis is None or not self.ndim else self
        return array, one_axis(0 if axis is None else axis, array.ndim)

    def transpose(self, order: Iterable[int]) -> Array:
        order = tuple(order)
        if order == tuple(range(self.ndim)):
            return self
        shape = tuple(self.shape[axis] for axis in order)
        return self._view("transpose", order, shape, details=Details(source_axes=order))

    def moveaxis(self, source: int, destination: int) -> Array:
        order = [axis for axis in range(self.ndim) if axis != source % self.ndim]
        order.insert(destination % self.ndim, source % self.ndim)
        return self.transpose(order)

    def to_end(self, axes: Sequence[int]) -> Array:
        return self.transpose([*(axis for axis in range(self.ndim) if axis not in axes), *axes])

    def expand(self, *added: int) -> Array:
        """With axes of one at these places of the result."""
        if not added:
            return self
        rank, own = self.ndim + len(added), iter(range(self.ndim))
        added = tuple(place % rank for place in added)
        axes = tuple(None if place in added else next(own) for place in range(rank))
        shape = tuple(1 if axis is None else self.shape[axis] for axis in axes)
        return self._view("expand_dims", added, shape, details=Details(source_axes=axes))

    def placed(self, axis: int, rank: int) -> Array:
        """With axes of one around it, so that its own start at `axis`."""
        return self.expand(*range(axis), *range(axis + self.ndim, rank))

    def with_rank(self, rank: int) -> Array:
        return self.expand(*range(rank - self.ndim))

    def broadcast_to(self, shape: Shape) -> Array:
        if self._has_shape(shape := tuple(shape)):
            return self
        details = NO_DETAILS
        if (stretched := stretched_axes(self.shape, shape)) is not None:
            axes = [None if is_stretched else axis for axis, is_stretched in enumerate(stretched)]
            details = Details(source_axes=(*[None] * (len(shape) - self.ndim), *axes))
        result = self._view("broadcast_to", shape, shape, details=details)
        result._value.read_only = True
        return result

    def _pick(self, axis: int, part: Any, entry: At | Slice, *sizes: Any) -> Array:
        axis %= self.ndim
        key, index = (*[slice(None)] * axis, part, ...), replaced(whole_axes(self.shape), axis, entry)
        return self._view("getitem", key, replaced(self.shape, axis, *sizes), details=Details(index=index))

    def slice(self, axis: int, start: Any, length: Any) -> Array:
        """These elements must exist."""
        return self._pick(axis, slice(start, start + length), Slice(start, 1, length), length)

    def at(self, axis: int, position: Any) -> Array:
        """Without the axis. The position must be in range, and counted from the start."""
        return self._pick(axis, position, At(position))

    def neighbours(self, axis: int) -> tuple[Array, Array]:
        """All but the first along an axis, and all but the last."""
        length = larger(self.shape[axis] - 1, 0)
        return self.slice(axis, 1, length), self.slice(axis, 0, length)

    def flip(self, axis: int) -> Array:
        axis %= self.ndim
        return self._view("flip", axis, self.shape, details=Details(index=whole_axes(self.shape, [axis])))

    def take(self, index: Any, axis: int = 0) -> Array:
        """The indices must be in range, and counted from the start."""
        return self.builder.take(self, self.builder.array(index, np.intp), axis % self.ndim)

    def key_along(self, index: Array, axis: int) -> tuple[Array, ...]:
        lines = [self.builder.iota(size).placed(own, self.ndim) for own, size in enumerate(self.shape)]
        return replaced(tuple(lines), axis, index.astype(np.intp))

    def take_along(self, index: Array, axis: int) -> Array:
        """With an index in range for each element of the result."""
        elements, places = self.builder.as_rows(self, self.key_along(index, axis % self.ndim))
        return elements.take(places)

    def unravelled(self, shape: Shape) -> list[Array]:
        """Flat positions in range, as an index for each axis."""
        left, places = self, []
        for size in shape[:0:-1]:
            places.append(left % size)
            left = left // size
        return [left, *places[::-1]]
