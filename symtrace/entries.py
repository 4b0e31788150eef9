"""What `jit` keeps of each graph: why it was traced, its replays, and how often they served."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from symtrace import libraries
from symtrace.backends.failures import compile_code_check
from symtrace.backends.runtime import Miss
from symtrace.display.explanation import Event, Mismatch
from symtrace.graph import Graph
from symtrace.symbolic.expressions import symbols_of
from symtrace.symbolic.guards import GuardFailure


@dataclass
class Entry:
    number: int
    graph: Graph
    hints: dict[str, Any]  # the values of its symbols when it was traced
    origin: Event
    replays: dict[libraries.Place, "CountedReplay"] = field(default_factory=dict)
    is_on_trial: bool = False  # the call that it was traced on may fail a guard inside one of its loops
    first_hits: int = 0  # calls that it served straight after a trace

    @property
    def hits(self) -> int:
        return self.first_hits + sum(replay.hits for replay in list(self.replays.values()))

    @functools.cached_property
    def _code_check(self) -> Callable[[], Any]:
        return compile_code_check(self.graph._program).function

    def is_outdated(self) -> bool:
        return self._code_check() is not None

    def is_same_as(self, graph: Graph) -> bool:
        guards, others = (list(map(str, one.guards)) for one in (self.graph, graph))
        return guards == others and self.graph._replay("numpy").source == graph._replay("numpy").source

    def mismatch(self, failures: list[GuardFailure], values: tuple[Any, ...]) -> Mismatch | None:
        """Why it does not serve `values`, which have these `failures` among its entry guards."""
        inside = not failures
        failures = failures or self.graph._failures_inside(values)
        if not failures:
            return None  # only its kernels' rounding took a branch on data the other way
        expr = failures[0].guard.expr
        names = sorted(symbol.name for symbol in symbols_of(expr)) if expr is not None else []
        return Mismatch(
            self.number,
            failures[0],
            {n: self.hints[n] for n in names if self.hints.get(n) is not None},
            inside,
        )


@dataclass(eq=False, slots=True)
class CountedReplay:
    """An entry's graph, compiled for one place."""

    function: Callable[..., Any]
    hits: int = 0  # counted without a lock

    def __call__(self, *values: Any) -> Any:
        result = self.function(*values)
        if type(result) is not Miss:
            self.hits += 1
        return result
