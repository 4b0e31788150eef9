"""What one compiled version of a kernel assumes about its arguments."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from symtrace.loops.ir.chunks import outermost_reductions
from symtrace.loops.ir.expressions import Argument, Expr, Load, Scan, Var, find, product
from symtrace.loops.ir.kernel import Kernel
from symtrace.loops.ir.layouts import Layout, evaluated, short_candidates
from symtrace.loops.ir.pairing import find_pairing
from symtrace.loops.ir.tiling import find_tiling
from symtrace.loops.ir.transforms import SHORT

LARGE = 1 << 10
"""The number of loop iterations from which a better variant repays its compilation."""


NARROW = 16
"""Rows of at most this length run faster side by side, one to a lane, than one at a time."""

_TALL, _WIDE = 1024, 256
_UNBOUNDED = 2**63 - 1


class Tactic(NamedTuple):
    """A way to run the loops that is right for all sizes, and faster for those within `bounds`.

    Three kinds put rows of `length` side by side, one to a lane: narrow ones, those of a `Pairing`, and
    those that are scanned. Two reduce columns of `length` a chunk of rows at a time: a few by strips, and
    many in a sweep. One runs matrix products by tiles.
    """

    kind: Literal["narrow", "pairs", "columns", "sweep", "tiles", "scans"]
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


def possible_tactics(kernel: Kernel, layouts: Sequence[Layout]) -> list[Tactic]:
    if len(parts := kernel.parts) > 1:
        return [*dict.fromkeys(tactic for part in parts for tactic in possible_tactics(part, layouts))]
    inner = {var.extent for var in find(Var, kernel.roots) if kernel.outer and var not in kernel.outer}
    rows = [size for size in short_candidates(kernel, layouts) if size in inner]
    tactics = [Tactic("narrow", size, ((size, SHORT + 1, NARROW),)) for size in rows]
    if tiling := find_tiling(kernel):
        sizes = tiling.row.extent, tiling.column.extent
        tactics.append(Tactic("tiles", sizes[0], tuple((size, SHORT + 1, _UNBOUNDED) for size in sizes)))
    elif kernel.outer and kernel.locals and (scans := find(Scan, kernel.roots)):
        length = scans[0].var.extent
        tactics.append(
            Tactic("scans", length, ((kernel.outer[-1].extent, 32, _UNBOUNDED), (length, NARROW + 1, 4096)))
        )
    elif pairing := find_pairing(kernel):
        length = pairing.along.extent
        fill_the_lanes = pairing.outer[-1].extent, 32, _UNBOUNDED
        repay_the_copy = pairing.partner.extent, SHORT + 1, _UNBOUNDED
        stay_in_cache = length, SHORT + 1, 256
        tactics.append(Tactic("pairs", length, (fill_the_lanes, repay_the_copy, stay_in_cache)))
    elif height := _column_length(kernel, layouts):
        width = product(var.extent for var in kernel.outer)
        tactics.append(Tactic("columns", height, ((height, _TALL, _UNBOUNDED), (width, SHORT + 1, _WIDE))))
        tactics.append(
            Tactic("sweep", height, ((height, 2 * NARROW, _UNBOUNDED), (width, _WIDE + 1, _UNBOUNDED)))
        )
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
