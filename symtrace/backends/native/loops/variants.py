"""What one compiled version of a whole loop assumes about its arrays."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from symtrace.backends.native.variants import NARROW
from symtrace.loops.ir.layouts import Layout
from symtrace.loops.ir.statements import Launch, Multiply, WholeLoop, segments_in
from symtrace.symbolic.expressions import Expr, is_expr, symbols_of

FEWEST_ROWS = 32
"""From so many narrow rows, fixing their length repays another compilation."""


class Variant(NamedTuple):
    """A layout for each of the loop's values, and the `lengths` of their narrow rows, which are fixed.

    An `ambitious` variant declines arrays with other narrow rows.
    """

    layouts: tuple[Layout, ...]
    lengths: tuple[tuple[Expr, int], ...] = ()
    ambitious: bool = False


def sizes_in_kernels(loop: WholeLoop) -> set[Expr]:
    """The symbols that its kernels' matrices are shaped by."""
    steps = (step for segment in segments_in(loop.control) for step in segment.steps)
    launches = (step.launch if isinstance(step, Multiply) else step for step in steps)
    shapes = (array.shape for launch in launches if isinstance(launch, Launch) for array in launch.arrays)
    sizes = (size.label for shape in shapes if len(shape) > 1 for size in shape)
    return {symbol for size in sizes if is_expr(size) for symbol in symbols_of(size)}


def row_axes(loop: WholeLoop, layouts: Sequence[Layout], sizes: set[Expr]) -> Mapping[int, int]:
    """The fastest axis of each value, by its place, where the length of that is one of `sizes`."""
    return {
        place: layout[0]
        for place, (value, layout) in enumerate(zip(loop.values, layouts, strict=True))
        if value.ndim > 1 and layout and value.shape[layout[0]] in sizes
    }


def has_narrow_rows(length: Any, elements: Any) -> Any:
    """For ints, or for registers."""
    return (length > 0) & (length <= NARROW) & (elements >= length * FEWEST_ROWS)
