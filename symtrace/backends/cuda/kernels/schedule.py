"""Decides how a kernel's loops go to threads, so that neighbouring threads touch neighbouring elements.

Each iteration of the outer loops belongs to a *team* of threads, whose size is chosen at launch. The team
shares one loop of each nest inside; it runs the loops around that one in step, and each thread runs
those within it alone. A team of one leaves the outer loops to neighbouring threads.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from symtrace.loops.ir.chunks import Chunking, most_iterations, outermost_reductions, split_reductions
from symtrace.loops.ir.expressions import Argument, Const, Expr, Load, Reduce, Var, find, walk
from symtrace.loops.ir.kernel import Kernel, cost
from symtrace.loops.ir.layouts import Addressing, Layout, evaluated, short_candidates
from symtrace.loops.ir.splitting import split_kernel, split_layouts
from symtrace.loops.ir.transforms import SHORT, collapse_loops, unroll_short_loops

MAX_TEAM = 512
BUSY = 1 << 16
"""The number of threads that keeps a large GPU's memory busy."""

_CHUNKING = Chunking(max_chunks=1024, min_elements=4096, min_terms=32, stores_totals=True)
_SECTOR_BYTES = 32
_LARGE = 1 << 16
"""The number of loop iterations from which a better variant repays its compilation."""


@dataclass(frozen=True)
class Variant:
    """What one compiled version of a kernel assumes, and how it runs."""

    layouts: tuple[Layout, ...]
    short: tuple[tuple[Argument, int], ...] = ()  # sizes that are fixed so that their loops unroll
    chunked: bool = False  # there are too few results to keep the threads busy, so each is cut up
    wide: bool = False  # 32 bits cannot count its iterations or bytes


class Schedule(Addressing):
    """The `phases` that are launched one after another, and the arrays of `partials` that they pass on."""

    def __init__(self, kernel: Kernel, variant: Variant) -> None:
        super().__init__(split_layouts(kernel, variant.layouts))
        ranks = [len(array.shape) for array in kernel.arrays]
        self.arguments = kernel.arguments  # Every launch passes them all, even those that are fixed here.
        kernel = split_kernel(kernel).rewritten(given={size: Const(value) for size, value in variant.short})
        if find(Reduce, kernel.roots):
            kernel = unroll_short_loops(kernel)
        kernel = collapse_loops(kernel, self.follows)
        self.arrays, self.locals = kernel.arrays, kernel.locals
        self.scalars = {array for array, rank in zip(self.arrays, ranks, strict=True) if not rank}
        phases, self.partials = split_reductions(kernel, _CHUNKING) if variant.chunked else ([kernel], [])
        self.phases = [replace(phase, outer=self.ordered(phase.outer, phase.roots)) for phase in phases]

    def shares(self, vars: Sequence[Var], roots: Sequence[Expr]) -> bool:
        """Whether a team shares the loop over `vars`, and not the reductions inside it."""
        inner = [var for e in find(Reduce, roots) if not e.free.isdisjoint(vars) for var in e.vars]
        return not inner or self._coalescing(vars, roots) > self._coalescing(inner, roots)

    def runs_across(self, phase: Kernel) -> bool:
        """Whether adjacent elements belong to adjacent iterations of the outer loops, as columns do."""
        inner = [var for var in find(Var, phase.roots) if var not in phase.outer]
        across, along = (
            self._coalescing(vars, phase.roots, phase.outer) for vars in (phase.outer[-1:], inner)
        )
        return across > along

    def _coalescing(self, vars: Sequence[Var], roots: Sequence[Expr], around: Sequence[Var] = ()) -> float:
        """How well memory is walked when neighbouring threads take successive values of one of `vars`."""
        loads = [load for load in find(Load, roots) if load.array not in self.locals]

        def vote(load: Load, var: Var) -> int:
            step = self.step(load, var)
            is_near = isinstance(step, Const) and 0 < abs(step.value) < _SECTOR_BYTES
            # Each further loop around an access multiplies how often it runs.
            return (1 if is_near else -1) << 2 * len(load.free.union(around))

        votes = (sum(vote(load, var) for load in loads if var in load.free) for var in vars)
        return max(votes, default=-float("inf"))


def batch(vars: Sequence[Var], roots: Sequence[Expr]) -> int:
    """How many iterations a thread has in flight. Long bodies hide the wait for memory anyway."""
    body = [expr for expr in walk(roots) if not expr.free.isdisjoint(vars)]
    if any(isinstance(expr, Reduce) for expr in body):
        return 1
    return 4 if sum(map(cost, body)) <= 64 else 1


def best_variant(kernel: Kernel, layouts: tuple[Layout, ...], sizes: Mapping[Expr, int]) -> Variant:
    """For a call of these sizes. Whether it must be `wide` is left to the caller."""
    nests = {frozenset({*e.body.free, *e.vars}) for e in find(Reduce, kernel.roots)}
    if all(evaluated(most_iterations(list(nest)), sizes) < _LARGE for nest in nests):
        return Variant(layouts)
    candidates = short_candidates(kernel, layouts)
    variant = Variant(layouts, tuple((size, sizes[size]) for size in candidates if 1 < sizes[size] <= SHORT))
    schedule = Schedule(kernel, variant)
    (phase,) = schedule.phases
    lanes = 8 if schedule.runs_across(phase) else MAX_TEAM
    results = evaluated(most_iterations(phase.outer), sizes)
    terms = max((evaluated(most_iterations(e.vars), sizes) for e in outermost_reductions(phase)), default=0)
    return replace(variant, chunked=results * lanes < BUSY and terms > 32 * lanes)
