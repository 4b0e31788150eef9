"""Emits the clock readings with which a loop that is being profiled keeps its `Counters`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from symtrace.backends.native.llvm.builder import I32, I64, VOID, Builder, Module, Value
from symtrace.cpython import HAS_RAW_CLOCK
from symtrace.loops.ir.statements import MachineStep
from symtrace.runtime.stopwatch import Counters

COUNTERS = "counters"


class Timing:
    """Each of `steps` has an account. With none, it emits nothing."""

    def __init__(self, module: Module, steps: Sequence[MachineStep]) -> None:
        self._accounts, self._current = {step: place for place, step in enumerate(steps)}, 0
        if steps:
            module.variable(COUNTERS, 8 * (Counters.FIRST + len(steps)))
            _define_switch(module.function("switch_account", VOID, [I64], internal=True))

    @contextmanager
    def of(self, builder: Builder, step: MachineStep) -> Iterator[None]:
        if step not in self._accounts:
            yield
            return
        outer, self._current = self._current, self._accounts[step]
        builder.call("switch_account", VOID, [builder.constant(I64, self._current)])
        yield
        builder.call("switch_account", VOID, [builder.constant(I64, outer)])
        self._current = outer


def _define_switch(b: Builder) -> None:
    """It reads the clock twice, to know how much of the time was spent on reading it."""
    slots = b.symbol(COUNTERS)
    since, step = slots.offset(Counters.SINCE, I64), slots.offset(Counters.STEP, I64)
    now, later = _now(b), _now(b)
    account = slots.offset(b.load(I64, step) + Counters.FIRST, I64)
    b.store(b.load(I64, account) + (now - b.load(I64, since)) - (later - now), account)
    b.store(later, since)
    b.store(b.arguments[0], step)


def _now(b: Builder) -> Value:
    """What `time.perf_counter_ns` gives. Neither function needs the GIL."""
    if not HAS_RAW_CLOCK:
        return b.call("_PyTime_GetPerfCounter", I64)
    result = b.alloca(I64, align=8)
    b.call("PyTime_PerfCounterRaw", I32, [result])
    return b.load(I64, result)
