"""What one compiled version of a kernel assumes about its arguments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from symtrace.errors import SymtraceError
from symtrace.passes.loops.chunks import outermost_reductions
from symtrace.passes.loops.expressions import (
    INDEX,
    Argument,
    Const,
    Expr,
    Load,
    Var,
    find,
    linear_form,
    product,
    substitute,
)
from symtrace.passes.loops.kernel import Kernel
from symtrace.passes.loops.pairing import find_pairing
from symtrace.passes.loops.transforms import SHORT

Layout: TypeAlias = tuple[int, ...]
"""The axes that are packed with no gaps, fastest first: `(1, 0)` in C order, `(1,)` for `x[:, :5]`."""

LARGE = 1 << 14
"""The number of loop turns from which a better variant repays its compilation."""


NARROW = 16
"""Rows of at most this length run faster side by side, one to a lane, than one at a time."""

_TALL = 1024
_UNBOUNDED = 2**63 - 1


class Tactic(NamedTuple):
    """A way to run the loops that is right for all sizes, and faster for those within `bounds`.

    Two kinds put rows of `length` side by side, one to a lane: narrow ones, or those of a `Pairing`.
    The third reduces columns of `length` a chunk of rows at a time.
    """

    kind: Literal["narrow", "pairs", "columns"]
    length: Expr
    bounds: tuple[tuple[Expr, int, int], ...]


@dataclass(frozen=True)
class Variant:
    """A layout for each array, and the `short` sizes that are fixed so that their loops unroll.

    An `ambitious` variant declines a large problem that another variant would run faster.
    """

    layouts: tuple[Layout, ...]
    short: tuple[tuple[Argument, int], ...] = ()
    tactics: tuple[Tactic, ...] = ()
    ambitious: bool = False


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


def possible_tactics(kernel: Kernel, layouts: Sequence[Layout]) -> list[Tactic]:
    inner = {var.extent for var in find(Var, kernel.roots) if kernel.outer and var not in kernel.outer}
    rows = [size for size in short_candidates(kernel, layouts) if size in inner]
    tactics = [Tactic("narrow", size, ((size, SHORT + 1, NARROW),)) for size in rows]
    if pairing := find_pairing(kernel):
        length = pairing.along.extent
        fill_the_lanes = pairing.outer[-1].extent, 32, _UNBOUNDED
        repay_the_copy = pairing.partner.extent, SHORT + 1, _UNBOUNDED
        stay_in_cache = length, SHORT + 1, 256
        tactics.append(Tactic("pairs", length, (fill_the_lanes, repay_the_copy, stay_in_cache)))
    elif height := _column_length(kernel, layouts):
        too_few_to_share = product(var.extent for var in kernel.outer), SHORT + 1, 256
        tactics.append(Tactic("columns", height, ((height, _TALL, _UNBOUNDED), too_few_to_share)))
    return tactics


def _column_length(kernel: Kernel, layouts: Sequence[Layout]) -> Expr | None:
    """The number of terms in a reduction that runs across the rows of an array."""
    for reduction in outermost_reductions(kernel):
        for load in find(Load, [reduction.body]):
            fastest = [load.index[axis] for axis in layouts[load.array.label][:1]]
            along_rows = any(index.free & reduction.free for index in fastest)
            if along_rows and load.free == {*kernel.outer, *reduction.vars}:
                return product(var.extent for var in reduction.vars)
    return None


def specialised(kernel: Kernel, layouts: tuple[Layout, ...], sizes: Mapping[Expr, int]) -> Variant:
    """The best variant for a large problem of these sizes."""
    short = [(size, sizes[size]) for size in short_candidates(kernel, layouts) if 1 <= sizes[size] <= SHORT]
    tactics = [
        tactic
        for tactic in possible_tactics(kernel, layouts)
        if all(low <= evaluated(size, sizes) <= high for size, low, high in tactic.bounds)
    ]
    return Variant(layouts, tuple(short), tuple(tactics), ambitious=True)


def evaluated(size: Expr, sizes: Mapping[Expr, int]) -> int:
    """A sum of products of sizes, in one call."""
    return int(substitute(size, {known: Const(value) for known, value in sizes.items()}).label)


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
