"""Whether a program could tell when an object is released."""

import gc
import itertools
import types
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np

from symtrace.errors import TraceError

_MOST_OBJECTS = 64  # Each visit of a part pays for the search.
_LASTING = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType)


def has_finalizer(value: object) -> bool:
    """Whether it, or one of the nearest objects that it holds, has a `__del__` or a weak reference."""
    found = [value]
    for item in found:
        kind = type(item)
        if kind is np.ndarray or (gc.is_tracked(item) and not issubclass(kind, _LASTING)):
            if hasattr(kind, "__del__") or weakref.getweakrefcount(item):
                return True
            if room := _MOST_OBJECTS - len(found):
                found += itertools.islice(_held_by(item), room)
    return False


def refusal_for(name: str) -> TraceError:
    return TraceError(
        f"`{name}` holds an object whose release a `__del__` or a weak reference would notice.\n"
        "Give that object a variable of its own, outside any loop or branch."
    )


def _held_by(item: Any) -> Iterable[object]:
    """With no copy of a long container."""
    if type(item) is np.ndarray:
        return (item.base,)
    if type(item) is dict:
        return item.values()
    return item if type(item) in (list, tuple, set) else gc.get_referents(item)
