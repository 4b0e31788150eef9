"""How a kernel's arrays lie in memory in one call, and what that means for its loops."""

import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from symtrace.errors import SymtraceError
from symtrace.loops.ir.expressions import (
    INDEX,
    ONE,
    Apply,
    Argument,
    Array,
    Const,
    Expr,
    Load,
    Var,
    affine,
    find,
    linear_form,
    product,
)
from symtrace.loops.ir.kernel import Kernel

Layout: TypeAlias = tuple[int, ...]
"""The axes that are packed with no gaps, fastest first: `(1, 0)` in C order, `(1,)` for `x[:, :5]`."""


_ON_SIZES: dict[str, Callable[[int, int], int]] = {
    "multiply": operator.mul,
    "floor_divide": operator.floordiv,
    "maximum": max,
    "minimum": min,
}


class Stride(NamedTuple):
    """The source of an `Argument` that is read from an array's header."""

    array: int
    axis: int


class Addressing:
    """The strides that follow from a layout for each of a kernel's arrays."""

    def __init__(self, layouts: Sequence[Layout]) -> None:
        self._layouts = dict(enumerate(layouts))

    def layout(self, array: Array) -> Layout:
        """The kernel's own arrays are in C order."""
        return self._layouts.get(array.label, tuple(reversed(range(len(array.shape)))))

    def stride(self, array: Array, axis: int) -> Expr:
        """In bytes."""
        layout = self.layout(array)
        if axis not in layout:
            return Argument(Stride(array.label, axis))
        faster = layout[: layout.index(axis)]
        return product([Const(array.dtype.itemsize), *(array.shape[other] for other in faster)])

    def step(self, load: Load, var: Var) -> Expr:
        """How many bytes `load` moves when `var` grows by one, apart from gathered indices."""
        scales = [linear_form(index)[0].get(var, 0) for index in load.index]
        return affine((self.stride(load.array, axis), scale) for axis, scale in enumerate(scales) if scale)

    def follows(self, array: Array, slow: int, fast: int) -> bool:
        layout = [axis for axis in self.layout(array) if array.shape[axis] is not ONE]
        return slow in layout and fast in layout and layout.index(slow) == layout.index(fast) + 1

    def ordered(self, vars: Sequence[Var], roots: Iterable[Expr]) -> tuple[Var, ...]:
        """`vars` from the outermost loop inwards, so that memory is walked in order."""
        penalties: Counter[Var] = Counter()
        for load in find(Load, roots):
            layout = self.layout(load.array)
            for axis, index in enumerate(load.index):
                rank = layout.index(axis) if axis in layout else 2 * len(load.index) - axis
                penalties.update(dict.fromkeys(index.free, rank))
        return tuple(sorted(vars, key=lambda var: -penalties[var]))


def layout_of(array: np.ndarray[Any, Any] | np.generic) -> Layout:
    axes = range(array.ndim)
    if array.flags.c_contiguous:
        return tuple(reversed(axes))
    if array.flags.f_contiguous:
        return tuple(axes)
    shape: tuple[int, ...] = array.shape
    strides: tuple[int, ...] = array.strides
    packed: list[int] = []
    expected = array.itemsize
    while following := [axis for axis in axes if axis not in packed and strides[axis] == expected]:
        packed.append(following[-1])
        expected *= shape[packed[-1]]
    return tuple(packed)


def short_candidates(kernel: Kernel, layouts: Sequence[Layout]) -> list[Argument]:
    """The sizes that would leave vectors mostly empty if they were tiny: those of fastest axes."""
    sizes: list[Expr] = []
    for load in find(Load, kernel.roots):
        if load.array in kernel.arrays and len(load.index) > 1:
            for axis in layouts[load.array.label][:1]:
                atoms = linear_form(load.index[axis])[0]
                sizes += [load.array.shape[axis], *(atom.extent for atom in atoms if isinstance(atom, Var))]
    return [size for size in dict.fromkeys(sizes) if isinstance(size, Argument)]


def evaluated(size: Expr, sizes: Mapping[Expr, int]) -> int:
    """A formula of sizes, in one call."""
    if isinstance(size, Const) or size in sizes:
        return int(sizes.get(size, size.label))
    if isinstance(size, Apply):
        return _ON_SIZES[size.op](*(evaluated(operand, sizes) for operand in size.operands))
    terms, constant = linear_form(size)
    return constant + sum(scale * evaluated(atom, sizes) for atom, scale in terms.items())


def sizes_of(kernel: Kernel, arguments: Sequence[Any]) -> dict[Expr, int]:
    """The value of each integer `Argument` in this call."""
    numbers = zip(kernel.arguments, arguments[len(kernel.arrays) :], strict=True)
    sizes: dict[Expr, int] = {argument: value for argument, value in numbers if argument.dtype == INDEX}
    for array, actual in zip(kernel.arrays, arguments, strict=False):
        expected = tuple(
            size.value if isinstance(size, Const) else sizes.setdefault(size, length)
            for size, length in zip(array.shape, actual.shape, strict=True)
        )
        if (expected, array.dtype) != (actual.shape, actual.dtype):
            raise SymtraceError(
                f"a kernel got {actual.dtype}{list(actual.shape)} for {array.dtype}{list(expected)}. The "
                "output rule of the op that made this array is wrong. backend='numpy' does not rely on it."
            )
    return sizes
