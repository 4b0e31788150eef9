"""Shares a loop whose iterations are independent among threads, when it runs for long enough."""

from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

from symtrace.backends.native.llvm.pool import thread_count
from symtrace.backends.native.loops.lanes import width
from symtrace.backends.native.loops.running import can_store
from symtrace.loops.ir.statements import WholeLoop
from symtrace.runtime.sharing import share

_SECONDS = 4e-4  # for each thread, to repay starting it
_PIECES_PER_THREAD = 8


class SharedLoop:
    """Takes the compiled loop, then its inputs but the last. The clock has no bearing on any result."""

    def __init__(self, loop: WholeLoop) -> None:
        self._first, self._last = map(loop.inputs.index, loop.control.node.args[:2])
        self._stored = list(map(loop.inputs.index, loop.stored))
        self._pace: float | None = None  # the seconds that an iteration took last time

    def __call__(self, run: Callable[..., Any], *inputs: Any) -> None:
        def work(first: int, last: int, is_shared: bool = False) -> None:
            own = [*inputs, is_shared]
            own[self._first], own[self._last] = first, last
            began = perf_counter()
            run(*own)
            paces.append((perf_counter() - began) / max(last - first, 1))

        start, paces = inputs[self._first], list[float]()
        stop = max(inputs[self._last], start)
        if self._pace is None and stop - start > 1:
            work(start, start + 1)  # This one compiles the loop.
            work(start + 1, start := start + 2)
            self._pace = paces.pop()
            paces.clear()
        threads = int(min(thread_count(), (self._pace or 0) * min(stop - start, 2**62) / _SECONDS))
        if threads > 1 and all(can_store(inputs[place]) for place in self._stored):
            size = -(-(stop - start) // (threads * _PIECES_PER_THREAD))
            size += -size % width() if 2 * size >= width() else 0  # Whole vectors, in case it has lanes.
            share(partial(work, is_shared=True), start, stop, size, threads)
        else:
            work(start, stop)
        self._pace = sum(paces) / len(paces)
