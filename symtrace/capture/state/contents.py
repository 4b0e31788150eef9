"""What each object in traced code holds. A body is traced once, so none of this may change in one."""

import collections
import functools
import gc
import types
from typing import Any

from symtrace.capture import kinds
from symtrace.capture.bytecode.blocks import cell_contents
from symtrace.capture.proxies.sequences import LazyList
from symtrace.capture.state.export import attributes_now, callback_in
from symtrace.capture.state.lists import OutsideList
from symtrace.capture.state.loading import State
from symtrace.core.effects import contents_of

_OF_A_FUNCTION = ("__defaults__", "__kwdefaults__", "__name__", "__qualname__", "__doc__", "__module__")
_TABLES: tuple[dict[Any, Any], ...] = {}, collections.OrderedDict()
_VIEWS = {type(view) for table in _TABLES for view in (table.keys(), table.values(), table.items())}
_ONLY_REFER = {slice, super, types.MappingProxyType, *_VIEWS}


def parts_of(state: State, value: Any) -> list[Any] | None:
    """None if they cannot be seen. Changes to an object from outside are stores, and need no watching."""
    kind = type(value)
    if isinstance(value, LazyList):
        # Spelling out a list from outside only loads from it.
        return [*[value.items][: kind is not OutsideList], value.operand, *value.appended]
    if id(value) in state.outside and id(value) not in state.mirrors:
        return []
    if isinstance(value, (tuple, frozenset)):
        base: Any = tuple if isinstance(value, tuple) else frozenset
        return [*base.__iter__(value), *_attributes(value)]
    if isinstance(value, kinds.CONTAINERS):
        keys, items = contents_of(value)
        factory = [callback_in(value.default_factory)] if isinstance(value, collections.defaultdict) else []
        return [*keys, *items, *factory, *_attributes(value)]
    if kind is types.FunctionType:
        closure = () if kinds.is_own(value) else value.__closure__ or ()
        return [*closure, *(getattr(value, name) for name in _OF_A_FUNCTION), *_attributes(value)]
    if kind is types.CellType:
        return [cell_contents(value)]
    if kind is functools.partial:
        return [value.func, value.args, value.keywords, *_attributes(value)]
    if kind in (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType):
        return [value.__self__, getattr(value, "__func__", None)]
    if kind is bytearray:
        return list(value)
    if kind in _ONLY_REFER:
        return gc.get_referents(value)
    if isinstance(value, BaseException):
        return [*_attributes(value), *gc.get_referents(value)]
    if id(value) in state.unique or kinds.is_constant(value):
        return []
    if kinds.is_own(kind) and hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    return _attributes(value) if id(value) in state.made else None


def _attributes(value: Any) -> list[Any]:
    """The values, and then the names."""
    found = {} if type(value) in (tuple, list, dict) else attributes_now(value)
    return [*found.values(), *found]


def differ(before: list[Any], after: list[Any] | None) -> bool:
    return len(after or ()) != len(before) or any(
        a is not b for a, b in zip(after or (), before, strict=True)
    )
