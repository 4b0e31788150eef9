"""Runs work that must not be cut off halfway: imports, and calls of LLVM.

It runs one piece at a time, on a thread of its own, which Ctrl-C does not reach. The caller is interrupted at
once, and the work ends without it. A fork and the interpreter's exit wait for it.
"""

import atexit
import functools
import importlib
import logging  # noqa: F401  # A fork must take its lock after ours, since importing a module may need it.
import os
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

from symtrace.threads.tasks import Task

T = TypeVar("T")

_lock: Any = threading.RLock()


def sheltered(function: Callable[..., T], /, *args: Any) -> T:
    """`function(*args)`. It must run none of the user's code, and wait for nothing that its caller holds."""

    def alone() -> T:
        with _lock:
            return function(*args)

    if _lock._is_owned():
        return function(*args)
    task = Task(alone)
    task.start()
    return task.result()


@functools.cache
def imported(name: str) -> ModuleType:
    """For a module that is first needed in a call. One that is half imported cannot be imported again."""
    return sheltered(importlib.import_module, name)


class _LastAtExit:
    """Takes the lock for good, since a thread inside LLVM crashes as the process unloads that library.

    Exit handlers may still need other threads to compile. `atexit` drops its handlers after all have run.
    """

    is_exiting = False

    def __call__(self) -> None:
        self.is_exiting = True

    def __del__(self) -> None:
        if self.is_exiting:
            _lock.acquire()


atexit.register(_LastAtExit())
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
