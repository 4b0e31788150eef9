"""`jit`: picks the graph whose guards pass, traces when none does, and runs eagerly what it cannot trace."""

import copy
import functools
import logging
import threading
import types
import uuid
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, overload

from symtrace import eager, libraries, recorder
from symtrace.backends.runtime import Miss
from symtrace.backends.selection import check_backend, compile_program, serves
from symtrace.capture.calls import Inlined
from symtrace.capture.outside import CAPTURED_NUMBER, HANDLED_ERROR
from symtrace.capture.signature import Signature
from symtrace.capture.static import is_marked, without_marks
from symtrace.capture.static import static as mark_static
from symtrace.capture.trace import Capture
from symtrace.capture.tracebacks import without_hooks
from symtrace.display.comparison import Usage, comparison_lines
from symtrace.display.explanation import Event, Explanation, Mismatch
from symtrace.entries import CountedReplay, Entry
from symtrace.errors import FallbackWarning, LimitError, SymtraceError, TraceError
from symtrace.formats.copies import Pool, reduce_jitted
from symtrace.formats.names import is_named
from symtrace.graph import Graph
from symtrace.ir.program import Program
from symtrace.symbolic.guards import GuardFailure

logger = logging.getLogger("symtrace")
_MAX_EVENTS = 100


@overload
def jit(
    fn: Callable[..., Any],
    *,
    backend: str = ...,
    fallback: bool = ...,
    max_graphs: int = ...,
    static: str | Iterable[str] = ...,
) -> "Jitted": ...
@overload
def jit(
    *, backend: str = ..., fallback: bool = ..., max_graphs: int = ..., static: str | Iterable[str] = ...
) -> Callable[[Callable[..., Any]], "Jitted"]: ...
def jit(
    fn: Callable[..., Any] | None = None,
    *,
    backend: str = "auto",
    fallback: bool = True,
    max_graphs: int = 16,
    static: str | Iterable[str] = (),
) -> Any:
    """Make `fn` replay a graph, tracing it again whenever no graph's guards pass.

    What cannot be traced, or would take more than `max_graphs` graphs, runs eagerly with one
    FallbackWarning; with `fallback=False` it raises TraceError. `static` names parameters to pin.
    """
    check_backend(backend)
    if type(max_graphs) is not int or max_graphs < 1:
        raise ValueError(f"max_graphs must be a positive int, not {max_graphs!r}")
    names = frozenset([static] if isinstance(static, str) else static)

    def decorate(function: Callable[..., Any]) -> Jitted:
        jitted = Jitted(function, backend, fallback, max_graphs, names)
        tracer: Any = recorder.current.get()
        return jitted if tracer is None else tracer.state.made_instance(jitted)

    return decorate if fn is None else decorate(fn)


class Jitted(Inlined):
    """A function with a cache of graphs."""

    def __init__(
        self,
        function: Callable[..., Any],
        backend: str,
        fallback: bool,
        max_graphs: int,
        static: frozenset[str],
    ) -> None:
        if isinstance(function, (staticmethod, classmethod)):
            raise TypeError(f"put @{type(function).__name__} above @st.jit, not below it")
        function = function.__wrapped__ if isinstance(function, Jitted) else function  # type: ignore[has-type]
        self._signature = Signature(function)
        functools.update_wrapper(self, function, updated=())
        self.__wrapped__ = function
        if unknown := sorted(static - set(self._signature.names), key=str):
            known = ", ".join(self._signature.names)
            raise ValueError(f"static names {unknown[0]!r}, which is not one of the parameters ({known})")
        self._backend, self._fallback, self._max_graphs, self._static = backend, fallback, max_graphs, static
        self._lock = threading.RLock()
        self._volatile: set[str] = set()
        self._warned: set[str] = set()
        self._events: list[Event] = []
        self._traced = 0
        self._verifies = False  # whether a trace runs its loops, to see that their guards hold
        # The unpickled copies of one jitted function have its origin, and share a pool of graphs.
        self._origin = uuid.uuid4().hex
        self._pool: Pool | None = None
        self._revise: Callable[[Program], Program] = lambda program: program
        self._forget_graphs()

    def _forget_graphs(self) -> None:
        self._names, self._count = self._signature.names, self._signature.plain_count
        self._entries: list[Entry] = []
        # Replaced whole, never changed in place, so that calls need no lock. The last one used leads.
        self._replays: tuple[CountedReplay, ...] = ()
        self._refusals: tuple[Callable[..., Any], ...] = ()  # guards of the calls known to fall back
        self._full = False

    @property
    def graphs(self) -> Sequence[Graph]:
        """The graphs made so far, oldest first."""
        shared = [] if self._pool is None else self._pool.graphs_of(self._signature)
        return shared + [entry.graph for entry in self._entries]

    def explain(self) -> Explanation:
        """A report of each trace and fallback: which guard failed, at which line, with which values."""
        shared = () if self._pool is None else self._pool.jitted._events
        return Explanation(f"{self._signature.name}() has {self._counted()}.", (*shared, *self._events))

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        binds = instance is not None and isinstance(self.__wrapped__, types.FunctionType)
        return types.MethodType(self, instance) if binds else self

    def _options(self) -> tuple[Any, ...]:
        return self._backend, self._fallback, self._max_graphs, self._static

    def __reduce__(self) -> Any:
        """By name if it can be imported; otherwise as its function and options, with no graphs."""
        return reduce_jitted(self)

    def __copy__(self) -> "Jitted":
        return self if is_named(self) else Jitted(self.__wrapped__, *self._options())

    def __deepcopy__(self, memo: dict[int, Any]) -> "Jitted":
        if is_named(self):
            return self
        function = copy.deepcopy(self.__wrapped__, memo)  # which may lead back here
        twin: Jitted = memo.setdefault(id(self), Jitted(function, *self._options()))
        return twin

    def __repr__(self) -> str:
        headline = f"<jitted {self._signature.name} with {self._counted()}>"
        return "\n".join([headline, *comparison_lines(self._usages())])

    def _repr_html_(self) -> str:
        from symtrace.display.inspector.reports import jitted_view

        return jitted_view(self._signature.name, self._usages(), self.explain().events)

    def _usages(self) -> list[Usage]:
        shared = [] if self._pool is None else self._pool.jitted._usages()
        return shared + [Usage(e.number, e.graph._program, e.hits, e.origin) for e in self._entries]

    def _counted(self) -> str:
        count = len(self._entries) + (0 if self._pool is None else len(self._pool.jitted._entries))
        return f"{count} graph{'s' * (count != 1)}"

    def inlined(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._static:
            for name, value in zip(self._signature.names, self._signature.bind(args, kwargs), strict=True):
                if name in self._static:
                    mark_static(value)  # pins on the spot; its result is a copy, which would lose changes
        return self.__wrapped__, args, kwargs

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        values = args if len(args) == self._count and not kwargs else self._bind(args, kwargs)
        replays = self._replays
        for replay in replays:
            result = replay.function(*values)  # `replay(*values)`, less a Python frame
            if type(result) is not Miss:
                replay.hits += 1
                if replay is not replays[0] and self._replays is replays:
                    self._replays = (replay, *(other for other in replays if other is not replay))
                return result
        for refused in self._refusals:
            if refused(*values) is None:
                return self.__wrapped__(*args, **kwargs)
        return self._after_miss(args, kwargs, replays)

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        values = self._signature.bind(args, kwargs)
        if self._signature.names != self._names or self._signature.plain_count != self._count:
            self._forget_graphs()  # the function's code was replaced by one with other parameters
        return values

    def _after_miss(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], tried: Sequence[Callable[..., Any]]
    ) -> Any:
        if (tracer := recorder.current.get()) is not None:
            return tracer.call(self, *args, **kwargs)
        if (
            self._pool is not None
            and type(result := self._pool.call(self._signature, args, kwargs)) is not Miss
        ):
            return result
        marked = self._bind(args, kwargs)
        values = tuple(map(without_marks, marked))
        if any(a is not b for a, b in zip(values, marked, strict=True)):
            tried = ()
        outcome: Any = None
        while outcome is None:
            untried = [replay for replay in self._replays if replay not in tried]
            for replay in untried:
                result = replay(*values)
                if type(result) is not Miss:
                    return result
            tried = (*tried, *untried)
            with self._lock:
                # With a new replay, from here or from another thread, there is no need to trace yet.
                if all(replay in tried for replay in self._replays) and not self._reach_new_place(values):
                    outcome = self._trace(
                        marked, values, self._static | self._signature.omitted(args, kwargs)
                    )
        if isinstance(outcome, Entry):
            graph = outcome.graph
            place = graph._place(values, self._backend)
            # Rounding can take a branch on data the other way than it went while tracing.
            for backend in dict.fromkeys((self._backend, "numpy")):
                if serves(backend, place):
                    result = graph._replay(backend, place).function(*values)
                    if type(result) is not Miss:
                        outcome.first_hits += 1
                        outcome.is_on_trial = False
                        return result
            if outcome.is_on_trial and not self._verifies:
                with self._lock:
                    self._verifies, self._traced = True, self._traced - (outcome.number == self._traced)
                    self._events = [event for event in self._events if event is not outcome.origin]
                    self._keep(entry for entry in self._entries if entry is not outcome)
                return self._after_miss(args, kwargs, self._replays)
            if place != libraries.HOST:
                graph._raise_objections(values, graph._replay(self._backend, place))
                raise eager.rejected_by_own_graph(self._signature, result.failure, place)
        result = self.__wrapped__(
            *map(without_marks, args), **{k: without_marks(v) for k, v in kwargs.items()}
        )
        if isinstance(outcome, eager.Failed):
            self._fall_back(outcome.as_refusal(), values, outcome.guards)
        return result

    def _reach_new_place(self, values: tuple[Any, ...]) -> bool:
        """Compile a graph that fits these arguments, but has not run on their library and device yet."""
        for entry in reversed(self._entries):
            graph = entry.graph
            try:
                place = graph._place(values, self._backend)
            except SymtraceError:
                if graph._checker.failures(values):
                    continue
                raise
            if place not in entry.replays and not graph._checker.failures(values):
                self._compile(entry, place)
                return True
        return False

    def _compile(self, entry: Entry, place: libraries.Place) -> None:
        entry.replays[place] = replay = CountedReplay(entry.graph._replay(self._backend, place).function)
        self._replays = (replay, *self._replays)

    def _trace(self, marked: tuple[Any, ...], values: tuple[Any, ...], pinned: Iterable[str]) -> Any:
        """A new entry; or, for a call that has to run eagerly, a `eager.Failed` or False."""
        if self._full and not any(entry.is_outdated() for entry in self._entries):
            return self._fall_back(self._limit_error(()), values, None)
        mismatches = [found for entry in self._entries if (found := self._mismatch(entry, values))]
        if any(mismatch.failure.guard.reason == HANDLED_ERROR for mismatch in mismatches):
            self._refuse_handled_error(values)
            return False
        if len(self._entries) >= self._max_graphs:
            self._keep(entry for entry in self._entries if not entry.is_outdated())
        self._full = max(len(self._entries), len(self._refusals)) >= self._max_graphs
        if self._full:
            return self._fall_back(self._limit_error(mismatches), values, None)
        capture = Capture(self._signature, self._volatile)
        verify = self._verifies or any(mismatch.inside for mismatch in mismatches)
        try:
            program = capture.run(marked, frozenset(pinned), verify)
        except TraceError as error:
            without_hooks(error)
            return self._fall_back(error, values, capture.guards_so_far(), capture)
        except (Exception, SystemExit) as error:
            if error is capture.env.veto:
                raise
            if capture.error_was_handled:
                self._refuse_handled_error(values, capture)
            elif self._has_foreign_arrays(values, capture):
                without_hooks(error)
                eager.replay_up_to_error(capture, values, self._backend)
                raise
            logger.debug("tracing %s() ended in an error", self._signature.name, exc_info=True)
            return not capture.error_was_handled and eager.Failed(error, capture.guards_so_far())
        finally:
            capture.release()
        graph = Graph(self._revise(program), self._signature, capture.arguments)
        # A guard inside a graph can fail on the very input that it was traced on.
        failed_on_entry = {mismatch.graph for mismatch in mismatches if not mismatch.inside}
        for entry in self._entries:
            if entry.number not in failed_on_entry and entry.is_same_as(graph):
                return entry
        self._traced += 1
        hints = {symbol.name: capture.env.hint(symbol) for symbol in capture.env.roles}
        cause = (
            "because no earlier graph fits"
            if mismatches
            else "at the first call"
            if self._traced == 1
            else "anew"
        )
        origin = Event(f"Graph {self._traced} was traced {cause}.", mismatches)
        entry = Entry(
            self._traced, graph, hints, origin, is_on_trial=not verify and any(capture.plan.made.values())
        )
        self._entries = [*self._entries, entry]
        self._note(origin)
        self._compile(entry, graph._place(values, self._backend))
        return entry

    def _mismatch(self, entry: Entry, values: tuple[Any, ...]) -> Mismatch | None:
        """Why this graph does not serve. A captured number that has changed will be symbolic from now on."""
        failures: list[GuardFailure] = entry.graph._checker.failures(values)
        for failure in failures:
            if failure.guard.reason == CAPTURED_NUMBER:
                self._volatile.add(failure.guard.condition.paths()[0].label)
        return entry.mismatch(failures, values)

    def _keep(self, entries: Iterable[Entry]) -> None:
        self._entries = list(entries)
        self._replays = tuple(
            replay for entry in reversed(self._entries) for replay in entry.replays.values()
        )

    def _limit_error(self, mismatches: Sequence[Mismatch]) -> TraceError:
        latest = f" The latest does not fit:\n{mismatches[-1].failure}" if mismatches else ""
        return LimitError(
            f"{self._signature.name}() has reached its limit of {self._max_graphs} graphs.{latest}\n"
            "See .explain() for what tells them apart, or raise max_graphs."
        )

    def _has_foreign_arrays(self, values: tuple[Any, ...], capture: Capture | None = None) -> bool:
        return eager.is_ruled_out(values, capture, self.graphs)

    def _refuse_handled_error(self, values: tuple[Any, ...], capture: Capture | None = None) -> None:
        if self._has_foreign_arrays(values, capture):
            raise eager.handled_error(self._signature)

    def _fall_back(
        self, error: TraceError, values: tuple[Any, ...], guards: Any, capture: Capture | None = None
    ) -> bool:
        if not self._fallback or self._has_foreign_arrays(values, capture):
            raise error
        if guards is not None and not any(map(is_marked, eager.arguments_in(values))):
            self._refusals = (*self._refusals, compile_program(self._revise(guards), "numpy").function)
        key = "limit" if guards is None else "\n".join(str(error).splitlines()[1:2])
        if key not in self._warned:
            self._warned.add(key)
            self._note(Event("A call ran eagerly.", cause=str(error)))
            line = recorder.user_line()
            message = f"{self._signature.name}() runs eagerly, because {error}"
            warnings.warn_explicit(message, FallbackWarning, line.filename, line.lineno)
        return False

    def _note(self, event: Event) -> None:
        logger.info("%s(): %s", self._signature.name, event.title)
        self._events = [*self._events[-_MAX_EVENTS:], event]
