"""Nested arguments and results: tuples, named tuples, lists, dicts, slices and instances."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import MemberDescriptorType, SimpleNamespace
from typing import Any


@dataclass(frozen=True)
class Instance:
    """An object that the traced function made, as its class and the attributes to give it."""

    cls: type
    attributes: dict[str, Any]


class OneOf:
    """Calling it gives the older object that `token` names, or else the new one."""

    def __new__(cls, token: int, new: Any, older: dict[int, Any]) -> Any:
        return older.get(token, new)


_BRANCHES: Any = (tuple, list, dict, slice, Instance)
_PLAIN = frozenset([int, float, complex, bool, str, type(None)])


def build_instance(cls: type, attributes: dict[str, Any]) -> Any:
    """Makes the object without running `__init__` or a descriptor, which the trace already holds."""
    base: Any = SimpleNamespace if issubclass(cls, SimpleNamespace) else object
    instance = base.__new__(cls)
    for name, value in attributes.items():
        for owner in cls.__mro__ if hasattr(cls, "__slots__") else ():
            if type(slot := vars(owner).get(name)) is MemberDescriptorType:
                slot.__set__(instance, value)
                break
        else:
            object.__getattribute__(instance, "__dict__")[name] = value
    return instance


def is_named_tuple(value: object) -> bool:
    return (
        isinstance(value, tuple) and hasattr(type(value), "_fields") and not getattr(value, "__dict__", None)
    )


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    if not isinstance(tree, _BRANCHES):
        return function(tree)
    kind: Any = type(tree)
    if kind is tuple or kind is list:
        return kind(
            [map_leaves(function, item) if isinstance(item, _BRANCHES) else function(item) for item in tree]
        )
    if kind is dict:
        return {key: map_leaves(function, item) for key, item in tree.items()}
    if kind is slice:
        return slice(*map_leaves(function, (tree.start, tree.stop, tree.step)))
    if kind is Instance:
        return Instance(tree.cls, map_leaves(function, tree.attributes))
    if is_named_tuple(tree):
        return tuple.__new__(kind, map_leaves(function, list(tuple.__iter__(tree))))
    return function(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    _collect((tree,), found)
    return found


def distinct_leaves(tree: Any) -> list[Any]:
    """The leaves of what a user passes, which may be of any depth, share containers, or hold itself.

    It passes over the lists that hold only Python's numbers and text, since those can be vast.
    """
    found, seen, pending = [], set(), [tree]
    for item in pending:
        kind = type(item)
        if kind is slice:
            pending += item.start, item.stop, item.step
        elif kind not in (tuple, list, dict) and not is_named_tuple(item):
            found.append(item)
        elif id(item) not in seen:
            seen.add(id(item))
            if kind is list and _PLAIN.issuperset(map(type, item)):
                continue
            pending += item.values() if kind is dict else item if kind is list else tuple.__iter__(item)
    return found


def _collect(items: Iterable[Any], found: list[Any]) -> None:
    for item in items:
        kind = type(item)
        if not isinstance(item, _BRANCHES):
            found.append(item)
        elif kind is tuple or kind is list:
            _collect(item, found)
        elif kind is dict or kind is Instance:
            _collect((item if kind is dict else item.attributes).values(), found)
        elif kind is slice:
            _collect((item.start, item.stop, item.step), found)
        elif is_named_tuple(item):
            _collect(tuple.__iter__(item), found)
        else:
            found.append(item)
