"""Decides how a kernel's loops run for one variant: their order, and which of them is vectorised."""

from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import replace
from functools import cached_property

from symtrace.backends.native.variants import NARROW, Variant, possible_tactics
from symtrace.loops.ir.chunks import Chunking, most_iterations, split_reductions
from symtrace.loops.ir.expressions import (
    TRANSCENDENTALS,
    Apply,
    Array,
    Const,
    Expr,
    Load,
    Reduce,
    Scan,
    Var,
    affine,
    find,
    is_piecewise,
    linear_form,
    walk,
)
from symtrace.loops.ir.interleaving import can_interleave, interleaved
from symtrace.loops.ir.kernel import Kernel, cost
from symtrace.loops.ir.layouts import Addressing
from symtrace.loops.ir.pairing import find_pairing, with_rows_copied
from symtrace.loops.ir.splitting import split_kernel, split_layouts
from symtrace.loops.ir.tiling import Tiler, find_tiling
from symtrace.loops.ir.transforms import collapse_loops, is_short, unroll_short_loops

CHUNKING = Chunking(max_chunks=64, min_elements=16384, min_terms=32)
_SWEEPING = CHUNKING._replace(min_terms=128, sweep=(8, 2048))
_INTERLEAVING = CHUNKING._replace(min_terms=16)  # Threads share nothing but its chunks.

_MOST_INLINED = 16

_VOTES = 2, 1, -1
"""How an access votes on vectorising a variable, by the `_distance` that the variable moves it."""


class Schedule(Addressing):
    """The `phases` that run one after another, and the arrays of `partials` that they pass on."""

    def __init__(self, kernel: Kernel, variant: Variant, vector_bytes: int, *, serial: bool = False) -> None:
        super().__init__(split_layouts(kernel, variant.layouts))
        self.watched = kernel.watched
        self._vector_bytes = vector_bytes
        self._narrow = {tactic.length for tactic in variant.tactics if tactic.kind == "narrow"}
        self._chosen: dict[Var, bool] = {}  # the loops that a tactic vectorises, or does not
        self.columns: set[Var] = set()  # the loops over those of a product in a tile
        self.swept: set[Var] = set()  # the loops along a few rows at a time
        kinds = [{tactic.kind for tactic in variant.tactics}]
        if len(kernel.parts) > 1:
            suitable = (possible_tactics(part, variant.layouts) for part in kernel.parts)
            kinds = [{tactic.kind for tactic in own if tactic in variant.tactics} for own in suitable]
        kernel = split_kernel(kernel).rewritten(given={size: Const(value) for size, value in variant.short})
        self.arrays = kernel.arrays
        self.phases: list[Kernel] = []
        self.partials: list[Array] = []
        if "tiles" in kinds[0] and (tiling := find_tiling(kernel)):
            tiler = Tiler(kernel, tiling, self)
            self.phases, self.partials = [*tiler.packing, tiler.kernel], tiler.packed
            self.columns, self._chosen = tiler.columns, dict.fromkeys(tiler.rows, False)
        else:
            for part, own in zip(kernel.parts, kinds, strict=True):
                self._add(self._arranged(part, own), own, serial)
        self.locals = [local for phase in self.phases for local in phase.locals]

    def _arranged(self, kernel: Kernel, kinds: Set[str]) -> Kernel:
        kernel = unroll_short_loops(kernel)
        if "pairs" in kinds and (pairing := find_pairing(kernel)):
            kernel, self._chosen = with_rows_copied(kernel, pairing), {pairing.outer[-1]: True}
        else:
            kernel = collapse_loops(kernel, self.follows)
        kernel = replace(kernel, outer=self.ordered(kernel.outer, kernel.roots))
        if "scans" in kinds:
            self._chosen = {kernel.outer[-1]: True}
        return kernel

    def _add(self, kernel: Kernel, kinds: Set[str], serial: bool) -> None:
        if serial or (kernel.outer and kinds.isdisjoint(["columns", "sweep"])):
            self.phases.append(kernel)
            return
        joins = len(self.phases) == 1 and can_interleave(self.phases[0], kernel)
        chunking = _INTERLEAVING if joins else _SWEEPING if "sweep" in kinds and kernel.outer else CHUNKING
        phases, partials = split_reductions(kernel, chunking)
        if joins:
            phases[0] = interleaved(self.phases.pop(), phases[0])
            self._chosen |= dict.fromkeys(phases[0].outer, False)
            if phases[0].locals:  # Rows are summed four at a time, which beats gathering narrow ones.
                self._chosen |= dict.fromkeys(phases[0].stages[0].vars, False)
        self.phases += phases
        self.partials = [*dict.fromkeys([*self.partials, *partials])]
        for phase in phases[:-1]:
            if across := phase.stages[-1].vars:
                self.swept.update(across)
                self._chosen |= dict.fromkeys(phase.outer, False) | dict.fromkeys(across, True)

    @cached_property
    def _roots(self) -> list[Expr]:
        return [root for phase in self.phases for root in phase.roots]

    @cached_property
    def is_long(self) -> bool:
        """Whether it would be slow to compile with each transcendental written out."""
        return sum(expr.op in TRANSCENDENTALS for expr in find(Apply, self._roots)) > _MOST_INLINED

    @cached_property
    def lazy(self) -> dict[Expr, list[Expr]]:
        """Each `where` whose first side alone needs costly work, and what that side shares with others."""
        found: dict[Expr, list[Expr]] = {}
        for choice in () if self.watched or self.is_long else find(Apply, self._roots):
            if choice.op in ("where", "masked") and choice.dtype.kind == "f":
                condition, costly, other = choice.operands
                needed = set(walk([*self._roots, condition, other], [choice]))
                own = walk([costly], needed)
                is_costly = any(isinstance(expr, Apply) and expr.op in TRANSCENDENTALS for expr in own)
                if is_costly and not any(isinstance(expr, Reduce | Scan) for expr in own):
                    found[choice] = [
                        e for expr in own for e in expr.operands if e in needed and not isinstance(e, Array)
                    ]
        return found

    def vector_var(self, vars: Sequence[Var], roots: Sequence[Expr], inner: Sequence[Var] = ()) -> Var | None:
        """The one of `vars` to vectorise. None if a loop inside them, or one of `inner`, is better."""
        if chosen := [var for var in vars if self._chosen.get(var) or var in self.columns]:
            return chosen[-1]
        loads = [load for load in find(Load, roots) if load.array not in self.locals]
        inside = [reduction for reduction in find(Reduce, roots) if not reduction.free.isdisjoint(vars)]
        nested = [*inner, *(var for reduction in inside for var in reduction.vars)]
        # Lanes cannot run inner loops of different lengths.
        vars = [v for v in vars if v not in self._chosen and not any(v in w.extent.free for w in nested)]
        if not vars:
            return None
        votes: Counter[Var] = Counter()
        for load in loads:
            for var in load.free:
                # Each further loop around an access multiplies how often it runs.
                weight = 4 ** len(load.free)
                # Windows are best run side by side, with no lanes to fold.
                slides = var in nested and any(_slides(index, var, vars) for index in load.index)
                votes[var] += weight * _VOTES[max(self._distance(load, var), slides)]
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
        if self.runs_on_by_pieces(load, var):
            return 0
        step = self.step(load, var)
        if not isinstance(step, Const) or step.value == 0:
            return 2
        return 0 if abs(step.value) == load.dtype.itemsize else 1 if abs(step.value) <= 64 else 2

    def runs_on_by_pieces(self, load: Load, var: Var) -> bool:
        """Whether `var` moves it to the next element, except where one `piecewise` index jumps."""
        terms = [(n, *term) for n, index in enumerate(load.index) for term in linear_form(index)[0].items()]
        moving = [(axis, atom, scale) for axis, atom, scale in terms if var in atom.free]
        if len(moving) != 1 or not is_piecewise(atom := moving[0][1]):
            return False
        position = {own: scale for own, scale in linear_form(atom.operands[1])[0].items() if var in own.free}
        step = affine([(self.stride(load.array, moving[0][0]), moving[0][2])])
        return position == {var: 1} and step is Const(load.dtype.itemsize)

    def widths(self, var: Var, roots: Sequence[Expr]) -> tuple[int, int]:
        """The lanes of the main loop over `var`, and of its tail, which fill one register."""
        maps = {e for e in walk(roots) if is_piecewise(e)}  # They are mostly computed on scalars.
        varying = [expr for expr in walk(roots, maps) if var in expr.free]
        data = [expr for expr in varying if isinstance(expr, Apply | Load)]
        lanes = self._vector_bytes // max((expr.dtype.itemsize for expr in data), default=8)
        if var in self.columns:
            return 2 * lanes, lanes
        depth = max((len(expr.free) for expr in varying), default=0)
        busiest = [expr for expr in varying if len(expr.free) == depth]
        # An access that is not to nearby elements takes an instruction for each lane.
        loads = [expr for expr in busiest if isinstance(expr, Load) and expr.array not in self.locals]
        weight = sum(map(cost, busiest)) + 4 * lanes * sum(self._distance(load, var) == 2 for load in loads)
        # Several registers an iteration hide latency, until the body is long enough to spill them.
        wide = lanes * (4 if weight <= 48 else 2 if weight <= 400 else 1)
        # A vector that crosses a border is loaded lane by lane.
        return min(wide, max(lanes, NARROW)) if any(var in e.free for e in maps) else wide, lanes


def _slides(index: Expr, var: Var, others: Sequence[Var]) -> bool:
    terms = linear_form(index)[0]
    return terms.get(var) == 1 and any(terms.get(other) == 1 for other in others)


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
