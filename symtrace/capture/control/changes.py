"""Tells whether Python objects have changed. A body is traced once, so a change would happen only once."""

import collections
import types
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from symtrace.capture.bytecode.blocks import UNBOUND
from symtrace.capture.bytecode.opcodes import NO_RECEIVER
from symtrace.capture.proxies.proxies import PROXIES, apparent_type
from symtrace.capture.proxies.sequences import LazyList
from symtrace.capture.state.contents import differ, parts_of
from symtrace.capture.state.forms import Choice, Dead
from symtrace.capture.state.loading import State
from symtrace.capture.state.outside import ABSENT
from symtrace.ir.paths import Path
from symtrace.ir.program import Value

_NEVER_CHANGE = (
    *(Path, Value),
    *PROXIES,
    int,
    float,
    complex,
    str,
    np.generic,
    type,
    Dead,
    type(UNBOUND),
    types.ModuleType,
)


class Snapshot:
    """The contents of all that `roots` lead to, apart from the cells in `ignored`."""

    def __init__(self, state: State, roots: Iterable[Any], ignored: Collection[Any]) -> None:
        self._state = state
        self._contents: list[tuple[Any, list[Any]]] = []
        self.hidden: str | None = None  # the type of an object whose changes could not be seen
        self._exported = len(state.exported)
        seen, pending = {id(NO_RECEIVER), id(None), id(ABSENT), *map(id, ignored)}, list(roots)
        while pending:
            value = pending.pop()
            if id(value) in seen:
                continue
            if isinstance(value, LazyList) or not isinstance(value, _NEVER_CHANGE):
                seen.add(id(value))
                if (parts := self._parts(value)) is None:
                    self.hidden = type(value).__name__
                else:
                    pending += parts
                    self._contents.append((value, parts))
            elif id(value) in state.made:
                self.hidden = type(value).__name__

    def _parts(self, value: Any) -> list[Any] | None:
        return (
            [option for _, option in value.options] if type(value) is Choice else parts_of(self._state, value)
        )

    def changed(self) -> str | None:
        """What has changed, in words."""
        for value, before in self._contents:
            if differ(before, self._parts(value)):
                is_cell = type(value) is types.CellType
                return "a variable of another function" if is_cell else f"a {apparent_type(value).__name__}"
        return "an object" if len(self._state.exported) != self._exported else None

    def restore(self) -> None:
        """Undoes the usual changes. That need only be good enough for a pass that is thrown away."""
        for value, before in self._contents:
            if not differ(before, self._parts(value)):
                continue
            if type(value) in (list, collections.deque):
                value.clear()
                value.extend(before)
            elif type(value) is dict:
                value.clear()
                value.update(zip(before, before[len(before) // 2 :], strict=False))
            elif type(value) is types.CellType and before[0] is not ABSENT:
                value.cell_contents = before[0]
            elif id(value) in self._state.made:
                attributes = getattr(value, "__dict__", {})
                attributes.update(zip(list(attributes), before, strict=False))
