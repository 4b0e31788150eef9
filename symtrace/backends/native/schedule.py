"""Decides how a kernel's loops run for one variant: their order, and which of them is vectorised."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from symtrace.backends.native.variants import NARROW, Variant
from symtrace.loops.ir.chunks import Chunking, most_iterations, split_reductions
from symtrace.loops.ir.expressions import Apply, Const, Expr, Load, Reduce, Var, affine, find, walk
from symtrace.loops.ir.kernel import Kernel, cost
from symtrace.loops.ir.layouts import Addressing
from symtrace.loops.ir.pairing import find_pairing, with_rows_copied
from symtrace.loops.ir.transforms import collapse_loops, is_short, unroll_short_loops

CHUNKING = Chunking(max_chunks=64, min_elements=16384, min_terms=32)

_VOTES = 2, 1, -1
"""How an access votes on vectorising a variable, by the `_distance` that the variable moves it."""


class Schedule(Addressing):
    """The `phases` that run one after another, and the arrays of `partials` that they pass on."""

    def __init__(self, kernel: Kernel, variant: Variant, vector_bytes: int, *, serial: bool = False) -> None:
        super().__init__(variant.layouts)
        self.watched = kernel.watched
        self._vector_bytes = vector_bytes
        self._narrow = {tactic.length for tactic in variant.tactics if tactic.kind == "narrow"}
        kernel = kernel.rewritten(given={size: Const(value) for size, value in variant.short})
        kernel = unroll_short_loops(kernel)
        pairing = find_pairing(kernel) if any(tactic.kind == "pairs" for tactic in variant.tactics) else None
        self._side_by_side = pairing.outer[-1] if pairing else None
        kernel = with_rows_copied(kernel, pairing) if pairing else collapse_loops(kernel, self.follows)
        self.arrays, self.locals = kernel.arrays, kernel.locals
        kernel = replace(kernel, outer=self.ordered(kernel.outer, kernel.roots))
        splits = not kernel.outer or any(tactic.kind == "columns" for tactic in variant.tactics)
        splits &= not serial
        self.phases, self.partials = split_reductions(kernel, CHUNKING) if splits else ([kernel], [])

    def vector_var(self, vars: Sequence[Var], roots: Sequence[Expr], inner: Sequence[Var] = ()) -> Var | None:
        """The one of `vars` to vectorise. None if a loop inside them, or one of `inner`, is better."""
        if self._side_by_side in vars:
            return self._side_by_side
        loads = [load for load in find(Load, roots) if load.array not in self.locals]
        inside = [reduction for reduction in find(Reduce, roots) if not reduction.free.isdisjoint(vars)]
        nested = [*inner, *(var for reduction in inside for var in reduction.vars)]
        # Lanes cannot run inner loops of different lengths.
        vars = [var for var in vars if not any(var in other.extent.free for other in nested)]
        if not vars:
            return None
        votes: Counter[Var] = Counter()
        for load in loads:
            for var in load.free:
                # Each further loop around an access multiplies how often it runs.
                weight = 4 ** len(load.free)
                votes[var] += weight * _VOTES[self._distance(load, var)]
        candidates = [*nested, *reversed(vars)]
        best = max(candidates, key=lambda var: (not is_short(var.extent), votes[var], var in nested))
        if best in vars:
            return best
        wide = [var for var in vars if not self._is_narrow(var.extent)]
        return wide[-1] if wide and self._is_narrow(best.extent) else None

    def _is_narrow(self, extent: Expr) -> bool:
        return extent.value <= NARROW if isinstance(extent, Const) else extent in self._narrow

    def _distance(self, load: Load, var: Var) -> int:
        """0 if `var` moves `load` to the next element, 1 if to a nearby one, and 2 otherwise."""
        step = self.step(load, var)
        if not isinstance(step, Const) or step.value == 0:
            return 2
        return 0 if abs(step.value) == load.dtype.itemsize else 1 if abs(step.value) <= 64 else 2

    def widths(self, var: Var, roots: Sequence[Expr]) -> tuple[int, int]:
        """The lanes of the main loop over `var`, and of its tail, which fill one register."""
        varying = [expr for expr in walk(roots) if var in expr.free]
        data = [expr for expr in varying if isinstance(expr, Apply | Load)]
        lanes = self._vector_bytes // max((expr.dtype.itemsize for expr in data), default=8)
        depth = max((len(expr.free) for expr in varying), default=0)
        busiest = [expr for expr in varying if len(expr.free) == depth]
        # An access that is not to nearby elements takes an instruction for each lane.
        loads = [expr for expr in busiest if isinstance(expr, Load) and expr.array not in self.locals]
        weight = sum(map(cost, busiest)) + 4 * lanes * sum(self._distance(load, var) == 2 for load in loads)
        # Several registers an iteration hide latency, until the body is long enough to spill them.
        return lanes * (4 if weight <= 48 else 2 if weight <= 400 else 1), lanes


def iterations(phase: Kernel, *, weighted: bool) -> Expr:
    """How many iterations a phase takes. If `weighted`, each counts for its vector instructions."""
    nests: Counter[frozenset[Var]] = Counter()
    for stage in phase.stages:
        exprs = walk(stage.roots)
        for expr in exprs:
            loops = expr.body.free.union(expr.vars) if isinstance(expr, Reduce) else expr.free
            nests[loops] += cost(expr) * max(expr.dtype.itemsize // 4, 1)
    order = {var: position for position, var in enumerate(find(Var, phase.roots))}
    return affine(
        (
            most_iterations(sorted(loops, key=order.__getitem__)),
            weight if weighted else 1,
        )
        for loops, weight in nests.items()
        if weight
    )
