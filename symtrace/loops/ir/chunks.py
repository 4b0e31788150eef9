"""Cuts reductions into chunks that threads can share. A chunk's bounds depend on the extents alone."""

from collections.abc import Container, Sequence
from functools import reduce
from typing import NamedTuple

from symtrace.loops.ir.expressions import (
    INDEX,
    ONE,
    POSITION_OF,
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
    update,
    walk,
)
from symtrace.loops.ir.kernel import Kernel, Stage, Store


class Chunking(NamedTuple):
    """How finely a machine wants reductions cut."""

    max_chunks: int
    min_elements: int  # in one chunk, over all the results
    min_terms: int  # for each partial result that is stored
    sweep: tuple[int, int] | None = (
        None  # the rows and columns that a chunk takes at a time, if not by strips
    )


def outermost_reductions(kernel: Kernel, skip: Container[Expr] = ()) -> list[Reduce]:
    """Those with one result for each iteration of the outer loops, if the kernel has no other loops."""
    if len(kernel.stages) > 1 or kernel.stages[0].vars or kernel.locals:
        return []
    return [e for e in walk(kernel.roots, skip) if isinstance(e, Reduce) and e.free == set(kernel.outer)]


def split_reductions(kernel: Kernel, chunking: Chunking) -> tuple[list[Kernel], list[Array]]:
    """The kernels to run in order, and the arrays of partial results that they pass on."""
    phases: list[Kernel] = []
    partials: list[Array] = []
    finished: set[Expr] = set()
    while found := outermost_reductions(kernel, finished):
        waiting = {e for e in found if not set(found).isdisjoint(walk([e.body], finished))}
        group = [e for e in found if e.vars == found[0].vars and e not in waiting]
        phase, totals = _split(group, kernel.outer, partials, chunking)
        phases.append(_swept(phase, *chunking.sweep) if chunking.sweep else phase)
        kernel = kernel.rewritten(given=totals)
        finished.update(find(Reduce, totals.values()))
    return [*phases, kernel], partials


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


def _swept(phase: Kernel, rows: int, columns: int) -> Kernel:
    """Folds a few rows at a time into the partial results, so that memory is read along its rows."""
    reductions = [value for _, value in phase.stages[0].stores if isinstance(value, Reduce)]
    if len(reductions) < len(phase.stages[0].stores):  # Positions are not folded so.
        return phase
    (*outer, column), (row, *others) = phase.outer, reductions[0].vars
    strip, across, column_at = cut(column, Const(columns), "strip")
    block, down, row_at = cut(row, Const(rows), "block")
    starts, folds = [], []
    for (whole, _), reduction in zip(phase.stages[0].stores, reductions, strict=True):
        target, body = rewrite([whole, reduction.body], given={column: column_at, row: row_at})
        assert isinstance(target, Load)
        starts.append(Store(target, identity(reduction.op, reduction.dtype)))
        folds.append(Store(target, update(reduction.op, target, Reduce(reduction.op, [down, *others], body))))
    return Kernel((*outer, strip), (Stage((across,), tuple(starts)), Stage((block, across), tuple(folds))))
