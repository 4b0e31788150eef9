"""Whether a program could tell when an object is released."""

import gc
import inspect
import itertools
import logging
import types
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from symtrace.capture.kinds import is_constant
from symtrace.capture.recording.forward import refuse_at
from symtrace.capture.recording.plan import Goal
from symtrace.capture.state.lookups import plain_lookup
from symtrace.capture.trace import IsolatedCapture
from symtrace.core import effects
from symtrace.errors import TraceError
from symtrace.ir.paths import Path
from symtrace.ir.program import Node, Value, walk
from symtrace.ir.trees import leaves

_MOST_OBJECTS = 64  # Each visit of a part pays for the search.
_LASTING = (type, types.ModuleType, types.BuiltinFunctionType, logging.Logger)
_UNTRACKED = (np.ndarray, tuple, dict)  # The collector may ignore these, though they are or hold arrays.
_RELEASES = "a store may release an object that has a `__del__`, or a weak reference with a callback"


def has_finalizer(value: object, in_a_graph: bool = False) -> bool:
    """Whether it, or one of the nearest objects that it holds, has a `__del__` or a weak reference.

    No graph follows a weak reference or reads a file, so `in_a_graph` only a callback or other code counts.
    """
    found = [value]
    for item in found:
        kind = type(item)
        if kind in _UNTRACKED or (gc.is_tracked(item) and not issubclass(kind, _LASTING)):
            if hasattr(kind, "__del__") and not (in_a_graph and kind.__module__ == "_io"):
                return True
            found_by = () if kind is types.FunctionType else weakref.getweakrefs(item)  # Caches watch those.
            if found_by and (not in_a_graph or any(map(_calls, found_by))):
                return True
            if room := _MOST_OBJECTS - len(found):
                found += itertools.islice(_held_by(item), room)
    return False


def _calls(reference: Any) -> bool:
    """A proxy does not say whether it has a callback."""
    return not issubclass(type(reference), weakref.ref) or reference.__callback__ is not None


class ForwardCapture(IsolatedCapture):
    """The rest of a graph would not see what a finalizer changes, so it leaves such a store to Python."""

    def _export_result(self, returned: Any) -> Any:
        for node in walk(self.nodes) if self.plan.goal is Goal.GOES_FORWARD else ():
            if node.op in effects.STORES and _may_finalize(node, self.evaluator.examples):
                refuse_at(node, _RELEASES, "Release that object outside the function.")
        return super()._export_result(returned)


def _may_finalize(store: Node, examples: Mapping[Any, Any]) -> bool:
    if type(store.args[0]) is not Path or store.args[0] not in examples:
        return False
    kept = {id(examples.get(one)) for one in store.operands() if type(one) in (Path, Value)}
    replaced = _replaced_by(store, examples[store.args[0]], store.args[1])
    return any(id(old) not in kept and has_finalizer(old, in_a_graph=True) for old in replaced)


def _replaced_by(store: Node, owner: Any, key: Any) -> Sequence[object]:
    if store.op is effects.SET_ATTRIBUTE:
        if type(owner) is types.CellType:
            return gc.get_referents(owner)
        found = inspect.getattr_static(owner, key, None)
        is_slot = type(found) is types.MemberDescriptorType and not isinstance(owner, type)
        return [plain_lookup(owner, key) if is_slot else found]
    if store.op is effects.SET_CONTENTS:
        return effects.contents_of(owner)[1]
    if store.op is effects.APPEND or not all(map(is_constant, leaves(key))):
        return ()
    if isinstance(owner, dict):
        return [dict.get(owner, key)]
    return (owner if type(owner) is list else effects.contents_of(owner)[1])[key : key + 1 or None]


def refusal_for(name: str) -> TraceError:
    return TraceError(
        f"`{name}` holds an object whose release a `__del__` or a weak reference would notice.\n"
        "Give that object a variable of its own, outside any loop or branch."
    )


def _held_by(item: Any) -> Iterable[object]:
    """With no copy of a long container."""
    if issubclass(type(item), np.ndarray):  # The collector sees neither its base nor its elements.
        elements = np.asarray(item).flat if item.dtype == object else ()
        return itertools.chain([item.base], gc.get_referents(item), elements)
    if type(item) is dict:
        return itertools.chain(item.values(), filter(gc.is_tracked, itertools.islice(item, _MOST_OBJECTS)))
    if type(item) is types.FunctionType:  # Its module keeps its globals alive.
        return filter(None, (item.__closure__, item.__defaults__, item.__kwdefaults__))
    return item if type(item) in (list, tuple, set) else gc.get_referents(item)
