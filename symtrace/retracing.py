"""What `jit` does with a call that no replay serves: it traces a new graph, or runs the call eagerly."""

import logging
import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from symtrace import eager, libraries, recorder
from symtrace.backends.runtime import MISS, Miss, broken_op
from symtrace.backends.selection import compile_program, serves
from symtrace.capture.isolation import IsolatedCapture
from symtrace.capture.outside import CAPTURED_NUMBER, HANDLED_ERROR
from symtrace.capture.signature import Signature
from symtrace.capture.static import without_marks
from symtrace.capture.trace import Capture
from symtrace.capture.tracebacks import is_interrupt, without_hooks
from symtrace.display.explanation import Event, Mismatch
from symtrace.entries import CountedReplay, Entry, GraphCache
from symtrace.errors import FallbackWarning, GuardError, LimitError, SymtraceError, TraceError
from symtrace.graph import Graph
from symtrace.ir.program import Program
from symtrace.symbolic.guards import GuardFailure
from symtrace.threads.locks import new_lock

logger = logging.getLogger("symtrace")


class Options(NamedTuple):
    backend: str
    fallback: bool
    max_graphs: int
    static: frozenset[str]


class Call:
    """`marked` and `values` hold one value for each parameter, with and without the marks of `st.static`."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], marked: tuple[Any, ...]) -> None:
        self.args, self.kwargs, self.marked = args, kwargs, marked
        self.values = tuple(map(without_marks, marked))
        self.has_marks = any(a is not b for a, b in zip(self.values, marked, strict=True))


@dataclass(frozen=True)
class Outcome:
    """What came of tracing. With no `entry`, the call runs eagerly."""

    entry: Entry | None = None
    failed: eager.Failed | None = None


_EAGER = Outcome()


class Retracer:
    """Fills one jitted function's cache. One thread traces at a time, and none replays under the lock."""

    def __init__(self, signature: Signature, options: Options, cache: GraphCache) -> None:
        self.revise: Callable[[Program], Program] = lambda program: program
        self._signature, self._options, self._cache = signature, options, cache
        self._lock = new_lock()
        self._volatile: set[str] = set()  # the captured numbers that have been seen to change
        self._broken_rules: set[str] = set()  # the ops whose results have been seen to contradict their rule
        self._warned: set[str] = set()
        self._verifies = False  # whether a trace runs its loops, to see that their guards hold
        self._is_full = False

    def forget_graphs(self) -> None:
        with self._lock:
            self._cache.keep(())
            self._cache.refusals, self._is_full = (), False

    def serve(self, call: Call, tried: Collection[CountedReplay]) -> Any:
        """The result of a call that these replays have missed."""
        tried = set(() if call.has_marks else tried)
        while True:
            for replay in self._cache.untried(tried):
                tried.add(replay)
                if type(result := replay(*call.values)) is not Miss:
                    self._cache.put_first(replay)
                    return result
            with self._lock:
                # With a new replay, from another thread or from here, there is no need to trace yet.
                if self._cache.untried(tried) or self._reach_new_place(call.values):
                    continue
                outcome = self._trace(call)
            if outcome.entry is None:
                return self._run_eagerly(call, outcome.failed)
            if type(result := self._first_replay(outcome.entry, call.values)) is not Miss:
                return result
            if self._drops_rule(result.failure):
                continue
            if not outcome.entry.is_on_trial:
                self._rule_out_eager_call(outcome.entry.graph, call.values, result)
                return self._run_eagerly(call)
            with self._lock:
                self._verifies = True
                self._cache.withdraw(outcome.entry)

    # Replays.

    def _reach_new_place(self, values: tuple[Any, ...]) -> bool:
        """Compile a graph that fits these arguments, but has not run on their library and device yet."""
        for entry in reversed(self._cache.entries):
            graph = entry.graph
            try:
                place = graph._place(values, self._options.backend)
            except SymtraceError:
                if graph._checker.failures(values):
                    continue
                raise
            if place not in entry.replays and not graph._checker.failures(values):
                self._cache.compile(entry, self._options.backend, place)
                return True
        return False

    def _first_replay(self, entry: Entry, values: tuple[Any, ...]) -> Any:
        place, result = entry.graph._place(values, self._options.backend), MISS
        # Rounding can take a branch on data the other way than it went while tracing.
        for backend in dict.fromkeys((self._options.backend, "numpy")):
            if serves(backend, place):
                result = entry.graph._replay(backend, place).function(*values)
                if type(result) is not Miss:
                    entry.first_hits += 1
                    entry.is_on_trial = False
                    break
        return result

    def _rule_out_eager_call(self, graph: Graph, values: tuple[Any, ...], miss: Miss) -> None:
        """For arguments that their own graph rejects, unless their arrays are NumPy's."""
        place = graph._place(values, self._options.backend)
        if place != libraries.HOST:
            graph._raise_objections(values, graph._replay(self._options.backend, place))
            raise eager.rejected_by_own_graph(self._signature, miss.failure, place)

    # Traces.

    def _drops_rule(self, failure: GuardFailure | None) -> bool:
        """Whether this failure shows a rule to be wrong, so that a trace without it will differ."""
        name = broken_op(failure)
        if name is None or name in self._broken_rules:
            return False
        self._broken_rules.add(name)
        return True

    def _trace(self, call: Call) -> Outcome:
        cache, values = self._cache, call.values
        if cache.refuses(call.marked):  # as another thread has just found
            return _EAGER
        if self._is_full and not any(entry.is_outdated() for entry in cache.entries):
            return self._fall_back(self._limit_error(()), call)
        mismatches = [found for entry in cache.entries if (found := self._mismatch(entry, values))]
        if any(mismatch.failure.guard.reason == HANDLED_ERROR for mismatch in mismatches):
            return self._leave_error_to_its_handler(values)
        if len(cache.entries) >= self._options.max_graphs:
            cache.keep(entry for entry in cache.entries if not entry.is_outdated())
        self._is_full = cache.size >= self._options.max_graphs
        if self._is_full:
            return self._fall_back(self._limit_error(mismatches), call)
        capture = IsolatedCapture(self._signature, self._volatile)
        capture.broken_rules = self._broken_rules
        pinned = self._options.static | self._signature.omitted(call.args, call.kwargs)
        verify = self._verifies or any(mismatch.inside for mismatch in mismatches)
        try:
            program = capture.run(call.marked, pinned, verify)
        except TraceError as error:
            without_hooks(error)
            return self._fall_back(error, call, capture.guards_so_far(), capture)
        except (Exception, SystemExit) as error:
            if error is capture.env.veto or is_interrupt(error):
                raise
            if isinstance(error, GuardError) and any(map(self._drops_rule, error.failures)):
                return self._trace(call)
            if capture.error_was_handled:
                return self._leave_error_to_its_handler(values, capture)
            if self._has_foreign_arrays(values, capture):
                without_hooks(error)
                eager.replay_up_to_error(capture, values, self._options.backend)
                raise
            logger.debug("tracing %s() ended in an error", self._signature.name, exc_info=True)
            return Outcome(failed=eager.Failed(error, capture.guards_so_far()))
        finally:
            capture.release()
        graph = Graph(self.revise(program), self._signature, capture.arguments)
        if (entry := cache.twin_of(graph, mismatches)) is None:
            hints = {symbol.name: capture.env.hint(symbol) for symbol in capture.env.roles}
            is_on_trial = not verify and any(capture.plan.made.values())
            entry = cache.add(graph, hints, mismatches, is_on_trial)
            cache.compile(entry, self._options.backend, graph._place(values, self._options.backend))
        return Outcome(entry)

    def _mismatch(self, entry: Entry, values: tuple[Any, ...]) -> Mismatch | None:
        """Why this graph does not serve. A captured number that has changed will be symbolic from now on."""
        failures = entry.graph._checker.failures(values)
        for failure in failures:
            if failure.guard.reason == CAPTURED_NUMBER:
                self._volatile.add(failure.guard.condition.paths()[0].label)
        return entry.mismatch(failures, values)

    def _limit_error(self, mismatches: Sequence[Mismatch]) -> TraceError:
        latest = f" The latest does not fit:\n{mismatches[-1].failure}" if mismatches else ""
        return LimitError(
            f"{self._signature.name}() has reached its limit of {self._options.max_graphs} graphs.{latest}\n"
            "See .explain() for what tells them apart, or raise max_graphs."
        )

    # Eager calls.

    def _run_eagerly(self, call: Call, failed: eager.Failed | None = None) -> Any:
        kwargs = {name: without_marks(value) for name, value in call.kwargs.items()}
        try:
            result = self._signature.function(*map(without_marks, call.args), **kwargs)
            if failed is not None:
                with self._lock:
                    self._fall_back(failed.as_refusal(), call, failed.guards)
            return result
        finally:
            if failed is not None:
                failed.release()

    def _has_foreign_arrays(self, values: tuple[Any, ...], capture: Capture | None) -> bool:
        return eager.is_ruled_out(values, capture, [entry.graph for entry in self._cache.entries])

    def _leave_error_to_its_handler(self, values: tuple[Any, ...], capture: Capture | None = None) -> Outcome:
        if self._has_foreign_arrays(values, capture):
            raise eager.handled_error(self._signature)
        return _EAGER

    def _fall_back(
        self,
        error: TraceError,
        call: Call,
        guards: Program | None = None,
        capture: Capture | None = None,
    ) -> Outcome:
        """Calls that pass the `guards` run eagerly from now on, with no trace."""
        if not self._options.fallback or self._has_foreign_arrays(call.values, capture):
            try:
                raise error
            finally:
                del error  # or it and this frame hold each other, and the arguments
        if guards is not None and not self._cache.refuses(call.marked):
            check = compile_program(self.revise(guards), "numpy").function
            self._cache.refusals += (eager.for_marked_calls(check, call.marked) if call.has_marks else check,)
        # One warning for each of the user's lines, and for each limit, at whichever line a loop reaches it.
        what, _, rest = str(error).partition("\n")
        key = (
            "graphs" if guards is None else what if isinstance(error, LimitError) else rest.partition("\n")[0]
        )
        if key not in self._warned:
            self._warned.add(key)
            self._cache.note(Event("A call ran eagerly.", cause=str(error)))
            line = recorder.user_line()
            message = f"{self._signature.name}() runs eagerly, because {error}"
            warnings.warn_explicit(message, FallbackWarning, line.filename, line.lineno)
        return _EAGER
