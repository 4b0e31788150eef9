"""Times one call by Python's trace hook: each site of generated code, and each line that Python runs."""

import linecache
import os
import statistics
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from time import perf_counter_ns
from types import CodeType, FrameType
from typing import Any, cast

from symtrace import recorder
from symtrace.backends.python.source_map import SourceMap, is_generated, source_map_of
from symtrace.backends.sites import OVERHEAD, Runner, Site
from symtrace.cells import filename_of
from symtrace.recorder import OWN_FOLDER, Line
from symtrace.runtime.stopwatch import NOBODY, ONE_OFF, UNCHARGED, Stopwatch, running

# What they do on the way to a replay is overhead. The rest of symtrace works for whoever calls it.
_DISPATCHERS = tuple(OWN_FOLDER + name for name in ("graph.py", "jitted.py", "jitting" + os.sep))
_SAMPLES = 300

Hook = Callable[[FrameType, str, Any], Any]


@dataclass
class Measurement:
    result: Any = None
    seconds: dict[Site | Line, float] = field(default_factory=dict)
    visits: Counter[Line] = field(default_factory=Counter)
    one_off: float = 0  # the seconds spent tracing and compiling
    replays: dict[SourceMap, None] = field(default_factory=dict)
    callees: dict[int, Any] = field(default_factory=dict)  # the jitted functions and graphs that ran, by id
    callers: dict[Line, Site] = field(default_factory=dict)  # for the lines of a custom op


def measure(call: Callable[[], Any], home: str) -> Measurement:
    """Makes the call. Lines are timed in the user's files, and in the package that the file `home` is in."""
    if recorder.current.get() is not None:
        recorder.refuse("a call is profiled during a trace", "Profile the outermost function.")
    profiler = _Profiler(home, *_lags())
    token = running.set(profiler.stopwatch)
    try:
        profiler.run(call)
    finally:
        running.reset(token)
    found, spent = profiler.found, profiler.stopwatch.nanoseconds
    found.one_off = spent.pop(ONE_OFF, 0) / 1e9
    found.seconds = {key: max(time, 0) / 1e9 for key, time in spent.items() if key is not NOBODY}
    return found


class _Profiler:
    """Its hooks run between the steps that it times, so they do as little as they can."""

    def __init__(self, home: str, lag: int = 0, call_lag: int = 0) -> None:
        self.stopwatch, self.found = Stopwatch(NOBODY, lag), Measurement()
        self._home, self._call_lag = home, call_lag
        self._hooks: dict[int, Hook | None] = {}  # by the id of the code
        self._codes: list[CodeType] = []  # which keep their ids
        self._outer: list[Any] = []  # the account of the caller, for each frame that has a hook
        self._in_dispatcher, self._in_detour = self._until_return, self._until_return

    def run(self, call: Callable[[], Any]) -> None:
        hook = sys.gettrace()
        try:
            sys.settrace(self._on_call)
            self.found.result = call()
        finally:
            sys.settrace(hook)

    def _on_call(self, frame: FrameType, event: str, _: Any) -> Hook | None:
        now, stopwatch, key = perf_counter_ns(), self.stopwatch, id(frame.f_code)
        if key not in self._hooks:
            self._codes.append(frame.f_code)
            self._hooks[key] = self._hook_for(frame)
        hook, account = self._hooks[key], stopwatch.account
        if hook is self._in_dispatcher:
            frame.f_trace_lines = False
            if frame.f_code.co_name == "__call__":
                self.found.callees.setdefault(id(callee := frame.f_locals["self"]), callee)
            hook, account = None if account is OVERHEAD else hook, OVERHEAD
        elif hook is self._in_detour:
            frame.f_trace_lines, account = False, NOBODY
        if hook is not None:
            self._outer.append(stopwatch.account)
        stopwatch.switch(now - self._call_lag, account)
        return hook

    def _hook_for(self, frame: FrameType) -> Hook | None:
        """None for code that works for whoever has called it."""
        if (source_map := source_map_of(frame.f_globals)) is not None:
            return self._for_generated_code(source_map, frame.f_code)
        filename = filename_of(frame.f_code)
        if frame.f_code in UNCHARGED:
            return self._in_detour
        if filename.startswith(_DISPATCHERS):
            return self._in_dispatcher
        is_users = recorder.is_users_own(filename, self._home) and bool(linecache.getlines(filename))
        is_timed = (is_users or filename == self._home) and not is_generated(frame.f_globals)
        return self._for_python(filename) if is_timed else None

    def _until_return(self, frame: FrameType, event: str, _: Any) -> None:
        now, stopwatch = perf_counter_ns(), self.stopwatch
        stopwatch.switch(now, self._outer.pop() if event == "return" else stopwatch.account)

    def _for_generated_code(self, source_map: SourceMap, code: CodeType) -> Hook:
        self.found.replays[source_map] = None
        for prepare in source_map.before_timing:
            prepare()
        switch, outer = self.stopwatch.switch, self._outer
        sites, synchronize = source_map.sites_in(code), source_map.synchronize

        def hook(frame: FrameType, event: str, _: Any) -> None:
            if synchronize:
                synchronize()
            switch(perf_counter_ns(), outer.pop() if event == "return" else sites[frame.f_lasti])

        return hook

    def _for_python(self, filename: str) -> Hook:
        stopwatch, found, outer = self.stopwatch, self.found, self._outer
        lines: dict[int, Line] = {}

        def hook(frame: FrameType, event: str, _: Any) -> None:
            now, number = perf_counter_ns(), frame.f_lineno
            if event != "line":
                return stopwatch.switch(now, outer.pop() if event == "return" else stopwatch.account)
            if (line := lines.get(number)) is None:
                line = lines[number] = Line(filename, number)
                ops = (
                    site for site in reversed(outer) if type(site) is Site and site.runner is Runner.PYTHON
                )
                if (op := next(ops, None)) is not None:
                    found.callers[line] = op
            found.visits[line] += 1
            return stopwatch.switch(now, line)

        return hook


@cache
def _lags() -> tuple[int, int]:
    """The nanoseconds that Python takes to report a line, and how many more to report a call."""

    def lines() -> None:
        for _ in range(_SAMPLES):
            pass

    def calls() -> None:
        for _ in range(_SAMPLES):
            cast(int, None)  # It does nothing, and has no lines of the user's.

    def nanoseconds(function: Callable[[], None]) -> float:
        profiler = _Profiler(__file__)
        profiler.run(function)
        return sum(profiler.stopwatch.nanoseconds[line] for line in profiler.found.visits) / _SAMPLES

    idle, calling = (statistics.median(map(nanoseconds, [function] * 5)) for function in (lines, calls))
    return int(idle / 2), max(int(calling - 1.5 * idle), 0)
