"""The accounts of a call that is being profiled. At each moment, time is charged to one of them.

Nothing here runs in an ordinary call, except one look on the way to tracing or compiling.
"""

import functools
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from time import perf_counter_ns
from types import CodeType
from typing import Any, ParamSpec, TypeVar

ONE_OFF, NOBODY = "tracing and compiling", "the profiler's own work"

_P = ParamSpec("_P")
_R = TypeVar("_R")


class Counters:
    """Memory in which machine code keeps the accounts of its own steps."""

    SINCE, STEP, FIRST = range(3)

    def __init__(self, slots: Any, steps: Sequence[Hashable]) -> None:
        self.slots, self.steps = slots, steps
        self.left_at = 0  # when Python last took over


class Stopwatch:
    """`lag` is what each switch adds to the time before it, which is taken off again."""

    def __init__(self, account: Hashable, lag: int = 0) -> None:
        self.nanoseconds: defaultdict[Any, int] = defaultdict(int)
        self.thread, self.account, self._lag = threading.get_ident(), account, lag
        self._since = perf_counter_ns()

    def switch(self, now: int, account: Hashable) -> None:
        """The present account is charged up to `now`. What has passed since goes to none."""
        if type(self.account) is Counters:
            self.account.left_at = now - self._lag
        else:
            self.nanoseconds[self.account] += now - self._since - self._lag
        self.account = account
        if type(account) is Counters:
            account.slots[Counters.SINCE] += perf_counter_ns() - account.left_at
        self._since = perf_counter_ns()

    def as_one_off(self, function: Callable[[], _R]) -> _R:
        """Calls it with no profiler looking into it."""
        hook, outer = sys.gettrace(), self.account
        try:
            sys.settrace(None)
            self.switch(perf_counter_ns(), ONE_OFF)
            return function()
        finally:
            self.switch(perf_counter_ns(), outer)
            sys.settrace(hook)

    def with_counters(self, counters: Counters, function: Callable[..., _R], inputs: Sequence[Any]) -> _R:
        """Calls machine code that keeps these, from its first step on."""
        slots, outer, hook = counters.slots, self.account, sys.gettrace()
        try:
            sys.settrace(None)
            slots[:], counters.left_at = [0] * len(slots), 0
            self.switch(perf_counter_ns(), counters)
            sys.settrace(hook)
            return function(*inputs)
        finally:
            sys.settrace(None)
            slots[Counters.FIRST + slots[Counters.STEP]] += perf_counter_ns() - slots[Counters.SINCE]
            for place, step in enumerate(counters.steps, Counters.FIRST):
                if slots[place]:
                    self.nanoseconds[step] += slots[place]
            self.switch(0, outer)
            sys.settrace(hook)


running: ContextVar[Stopwatch | None] = ContextVar("symtrace_stopwatch", default=None)
"""The threads that a call starts see it too, and are not timed."""


UNCHARGED: set[CodeType] = set()


def uncharged(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Marks a function that a profiled call goes through, where an ordinary one has a shorter way."""
    UNCHARGED.add(function.__code__)
    return function


def one_off(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Marks work that later calls do not repeat, so that a profile charges no line with it."""

    @functools.wraps(function)
    def marked(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        stopwatch = running.get()
        if stopwatch is None or stopwatch.thread != threading.get_ident():
            return function(*args, **kwargs)
        return stopwatch.as_one_off(lambda: function(*args, **kwargs))

    return marked
