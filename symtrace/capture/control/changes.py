"""Tells how Python objects have changed. A body is traced once, so a change would happen only once.

Under `jit`, a region may replace attributes, entries and closure variables: `Heap` passes those as variables.
"""

import collections
import types
from collections.abc import Callable, Collection, Iterable
from typing import Any, NoReturn

import numpy as np

from symtrace.capture import kinds
from symtrace.capture.bytecode.blocks import UNBOUND, cell_contents
from symtrace.capture.bytecode.flow import NoRegion
from symtrace.capture.bytecode.opcodes import NO_RECEIVER
from symtrace.capture.proxies.proxies import PROXIES, apparent_type
from symtrace.capture.proxies.sequences import LazyList
from symtrace.capture.state.contents import differ, parts_of
from symtrace.capture.state.export import attributes_now
from symtrace.capture.state.forms import Choice, Dead, Frame, Layout, options_of
from symtrace.capture.state.loading import State
from symtrace.capture.state.lookups import plain_lookup
from symtrace.capture.state.outside import ABSENT
from symtrace.capture.state.run_time_lists import learn
from symtrace.capture.state.stored import Place, Stale
from symtrace.core import effects
from symtrace.core.effects import contents_of
from symtrace.ir.paths import Path
from symtrace.ir.program import Value
from symtrace.recorder import Line

_NEVER_CHANGE = (*PROXIES, Path, Value, int, float, complex, str, np.generic, type, types.ModuleType)
_DICTS = (dict, collections.OrderedDict, collections.defaultdict, collections.Counter)
_CONTENTS = "cell_contents"


def entries_of(state: State, value: Any) -> dict[Any, Any] | None:
    """What it holds, by name or key, if that is all there is to it."""
    kind = type(value)
    if kind is types.CellType and id(value) not in state.outside:
        return {_CONTENTS: cell_contents(value)}
    if kind is list:
        return dict(enumerate(value))
    if kind in _DICTS:
        return dict(value) if all(map(kinds.is_plain_data, value)) else None
    is_plain = kind is types.SimpleNamespace or (
        kinds.compiled_base(kind) is object and not kinds.is_own(kind)
    )
    return attributes_now(value) if id(value) in state.made and is_plain else None


def _set_entry(state: State, owner: Any, key: Any, value: Any) -> None:
    """Only in the trace: the replay has a node for each store that it must make."""
    given = () if value is UNBOUND else (value,)
    if type(owner) is types.CellType:
        owner.cell_contents = value
        if not given:
            del owner.cell_contents
    else:
        is_container = isinstance(owner, (list, dict))
        (effects.SET_ITEM if is_container else effects.SET_ATTRIBUTE).reference(owner, key, *given)
        owner = owner if is_container else plain_lookup(owner, "__dict__")
    if (mirror := state.mirrors.get(id(owner))) is not None:
        mirror.keys, mirror.items = contents_of(owner)


class Snapshot:
    """The contents of all that `roots` lead to, apart from the cells in `ignored`."""

    def __init__(self, state: State, roots: Iterable[Any], ignored: Collection[Any] = ()) -> None:
        self._state = state
        self.contents: dict[int, tuple[Any, list[Any]]] = {}
        self.entries: dict[int, dict[Any, Any]] = {}  # of those whose entries a region may replace
        self.references: collections.Counter[int] = collections.Counter()
        self.hidden: str | None = None  # the type of an object whose changes could not be seen
        self._exported = len(state.exported)
        self._seen = set(map(id, (NO_RECEIVER, None, ABSENT, UNBOUND, *ignored)))
        self.add(roots)

    def add(self, roots: Iterable[Any]) -> None:
        state, pending = self._state, list(roots)
        while pending:
            value = pending.pop()
            if type(value) is Dead or (isinstance(value, _NEVER_CHANGE) and not isinstance(value, LazyList)):
                self.hidden = type(value).__name__ if id(value) in state.made else self.hidden
                continue
            self.references[id(value)] += 1
            if id(value) in self._seen:
                continue
            self._seen.add(id(value))
            if (parts := self._parts(value)) is None:
                self.hidden = type(value).__name__
                continue
            pending += parts
            self.contents[id(value)] = value, parts
            if state.tracer.may_change_objects and (entries := entries_of(state, value)) is not None:
                self.entries[id(value)] = entries

    def _parts(self, value: Any) -> list[Any] | None:
        if type(value) is Choice:
            return [option for _, option in value.options]
        return parts_of(self._state, value)

    def _changed_objects(self) -> list[Any]:
        return [value for value, before in self.contents.values() if differ(before, self._parts(value))]

    def changed(self) -> str | None:
        """What has changed, in words."""
        if changed := self._changed_objects():
            return _describe(changed[0])
        return "an object" if len(self._state.exported) != self._exported else None

    def replaced(self, line: Line) -> dict[Place, Any]:
        """The entries that have new values. Any other change ends the attempt at a region."""
        state, found = self._state, dict[Place, Any]()
        if not state.tracer.may_change_objects and (changed := self.changed()):
            raise NoRegion(f"it changes {changed}", line)
        for value in self._changed_objects():
            before, now = self.entries.get(id(value)), entries_of(state, value)
            is_resized = apparent_type(value) is list and (now is None or len(now) != len(before or ()))
            if is_resized and learn(state, value):
                del self.contents[id(value)]
            elif is_resized or before is None or now is None or list(now)[: len(before)] != list(before):
                raise NoRegion(f"it changes {_describe(value)}", line)
            else:
                found |= {(id(value), key): v for key, v in now.items() if v is not before.get(key, UNBOUND)}
        return found

    def restore(self) -> None:
        """Undoes the usual changes. That need only be good enough for a pass that is thrown away."""
        for value in self._changed_objects():
            before = self.contents[id(value)][1]
            if type(value) in (list, collections.deque):
                value.clear()
                value.extend(before)
            elif type(value) is dict:
                value.clear()
                value.update(zip(before, before[len(before) // 2 :], strict=False))
            elif type(value) is types.CellType and before[0] is not UNBOUND:
                value.cell_contents = before[0]
            elif id(value) in self._state.made:
                attributes = getattr(value, "__dict__", {})
                attributes.update(zip(list(attributes), before, strict=False))


def _describe(value: Any) -> str:
    is_cell = type(value) is types.CellType
    return "a variable of another function" if is_cell else f"a {apparent_type(value).__name__}"


class Heap:
    """The places that one region may replace: those in `snapshot`, and those of objects from outside.

    `give_up` has the region traced another way. It is for a read of a place whose values do not merge.
    """

    def __init__(self, state: State, snapshot: Snapshot, line: Line, give_up: Callable[[], NoReturn]) -> None:
        self._state, self.snapshot, self.line, self._stale = state, snapshot, line, Stale(give_up)
        self._stored, self._named = dict(state.stored.items()), {*state.mirrors, *state.exported}
        self.handles: dict[int, Any] = {}  # the operands of the objects that the region has made and exported
        self.changed: set[int] = set()  # the ids of the older objects that it has changed
        # For `Records`: what else may hold an object, and the first birth that no caller can know of.
        self.surroundings: list[Any] = []
        self.oldest = state.births.calls[-1][0]
        if state.tracer.may_change_objects:
            snapshot.add([*self._stored.values(), *(mirror.held for mirror in state.mirrors.values())])

    def has(self, place: Place) -> bool:
        return place in self._state.stored.readers or place[1] in self.snapshot.entries.get(place[0], ())

    def is_recorded(self, place: Place) -> bool:
        """Whether a node makes each store to it."""
        return self.is_stored(place) or place[0] in self._named

    def is_read(self, place: Place) -> bool:
        """Whether a region may have read what it held before."""
        return not self.is_stored(place) or place in self._stored or place in self._state.stored.missed

    def stale_for(self, name: Any, values: list[Any], older: Collection[int] = ()) -> Stale | None:
        """For a place outside whose values cannot pass through a region, which matters only if it is read."""
        if type(name) is not tuple or not self.is_stored(name):
            return None
        if found := [value for value in values if type(value) is Stale]:
            return found[0]
        try:
            Layout(self._state, name, values, older)
        except NoRegion:
            return self._stale
        return None

    def is_stored(self, place: Place) -> bool:
        return place[0] not in self.snapshot.entries

    def before(self, place: Place) -> Any:
        """UNBOUND if it has no value, or has one from ahead of the call that a loop need not know."""
        stored = self._state.stored
        if not self.is_stored(place):
            return self.snapshot.entries[place[0]].get(place[1], UNBOUND)
        if place not in self._stored and (place in stored.missed or not self._state.tracer.plan.nesting):
            return stored.first_value(place)
        return self._stored.get(place, UNBOUND)

    def take(self) -> dict[Place, Any]:
        """What has been replaced. All is then as it was before the region."""
        state = self._state
        changes = self.snapshot.replaced(self.line)
        self.changed.update(key for key, _ in changes)
        for key, name in changes:
            _set_entry(state, self.snapshot.contents[key][0], name, self.before((key, name)))
        self._stored |= {p: value for p, value in state.stored.items() if p not in state.stored.readers}
        changes |= {
            p: value for p, value in state.stored.items() if value is not self._stored.get(p, UNBOUND)
        }
        state.stored.clear()
        state.stored.update(self._stored)
        for key in [key for key in (*state.mirrors, *state.exported) if key not in self._named]:
            operand = state.exported.get(key) or state.mirrors[key].operand
            if type(operand) is Value:  # It has no name outside the region.
                self.handles[key] = operand
                state.exported.pop(key, None) or state.mirrors.pop(key)
        return changes

    def put(self, frame: Frame) -> Frame:
        """Gives each place among the variables its value. Returns the other variables."""
        state = self._state
        for place, value in frame.items():
            if type(place) is not tuple:
                continue
            value = UNBOUND if type(value) is Dead else value
            if self.is_stored(place):
                state.stored[place] = value
                state.stored.merged.add(place)
                continue
            owner, options = self.snapshot.contents[place[0]][0], [one for _, one in options_of(value)]
            is_read_unseen = isinstance(owner, (list, dict)) or id(owner) in state.opened
            is_unsure = is_read_unseen or any(option is UNBOUND for option in options)
            if len(options) > 1 and is_unsure and type(owner) is not types.CellType:
                raise NoRegion(f"what {_describe(owner)} holds keeps changing its type", self.line)
            if value is not UNBOUND or place[1] in (entries_of(state, owner) or ()):
                _set_entry(state, owner, place[1], value)
        return {name: value for name, value in frame.items() if type(name) is not tuple}

    def require_one_order(self, first: Collection[Place], second: Collection[Place]) -> None:
        """New keys must come in the same order on both ways."""
        new = [
            [p for p in places if not self.is_stored(p) and self.before(p) is UNBOUND and p[1] != _CONTENTS]
            for places in (first, second)
        ]
        if new[0] != new[1]:
            raise NoRegion("it adds different entries on different ways", self.line)
