"""The `copy` module."""

import collections
import copy
import enum
import functools
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from symtrace.capture import kinds
from symtrace.capture.models.table import models
from symtrace.capture.proxies.array import SymArray
from symtrace.capture.proxies.proxies import as_python
from symtrace.capture.proxies.text import SymText
from symtrace.capture.semantics import attributes, identity
from symtrace.capture.semantics.attributes import special_method
from symtrace.capture.state.dicts import spelled_out
from symtrace.capture.state.loading import State
from symtrace.capture.state.lookups import slots_of
from symtrace.core.effects import contents_of, fill
from symtrace.core.operands import is_array, probe
from symtrace.core.table import OPS
from symtrace.ir import checks
from symtrace.ir.trees import is_named_tuple
from symtrace.recorder import refuse
from symtrace.symbolic.scalars import Sym

_UNSET = object()
_NEVER_COPIED = (Sym, SymText, np.generic, type, enum.Enum, types.FunctionType)


@models(copy.copy)
def _copy(state: State, x: Any) -> Any:
    return _copied(state, x, lambda part: part, "__copy__")


@models(copy.deepcopy)
def _deepcopy(state: State, x: Any, memo: Any = None) -> Any:
    """What was one object stays one in the copy, so the graph depends on which inputs are."""
    memo = {} if memo is None else memo
    state.identity_matters, tracer = True, state.tracer
    arrays: dict[int, Any] = memo.setdefault("arrays", {})  # inputs, by the id of their examples
    by_buffer: dict[Any, list[Any]] = memo.setdefault("buffers", collections.defaultdict(list))

    def among_earlier(array: Any) -> Any:
        """`np.asarray` or a branch may give the very array that it got. Two subscripts never give one."""
        value = array._value
        sharing = {id(other): other for buffer in value.buffers for other in by_buffer[buffer]}
        for other in sharing.values():
            if not subscripts().issuperset((value, other._value)) and identity.identical(state, other, array):
                return other
        for buffer in value.buffers:
            by_buffer[buffer].append(array)
        return array

    @functools.cache
    def subscripts() -> set[Any]:
        return {node.results for node in tracer.nodes if node.op is OPS["getitem"]}

    def copy_once(part: Any) -> Any:
        part = spelled_out(part)
        if is_array(part) and part._value in tracer.inputs and part._value in tracer.evaluator.examples:
            first = arrays.setdefault(id(tracer.evaluator.examples[part._value]), part)
            part = first if identity.identical(state, first, part) else part
        if is_array(part) and id(part) not in memo:
            part = among_earlier(part)
        if id(part) not in memo:
            memo.setdefault("alive", []).append(part)
            memo[id(part)] = _copied(state, part, copy_once, "__deepcopy__", memo)
        return memo[id(part)]

    duplicate = copy_once(x)
    if len(arrays) > 1:
        paths = [tracer.inputs[array._value] for array in arrays.values()]
        state.guard(checks.all_distinct(paths), kind="alias", reason="deepcopy")
    return duplicate


def _copied(state: State, value: Any, copy_part: Callable[[Any], Any], method_name: str, *memo: Any) -> Any:
    if isinstance(value, (SymArray, np.number)):
        return value if probe(_is_its_own_copy, value) else value.copy("K")
    if isinstance(value, _NEVER_COPIED) or kinds.is_constant(value) or id(value) in state.unique:
        return value
    if method := special_method(state, value, method_name):
        return state.tracer.call(method, *memo)
    value = as_python(value)
    kind = type(value)
    names = "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__getnewargs__"
    customized = any(special_method(state, value, name) for name in names) or _has_own_new(kind)
    if (kind is tuple or is_named_tuple(value)) and not customized:
        return tuple.__new__(kind, [copy_part(item) for item in value])
    if kind in (*kinds.CONTAINERS, collections.Counter):
        keys, items = contents_of(value)
        container = value.copy()
        for table in memo:
            table[id(value)] = container  # an item may lead back to it
        fill(container, list(map(copy_part, keys)), list(map(copy_part, items)))
        if kind is collections.OrderedDict:
            own = attributes.attributes_of(state, value)
            vars(container).update({name: copy_part(part) for name, part in own.items()})
        return container
    customized = customized or checks.has_reducer(kind)
    if customized or not state.is_users(kind) or kinds.compiled_base(kind) is not object:
        refuse(
            f"a {kind.__qualname__} is copied, and has its own way of being copied",
            "Build the copy yourself.",
        )
    if state.may_be_edited(kind):
        state.guard(checks.gains_no_reducer(kind))
    duplicate = state.made_instance(kind() if kind is types.SimpleNamespace else object.__new__(kind))
    for table in memo:
        table[id(value)] = duplicate  # a part may lead back to it
    if kind.__dictoffset__:
        own = attributes.attributes_of(state, value)
        vars(duplicate).update({name: copy_part(part) for name, part in own.items()})
    for name in slots_of(kind):
        if (part := state.tracer.call(getattr, value, name, _UNSET)) is not _UNSET:
            attributes.set_attribute(state, duplicate, name, copy_part(part))
    return duplicate


def _is_its_own_copy(value: Any) -> bool:
    """As a scalar is in newer versions of NumPy."""
    return copy.copy(value) is value


def _has_own_new(cls: type) -> bool:
    """`copy` calls it, and it may give a shared object or convert its arguments again."""
    new = cls.__new__
    return type(new) is types.FunctionType and "_tuple_new" not in new.__globals__  # a named tuple's
