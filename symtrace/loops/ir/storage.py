"""The Loop IR's arrays: their shapes, where their elements live, and when two accesses can meet."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from symtrace.ir.program import Value
from symtrace.loops.ir.expressions import (
    ONE,
    ZERO,
    Argument,
    Array,
    Const,
    DType,
    Expr,
    Load,
    Var,
    affine,
    linear_form,
)
from symtrace.symbolic.expressions import is_constant, is_expr, type_of, value_of

Index: TypeAlias = Sequence[Expr]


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


def key_of(array: Array) -> Any:
    return array.label.value or array.label


def is_fusable(dtype: DType, floats: str = "fd") -> bool:
    """By default, whether a register holds it."""
    return dtype.isnative and dtype.metadata is None and (dtype.kind in "biu" or dtype.char in floats)


def is_in_a_register(value: Value | None) -> bool:
    return value is not None and value.scalar and is_fusable(value.dtype)


class View(NamedTuple):
    """Elements of `array`, starting at `origin`. Each own axis `moves` along one of its axes by a step."""

    array: Array
    shape: tuple[Expr, ...]
    origin: tuple[Expr, ...]
    moves: tuple[tuple[int, int] | None, ...]

    @classmethod
    def whole(cls, array: Array) -> View:
        axes = range(len(array.shape))
        return cls(array, array.shape, (ZERO,) * len(axes), tuple((axis, 1) for axis in axes))

    def at(self, index: Index) -> Load:
        position = list(self.origin)
        for own, move in zip(index, self.moves, strict=True):
            if move is not None and own is not ZERO:
                axis, step = move
                plain = step == 1 and position[axis] is ZERO
                position[axis] = own if plain else affine([(own, step), (position[axis], 1)])
        return Load(self.array, position)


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


def determined_vars(index: Expr) -> list[Var]:
    """The variables, if no two of their values give the same `index`, as in `2 * i + j` with `j < 2`."""
    terms = [
        (abs(scale), atom) for atom, scale in linear_form(index)[0].items() if not isinstance(atom, Argument)
    ]
    reach: float = 1
    for scale, atom in sorted(terms, key=lambda term: term[0]):
        if not isinstance(atom, Var) or scale < reach:
            return []
        reach += scale * (atom.extent.value - 1) if isinstance(atom.extent, Const) else math.inf
    return [atom for _, atom in terms if isinstance(atom, Var)]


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


def plain(number: Any) -> Any:
    """A constant expression as the Python number that it is. Anything else is returned as it is."""
    return value_of(number) if is_expr(number) and is_constant(number) else number


def python_type(operand: Any) -> type:
    """That of the number which an expression stands for, or else its own."""
    return type_of(operand) if is_expr(operand) else type(operand)


def size(number: Any) -> Expr:
    number = plain(number)
    return Argument(number) if is_expr(number) else Const(number)


def shape_of(value: Value) -> tuple[Expr, ...]:
    return tuple(map(size, value.shape))
