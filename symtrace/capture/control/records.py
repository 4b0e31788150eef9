"""Passes a list, dict or instance through a region as its fields, which are then put in a new one.

Nothing can tell, if only the one variable leads to it. Its fields travel as a tuple that starts with `_MARK`.
"""

import functools
import gc
import operator
from collections.abc import Collection, Mapping
from typing import Any

from symtrace.capture import kinds
from symtrace.capture.control.changes import Heap, Snapshot, entries_of
from symtrace.capture.proxies.array import SymArray
from symtrace.capture.state.forms import Choice, Frame
from symtrace.capture.state.loading import State
from symtrace.capture.state.lookups import plain_lookup
from symtrace.capture.state.outside import ABSENT
from symtrace.ir.paths import Path
from symtrace.ir.trees import build_instance, is_named_tuple

_MARK = "the fields of an object"
_MAX_FIELDS = 64


class _NotARecord(Exception):
    pass


class _Census(Snapshot):
    """It looks inside iterators and generators too, which may hold an object that a variable holds."""

    def _parts(self, value: Any) -> list[Any] | None:
        parts = super()._parts(value)
        return gc.get_referents(value) if parts is None and not kinds.is_own(type(value)) else parts


class Records:
    """For the variables and places at one end of a region."""

    def __init__(self, state: State, heap: Heap, frame: Frame) -> None:
        self._state, self._heap, self._frame = state, heap, frame

    @functools.cached_property
    def _references(self) -> Mapping[int, int]:
        state, frame = self._state, self._frame
        roots = [*frame.values(), *self._heap.surroundings, state.births.calls[-1][1]]
        roots += [value for place, value in state.stored.items() if place not in frame]
        roots += [mirror.held for mirror in state.mirrors.values() if type(mirror.operand) is Path]
        return _Census(state, roots).references

    def flattened(self, value: Any, older: Collection[int] = ()) -> Any:
        """With fields in the place of each object, if that can be. The `older` ones pass as they are."""
        if type(value) is Choice:
            return Choice([(holds, self.flattened(option, older)) for holds, option in value.options])
        try:
            return value if id(value) in older else self._flattened(value)
        except _NotARecord:
            return value

    def _flattened(self, value: Any) -> Any:
        state = self._state
        if type(value) is tuple or is_named_tuple(value):
            parts = [self._flattened(part) for part in tuple.__iter__(value)]
            return value if all(map(operator.is_, parts, value)) else tuple.__new__(type(value), parts)
        if (birth := state.births.get(id(value))) is None or not state.tracer.may_change_objects:
            return value
        entries = entries_of(state, value)
        if (
            entries is None
            or len(entries) > _MAX_FIELDS
            or birth.number < self._heap.oldest
            or self._references[id(value)] != 1
            or id(value) in self._heap.changed
            or id(value) in state.item_types
            or state.doubles.is_copy(value)
            or (isinstance(value, dict) and (type(value) is not dict or {*map(type, value)} - {str}))
            or ((own := plain_lookup(value, "__dict__")) is not ABSENT and id(own) in self._references)
        ):
            raise _NotARecord
        state.unique[id(type(value))] = type(value)
        fields = [self._flattened(field) for field in entries.values()]
        if any(type(field) is Choice for field in fields):
            raise _NotARecord
        mirror = state.mirrors.get(id(value))
        operand = (
            self._heap.handles.get(id(value)) or state.exported.get(id(value)) or (mirror and mirror.operand)
        )
        handle = operand and SymArray(operand, (), state.tracer)
        return _MARK, type(value), () if type(value) is list else tuple(entries), handle, *fields


def rebuilt(state: State, value: Any) -> Any:
    """The reverse of `Records.flattened`."""
    if type(value) is Choice:
        return Choice([(holds, rebuilt(state, option)) for holds, option in value.options])
    if type(value) is not tuple and not is_named_tuple(value):
        return value
    parts = [rebuilt(state, part) for part in tuple.__iter__(value)]
    if not parts or parts[0] is not _MARK:
        return value if all(map(operator.is_, parts, value)) else tuple.__new__(type(value), parts)
    _, cls, names, handle, *fields = parts
    made: Any = fields if cls is list else dict(zip(names, fields, strict=True))
    if cls not in (list, dict):
        made = state.made_instance(build_instance(cls, made))
    state.births.note(made)
    if handle is not None and cls in (list, dict):
        state.mirror(made, handle._value)
    elif handle is not None:
        state.exported[id(made)] = handle._value
        state.freeze_dict_of(made)
    return made
