"""Operators and subscripts, for any object that traced code may hold."""

import enum
import math
import operator
import types
import typing
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from symtrace.capture import kinds
from symtrace.capture.proxies import operators as array_operators
from symtrace.capture.proxies.array import SymArray
from symtrace.capture.proxies.dispatch import is_index_trick, subscript_index_trick
from symtrace.capture.proxies.proxies import apparent_type, as_python
from symtrace.capture.proxies.sequences import LazyList
from symtrace.capture.proxies.text import SymText
from symtrace.capture.semantics import coercions
from symtrace.capture.semantics.attributes import attributes_of, get_attribute, special_method
from symtrace.capture.semantics.coercions import iterable, truth
from symtrace.capture.semantics.formatting import text
from symtrace.capture.semantics.identity import identical
from symtrace.capture.state.dicts import OutsideDict, spelled_out
from symtrace.capture.state.lists import OutsideList
from symtrace.capture.state.loading import State, mapping_behind
from symtrace.capture.state.lookups import find_in_class
from symtrace.capture.state.outside import ABSENT
from symtrace.capture.state.run_time_lists import RunTimeList, learn_if_picked_from, made_list
from symtrace.core.effects import JOIN_TEXT
from symtrace.core.operands import is_array
from symtrace.ir import checks
from symtrace.ir.trees import leaves
from symtrace.recorder import refuse, user_line
from symtrace.symbolic.scalars import Sym, as_index, equal, is_number, number_type, plain

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_SCALAR_PRIORITY = -1e6  # NumPy's
_SEARCHED: Any = (list, tuple, deque, type({}.values()))  # item by item, by identity first
_SEQUENCES = (list, tuple, str, bytes, deque)


def binary(state: State, a: Any, b: Any, name: str, in_place: bool = False) -> Any:
    """`a <name> b`, for a name such as "add" or "lt"."""
    function = getattr(operator, f"__{'i' * in_place}{name}__")
    if is_number(a) and is_number(b):
        return equal(a, b) if name == "eq" else function(a, b)
    if isinstance(a, (str, SymText)):
        if name == "mod":
            return text(state, str.__mod__, (a, b), {})
        if name == "add" and SymText in (type(a), type(b)) and isinstance(b, (str, SymText)):
            return text(state, JOIN_TEXT.reference, (a, b), {})
    a, b = spelled_out(a), spelled_out(b)
    if name in _MIRRORED and (isinstance(a, np.dtype) or isinstance(b, np.dtype)):
        check_comparable(state, a, b)
    if state.is_users(type(a)) or state.is_users(type(b)):
        if isinstance(a, (SymArray, Sym)) and _is_int_member(b):
            return binary(state, a, _as_operand_for(a, b), name, in_place)
        if isinstance(b, (SymArray, Sym)) and _is_int_member(a):
            return binary(state, _as_operand_for(b, a), b, name)
        result = _by_users_methods(state, a, b, name, in_place)
        if result is not NotImplemented:
            return result
    if in_place and name == "mul" and apparent_type(a) is list and issubclass(apparent_type(b), np.integer):
        b = as_index(b)
    if name == "mul" and not in_place and list in (type(a), type(b)) and state.tracer.may_change_objects:
        items, count = (a, b) if type(a) is list else (b, a)
        if number_type(count) is int:
            is_fixed = not isinstance(count, Sym)
            return made_list(
                state, items * (count if is_fixed else 1), user_line(), None if is_fixed else count
            )
    if isinstance(a, SymArray) or isinstance(b, SymArray):
        if isinstance(a, SymArray) and name != "eq":
            return function(a, b)
        result = array_operators.binary(name, a, b)
        return function(a, b) if result is NotImplemented else result
    if isinstance(a, LazyList) and name == "add" and in_place and (type(b) in (list, tuple) or a.has_count):
        a.extend(b)
        return a
    if isinstance(a, LazyList) and name == "add" and not in_place:
        return a + b
    left, right = as_python(a), as_python(b)
    if isinstance(left, Sym) != isinstance(right, Sym):
        if isinstance(left, np.generic) or isinstance(right, np.generic):
            return array_operators.binary(name, left, right)
        left, right = plain(left), plain(right)
    if any(isinstance(n, np.generic) for n in (left, right)) and all(map(_is_plain_number, (left, right))):
        try:
            with np.errstate(all="raise"):
                return function(left, right)
        except FloatingPointError:  # which each replay must report in its caller's way
            return array_operators.binary(name, left, right)
    if name in _MIRRORED and isinstance(left, (list, tuple, dict)):
        check_comparable(state, left, right)
    if in_place and id(left) in state.mirrors and isinstance(right, Iterator):
        right = coercions.stored_as_they_come(state, left, right)
    result = function(left, right)
    if in_place:
        state.synchronize(left)
    return a if result is left else state.tracer.adopt(result) if isinstance(result, np.ndarray) else result


def _is_plain_number(value: Any) -> bool:
    return isinstance(value, (np.number, np.bool_)) or type(value) in (bool, int, float, complex)


def check_comparable(state: State, left: Any, right: Any) -> None:
    """Refuse or guard what compiled code would compare unseen: attributes, and one array with itself."""
    tracer, inputs, sides = state.tracer, {}, set()
    trees = list(leaves(left)), list(leaves(right))
    for side, tree in enumerate(trees):
        meets_a_dtype = any(isinstance(other, np.dtype) for other in trees[1 - side])
        for leaf in tree:
            if meets_a_dtype and (is_array(leaf) or _stands_for_a_dtype(state, leaf)):
                refuse("a dtype is compared with an object that holds one", "Compare it with `.dtype`.")
            if isinstance(leaf, SymArray) and is_array(leaf) and leaf._value in tracer.inputs:
                inputs[id(leaf)] = leaf._value
                sides.add(side)
            if isinstance(leaf, types.SimpleNamespace):
                if id(leaf) in state.outside:
                    refuse("a namespace from outside is compared inside a container", "Compare its parts.")
                check_comparable(state, list(attributes_of(state, leaf).values()), ())
    if len(inputs) > 1 and len(sides) > 1:
        if not checks.distinct(tuple(tracer.evaluator.examples.get(v, v) for v in inputs.values())):
            refuse("an array is compared with itself inside a container", "Look for it with `is`.")
        paths = [tracer.inputs[value] for value in inputs.values()]
        state.guard(checks.all_distinct(paths), kind="alias", reason="compared")


def _stands_for_a_dtype(state: State, value: Any) -> bool:
    is_users = state.is_users(value if isinstance(value, type) else type(value))
    return is_users and any(state.tracer.call(hasattr, value, name) for name in ("dtype", "__numpy_dtype__"))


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


def _numpy_defers(value: Any, other: type) -> bool:
    """Whether NumPy leaves the operator to the other operand."""
    if hasattr(other, "__array_ufunc__"):
        return other.__array_ufunc__ is None
    return getattr(other, "__array_priority__", -math.inf) > (0 if is_array(value) else _SCALAR_PRIORITY)


def _as_numpy_passes(a: Any, b: Any, name: str) -> Any:
    """A NumPy scalar that meets a plain object hands the operator on, with a Python number in its place."""
    cls = type(b)
    is_plain = kinds.compiled_base(cls) is object and not kinds.is_foreign_array(cls)
    has_a_number = not is_array(a) and a.dtype.type not in (np.longdouble, np.clongdouble)
    if not (is_plain and has_a_number) or hasattr(cls, "__getitem__") or name in (*_MIRRORED, "matmul"):
        refuse(
            f"{'an array' if is_array(a) else 'a NumPy scalar'} meets a {cls.__qualname__}, "
            "which makes an object array",
            "Convert it to an array first.",
        )
    return a.item()


def _compiled_method(receiver: Any, name: str) -> Any:
    """An operator of a built-in base, such as a named tuple's `__gt__`, that is tried like the user's own."""
    if not isinstance(receiver, (*_SEQUENCES, dict, set, frozenset, int, float, complex)):
        return None
    if isinstance(receiver, _SEQUENCES) and name in ("__add__", "__mul__", "__rmul__", "__imul__"):
        return None  # Python joins and repeats only as a last resort
    if type(receiver) in _SEQUENCES and name == "__iadd__":
        return None
    found = find_in_class(name, None, type(receiver))
    return found if isinstance(found, kinds.COMPILED_METHODS) else None


def _by_users_methods(state: State, a: Any, b: Any, name: str, in_place: bool) -> Any:
    reflected = f"__{_MIRRORED.get(name, 'r' + name)}__"
    attempts = [(a, f"__{name}__", b), (b, reflected, a)][: 1 + (type(a) is not type(b) or name in _MIRRORED)]
    left, right = apparent_type(a), apparent_type(b)
    overrides = find_in_class(reflected, None, right) is not find_in_class(reflected, None, left)
    if left is not right and issubclass(right, left) and (overrides or name in _MIRRORED):
        attempts.reverse()
    attempts = [(a, f"__i{name}__", b)][:in_place] + attempts
    methods = [_users_operator(state, receiver, method_name) for receiver, method_name, _ in attempts]
    is_customized = any(method is not None for method in methods)
    if isinstance(a, SymArray) or (isinstance(a, np.generic) and is_customized):
        if not _numpy_defers(a, type(b)):
            return binary(state, _as_numpy_passes(a, b, name), b, name)
        if in_place and is_array(a) and hasattr(type(b), "__array_ufunc__"):
            raise TypeError(f"operand {type(b).__name__!r} does not support ufuncs (__array_ufunc__=None)")
    are_namespaces = name in ("eq", "ne") and all(isinstance(side, types.SimpleNamespace) for side in (a, b))
    for (receiver, method_name, other), method in zip(attempts, methods, strict=True):
        if method is None and are_namespaces:
            return binary(state, attributes_of(state, a), attributes_of(state, b), name)
        if is_customized:
            result = method(other) if method else _by_built_in(state, receiver, method_name, other)
            if result is not NotImplemented:
                return result
    if not is_customized or (name in ("add", "mul") and issubclass(left, _SEQUENCES)):
        return NotImplemented
    if name in ("eq", "ne"):
        return (a is b) == (name == "eq")
    raise TypeError(f"unsupported operand types for {name}: {left.__name__!r} and {right.__name__!r}")


def _users_operator(state: State, receiver: Any, name: str) -> Callable[[Any], Any] | None:
    cls = type(receiver)
    if state.is_users(cls) and find_in_class(name, None, cls) is None:
        return _switched_off
    negates = name == "__ne__" and find_in_class(name, None, cls) is object.__ne__
    method = special_method(state, receiver, "__eq__" if negates else name)

    def apply(other: Any) -> Any:
        result = state.tracer.call(method, other)
        return not truth(state, result) if negates and result is not NotImplemented else result

    return None if method is None else apply


def _switched_off(_: Any) -> NoReturn:
    raise TypeError("'NoneType' object is not callable")


def _by_built_in(state: State, receiver: Any, name: str, other: Any) -> Any:
    if isinstance(receiver, Sym) and isinstance(other, (int, float, complex)):
        receiver = plain(receiver)
    elif isinstance(receiver, LazyList) and isinstance(other, list):
        receiver = receiver.as_python()
    if (method := _compiled_method(receiver, name)) is None:
        return NotImplemented
    if name.strip("_") in _MIRRORED:
        check_comparable(state, receiver, other)
    other = plain(other) if isinstance(receiver, (int, float, complex)) else as_python(other)
    result = method(receiver, iterable(state, other) if name == "__iadd__" else other)
    state.synchronize(receiver)
    return result


def unary(state: State, value: Any, name: str) -> Any:
    method = special_method(state, value, f"__{name}__")
    return state.tracer.call(method) if method else getattr(operator, name)(value)


def mapping(state: State, value: Any) -> Any:
    """Something that `**` may read itself."""
    value = spelled_out(value)
    if not state.is_users(type(value)) or isinstance(value, dict) or not hasattr(type(value), "keys"):
        return value
    keys = iterable(state, state.tracer.call(get_attribute(state, value, "keys")))
    return {key: get_item(state, value, key) for key in keys}


def contains(state: State, item: Any, container: Any) -> bool:
    if method := special_method(state, container, "__contains__"):
        return truth(state, state.tracer.call(method, item))
    if apparent_type(container) in _SEARCHED and (is_array(item) or state.is_users(type(item))):
        return any(
            identical(state, other, item) or truth(state, binary(state, other, item, "eq"))
            for other in container
        )
    if isinstance(item, (np.dtype, list, tuple, dict, types.SimpleNamespace)) and (
        apparent_type(container) in _SEARCHED
    ):
        check_comparable(state, item, list(container))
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
    if apparent_type(container) is list and not (
        isinstance(container, OutsideList) and container.is_an_array()
    ):
        learn_if_picked_from(state, container, key)
    item = (as_python(container) if isinstance(container, SymText) else container)[key]
    while type(container) is types.MappingProxyType:
        container = mapping_behind(container)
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
    if isinstance(container, RunTimeList) and given:
        return container.set_item(key, value)
    if apparent_type(container) is list:
        learn_if_picked_from(state, container, key)
    container = container.as_python() if isinstance(container, (LazyList, OutsideDict)) else container
    (operator.setitem if given else operator.delitem)(container, key, *given)
    state.synchronize(container)
