"""`isinstance` and `issubclass`, which a metaclass or a later `register` may decide."""

import abc
import functools
import itertools
import types
import typing
from collections.abc import Callable
from typing import Any

from symtrace.capture.models.table import models
from symtrace.capture.proxies.array import SymArray
from symtrace.capture.proxies.iterators import Counted, Endless, Numbered
from symtrace.capture.proxies.proxies import Proxy, apparent_type
from symtrace.capture.semantics import coercions
from symtrace.capture.semantics.attributes import special_method
from symtrace.capture.state import device_queries
from symtrace.capture.state.loading import State
from symtrace.capture.state.lookups import find_in_class, runs_python
from symtrace.capture.state.opaque import Opaque
from symtrace.core.operands import miniature
from symtrace.ir.checks import name_of
from symtrace.ir.trees import leaves
from symtrace.recorder import is_users_file, refuse
from symtrace.symbolic.scalars import Sym


@models(isinstance)
def _isinstance(state: State, value: Any, classes: Any) -> bool:
    members = _members(classes)
    _guard_registrations(state, apparent_type(value), members)
    if not any(_has_own_check(state, cls, "__instancecheck__") for cls in members):
        return _is_instance(state, value, classes)
    return any(
        apparent_type(value) is cls or _ask(state, cls, "__instancecheck__", value, _is_instance)
        for cls in members
    )


@models(issubclass)
def _issubclass(state: State, cls: Any, classes: Any, /) -> bool:
    members = _members(classes)
    _guard_registrations(state, cls, members)
    if not any(_has_own_check(state, base, "__subclasscheck__") for base in members):
        return _is_subclass(state, cls, classes)
    return any(_ask(state, base, "__subclasscheck__", cls, _is_subclass) for base in members)


# What a metaclass's own check reaches through `super()`.
models(type.__instancecheck__)(lambda state, cls, value: cls in apparent_type(value).__mro__)
models(type.__subclasscheck__)(lambda state, cls, other: type.__subclasscheck__(cls, other))
models(abc.ABCMeta.__instancecheck__)(lambda state, cls, value: _issubclass(state, apparent_type(value), cls))


@models(abc.ABCMeta.__subclasscheck__)
def _is_registered(state: State, cls: Any, other: type) -> bool:
    test, label = _registration_test(cls), f"issubclass({other.__name__}, {name_of(cls)})"
    return bool(state.load(test(other), state.root(other, other.__name__).call(test, label)))


def _members(classes: Any) -> list[Any]:
    """The classes in a tuple or a union."""
    if isinstance(classes, types.UnionType) or typing.get_origin(classes) is typing.Union:
        classes = classes.__args__
    return [cls for part in classes for cls in _members(part)] if isinstance(classes, tuple) else [classes]


def _guard_registrations(state: State, cls: Any, members: list[Any]) -> None:
    for base in members:
        if isinstance(cls, type) and isinstance(base, abc.ABCMeta) and not _decides_for_itself(base):
            state.guard_unregistered(cls, base)


def _has_own_check(state: State, cls: Any, name: str) -> bool:
    """Whether the user's code answers for this class. Guards keep a metaclass from gaining such code."""
    if type(cls) is type or not isinstance(cls, type):
        return False
    state.guard_class(type(cls))
    checks = (find_in_class(method, None, type(cls)) for method in (name, "__subclasscheck__"))
    return any(type(f) is types.FunctionType and is_users_file(f.__code__.co_filename) for f in checks)


def _ask(state: State, cls: Any, name: str, subject: Any, default: Callable[..., bool]) -> bool:
    if _has_own_check(state, cls, name) and (method := special_method(state, cls, name)):
        return coercions.truth(state, state.tracer.call(method, subject))
    return default(state, subject, cls)


def _is_instance(state: State, value: Any, classes: Any) -> bool:
    outside = state.outside.get(id(value))
    if state.is_users(type(value)) and runs_python(find_in_class("__class__", None, type(value))):
        refuse(f"a {type(value).__qualname__} computes its own __class__", "Test type(...) of it instead.")
    if outside is not None and any(map(_decides_for_itself, _members(classes))):
        test = _instance_test(classes)
        label = f"isinstance({outside.path}, {name_of(classes)})"
        return bool(state.load(test(outside.original), outside.path.call(test, label)))
    if isinstance(value, SymArray) and device_queries.tells_libraries_apart(classes):
        foreign = device_queries.foreign_array(state, value)
        if foreign is not None:
            return isinstance(foreign, classes)
    if isinstance(value, (Endless, Numbered)):
        return _is_subclass(state, itertools.count if isinstance(value, Endless) else enumerate, classes)
    if isinstance(value, Counted) and any(
        type(c) is type and hasattr(c, "__next__") for c in leaves(classes)
    ):
        refuse("the type of an iterator is tested", "Test for collections.abc.Iterator instead.")
    if outside is None and _are_abstract(classes):
        return _is_subclass(state, apparent_type(value), classes)
    if isinstance(value, Opaque):
        return isinstance(value.original, classes)
    if isinstance(value, Proxy):
        return issubclass(value.python_type, classes)
    if isinstance(value, Sym) and not value.boxed:
        return isinstance(value.python_type(), classes)
    return isinstance(miniature(value) if isinstance(value, SymArray) else value, classes)


def _is_subclass(state: State, cls: Any, classes: Any) -> bool:
    if not (isinstance(cls, type) and any(map(_decides_for_itself, _members(classes)))):
        return issubclass(cls, classes)
    test, label = _subclass_test(classes), f"issubclass({cls.__name__}, {name_of(classes)})"
    return bool(state.load(test(cls), state.root(cls, cls.__name__).call(test, label)))


def _are_abstract(classes: Any) -> bool:
    """Whether a later `register` could change what derives from them."""
    return {type(cls) for cls in _members(classes) if _decides_for_itself(cls)} == {abc.ABCMeta}


def _decides_for_itself(cls: Any) -> bool:
    """Whether an object's type may not settle it, as with a protocol or a class that registers others."""
    return isinstance(cls, abc.ABCMeta) and cls.__module__ not in ("collections.abc", "numbers")


@functools.lru_cache(maxsize=256)
def _instance_test(classes: Any) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, classes)


@functools.lru_cache(maxsize=256)
def _subclass_test(classes: Any) -> Callable[[type], bool]:
    return lambda cls: issubclass(cls, classes)


@functools.lru_cache(maxsize=256)
def _registration_test(base: Any) -> Callable[[type], bool]:
    return lambda cls: abc.ABCMeta.__subclasscheck__(base, cls)
