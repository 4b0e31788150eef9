"""Follows a graph's paths during another trace, so that they show its stores and get its guards."""

import functools
import sys
import types
from collections.abc import Sequence
from typing import Any

from symtrace.capture.proxies.proxies import apparent_type
from symtrace.capture.semantics import attributes, protocols
from symtrace.capture.state import stores
from symtrace.capture.state.loading import State
from symtrace.capture.state.lookups import stored_on_class
from symtrace.capture.state.opaque import Opaque
from symtrace.capture.state.outside import ABSENT, Outside
from symtrace.formats.records import class_mark
from symtrace.ir.paths import Path
from symtrace.transforms.freezing.program import code_mark


def is_namespace(path: Any) -> bool:
    """Whether it is a module's globals, or the like, which a trace uses by name and never as a whole."""
    if type(path) is not Path or path.step != "object" or type(path.key) is not dict:
        return False
    return "__builtins__" in path.key or "__spec__" in path.key or path.key is sys.modules


class HeldAt(dict[Path, Any]):
    """What traced code would hold for each path."""

    def __init__(self, state: State, parameters: Sequence[Path], values: Sequence[Any]) -> None:
        super().__init__(zip(parameters, values, strict=True))
        self._state = state

    def __missing__(self, path: Path) -> Any:
        self[path] = self._follow(path)
        return self[path]

    def _follow(self, path: Path) -> Any:
        state = self._state
        if path.base is None:
            return state.load(path.key, state.root(path.key, path.label))
        if is_namespace(path.base) and path.step != "call":
            builtins = vars(sys.modules["builtins"]) if path.step == "global" else {}
            return stores.get_global(state, path.base.key, builtins, path.key)
        base = self[path.base]
        if type(base) is Opaque:
            return self._load(path, base.original, base.path)
        if path.step == "attribute" and (method := self._method_behind(base)) is not None:
            return self._load(path, method.original, method.path)
        if path.step == "attribute":
            return self._attribute(base, path)
        if path.step == "call":
            return self._call(base, path)
        return protocols.get_item(state, base, path.key)

    def type_of(self, held: Any) -> type:
        return apparent_type(held) if (method := self._method_behind(held)) is None else type(method.original)

    def _method_behind(self, held: Any) -> Outside | None:
        """What stands for a bound method from outside may be any kind of callable."""
        return self._state.rebuilt.get(id(held)) if callable(held) else None

    def _load(self, step: Path, original: Any, start: Path) -> Any:
        """Takes the step on the real object, which no store of a trace can have changed."""
        value, path = step.follow(original), start.then(step.step, step.key, step.label)
        if type(value) is types.CellType:
            self._state.load_cell(value, path)
            return value
        if step.key is vars or step.key == "__closure__":  # only ever a step on the way to one item
            return Opaque(value, path)
        return self._state.load(value, path)

    def _attribute(self, owner: Any, path: Path) -> Any:
        state = self._state
        if type(owner) is types.CellType:
            return stores.get_cell(state, owner, path.label)
        if path.key == "__closure__" and id(owner) in state.outside:
            return self._load(path, owner, state.outside[id(owner)].path)
        return owner.__closure__ if path.key == "__closure__" else self.own_attribute(owner, path.key)

    def own_attribute(self, owner: Any, name: str) -> Any:
        """What a `__getattr__` does is in the graph's nodes already."""
        state = self._state
        is_instance = state.is_users(type(owner)) and not isinstance(owner, (type, types.ModuleType))
        return (attributes.default_get if is_instance else attributes.get_attribute)(state, owner, name)

    def _call(self, subject: Any, path: Path) -> Any:
        state, function = self._state, path.key
        if function in (code_mark, class_mark):
            return function(subject)
        if isinstance(subject, type):
            if isinstance(function, functools.partial):  # a look-up in the class
                name, after = function.args
                if (stored := stored_on_class(state, subject, name, after)) is not ABSENT:
                    return stored
            return self._load(path, subject, state.root(subject, subject.__name__))
        outside = state.outside.get(id(subject))
        if outside is not None and function is vars:
            return attributes.attributes_of(state, subject)
        if outside is not None and function.__name__ == "<lambda>":  # a question, such as `isEnabledFor`
            return self._load(path, outside.original, outside.path)
        return state.tracer.call(function, subject)
