"""What fusion works on: a block as a list of assignments to elements, and of calls left to NumPy."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from symtrace.ir.program import Node, Value
from symtrace.passes.loops.expressions import (
    ONE,
    ZERO,
    Argument,
    Array,
    Const,
    DType,
    Expr,
    Load,
    Reduce,
    Var,
    find,
    linear_form,
)
from symtrace.symbolic.expressions import is_expr


@dataclass(eq=False)
class Storage:
    """The label of an `Array`: a value of the graph, or scratch if `value` is None.

    Memory that is `fresh` is ours to allocate, or to do without.
    """

    value: Value | None
    buffers: frozenset[Hashable]
    fresh: bool
    position: int = 0  # among the arrays of its block


def scratch(dtype: DType, shape: Sequence[Expr]) -> Array:
    return Array(Storage(None, frozenset([object()]), fresh=True), dtype, shape)


def buffers(array: Array) -> frozenset[Hashable]:
    storage: Storage = array.label
    return storage.buffers


@dataclass(eq=False)
class Assign:
    """`target = value` for each value of `vars`, all reads before any write. It cannot fail.

    One that `defines` its array fills all of a fresh one. `node` is the node it was lowered from.
    """

    node: Node
    vars: tuple[Var, ...]
    target: Load
    value: Expr
    defines: bool
    inlined: tuple[Assign, ...] = ()  # the definitions that `value` has taken in

    @property
    def loops(self) -> bool:
        return bool(self.vars or find(Reduce, [self.value]))


@dataclass(eq=False)
class Call:
    """A node that runs as it is. `arrays` must be in memory for it."""

    node: Node
    arrays: tuple[Array, ...]
    writes: frozenset[Hashable]


@dataclass(eq=False)
class CheckIndices:
    """Raise IndexError unless the lowest and highest index, held by `extremes`, suit an axis of `size`."""

    node: Node
    extremes: Array
    axis: int
    size: Expr


Statement: TypeAlias = Assign | Call | CheckIndices


def loops_over(shape: Sequence[Expr]) -> tuple[tuple[Var, ...], tuple[Expr, ...]]:
    """The variables and the index that visit `shape`. Statements of one shape get the same ones."""
    vars: list[Var] = []
    index: list[Expr] = []
    for size in shape:
        if size is not ONE:
            vars.append(Var(len(vars), size))
        index.append(ZERO if size is ONE else vars[-1])
    return tuple(vars), tuple(index)


def sole_var(index: Expr) -> Var | None:
    """The variable, if `index` is a multiple of one plus an offset."""
    moving = [atom for atom in linear_form(index)[0] if not isinstance(atom, Argument)]
    return moving[0] if len(moving) == 1 and isinstance(moving[0], Var) else None


def are_apart(one: Load, other: Load) -> bool:
    """Whether two accesses never meet, as different columns of one array do not."""
    return one.array is other.array and any(map(_always_differ, one.index, other.index))


def _always_differ(a: Expr, b: Expr) -> bool:
    if a is b or type(a) is not type(b):
        return False
    if isinstance(a, Argument) and is_expr(a.label) and is_expr(b.label):
        return bool(a.label.as_coeff_Add()[1] == b.label.as_coeff_Add()[1])
    return isinstance(a, Const)


def may_overlap(one: Load, other: Load) -> bool:
    return not buffers(one.array).isdisjoint(buffers(other.array)) and not are_apart(one, other)
