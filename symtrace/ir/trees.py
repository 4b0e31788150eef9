"""Nested arguments and results: tuples, named tuples, lists, dicts, slices and instances."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Instance:
    """An object that the traced function made, as its class and the attributes to give it."""

    cls: type
    attributes: dict[str, Any]


def build_instance(cls: type, attributes: dict[str, Any]) -> Any:
    """Makes the object without running `__init__`, which the trace already holds."""
    instance: Any = cls() if cls.__module__ == "types" else object.__new__(cls)
    for name, value in attributes.items():
        object.__setattr__(instance, name, value)
    return instance


def is_named_tuple(value: object) -> bool:
    return (
        isinstance(value, tuple) and hasattr(type(value), "_fields") and not getattr(value, "__dict__", None)
    )


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    kind = type(tree)
    if kind is tuple or kind is list:
        return kind([map_leaves(function, item) for item in tree])
    if kind is dict:
        return {key: map_leaves(function, item) for key, item in tree.items()}
    if kind is slice:
        return slice(*(map_leaves(function, part) for part in (tree.start, tree.stop, tree.step)))
    if kind is Instance:
        return Instance(tree.cls, map_leaves(function, tree.attributes))
    if is_named_tuple(tree):
        return tuple.__new__(kind, [map_leaves(function, item) for item in tree])
    return function(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    _collect(tree, found)
    return found


def _collect(tree: Any, found: list[Any]) -> None:
    kind = type(tree)
    if kind is tuple or kind is list or is_named_tuple(tree):
        items = tree
    elif kind is dict:
        items = tree.values()
    elif kind is slice:
        items = tree.start, tree.stop, tree.step
    elif kind is Instance:
        items = tree.attributes.values()
    else:
        return found.append(tree)
    for item in items:
        _collect(item, found)
