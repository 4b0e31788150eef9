"""What a trace took and gave, described without keeping any of the example's data."""

import dataclasses
from types import BuiltinMethodType, MethodType, MethodWrapperType, ModuleType
from typing import Any

import numpy as np

from symtrace.capture.proxies.sequences import LazyList
from symtrace.capture.state.loading import State
from symtrace.core.operands import ArrayProxy
from symtrace.ir.paths import Path
from symtrace.ir.program import OBJECT, Value
from symtrace.ir.spec import Spec
from symtrace.ir.trees import Instance, build_instance, map_leaves
from symtrace.symbolic.scalars import Sym

_METHODS = (MethodType, BuiltinMethodType, MethodWrapperType)


def described(tree: Any) -> Any:
    """The same structure with a Spec for each array and an expression for each symbolic number."""

    def describe(leaf: Any) -> Any:
        if not isinstance(leaf, (Value, np.generic)):
            return leaf
        if leaf.dtype == OBJECT:
            return object
        return Spec.of(leaf.shape, leaf.dtype, getattr(leaf, "scalar", True))

    return _with_instances(map_leaves(describe, tree))


def _with_instances(tree: Any) -> Any:
    if isinstance(tree, Instance):
        return build_instance(tree.cls, _with_instances(tree.attributes))
    if isinstance(tree, dict):
        return {key: _with_instances(item) for key, item in tree.items()}
    if isinstance(tree, (tuple, list)):
        items = [_with_instances(item) for item in tree]
        return tuple.__new__(type(tree), items) if isinstance(tree, tuple) else items
    return tree


def argument_tree(state: State, path: Path) -> Any:
    """An argument as the function first sees it, in the form of a node's operand."""
    seen: set[int] = set()

    def convert(held: Any) -> Any:
        if isinstance(held, (ArrayProxy, Sym)):
            return held._value if isinstance(held, ArrayProxy) else held.expr
        outside = state.outside.get(id(held))
        if isinstance(held, _METHODS) and not isinstance(held.__self__, ModuleType | None):
            return type(held)  # it holds its receiver
        if outside is None:
            return map_leaves(convert, held) if isinstance(held, tuple) else held
        if id(held) not in seen:
            seen.add(id(held))
            if isinstance(held, LazyList) and held.items is not None:
                return [convert(item) for item in held.items]
            if isinstance(held, dict):
                return {key: convert(item) for key, item in dict.items(held)}
            if dataclasses.is_dataclass(outside.original):
                paths = {field.name: outside.path.attribute(field.name) for field in dataclasses.fields(held)}
                return Instance(
                    type(held), {n: convert(state.loaded[p]) for n, p in paths.items() if p in state.loaded}
                )
        return type(outside.original)

    return convert(state.loaded[path])
