"""Merges neighbouring assignments into one loop nest.

Assignments over the same loops whose conflicts are all at the same index become one stage, and pass
their values on in registers. Those that agree only on their leading loops become stages of a kernel
that runs row by row, so a row is still in cache for the next stage. A loop and a later reduction over
its rows become the two parts of one kernel, which a backend may interleave.
"""

from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import TypeAlias, cast

from symtrace.loops.ir.expressions import ONE, Array, Expr, Load, Reduce, Var, find, substitute, walk
from symtrace.loops.ir.kernel import Kernel, Stage, Store, cost
from symtrace.loops.ir.statements import Assign, Call, CheckIndices, Statement
from symtrace.loops.ir.storage import may_overlap, sole_var

_MAX_COST = 400
_MAX_ARRAYS = 24
_REACH = 4  # how many neighbours may hold a loop and its reduction

# A formula with many terms still to be read goes on in one loop, where they spill to the stack at worst.
_MANY_TERMS = 6
_MAX_COST_OF_A_FORMULA = 4000


@dataclass
class _Stage:
    vars: tuple[Var, ...]
    stores: dict[Load, Expr] = field(default_factory=dict)
    loads: set[Load] = field(default_factory=set)

    def conflicts(self, target: Load, loads: Iterable[Load]) -> list[tuple[Load, Load]]:
        """The pairs of accesses that may touch the same element, where at least one writes."""
        pairs = [(own, new) for new in (target, *loads) for own in self.stores]
        pairs += [(own, target) for own in self.loads]
        return [pair for pair in pairs if may_overlap(*pair)]


class Nest:
    """Stages that share their first `depth` loops."""

    def __init__(self, first: Assign) -> None:
        self.terms: set[Array] = set()  # those that it defines, and that later statements read
        self.statements: list[Assign] = []
        self.depth = len(first.parallel_vars)
        self._stages = [_Stage(first.vars)]
        self._operations: set[Expr] = set()
        self._cost = 0
        self._arrays: set[Array] = set()
        self._defined: set[Array] = set()
        self._open = first.loops and bool(first.parallel_vars or not first.vars)
        self._append(first, walk([first.value]))

    def take(self, statement: Assign) -> bool:
        """Add `statement`, unless that would be wrong or gain nothing."""
        exprs = walk([statement.value])
        if not (self._open and statement.loops and self._has_room(exprs)):
            return False
        loads = [expr for expr in exprs if isinstance(expr, Load)]
        *earlier, latest = [stage.conflicts(statement.target, loads) for stage in self._stages]
        joins = self._stages[-1].vars == statement.vars and all(own is new for own, new in latest)
        if joins and _cross(self._stages[-1].loads, loads, statement.vars):
            return False
        conflicts = [pair for pairs in (*earlier, latest) for pair in pairs]
        depth = 0
        for own, new in zip(self._stages[0].vars[: self.depth], statement.parallel_vars, strict=False):
            if own is not new or not all(_meet_only_within(own, *pair) for pair in conflicts):
                break
            depth += 1
        if not joins or depth < self.depth:
            deepest = max(len(statement.vars), *(len(stage.vars) for stage in self._stages))
            if not conflicts or depth < max(deepest - 1, 1):
                return False
        if not joins:
            self._stages.append(_Stage(statement.vars))
        self.depth = depth
        self._append(statement, exprs)
        return True

    def _has_room(self, exprs: list[Expr]) -> bool:
        new = [expr for expr in exprs if expr not in self._operations]
        arrays = self._arrays.union(expr for expr in exprs if isinstance(expr, Array))
        total = self._cost + sum(map(cost, new))
        if len(self.terms) >= _MANY_TERMS:
            return total <= _MAX_COST_OF_A_FORMULA and len(arrays - self._defined) <= _MAX_ARRAYS
        return total <= _MAX_COST and len(arrays) <= _MAX_ARRAYS

    def _append(self, statement: Assign, exprs: list[Expr]) -> None:
        stage = self._stages[-1]
        loads = [expr for expr in exprs if isinstance(expr, Load)]
        stage.loads.update(load for load in loads if load not in stage.stores)
        forwarded = {load: stage.stores[load] for load in loads if load in stage.stores}
        stage.stores[statement.target] = substitute(statement.value, forwarded)
        new = {statement.target, *exprs} - self._operations
        self._operations |= new
        self._cost += sum(map(cost, new))
        self._arrays.update([statement.target.array], (load.array for load in loads))
        self._defined.update([statement.target.array] * statement.defines)
        self.statements.append(statement)

    def is_summed_by(self, other: "Nest") -> bool:
        """Whether `other` reduces over the rows that this runs through, and reads the same memory."""
        if len(self._stages) + len(other._stages) > 2 or not (self._open and other._open):
            return False
        (own,), (theirs,) = self._stages, other._stages
        if self.depth < max(len(own.vars), 1) or other.depth < len(theirs.vars):
            return False
        if len(own.vars) > 1 and (theirs.vars or find(Reduce, own.stores.values())):
            return False
        if len(theirs.vars) > 1 or any(a.array is not b.array for a, b in self._conflicts(other)):
            return False
        walked = {load.array for load in (*own.loads, *own.stores) if _leads(own.vars[0], load)}
        return any(
            load.array in walked and _leads(total.vars[0], load) and load.free == {*total.vars, *theirs.vars}
            for total in find(Reduce, theirs.stores.values())
            if [var.extent for var in total.vars] == [var.extent for var in own.vars]
            for load in find(Load, [total.body])
        )

    def _conflicts(self, other: "Nest") -> list[tuple[Load, Load]]:
        accesses = [(target, stage.loads) for stage in other._stages for target in stage.stores]
        return [pair for stage in self._stages for access in accesses for pair in stage.conflicts(*access)]

    def commutes_with(self, other: "Nest") -> bool:
        return not self._conflicts(other)

    def join(self, other: "Nest") -> None:
        self._stages += other._stages
        self.statements += other.statements
        self.depth, self._open = 0, False

    @property
    def arrays(self) -> set[Array]:
        return {load.array for stage in self._stages for load in (*stage.loads, *stage.stores)}

    def kernel(self, private: set[Array]) -> Kernel:
        """`private` arrays are seen by nothing else, so they shrink to a row or vanish."""
        outer = self._stages[0].vars[: self.depth]
        stages: list[Stage] = []
        loads: list[Load] = []
        read: set[Array] = set()
        for stage in reversed(self._stages):
            live = [Store(t, v) for t, v in stage.stores.items() if t.array in read or t.array not in private]
            if live:
                stages.insert(0, Stage(stage.vars[self.depth :], tuple(live)))
                loads += find(Load, stages[0].roots)
                read.update(load.array for load in find(Load, [store.value for store in live]))
        rows: dict[Array, Array] = {}
        for array in dict.fromkeys(load.array for load in loads if load.array in private):
            if row := _one_row(array, [load for load in loads if load.array is array], outer):
                rows[array] = row
        kernel = Kernel(outer, tuple(stages), locals=tuple(rows))
        return kernel.rewritten(given=rows) if rows else kernel


def _leads(var: Var, load: Load) -> bool:
    """Whether `var` goes from row to row."""
    return next((var in index.free for index in load.index if index.free), False)


def _cross(loads: Iterable[Load], others: Iterable[Load], vars: tuple[Var, ...]) -> bool:
    """Whether some reduce the rows of a matrix, and others its columns. No one loop suits both."""
    if len(vars) != 1:
        return False
    ours, theirs = (
        {(load.array, _leads(vars[0], load)) for load in group if load.free > {*vars}}
        for group in (loads, others)
    )
    return any((array, not by_rows) in theirs for array, by_rows in ours)


def _meet_only_within(var: Var, one: Load, other: Load) -> bool:
    """Whether two accesses can touch the same element only in the same iteration of `var`."""
    if one.array is not other.array:
        return False
    return any(a is b and sole_var(a) is var for a, b in zip(one.index, other.index, strict=True))


def _one_row(array: Array, accesses: list[Load], outer: tuple[Var, ...]) -> Array | None:
    """The part of `array` that one iteration of the `outer` loops uses, if that is all it uses."""
    shape: list[Expr] = []
    dropped: set[Var | None] = set()
    for size, indices in zip(array.shape, zip(*(load.index for load in accesses), strict=True), strict=True):
        if all(index.free.isdisjoint(outer) for index in indices):
            shape.append(size)
        elif len(set(indices)) == 1 and sole_var(indices[0]):
            shape.append(ONE)
            dropped.add(sole_var(indices[0]))
        else:
            return None
    return Array(array.label, array.dtype, shape) if outer and dropped == set(outer) else None


Merged: TypeAlias = Nest | Call | CheckIndices


def merge(statements: Sequence[Statement], needed: Container[Array], interleaves: bool) -> list[Merged]:
    """The `needed` arrays stay in memory in any case."""
    merged: list[Merged] = []
    reads = {s: find(Array, [s.value]) for s in statements if isinstance(s, Assign)}
    last_reader = {array: statement for statement, arrays in reads.items() for array in arrays}
    for statement in statements:
        if not isinstance(statement, Assign):
            merged.append(statement)
            continue
        nest = _nest_for(statement, merged)
        if statement.defines and (made := statement.target.array) in last_reader and made not in needed:
            nest.terms.add(made)
        nest.terms.difference_update(array for array in reads[statement] if last_reader[array] is statement)
    place = 0
    while interleaves and place < len(merged):
        _join_a_reduction(merged, place)
        place += 1
    return merged


def _nest_for(statement: Assign, merged: list[Merged]) -> Nest:
    """The last one takes it if it can. It may pass a total that it has nothing to do with."""
    nests = _nests(merged[:-3:-1])
    if nests and nests[0].take(statement):
        return nests[0]
    own = Nest(statement)
    passes = len(nests) == 2 and statement.vars and not nests[0].depth and nests[0].commutes_with(own)
    if passes and nests[1].take(statement):
        return nests[1]
    merged.append(own)
    return own


def _nests(items: Iterable[Merged]) -> list[Nest]:
    """Up to the first item that is none."""
    return cast("list[Nest]", [*takewhile(lambda item: type(item) is Nest, items)])


def _join_a_reduction(merged: list[Merged], place: int) -> None:
    """Joins the nest at `place` with one soon after it. That of a matrix has the most to gain."""
    nests = _nests(merged[place : place + _REACH])
    for distance in sorted(range(1, len(nests)), key=lambda distance: -nests[distance].depth):
        loop, reduction = nests[0], nests[distance]
        if reduction.is_summed_by(loop) and loop.commutes_with(reduction):
            loop, reduction = reduction, loop
        if loop.is_summed_by(reduction) and all(map(nests[distance].commutes_with, nests[1:distance])):
            loop.join(reduction)
            merged[place : place + distance + 1] = loop, *nests[1:distance]
            return


def kernels_of(merged: Iterable[Merged], needed: set[Array]) -> dict[Nest, Kernel]:
    """For the nests that store anything. A fresh array that only one touches is private to it."""
    nests = [item for item in merged if isinstance(item, Nest)]
    users = Counter(array for nest in nests for array in nest.arrays)
    private = {array for array, count in users.items() if count == 1 and array.label.fresh} - needed
    return {nest: kernel for nest in nests if (kernel := nest.kernel(private)).stages}
