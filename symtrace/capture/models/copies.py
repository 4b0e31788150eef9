"""The `copy` module."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from symtrace.capture import attributes, kinds
from symtrace.capture.attributes import special_method
from symtrace.capture.models.table import models, users_method
from symtrace.capture.state import State
from symtrace.frontend.array import SymArray
from symtrace.frontend.proxies import as_python
from symtrace.recorder import refuse
from symtrace.symbolic.scalars import Sym


@models(copy.copy)
def _copy(state: State, x: Any) -> Any:
    return _copied(state, x, lambda part: part, "__copy__")


@models(copy.deepcopy)
def _deepcopy(state: State, x: Any, memo: Any = None) -> Any:
    memo = {} if memo is None else memo
    if id(x) not in memo:
        memo[id(x)] = _copied(state, x, lambda part: _deepcopy(state, part, memo), "__deepcopy__", memo)
    return memo[id(x)]


def _copied(state: State, value: Any, copy_part: Callable[[Any], Any], method_name: str, *memo: Any) -> Any:
    if isinstance(value, SymArray):
        return value.copy("K")
    if method := special_method(state, value, method_name):
        return state.tracer.call(method, *memo)
    value = as_python(value)
    kind = type(value)
    if kind is dict:
        return {key: copy_part(item) for key, item in value.items()}
    if kind in (list, set) or isinstance(value, tuple):
        items = [copy_part(item) for item in value]
        return tuple.__new__(kind, items) if isinstance(value, tuple) else kind(items)
    if kinds.is_constant(value) or isinstance(value, (Sym, np.generic)) or not state.is_users(kind):
        if isinstance(value, kinds.CONTAINERS):
            refuse(f"a {kind.__name__} is copied with the copy module", "Use its own constructor.")
        return value
    customized = users_method(state, value, "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__")
    if customized or kinds.compiled_base(kind) is not object or hasattr(kind, "__slots__"):
        refuse(
            f"a {kind.__qualname__} is copied, and has its own way of being copied",
            "Build the copy yourself.",
        )
    duplicate = state.made_instance(kind() if kind.__module__ == "types" else object.__new__(kind))
    vars(duplicate).update(
        {name: copy_part(part) for name, part in attributes.attributes_of(state, value).items()}
    )
    return duplicate
