"""Cuts reductions into chunks that threads can share. A chunk's bounds depend on the extents alone."""

from collections.abc import Container, Mapping, Sequence
from functools import reduce
from typing import NamedTuple, cast

from symtrace.loops.ir.expressions import (
    BOOL,
    INDEX,
    ONE,
    POSITION_OF,
    ZERO,
    Apply,
    Array,
    Const,
    Expr,
    Load,
    Reduce,
    Var,
    affine,
    find,
    identity,
    product,
    rewrite,
    substitute,
    walk,
)
from symtrace.loops.ir.kernel import Kernel, Stage, Store


class Chunking(NamedTuple):
    """How finely a machine wants reductions cut."""

    max_chunks: int
    min_elements: int  # in one chunk, over all the results
    min_terms: int  # for each partial result that is stored
    sweep: tuple[int, int] | None = None  # the rows and columns taken at a time, if not by strips
    stores_totals: bool = False  # in a phase of their own, if each chunk of a later one would add them up


def outermost_reductions(kernel: Kernel, skip: Container[Expr] = ()) -> list[Reduce]:
    """Those with one result for each iteration of the outer loops, if the kernel has no other loops."""
    if len(kernel.stages) > 1 or kernel.stages[0].vars or kernel.locals:
        return []
    return [e for e in walk(kernel.roots, skip) if isinstance(e, Reduce) and e.free == set(kernel.outer)]


def next_reductions(kernel: Kernel, finished: Container[Expr] = ()) -> list[Reduce]:
    """Those that the next phase takes together: they have the same loops, and wait for no other."""
    found = outermost_reductions(kernel, finished)
    return [e for e in found if e.vars == found[0].vars and set(found).isdisjoint(walk([e.body], finished))]


def split_reductions(kernel: Kernel, chunking: Chunking) -> tuple[list[Kernel], list[Array]]:
    """The kernels to run in order, and the arrays of partial results that they pass on."""
    phases: list[Kernel] = []
    partials: list[Array] = []
    finished: set[Expr] = set()
    while group := next_reductions(kernel, finished):
        phase, totals = _split(group, kernel.outer, partials, chunking)
        if chunking.sweep and not any(reduction.op in POSITION_OF for reduction in group):
            phase = _swept(phase, *chunking.sweep)
        phases.append(phase)
        finished.update(find(Reduce, totals.values()))
        is_last = not next_reductions(kernel.rewritten(given=totals), finished)
        if chunking.stores_totals and kernel.outer and not is_last:
            stores = tuple(_stored(total, kernel.outer, partials) for total in totals.values())
            phases.append(Kernel(kernel.outer, (Stage((), stores),)))
            totals = {reduction: store.target for reduction, store in zip(totals, stores, strict=True)}
        kernel = kernel.rewritten(given=totals)
    return [*phases, kernel], partials


def _stored(total: Expr, outer: tuple[Var, ...], partials: list[Array]) -> Store:
    partials.append(Array(f"partials{len(partials)}", total.dtype, [var.extent for var in outer]))
    return Store(Load(partials[-1], outer), total)


def most_iterations(vars: Sequence[Var]) -> Expr:
    """Of the loops over `vars`. A chunk's extent is `minimum(length, what remains)`."""
    return product(var.extent.operands[0] if var.extent.free else var.extent for var in vars)


def _larger(one: Expr, other: Expr) -> Expr:
    return Apply("maximum", INDEX, one, other)


def _parts(total: Expr, size: Expr) -> Expr:
    return Apply("floor_divide", INDEX, affine([(total, 1), (size, 1)], -1), size)


def cut(whole: Var, length: Expr, name: str) -> tuple[Var, Var, Expr]:
    """A loop over pieces of this `length`, a loop within a piece, and `whole` in terms of both."""
    count = _parts(whole.extent, length)
    if whole.extent.free:
        count = Apply("minimum", INDEX, _parts(whole.extent.operands[0], length), count)
    piece = Var(name, count)
    start = product([piece, length])
    step = Var(whole.label, Apply("minimum", INDEX, length, affine([(whole.extent, 1), (start, -1)])))
    return piece, step, affine([(start, 1), (step, 1)])


def _chunk_length(whole: Var, others: list[Var], outer: tuple[Var, ...], chunking: Chunking) -> Expr:
    def iterations(vars: Sequence[Var]) -> Expr:
        return _larger(product(var.extent for var in vars), ONE)

    max_chunks, min_elements, min_terms = map(Const, chunking[:3])
    lengths = [_parts(whole.extent, max_chunks), _parts(min_elements, iterations([*others, *outer]))]
    length = reduce(_larger, [*lengths, _parts(min_terms, iterations(others))] if outer else lengths)
    # Where `whole` is the only loop, only the last chunk then has a partial vector.
    return length if others or outer else affine([(_parts(length, Const(256)), 256)])


def _split(
    group: list[Reduce], outer: tuple[Var, ...], partials: list[Array], chunking: Chunking
) -> tuple[Kernel, dict[Expr, Expr]]:
    """The kernel that reduces each chunk, and for each reduction the expression that finishes it."""
    whole, *others = group[0].vars
    length = _chunk_length(whole, others, outer, chunking)
    chunk, step, place = cut(whole, length, f"chunk{len(partials)}")
    # A variable of its own, since these loops may end up inside a later phase's loop over chunks.
    each = Var(f"partial{len(partials)}", chunk.extent)
    shape = [var.extent for var in (chunk, *outer)] if outer else [Const(chunking.max_chunks)]
    stores: list[Store] = []

    def partial(value: Expr) -> Array:
        partials.append(Array(f"partials{len(partials)}", value.dtype, shape))
        stores.append(Store(Load(partials[-1], [chunk, *outer]), value))
        return partials[-1]

    totals: dict[Expr, Expr] = {}
    for reduction in group:
        body = substitute(reduction.body, {whole: place})
        values = partial(Reduce(POSITION_OF.get(reduction.op, reduction.op), [step, *others], body))
        totals[reduction] = Reduce(reduction.op, [each], Load(values, [each, *outer]))
        if reduction.op in POSITION_OF:
            positions = partial(affine([(place, 1), (step, -1), (Reduce(reduction.op, [step], body), 1)]))
            totals[reduction] = Load(positions, [totals[reduction], *outer])
    return Kernel((chunk, *outer), (Stage((), tuple(stores)),)), totals


def row_of(phase: Kernel) -> Var:
    """The loop over the rows of one chunk."""
    return cast(Reduce, phase.stages[0].stores[0].value).vars[0]


def folding(phase: Kernel, block: Var, down: Var, places: Mapping[Var, Expr]) -> tuple[Store, ...]:
    """A phase's stores, as folds of the rows `down` one `block` into the partial results.

    `places` has the phase's row and column in terms of the new loops. Positions cannot be folded so.
    """
    folds = []
    for whole, reduction in phase.stages[0].stores:
        assert isinstance(reduction, Reduce)
        op, dtype, (_, *others) = reduction.op, reduction.dtype, reduction.vars
        target, body = rewrite([whole, reduction.body], given=places)
        so_far = Apply("where", dtype, Apply("equal", BOOL, block, ZERO), identity(op, dtype), target)
        folds.append(Store(cast(Load, target), Apply(op, dtype, so_far, Reduce(op, [down, *others], body))))
    return tuple(folds)


def _swept(phase: Kernel, rows: int, columns: int) -> Kernel:
    """Takes a few rows at a time, so that memory is read along its rows."""
    (*outer, column), row = phase.outer, row_of(phase)
    strip, across, column_at = cut(column, Const(columns), "strip")
    block, down, row_at = cut(row, Const(rows), "block")
    folds = folding(phase, block, down, {column: column_at, row: row_at})
    return Kernel((*outer, strip, block), (Stage((across,), folds),))
