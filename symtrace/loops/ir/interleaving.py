"""Runs a loop and a reduction over the same rows together, so that each row comes from memory once.

    for i: t[i] = f(sum(a[i, k] * x[k] for k))
    for j: out[j] = sum(t[r] * a[r, j] for r)

Each chunk of the reduction first runs its own share of the loop.
"""

from typing import cast

from symtrace.loops.ir.chunks import cut, outermost_reductions
from symtrace.loops.ir.expressions import (
    BOOL,
    INDEX,
    ONE,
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
    substitute,
)
from symtrace.loops.ir.kernel import Kernel, Stage, Store

_BLOCK_ELEMENTS, _FEWEST_ROWS, _MOST_ROWS = 1 << 14, 8, 256
_ROWS_AT_ONCE = 4  # whose sums share the loads of a vector


def interleaved(loop: Kernel, chunks: Kernel) -> Kernel | None:
    """One kernel for `loop` and the first phase of a split reduction. None if their rows do not match."""
    (chunk, *columns), stores = chunks.outer, chunks.stages[0].stores
    reductions = [value for _, value in stores if isinstance(value, Reduce) and len(value.vars) == 1]
    if len(loop.outer) != 1 or len(loop.stages) > 1 or len(columns) > 1 or len(reductions) < len(stores):
        return None
    (row,), (step,) = loop.outer, reductions[0].vars
    own_chunk, own_step, place = cut(row, step.extent.operands[0], chunk.label)
    loop = loop.rewritten(given={row: substitute(place, {own_step: step})})
    made = {store.target for store in loop.stages[0].stores}
    if own_chunk is not chunk or any(x.array in loop.written for x in {*find(Load, reductions)} - made):
        return None
    if columns:
        return _by_blocks(loop, chunks, step)
    return Kernel((chunk,), (Stage((step,), loop.stages[0].stores), *chunks.stages))


def _by_blocks(loop: Kernel, chunks: Kernel, step: Var) -> Kernel:
    """A chunk of a matrix may be too large for the cache, so it is taken a few rows at a time."""
    chunk, column = chunks.outer
    fitting = Apply(
        "floor_divide", INDEX, Const(_BLOCK_ELEMENTS), Apply("maximum", INDEX, column.extent, ONE)
    )
    rows = Apply("minimum", INDEX, Apply("maximum", INDEX, fitting, Const(_FEWEST_ROWS)), Const(_MOST_ROWS))
    block, down, place = cut(step, rows, "block")
    across = Var("across", column.extent)

    # The rows' own sums come first, so that what is made of them runs in vectors too.
    loop = loop.rewritten(given={step: place})
    sums = {
        total: Load(Array(f"sums{number}", total.dtype, [Const(_MOST_ROWS)]), [down])
        for number, total in enumerate(outermost_reductions(Kernel((chunk, block, down), loop.stages)))
    }
    group, _, _ = cut(down, Const(_ROWS_AT_ONCE), "group")
    places = [affine([(group, 1), (group.extent, row)]) for row in range(_ROWS_AT_ONCE)]
    last = affine([(down.extent, 1)], -1)  # A short group repeats that row.
    summing = tuple(
        Store(Load(local.array, [at]), substitute(total, {down: Apply("minimum", INDEX, at, last)}))
        for total, local in sums.items()
        for at in places
    )
    finishing = loop.rewritten(given=sums).stages[0].stores

    folds = []
    for whole, reduction in chunks.stages[0].stores:
        op, target = cast(Reduce, reduction).op, cast(Load, substitute(whole, {column: across}))
        terms = substitute(cast(Reduce, reduction).body, {step: place, column: across})
        folds.append(
            Store(target, Apply(op, target.dtype, _so_far(op, target, block), Reduce(op, [down], terms)))
        )
    stages = [Stage((var,), stores) for var, stores in ((group, summing), (down, finishing)) if stores]
    locals = tuple(local.array for local in sums.values())
    return Kernel((chunk, block), (*stages, Stage((across,), tuple(folds))), locals=locals)


def _so_far(op: str, partial: Load, block: Var) -> Expr:
    return Apply(
        "where", partial.dtype, Apply("equal", BOOL, block, ZERO), identity(op, partial.dtype), partial
    )
