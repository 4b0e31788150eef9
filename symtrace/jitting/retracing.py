"""What `jit` does with a call that no replay serves: it traces a new graph, or has Python run the call."""

import functools
import inspect
import math
import sys
import types
import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from symtrace import cpython, libraries, limits, recorder
from symtrace.backends.executable import Executable
from symtrace.backends.selection import compile_program, serves
from symtrace.backends.sites import Reason, Reasons
from symtrace.capture.bytecode.tracebacks import is_the_programs, without_hooks
from symtrace.capture.recording.plan import Goal
from symtrace.capture.signature import Signature
from symtrace.capture.state.outside import HANDLED_ERROR
from symtrace.capture.state.static import without_marks
from symtrace.capture.trace import Capture
from symtrace.display.events import Event, Mismatch
from symtrace.errors import FallbackWarning, GuardError, LimitError, SymtraceError, TraceError
from symtrace.ir.program import Program
from symtrace.jitting import eager
from symtrace.jitting.accounts import Earnings
from symtrace.jitting.audits import audit
from symtrace.jitting.cache import CountedReplay, Entry, GraphCache, logger
from symtrace.jitting.finalizers import ForwardCapture
from symtrace.jitting.lessons import Lessons, Options, as_refusal
from symtrace.jitting.parts.hosts import Hosts
from symtrace.jitting.recursion import call_with_room, names_itself
from symtrace.runtime.outcomes import MISS, Miss, broken_op
from symtrace.runtime.stopwatch import one_off
from symtrace.threads.locks import new_lock

_MOST_LIKE_GRAPHS = 5
_MOST_REFUSALS = 3
_OUTWEIGHED = (
    "checking every item of a long list or dict would take longer than the call",
    "Use an array, or pass only the items that it needs.",
)
_WAITS = (
    "its code has been traced at length already, so a new trace waits for the calls that would repay it.\n"
    "Jit it once, and pass what differs as arrays and numbers."
)


class Call:
    """`marked` and `values` hold one value for each parameter, with and without the marks of `st.static`."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], marked: tuple[Any, ...]) -> None:
        self.args, self.kwargs, self.marked = args, kwargs, marked
        self.values = tuple(map(without_marks, marked))
        self.has_marks = any(a is not b for a, b in zip(self.values, marked, strict=True))


@dataclass(frozen=True)
class Outcome:
    """What came of tracing. With no `entry`, Python runs the call: in parts if there is a `refusal`."""

    entry: Entry | None = None
    failed: eager.Failed | None = None
    refusal: str | None = None


_EAGER = Outcome()


class Retracer:
    """Fills one jitted function's cache. One thread traces at a time, and none replays under the lock."""

    def __init__(self, signature: Signature, options: Options, cache: GraphCache) -> None:
        self.revise: Callable[[Program], Program] = lambda program: program
        self._signature, self._options, self._cache = signature, options, cache
        self._lock = new_lock()
        self._lessons = Lessons(signature)
        self.hosts: Hosts | None = None  # made when a call first needs Python
        self.may_split = options.fallback and cpython.SUPPORTED
        self.has_parts = True
        self._is_recursive = names_itself(signature.code)
        self.rest: float = 0  # how many more calls go to Python straight after a miss
        self.past_the_limit = 0  # calls that have run eagerly, for want of room for a graph
        self.plain: Callable[..., Any] | None = None  # the function, once no graph or part is left to find
        self.rested = self._errors = 0
        self._earnings = Earnings(signature, options.max_graphs)
        self._warned: set[str] = set()
        self._verifies = False  # whether a trace runs its loops, to see that their guards hold

    def forget_graphs(self) -> None:
        with self._lock:
            self._cache.keep(())
            self._cache.refusals, self.rest, self.hosts, self.plain = (), 0, None, None

    def serve(self, call: Call, tried: Collection[CountedReplay]) -> Any:
        """The result of a call that these replays have missed."""
        self._lessons.effort.spent, self.plain = 0, None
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
                outcome = Outcome(refusal="") if self._waits(call) else self._trace(call)
            effort = self._lessons.effort.spent
            if (entry := outcome.entry) is None:
                result = self._run_in_python(call, outcome)
                if outcome.refusal:
                    self._charge(max(effort, self._lessons.effort.spent), None, call)
                return result
            self._charge(effort, entry, call)
            if type(result := self._first_replay(entry, call.values)) is not Miss:
                return result
            if self._lessons.drops_rule(result.failure):
                continue
            if result.failure is not None and self._goes_forward(entry, call.values):
                with self._lock:
                    outcome = self._split_at(Mismatch(entry.number, result.failure, {}, inside=True), call)
                return self._run_in_python(call, outcome)
            if not entry.is_on_trial:
                self._rule_out_eager_call(entry.executable, call.values, result)
                return self._run_in_python(call, _EAGER)
            with self._lock:
                self._verifies = True
                self._cache.withdraw(entry)

    # Traces that have to be earned.

    def _may_choose(self, call: Call) -> bool:
        """A chosen backend, `fallback=False` and another library's arrays all ask for a graph."""
        is_free = self.may_split and self.has_parts and self._options.backend == "auto"
        return is_free and not self._has_foreign_arrays(call.values, None)

    def _waits(self, call: Call) -> bool:
        is_new, hits = not self._earnings.waited, sum(entry.hits for entry in self._cache.entries)
        if not (self._may_choose(call) and self._earnings.must_wait(call.values, hits)):
            return False
        if is_new:
            self._cache.note(Event("A call ran eagerly.", cause=_WAITS))
        self.rest = max(self.rest, self._earnings.waited)
        return True

    def _charge(self, effort: int, entry: Entry | None, call: Call) -> None:
        if self._may_choose(call):
            self._earnings.charge(effort, entry, self.hosts.caches if self.hosts else (), call.values)

    def _drop_outweighed(self, entry: Entry, values: tuple[Any, ...]) -> Any:
        """And makes the call, unless only a graph may."""
        if not self._may_choose(call := Call(*self._signature.as_call(values), values)):
            return MISS
        with self._lock:
            self._cache.drop(entry)
            outcome = self._split(*entry.blame(entry.payoff.dearest_guard(values), *_OUTWEIGHED), call)
        return self._run_in_python(call, outcome)

    # Replays.

    def _reach_new_place(self, values: tuple[Any, ...]) -> bool:
        """Compile a graph that fits these arguments, but has not run on their library and device yet."""
        for entry in reversed(self._cache.entries):
            executable = entry.executable
            if not entry.is_portable:
                continue
            try:
                place = executable.place(values, self._options.backend)
            except SymtraceError:
                if executable.failures(values):
                    continue
                raise
            if place not in entry.replays and not executable.failures(values):
                self._cache.compile(entry, self._options.backend, place)
                return True
        return False

    def _first_replay(self, entry: Entry, values: tuple[Any, ...]) -> Any:
        place, result = entry.executable.place(values, self._options.backend), MISS
        # Rounding can take a branch on data the other way than it went while tracing.
        for backend in dict.fromkeys((self._options.backend, "numpy")):
            if serves(backend, place):
                result = entry.executable.replay(backend, place).function(*values)
                if type(result) is not Miss:
                    entry.first_hits += 1
                    entry.is_on_trial = False
                    break
        return result

    def _rule_out_eager_call(self, executable: Executable, values: tuple[Any, ...], miss: Miss) -> None:
        """For arguments that their own graph rejects, unless their arrays are NumPy's."""
        place = executable.place(values, self._options.backend)
        if place != libraries.HOST:
            executable.raise_objections(values, executable.replay(self._options.backend, place))
            raise eager.rejected_by_own_graph(self._signature, miss.failure, place)

    # Traces.

    def _goes_forward(self, entry: Entry, values: tuple[Any, ...]) -> bool:
        return self.may_split and not eager.has_foreign_arrays(values, None, [entry.executable])

    @one_off
    def _trace(self, call: Call) -> Outcome:
        cache, values, lessons = self._cache, call.values, self._lessons
        if cache.refuses(call.marked):  # as another thread has just found
            return Outcome(refusal="")
        mismatches = [found for entry in cache.entries if (found := lessons.mismatch(entry, values))]
        if self.may_split and not self._has_foreign_arrays(values, None):
            inside = next((m for m in mismatches if m.inside and not broken_op(m.failure)), None)
            if blamed := inside or cache.restless(mismatches, _MOST_LIKE_GRAPHS):
                return self._split_at(blamed, call)
        if any(mismatch.failure.guard.reason == HANDLED_ERROR for mismatch in mismatches):
            return self._leave_error_to_its_handler(values)
        cache.make_room(self._options.max_graphs)
        if len(cache.entries) >= self._options.max_graphs:
            return self._at_the_limit(mismatches, call)
        goal = Goal.GOES_FORWARD if self.may_split else Goal.MERGES
        capture = lessons.new_capture(self._signature, goal, ForwardCapture)
        pinned = self._options.static | self._signature.omitted(call.args, call.kwargs)
        verify = self._verifies or any(mismatch.inside for mismatch in mismatches)
        try:
            program = capture.run(call.marked, pinned, verify)
        except TraceError as error:
            without_hooks(error)
            return self._refused(as_refusal(error), call, capture.guards_so_far(), capture)
        except BaseException as error:
            if error is capture.env.veto or not is_the_programs(error):
                raise
            if isinstance(error, GuardError) and any(map(lessons.drops_rule, error.failures)):
                return self._trace(call)
            if capture.error_was_handled and capture.plan.goal is Goal.GOES_FORWARD:
                return self._refused(as_refusal(error), call, capture.guards_so_far(), capture)
            if capture.error_was_handled:
                return self._leave_error_to_its_handler(values, capture)
            if self._has_foreign_arrays(values, capture):
                without_hooks(error)
                eager.replay_up_to_error(error, capture, values, self._options.backend)
                raise
            logger.debug("tracing %s() ended in an error", self._signature.name, exc_info=True)
            return Outcome(failed=eager.Failed(error, capture.guards_so_far()))
        finally:
            capture.release()
        executable = Executable(self.revise(program), preferred=self._options.backend)
        if (entry := cache.twin_of(executable, mismatches)) is None:
            entry = cache.add(executable, capture, mismatches)
            entry.is_on_trial = not verify and any(capture.plan.made.values())
            entry.is_portable = not (capture.plan.has_merged or capture.plan.walked)
            cache.compile(entry, self._options.backend, executable.place(values, self._options.backend))
            if self._may_choose(call):
                audit(entry, values, self._drop_outweighed)
        return Outcome(entry)

    def _at_the_limit(self, mismatches: Sequence[Mismatch], call: Call) -> Outcome:
        latest = f" The latest does not fit:\n{mismatches[-1].failure}" if mismatches else ""
        problem = (
            f"{self._signature.name}() has reached its limit of {self._options.max_graphs} graphs.{latest}\n"
            "See .explain() for what tells them apart, or raise max_graphs."
        )
        self._raise_unless_python_may(LimitError(problem), call, None)
        self.rest = self.rested = limits.longer_wait(self.rested)
        self.past_the_limit += 1
        self._cache.set_aside_unused()
        self._warn(problem, "graphs")
        return _EAGER

    # Calls that need Python.

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Runs a call as Python, with the parts of it compiled that have been found to pay."""
        self._lessons.effort.spent = 0
        hosted = self._hosted()
        if self.rest == math.inf and hosted is self._signature.function:
            self.plain = None if self.hosts and self.hosts.is_napping else hosted
        return hosted(*args, **kwargs)

    def reasons(self) -> Reasons:
        if self.hosts is not None:
            return Reasons(self.hosts.reasons(), None)
        causes = [Reason.of(event.cause) for event in self._cache.events if event.cause]
        return Reasons(
            {}, causes[-1] if causes else Reason("No graph serves a call that raises or handles an error.")
        )

    def _hosted(self) -> Any:
        function = self._signature.function
        return self._with_room(function if self.hosts is None else self.hosts.hosted(function))

    def _with_room(self, function: Any) -> Any:
        return functools.partial(call_with_room, function) if self._is_recursive else function

    def _run_in_python(self, call: Call, outcome: Outcome) -> Any:
        args, failed = tuple(map(without_marks, call.args)), outcome.failed
        kwargs = {name: without_marks(value) for name, value in call.kwargs.items()}
        if outcome.refusal is not None:
            try:
                return self._hosted()(*args, **kwargs)
            finally:
                is_cut_short = isinstance(sys.exception(), KeyboardInterrupt)
                if outcome.refusal and not is_cut_short and not self._may_gain():
                    self._warn(outcome.refusal, "refusal")
        try:
            result = self._with_room(self._signature.function)(*args, **kwargs)
        except eager.NoEagerForm:
            if failed is None:
                raise
            raise failed.as_refusal() from failed.error
        except Exception:
            self._errors += self._options.fallback
            if failed is not None and self._errors > 1 and len(self._cache.refusals) < _MOST_REFUSALS:
                self._remember(failed.guards, call)  # The first may be a slip that is not made again.
            raise
        else:
            # A guard that fails inside the new graph leaves the call to Python, as it does in a replay.
            if failed is not None and (self._options.fallback or not isinstance(failed.error, GuardError)):
                with self._lock:
                    outcome = self._refused(failed.as_refusal(), call, failed.guards, None)
                if self.hosts is None:
                    self._warn(outcome.refusal or "", "refusal")
            return result
        finally:
            if failed is not None:
                failed.release()

    def _may_gain(self) -> bool:
        """A generator's parts are traced only as it runs."""
        code = self._signature.code
        is_generator = code is not None and bool(code.co_flags & inspect.CO_GENERATOR)
        return self.hosts is not None and (is_generator or any(cache.entries for cache in self.hosts.caches))

    def _has_foreign_arrays(self, values: tuple[Any, ...], capture: Capture | None) -> bool:
        return eager.has_foreign_arrays(values, capture, [entry.executable for entry in self._cache.entries])

    def _leave_error_to_its_handler(self, values: tuple[Any, ...], capture: Capture | None = None) -> Outcome:
        if self._has_foreign_arrays(values, capture):
            raise eager.handled_error(self._signature)
        return _EAGER

    def _raise_unless_python_may(self, error: TraceError, call: Call, capture: Capture | None) -> None:
        if not self._options.fallback or self._has_foreign_arrays(call.values, capture):
            try:
                raise error
            finally:
                del error  # or it and this frame hold each other, and the arguments

    def _refused(
        self, error: TraceError, call: Call, guards: Program | None, capture: Capture | None
    ) -> Outcome:
        """Calls that pass the `guards` need Python from now on, with no trace. With none, all misses do."""
        self._lessons.name_library(error)
        try:
            self._raise_unless_python_may(error, call, capture)
            if self.may_split and self.has_parts:
                self.hosts = self.hosts or Hosts(self._options, self._lessons, self._cache)
                self.hosts.blame(error)
            is_costly = isinstance(error, LimitError) and self.may_split
            if guards is None or is_costly or len(self._cache.refusals) >= _MOST_REFUSALS:
                self.rest = math.inf
                self._cache.set_aside_unused()
            else:
                self._remember(guards, call)
            return Outcome(refusal=str(error))
        finally:
            del error

    def _split_at(self, mismatch: Mismatch, call: Call) -> Outcome:
        """For a guard that no number of graphs would settle."""
        entry = next(entry for entry in self._cache.entries if entry.number == mismatch.graph)
        if mismatch.inside:  # It would compute up to that guard in vain.
            self._cache.drop(entry)
        return self._split(*entry.refusal_for(mismatch), call)

    def _split(self, error: TraceError, parameter: str | None, call: Call) -> Outcome:
        outcome = self._refused(error, call, None, None)
        if parameter and self.hosts and isinstance(function := self._signature.function, types.FunctionType):
            self.hosts.keep_variable_in_python(function, parameter)
        return outcome

    def _remember(self, guards: Program, call: Call) -> None:
        if not self._cache.refuses(call.marked):
            check = compile_program(self.revise(guards), "numpy").function
            self._cache.refusals += (eager.for_marked_calls(check, call.marked) if call.has_marks else check,)

    def _warn(self, cause: str, kind: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            self._cache.note(Event("A call ran eagerly.", cause=cause))
            line = recorder.user_line()
            message = f"{self._signature.name}() runs eagerly, because {cause}"
            warnings.warn_explicit(message, FallbackWarning, line.filename, line.lineno)
