"""Runs a kernel that has matrix products a few rows at a time.

    for i: for j: sum(product(a[i, k], b[k, j]) for k)

Each product becomes a stage that fills those rows of a local. It keeps a strip of columns in registers for
all of them, so one load of `b` serves every row. What comes before and after it stays in the cache.
"""

from dataclasses import replace
from typing import NamedTuple

from symtrace.loops.ir.chunks import cut
from symtrace.loops.ir.expressions import (
    INDEX,
    Apply,
    Array,
    Const,
    Expr,
    Load,
    Reduce,
    Var,
    affine,
    find,
    is_product,
    rewrite,
    substitute,
)
from symtrace.loops.ir.kernel import Kernel, Stage, Store
from symtrace.loops.ir.layouts import Addressing

ROWS = 6
"""With two registers for each, the sums leave room for their operands in sixteen."""


class Tiling(NamedTuple):
    """`row` is the one of `outer` to cut into tiles. `column` is that of the first product."""

    outer: tuple[Var, ...]
    row: Var
    column: Var


class _Factors(NamedTuple):
    left: Expr
    right: Expr
    column: Var


def _factors(reduction: Reduce, outer: tuple[Var, ...]) -> _Factors | None:
    columns = reduction.free.difference(outer)
    if not is_product(reduction.body) or len(columns) != 1:
        return None
    (column,) = columns
    left, right = sorted(reduction.body.operands, key=lambda factor: column in factor.free)
    return None if column in left.free else _Factors(left, right, column)


def find_tiling(kernel: Kernel) -> Tiling | None:
    is_flat = len(kernel.stages) == 1 and not kernel.stages[0].vars and not kernel.locals
    for reduction in find(Reduce, kernel.roots):
        outer = kernel.outer[:-1] if is_flat and reduction.free <= set(kernel.outer) else kernel.outer
        if factors := _factors(reduction, outer):
            for row in reversed(outer):
                if row in factors.left.free - factors.right.free:
                    return Tiling(outer, row, factors.column)
    return None


class Tiler:
    """`packing` are the kernels to run first. They fill the `packed` arrays, which `kernel` reads.

    The loops over `columns` are to be vectorised, and those over `rows` are not.
    """

    def __init__(self, kernel: Kernel, tiling: Tiling, addressing: Addressing) -> None:
        self.packing: list[Kernel] = []
        self.packed: list[Array] = []
        self.columns: set[Var] = set()
        self._tiling, self._addressing, self._written = tiling, addressing, kernel.written
        tile, self._step, self._position = cut(tiling.row, Const(ROWS), "tile")
        self._locals: dict[Array, Array] = {}
        self._own = kernel.locals
        self._stages: list[Stage] = []
        for stage in kernel.stages:
            self._add(kernel.outer[len(tiling.outer) :] + stage.vars, stage.roots)
        outer = tuple(tile if var is tiling.row else var for var in tiling.outer)
        self.rows = {*outer, self._step}
        self.kernel = replace(
            kernel, outer=outer, stages=tuple(self._stages), locals=tuple(self._locals.values())
        )

    def _add(self, vars: tuple[Var, ...], roots: list[Expr]) -> None:
        row, made = self._tiling.row, {}
        for reduction in find(Reduce, roots):
            factors = _factors(reduction, self._tiling.outer)
            if factors and row in factors.left.free - factors.right.free and not find(Reduce, factors[:2]):
                made[reduction] = self._multiply(reduction, factors)
        self._add_stage(vars, rewrite(roots, given=made))

    def _add_stage(self, vars: tuple[Var, ...], roots: list[Expr]) -> None:
        self._stages.append(Stage.of((self._step, *vars), self._in_a_tile(roots)))

    def _in_a_tile(self, roots: list[Expr]) -> list[Expr]:
        """Each local holds all the rows of a tile."""

        def taller(load: Expr) -> Expr:
            if not isinstance(load, Load) or load.array not in self._own:
                return load
            array, axis = load.array, [self._tiling.row in index.free for index in load.index].index(True)
            shape = (*array.shape[:axis], Const(ROWS), *array.shape[axis + 1 :])
            self._locals[array] = Array(array.label, array.dtype, shape)
            return Load(self._locals[array], (*load.index[:axis], self._step, *load.index[axis + 1 :]))

        return rewrite(rewrite(roots, taller), given={self._tiling.row: self._position})

    def _new_local(self, like: Expr, vars: tuple[Var, ...]) -> Array:
        shape = Const(ROWS), *(var.extent for var in vars)
        array = Array(f"tile{len(self._stages)}", like.dtype, shape)
        return self._locals.setdefault(array, array)

    def _multiply(self, reduction: Reduce, factors: _Factors) -> Load:
        left, along = factors.left, reduction.vars
        if not isinstance(left, Load):
            left = Load(self._new_local(left, along), [self._step, *along])
            self._add_stage(along, [left, factors.left])
        self.columns.add(column := Var(f"column{len(self._stages)}", factors.column.extent))
        right = self._side_by_side(substitute(factors.right, {factors.column: column}), along, column)
        (total,) = self._in_a_tile([Reduce("add", along, Apply("product", left.dtype, left, right))])
        local, last = self._new_local(total, (column,)), affine([(self._step.extent, 1)], -1)
        # A short tile repeats its last row.
        rows = [Apply("minimum", INDEX, Const(row), last) for row in range(ROWS)]
        totals = (substitute(total, {self._step: row}) for row in rows)
        stores = (Store(Load(local, [Const(row), column]), value) for row, value in enumerate(totals))
        self._stages.append(Stage((column,), tuple(stores)))
        return Load(local, [self._step, factors.column])

    def _side_by_side(self, right: Expr, along: tuple[Var, ...], column: Var) -> Expr:
        """The right factor, from a copy unless its columns are neighbours in memory."""
        if isinstance(right, Load) and self._addressing.step(right, column) is Const(right.dtype.itemsize):
            return right
        if not self._written.isdisjoint(find(Array, [right])):
            return right
        vars = (*(var for var in self._tiling.outer if var in right.free), *along, column)
        self.packed.append(Array(f"packed{len(self.packed)}", right.dtype, [var.extent for var in vars]))
        copy = Load(self.packed[-1], vars)
        self.packing.append(Kernel(vars, (Stage((), (Store(copy, right),)),)))
        return copy
