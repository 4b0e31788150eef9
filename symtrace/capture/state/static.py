"""`st.static`: arguments that are pinned instead of symbolic."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from symtrace import recorder
from symtrace.core.operands import ArrayProxy
from symtrace.ir.spec import Spec
from symtrace.ir.trees import distinct_leaves, map_leaves
from symtrace.libraries import is_foreign
from symtrace.symbolic.scalars import Sym


class _Marked:
    """A marked number still works as that number, for a function that calls `st.static` and runs eagerly."""

    original: Any  # kept, since a NaN is known by its identity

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
_MARKED = {*_MARKS.values(), StaticArray}


def static(value: Any) -> Any:
    """Pin a number, each number in a tuple, list or dict, or an array's whole shape.

    Pass the result as an argument to `st.trace` or to a jitted function. Inside traced code it
    pins a symbolic number on the spot. A container comes back as a copy.
    """

    def mark(leaf: Any) -> Any:
        if isinstance(leaf, ArrayProxy):
            static(leaf.shape)
        elif isinstance(leaf, Sym) and leaf.is_symbolic():
            return leaf.pin("static")
        elif recorder.current.get() is None and (
            isinstance(leaf, (np.ndarray, np.generic, Spec)) or is_foreign(leaf)
        ):
            return StaticArray(leaf)
        elif recorder.current.get() is None and type(leaf) in _MARKS:
            marked = _MARKS[type(leaf)](leaf)
            marked.original = leaf
            return marked
        return leaf

    return map_leaves(mark, value)


def is_marked(value: Any) -> bool:
    return type(value) in _MARKED


def unmarked(value: Any) -> Any:
    if type(value) is StaticArray:
        return value.array
    if not is_marked(value):
        return value
    # An older pickle has no original.
    return value.original if "original" in vars(value) else type(value).__bases__[1](value)


def without_marks(value: Any) -> Any:
    """A container with no marks in it stays the same object, so that changes to it reach the caller."""
    try:
        return map_leaves(unmarked, value) if any(map(is_marked, distinct_leaves(value))) else value
    except RecursionError:
        return value
