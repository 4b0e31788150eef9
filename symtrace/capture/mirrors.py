"""Traced code gets a copy of each container from outside. Changes to the copy become stores."""

import operator
from collections import deque
from dataclasses import dataclass
from typing import Any

from symtrace import recorder
from symtrace.primitives.effects import APPEND, SET_CONTENTS, SET_ITEM
from symtrace.primitives.table import apply
from symtrace.symbolic.scalars import plain


def contents_of(container: Any) -> tuple[list[Any], list[Any]]:
    """Keys, if it has any, and items; read without running a subclass's methods."""
    base: Any = next(
        cls
        for cls in type(container).__mro__
        if cls.__module__ in ("builtins", "collections") and "__iter__" in vars(cls)
    )
    if isinstance(container, dict):
        keys = list(base.__iter__(container))
        return keys, [dict.__getitem__(container, key) for key in keys]
    return [], list(base.__iter__(container))


@dataclass
class Mirror:
    operand: Any  # how nodes name the real container; None if it must not change
    held: Any
    keys: list[Any]
    items: list[Any]

    def synchronize(self) -> bool:
        """Record whatever has changed since last time. Says whether anything had."""
        keys, items = contents_of(self.held)
        old_keys, old_items = self.keys, self.items
        same_places = len(items) >= len(old_items) and all(map(operator.is_, keys, old_keys))
        changed = [n for n, (new, old) in enumerate(zip(items, old_items, strict=False)) if new is not old]
        if same_places and not changed and len(items) == len(old_items):
            return False
        if self.operand is None:
            recorder.refuse("an object's __dict__ is changed directly", "Assign to its attributes instead.")
        self.keys, self.items = keys, items
        tracer = recorder.active()
        if isinstance(self.held, (set, deque)) or not same_places:
            contents = dict(zip(keys, items, strict=True)) if isinstance(self.held, dict) else items
            apply(SET_CONTENTS, self.operand, tracer.export(contents, keep=True))
            return True
        for place in (*changed, *range(len(old_items), len(items))):
            item = tracer.export(items[place], keep=True)
            if keys:
                apply(SET_ITEM, self.operand, tracer.export(plain(keys[place])), item)
            elif place < len(old_items):
                apply(SET_ITEM, self.operand, place, item)
            else:
                apply(APPEND, self.operand, item)
        return True
