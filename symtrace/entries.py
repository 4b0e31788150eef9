"""What `jit` keeps: its graphs, why each was traced, their replays, and the calls known to fall back."""

import functools
import logging
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from symtrace import libraries
from symtrace.backends.failures import compile_code_check
from symtrace.backends.runtime import Miss
from symtrace.display.explanation import Event, Mismatch
from symtrace.graph import Graph
from symtrace.symbolic.expressions import symbols_of
from symtrace.symbolic.guards import GuardFailure

logger = logging.getLogger("symtrace")
_MAX_EVENTS = 100


@dataclass(eq=False)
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
            _in_words(failures[0]),
            {n: self.hints[n] for n in names if self.hints.get(n) is not None},
            inside,
        )


@dataclass(frozen=True, repr=False)
class _Words:
    text: str

    def __repr__(self) -> str:
        return self.text


def _in_words(failure: GuardFailure) -> GuardFailure:
    """Reads the same, and keeps no argument alive."""

    def words(value: Any) -> _Words:
        return _Words(GuardFailure(failure.guard, {"": value}).describe_values().removeprefix(" = "))

    return GuardFailure(failure.guard, {name: words(value) for name, value in failure.values.items()})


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


class GraphCache:
    """Each tuple is replaced whole, so that calls read it with no lock.

    `replays` is only the order in which calls try them. One that a race or an interrupt has left out of it
    is still in its entry, and comes back after a miss.
    """

    def __init__(self, name: str) -> None:
        self.entries: tuple[Entry, ...] = ()  # oldest first
        self.replays: tuple[CountedReplay, ...] = ()  # the last one used leads
        self.refusals: tuple[Callable[..., Any], ...] = ()  # guards of the calls known to fall back
        self.events: tuple[Event, ...] = ()
        self._name = name
        self._traced = 0

    @property
    def size(self) -> int:
        """What counts against `max_graphs`."""
        return max(len(self.entries), len(self.refusals))

    def untried(self, tried: Collection[CountedReplay]) -> list[CountedReplay]:
        replays = (replay for entry in reversed(self.entries) for replay in list(entry.replays.values()))
        return [replay for replay in replays if replay not in tried]

    def put_first(self, replay: CountedReplay) -> None:
        self.replays = (replay, *[other for other in self.replays if other is not replay])

    def refuses(self, values: Sequence[Any]) -> bool:
        return any(guards(*values) is None for guards in self.refusals)

    def twin_of(self, graph: Graph, mismatches: Sequence[Mismatch]) -> Entry | None:
        """A guard inside a graph can fail on the very input that it was traced on."""
        failed_on_entry = {mismatch.graph for mismatch in mismatches if not mismatch.inside}
        candidates = (entry for entry in self.entries if entry.number not in failed_on_entry)
        return next((entry for entry in candidates if entry.is_same_as(graph)), None)

    def add(
        self, graph: Graph, hints: dict[str, Any], mismatches: Sequence[Mismatch], is_on_trial: bool
    ) -> Entry:
        number = self._traced + 1
        cause = (
            "because no earlier graph fits" if mismatches else "anew" if number > 1 else "at the first call"
        )
        origin = Event(f"Graph {number} was traced {cause}.", mismatches)
        entry = Entry(number, graph, hints, origin, is_on_trial=is_on_trial)
        self._traced, self.entries = number, (*self.entries, entry)
        self.note(origin)
        return entry

    def compile(self, entry: Entry, backend: str, place: libraries.Place) -> None:
        entry.replays[place] = replay = CountedReplay(entry.graph._replay(backend, place).function)
        self.put_first(replay)

    def keep(self, entries: Iterable[Entry]) -> None:
        self.entries = tuple(entries)
        self.replays = tuple(self.untried(()))

    def withdraw(self, entry: Entry) -> None:
        """As if it had never been traced."""
        if entry in self.entries:
            self.keep(other for other in self.entries if other is not entry)
            self._traced -= entry.number == self._traced
            self.events = tuple(event for event in self.events if event is not entry.origin)

    def note(self, event: Event) -> None:
        logger.info("%s(): %s", self._name, event.title)
        self.events = (*self.events[-_MAX_EVENTS:], event)
