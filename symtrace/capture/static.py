"""`st.static`: arguments that are pinned instead of symbolic."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from symtrace import recorder
from symtrace.ir.spec import Spec
from symtrace.ir.trees import distinct_leaves, map_leaves
from symtrace.libraries import is_foreign
from symtrace.primitives.operands import StandIn
from symtrace.symbolic.scalars import Sym


class _Marked:
    """A marked number still works as that number, for a function that calls `st.static` and runs eagerly."""

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return getattr(ufunc, method)(*map(unmarked, inputs), **kwargs)


class StaticInt(_Marked, int):
    pass


class StaticFloat(_Marked, float):
    pass


class StaticComplex(_Marked, complex):
    pass


@dataclass(frozen=True)
class StaticArray:
    array: Any


_MARKS: dict[type, type] = {int: StaticInt, float: StaticFloat, complex: StaticComplex}
_NUMBERS = {mark: kind for kind, mark in _MARKS.items()}


def static(value: Any) -> Any:
    """Pin a number, each number in a tuple, list or dict, or an array's whole shape.

    Pass the result as an argument to `st.trace` or to a jitted function. Inside traced code it
    pins a symbolic number on the spot. A container comes back as a copy.
    """

    def mark(leaf: Any) -> Any:
        if isinstance(leaf, StandIn):
            static(leaf.shape)
        elif isinstance(leaf, Sym) and leaf.is_symbolic():
            return leaf.pin("static")
        elif recorder.current.get() is None and (
            isinstance(leaf, (np.ndarray, np.generic, Spec)) or is_foreign(leaf)
        ):
            return StaticArray(leaf)
        elif recorder.current.get() is None and type(leaf) in _MARKS:
            return _MARKS[type(leaf)](leaf)
        return leaf

    return map_leaves(mark, value)


def is_marked(value: Any) -> bool:
    return type(value) in _NUMBERS or type(value) is StaticArray


def unmarked(value: Any) -> Any:
    return (
        value.array
        if type(value) is StaticArray
        else _NUMBERS[type(value)](value)
        if is_marked(value)
        else value
    )


def without_marks(value: Any) -> Any:
    """A container with no marks in it stays the same object, so that changes to it reach the caller."""
    try:
        return map_leaves(unmarked, value) if any(map(is_marked, distinct_leaves(value))) else value
    except RecursionError:
        return value
