"""Kernels that reduce over every pair of rows, as the distances between two sets of points do.

    for i: for j: sum(f(a[i, k], b[j, k]) for k)

Row `i` is read again for every `j`, so it pays to copy it first into whatever form is quickest to read.
"""

from dataclasses import replace
from typing import NamedTuple

from symtrace.loops.ir.expressions import ONE, Array, Load, Reduce, Var, find
from symtrace.loops.ir.kernel import Kernel, Stage, Store


class Pairing(NamedTuple):
    """`rows` are the loads like `a[i, k]`. `outer` ends in `i`, `partner` is `j` and `along` is `k`."""

    outer: tuple[Var, ...]
    partner: Var
    along: Var
    rows: tuple[Load, ...]


def find_pairing(kernel: Kernel) -> Pairing | None:
    changing = kernel.written
    for reduction in find(Reduce, kernel.roots):
        along, loads = reduction.vars[0], find(Load, [reduction.body])
        for depth in range(len(kernel.outer), 0, -1)[: 2 if len(kernel.stages) == 1 else 1]:
            outer = kernel.outer[:depth]
            partners = list(reduction.free.difference(outer))
            rows = tuple(load for load in loads if {outer[-1], along} <= load.free)
            reread = all(load.free <= {*outer, along} and load.array not in changing for load in rows)
            if len(reduction.vars) == len(partners) == 1 and rows and reread:
                return Pairing(outer, partners[0], along, rows)
    return None


def with_rows_copied(kernel: Kernel, pairing: Pairing) -> Kernel:
    """Add a first stage that copies the rows into locals. The outer loops then end in `i`."""
    outer, along = pairing.outer, pairing.along
    shape = [*(ONE for _ in outer), along.extent]
    copies = {
        load: Load(Array(f"row{number}", load.dtype, shape), [*outer, along])
        for number, load in enumerate(pairing.rows)
    }
    stages = [
        replace(stage, vars=kernel.outer[len(outer) :] + stage.vars)
        for stage in kernel.rewritten(given=copies).stages
    ]
    first = Stage((along,), tuple(Store(copy, load) for load, copy in copies.items()))
    locals = *kernel.locals, *(copy.array for copy in copies.values())
    return replace(kernel, outer=outer, stages=(first, *stages), locals=locals)
