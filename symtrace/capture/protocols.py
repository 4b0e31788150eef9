"""Operators, subscripts and iteration, for any object that traced code may hold."""

import enum
import operator
import types
import typing
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from symtrace.capture.attributes import attributes_of, get_attribute, special_method
from symtrace.capture.formatting import text
from symtrace.capture.identity import identical
from symtrace.capture.lookups import find_in_class
from symtrace.capture.outside import ABSENT
from symtrace.capture.state import State
from symtrace.frontend import operators as array_operators
from symtrace.frontend.array import SymArray
from symtrace.frontend.dispatch import is_index_trick, subscript_index_trick
from symtrace.frontend.proxies import apparent_type, as_python
from symtrace.frontend.sequences import LazyList
from symtrace.frontend.text import SymText
from symtrace.ir.trees import leaves
from symtrace.primitives.effects import JOIN_TEXT
from symtrace.primitives.operands import is_array
from symtrace.recorder import refuse
from symtrace.symbolic.scalars import Sym, is_number, plain

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}


def binary(state: State, a: Any, b: Any, name: str, in_place: bool = False) -> Any:
    """`a <name> b`, for a name such as "add" or "lt"."""
    function = getattr(operator, f"__{'i' * in_place}{name}__")
    if is_number(a) and is_number(b):
        return function(a, b)
    if isinstance(a, (str, SymText)):
        if name == "mod":
            return text(state, str.__mod__, (a, b), {})
        if name == "add" and SymText in (type(a), type(b)) and isinstance(b, (str, SymText)):
            return text(state, JOIN_TEXT.reference, (a, b), {})
    if state.is_users(type(a)) or state.is_users(type(b)):
        if isinstance(a, (SymArray, Sym)) and _is_int_member(b):
            return binary(state, a, _as_operand_for(a, b), name, in_place)
        if isinstance(b, (SymArray, Sym)) and _is_int_member(a):
            return binary(state, _as_operand_for(b, a), b, name)
        result = _by_users_methods(state, a, b, name, in_place)
        if result is not NotImplemented:
            return result
    if isinstance(a, SymArray) or isinstance(b, SymArray):
        return (
            function(a, b)
            if isinstance(a, SymArray)
            else _or_python(array_operators.binary(name, a, b), function, a, b)
        )
    if isinstance(a, LazyList) and name == "add" and in_place and type(b) in (list, tuple):
        a.extend(b)
        return a
    if isinstance(a, LazyList) and name == "add" and not in_place:
        return a + b
    left, right = as_python(a), as_python(b)
    if isinstance(left, np.generic) != isinstance(right, np.generic) and (
        isinstance(left, Sym) or isinstance(right, Sym)
    ):
        return array_operators.binary(name, left, right)
    if not isinstance(left, Sym) or not isinstance(right, (Sym, np.generic)):
        left, right = (
            (plain(n) for n in (left, right))
            if isinstance(left, Sym) or isinstance(right, Sym)
            else (left, right)
        )
    if name in _MIRRORED and isinstance(left, (list, tuple, dict)):
        check_comparable(state, (left, right))
    result = function(left, right)
    if in_place:
        state.synchronize(left)
    return a if result is left else state.tracer.adopt(result) if isinstance(result, np.ndarray) else result


def check_comparable(state: State, tree: Any) -> None:
    """Compiled code would compare namespaces by attributes that no guard covers."""
    for leaf in leaves(tree):
        if isinstance(leaf, types.SimpleNamespace) and id(leaf) in state.outside:
            refuse("a namespace from outside is compared inside a container", "Compare its attributes.")


def _is_int_member(value: Any) -> bool:
    """Whether it is a member of an IntEnum that adds no operators to int's."""
    cls = type(value)
    return isinstance(value, enum.IntEnum) and all(
        find_in_class(name, None, cls) is member
        for name, member in vars(int).items()
        if type(member) is types.WrapperDescriptorType and name not in ("__repr__", "__hash__")
    )


def _as_operand_for(other: Any, member: int) -> Any:
    """NumPy takes only an exact int as weakly typed."""
    return np.asarray(member)[()] if isinstance(other, SymArray) else int(member)


def _or_python(result: Any, function: Callable[..., Any], a: Any, b: Any) -> Any:
    return function(a, b) if result is NotImplemented else result


def _array_defers(array: SymArray, other: type) -> bool:
    """Whether NumPy leaves the operator to the other operand."""
    opts_out = getattr(other, "__array_ufunc__", ABSENT) is None
    return opts_out or (is_array(array) and getattr(other, "__array_priority__", 0) > 0)


def _by_users_methods(state: State, a: Any, b: Any, name: str, in_place: bool) -> Any:
    reflected = f"__{_MIRRORED.get(name, 'r' + name)}__"
    attempts = [(a, f"__{name}__", b), (b, reflected, a)][: 1 + (type(a) is not type(b) or name in _MIRRORED)]
    overrides = name in _MIRRORED or find_in_class(reflected, None, type(b)) is not find_in_class(
        reflected, None, type(a)
    )
    if type(a) is not type(b) and issubclass(type(b), type(a)) and overrides:
        attempts.reverse()
    if isinstance(a, SymArray) and not _array_defers(a, type(b)):
        problem = f"an array meets a {type(b).__qualname__}, which makes an object array"
        refuse(problem, "Convert it to an array first.")
    tried = False
    for receiver, method_name, other in [(a, f"__i{name}__", b)][:in_place] + attempts:
        method, negate = special_method(state, receiver, method_name), False
        if method is None and name == "ne" and find_in_class("__ne__", None, type(receiver)) is object.__ne__:
            method, negate = special_method(state, receiver, "__eq__"), True
        if method is not None:
            tried, result = True, state.tracer.call(method, other)
            if result is not NotImplemented:
                return not truth(state, result) if negate else result
        elif name in ("eq", "ne") and all(isinstance(side, types.SimpleNamespace) for side in (a, b)):
            return binary(state, attributes_of(state, a), attributes_of(state, b), name)
    if not tried:
        return NotImplemented
    if name in ("eq", "ne"):
        return (a is b) == (name == "eq")
    left, right = apparent_type(a).__name__, apparent_type(b).__name__
    raise TypeError(f"unsupported operand types for {name}: {left!r} and {right!r}")


def unary(state: State, value: Any, name: str) -> Any:
    method = special_method(state, value, f"__{name}__")
    return state.tracer.call(method) if method else getattr(operator, name)(value)


def truth(state: State, value: Any) -> bool:
    if state.is_users(type(value)):
        method = special_method(state, value, "__bool__")
        if method is None and not hasattr(type(value), "__bool__"):
            method = special_method(state, value, "__len__")
        value = state.tracer.call(method) if method else value
    return bool(value)


def iterable(state: State, value: Any) -> Any:
    """Something that Python may iterate itself, with the same items."""
    if not state.is_users(type(value)):
        return value
    if method := special_method(state, value, "__iter__"):
        value = state.tracer.call(method)
        if not special_method(state, value, "__next__"):
            return value
        return _calling(lambda _: state.tracer.call(special_method(state, value, "__next__")), StopIteration)
    if not hasattr(type(value), "__iter__") and (method := special_method(state, value, "__getitem__")):
        return _calling(lambda place: state.tracer.call(method, place), (IndexError, StopIteration))
    return value


def _calling(step: Callable[[int], Any], end: Any) -> Any:
    place = 0
    while True:
        try:
            item = step(place)
        except end:
            return
        yield item
        place += 1


def mapping(state: State, value: Any) -> Any:
    """Something that `**` may read itself."""
    if not state.is_users(type(value)) or isinstance(value, dict) or not hasattr(type(value), "keys"):
        return value
    keys = iterable(state, state.tracer.call(get_attribute(state, value, "keys")))
    return {key: get_item(state, value, key) for key in keys}


def contains(state: State, item: Any, container: Any) -> bool:
    if method := special_method(state, container, "__contains__"):
        return truth(state, state.tracer.call(method, item))
    if apparent_type(container) in (list, tuple) and (is_array(item) or state.is_users(type(item))):
        return any(
            identical(state, other, item) or truth(state, binary(state, other, item, "eq"))
            for other in container
        )
    container = container if hasattr(type(container), "__contains__") else iterable(state, container)
    return (as_python(item) if isinstance(item, SymText) else item) in container


def get_item(state: State, container: Any, key: Any) -> Any:
    if isinstance(container, SymArray):
        return container[key]
    if is_index_trick(container):
        return subscript_index_trick(container, key)
    if method := special_method(state, container, "__getitem__"):
        return state.tracer.call(method, key)
    if isinstance(container, dict) and (missing := special_method(state, container, "__missing__")):
        return container[key] if key in container else state.tracer.call(missing, key)
    if isinstance(container, type) and state.is_users(container) and not isinstance(container, enum.EnumType):
        if find_in_class("__class_getitem__", None, container) is vars(typing.Generic)["__class_getitem__"]:
            return container[key]  # type: ignore[index]
        return state.tracer.call(get_attribute(state, container, "__class_getitem__"), key)
    item = (as_python(container) if isinstance(container, SymText) else container)[key]
    if isinstance(container, defaultdict):
        state.synchronize(container)
    return state.tracer.adopt(item) if isinstance(item, np.ndarray) else item


def set_item(state: State, container: Any, key: Any, value: Any = ABSENT) -> None:
    """Store, or with no value delete."""
    given = () if value is ABSENT else (value,)
    if method := special_method(state, container, "__setitem__" if given else "__delitem__"):
        state.tracer.call(method, key, *given)
        return
    if isinstance(container, SymArray) and not given:
        raise ValueError("cannot delete array elements")
    container = container.as_python() if isinstance(container, LazyList) else container
    (operator.setitem if given else operator.delitem)(container, key, *given)
    state.synchronize(container)
