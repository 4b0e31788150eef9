"""Traced code gets a copy of each container from outside. Changes to the copy become stores."""

import numbers
import operator
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from symtrace import recorder
from symtrace.capture.recording.plan import Goal
from symtrace.core.effects import APPEND, SET_CONTENTS, SET_ITEM, contents_of
from symtrace.core.table import apply
from symtrace.ir.trees import leaves
from symtrace.symbolic.scalars import plain


@dataclass
class Mirror:
    operand: Any  # how nodes name the real container; None if it must not change
    held: Any
    keys: list[Any]
    items: list[Any]
    refusal: tuple[str, str] | None = None  # why it must not change, and what to do instead
    has_changed: bool = False
    keys_ever: set[str] = field(default_factory=set)  # the strings among its keys, at any time

    def __post_init__(self) -> None:
        self.keys_ever.update(key for key in self.keys if type(key) is str)
        self._iterator = deque.__iter__(self.held) if isinstance(self.held, deque) else None

    def _has_moved(self) -> bool:
        """Whether a deque's iterators have ended, as they do at any change but a store to an item."""
        try:
            next(self._iterator or iter(()), None)
        except RuntimeError:
            self._iterator = deque.__iter__(self.held)
            return True
        return False

    def synchronize(self) -> bool:
        """Record whatever has changed since last time. Says whether anything had."""
        keys, items = contents_of(self.held)
        old_keys, old_items = self.keys, self.items
        same_places = len(items) >= len(old_items) and all(map(operator.is_, keys, old_keys))
        changed = [n for n, (new, old) in enumerate(zip(items, old_items, strict=False)) if new is not old]
        if same_places and not changed and len(items) == len(old_items):
            return False
        if self.refusal is not None:
            recorder.refuse(*self.refusal)
        refuse_if_reordered(self.held)
        self.keys, self.items, self.has_changed = keys, items, True
        self.keys_ever.update(key for key in keys if type(key) is str)
        tracer = recorder.active()
        if isinstance(self.held, set) or self._has_moved() or not same_places:
            apply(SET_CONTENTS, self.operand, _kept(list(map(plain, keys))), _kept(items))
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


def _kept(items: list[Any]) -> list[Any]:
    return list(recorder.active().export(tuple(items), keep=True))


def refuse_if_reordered(container: Any) -> None:
    """A set's order comes of all that was ever added and removed, so one that is filled anew has another.

    That counts for numbers alone: the hashes of other things change from run to run.
    """
    is_set = isinstance(container, (set, frozenset))
    if is_set and any(isinstance(leaf, numbers.Number) for leaf in leaves([*container])):
        tracer: Any = recorder.active()
        if tracer.plan.goal is Goal.GOES_FORWARD:
            recorder.refuse("a graph cannot keep the order of this set of numbers", "Use a dict or a list.")
