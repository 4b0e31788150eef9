"""Decides which arrays are never stored, because their readers compute the elements they need.

It works backwards from the statements that stay, the roots, tracking at which index each root would
read each array. A definition is inlined if it is cheap to repeat, or if no element is computed twice,
or if it is a large array of small operands and none is computed three times, or a light stencil that
would not stay in the cache.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from math import prod
from typing import Any, cast

from symtrace.ir.program import Node
from symtrace.loops.ir.expressions import (
    Apply,
    Array,
    Expr,
    Load,
    Reduce,
    Scan,
    find,
    rewrite,
    substitute,
    update_of,
    walk,
)
from symtrace.loops.ir.kernel import EXPENSIVE, cost
from symtrace.loops.ir.statements import Assign, Call, Statement
from symtrace.loops.ir.storage import buffers, determined_vars, loops_over, may_overlap, scratch
from symtrace.symbolic.expressions import NO_VALUE, as_expr, evaluate
from symtrace.transforms.simplify import runs_user_code

_CHEAP = 5
"""Instructions, loads included, that cost no more than a trip through memory."""

_MAX_INLINED = 256
"""The cost of the definitions in one root. It bounds the size of kernels, and keeps this pass linear."""

_BEYOND_CACHE, _MOST_REPEATED = 1 << 21, 64
"""The elements of an array, as traced, from which storing it costs about that many instructions."""

_Reads = dict[Load, bool]
"""Loads, and for each whether it visits no element twice."""

Hints = dict[Any, Any]
"""The value of each symbol in the traced call, where that is known."""


def inline(
    statements: Sequence[Statement], needed: set[Array], fused: set[Node], hints: Hints, scalars: bool = False
) -> list[Statement]:
    """`needed` arrays stay in memory. Nodes whose work ends up mixed with another's are added to `fused`.

    Unless `scalars`, work on single elements is left as it is, for NumPy.
    """
    loads = {s: _reads(s) for s in statements if isinstance(s, Assign)}
    chosen = _choose(statements, loads, needed, hints, scalars)
    definitions: dict[Array, Assign] = {}

    def expand(expr: Expr) -> Expr:
        if not isinstance(expr, Load) or expr.array not in definitions:
            return expr
        return _element(definitions[expr.array], definitions[expr.array].value, expr)

    kept: list[Statement] = []
    for statement in statements:
        if not isinstance(statement, Assign):
            kept.append(statement)
            continue
        original = statement
        if taken := tuple(definitions[load.array] for load in loads[original] if load.array in definitions):
            value, *index = rewrite([statement.value, *statement.target.index], expand)
            statement = replace(
                statement, target=Load(statement.target.array, index), value=value, inlined=taken
            )
            if (sources := {definition.node for definition in taken}) != {statement.node}:
                fused.update(sources, [statement.node])
        if original in chosen:
            definitions[statement.target.array] = statement
        else:
            kept += _reading_first(statement)
    return kept


def _element(definition: Assign, expr: Expr, read: Load) -> Expr:
    """`expr`, a part of `definition`, for the element that `read` asks for."""
    pairs = zip(definition.target.index, read.index, strict=True)
    return substitute(expr, {own: wanted for own, wanted in pairs if own.free})


def _reads(statement: Assign) -> _Reads:
    exprs = walk([statement.value])
    loops = {load: set(statement.vars) for load in exprs if isinstance(load, Load)}
    for reduction in exprs:
        if isinstance(reduction, Reduce):
            for load in find(Load, [reduction.body]):
                loops[load].update(reduction.vars)
    return {load: around <= set().union(*map(determined_vars, load.index)) for load, around in loops.items()}


def _cheap_arrays(loads: dict[Assign, _Reads], needed: set[Array]) -> set[Array]:
    """Those that take few instructions to compute from what is in memory anyway."""
    costs: dict[Array, int] = {}
    for statement, reads in loads.items():
        if statement.defines and statement.target.array not in needed:
            exprs = walk([statement.value])
            own = sum(EXPENSIVE if isinstance(e, Reduce) else cost(e) for e in exprs if e not in reads)
            # An expensive array that is read by broadcasting will be in memory.
            operands = [(costs.get(load.array, 1), once) for load, once in reads.items()]
            total = own + sum(each if once or each <= _CHEAP else 1 for each, once in operands)
            costs[statement.target.array] = min(total, EXPENSIVE)
    return {array for array, total in costs.items() if total <= _CHEAP}


def _spread_arrays(loads: dict[Assign, _Reads]) -> set[Array]:
    """Those that are far larger than all that they are made of, as the offsets of all pairs of points are."""
    spread: set[Array] = set()
    for statement, reads in loads.items():
        if statement.defines and len(statement.vars) > 2:
            is_light = all(cost(e) < _CHEAP and not isinstance(e, Reduce) for e in walk([statement.value]))
            if is_light and all(load.array in spread or not once for load, once in reads.items()):
                spread.add(statement.target.array)
    return spread


def _is_worth_repeating(statement: Assign, times: int, hints: Hints) -> bool:
    exprs, shape = walk([statement.value]), statement.target.array.shape
    is_light = all(cost(expr) <= 1 and not isinstance(expr, Reduce) for expr in exprs)
    if not is_light or times * sum(map(cost, exprs)) > _MOST_REPEATED:
        return False
    try:
        return bool(prod(evaluate(as_expr(n.label), hints, bounded=True) for n in shape) >= _BEYOND_CACHE)
    except NO_VALUE:
        return False


class _Writes:
    """The positions at which each buffer is written, and those at which any could be."""

    def __init__(self, statements: Sequence[Statement]) -> None:
        self._positions: dict[Hashable, list[int]] = defaultdict(list)
        self._anything: list[int] = []
        for position, statement in enumerate(statements):
            if isinstance(statement, Call) and runs_user_code(statement.node):
                self._anything.append(position)
            if isinstance(statement, Assign | Call):
                written = statement.writes if isinstance(statement, Call) else buffers(statement.target.array)
                for buffer in written:
                    self._positions[buffer].append(position)

    def between(self, arrays: Iterable[Array], start: int, stop: int) -> bool:
        for array in arrays:
            named = [self._positions.get(buffer, []) for buffer in buffers(array)]
            for positions in (*named, [] if array.label.fresh else self._anything):
                following = bisect_right(positions, start)
                if following < len(positions) and positions[following] < stop:
                    return True
        return False


def _choose(
    statements: Sequence[Statement],
    loads: dict[Assign, _Reads],
    needed: set[Array],
    hints: Hints,
    scalars: bool,
) -> set[Assign]:
    cheap, spread, writes = _cheap_arrays(loads, needed), _spread_arrays(loads), _Writes(statements)
    readers: dict[Array, dict[tuple[int, Load], bool]] = defaultdict(dict)
    inlined_into: dict[int, int] = defaultdict(int)
    has_loops: set[int] = set()
    chosen: set[Assign] = set()
    scatters = {place for place, s in enumerate(statements) if isinstance(s, Assign) and update_of(s.value)}

    def note(root: int, load: Load, once: bool) -> None:
        reads = readers[load.array]
        reads[root, load] = once and reads.get((root, load), True)

    def may_repeat(statement: Assign, roots: list[int]) -> bool:
        if len(roots) <= 1 + (statement.target.array in spread):
            return True
        return len(set(roots)) == 1 and _is_worth_repeating(statement, len(roots), hints)

    def can_inline(statement: Assign, position: int, reads: dict[tuple[int, Load], bool]) -> bool:
        array, roots = statement.target.array, [root for root, _ in reads]
        if not statement.defines or array in needed or writes.between([array], position, len(statements)):
            return False
        if roots and isinstance(statement.value, Scan):
            return False
        if array not in cheap and not (all(reads.values()) and may_repeat(statement, roots)):
            return False
        if not (scalars or has_loops.issuperset(roots) or statement.loops):
            return False
        if statement.loops and not statement.vars and any(next_loop < root for root in roots):
            return False  # A total stays beside the loop before it, which may read the same memory.
        if any(inlined_into[root] >= _MAX_INLINED for root in roots):
            return False
        # A scatter writes while it is still reading.
        end = max((root + (root in scatters) for root in roots), default=0)
        return not writes.between((load.array for load in loads[statement]), position, end)

    next_loop = len(statements)
    for position in reversed(range(len(statements))):
        statement = statements[position]
        if not isinstance(statement, Assign):
            continue
        reads = readers.pop(statement.target.array, {}) if statement.defines else {}
        if can_inline(statement, position, reads):
            chosen.add(statement)
            weight = max(sum(map(cost, walk([statement.value]))), 1)
            for (root, read), once in reads.items():
                inlined_into[root] += weight
                has_loops.add(root)
                for load, own_once in loads[statement].items():
                    note(root, cast(Load, _element(statement, load, read)), once and own_once)
        else:
            if statement.loops:
                has_loops.add(position)
                next_loop = position if statement.vars else next_loop
            for load, once in loads[statement].items():
                note(position, load, once)
    return chosen


def _reading_first(statement: Assign) -> list[Statement]:
    """Statements in which no iteration overwrites an element that another has still to read."""
    if statement.defines or not statement.loops or update_of(statement.value):
        return [statement]
    target, loads = statement.target, find(Load, [statement.value])
    endangered = [load for load in loads if load is not target and may_overlap(load, target)]
    if not all(load.free < set(statement.vars) for load in endangered):
        return through_scratch(statement)
    # Rows and columns, as in a step of elimination, are less to copy than the result.
    copies = []
    for load in endangered:
        vars = tuple(var for var in statement.vars if var in load.free)
        copy = Load(scratch(load.dtype, [var.extent for var in vars]), vars)
        copies.append(replace(statement, vars=vars, target=copy, value=load, defines=True))
    value = substitute(statement.value, {copy.value: copy.target for copy in copies})
    return [*copies, replace(statement, value=value)] if copies else [statement]


def through_scratch(statement: Assign) -> list[Statement]:
    """Statements that compute all that is to be stored, then one that stores it."""
    shape, value = [var.extent for var in statement.vars], statement.value
    is_masked = isinstance(value, Apply) and value.op == "masked"
    parts = value.operands[:2] if is_masked else (value,)
    held = [Load(scratch(part.dtype, shape), loops_over(shape)[1]) for part in parts]
    first = [replace(statement, target=t, value=v, defines=True) for t, v in zip(held, parts, strict=True)]
    return [
        *first,
        replace(statement, value=value.rebuilt((*held, statement.target)) if is_masked else held[0]),
    ]
