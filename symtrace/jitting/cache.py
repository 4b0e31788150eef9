"""What `jit` keeps: its graphs, why each was traced, their replays, and the calls known to fall back."""

import functools
import logging
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from symtrace import libraries
from symtrace.backends.executable import Executable
from symtrace.backends.failures import compile_code_check
from symtrace.capture.state.outside import HANDLED_ERROR
from symtrace.capture.trace import Capture
from symtrace.display.events import Event, Mismatch
from symtrace.display.remedies import remedy
from symtrace.errors import TraceError
from symtrace.graph import Graph
from symtrace.ir.program import UserCall
from symtrace.jitting.parts.payoff import Payoff
from symtrace.recorder import Spot
from symtrace.runtime.outcomes import Miss
from symtrace.symbolic.expressions import symbols_of
from symtrace.symbolic.guards import Guard, GuardFailure

logger = logging.getLogger("symtrace")
_MAX_EVENTS = 100
_MOST_WASTED = 64
_TIED_TO_ITEMS = (
    "Graphs are tied to such an object's keys and items. Use an array, or a list that only grows."
)
_TIED_TO_TEXT = "Graphs are tied to a string's value. Use it outside the function, or pass a number instead."


@dataclass(eq=False)
class Entry:
    number: int
    graph: Graph
    executable: Executable  # the graph's
    arguments: dict[str, Any]
    hints: dict[str, Any]  # the values of its symbols when it was traced
    origin: Event
    calls: Mapping[Guard, UserCall | None]  # the innermost in which each guard was made
    replays: dict[libraries.Place, "CountedReplay"] = field(default_factory=dict)
    is_on_trial: bool = False  # the call that it was traced on may fail a guard inside one of its loops
    is_portable: bool = True  # to other libraries' arrays, which take a branch on data as a guard
    is_superseded: bool = False  # a class that it was traced for has been defined again
    first_hits: int = 0  # calls that it served straight after a trace
    saving: float = 0  # microseconds in one call, where that has been estimated

    @property
    def hits(self) -> int:
        return self.first_hits + sum(replay.hits for replay in list(self.replays.values()))

    @functools.cached_property
    def payoff(self) -> Payoff:
        return Payoff(self.executable.program)

    @functools.cached_property
    def _code_check(self) -> Callable[[], Any]:
        return compile_code_check(self.executable.program).function

    def is_outdated(self) -> bool:
        return self.is_superseded or self._code_check() is not None

    def refusal_for(self, mismatch: Mismatch) -> tuple[TraceError, str | None]:
        guard = mismatch.failure.guard
        reason, advice = f" ({guard.reason})" * (guard.reason != "branch"), remedy(guard.reason)
        if guard.reason == HANDLED_ERROR:
            problem = "an array operation has raised an error that the function handles"
        elif mismatch.inside:
            problem = f"the guard {guard}{reason} has failed in mid-graph"
        elif guard.expr is None and guard.condition.paths():
            subject = guard.condition.paths()[0].label
            problem = f"{subject} keeps changing, and would take a new graph for nearly every call"
            is_text = guard.condition.kind == "equals" and type(guard.condition.operands[1]) in (str, bytes)
            advice = _TIED_TO_TEXT if is_text else _TIED_TO_ITEMS
        else:
            problem = f"the guard {guard}{reason} would take a new graph for nearly every call"
        return self.blame(guard, problem, advice)

    def blame(self, guard: Guard, problem: str, advice: str) -> tuple[TraceError, str | None]:
        """Why Python is to run what this guard is about; and the parameter, if it is only about that."""
        error = TraceError(f"{problem}.\n  at {(guard.culprit or guard.line).quoted()}\n{advice}")
        call, program = self.calls.get(guard), self.executable.program
        error.spots = [*(call.spots() if call else ()), Spot(guard.line)]
        paths = guard.condition.paths() if call is None and guard.expr is None else []
        return error, next((path.root.key for path in paths if path.root in program.parameters), None)

    def is_same_as(self, other: Executable) -> bool:
        guards, others = (list(map(str, one.program.guards)) for one in (self.executable, other))
        return guards == others and self.executable.replay("numpy").source == other.replay("numpy").source

    def mismatch(self, failures: list[GuardFailure], values: tuple[Any, ...]) -> Mismatch | None:
        """Why it does not serve `values`, which have these `failures` among its entry guards."""
        inside = not failures
        self.is_superseded |= any(map(_finds_a_class_defined_again, failures))
        failures = failures or self.executable.failures_inside(values)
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


def _finds_a_class_defined_again(failure: GuardFailure) -> bool:
    check = failure.guard.condition
    if failure.guard.expr is not None or check.kind not in ("type_is", "is_object"):
        return False
    old, new = check.operands[1], next(iter(failure.values.values()), None)
    if not isinstance(old, type) or not isinstance(new, type):
        return False
    return (old.__module__, old.__qualname__) == (new.__module__, new.__qualname__)


def _subject_of(guard: Guard) -> Hashable:
    """Equal for guards that differ only in a value, if there can be no end of those. Otherwise None."""
    if guard.reason.startswith("static"):
        return None
    if guard.expr is not None:
        return guard.line, guard.reason
    is_bounded = guard.condition.kind in ("array_is", "type_is", "function_is")
    return None if is_bounded else (guard.condition.kind, *map(str, guard.condition.paths()[:1]))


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

    def __init__(self, name: str, family: "GraphCache | None" = None) -> None:
        self.entries: tuple[Entry, ...] = ()  # oldest first
        self.replays: tuple[CountedReplay, ...] = ()  # the last one used leads
        self.refusals: tuple[Callable[..., Any], ...] = ()  # guards of the calls known to need Python
        self.events: tuple[Event, ...] = ()
        self._name, self._family = name, family
        self._traced = 0
        self._wasted = 0  # graphs in a row that made room without having served twice

    def sibling(self) -> "GraphCache":
        """For a part. Its graphs are numbered, and its events kept, here."""
        return GraphCache(self._name, self)

    def make_room(self, limit: int) -> None:
        """Drops the outdated graphs once there are `limit`, unless that has kept happening in vain."""
        if len(self.entries) >= limit and self._wasted < _MOST_WASTED:
            outdated = [entry for entry in self.entries if entry.is_outdated()]
            self._wasted = 0 if any(entry.hits > 1 for entry in outdated) else self._wasted + len(outdated)
            self.keep(entry for entry in self.entries if entry not in outdated)

    def restless(self, mismatches: Sequence[Mismatch], count: int) -> Mismatch | None:
        """The last of `count` on one subject whose graphs have each served once, or of twice as many."""
        entries = {entry.number: entry for entry in self.entries if not entry.is_superseded}
        groups: dict[Hashable, list[Mismatch]] = {}
        for mismatch in mismatches:
            if mismatch.graph in entries and (subject := _subject_of(mismatch.failure.guard)):
                groups.setdefault(subject, []).append(mismatch)
        for group in groups.values():
            unused = sum(entries[mismatch.graph].hits <= 1 for mismatch in group)
            if unused >= count or len(group) >= 2 * count:
                return group[-1]
        return None

    def untried(self, tried: Collection[CountedReplay]) -> list[CountedReplay]:
        replays = (replay for entry in reversed(self.entries) for replay in list(entry.replays.values()))
        return [replay for replay in replays if replay not in tried]

    def put_first(self, replay: CountedReplay) -> None:
        self.replays = (replay, *[other for other in self.replays if other is not replay])

    def refuses(self, values: Sequence[Any]) -> bool:
        return any(guards(*values) is None for guards in self.refusals)

    def twin_of(self, executable: Executable, mismatches: Sequence[Mismatch]) -> Entry | None:
        """A guard inside a graph can fail on the very input that it was traced on."""
        failed_on_entry = {mismatch.graph for mismatch in mismatches if not mismatch.inside}
        candidates = (entry for entry in self.entries if entry.number not in failed_on_entry)
        return next((entry for entry in candidates if entry.is_same_as(executable)), None)

    def add(self, executable: Executable, capture: Capture, mismatches: Sequence[Mismatch]) -> Entry:
        counter, env = self._family or self, capture.env
        number = counter._traced + 1
        cause = (
            "because no earlier graph fits" if mismatches else "anew" if number > 1 else "at the first call"
        )
        if self._family and not mismatches:
            cause = f"for the part from {executable.program.line}"
        origin = Event(f"Graph {number} was traced {cause}.", mismatches, is_trace=True)
        hints = {symbol.name: env.hint(symbol) for symbol in env.roles}
        graph = Graph(executable, capture.signature, capture.arguments)
        entry = Entry(number, graph, executable, capture.arguments, hints, origin, env.calls)
        counter._traced, self.entries = number, (*self.entries, entry)
        counter.note(origin)
        return entry

    def compile(self, entry: Entry, backend: str, place: libraries.Place) -> None:
        entry.replays[place] = replay = CountedReplay(entry.executable.replay(backend, place).function)
        self.put_first(replay)

    def keep(self, entries: Iterable[Entry]) -> None:
        self.entries = tuple(entries)
        self.replays = tuple(self.untried(()))

    def drop(self, entry: Entry) -> None:
        self.keep(other for other in self.entries if other is not entry)

    def set_aside_unused(self) -> None:
        """Calls no longer try the replays that have served only once. A trace looks at them all the same."""
        self.replays = tuple(replay for replay in self.replays if replay.hits)

    def withdraw(self, entry: Entry) -> None:
        """As if it had never been traced."""
        if entry in self.entries:
            self.drop(entry)
            self._traced -= entry.number == self._traced
            self.events = tuple(event for event in self.events if event is not entry.origin)

    def note(self, event: Event) -> None:
        logger.info("%s(): %s", self._name, event.title)
        self.events = (*self.events[-_MAX_EVENTS:], event)
