"""Runs a loop and a reduction over the same rows together, so that each row comes from memory once.

    for i: t[i] = f(sum(a[i, k] * x[k] for k))
    for j: out[j] = sum(t[r] * a[r, j] for r)

Each chunk of the reduction first runs its own share of the loop.
"""

from symtrace.loops.ir.chunks import cut, folding, next_reductions, outermost_reductions, row_of
from symtrace.loops.ir.expressions import (
    INDEX,
    ONE,
    POSITION_OF,
    Apply,
    Array,
    Const,
    Load,
    Var,
    affine,
    find,
    rewrite,
    substitute,
)
from symtrace.loops.ir.kernel import Kernel, Stage, Store

_BLOCK_ELEMENTS, _FEWEST_ROWS, _MOST_ROWS = 1 << 14, 8, 256
_ROWS_AT_ONCE = 4  # whose sums share the loads of a vector


def can_interleave(loop: Kernel, kernel: Kernel) -> bool:
    """Whether the first reductions of `kernel` run over the rows of `loop`, each reading only its own."""
    group = next_reductions(kernel)
    if len(loop.outer) != 1 or len(loop.stages) > 1 or len(kernel.outer) > 1 or not group:
        return False
    (row,), (whole, *others) = loop.outer, group[0].vars
    if others or whole.extent is not row.extent or any(total.op in POSITION_OF for total in group):
        return False
    made = rewrite([store.target for store in loop.stages[0].stores], given={row: whole})
    return all(load in made for load in find(Load, group) if load.array in loop.written)


def interleaved(loop: Kernel, chunks: Kernel) -> Kernel:
    """One kernel for `loop` and the first phase of the split reduction."""
    (row,), (chunk, *columns), step = loop.outer, chunks.outer, row_of(chunks)
    _, own_step, place = cut(row, step.extent.operands[0], chunk.label)
    loop = loop.rewritten(given={row: substitute(place, {own_step: step})})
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

    folds = folding(chunks, block, down, {step: place, column: across})
    stages = [Stage((var,), stores) for var, stores in ((group, summing), (down, finishing)) if stores]
    locals = tuple(local.array for local in sums.values())
    return Kernel((chunk, block), (*stages, Stage((across,), folds)), locals=locals)
