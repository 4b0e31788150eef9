"""Locks that a forked child finds free."""

import functools
import os
import sys
import threading
import weakref
from typing import Any

from symtrace.cpython import CACHED_PROPERTY_LOCKS

_locks: set[weakref.ref[Any]] = set()


def new_lock() -> threading.RLock:
    """What it guards must be sound at every step: the lock only keeps work from being done twice."""
    lock = threading.RLock()
    _locks.add(weakref.ref(lock, _locks.discard))
    return lock


def _locks_of_cached_properties() -> list[Any]:
    """Python 3.11 holds a lock, one for all instances, while it computes such a property."""
    modules = [module for name, module in sys.modules.items() if name.startswith("symtrace.") and module]
    classes = {item for module in modules for item in vars(module).values() if type(item) is type}
    members = (member for cls in classes for member in vars(cls).values())
    return [vars(member)["lock"] for member in members if type(member) is functools.cached_property]


def _free_locks_of_lost_threads() -> None:
    locks = [lock for reference in _locks.copy() if (lock := reference()) is not None]
    for lock in locks + (_locks_of_cached_properties() if CACHED_PROPERTY_LOCKS else []):
        if lock.acquire(blocking=False):  # free, or held by the thread that forked
            lock.release()
        else:
            lock._at_fork_reinit()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_locks_of_lost_threads)
