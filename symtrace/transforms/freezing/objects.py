"""Takes containers and instances apart and makes them again, without running their classes' code.

`copy` and `pickle` fill a dict through its `__setitem__`, which a subclass may use to change the items.
"""

import collections
import contextlib
import copy
import enum
import logging
import types
from typing import Any, NamedTuple

import numpy as np

from symtrace.classes import has_compiled_flags
from symtrace.core.effects import contents_of, fill

CONTAINERS = (list, dict, set, collections.OrderedDict, collections.defaultdict, collections.deque)
_COPY_METHODS = {"__reduce__", "__reduce_ex__", "__getstate__", "__deepcopy__"}
UNCOPIED = (type, types.FunctionType, types.ModuleType, enum.Enum, logging.Logger)


class Parts(NamedTuple):
    keys: list[Any]  # of a dict, or the members of a set. Guards hold these too, so they are never copied
    items: list[Any]
    attributes: dict[str, Any]  # its slots, its `__dict__`, and a deque's or defaultdict's setting


def _compiled_base(cls: type) -> type:
    return next(filter(has_compiled_flags, cls.__mro__))


def parts_of(value: Any) -> Parts | None:
    """None for compiled objects, and for instances that say themselves how they are copied."""
    cls = type(value)
    base = _compiled_base(cls)
    own_classes = cls.__mro__[: cls.__mro__.index(base)]
    if base not in CONTAINERS and (
        base not in (object, types.SimpleNamespace)
        or cls is object
        or any(_COPY_METHODS & vars(c).keys() for c in own_classes)
    ):
        return None
    keys, items = contents_of(value) if base in CONTAINERS else ([], [])
    attributes = {}
    for name, member in (pair for c in own_classes for pair in vars(c).items()):
        if type(member) is types.MemberDescriptorType:
            with contextlib.suppress(AttributeError):
                attributes[name] = member.__get__(value)
    if base is types.SimpleNamespace:
        attributes |= vars(value)  # whose dict cannot be replaced
    elif own_classes and cls.__dictoffset__:
        attributes["__dict__"] = object.__getattribute__(value, "__dict__")
    for kind, name in ((collections.deque, "maxlen"), (collections.defaultdict, "default_factory")):
        if base is kind:
            attributes[name] = getattr(kind, name).__get__(value)
    return Parts(items, [], attributes) if base is set else Parts(keys, items, attributes)


def blank(cls: type) -> Any:
    base: Any = _compiled_base(cls)
    return base.__new__(cls)


def assemble(made: Any, parts: Parts) -> None:
    base: Any = _compiled_base(type(made))
    for name, value in parts.attributes.items():
        if base is collections.deque and name == "maxlen":
            base.__init__(made, (), value)
        else:
            base.__setattr__(made, name, value)
    if base in CONTAINERS:
        fill(made, parts.keys, parts.keys if base is set else parts.items)


class Copier(dict[int, Any]):
    """Makes deep copies, and holds each by the id of its original. It serves as `deepcopy`'s memo too."""

    def __init__(self) -> None:
        super().__init__()
        self.reached: set[int] = set()  # the ids of all that the copied objects hold

    def get(self, key: int, default: Any = None, /) -> Any:
        self.reached.add(key)
        return super().get(key, default)

    def arrays(self) -> list[Any]:
        """The plain arrays that it has copied. `deepcopy` lists its originals under the id of its memo."""
        return [a for a in super().get(id(self), ()) if type(a) is np.ndarray and not a.dtype.hasobject]

    def copied(self, value: Any) -> Any:
        kind = type(value)
        if self.get(id(value), self) is not self:
            return self[id(value)]
        # A bare object is a sentinel, which has only its identity.
        if (
            kind is object
            or issubclass(kind, (*UNCOPIED, np.generic))
            or kind.__module__.startswith("symtrace.")
        ):
            return value
        if issubclass(kind, tuple) and _compiled_base(kind) is tuple and not getattr(value, "__dict__", None):
            items = list(map(self.copied, tuple.__iter__(value)))
            return self.setdefault(id(value), tuple.__new__(kind, items))
        if kind is types.MethodType:
            return types.MethodType(value.__func__, self.copied(value.__self__))
        if (parts := parts_of(value)) is None:
            return self._by_its_own_rules(value)
        made = self[id(value)] = blank(kind)
        attributes = {name: self.copied(item) for name, item in parts.attributes.items()}
        assemble(made, Parts(parts.keys, list(map(self.copied, parts.items)), attributes))
        return made

    def _by_its_own_rules(self, value: Any) -> Any:
        known = len(self)
        try:
            return copy.deepcopy(value, self)
        except (TypeError, copy.Error):
            while len(self) > known:
                self.popitem()
        return self.setdefault(id(value), value)  # a file or a lock can only be shared
