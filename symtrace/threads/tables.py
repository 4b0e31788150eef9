"""Weak tables that run no Python code when an object dies.

Those of `weakref` do, and Python drops a Ctrl-C that arrives there.
"""

import functools
import weakref
from typing import Any, Generic, TypeVar

from symtrace.threads.locks import new_lock

T = TypeVar("T")


class _Reference(weakref.ref[Any]):
    __slots__ = ("key",)
    key: object


class Interned(Generic[T]):
    """One object for each key, for as long as something else holds it."""

    def __init__(self) -> None:
        self._references: dict[object, _Reference] = {}
        self._dead: list[_Reference] = []
        self._note_death = self._dead.append
        self._lock = new_lock()

    def get(self, key: object) -> T | None:
        reference = self._references.get(key)
        return None if reference is None else reference()

    def setdefault(self, key: object, new: T) -> T:
        references = self._references
        with self._lock:
            while self._dead:  # dropping a key may end the objects in it too
                dead = self._dead.pop()
                if references.get(dead.key) is dead:
                    del references[dead.key]
            if (found := self.get(key)) is not None:
                return found
            reference = _Reference(new, self._note_death)
            reference.key = key
            references[key] = reference
        return new


class Notes(Generic[T]):
    """A note on each of some objects, by identity, until the object dies. It must not hold its object."""

    def __init__(self) -> None:
        self._notes: dict[int, tuple[weakref.ref[Any], T]] = {}

    def __contains__(self, subject: object) -> bool:
        return id(subject) in self._notes

    def __getitem__(self, subject: object) -> T:
        return self._notes[id(subject)][1]

    def setdefault(self, subject: object, note: T) -> T:
        """The first note stays."""
        forget = functools.partial(self._notes.pop, id(subject))
        return self._notes.setdefault(id(subject), (weakref.ref(subject, forget), note))[1]
